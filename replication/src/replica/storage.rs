//! Disk work that blocks: finding the logs at start, and tasks that take a whole log away.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::thread;

use acklog_engine::{
    DataDir, DataDirError, Fault, Flaw, LeaderEpoch, Log, LogConfig, Now, Offset, OpenError,
    PartitionDir, RepairError, SmallFileError, Snapshot,
};
use bytes::Bytes;
use rustix::io::Errno;
use uuid::Uuid;

use crate::membership::Startup;
use crate::metadata::{
    BrokerCopy, BrokerEpoch, ClusterId, LogReport, LogState, PartitionId, TopicId,
};

/// Recovering a log is mostly waiting for syncs, which a disk serves together.
const RECOVERY_THREADS: usize = 16;
/// Up to this many logs start no thread, which keeps a simulation repeatable.
const MIN_LOGS_PER_THREAD: usize = 16;

/// Why a log cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum StorageError {
    #[error(transparent)]
    DataDir(#[from] DataDirError),
    #[error(transparent)]
    Open(#[from] OpenError),
    #[error(transparent)]
    Disk(#[from] Fault),
    #[error("another replica has other batches where this one is damaged: {0}")]
    Mismatch(Flaw),
    #[error("cannot correct the leader epoch of the batch at offset {0}")]
    FalseEpoch(Offset),
}

/// What a broker finds in its data directory.
pub struct Storage {
    pub(super) dir: Arc<DataDir>,
    pub(super) startup: Startup,
    pub(super) logs: Vec<RecoveredLog>,
}

pub(super) struct RecoveredLog {
    pub folder: PartitionFolder,
    pub log: Result<Log, StorageError>,
}

#[derive(Clone, Debug)]
pub(super) struct PartitionFolder {
    pub id: PartitionId,
    pub topic: String,
}

/// A blocking change to an open log.
#[derive(Debug)]
pub(super) enum LogEdit {
    Truncate(Offset),
    /// A truncation below the high watermark. The records are kept aside for good.
    TruncateCommitted(Offset),
    Reset(Snapshot),
    BeginRepair,
    /// Another replica's batches for the damaged range.
    Repair(Bytes),
    /// Another replica has deleted the records before this, the damaged ones among them.
    DeleteBefore(Offset),
    CorrectEpoch(Offset, LeaderEpoch),
}

/// Blocking work on one partition, which serves nothing meanwhile.
#[derive(Debug)]
pub struct LogTask {
    pub(super) dir: Arc<DataDir>,
    pub(super) folder: PartitionFolder,
    pub(super) work: Work,
    pub(super) now: Now,
}

#[derive(Debug)]
pub(super) enum Work {
    /// Creates the log if need be.
    Open(LogConfig),
    Edit(Box<Log>, LogEdit),
    Delete(Option<Box<Log>>),
}

#[derive(Debug)]
pub struct LogTaskDone {
    pub(super) partition: PartitionId,
    pub(super) log: Option<Box<Log>>,
    pub(super) outcome: Result<(), StorageError>,
}

impl Storage {
    /// Opens and recovers every log. One that cannot be opened is reported as damaged.
    pub fn open(dir: Arc<DataDir>, now: Now) -> Result<Self, DataDirError> {
        // The real settings come with the metadata. Until then nothing may be deleted.
        let config = LogConfig {
            retention_age: None,
            producer_expiry: std::time::Duration::MAX,
            ..LogConfig::default()
        };
        let cluster_id = dir.cluster_id()?.and_then(|id| Uuid::parse_str(&id).ok());
        let partitions = dir.partitions()?;
        let clean_epoch = dir.take_clean_stop()?.map(BrokerEpoch);
        let open = |found: &PartitionDir| {
            if clean_epoch.is_none() {
                // A process that died making the folder may have left its topic id unsynced.
                dir.create_partition(&found.topic, found.index, found.topic_id)?;
            }
            open_log(&dir, &found.path, config.clone(), now)
        };
        let opened = in_parallel(&partitions, open);
        let logs: Vec<RecoveredLog> = partitions
            .into_iter()
            .zip(opened)
            .map(|(found, log)| RecoveredLog {
                log,
                folder: PartitionFolder {
                    id: PartitionId {
                        topic: TopicId(Uuid::from_u128(found.topic_id)),
                        index: found.index,
                    },
                    topic: found.topic,
                },
            })
            .collect();
        let reports = logs.iter().map(|stored| {
            let log = stored.log.as_ref().ok();
            report(stored.folder.id, log, log.is_none_or(is_faulty))
        });
        let startup = Startup {
            cluster_id: cluster_id.map(ClusterId),
            clean_epoch,
            logs: without_restored(reports.collect(), clean_epoch, &logs, &dir)?,
            copy: read_copy(&dir)?,
        };
        Ok(Self { dir, startup, logs })
    }

    /// Has the broker join no other cluster than this one.
    pub fn expect_cluster(&mut self, expected: Option<ClusterId>) {
        self.startup.cluster_id = self.startup.cluster_id.or(expected);
    }
}

impl LogTask {
    pub fn run(self) -> LogTaskDone {
        let PartitionFolder { id, topic } = self.folder;
        let (dir, now, topic_id) = (self.dir, self.now, id.topic.0.as_u128());
        let (log, outcome) = match self.work {
            Work::Open(config) => {
                let path = dir.create_partition(&topic, id.index, topic_id);
                let path = path.map_err(StorageError::from);
                match path.and_then(|path| open_log(&dir, &path, config, now)) {
                    Ok(log) => (Some(Box::new(log)), Ok(())),
                    Err(error) => (None, Err(error)),
                }
            }
            Work::Edit(mut log, edit) => {
                let outcome = edit.apply(&mut log, now);
                if outcome.is_ok() {
                    prune_aside(&mut log);
                }
                (Some(log), outcome)
            }
            Work::Delete(Some(log)) => (None, log.delete().map_err(StorageError::from)),
            Work::Delete(None) => {
                let removed = dir.remove_partition(&topic, id.index, topic_id);
                (None, removed.map_err(StorageError::from))
            }
        };
        LogTaskDone {
            partition: id,
            log,
            outcome,
        }
    }
}

impl LogEdit {
    fn apply(self, log: &mut Log, now: Now) -> Result<(), StorageError> {
        let mut kept = Vec::new();
        match self {
            Self::Truncate(end) => kept = log.truncate(end, now)?,
            Self::TruncateCommitted(end) => kept = log.truncate_keeping(end, now)?,
            Self::Reset(snapshot) => kept = log.reset(snapshot, now)?,
            Self::BeginRepair => _ = log.begin_repair(now)?,
            Self::Repair(batches) => match log.repair(&batches, now) {
                Ok(_) => {}
                Err(RepairError::Mismatch(flaw)) => return Err(StorageError::Mismatch(flaw)),
                Err(RepairError::Disk(fault)) => return Err(fault.into()),
            },
            Self::DeleteBefore(start) => {
                log.advance_start(start);
                log.begin_repair(now)?;
            }
            Self::CorrectEpoch(offset, epoch) => {
                if !log.correct_epoch(offset, epoch, now)? {
                    return Err(StorageError::FalseEpoch(offset));
                }
            }
        }
        for path in kept {
            tracing::warn!("kept the bytes that were cut in {}", path.display());
        }
        Ok(())
    }
}

/// Holds a log's damaged and torn bytes to the size of one segment.
fn prune_aside(log: &mut Log) {
    let limit = log.config().segment_bytes;
    if log.aside_bytes() > limit
        && let Err(fault) = log.prune_aside(limit)
    {
        tracing::warn!("cannot delete old *.aside files: {fault}");
    }
}

impl StorageError {
    /// A want of space or descriptors is no fault of the replica's, and may pass.
    pub(super) fn is_shortage(&self) -> bool {
        match self {
            Self::DataDir(DataDirError::Io { error, .. }) => tells_of_shortage(error),
            Self::Open(OpenError::Disk(fault)) | Self::Disk(fault) => is_shortage(fault),
            _ => false,
        }
    }
}

pub(super) fn is_shortage(fault: &Fault) -> bool {
    matches!(fault, Fault::Io { error, .. } if tells_of_shortage(error))
}

fn tells_of_shortage(error: &io::Error) -> bool {
    let shortages = [Errno::NOSPC, Errno::DQUOT, Errno::MFILE, Errno::NFILE];
    error.kind() == io::ErrorKind::StorageFull
        || Errno::from_io_error(error).is_some_and(|errno| shortages.contains(&errno))
}

pub(super) fn is_faulty(log: &Log) -> bool {
    log.damage().is_some() || log.failure().is_some()
}

pub(super) fn report(partition: PartitionId, log: Option<&Log>, is_faulty: bool) -> LogReport {
    let mut report = LogReport::empty(partition);
    if is_faulty {
        report.state = LogState::Damaged;
    } else if log.is_some_and(Log::is_suspect) {
        report.state = LogState::Suspect;
    }
    if let Some(log) = log {
        (report.end_offset, report.synced_offset) = (log.end_offset(), log.synced_offset());
        let newest = log.last_epoch().map(|epoch| (epoch, log.end_offset()));
        let earlier = |&(epoch, _): &(LeaderEpoch, Offset)| {
            let (found, end) = log.end_of_epoch(LeaderEpoch(epoch.0 - 1))?;
            (log.epoch_at(end - 1) == Some(found)).then_some((found, end))
        };
        let history = std::iter::successors(newest, earlier);
        report.epochs = history.take(LogReport::MAX_EPOCHS).collect();
    }
    report
}

/// A damaged copy only leaves the directory unable to show its age, so the broker starts without it.
fn read_copy(dir: &DataDir) -> Result<Option<BrokerCopy>, DataDirError> {
    match BrokerCopy::read(&**dir.disk(), dir.path()) {
        Err(DataDirError::Unreadable(error @ SmallFileError::Damaged { .. })) => {
            tracing::error!("{error}, so this broker's replicas count as out of date");
            Ok(None)
        }
        other => other,
    }
}

/// Leaves out the logs that are shorter than at the clean stop, which then count as lost.
fn without_restored(
    mut reports: Vec<LogReport>,
    clean_epoch: Option<BrokerEpoch>,
    logs: &[RecoveredLog],
    dir: &DataDir,
) -> Result<Vec<LogReport>, DataDirError> {
    let ends = clean_epoch.map(|epoch| dir.log_ends(epoch.0)).transpose()?;
    let ends = ends.into_iter().flatten();
    let ends: BTreeMap<_, _> = ends
        .map(|log| ((log.topic_id, log.index), log.end))
        .collect();
    let mut folders = logs.iter().map(|log| &log.folder);
    reports.retain(|report| {
        let PartitionFolder { id, topic } = folders.next().expect("a report for each log");
        let before = ends.get(&(id.topic.0.as_u128(), id.index));
        let is_restored = report.state != LogState::Damaged && before > Some(&report.end_offset);
        if is_restored {
            tracing::error!(
                "{topic}-{}: its folder is older than at the last stop",
                id.index
            );
        }
        !is_restored
    });
    Ok(reports)
}

/// Keeps the order of `items`.
#[allow(
    clippy::disallowed_methods,
    reason = "it runs once, before the loops, on logs that share nothing"
)]
fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let run = |share: &[T]| share.iter().map(&work).collect::<Vec<_>>();
    let size = items.len().div_ceil(RECOVERY_THREADS);
    let mut shares = items.chunks(size.max(MIN_LOGS_PER_THREAD));
    let own = shares.next().unwrap_or_default();
    thread::scope(|scope| {
        let others: Vec<_> = shares.map(|share| scope.spawn(|| run(share))).collect();
        let others = (others.into_iter()).flat_map(|other| other.join().expect("no panic"));
        run(own).into_iter().chain(others).collect()
    })
}

fn open_log(dir: &DataDir, path: &Path, config: LogConfig, now: Now) -> Result<Log, StorageError> {
    let (mut log, recovery) = Log::open_in(dir, path, config, now)?;
    if !recovery.set_aside.is_empty() {
        prune_aside(&mut log);
    }
    Ok(log)
}
