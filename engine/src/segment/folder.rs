//! The files in a log's folder.

use std::fmt;
use std::io::ErrorKind;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::{Deserialize, Serialize};

use super::scan::Scanner;
use super::write_table::ListedWrites;
use crate::disk::{Disk, DiskFile, if_present};
use crate::{Damage, Fault, Flaw, Offset};

const CHECKPOINT: &str = "checkpoint";
const RESERVE: &str = "reserve";
const ASIDE_SUFFIX: &str = ".aside";
const COMMITTED_ASIDE_SUFFIX: &str = ".committed.aside";
const COPY_BYTES: u64 = 1 << 20;
/// The unit in which a disk fails to read.
const SECTOR_BYTES: u64 = 512;

/// The name of one of a log's own files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Name {
    Checkpoint,
    Log(Offset),
    Index(Offset),
    Producers(Offset),
    /// A segment made ahead, before its base offset is known. It may hold batches, even synced
    /// ones: the rename follows the roll.
    Spare(u64),
    /// Records the log's start until a checkpoint does, when the disk is too slow for one.
    Start(Offset),
    /// The epoch and the producers at that start.
    StartSnapshot(Offset),
    /// Space that is held for recording the start when the disk is full.
    Reserve,
    /// A segment that is being written anew, to be renamed over the one with this base.
    Rewrite(Offset),
    /// The segment that had this base. It is no part of the log, and may become a spare.
    Expired(Offset),
}

impl Name {
    /// For an empty file that is about to be renamed. Real spares are numbered from 1.
    pub(crate) const EMPTY: Self = Self::Spare(0);

    /// The files beside the segment with this base.
    pub(crate) fn companions(base: Offset) -> [Self; 2] {
        [Self::Index(base), Self::Producers(base)]
    }

    pub(crate) fn parse(name: &str) -> Option<Self> {
        match name {
            CHECKPOINT => return Some(Self::Checkpoint),
            RESERVE => return Some(Self::Reserve),
            _ => {}
        }
        let (digits, suffix) = name.split_once('.')?;
        if digits.len() != 20 || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let base = Offset(digits.parse().ok()?);
        match suffix {
            "log" => Some(Self::Log(base)),
            "idx" => Some(Self::Index(base)),
            "producers" => Some(Self::Producers(base)),
            "next" => Some(Self::Spare(base.0.unsigned_abs())),
            "start" => Some(Self::Start(base)),
            "snapshot" => Some(Self::StartSnapshot(base)),
            "rewrite" => Some(Self::Rewrite(base)),
            "old" => Some(Self::Expired(base)),
            _ => None,
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Checkpoint => f.write_str(CHECKPOINT),
            Self::Log(base) => write!(f, "{base:020}.log"),
            Self::Index(base) => write!(f, "{base:020}.idx"),
            Self::Producers(base) => write!(f, "{base:020}.producers"),
            Self::Spare(number) => write!(f, "{number:020}.next"),
            Self::Start(start) => write!(f, "{start:020}.start"),
            Self::StartSnapshot(start) => write!(f, "{start:020}.snapshot"),
            Self::Reserve => f.write_str(RESERVE),
            Self::Rewrite(base) => write!(f, "{base:020}.rewrite"),
            Self::Expired(base) => write!(f, "{base:020}.old"),
        }
    }
}

/// What a copy does about bytes that the disk cannot read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BadSectors {
    Fail,
    /// They are left zero, so that a log with a bad sector can still be repaired.
    Skip,
}

/// How long bytes that were cut from a log are kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Keep {
    /// Until they are pruned.
    Bounded,
    /// Until an operator deletes them, as they may be the only copy of committed records.
    Forever,
}

/// A log's folder. Its methods block, and put the path into their errors.
#[derive(Debug)]
pub(crate) struct Folder {
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) dir: PathBuf,
    /// As of the last [`prune_aside`](Self::prune_aside).
    aside_bytes: AtomicU64,
}

impl Folder {
    pub(crate) fn new(disk: Arc<dyn Disk>, dir: &Path) -> Arc<Self> {
        let dir = dir.into();
        Arc::new(Self {
            disk,
            dir,
            aside_bytes: AtomicU64::new(0),
        })
    }

    /// Its name in the directory above, such as `orders-0`.
    pub(crate) fn name(&self) -> String {
        let dir = std::path::absolute(&self.dir).unwrap_or_default();
        (dir.file_name().unwrap_or_default().to_string_lossy()).into_owned()
    }

    pub(crate) fn path(&self, name: Name) -> PathBuf {
        self.dir.join(name.to_string())
    }

    /// The log's own files, sorted. Anything else in the folder is left alone.
    pub(crate) fn list(&self) -> Result<Vec<Name>, Fault> {
        let all = self.disk.list(&self.dir).map_err(Fault::io(&self.dir))?;
        let mut names: Vec<_> = all.iter().filter_map(|name| Name::parse(name)).collect();
        names.sort_unstable();
        Ok(names)
    }

    /// The files that hold batches, in the order of their base offsets.
    pub(crate) fn segments(&self) -> Result<Vec<(Offset, Name)>, Fault> {
        Ok(self.segments_among(&self.list()?))
    }

    pub(crate) fn segments_among(&self, names: &[Name]) -> Vec<(Offset, Name)> {
        let with_base = |&name: &Name| match name {
            Name::Log(base) => Some((base, name)),
            Name::Spare(_) => {
                let file = self.disk.open_read_only(&self.path(name)).ok()?;
                Some((Scanner::first_batch(&*file)?.start, name))
            }
            _ => None,
        };
        let mut segments: Vec<_> = names.iter().filter_map(with_base).collect();
        segments.sort_unstable();
        segments
    }

    /// Writes a file that can be rebuilt and that proves itself when read. So it is not synced,
    /// and a shortage of space only costs a rebuild later.
    pub(crate) fn write_rebuildable(&self, name: Name, bytes: &[u8]) -> Result<(), Fault> {
        let path = self.path(name);
        let written = (self.disk.create(&path)).and_then(|file| file.write_at(0, bytes));
        match written.map_err(Fault::io(&path)) {
            Err(fault) if fault.is_shortage() => Ok(()),
            other => other,
        }
    }

    /// Durably renames a synced `.rewrite` file over its segment. A shortage means that the
    /// segment is as it was.
    pub(crate) fn install_rewrite(&self, base: Offset) -> Result<(), Fault> {
        // The old index might pass for the new segment's.
        self.remove(Name::Index(base))?;
        self.sync()?;
        self.rename(Name::Rewrite(base), Name::Log(base))?;
        self.disk
            .sync_dir(&self.dir)
            .map_err(Fault::sync(&self.dir))
    }

    pub(crate) fn create(&self, name: Name) -> Result<Arc<dyn DiskFile>, Fault> {
        let path = self.path(name);
        self.disk.create(&path).map_err(Fault::io(&path))
    }

    pub(crate) fn open(&self, name: Name) -> Result<Arc<dyn DiskFile>, Fault> {
        let path = self.path(name);
        self.disk.open(&path).map_err(Fault::io(&path))
    }

    /// Opens a segment that ought to exist, so that its absence is damage.
    pub(crate) fn open_segment(&self, base: Offset) -> Result<Arc<dyn DiskFile>, Fault> {
        match self.open(Name::Log(base)) {
            Err(Fault::Io { error, .. }) if error.kind() == ErrorKind::NotFound => {
                Err(self.damage(Name::Log(base), 0, base, Flaw::Missing).into())
            }
            other => other,
        }
    }

    /// The write table of one of its files, if that has one.
    pub(crate) fn listed_writes(
        &self,
        name: Name,
        file: &dyn DiskFile,
    ) -> Result<Option<ListedWrites>, Fault> {
        ListedWrites::read(&*self.disk, &self.dir, file).map_err(Fault::io(&self.path(name)))
    }

    pub(crate) fn rename(&self, from: Name, to: Name) -> Result<(), Fault> {
        let from = self.path(from);
        self.disk
            .rename(&from, &self.path(to))
            .map_err(Fault::io(&from))
    }

    /// Succeeds if the file is already gone.
    pub(crate) fn remove(&self, name: Name) -> Result<(), Fault> {
        let path = self.path(name);
        if_present(self.disk.remove_file(&path)).map_err(Fault::io(&path))
    }

    pub(crate) fn sync(&self) -> Result<(), Fault> {
        self.disk.sync_dir(&self.dir).map_err(Fault::io(&self.dir))
    }

    /// Cuts a file to `size` and makes all of it durable.
    pub(crate) fn trim(&self, name: Name, file: &dyn DiskFile, size: u64) -> Result<(), Fault> {
        let path = self.path(name);
        file.set_size(size).map_err(Fault::io(&path))?;
        file.sync().map_err(Fault::sync(&path))
    }

    /// Takes a file out of the log and keeps it. Durable at the next [`sync`](Self::sync).
    pub(crate) fn move_aside(&self, name: Name, keep: Keep) -> Result<PathBuf, Fault> {
        let (from, to) = (self.path(name), self.aside_path(name, 0, keep)?);
        self.disk.rename(&from, &to).map_err(Fault::io(&from))?;
        Ok(to)
    }

    /// Keeps a copy of bytes that are about to be cut.
    pub(crate) fn copy_aside(
        &self,
        name: Name,
        file: &dyn DiskFile,
        range: Range<u64>,
        bad_sectors: BadSectors,
        keep: Keep,
    ) -> Result<PathBuf, Fault> {
        let path = self.aside_path(name, range.start, keep)?;
        let copy = self.disk.create(&path).map_err(Fault::io(&path))?;
        let filled = copy_bytes(file, range, &*copy, 0, bad_sectors);
        if let Err(error) = filled.and_then(|()| copy.sync()) {
            let _ = self.disk.remove_file(&path);
            return Err(Fault::io(&path)(error));
        }
        self.sync()?;
        Ok(path)
    }

    /// Deletes [bounded](Keep::Bounded) files, lowest offset first, until they fit `max_bytes`.
    /// It counts all that remain.
    pub(crate) fn prune_aside(&self, max_bytes: u64) -> Result<(), Fault> {
        let names = self.disk.list(&self.dir).map_err(Fault::io(&self.dir))?;
        let (mut bounded, mut total) = (0u64, 0);
        for name in names
            .iter()
            .rev()
            .filter(|name| name.ends_with(ASIDE_SUFFIX))
        {
            let path = self.dir.join(name);
            // An operator may be deleting it.
            let size = (self.disk.open_read_only(&path)).map_or(0, |file| file.size().unwrap_or(0));
            let is_bounded = !name.ends_with(COMMITTED_ASIDE_SUFFIX);
            bounded += if is_bounded { size } else { 0 };
            if is_bounded && bounded > max_bytes {
                if_present(self.disk.remove_file(&path)).map_err(Fault::io(&path))?;
            } else {
                total += size;
            }
        }
        self.aside_bytes.store(total, Ordering::Relaxed);
        Ok(())
    }

    pub(crate) fn aside_bytes(&self) -> u64 {
        self.aside_bytes.load(Ordering::Relaxed)
    }

    pub(crate) fn damage(&self, name: Name, position: u64, offset: Offset, flaw: Flaw) -> Damage {
        Damage {
            file: self.path(name),
            position,
            offset,
            flaw,
        }
    }

    /// `<name>.from-<position>.<n>.aside`, with the first `n` that is free.
    fn aside_path(&self, name: Name, position: u64, keep: Keep) -> Result<PathBuf, Fault> {
        let suffix = match keep {
            Keep::Bounded => ASIDE_SUFFIX,
            Keep::Forever => COMMITTED_ASIDE_SUFFIX,
        };
        let taken = self.disk.list(&self.dir).map_err(Fault::io(&self.dir))?;
        let free = (1u64..)
            .map(|n| format!("{name}.from-{position}.{n}{suffix}"))
            .find(|candidate| taken.binary_search(candidate).is_err());
        Ok(self
            .dir
            .join(free.expect("a folder holds finitely many names")))
    }
}

/// Copies a range of one file to `position` in another.
pub(crate) fn copy_bytes(
    from: &dyn DiskFile,
    range: Range<u64>,
    to: &dyn DiskFile,
    position: u64,
    bad_sectors: BadSectors,
) -> std::io::Result<()> {
    for at in range.clone().step_by(COPY_BYTES as usize) {
        let mut bytes = vec![0; COPY_BYTES.min(range.end - at) as usize];
        match bad_sectors {
            BadSectors::Fail => from.read_at(at, &mut bytes)?,
            BadSectors::Skip => read_around_bad_sectors(from, at, &mut bytes),
        }
        to.write_at(position + at - range.start, &bytes)?;
    }
    Ok(())
}

/// Fills `buffer`, with zeros where the disk cannot read.
pub(crate) fn read_around_bad_sectors(
    file: &dyn DiskFile,
    mut position: u64,
    mut buffer: &mut [u8],
) {
    if file.read_at(position, buffer).is_ok() {
        return;
    }
    while !buffer.is_empty() {
        let length = (SECTOR_BYTES - position % SECTOR_BYTES).min(buffer.len() as u64);
        let (sector, rest) = buffer.split_at_mut(length as usize);
        if file.read_at(position, sector).is_err() {
            sector.fill(0);
        }
        (position, buffer) = (position + length, rest);
    }
}
