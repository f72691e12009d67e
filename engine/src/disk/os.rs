//! The real file system.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::num::NonZeroU64;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{Advice, FallocateFlags};
use rustix::io::{Errno, ReadWriteFlags, retry_on_intr};

use super::mapping::{self, OsMapping};
use super::{Disk, DiskFile, LockGuard, Mapping, parent, write_zeros};

/// `statfs` types that overwrite allocated blocks where they lie: ext4, XFS and tmpfs.
const IN_PLACE_FILE_SYSTEMS: [u32; 3] = [0xEF53, 0x5846_5342, 0x0102_1994];

/// How many places are tried to see whether a file is cached.
const CACHE_SAMPLES: u64 = 16;

/// The operating system's file system.
#[derive(Clone, Copy, Debug, Default)]
pub struct OsDisk;

impl Disk for OsDisk {
    fn create(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        let file = read_write().create(true).truncate(true).open(path)?;
        Ok(OsFile::shared(file, true))
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        Ok(OsFile::shared(read_write().open(path)?, true))
    }

    fn open_read_only(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        Ok(OsFile::shared(File::open(path)?, false))
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        if !parent(path).exists() {
            self.create_dir(parent(path))?;
        }
        match fs::create_dir(path) {
            Err(error) if !path.is_dir() => Err(error),
            // One that exists may be left from a crash before its name was synced.
            _ => self.sync_dir(parent(path)),
        }
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in fs::read_dir(dir)? {
            names.extend(entry?.file_name().into_string());
        }
        names.sort_unstable();
        Ok(names)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        fs::remove_dir_all(path)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        File::open(dir)?.sync_all()
    }

    fn lock(&self, path: &Path) -> io::Result<LockGuard> {
        let file = open_to_lock(path)?;
        file.try_lock()?;
        Ok(Box::new(Lock(file)))
    }

    fn lock_shared(&self, path: &Path) -> io::Result<LockGuard> {
        let file = open_to_lock(path)?;
        file.try_lock_shared()?;
        Ok(Box::new(Lock(file)))
    }
}

fn open_to_lock(path: &Path) -> io::Result<File> {
    if path.is_dir() {
        File::open(path)
    } else {
        read_write().create(true).truncate(false).open(path)
    }
}

fn read_write() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true);
    options
}

struct Lock(File);

impl Drop for Lock {
    /// Closing is not enough while a child between fork and exec shares the descriptor.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

#[derive(Debug)]
struct OsFile {
    file: File,
    writable: bool,
}

impl OsFile {
    fn shared(file: File, writable: bool) -> Arc<dyn DiskFile> {
        Arc::new(Self { file, writable })
    }
}

impl DiskFile for OsFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn read_at(&self, position: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(buffer, position)
    }

    fn write_at(&self, position: u64, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, position)
    }

    fn set_size(&self, size: u64) -> io::Result<()> {
        mapping::detach_lent_bytes(&self.file, size)?;
        self.file.set_len(size)
    }

    fn allocate(&self, range: Range<u64>) -> io::Result<()> {
        if range.is_empty() {
            return Ok(());
        }
        let (flags, length) = (FallocateFlags::empty(), range.end - range.start);
        match retry_on_intr(|| rustix::fs::fallocate(&self.file, flags, range.start, length)) {
            Err(Errno::OPNOTSUPP) => write_zeros(self, self.size()?..range.end),
            other => Ok(other?),
        }
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }

    fn write_back(&self, range: Range<u64>) -> io::Result<()> {
        super::write_back::write_back(&self.file, range)
    }

    fn evict(&self, range: Range<u64>) -> io::Result<()> {
        if let Some(length) = NonZeroU64::new(range.end.saturating_sub(range.start)) {
            rustix::fs::fadvise(&self.file, range.start, Some(length), Advice::DontNeed)?;
        }
        Ok(())
    }

    fn map(&self, range: Range<u64>) -> io::Result<Arc<dyn Mapping>> {
        Ok(OsMapping::new(&self.file, range, self.writable)?)
    }

    fn writes_in_place(&self) -> bool {
        rustix::fs::fstatfs(&self.file)
            .is_ok_and(|stats| IN_PLACE_FILE_SYSTEMS.contains(&(stats.f_type as u32)))
    }

    fn is_reusable(&self) -> bool {
        let is_cached = |position: &u64| {
            let mut byte = [0];
            let into = &mut [io::IoSliceMut::new(&mut byte)];
            rustix::io::preadv2(&self.file, into, *position, ReadWriteFlags::NOWAIT).is_ok()
        };
        let size = self.size().unwrap_or(0);
        let samples = (0..CACHE_SAMPLES).map(|number| size / CACHE_SAMPLES * number);
        self.writes_in_place()
            && mapping::of_file(&self.file).is_ok_and(|live| live.is_empty())
            && samples.filter(is_cached).count() as u64 >= CACHE_SAMPLES * 3 / 4
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.file.as_fd())
    }
}
