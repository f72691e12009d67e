//! HdrHistogram interval logs: for each cell, one of ack latency and one of end-to-end latency.
//!
//! Lines carry no tag, because HdrHistogram's tools pass over tagged lines unless told otherwise.

use crate::report::text::{GENERATED_MARK, printable, slug};
use crate::report::view::{CellView, RunView};
use crate::results::{Latencies, Measurement, Slice};

/// Each log's file name and content.
pub(in crate::report) fn files(run: &RunView) -> Vec<(String, String)> {
    let logs = run.measured().flat_map(|cell| {
        kinds(cell).map(|kind| (file_name(run, cell, kind), log(run, cell, kind)))
    });
    logs.collect()
}

pub(super) fn file_names(run: &RunView, cell: &CellView) -> Vec<String> {
    kinds(cell).map(|kind| file_name(run, cell, kind)).collect()
}

#[derive(Clone, Copy)]
struct Kind {
    name: &'static str,
    whole: fn(&Measurement) -> &Latencies,
    part: fn(&Slice) -> &Latencies,
}

fn kinds(cell: &CellView) -> impl Iterator<Item = Kind> + use<> {
    let ack = Kind {
        name: "ack",
        whole: |load| &load.ack,
        part: |slice| &slice.ack,
    };
    let end_to_end = Kind {
        name: "end-to-end",
        whole: |load| &load.end_to_end,
        part: |slice| &slice.end_to_end,
    };
    let summary = &cell.summary;
    [
        summary.ack_latency_us.map(|_| ack),
        summary.end_to_end_latency_us.map(|_| end_to_end),
    ]
    .into_iter()
    .flatten()
}

fn file_name(run: &RunView, cell: &CellView, kind: Kind) -> String {
    format!(
        "cell-{:03}-{}.{}.hlog",
        cell.number,
        slug(&run.name(cell)),
        kind.name
    )
}

fn log(run: &RunView, cell: &CellView, kind: Kind) -> String {
    let loads = || cell.stored.repeats.iter().map(|repeat| &repeat.load);
    let start_ms = loads().map(|load| load.started_unix_ms).min().unwrap_or(0);
    let start = start_ms as f64 / 1e3;
    let mut text = format!(
        "#{GENERATED_MARK}: {} latency of {}\n\
         #Values are nanoseconds. Interval_Max is in milliseconds.\n\
         #[Histogram log format version 1.3]\n\
         #[StartTime: {start:.3} (seconds since epoch)]\n\
         #[BaseTime: {start:.3} (seconds since epoch)]\n\
         \"StartTimestamp\",\"Interval_Length\",\"Interval_Max\",\"Interval_Compressed_Histogram\"\n",
        kind.name,
        printable(&run.name(cell)),
    );
    let mut add = |from: f64, length: f64, latencies: &Latencies| {
        let max_ms = latencies.max_us() / 1e3;
        text += &format!("{from:.3},{length:.3},{max_ms:.3},{}\n", latencies.encode());
    };
    for load in loads() {
        let opened = (load.started_unix_ms - start_ms) as f64 / 1e3;
        if load.slices.is_empty() {
            add(opened, load.seconds, (kind.whole)(load));
        }
        for slice in &load.slices {
            add(
                opened + slice.start_ms as f64 / 1e3,
                slice.length_ms as f64 / 1e3,
                (kind.part)(slice),
            );
        }
    }
    text
}
