//! One group's membership under Kafka's classic protocol.
//!
//! Members join, the coordinator picks a leader among them, the leader sends everybody's
//! assignment, and each member fetches its own with SyncGroup. Assignments are opaque here, so
//! eager and cooperative rebalancing differ only in the clients.

mod group;
mod join;
mod liveness;
mod members;
mod rebalance;
mod requests;
mod sync;

pub(super) use group::{CONSUMER, ClassicGroup, Unsaved};
pub(super) use requests::{Identity, Join, refuse_join, refuse_sync};
