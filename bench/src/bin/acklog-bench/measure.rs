//! One measurement: a topic, a load on it, and what the machine did meanwhile.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use acklog_loadgen::cluster::{Cluster, ClusterSpec, Node, Target};
use acklog_loadgen::load::{Load, Options, Stage, Workload};
use acklog_protocol::batch::Codec;
use acklog_protocol::client::{self, NewTopic, Producer, Topic};
use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::results::Figures;

const READY_TIMEOUT: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(20);
pub const MIB: u64 = 1 << 20;

pub struct Bench {
    pub kafka: Option<Cluster>,
    pub is_smoke_run: bool,
    acklog: PathBuf,
    dir: TempDir,
}

/// A topic with three replicas and a min ISR of 2, and the load on it.
pub struct Trial {
    pub partitions: i32,
    pub settings: Vec<(&'static str, String)>,
    pub workload: Workload,
}

/// Processor seconds so far.
struct Cpu {
    at: Instant,
    machine: f64,
    nodes: f64,
    compilers: f64,
}

impl Bench {
    pub fn new(acklog: PathBuf, is_smoke_run: bool) -> Self {
        Self {
            kafka: None,
            is_smoke_run,
            acklog,
            dir: acklog_bench::scratch(),
        }
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn spec(&self) -> ClusterSpec {
        ClusterSpec::new(Target::acklog(&self.acklog)).temporary_in(self.dir())
    }

    pub fn time(&self, millis: u64) -> Duration {
        Duration::from_millis(if self.is_smoke_run { 500 } else { millis })
    }
}

impl Trial {
    /// Returns its name, once every replica has acknowledged a record.
    pub fn create_topic(&self, cluster: &Cluster) -> Result<String> {
        let name = format!("bench-{:08x}", fastrand::u32(..));
        let topic = match self.partitions {
            1 => NewTopic::new(&name).assign(&[1, 2, 3]),
            count => NewTopic::new(&name).partitions(count).replication_factor(3),
        };
        let topic = topic.config("min.insync.replicas", 2);
        let topic = (self.settings.iter()).fold(topic, |it, (key, value)| it.config(key, value));
        let mut admin = client::Cluster::connect(&cluster.bootstrap())?;
        admin.create_topic(&topic)?;
        admin.wait_for_topic(&name, READY_TIMEOUT, Topic::is_healthy)?;
        let mut producer = Producer::new(admin, &name, client::Acks::All, Codec::None)?;
        for partition in 0..self.partitions {
            producer.push(Some(partition), Some(b"bench"), Some(b"ready"), &[])?;
        }
        producer.flush()?;
        Ok(name)
    }

    /// On a topic of its own, which it deletes.
    pub fn run_and_delete(&self, cluster: &Cluster) -> Result<Figures> {
        let topic = self.create_topic(cluster)?;
        let figures = self.run(cluster, &topic);
        client::Cluster::connect(&cluster.bootstrap())?.delete_topic(&topic)?;
        // Its files must not be the next measurement's disk work.
        let deadline = Instant::now() + READY_TIMEOUT;
        while cluster.brokers().any(|node| holds(node, &topic)) {
            ensure!(Instant::now() < deadline, "{topic} was not deleted");
            sleep(POLL_INTERVAL);
        }
        figures
    }

    pub fn run(&self, cluster: &Cluster, topic: &str) -> Result<Figures> {
        rustix::fs::sync();
        self.observe(self.start(cluster, topic)?, cluster, topic)
    }

    /// Returns when the warm-up is over.
    pub fn start(&self, cluster: &Cluster, topic: &str) -> Result<Load> {
        let options = Options {
            bootstrap: vec![cluster.bootstrap()],
            topics: vec![topic.into()],
            ..Options::default()
        };
        let load = Load::start(&options, &self.workload)?;
        while load.progress().stage == Stage::WarmingUp {
            sleep(POLL_INTERVAL / 4);
        }
        Ok(load)
    }

    pub fn observe(&self, load: Load, cluster: &Cluster, topic: &str) -> Result<Figures> {
        let folder = cluster.node(1).data_dir().join(format!("{topic}-0"));
        let (before, mut most_bytes) = (Cpu::read(cluster)?, 0);
        while load.progress().stage == Stage::Measuring {
            most_bytes = most_bytes.max(allocated_bytes(&folder));
            sleep(POLL_INTERVAL);
        }
        let after = Cpu::read(cluster)?;
        let measured = load.finish(false)?;
        let audit = measured.audit;
        ensure!(
            measured.acked > 0,
            "nothing was acknowledged: {:?}",
            measured.errors
        );
        ensure!(audit.lost + audit.corrupt == 0, "{audit:?}");
        let bytes = measured.acked as f64 * f64::from(self.workload.record_bytes);
        let (rate, seconds) = (
            bytes / measured.seconds,
            (after.at - before.at).as_secs_f64(),
        );
        let compiling = (after.compilers - before.compilers) / seconds;
        let nodes = (after.nodes - before.nodes) / seconds - compiling;
        let machine = (after.machine - before.machine) / seconds;
        Ok(Figures::from([
            ("mb_per_s", rate / 1e6),
            ("p50_us", measured.ack.quantile_us(0.5)),
            ("p99_us", measured.ack.quantile_us(0.99)),
            ("stall_ms", measured.outage_ms),
            ("machine_cpu_s_per_gb", machine / (rate / 1e9)),
            ("broker_cpu_s_per_gb", nodes / (rate / 1e9)),
            ("broker_cpu_percent", nodes * 100.0),
            ("jit_cpu_percent", compiling * 100.0),
            ("most_disk_mib", most_bytes as f64 / MIB as f64),
            ("unsent_records", measured.unsent as f64),
            ("retried_records", measured.retries as f64),
        ]))
    }
}

impl Cpu {
    fn read(cluster: &Cluster) -> Result<Self> {
        let sum = |time: fn(&Node) -> Duration| cluster.nodes().map(time).sum::<Duration>();
        Ok(Self {
            at: Instant::now(),
            machine: machine_cpu_seconds()?,
            nodes: sum(|node| node.usage().cpu).as_secs_f64(),
            compilers: sum(Node::jit_compiler_time).as_secs_f64(),
        })
    }
}

/// Of all processes and the kernel, so that write-back counts.
pub fn machine_cpu_seconds() -> Result<f64> {
    let stat = std::fs::read_to_string("/proc/stat")?;
    let fields = stat.split_whitespace().skip(1).take(7).map(str::parse);
    let ticks: Vec<f64> = fields.collect::<Result<_, _>>().context("/proc/stat")?;
    // The fourth and fifth are idle time, without and with I/O to wait for.
    let busy = ticks.iter().sum::<f64>() - ticks[3] - ticks[4];
    Ok(busy / rustix::param::clock_ticks_per_second() as f64)
}

fn allocated_bytes(folder: &Path) -> u64 {
    let files = std::fs::read_dir(folder).into_iter().flatten().flatten();
    files
        .flat_map(|file| file.metadata())
        .map(|it| it.blocks() * 512)
        .sum()
}

fn holds(node: &Node, topic: &str) -> bool {
    let mut names = std::fs::read_dir(node.data_dir())
        .into_iter()
        .flatten()
        .flatten();
    names.any(|entry| entry.file_name().to_string_lossy().starts_with(topic))
}
