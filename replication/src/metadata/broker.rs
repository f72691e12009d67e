//! A registered broker.

use std::collections::BTreeMap;
use std::fmt;

use acklog_engine::ProducerId;
use serde::{Deserialize, Serialize};

use super::{BrokerEpoch, Durability, Incarnation, since_v2};

/// What an internal topic grows to, unless its replication factor is set.
pub const DEFAULT_INTERNAL_REPLICATION_FACTOR: usize = 3;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Broker {
    pub epoch: BrokerEpoch,
    pub incarnation: Incarnation,
    pub state: BrokerState,
    pub registration: Registration,
    /// The start of the latest block of producer ids granted to this incarnation.
    pub(crate) producer_ids: ProducerId,
    /// The latest epoch that its data directory is known to hold: zero for an empty one, and
    /// `None` if it registered at feature level 1.
    #[serde(with = "since_v2")]
    pub(crate) directory_epoch: Option<BrokerEpoch>,
}

/// Recognises the data directory that a broker process ran with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DirectoryEpochs {
    /// That of the process, which it may have written without the controller hearing of it.
    pub registered: BrokerEpoch,
    pub confirmed: BrokerEpoch,
}

/// What a broker says about itself when it starts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registration {
    /// Advertised addresses by listener name.
    pub listeners: BTreeMap<String, Endpoint>,
    /// Where followers dial and the controller probes.
    pub inter_broker: Endpoint,
    pub rack: Option<String>,
    /// The values in the broker's own settings.
    pub defaults: Durability,
    /// How many event loops share its partitions. Zero stands for one.
    pub loops: u16,
    /// The internal topics whose replication factor this broker leaves unset.
    #[serde(with = "since_v2")]
    pub growing_topics: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Endpoint {
    /// A name or an IP address, without brackets.
    pub host: String,
    pub port: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum BrokerState {
    /// Just registered, silent or dead.
    Fenced,
    /// The only state in which a broker leads or is in an ISR.
    Active,
    /// Has handed everything over, and serves until the other brokers know.
    ShuttingDown,
    /// Has finished a controlled shutdown.
    Stopped,
}

impl Broker {
    pub(crate) fn directory(&self) -> Option<DirectoryEpochs> {
        Some(DirectoryEpochs {
            registered: self.epoch,
            confirmed: self.directory_epoch?,
        })
    }
}

impl DirectoryEpochs {
    /// Stands for the directory of a broker that was unregistered. Nothing matches it.
    pub(crate) const FORGOTTEN: Self = Self {
        registered: BrokerEpoch(-1),
        confirmed: BrokerEpoch(-1),
    };

    pub(crate) fn contains(self, shown: BrokerEpoch) -> bool {
        shown == self.registered || shown == self.confirmed
    }
}

impl BrokerState {
    pub fn is_live(self) -> bool {
        matches!(self, Self::Active | Self::ShuttingDown)
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(f, "[{}]:{}", self.host, self.port)
        } else {
            write!(f, "{}:{}", self.host, self.port)
        }
    }
}
