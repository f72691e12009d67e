//! The table at the end of a reused segment file, which tells its new batches from its old bytes.
//!
//! A batch's checksum covers neither its offset nor its epoch, so a torn write could give an old
//! batch a new offset. And a record's value may hold whatever looks like the next batch. So in a
//! reused file only the writes that the table lists count. One sync covers both, and sealing cuts
//! the table off together with the last old bytes.
#![allow(
    clippy::disallowed_types,
    reason = "the key must be unguessable, and decides nothing"
)]

use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::scan::end_of_data;
use crate::batch::{self, Batches, HEADER_BYTES, crc32c};
use crate::disk::{Disk, DiskFile};
use crate::small_file::{self, Format, SmallFileError};

const MAGIC: [u8; 4] = *b"ACKW";
const VERSION: u32 = 1;
/// The magic, the version, the capacity and the log's key.
const FOOTER_BYTES: usize = 24;
/// A write's start and end, and a checksum of the headers of its batches.
const ENTRY_BYTES: usize = 12;
/// A file whose writes are smaller than this on average runs out of entries, and rolls early.
const BYTES_PER_ENTRY: u64 = 16 << 10;
const MIN_ENTRIES: u64 = 64;
const BLOCK_BYTES: u64 = 4096;
const KEY_FILE: &str = "reuse-key";

/// A random number that no client knows, so that no record can pass for a footer.
#[derive(Serialize, Deserialize)]
struct Key(u64);

impl Format for Key {
    const VERSION: u16 = 1;
}

/// The writer's view of a table.
#[derive(Clone, Copy, Debug)]
pub(crate) struct WriteTable {
    /// Batches may go up to here.
    pub(crate) capacity: u64,
    used: u64,
}

/// Where the entry of one write goes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct EntrySlot(u64);

/// What a table lists, in the order of the writes.
#[derive(Debug)]
pub(crate) struct ListedWrites(Vec<(Range<u64>, u32)>);

impl WriteTable {
    /// Makes a sealed segment of at most `capacity` bytes durably empty.
    pub(crate) fn install(
        disk: &dyn Disk,
        dir: &Path,
        file: &dyn DiskFile,
        capacity: u64,
    ) -> io::Result<Self> {
        let key = match read_key(disk, dir)? {
            Some(key) => key,
            None => {
                let key = RandomState::new().hash_one(dir);
                small_file::write(disk, &dir.join(KEY_FILE), &Key(key))?;
                key
            }
        };
        let entries = entry_range(capacity);
        file.allocate(file.size()?..entries.end + FOOTER_BYTES as u64)?;
        let mut tail = vec![0; (entries.end - entries.start) as usize];
        tail.extend(MAGIC.into_iter().chain(VERSION.to_be_bytes()));
        tail.extend(capacity.to_be_bytes().into_iter().chain(key.to_be_bytes()));
        file.write_at(entries.start, &tail)?;
        // A spare is placed in its log by its first batch.
        file.write_at(0, &[0; HEADER_BYTES])?;
        file.sync()?;
        Ok(Self { capacity, used: 0 })
    }

    pub(crate) fn free_entries(&self) -> u64 {
        entry_count(self.capacity) - self.used
    }

    pub(crate) fn next_slot(&mut self) -> EntrySlot {
        assert!(self.free_entries() > 0, "a full table takes no write");
        self.used += 1;
        EntrySlot(entry_range(self.capacity).start + (self.used - 1) * ENTRY_BYTES as u64)
    }
}

impl EntrySlot {
    /// Lists whole batches that were written at `position`.
    pub(crate) fn fill(self, file: &dyn DiskFile, position: u64, bytes: &[u8]) -> io::Result<()> {
        let batches = Batches::new(bytes).flatten();
        let checksum = batches.fold(0, |sum, batch| add_header(sum, batch.as_bytes()));
        let fields = [
            position as u32,
            position as u32 + bytes.len() as u32,
            checksum,
        ];
        file.write_at(self.0, fields.map(u32::to_be_bytes).as_flattened())
    }
}

impl ListedWrites {
    /// `None` if the file was not reused, or has been sealed since.
    pub(crate) fn read(
        disk: &dyn Disk,
        dir: &Path,
        file: &dyn DiskFile,
    ) -> io::Result<Option<Self>> {
        let Some(footer_at) = file.size()?.checked_sub(FOOTER_BYTES as u64) else {
            return Ok(None);
        };
        let Some(key) = read_key(disk, dir)? else {
            return Ok(None);
        };
        let mut footer = [0; FOOTER_BYTES];
        file.read_at(footer_at, &mut footer)?;
        let word = |at: usize| u64::from_be_bytes(footer.as_chunks().0[at]);
        if footer[..4] != MAGIC || word(2) != key {
            return Ok(None);
        }
        let (version, capacity) = (word(0) as u32, word(1));
        if version != VERSION {
            let message = format!("it has format version {version}; run the release that wrote it");
            return Err(io::Error::new(ErrorKind::Unsupported, message));
        }
        if capacity > footer_at || entry_range(capacity).end != footer_at {
            return Ok(None);
        }
        let range = entry_range(capacity);
        let mut bytes = vec![0; (range.end - range.start) as usize];
        file.read_at(range.start, &mut bytes)?;
        let entries = bytes.as_chunks::<ENTRY_BYTES>().0.iter();
        let writes = entries.filter(|it| **it != [0; ENTRY_BYTES]).map(|entry| {
            let field = |at: usize| u32::from_be_bytes(entry.as_chunks().0[at]);
            (field(0).into()..capacity.min(field(1).into()), field(2))
        });
        Ok(Some(Self(writes.collect())))
    }

    /// Nothing beyond this was acknowledged or synced.
    pub(crate) fn end(&self) -> u64 {
        let ends = self.0.iter().map(|(range, _)| range.start.max(range.end));
        ends.max().unwrap_or(0)
    }

    /// How far the batches from `from` on have the headers that were written. All before `from`
    /// must be synced, and with it the rest of a write that it lies in.
    pub(crate) fn confirmed_end(&self, file: &dyn DiskFile, from: u64) -> io::Result<u64> {
        let mut end = from;
        let later = (self.0.iter()).skip_while(|(range, _)| !range.contains(&from));
        for (range, checksum) in later {
            let is_synced = end == from && range.start < from;
            if !is_synced && (range.start != end || headers(file, range)? != Some(*checksum)) {
                break;
            }
            end = range.end;
        }
        Ok(end)
    }
}

/// The position after the last byte in `range` that an append may have written.
pub(crate) fn end_of_appends(
    listed: Option<&ListedWrites>,
    file: &dyn DiskFile,
    range: Range<u64>,
) -> u64 {
    match listed {
        Some(listed) => listed.end().min(range.end).max(range.start),
        None => end_of_data(file, range),
    }
}

/// `None` unless whole batches fill the range.
fn headers(file: &dyn DiskFile, range: &Range<u64>) -> io::Result<Option<u32>> {
    let (mut at, mut checksum, mut header) = (range.start, 0, [0; HEADER_BYTES]);
    while at + HEADER_BYTES as u64 <= range.end {
        file.read_at(at, &mut header)?;
        let Ok(size) = batch::declared_size(&header) else {
            return Ok(None);
        };
        (at, checksum) = (at + size as u64, add_header(checksum, &header));
    }
    Ok((at == range.end).then_some(checksum))
}

fn add_header(checksum: u32, batch: &[u8]) -> u32 {
    checksum.rotate_left(1) ^ crc32c(&batch[..HEADER_BYTES])
}

fn entry_count(capacity: u64) -> u64 {
    MIN_ENTRIES + capacity / BYTES_PER_ENTRY
}

fn entry_range(capacity: u64) -> Range<u64> {
    let start = capacity.next_multiple_of(BLOCK_BYTES);
    start..start + entry_count(capacity) * ENTRY_BYTES as u64
}

/// Without its key, a file's old bytes look like a torn tail, which makes the log suspect.
fn read_key(disk: &dyn Disk, dir: &Path) -> io::Result<Option<u64>> {
    match small_file::read(disk, &dir.join(KEY_FILE)) {
        Ok(key) => Ok(key.map(|Key(key)| key)),
        Err(SmallFileError::Damaged { .. }) => Ok(None),
        Err(SmallFileError::Io { error, .. }) => Err(error),
        Err(other) => Err(io::Error::other(other)),
    }
}
