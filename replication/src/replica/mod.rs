//! The replicas of one event loop, as a state machine.
//!
//! A [`ReplicaManager`] takes writes, reads, peers' messages, finished disk work and the time. It returns
//! [`Effect`]s: messages to send, disk work to run and answers for clients. An input only records what
//! happened and marks its partition dirty. Each dirty partition is advanced once when effects are
//! polled, so the appends of one turn of an event loop share one push and one sync.
#![cfg_attr(not(test), deny(clippy::disallowed_methods, clippy::disallowed_types))]

mod assignment;
mod config;
mod context;
mod effect;
mod error;
mod follower;
mod follower_reads;
mod follower_state;
mod lag;
mod last_batch;
mod leader;
mod loops;
mod manager;
mod partition;
mod peers;
mod quorum;
mod repair;
mod requests;
mod status;
mod storage;
mod task;
mod throttle;
mod waiters;
pub mod wire;

pub use config::{LeaderEvent, Observer, ReplicaConfig, Windows};
pub use effect::{CompletedWrite, Effect};
pub use error::PartitionError;
pub use loops::{LoopId, PeerLoop};
pub use manager::ReplicaManager;
pub use requests::{LeaderPartition, OffsetAndEpoch, Produced, Write};
pub use status::{Health, IsrChanges, ReplicaStatus};
pub use storage::{Storage, StorageError};
pub use task::{Task as LogTask, TaskDone as LogTaskDone};
pub use waiters::Acks;
