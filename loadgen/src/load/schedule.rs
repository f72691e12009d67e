//! When records fall due.

use std::time::Duration;

use super::workload::Arrivals;

/// Time since the run began, on the monotonic clock.
pub(super) type Nanos = u64;
pub(super) const NEVER: Nanos = Nanos::MAX;
pub(super) const MILLISECOND: Nanos = 1_000_000;

pub(super) fn nanos(duration: Duration) -> Nanos {
    Nanos::try_from(duration.as_nanos()).unwrap_or(NEVER)
}

/// A pause that doubles with each failure, with a fifth of jitter, as in stock clients.
#[derive(Clone, Copy, Debug)]
pub(super) struct Backoff {
    first: Nanos,
    longest: Nanos,
}

impl Backoff {
    /// It is constant unless `longest` is above `first`.
    pub fn new(first: Duration, longest: Duration) -> Self {
        Self {
            first: nanos(first),
            longest: nanos(longest),
        }
    }

    /// The pause after so many failures in a row.
    pub fn after(&self, failures: u32, seed: u64) -> Nanos {
        if self.longest <= self.first {
            return self.first;
        }
        let doubled = self.first as f64 * 2_f64.powi(failures.saturating_sub(1).min(63) as i32);
        let jitter = 0.8 + 0.4 * fastrand::Rng::with_seed(seed).f64();
        ((doubled.min(self.longest as f64) * jitter) as Nanos).min(self.longest)
    }
}

/// The moments that divide a run.
#[derive(Clone, Copy, Debug)]
pub(super) struct Window {
    /// The warm-up ends.
    pub opens: Nanos,
    /// No record falls due from here on.
    pub closes: Nanos,
    /// Nothing is sent from here on.
    pub grace_ends: Nanos,
}

impl Window {
    #[inline]
    pub fn contains(&self, time: Nanos) -> bool {
        (self.opens..self.closes).contains(&time)
    }

    pub fn length(&self) -> Nanos {
        self.closes.saturating_sub(self.opens)
    }
}

/// One producer's share of a fixed rate. It knows nothing of the broker: a record that cannot be
/// sent stays due, and takes no memory until it is taken.
#[derive(Clone, Debug)]
pub(super) struct Schedule {
    /// In units of 1/rate nanoseconds, in which the mean gap is whole, so that no error builds up.
    gap: u64,
    rate: u64,
    next: Nanos,
    remainder: u64,
    whole_gap: Nanos,
    poisson: Option<fastrand::Rng>,
}

impl Schedule {
    /// For producer `index` of `count`, which together offer `rate` records a second.
    pub fn new(rate: u64, index: u64, count: u64, arrivals: Arrivals, seed: u64) -> Self {
        let (gap, phase) = (count * 1_000_000_000, index * 1_000_000_000);
        let mut schedule = Self {
            gap,
            rate,
            next: phase / rate,
            remainder: phase % rate,
            whole_gap: gap / rate,
            poisson: (arrivals == Arrivals::Poisson).then(|| fastrand::Rng::with_seed(seed)),
        };
        if schedule.poisson.is_some() {
            schedule.next = 0;
            schedule.advance();
        }
        schedule
    }

    #[inline]
    pub fn next_due(&self) -> Nanos {
        self.next
    }

    /// About when `records` more have fallen due after the next one.
    pub fn due_after(&self, records: u64) -> Nanos {
        self.next
            .saturating_add(self.whole_gap.saturating_mul(records))
    }

    #[inline]
    pub fn advance(&mut self) {
        if let Some(random) = &mut self.poisson {
            let mean = self.gap as f64 / self.rate as f64;
            self.next += (-mean * (1.0 - random.f64()).ln()).round() as Nanos;
            return;
        }
        self.next += self.whole_gap;
        self.remainder += self.gap - self.whole_gap * self.rate;
        if self.remainder >= self.rate {
            self.remainder -= self.rate;
            self.next += 1;
        }
    }

    /// How many records not yet taken fall due in the window. For Poisson arrivals, the mean.
    pub fn left_in(&self, window: &Window) -> u64 {
        let before = |time: Nanos| {
            let span = u128::from(time.saturating_sub(self.next)) * u128::from(self.rate);
            span.saturating_sub(self.remainder.into())
                .div_ceil(self.gap.into()) as u64
        };
        before(window.closes).saturating_sub(before(window.opens))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Nanos = 1000 * MILLISECOND;

    fn until(mut schedule: Schedule, end: Nanos) -> Vec<Nanos> {
        let mut due = Vec::new();
        while schedule.next_due() < end {
            due.push(schedule.next_due());
            schedule.advance();
        }
        due
    }

    #[test]
    fn producers_interleave_to_the_exact_rate() {
        let share = |index| Schedule::new(70_001, index, 3, Arrivals::Uniform, 0);
        let mut due: Vec<_> = (0..3).flat_map(|i| until(share(i), 2 * SECOND)).collect();
        due.sort_unstable();
        let exact = (0..140_002).map(|record| record * SECOND / 70_001);
        assert!(due.into_iter().eq(exact));

        let window = Window {
            opens: SECOND,
            closes: 2 * SECOND,
            grace_ends: NEVER,
        };
        let left: u64 = (0..3).map(|index| share(index).left_in(&window)).sum();
        assert_eq!(left, 70_001);
    }

    #[test]
    fn poisson_gaps_are_exponential() {
        let due = until(Schedule::new(50_000, 0, 1, Arrivals::Poisson, 7), SECOND);
        assert!((49_000..51_000).contains(&due.len()), "{}", due.len());
        let above_mean = due.windows(2).filter(|pair| pair[1] - pair[0] > 20_000);
        let share = above_mean.count() as f64 / due.len() as f64;
        assert!((share - (-1f64).exp()).abs() < 0.01, "{share}");
    }
}
