//! AlterPartitionReassignments and ListPartitionReassignments.

use std::collections::BTreeSet;

use acklog_protocol::wire::ResponseHeader;
use acklog_replication::metadata::{
    AdminRequest, BrokerId, MAX_PARTITIONS_PER_REQUEST, Move, Partition,
};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use kafka_protocol::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse,
    ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse,
};

use crate::core::close::Close;
use crate::core::cluster_view::ClusterView;
use crate::core::forward::Outcome;
use crate::core::reply::{Failure, limit_partitions, status, text, wire_ids};

pub(crate) fn alter_reassignments(
    cluster: &ClusterView<'_>,
    header: ResponseHeader,
    request: AlterPartitionReassignmentsRequest,
) -> Result<Outcome, Close> {
    let may_change_factor = request.allow_replication_factor_change;
    let response = AlterPartitionReassignmentsResponse::default()
        .with_allow_replication_factor_change(may_change_factor)
        .with_error_message(None);
    let counts = request.topics.iter().map(|topic| topic.partitions.len());
    if counts.sum::<usize>() > MAX_PARTITIONS_PER_REQUEST {
        let why = format!("One request may move at most {MAX_PARTITIONS_PER_REQUEST} partitions.");
        let response = response
            .with_error_code(ResponseError::PolicyViolation.code())
            .with_error_message(Some(why.into()));
        return Outcome::reply(&response, header);
    }

    // Known topics have short names; an unknown one would be copied for each of its partitions.
    let items = request.topics.iter().flat_map(|topic| {
        let is_known = cluster.image.topic_named(&topic.name).is_some();
        topic
            .partitions
            .iter()
            .map(move |partition| match is_known {
                false => Err(Failure::unknown_topic(&topic.name)),
                true => Ok(Move {
                    topic: topic.name.to_string(),
                    index: partition.partition_index,
                    replicas: (partition.replicas.as_ref())
                        .map(|ids| ids.iter().map(|id| BrokerId(id.0)).collect()),
                }),
            })
    });
    let items = items.collect();
    Outcome::forward(
        cluster,
        header,
        request.timeout_ms,
        items,
        |moves| AdminRequest::Reassign {
            moves,
            may_change_factor,
        },
        move |_, outcomes| {
            let mut statuses = outcomes.iter().map(status);
            let results = request.topics.into_iter().map(|topic| {
                let answered = topic.partitions.iter().zip(&mut statuses);
                let partitions = answered.map(|(partition, (code, message))| {
                    ReassignablePartitionResponse::default()
                        .with_partition_index(partition.partition_index)
                        .with_error_code(code)
                        .with_error_message(message)
                });
                ReassignableTopicResponse::default()
                    .with_name(topic.name)
                    .with_partitions(partitions.collect())
            });
            response.with_responses(results.collect())
        },
    )
}

pub(crate) fn list_reassignments(
    cluster: &ClusterView<'_>,
    header: ResponseHeader,
    request: ListPartitionReassignmentsRequest,
) -> Result<Outcome, Close> {
    let named = || request.topics.iter().flatten();
    limit_partitions(named().map(|topic| topic.partition_indexes.len()))?;
    let wanted: BTreeSet<(&str, i32)> = named()
        .flat_map(|t| t.partition_indexes.iter().map(|&i| (t.name.as_str(), i)))
        .collect();
    let topics = cluster.image.topics().filter_map(|topic| {
        let partitions: Vec<_> = (topic.iter())
            .filter(|(id, _)| request.topics.is_none() || wanted.contains(&(&topic.name, id.index)))
            .filter_map(|(id, partition)| describe(id.index, partition))
            .collect();
        (!partitions.is_empty()).then(|| {
            OngoingTopicReassignment::default()
                .with_name(text(&topic.name).into())
                .with_partitions(partitions)
        })
    });
    let response = ListPartitionReassignmentsResponse::default()
        .with_error_message(None)
        .with_topics(topics.collect());
    Outcome::reply(&response, header)
}

fn describe(index: i32, partition: &Partition) -> Option<OngoingPartitionReassignment> {
    let moving = partition.reassignment.as_ref()?;
    let outside =
        |list: &[BrokerId]| wire_ids(partition.replicas.iter().filter(|id| !list.contains(id)));
    let described = OngoingPartitionReassignment::default()
        .with_partition_index(index)
        .with_replicas(wire_ids(&partition.replicas))
        .with_adding_replicas(outside(&moving.original))
        .with_removing_replicas(outside(&moving.target));
    Some(described)
}
