//! Tells a change in one cell from noise.
//!
//! A comparison makes hundreds of checks on a few repeats each, and a false alarm in any of them
//! fails somebody's build. So a change counts only if every repeat of one run lies beyond every
//! repeat of the other, by a margin that grows with the scatter of the repeats themselves.

use super::Change;
use crate::report::study::{Entry, Study};
use crate::results::units::{count, micros, percent};
use crate::results::{Acks, Fsync, Generator, Interval, Loss, Rate, median};

/// With fewer repeats than this, only a gross change is found.
pub const ENOUGH_REPEATS: usize = 3;
/// A median this many times another, with the distributions apart, is no accident of one repeat.
pub const GROSS_FACTOR: f64 = 4.0;
/// The fastest records this many times slower are a gross change, even beside a noisy median.
const GLARING_FACTOR: f64 = 10.0;
/// A probe of the machine that is this many times slower in one run shows other work on it.
const DISTURBED_FACTOR: f64 = 4.0;
/// An idle machine wakes the generator in microseconds. This much is a wait for a time slice.
const DISTURBED_LATENESS_US: f64 = 1000.0;
const DISTURBED_STEAL: f64 = 0.05;
/// The tail and an outage scatter far more than the median, so they get this many tolerances.
const TAIL_TOLERANCES: f64 = 4.0;
/// Outages shorter than this all count as this long.
const NOTICEABLE_OUTAGE_MS: f64 = 100.0;

#[derive(Clone, Copy, PartialEq)]
enum Metric {
    Median,
    Tail,
    Throughput,
    Outage,
}

/// One line of the table.
pub struct Check {
    pub figure: String,
    pub baseline: String,
    pub candidate: String,
    pub ratio: Option<f64>,
    pub change: Change,
}

impl Metric {
    const ALL: [Self; 4] = [Self::Median, Self::Tail, Self::Throughput, Self::Outage];

    /// The figure in each repeat, if it means something for this cell.
    fn of(self, entry: &Entry) -> Option<Interval> {
        let (setup, intervals) = (entry.setup(), &entry.summary.intervals);
        let steady = setup.fault.is_steady();
        let paced = matches!(setup.rate, Rate::Fixed(_) | Rate::Serial);
        let (interval, least) = match self {
            Self::Median if steady && paced => (intervals.p50_us.as_ref()?, 1e-3),
            Self::Tail if steady && paced => (intervals.p99_us.as_ref()?, 1e-3),
            Self::Throughput if steady => (entry.capacity()?.1, 1.0),
            Self::Outage if !steady => (intervals.outage_ms.as_ref()?, NOTICEABLE_OUTAGE_MS),
            _ => return None,
        };
        Interval::of(interval.repeats.iter().map(|value| value.max(least)))
            .filter(|_| !entry.is_refused())
    }

    fn name(self, acks: Acks) -> String {
        let kind = if acks == Acks::Zero {
            "end-to-end"
        } else {
            "ack"
        };
        match self {
            Self::Median => format!("{kind} p50"),
            Self::Tail => format!("{kind} p99"),
            Self::Throughput => "records/s".into(),
            Self::Outage => "outage".into(),
        }
    }

    fn format(self, value: f64) -> String {
        match self {
            Self::Median | Self::Tail => micros(value),
            Self::Throughput => count(value.round() as u64),
            Self::Outage if value <= NOTICEABLE_OUTAGE_MS => format!("≤{}", micros(value * 1e3)),
            Self::Outage => micros(value * 1e3),
        }
    }
}

/// The width of an interval, as the logarithm of a ratio.
fn scatter(interval: &Interval) -> f64 {
    (interval.high / interval.low).ln()
}

pub struct Judge {
    tolerance: f64,
    /// For each metric, the median scatter of all cells. A few repeats can agree by chance, and
    /// this keeps such a cell from looking more precise than the machine is.
    usual_scatter: [f64; Metric::ALL.len()],
    /// For the baseline and the candidate, whether the machine was busier than in the other run.
    disturbed: [bool; 2],
    /// The same for its disk alone.
    slow_disk: [bool; 2],
}

impl Judge {
    pub fn new(old: &Study, new: &Study, pairs: &[(&Entry, &Entry)], tolerance: f64) -> Self {
        let usual_scatter = Metric::ALL.map(|metric| {
            let intervals = pairs
                .iter()
                .flat_map(|&(a, b)| [a, b])
                .filter_map(|entry| metric.of(entry));
            median(
                intervals
                    .filter(|interval| interval.repeats.len() > 1)
                    .map(|i| scatter(&i)),
            )
        });
        let sides = [(old, new), (new, old)];
        Self {
            tolerance,
            usual_scatter,
            disturbed: sides.map(|(run, other)| disturbance(run, other).is_some()),
            slow_disk: sides.map(|(run, other)| slow_disk(run, other).is_some()),
        }
    }

    pub fn checks(&self, before: &Entry, after: &Entry) -> Vec<Check> {
        let same_kind = (before.setup().acks == Acks::Zero) == (after.setup().acks == Acks::Zero);
        let metrics = Metric::ALL
            .into_iter()
            .filter(|&m| same_kind || m == Metric::Throughput);
        let timings = metrics.filter_map(|metric| {
            let (old, new) = (metric.of(before)?, metric.of(after)?);
            let improved = (new.median > old.median) == (metric == Metric::Throughput);
            let (side, slow, fast) = if improved {
                (0, before, after)
            } else {
                (1, after, before)
            };
            let disk_explains = self.slow_disk[side] && slow.setup().fsync != Fsync::Never;
            let gross = metric == Metric::Median && !disk_explains && is_grossly_slower(slow, fast);
            let change =
                match gross || (!self.disturbed[side] && self.are_apart(metric, &old, &new)) {
                    false => Change::NoClearDifference,
                    true if improved => Change::Better,
                    true => Change::Worse,
                };
            Some(Check {
                figure: metric.name(after.setup().acks),
                baseline: metric.format(old.median),
                candidate: metric.format(new.median),
                ratio: Some(new.median / old.median),
                change,
            })
        });
        timings
            .chain(refusal(before, after))
            .chain(loss(before, after))
            .chain(defects(before, after))
            .collect()
    }

    fn are_apart(&self, metric: Metric, old: &Interval, new: &Interval) -> bool {
        // The fewer the repeats, the more their range understates the noise.
        let scatters = match old.repeats.len().min(new.repeats.len()) {
            0 | 1 => return false,
            2 => 4.0,
            3 => 1.5,
            4 => 1.0,
            _ => 0.5,
        };
        let tolerance = match metric {
            Metric::Median | Metric::Throughput => self.tolerance,
            Metric::Tail | Metric::Outage => self.tolerance * TAIL_TOLERANCES,
        };
        let noise = scatter(old)
            .max(scatter(new))
            .max(self.usual_scatter[metric as usize]);
        let gap = (new.low / old.high).max(old.low / new.high).ln();
        gap > tolerance.ln_1p() + scatters * noise
    }
}

/// Whether even the fastest records of each repeat of `slow` took longer than most of `fast`'s.
/// A busy machine stretches a distribution, but does not move all of it.
fn is_grossly_slower(slow: &Entry, fast: &Entry) -> bool {
    let at = |entry: &Entry, quantile| -> Vec<f64> {
        let loads = entry
            .cell
            .repeats
            .iter()
            .map(|repeat| repeat.load.latency(entry.setup().acks));
        loads.map(|latency| latency.quantile_us(quantile)).collect()
    };
    let fastest = at(slow, 0.01).into_iter().fold(f64::INFINITY, f64::min);
    let (start, slow_median, fast_median) = (
        fastest / median(at(fast, 0.01)),
        median(at(slow, 0.5)),
        median(at(fast, 0.5)),
    );
    start >= GLARING_FACTOR
        || (start >= GROSS_FACTOR
            && fastest > fast_median
            && slow_median >= GROSS_FACTOR * fast_median)
}

/// The evidence that the machine was busier during `run` than during `other`, from figures that
/// do not pass through the broker.
pub fn disturbance(run: &Study, other: &Study) -> Option<String> {
    let typical = |study: &Study, figure: fn(&Generator) -> f64| {
        let repeats = study.measured().flat_map(|entry| &entry.cell.repeats);
        median(
            repeats
                .map(|repeat| figure(&repeat.load.generator))
                .filter(|&value| value > 0.0),
        )
    };
    let exceeds = |figure, least: f64| {
        let (ours, theirs) = (typical(run, figure), typical(other, figure));
        (ours >= least && ours >= DISTURBED_FACTOR * theirs).then_some((ours, theirs))
    };
    let late = exceeds(|generator| generator.lateness_p99_us, DISTURBED_LATENESS_US).map(
        |(ours, theirs)| {
            format!(
                "the generator woke {} late at p99, against {}",
                micros(ours),
                micros(theirs)
            )
        },
    );
    let stolen = exceeds(|generator| generator.steal, DISTURBED_STEAL)
        .map(|(ours, _)| format!("steal time was {}", percent(ours)));
    late.or(stolen).or_else(|| slow_disk(run, other))
}

fn slow_disk(run: &Study, other: &Study) -> Option<String> {
    let (ours, theirs) = (
        run.about.floors.fsync_us?.p50,
        other.about.floors.fsync_us?.p50,
    );
    (ours >= DISTURBED_FACTOR * theirs).then(|| {
        format!(
            "a bare fsync took {}, against {}",
            micros(ours),
            micros(theirs)
        )
    })
}

fn refusal(before: &Entry, after: &Entry) -> Option<Check> {
    let words = |entry: &Entry| {
        if entry.is_refused() {
            "refused"
        } else {
            "accepted"
        }
        .into()
    };
    let change = match (before.is_refused(), after.is_refused()) {
        (false, false) => return None,
        (true, true) => Change::NoClearDifference,
        (true, false) => Change::Better,
        (false, true) => Change::Worse,
    };
    Some(Check {
        figure: "writes".into(),
        baseline: words(before),
        candidate: words(after),
        ratio: None,
        change,
    })
}

/// A broken guarantee counts at once. A loss that the settings allow depends on timing, and counts
/// only if every one of enough repeats had it, and none of the other run's.
fn loss(before: &Entry, after: &Entry) -> Option<Check> {
    let lost = |entry: &Entry| entry.summary.audit.lost;
    let broken = |entry: &Entry| entry.summary.loss == Some(Loss::GuaranteeBroken);
    let is_worse = |this: &Entry, that: &Entry| {
        let always = this
            .cell
            .repeats
            .iter()
            .all(|repeat| repeat.load.audit.lost > 0);
        let enough = this.summary.repeats.min(that.summary.repeats) >= ENOUGH_REPEATS;
        let was_safe = that.summary.loss == Some(Loss::NoneGuaranteed);
        (broken(this) && !broken(that))
            || (was_safe && lost(this) > 0)
            || (always && enough && lost(that) == 0)
    };
    let change = match (is_worse(after, before), is_worse(before, after)) {
        (true, _) => Change::Worse,
        (_, true) => Change::Better,
        _ if lost(before) + lost(after) == 0 => return None,
        _ => Change::NoClearDifference,
    };
    let (baseline, candidate) = (count(lost(before)), count(lost(after)));
    Some(Check {
        figure: "records lost".into(),
        baseline,
        candidate,
        ratio: None,
        change,
    })
}

/// What counts at once, when one run has any of it and the other has none.
fn defects(before: &Entry, after: &Entry) -> Vec<Check> {
    type Count = fn(&Entry) -> u64;
    type IsDefect = fn(&Entry) -> bool;
    let always: IsDefect = |_| true;
    let if_idempotent: IsDefect = |entry| entry.setup().idempotence;
    let kinds: [(&str, Count, IsDefect); 6] = [
        ("failed attempts", |e| e.cell.failures.len() as u64, always),
        ("records corrupt", |e| e.summary.audit.corrupt, always),
        ("records phantom", |e| e.summary.audit.phantom, always),
        (
            "records unavailable",
            |e| e.summary.audit.unavailable,
            always,
        ),
        (
            "records duplicated",
            |e| e.summary.audit.duplicated,
            if_idempotent,
        ),
        (
            "records reordered",
            |e| e.summary.audit.reordered,
            if_idempotent,
        ),
    ];
    let check = |(figure, of, is_defect): (&str, Count, IsDefect)| {
        let has = |entry: &Entry| is_defect(entry) && of(entry) > 0;
        let change = match (has(before), has(after)) {
            (false, false) => return None,
            (_, true) if of(before) == 0 => Change::Worse,
            (true, _) if of(after) == 0 => Change::Better,
            _ => Change::NoClearDifference,
        };
        Some(Check {
            figure: figure.into(),
            baseline: count(of(before)),
            candidate: count(of(after)),
            ratio: None,
            change,
        })
    };
    kinds.into_iter().filter_map(check).collect()
}
