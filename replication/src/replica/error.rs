//! The errors of a client's request to a partition.

use acklog_engine::{AppendError, ReadError};

/// Why a request did not succeed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PartitionError {
    /// Try again after the next job or task has finished.
    #[error("the disk has not caught up")]
    NotYet,
    #[error("the partition does not exist")]
    UnknownPartition,
    #[error("this broker does not lead the partition")]
    NotLeader,
    #[error("the leader epoch has moved on")]
    FencedEpoch,
    #[error("this broker has not heard of that leader epoch")]
    UnknownEpoch,
    #[error("this broker's copy of the partition is damaged, or its disk has failed or is full")]
    Offline,
    #[error(
        "{in_sync} in-sync replica(s), and min.insync.replicas is {needed}; nothing was stored"
    )]
    NotEnoughReplicas { in_sync: usize, needed: usize },
    #[error("the in-sync replicas fell to {in_sync}, and min.insync.replicas is {needed}")]
    NotEnoughReplicasAfterAppend { in_sync: usize, needed: usize },
    #[error("the replicas did not answer in time")]
    TimedOut,
    #[error("the offset is outside the log")]
    OutOfRange,
    #[error("the new leader does not know the high watermark yet")]
    OffsetNotAvailable,
    #[error(transparent)]
    Append(Box<AppendError>),
}

impl From<ReadError> for PartitionError {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::OutOfRange { .. } => Self::OutOfRange,
            ReadError::Cold => Self::NotYet,
            ReadError::Damaged(_) | ReadError::Offline => Self::Offline,
        }
    }
}
