//! Times the pause from a node's failure to the next acknowledged write, and prints a table.
//!
//! ```text
//! cargo build --release && cargo run --release --example failover -- target/release/acklog
//! ```

mod support;

use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use acklog_loadgen::cluster::{Cluster, ClusterSpec, Controllers, NodeId, Target};
use acklog_protocol::client::{self, Election, NewTopic, Topic};
use anyhow::{Context, Result, ensure};
use clap::Parser;
use support::{WAIT_LIMIT, active_controller, write};

const TOPIC: &str = "failover";
const BROKERS: NodeId = 3;
/// Faults come at a random moment in the brokers' default heartbeat interval.
const HEARTBEAT_MS: u64 = 500;

#[derive(Parser)]
struct Args {
    /// The acklog binary to measure
    acklog: PathBuf,
    /// Samples for each case with SIGKILL
    #[arg(long, default_value_t = 20)]
    kills: usize,
    /// Samples for each case with SIGSTOP
    #[arg(long, default_value_t = 3)]
    freezes: usize,
    /// Partitions in the topic, all of which fail over
    #[arg(long, default_value_t = BROKERS, value_parser = clap::value_parser!(i32).range(3..))]
    partitions: i32,
    /// The disk for the cluster's data
    #[arg(long, default_value = "/var/tmp")]
    dir: PathBuf,
}

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    Kill,
    Freeze,
}

#[derive(Clone, Copy, PartialEq)]
enum Victim {
    Follower,
    Leader,
    LeaderAndController,
}

fn main() -> Result<()> {
    let args = Args::parse();
    println!("| Fault | Node | Samples | Median ms | Max ms |\n|---|---|--:|--:|--:|");
    for (fault, signal, samples) in [
        (Fault::Kill, "SIGKILL", args.kills),
        (Fault::Freeze, "SIGSTOP", args.freezes),
    ] {
        for (victim, role) in [
            (Victim::Follower, "follower"),
            (Victim::Leader, "leader"),
            (Victim::LeaderAndController, "leader and active controller"),
        ] {
            let mut pauses = measure(&args, fault, victim, samples)?;
            pauses.sort();
            if let Some(max) = pauses.last() {
                let median = (pauses[(samples - 1) / 2] + pauses[samples / 2]) / 2;
                let [median, max] = [median, *max].map(|pause| pause.as_secs_f64() * 1e3);
                println!("| {signal} | {role} | {samples} | {median:.1} | {max:.1} |");
            }
        }
    }
    Ok(())
}

fn measure(args: &Args, fault: Fault, victim: Victim, samples: usize) -> Result<Vec<Duration>> {
    let controllers = match victim {
        Victim::LeaderAndController => Controllers::Combined(3),
        Victim::Follower | Victim::Leader => Controllers::Dedicated(3),
    };
    let spec = ClusterSpec::new(Target::acklog(&args.acklog)).controllers(controllers);
    let mut cluster = Cluster::launch(spec.temporary_in(&args.dir))?;
    let topic = NewTopic::new(TOPIC).partitions(args.partitions);
    let topic = topic.replication_factor(3).config("min.insync.replicas", 2);
    client::Cluster::connect(&cluster.bootstrap())?.create_topic(&topic)?;
    let nodes = (1..=BROKERS).cycle().take(samples);
    nodes
        .map(|node| sample(&mut cluster, fault, victim, node))
        .collect()
}

fn sample(cluster: &mut Cluster, fault: Fault, victim: Victim, turn: NodeId) -> Result<Duration> {
    let node = match victim {
        Victim::LeaderAndController => active_controller(cluster)?,
        Victim::Follower | Victim::Leader => turn,
    };
    let survivor = cluster.addresses()[(node % BROKERS) as usize];
    let mut client = client::Cluster::connect(&survivor.to_string())?;
    client.wait_for_topic(TOPIC, WAIT_LIMIT, Topic::is_healthy)?;
    client.elect_leaders(Election::Preferred, None)?;
    let is_balanced = |topic: &Topic| {
        let mut partitions = topic.partitions.iter();
        partitions.all(|partition| partition.leader == Some(partition.replicas[0]))
    };
    let topic = client.wait_for_topic(TOPIC, WAIT_LIMIT, is_balanced)?;
    let mut partitions = topic.partitions.iter();
    let partition = partitions.rfind(|p| (p.leader == Some(node)) == (victim != Victim::Follower));
    let partition = partition.context("every broker leads a partition")?.index;
    let before = write(&mut client, TOPIC, partition..partition + 1, None)?[0];
    if fault == Fault::Freeze {
        sleep(Duration::from_millis(fastrand::u64(..HEARTBEAT_MS)));
    }

    let start = Instant::now();
    match fault {
        Fault::Kill => cluster.kill(node)?,
        Fault::Freeze => cluster.freeze(node)?,
    }
    let after = write(&mut client, TOPIC, partition..partition + 1, Some(node))?[0];
    let pause = start.elapsed();
    ensure!(after > before, "offset {before} was acknowledged and lost");
    cluster.heal()?;
    Ok(pause)
}
