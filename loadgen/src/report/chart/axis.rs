//! Scales with round ends and labelled ticks.

use crate::results::units::{round_micros, round_short};

#[derive(Clone)]
pub struct Axis {
    low: f64,
    high: f64,
    logarithmic: bool,
    pub(super) ticks: Vec<(f64, String)>,
}

impl Axis {
    /// Logarithmic, over microseconds.
    pub fn latency(values: impl IntoIterator<Item = f64>) -> Self {
        Self::logarithmic(values, round_micros)
    }

    /// Logarithmic, over records a second.
    pub fn rate(values: impl IntoIterator<Item = f64>) -> Self {
        Self::logarithmic(values, round_short)
    }

    /// From zero, over records or records a second.
    pub fn count(values: impl IntoIterator<Item = f64>) -> Self {
        Self::linear(values, round_short)
    }

    /// From zero, over microseconds.
    pub fn time(values: impl IntoIterator<Item = f64>) -> Self {
        Self::linear(values, round_micros)
    }

    /// Percentiles by their number of nines, so that 2 is p99, up to `nines`.
    pub fn percentiles(nines: u32) -> Self {
        let label = |nines: u32| match nines {
            1 => "p90".into(),
            2 => "p99".into(),
            _ => format!("p99.{}", "9".repeat(nines as usize - 2)),
        };
        let mut ticks = vec![(2_f64.log10(), "p50".to_owned())];
        ticks.extend((1..=nines).map(|nines| (f64::from(nines), label(nines))));
        Self {
            low: 0.0,
            high: f64::from(nines),
            logarithmic: false,
            ticks,
        }
    }

    fn linear(values: impl IntoIterator<Item = f64>, label: fn(f64) -> String) -> Self {
        let most = values
            .into_iter()
            .filter(|value| value.is_finite())
            .fold(1.0, f64::max);
        let step = round_up(most / 6.0).max(1.0);
        let last = (most / step).ceil();
        let ticks = (0..=last as u32).map(|index| f64::from(index) * step);
        let ticks = ticks.map(|at| (at, if at == 0.0 { "0".into() } else { label(at) }));
        Self {
            low: 0.0,
            high: last * step,
            logarithmic: false,
            ticks: ticks.collect(),
        }
    }

    fn logarithmic(values: impl IntoIterator<Item = f64>, label: fn(f64) -> String) -> Self {
        let values = values
            .into_iter()
            .filter(|value| value.is_finite() && *value > 0.0);
        let (least, most) = values
            .fold(None, |range, v| {
                range.map_or(Some((v, v)), |(l, m)| Some((v.min(l), v.max(m))))
            })
            .unwrap_or((1.0, 10.0));
        let mut rungs: Vec<(f64, bool)> = (least.log10().floor() as i32 - 1
            ..=most.log10() as i32 + 1)
            .flat_map(|power| {
                [1.0, 2.0, 5.0].map(|digit| (digit * 10_f64.powi(power), digit == 1.0))
            })
            .collect();
        // The ends hug the values, unless that leaves fewer than two ticks.
        let (mut low, mut high) = (least / 1.15, most * 1.15);
        if rungs
            .iter()
            .filter(|(at, _)| (low..=high).contains(at))
            .count()
            < 2
        {
            low = rungs
                .iter()
                .rfind(|(at, _)| *at < least)
                .map_or(low, |(at, _)| *at);
            high = rungs
                .iter()
                .find(|(at, _)| *at > most)
                .map_or(high, |(at, _)| *at);
        }
        rungs.retain(|(at, _)| (low..=high).contains(at));
        if rungs.iter().filter(|(_, is_decade)| *is_decade).count() > 2 {
            rungs.retain(|(_, is_decade)| *is_decade);
        }
        let ticks = rungs.into_iter().map(|(at, _)| (at, label(at))).collect();
        Self {
            low,
            high,
            logarithmic: true,
            ticks,
        }
    }

    /// Where `value` lies between the positions of the two ends. It stays between them.
    pub(super) fn place(&self, value: f64, from: f64, to: f64) -> f64 {
        let value = value.max(self.low).min(self.high);
        let share = match self.logarithmic {
            true => (value / self.low).ln() / (self.high / self.low).ln(),
            false => (value - self.low) / (self.high - self.low),
        };
        from + share * (to - from)
    }

    /// Each tick's position, and its label if there is `room` for it. Powers of ten come first.
    pub(super) fn marks(&self, from: f64, to: f64, room: f64) -> Vec<(f64, Option<&str>)> {
        let mut ticks: Vec<_> = self.ticks.iter().collect();
        ticks.sort_by_key(|(_, label)| self.logarithmic && !label.starts_with('1'));
        let mut marks: Vec<(f64, Option<&str>)> = Vec::new();
        for (value, label) in ticks {
            let at = self.place(*value, from, to);
            let fits = marks
                .iter()
                .all(|(other, label)| label.is_none() || (at - other).abs() >= room);
            marks.push((at, fits.then_some(label)));
        }
        marks
    }
}

/// To 1, 2 or 5 times a power of ten.
fn round_up(value: f64) -> f64 {
    let decade = 10_f64.powf(value.log10().floor());
    [1.0, 2.0, 5.0]
        .map(|digit| digit * decade)
        .into_iter()
        .find(|&r| r >= value)
        .unwrap_or(10.0 * decade)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(axis: &Axis) -> Vec<&str> {
        axis.ticks.iter().map(|(_, label)| label.as_str()).collect()
    }

    #[test]
    fn axes_cover_their_values_with_round_ticks() {
        assert_eq!(
            labels(&Axis::latency([62.0, 41_000.0])),
            ["100 µs", "1 ms", "10 ms"]
        );
        assert_eq!(
            labels(&Axis::latency([100.0])),
            ["50 µs", "100 µs", "200 µs"]
        );
        assert_eq!(
            labels(&Axis::count([130_000.0])),
            ["0", "50k", "100k", "150k"]
        );
        assert_eq!(
            Axis::latency([10.0, 1000.0])
                .place(100.0, 0.0, 800.0)
                .round(),
            400.0
        );
    }

    #[test]
    fn axes_without_usable_values_still_place_everything() {
        let odd = [0.0, -1.0, f64::NAN, f64::INFINITY];
        for axis in [Axis::latency(odd), Axis::count(odd)] {
            assert!(
                odd.iter()
                    .all(|&value| (0.0..=1.0).contains(&axis.place(value, 0.0, 1.0)))
            );
        }
    }
}
