//! A node's data directory: its lock, its identity and its partition folders.
#![cfg_attr(not(test), deny(clippy::disallowed_methods, clippy::disallowed_types))]

use std::any::Any;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::Fault;
use crate::Offset;
use crate::disk::{Disk, LockGuard, if_present};
use crate::limits::SharedLimits;
use crate::log::journal::Journal;
use crate::small_file::{self, Format, SmallFileError, TEMPORARY_SUFFIX};

const LOCK: &str = ".lock";
const IDENTITY: &str = "identity";
const CLEAN_STOP: &str = "clean-stop";
/// Followed by the number of the event loop that wrote it.
const LOG_ENDS_PREFIX: &str = "log-ends.";
const METADATA: &str = "cluster-metadata";
/// Ends the name of a folder that was in the way of a new topic, after its topic id.
const STRAY_SUFFIX: &str = ".stray";
/// Leaves room in a file name for a partition number, a topic id and that suffix.
const MAX_STRAY_TOPIC_LENGTH: usize = 200;
const TOPIC_ID: &str = "topic-id";
/// A folder is renamed to end in this before it is deleted, so that no half of it is ever a log.
const DELETED_SUFFIX: &str = ".deleted";
/// What marks a data directory as Apache Kafka's.
const KAFKA_IDENTITY: &str = "meta.properties";

/// Why a data directory cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DataDirError {
    #[error("cannot use {}: {error}", path.display())]
    Io { path: PathBuf, error: io::Error },
    #[error(
        "{} is in use by another process; stop it, or choose another log.dirs",
        path.display()
    )]
    Locked { path: PathBuf },
    #[error(
        "{} belongs to node {found}, not to node {expected}; correct node.id or log.dirs",
        path.display()
    )]
    OtherNode {
        path: PathBuf,
        found: i32,
        expected: i32,
    },
    #[error(
        "{} belongs to cluster {found}, not to cluster {expected}; \
         correct controller.quorum.voters or log.dirs",
        path.display()
    )]
    OtherCluster {
        path: PathBuf,
        found: String,
        expected: String,
    },
    #[error(
        "{} is an Apache Kafka data directory; choose an empty log.dirs",
        path.display()
    )]
    Kafka { path: PathBuf },
    #[error(
        "{} is missing, so nothing says whose data lies beside it; restore the file, \
         or move the folder away to start without its data",
        path.display()
    )]
    Unlabelled { path: PathBuf },
    #[error("{0}; restore the file, or move its folder away to start without its data")]
    Unreadable(SmallFileError),
    #[error(
        "{} holds metadata that this release cannot read; run the release that wrote it",
        path.display()
    )]
    LaterRelease { path: PathBuf },
}

/// A partition's folder, `<topic>-<index>`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionDir {
    pub topic: String,
    pub index: i32,
    /// Tells a topic from an earlier one of the same name.
    pub topic_id: u128,
    pub path: PathBuf,
}

#[derive(Debug, Serialize, Deserialize)]
struct Identity {
    node_id: i32,
    cluster_id: Option<String>,
}

impl Format for Identity {
    const VERSION: u16 = 1;
}

/// The broker epoch of the run that stopped.
#[derive(Serialize, Deserialize)]
struct CleanStop(i64);

impl Format for CleanStop {
    const VERSION: u16 = 1;
}

/// Where a log ended at a clean stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogEnd {
    pub topic_id: u128,
    pub index: i32,
    pub end: Offset,
}

#[derive(Serialize, Deserialize)]
struct LogEnds {
    broker_epoch: i64,
    ends: Vec<LogEnd>,
}

impl Format for LogEnds {
    const VERSION: u16 = 1;
}

#[derive(Serialize, Deserialize)]
struct MetadataFile {
    node_id: i32,
    /// Carries its own version.
    image: Bytes,
}

impl Format for MetadataFile {
    const VERSION: u16 = 1;
}

#[derive(Serialize, Deserialize)]
struct TopicIdFile(u128);

impl Format for TopicIdFile {
    const VERSION: u16 = 1;
}

/// A locked data directory. Every method blocks; share it between threads in an `Arc`.
#[derive(Debug)]
pub struct DataDir {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    node_id: i32,
    _lock: Box<dyn Any + Send + Sync>,
    /// A lock on the directory itself, which stands for one on each log's folder.
    logs_lock: Mutex<Option<LockGuard>>,
    limits: Arc<SharedLimits>,
    /// Read when the first log is opened.
    journal: Mutex<Option<Arc<Journal>>>,
}

impl DataDir {
    /// Creates or opens the directory and locks it. Refuses another node's.
    pub fn open(disk: Arc<dyn Disk>, path: &Path, node_id: i32) -> Result<Self, DataDirError> {
        let path = path.to_owned();
        disk.create_dir(&path).map_err(at(&path))?;
        let names = disk.list(&path).map_err(at(&path))?;
        if names.iter().any(|name| name == KAFKA_IDENTITY) {
            return Err(DataDirError::Kafka { path });
        }
        let lock = match disk.lock(&path.join(LOCK)) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                return Err(DataDirError::Locked { path });
            }
            other => other.map_err(at(&path))?,
        };
        let dir = Self {
            disk,
            path,
            node_id,
            _lock: lock,
            logs_lock: Mutex::default(),
            limits: Arc::default(),
            journal: Mutex::default(),
        };
        match dir.read::<Identity>(&dir.path.join(IDENTITY))? {
            Some(identity) if identity.node_id == node_id => {}
            Some(identity) => {
                return Err(DataDirError::OtherNode {
                    path: dir.path,
                    found: identity.node_id,
                    expected: node_id,
                });
            }
            None if dir.partitions()?.is_empty() => dir.write_identity(None)?,
            None => {
                let path = dir.path.join(IDENTITY);
                return Err(DataDirError::Unlabelled { path });
            }
        }
        for name in names.iter().filter(|name| is_deleted_folder(name)) {
            let path = dir.path.join(name);
            if_present(dir.disk.remove_dir(&path)).map_err(at(&path))?;
        }
        Ok(dir)
    }

    /// Keeps brokers out of the data directory at `path` until the guard is dropped, for tools
    /// that change its files. `None` if it is no data directory.
    pub(crate) fn lock_for_repair(
        disk: &dyn Disk,
        path: &Path,
    ) -> Result<Option<Box<dyn Any + Send + Sync>>, DataDirError> {
        if !disk
            .list(path)
            .map_err(at(path))?
            .iter()
            .any(|name| name == LOCK)
        {
            return Ok(None);
        }
        match disk.lock(&path.join(LOCK)) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                Err(DataDirError::Locked { path: path.into() })
            }
            other => other.map(Some).map_err(at(path)),
        }
    }

    /// Keeps everybody else from opening a log in this directory, for as long as it is open.
    pub(crate) fn lock_logs(&self) -> io::Result<()> {
        let mut held = (self.logs_lock.lock()).unwrap_or_else(PoisonError::into_inner);
        if held.is_none() {
            *held = Some(self.disk.lock(&self.path)?);
        }
        Ok(())
    }

    pub(crate) fn journal(&self) -> Result<Arc<Journal>, Fault> {
        let mut journal = self.journal.lock().unwrap_or_else(PoisonError::into_inner);
        let opened = match journal.take() {
            Some(opened) => opened,
            None => Arc::new(Journal::open(self.disk.clone(), &self.path)?),
        };
        Ok(journal.insert(opened).clone())
    }

    pub(crate) fn limits(&self) -> &Arc<SharedLimits> {
        &self.limits
    }

    pub(crate) fn exists(disk: &dyn Disk, path: &Path) -> bool {
        disk.open_read_only(&path.join(LOCK)).is_ok()
    }

    /// A log that was cut no longer holds all that the clean stop vouched for.
    pub(crate) fn forget_clean_stop(disk: &dyn Disk, path: &Path) -> Result<(), DataDirError> {
        let path = path.join(CLEAN_STOP);
        small_file::remove(disk, &path).map_err(at(&path))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn disk(&self) -> &Arc<dyn Disk> {
        &self.disk
    }

    /// `None` until the node has joined a cluster.
    pub fn cluster_id(&self) -> Result<Option<String>, DataDirError> {
        let identity = self.read::<Identity>(&self.path.join(IDENTITY))?;
        Ok(identity.and_then(|identity| identity.cluster_id))
    }

    /// Records the cluster the first time, and from then on refuses any other.
    pub fn join_cluster(&self, cluster_id: &str) -> Result<(), DataDirError> {
        match self.cluster_id()? {
            None => self.write_identity(Some(cluster_id.to_owned())),
            Some(found) if found == cluster_id => Ok(()),
            Some(found) => Err(DataDirError::OtherCluster {
                path: self.path.clone(),
                found,
                expected: cluster_id.to_owned(),
            }),
        }
    }

    /// Records a clean stop. Call it after every log is closed.
    pub fn mark_clean_stop(&self, broker_epoch: i64) -> Result<(), DataDirError> {
        self.write(&self.path.join(CLEAN_STOP), &CleanStop(broker_epoch))
    }

    /// The broker epoch of the last run, if it stopped cleanly. The mark is durably removed, so
    /// call this before the first append. A damaged mark counts as none.
    pub fn take_clean_stop(&self) -> Result<Option<i64>, DataDirError> {
        let epoch = self.read(&self.path.join(CLEAN_STOP)).unwrap_or(None);
        Self::forget_clean_stop(&*self.disk, &self.path)?;
        Ok(epoch.map(|CleanStop(epoch)| epoch))
    }

    /// Records where one event loop's logs end, so that a folder which is replaced by an older
    /// copy does not pass for one that stopped cleanly.
    pub fn mark_log_ends(
        &self,
        event_loop: u16,
        broker_epoch: i64,
        ends: Vec<LogEnd>,
    ) -> Result<(), DataDirError> {
        let path = self.path.join(format!("{LOG_ENDS_PREFIX}{event_loop}"));
        self.write(&path, &LogEnds { broker_epoch, ends })
    }

    /// What all loops of that run have recorded. A damaged file counts as none.
    pub fn log_ends(&self, broker_epoch: i64) -> Result<Vec<LogEnd>, DataDirError> {
        let names = self.disk.list(&self.path).map_err(at(&self.path))?;
        let names = names
            .iter()
            .filter(|name| name.starts_with(LOG_ENDS_PREFIX));
        let files = names.filter_map(|name| self.read::<LogEnds>(&self.path.join(name)).ok()?);
        let current = files.filter(|file| file.broker_epoch == broker_epoch);
        Ok(current.flat_map(|file| file.ends).collect())
    }

    /// Replaces this node's copy of the cluster's metadata.
    pub fn save_metadata(&self, image: Vec<u8>) -> Result<(), DataDirError> {
        let (node_id, image) = (self.node_id, image.into());
        self.write(&self.path.join(METADATA), &MetadataFile { node_id, image })
    }

    /// The copy in the data directory at `path`, or in the file at `path`, with its node's id.
    pub fn read_metadata<T>(
        disk: &dyn Disk,
        path: &Path,
        decode: impl FnOnce(&[u8]) -> Option<T>,
    ) -> Result<Option<(i32, T)>, DataDirError> {
        let path = match disk.list(path) {
            Ok(_) => path.join(METADATA),
            Err(_) => path.to_owned(),
        };
        let file = small_file::read(disk, &path).map_err(DataDirError::Unreadable)?;
        let Some(MetadataFile { node_id, image }) = file else {
            return Ok(None);
        };
        let image = decode(&image).ok_or(DataDirError::LaterRelease { path })?;
        Ok(Some((node_id, image)))
    }

    /// Every partition folder, sorted by name. Data whose topic id is lost is an error, since
    /// guessing could get it deleted as another topic's.
    pub fn partitions(&self) -> Result<Vec<PartitionDir>, DataDirError> {
        let mut found = Vec::new();
        for name in self.disk.list(&self.path).map_err(at(&self.path))? {
            let Some((topic, index)) = split_folder_name(&name) else {
                continue;
            };
            let path = self.path.join(&name);
            if let Some(topic_id) = self.topic_id(&path)? {
                found.push(PartitionDir {
                    topic: topic.to_owned(),
                    index,
                    topic_id,
                    path,
                });
            }
        }
        Ok(found)
    }

    /// Returns the partition's folder, making it if need be. A folder of that name with another
    /// topic id is renamed to end in `.stray`, since nothing proves that its topic was deleted.
    pub fn create_partition(
        &self,
        topic: &str,
        index: i32,
        topic_id: u128,
    ) -> Result<PathBuf, DataDirError> {
        let path = self.folder(topic, index)?;
        match self.topic_id(&path)? {
            Some(found) if found == topic_id => {
                // A process that died while making the folder may have left these unsynced.
                self.disk.sync_dir(&path).map_err(at(&path))?;
                return Ok(path);
            }
            Some(found) => {
                let short = &topic[..topic.len().min(MAX_STRAY_TOPIC_LENGTH)];
                let stray = self
                    .path
                    .join(format!("{short}-{index}.{found:032x}{STRAY_SUFFIX}"));
                self.disk.rename(&path, &stray).map_err(at(&path))?;
                self.disk.sync_dir(&self.path).map_err(at(&self.path))?;
            }
            None => {}
        }
        self.disk.create_dir(&path).map_err(at(&path))?;
        self.write(&path.join(TOPIC_ID), &TopicIdFile(topic_id))?;
        Ok(path)
    }

    /// Deletes the partition's folder if it has this topic id. Its log must not be open.
    pub fn remove_partition(
        &self,
        topic: &str,
        index: i32,
        topic_id: u128,
    ) -> Result<(), DataDirError> {
        let path = self.folder(topic, index)?;
        if self.topic_id(&path)? == Some(topic_id) {
            remove_folder(&*self.disk, &path).map_err(at(&path))?;
        }
        Ok(())
    }

    fn folder(&self, topic: &str, index: i32) -> Result<PathBuf, DataDirError> {
        let name = format!("{topic}-{index}");
        if split_folder_name(&name) != Some((topic, index)) {
            let error = io::Error::other(format!("{name:?} is not a partition's name"));
            return Err(at(&self.path)(error));
        }
        Ok(self.path.join(name))
    }

    /// `None` if the folder is absent, or was never finished.
    fn topic_id(&self, folder: &Path) -> Result<Option<u128>, DataDirError> {
        use io::ErrorKind::{NotADirectory, NotFound};
        let names = match self.disk.list(folder) {
            Err(error) if matches!(error.kind(), NotFound | NotADirectory) => return Ok(None),
            other => other.map_err(at(folder))?,
        };
        let path = folder.join(TOPIC_ID);
        match self.read(&path)? {
            None if names.iter().any(|name| !name.ends_with(TEMPORARY_SUFFIX)) => {
                Err(DataDirError::Unlabelled { path })
            }
            file => Ok(file.map(|TopicIdFile(id)| id)),
        }
    }

    fn write_identity(&self, cluster_id: Option<String>) -> Result<(), DataDirError> {
        let identity = Identity {
            node_id: self.node_id,
            cluster_id,
        };
        self.write(&self.path.join(IDENTITY), &identity)
    }

    fn write<T: Format>(&self, path: &Path, value: &T) -> Result<(), DataDirError> {
        small_file::write(&*self.disk, path, value).map_err(at(path))
    }

    fn read<T: Format>(&self, path: &Path) -> Result<Option<T>, DataDirError> {
        small_file::read(&*self.disk, path).map_err(DataDirError::Unreadable)
    }
}

/// Takes a folder out of use in one durable step, then deletes it.
pub(crate) fn remove_folder(disk: &dyn Disk, path: &Path) -> io::Result<()> {
    let parent = crate::disk::parent(path);
    // A topic's name may fill a file name, so the new name cannot simply extend the old one.
    let tag = crc_fast::crc64_nvme(path.as_os_str().as_encoded_bytes());
    let doomed = parent.join(format!("{tag:016x}{DELETED_SUFFIX}"));
    if_present(disk.remove_dir(&doomed))?;
    match disk.rename(path, &doomed) {
        // A rename may need space, and deleting the records is what frees some.
        Err(error) if crate::disk::is_full(&error) => {
            let names = disk.list(path)?;
            let is_segment = |name: &&String| {
                [".log", ".next", ".old"]
                    .iter()
                    .any(|it| name.ends_with(it))
            };
            for name in names.iter().filter(is_segment) {
                disk.remove_file(&path.join(name))?;
            }
            disk.rename(path, &doomed)?;
        }
        other => other?,
    }
    disk.sync_dir(parent)?;
    disk.remove_dir(&doomed)
}

fn is_deleted_folder(name: &str) -> bool {
    name.strip_suffix(DELETED_SUFFIX)
        .is_some_and(|tag| tag.len() == 16 && tag.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

fn split_folder_name(name: &str) -> Option<(&str, i32)> {
    let (topic, digits) = name.rsplit_once('-')?;
    let index: i32 = digits.parse().ok()?;
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    (!topic.is_empty() && topic.bytes().all(legal) && index.to_string() == digits)
        .then_some((topic, index))
}

fn at(path: &Path) -> impl FnOnce(io::Error) -> DataDirError {
    move |error| DataDirError::Io {
        path: path.to_owned(),
        error,
    }
}
