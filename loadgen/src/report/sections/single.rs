//! A run of one cell, for a terminal.

use super::words::{self, PERCENTILE_TITLES};
use crate::report::document::{Block, Table, Text};
use crate::report::text::join;
use crate::report::view::CellView;
use crate::results::units::{count, number};
use crate::results::{Facet, Loss};

pub fn blocks(cell: &CellView) -> Vec<Block> {
    let summary = &cell.summary;
    let mut table = Table::new(["Latency"].iter().chain(&PERCENTILE_TITLES));
    let latencies = [
        ("ack", summary.ack_latency_us),
        (
            "commit",
            summary
                .transactions
                .as_ref()
                .and_then(|it| it.commit_latency_us),
        ),
        ("end to end", summary.end_to_end_latency_us),
        ("send delay", summary.send_delay_us),
    ];
    for (name, latency) in latencies {
        let Some(latency) = latency else { continue };
        let mut row = [vec![Text::new(name)], words::percentiles(latency)].concat();
        // The intervals are of the first of these latencies that the cell has.
        let figures = summary.uncertainty;
        for (column, estimate) in [
            (2, figures.p50_us),
            (4, figures.p99_us),
            (5, figures.p999_us),
        ] {
            if table.rows.is_empty() {
                row[column].detail = words::latency(estimate).detail;
            }
        }
        table.push(row);
    }

    use Facet::*;
    let heading = cell.describe(&[
        Acks,
        ReplicationFactor,
        MinIsr,
        Fsync,
        Idempotence,
        Delay,
        Zones,
        ClientProfile,
        RecordSize,
        Partitions,
        Rate,
        Fault,
    ]);
    let note = Block::Note(words::signs([&table]));
    let mut blocks = vec![Block::Heading(heading)];
    blocks.extend((!table.rows.is_empty()).then_some(Block::Table(table)));
    blocks.extend([note, Block::Facts(facts(cell))]);
    blocks
}

fn facts(cell: &CellView) -> Vec<(String, String)> {
    let (summary, audit) = (&cell.summary, cell.summary.audit);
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
        ("compacted", audit.compacted),
        ("corrupt", audit.corrupt),
        ("phantom", audit.phantom),
    ];
    let counts = usual
        .into_iter()
        .chain(rare.into_iter().filter(|&(_, records)| records > 0));
    let counts = counts.map(|(name, records)| format!("{} {name}", count(records)));
    let lost = summary.loss.map(|loss| {
        let worth = summary
            .intervals
            .lost_ms
            .as_ref()
            .filter(|_| loss == Loss::Allowed);
        let worth = worth.map(|ms| format!(", {} of writes", words::time_range(ms)));
        format!(
            "{} ({loss}){}",
            count(audit.lost),
            worth.unwrap_or_default()
        )
    });
    let is_disturbed = !summary.errors.is_empty() || !cell.setup().fault.is_steady();
    let outage = summary
        .intervals
        .outage_ms
        .as_ref()
        .filter(|_| is_disturbed && !cell.is_refused());
    let rate = words::throughput(summary.uncertainty.records_per_second).joined();
    let megabytes = |rate| format!("{} MB/s", number(rate));
    let throughput = match summary.intervals.rate_found {
        Some(_) => ("rate found", Some(format!("{rate} records/s"))),
        None => (
            "throughput",
            Some(format!(
                "{rate} records/s, {}",
                megabytes(summary.megabytes_per_second)
            )),
        ),
    };
    let facts = [
        throughput,
        ("drain", summary.drain_megabytes_per_second.map(megabytes)),
        (
            "transactions",
            summary.transactions.as_ref().map(|all| {
                format!(
                    "{} commits/s; {} committed, {} aborted, {} failed, {} in doubt; {} read in part",
                    number(all.commits_per_second),
                    count(all.committed),
                    count(all.aborted),
                    count(all.failed),
                    count(all.in_doubt),
                    count(audit.torn)
                )
            }),
        ),
        (
            "between zones",
            summary.zone_megabytes_per_second.map(|rates| {
                format!(
                    "{} from clients, {} to clients, {} between nodes",
                    megabytes(rates.from_clients),
                    megabytes(rates.to_clients),
                    megabytes(rates.between_nodes)
                )
            }),
        ),
        ("an ack is", Some(summary.promise.clone())),
        ("audit", Some(join(counts, ", "))),
        ("lost", lost),
        ("errors", Some(words::errors(cell))),
        (
            "outage",
            outage.map(|ms| {
                format!(
                    "{}. {}",
                    words::time_range(ms),
                    words::outage_client(&[cell])
                )
            }),
        ),
        (
            "throttled",
            (summary.throttled_ms > 0.0).then(|| {
                format!(
                    "for {}, so these figures are those of a quota",
                    words::millis(summary.throttled_ms)
                )
            }),
        ),
        (
            "commits",
            (summary.commits + summary.failed_commits > 0).then(|| {
                format!(
                    "{}, and {} failed",
                    count(summary.commits),
                    count(summary.failed_commits)
                )
            }),
        ),
        ("notes", Some(summary.notes.join(" "))),
        ("verdict", Some(words::verdict(cell).joined())),
    ];
    let facts = facts
        .into_iter()
        .filter_map(|(name, value)| Some((name.to_owned(), value?)));
    facts.filter(|(_, value)| !value.is_empty()).collect()
}
