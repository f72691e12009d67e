//! Whether one run is better or worse than another, by more than noise explains.

mod judge;

use std::fmt;

use judge::{ENOUGH_REPEATS, GROSS_FACTOR, Judge, disturbance};

use super::document::{Block, Table, Text};
use super::formats::plain;
use super::study::{Entry, Study};
use crate::results::units::{counted, ratio};
use crate::results::{Facet, Run, Verdict};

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
    let judge = Judge::new(&old, &new, &pairs, tolerance);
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
    for (name, run, other) in [("baseline", old, new), ("candidate", new, old)] {
        remarks.extend(disturbance(run, other).map(|evidence| format!(
        "The machine was busier during the {name}: {evidence}. So only a gross slowdown counts \
         against that run. Measure it again on a quiet machine."
    )));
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
