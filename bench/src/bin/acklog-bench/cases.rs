//! What is measured. The sides of a case run one after another, in each round.

use std::thread::sleep;
use std::time::{Duration, Instant};

use acklog_bench::SerialProducer;
use acklog_bench::floor::{RoundTripFloor, StreamFloor};
use acklog_loadgen::cluster::Cluster;
use acklog_loadgen::load::{ClientProfile, Keys, Workload};
use acklog_loadgen::results::Rate;
use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use crate::measure::{Bench, MIB, Trial, machine_cpu_seconds};
use crate::results::Figures;

/// With its active segment, a log then has as many files as the floor.
const BULK_RETENTION_BYTES: u64 = (StreamFloor::FILES - 1) * StreamFloor::FILE_BYTES;
const SLOW_FOLLOWER_DELAY: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Case {
    /// fsync before the ack, on 1, 256 and 1,000 partitions
    Partitions,
    /// 512 KiB batches flat out, beside the floor
    Bulk,
    /// One record at a time, beside the floor
    Serial,
    /// The same with fsync
    SerialFsync,
    /// commit.rule=min-isr with a healthy, a frozen and a slow follower
    MinIsr,
    /// With and without compaction
    Cleaner,
    /// 1 MiB batches flat out, beside Kafka
    KafkaBulk,
    /// Java's producer settings flat out, beside Kafka
    KafkaJava,
    /// A fixed rate, beside Kafka
    KafkaCpu,
}

impl Case {
    pub const ALL: [Self; 9] = [
        Self::Partitions,
        Self::Bulk,
        Self::Serial,
        Self::SerialFsync,
        Self::MinIsr,
        Self::Cleaner,
        Self::KafkaBulk,
        Self::KafkaJava,
        Self::KafkaCpu,
    ];

    pub fn name(self) -> String {
        let value = self.to_possible_value().expect("no case is hidden");
        value.get_name().into()
    }

    pub fn needs_kafka(self) -> bool {
        self.sides().contains(&"Kafka")
    }

    pub fn sides(self) -> &'static [&'static str] {
        match self {
            Self::Partitions => &["1 partition", "256 partitions", "1,000 partitions"],
            Self::Bulk | Self::Serial | Self::SerialFsync => &["acklog", "floor"],
            Self::MinIsr => &["healthy", "frozen", "slow"],
            Self::Cleaner => &["no cleaner", "cleaner"],
            Self::KafkaBulk | Self::KafkaJava | Self::KafkaCpu => &["acklog", "Kafka"],
        }
    }

    /// acklog gets new processes each time.
    pub fn measure(self, side: &str, bench: &Bench) -> Result<Figures> {
        let trial = self.trial(side, bench);
        match (self, side) {
            (_, "Kafka") => {
                trial.run_and_delete(bench.kafka.as_ref().context("it has not started")?)
            }
            (Self::Bulk, "floor") => stream_floor(bench, &trial.workload),
            (Self::Serial | Self::SerialFsync, "floor") => {
                let mut floor = RoundTripFloor::start(bench.dir(), self == Self::SerialFsync)?;
                serial(&trial.workload, || floor.write())
            }
            (Self::Serial | Self::SerialFsync, _) => {
                let mut producer = SerialProducer::start(bench.spec(), self == Self::SerialFsync);
                let request = SerialProducer::request(-1);
                serial(&trial.workload, || {
                    producer.write(&request, -1);
                    Ok(())
                })
            }
            (Self::MinIsr, _) => with_follower(side, &trial, bench),
            _ => {
                let cluster = Cluster::launch(bench.spec())?;
                let topic = trial.create_topic(&cluster)?;
                let mut figures = trial.run(&cluster, &topic)?;
                if self == Self::Bulk {
                    let kept = BULK_RETENTION_BYTES + StreamFloor::FILE_BYTES;
                    figures.insert("retention_and_segment_mib", (kept / MIB) as f64);
                }
                if side == "cleaner" && !bench.is_smoke_run {
                    let Workload {
                        warmup, duration, ..
                    } = trial.workload;
                    let written = figures["mb_per_s"] * (warmup + duration).as_secs_f64();
                    ensure!(
                        figures["most_disk_mib"] < written * 0.9,
                        "the cleaner did not run"
                    );
                }
                Ok(figures)
            }
        }
    }

    pub fn trial(self, side: &str, bench: &Bench) -> Trial {
        let timed = |rate, warmup_ms, duration_ms| Workload {
            rate,
            warmup: bench.time(warmup_ms),
            duration: bench.time(duration_ms),
            ..Workload::default()
        };
        let sizes = |segment: u64, retention: u64| {
            let (segment, retention) = (segment.to_string(), retention.to_string());
            vec![("segment.bytes", segment), ("retention.bytes", retention)]
        };
        let (partitions, settings, workload) = match self {
            Self::Partitions => {
                let (partitions, warmup_ms) = match side {
                    "1 partition" => (1, 500),
                    _ if bench.is_smoke_run => (16, 0),
                    "256 partitions" => (256, 2_500),
                    _ => (1_000, 5_000),
                };
                let workload = Workload {
                    keys: Keys::Random,
                    ..timed(Rate::Fixed(5_000), warmup_ms, 3_000)
                };
                (partitions, vec![("flush.messages", "1".into())], workload)
            }
            Self::Bulk => {
                let workload = Workload {
                    batch_bytes: StreamFloor::BATCH_BYTES as u32,
                    ..timed(Rate::Max, 2_500, 5_000)
                };
                (
                    1,
                    sizes(StreamFloor::FILE_BYTES, BULK_RETENTION_BYTES),
                    workload,
                )
            }
            Self::Serial | Self::SerialFsync => (1, vec![], timed(Rate::Serial, 300, 700)),
            Self::MinIsr => {
                let settings = vec![("commit.rule", "min-isr".into())];
                (1, settings, timed(Rate::Fixed(5_000), 500, 1_500))
            }
            Self::Cleaner => {
                let policy = if side == "cleaner" {
                    "compact"
                } else {
                    "delete"
                };
                let settings = vec![
                    ("segment.bytes", (8 * MIB).to_string()),
                    ("cleanup.policy", policy.into()),
                    ("min.cleanable.dirty.ratio", "0.1".into()),
                ];
                let workload = Workload {
                    keys: Keys::RoundRobin,
                    ..timed(Rate::Fixed(20_000), 1_000, 3_000)
                };
                (1, settings, workload)
            }
            Self::KafkaBulk => {
                let workload = Workload {
                    producers: 4,
                    batch_bytes: MIB as u32,
                    ..timed(Rate::Max, 1_000, 3_000)
                };
                (16, sizes(16 * MIB, 64 * MIB), workload)
            }
            Self::KafkaJava => {
                let mut workload = timed(Rate::Max, 1_000, 3_000);
                workload.use_profile(ClientProfile::Java);
                workload.producers = 4;
                (12, sizes(16 * MIB, 64 * MIB), workload)
            }
            Self::KafkaCpu => (1, vec![], timed(Rate::Fixed(12_000), 500, 2_500)),
        };
        Trial {
            partitions,
            settings,
            workload,
        }
    }
}

/// The fault begins with the window. All three sides go through the proxies that a delay needs.
fn with_follower(side: &str, trial: &Trial, bench: &Bench) -> Result<Figures> {
    let mut cluster = Cluster::launch(bench.spec().fault_network())?;
    let topic = trial.create_topic(&cluster)?;
    rustix::fs::sync();
    let load = trial.start(&cluster, &topic)?;
    match side {
        "frozen" => cluster.freeze(3)?,
        "slow" => cluster.slow_down(3, SLOW_FOLLOWER_DELAY)?,
        _ => {}
    }
    trial.observe(load, &cluster, &topic)
}

fn serial(workload: &Workload, mut write: impl FnMut() -> std::io::Result<()>) -> Result<Figures> {
    rustix::fs::sync();
    let (opens, mut times) = (Instant::now() + workload.warmup, Vec::new());
    loop {
        let began = Instant::now();
        if began > opens + workload.duration && !times.is_empty() {
            break;
        }
        write()?;
        times.extend((began >= opens).then(|| began.elapsed()));
    }
    times.sort();
    let percentile = |percent: usize| times[times.len() * percent / 100].as_secs_f64() * 1e6;
    Ok([("p50_us", percentile(50)), ("p99_us", percentile(99))].into())
}

fn stream_floor(bench: &Bench, workload: &Workload) -> Result<Figures> {
    rustix::fs::sync();
    let floor = StreamFloor::start(bench.dir())?;
    sleep(workload.warmup);
    floor.take_longest_gap();
    let (began, cpu, bytes) = (Instant::now(), machine_cpu_seconds()?, floor.stored_bytes());
    sleep(workload.duration);
    let (cpu, bytes) = (
        machine_cpu_seconds()? - cpu,
        (floor.stored_bytes() - bytes) as f64,
    );
    let (took, stall) = (began.elapsed(), floor.take_longest_gap());
    floor.stop()?;
    ensure!(bytes > 0.0, "nothing was stored");
    Ok(Figures::from([
        ("mb_per_s", bytes / 1e6 / took.as_secs_f64()),
        ("machine_cpu_s_per_gb", cpu / (bytes / 1e9)),
        ("stall_ms", stall.as_secs_f64() * 1e3),
    ]))
}
