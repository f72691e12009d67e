//! What the jobs of the read and scrub lanes do with one segment.

use std::ops::Range;
use std::sync::{Arc, Weak};

use bytes::Bytes;

use super::Chunk;
use crate::batch::{self, Batch, BatchError};
use crate::disk::{DiskFile, is_shortage};
use crate::epochs::Epochs;
use crate::segment::{Folder, MAX_BATCH_BYTES, Mark, Name, Scanner, Summary, check_batch, index};
use crate::{Damage, Fault, Flaw, LeaderEpoch, Offset, Timestamp};

/// What one scrub job reads.
const SCRUB_BYTES: u64 = 1 << 20;

/// The first record at or after some time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TimeMatch {
    pub offset: Offset,
    pub timestamp: Timestamp,
    pub epoch: LeaderEpoch,
}

/// A search of one segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Query {
    pub(super) time: Timestamp,
    pub(super) from: Offset,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Answer {
    Found(TimeMatch),
    NothingBefore(Offset),
}

#[derive(Debug)]
pub(super) enum Fetched {
    /// The sound batches, and the damage that they end at.
    Window(Window, Option<Damage>),
    Time(Query, Answer),
}

#[derive(Debug)]
pub(super) struct Window {
    bytes: Bytes,
    /// The offset and place of each batch's start, and then of the last one's end.
    bounds: Vec<(Offset, usize)>,
    pub(super) is_used: bool,
}

impl Window {
    pub(super) fn offsets(&self) -> Range<Offset> {
        self.bounds[0].0..self.bounds[self.bounds.len() - 1].0
    }

    pub(super) fn read(&self, from: Offset, until: Offset, max_bytes: u64) -> Chunk {
        let first = self.bounds.partition_point(|&(offset, _)| offset <= from) - 1;
        let (start, ends) = (self.bounds[first].1, &self.bounds[first + 1..]);
        if ends[0].0 > until {
            return Chunk::empty(from);
        }
        let fitting =
            ends.partition_point(|&(end, at)| end <= until && (at - start) as u64 <= max_bytes);
        let (next, end) = ends[fitting.max(1) - 1];
        let bytes = self.bytes.slice(start..end);
        Chunk { bytes, next }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Seek {
    Offset(Offset),
    Time(Query),
}

impl Seek {
    /// Whether nothing that is sought lies before the mark.
    pub(super) fn is_early(self, mark: &Mark) -> bool {
        match self {
            Self::Offset(offset) => mark.offset <= offset,
            Self::Time(query) => {
                mark.offset <= query.from || mark.max_timestamp_before < query.time
            }
        }
    }
}

/// What a job needs to read one segment.
pub(super) struct Source {
    pub(super) folder: Arc<Folder>,
    pub(super) summary: Summary,
    pub(super) presence: Weak<()>,
    pub(super) epochs: Epochs,
    /// For a live segment, its file and where to begin.
    pub(super) open: Option<(Arc<dyn DiskFile>, Mark)>,
    pub(super) seek: Seek,
    /// The owner reads from here on without a job, so these pages must stay in the cache.
    pub(super) hot_from: u64,
}

impl Source {
    fn open(&self) -> Result<(Arc<dyn DiskFile>, Mark), Fault> {
        if let Some(open) = &self.open {
            return Ok(open.clone());
        }
        let file = self.folder.open_segment(self.summary.base)?;
        let is_early = |mark: &Mark| self.seek.is_early(mark);
        let first = Mark::first(self.summary.base);
        let mark = match index::floor_on_disk(&self.folder, &self.summary, is_early) {
            Some(found) => found,
            // Retention took the index while this job waited. The log ignores damage in a
            // segment that it no longer has.
            None if self.presence.strong_count() == 0 => {
                return Err(self.damage(first, Flaw::Missing).into());
            }
            None => {
                // Damage is for the reader to find: what it wants may lie before it.
                let (marks, _) = index::rebuild(&self.folder, &self.summary, &*file);
                index::floor(&marks, is_early)
            }
        };
        Ok((file, mark.unwrap_or(first)))
    }

    fn confirm(&self, batch: &Batch<'_>) -> Result<(), Flaw> {
        self.epochs
            .confirm(batch.leader_epoch(), batch.base_offset())
    }

    fn damage(&self, at: Mark, flaw: Flaw) -> Damage {
        self.folder
            .damage(Name::Log(self.summary.base), at.position, at.offset, flaw)
    }

    pub(super) fn page_in(&self, from: Offset, wanted: u64) -> Result<Fetched, Fault> {
        let (file, start) = self.open()?;
        let io = |error| Fault::io(&self.folder.path(Name::Log(self.summary.base)))(error);
        let present = self.summary.size.min(file.size().map_err(io)?);
        let mut end = present.min(start.position + index::INTERVAL_BYTES + wanted);
        loop {
            if end <= start.position {
                return Err(self.damage(start, Flaw::EndsEarly).into());
            }
            let map = file.map(start.position..end).map_err(io)?;
            match map.populate_for_read(start.position..end) {
                Ok(()) => {}
                Err(error) if is_shortage(&error) => return Err(io(error)),
                // A scan finds which batch it is that the disk cannot read.
                Err(error) => return self.verify(&*file, start, end).and_then(|_| Err(io(error))),
            }
            let (window, stop) = self.verify_window(map.lend(start.position..end), start);
            let Some((at, flaw)) = stop else {
                let short = end == present && present < self.summary.size;
                let at = Mark {
                    offset: window.offsets().end,
                    position: end,
                    ..start
                };
                return Ok(Fetched::Window(
                    window,
                    short.then(|| self.damage(at, Flaw::EndsEarly)),
                ));
            };
            if flaw == Flaw::Batch(BatchError::Incomplete) && end < present {
                if at.offset > from {
                    return Ok(Fetched::Window(window, None));
                }
                let rest = &window.bytes[(at.position - start.position) as usize..];
                let size = batch::declared_size(rest).map_or(0, |size| size as u64);
                if size <= MAX_BATCH_BYTES {
                    end = present.min((at.position + size).max(end + index::INTERVAL_BYTES));
                    continue;
                }
            }
            return Ok(Fetched::Window(window, Some(self.damage(at, flaw))));
        }
    }

    /// The sound batches at the front of `bytes`, and what ends them if the bytes do not.
    fn verify_window(&self, bytes: Bytes, start: Mark) -> (Window, Option<(Mark, Flaw)>) {
        let (mut mark, mut at, mut stop) = (start, 0, None);
        let mut bounds = vec![(start.offset, 0)];
        while at < bytes.len() && stop.is_none() {
            let checked = check_batch(&bytes[at..], Some(mark.offset));
            match checked.and_then(|batch| self.confirm(&batch).map(|()| batch)) {
                Ok(batch) => {
                    (mark, at) = (mark.after(&batch), at + batch.size());
                    bounds.push((mark.offset, at));
                }
                Err(flaw) => stop = Some((mark, flaw)),
            }
        }
        let is_used = true;
        (
            Window {
                bytes,
                bounds,
                is_used,
            },
            stop,
        )
    }

    pub(super) fn search(&self, query: Query) -> Result<Fetched, Fault> {
        let (file, start) = self.open()?;
        let mut scanner = Scanner::new(&*file, start, self.summary.size);
        let mut scratch = Vec::new();
        let answer = loop {
            let at = scanner.mark();
            let next = scanner.next(|batch| self.confirm(batch));
            let Some((_, batch)) = next.map_err(|flaw| self.damage(at, flaw))? else {
                break Answer::NothingBefore(self.summary.end);
            };
            if batch.max_timestamp() < query.time || batch.end_offset() <= query.from {
                continue;
            }
            let mut records = batch.records(&mut scratch).into_iter().flatten().flatten();
            if let Some(record) =
                records.find(|r| r.timestamp >= query.time && r.offset >= query.from)
            {
                break Answer::Found(TimeMatch {
                    offset: record.offset,
                    timestamp: record.timestamp,
                    epoch: batch.leader_epoch(),
                });
            }
        };
        Ok(Fetched::Time(query, answer))
    }

    /// Returns the offset that it reached.
    pub(super) fn scrub(&self) -> Result<Offset, Fault> {
        let (file, start) = self.open()?;
        let range = start.position..self.summary.size.min(start.position + SCRUB_BYTES);
        // Before, to check the disk and not the cache; after, to leave the cache to the readers.
        let evict = || drop(file.evict(range.start..range.end.min(self.hot_from).max(range.start)));
        evict();
        let reached = self.verify(&*file, start, range.end);
        evict();
        reached
    }

    /// Checks the batches that start between `start` and the position `end`.
    fn verify(&self, file: &dyn DiskFile, start: Mark, end: u64) -> Result<Offset, Fault> {
        let mut scanner = Scanner::new(file, start, self.summary.size);
        while scanner.mark().position < end {
            let at = scanner.mark();
            scanner
                .next(|batch| self.confirm(batch))
                .map_err(|flaw| self.damage(at, flaw))?;
        }
        Ok(scanner.mark().offset)
    }
}
