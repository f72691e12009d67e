//! The search for the highest rate that holds a p99.

use std::time::Duration;

use crate::results::{Acks, Measurement, SearchStep};

/// The flat-out run, and the steps that a search usually takes.
pub(super) const USUAL_TRIALS: u32 = 6;
const STEPS_MAX: usize = 10;
/// The search ends when the rate that failed is within this factor of the rate that held.
const PRECISION: f64 = 1.1;
/// A rate holds only if this share of it got through.
const ACHIEVED_SHARE_MIN: f64 = 0.97;

/// Bisects between the highest rate that held and the lowest that did not.
pub(super) struct Search {
    /// What the cell achieves flat out, which no fixed rate can beat by much.
    ceiling: f64,
    pub steps: Vec<SearchStep>,
}

impl Search {
    pub fn below(flat_out_per_second: f64) -> Self {
        Self {
            ceiling: (flat_out_per_second * PRECISION).max(2.0),
            steps: Vec::new(),
        }
    }

    /// The rate to try now, or none if the search is over.
    pub fn next_rate(&self) -> Option<u64> {
        let rates = |held| {
            self.steps
                .iter()
                .filter(move |step| step.held == held)
                .map(|step| step.offered as f64)
        };
        let failed = rates(false).fold(self.ceiling, f64::min);
        let next = match rates(true).reduce(f64::max) {
            Some(held) if failed <= held * PRECISION => return None,
            Some(held) => (held * failed).sqrt(),
            None if self.steps.is_empty() => failed / 2.0,
            None => failed / 3.0,
        };
        let next = two_digits(next);
        let is_new = self.steps.iter().all(|step| step.offered != next);
        (next > 0 && is_new && self.steps.len() < STEPS_MAX).then_some(next)
    }
}

pub(super) fn judge(offered: u64, p99: Duration, acks: Acks, load: &Measurement) -> SearchStep {
    let latency = load.latency(acks);
    let [p50_us, p99_us] = [0.5, 0.99].map(|quantile| latency.quantile_us(quantile));
    let completed = load.completed(acks);
    let held = completed > 0
        && completed as f64 >= ACHIEVED_SHARE_MIN * load.offered as f64
        && load.unsent == 0
        && load.errors.is_empty()
        && p99_us <= p99.as_secs_f64() * 1e6;
    SearchStep {
        offered,
        achieved: load.records_per_second(acks),
        p50_us,
        p99_us,
        held,
    }
}

/// More digits would claim a precision that the search lacks.
fn two_digits(rate: f64) -> u64 {
    let unit = 10_f64.powf((rate.log10().floor() - 1.0).max(0.0));
    ((rate / unit).round() * unit) as u64
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::RateSearch;

    fn found(flat_out: f64, limit: u64) -> Option<u64> {
        let mut search = Search::below(flat_out);
        while let Some(offered) = search.next_rate() {
            search.steps.push(SearchStep {
                offered,
                held: offered <= limit,
                ..SearchStep::default()
            });
        }
        RateSearch {
            steps: search.steps,
        }
        .found()
    }

    #[test]
    fn the_limit_is_found_to_about_a_tenth_wherever_it_lies() {
        for limit in [900, 5_000, 33_000, 70_000, 99_000] {
            let rate = found(100_000.0, limit).unwrap();
            assert!(
                rate <= limit && rate as f64 >= 0.87 * limit as f64,
                "{rate} for {limit}"
            );
        }
    }

    #[test]
    fn a_search_ends_when_no_rate_holds() {
        assert_eq!(found(100_000.0, 0), None);
        assert_eq!(found(0.0, 0), None);
    }

    #[test]
    fn a_rate_holds_only_if_it_is_both_fast_and_complete() {
        let mut load = Measurement {
            seconds: 1.0,
            offered: 1000,
            acked: 1000,
            ..Measurement::default()
        };
        load.ack.record_ns(2_000_000, 1000);
        let holds =
            |load: &Measurement, ms| judge(1000, Duration::from_millis(ms), Acks::All, load).held;
        assert!(holds(&load, 3));
        assert!(!holds(&load, 1));
        load.acked = 900;
        assert!(!holds(&load, 3));
    }
}
