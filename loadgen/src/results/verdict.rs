//! Whether a cell's figures describe the broker at the load that was asked for.

use std::fmt;

use serde::Serialize;

use super::cell::{Cell, per};
use super::estimate::{Estimate, Uncertainty};
use super::interval::{Interval, median};
use super::measurement::Generator;
use super::repeat::Repeat;
use super::setup::{Acks, Rate, Setup};
use super::units::{count, micros, percent, ratio, round_micros};

/// A fixed rate counts as held from this share on. A short window ends with some records in flight.
const HELD_SHARE: f64 = 0.95;
/// A median that rises throughout the window to this level is a growing queue.
const QUEUE_US: f64 = 50_000.0;
const SATURATED_THREAD: f64 = 0.9;
/// Lateness below this is the scheduler's usual jitter, even where it is most of the latency.
const LATE_US: f64 = 1_000.0;
const NOISY_STEAL: f64 = 0.05;
/// Readers are far behind from this lag on, or from half the window if that is shorter.
const READER_LAG_US: f64 = 1e6;
/// Between the ends of a figure's interval.
const NOISY_P50_SPREAD: f64 = 2.0;
const NOISY_P99_SPREAD: f64 = 3.0;
const NOISY_THROUGHPUT_SPREAD: f64 = 1.5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Verdict {
    Valid,
    /// The repeats disagree, or the hypervisor took the processor away.
    Noisy,
    /// The generator set the pace, so the broker may be faster than shown.
    GeneratorBound,
    /// The broker did not keep up, so the latencies measure a queue, or the rate may not last.
    Overloaded,
    /// The broker accepted no write.
    Refused,
    /// No attempt gave a measurement.
    Failed,
    Skipped,
    /// The run ended before it came to this cell.
    NotRun,
}

impl Verdict {
    /// The thresholds in words, for a report's method.
    pub(crate) fn rules() -> String {
        format!(
            "Overloaded: under {} of the offered rate was taken, the median latency rose \
             throughout, past {}, or readers fell far behind. Generator-bound: a generator thread \
             was busy {} of the time, or its own lateness was over {} and half of p99. Noisy: \
             steal time passed {}, or the interval of p99 spans over {NOISY_P99_SPREAD}×, that of \
             p50 over {NOISY_P50_SPREAD}× or, flat out, that of throughput over \
             {NOISY_THROUGHPUT_SPREAD}×. Refused: no write was accepted. Any other measured cell \
             is valid.",
            percent(HELD_SHARE),
            round_micros(QUEUE_US),
            percent(SATURATED_THREAD),
            round_micros(LATE_US),
            percent(NOISY_STEAL),
        )
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Valid => "valid",
            Self::Noisy => "noisy",
            Self::GeneratorBound => "generator-bound",
            Self::Overloaded => "overloaded",
            Self::Refused => "refused",
            Self::Failed => "failed",
            Self::Skipped => "skipped",
            Self::NotRun => "not-run",
        })
    }
}

/// The verdict, and its reason unless the cell is valid.
pub(super) fn judge(cell: &Cell, uncertainty: &Uncertainty) -> (Verdict, Option<String>) {
    if cell.repeats.is_empty() {
        return match (&cell.skipped, cell.failures.last()) {
            (Some(reason), _) => (Verdict::Skipped, Some(reason.clone())),
            (None, Some(reason)) => (Verdict::Failed, Some(reason.clone())),
            (None, None) => (Verdict::NotRun, None),
        };
    }
    type Check = fn(&Setup, &[Repeat]) -> Option<String>;
    let checks: [(Verdict, Check); 6] = [
        (Verdict::Refused, refused),
        (Verdict::GeneratorBound, saturated),
        (Verdict::Overloaded, overloaded),
        (Verdict::Overloaded, readers_behind),
        (Verdict::GeneratorBound, late),
        (Verdict::Noisy, stolen),
    ];
    checks
        .into_iter()
        .find_map(|(verdict, check)| Some((verdict, Some(check(&cell.setup, &cell.repeats)?))))
        .or_else(|| Some((Verdict::Noisy, Some(scattered(&cell.setup, uncertainty)?))))
        .unwrap_or((Verdict::Valid, None))
}

fn refused(setup: &Setup, repeats: &[Repeat]) -> Option<String> {
    let loads = || repeats.iter().map(|repeat| &repeat.load);
    let accepted = match setup.acks {
        Acks::Zero => loads().any(|load| load.audit.read + load.delivered > 0),
        _ => loads().any(|load| load.acked > 0 || !load.ack.is_empty()),
    };
    let commonest = loads()
        .flat_map(|load| &load.errors)
        .max_by_key(|(_, records)| **records);
    commonest
        .filter(|_| !accepted)
        .map(|(name, _)| name.clone())
}

fn typical(repeats: &[Repeat], figure: fn(&Generator) -> f64) -> f64 {
    median(repeats.iter().map(|repeat| figure(&repeat.load.generator)))
}

fn saturated(setup: &Setup, repeats: &[Repeat]) -> Option<String> {
    let busy = typical(repeats, |generator| generator.busiest_thread);
    (setup.rate != Rate::Serial && busy >= SATURATED_THREAD)
        .then(|| format!("a generator thread was busy {} of the time", percent(busy)))
}

fn overloaded(setup: &Setup, repeats: &[Repeat]) -> Option<String> {
    let most = |test: fn(&Repeat) -> bool| {
        2 * repeats.iter().filter(|repeat| test(repeat)).count() > repeats.len()
    };
    if most(|repeat| {
        repeat
            .search
            .as_ref()
            .is_some_and(|search| search.found().is_none())
    }) {
        return Some("no rate that was tried held the p99 target".into());
    }
    // At acks=0 only deliveries show progress, and a held high watermark or a backlog stops them.
    let blind =
        setup.acks == Acks::Zero && (!setup.fault.is_none() || setup.workload.backlog_bytes > 0);
    if blind || !setup.fault.is_steady() {
        return None;
    }
    if repeats
        .iter()
        .all(|repeat| repeat.load.completed(setup.acks) == 0)
    {
        return Some("no write completed".into());
    }
    let Rate::Fixed(rate) = setup.rate else {
        return outran_readers(setup, repeats);
    };
    let share = median(repeats.iter().map(|repeat| {
        repeat.load.completed(setup.acks) as f64 / repeat.load.offered.max(1) as f64
    }));
    if share < HELD_SHARE {
        return Some(format!(
            "took {} of the {} records/s offered",
            percent(share),
            count(rate)
        ));
    }
    most(queue_grew).then(|| "latency kept rising: a queue was building".into())
}

/// At acks=1 nothing makes the leader wait for its followers, so flat out it may acknowledge at a
/// rate that they, and so the readers, cannot hold.
fn outran_readers(setup: &Setup, repeats: &[Repeat]) -> Option<String> {
    let applies = (setup.acks, setup.rate) == (Acks::One, Rate::Max)
        && setup.fault.is_none()
        && setup.workload.backlog_bytes == 0;
    let loads = repeats.iter().map(|repeat| &repeat.load);
    let share = median(loads.map(|load| load.delivered as f64 / load.acked.max(1) as f64));
    // With nothing delivered there is no reader, or none is allowed to read.
    (applies && share > 0.0 && share < HELD_SHARE).then(|| {
        format!(
            "readers got {} of what was acknowledged, so the rate may not last",
            percent(share)
        )
    })
}

/// Writes that the readers cannot follow only pile up, at any acks level and any rate.
fn readers_behind(setup: &Setup, repeats: &[Repeat]) -> Option<String> {
    let workload = &setup.workload;
    if !setup.fault.is_none() || workload.consumers == 0 || workload.backlog_bytes > 0 {
        return None;
    }
    let loads = || repeats.iter().map(|repeat| &repeat.load);
    // Lingering and the way to the followers and back are no backlog.
    let due_us = (workload.linger_us + 2 * setup.broker_delay_us + setup.zone_rtt_us) as f64;
    let lag_us = median(loads().map(|l| l.end_to_end.quantile_us(0.5) - l.ack.quantile_us(0.5)));
    let half_window_us = median(loads().map(|load| load.seconds)) * 1e6 / 2.0;
    (lag_us - due_us > half_window_us.clamp(QUEUE_US, READER_LAG_US))
        .then(|| format!("readers were {} behind at the median", micros(lag_us)))
}

fn queue_grew(repeat: &Repeat) -> bool {
    let steps = &repeat.load.timeline.p50_us;
    let third = |index: usize| {
        let part = &steps[index * steps.len() / 3..(index + 1) * steps.len() / 3];
        median(part.iter().map(|&us| f64::from(us)))
    };
    let (first, second, last) = (third(0), third(1), third(2));
    steps.len() >= 6 && last >= QUEUE_US && second > 1.5 * first && last > 1.25 * second
}

fn late(setup: &Setup, repeats: &[Repeat]) -> Option<String> {
    let lateness = typical(repeats, |generator| generator.lateness_p99_us);
    let latencies = repeats.iter().map(|repeat| repeat.load.latency(setup.acks));
    let sampled = latencies.filter(|latency| !latency.is_empty());
    let p99 = Interval::of(sampled.map(|latency| latency.quantile_us(0.99)))?.median;
    let scheduled = matches!(setup.rate, Rate::Fixed(_) | Rate::Search { .. });
    (scheduled && lateness >= LATE_US && lateness >= p99 / 2.0).then(|| {
        format!(
            "the generator was {} late at p99, of {} measured",
            micros(lateness),
            micros(p99)
        )
    })
}

/// Over all repeats, since the kernel counts in ticks that are too coarse for a short one.
fn stolen(_: &Setup, repeats: &[Repeat]) -> Option<String> {
    let loads = || repeats.iter().map(|repeat| &repeat.load);
    let seconds = loads().map(|l| l.generator.steal * l.seconds).sum();
    let steal = per(seconds, loads().map(|load| load.seconds).sum())?;
    let share = percent(steal);
    (steal > NOISY_STEAL).then(|| format!("the hypervisor took {share} of the processor time"))
}

fn scattered(setup: &Setup, figures: &Uncertainty) -> Option<String> {
    let check = |name, estimate: Option<Estimate>, limit: f64| match estimate? {
        Estimate { low, high, .. } if high <= limit * low => None,
        Estimate { low: 0.0, .. } => Some("one repeat completed no write".into()),
        Estimate { low, high, .. } => Some(format!("{name} is uncertain by {}", ratio(high / low))),
    };
    match setup.rate {
        _ if !setup.fault.is_steady() => None,
        Rate::Max | Rate::Search { .. } => check(
            "throughput",
            figures.records_per_second,
            NOISY_THROUGHPUT_SPREAD,
        ),
        Rate::Fixed(_) | Rate::Serial => check("p50", figures.p50_us, NOISY_P50_SPREAD)
            .or_else(|| check("p99", figures.p99_us, NOISY_P99_SPREAD)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::{Fault, Latencies, Measurement};

    /// Three healthy repeats at 1,000 records a second, after `change`.
    fn verdict(change: impl Fn(&mut Setup, usize, &mut Measurement)) -> Verdict {
        let mut cell = Cell::new(Setup {
            rate: Rate::Fixed(1000),
            ..Setup::default()
        });
        for index in 0..3 {
            let mut load = Measurement {
                seconds: 1.0,
                offered: 1000,
                acked: 995,
                ..Measurement::default()
            };
            load.ack.record_ns(200_000, 1000);
            change(&mut cell.setup, index, &mut load);
            cell.repeats.push(load.into());
        }
        cell.summary().verdict
    }

    #[test]
    fn a_broker_that_falls_behind_is_overloaded_unless_a_fault_explains_it() {
        assert_eq!(verdict(|_, _, _| {}), Verdict::Valid);
        assert_eq!(verdict(|_, _, load| load.acked = 900), Verdict::Overloaded);
        let rising = |load: &mut Measurement| {
            load.timeline.p50_us = (1..=10).map(|step| step * 10_000).collect();
        };
        assert_eq!(verdict(|_, _, load| rising(load)), Verdict::Overloaded);
        let killed = |setup: &mut Setup, _, load: &mut Measurement| {
            (setup.fault, load.acked) = (Fault::KillLeader, 500);
        };
        assert_eq!(verdict(killed), Verdict::Valid);
    }

    #[test]
    fn acks_that_run_ahead_of_the_readers_are_not_a_valid_throughput() {
        let flat_out = |acks, delivered| {
            verdict(|setup, _, load| {
                (setup.acks, setup.rate, load.delivered) = (acks, Rate::Max, delivered);
            })
        };
        assert_eq!(flat_out(Acks::One, 500), Verdict::Overloaded);
        assert_eq!(flat_out(Acks::One, 980), Verdict::Valid);
        assert_eq!(flat_out(Acks::One, 0), Verdict::Valid);
        assert_eq!(flat_out(Acks::All, 500), Verdict::Valid);
    }

    #[test]
    fn a_slow_generator_is_not_blamed_on_the_broker() {
        let busy = |_: &mut Setup, _, load: &mut Measurement| {
            (load.acked, load.generator.busiest_thread) = (500, 0.99);
        };
        assert_eq!(verdict(busy), Verdict::GeneratorBound);
        let late = verdict(|_, _, load| load.generator.lateness_p99_us = 5000.0);
        assert_eq!(late, Verdict::GeneratorBound);
    }

    #[test]
    fn disagreeing_repeats_and_stolen_time_are_noise() {
        let one_slow = verdict(|_, index, load| load.ack.record_ns(900_000, 2000 * index as u64));
        assert_eq!(one_slow, Verdict::Noisy);
        assert_eq!(
            verdict(|_, _, load| load.generator.steal = 0.2),
            Verdict::Noisy
        );
    }

    #[test]
    fn repeats_that_agree_in_p50_and_not_in_p99_are_noise() {
        let tails = [400_000, 3_900_000, 16_700_000];
        let stalled = verdict(|_, index, load| load.ack.record_ns(tails[index], 30));
        assert_eq!(stalled, Verdict::Noisy);
    }

    #[test]
    fn readers_that_are_seconds_behind_spoil_any_cell_without_a_backlog() {
        for (acks, rate) in [(Acks::Zero, Rate::Max), (Acks::All, Rate::Fixed(1000))] {
            let lagging = |lag_ns, backlog_bytes| {
                verdict(|setup, _, load| {
                    (setup.acks, setup.rate, load.delivered) = (acks, rate, 1000);
                    setup.workload.backlog_bytes = backlog_bytes;
                    load.end_to_end.record_ns(lag_ns, 1000);
                })
            };
            assert_eq!(lagging(7_000_000_000, 0), Verdict::Overloaded);
            assert_eq!(lagging(7_000_000_000, 1 << 20), Verdict::Valid);
            assert_eq!(lagging(20_000_000, 0), Verdict::Valid);
        }
    }

    #[test]
    fn a_cell_with_errors_and_no_ack_is_refused() {
        let refused = verdict(|_, _, load| {
            (load.acked, load.ack) = (0, Latencies::default());
            load.errors.insert("NOT_ENOUGH_REPLICAS".into(), 1000);
        });
        assert_eq!(refused, Verdict::Refused);
    }

    #[test]
    fn lateness_spoils_nothing_where_no_latency_is_measured() {
        let untimed = verdict(|setup, _, load| {
            (setup.acks, setup.workload.consumers) = (Acks::Zero, 0);
            (load.delivered, load.generator.lateness_p99_us) = (1000, 5000.0);
        });
        assert_eq!(untimed, Verdict::Valid);
    }
}
