//! Disk work that blocks: finding the logs at start, and tasks that take a whole log away.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::thread;

use acklog_engine::{
    DataDir, DataDirError, Fault, LeaderEpoch, Log, LogConfig, Now, Offset, OpenError,
    PartitionDir, SmallFileError, Snapshot,
};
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

/// A cut that makes a follower's log a prefix of its leader's.
#[derive(Debug)]
pub(super) enum Truncation {
    To(Offset),
    Reset(Snapshot),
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
    Truncate(Box<Log>, Truncation),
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
            Work::Truncate(mut log, truncation) => {
                let set_aside = match truncation {
                    Truncation::To(end) => log.truncate(end, now),
                    Truncation::Reset(snapshot) => log.reset(snapshot, now),
                };
                for path in set_aside.iter().flatten() {
                    tracing::warn!("kept the damaged bytes in {}", path.display());
                }
                (Some(log), set_aside.map(drop).map_err(StorageError::from))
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
    let (log, _) = Log::open_in(dir, path, config, now)?;
    Ok(log)
}
