//! The settings of the group and transaction coordinators.

use std::time::Duration;

use super::error::SettingsError;
use super::given::ExplicitSettings;

pub(crate) const OFFSETS_TOPIC: &str = "__consumer_offsets";
pub(crate) const TRANSACTIONS_TOPIC: &str = "__transaction_state";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct GroupSettings {
    pub initial_rebalance_delay: Duration,
    pub min_session_timeout: Duration,
    pub max_session_timeout: Duration,
    pub consumer_session_timeout: Duration,
    pub consumer_heartbeat_interval: Duration,
    pub max_members: usize,
    pub max_groups: usize,
    pub max_state_bytes: usize,
    pub max_offset_metadata_bytes: usize,
    pub commit_timeout: Duration,
    pub offsets_retention: Duration,
    pub retention_check_interval: Duration,
    pub topic: InternalTopicSettings,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct TransactionSettings {
    pub max_timeout: Duration,
    pub id_expiration: Duration,
    /// Of a new transactional id. It is 0 except in a simulation.
    pub first_epoch: i16,
    pub topic: InternalTopicSettings,
}

/// How a coordinator's topic is created.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct InternalTopicSettings {
    pub name: &'static str,
    pub partitions: i32,
    pub replication_factor: Option<i16>,
    pub min_isr: Option<usize>,
    pub segment_bytes: usize,
}

impl GroupSettings {
    pub(super) fn read(given: &ExplicitSettings) -> Result<Self, SettingsError> {
        let settings = Self {
            initial_rebalance_delay: given.millis("group.initial.rebalance.delay.ms"),
            min_session_timeout: given.millis("group.min.session.timeout.ms"),
            max_session_timeout: given.millis("group.max.session.timeout.ms"),
            consumer_session_timeout: given.millis("group.consumer.session.timeout.ms"),
            consumer_heartbeat_interval: given.millis("group.consumer.heartbeat.interval.ms"),
            max_members: given.get("group.max.size"),
            max_groups: given.get("group.max.count"),
            max_state_bytes: given.get("group.state.max.bytes"),
            max_offset_metadata_bytes: given.get("offset.metadata.max.bytes"),
            commit_timeout: given.millis("offsets.commit.timeout.ms"),
            offsets_retention: Duration::from_mins(given.get("offsets.retention.minutes")),
            retention_check_interval: given.millis("offsets.retention.check.interval.ms"),
            topic: InternalTopicSettings {
                name: OFFSETS_TOPIC,
                partitions: given.get("offsets.topic.num.partitions"),
                replication_factor: given.optional("offsets.topic.replication.factor"),
                min_isr: None,
                segment_bytes: given.get("offsets.topic.segment.bytes"),
            },
        };
        let conflict = if settings.min_session_timeout > settings.max_session_timeout {
            "group.min.session.timeout.ms is above group.max.session.timeout.ms, \
             so no consumer could join; lower it"
        } else if settings.consumer_heartbeat_interval >= settings.consumer_session_timeout {
            "group.consumer.heartbeat.interval.ms is not below group.consumer.session.timeout.ms, \
             so no consumer could stay; lower it"
        } else {
            return Ok(settings);
        };
        Err(SettingsError::Conflict(conflict.to_owned()))
    }
}

impl TransactionSettings {
    pub(super) fn read(given: &ExplicitSettings) -> Self {
        Self {
            max_timeout: given.millis("transaction.max.timeout.ms"),
            id_expiration: given.millis("transactional.id.expiration.ms"),
            first_epoch: 0,
            topic: InternalTopicSettings {
                name: TRANSACTIONS_TOPIC,
                partitions: given.get("transaction.state.log.num.partitions"),
                replication_factor: given.optional("transaction.state.log.replication.factor"),
                min_isr: Some(given.get("transaction.state.log.min.isr")),
                segment_bytes: given.get("transaction.state.log.segment.bytes"),
            },
        }
    }
}
