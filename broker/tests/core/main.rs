//! The broker's core, driven with Kafka's frames on a clock that the test moves.

mod access;
mod fetches;
mod ordering;
mod stalls;
#[path = "../support/mod.rs"]
mod support;

use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{FetchRequest, FetchResponse, ProduceRequest, ProduceResponse};

use support::{Client, Node, batch, topic_name};

const TOPIC: &str = "t";
const PRODUCE: i16 = 9;
const FETCH: i16 = 12;

fn produce(acks: i16, batches: impl IntoIterator<Item = (i32, Vec<u8>)>) -> ProduceRequest {
    let partitions = batches.into_iter().map(|(index, batch)| {
        let partition = PartitionProduceData::default().with_index(index);
        partition.with_records(Some(batch.into()))
    });
    let topic = TopicProduceData::default()
        .with_name(topic_name(TOPIC))
        .with_partition_data(partitions.collect());
    ProduceRequest::default()
        .with_acks(acks)
        .with_timeout_ms(30_000)
        .with_topic_data(vec![topic])
}

/// The offset or the error of the first partition.
fn outcome(response: &ProduceResponse) -> Result<i64, ResponseError> {
    let partition = &response.responses[0].partition_responses[0];
    ResponseError::try_from_code(partition.error_code).map_or(Ok(partition.base_offset), Err)
}

fn write(
    node: &mut Node,
    client: &mut Client,
    index: i32,
    value: &[u8],
) -> Result<i64, ResponseError> {
    outcome(&node.call(client, &produce(1, [(index, batch(value, None))]), PRODUCE))
}

/// From offset 0, with the limits of stock consumers.
fn fetch(indexes: impl IntoIterator<Item = i32>, max_wait: Duration) -> FetchRequest {
    let partitions = indexes.into_iter().map(|index| {
        let partition = FetchPartition::default().with_partition(index);
        partition.with_partition_max_bytes(1 << 20)
    });
    let topic = FetchTopic::default()
        .with_topic(topic_name(TOPIC))
        .with_partitions(partitions.collect());
    FetchRequest::default()
        .with_min_bytes(1)
        .with_max_bytes(50 << 20)
        .with_max_wait_ms(max_wait.as_millis() as i32)
        .with_topics(vec![topic])
}

fn partitions(response: &FetchResponse) -> impl Iterator<Item = &PartitionData> {
    response
        .responses
        .iter()
        .flat_map(|topic| &topic.partitions)
}

fn record_bytes(response: &FetchResponse) -> usize {
    let records = partitions(response).flat_map(|partition| &partition.records);
    records.map(|records| records.len()).sum()
}
