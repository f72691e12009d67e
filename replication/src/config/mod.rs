//! Topic settings: their names, types and defaults, and the values that apply to one topic.
//!
//! A topic's own override wins over a cluster-wide default, which wins over the broker's file.
//! Brokers check values with [`TopicSetting::check`] before they forward a change; the controller
//! stores the strings that it is given.
#![cfg_attr(not(test), deny(clippy::disallowed_methods, clippy::disallowed_types))]

mod replica_list;
mod setting;
mod table;
#[cfg(test)]
mod tests;
pub(crate) mod throttle;
mod topic;
mod value;

pub(crate) use replica_list::ReplicaList;
pub use setting::{Candidate, ConfigError, Layers, Source};
pub use table::{Synonym, TOPIC_SETTINGS, TopicSetting};
pub use throttle::{RATE_SETTINGS, RateSetting};
pub use topic::TopicConfig;
pub use value::{Kind, excerpt, suggest};

/// Settings by name, as text.
pub type ConfigMap = std::collections::BTreeMap<String, String>;
