//! One group's membership under the newer protocol (KIP-848).
//!
//! The coordinator computes a target assignment, and each member moves towards its share in its
//! own heartbeats. A partition is granted only once its last owner has given it up, so no two
//! members ever hold it. Members on the classic protocol may take part while a group is upgraded.

mod assignors;
mod classic_members;
mod group;
mod heartbeat;
mod reconcile;
mod subscriptions;

pub(super) use assignors::Assignor;
pub(super) use classic_members::{
    encode_classic_assignment, read_classic_subscription, to_assignment,
};
pub(super) use group::{ConsumerGroup, Environment, Member};
pub(super) use heartbeat::{Heartbeat, HeartbeatReply, STATIC_LEAVE_EPOCH};
