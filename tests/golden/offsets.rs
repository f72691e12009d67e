//! The offsets of the golden clusters' groups.

use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetFetchRequest, TopicName};
use serde_json::Value;

use crate::common::wait_for;
use crate::content::{self, GROUPS, ORDERS};
use crate::nodes::{Nodes, run};

const TOPIC: &str = "__consumer_offsets";

pub fn commit(nodes: &Nodes, group: i64, number: i64) {
    let (offset, metadata) = content::commit(group, number);
    let partition = OffsetCommitRequestPartition::default()
        .with_committed_offset(offset)
        .with_committed_metadata(Some(metadata.into()));
    let topic = OffsetCommitRequestTopic::default()
        .with_name(TopicName(ORDERS.into()))
        .with_partitions(vec![partition]);
    let request = OffsetCommitRequest::default()
        .with_group_id(content::group(group))
        .with_topics(vec![topic]);
    nodes.ask_until(&request, 8, |it| it.topics[0].partitions[0].error_code == 0);
}

/// Each group's last commit is the one of this number.
pub fn check(nodes: &Nodes, number: i64) {
    for group in 0..GROUPS {
        let request = OffsetFetchRequest::default()
            .with_group_id(content::group(group))
            .with_topics(None);
        let reply = nodes.ask_until(&request, 7, |reply| reply.error_code == 0);
        let partition = &reply.topics[0].partitions[0];
        assert_eq!(reply.topics[0].name.as_str(), ORDERS);
        let (offset, metadata) = content::commit(group, number);
        assert_eq!(partition.committed_offset, offset);
        assert_eq!(partition.metadata, Some(metadata.into()));
    }
}

/// Until the topic is compacted, and only records with a key are left.
pub fn wait_until_migrated(nodes: &Nodes) {
    let mut cluster = nodes.connect();
    wait_for("the offsets topic to be compacted", || {
        let settings = cluster.topic_settings(TOPIC).unwrap();
        settings["cleanup.policy"].value.as_deref() == Some("compact")
    });
    wait_for("the records without a key to go", || {
        let text = run(nodes.tool("consume", TOPIC).args(["--exit", "--json"]));
        let has_key = |line| !serde_json::from_str::<Value>(line).unwrap()["key"].is_null();
        text.lines().count() >= GROUPS as usize && text.lines().all(has_key)
    });
}
