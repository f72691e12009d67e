//! Whether one run is better or worse than another, by more than noise explains.
//!
//! A comparison makes hundreds of checks on a few repeats each, and a false alarm in any of them
//! fails somebody's build. So a change counts only if every repeat of one run lies beyond every
//! repeat of the other, by a margin that grows with the scatter of the repeats themselves.

use std::fmt;

use super::document::{Block, Table, Text};
use super::formats::plain;
use super::study::{Entry, Study};
use crate::results::units::{count, counted, micros, ratio};
use crate::results::{Acks, Facet, Interval, Loss, Rate, Run, Verdict, median};

/// With fewer repeats than this, only a gross change is found.
const ENOUGH_REPEATS: usize = 3;
/// A median this many times another, with the distributions apart, is no accident of one repeat.
const GROSS_FACTOR: f64 = 4.0;
/// The tail and an outage scatter far more than the median, so they get this many tolerances.
const TAIL_TOLERANCES: f64 = 4.0;
/// Outages shorter than this all count as this long.
const NOTICEABLE_OUTAGE_MS: f64 = 100.0;

/// How the candidate stands to the baseline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    NoClearDifference,
    /// In some figure, and worse in none.
    Better,
    /// In some figure, whatever the others did.
    Worse,
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::NoClearDifference => "no clear difference",
            Self::Better => "better",
            Self::Worse => "worse",
        })
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the runs have no measured cell in common: compare two runs of the same plan")]
pub struct CompareError;

/// Displays as a table of the figures, and a conclusion on the last line.
#[derive(Debug)]
pub struct Comparison {
    pub change: Change,
    text: String,
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Metric {
    Median,
    Tail,
    Throughput,
    Outage,
}

/// One line of the table.
struct Check {
    figure: String,
    baseline: String,
    candidate: String,
    ratio: Option<f64>,
    change: Change,
}

/// Compares the cells that both runs measured. A facet with one value in each run, such as the
/// target or the delay between brokers, may differ: that is then the change under test.
///
/// `tolerance` is the share by which a median or a throughput may differ without counting.
pub fn compare(
    baseline: &Run,
    candidate: &Run,
    tolerance: f64,
) -> Result<Comparison, CompareError> {
    let (old, new) = (Study::new(baseline), Study::new(candidate));
    let keys: Vec<Facet> = Facet::ALL
        .into_iter()
        .filter(|f| {
            !f.is_timing()
                && (old.varying.contains(f) || new.varying.contains(f) || *f == Facet::Fault)
        })
        .collect();
    let mut unmatched: Vec<&Entry> = new.entries.iter().collect();
    let (mut pairs, mut newly_failed) = (Vec::new(), Vec::new());
    for before in old.measured() {
        let Some(position) = unmatched
            .iter()
            .position(|after| after.key(&keys) == before.key(&keys))
        else {
            continue;
        };
        match unmatched.remove(position) {
            after if after.summary.repeats > 0 => pairs.push((before, after)),
            after if after.summary.verdict == Verdict::Failed => newly_failed.push(after),
            _ => {}
        }
    }
    if pairs.is_empty() && newly_failed.is_empty() {
        return Err(CompareError);
    }

    let mut table = Table::new(["figure", ">baseline", ">candidate", ">ratio", "change"]);
    let mut changes = Vec::new();
    let judge = Judge::new(&pairs, tolerance);
    for &(before, after) in &pairs {
        table.group(Text::new(new.name(after)));
        for check in judge.checks(before, after) {
            let ratio = check.ratio.map(ratio).unwrap_or_default();
            table.push(
                [
                    check.figure,
                    check.baseline,
                    check.candidate,
                    ratio,
                    check.change.to_string(),
                ]
                .map(Text::new),
            );
            changes.push(check.change);
        }
    }
    for after in newly_failed {
        table.group(Text::new(new.name(after)));
        table.push(["verdict", "measured", "failed", "", "worse"].map(Text::new));
        changes.push(Change::Worse);
    }

    let change = changes
        .iter()
        .copied()
        .max()
        .unwrap_or(Change::NoClearDifference);
    let tally = |kind| changes.iter().filter(|&&change| change == kind).count();
    let mut blocks = vec![table.finish()];
    blocks.extend(
        remarks(&old, &new, &pairs)
            .into_iter()
            .map(Block::Paragraph),
    );
    let figures = counted(changes.len() as u64, "figure");
    blocks.push(Block::Paragraph(match (change, tally(Change::Better)) {
        (Change::NoClearDifference, _) => format!("Result: {change} in {figures}."),
        (Change::Better, better) => format!("Result: better in {better} of {figures}."),
        (Change::Worse, 0) => format!("Result: worse in {} of {figures}.", tally(change)),
        (Change::Worse, better) => {
            format!(
                "Result: worse in {} of {figures}, and better in {better}.",
                tally(change)
            )
        }
    }));
    Ok(Comparison {
        change,
        text: plain::render(&blocks),
    })
}

/// What a reader must know to interpret the table.
fn remarks(old: &Study, new: &Study, pairs: &[(&Entry, &Entry)]) -> Vec<String> {
    let mut remarks = Vec::new();
    if let Some((before, after)) = pairs.first() {
        let changed = Facet::ALL
            .into_iter()
            .filter(|&facet| before.word(facet) != after.word(facet));
        let changed: Vec<Facet> = changed.collect();
        if !changed.is_empty() {
            let (was, is) = (
                before.setup().spell_out(&changed),
                after.setup().spell_out(&changed),
            );
            remarks.push(format!("The baseline has: {was}. The candidate has: {is}."));
        }
    }
    let (ours, theirs) = (&old.about.machine, &new.about.machine);
    if (&ours.cpu, ours.cores) != (&theirs.cpu, theirs.cores) {
        remarks.push("The runs were made on different processors.".into());
    }
    if old.about.is_debug_build() != new.about.is_debug_build() {
        remarks.push("One of the runs was made with a debug build.".into());
    }
    let alone = old.measured().count() + new.measured().count() - 2 * pairs.len();
    if alone > 0 {
        remarks.push(format!(
            "Measured in only one of the runs: {}.",
            counted(alone as u64, "cell")
        ));
    }
    let few = pairs
        .iter()
        .filter(|(a, b)| a.summary.repeats.min(b.summary.repeats) < ENOUGH_REPEATS)
        .count();
    if few > 0 {
        remarks.push(format!(
            "Too few repeats to tell a moderate change from noise in {few} of {}: only a gross one, \
             such as {GROSS_FACTOR} times the median latency, is found. Run both with --repeats \
             {ENOUGH_REPEATS} or more.",
            counted(pairs.len() as u64, "cell")
        ));
    }
    remarks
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

struct Judge {
    tolerance: f64,
    /// For each metric, the median scatter of all cells. A few repeats can agree by chance, and
    /// this keeps such a cell from looking more precise than the machine is.
    usual_scatter: [f64; Metric::ALL.len()],
}

impl Judge {
    fn new(pairs: &[(&Entry, &Entry)], tolerance: f64) -> Self {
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
        Self {
            tolerance,
            usual_scatter,
        }
    }

    fn checks(&self, before: &Entry, after: &Entry) -> Vec<Check> {
        let same_kind = (before.setup().acks == Acks::Zero) == (after.setup().acks == Acks::Zero);
        let metrics = Metric::ALL
            .into_iter()
            .filter(|&m| same_kind || m == Metric::Throughput);
        let timings = metrics.filter_map(|metric| {
            let (old, new) = (metric.of(before)?, metric.of(after)?);
            let gross = metric == Metric::Median
                && (is_grossly_slower(before, after) || is_grossly_slower(after, before));
            let change = match (new.median > old.median) == (metric == Metric::Throughput) {
                _ if !gross && !self.are_apart(metric, &old, &new) => Change::NoClearDifference,
                true => Change::Better,
                false => Change::Worse,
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
    fastest >= GROSS_FACTOR * median(at(fast, 0.01))
        && fastest > median(at(fast, 0.5))
        && median(at(slow, 0.5)) >= GROSS_FACTOR * median(at(fast, 0.5))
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
