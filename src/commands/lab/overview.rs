//! What a run will do, in words.

use std::collections::BTreeMap;
use std::time::Duration;

use acklog_loadgen::lab::{Estimate, Lab};
use acklog_loadgen::results::Setup;
use indicatif::HumanBytes;

/// A line for each cell, with every figure of its load that is not the same in all of them.
pub fn list_cells(lab: &Lab) -> String {
    let details: Vec<_> = lab.cells().map(|(setup, _)| details(&setup)).collect();
    let varies: Vec<_> = (0..details[0].len())
        .map(|column| details.iter().any(|row| row[column] != details[0][column]))
        .collect();
    let select = |row: &[String], varying: bool| {
        let columns = row
            .iter()
            .zip(&varies)
            .filter(|(_, varies)| **varies == varying);
        columns
            .map(|(text, _)| format!(", {text}"))
            .collect::<String>()
    };
    let lines = (1..)
        .zip(lab.cells())
        .zip(&details)
        .map(|((number, (setup, skipped)), row)| {
            let skipped = skipped
                .map(|reason| format!(" (skipped: {reason})"))
                .unwrap_or_default();
            format!(
                "{number:>4}  {}{}{skipped}\n",
                setup.label(),
                select(row, true)
            )
        });
    let common = format!(
        "All have{}.\n",
        select(&details[0], false).trim_start_matches(',')
    );
    lines.chain([common]).collect()
}

fn details(setup: &Setup) -> [String; 15] {
    let load = &setup.workload;
    let time = |micros| humantime::format_duration(Duration::from_micros(micros));
    [
        format!("replication factor {}", setup.replication_factor),
        format!("{} B records", load.record_bytes),
        format!("{}% random", load.random_percent),
        format!("keys {}", load.keys),
        format!("compression {}", load.codec),
        format!("{} arrivals", load.arrivals),
        counted(load.topics * load.partitions, "partition"),
        counted(load.producers, "producer"),
        counted(load.consumers, "consumer"),
        format!("{} B batches", load.batch_bytes),
        format!("linger {}", time(load.linger_us)),
        format!("{} in flight", load.in_flight),
        format!("{} B backlog", load.backlog_bytes),
        format!("warm-up {}", time(load.warmup_ms * 1000)),
        format!("duration {}", time(load.duration_ms * 1000)),
    ]
}

pub fn overview(lab: &Lab) -> String {
    let estimate = lab.estimate();
    let seconds = estimate.time.as_secs().max(1);
    let rounded = if seconds < 120 {
        seconds
    } else {
        (seconds + 30) / 60 * 60
    };
    let mut text = format!(
        "{}, up to {}: about {}",
        counted(lab.cells().count() as u32, "cell"),
        counted(lab.expansion().most_repeats(), "repeat"),
        humantime::format_duration(Duration::from_secs(rounded)),
    );
    if estimate.disk_bytes > 0 {
        let disk = HumanBytes(estimate.disk_bytes);
        text += &format!(", and at most about {disk} of disk");
    }
    text += ".\n";
    text += &external_writes(&estimate).unwrap_or_default();
    for (host, assignment) in lab.hosts() {
        text += &format!("On {host}: {assignment}.\n");
    }
    for note in &lab.plan().notes {
        text += &format!("Note: {note}\n");
    }
    for (reason, count) in &lab.expansion().left_out {
        text += &format!(
            "Left out {}: {reason}.\n",
            counted(*count as u32, "combination")
        );
    }
    let mut skipped = BTreeMap::new();
    for reason in lab.cells().filter_map(|(_, reason)| reason) {
        *skipped.entry(reason).or_default() += 1;
    }
    for (reason, count) in skipped {
        text += &format!("Skipping {}: {reason}.\n", counted(count, "cell"));
    }
    text
}

fn external_writes(estimate: &Estimate) -> Option<String> {
    let (bytes, unpaced) = (
        estimate.external_bytes,
        estimate.external_unpaced.as_secs_f64(),
    );
    let amounts = [
        (bytes > 0).then(|| {
            format!(
                "about {} at fixed rates, replicas included",
                HumanBytes(bytes)
            )
        }),
        (unpaced > 0.0).then(|| format!("as much as it takes for {unpaced:.1} s in all")),
    ];
    let amounts = amounts
        .into_iter()
        .flatten()
        .reduce(|a, b| format!("{a}, and {b}"))?;
    Some(format!(
        "It writes to your cluster: {amounts}. It sets no retention there, and deletes each \
         measurement's topics when that ends.\n"
    ))
}

pub fn counted(count: u32, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
