//! The one door to the file system, so that tests and simulations can stand in for it.
//!
//! What the engine trusts a disk to do:
//! - bytes and lengths are durable once [`DiskFile::sync`] returns, and names once
//!   [`Disk::sync_dir`] does; before that, any part of them may survive a power cut;
//! - a rename is atomic;
//! - rewriting part of a sector does not harm the rest of it;
//! - allocated space reads as zeros.

mod kernel;
mod mapping;
mod os;
mod sigbus;
mod write_back;

use std::any::Any;
use std::fmt::Debug;
use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

pub use kernel::check_kernel;
pub use os::OsDisk;

/// Holds a lock until it is dropped.
pub type LockGuard = Box<dyn Any + Send + Sync>;

/// A file system. Every method may block.
pub trait Disk: Debug + Send + Sync {
    /// Opens an empty file for reading and writing, emptying any that has this name.
    fn create(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>>;
    /// Opens an existing file for reading and writing.
    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>>;
    /// Opens an existing file for reading only.
    fn open_read_only(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>>;
    /// Makes a directory and any missing parents, durably.
    fn create_dir(&self, path: &Path) -> io::Result<()>;
    /// The names in a directory, sorted. Names that are not UTF-8 are left out.
    fn list(&self, dir: &Path) -> io::Result<Vec<String>>;
    /// Renames a file, replacing any file at `to`, or a directory.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove_file(&self, path: &Path) -> io::Result<()>;
    /// Removes a directory with all that it holds.
    fn remove_dir(&self, path: &Path) -> io::Result<()>;
    /// Makes the directory's names durable.
    fn sync_dir(&self, dir: &Path) -> io::Result<()>;
    /// Locks the directory or file at `path`, creating a file if need be, until the guard is
    /// dropped. Fails with [`io::ErrorKind::WouldBlock`] if somebody else holds it.
    fn lock(&self, path: &Path) -> io::Result<LockGuard>;

    /// Like [`lock`](Self::lock), but several such guards may be held together. A disk without
    /// shared locks gives an exclusive one.
    fn lock_shared(&self, path: &Path) -> io::Result<LockGuard> {
        self.lock(path)
    }

    /// A whole file.
    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        let file = self.open_read_only(path)?;
        let mut bytes = vec![0; file.size()? as usize];
        file.read_at(0, &mut bytes)?;
        Ok(bytes)
    }
}

/// An open file.
pub trait DiskFile: Debug + Send + Sync {
    fn size(&self) -> io::Result<u64>;
    /// Fills `buffer`, or fails with [`io::ErrorKind::UnexpectedEof`].
    fn read_at(&self, position: u64, buffer: &mut [u8]) -> io::Result<()>;
    /// Writes all of `bytes`. After an error, any part of them may have been written.
    fn write_at(&self, position: u64, bytes: &[u8]) -> io::Result<()>;
    /// Sets the length. Bytes that a mapping has lent out stay as they were for their holders;
    /// a mapping that had lent bytes above `size` must not be used again.
    fn set_size(&self, size: u64) -> io::Result<()>;
    /// Reserves space, growing the file if need be, so that writes there cannot run out of it.
    fn allocate(&self, range: Range<u64>) -> io::Result<()>;
    /// Makes the bytes and the length durable. After a failure the cache may hold bytes that the
    /// disk does not, and a second call may succeed without writing them.
    fn sync(&self) -> io::Result<()>;
    /// Does a part of a later sync's writing now. Nothing becomes durable, but a failure counts as
    /// that sync's, which may not report it again.
    fn write_back(&self, range: Range<u64>) -> io::Result<()>;
    /// Drops clean cached pages, so that the next read shows what the disk holds.
    fn evict(&self, range: Range<u64>) -> io::Result<()>;
    /// Maps a range, which may reach past the end of the file. The mapping outlives the handle.
    fn map(&self, range: Range<u64>) -> io::Result<Arc<dyn Mapping>>;
    /// Whether allocated space is safe to write through a mapping. On a copy-on-write file system
    /// it is not: a full disk would show as SIGBUS.
    fn writes_in_place(&self) -> bool;
    /// Whether it is both safe and cheap to write over the whole file: no mapping shows its bytes,
    /// they are in the page cache, and they are written in place.
    fn is_reusable(&self) -> bool {
        false
    }
    /// The descriptor, if the kernel can be asked to sync this file.
    fn descriptor(&self) -> Option<BorrowedFd<'_>>;
}

/// A file mapped into memory. Positions are those of the file.
///
/// Only the `populate` methods may be aimed past the end of the file. All methods panic outside
/// the mapped range.
pub trait Mapping: Debug + Send + Sync {
    /// Lends bytes out without copying them. They must never be written again.
    fn lend(self: Arc<Self>, range: Range<u64>) -> Bytes;
    /// Copies bytes out.
    fn read(&self, position: u64, buffer: &mut [u8]);
    /// Copies bytes in, above all that was lent. One thread at a time may write, and not to bytes
    /// that another is reading.
    fn write(&self, position: u64, bytes: &[u8]);
    /// Pages a range in, and reports the errors that touching it would raise as SIGBUS.
    fn populate_for_read(&self, range: Range<u64>) -> io::Result<()>;
    /// Takes the page faults of a later write now.
    fn populate_for_write(&self, range: Range<u64>) -> io::Result<()>;
    /// Fails once the disk has refused a page. That page has read as zeros since, and what was
    /// written to it is lost.
    fn check(&self) -> io::Result<()> {
        Ok(())
    }
    /// Gives a range's page table entries back. The contents stay.
    fn release(&self, range: Range<u64>);
}

/// Whether the error goes away when somebody frees space.
pub fn is_full(error: &io::Error) -> bool {
    use io::ErrorKind::{QuotaExceeded, StorageFull};
    matches!(error.kind(), StorageFull | QuotaExceeded)
}

/// Whether the error is a shortage of space, memory or descriptors, which harms no stored byte.
pub(crate) fn is_shortage(error: &io::Error) -> bool {
    is_full(error)
        || matches!(
            error.raw_os_error(),
            Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM | libc::EFBIG)
        )
}

/// Treats "there is no such file" as success.
pub(crate) fn if_present(outcome: io::Result<()>) -> io::Result<()> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other,
    }
}

/// The directory that holds `path`.
pub(crate) fn parent(path: &Path) -> &Path {
    match path.parent() {
        Some(parent) if parent.as_os_str().is_empty() => Path::new("."),
        Some(parent) => parent,
        None => path,
    }
}

pub(crate) fn write_zeros(file: &dyn DiskFile, range: Range<u64>) -> io::Result<()> {
    // The size of these writes sets the size of the page cache's folios, and a small write into a
    // large folio costs more.
    static ZEROS: [u8; 16 << 10] = [0; 16 << 10];
    let mut position = range.start;
    while position < range.end {
        let stop = (position + 1).next_multiple_of(ZEROS.len() as u64);
        let length = stop.min(range.end) - position;
        file.write_at(position, &ZEROS[..length as usize])?;
        position += length;
    }
    Ok(())
}
