//! Setting a host's monotonic clock against the lab's, with a bound on the error.

use std::time::{Duration, Instant};

use super::link::{CallError, Link};
use super::wire::Request;

/// Only the quickest counts, so a few that were held up do no harm.
const PROBES: usize = 16;

/// The host read its clock at some moment between the question and the answer. Taking the middle
/// is wrong by at most half of the round trip, however unequal its two ways are.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reading {
    asked: Instant,
    pub round_trip: Duration,
    there: Duration,
}

impl Reading {
    pub fn take(link: &Link) -> Result<Self, CallError> {
        let probe = || {
            let asked = Instant::now();
            let there = link.call(Request::Clock)?;
            Ok(Self {
                asked,
                round_trip: asked.elapsed(),
                there,
            })
        };
        (1..PROBES).try_fold(probe()?, |best, _| {
            Ok(std::cmp::min_by_key(best, probe()?, |r| r.round_trip))
        })
    }

    /// What the host's clock shows at a later moment.
    pub fn on_host(&self, moment: Instant) -> Duration {
        self.there + moment.saturating_duration_since(self.middle())
    }

    /// The most by which [`Self::on_host`] was wrong until `later`, if the clocks drift steadily.
    pub fn error_until(&self, later: &Self) -> Duration {
        let surprise = self.on_host(later.middle()).abs_diff(later.there);
        (self.round_trip / 2).max(surprise + later.round_trip / 2)
    }

    fn middle(&self) -> Instant {
        self.asked + self.round_trip / 2
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bound_holds_whatever_the_offset_the_drift_and_the_asymmetry() {
        let (seed, zero) = (fastrand::u64(..), Instant::now());
        let mut random = fastrand::Rng::with_seed(seed);
        let us = Duration::from_micros;
        for _ in 0..1000 {
            let (offset, pace) = (us(random.u64(..1 << 40)), 0.9995 + random.f64() / 1000.0);
            let truth = |at: Duration| offset + at.mul_f64(pace);
            let mut read = |at: Duration| {
                let (out, back) = (us(random.u64(..900)), us(random.u64(..900)));
                Reading {
                    asked: zero + at,
                    round_trip: out + back,
                    there: truth(at + out),
                }
            };
            let (first, last) = (read(us(0)), read(us(10_000_000)));
            let bound = first.error_until(&last);
            for at in [1000, 5_000_000, 10_000_000].map(us) {
                let error = first.on_host(zero + at).abs_diff(truth(at));
                // The clocks also drift during a round trip, by under a microsecond here.
                assert!(error <= bound + us(1), "seed {seed}: {error:?} > {bound:?}");
            }
            let drift = us(10_000_000).mul_f64((pace - 1.0).abs());
            assert!(bound <= drift + us(2701), "seed {seed}: {bound:?} is loose");
        }
    }
}
