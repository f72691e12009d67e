//! One measured run against any broker that speaks Kafka's protocol.
//!
//! Producers and consumers are state machines (`actor`) that event loops drive (`shell`). Each
//! record carries its identity and the time when it was due (`payload`), so latency includes
//! every wait, and the `audit` can say what became of each record.

mod actor;
mod audit;
mod clients;
mod consumer;
mod failure;
mod layout;
mod meter;
mod options;
mod partial;
mod payload;
mod producer;
mod requests;
mod results;
mod run;
mod run_state;
mod schedule;
mod shell;
#[cfg(test)]
mod tests;
mod topic;
mod workload;

pub(crate) use audit::{RunningAudit, RunningCounts};
pub(crate) use layout::MAX_GROUP_MEMBERS;
pub use options::{LoadError, Options};
pub(crate) use partial::PartialMeasurement;
pub use run::{Load, Progress, Stage};
pub use topic::{TopicFacts, TopicSpec};
pub use workload::{
    Arrivals, ClientProfile, ClientSetting, ClientSettings, Compression, InvalidWorkload, Keys,
    TransactionSize, Workload,
};
pub(crate) use workload::{MIN_RECORD_BYTES, parse};
