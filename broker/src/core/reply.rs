//! What every reply is made with.

use std::collections::BTreeMap;

use acklog_protocol::guard;
use acklog_protocol::wire::ResponseHeader;
use acklog_replication::config::{ConfigError, excerpt};
use acklog_replication::metadata::{BrokerId, MAX_PARTITIONS_PER_CLUSTER, Refusal, RefusalKind};
use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages;
use kafka_protocol::protocol::{Encodable, StrBytes};

use super::close::Close;

/// Why one item of a request failed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Failure {
    pub(crate) error: ResponseError,
    pub(crate) message: String,
}

impl Failure {
    pub(crate) fn new(error: ResponseError, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { error, message }
    }

    pub(crate) fn invalid_request(message: impl Into<String>) -> Self {
        Self::new(ResponseError::InvalidRequest, message)
    }

    pub(crate) fn unknown_topic(name: &str) -> Self {
        let message = format!("There is no topic {:?}.", excerpt(name));
        Self::new(ResponseError::UnknownTopicOrPartition, message)
    }

    pub(crate) fn repeated(name: &str) -> Self {
        Self::invalid_request(format!("The request names {:?} twice.", excerpt(name)))
    }
}

impl From<ConfigError> for Failure {
    fn from(error: ConfigError) -> Self {
        Self::new(ResponseError::InvalidConfig, error.to_string())
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        use {RefusalKind as Kind, ResponseError as Error};
        let error = match refusal.kind {
            Kind::RequestTimedOut => Error::RequestTimedOut,
            Kind::InvalidRequest => Error::InvalidRequest,
            Kind::InvalidTopic => Error::InvalidTopicException,
            Kind::TopicAlreadyExists => Error::TopicAlreadyExists,
            Kind::UnknownTopicOrPartition => Error::UnknownTopicOrPartition,
            Kind::UnknownTopicId => Error::UnknownTopicId,
            Kind::InvalidPartitions => Error::InvalidPartitions,
            Kind::InvalidReplicationFactor => Error::InvalidReplicationFactor,
            Kind::InvalidReplicaAssignment => Error::InvalidReplicaAssignment,
            Kind::PolicyViolation => Error::PolicyViolation,
            Kind::InvalidConfig => Error::InvalidConfig,
            Kind::ElectionNotNeeded => Error::ElectionNotNeeded,
            Kind::PreferredLeaderNotAvailable => Error::PreferredLeaderNotAvailable,
            Kind::EligibleLeadersNotAvailable => Error::EligibleLeadersNotAvailable,
            Kind::NoReassignmentInProgress => Error::NoReassignmentInProgress,
            Kind::BrokerIdNotRegistered => Error::BrokerIdNotRegistered,
        };
        Self::new(error, refusal.message)
    }
}

/// An item's `error_code` and `error_message`.
pub(crate) fn status<T>(outcome: &Result<T, Failure>) -> (i16, Option<StrBytes>) {
    match outcome {
        Ok(_) => (0, None),
        Err(failure) => (failure.error.code(), Some(text(&failure.message))),
    }
}

/// A whole reply frame.
pub(crate) fn encode(response: &impl Encodable, header: ResponseHeader) -> Result<Bytes, Close> {
    Ok(guard::encode_response(response, header)?)
}

pub(crate) fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

pub(crate) fn wire_id(id: Option<BrokerId>) -> messages::BrokerId {
    messages::BrokerId(id.map_or(-1, |id| id.0))
}

pub(crate) fn wire_ids<'a>(ids: impl IntoIterator<Item = &'a BrokerId>) -> Vec<messages::BrokerId> {
    ids.into_iter().map(|&id| wire_id(Some(id))).collect()
}

/// The first item with each key, in order, and whether others had that key too. Answering each
/// once keeps a small request from drawing a huge reply.
pub(crate) fn distinct<T, K: Ord>(items: Vec<T>, key: impl Fn(&T) -> K) -> Vec<(T, bool)> {
    let mut places = BTreeMap::new();
    let mut firsts: Vec<(T, bool)> = Vec::new();
    for item in items {
        let place = *places.entry(key(&item)).or_insert(firsts.len());
        match firsts.get_mut(place) {
            Some((_, repeated)) => *repeated = true,
            None => firsts.push((item, false)),
        }
    }
    firsts
}

/// Refuses the items of a request past the first `limit`, where serving each is costly.
pub(crate) fn within_limit(place: usize, limit: usize, what: &str) -> Result<(), Failure> {
    let why = || format!("Name at most {limit} {what} in one request.");
    (place < limit)
        .then_some(())
        .ok_or_else(|| Failure::invalid_request(why()))
}

/// A partition number takes four bytes in a request and many times that in the reply.
pub(crate) fn limit_partitions(counts: impl Iterator<Item = usize>) -> Result<(), Close> {
    let limit = MAX_PARTITIONS_PER_CLUSTER;
    if counts.sum::<usize>() > limit {
        let what = "partitions";
        return Err(Close::TooMany { what, limit });
    }
    Ok(())
}
