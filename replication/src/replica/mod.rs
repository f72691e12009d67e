//! The replicas of one event loop, as a state machine.
//!
//! A [`Node`] takes writes, reads, peers' messages, finished disk work and the time. It returns
//! [`Effect`]s: messages to send, disk work to run and answers for clients. Inputs only record what
//! happened; the consequences are drawn once for each partition when effects are polled. So all
//! that one turn of an event loop appends leaves in one push and is covered by one sync.

mod assignment;
mod context;
mod feed;
mod follower;
mod lap;
mod leader;
mod loops;
mod node;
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

pub use loops::{LoopId, Remote};
pub use node::{Health, Node};
pub use requests::{Acks, Found, Leadership, Produced, Refusal, Write};
pub use status::{IsrChanges, ReplicaStatus};
pub use storage::{Storage, StorageError, Task, TaskDone};

use crate::config::ConfigMap;
use crate::membership::{self, MembershipConfig};
use crate::metadata::PartitionId;
use wire::{ToFollower, ToLeader};

#[derive(Clone)]
pub struct NodeConfig {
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
    DialLeader(Remote),
    /// Close the link or the attempt, without calling `handle_leader_closed`.
    CloseLeader(Remote),
    ToLeader(Remote, ToLeader),
    /// Send or copy the payload before the next input: it may be a view of a log.
    ToFollower(Remote, ToFollower, Bytes),
    /// Run it anywhere, and pass the outcome to `handle_job`.
    Job(PartitionId, Job),
    /// Run it anywhere, and pass the outcome to `handle_task`.
    Task(Task),
    Settled(Settled<T>),
    /// A read of this partition may now give another answer.
    Readable(PartitionId),
    /// The node has acted on it already, as far as replicas are concerned.
    Membership(membership::Effect),
}

/// The answer to a write that had to wait.
#[derive(Debug)]
pub struct Settled<T> {
    pub ticket: T,
    /// After any refusal here, the write may or may not survive.
    pub outcome: Result<(), Refusal>,
    /// When the leader's own copy was as durable as the topic asks.
    pub stored_at: Instant,
}
