//! Runs a state machine on each partition of an internal topic that this loop leads.
//!
//! The runtime replays the partition's committed batches into the state machine, appends what it
//! writes, and tells it when a write has committed. Within one leadership a write is never given
//! up: it commits, or the state is dropped and loaded again from the log. So a state machine may
//! act on its writes at once, as long as it tells nobody before they have committed.

mod codec;
mod deadlines;
mod journal;
mod logs;
mod operation;
mod outbox;
mod partition;
mod partitions;
#[cfg(test)]
pub(super) mod rig;
mod state_machine;

pub(super) use codec::{ReadExt, UnreadableRecord, WriteExt, encode_versioned};
pub(super) use deadlines::Deadlines;
pub(super) use journal::{Record, TransactionalWrite, Write, WriteId};
pub(super) use operation::{Operation, Router, Submission, query};
pub(super) use outbox::{Caller, Outbox, Output, Part, error_code, gather};
pub(super) use partitions::Runtime;
pub(super) use state_machine::{Context, Migration, StateMachine};
