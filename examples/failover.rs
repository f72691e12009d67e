//! Times the pause from a node's failure to the next acknowledged write, and prints a table.
//!
//! ```text
//! cargo build --release && cargo run --release --example failover -- target/release/acklog
//! ```

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use acklog_loadgen::cluster::{Cluster, ClusterSpec, Controllers, NodeId, Target};
use acklog_protocol::batch::{BatchBuilder, Codec};
use acklog_protocol::client::{self, Election, NewTopic, Topic};
use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use clap::Parser;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{ProduceRequest, TopicName};

const TOPIC: &str = "failover";
const BROKERS: NodeId = 3;
/// Stock clients back off for 100 ms or more, which would hide what is being measured.
const RETRY_PAUSE: Duration = Duration::from_millis(1);
const PATIENCE: Duration = Duration::from_secs(60);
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
    client.wait_for_topic(TOPIC, PATIENCE, Topic::is_healthy)?;
    client.elect_leaders(Election::Preferred, None)?;
    let is_balanced = |topic: &Topic| {
        let mut partitions = topic.partitions.iter();
        partitions.all(|partition| partition.leader == Some(partition.replicas[0]))
    };
    let topic = client.wait_for_topic(TOPIC, PATIENCE, is_balanced)?;
    let mut partitions = topic.partitions.iter();
    let partition = partitions.rfind(|p| (p.leader == Some(node)) == (victim != Victim::Follower));
    let partition = partition.context("every broker leads a partition")?.index;
    let before = write(&mut client, partition, None)?;
    if fault == Fault::Freeze {
        sleep(Duration::from_millis(fastrand::u64(..HEARTBEAT_MS)));
    }

    let start = Instant::now();
    match fault {
        Fault::Kill => cluster.kill(node)?,
        Fault::Freeze => cluster.freeze(node)?,
    }
    let after = write(&mut client, partition, Some(node))?;
    let pause = start.elapsed();
    ensure!(after > before, "offset {before} was acknowledged and lost");
    cluster.heal()?;
    Ok(pause)
}

/// Writes 1 KiB with acks=all, and returns its offset. It sends nothing to `failed`, since a
/// request to a frozen leader would measure only the client's own timeout.
fn write(client: &mut client::Cluster, partition: i32, failed: Option<NodeId>) -> Result<i64> {
    let mut batch = BatchBuilder::default();
    batch.push(acklog_engine::Now::read().wall, None, Some(&[0; 1024]));
    let records = Bytes::copy_from_slice(batch.finish(Codec::None, None));
    let data = PartitionProduceData::default().with_index(partition);
    let topic = TopicProduceData::default()
        .with_name(TopicName(TOPIC.into()))
        .with_partition_data(vec![data.with_records(Some(records))]);
    let request = ProduceRequest::default()
        .with_acks(-1)
        .with_timeout_ms(10_000)
        .with_topic_data(vec![topic]);
    let deadline = Instant::now() + PATIENCE;
    while Instant::now() < deadline {
        let leader = client.topic(TOPIC)?.partitions[partition as usize].leader;
        if let Some(leader) = leader.filter(|_| leader != failed)
            && let Ok(reply) = client.on_broker(leader, |to| to.call_within(&request, 3..=12))
            && let result = &reply.responses[0].partition_responses[0]
            && result.error_code == 0
        {
            return Ok(result.base_offset);
        }
        sleep(RETRY_PAUSE);
    }
    bail!("no write was acknowledged within {PATIENCE:?}")
}

fn active_controller(cluster: &Cluster) -> Result<NodeId> {
    let deadline = Instant::now() + PATIENCE;
    while Instant::now() < deadline {
        let mut active = Vec::new();
        for node in cluster.controllers() {
            let address = node.metrics_address().context("a metrics listener")?;
            let mut socket = TcpStream::connect(address)?;
            socket.set_read_timeout(Some(PATIENCE))?;
            socket.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
            let mut metrics = String::new();
            socket.read_to_string(&mut metrics)?;
            if metrics.contains("\nacklog_controller_active 1") {
                active.push(node.id());
            }
        }
        if let [only] = active[..] {
            return Ok(only);
        }
        sleep(RETRY_PAUSE);
    }
    bail!("no controller became active within {PATIENCE:?}")
}
