//! Metadata, and the topics that it creates.

use acklog_protocol::wire::ResponseHeader;
use acklog_replication::metadata::{
    AdminRequest, Config, MAX_PARTITIONS_PER_REQUEST, NewTopic, Placement, Topic, TopicId,
    check_topic_name,
};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{MetadataRequest, MetadataResponse};

use super::cluster::{CLUSTER_OPERATIONS, admin_broker, cluster_id};
use super::partitions::{TOPIC_OPERATIONS, offline_replicas, reachable_leader};
use crate::core::close::Close;
use crate::core::cluster_view::ClusterView;
use crate::core::forward::Outcome;
use crate::core::internal_topics::{self, is_internal};
use crate::core::reply::{distinct, encode, text, wire_id, wire_ids};

/// Older clients do not know LISTENER_NOT_FOUND.
const LISTENER_ERROR_VERSION: i16 = 6;
/// The two versions before this have a field for a topic's id, but may not use it.
const BY_ID_VERSION: i16 = 12;

pub(crate) fn metadata(
    cluster: &ClusterView<'_>,
    header: ResponseHeader,
    request: MetadataRequest,
) -> Result<Outcome, Close> {
    let version = header.version;
    let asked = || request.topics.iter().flatten();
    if version < BY_ID_VERSION && asked().any(|t| t.name.is_none() || !t.topic_id.is_nil()) {
        let refused = asked().map(|topic| {
            MetadataResponseTopic::default()
                .with_error_code(ResponseError::InvalidRequest.code())
                .with_name(Some(topic.name.clone().unwrap_or_default()))
                .with_topic_id(topic.topic_id)
        });
        let response = MetadataResponse::default().with_topics(refused.collect());
        return Outcome::reply(&response, header);
    }
    let describe_asked = |(asked, _)| look_up(cluster, asked, version);
    // An id overrides the name, or one large topic could be asked for under 100,000 names.
    let identity = |topic: &MetadataRequestTopic| {
        let name = topic.name.clone().filter(|_| topic.topic_id.is_nil());
        (name, topic.topic_id)
    };
    // Version 0 has no null list, so there the empty one means all.
    let mut topics: Vec<_> = match request.topics.filter(|t| version > 0 || !t.is_empty()) {
        Some(asked) => (distinct(asked, identity).into_iter())
            .map(describe_asked)
            .collect(),
        None => (cluster.image.topics())
            .map(|topic| describe(cluster, topic, version))
            .collect(),
    };
    if request.include_topic_authorized_operations {
        let unknown_id = ResponseError::UnknownTopicId.code();
        for topic in topics.iter_mut().filter(|it| it.error_code != unknown_id) {
            topic.topic_authorized_operations = TOPIC_OPERATIONS;
        }
    }
    let may_create = request.allow_auto_topic_creation && cluster.settings.auto_create_topics;
    let creation = may_create.then(|| create_missing(cluster, &topics));

    let mut response = MetadataResponse::default()
        .with_brokers(brokers(cluster))
        .with_cluster_id(Some(cluster_id(cluster.image)))
        .with_controller_id(admin_broker(cluster))
        .with_topics(topics);
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = CLUSTER_OPERATIONS;
    }
    let frame = encode(&response, header)?;
    Ok(match creation.flatten() {
        Some(request) => Outcome::ReplyAndForward(frame, request),
        None => Outcome::Reply(frame),
    })
}

fn brokers(cluster: &ClusterView<'_>) -> Vec<MetadataResponseBroker> {
    let listed = cluster.image.brokers().iter().filter_map(|(&id, broker)| {
        let endpoint = cluster.endpoint(id)?;
        let listed = MetadataResponseBroker::default()
            .with_node_id(wire_id(Some(id)))
            .with_host(text(&endpoint.host))
            .with_port(endpoint.port.into())
            .with_rack(broker.registration.rack.as_deref().map(text));
        Some(listed)
    });
    listed.collect()
}

fn look_up(
    cluster: &ClusterView<'_>,
    asked: MetadataRequestTopic,
    version: i16,
) -> MetadataResponseTopic {
    let image = cluster.image;
    let (found, name) = match asked.name {
        _ if !asked.topic_id.is_nil() => {
            let found = image.topic(TopicId(asked.topic_id));
            (found.ok_or(ResponseError::UnknownTopicId), None)
        }
        Some(name) => {
            let missing = || match check_topic_name(&name) {
                Ok(()) => ResponseError::UnknownTopicOrPartition,
                Err(_) => ResponseError::InvalidTopicException,
            };
            (image.topic_named(&name).ok_or_else(missing), Some(name))
        }
        None => (Err(ResponseError::InvalidRequest), Some(Default::default())),
    };
    match found {
        Ok(topic) => describe(cluster, topic, version),
        Err(error) => MetadataResponseTopic::default()
            .with_error_code(error.code())
            .with_topic_id(asked.topic_id)
            .with_is_internal(name.as_ref().is_some_and(|name| is_internal(name)))
            .with_name(name),
    }
}

fn describe(cluster: &ClusterView<'_>, topic: &Topic, version: i16) -> MetadataResponseTopic {
    let partitions = topic.iter().map(|(id, partition)| {
        let leader = reachable_leader(cluster, partition);
        let error = match leader {
            Ok(_) => 0,
            Err(error) if version >= LISTENER_ERROR_VERSION => error.code(),
            Err(_) => ResponseError::LeaderNotAvailable.code(),
        };
        MetadataResponsePartition::default()
            .with_error_code(error)
            .with_partition_index(id.index)
            .with_leader_id(wire_id(leader.ok()))
            .with_leader_epoch(partition.leader_epoch.0)
            .with_replica_nodes(wire_ids(&partition.replicas))
            .with_isr_nodes(wire_ids(&partition.isr))
            .with_offline_replicas(offline_replicas(cluster, partition))
    });
    MetadataResponseTopic::default()
        .with_name(Some(text(&topic.name).into()))
        .with_topic_id(topic.id.0)
        .with_is_internal(is_internal(&topic.name))
        .with_partitions(partitions.collect())
}

/// The reply still says that they are unknown, as Kafka's does, and the client asks again.
fn create_missing(
    cluster: &ClusterView<'_>,
    described: &[MetadataResponseTopic],
) -> Option<AdminRequest> {
    let settings = cluster.settings;
    let unknown = ResponseError::UnknownTopicOrPartition.code();
    let per_request = MAX_PARTITIONS_PER_REQUEST / settings.default_partitions as usize;
    let missing = described.iter().filter(|topic| topic.error_code == unknown);
    let new_topic = |name: &str| {
        if is_internal(name) {
            return internal_topics::new_topic(cluster, name);
        }
        NewTopic {
            name: name.to_owned(),
            placement: Placement::Even {
                partitions: settings.default_partitions,
                replication_factor: settings.default_replication_factor,
            },
            config: Config::new(),
        }
    };
    let topics: Vec<_> = missing
        .filter_map(|topic| Some(new_topic(topic.name.as_ref()?)))
        .take(per_request.max(1))
        .collect();
    (!topics.is_empty()).then_some(AdminRequest::CreateTopics {
        topics,
        validate_only: false,
    })
}
