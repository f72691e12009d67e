//! The topic that holds groups and their offsets, and FindCoordinator, which maps a group to it.

use acklog_protocol::wire::ResponseHeader;
use acklog_replication::metadata::{
    AdminRequest, BrokerId, Config, Endpoint, Image, NewTopic, Placement,
};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};

use super::reply::{Failure, status, wire_id};
use super::{Close, Context, Outcome, text};

pub(crate) const NAME: &str = "__consumer_offsets";

const PREFERRED_REPLICATION_FACTOR: usize = 3;
/// Short, because the connection's later requests wait too. A client that is refused asks again.
const CREATION_TIMEOUT_MS: i32 = 200;
/// From here on a request has a list of keys.
const BATCHED_VERSION: i16 = 4;
const GROUP_KEY: i8 = 0;
const TRANSACTION_KEY: i8 = 1;

pub(crate) fn is_internal(topic: &str) -> bool {
    topic == NAME
}

/// The partition whose leader coordinates a group, by Kafka's rule. `None` until the topic exists.
pub(crate) fn partition_for(image: &Image, group: &str) -> Option<i32> {
    let partitions = image.topic_named(NAME)?.partitions.len() as i32;
    let step = |hash: i32, unit: u16| hash.wrapping_mul(31).wrapping_add(unit.into());
    let java_hash = group.encode_utf16().fold(0, step);
    java_hash.checked_abs().unwrap_or(0).checked_rem(partitions)
}

/// The settings that the coordinator relies on. It trims the topic itself, after snapshots.
pub(super) fn fixed_config(context: &Context<'_>) -> Config {
    let segment_bytes = context.settings.groups.topic_segment_bytes.to_string();
    let pairs = [
        ("retention.ms", "-1"),
        ("retention.bytes", "-1"),
        ("segment.bytes", &segment_bytes),
        ("max.message.bytes", &segment_bytes),
    ];
    (pairs.map(|(name, value)| (name.to_owned(), value.to_owned()))).into()
}

pub(super) fn new_topic(context: &Context<'_>) -> NewTopic {
    let settings = &context.settings.groups;
    let fitting = (context.image.brokers().len()).clamp(1, PREFERRED_REPLICATION_FACTOR) as i16;
    NewTopic {
        name: NAME.to_owned(),
        placement: Placement::Even {
            partitions: settings.topic_partitions,
            replication_factor: settings.topic_replication_factor.unwrap_or(fitting),
        },
        config: fixed_config(context),
    }
}

pub(super) fn find_coordinator(
    context: &Context<'_>,
    header: ResponseHeader,
    request: FindCoordinatorRequest,
) -> Result<Outcome, Close> {
    if request.key_type != GROUP_KEY || context.image.topic_named(NAME).is_some() {
        return Outcome::reply(&respond(context, header, request, None), header);
    }
    // Waiting for the topic spares the first consumer a back-off of seconds in some clients.
    Outcome::forward(
        context,
        header,
        CREATION_TIMEOUT_MS,
        vec![Ok(new_topic(context))],
        |topics| AdminRequest::CreateTopics {
            topics,
            validate_only: false,
        },
        move |context, mut outcomes| {
            let failure = outcomes.pop().and_then(Result::err);
            let passes = [
                ResponseError::TopicAlreadyExists,
                ResponseError::RequestTimedOut,
            ];
            let failure = failure.filter(|failure| !passes.contains(&failure.error));
            let cause = failure.map(|f| format!("Cannot create {NAME}: {}", f.message));
            if let Some(cause) = &cause {
                tracing::warn!("consumer groups are unavailable. {cause}");
            }
            respond(context, header, request, cause.as_deref())
        },
    )
}

fn respond(
    context: &Context<'_>,
    header: ResponseHeader,
    request: FindCoordinatorRequest,
    why_no_topic: Option<&str>,
) -> FindCoordinatorResponse {
    let answer = |key: kafka_protocol::protocol::StrBytes| {
        let found = match request.key_type {
            GROUP_KEY => coordinator_of(context, &key, why_no_topic),
            other => Err(unsupported(other)),
        };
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
    context: &Context<'a>,
    group: &str,
    why_no_topic: Option<&str>,
) -> Result<(BrokerId, &'a Endpoint), Failure> {
    let image = context.image;
    let unavailable = |why: String| Failure::new(ResponseError::CoordinatorNotAvailable, why);
    let index = partition_for(image, group).ok_or_else(|| {
        unavailable(
            why_no_topic
                .unwrap_or("Try again: its topic is being created.")
                .to_owned(),
        )
    })?;
    let partition = image.topic_named(NAME).and_then(|t| t.partition(index));
    let leader = partition.and_then(|partition| partition.leader);
    leader
        .and_then(|id| Some((id, context.endpoint(id)?)))
        .ok_or_else(|| unavailable(format!("{NAME}-{index} has no leader.")))
}

/// CLUSTER_AUTHORIZATION_FAILED is the one code on which both the Java client and librdkafka give
/// up at once and show the message. On others they retry until they time out, or drop the text.
fn unsupported(key_type: i8) -> Failure {
    match key_type {
        TRANSACTION_KEY => Failure::new(
            ResponseError::ClusterAuthorizationFailed,
            "acklog does not support transactions. Remove transactional.id; \
             enable.idempotence=true works without it.",
        ),
        _ => Failure::invalid_request("acklog coordinates only classic consumer groups."),
    }
}
