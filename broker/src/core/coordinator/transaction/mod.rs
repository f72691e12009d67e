//! The transaction coordinator.
//!
//! A transactional id's coordinator is the leader of its partition of `__transaction_state`. A
//! transaction is decided when its Prepare record commits. The coordinator then has a marker
//! written to each of its partitions, and so does its successor if it dies first.

mod api;
mod operations;
mod record;
mod shard;
mod state;
#[cfg(test)]
mod tests;

pub(super) use api::route;
pub(super) use operations::from_call;
pub(super) use shard::TransactionShard;
