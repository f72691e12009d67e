use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use acklog_loadgen::cluster::{Cluster, ClusterSpec, NodeId, Target, loop_disks_available};
use acklog_protocol::Now;
use acklog_protocol::batch::{BatchBuilder, Batches, Codec};
use acklog_protocol::client::{self, Client, NewTopic, Partition};
use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{FetchRequest, ProduceRequest, ProduceResponse, TopicName};

pub use crate::common::{ACKLOG, WAIT_LIMIT, has, wait_for};

pub const TOPIC: &str = "t";
pub const ALL: i16 = -1;
pub const PRODUCE_VERSION: i16 = 9;
pub const SYNCED: (&str, &str) = ("flush.messages", "1");
pub const SMALL_SEGMENTS: (&str, &str) = ("segment.bytes", "1048576");
pub const LOOPS: &str = "num.network.threads";

/// Few tests here are about silence, so a busy machine must not pass for it.
///
/// With three loops, the partition is neither on the first loop nor on that of most connections.
/// `ACKLOG_TEST_LOOPS` gives another number.
pub fn spec() -> ClusterSpec {
    let loops = std::env::var("ACKLOG_TEST_LOOPS").unwrap_or("3".to_owned());
    ClusterSpec::new(Target::acklog(ACKLOG))
        .temporary_in(env!("CARGO_TARGET_TMPDIR"))
        .set("broker.session.timeout.ms", 60_000)
        .set(LOOPS, loops)
}

pub fn has_loop_disks() -> bool {
    let xfs = Command::new("mkfs.xfs").arg("-V").output();
    has(loop_disks_available())
        && has(xfs
            .map(drop)
            .map_err(|_| "power cuts on XFS need xfsprogs".into()))
}

/// A cluster with one partition on all its brokers, led at first by broker 1.
pub struct Rig {
    pub cluster: Cluster,
}

impl Rig {
    pub fn new(spec: ClusterSpec, settings: &[(&str, &str)]) -> Self {
        let cluster = Cluster::launch(spec).unwrap();
        let brokers: Vec<_> = cluster.brokers().map(|node| node.id()).collect();
        let topic = settings
            .iter()
            .fold(NewTopic::new(TOPIC).assign(&brokers), |topic, (k, v)| {
                topic.config(k, v)
            });
        let rig = Self { cluster };
        rig.admin().create_topic(&topic).unwrap();
        rig.wait_for_isr(&brokers);
        // A broker lists a partition first, and creates its log off the event loop afterwards.
        for broker in brokers {
            wait_for_metric(&rig, broker, &of_replica("log_end_offset"), 0);
        }
        rig
    }

    pub fn admin(&self) -> client::Cluster {
        client::Cluster::connect(&self.cluster.bootstrap()).unwrap()
    }

    pub fn connect(&self, broker: NodeId) -> Client {
        Client::connect(&self.cluster.node(broker).address().to_string()).unwrap()
    }

    /// Waits until every running broker sees the partition so.
    pub fn wait_for_partition(&self, what: &str, holds: impl Fn(&Partition) -> bool) -> Partition {
        let mut seen = None;
        for broker in self.cluster.brokers().filter(|node| node.is_running()) {
            wait_for(what, || {
                seen = describe(&broker.address().to_string());
                seen.as_ref().is_some_and(&holds)
            });
        }
        seen.unwrap()
    }

    /// Returns the leader.
    pub fn wait_for_isr(&self, members: &[NodeId]) -> NodeId {
        let partition = self.wait_for_partition(&format!("the ISR {members:?}"), |partition| {
            partition.isr.len() == members.len()
                && members.iter().all(|id| partition.isr.contains(id))
        });
        partition.leader.unwrap()
    }

    pub fn folder(&self, broker: NodeId) -> PathBuf {
        let data = self.cluster.node(broker).data_dir();
        data.join(format!("{TOPIC}-0"))
    }

    pub fn log_text(&self, node: NodeId) -> String {
        fs::read_to_string(self.cluster.node(node).log_file()).unwrap()
    }

    pub fn wait_for_log(&self, node: NodeId, words: &str) {
        wait_for(words, || self.log_text(node).contains(words));
    }

    /// Stops the brokers, and checks that their segments hold the same bytes.
    pub fn assert_logs_identical(&mut self) {
        let brokers: Vec<_> = self.cluster.brokers().map(|node| node.id()).collect();
        let logs = brokers.iter().map(|&id| {
            assert!(self.cluster.stop(id).unwrap().success());
            let segments = files(&self.folder(id), "log");
            let bytes = segments.iter().flat_map(|path| fs::read(path).unwrap());
            bytes.collect::<Vec<u8>>()
        });
        let logs: Vec<_> = logs.collect();
        assert!(!logs[0].is_empty());
        assert!(logs.iter().all(|log| *log == logs[0]), "the logs differ");
    }
}

/// Asks this one broker, not whichever is reachable.
pub fn describe(address: &str) -> Option<Partition> {
    let mut cluster = client::Cluster::connect(address).ok()?;
    cluster.describe_topic(TOPIC).ok()?.partitions.pop()
}

pub fn get(rig: &Rig, node: NodeId, path: &str) -> String {
    let address = rig.cluster.node(node).metrics_address().unwrap();
    acklog_loadgen::cluster::http_get(address, path, WAIT_LIMIT).unwrap()
}

/// Every sample, by its name and labels.
pub fn scrape(rig: &Rig, node: NodeId) -> BTreeMap<String, f64> {
    let reply = get(rig, node, "/metrics");
    let (_, body) = reply.split_once("\r\n\r\n").unwrap();
    let samples = body.lines().filter(|line| !line.starts_with('#'));
    let samples = samples.filter_map(|line| line.rsplit_once(' '));
    let samples = samples.filter_map(|(name, value)| Some((name.to_owned(), value.parse().ok()?)));
    samples.collect()
}

pub fn wait_for_metric(rig: &Rig, node: NodeId, name: &str, value: u32) {
    wait_for(&format!("{name} to be {value} on node {node}"), || {
        scrape(rig, node).get(name) == Some(&f64::from(value))
    });
}

/// The name of the partition's sample of a replica metric.
pub fn of_replica(metric: &str) -> String {
    format!(r#"acklog_replica_{metric}{{topic="{TOPIC}",partition="0"}}"#)
}

/// In the order of their names.
pub fn files(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|e| e.unwrap().path());
    let mut paths: Vec<_> = paths
        .filter(|path| path.extension().is_some_and(|e| e == extension))
        .collect();
    paths.sort();
    paths
}

/// A killed broker may not have renamed its last segment yet.
pub fn segments(folder: &Path) -> Vec<PathBuf> {
    [files(folder, "log"), files(folder, "next")].concat()
}

/// A record that says which one it is all through.
pub fn value(number: usize, size: usize) -> String {
    format!("<{number:06}>").repeat(size / 8)
}

pub fn batch(value: &str) -> Vec<u8> {
    let mut builder = BatchBuilder::new();
    builder.push(Now::read().wall, None, Some(value.as_bytes()));
    builder.finish(Codec::None, None).to_vec()
}

pub fn request(acks: i16, batch: Vec<u8>) -> ProduceRequest {
    let partition = PartitionProduceData::default().with_records(Some(batch.into()));
    let topic = TopicProduceData::default()
        .with_name(TopicName(TOPIC.into()))
        .with_partition_data(vec![partition]);
    ProduceRequest::default()
        .with_acks(acks)
        .with_timeout_ms(WAIT_LIMIT.as_millis() as i32)
        .with_topic_data(vec![topic])
}

fn outcome(response: ProduceResponse) -> Result<i64, ResponseError> {
    let partition = &response.responses[0].partition_responses[0];
    ResponseError::try_from_code(partition.error_code).map_or(Ok(partition.base_offset), Err)
}

/// Single requests without retries, so that a test sees exactly what the broker said.
pub trait Raw {
    fn start_write(&mut self, acks: i16, value: &str) -> i32;
    fn finish_write(&mut self, correlation_id: i32) -> Result<i64, ResponseError>;
    fn write_batch(&mut self, acks: i16, batch: Vec<u8>) -> Result<i64, ResponseError>;
    /// The high watermark, and the batches from `offset` on.
    fn fetch(&mut self, offset: i64) -> Result<(i64, Bytes), ResponseError>;

    fn write(&mut self, acks: i16, value: &str) -> Result<i64, ResponseError> {
        self.write_batch(acks, batch(value))
    }

    /// Writes the records with these numbers at acks=all, and returns them.
    fn fill(&mut self, numbers: std::ops::Range<usize>, size: usize) -> Vec<String> {
        let values: Vec<_> = numbers.map(|number| value(number, size)).collect();
        for value in &values {
            self.write(ALL, value).unwrap();
        }
        values
    }

    /// Every value below the high watermark.
    fn read_all(&mut self) -> Result<Vec<String>, ResponseError> {
        let (mut values, mut next) = (Vec::new(), 0);
        loop {
            let (high_watermark, bytes) = self.fetch(next)?;
            for batch in Batches::new(&bytes) {
                let (batch, mut scratch) = (batch.unwrap(), Vec::new());
                batch.verify_crc().unwrap();
                next = batch.end_offset().0;
                for record in batch.records(&mut scratch).unwrap() {
                    let value = record.unwrap().value.unwrap();
                    values.push(String::from_utf8(value.to_vec()).unwrap());
                }
            }
            if next >= high_watermark {
                return Ok(values);
            }
        }
    }

    /// Waits until exactly these values can be read.
    fn expect(&mut self, values: &[impl AsRef<str>]) {
        let mut read = Vec::new();
        wait_for(&format!("{} records", values.len()), || {
            read = self.read_all().unwrap_or_default();
            read.len() >= values.len()
        });
        assert!(read.iter().eq(values.iter().map(AsRef::as_ref)));
    }
}

impl Raw for Client {
    fn start_write(&mut self, acks: i16, value: &str) -> i32 {
        self.send(&request(acks, batch(value)), PRODUCE_VERSION)
            .unwrap()
    }

    fn finish_write(&mut self, correlation_id: i32) -> Result<i64, ResponseError> {
        let response = self.receive::<ProduceRequest>(correlation_id, PRODUCE_VERSION);
        outcome(response.unwrap())
    }

    fn write_batch(&mut self, acks: i16, batch: Vec<u8>) -> Result<i64, ResponseError> {
        let sent = self.send(&request(acks, batch), PRODUCE_VERSION).unwrap();
        self.finish_write(sent)
    }

    fn fetch(&mut self, offset: i64) -> Result<(i64, Bytes), ResponseError> {
        let partition = FetchPartition::default()
            .with_fetch_offset(offset)
            .with_partition_max_bytes(1 << 20);
        let topic = FetchTopic::default()
            .with_topic(TopicName(TOPIC.into()))
            .with_partitions(vec![partition]);
        let request = FetchRequest::default().with_topics(vec![topic]);
        let mut response = self.call_version(&request, 12).unwrap();
        let partition = response.responses.remove(0).partitions.remove(0);
        let read = (partition.high_watermark, partition.records.unwrap());
        ResponseError::try_from_code(partition.error_code).map_or(Ok(read), Err)
    }
}
