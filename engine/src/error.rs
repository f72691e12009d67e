//! What can go wrong with a log.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::batch::BatchError;
use crate::small_file::SmallFileError;
use crate::{LeaderEpoch, Offset, ProducerId};

/// Stored bytes that are not what was written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{} is damaged at offset {offset} (byte {position}): {flaw}", file.display())]
#[non_exhaustive]
pub struct Damage {
    pub file: PathBuf,
    /// Where in the file the first bad batch starts.
    pub position: u64,
    /// The first offset that cannot be served.
    pub offset: Offset,
    pub flaw: Flaw,
}

/// What is wrong at some place in a segment.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Flaw {
    #[error(transparent)]
    Batch(#[from] BatchError),
    #[error("the batch has base offset {found}, where {expected} comes next")]
    Offset { expected: Offset, found: Offset },
    #[error("the batch has leader epoch {found}, where the log's history has {expected}")]
    Epoch {
        expected: LeaderEpoch,
        found: LeaderEpoch,
    },
    #[error("the batches end here, but more were synced")]
    EndsEarly,
    #[error("this reused file does not hold the batches that its write table lists")]
    Unlisted,
    #[error("the file is missing")]
    Missing,
    #[error("the disk cannot read it: {0}")]
    Unreadable(String),
}

/// A failure of the disk under a log.
///
/// After `Damaged` the log serves its sound batches and refuses appends until it is repaired.
/// After any other it is offline: it does nothing more until it is opened again.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Fault {
    #[error(transparent)]
    Damaged(#[from] Damage),
    #[error("cannot sync {}: {error}; check the disk, then restart", path.display())]
    SyncFailed {
        path: PathBuf,
        error: Arc<io::Error>,
    },
    #[error("cannot use {}: {error}", path.display())]
    Io {
        path: PathBuf,
        error: Arc<io::Error>,
    },
}

impl Fault {
    pub(crate) fn io(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |error| Self::Io {
            path: path.to_owned(),
            error: Arc::new(error),
        }
    }

    pub(crate) fn sync(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |error| Self::SyncFailed {
            path: path.to_owned(),
            error: Arc::new(error),
        }
    }

    /// Whether the same work may be tried again. A failed sync of records never may.
    pub(crate) fn is_shortage(&self) -> bool {
        matches!(self, Self::Io { error, .. } if crate::disk::is_shortage(error))
    }

    pub(crate) fn is_full(&self) -> bool {
        matches!(self, Self::Io { error, .. } if crate::disk::is_full(error))
    }
}

/// Why a log did not open. Damage is no such reason: see [`Recovery`](crate::Recovery).
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    Disk(#[from] Fault),
    /// The checkpoint cannot be read, or another release wrote it.
    #[error(transparent)]
    Checkpoint(SmallFileError),
    #[error("{} is in use by a broker or another open log; stop that first", path.display())]
    Locked { path: PathBuf },
}

/// Why a repair did not go on.
#[derive(Clone, Debug, thiserror::Error)]
pub enum RepairError {
    /// They are not the missing batches. Nothing was changed; truncating at the damage still works.
    #[error("the other replica's batches do not fit: {0}")]
    Mismatch(Flaw),
    #[error(transparent)]
    Disk(#[from] Fault),
}

/// Why nothing was appended.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AppendError {
    /// Poll for jobs, and try again after one completes.
    #[error("the space for this batch is still being prepared")]
    NotReady,
    /// The log keeps looking for space, and takes appends again when it finds some.
    #[error("the disk is full; free some space or lower the retention")]
    Full,
    #[error("the log is offline after a disk failure")]
    Offline,
    #[error("the log is damaged, and takes no appends until it is repaired")]
    Damaged,
    /// Kafka's RECORD_LIST_TOO_LARGE.
    #[error("the batch has {size} bytes, and a segment takes at most {limit}")]
    TooLarge { size: u64, limit: u64 },
    /// The batch is malformed, or does not continue the log's offsets and epochs.
    #[error(transparent)]
    Invalid(#[from] Flaw),
    #[error(transparent)]
    Sequence(#[from] SequenceError),
}

/// Why an idempotent producer's batch does not follow its last one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SequenceError {
    /// Kafka's INVALID_PRODUCER_EPOCH.
    #[error("producer {id} sent epoch {found}, but has already written under epoch {current}")]
    StaleEpoch {
        id: ProducerId,
        current: i16,
        found: i16,
    },
    /// Kafka's OUT_OF_ORDER_SEQUENCE_NUMBER.
    #[error("producer {id} sent sequence {found}, where {expected} comes next")]
    OutOfOrder {
        id: ProducerId,
        expected: i32,
        found: i32,
    },
    /// Kafka's INVALID_TXN_STATE.
    #[error("producer {id} has a transaction open, and sent a batch that is not part of it")]
    InTransaction { id: ProducerId },
}

/// Why nothing was read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReadError {
    #[error("the offset is outside the log, which runs from {start} to {end}")]
    OutOfRange { start: Offset, end: Offset },
    /// Poll for jobs, and try again after one completes.
    #[error("the batches are being read from the disk")]
    Cold,
    #[error(transparent)]
    Damaged(Box<Damage>),
    #[error("the log is offline after a disk failure")]
    Offline,
}
