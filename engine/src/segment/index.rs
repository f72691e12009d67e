//! A segment's sparse index, by offset and by time.
//!
//! The file is a header and then fixed-size entries. Each entry has a checksum of its own that is
//! tied to the header, so a lookup reads and proves only the few entries that it visits.

use std::sync::Arc;

use super::folder::{Folder, Name};
use super::scan::Scanner;
use super::summary::{IndexEntry, Summary};
use crate::batch::crc32c;
use crate::disk::DiskFile;
use crate::epochs::Epochs;
use crate::{Damage, Fault, Offset, Timestamp};

/// Bytes of log between two marks. A gigabyte takes 1.5 MB of index, in memory only while its
/// segment is in use.
pub(crate) const INTERVAL_BYTES: u64 = 16 << 10;
/// The latest batches are all remembered, so that reads near the tail find theirs without a walk.
const RECENT_BATCHES: usize = 32;

const MAGIC: &[u8; 4] = b"ACKI";
/// An index of any other version is rebuilt from its segment.
const VERSION: u16 = 1;
const HEADER_BYTES: usize = 46;
const ENTRY_BYTES: usize = 24;

/// An index in memory. A segment's first batch needs no mark.
#[derive(Debug, Default)]
pub(crate) struct Index {
    marks: Vec<IndexEntry>,
    recent: [(Offset, u64); RECENT_BATCHES],
    added: usize,
}

impl Index {
    pub(crate) fn with_marks(marks: Vec<IndexEntry>) -> Self {
        Self {
            marks,
            ..Self::default()
        }
    }

    pub(crate) fn marks(&self) -> &[IndexEntry] {
        &self.marks
    }

    /// Makes room now, so that appends up to the position `size` need not.
    pub(crate) fn reserve(&mut self, size: u64) {
        let needed = (size / INTERVAL_BYTES) as usize;
        self.marks.reserve(needed.saturating_sub(self.marks.len()));
    }

    /// Notes the start of the next batch.
    #[inline]
    pub(crate) fn add(&mut self, mark: IndexEntry) {
        self.recent[self.added % RECENT_BATCHES] = (mark.offset, mark.position);
        self.added += 1;
        if mark.position >= self.marks.last().map_or(0, |last| last.position) + INTERVAL_BYTES {
            self.marks.push(mark);
        }
    }

    /// The last known batch start that passes `is_early`, which must hold up to some point in the
    /// segment and not after it.
    #[inline]
    pub(crate) fn nearest(&self, is_early: impl Fn(Offset, u64) -> bool) -> Option<(Offset, u64)> {
        let newest_first = (self.added.saturating_sub(RECENT_BATCHES)..self.added).rev();
        newest_first
            .map(|number| self.recent[number % RECENT_BATCHES])
            .find(|&(offset, position)| is_early(offset, position))
            .or_else(|| {
                let mark = floor(&self.marks, |mark| is_early(mark.offset, mark.position))?;
                Some((mark.offset, mark.position))
            })
    }
}

/// The last mark that passes `is_early`.
pub(crate) fn floor(
    marks: &[IndexEntry],
    is_early: impl Fn(&IndexEntry) -> bool,
) -> Option<IndexEntry> {
    marks[..marks.partition_point(is_early)].last().copied()
}

/// [`floor`] in a sealed segment's index file. The outer `None` is a file that is missing or damaged.
pub(crate) fn floor_on_disk(
    folder: &Folder,
    summary: &Summary,
    is_early: impl Fn(&IndexEntry) -> bool,
) -> Option<Option<IndexEntry>> {
    IndexFile::open(folder, summary)?.floor(&is_early)
}

/// A sealed segment's marks, up to any damage that a rebuild runs into.
pub(crate) fn load(
    folder: &Folder,
    summary: &Summary,
    segment: &dyn DiskFile,
) -> (Vec<IndexEntry>, Option<Damage>) {
    match read(folder, summary) {
        Some(marks) => (marks, None),
        None => rebuild(folder, summary, segment),
    }
}

/// `None` unless the file is intact and was made for this summary.
pub(crate) fn read(folder: &Folder, summary: &Summary) -> Option<Vec<IndexEntry>> {
    let index = IndexFile::open(folder, summary)?;
    let mut bytes = vec![0; index.count * ENTRY_BYTES];
    index.file.read_at(HEADER_BYTES as u64, &mut bytes).ok()?;
    let entries = bytes.as_chunks().0.iter().enumerate();
    entries
        .map(|(number, entry)| decode_entry(entry, index.seed, number))
        .collect()
}

/// The end offset that an index file vouches for. It is written only after its segment is synced.
pub(crate) fn vouched_end(folder: &Folder, base: Offset) -> Option<Offset> {
    let (_, header) = read_header(folder, base)?;
    Some(Offset(i64::from_be_bytes(*header[14..].first_chunk()?)))
}

pub(crate) fn write(folder: &Folder, summary: &Summary, marks: &[IndexEntry]) -> Result<(), Fault> {
    folder.write_rebuildable(Name::Index(summary.base), &encode(summary, marks))
}

fn encode(summary: &Summary, marks: &[IndexEntry]) -> Vec<u8> {
    let (mut bytes, seed) = encode_header(summary, marks.len());
    for (number, mark) in marks.iter().enumerate() {
        let start = bytes.len();
        bytes.extend(mark.offset.0.to_be_bytes());
        bytes.extend(mark.max_timestamp_before.0.to_be_bytes());
        bytes.extend((mark.position as u32).to_be_bytes());
        bytes.extend(entry_checksum(&bytes[start..], seed, number).to_be_bytes());
    }
    bytes
}

/// Scans the segment, and writes its index file unless the scan meets damage.
pub(crate) fn rebuild(
    folder: &Folder,
    summary: &Summary,
    segment: &dyn DiskFile,
) -> (Vec<IndexEntry>, Option<Damage>) {
    let (marks, damage) = scan(folder, summary, segment, &Epochs::default());
    if damage.is_none() {
        let path = folder.path(Name::Index(summary.base));
        match write(folder, summary, &marks) {
            Ok(()) => tracing::warn!("rebuilt {}, which was missing or damaged", path.display()),
            Err(fault) => tracing::warn!("an index is missing or damaged, and stays so: {fault}"),
        }
    }
    (marks, damage)
}

/// Checks every batch of a segment that may be damaged. If none is, it gets an index.
pub(crate) fn verify(
    folder: &Folder,
    summary: &Summary,
    segment: &dyn DiskFile,
    epochs: &Epochs,
) -> Result<(), Fault> {
    match scan(folder, summary, segment, epochs) {
        (_, Some(damage)) => Err(damage.into()),
        (marks, None) => write(folder, summary, &marks),
    }
}

fn scan(
    folder: &Folder,
    summary: &Summary,
    segment: &dyn DiskFile,
    epochs: &Epochs,
) -> (Vec<IndexEntry>, Option<Damage>) {
    let mut index = Index::default();
    let mut scanner = Scanner::new(segment, IndexEntry::first(summary.base), summary.size);
    loop {
        match scanner.next(|batch| epochs.confirm(batch.leader_epoch(), batch.base_offset())) {
            Ok(Some((mark, _))) => index.add(mark),
            Ok(None) => return (index.marks, None),
            Err(flaw) => {
                let (name, at) = (Name::Log(summary.base), scanner.mark());
                let damage = folder.damage(name, at.position, at.offset, flaw);
                return (index.marks, Some(damage));
            }
        }
    }
}

struct IndexFile {
    file: Arc<dyn DiskFile>,
    count: usize,
    seed: u32,
}

impl IndexFile {
    fn open(folder: &Folder, summary: &Summary) -> Option<Self> {
        let (file, header) = read_header(folder, summary.base)?;
        let count = u32::from_be_bytes(*header[38..].first_chunk()?) as usize;
        let (expected, seed) = encode_header(summary, count);
        (header[..] == expected).then_some(Self { file, count, seed })
    }

    /// The outer `None` is a damaged entry.
    fn floor(&self, is_early: impl Fn(&IndexEntry) -> bool) -> Option<Option<IndexEntry>> {
        let (mut low, mut high, mut found) = (0, self.count, None);
        while low < high {
            let (middle, mut entry) = (low.midpoint(high), [0; ENTRY_BYTES]);
            let position = HEADER_BYTES + middle * ENTRY_BYTES;
            self.file.read_at(position as u64, &mut entry).ok()?;
            let mark = decode_entry(&entry, self.seed, middle)?;
            if is_early(&mark) {
                (low, found) = (middle + 1, Some(mark));
            } else {
                high = middle;
            }
        }
        Some(found)
    }
}

fn read_header(folder: &Folder, base: Offset) -> Option<(Arc<dyn DiskFile>, [u8; HEADER_BYTES])> {
    let file = folder
        .disk
        .open_read_only(&folder.path(Name::Index(base)))
        .ok()?;
    let mut header = [0; HEADER_BYTES];
    file.read_at(0, &mut header).ok()?;
    let (fields, crc) = header.split_last_chunk()?;
    (crc32c(fields) == u32::from_be_bytes(*crc)).then_some((file, header))
}

/// The header and its CRC.
fn encode_header(summary: &Summary, count: usize) -> (Vec<u8>, u32) {
    let mut bytes = MAGIC.to_vec();
    bytes.extend(VERSION.to_be_bytes());
    bytes.extend(summary.base.0.to_be_bytes());
    bytes.extend(summary.end.0.to_be_bytes());
    bytes.extend(summary.size.to_be_bytes());
    bytes.extend(summary.written.0.to_be_bytes());
    bytes.extend((count as u32).to_be_bytes());
    let crc = crc32c(&bytes);
    bytes.extend(crc.to_be_bytes());
    (bytes, crc)
}

fn decode_entry(entry: &[u8; ENTRY_BYTES], seed: u32, number: usize) -> Option<IndexEntry> {
    let (fields, checksum) = entry.split_last_chunk()?;
    let (offset, rest) = fields.split_first_chunk()?;
    let (timestamp, position) = rest.split_first_chunk()?;
    let mark = IndexEntry {
        offset: Offset(i64::from_be_bytes(*offset)),
        position: u32::from_be_bytes(*position.first_chunk()?).into(),
        max_timestamp_before: Timestamp(i64::from_be_bytes(*timestamp)),
    };
    (entry_checksum(fields, seed, number) == u32::from_be_bytes(*checksum)).then_some(mark)
}

/// An entry of another index, or from another place in this one, does not pass.
fn entry_checksum(fields: &[u8], seed: u32, number: usize) -> u32 {
    crc32c(fields) ^ seed ^ number as u32
}
