//! What one operation costs a broker that has many of something, at a usual size and ten times it.
//!
//! The cost is the processor time of the whole broker process, so the disk's speed plays no part.

use std::fs;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use acklog_engine::batch::{BatchBuilder, Codec, Producer};
use acklog_engine::{Now, ProducerId};
use acklog_loadgen::cluster::{Cluster, ClusterSpec, Controllers, Target};
use acklog_protocol::client::Client;
use anyhow::{Context, Result, ensure};
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::*;

use crate::support::wait_for;

/// Between the two sizes.
pub const FACTOR: u32 = 10;
/// An operation whose job has not grown may cost this many times more, for caches and trees.
const MAX_GROWTH: f64 = 2.5;
const REPEATS: usize = 1_000;
/// A broker that uses under a hundredth of this time is at rest.
const REST: Duration = Duration::from_millis(300);
const TOPIC: &str = "t";

/// The name of each operation, and what one of them cost.
type Costs = Vec<(&'static str, Duration)>;
type Measure = fn(&Broker, usize) -> Result<Costs>;

/// What there are many of, how many is usual, and how to measure it.
const DIMENSIONS: [(&str, usize, Measure); 6] = [
    ("members", 100, members),
    ("topics", 200, topics),
    ("partitions", 200, partitions),
    ("readers", 100, readers),
    ("producers", 5_000, producers),
    ("segments", 50, segments),
];

/// Prints a table, and returns a claim for each operation with whether it held.
pub fn measure(acklog: &Path, dir: &Path, only: &[String]) -> Result<Vec<(String, bool)>> {
    println!("| Many | Usual size | Operation | CPU µs | At {FACTOR} times the size | Ratio |");
    println!("|---|--:|---|--:|--:|--:|");
    let mut claims = Vec::new();
    for (name, usual, measure) in DIMENSIONS {
        if !only.is_empty() && !only.iter().any(|it| it == name) {
            continue;
        }
        let at = |size| measure(&Broker::start(acklog, dir)?, size).context(name);
        for ((operation, small), (_, large)) in
            at(usual)?.into_iter().zip(at(usual * FACTOR as usize)?)
        {
            let ratio = large.div_duration_f64(small);
            let (small, large) = (small.as_secs_f64() * 1e6, large.as_secs_f64() * 1e6);
            println!("| {name} | {usual} | {operation} | {small:.0} | {large:.0} | {ratio:.1} |");
            let claim = format!("{operation}: at most {MAX_GROWTH} times dearer with more {name}");
            claims.push((claim, ratio <= MAX_GROWTH));
        }
    }
    ensure!(
        !claims.is_empty(),
        "--only takes any of {:?}",
        DIMENSIONS.map(|it| it.0)
    );
    Ok(claims)
}

fn members(broker: &Broker, count: usize) -> Result<Costs> {
    let (group, mut client) = (GroupId("g".into()), broker.connect()?);
    let protocol = JoinGroupRequestProtocol::default().with_name("range".into());
    let join = JoinGroupRequest::default()
        .with_group_id(group.clone())
        .with_session_timeout_ms(300_000)
        .with_rebalance_timeout_ms(300_000)
        .with_protocol_type("consumer".into())
        .with_protocols(vec![protocol]);
    let heartbeat = HeartbeatRequest::default().with_group_id(group.clone());
    wait_for("the coordinator", || {
        client.call_version(
            &FindCoordinatorRequest::default().with_key(group.0.clone()),
            3,
        )?;
        let unknown_member = kafka_protocol::ResponseError::UnknownMemberId.code();
        Ok((client.call_version(&heartbeat, 3)?.error_code == unknown_member).then_some(()))
    })?;
    let mut members = broker.connect_many(count)?;
    let mut ids = Vec::new();
    let rebalance = broker.cost_of(count, || {
        for member in &mut members {
            ids.push(member.call_version(&join, 5)?.member_id);
        }
        let requests = ids.iter().map(|id| join.clone().with_member_id(id.clone()));
        let joined = call_all(&mut members, requests, 5)?;
        ensure!(
            joined
                .iter()
                .all(|it| (it.error_code, it.generation_id) == (0, 1))
        );
        let sync = SyncGroupRequest::default()
            .with_group_id(group.clone())
            .with_generation_id(1);
        let requests = ids.iter().map(|id| sync.clone().with_member_id(id.clone()));
        ensure!(
            call_all(&mut members, requests, 3)?
                .iter()
                .all(|it| it.error_code == 0)
        );
        Ok(())
    })?;
    let heartbeat = broker.cost_of_each(REPEATS, |round| {
        let request =
            (heartbeat.clone().with_generation_id(1)).with_member_id(ids[round % count].clone());
        ensure!(client.call_version(&request, 3)?.error_code == 0);
        Ok(())
    })?;
    Ok(vec![
        ("A rebalance, for each member", rebalance),
        ("A heartbeat", heartbeat),
    ])
}

fn topics(broker: &Broker, count: usize) -> Result<Costs> {
    let mut client = broker.connect()?;
    let names: Vec<_> = (0..count).map(|number| format!("t{number}")).collect();
    create(&mut client, &names, 1, &[])?;
    for name in &names {
        write(&mut client, name, 0..1, b"x", None)?;
    }
    let asked = MetadataRequestTopic::default().with_name(Some(topic_name("t0")));
    let request = MetadataRequest::default().with_topics(Some(vec![asked]));
    let metadata = broker.cost_of_each(REPEATS, |_| {
        Ok(client.call_version(&request, 12).map(drop)?)
    })?;
    let creation = broker.cost_of_each(30, |round| {
        let name = format!("new{round}");
        create(&mut client, &[&name], 1, &[])?;
        write(&mut client, &name, 0..1, b"x", None)
    })?;
    Ok(vec![
        ("Metadata of one topic", metadata),
        ("Creating a topic", creation),
    ])
}

fn partitions(broker: &Broker, count: usize) -> Result<Costs> {
    let (mut writer, mut reader) = (broker.connect()?, broker.connect()?);
    create(&mut writer, &[TOPIC], count, &[])?;
    write(&mut writer, TOPIC, 0..count as i32, b"x", None)?;
    let session = reader.call_version(&fetch(0..count as i32, 1, 0).with_session_epoch(0), 12)?;
    let cost = broker.cost_of_each(REPEATS, |round| {
        write(&mut writer, TOPIC, 0..1, b"x", None)?;
        let request = fetch(0..1, round as i64 + 1, 60_000)
            .with_session_id(session.session_id)
            .with_session_epoch(round as i32 + 1);
        ensure!(reader.call_version(&request, 12)?.responses.len() == 1);
        Ok(())
    })?;
    Ok(vec![(
        "Writing a record and fetching it in a session",
        cost,
    )])
}

fn readers(broker: &Broker, count: usize) -> Result<Costs> {
    const PARTITIONS: i32 = 50;
    const ROUNDS: usize = 3;
    let (mut writer, mut readers) = (broker.connect()?, broker.connect_many(count)?);
    create(&mut writer, &[TOPIC], PARTITIONS as usize, &[])?;
    write(&mut writer, TOPIC, 0..PARTITIONS, b"x", None)?;
    let cost = broker.cost_of(ROUNDS * count, || {
        for round in 0..ROUNDS {
            let mut request = fetch(0..PARTITIONS, 1, 60_000);
            request.topics[0].partitions[0].fetch_offset += round as i64;
            let sent = readers.iter_mut().map(|reader| reader.send(&request, 12));
            let sent = sent.collect::<Result<Vec<_>, _>>()?;
            write(&mut writer, TOPIC, 0..1, b"x", None)?;
            for (reader, id) in readers.iter_mut().zip(sent) {
                reader.receive::<FetchRequest>(id, 12)?;
            }
        }
        Ok(())
    })?;
    Ok(vec![("A fetch that waits for a record", cost)])
}

fn producers(broker: &Broker, count: usize) -> Result<Costs> {
    const BATCHES_PER_REQUEST: usize = 500;
    let mut client = broker.connect()?;
    create(&mut client, &[TOPIC], 1, &[("segment.bytes", "1048576")])?;
    write(&mut client, TOPIC, 0..1, b"x", None)?;
    let producer = |id: usize| Producer {
        id: ProducerId(id as i64),
        epoch: 0,
        base_sequence: 0,
    };
    for first in (0..count).step_by(BATCHES_PER_REQUEST) {
        let ids = first..first + BATCHES_PER_REQUEST;
        let batches = ids.map(|id| (0, batch(b"x", Some(producer(id)))));
        client.call_version(&produce(TOPIC, batches), 9)?;
    }
    // A segment rolls every few hundred of these.
    let cost = broker.cost_of_each(REPEATS, |round| {
        write(
            &mut client,
            TOPIC,
            0..1,
            &[0; 4 << 10],
            Some(producer(count + round)),
        )
    })?;
    Ok(vec![("A new producer's first write", cost)])
}

fn segments(broker: &Broker, count: usize) -> Result<Costs> {
    let mut client = broker.connect()?;
    create(&mut client, &[TOPIC], 1, &[("segment.bytes", "1048576")])?;
    // No two of these fit in a segment.
    let large = vec![0; 530 << 10];
    for _ in 0..count {
        write(&mut client, TOPIC, 0..1, &large, None)?;
    }
    let roll = broker.cost_of_each(30, |_| write(&mut client, TOPIC, 0..1, &large, None))?;
    let latest = ListOffsetsPartition::default().with_timestamp(Now::read().wall.0 + 1);
    let topic = ListOffsetsTopic::default().with_name(topic_name(TOPIC));
    let request =
        ListOffsetsRequest::default().with_topics(vec![topic.with_partitions(vec![latest])]);
    let lookup = broker.cost_of_each(REPEATS, |_| {
        Ok(client.call_version(&request, 7).map(drop)?)
    })?;
    let small = broker.cost_of_each(REPEATS, |_| write(&mut client, TOPIC, 0..1, b"x", None))?;
    Ok(vec![
        ("A write that rolls", roll),
        ("Looking a time up", lookup),
        ("A small write", small),
    ])
}

/// One node with two event loops.
struct Broker(Cluster);

impl Broker {
    fn start(acklog: &Path, dir: &Path) -> Result<Self> {
        let spec = ClusterSpec::new(Target::acklog(acklog))
            .brokers(1)
            .controllers(Controllers::Combined(1))
            .set("num.network.threads", 2)
            .set("group.initial.rebalance.delay.ms", 2_000)
            .set("group.max.size", 10_000);
        Ok(Self(Cluster::launch(spec.temporary_in(dir))?))
    }

    fn connect(&self) -> Result<Client> {
        Ok(Client::connect(&self.0.bootstrap())?)
    }

    fn connect_many(&self, count: usize) -> Result<Vec<Client>> {
        (0..count).map(|_| self.connect()).collect()
    }

    /// What `run` costs, divided among its operations.
    fn cost_of(&self, operations: usize, run: impl FnOnce() -> Result<()>) -> Result<Duration> {
        // What the setting up has left for the background is no part of it.
        let before = wait_for("the broker to rest", || {
            let before = self.cpu()?;
            sleep(REST);
            Ok(Some(self.cpu()?).filter(|now| now.saturating_sub(before) < REST / 100))
        })?;
        run()?;
        Ok(self.cpu()?.saturating_sub(before) / operations as u32)
    }

    fn cost_of_each(
        &self,
        rounds: usize,
        run: impl FnMut(usize) -> Result<()>,
    ) -> Result<Duration> {
        self.cost_of(rounds, || (0..rounds).try_for_each(run))
    }

    /// The scheduler counts in nanoseconds, where `stat` counts in steps of 10 ms.
    fn cpu(&self) -> Result<Duration> {
        let pid = self.0.node(1).pid().context("the broker has ended")?;
        let mut nanos = 0;
        for thread in fs::read_dir(format!("/proc/{pid}/task"))? {
            let stats = fs::read_to_string(thread?.path().join("schedstat")).unwrap_or_default();
            nanos += stats
                .split(' ')
                .next()
                .and_then(|it| it.parse().ok())
                .unwrap_or(0);
        }
        Ok(Duration::from_nanos(nanos))
    }
}

/// Sends each client its request before it takes any reply.
fn call_all<R: acklog_protocol::guard::Api>(
    clients: &mut [Client],
    requests: impl Iterator<Item = R>,
    version: i16,
) -> Result<Vec<R::Response>> {
    let sent = clients
        .iter_mut()
        .zip(requests)
        .map(|(client, it)| client.send(&it, version));
    let sent = sent.collect::<Result<Vec<_>, _>>()?;
    let replies = clients
        .iter_mut()
        .zip(sent)
        .map(|(client, id)| client.receive::<R>(id, version));
    Ok(replies.collect::<Result<_, _>>()?)
}

fn topic_name(name: &str) -> TopicName {
    TopicName(name.to_owned().into())
}

fn create(
    client: &mut Client,
    names: &[impl AsRef<str>],
    partitions: usize,
    settings: &[(&'static str, &'static str)],
) -> Result<()> {
    let configs = settings.iter().map(|&(name, value)| {
        (CreatableTopicConfig::default().with_name(name.into())).with_value(Some(value.into()))
    });
    let topic = CreatableTopic::default()
        .with_num_partitions(partitions as i32)
        .with_replication_factor(1)
        .with_configs(configs.collect());
    let topics = names
        .iter()
        .map(|name| topic.clone().with_name(topic_name(name.as_ref())));
    let request = CreateTopicsRequest::default().with_topics(topics.collect());
    ensure!(
        client
            .call_version(&request, 7)?
            .topics
            .iter()
            .all(|it| it.error_code == 0)
    );
    Ok(())
}

fn batch(value: &[u8], producer: Option<Producer>) -> Vec<u8> {
    let mut builder = BatchBuilder::new();
    builder.push(Now::read().wall, None, Some(value));
    builder.finish(Codec::None, producer).to_vec()
}

fn produce(topic: &str, batches: impl Iterator<Item = (i32, Vec<u8>)>) -> ProduceRequest {
    let partitions = batches.map(|(index, batch)| {
        (PartitionProduceData::default().with_index(index)).with_records(Some(batch.into()))
    });
    let topic = TopicProduceData::default().with_name(topic_name(topic));
    ProduceRequest::default()
        .with_acks(1)
        .with_timeout_ms(20_000)
        .with_topic_data(vec![topic.with_partition_data(partitions.collect())])
}

/// One request for each partition, so that none waits long for logs that are being opened.
fn write(
    client: &mut Client,
    topic: &str,
    indexes: std::ops::Range<i32>,
    value: &[u8],
    producer: Option<Producer>,
) -> Result<()> {
    for index in indexes {
        let request = produce(topic, [(index, batch(value, producer))].into_iter());
        let code = client.call_version(&request, 9)?.responses[0].partition_responses[0].error_code;
        ensure!(code == 0, "a write to {topic}-{index} got error {code}");
    }
    Ok(())
}

fn fetch(indexes: std::ops::Range<i32>, offset: i64, max_wait_ms: i32) -> FetchRequest {
    let partitions = indexes.map(|index| {
        FetchPartition::default()
            .with_partition(index)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(1 << 20)
    });
    let topic = FetchTopic::default().with_topic(topic_name(TOPIC));
    FetchRequest::default()
        .with_min_bytes(1)
        .with_max_wait_ms(max_wait_ms)
        .with_topics(vec![topic.with_partitions(partitions.collect())])
}
