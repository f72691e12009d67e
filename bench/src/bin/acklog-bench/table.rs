//! The ratios of a run, as Markdown.

use std::fmt::Write;

use crate::results::Results;

/// A label, a case, a figure, and the sides whose figures are divided.
type Row = (
    &'static str,
    &'static str,
    &'static str,
    &'static str,
    &'static str,
);

#[rustfmt::skip]
const ROWS: [Row; 16] = [
    ("fsync, 5,000 records/s, 256 partitions: p50, µs", "partitions", "p50_us", "256 partitions", "1 partition"),
    ("fsync, 5,000 records/s, 1,000 partitions: p50, µs", "partitions", "p50_us", "1,000 partitions", "1 partition"),
    ("512 KiB batches with a reader: MB/s", "bulk", "mb_per_s", "acklog", "floor"),
    ("512 KiB batches with a reader: the machine's CPU, s per GB", "bulk", "machine_cpu_s_per_gb", "acklog", "floor"),
    ("512 KiB batches with a reader: longest stall, ms", "bulk", "stall_ms", "acklog", "floor"),
    ("512 KiB batches with a reader: most disk in use, MiB", "bulk", "most_disk_mib", "acklog", RETENTION),
    ("One record at a time: p50, µs", "serial", "p50_us", "acklog", "floor"),
    ("One record at a time, fsync: p50, µs", "serial-fsync", "p50_us", "acklog", "floor"),
    ("`commit.rule=min-isr`, a frozen follower: p50, µs", "min-isr", "p50_us", "frozen", "healthy"),
    ("`commit.rule=min-isr`, a frozen follower: p99, µs", "min-isr", "p99_us", "frozen", "healthy"),
    ("`commit.rule=min-isr`, a follower 50 ms away: p50, µs", "min-isr", "p50_us", "slow", "healthy"),
    ("`commit.rule=min-isr`, a follower 50 ms away: p99, µs", "min-isr", "p99_us", "slow", "healthy"),
    ("20,000 records/s beside the cleaner: p99, µs", "cleaner", "p99_us", "cleaner", "no cleaner"),
    ("16 partitions, 4 producers, 1 MiB batches: MB/s", "kafka-bulk", "mb_per_s", "acklog", "Kafka"),
    ("12 partitions, 4 producers with Java's settings: MB/s", "kafka-java", "mb_per_s", "acklog", "Kafka"),
    ("12,000 records/s: the brokers' CPU, % of a core", "kafka-cpu", "broker_cpu_percent", "acklog", "Kafka"),
];
const RETENTION: &str = "retention and a segment";

/// Rows without a measurement are left out.
pub fn markdown(results: &Results) -> String {
    let mut text = String::from(
        "| Case | acklog | Compared with | That figure | Ratio | Range |\n|---|--:|---|--:|--:|--:|\n",
    );
    for (label, case, name, ours, theirs) in ROWS {
        let pair = |round| {
            let base = match theirs {
                RETENTION => results.figure(case, ours, round, "retention_and_segment_mib"),
                _ => results.figure(case, theirs, round, name),
            };
            results.figure(case, ours, round, name).zip(base)
        };
        let pairs: Vec<_> = (0..results.rounds).filter_map(pair).collect();
        if pairs.is_empty() {
            continue;
        }
        let of = |figure: fn(&(f64, f64)) -> f64| spread(pairs.iter().map(figure).collect());
        let (ours, base, [low, ratio, high]) =
            (of(|it| it.0)[1], of(|it| it.1)[1], of(|it| it.0 / it.1));
        let (ours, base) = (rounded(ours), rounded(base));
        let _ = writeln!(
            text,
            "| {label} | {ours} | {theirs} | {base} | {ratio:.2} | {low:.2} to {high:.2} |"
        );
    }
    let _ = writeln!(
        text,
        "\nThree brokers on one machine, replication factor 3, min ISR 2, acks=all, 1 KiB records. \
         Each ratio is taken within a round; the table gives the median and the range of {}.",
        results.rounds
    );
    if let Some(note) = &results.kafka {
        let rounds = (0..results.rounds).flat_map(|round| {
            ["kafka-bulk", "kafka-java", "kafka-cpu"]
                .map(|case| results.figure(case, "Kafka", round, "jit_cpu_percent"))
        });
        let shares: Vec<_> = rounds.flatten().collect();
        let share = shares.iter().sum::<f64>() / shares.len().max(1) as f64;
        let _ = writeln!(
            text,
            "\n{note} While it was measured, its JIT compilers still took {share:.0}% of a core, \
             which its CPU figure leaves out."
        );
    }
    if results.is_smoke_run {
        text.push_str("\nThis was a smoke run, whose figures mean nothing.\n");
    }
    for failure in &results.failures {
        let _ = writeln!(
            text,
            "\nNot measured: {}",
            failure.lines().next().unwrap_or_default()
        );
    }
    text
}

/// The least, the median and the greatest.
pub fn spread(mut values: Vec<f64>) -> [f64; 3] {
    values.sort_by(f64::total_cmp);
    let (last, middle) = (values.len() - 1, values.len() / 2);
    [
        values[0],
        values[middle].midpoint(values[last - middle]),
        values[last],
    ]
}

fn rounded(value: f64) -> String {
    format!("{value:.0$}", usize::from(value < 100.0))
}
