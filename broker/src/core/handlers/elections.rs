//! ElectLeaders.

use acklog_protocol::wire::ResponseHeader;
use acklog_replication::metadata::{AdminRequest, ElectionType, Image, Partition};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::{ElectLeadersRequest, ElectLeadersResponse, TopicName};

use crate::core::close::Close;
use crate::core::cluster_view::ClusterView;
use crate::core::forward::Outcome;
use crate::core::reply::{Failure, limit_partitions, status, text};

pub(crate) fn elect_leaders(
    cluster: &ClusterView<'_>,
    header: ResponseHeader,
    request: ElectLeadersRequest,
) -> Result<Outcome, Close> {
    let election = match request.election_type {
        0 => Some(ElectionType::Preferred),
        1 => Some(ElectionType::Unclean),
        _ => None,
    };
    let wants_all = request.topic_partitions.is_none();
    let topics: Vec<(TopicName, Vec<i32>)> = match request.topic_partitions {
        Some(named) => named.into_iter().map(|t| (t.topic, t.partitions)).collect(),
        None => election.map_or(Vec::new(), |election| in_need(cluster.image, election)),
    };
    limit_partitions(topics.iter().map(|(_, indexes)| indexes.len()))?;

    // Known topics have short names; an unknown one would be copied for each of its partitions.
    let items = topics.iter().flat_map(|(name, indexes)| {
        let is_known = cluster.image.topic_named(name).is_some();
        indexes.iter().map(move |&index| match election {
            None => Err(Failure::invalid_request("The election type is 0 or 1.")),
            Some(_) if is_known => Ok((name.to_string(), index)),
            Some(_) => Err(Failure::unknown_topic(name)),
        })
    });
    Outcome::forward(
        cluster,
        header,
        request.timeout_ms,
        items.collect(),
        |partitions| AdminRequest::ElectLeaders {
            election: election.expect("nothing passes without a type"),
            partitions,
        },
        move |_, outcomes| {
            let not_needed = ResponseError::ElectionNotNeeded.code();
            let mut statuses = outcomes.iter().map(status);
            let results = topics.into_iter().map(|(name, indexes)| {
                let partitions = (indexes.into_iter().zip(&mut statuses))
                    .filter(|(_, (code, _))| !(wants_all && *code == not_needed))
                    .map(|(index, (code, message))| {
                        PartitionResult::default()
                            .with_partition_id(index)
                            .with_error_code(code)
                            .with_error_message(message)
                    });
                ReplicaElectionResult::default()
                    .with_topic(name)
                    .with_partition_result(partitions.collect())
            });
            let error = election.map_or(ResponseError::InvalidRequest.code(), |_| 0);
            ElectLeadersResponse::default()
                .with_error_code(error)
                .with_replica_election_results(results.collect())
        },
    )
}

/// Every topic, with those of its partitions that such an election could change.
fn in_need(image: &Image, election: ElectionType) -> Vec<(TopicName, Vec<i32>)> {
    let needs_it = |partition: &Partition| match election {
        ElectionType::Preferred => partition.leader.as_ref() != partition.replicas.first(),
        ElectionType::Unclean => partition.leader.is_none(),
    };
    let topics = image.topics().map(|topic| {
        let needy = topic.iter().filter(|(_, partition)| needs_it(partition));
        let indexes = needy.map(|(id, _)| id.index).collect();
        (text(&topic.name).into(), indexes)
    });
    topics.collect()
}
