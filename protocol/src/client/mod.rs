//! A small blocking client for any Kafka-protocol cluster.
//!
//! [`Client`] is one connection to one broker. [`Cluster`] finds brokers and leaders, retries, and
//! turns error codes into errors. [`Producer`] and [`Consumer`] move records, simply rather than fast.

mod admin;
mod broker;
mod cluster;
mod config_file;
mod consumer;
mod error;
mod explain;
mod group;
mod group_admin;
mod isolation;
mod metadata;
mod producer;

use std::time::Duration;

use crate::security::Connector;

pub use admin::{Election, ElectionOutcome, NewTopic, Setting, SettingSource};
pub use broker::Client;
pub use cluster::{Cluster, Position};
pub use config_file::ConfigFile;
pub use consumer::{Consumer, Event, Start};
pub use error::{Error, ErrorCode};
pub use group::GroupMember;
pub use group_admin::{Group, GroupOffsets, Member};
pub use isolation::{AbortFilter, IsolationLevel};
pub use metadata::{Broker, Metadata, Partition, Topic};
pub use producer::{Acks, Producer, Tally};

/// How a client connects, and how long it waits. Start from `Options::default()`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    pub client_id: String,
    pub security: Connector,
    /// For connecting and the first exchange. Short, so that a frozen broker is soon passed over.
    pub connect_timeout: Duration,
    /// How long a broker may work on one request.
    pub request_timeout: Duration,
    /// How long a [`Cluster`] goes on retrying what may pass, such as a change of leader.
    pub retry_for: Duration,
    /// Told the reason, once, when retries have gone on long enough for a person to wonder.
    pub on_delay: fn(&Error),
    /// What a [`Consumer`] reads, and so where a partition ends.
    pub isolation_level: IsolationLevel,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            client_id: "acklog".to_owned(),
            security: Connector::default(),
            connect_timeout: Duration::from_secs(5),
            request_timeout: Duration::from_secs(15),
            retry_for: Duration::from_secs(30),
            on_delay: |_| {},
            isolation_level: IsolationLevel::default(),
        }
    }
}

impl From<Connector> for Options {
    fn from(security: Connector) -> Self {
        Self {
            security,
            ..Self::default()
        }
    }
}

impl Options {
    /// Sets the time for connecting, and for each request.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self {
            connect_timeout: timeout,
            request_timeout: timeout,
            ..self
        }
    }

    fn request_timeout_ms(&self) -> i32 {
        self.request_timeout
            .as_millis()
            .try_into()
            .unwrap_or(i32::MAX)
    }
}

fn topic_name(name: &str) -> kafka_protocol::messages::TopicName {
    kafka_protocol::messages::TopicName(name.to_owned().into())
}
