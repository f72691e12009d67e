//! Whether two cells differ by more than their repeats do.
//!
//! Figures are compared as logarithms, since noise scales with them, and by trimmed means, since
//! a shared machine stalls now and then. So a ratio is that of a typical repeat.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use super::cell::Cell;
use super::repeat::Repeat;
use super::setup::Acks;
use super::statistics::Mean;
use super::units::{number, ratio};

/// The chance that any of the comparisons of one report claims a difference that is not there.
pub const FALSE_CLAIM_RISK: f64 = 0.02;
/// Two topics with the same settings can differ this much for good, by where their memory and
/// their leaders happen to lie.
const SMALLEST_CLAIM: f64 = 1.1;
/// With fewer rounds, pairing costs more degrees of freedom than it removes noise.
const ROUNDS_TO_PAIR: usize = 6;
/// Histogram buckets are up to 1% wide, so equal readings do not prove a smaller error.
const RESOLUTION: f64 = 0.005;
/// Shorter outages all count as this long.
pub(crate) const NOTICEABLE_OUTAGE_MS: f64 = 100.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Metric {
    #[serde(rename = "p50_us")]
    P50,
    #[serde(rename = "p99_us")]
    P99,
    /// Of a search, the rate found.
    #[serde(rename = "records_per_second")]
    Throughput,
    #[serde(rename = "outage_ms")]
    Outage,
}

impl Metric {
    /// In microseconds, records a second or milliseconds. Latency is end to end if `timed` is 0.
    fn of(self, repeat: &Repeat, acks: Acks, timed: Acks) -> Option<f64> {
        let latency = Some(repeat.load.latency(timed)).filter(|latency| !latency.is_empty());
        Some(match (self, &repeat.search) {
            (Self::P50, _) => latency?.quantile_us(0.5).max(1e-3),
            (Self::P99, _) => latency?.quantile_us(0.99).max(1e-3),
            (Self::Throughput, Some(search)) => search.found().unwrap_or(1) as f64,
            (Self::Throughput, None) => repeat.load.records_per_second(acks).max(1.0),
            (Self::Outage, _) => repeat.load.outage_ms.max(NOTICEABLE_OUTAGE_MS),
        })
    }
}

/// How many times one cell's figure is another's.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Difference {
    /// The figure in a typical repeat of each cell.
    pub baseline: f64,
    pub candidate: f64,
    pub ratio: f64,
    /// 0 and infinity if a cell has one repeat.
    pub low: f64,
    pub high: f64,
}

/// The round and the logarithm of the figure, for each repeat that has one.
type Readings = Vec<(u32, f64)>;

impl Difference {
    /// For two cells of one run. They are compared round by round, which cancels whatever slowed
    /// the machine for both. If either has acks=0, both latencies are end to end.
    ///
    /// `comparisons` is how many the caller makes in all. Each interval is widened so that they
    /// all hold together.
    pub fn paired(metric: Metric, base: &Cell, other: &Cell, comparisons: usize) -> Option<Self> {
        let [before, after] = readings(metric, [base, other]);
        let by_round: BTreeMap<u32, f64> = before.iter().copied().collect();
        let steps = (after.iter()).filter_map(|(round, value)| Some(value - by_round.get(round)?));
        let steps: Vec<f64> = steps.collect();
        let paired = Mean::trimmed(&steps).filter(|_| steps.len() >= ROUNDS_TO_PAIR);
        Self::new(&before, &after, paired, comparisons)
    }

    /// Like [`paired`](Self::paired), for cells of two runs.
    pub fn unpaired(metric: Metric, base: &Cell, other: &Cell, comparisons: usize) -> Option<Self> {
        let [before, after] = readings(metric, [base, other]);
        Self::new(&before, &after, None, comparisons)
    }

    fn new(before: &Readings, after: &Readings, step: Option<Mean>, tests: usize) -> Option<Self> {
        let mean = |all: &Readings| Mean::trimmed(&Vec::from_iter(all.iter().map(|r| r.1)));
        let (before, after) = (mean(before)?, mean(after)?);
        let step = step.unwrap_or_else(|| after.minus(before));
        let risk = FALSE_CLAIM_RISK / tests.max(1) as f64;
        let margin = step.with_error_at_least(RESOLUTION).margin(risk);
        Some(Self {
            baseline: before.value.exp(),
            candidate: after.value.exp(),
            ratio: step.value.exp(),
            low: (step.value - margin).exp(),
            high: (step.value + margin).exp(),
        })
    }

    /// Whether the data bears the claim that the cells differ.
    pub fn is_clear(&self) -> bool {
        self.excludes_equality() && self.ratio.max(1.0 / self.ratio) >= SMALLEST_CLAIM
    }

    pub(crate) fn excludes_equality(&self) -> bool {
        self.low > 1.0 || self.high < 1.0
    }

    /// `1.31–1.55`, or nothing if the interval is too wide to mean anything.
    pub(crate) fn range(&self) -> Option<String> {
        let end = |value| match value {
            ..0.1 => format!("{value:.3}"),
            _ => number(value),
        };
        let is_telling = self.excludes_equality() || self.high < 100.0 * self.low;
        is_telling.then(|| format!("{}–{}", end(self.low), end(self.high)))
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.range() {
            None => f.write_str("too few repeats to tell"),
            Some(range) if self.is_clear() => write!(f, "{} ({range})", ratio(self.ratio)),
            Some(range) => write!(f, "no clear difference ({range}×)"),
        }
    }
}

fn readings(metric: Metric, cells: [&Cell; 2]) -> [Readings; 2] {
    let timed = cells[0].setup.acks.min(cells[1].setup.acks);
    cells.map(|cell| {
        let reading = |(index, repeat): (u32, &Repeat)| {
            let value = metric.of(repeat, cell.setup.acks, timed)?;
            Some((repeat.round.unwrap_or(index), value.ln()))
        };
        (0..).zip(&cell.repeats).filter_map(reading).collect()
    })
}
