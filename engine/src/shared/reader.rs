//! Reading a shared log record by record.

use std::time::{Duration, Instant};
use std::vec;

use bytes::Bytes;

use super::log::SharedLog;
use crate::batch::{Batch, BatchError, Batches, Codec};
use crate::{Fault, Offset, ReadError, Timestamp};

/// How much a reader takes from the log at a time.
const CHUNK_BYTES: usize = 1 << 20;

/// One record. Unless it was compressed, its bytes are the log's own, and were not copied.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    pub offset: Offset,
    pub timestamp: Timestamp,
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    /// Each header's key and value.
    pub headers: Vec<(Bytes, Option<Bytes>)>,
}

impl Entry {
    /// The value, or no bytes if it is null.
    pub fn payload(&self) -> &[u8] {
        self.value.as_deref().unwrap_or_default()
    }
}

/// Why a [`Reader`] cannot go on.
#[derive(Clone, Debug, thiserror::Error)]
pub enum RecordError {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Disk(#[from] Fault),
    #[error("cannot decode the batch at offset {offset}: {error}")]
    Batch { offset: Offset, error: BatchError },
}

/// The acknowledged records from some offset on.
///
/// It yields `None` at the end of the log, and more records once they are appended. After an error
/// it yields `None` for good, so that a loop never skips what it could not read.
#[derive(Debug)]
pub struct Reader<'a> {
    log: &'a SharedLog,
    /// Where the first batch of `batches` starts to count, or else where to read next.
    next_batch: Offset,
    batches: Bytes,
    entries: vec::IntoIter<Entry>,
    has_failed: bool,
}

impl SharedLog {
    /// Iterates over the records from `from` on.
    pub fn records(&self, from: Offset) -> Reader<'_> {
        Reader {
            log: self,
            next_batch: from,
            batches: Bytes::new(),
            entries: Vec::new().into_iter(),
            has_failed: false,
        }
    }
}

impl Reader<'_> {
    /// Like `next`, but at the end of the log it waits up to `timeout` for a record.
    pub fn next_within(&mut self, timeout: Duration) -> Option<Result<Entry, RecordError>> {
        if self.has_failed {
            return None;
        }
        let entry = self.take(timeout).transpose();
        self.has_failed = matches!(entry, Some(Err(_)));
        entry
    }

    fn take(&mut self, timeout: Duration) -> Result<Option<Entry>, RecordError> {
        let began = (!timeout.is_zero()).then(Instant::now);
        loop {
            if let Some(entry) = self.entries.next() {
                return Ok(Some(entry));
            }
            if self.batches.is_empty() {
                self.batches = self.log.read(self.next_batch, CHUNK_BYTES)?.bytes;
            }
            let offset = self.next_batch;
            let undecodable = |error| RecordError::Batch { offset, error };
            if let Some(batch) = Batches::new(&self.batches).next() {
                let batch = batch.map_err(undecodable)?;
                let entries = decode(&self.batches, &batch, offset).map_err(undecodable)?;
                (self.entries, self.next_batch) = (entries.into_iter(), batch.end_offset());
                self.batches = self.batches.slice(batch.size()..);
                continue;
            }
            let left = began.map_or(timeout, |began| timeout.saturating_sub(began.elapsed()));
            if left.is_zero() || !self.log.wait_for(offset, left)? {
                return Ok(None);
            }
        }
    }
}

impl Iterator for Reader<'_> {
    type Item = Result<Entry, RecordError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_within(Duration::ZERO)
    }
}

/// The records of `batch`, which lies in `chunk`, from `from` on.
fn decode(chunk: &Bytes, batch: &Batch<'_>, from: Offset) -> Result<Vec<Entry>, BatchError> {
    if batch.is_control() {
        return Ok(Vec::new());
    }
    let is_plain = batch.codec()? == Codec::None;
    let own = |bytes: &[u8]| match is_plain {
        true => chunk.slice_ref(bytes),
        false => Bytes::copy_from_slice(bytes),
    };
    let (mut scratch, mut entries) = (Vec::new(), Vec::new());
    for record in batch.records(&mut scratch)? {
        let record = record?;
        if record.offset >= from {
            let headers = record.headers.map(|it| (own(it.key), it.value.map(own)));
            entries.push(Entry {
                offset: record.offset,
                timestamp: record.timestamp,
                key: record.key.map(own),
                value: record.value.map(own),
                headers: headers.collect(),
            });
        }
    }
    Ok(entries)
}
