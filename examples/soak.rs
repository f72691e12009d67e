//! Writes at acks=all through one random fault after another, with retention on. Then it audits
//! every record, and prints how the memory and descriptors of one broker developed.
//!
//! ```text
//! cargo build --release && cargo run --release --example soak -- target/release/acklog
//! ```

mod support;

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use acklog_loadgen::cluster::{Cluster, ClusterSpec, Controllers, NodeId, Target};
use acklog_loadgen::load::{Load, Options, Workload};
use acklog_loadgen::results::{Audit, Rate};
use acklog_protocol::client::{self, Election, NewTopic, Position, Topic};
use anyhow::{Context, Result, ensure};
use clap::Parser;
use fastrand::Rng;
use support::{WAIT_LIMIT, conclude, mebibytes, metric, wait_for};

/// Each with its `flush.messages`.
const TOPICS: [(&str, i64); 2] = [("cached", i64::MAX), ("synced", 1)];
const PARTITIONS: i32 = 3;
/// It suffers every fault that its process survives, and no other, so that a leak would show.
const WITNESS: NodeId = 1;
/// The run is reported in this many parts. The first two are the warm-up.
const PARTS: usize = 6;
/// Longer than the session timeout, so that some silences get a broker fenced and some do not.
const MAX_FAULT_MS: u64 = 6_000;
const MAX_CALM_MS: u64 = 4_000;
/// How far a median may rise and count as flat: a fifth, and this much for small figures.
const HEAP_SLACK_BYTES: u64 = 1 << 20;
const COUNT_SLACK: u64 = 4;

#[derive(Parser)]
struct Args {
    /// The acklog binary to try
    acklog: PathBuf,
    #[arg(long, default_value = "30min", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// Records of 1 KiB a second
    #[arg(long, default_value_t = 1_000)]
    rate: u64,
    /// Chooses the faults. Random by default
    #[arg(long)]
    seed: Option<u64>,
    /// The disk for the cluster's data, which is kept with its logs if the run fails
    #[arg(long, default_value = "/var/tmp")]
    dir: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Kill,
    Stop,
    Wipe,
    Freeze,
    Isolate,
    SlowDown,
    DropAcks,
}

/// The witness between two faults.
#[derive(Clone, Copy)]
struct Sample {
    heap_bytes: u64,
    resident_bytes: u64,
    descriptors: u64,
    mappings: u64,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let seed = args.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    let folder = tempfile::tempdir_in(&args.dir)?.keep();
    eprintln!("seed {seed}; the cluster is in {}", folder.display());
    let spec = ClusterSpec::new(Target::acklog(&args.acklog)).controllers(Controllers::Combined(3));
    let cluster = Cluster::launch(spec.fault_network().client_proxies().dir(&folder))?;
    soak(&args, cluster, seed)?;
    Ok(fs::remove_dir_all(folder)?)
}

fn soak(args: &Args, mut cluster: Cluster, seed: u64) -> Result<()> {
    let load = start_load(args, &cluster)?;
    let (began, mut random) = (Instant::now(), Rng::with_seed(seed));
    let (mut faults, mut parts) = (BTreeMap::new(), vec![Vec::new(); PARTS]);
    let witness = cluster.node(WITNESS).pid();
    while began.elapsed() < args.duration {
        let part = began.elapsed().div_duration_f64(args.duration) * PARTS as f64;
        *faults
            .entry(strike(&mut cluster, &mut random)?)
            .or_insert(0) += 1;
        recover(&mut cluster)?;
        sleep(Duration::from_millis(random.u64(..MAX_CALM_MS)));
        ensure!(cluster.node(WITNESS).pid() == witness, "the witness died");
        parts[(part as usize).min(PARTS - 1)].push(sample(&cluster)?);
    }
    load.stop();
    let audit = load.finish(true)?.audit;

    println!("Seed {seed}. Faults: {faults:?}.\n");
    let medians = parts.iter().map(|samples| median(samples));
    let medians = medians.collect::<Option<Vec<_>>>();
    let medians = medians.context("the run was too short to judge; raise --duration")?;
    print_tables(&medians, args.duration, &audit);
    let (warm, last) = (medians[2], medians[PARTS - 1]);
    let is_flat = |read: fn(Sample) -> u64, slack| read(last) <= read(warm) * 6 / 5 + slack;
    let unread = audit.unavailable + audit.expired;
    let wrong = audit.duplicated + audit.reordered + audit.corrupt + audit.phantom;
    conclude(&[
        (
            "Every acknowledged record was read back".into(),
            audit.acked > 0 && audit.lost + unread == 0,
        ),
        ("None was doubled, reordered or changed".into(), wrong == 0),
        ("Retention ran".into(), has_retention_run(&cluster)?),
        (
            "Memory stayed flat".into(),
            is_flat(|s| s.heap_bytes, HEAP_SLACK_BYTES) && is_flat(|s| s.mappings, COUNT_SLACK),
        ),
        (
            "Descriptors stayed flat".into(),
            is_flat(|s| s.descriptors, COUNT_SLACK),
        ),
    ])
}

fn start_load(args: &Args, cluster: &Cluster) -> Result<Load> {
    let mut admin = client::Cluster::connect(&cluster.bootstrap())?;
    for (name, flush_messages) in TOPICS {
        let topic = (NewTopic::new(name).partitions(PARTITIONS))
            .replication_factor(3)
            .config("min.insync.replicas", 2)
            .config("flush.messages", flush_messages)
            .config("segment.bytes", 1 << 20)
            .config("retention.ms", 60_000);
        admin.create_topic(&topic)?;
    }
    let options = Options {
        bootstrap: vec![cluster.bootstrap()],
        topics: TOPICS.map(|(name, _)| name.into()).into(),
        ..Options::default()
    };
    let workload = Workload {
        rate: Rate::Fixed(args.rate),
        idempotence: true,
        duration: args.duration + WAIT_LIMIT,
        give_up_after: Duration::ZERO,
        ..Workload::default()
    };
    Ok(Load::start(&options, &workload)?)
}

/// Inflicts one fault on one node, and lets it last.
fn strike(cluster: &mut Cluster, random: &mut Rng) -> Result<Fault> {
    use Fault::*;
    let fault = random.choice([Kill, Stop, Wipe, Freeze, Isolate, SlowDown, DropAcks]);
    let fault = fault.expect("there are faults");
    let first = WITNESS + i32::from(matches!(fault, Kill | Stop | Wipe));
    let (node, lasts) = (random.i32(first..=3), random.u64(..MAX_FAULT_MS));
    let time = humantime::format_rfc3339_millis(std::time::SystemTime::now());
    eprintln!("{time} {fault:?}, node {node}, {lasts} ms");
    match fault {
        Kill => cluster.kill(node)?,
        Stop => ensure!(cluster.stop(node)?.success(), "the stop was not clean"),
        Wipe => cluster.wipe(node)?,
        Freeze => cluster.freeze(node)?,
        Isolate => cluster.isolate(node)?,
        SlowDown => cluster.slow_down(node, Duration::from_millis(random.u64(1..200)))?,
        DropAcks => cluster.drop_acks()?,
    }
    sleep(Duration::from_millis(lasts));
    cluster.slow_down(node, Duration::ZERO)?;
    Ok(fault)
}

/// Waits until the cluster can afford the next fault, and gives the witness its partitions back.
fn recover(cluster: &mut Cluster) -> Result<()> {
    cluster.heal()?;
    for node in cluster.nodes() {
        wait_for("every voter to vote", || {
            Ok(metric(node, "acklog_controller_voting")?.checked_sub(1))
        })?;
        let mut admin = client::Cluster::connect(&node.address().to_string())?;
        for (name, _) in TOPICS {
            admin.wait_for_topic(name, WAIT_LIMIT, Topic::is_healthy)?;
        }
    }
    client::Cluster::connect(&cluster.bootstrap())?.elect_leaders(Election::Preferred, None)?;
    Ok(())
}

fn has_retention_run(cluster: &Cluster) -> Result<bool> {
    let mut admin = client::Cluster::connect(&cluster.bootstrap())?;
    let mut has_run = true;
    for (name, _) in TOPICS {
        for partition in 0..PARTITIONS {
            has_run &= admin.offset(name, partition, Position::Earliest)?.0 > 0;
        }
    }
    Ok(has_run)
}

fn sample(cluster: &Cluster) -> Result<Sample> {
    let node = cluster.node(WITNESS);
    let (usage, pid) = (node.usage(), node.pid().context("the witness runs")?);
    let mappings = fs::read_to_string(format!("/proc/{pid}/maps"))?;
    Ok(Sample {
        heap_bytes: usage.anonymous_bytes,
        resident_bytes: usage.resident_bytes,
        descriptors: metric(node, "process_open_fds")?,
        mappings: mappings.lines().count() as u64,
    })
}

fn median(samples: &[Sample]) -> Option<Sample> {
    let of = |read: fn(&Sample) -> u64| {
        let mut values: Vec<_> = samples.iter().map(read).collect();
        values.sort_unstable();
        values.get(values.len() / 2).copied()
    };
    Some(Sample {
        heap_bytes: of(|sample| sample.heap_bytes)?,
        resident_bytes: of(|sample| sample.resident_bytes)?,
        descriptors: of(|sample| sample.descriptors)?,
        mappings: of(|sample| sample.mappings)?,
    })
}

fn print_tables(medians: &[Sample], duration: Duration, audit: &Audit) {
    println!("| Until minute | Heap MiB | Resident MiB | Descriptors | Mappings |");
    println!("|--:|--:|--:|--:|--:|");
    for (part, median) in (1..).zip(medians) {
        println!(
            "| {:.1} | {:.1} | {:.1} | {} | {} |",
            (duration * part).as_secs_f64() / 60.0 / PARTS as f64,
            mebibytes(median.heap_bytes),
            mebibytes(median.resident_bytes),
            median.descriptors,
            median.mappings,
        );
    }
    println!("\n| Records | Count |\n|---|--:|");
    for (fate, count) in [
        ("Acknowledged", audit.acked),
        ("Lost", audit.lost),
        ("Unavailable", audit.unavailable),
        ("Expired unread", audit.expired),
        ("Duplicated", audit.duplicated),
        ("Reordered", audit.reordered),
        ("Corrupt", audit.corrupt),
        ("Refused, yet stored", audit.phantom),
    ] {
        println!("| {fate} | {count} |");
    }
}
