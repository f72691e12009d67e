//! Kafka's replication throttles: a rate for each broker, and the replicas that it applies to.

use super::{ConfigError, Kind, ReplicaList, excerpt};
use crate::metadata::{BrokerId, Image, Topic};

/// One of the two ends at which catching up can be limited.
pub(crate) struct Side {
    rate: &'static str,
    replicas: &'static str,
}

pub(crate) const LEADER: Side = Side {
    rate: "leader.replication.throttled.rate",
    replicas: "leader.replication.throttled.replicas",
};

pub(crate) const FOLLOWER: Side = Side {
    rate: "follower.replication.throttled.rate",
    replicas: "follower.replication.throttled.replicas",
};

/// A broker setting in bytes per second. It is set while running, for one broker or for all.
#[derive(Debug)]
#[non_exhaustive]
pub struct RateSetting {
    pub name: &'static str,
    /// `None` marks a Kafka setting that is stored and shown but has no effect.
    pub doc: Option<&'static str>,
}

/// All that `kafka-reassign-partitions` sets and clears on a broker.
pub static RATE_SETTINGS: &[RateSetting] = &[
    RateSetting {
        name: LEADER.rate,
        doc: Some("The most bytes per second that a broker sends to throttled followers."),
    },
    RateSetting {
        name: FOLLOWER.rate,
        doc: Some("The most bytes per second that a broker's throttled followers are sent."),
    },
    RateSetting {
        name: "replica.alter.log.dirs.io.max.bytes.per.second",
        doc: None,
    },
];

impl RateSetting {
    pub const KIND: Kind = Kind::Long { min: 0 };

    pub fn named(name: &str) -> Option<&'static Self> {
        RATE_SETTINGS.iter().find(|setting| setting.name == name)
    }

    /// Returns the spelling to store.
    pub fn check(&self, value: &str) -> Result<String, ConfigError> {
        let invalid = || ConfigError::Invalid {
            name: self.name,
            value: excerpt(value),
            expected: Self::KIND.expected(),
        };
        Self::KIND.normalise(value).ok_or_else(invalid)
    }
}

impl Side {
    /// The broker's own rate, else the cluster's.
    pub fn rate(&self, image: &Image, broker: BrokerId) -> Option<u64> {
        let own = image.broker_config(broker).get(self.rate);
        own.or(image.cluster_config().get(self.rate))?.parse().ok()
    }

    pub fn replicas(&self, topic: &Topic) -> Option<ReplicaList> {
        ReplicaList::parse(topic.config.get(self.replicas)?)
    }
}
