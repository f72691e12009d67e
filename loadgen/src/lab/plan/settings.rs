//! The targets that a plan can name, and its broker settings for each.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Settings by their Kafka names.
pub type Settings = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum TargetKind {
    Acklog,
    Kafka,
    /// A cluster that somebody else started.
    External,
}

impl TargetKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Acklog => "acklog",
            Self::Kafka => "kafka",
            Self::External => "external",
        }
    }
}

/// Lines for the brokers' `server.properties`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct BrokerSettings {
    pub all: Settings,
    pub acklog: Settings,
    pub kafka: Settings,
}

impl BrokerSettings {
    pub(crate) fn of(&self, target: TargetKind) -> Settings {
        let own = match target {
            TargetKind::Acklog => &self.acklog,
            TargetKind::Kafka => &self.kafka,
            TargetKind::External => return Settings::new(),
        };
        self.all.clone().into_iter().chain(own.clone()).collect()
    }
}
