//! `results.json` and `results.csv`, for other programs.

use serde::Serialize;
use serde_json::Value;

use super::hlog;
use crate::report::text::printable;
use crate::report::view::{self, RunView};
use crate::results::{About, Event, Metric, SearchStep, Summary};

/// Adding a field does not change it.
const VERSION: u32 = 1;

#[derive(Serialize)]
struct Results<'a> {
    version: u32,
    #[serde(flatten)]
    about: &'a About,
    differences: Vec<DifferenceRecord>,
}

#[derive(Serialize)]
struct DifferenceRecord {
    baseline_cell: usize,
    candidate_cell: usize,
    figure: Metric,
    ratio: f64,
    low: f64,
    high: f64,
    clear: bool,
}

#[derive(Serialize)]
struct CellRecord<'a> {
    number: usize,
    #[serde(flatten)]
    summary: &'a Summary,
    /// One list for each repeat.
    events: Vec<&'a [Event]>,
    search_steps: Vec<&'a [SearchStep]>,
    hlog_files: Vec<String>,
}

/// One line for each cell, which keeps a published run small and its diffs readable.
pub(in crate::report) fn json(run: &RunView) -> String {
    const INFALLIBLE: &str = "results have only string keys";
    let cells = run.cells.iter().map(|cell| {
        let repeats = || cell.stored.repeats.iter();
        let record = CellRecord {
            number: cell.number,
            summary: &cell.summary,
            events: repeats().map(|repeat| &repeat.events[..]).collect(),
            search_steps: repeats()
                .filter_map(|r| Some(&r.search.as_ref()?.steps[..]))
                .collect(),
            hlog_files: hlog::file_names(run, cell),
        };
        format!("    {}", serde_json::to_string(&record).expect(INFALLIBLE))
    });
    let head = Results {
        version: VERSION,
        about: run.about,
        differences: (view::contrasts(run)
            .iter()
            .flat_map(|contrast| &contrast.figures))
        .map(|figure| DifferenceRecord {
            baseline_cell: figure.cells[0].number,
            candidate_cell: figure.cells[1].number,
            figure: figure.metric,
            ratio: figure.difference.ratio,
            low: figure.difference.low,
            high: figure.difference.high,
            clear: figure.difference.is_clear(),
        })
        .collect(),
    };
    let head = serde_json::to_string_pretty(&head).expect(INFALLIBLE);
    let cells = cells.collect::<Vec<_>>().join(",\n");
    format!(
        "{},\n  \"cells\": [\n{cells}\n  ]\n}}\n",
        head.strip_suffix("\n}").unwrap_or(&head)
    )
}

/// Paths into a cell of `results.json`. They are the same for every run, so files can be joined.
const CSV_COLUMNS: &str = "target acks replication_factor min_isr fsync unclean_election \
    idempotence broker_delay_us fault rate \
    workload.{record_bytes,topics,partitions,producers,consumers,batch_bytes,linger_us,in_flight,\
    retries,keys,random_percent,codec,arrivals,backlog_bytes,warmup_ms,duration_ms} extra \
    verdict verdict_reason promise repeats seconds offered_per_second records_per_second \
    delivered_per_second megabytes_per_second \
    ack_latency_us.{count,mean,p50,p90,p99,p999,p9999,max} \
    end_to_end_latency_us.{count,mean,p50,p90,p99,p999,p9999,max} send_delay_us.{p50,p99,max} \
    audit.{sent,acked,refused,unknown,read,lost,duplicated,reordered,unavailable,expired,corrupt,\
    phantom} loss errors retries records_per_batch bytes_per_batch peak_unreplicated \
    drain_megabytes_per_second intervals.records_per_second.{low,high} intervals.p50_us.{low,high} \
    intervals.p99_us.{low,high} intervals.outage_ms.{median,high} intervals.rate_found.{median} \
    brokers.{cores,cpu_seconds_per_gigabyte,resident_bytes,anonymous_bytes} \
    stages.{queue_us,append_us,fsync_us,replication_us,reply_us} \
    generator.{busiest_thread,lateness_p99_us,steal} zones zone_rtt_us workload.client_profile \
    uncertainty.p50_us.{low,high} uncertainty.p99_us.{low,high} \
    uncertainty.records_per_second.{low,high} intervals.lost_ms.median audit.torn \
    transactions.{commits_per_second,committed,aborted,failed,in_doubt} \
    transactions.commit_latency_us.{p50,p99} \
    zone_megabytes_per_second.{from_clients,to_clients,between_nodes}";

pub(in crate::report) fn csv(run: &RunView) -> String {
    const INFALLIBLE: &str = "rows of equal length go into a Vec";
    let paths: Vec<String> = CSV_COLUMNS
        .split(' ')
        .flat_map(|column| {
            let (parent, fields) = column
                .trim_end_matches('}')
                .split_once('{')
                .unwrap_or(("", column));
            fields
                .split(',')
                .map(move |field| format!("{parent}{field}"))
        })
        .collect();
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer
        .write_record(["number"].into_iter().chain(paths.iter().map(|p| &**p)))
        .expect(INFALLIBLE);
    for cell in &run.cells {
        let json = serde_json::to_value(&cell.summary).expect("results have only string keys");
        let fields = paths
            .iter()
            .map(|path| field(path.split('.').fold(&json, |at, key| &at[key])));
        writer
            .write_record([cell.number.to_string()].into_iter().chain(fields))
            .expect(INFALLIBLE);
    }
    String::from_utf8(writer.into_inner().expect(INFALLIBLE)).expect("every field is a String")
}

fn field(value: &Value) -> String {
    let text = match value {
        Value::Null => return String::new(),
        Value::String(text) => printable(text),
        Value::Object(map) => {
            let pairs = map
                .iter()
                .map(|(key, value)| format!("{key}={}", field(value)));
            printable(&pairs.collect::<Vec<_>>().join(" "))
        }
        other => return other.to_string(),
    };
    // A spreadsheet would run such a field as a formula.
    if text.trim_start().starts_with(['=', '+', '-', '@']) {
        format!("'{text}")
    } else {
        text
    }
}
