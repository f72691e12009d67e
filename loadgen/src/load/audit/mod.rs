//! Sets what the producers were told against what the readers found.
//!
//! A record's identity is its partition, its producer and a sequence that counts up from zero
//! within those two. Both sides keep only ranges of sequences.

mod atomicity;
mod cleanup;
mod collector;
mod partition;
mod ranges;
mod running;
mod seen;
#[cfg(test)]
mod tests;

pub(crate) use cleanup::Cleanup;
pub(super) use collector::{AuditCollector, AuditReport, ReadPass, RemovalRules};
pub(crate) use partition::{PartitionAudit, SendOutcomes, TransactionPart};
pub(crate) use ranges::Ranges;
pub(crate) use running::{RunningAudit, RunningCounts};
pub(crate) use seen::SeenSequences;
