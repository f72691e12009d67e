//! How the same thing is said and drawn everywhere in the report.

use crate::report::chart::{Dash, Key, Shape, Style, palette};
use crate::report::document::{Block, Text, Tone};
use crate::report::study::{Entry, Study, differing, group_by, with};
use crate::results::units::{count, micros};
use crate::results::{Acks, Facet, Interval, Loss, Percentiles, Verdict};

/// A percentile with fewer samples above it says little.
pub const THIN_SAMPLES: f64 = 10.0;

/// The facets that say which broker ran.
pub const SYSTEM: [Facet; 2] = [Facet::Target, Facet::Profile];

/// The signs that a table may use, and what each means.
const SIGNS: [(&str, &str); 3] = [
    ("0*", "0* is not observed, not guaranteed."),
    ("0?", "0? leaves out records that could not be read back."),
    ("†", "† Fewer than 10 samples lie above this percentile."),
];

#[derive(Clone, Copy)]
pub struct Quantile {
    pub name: &'static str,
    pub share: f64,
    pub of: fn(&Percentiles) -> f64,
}

pub const P50: Quantile = Quantile {
    name: "p50",
    share: 0.5,
    of: |p| p.p50,
};
pub const P90: Quantile = Quantile {
    name: "p90",
    share: 0.9,
    of: |p| p.p90,
};
pub const P99: Quantile = Quantile {
    name: "p99",
    share: 0.99,
    of: |p| p.p99,
};
pub const P999: Quantile = Quantile {
    name: "p99.9",
    share: 0.999,
    of: |p| p.p999,
};
pub const P9999: Quantile = Quantile {
    name: "p99.99",
    share: 0.9999,
    of: |p| p.p9999,
};
/// Never flagged as thin: it is one sample by nature.
pub const MAX: Quantile = Quantile {
    name: "max",
    share: f64::NEG_INFINITY,
    of: |p| p.max,
};

pub fn is_thin(samples: u64, share: f64) -> bool {
    (samples as f64 * (1.0 - share)).round() < THIN_SAMPLES
}

pub fn percentile(latency: Option<Percentiles>, quantile: Quantile) -> Text {
    match latency {
        None => Text::muted("–"),
        Some(latency) if is_thin(latency.count, quantile.share) => {
            Text::muted(format!("†{}", micros((quantile.of)(&latency))))
        }
        Some(latency) => Text::new(micros((quantile.of)(&latency))),
    }
}

/// `120–131 µs`, or nothing for a single repeat.
pub fn range(interval: Option<&Interval>, format: fn(f64) -> String) -> String {
    let Some((low, high)) = ends(interval) else {
        return String::new();
    };
    let (low, high) = (format(low), format(high));
    match (low.split_once(' '), high.split_once(' ')) {
        _ if low == high => String::new(),
        (Some((number, unit)), Some((_, same))) if unit == same => format!("{number}–{high}"),
        _ => format!("{low}–{high}"),
    }
}

pub fn ends(interval: Option<&Interval>) -> Option<(f64, f64)> {
    interval
        .filter(|interval| interval.repeats.len() > 1)
        .map(|i| (i.low, i.high))
}

/// Explains the signs that the table uses.
pub fn signs(table: &Block) -> String {
    let used = SIGNS.into_iter().filter(|(sign, _)| table.shows(sign));
    used.map(|(_, meaning)| meaning)
        .collect::<Vec<_>>()
        .join(" ")
}

pub fn millis(ms: f64) -> String {
    micros(ms * 1e3)
}

/// What tells `entry` from the other `cells` of its fault.
pub fn among(cells: &[&Entry], entry: &Entry) -> String {
    let facets = differing(cells, |facet| facet != Facet::Fault && !facet.is_timing());
    match facets[..] {
        [only] if only != Facet::Acks && !entry.word(only).is_empty() => {
            format!("{}, {}", entry.word(Facet::Acks), entry.word(only))
        }
        _ => entry.describe(&with(&facets, &[Facet::Acks])),
    }
}

pub fn whole(value: f64) -> String {
    count(value.round() as u64)
}

/// A count that is usually zero, and then recedes.
pub fn tally(records: u64) -> Text {
    if records == 0 {
        Text::muted("0")
    } else {
        Text::new(count(records))
    }
}

pub fn verdict(entry: &Entry) -> Text {
    let tone = match entry.summary.verdict {
        Verdict::Valid | Verdict::Refused => Tone::Plain,
        Verdict::Skipped | Verdict::NotRun => Tone::Muted,
        Verdict::Failed => Tone::Alarm,
        _ => Tone::Caution,
    };
    let reason = entry.summary.verdict_reason.clone().unwrap_or_default();
    Text::new(entry.summary.verdict.to_string())
        .detail(reason)
        .tone(tone)
}

/// The count of lost records, and how it stands to the guarantee.
pub fn loss(entry: &Entry) -> Text {
    let Some(loss) = entry.summary.loss else {
        return Text::default();
    };
    let (lost, unread) = (
        count(entry.summary.audit.lost),
        count(entry.summary.audit.unread()),
    );
    match loss {
        Loss::Allowed | Loss::GuaranteeBroken => {
            Text::new(lost).detail(loss.to_string()).tone(Tone::Alarm)
        }
        Loss::Unverified => Text::new("0?")
            .detail(format!("{unread} not read back"))
            .tone(Tone::Caution),
        _ => Text::new(lost).detail(loss.to_string()),
    }
}

pub fn errors(entry: &Entry) -> String {
    let errors = entry.summary.errors.iter();
    let errors = errors.map(|(name, records)| format!("{name} {}", count(*records)));
    errors.collect::<Vec<_>>().join(", ")
}

/// `a`, `a and b`, `a, b and c`.
pub fn list<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> String {
    let mut items: Vec<String> = items.into_iter().map(|item| item.as_ref().into()).collect();
    match items.pop() {
        Some(last) if !items.is_empty() => format!("{} and {last}", items.join(", ")),
        last => last.unwrap_or_default(),
    }
}

/// The cells by number, as far as a sentence can hold them.
pub fn numbers<'a>(entries: impl IntoIterator<Item = &'a &'a Entry<'a>>) -> String {
    const SHOWN: usize = 6;
    let mut numbers: Vec<String> = entries.into_iter().map(|e| e.number.to_string()).collect();
    let noun = if numbers.len() == 1 { "cell" } else { "cells" };
    if numbers.len() > SHOWN + 1 {
        let rest = numbers.split_off(SHOWN).len();
        numbers.push(format!("{rest} more"));
    }
    format!("{noun} {}", list(numbers))
}

/// Colour and shape stand for the acks level, and dashes for the target.
pub fn style(study: &Study, entry: &Entry) -> Style {
    let (colour, shape) = match entry.setup().acks {
        Acks::Zero => (palette::ORANGE, Shape::Triangle),
        Acks::One => (palette::GREEN, Shape::Square),
        Acks::All => (palette::BLUE, Shape::Circle),
    };
    let mut earlier: Vec<_> = study
        .entries
        .iter()
        .map(|other| other.key(&SYSTEM))
        .collect();
    earlier.retain(|system| *system < entry.key(&SYSTEM));
    earlier.sort_unstable();
    earlier.dedup();
    let dash = [Dash::Solid, Dash::Dashed]
        .get(earlier.len())
        .copied()
        .unwrap_or(Dash::Dotted);
    Style {
        colour,
        dash,
        shape,
    }
}

pub fn legend(study: &Study, entries: &[&Entry]) -> Vec<Key> {
    let facets = with(
        &study.facets(|facet| SYSTEM.contains(&facet)),
        &[Facet::Acks],
    );
    let mut groups = group_by(entries.iter().copied(), &facets);
    groups.sort_by_key(|group| group[0].key(&facets));
    let key = |entry: &Entry| Key::line(&entry.describe(&facets), style(study, entry));
    groups.iter().map(|group| key(group[0])).collect()
}

/// What all of `entries` share of the main facets and of those that vary elsewhere in the run.
pub fn shared(study: &Study, entries: &[&Entry], told: &[Facet]) -> String {
    use Facet::{
        Acks, Fault, Fsync, MinIsr, Partitions, Producers, Rate, RecordSize, ReplicationFactor,
        Target,
    };
    let differs = differing(entries, |_| true);
    let main = [
        Target,
        Acks,
        ReplicationFactor,
        MinIsr,
        Fsync,
        RecordSize,
        Partitions,
        Producers,
        Rate,
    ];
    let mut facets = with(
        &study.facets(|facet| !facet.is_timing() && facet != Fault),
        &main,
    );
    facets.retain(|facet| !differs.contains(facet) && !told.contains(facet));
    entries
        .first()
        .map(|entry| entry.setup().describe(&facets))
        .unwrap_or_default()
}

/// `title`, with `detail` after a colon if there is one.
pub fn titled(title: &str, detail: &str) -> String {
    if detail.is_empty() {
        title.into()
    } else {
        format!("{title}: {detail}")
    }
}
