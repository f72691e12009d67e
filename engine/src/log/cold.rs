//! The read and scrub lanes: everything that reads bytes which may have left memory, or changed.
//!
//! A cold read is served from a window: a mapping of a few megabytes that a job has paged in, with
//! a call that can fail, and verified batch by batch. The job keeps no descriptor.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use super::job::{Outcome, Work};
use super::source::{Answer, Fetched, Query, Seek, Source, TimeMatch, Window};
use super::{Chunk, Log};
use crate::segment::{Mark, index};
use crate::{Fault, Offset, ReadError, Timestamp};

/// A window for a first read follows the size asked for; one that continues another is the largest.
const WINDOW_BYTES: Range<u64> = 16 << 10..4 << 20;
/// Two for each of eight readers that are far apart.
const MAX_WINDOWS: usize = 16;
/// Further requests are dropped; their readers ask again after the next job.
const MAX_REQUESTS: usize = 64;
const MAX_ANSWERS: usize = 64;

#[derive(Debug, Default)]
pub(super) struct Cold {
    /// Least recently used first.
    windows: VecDeque<Window>,
    requests: VecDeque<Request>,
    answers: VecDeque<(Query, Answer)>,
    scrub_wanted: bool,
    pub(super) scrubbed_to: Offset,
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
        self.write_staged();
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
        self.write_staged();
        self.plan_check(from)
    }

    pub(super) fn plan_check(&self, from: Offset) -> Option<Work> {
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
            presence: Arc::downgrade(&segment.presence),
            epochs: self.epochs.clone(),
            open,
            hot_from: segment
                .live
                .as_deref()
                .map_or(u64::MAX, |live| live.hot_from),
            seek,
        })
    }
}
