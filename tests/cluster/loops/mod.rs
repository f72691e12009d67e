//! Brokers with several event loops. The other tests here keep to one partition; these span loops.

mod brokers;
mod moves;
mod requests;
mod sessions;

use std::ops::Range;

use acklog_loadgen::cluster::{Cluster, ClusterSpec, NodeId};
use acklog_protocol::batch::Batches;
use acklog_protocol::client::{self, Client, NewTopic};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::produce_request::PartitionProduceData;
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::{FetchRequest, FetchResponse, ProduceRequest, TopicName};

use crate::support::*;

/// Enough for every loop to own some.
const PARTITIONS: Range<i32> = 0..8;
const FETCH_VERSION: i16 = 12;

fn one_broker(loops: usize) -> ClusterSpec {
    spec().brokers(1).set(LOOPS, loops)
}

fn launch(spec: ClusterSpec) -> Rig {
    let cluster = Cluster::launch(spec).unwrap();
    let rig = Rig { cluster };
    create_topic(&rig);
    rig
}

/// Broker 1 leads every partition at first.
fn create_topic(rig: &Rig) {
    let brokers: Vec<NodeId> = rig.cluster.brokers().map(|node| node.id()).collect();
    let topic = PARTITIONS.fold(NewTopic::new(TOPIC), |topic, _| topic.assign(&brokers));
    let topic = topic.config("segment.bytes", 4 << 20);
    rig.admin().create_topic(&topic).unwrap();
    wait_for_every_isr(rig, &brokers);
}

/// Returns the leader of the first partition.
fn wait_for_every_isr(rig: &Rig, members: &[NodeId]) -> NodeId {
    let mut leader = None;
    for &broker in members {
        let address = rig.cluster.node(broker).address().to_string();
        wait_for(&format!("every ISR to be {members:?}"), || {
            let admin = client::Cluster::connect(&address);
            let Ok(topic) = admin.and_then(|mut admin| admin.describe_topic(TOPIC)) else {
                return false;
            };
            leader = topic.partitions[0].leader;
            topic.partitions.iter().all(|partition| {
                let isr = &partition.isr;
                isr.len() == members.len() && members.iter().all(|id| isr.contains(id))
            })
        });
    }
    leader.unwrap()
}

fn corrupt(mut batch: Vec<u8>) -> Vec<u8> {
    *batch.last_mut().unwrap() ^= 1;
    batch
}

fn topic_name() -> TopicName {
    TopicName(TOPIC.into())
}

fn produce(acks: i16, batches: impl IntoIterator<Item = (i32, Vec<u8>)>) -> ProduceRequest {
    let mut request = request(acks, Vec::new());
    let partitions = batches.into_iter().map(|(index, batch)| {
        let partition = PartitionProduceData::default().with_index(index);
        partition.with_records(Some(batch.into()))
    });
    request.topic_data[0].partition_data = partitions.collect();
    request
}

fn answers(client: &mut Client, correlation_id: i32) -> Vec<PartitionProduceResponse> {
    let response = client.receive::<ProduceRequest>(correlation_id, PRODUCE_VERSION);
    response.unwrap().responses.remove(0).partition_responses
}

/// Writes the value to every partition in one request, and checks the offset that it gets.
fn write_everywhere(client: &mut Client, value: &str, offset: i64) {
    let request = produce(ALL, PARTITIONS.map(|index| (index, batch(value))));
    let sent = client.send(&request, PRODUCE_VERSION).unwrap();
    let answers = answers(client, sent).into_iter();
    let outcomes: Vec<_> = answers
        .map(|a| (a.index, a.error_code, a.base_offset))
        .collect();
    let expected: Vec<_> = PARTITIONS.map(|index| (index, 0, offset)).collect();
    assert_eq!(outcomes, expected);
}

/// Of every partition.
fn fetch_from(offset: i64) -> FetchRequest {
    let partitions = PARTITIONS.map(|index| {
        let partition = FetchPartition::default().with_partition(index);
        (partition.with_fetch_offset(offset)).with_partition_max_bytes(1 << 20)
    });
    let topic = FetchTopic::default().with_topic(topic_name());
    FetchRequest::default().with_topics(vec![topic.with_partitions(partitions.collect())])
}

/// For each partition.
fn values(response: &FetchResponse) -> Vec<Vec<String>> {
    let partitions = response.responses[0].partitions.iter();
    let values = partitions.map(|partition| {
        let mut values = Vec::new();
        for batch in Batches::new(partition.records.as_ref().unwrap()) {
            for record in batch.unwrap().records(&mut Vec::new()).unwrap() {
                values.push(String::from_utf8(record.unwrap().value.unwrap().to_vec()).unwrap());
            }
        }
        values
    });
    values.collect()
}

fn expect_everywhere(client: &mut Client, expected: &[&str]) {
    wait_for(&format!("{expected:?} in every partition"), || {
        let response = client.call_version(&fetch_from(0), FETCH_VERSION);
        let read = values(&response.unwrap());
        read.len() == PARTITIONS.len() && read.iter().all(|values| values == expected)
    });
}
