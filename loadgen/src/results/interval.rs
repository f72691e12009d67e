//! How far a figure can be trusted, from its spread over repeats.

use serde::Serialize;

/// A figure's median over the repeats, and an interval that holds the true median with the
/// stated confidence, whatever the distribution.
///
/// Up to eight repeats the interval is their range. With more it is the narrowest pair of order
/// statistics that keeps 95%.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Interval {
    pub low: f64,
    pub median: f64,
    pub high: f64,
    /// From 0, for one repeat, towards 1.
    pub confidence: f64,
    /// Each repeat's value, in the order measured.
    pub repeats: Vec<f64>,
}

impl Interval {
    pub(crate) fn of(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let repeats: Vec<f64> = values.into_iter().collect();
        let mut sorted = repeats.clone();
        sorted.sort_by(f64::total_cmp);
        let n = sorted.len();
        let last = n.checked_sub(1)?;

        // The interval misses when at most `trimmed` values fall on one side of the true median.
        let mut exactly = 0.5_f64.powi(n.min(1000) as i32);
        let (mut trimmed, mut miss) = (0, 2.0 * exactly);
        while trimmed + 1 < n / 2 {
            exactly *= (n - trimmed) as f64 / (trimmed + 1) as f64;
            if miss + 2.0 * exactly > 0.05 {
                break;
            }
            miss += 2.0 * exactly;
            trimmed += 1;
        }
        Some(Self {
            low: sorted[trimmed],
            median: (sorted[last / 2] + sorted[n / 2]) / 2.0,
            high: sorted[last - trimmed],
            confidence: 1.0 - miss,
            repeats,
        })
    }
}

/// Zero if there are no values.
pub(crate) fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    Interval::of(values).map_or(0.0, |interval| interval.median)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intervals_match_the_sign_test() {
        let of = |n: u32| {
            let interval = Interval::of((1..=n).rev().map(f64::from)).unwrap();
            (
                interval.low,
                interval.median,
                interval.high,
                interval.confidence,
            )
        };
        assert_eq!(of(1), (1.0, 1.0, 1.0, 0.0));
        assert_eq!(of(5), (1.0, 3.0, 5.0, 0.9375));
        assert_eq!(of(6), (1.0, 3.5, 6.0, 0.96875));
        assert_eq!(of(9), (2.0, 5.0, 8.0, 1.0 - 20.0 / 512.0));
        assert_eq!(Interval::of([]), None);
    }
}
