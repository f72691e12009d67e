//! Student's t, and Yuen's trimmed mean, which a few stalled repeats cannot drag.

use std::f64::consts::FRAC_PI_2;

/// A mean, and how far it can be trusted.
#[derive(Clone, Copy, Debug)]
pub(super) struct Mean {
    pub value: f64,
    /// The square of its standard error.
    variance: f64,
    degrees_of_freedom: f64,
}

impl Mean {
    /// Leaves out up to a fifth at each end, and nothing of under eight values, which cannot spare
    /// the degrees of freedom. `None` without values.
    pub fn trimmed(values: &[f64]) -> Option<Self> {
        let mut sorted = values.to_vec();
        sorted.sort_by(f64::total_cmp);
        let cut = sorted.len().saturating_sub(3) / 5;
        let kept = &sorted[cut..sorted.len() - cut];
        let (low, high, count) = (*kept.first()?, *kept.last()?, kept.len() as f64);
        let winsorised: Vec<f64> = sorted.iter().map(|v| v.max(low).min(high)).collect();
        let centre = winsorised.iter().sum::<f64>() / sorted.len() as f64;
        let squares: f64 = winsorised.iter().map(|v| (v - centre).powi(2)).sum();
        Some(Self {
            value: kept.iter().sum::<f64>() / count,
            variance: squares / (count * (count - 1.0).max(1.0)),
            degrees_of_freedom: count - 1.0,
        })
    }

    /// The sum of the amounts over the sum of the bases, from pairs of the two.
    pub fn of_ratio(parts: &[(f64, f64)]) -> Option<Self> {
        let count = parts.len() as f64;
        let base: f64 = parts.iter().map(|(_, base)| base).sum();
        let value = parts.iter().map(|(amount, _)| amount).sum::<f64>() / base;
        let squares: f64 = parts.iter().map(|(a, b)| (a - value * b).powi(2)).sum();
        (base > 0.0).then(|| Self {
            value,
            variance: squares * count / (count - 1.0).max(1.0) / base.powi(2),
            degrees_of_freedom: count - 1.0,
        })
    }

    /// The difference from the mean of an independent sample, by Welch's rule.
    pub fn minus(self, other: Self) -> Self {
        let variance = self.variance + other.variance;
        let share = |mean: Self| mean.variance.powi(2) / mean.degrees_of_freedom;
        let fewest = self.degrees_of_freedom.min(other.degrees_of_freedom);
        Self {
            value: self.value - other.value,
            variance,
            degrees_of_freedom: match fewest {
                0.0 => 0.0,
                _ => (variance.powi(2) / (share(self) + share(other))).max(fewest),
            },
        }
    }

    /// Raises the standard error to what the instrument can resolve.
    pub fn with_error_at_least(self, error: f64) -> Self {
        Self {
            variance: self.variance.max(error * error),
            ..self
        }
    }

    /// Half the width of an interval that misses the true mean with probability `risk`. It is
    /// infinite for a single value.
    pub fn margin(self, risk: f64) -> f64 {
        match (self.degrees_of_freedom + 1e-9) as u32 {
            0 => f64::INFINITY,
            degrees => student_quantile(degrees, risk) * self.variance.sqrt(),
        }
    }
}

/// The t that is exceeded in either direction with probability `risk`.
fn student_quantile(degrees: u32, risk: f64) -> f64 {
    let (mut low, mut high) = (0.0, FRAC_PI_2);
    for _ in 0..36 {
        let angle = (low + high) / 2.0;
        if student_within(degrees, angle) < 1.0 - risk {
            low = angle;
        } else {
            high = angle;
        }
    }
    f64::from(degrees).sqrt() * high.tan()
}

/// The probability that |t| is under √degrees × tan(angle). It is a finite series in cos(angle).
fn student_within(degrees: u32, angle: f64) -> f64 {
    let (sin, cos) = angle.sin_cos();
    let is_odd = degrees % 2 == 1;
    let (mut sum, mut term) = (0.0, if is_odd { cos } else { 1.0 });
    for power in (degrees % 2..degrees.saturating_sub(1)).step_by(2) {
        sum += term;
        term *= cos * cos * f64::from(power + 1) / f64::from(power + 2);
    }
    if is_odd {
        (angle + sin * sum) / FRAC_PI_2
    } else {
        sin * sum
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_match_the_tables_of_students_t() {
        for (degrees, risk, t) in [
            (1, 0.05, 12.706),
            (2, 0.05, 4.303),
            (5, 0.01, 4.032),
            (10, 0.001, 4.587),
            (120, 0.05, 1.980),
        ] {
            let found = student_quantile(degrees, risk);
            assert!((found - t).abs() < 1e-3, "{degrees}, {risk}: {found}");
        }
    }

    #[test]
    fn one_wild_value_moves_neither_a_trimmed_mean_nor_its_margin() {
        let of = |last| Mean::trimmed(&[-1.0, 0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, last]).unwrap();
        let (calm, wild) = (of(7.0), of(7e9));
        assert_eq!((calm.value, calm.margin(0.05)), (3.0, wild.margin(0.05)));
        assert_eq!(wild.value, 3.0);
        assert_eq!(Mean::trimmed(&[7.0]).unwrap().margin(0.05), f64::INFINITY);
    }
}
