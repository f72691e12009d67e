//! Finding the leaders of a topic's partitions.

use acklog_replication::metadata::PartitionId;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{MetadataRequest, MetadataResponse};

use super::connection::topic_name;
use crate::ids::Host;

pub const VERSION: i16 = 9;

/// The topic that a client works on, and the brokers that it may ask about it.
#[derive(Clone, Debug)]
pub struct Target {
    pub topic: String,
    /// All of them, in order.
    pub partitions: Vec<PartitionId>,
    pub brokers: std::ops::Range<Host>,
    pub has_racks: bool,
}

impl Target {
    pub fn metadata_request(&self) -> MetadataRequest {
        let topic = MetadataRequestTopic::default().with_name(Some(topic_name(&self.topic)));
        MetadataRequest::default()
            .with_topics(Some(vec![topic]))
            .with_allow_auto_topic_creation(false)
    }
}

/// The index, leader epoch and leader of each partition that has one.
pub fn leaders(response: &MetadataResponse) -> impl Iterator<Item = (usize, i32, Host)> {
    let partitions = response.topics.iter().flat_map(|topic| &topic.partitions);
    partitions.filter_map(|partition| {
        let leader = Host::try_from(partition.leader_id.0).ok()?;
        Some((
            partition.partition_index as usize,
            partition.leader_epoch,
            leader,
        ))
    })
}
