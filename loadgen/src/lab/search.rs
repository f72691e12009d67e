//! The search for the highest rate that holds a p99.

use std::time::Duration;

use crate::load::Workload;
use crate::results::{Audit, Measurement, Rate, RateSearch, Repeat, SearchStep};

/// The flat-out run, the steps that a search usually takes, and their second tries.
pub(super) const USUAL_TRIALS: u32 = 9;
const STEPS_MAX: usize = 12;
/// The search ends when the rate that failed is within this factor of the rate that held.
const PRECISION: f64 = 1.1;
/// A rate holds only if this share of it got through.
const ACHIEVED_SHARE_MIN: f64 = 0.97;

/// Bisects between the highest rate that held and the lowest that did not. Gives the measurement at
/// the rate found, with the audit of every trial.
pub(super) fn run<E>(
    workload: &Workload,
    p99: Duration,
    mut trial: impl FnMut(Rate) -> Result<Repeat, E>,
) -> Result<Repeat, E> {
    let (mut audit, mut disturbed) = (Audit::default(), false);
    let mut at = |rate| {
        trial(rate).inspect(|repeat| {
            audit += repeat.load.audit;
            disturbed |= repeat.load.disturbed;
        })
    };
    let mut best = at(Rate::Max)?;
    let flat_out = best.load.records_per_second(workload.acks);
    let (mut steps, mut overruled) = (Vec::<SearchStep>::new(), 0);
    while let Some(rate) = next_rate(flat_out, &steps) {
        // One stall must not decide the search, so after a failure two of three tries decide.
        let (mut holds, mut failures) = (0, 0);
        let (step, repeat) = loop {
            let repeat = at(Rate::Fixed(rate))?;
            let step = judge(rate, p99, workload, &repeat.load);
            *if step.held { &mut holds } else { &mut failures } += 1;
            if holds > failures || failures == 2 {
                break (step, repeat);
            }
        };
        overruled += u32::from(step.held && failures > 0);
        // Each rate that holds is higher than the last, and until one does, each is lower.
        if step.held || steps.iter().all(|step| !step.held) {
            best = repeat;
        }
        steps.push(step);
    }
    if overruled > 0 {
        best.notes.push(format!(
            "In the search, {overruled} of the rates that held did so in two of three tries."
        ));
    }
    (best.load.audit, best.load.disturbed) = (audit, disturbed);
    best.search = Some(RateSearch { steps });
    Ok(best)
}

/// The rate to try now, or none if the search is over.
fn next_rate(flat_out: f64, steps: &[SearchStep]) -> Option<u64> {
    let rates = |held| {
        let steps = steps.iter().filter(move |step| step.held == held);
        steps.map(|step| step.offered as f64)
    };
    let next = match (rates(true).reduce(f64::max), rates(false).reduce(f64::min)) {
        (None, None) => (flat_out * PRECISION / 2.0).max(1.0),
        (None, Some(failed)) => failed / 3.0,
        // The flat-out run is only a guess at the limit, since it may have stalled too.
        (Some(held), None) => held * 2.0,
        (Some(held), Some(failed)) if failed <= held * PRECISION => return None,
        (Some(held), Some(failed)) => (held * failed).sqrt(),
    };
    let next = two_digits(next);
    let is_new = steps.iter().all(|step| step.offered != next);
    (next > 0 && is_new && steps.len() < STEPS_MAX).then_some(next)
}

fn judge(offered: u64, p99: Duration, workload: &Workload, load: &Measurement) -> SearchStep {
    let latency = load.latency(workload.acks);
    let [p50_us, p99_us] = [0.5, 0.99].map(|quantile| latency.quantile_us(quantile));
    let kept_up = |records: u64| records as f64 >= ACHIEVED_SHARE_MIN * load.offered.max(1) as f64;
    let has_readers = workload.consumers > 0 && workload.subscriptions > 0;
    let held = kept_up(load.completed(workload.acks))
        && (!has_readers || kept_up(load.delivered))
        && load.unsent == 0
        && load.errors.is_empty()
        && p99_us <= p99.as_secs_f64() * 1e6;
    SearchStep {
        offered,
        achieved: load.records_per_second(workload.acks),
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

    /// Searches a broker that takes 100,000 records a second, within the p99 only up to `limit`.
    /// `disturb` may change each trial, which it gets with its number.
    fn search(limit: u64, disturb: impl Fn(usize, &mut Measurement)) -> Repeat {
        let mut trials = 0..;
        let trial = |rate| {
            let offered = match rate {
                Rate::Fixed(rate) => rate,
                _ => 100_000,
            };
            let done = offered.min(100_000);
            let mut load = Measurement {
                seconds: 1.0,
                offered,
                acked: done,
                delivered: done,
                ..Measurement::default()
            };
            let latency_ms = if offered <= limit { 1 } else { 50 };
            load.ack.record_ns(latency_ms * 1_000_000, done);
            disturb(trials.next().unwrap(), &mut load);
            Ok::<_, ()>(load.into())
        };
        run(&Workload::default(), Duration::from_millis(10), trial).unwrap()
    }

    #[track_caller]
    fn assert_found(repeat: Repeat, limit: u64) {
        let rate = repeat.search.unwrap().found().unwrap();
        assert!(
            rate <= limit && rate * 100 >= limit * 87,
            "{rate} for {limit}"
        );
    }

    #[test]
    fn the_limit_is_found_to_about_a_tenth_whichever_trial_stalls() {
        for limit in [900, 5_000, 33_000, 70_000, 99_000] {
            for stalled in 0..12 {
                let stall = |trial, load: &mut Measurement| {
                    if trial == stalled {
                        load.ack.record_ns(400_000_000, load.acked);
                        load.acked /= 3;
                    }
                };
                assert_found(search(limit, stall), limit);
            }
        }
    }

    #[test]
    fn a_search_ends_when_no_rate_holds() {
        assert_eq!(search(0, |_, _| {}).search.unwrap().found(), None);
    }

    #[test]
    fn a_rate_does_not_hold_if_the_readers_fall_behind() {
        let slow_readers = |_, load: &mut Measurement| load.delivered = load.delivered.min(19_000);
        assert_found(search(90_000, slow_readers), 19_600);
    }

    #[test]
    fn what_any_trial_lost_is_in_the_audit() {
        for lossy in 0..4 {
            let lose =
                |trial, load: &mut Measurement| load.audit.lost = 105 * u64::from(trial == lossy);
            assert_eq!(search(30_000, lose).load.audit.lost, 105);
        }
    }
}
