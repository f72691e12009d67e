//! Every figure of every cell.

use super::words::{self, PERCENTILE_TITLES, whole};
use crate::report::document::{Block, Table, Text};
use crate::report::text::{capitalised, join};
use crate::report::view::{CellView, FAULT_COLUMN, Group, RunView, facets, group_by};
use crate::results::units::{bytes, count, micros, number, percent};
use crate::results::{Facet, Percentiles, Summary};

/// A table with a row for each cell for which `row` has figures, grouped by load and fault.
pub fn per_cell(
    run: &RunView,
    titles: &[&str],
    row: impl Fn(&CellView) -> Option<Vec<Text>>,
) -> Table {
    let mut table = Table::new(["Cell"].iter().chain(titles));
    for group in group_by(&run.cells, &facets(|f| !f.is_setting() && !f.is_timing())) {
        let heading = [group[0].describe(&FAULT_COLUMN), run.load_of(group[0])];
        let mut heading = capitalised(&join(heading, ", "));
        for cell in group {
            let Some(texts) = row(cell) else { continue };
            table.group(std::mem::take(&mut heading));
            let name = Text::new(format!("{}. {}", cell.number, cell.setting));
            table.push([name].into_iter().chain(texts));
        }
    }
    table.finish()
}

/// Nothing if the table has no rows.
fn titled(title: &str, note: &str, table: Table) -> Vec<Block> {
    if table.rows.is_empty() {
        return Vec::new();
    }
    let note = Block::Note(join([note, &words::signs([&table])], " "));
    vec![Block::Heading(title.into()), Block::Table(table), note]
}

/// Blank where a figure is `None`, and a column of blanks is dropped.
fn texts<const N: usize>(figures: [Option<String>; N]) -> Vec<Text> {
    figures
        .map(|figure| Text::new(figure.unwrap_or_default()))
        .into()
}

fn nonzero(records: u64) -> Option<String> {
    (records > 0).then(|| count(records))
}

fn measured<'a>(cell: &'a CellView) -> Option<&'a Summary> {
    Some(&cell.summary).filter(|summary| summary.repeats > 0)
}

pub fn faults(run: &RunView) -> Vec<Block> {
    let cells: Group = run.faulted().collect();
    if cells.is_empty() {
        return Vec::new();
    }
    let stories = group_by(run.faulted(), &[Facet::Fault])
        .into_iter()
        .map(|cells| {
            let fault = cells[0].setup().fault;
            (
                capitalised(cells[0].word(Facet::Fault)),
                format!("{} ({fault})", fault.description()),
            )
        });
    let titles = [
        ">p99",
        ">Outage",
        ">Lost",
        ">Duplicated",
        ">Unknown",
        ">Refused",
        ">Unreplicated",
        "Records in failed attempts",
    ];
    let table = per_cell(run, &titles, |cell| {
        let summary = measured(cell).filter(|_| !cell.setup().fault.is_none())?;
        let outage = match &summary.intervals.outage_ms {
            _ if cell.is_refused() => Text::new("throughout"),
            Some(ms) => Text::new(words::time_range(ms)),
            None => words::absent(),
        };
        let mut row = vec![
            words::latency(summary.uncertainty.p99_us),
            outage,
            words::loss(cell),
        ];
        let audit = summary.audit;
        row.extend([audit.duplicated, audit.unknown, audit.refused].map(|n| Text::new(count(n))));
        row.extend(texts([summary
            .peak_unreplicated
            .map(|peak| count(peak.into()))]));
        row.push(Text::muted(words::errors(cell)));
        Some(row)
    });
    let note = format!(
        "An outage is the longest pause in acks. {} A record is refused if no attempt reached the \
         log, and unknown if one may have. At acks=1, unreplicated is the most records at any time \
         that were acknowledged but above the high watermark.",
        words::outage_client(&cells)
    );
    let mut blocks = vec![Block::Facts(stories.collect())];
    blocks.extend(titled("What each fault did", &note, table));
    blocks
}

/// The tables of transactions and of zones, if the run has such cells.
pub fn features(run: &RunView) -> Vec<Block> {
    let transactions = "A commit is timed from its call, so it includes the wait for the last \
        acks. End to end is until a read_committed consumer had the record. A torn transaction \
        was read in part.";
    let zones = "The clients are in the first zone. The last three columns are MB/s that crossed \
        from one zone to another.";
    let mut blocks = titled("Transactions", transactions, transaction_table(run));
    if (run.cells.iter()).any(|cell| cell.setup().extra.contains_key("client_rack")) {
        blocks.extend(titled("Reading across zones", zones, zone_table(run)));
    }
    blocks
}

fn transaction_table(run: &RunView) -> Table {
    let titles = [
        ">Commits/s",
        ">Commit p50",
        ">Commit p99",
        ">End to end p99",
        ">Aborted",
        ">Failed",
        ">In doubt",
        ">Torn",
    ];
    per_cell(run, &titles, |cell| {
        let (summary, all) = (&cell.summary, cell.summary.transactions.as_ref()?);
        Some(texts([
            Some(number(all.commits_per_second)),
            all.commit_latency_us.map(|commit| micros(commit.p50)),
            all.commit_latency_us.map(|commit| micros(commit.p99)),
            summary.end_to_end_latency_us.map(|read| micros(read.p99)),
            nonzero(all.aborted),
            nonzero(all.failed),
            nonzero(all.in_doubt),
            Some(count(summary.audit.torn)),
        ]))
    })
}

fn zone_table(run: &RunView) -> Table {
    let titles = [
        ">End to end p50",
        ">End to end p99",
        ">To clients",
        ">From clients",
        ">Between nodes",
    ];
    per_cell(run, &titles, |cell| {
        let rates = cell.summary.zone_megabytes_per_second?;
        let read = cell.summary.end_to_end_latency_us;
        Some(texts([
            read.map(|read| micros(read.p50)),
            read.map(|read| micros(read.p99)),
            Some(number(rates.to_clients)),
            Some(number(rates.from_clients)),
            Some(number(rates.between_nodes)),
        ]))
    })
}

pub fn cells(run: &RunView) -> Vec<Block> {
    let distribution = |which: fn(&Summary) -> Option<Percentiles>| {
        per_cell(run, &PERCENTILE_TITLES, |cell| {
            which(&cell.summary).map(words::percentiles)
        })
    };
    let tables = [
        (
            "Rates and verdicts",
            "Rates are records a second.",
            rates(run),
        ),
        (
            "Ack latency",
            "From when a record was due until its ack.",
            distribution(|s| s.ack_latency_us),
        ),
        (
            "End-to-end latency",
            "Until a consumer had it.",
            distribution(|s| s.end_to_end_latency_us),
        ),
        (
            "The audit",
            "Of every record, those of the warm-up too.",
            audit(run),
        ),
        (
            "Brokers",
            "CPU is of all together, and memory the peak of the largest. Stages are a request's mean time in the leader.",
            brokers(run),
        ),
        (
            "The generator",
            "The worst of any repeat. Both latencies include the send delay. Lateness leaves out back-pressure.",
            generator(run),
        ),
    ];
    let blocks = tables
        .into_iter()
        .map(|(title, note, table)| titled(title, note, table));
    blocks.flatten().collect()
}

fn rates(run: &RunView) -> Table {
    let titles = [
        ">Repeats",
        ">Offered",
        ">Completed",
        ">Delivered",
        ">MB/s",
        ">Batch",
        ">Backlog MB/s",
        ">Retries",
        "Verdict",
    ];
    per_cell(run, &titles, |cell| {
        let summary = measured(cell);
        let mut row = texts([
            Some(cell.summary.repeats.to_string()),
            summary.map(|s| whole(s.offered_per_second)),
            summary.map(|s| whole(s.records_per_second)),
            summary.map(|s| whole(s.delivered_per_second)),
            summary.map(|s| number(s.megabytes_per_second)),
            cell.summary.bytes_per_batch.map(bytes),
            cell.summary.drain_megabytes_per_second.map(number),
            nonzero(cell.summary.retries),
        ]);
        row.push(words::verdict(cell));
        Some(row)
    })
}

fn audit(run: &RunView) -> Table {
    let titles = [
        ">Lost",
        ">Sent",
        ">Acked",
        ">Read",
        ">Refused",
        ">Unknown",
        ">Duplicated",
        ">Reordered",
        ">Unavailable",
        ">Expired",
        ">Compacted",
        ">Corrupt",
        ">Phantom",
    ];
    per_cell(run, &titles, |cell| {
        let a = measured(cell)?.audit;
        let counts = [
            a.sent,
            a.acked,
            a.read,
            a.refused,
            a.unknown,
            a.duplicated,
            a.reordered,
            a.unavailable,
            a.expired,
            a.compacted,
            a.corrupt,
            a.phantom,
        ];
        Some([vec![words::loss(cell)], texts(counts.map(nonzero))].concat())
    })
}

fn brokers(run: &RunView) -> Table {
    let titles = [
        ">Cores",
        ">CPU s/GB",
        ">Resident",
        ">Anonymous",
        ">Segments rolled",
        "Retention",
        ">Queue",
        ">Append",
        ">Fsync",
        ">Replicate",
        ">Reply",
    ];
    per_cell(run, &titles, |cell| {
        let (brokers, stages) = (cell.summary.brokers?, cell.summary.stages);
        Some(texts([
            Some(number(brokers.cores)),
            brokers.cpu_seconds_per_gigabyte.map(number),
            Some(bytes(brokers.resident_bytes as f64)),
            Some(bytes(brokers.anonymous_bytes as f64)),
            brokers.segments_rolled.map(count),
            brokers
                .retention_ran
                .map(|ran| if ran { "ran" } else { "idle" }.into()),
            stages.map(|stage| micros(stage.queue_us)),
            stages.map(|stage| micros(stage.append_us)),
            stages.map(|stage| micros(stage.fsync_us)),
            stages.map(|stage| micros(stage.replication_us)),
            stages.map(|stage| micros(stage.reply_us)),
        ]))
    })
}

fn generator(run: &RunView) -> Table {
    let titles = [
        ">Busiest thread",
        ">Lateness p99",
        ">Send delay p99",
        ">Steal",
    ];
    per_cell(run, &titles, |cell| {
        let generator = measured(cell)?.generator;
        Some(texts([
            Some(percent(generator.busiest_thread)),
            Some(micros(generator.lateness_p99_us)),
            cell.summary.send_delay_us.map(|delay| micros(delay.p99)),
            Some(percent(generator.steal)),
        ]))
    })
}
