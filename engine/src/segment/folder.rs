//! The files in a log's folder.

use std::fmt;
use std::io::ErrorKind;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use crate::disk::{Disk, DiskFile, if_present};
use crate::{Damage, Fault, Flaw, Offset};

const CHECKPOINT: &str = "checkpoint";
const ASIDE_SUFFIX: &str = ".aside";
const COPY_BYTES: u64 = 1 << 20;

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
    /// Records the log's start until a checkpoint does, when the disk is too full or slow for one.
    Start(Offset),
}

impl Name {
    /// For an empty file that is about to be renamed. Real spares are numbered from 1.
    pub(crate) const EMPTY: Self = Self::Spare(0);

    pub(crate) fn parse(name: &str) -> Option<Self> {
        if name == CHECKPOINT {
            return Some(Self::Checkpoint);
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

/// A log's folder. Its methods block, and put the path into their errors.
#[derive(Debug)]
pub(crate) struct Folder {
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) dir: PathBuf,
}

impl Folder {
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
    pub(crate) fn move_aside(&self, name: Name) -> Result<PathBuf, Fault> {
        let (from, to) = (self.path(name), self.aside_path(name, 0)?);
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
    ) -> Result<PathBuf, Fault> {
        let path = self.aside_path(name, range.start)?;
        let copy = self.disk.create(&path).map_err(Fault::io(&path))?;
        let filled = range
            .clone()
            .step_by(COPY_BYTES as usize)
            .try_for_each(|at| {
                let mut bytes = vec![0; COPY_BYTES.min(range.end - at) as usize];
                match file.read_at(at, &mut bytes) {
                    Err(error) if bad_sectors == BadSectors::Fail => return Err(error),
                    _ => {}
                }
                copy.write_at(at - range.start, &bytes)
            });
        if let Err(error) = filled.and_then(|()| copy.sync()) {
            let _ = self.disk.remove_file(&path);
            return Err(Fault::io(&path)(error));
        }
        self.sync()?;
        Ok(path)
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
    fn aside_path(&self, name: Name, position: u64) -> Result<PathBuf, Fault> {
        let taken = self.disk.list(&self.dir).map_err(Fault::io(&self.dir))?;
        let free = (1u64..)
            .map(|n| format!("{name}.from-{position}.{n}{ASIDE_SUFFIX}"))
            .find(|candidate| taken.binary_search(candidate).is_err());
        Ok(self
            .dir
            .join(free.expect("a folder holds finitely many names")))
    }
}
