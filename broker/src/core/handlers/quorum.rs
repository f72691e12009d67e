//! DescribeQuorum. Revisions of the metadata stand for the offsets of Kafka's metadata log.

use std::time::Duration;

use acklog_engine::Timestamp;
use acklog_replication::metadata::{
    AdminRequest, FeatureLevel, NodeProgress, QuorumStatus, VoterId,
};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_quorum_response::{
    Listener, Node, PartitionData, ReplicaState, TopicData,
};
use kafka_protocol::messages::{DescribeQuorumRequest, DescribeQuorumResponse};

use crate::core::close::Close;
use crate::core::cluster_view::ClusterView;
use crate::core::context::RequestContext;
use crate::core::forward::{NO_TIMEOUT, Outcome};
use crate::core::partitions::UNKNOWN;
use crate::core::reply::{Failure, encode, status, text};
use crate::core::state::{LoopState, Response};

/// Clients name the quorum as partition 0 of this.
const METADATA_TOPIC: &str = "__cluster_metadata";
const FIRST_VERSION_WITH_NODES: i16 = 2;

pub(crate) fn describe_quorum(
    state: &mut LoopState,
    context: &RequestContext,
    request: DescribeQuorumRequest,
) -> Result<Response, Close> {
    let names_the_quorum = matches!(&request.topics[..], [topic]
        if topic.topic_name.as_str() == METADATA_TOPIC
            && matches!(&topic.partitions[..], [it] if it.partition_index == 0));
    if !names_the_quorum {
        return encode(&unknown_partitions(request), context.header).map(Response::Now);
    }
    let (cluster, now) = (state.cluster(context), state.now.wall);
    let level = (cluster.image).require_level(FeatureLevel::V2, "Describing the quorum");
    let outcome = Outcome::forward(
        &cluster,
        context.header,
        NO_TIMEOUT,
        vec![level.map_err(Failure::from)],
        |_| AdminRequest::DescribeQuorum,
        move |cluster, mut outcomes| {
            let outcome = outcomes.remove(0);
            let (code, message) = status(&outcome);
            let response = match outcome.ok().and_then(|done| done.quorum) {
                Some(quorum) => describe(cluster, &quorum, now),
                None => DescribeQuorumResponse::default(),
            };
            response.with_error_code(code).with_error_message(message)
        },
    )?;
    Ok(state.carry_out(context, outcome, 0))
}

fn describe(
    cluster: &ClusterView<'_>,
    quorum: &QuorumStatus,
    now: Timestamp,
) -> DescribeQuorumResponse {
    let replica = |id: i32, progress: Option<&NodeProgress>| {
        let time = |age: Option<Duration>| age.map_or(UNKNOWN, |it| now.0 - it.as_millis() as i64);
        ReplicaState::default()
            .with_replica_id(id.into())
            .with_log_end_offset(progress.map_or(UNKNOWN, |it| it.revision.0 as i64))
            .with_last_fetch_timestamp(time(progress.map(|it| it.since_heard)))
            .with_last_caught_up_timestamp(time(progress.and_then(|it| it.since_caught_up)))
    };
    let voters = (quorum.voters.iter()).map(|(id, it)| replica(id.0, it.as_ref()));
    // As in Kafka, a node with both roles is listed once.
    let observers = (quorum.brokers.iter())
        .filter(|(id, _)| !quorum.voters.contains_key(&VoterId(id.0)))
        .map(|(id, it)| replica(id.0, Some(it)));
    let partition = PartitionData::default()
        .with_leader_id(quorum.leader.0.into())
        .with_leader_epoch(quorum.term.try_into().unwrap_or(i32::MAX))
        .with_high_watermark(quorum.revision.0 as i64)
        .with_current_voters(voters.collect())
        .with_observers(observers.collect());
    let topic = TopicData::default()
        .with_topic_name(text(METADATA_TOPIC).into())
        .with_partitions(vec![partition]);
    let mut response = DescribeQuorumResponse::default().with_topics(vec![topic]);
    if cluster.context.header.version >= FIRST_VERSION_WITH_NODES {
        response.nodes = (quorum.voters.keys().filter_map(|&id| node(cluster, id))).collect();
    }
    response
}

/// `None` on a broker that knows the voters only as bootstrap servers, without their ids.
fn node(cluster: &ClusterView<'_>, id: VoterId) -> Option<Node> {
    let address = cluster.settings.network.voters.get(&id)?;
    let listener = Listener::default()
        .with_name(text(&cluster.settings.controller_listener_name))
        .with_host(text(&address.host))
        .with_port(address.port);
    Some((Node::default().with_node_id(id.0.into())).with_listeners(vec![listener]))
}

fn unknown_partitions(request: DescribeQuorumRequest) -> DescribeQuorumResponse {
    let unknown = PartitionData::default()
        .with_error_code(ResponseError::UnknownTopicOrPartition.code())
        .with_error_message(Some(text("The only quorum is __cluster_metadata-0.")));
    let topics = request.topics.into_iter().map(|topic| {
        let indexes = topic.partitions.iter().map(|it| it.partition_index);
        let partitions = indexes.map(|index| unknown.clone().with_partition_index(index));
        (TopicData::default().with_partitions(partitions.collect()))
            .with_topic_name(topic.topic_name)
    });
    DescribeQuorumResponse::default().with_topics(topics.collect())
}
