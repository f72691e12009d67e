//! One measured run against any broker that speaks Kafka's protocol.
//!
//! Producers and consumers are state machines (`actor`) that event loops drive (`shell`). Each
//! record carries its identity and the time when it was due (`payload`), so latency includes
//! every wait, and the `audit` can say what became of each record.

mod actor;
mod audit;
mod board;
mod cast;
mod consumer;
mod evidence;
mod failure;
mod meter;
mod payload;
mod producer;
mod requests;
mod run;
mod schedule;
mod script;
mod share;
mod shell;
#[cfg(test)]
mod tests;
mod topic;
mod workload;

pub(crate) use audit::Ranges;
pub(crate) use payload::Stamp;
pub use run::{Load, LoadError, Options, Progress, Stage};
pub(crate) use share::Share;
pub use topic::{TopicFacts, TopicSpec};
pub(crate) use workload::MIN_RECORD_BYTES;
pub use workload::{Arrivals, Compression, InvalidWorkload, Keys, Workload};
