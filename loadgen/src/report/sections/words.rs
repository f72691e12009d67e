//! How a figure is written, wherever it appears.

use crate::report::document::{Table, Text, Tone};
use crate::report::text::{join, list};
use crate::report::view::CellView;
use crate::results::units::{count, counted, micros, number, short};
use crate::results::{Estimate, Interval, Loss, Percentiles, Verdict};

/// A percentile with fewer samples above it says little.
pub const THIN_SAMPLES: f64 = 10.0;

/// The signs that a column of numbers may hold.
const SIGNS: [(char, &str); 6] = [
    ('*', "* None lost, but the settings do not guarantee that."),
    ('?', "? Some records could not be read back."),
    ('‡', "‡ Until read, as acks=0 has no ack."),
    ('†', "† Fewer than 10 samples lie above."),
    ('~', "~ Noisy."),
    ('!', "! Overloaded or generator-bound."),
];

pub const PERCENTILE_TITLES: [&str; 7] = [
    ">Samples", ">p50", ">p90", ">p99", ">p99.9", ">p99.99", ">Max",
];

/// Explains the signs that the tables use.
pub fn signs<'a>(tables: impl IntoIterator<Item = &'a Table>) -> String {
    let cells = tables.into_iter().flat_map(|table| {
        let rows = table.cells();
        rows.flat_map(|row| row.iter().zip(&table.columns))
    });
    let figures: String = cells
        .filter(|(_, c)| c.numeric)
        .map(|(t, _)| &*t.main)
        .collect();
    let used = SIGNS.iter().filter(|(sign, _)| figures.contains(*sign));
    join(used.map(|(_, meaning)| meaning), " ")
}

pub fn absent() -> Text {
    Text::muted("–")
}

pub fn millis(ms: f64) -> String {
    micros(ms * 1e3)
}

pub fn whole(value: f64) -> String {
    count(value.round() as u64)
}

/// A cell under each of [`PERCENTILE_TITLES`].
pub fn percentiles(latency: Percentiles) -> Vec<Text> {
    let Percentiles { count: samples, .. } = latency;
    let points = [
        (0.5, latency.p50),
        (0.9, latency.p90),
        (0.99, latency.p99),
        (0.999, latency.p999),
        (0.9999, latency.p9999),
    ];
    let points = points.map(|(quantile, us)| match is_thin(samples, quantile) {
        true => Text::muted(format!("†{}", micros(us))),
        false => Text::new(micros(us)),
    });
    [
        &[Text::new(count(samples))],
        &points[..],
        &[Text::new(micros(latency.max))],
    ]
    .concat()
}

pub fn is_thin(samples: u64, quantile: f64) -> bool {
    (samples as f64 * (1.0 - quantile)).round() < THIN_SAMPLES
}

/// The figure, and under it its interval in the same unit.
pub fn latency(estimate: Option<Estimate>) -> Text {
    let Some(estimate) = estimate else {
        return absent();
    };
    let unit = match estimate.value {
        ..999.5 => 1.0,
        ..999_500.0 => 1e3,
        _ => 1e6,
    };
    Text::new(micros(estimate.value)).detail(interval(estimate, |us| number(us / unit)))
}

pub fn throughput(estimate: Option<Estimate>) -> Text {
    let text = |rate: Estimate| Text::new(whole(rate.value)).detail(interval(rate, short));
    estimate.map_or_else(absent, text)
}

fn interval(estimate: Estimate, format: impl Fn(f64) -> String) -> String {
    let (low, high) = (format(estimate.low), format(estimate.high));
    match estimate.confidence {
        0.0 => String::new(),
        _ if low == high => "steady".into(),
        _ => format!("{low}–{high}"),
    }
}

/// Milliseconds over the repeats: `3.02 s`, or `2.91–3.40 s`.
pub fn time_range(ms: &Interval) -> String {
    let (low, high) = (millis(ms.low), millis(ms.high));
    match (low.split_once(' '), high.split_once(' ')) {
        _ if low == high => low,
        (Some((number, unit)), Some((_, same))) if unit == same => format!("{number}–{high}"),
        _ => format!("{low}–{high}"),
    }
}

/// The count of lost records, how it stands to the guarantee, and how long they took to write.
pub fn loss(cell: &CellView) -> Text {
    let summary = &cell.summary;
    let lost = Text::new(count(summary.audit.lost)).tone(Tone::Alarm);
    match summary.loss {
        None => Text::muted(summary.verdict.to_string()),
        Some(Loss::NoneGuaranteed) => Text::new("0"),
        Some(Loss::NotObserved) => Text::new("0*"),
        Some(Loss::Unverified) => Text::new("0?").tone(Tone::Caution),
        Some(Loss::NothingAcked) => Text::muted("no acks"),
        Some(Loss::Allowed) => {
            let worth = summary.intervals.lost_ms.as_ref();
            lost.detail(worth.map(time_range).unwrap_or_default())
        }
        Some(loss) => lost.detail(loss.to_string()),
    }
}

/// A verdict is about the repeats that gave a measurement, so the others are named beside it.
pub fn verdict(cell: &CellView) -> Text {
    let (summary, failures) = (&cell.summary, cell.stored.failures.len() as u64);
    let tone = match summary.verdict {
        Verdict::Valid | Verdict::Refused => Tone::Plain,
        Verdict::Skipped | Verdict::NotRun => Tone::Muted,
        Verdict::Failed => Tone::Alarm,
        _ => Tone::Caution,
    };
    let mut text = Text::new(summary.verdict.to_string()).tone(tone);
    if failures > 0 && summary.repeats > 0 {
        text.main += &format!(", but {} failed", counted(failures, "attempt"));
    }
    text.detail(summary.verdict_reason.clone().unwrap_or_default())
}

pub fn errors(cell: &CellView) -> String {
    let errors = cell.summary.errors.iter();
    join(
        errors.map(|(name, records)| format!("{name} {}", count(*records))),
        ", ",
    )
}

/// Whose outage the cells show.
pub fn outage_client(cells: &[&CellView]) -> &'static str {
    let has_profile = |cell: &&CellView| cell.setup().workload.client_profile.is_some();
    match cells.iter().filter(|cell| has_profile(cell)).count() {
        0 => "That is the cluster's share: a stock client adds its own backoff and timeouts.",
        all if all == cells.len() => "That includes the client profile's backoff and timeouts.",
        _ => "Without a client profile, that is only the cluster's share.",
    }
}

/// The cells by number, as far as a sentence can hold them.
pub fn numbers(cells: &[&CellView]) -> String {
    const SHOWN: usize = 6;
    let mut numbers: Vec<String> = cells.iter().map(|cell| cell.number.to_string()).collect();
    let noun = if numbers.len() == 1 { "cell" } else { "cells" };
    if numbers.len() > SHOWN + 1 {
        let rest = numbers.split_off(SHOWN).len();
        numbers.push(format!("{rest} more"));
    }
    format!("{noun} {}", list(numbers))
}
