//! A tuned Apache Kafka, warmed up with the loads that it is then measured under.

use std::path::Path;
use std::time::{Duration, Instant};

use acklog_loadgen::cluster::{Cluster, ClusterSpec, Target};
use anyhow::Result;

use crate::cases::Case;
use crate::measure::Bench;

const SETTINGS: [(&str, i64); 9] = [
    // Socket buffers that the kernel sizes, larger replica fetches, and threads for a small host.
    ("socket.send.buffer.bytes", -1),
    ("socket.receive.buffer.bytes", -1),
    ("replica.socket.receive.buffer.bytes", -1),
    ("replica.fetch.max.bytes", 8 << 20),
    ("num.network.threads", 2),
    ("num.io.threads", 4),
    // By default it takes minutes to free disk space.
    ("log.initial.task.delay.ms", 1000),
    ("log.retention.check.interval.ms", 500),
    ("log.segment.delete.delay.ms", 200),
];

/// Also returns a sentence that says how warm it is.
pub fn start(
    bench: &Bench,
    home: &Path,
    cases: &[Case],
    warmup: Duration,
) -> Result<(Cluster, String)> {
    let spec = ClusterSpec::new(Target::kafka(home)).temporary_in(bench.dir());
    let spec = (SETTINGS.iter()).fold(spec, |spec, (key, value)| spec.set(*key, value));
    let (cluster, began) = (Cluster::launch(spec)?, Instant::now());
    for case in cases.iter().cycle() {
        let mut trial = case.trial("Kafka", bench);
        let left = warmup.saturating_sub(began.elapsed());
        if bench.is_smoke_run || left < Duration::from_secs(1) {
            break;
        }
        trial.workload.duration = (left - Duration::from_millis(500)).min(warmup / 7);
        trial.workload.warmup = Duration::ZERO;
        trial.run_and_delete(&cluster)?;
    }
    let jars = std::fs::read_dir(home.join("libs"))?.flatten();
    let version = jars
        .filter_map(|jar| jar.file_name().into_string().ok())
        .find_map(|name| {
            let (_scala, version) = name.strip_prefix("kafka_")?.split_once('-')?;
            Some(version.strip_suffix(".jar")?.to_owned())
        });
    let (version, seconds) = (version.unwrap_or_default(), began.elapsed().as_secs());
    let note = format!(
        "Apache Kafka {version} was tuned, and warmed up for {seconds} s under the same loads."
    );
    Ok((cluster, note))
}
