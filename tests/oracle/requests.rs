//! Requests that many cases send, about the case's own topic.

use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use crate::probe::Probe;

pub const TIMEOUT_MS: i32 = 15_000;
pub const LATEST: i64 = -1;
pub const EARLIEST: i64 = -2;
pub const MAX_TIMESTAMP: i64 = -3;

pub fn text(text: &str) -> StrBytes {
    text.to_owned().into()
}

pub fn new_topic(
    name: TopicName,
    partitions: i32,
    replicas: i16,
    settings: &[(&str, &str)],
) -> CreatableTopic {
    let config = |&(name, value)| {
        CreatableTopicConfig::default()
            .with_name(text(name))
            .with_value(Some(text(value)))
    };
    CreatableTopic::default()
        .with_name(name)
        .with_num_partitions(partitions)
        .with_replication_factor(replicas)
        .with_configs(settings.iter().map(config).collect())
}

pub fn create_topics<const N: usize>(topics: [CreatableTopic; N]) -> CreateTopicsRequest {
    CreateTopicsRequest::default()
        .with_topics(topics.into())
        .with_timeout_ms(TIMEOUT_MS)
}

pub fn metadata(names: &[TopicName], may_create: bool) -> MetadataRequest {
    let topics = names
        .iter()
        .map(|name| MetadataRequestTopic::default().with_name(Some(name.clone())));
    MetadataRequest::default()
        .with_topics(Some(topics.collect()))
        .with_allow_auto_topic_creation(may_create)
}

/// With acks=all.
pub fn produce<const N: usize>(probe: &mut Probe, batches: [(i32, Vec<u8>); N]) -> ProduceRequest {
    let partitions = batches.map(|(index, batch)| {
        PartitionProduceData::default()
            .with_index(index)
            .with_records(Some(probe.remember(batch)))
    });
    let topic = TopicProduceData::default()
        .with_name(probe.topic())
        .with_topic_id(probe.topic_id)
        .with_partition_data(partitions.into());
    ProduceRequest::default()
        .with_acks(-1)
        .with_timeout_ms(TIMEOUT_MS)
        .with_topic_data(vec![topic])
}

/// From the given offset of each given partition, without waiting.
pub fn fetch(probe: &mut Probe, offsets: &[(i32, i64)]) -> FetchRequest {
    let partition = |&(index, offset)| {
        FetchPartition::default()
            .with_partition(index)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(8 << 20)
    };
    let topic = FetchTopic::default()
        .with_topic(probe.topic())
        .with_topic_id(probe.topic_id)
        .with_partitions(offsets.iter().map(partition).collect());
    FetchRequest::default()
        .with_min_bytes(1)
        .with_max_bytes(8 << 20)
        .with_topics(vec![topic])
}

pub fn list_offsets(probe: &mut Probe, times: &[(i32, i64)]) -> ListOffsetsRequest {
    let partition = |&(index, time)| {
        ListOffsetsPartition::default()
            .with_partition_index(index)
            .with_timestamp(time)
    };
    let topic = ListOffsetsTopic::default()
        .with_name(probe.topic())
        .with_partitions(times.iter().map(partition).collect());
    ListOffsetsRequest::default()
        .with_replica_id((-1).into())
        .with_timeout_ms(TIMEOUT_MS)
        .with_topics(vec![topic])
}

pub fn delete_records(probe: &mut Probe, index: i32, offset: i64) -> DeleteRecordsRequest {
    let partition = DeleteRecordsPartition::default()
        .with_partition_index(index)
        .with_offset(offset);
    let topic = DeleteRecordsTopic::default()
        .with_name(probe.topic())
        .with_partitions(vec![partition]);
    DeleteRecordsRequest::default()
        .with_topics(vec![topic])
        .with_timeout_ms(TIMEOUT_MS)
}

/// Steps that many cases take.
impl Probe {
    /// Makes the case's topic, and waits until it takes writes.
    pub fn create(&mut self, partitions: i32, settings: &[(&str, &str)]) {
        let request = create_topics([new_topic(self.topic(), partitions, 1, settings)]);
        let created = self.prepare(&request, 7).topics.remove(0);
        assert_eq!(created.error_code, 0, "{:?}", created.error_message);
        self.topic_id = created.topic_id;
        self.wait_for_partitions(partitions);
    }

    pub fn wait_for_partitions(&mut self, count: i32) {
        let wanted: Vec<_> = (0..count).map(|partition| (partition, LATEST)).collect();
        let request = list_offsets(self, &wanted);
        self.wait_until("the partitions' leader", |probe| {
            probe.prepare(&request, 7).topics[0]
                .partitions
                .iter()
                .all(|p| p.error_code == 0)
        });
    }

    pub fn clean_up(&mut self) {
        let names = std::mem::take(&mut self.topics);
        if names.is_empty() {
            return;
        }
        self.prepare(
            &DeleteTopicsRequest::default()
                .with_topic_names(names.clone())
                .with_timeout_ms(TIMEOUT_MS),
            5,
        );
        self.wait_until_gone(&names);
    }

    pub fn wait_until_gone(&mut self, names: &[TopicName]) {
        self.wait_until("the topics to go", |probe| {
            probe
                .prepare(&metadata(names, false), 9)
                .topics
                .iter()
                .all(|topic| topic.error_code != 0)
        });
    }

    /// Produces to partition 0, and notes the reply.
    pub fn produce(&mut self, batch: Vec<u8>) {
        let request = produce(self, [(0, batch)]);
        self.ask(&request, 9);
    }

    /// Produces a batch that the case takes for granted.
    pub fn store(&mut self, partition: i32, batch: Vec<u8>) {
        let request = produce(self, [(partition, batch)]);
        assert_eq!(
            self.prepare(&request, 9).responses[0].partition_responses[0].error_code,
            0
        );
    }

    /// Notes all that partition 0 holds.
    pub fn show_log(&mut self) {
        let request = fetch(self, &[(0, 0)]);
        let data = self
            .prepare(&request, 12)
            .responses
            .remove(0)
            .partitions
            .remove(0);
        let batches = self.describe_batches(&data.records.unwrap_or_default());
        self.note(format!("log ends at {} [{batches}]", data.high_watermark));
    }

    pub fn fetch(&mut self, request: &FetchRequest, version: i16) {
        let outcome = self.client().call_version(request, version);
        self.observe_fetch(outcome, version);
    }

    pub fn observe_fetch(
        &mut self,
        mut outcome: Result<FetchResponse, acklog_protocol::client::Error>,
        version: i16,
    ) {
        let topics = outcome.iter_mut().flat_map(|reply| &mut reply.responses);
        for data in topics.flat_map(|topic| &mut topic.partitions) {
            data.records = data
                .records
                .as_ref()
                .map(|bytes| self.describe_batches(bytes).into());
            // Null and empty both say that no transaction was aborted.
            data.aborted_transactions.get_or_insert_default();
        }
        self.observe::<FetchRequest>(outcome, version);
    }

    pub fn offset(&mut self, time: i64) {
        let request = list_offsets(self, &[(0, time)]);
        self.ask(&request, 7);
    }
}

pub const METADATA_TOPIC: &str = "__cluster_metadata";

pub fn describe_quorum(topic: &str, index: i32) -> DescribeQuorumRequest {
    let partition = describe_quorum_request::PartitionData::default().with_partition_index(index);
    let topic = describe_quorum_request::TopicData::default()
        .with_topic_name(TopicName(text(topic)))
        .with_partitions(vec![partition]);
    DescribeQuorumRequest::default().with_topics(vec![topic])
}
