//! Holds many partitions and connections, and a tenth as many, and prints what each size costs.
//! Before that, it measures single operations on a broker that has many of something.
//!
//! ```text
//! cargo build --release && cargo run --release --example scale -- target/release/acklog
//! ```
//!
//! Three nodes are both brokers and voters. Each has a replica of every partition, every partition
//! has been written to, and all the connections go to one broker.

mod operations;
#[path = "../support/mod.rs"]
mod support;

use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use acklog_loadgen::cluster::{Cluster, ClusterSpec, Controllers, Target};
use acklog_protocol::client::{self, Client, NewTopic, Topic};
use anyhow::{Context, Result, ensure};
use clap::Parser;
use operations::FACTOR;
use rustix::process::{Resource, Rlimit, setrlimit};
use support::{WAIT_LIMIT, active_controller, conclude, mebibytes, metric, write};

const TOPIC: &str = "scale";
const MAX_DESCRIPTORS: u64 = 20_000;
const MAX_FAILOVER: Duration = Duration::from_secs(3);
/// Linux counts a process's time in steps of this size, so the smaller figure may be this much low.
const CPU_TICK: Duration = Duration::from_millis(10);

#[derive(Parser)]
struct Args {
    /// The acklog binary to measure
    acklog: PathBuf,
    #[arg(long, default_value_t = 5_000, value_parser = clap::value_parser!(u32).range(30..=10_000))]
    partitions: u32,
    #[arg(long, default_value_t = 2_000)]
    connections: u32,
    /// How long the cluster rests after the writes, and then again while its idle CPU is measured
    #[arg(long, default_value = "30s", value_parser = humantime::parse_duration)]
    idle: Duration,
    /// The disk for the cluster's data
    #[arg(long, default_value = "/var/tmp")]
    dir: PathBuf,
    /// Measure only the operations for these: members, topics, partitions, readers, producers, segments
    #[arg(long, value_delimiter = ',')]
    only: Vec<String>,
}

/// Memory, CPU and descriptors are those of the broker that has the connections.
struct Costs {
    heap_bytes: u64,
    resident_bytes: u64,
    idle_cpu: Duration,
    descriptors: u64,
    /// From the request until every partition has acknowledged its first write.
    creation: Duration,
    /// From SIGKILL of the active controller's node until every partition has acknowledged a write.
    failover: Duration,
    /// From that node's start until it is in every ISR again.
    recovery: Duration,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let (current, maximum) = (Some(MAX_DESCRIPTORS), Some(MAX_DESCRIPTORS));
    // The brokers inherit it.
    setrlimit(Resource::Nofile, Rlimit { current, maximum })
        .context("cannot allow 20,000 open files; raise `ulimit -Hn`")?;
    let mut claims = operations::measure(&args.acklog, &args.dir, &args.only)?;
    if !args.only.is_empty() {
        return conclude(&claims);
    }
    println!(
        "\n| Partitions | Connections | Heap MiB | Resident MiB | Idle CPU % | Descriptors \
         | Creation s | Failover s | Recovery s |\n|--:|--:|--:|--:|--:|--:|--:|--:|--:|"
    );
    let (small, large) = (row(&args, FACTOR)?, row(&args, 1)?);
    claims.extend([
        (
            format!("Memory grows at most {FACTOR} times"),
            large.heap_bytes <= small.heap_bytes * u64::from(FACTOR)
                && large.resident_bytes <= small.resident_bytes * u64::from(FACTOR),
        ),
        (
            format!("Idle CPU grows at most {FACTOR} times"),
            large.idle_cpu <= (small.idle_cpu + CPU_TICK) * FACTOR,
        ),
        (
            format!("Descriptors stay under {MAX_DESCRIPTORS}"),
            large.descriptors < MAX_DESCRIPTORS,
        ),
        (
            format!("A whole broker fails over within {MAX_FAILOVER:?}"),
            small.failover.max(large.failover) < MAX_FAILOVER,
        ),
    ]);
    conclude(&claims)
}

fn row(args: &Args, divisor: u32) -> Result<Costs> {
    let (partitions, connections) = (args.partitions / divisor, args.connections / divisor);
    let costs = measure(args, partitions as i32, connections)?;
    println!(
        "| {partitions} | {connections} | {:.1} | {:.1} | {:.2} | {} | {:.2} | {:.2} | {:.2} |",
        mebibytes(costs.heap_bytes),
        mebibytes(costs.resident_bytes),
        costs.idle_cpu.div_duration_f64(args.idle) * 100.0,
        costs.descriptors,
        costs.creation.as_secs_f64(),
        costs.failover.as_secs_f64(),
        costs.recovery.as_secs_f64(),
    );
    Ok(costs)
}

fn measure(args: &Args, partitions: i32, connections: u32) -> Result<Costs> {
    let spec = ClusterSpec::new(Target::acklog(&args.acklog)).controllers(Controllers::Combined(3));
    let mut cluster = Cluster::launch(spec.temporary_in(&args.dir))?;
    let mut client = client::Cluster::connect(&cluster.bootstrap())?;
    let topic = NewTopic::new(TOPIC).partitions(partitions);
    let began = Instant::now();
    client.create_topic(&topic.replication_factor(3).config("min.insync.replicas", 2))?;
    client.wait_for_topic(TOPIC, WAIT_LIMIT, Topic::is_healthy)?;
    let before = write(&mut client, TOPIC, 0..partitions, None)?;
    let creation = began.elapsed();

    let measured = active_controller(&cluster)? % 3 + 1;
    let address = cluster.node(measured).address().to_string();
    // Connecting includes a request and its reply.
    let crowd = (0..connections).map(|_| Client::connect(&address));
    let crowd = crowd.collect::<Result<Vec<_>, _>>()?;
    client.wait_for_topic(TOPIC, WAIT_LIMIT, Topic::is_healthy)?;
    sleep(args.idle);
    let rested = cluster.node(measured).usage();
    sleep(args.idle);
    let usage = cluster.node(measured).usage();
    let descriptors = metric(cluster.node(measured), "process_open_fds")?;
    let held = metric(cluster.node(measured), "acklog_connections")?;
    ensure!(held >= crowd.len() as u64, "only {held} connections stayed");

    let victim = active_controller(&cluster)?;
    let survivor = cluster.node(victim % 3 + 1).address().to_string();
    let mut client = client::Cluster::connect(&survivor)?;
    let began = Instant::now();
    cluster.kill(victim)?;
    let after = write(&mut client, TOPIC, 0..partitions, Some(victim))?;
    let failover = began.elapsed();
    let is_kept = before.iter().zip(after).all(|(&old, new)| new > old);
    ensure!(is_kept, "an acknowledged record was lost");

    let began = Instant::now();
    cluster.start(victim)?;
    client.wait_for_topic(TOPIC, WAIT_LIMIT, Topic::is_healthy)?;
    Ok(Costs {
        heap_bytes: usage.anonymous_bytes,
        resident_bytes: usage.resident_bytes,
        idle_cpu: usage.cpu - rested.cpu,
        descriptors,
        creation,
        failover,
        recovery: began.elapsed(),
    })
}
