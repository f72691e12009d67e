//! FindCoordinator, which maps a group or a transactional id to the leader of its partition.

use std::collections::BTreeSet;

use acklog_protocol::wire::ResponseHeader;
use acklog_replication::metadata::{AdminRequest, BrokerId, Endpoint, FeatureLevel};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};

use crate::core::close::Close;
use crate::core::cluster_view::ClusterView;
use crate::core::forward::Outcome;
use crate::core::internal_topics::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC, new_topic, partition_for};
use crate::core::reply::{Failure, status, text, wire_id};

/// Short, because the connection's later requests wait too. A client that is refused asks again.
const CREATION_TIMEOUT_MS: i32 = 200;
/// From here on a request has a list of keys.
const BATCHED_VERSION: i16 = 4;
const GROUP_KEY: i8 = 0;
const TRANSACTION_KEY: i8 = 1;

pub(crate) fn find_coordinator(
    cluster: &ClusterView<'_>,
    header: ResponseHeader,
    request: FindCoordinatorRequest,
) -> Result<Outcome, Close> {
    // A transaction may name a group before anybody has looked for that group's coordinator.
    let needed =
        topic_for(cluster, request.key_type).map(|topic| BTreeSet::from([topic, OFFSETS_TOPIC]));
    let missing = needed
        .into_iter()
        .flatten()
        .filter(|name| cluster.image.topic_named(name).is_none());
    let missing: Vec<&str> = missing.collect();
    if missing.is_empty() {
        return Outcome::reply(&respond(cluster, header, request, None), header);
    }
    // Waiting for the topic spares the first consumer a back-off of seconds in some clients.
    Outcome::forward(
        cluster,
        header,
        CREATION_TIMEOUT_MS,
        missing
            .iter()
            .map(|name| Ok(new_topic(cluster, name)))
            .collect(),
        |topics| AdminRequest::CreateTopics {
            topics,
            validate_only: false,
        },
        move |cluster, outcomes| {
            let passes = [
                ResponseError::TopicAlreadyExists,
                ResponseError::RequestTimedOut,
            ];
            let cause = missing
                .iter()
                .zip(outcomes)
                .rev()
                .find_map(|(name, outcome)| {
                    let failure = outcome.err().filter(|it| !passes.contains(&it.error))?;
                    Some(format!("Cannot create {name}: {}", failure.message))
                });
            if let Some(cause) = &cause {
                tracing::warn!("there is no coordinator. {cause}");
            }
            respond(cluster, header, request, cause.as_deref())
        },
    )
}

fn respond(
    cluster: &ClusterView<'_>,
    header: ResponseHeader,
    request: FindCoordinatorRequest,
    why_no_topic: Option<&str>,
) -> FindCoordinatorResponse {
    let answer = |key: kafka_protocol::protocol::StrBytes| {
        let found = topic_for(cluster, request.key_type)
            .and_then(|topic| coordinator_of(cluster, topic, &key, why_no_topic));
        let (code, message) = status(&found);
        let found = found.ok();
        Coordinator::default()
            .with_key(key)
            .with_error_code(code)
            .with_error_message(message)
            .with_node_id(wire_id(found.map(|(id, _)| id)))
            .with_host(text(found.map_or("", |(_, at)| &at.host)))
            .with_port(found.map_or(-1, |(_, at)| at.port.into()))
    };
    let response = FindCoordinatorResponse::default();
    if header.version >= BATCHED_VERSION {
        let keys = request.coordinator_keys.into_iter();
        return response.with_coordinators(keys.map(answer).collect());
    }
    let only = answer(request.key);
    response
        .with_error_code(only.error_code)
        .with_error_message(only.error_message)
        .with_node_id(only.node_id)
        .with_host(only.host)
        .with_port(only.port)
}

fn coordinator_of<'a>(
    cluster: &ClusterView<'a>,
    topic: &str,
    key: &str,
    why_no_topic: Option<&str>,
) -> Result<(BrokerId, &'a Endpoint), Failure> {
    let image = cluster.image;
    let unavailable = |why: String| Failure::new(ResponseError::CoordinatorNotAvailable, why);
    let index = partition_for(image, topic, key).ok_or_else(|| {
        unavailable(
            why_no_topic
                .unwrap_or("Try again: its topic is being created.")
                .to_owned(),
        )
    })?;
    let partition = image.topic_named(topic).and_then(|t| t.partition(index));
    let leader = partition.and_then(|partition| partition.leader);
    leader
        .and_then(|id| Some((id, cluster.endpoint(id)?)))
        .ok_or_else(|| unavailable(format!("{topic}-{index} has no leader.")))
}

fn topic_for(cluster: &ClusterView<'_>, key_type: i8) -> Result<&'static str, Failure> {
    match key_type {
        GROUP_KEY => Ok(OFFSETS_TOPIC),
        // This is the one code on which both the Java client and librdkafka give up at once and
        // show the message. On others they retry until they time out, or drop the text.
        TRANSACTION_KEY => (cluster
            .image
            .require_level(FeatureLevel::V2, "transactional.id"))
        .map(|()| TRANSACTIONS_TOPIC)
        .map_err(|refusal| {
            Failure::new(ResponseError::ClusterAuthorizationFailed, refusal.message)
        }),
        _ => Err(Failure::invalid_request(
            "acklog coordinates only consumer groups and transactions.",
        )),
    }
}
