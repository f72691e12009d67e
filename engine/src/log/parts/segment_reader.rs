//! What the jobs of the reader do with one segment.

use std::sync::{Arc, Weak};

use super::context::Context;
use super::segments::Segments;
use super::window::{TimeMatch, Window};
use crate::batch::{self, Batch, BatchError};
use crate::disk::{DiskFile, Mapping, is_shortage};
use crate::epochs::Epochs;
use crate::segment::{
    Folder, IndexEntry, MAX_BATCH_BYTES, Name, Scanner, Summary, check_batch, index,
};
use crate::{Damage, Fault, Flaw, Offset, Timestamp};

/// What one scrub job reads.
const SCRUB_BYTES: u64 = 1 << 20;

/// A search of one segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeQuery {
    pub time: Timestamp,
    pub from: Offset,
}

#[derive(Clone, Copy, Debug)]
pub enum TimeResult {
    Found(TimeMatch),
    NothingBefore(Offset),
}

#[derive(Debug)]
pub enum Fetched {
    /// The sound batches, and the damage that they end at.
    Window(Window, Option<Damage>),
    Time(TimeQuery, TimeResult),
    Nothing,
}

#[derive(Clone, Copy)]
pub enum Seek {
    Offset(Offset),
    Time(TimeQuery),
}

impl Seek {
    /// Whether nothing that is sought lies before the mark.
    pub fn is_early(self, mark: &IndexEntry) -> bool {
        match self {
            Self::Offset(offset) => mark.offset <= offset,
            Self::Time(query) => {
                mark.offset <= query.from || mark.max_timestamp_before < query.time
            }
        }
    }
}

/// What a job needs to read one segment.
pub struct SegmentReader {
    folder: Arc<Folder>,
    summary: Summary,
    presence: Weak<()>,
    epochs: Epochs,
    /// For an open segment, its file and where to begin.
    open: Option<(Arc<dyn DiskFile>, IndexEntry)>,
    seek: Seek,
    /// The owner reads from here on without a job, so these pages must stay in the cache.
    hot_from: u64,
}

impl SegmentReader {
    /// For the segment that holds `offset`, as far as it is written.
    pub fn new(offset: Offset, seek: Seek, segments: &Segments, context: &Context) -> Option<Self> {
        let segment = segments.holding(offset)?;
        let summary = match segments.unwritten {
            Some(mark) if mark.offset <= offset => return None,
            Some(mark) if mark.offset < segment.summary.end => segment.summary.up_to(mark),
            _ => segment.summary,
        };
        let is_early = |mark: &IndexEntry| mark.position < summary.size && seek.is_early(mark);
        let open = segment.open.as_deref();
        Some(Self {
            folder: context.folder.clone(),
            summary,
            presence: Arc::downgrade(&segment.presence),
            epochs: segments.epochs.clone(),
            open: open.map(|open| {
                let mark = index::floor(open.file.index.marks(), is_early);
                (
                    open.file.file.clone(),
                    mark.unwrap_or(IndexEntry::first(summary.base)),
                )
            }),
            hot_from: open.map_or(u64::MAX, |open| open.hot_from),
            seek,
        })
    }

    fn open(&self) -> Result<(Arc<dyn DiskFile>, IndexEntry), Fault> {
        if let Some(open) = &self.open {
            return Ok(open.clone());
        }
        let file = self.folder.open_segment(self.summary.base)?;
        let is_early = |mark: &IndexEntry| self.seek.is_early(mark);
        let first = IndexEntry::first(self.summary.base);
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

    fn damage(&self, at: IndexEntry, flaw: Flaw) -> Damage {
        self.folder
            .damage(Name::Log(self.summary.base), at.position, at.offset, flaw)
    }

    pub fn page_in(&self, from: Offset, wanted: u64) -> Result<Fetched, Fault> {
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
            let (window, stop) = self.verify_window(map, start, end);
            window.map.check().map_err(io)?;
            let Some((at, flaw)) = stop else {
                let short = end == present && present < self.summary.size;
                let at = IndexEntry {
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

    /// The sound batches from `start` on, and what stops them short of the position `end`.
    fn verify_window(
        &self,
        map: Arc<dyn Mapping>,
        start: IndexEntry,
        end: u64,
    ) -> (Window, Option<(IndexEntry, Flaw)>) {
        let bytes = map.clone().lend(start.position..end);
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
                map,
                bytes,
                bounds,
                is_used,
            },
            stop,
        )
    }

    pub fn search(&self, query: TimeQuery) -> Result<Fetched, Fault> {
        let (file, start) = self.open()?;
        let mut scanner = Scanner::new(&*file, start, self.summary.size);
        let mut scratch = Vec::new();
        let answer = loop {
            let at = scanner.mark();
            let next = scanner.next(|batch| self.confirm(batch));
            let Some((_, batch)) = next.map_err(|flaw| self.damage(at, flaw))? else {
                break TimeResult::NothingBefore(self.summary.end);
            };
            if batch.max_timestamp() < query.time || batch.end_offset() <= query.from {
                continue;
            }
            let mut records = batch.records(&mut scratch).into_iter().flatten().flatten();
            if let Some(record) =
                records.find(|r| r.timestamp >= query.time && r.offset >= query.from)
            {
                break TimeResult::Found(TimeMatch {
                    offset: record.offset,
                    timestamp: record.timestamp,
                    epoch: batch.leader_epoch(),
                });
            }
        };
        Ok(Fetched::Time(query, answer))
    }

    /// Returns the offset that it reached.
    pub fn scrub(&self) -> Result<Offset, Fault> {
        if self.folder.aside_bytes() > 0 {
            // An operator may have deleted some.
            self.folder.prune_aside(u64::MAX)?;
        }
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
    fn verify(&self, file: &dyn DiskFile, start: IndexEntry, end: u64) -> Result<Offset, Fault> {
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
