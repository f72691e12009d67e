//! Reading a segment's batches in order, checking each one. It reads with calls that can fail,
//! never through a mapping.

use std::io::ErrorKind;
use std::ops::Range;

use super::summary::IndexEntry;
use crate::batch::{self, Batch, BatchError, HEADER_BYTES, PREFIX_BYTES};
use crate::disk::DiskFile;
use crate::{Flaw, Offset};

/// No log takes a larger batch, so a scan never trusts a length above it. It exceeds Kafka's
/// default limit on a whole request.
pub const MAX_BATCH_BYTES: u64 = 128 << 20;

/// Reads start small, since many scans end within a few batches, and double up to a size that
/// still fits the processor's cache.
const FIRST_READ_BYTES: usize = 32 << 10;
const MAX_READ_BYTES: usize = 256 << 10;

/// The batch at the front of `bytes`, if it is intact and starts at `expected`.
#[inline]
pub(crate) fn check_batch(bytes: &[u8], expected: Option<Offset>) -> Result<Batch<'_>, Flaw> {
    let batch = Batch::parse(bytes)?;
    batch.verify_crc()?;
    let found = batch.base_offset();
    let expected = expected.unwrap_or(found.max(Offset(0)));
    if found != expected {
        return Err(Flaw::Offset { expected, found });
    }
    if batch.end_offset() <= found {
        return Err(Flaw::Batch(BatchError::BadCount {
            count: batch.record_count(),
            last_offset_delta: batch.last_offset_delta(),
        }));
    }
    Ok(batch)
}

pub(crate) struct Scanner<'a> {
    file: &'a dyn DiskFile,
    limit: u64,
    /// Where the next batch starts.
    mark: IndexEntry,
    buffer: Vec<u8>,
    /// The part of the file that `buffer` holds.
    buffered: Range<u64>,
}

impl<'a> Scanner<'a> {
    /// Scans from `from` to the position `limit`.
    pub(crate) fn new(file: &'a dyn DiskFile, from: IndexEntry, limit: u64) -> Self {
        Self {
            file,
            limit,
            mark: from,
            buffer: Vec::new(),
            buffered: 0..0,
        }
    }

    /// The base offset and end offset of a file's first batch, if that is intact.
    pub(crate) fn first_batch(file: &dyn DiskFile) -> Option<Range<Offset>> {
        Self::try_first_batch(file).ok()
    }

    pub(crate) fn try_first_batch(file: &dyn DiskFile) -> Result<Range<Offset>, Flaw> {
        Self::batch_at(file, 0)
    }

    /// The offsets of the intact batch at `position`, whatever they are.
    pub(crate) fn batch_at(file: &dyn DiskFile, position: u64) -> Result<Range<Offset>, Flaw> {
        let at = IndexEntry {
            position,
            ..IndexEntry::first(Offset(0))
        };
        let mut scanner = Scanner::new(file, at, u64::MAX);
        let bytes = scanner.load_batch()?;
        let batch = check_batch(&scanner.buffer[bytes], None)?;
        Ok(batch.base_offset()..batch.end_offset())
    }

    /// Where the next batch starts; after an error, where the flaw is.
    pub(crate) fn mark(&self) -> IndexEntry {
        self.mark
    }

    /// The next batch, if it also passes `check`, with the mark at its start.
    pub(crate) fn next(
        &mut self,
        check: impl FnOnce(&Batch<'_>) -> Result<(), Flaw>,
    ) -> Result<Option<(IndexEntry, Batch<'_>)>, Flaw> {
        if self.mark.position >= self.limit {
            return Ok(None);
        }
        let bytes = self.load_batch()?;
        let batch = check_batch(&self.buffer[bytes], Some(self.mark.offset))?;
        check(&batch)?;
        let start = self.mark;
        self.mark = start.after(&batch);
        Ok(Some((start, batch)))
    }

    fn load_batch(&mut self) -> Result<Range<usize>, Flaw> {
        let header = self.load(HEADER_BYTES)?;
        if is_zero(&self.buffer[header.clone()]) {
            return Err(Flaw::EndsEarly);
        }
        let size = batch::declared_size(&self.buffer[header])?;
        if size as u64 > MAX_BATCH_BYTES {
            return Err(BatchError::BadLength((size - PREFIX_BYTES) as i32).into());
        }
        self.load(size)
    }

    /// Buffers `length` bytes from the mark on, and says where they are.
    fn load(&mut self, length: usize) -> Result<Range<usize>, Flaw> {
        let position = self.mark.position;
        if position + length as u64 > self.buffered.end {
            let unreadable = |error: std::io::Error| match error.kind() {
                ErrorKind::UnexpectedEof => Flaw::Batch(BatchError::Incomplete),
                _ => Flaw::Unreadable(error.to_string()),
            };
            let size = self.file.size().map_err(unreadable)?;
            let left = self.limit.min(size).saturating_sub(position) as usize;
            if left < length {
                return Err(match left {
                    0 => Flaw::EndsEarly,
                    _ => BatchError::Incomplete.into(),
                });
            }
            let usual = (2 * self.buffer.len()).clamp(FIRST_READ_BYTES, MAX_READ_BYTES);
            let mut take = usual.max(length).min(left);
            if self.buffer.len() < take {
                self.buffer = vec![0; take];
            }
            self.buffered = 0..0;
            if self
                .file
                .read_at(position, &mut self.buffer[..take])
                .is_err()
            {
                // The bad sector may lie beyond this batch.
                take = length;
                self.file
                    .read_at(position, &mut self.buffer[..take])
                    .map_err(unreadable)?;
            }
            self.buffered = position..position + take as u64;
        }
        let at = (position - self.buffered.start) as usize;
        Ok(at..at + length)
    }
}

/// The position after the last byte in `range` that is not known to be zero.
pub(crate) fn end_of_data(file: &dyn DiskFile, range: Range<u64>) -> u64 {
    let mut buffer = vec![0; MAX_READ_BYTES.min(range.end.saturating_sub(range.start) as usize)];
    let mut end = range.end;
    while end > range.start {
        let start = end.saturating_sub(buffer.len() as u64).max(range.start);
        let bytes = &mut buffer[..(end - start) as usize];
        if file.read_at(start, bytes).is_err() {
            return end;
        }
        if !is_zero(bytes) {
            return end - bytes.iter().rev().take_while(|&&byte| byte == 0).count() as u64;
        }
        end = start;
    }
    range.start
}

fn is_zero(bytes: &[u8]) -> bool {
    static ZEROS: [u8; 4096] = [0; 4096];
    bytes
        .chunks(ZEROS.len())
        .all(|chunk| *chunk == ZEROS[..chunk.len()])
}
