//! Whether one cell of the candidate is better or worse than the baseline's.

use std::fmt;

use serde::Serialize;
use serde_json::Value;

use crate::report::text::join;
use crate::report::view::{CellView, differing};
use crate::results::units::{count, micros, ratio};
use crate::results::{
    Acks, Difference, Facet, Fsync, Loss, Metric, NOTICEABLE_OUTAGE_MS, Setup, Summary,
};

/// With fewer repeats than this, a healthy cell cannot pass.
pub const ENOUGH_REPEATS: usize = 3;
/// No accident of one repeat moves a median, a throughput or an outage this many times.
const GROSS_FACTOR: f64 = 4.0;
/// Nor does a busier machine excuse this.
const GLARING_FACTOR: f64 = 10.0;
/// The tail and an outage scatter far more than the median, so they get this many tolerances.
const TAIL_TOLERANCES: f64 = 4.0;

/// How the candidate stands to the baseline. A run's result is the greatest of its figures'.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Change {
    NoClearDifference,
    Better,
    /// The figure can neither pass nor fail.
    TooLittleData,
    Worse,
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::NoClearDifference => "no clear difference",
            Self::Better => "better",
            Self::TooLittleData => "too little data",
            Self::Worse => "worse",
        })
    }
}

/// One figure of one cell, in both runs.
#[derive(Debug, Serialize)]
pub struct Check {
    figure: Value,
    baseline: Value,
    candidate: Value,
    ratio: Option<f64>,
    low: Option<f64>,
    high: Option<f64>,
    pub change: Change,
    /// The figure, the baseline, the candidate and the ratio, for people.
    #[serde(skip)]
    pub words: [String; 4],
}

impl Check {
    pub fn of_words(figure: &str, [was, is]: [String; 2], change: Change) -> Self {
        Self {
            figure: figure.into(),
            baseline: was.as_str().into(),
            candidate: is.as_str().into(),
            ratio: None,
            low: None,
            high: None,
            change,
            words: [figure.replace('_', " "), was, is, String::new()],
        }
    }

    fn of_counts(figure: &str, [was, is]: [u64; 2], change: Change) -> Self {
        Self {
            baseline: was.into(),
            candidate: is.into(),
            ..Self::of_words(figure, [was, is].map(count), change)
        }
    }
}

/// A baseline's cell and the candidate's.
pub type Pair<'a> = [&'a CellView<'a>; 2];

pub struct Judge {
    pub tolerance: f64,
    /// How many timings the whole comparison judges.
    pub comparisons: usize,
    /// For the baseline and the candidate, whether the machine was busier than in the other run.
    pub busier: [bool; 2],
}

impl Judge {
    /// The timings that the cells were run to measure.
    pub fn metrics(pair: Pair) -> &'static [Metric] {
        let fault = pair[0].setup().fault;
        if pair.iter().any(|cell| cell.is_refused()) {
            &[]
        } else if !fault.is_steady() {
            &[Metric::Outage]
        } else if !fault.is_none() && repeats(pair) < ENOUGH_REPEATS {
            // One short repeat with followers down asks only whether writes go on.
            &[]
        } else if pair.iter().all(|cell| cell.is_paced()) {
            &[Metric::P99, Metric::P50]
        } else {
            &[Metric::Throughput]
        }
    }

    pub fn checks(&self, pair: Pair) -> Vec<Check> {
        let metrics = Self::metrics(pair);
        let mut checks = Vec::from_iter(promise(pair));
        checks.extend(
            metrics
                .iter()
                .filter_map(|&metric| self.timing(metric, pair)),
        );
        // A fixed rate that is no longer held, or a queue that has grown tenfold, counts too.
        let other = match metrics {
            [Metric::P99, ..] => Some((Metric::Throughput, 1.0)),
            [Metric::Throughput] => Some((Metric::P50, GLARING_FACTOR)),
            _ => None,
        };
        checks.extend(other.and_then(|(metric, least)| {
            let check = self.timing(metric, pair)?;
            let size = check.ratio.map(|ratio| ratio.max(1.0 / ratio))?;
            (size > least.max(1.0 + self.tolerance)).then_some(check)
        }));
        checks.extend(
            refusal(pair)
                .into_iter()
                .chain(loss(pair))
                .chain(defects(pair)),
        );
        checks
    }

    fn timing(&self, metric: Metric, pair: Pair) -> Option<Check> {
        let [before, after] = pair.map(|cell| cell.stored);
        let is_end_to_end = before.setup.acks.min(after.setup.acks) == Acks::Zero;
        let latency = if is_end_to_end { "end-to-end" } else { "ack" };
        let (name, format): (String, fn(f64) -> String) = match metric {
            Metric::P50 => (format!("{latency} p50"), micros),
            Metric::P99 => (format!("{latency} p99"), micros),
            Metric::Throughput => ("records/s".into(), |rate| count(rate.round() as u64)),
            Metric::Outage => ("outage".into(), |ms| {
                let bound = if ms < NOTICEABLE_OUTAGE_MS + 0.5 {
                    "≤"
                } else {
                    ""
                };
                format!("{bound}{}", micros(ms * 1e3))
            }),
        };
        let Some(difference) = Difference::unpaired(metric, before, after, self.comparisons) else {
            let is_timed = |cell: &CellView| cell.summary.uncertainty.p50_us.is_some();
            let words = ["measured".into(), "no samples".into()];
            let lost_its_figure = is_timed(pair[0]) && !is_timed(pair[1]);
            return lost_its_figure.then(|| Check::of_words(&name, words, Change::Worse));
        };
        let range = difference.range().map(|range| format!(" ({range})"));
        let (was, is) = (difference.baseline, difference.candidate);
        Some(Check {
            figure: serde_json::json!(metric),
            baseline: was.into(),
            candidate: is.into(),
            ratio: Some(difference.ratio),
            low: Some(difference.low),
            high: Some(difference.high),
            change: self.change(metric, &difference, pair),
            words: [
                name,
                format(was),
                format(is),
                ratio(difference.ratio) + &range.unwrap_or_default(),
            ],
        })
    }

    fn change(&self, metric: Metric, difference: &Difference, pair: Pair) -> Change {
        let size = difference.ratio.max(1.0 / difference.ratio);
        let is_worse = (difference.ratio > 1.0) != (metric == Metric::Throughput);
        let tolerances = match metric {
            Metric::P50 | Metric::Throughput => 1.0,
            Metric::P99 | Metric::Outage => TAIL_TOLERANCES,
        };
        let matters = size > 1.0 + tolerances * self.tolerance;
        let is_gross = |factor| metric != Metric::P99 && size >= factor;
        let is_sure = match self.busier[usize::from(is_worse)] {
            true => is_gross(GLARING_FACTOR),
            false => is_gross(GROSS_FACTOR) || difference.excludes_equality(),
        };
        let is_thin = pair[0].setup().fault.is_none() && repeats(pair) < ENOUGH_REPEATS;
        match (matters, is_sure, is_worse) {
            (true, true, true) => Change::Worse,
            (true, true, false) => Change::Better,
            (true, false, true) => Change::TooLittleData,
            _ if is_thin => Change::TooLittleData,
            _ => Change::NoClearDifference,
        }
    }
}

fn repeats([before, after]: Pair) -> usize {
    before.summary.repeats.min(after.summary.repeats)
}

/// `None` if neither run is worse. If both are, in different ways, the candidate is.
fn change_by(pair: Pair, is_worse: impl Fn(&CellView, &CellView) -> bool) -> Option<Change> {
    let [before, after] = pair;
    let worse = is_worse(after, before).then_some(Change::Worse);
    worse.or_else(|| is_worse(before, after).then_some(Change::Better))
}

/// Speed that is bought with a weaker guarantee is no gain.
fn promise(pair: Pair) -> Option<Check> {
    let strengths = |setup: &Setup| {
        [
            setup.acks as u16,
            setup.promised_copies(),
            setup.replication_factor,
            u16::from(setup.fsync != Fsync::Never),
            u16::from(setup.fsync == Fsync::Always),
            u16::from(!setup.unclean_election),
            u16::from(setup.idempotence),
        ]
    };
    let change = change_by(pair, |this, that| {
        let mut both = strengths(this.setup())
            .into_iter()
            .zip(strengths(that.setup()));
        both.any(|(this, that)| this < that)
    })?;
    let changed = differing(&pair, |facet| {
        (Facet::Acks..=Facet::Idempotence).contains(&facet)
    });
    let words = pair.map(|cell| join(cell.key(&changed), ", "));
    Some(Check::of_words("guarantee", words, change))
}

fn refusal(pair: Pair) -> Option<Check> {
    let change = change_by(pair, |this, that| this.is_refused() && !that.is_refused());
    let words = pair.map(|cell| {
        if cell.is_refused() {
            "refused"
        } else {
            "accepted"
        }
        .into()
    });
    let is_asked = change.is_some() || Judge::metrics(pair).is_empty();
    is_asked.then(|| Check::of_words("writes", words, change.unwrap_or(Change::NoClearDifference)))
}

/// A loss against a guarantee counts at once. One that the settings allow depends on timing, and
/// counts only if every one of enough repeats had it, and none of the other run's.
fn loss(pair: Pair) -> Option<Check> {
    let lost = |cell: &CellView| cell.summary.audit.lost;
    let is_broken = |cell: &CellView| {
        matches!(
            cell.summary.loss,
            Some(Loss::GuaranteeBroken | Loss::Unexplained)
        )
    };
    let change = change_by(pair, |this, that| {
        let is_regular = this.stored.loads().all(|load| load.audit.lost > 0);
        (is_broken(this) && !is_broken(that))
            || (lost(this) > 0 && that.summary.loss == Some(Loss::NoneGuaranteed))
            || (is_regular && repeats(pair) >= ENOUGH_REPEATS && lost(that) == 0)
    });
    let change = change.unwrap_or(Change::NoClearDifference);
    (pair.map(lost) != [0, 0]).then(|| Check::of_counts("lost", pair.map(lost), change))
}

/// What counts at once, when one run has any of it and the other has none.
fn defects(pair: Pair) -> Vec<Check> {
    fn if_idempotent(cell: &Summary, records: u64) -> u64 {
        u64::from(cell.setup.idempotence) * records
    }
    type Count = fn(&CellView) -> u64;
    let kinds: [(&str, Count); 7] = [
        ("failed_attempts", |cell| cell.stored.failures.len() as u64),
        ("corrupt", |cell| cell.summary.audit.corrupt),
        ("phantom", |cell| cell.summary.audit.phantom),
        ("torn", |cell| {
            u64::from(cell.setup().guarantees_no_loss()) * cell.summary.audit.torn
        }),
        ("unavailable", |cell| cell.summary.audit.unavailable),
        ("duplicated", |c| {
            if_idempotent(&c.summary, c.summary.audit.duplicated)
        }),
        ("reordered", |c| {
            if_idempotent(&c.summary, c.summary.audit.reordered)
        }),
    ];
    let check = |(figure, of): (&str, Count)| {
        let change = change_by(pair, |this, that| of(this) > 0 && of(that) == 0);
        let change = change.unwrap_or(Change::NoClearDifference);
        (pair.map(of) != [0, 0]).then(|| Check::of_counts(figure, pair.map(of), change))
    };
    kinds.into_iter().filter_map(check).collect()
}
