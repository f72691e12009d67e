//! The disk under the brokers: choosing it, and keeping their logs within a budget.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::error::Error;
use super::plan::CellPlan;

const DEFAULT_BUDGET_BYTES: u64 = 6 << 30;
/// Smaller segments would make rolling them a large part of what is measured.
const SEGMENT_BYTES_MIN: u64 = 8 << 20;
/// Kafka's default.
const SEGMENT_BYTES_MAX: u64 = 1 << 30;
/// A cell is given up when less than this is free, before the machine's other users suffer.
const RESERVE_BYTES: u64 = 128 << 20;

const SCRATCH_PREFIX: &str = "acklog-lab-";
/// Locked while a lab uses the folder that holds it.
const LOCK_FILE: &str = "acklog-lab.lock";
const RAMFS_MAGIC: u32 = 0x8584_58f6;

pub(super) struct Storage {
    parent: PathBuf,
    in_memory: bool,
    free_bytes: u64,
    budget_bytes: u64,
}

/// The limits of each replica of each partition.
pub(super) struct LogLimits {
    pub segment_bytes: u64,
    pub retention_bytes: u64,
}

impl LogLimits {
    /// Of one replica of each of the cell's partitions. Retention removes whole segments, and
    /// not at once.
    pub fn peak_bytes_of(&self, cell: &CellPlan) -> u64 {
        let each = self.retention_bytes.saturating_add(4 * self.segment_bytes);
        each.saturating_mul(u64::from(cell.topics) * u64::from(cell.partitions))
    }
}

impl Storage {
    pub fn choose(dir: Option<&Path>, budget_bytes: Option<u64>) -> Result<Self, Error> {
        if let Some(dir) = dir {
            return Self::at(dir, budget_bytes);
        }
        match Self::at(&std::env::temp_dir(), budget_bytes) {
            Ok(storage) if !storage.in_memory => Ok(storage),
            first => Self::at(Path::new("/var/tmp"), budget_bytes).or(first),
        }
    }

    fn at(dir: &Path, budget_bytes: Option<u64>) -> Result<Self, Error> {
        let parent = std::path::absolute(dir).map_err(Error::io(dir))?;
        let existing = parent
            .ancestors()
            .find(|path| path.exists())
            .unwrap_or(&parent);
        if !existing.is_dir() {
            return Err(Error::io(existing)(rustix::io::Errno::NOTDIR));
        }
        let kind = rustix::fs::statfs(existing).map_err(Error::io(dir))?.f_type as u32;
        let free_bytes = free_bytes(existing)?;
        Ok(Self {
            in_memory: [libc::TMPFS_MAGIC as u32, RAMFS_MAGIC].contains(&kind),
            budget_bytes: budget_bytes.unwrap_or(default_budget(free_bytes)),
            free_bytes,
            parent,
        })
    }

    /// For logs that lie on other machines, the fullest of which has this much free.
    pub fn budget_for_hosts(&mut self, budget_bytes: Option<u64>, free_bytes: Option<u64>) {
        self.budget_bytes = budget_bytes.unwrap_or(default_budget(free_bytes.unwrap_or(u64::MAX)));
    }

    pub fn dir(&self) -> &Path {
        &self.parent
    }

    pub fn check_syncs(&self) -> Result<(), Error> {
        if !self.in_memory {
            return Ok(());
        }
        Err(Error::Machine(format!(
            "{} is on tmpfs, where fsync does nothing, so fsync cells are refused; choose a real \
             disk with --dir, or add --fsync never",
            self.parent.display()
        )))
    }

    pub fn check_room(&self, needed_bytes: u64) -> Result<(), Error> {
        if needed_bytes == 0 || needed_bytes.saturating_add(RESERVE_BYTES) <= self.free_bytes {
            return Ok(());
        }
        Err(Error::Machine(format!(
            "the plan may need {} MiB in {}, where {} MiB are free; choose another disk with \
             --dir, or lower --disk-budget, the partitions or the backlog",
            needed_bytes >> 20,
            self.parent.display(),
            self.free_bytes >> 20
        )))
    }

    pub fn check_not_full(&self) -> Result<(), Error> {
        if free_bytes(&self.parent)? >= RESERVE_BYTES {
            return Ok(());
        }
        Err(Error::Machine(
            "the disk is nearly full; free some space, or lower --disk-budget".into(),
        ))
    }

    /// Each replica's share of the budget, half of it kept and half of it slack. It depends only on
    /// the number of partitions, so that cells which are compared have the same segments.
    pub fn limits(&self, cell: &CellPlan) -> LogLimits {
        let partitions = u64::from(cell.topics) * u64::from(cell.partitions);
        let share = self.budget_bytes / (partitions * u64::from(cell.replication_factor.max(3)));
        let whole_mib = (share / 8) >> 20 << 20;
        let given = |name: &str| {
            cell.topic_settings
                .get(name)
                .and_then(|text| text.parse::<i64>().ok())
        };
        let segment_bytes = given("segment.bytes")
            .map_or(
                whole_mib.clamp(SEGMENT_BYTES_MIN, SEGMENT_BYTES_MAX),
                i64::unsigned_abs,
            )
            .min(u32::MAX.into());
        let backlog = (cell.workload.backlog_bytes / partitions).saturating_mul(2);
        let retention_bytes = given("retention.bytes")
            .map_or((share / 2).max(2 * segment_bytes).max(backlog), |bytes| {
                bytes.try_into().unwrap_or(i64::MAX as u64)
            });
        LogLimits {
            segment_bytes,
            retention_bytes,
        }
    }

    /// A folder for this run's clusters. Also removes those that killed labs left behind.
    pub fn scratch(&self) -> Result<Scratch, Error> {
        let failed = Error::io(&self.parent);
        fs::create_dir_all(&self.parent).map_err(&failed)?;
        for entry in fs::read_dir(&self.parent).map_err(&failed)?.flatten() {
            if is_abandoned(&entry) {
                // Another lab may be removing it too.
                let _ = fs::remove_dir_all(entry.path());
            }
        }
        let dir = tempfile::Builder::new()
            .prefix(SCRATCH_PREFIX)
            .tempdir_in(&self.parent)
            .map_err(&failed)?;
        // Locked before it has its name, so that no other lab ever sees it unlocked.
        let lock = tempfile::NamedTempFile::new_in(dir.path()).map_err(&failed)?;
        lock.as_file().lock().map_err(&failed)?;
        let lock = lock
            .persist(dir.path().join(LOCK_FILE))
            .map_err(|error| failed(error.error))?;
        Ok(Scratch { dir, _lock: lock })
    }
}

pub(super) struct Scratch {
    dir: TempDir,
    _lock: File,
}

impl Scratch {
    pub fn path(&self) -> &Path {
        self.dir.path()
    }
}

fn default_budget(free_bytes: u64) -> u64 {
    DEFAULT_BUDGET_BYTES.min(free_bytes / 2)
}

fn is_abandoned(entry: &fs::DirEntry) -> bool {
    use std::os::unix::fs::MetadataExt;
    let ours =
        |meta: fs::Metadata| meta.is_dir() && meta.uid() == rustix::process::geteuid().as_raw();
    entry
        .file_name()
        .to_string_lossy()
        .starts_with(SCRATCH_PREFIX)
        && entry.metadata().is_ok_and(ours)
        && File::open(entry.path().join(LOCK_FILE)).is_ok_and(|lock| lock.try_lock().is_ok())
}

fn free_bytes(dir: &Path) -> Result<u64, Error> {
    let space = rustix::fs::statvfs(dir).map_err(Error::io(dir))?;
    Ok(space.f_bavail.saturating_mul(space.f_frsize))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_folders_of_dead_labs_are_removed() {
        let parent = tempfile::tempdir().unwrap();
        let storage = Storage::choose(Some(parent.path()), None).unwrap();
        let live = storage.scratch().unwrap();
        let [dead, users] =
            ["acklog-lab-dead", "acklog-lab-notes"].map(|name| parent.path().join(name));
        fs::create_dir(&dead).unwrap();
        fs::write(dead.join(LOCK_FILE), "").unwrap();
        fs::create_dir(&users).unwrap();

        storage.scratch().unwrap();
        assert_eq!(
            [live.path(), &dead, &users].map(Path::exists),
            [true, false, true]
        );
    }
}
