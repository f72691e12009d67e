//! The replicas of one event loop, as a state machine.
//!
//! A [`ReplicaManager`] takes writes, reads, peers' messages, finished disk work and the time. It returns
//! [`Effect`]s: messages to send, disk work to run and answers for clients. Inputs only record what
//! happened; the consequences are drawn once for each partition when effects are polled. So all
//! that one turn of an event loop appends leaves in one push and is covered by one sync.

mod assignment;
mod context;
mod follower;
mod follower_state;
mod lag;
mod leader;
mod loops;
mod manager;
mod partition;
mod peers;
mod requests;
mod status;
mod storage;
mod throttle;
mod waiters;
pub mod wire;

use std::sync::Arc;
use std::time::{Duration, Instant};

use acklog_engine::{Job, LogConfig};
use bytes::Bytes;

pub use loops::{LoopId, PeerLoop};
pub use manager::{Health, ReplicaManager};
pub use requests::{Acks, LeaderPartition, OffsetAndEpoch, PartitionError, Produced, Write};
pub use status::{IsrChanges, ReplicaStatus};
pub use storage::{LogTask, LogTaskDone, Storage, StorageError};

use crate::config::ConfigMap;
use crate::membership::{self, MembershipConfig};
use crate::metadata::PartitionId;
use wire::{ToFollower, ToLeader};

#[derive(Clone)]
pub struct ReplicaConfig {
    pub membership: MembershipConfig,
    /// This broker's defaults for topic settings, by broker-level names.
    pub topic_defaults: ConfigMap,
    /// Sets what no topic setting covers.
    pub adjust_log: Arc<dyn Fn(&mut LogConfig) + Send + Sync>,
    /// `replica.lag.time.max.ms`.
    pub lag_time_max: Duration,
    /// `min.insync.replicas.clamp`.
    pub clamp_min_isr: bool,
    /// Topics whose minimum is always lowered to their replication factor. The first loop owns
    /// them. The same on every broker.
    pub internal_topics: Vec<String>,
}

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
    Task(LogTask),
    WriteCompleted(CompletedWrite<T>),
    /// A read of this partition may now give another answer.
    Readable(PartitionId),
    /// The node has acted on it already, as far as replicas are concerned.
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
