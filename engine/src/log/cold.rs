//! The read and scrub lanes: everything that reads bytes which may have left memory, or changed.
//!
//! A cold read is served from a window: a mapping of a few megabytes that a job has paged in, with
//! a call that can fail, and verified batch by batch. The job keeps no descriptor.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::job::{Outcome, Work};
use super::{Chunk, Log};
use crate::batch::{self, Batch, BatchError};
use crate::disk::{DiskFile, is_shortage};
use crate::epochs::Epochs;
use crate::segment::{Folder, MAX_BATCH_BYTES, Mark, Name, Scanner, Summary, check_batch, index};
use crate::{Damage, Fault, Flaw, LeaderEpoch, Offset, ReadError, Timestamp};

/// A window for a first read follows the size asked for; one that continues another is the largest.
const WINDOW_BYTES: Range<u64> = 16 << 10..4 << 20;
/// Two for each of eight readers that are far apart.
const MAX_WINDOWS: usize = 16;
/// Further requests are dropped; their readers ask again after the next job.
const MAX_REQUESTS: usize = 64;
const MAX_ANSWERS: usize = 64;
/// What one [`Log::request_scrub`] reads.
const SCRUB_BYTES: u64 = 1 << 20;

/// The first record at or after some time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TimeMatch {
    pub offset: Offset,
    pub timestamp: Timestamp,
    pub epoch: LeaderEpoch,
}

#[derive(Debug, Default)]
pub(super) struct Cold {
    /// Least recently used first.
    windows: VecDeque<Window>,
    requests: VecDeque<Request>,
    answers: VecDeque<(Query, Answer)>,
    scrub_wanted: bool,
    scrubbed_to: Offset,
}

impl Cold {
    pub(super) fn has_windows(&self) -> bool {
        !self.windows.is_empty()
    }

    pub(super) fn forget_answers(&mut self) {
        self.answers.clear();
    }

    fn request(&mut self, request: Request) {
        if self.requests.len() < MAX_REQUESTS && !self.requests.contains(&request) {
            self.requests.push_back(request);
        }
    }

    fn window_at(&self, offset: Offset) -> Option<usize> {
        self.windows
            .iter()
            .rposition(|window| window.offsets().contains(&offset))
    }

    fn answer(&self, query: Query) -> Option<Answer> {
        self.answers
            .iter()
            .find(|(asked, _)| *asked == query)
            .map(|&(_, answer)| answer)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Request {
    Window { from: Offset, bytes: u64 },
    Time(Query),
}

/// A search of one segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Query {
    time: Timestamp,
    from: Offset,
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
    is_used: bool,
}

impl Window {
    fn offsets(&self) -> Range<Offset> {
        self.bounds[0].0..self.bounds[self.bounds.len() - 1].0
    }

    fn read(&self, from: Offset, until: Offset, max_bytes: u64) -> Chunk {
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

impl Log {
    /// The first record, from the start on, whose timestamp is at least `time`. It looks inside
    /// compressed batches, and always in a job: expect [`ReadError::Cold`] first.
    pub fn offset_for_time(&mut self, time: Timestamp) -> Result<Option<TimeMatch>, ReadError> {
        let mut from = self.start;
        loop {
            let later = self.segments.range(self.find(from)..);
            let candidate = later.map(|s| s.summary).find(|s| s.max_timestamp >= time);
            let Some(summary) = candidate else {
                return self.readable_end(self.end).map(|_| None);
            };
            from = from.max(summary.base);
            let query = Query { time, from };
            match self.cold.answer(query) {
                _ if self.failure.is_some() => return Err(ReadError::Offline),
                Some(Answer::Found(found)) => return Ok(Some(found)),
                Some(Answer::NothingBefore(offset)) => from = offset,
                None => {
                    // The search might run into damage anywhere in the segment.
                    self.readable_end(summary.end - 1)?;
                    self.cold.request(Request::Time(query));
                    return Err(ReadError::Cold);
                }
            }
        }
    }

    /// Asks for a job that checks the next megabyte of the log, going round and round. Says whether
    /// there is anything to check. The caller sets the pace, which lets many logs share one budget.
    pub fn request_scrub(&mut self) -> bool {
        self.cold.scrub_wanted = self.start < self.end && self.failure.is_none();
        self.cold.scrub_wanted
    }

    pub(super) fn read_cold(
        &mut self,
        from: Offset,
        until: Offset,
        max_bytes: u64,
    ) -> Result<Chunk, ReadError> {
        let cold = &mut self.cold;
        let Some(mut window) = cold.window_at(from).and_then(|at| cold.windows.remove(at)) else {
            let continues = cold.window_at(from - 1).is_some();
            let bytes = if continues { u64::MAX } else { max_bytes };
            let bytes = bytes.clamp(WINDOW_BYTES.start, WINDOW_BYTES.end);
            cold.request(Request::Window { from, bytes });
            return Err(ReadError::Cold);
        };
        let (chunk, offsets) = (window.read(from, until, max_bytes), window.offsets());
        let streaming = cold.window_at(offsets.start - 1).is_some();
        window.is_used = true;
        cold.windows.push_back(window);
        if streaming && !self.is_hot(offsets.end) {
            let (from, bytes) = (offsets.end, WINDOW_BYTES.end);
            self.cold.request(Request::Window { from, bytes });
        }
        Ok(chunk)
    }

    fn is_hot(&self, offset: Offset) -> bool {
        let live = self
            .segments
            .get(self.find(offset))
            .and_then(|s| s.live.as_deref());
        live.is_some_and(|live| {
            let nearest = live.room.index.nearest(|start, _| start <= offset);
            nearest.map_or(0, |(_, position)| position) >= live.hot_from
        })
    }

    #[inline]
    pub(super) fn plan_fetch(&mut self) -> Option<Work> {
        let request = self.cold.requests.pop_front()?;
        // Even a request that has become pointless gets a job, since its reader waits for one.
        let nothing = || Some(Work::new(|| Outcome::Tidied));
        match request {
            Request::Window { from, bytes } => {
                let needed = self.cold.window_at(from).is_none();
                let Some(source) = needed
                    .then(|| self.source(from, Seek::Offset(from)))
                    .flatten()
                else {
                    return nothing();
                };
                Some(Work::new(move || {
                    Outcome::Fetched(source.page_in(from, bytes))
                }))
            }
            Request::Time(query) => {
                let Some(source) = self.source(query.from, Seek::Time(query)) else {
                    return nothing();
                };
                Some(Work::new(move || Outcome::Fetched(source.search(query))))
            }
        }
    }

    pub(super) fn on_fetched(&mut self, result: Result<Fetched, Fault>) -> Result<(), Fault> {
        match result? {
            Fetched::Window(window, damage) => {
                if self.cold.windows.len() == MAX_WINDOWS {
                    self.cooling.discard(self.cold.windows.pop_front());
                }
                self.cold.windows.push_back(window);
                damage.map_or(Ok(()), |damage| Err(damage.into()))
            }
            Fetched::Time(query, answer) => {
                if self.cold.answers.len() == MAX_ANSWERS {
                    self.cold.answers.pop_front();
                }
                self.cold.answers.push_back((query, answer));
                Ok(())
            }
        }
    }

    pub(super) fn sweep_windows(&mut self) {
        for mut window in std::mem::take(&mut self.cold.windows) {
            if std::mem::take(&mut window.is_used) {
                self.cold.windows.push_back(window);
            } else {
                self.cooling.discard(window);
            }
        }
    }

    #[inline]
    pub(super) fn plan_scrub(&mut self) -> Option<Work> {
        if !std::mem::take(&mut self.cold.scrub_wanted) {
            return None;
        }
        let resume = Some(self.cold.scrubbed_to).filter(|at| (self.start..self.end).contains(at));
        let from = resume.unwrap_or(self.start);
        // Unless the job says how far it got, the rest of this segment is skipped.
        self.cold.scrubbed_to = self.segments.get(self.find(from))?.summary.end;
        let source = self.source(from, Seek::Offset(from))?;
        Some(Work::new(move || Outcome::Scrubbed(source.scrub())))
    }

    pub(super) fn on_scrubbed(&mut self, result: Result<Offset, Fault>) -> Result<(), Fault> {
        result.map(|reached| self.cold.scrubbed_to = reached)
    }

    /// `None` if `offset` cannot be read any more.
    fn source(&self, offset: Offset, seek: Seek) -> Option<Source> {
        self.readable_end(offset).ok()?;
        let segment = self.segments.get(self.find(offset))?;
        let summary = segment.summary;
        let open = segment.live.as_deref().map(|live| {
            let mark = index::floor(live.room.index.marks(), |mark| seek.is_early(mark));
            (
                live.room.file.clone(),
                mark.unwrap_or(Mark::first(summary.base)),
            )
        });
        Some(Source {
            folder: self.folder.clone(),
            summary,
            epochs: self.epochs.clone(),
            open,
            seek,
        })
    }
}

#[derive(Clone, Copy)]
enum Seek {
    Offset(Offset),
    Time(Query),
}

impl Seek {
    /// Whether nothing that is sought lies before the mark.
    fn is_early(self, mark: &Mark) -> bool {
        match self {
            Self::Offset(offset) => mark.offset <= offset,
            Self::Time(query) => {
                mark.offset <= query.from || mark.max_timestamp_before < query.time
            }
        }
    }
}

/// What a job needs to read one segment.
struct Source {
    folder: Arc<Folder>,
    summary: Summary,
    epochs: Epochs,
    /// For a live segment, its file and where to begin.
    open: Option<(Arc<dyn DiskFile>, Mark)>,
    seek: Seek,
}

impl Source {
    fn open(&self) -> Result<(Arc<dyn DiskFile>, Mark), Fault> {
        if let Some(open) = &self.open {
            return Ok(open.clone());
        }
        let file = self.folder.open_segment(self.summary.base)?;
        let is_early = |mark: &Mark| self.seek.is_early(mark);
        let mark = index::floor_on_disk(&self.folder, &self.summary, &*file, is_early);
        Ok((file, mark))
    }

    fn confirm(&self, batch: &Batch<'_>) -> Result<(), Flaw> {
        self.epochs
            .confirm(batch.leader_epoch(), batch.base_offset())
    }

    fn damage(&self, at: Mark, flaw: Flaw) -> Damage {
        self.folder
            .damage(Name::Log(self.summary.base), at.position, at.offset, flaw)
    }

    fn page_in(&self, from: Offset, wanted: u64) -> Result<Fetched, Fault> {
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

    fn search(&self, query: Query) -> Result<Fetched, Fault> {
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
    fn scrub(&self) -> Result<Offset, Fault> {
        let (file, start) = self.open()?;
        let range = start.position..self.summary.size.min(start.position + SCRUB_BYTES);
        // Before, to check the disk and not the cache; after, to leave the cache to the readers.
        let evict = || self.open.is_none().then(|| file.evict(range.clone()));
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
