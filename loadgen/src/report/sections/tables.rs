//! Every figure of every cell.

use super::words::{self, MAX, P50, P90, P99, P999, P9999, percentile, tally, whole};
use crate::report::document::{Block, Table, Text};
use crate::report::study::{Entry, Study, group_by, with};
use crate::results::units::{bytes, count, micros, number, percent};
use crate::results::{Facet, Interval, Loss, Percentiles, Rate, Summary};

pub fn blocks(study: &Study) -> Vec<Block> {
    let fold = |summary: &str, note: &str, table| {
        let note = Block::Note(format!("{note} {}", words::signs(&table)));
        Block::Fold(summary.into(), vec![table, note])
    };
    let distribution = |summary, note: &str, which: fn(&Summary) -> Option<Percentiles>| {
        let titles = [
            ">Samples", ">Mean", ">p50", ">p90", ">p99", ">p99.9", ">p99.99", ">Max",
        ];
        let table = per_cell(study, &titles, |entry| {
            let latency = which(&entry.summary)?;
            let head = [
                Text::new(count(latency.count)),
                Text::new(micros(latency.mean)),
            ];
            let points = [P50, P90, P99, P999, P9999, MAX].map(|q| percentile(Some(latency), q));
            Some(head.into_iter().chain(points).collect())
        });
        fold(summary, note, table)
    };
    let overview = overview(study);
    let signs = Block::Note(words::signs(&overview));
    let mut blocks = vec![
        overview,
        signs,
        distribution(
            "Ack latency",
            "From when a record was due until its ack.",
            |s| s.ack_latency_us,
        ),
        distribution(
            "End-to-end latency",
            "From when a record was due until a consumer had it.",
            |s| s.end_to_end_latency_us,
        ),
        distribution(
            "Send delay",
            "From when a record was due until it was sent. Both latencies include it.",
            |s| s.send_delay_us,
        ),
        fold(
            "Every repeat",
            "In the order measured. Latency is of acks, or at acks=0 end to end.",
            repeats(study),
        ),
        fold(
            "Rates, batches and errors",
            "Errors count the records in failed attempts.",
            rates(study),
        ),
        fold(
            "The audit",
            "Of every record, those of the warm-up too.",
            audit(study),
        ),
        fold(
            "Brokers",
            "CPU is of all brokers together. Memory is the peak of the largest.",
            brokers(study),
        ),
        fold(
            "Generator health",
            "The worst of any repeat, but CPU is the mean. Lateness excludes back-pressure.",
            generator(study),
        ),
    ];
    blocks.retain(|block| !matches!(block, Block::Note(note) if note.is_empty()));
    blocks.retain(
        |block| !matches!(block.unfolded(), [Block::Table(table), ..] if table.rows.is_empty()),
    );
    blocks
}

/// A table with a row for each cell for which `row` has figures, grouped by circumstances.
pub fn per_cell(
    study: &Study,
    titles: &[&str],
    row: impl Fn(&Entry) -> Option<Vec<Text>>,
) -> Block {
    let mut table = Table::new(["Cell"].iter().chain(titles));
    let headings = with(
        &study.facets(|f| !f.is_setting() && !f.is_timing()),
        &[Facet::Rate],
    );
    let labels = with(&study.facets(Facet::is_setting), &[Facet::Acks]);
    for group in group_by(&study.entries, &headings) {
        let mut heading = group[0].describe(&headings);
        for entry in group {
            let Some(texts) = row(entry) else { continue };
            table.group(Text::new(std::mem::take(&mut heading)));
            let name = format!("{}. {}", entry.number, entry.describe(&labels));
            table.push([Text::new(name)].into_iter().chain(texts));
        }
    }
    table.finish()
}

/// The main figures of a cell, or blanks if it has none.
pub fn main_figures(entry: &Entry) -> Vec<Text> {
    let summary = &entry.summary;
    if summary.repeats == 0 {
        return vec![Text::muted("–"); 8];
    }
    let mut row = vec![Text::new(whole(
        entry.capacity().map_or(summary.records_per_second, |c| c.0),
    ))];
    row.extend([P50, P99, P999].map(|quantile| percentile(summary.ack_latency_us, quantile)));
    row.extend([P50, P99].map(|quantile| percentile(summary.end_to_end_latency_us, quantile)));
    row.extend([
        Text {
            detail: String::new(),
            ..words::loss(entry)
        },
        tally(summary.audit.duplicated),
    ]);
    if summary.loss == Some(Loss::NotObserved) {
        row[6].main += "*";
    }
    row
}

fn overview(study: &Study) -> Block {
    let titles = [
        ">Records/s",
        ">Ack p50",
        ">Ack p99",
        ">Ack p99.9",
        ">End-to-end p50",
        ">End-to-end p99",
        ">Lost",
        ">Duplicated",
        "Verdict",
    ];
    per_cell(study, &titles, |entry| {
        Some([main_figures(entry), vec![words::verdict(entry)]].concat())
    })
}

fn measured<'a>(entry: &'a Entry) -> Option<&'a Summary> {
    Some(&entry.summary).filter(|summary| summary.repeats > 0)
}

fn optional<T>(value: Option<T>, format: impl Fn(T) -> String) -> Text {
    Text::new(value.map(format).unwrap_or_default())
}

fn repeats(study: &Study) -> Block {
    per_cell(
        study,
        &["Records/s", "p50", "p99", "Lost", ">Confidence"],
        |entry| {
            let intervals = &measured(entry)?.intervals;
            let each = |interval: Option<&Interval>, format: fn(f64) -> String| {
                let values = interval.into_iter().flat_map(|interval| &interval.repeats);
                let values = values.map(|&value| format(value).replace(' ', "\u{a0}"));
                Text::new(values.collect::<Vec<_>>().join(" · "))
            };
            let rates = intervals
                .rate_found
                .as_ref()
                .or(intervals.records_per_second.as_ref());
            let latency = |interval: &Option<Interval>| {
                each(interval.as_ref().filter(|_| !entry.is_refused()), micros)
            };
            Some(vec![
                each(rates, whole),
                latency(&intervals.p50_us),
                latency(&intervals.p99_us),
                each(intervals.lost.as_ref(), whole),
                optional(rates.filter(|i| i.repeats.len() > 1), |i| {
                    format!("{:.1}%", i.confidence * 100.0)
                }),
            ])
        },
    )
}

fn rates(study: &Study) -> Block {
    let titles = [
        ">Offered/s",
        ">Completed/s",
        ">Delivered/s",
        ">MB/s",
        ">Records a batch",
        ">Batch size",
        ">Backlog drain",
        ">Retries",
        "Errors",
    ];
    per_cell(study, &titles, |entry| {
        let summary = measured(entry)?;
        let scheduled = matches!(entry.setup().rate, Rate::Fixed(_) | Rate::Search { .. });
        Some(vec![
            optional(scheduled.then_some(summary.offered_per_second), whole),
            Text::new(whole(summary.records_per_second)),
            Text::new(whole(summary.delivered_per_second)),
            Text::new(number(summary.megabytes_per_second)),
            optional(summary.records_per_batch, number),
            optional(summary.bytes_per_batch, bytes),
            optional(summary.drain_megabytes_per_second, |rate| {
                format!("{} MB/s", number(rate))
            }),
            tally(summary.retries),
            Text::muted(words::errors(entry)),
        ])
    })
}

fn audit(study: &Study) -> Block {
    let titles = [
        ">Sent",
        ">Acked",
        ">Refused",
        ">Unknown",
        ">Read",
        ">Lost",
        ">Duplicated",
        ">Reordered",
        ">Unavailable",
        ">Expired",
        ">Corrupt",
        ">Phantom",
    ];
    per_cell(study, &titles, |entry| {
        let a = measured(entry)?.audit;
        let mut row: Vec<Text> = [a.sent, a.acked, a.refused, a.unknown, a.read]
            .map(tally)
            .into();
        row.extend([words::loss(entry), tally(a.duplicated), tally(a.reordered)]);
        let rare = [a.unavailable, a.expired, a.corrupt, a.phantom];
        row.extend(rare.map(|records| optional((records > 0).then_some(records), count)));
        Some(row)
    })
}

fn brokers(study: &Study) -> Block {
    let titles = [
        ">Cores",
        ">CPU s/GB",
        ">Resident",
        ">Anonymous",
        ">Written a repeat",
        ">Segments rolled",
        "Retention",
    ];
    per_cell(study, &titles, |entry| {
        let brokers = entry.summary.brokers?;
        Some(vec![
            Text::new(number(brokers.cores)),
            optional(brokers.cpu_seconds_per_gigabyte, number),
            Text::new(bytes(brokers.resident_bytes as f64)),
            Text::new(bytes(brokers.anonymous_bytes as f64)),
            Text::new(bytes(bytes_written(entry))),
            optional(brokers.segments_rolled, count),
            optional(brokers.retention_ran, |ran| {
                if ran { "ran" } else { "did not run" }.into()
            }),
        ])
    })
}

/// Record values on all replicas in one repeat, before compression.
pub fn bytes_written(entry: &Entry) -> f64 {
    let (audit, setup) = (entry.summary.audit, entry.setup());
    let records =
        audit.sent.saturating_sub(audit.refused) as f64 / entry.summary.repeats.max(1) as f64;
    records * f64::from(setup.workload.record_bytes) * f64::from(setup.replication_factor)
}

fn generator(study: &Study) -> Block {
    let titles = [
        ">Cores",
        ">Busiest thread",
        ">Lateness p50",
        ">Lateness p99",
        ">Steal",
        "Verdict",
    ];
    per_cell(study, &titles, |entry| {
        let Summary {
            generator, seconds, ..
        } = measured(entry)?;
        Some(vec![
            optional(
                (*seconds > 0.0).then(|| generator.cpu_seconds / seconds),
                number,
            ),
            Text::new(percent(generator.busiest_thread)),
            Text::new(micros(generator.lateness_p50_us)),
            Text::new(micros(generator.lateness_p99_us)),
            Text::new(percent(generator.steal)),
            words::verdict(entry),
        ])
    })
}
