//! The short form of the report, for a terminal.

use super::findings;
use super::tables::{main_figures, per_cell};
use super::words::{self, MAX, P50, P90, P99, P999, P9999, percentile, whole};
use crate::report::document::{Block, Table, Text};
use crate::report::study::{Entry, Study};
use crate::results::units::{count, counted, number};
use crate::results::{Facet, Verdict};

pub fn digest(study: &Study) -> Vec<Block> {
    let mut blocks = match &study.entries[..] {
        [entry] if entry.summary.repeats > 0 => single(entry),
        _ => vec![table(study), Block::Findings(findings::all(study))],
    };
    blocks.insert(
        blocks.len() - 1,
        Block::Note(blocks.iter().map(words::signs).collect()),
    );
    blocks
}

fn table(study: &Study) -> Block {
    let titles = [
        ">records/s",
        ">ack p50",
        ">ack p99",
        ">ack p99.9",
        ">e2e p50",
        ">e2e p99",
        ">lost",
        ">dup",
        ">outage",
        "verdict",
    ];
    per_cell(study, &titles, |entry| {
        let outage = entry
            .summary
            .intervals
            .outage_ms
            .as_ref()
            .filter(|_| !entry.setup().fault.is_steady());
        let outage = Text::new(
            outage
                .map(|ms| words::millis(ms.median))
                .unwrap_or_default(),
        );
        let verdict = words::verdict(entry);
        let verdict = match entry.summary.verdict {
            Verdict::Refused => Text::new(format!("refused: {}", verdict.detail)),
            _ => verdict,
        };
        Some(
            [
                main_figures(entry),
                vec![outage, with_failures(verdict, entry)],
            ]
            .concat(),
        )
    })
}

/// A verdict is about the repeats that gave a measurement, so the others are named beside it.
fn with_failures(mut verdict: Text, entry: &Entry) -> Text {
    let failures = entry.cell.failures.len() as u64;
    if failures > 0 && entry.summary.verdict != Verdict::Failed {
        verdict.main += &format!(", but {} failed", counted(failures, "attempt"));
    }
    verdict
}

fn single(entry: &Entry) -> Vec<Block> {
    let (summary, audit) = (&entry.summary, entry.summary.audit);
    let points = [P50, P90, P99, P999, P9999, MAX];
    let titles = points.map(|quantile| format!(">{}", quantile.name));
    let mut table = Table::new(
        ["latency".into(), ">samples".into()]
            .into_iter()
            .chain(titles),
    );
    let kinds = [
        ("ack", summary.ack_latency_us),
        ("end to end", summary.end_to_end_latency_us),
        ("send delay", summary.send_delay_us),
    ];
    for (name, latency) in kinds {
        let Some(samples) = latency.map(|latency| count(latency.count)) else {
            continue;
        };
        let head = [Text::new(name), Text::new(samples)];
        table.push(
            head.into_iter()
                .chain(points.map(|quantile| percentile(latency, quantile))),
        );
    }

    let usual = [
        ("sent", audit.sent),
        ("acked", audit.acked),
        ("refused", audit.refused),
        ("unknown", audit.unknown),
        ("read", audit.read),
        ("duplicated", audit.duplicated),
        ("reordered", audit.reordered),
    ];
    let rare = [
        ("unavailable", audit.unavailable),
        ("expired", audit.expired),
        ("corrupt", audit.corrupt),
        ("phantom", audit.phantom),
    ];
    let counts = usual
        .into_iter()
        .chain(rare.into_iter().filter(|&(_, records)| records > 0));
    let counts: Vec<_> = counts
        .map(|(name, records)| format!("{} {name}", count(records)))
        .collect();
    let found = summary.intervals.rate_found.as_ref();
    let facts = [
        (
            "throughput",
            format!(
                "{} records/s, {} MB/s",
                whole(summary.records_per_second),
                number(summary.megabytes_per_second)
            ),
        ),
        (
            "rate found",
            found
                .map(|rate| format!("{} records/s", whole(rate.median)))
                .unwrap_or_default(),
        ),
        (
            "drain",
            summary
                .drain_megabytes_per_second
                .map(|rate| format!("{} MB/s", number(rate)))
                .unwrap_or_default(),
        ),
        ("an ack is", summary.promise.clone()),
        ("audit", counts.join(", ")),
        ("lost", words::loss(entry).joined()),
        ("errors", words::errors(entry)),
        (
            "outage",
            summary
                .intervals
                .outage_ms
                .as_ref()
                .filter(|_| !entry.is_refused() && !summary.errors.is_empty())
                .map(|ms| words::millis(ms.median))
                .unwrap_or_default(),
        ),
        ("notes", summary.notes.join(" ")),
        (
            "verdict",
            with_failures(words::verdict(entry), entry).joined(),
        ),
    ];
    let facts = facts.into_iter().filter(|(_, value)| !value.is_empty());

    use Facet::*;
    let heading = entry.describe(&[
        Acks,
        ReplicationFactor,
        MinIsr,
        Fsync,
        Idempotence,
        RecordSize,
        Partitions,
        Rate,
        Fault,
    ]);
    let mut blocks = vec![Block::Heading(heading)];
    blocks.extend((!table.rows.is_empty()).then(|| table.finish()));
    blocks.push(Block::Facts(
        facts.map(|(name, value)| (name.into(), value)).collect(),
    ));
    blocks
}
