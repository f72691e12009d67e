//! DescribeTopicPartitions, which shows the ELR.

use std::collections::BTreeSet;

use acklog_protocol::wire::ResponseHeader;
use acklog_replication::metadata::{BrokerId, Partition, check_topic_name};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponsePartition as DescribedPartition,
    DescribeTopicPartitionsResponseTopic as DescribedTopic,
};
use kafka_protocol::messages::{
    self, DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse,
};

use crate::core::close::Close;
use crate::core::cluster_view::ClusterView;
use crate::core::forward::Outcome;
use crate::core::internal_topics::is_internal;
use crate::core::reply::{text, wire_id, wire_ids};

/// Kafka's bits for all that can be done to a topic. The rights narrow them.
pub(crate) const TOPIC_OPERATIONS: i32 = 0b1101_1111_1000;

/// Kafka's default page size.
const MAX_PARTITIONS_PER_PAGE: i32 = 2_000;

pub(crate) fn describe_topic_partitions(
    cluster: &ClusterView<'_>,
    header: ResponseHeader,
    request: DescribeTopicPartitionsRequest,
) -> Result<Outcome, Close> {
    let mut names: BTreeSet<&str> = request.topics.iter().map(|t| t.name.as_str()).collect();
    let cursor = request.cursor.as_ref();
    let (first_topic, first_index) =
        cursor.map_or(("", 0), |at| (at.topic_name.as_str(), at.partition_index));
    let cursor_is_astray = cursor.is_some() && !names.is_empty() && !names.contains(first_topic);
    let entry = |name: &str, error: Option<ResponseError>| {
        DescribedTopic::default()
            .with_name(Some(text(name).into()))
            .with_is_internal(is_internal(name))
            .with_error_code(error.map_or(0, |error| error.code()))
    };

    let mut response = DescribeTopicPartitionsResponse::default();
    if cursor_is_astray || first_index < 0 {
        let refuse = |name| entry(name, Some(ResponseError::InvalidRequest));
        response.topics = names.into_iter().map(refuse).collect();
        return Outcome::reply(&response, header);
    }
    if names.is_empty() {
        names.extend(cluster.image.topics().map(|topic| topic.name.as_str()));
    }
    let mut room = (request.response_partition_limit).clamp(1, MAX_PARTITIONS_PER_PAGE) as usize;
    for &name in names.range(first_topic..) {
        let Some(topic) = cluster.image.topic_named(name) else {
            let error = match check_topic_name(name) {
                Ok(()) => ResponseError::UnknownTopicOrPartition,
                Err(_) => ResponseError::InvalidTopicException,
            };
            let missing = entry(name, Some(error));
            (response.topics).push(missing.with_topic_authorized_operations(TOPIC_OPERATIONS));
            continue;
        };
        let skipped = if name == first_topic { first_index } else { 0 };
        let mut rest = topic.iter().skip(skipped as usize);
        if room > 0 {
            let page = rest.by_ref().take(room);
            let page: Vec<_> = page.map(|(id, p)| describe(cluster, id.index, p)).collect();
            room -= page.len();
            let described = entry(name, None)
                .with_topic_id(topic.id.0)
                .with_topic_authorized_operations(TOPIC_OPERATIONS)
                .with_partitions(page);
            response.topics.push(described);
        }
        if let Some((next, _)) = rest.next() {
            let cursor = Cursor::default().with_topic_name(text(name).into());
            response.next_cursor = Some(cursor.with_partition_index(next.index));
            break;
        }
    }
    Outcome::reply(&response, header)
}

/// The leader, or why this client cannot be sent to one.
pub(crate) fn reachable_leader(
    cluster: &ClusterView<'_>,
    partition: &Partition,
) -> Result<BrokerId, ResponseError> {
    match partition.leader {
        Some(id) if cluster.endpoint(id).is_some() => Ok(id),
        Some(id) if cluster.image.is_live(id) => Err(ResponseError::ListenerNotFound),
        _ => Err(ResponseError::LeaderNotAvailable),
    }
}

pub(crate) fn offline_replicas(
    cluster: &ClusterView<'_>,
    partition: &Partition,
) -> Vec<messages::BrokerId> {
    let is_offline = |id: &&_| cluster.endpoint(**id).is_none() || partition.faulty.contains(id);
    wire_ids(partition.replicas.iter().filter(is_offline))
}

fn describe(cluster: &ClusterView<'_>, index: i32, partition: &Partition) -> DescribedPartition {
    DescribedPartition::default()
        .with_partition_index(index)
        .with_leader_id(wire_id(reachable_leader(cluster, partition).ok()))
        .with_leader_epoch(partition.leader_epoch.0)
        .with_replica_nodes(wire_ids(&partition.replicas))
        .with_isr_nodes(wire_ids(&partition.isr))
        .with_eligible_leader_replicas(Some(wire_ids(&partition.elr)))
        .with_last_known_elr(Some(wire_ids(&partition.last_known_leader)))
        .with_offline_replicas(offline_replicas(cluster, partition))
}
