//! What a replica manager asks its event loop to do.

use std::time::Instant;

use acklog_engine::Job;
use bytes::Bytes;

use super::error::PartitionError;
use super::loops::PeerLoop;
use super::task::Task;
use super::wire::{ToFollower, ToLeader};
use crate::membership;
use crate::metadata::PartitionId;

/// `T` is whatever the caller needs to find the client that waits for a write.
#[derive(Debug)]
pub enum Effect<T> {
    /// Answer with `handle_leader_connected` or `handle_leader_closed`.
    DialLeader(PeerLoop),
    /// Close the link or the attempt, without calling `handle_leader_closed`.
    CloseLeader(PeerLoop),
    ToLeader(PeerLoop, ToLeader),
    /// Send or copy the payload before the next input: it may be a view of a log.
    ToFollower(PeerLoop, ToFollower, Bytes),
    /// Run it anywhere, and pass the outcome to `handle_job`.
    Job(PartitionId, Job),
    /// Run it anywhere, and pass the outcome to `handle_task`.
    Task(Task),
    WriteCompleted(CompletedWrite<T>),
    /// A read of this partition may now give another answer.
    Readable(PartitionId),
    /// The replicas have already been updated for it.
    Membership(membership::Effect),
}

/// The answer to a write that had to wait.
#[derive(Debug)]
pub struct CompletedWrite<T> {
    pub ticket: T,
    /// After any refusal here, the write may or may not survive.
    pub outcome: Result<(), PartitionError>,
    /// When the leader's own copy was as durable as the topic asks.
    pub stored_at: Instant,
}
