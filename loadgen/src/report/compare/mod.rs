//! A gate: whether one run is better or worse than another, by more than noise explains.

mod judge;

use std::fmt;

use serde::Serialize;

pub use judge::Change;
use judge::{Check, ENOUGH_REPEATS, Judge, Pair};

use super::document::{Block, Document, Section, Table, Text, Tone};
use super::formats::{markdown, plain};
use super::text::{join, list};
use super::view::{CellView, RunView, differing, facets};
use crate::results::units::{counted, micros, percent};
use crate::results::{Facet, Generator, Run, median};

/// A probe of the machine that is this many times slower in one run shows other work on it.
const BUSIER_FACTOR: f64 = 4.0;
/// An idle machine wakes the generator in microseconds. This much is a wait for a time slice.
const BUSY_LATENESS_US: f64 = 1000.0;
const BUSY_STEAL: f64 = 0.05;

#[derive(Debug, thiserror::Error)]
#[error("the runs have no measured cell in common: compare two runs of the same plan")]
pub struct CompareError;

/// Displays as a table of the figures, and a conclusion on the last line.
#[derive(Debug, Serialize)]
pub struct Comparison {
    #[serde(rename = "result")]
    pub change: Change,
    tolerance: f64,
    remarks: Vec<String>,
    cells: Vec<ComparedCell>,
}

#[derive(Debug, Serialize)]
struct ComparedCell {
    name: String,
    baseline_cell: usize,
    candidate_cell: Option<usize>,
    checks: Vec<Check>,
}

/// Judges each cell that the baseline measured. A facet with one value in each run, such as the
/// target or the delay between brokers, may differ: that is then the change under test.
///
/// `tolerance` is the share by which a median or a throughput may differ without counting.
pub fn compare(
    baseline: &Run,
    candidate: &Run,
    tolerance: f64,
) -> Result<Comparison, CompareError> {
    let (old, new) = (RunView::new(baseline), RunView::new(candidate));
    let keys = facets(|facet| {
        let varies = old.varying.contains(&facet) || new.varying.contains(&facet);
        facet == Facet::Fault || (varies && !facet.is_timing())
    });
    let mut unmatched: Vec<&CellView> = new.cells.iter().collect();
    let matches = Vec::from_iter(old.measured().map(|before| {
        let position = unmatched
            .iter()
            .position(|after| after.key(&keys) == before.key(&keys));
        (before, position.map(|position| unmatched.remove(position)))
    }));
    if matches.iter().all(|(_, after)| after.is_none()) {
        return Err(CompareError);
    }
    let pairs = matches
        .iter()
        .filter_map(|&(before, after)| Some([before, after?]));
    let pairs: Vec<Pair> = pairs
        .filter(|[_, after]| after.summary.repeats > 0)
        .collect();
    let busier = [why_busier(&old, &new), why_busier(&new, &old)];
    let judge = Judge {
        tolerance,
        comparisons: pairs.iter().map(|&pair| Judge::metrics(pair).len()).sum(),
        busier: busier.each_ref().map(Option::is_some),
    };
    let cells = Vec::from_iter(matches.iter().map(|&(before, after)| ComparedCell {
        name: old.name(before),
        baseline_cell: before.number,
        candidate_cell: after.map(|after| after.number),
        checks: match after {
            Some(after) if after.summary.repeats > 0 => judge.checks([before, after]),
            _ => {
                let fate = after.map_or("missing".into(), |cell| cell.summary.verdict.to_string());
                vec![Check::of_words(
                    "cell",
                    ["measured".into(), fate],
                    Change::Worse,
                )]
            }
        },
    }));

    let changes = cells
        .iter()
        .flat_map(|cell| &cell.checks)
        .map(|check| check.change);
    let change = changes.clone().max().unwrap_or(Change::TooLittleData);
    let mut remarks = differences_of_setup(&old, &new, &pairs);
    for (name, why) in ["baseline", "candidate"].into_iter().zip(busier) {
        remarks.extend(why.map(|why| format!(
            "The machine was busier during the {name}: {why}. So only a tenfold slowdown is held \
             against that run. Measure it again on a quiet machine."
        )));
    }
    if !unmatched.is_empty() {
        remarks.push(format!(
            "Only the candidate has {}.",
            counted(unmatched.len() as u64, "cell")
        ));
    }
    if changes
        .into_iter()
        .any(|change| change == Change::TooLittleData)
    {
        remarks.push(format!(
            "Too little data: a cell without a fault has under {ENOUGH_REPEATS} repeats, or a figure \
             looks worse and its repeats cannot confirm that. Run both with --repeats 10."
        ));
    }
    Ok(Comparison {
        change,
        tolerance,
        remarks,
        cells,
    })
}

impl Comparison {
    pub fn json(&self) -> String {
        serde_json::to_string_pretty(self).expect("a comparison has only string keys") + "\n"
    }

    /// For a pull request: the result and what changed, with every figure folded away.
    pub fn markdown(&self) -> String {
        let changed = self.table(|change| change != Change::NoClearDifference);
        let mut lead = Vec::from_iter((!changed.rows.is_empty()).then_some(Block::Table(changed)));
        lead.extend(self.remarks.iter().cloned().map(Block::Paragraph));
        markdown::render(&Document {
            title: format!("acklog compare: {}", self.change),
            subtitle: self.conclusion(),
            lead,
            sections: vec![Section {
                title: "Every figure",
                blocks: vec![Block::Table(self.table(|_| true))],
            }],
        })
    }

    fn table(&self, shows: fn(Change) -> bool) -> Table {
        let mut table = Table::new(["Figure", ">Baseline", ">Candidate", ">Ratio", "Change"]);
        for cell in &self.cells {
            let mut heading = cell.name.clone();
            for check in cell.checks.iter().filter(|check| shows(check.change)) {
                table.group(std::mem::take(&mut heading));
                let tone = if check.change == Change::Worse {
                    Tone::Alarm
                } else {
                    Tone::Plain
                };
                let change = Text::new(check.change.to_string()).tone(tone);
                table.push(check.words.iter().map(Text::new).chain([change]));
            }
        }
        table.finish()
    }

    fn conclusion(&self) -> String {
        let checks = || self.cells.iter().flat_map(|cell| &cell.checks);
        let figures = counted(checks().count() as u64, "figure");
        let tallies = [Change::Worse, Change::TooLittleData, Change::Better].map(|change| {
            let count = checks().filter(|check| check.change == change).count();
            (count > 0).then(|| format!("{change} in {count}"))
        });
        match list(tallies.into_iter().flatten()) {
            none if none.is_empty() => format!("Result: {} in {figures}.", self.change),
            tallies => format!("Result: {tallies} of {figures}."),
        }
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut blocks = vec![Block::Table(self.table(|_| true))];
        let sentences = self.remarks.iter().cloned().chain([self.conclusion()]);
        blocks.extend(sentences.map(Block::Paragraph));
        f.write_str(&plain::render(&blocks))
    }
}

fn differences_of_setup(old: &RunView, new: &RunView, pairs: &[Pair]) -> Vec<String> {
    let mut remarks = Vec::new();
    if let Some(pair) = pairs.first() {
        let changed = differing(pair, |_| true);
        let [was, is] = pair.map(|cell| join(cell.key(&changed), ", "));
        if !changed.is_empty() {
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
    remarks
}

/// The evidence that the machine was busier during `run` than during `other`, from figures that
/// do not pass through the broker.
fn why_busier(run: &RunView, other: &RunView) -> Option<String> {
    let exceeds = |figure: fn(&Generator) -> f64, least: f64| {
        let [ours, theirs] = [run, other].map(|run| {
            let loads = run.measured().flat_map(|cell| cell.stored.loads());
            median(loads.map(|load| figure(&load.generator)))
        });
        (ours >= least && ours >= BUSIER_FACTOR * theirs).then_some([ours, theirs])
    };
    let late = exceeds(|generator| generator.lateness_p99_us, BUSY_LATENESS_US).map(|both| {
        let [ours, theirs] = both.map(micros);
        format!("the generator woke {ours} late at p99, against {theirs}")
    });
    let stolen = exceeds(|generator| generator.steal, BUSY_STEAL);
    let stolen = stolen.map(|[ours, _]| format!("steal time was {}", percent(ours)));
    late.or(stolen).or_else(|| {
        let (ours, theirs) = (
            run.about.floors.fsync_us?.p50,
            other.about.floors.fsync_us?.p50,
        );
        let why = format!(
            "a bare fsync took {}, against {}",
            micros(ours),
            micros(theirs)
        );
        (ours >= BUSIER_FACTOR * theirs).then_some(why)
    })
}
