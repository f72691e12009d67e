//! A histogram of durations that one thread owns, so that counting takes no lock and no atomic.

use std::time::Duration;

/// The bounds double from 2¹⁰ ns, about 1 µs, to 2³⁴ ns, about 17 s. One more bucket takes the rest.
const FIRST_POWER: u32 = 10;
const BOUNDS: usize = 25;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Histogram {
    buckets: [u64; BOUNDS + 1],
    sum: Duration,
}

impl Histogram {
    #[inline]
    pub(super) fn add(&mut self, time: Duration) {
        let below = (time.as_nanos() as u64).saturating_sub(1) >> FIRST_POWER;
        let bucket = (u64::BITS - below.leading_zeros()) as usize;
        self.buckets[bucket.min(BOUNDS)] += 1;
        self.sum += time;
    }

    pub(super) fn merge(&mut self, other: &Self) {
        for (count, more) in self.buckets.iter_mut().zip(other.buckets) {
            *count += more;
        }
        self.sum += other.sum;
    }

    pub(super) fn sum(&self) -> Duration {
        self.sum
    }

    pub(super) fn count(&self) -> u64 {
        self.buckets.iter().sum()
    }

    /// Each bucket's inclusive bound in seconds, and its own count. The last bound is `f64::MAX`.
    pub(super) fn buckets(&self) -> Vec<(f64, u64)> {
        let bounds = (FIRST_POWER..).take(BOUNDS);
        let bounds = bounds.map(|power| (1u64 << power) as f64 / 1e9);
        bounds.chain([f64::MAX]).zip(self.buckets).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_lands_in_the_first_bucket_that_holds_it() {
        let edges = (0..40).flat_map(|power| [-1, 0, 1].map(|step| (1i64 << power) + step));
        for nanos in edges {
            let mut histogram = Histogram::default();
            histogram.add(Duration::from_nanos(nanos as u64));
            let buckets = histogram.buckets();
            let first = (buckets.iter()).find(|(bound, _)| nanos as f64 / 1e9 <= *bound);
            assert_eq!(first.unwrap().1, 1, "{nanos} ns");
        }
    }
}
