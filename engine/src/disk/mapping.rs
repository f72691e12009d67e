//! Shared file mappings whose bytes can be lent out as [`Bytes`].
//!
//! Lent bytes must neither change nor vanish. Writes are refused below the highest lent position.
//! Before a file is cut, each mapping that lent bytes above the cut gets a private copy of them at
//! the same address, so a reply that is still queued sends what was read, and never takes SIGBUS.
//! As with any mapping, another process that changes the file breaks this; the data directory's
//! lock is there to keep it out.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::{io, ptr, slice};

use bytes::Bytes;
use memmap2::{Advice, MmapMut, MmapOptions, MmapRaw, UncheckedAdvice};
use rustix::mm::MremapFlags;

use super::Mapping;
use super::sigbus::Guard;

/// Populating keeps a processor, and a lock that the process's other mappings need, so it is done
/// in pieces of this size. Huge pages are not asked for: zeroing them holds up the event loops.
const POPULATE_PIECE_BYTES: u64 = 64 << 10;

/// Device, inode and address.
type Key = (u64, u64, usize);

/// Every live mapping. It is per process because lent bytes may outlive the log that lent them.
fn registry() -> MutexGuard<'static, BTreeMap<Key, Weak<OsMapping>>> {
    static LIVE: Mutex<BTreeMap<Key, Weak<OsMapping>>> = Mutex::new(BTreeMap::new());
    LIVE.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Debug)]
pub(super) struct OsMapping {
    /// Before `raw`, so that it is dropped while the addresses are still this mapping's.
    guard: Guard,
    raw: MmapRaw,
    /// The file position of the first mapped byte, on a page boundary.
    start: u64,
    /// The file position below which bytes may be on loan.
    lent: AtomicU64,
    writable: bool,
    key: Key,
}

impl OsMapping {
    pub(super) fn new(file: &File, range: Range<u64>, writable: bool) -> io::Result<Arc<Self>> {
        let start = page_floor(range.start);
        let mut options = MmapOptions::new();
        options.offset(start).len((range.end - start) as usize);
        let raw = if writable {
            options.map_raw(file)?
        } else {
            options.map_raw_read_only(file)?
        };
        let metadata = file.metadata()?;
        let key = (metadata.dev(), metadata.ino(), raw.as_ptr() as usize);
        let mapping = Arc::new(Self {
            guard: Guard::new(raw.as_ptr().addr(), raw.len()),
            raw,
            start,
            lent: AtomicU64::new(0),
            writable,
            key,
        });
        registry().insert(key, Arc::downgrade(&mapping));
        Ok(mapping)
    }

    /// Where `length` bytes at a file position lie in the mapping.
    #[inline]
    fn locate(&self, position: u64, length: usize) -> usize {
        let at = position.checked_sub(self.start).map(|at| at as usize);
        at.filter(|&at| length <= self.raw.len() && at <= self.raw.len() - length)
            .expect("the range lies inside the mapping")
    }

    fn populate(&self, advice: Advice, range: Range<u64>) -> io::Result<()> {
        if range.is_empty() {
            return Ok(());
        }
        let length = (range.end - range.start) as usize;
        match self
            .raw
            .advise_range(advice, self.locate(range.start, length), length)
        {
            // Kernels before 5.14 cannot populate; the pages then come in on first use.
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => Ok(()),
            other => other,
        }
    }

    /// Swaps the pages that hold lent bytes at or above `cut` for a private copy.
    fn detach(&self, file: &File, cut: u64) -> io::Result<()> {
        let lent = self.lent.load(Ordering::Acquire);
        if lent <= cut {
            return Ok(());
        }
        let from = page_floor(cut).max(self.start);
        let length = (lent - from) as usize;
        let at = self.locate(from, length);
        let mut copy = MmapMut::map_anon(length)?;
        // Bytes that the file has already lost, or cannot give back, stay zero.
        let readable = file
            .metadata()?
            .len()
            .saturating_sub(from)
            .min(length as u64);
        let _ = file.read_exact_at(&mut copy[..readable as usize], from);
        // SAFETY: the target is a page-aligned part of this mapping, and the kernel swaps it in one
        // step for pages with the same contents, so readers on other threads see no change.
        unsafe {
            rustix::mm::mremap_fixed(
                copy.as_mut_ptr().cast(),
                length,
                length,
                MremapFlags::MAYMOVE,
                self.raw.as_mut_ptr().add(at).cast(),
            )?;
        }
        // Its pages have moved into `raw`, which unmaps them.
        std::mem::forget(copy);
        // What is above the cut is private now, and a later cut must not copy the file over it.
        self.lent.store(from, Ordering::Release);
        Ok(())
    }
}

impl Mapping for OsMapping {
    fn lend(self: Arc<Self>, range: Range<u64>) -> Bytes {
        let length = (range.end - range.start) as usize;
        let at = self.locate(range.start, length);
        self.lent.fetch_max(range.end, Ordering::AcqRel);
        Bytes::from_owner(MappedBytes {
            mapping: self,
            at,
            length,
        })
    }

    #[inline]
    fn read(&self, position: u64, buffer: &mut [u8]) {
        let at = self.locate(position, buffer.len());
        // SAFETY: `locate` checked the range, and a `&mut` buffer cannot lie in the mapping.
        unsafe {
            ptr::copy_nonoverlapping(self.raw.as_ptr().add(at), buffer.as_mut_ptr(), buffer.len());
        }
    }

    #[inline]
    fn write(&self, position: u64, bytes: &[u8]) {
        let at = self.locate(position, bytes.len());
        assert!(self.writable && position >= self.lent.load(Ordering::Acquire));
        // SAFETY: `locate` checked the range. It is above every loan, so no reference points into
        // it, and `bytes` cannot overlap it.
        unsafe {
            ptr::copy_nonoverlapping(bytes.as_ptr(), self.raw.as_mut_ptr().add(at), bytes.len());
        }
    }

    fn populate_for_read(&self, range: Range<u64>) -> io::Result<()> {
        self.populate(Advice::PopulateRead, range)
    }

    fn populate_for_write(&self, range: Range<u64>) -> io::Result<()> {
        for start in range.clone().step_by(POPULATE_PIECE_BYTES as usize) {
            if start > range.start {
                std::thread::yield_now();
            }
            let end = range.end.min(start + POPULATE_PIECE_BYTES);
            self.populate(Advice::PopulateWrite, start..end)?;
        }
        Ok(())
    }

    #[inline]
    fn check(&self) -> io::Result<()> {
        match self.guard.has_faulted() {
            true => Err(io::Error::from_raw_os_error(libc::EIO)),
            false => Ok(()),
        }
    }

    fn release(&self, range: Range<u64>) {
        let (from, to) = (page_floor(range.start), page_floor(range.end));
        if from < to {
            let length = (to - from) as usize;
            let at = self.locate(from, length);
            // SAFETY: the pages are shared with the file, so they fault back in unchanged. (A
            // detached or failed mapping has private ones, but is never used again.)
            let _ = unsafe {
                self.raw
                    .unchecked_advise_range(UncheckedAdvice::DontNeed, at, length)
            };
        }
    }
}

impl Drop for OsMapping {
    fn drop(&mut self) {
        registry().remove(&self.key);
    }
}

struct MappedBytes {
    mapping: Arc<OsMapping>,
    at: usize,
    length: usize,
}

impl AsRef<[u8]> for MappedBytes {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: `lend` checked the range and marked it lent, so it is not written again, and the
        // `Arc` keeps it mapped.
        unsafe { slice::from_raw_parts(self.mapping.raw.as_ptr().add(self.at), self.length) }
    }
}

/// Call before cutting `file` to `size`.
pub(super) fn detach_lent_bytes(file: &File, size: u64) -> io::Result<()> {
    (of_file(file)?.iter()).try_for_each(|mapping| mapping.detach(file, size))
}

/// The file's live mappings, under whatever name or handle they were made.
pub(super) fn of_file(file: &File) -> io::Result<Vec<Arc<OsMapping>>> {
    let metadata = file.metadata()?;
    let (device, inode) = (metadata.dev(), metadata.ino());
    let of_file = (device, inode, 0)..=(device, inode, usize::MAX);
    let live: Vec<_> = registry()
        .range(of_file)
        .filter_map(|(_, weak)| weak.upgrade())
        .collect();
    Ok(live)
}

fn page_floor(position: u64) -> u64 {
    position & !(rustix::param::page_size() as u64 - 1)
}
