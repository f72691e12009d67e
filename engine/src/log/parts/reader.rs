//! The reader. Hot bytes come straight from their mapping. The rest may have left memory, or
//! changed, so a job first pages them in with a call that can fail, and verifies them.

use std::collections::VecDeque;
use std::ops::Range;

use super::context::{Context, Task};
use super::releaser::Releaser;
use super::segment_reader::{Fetched, Seek, SegmentReader, TimeQuery, TimeResult};
use super::segments::{OpenSegment, Segments};
use super::window::{Chunk, Window};
use crate::batch::{self, EXTENT_BYTES};
use crate::segment::Summary;
use crate::{Fault, Offset, ReadError};

/// A window for a first read follows the size asked for; one that continues another is the largest.
const WINDOW_BYTES: Range<u64> = 16 << 10..4 << 20;
/// Two for each of eight readers that are far apart.
const MAX_WINDOWS: usize = 16;
/// Further requests are dropped; their readers ask again after the next job.
const MAX_REQUESTS: usize = 64;
const MAX_TIME_RESULTS: usize = 64;

#[derive(Debug, Default)]
pub struct Reader {
    /// Least recently used first.
    windows: VecDeque<Window>,
    requests: VecDeque<Request>,
    time_results: VecDeque<(TimeQuery, TimeResult)>,
    pub scrub_wanted: bool,
    pub scrubbed_to: Offset,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Request {
    Window { from: Offset, bytes: u64 },
    Time(TimeQuery),
}

impl Reader {
    pub fn has_windows(&self) -> bool {
        !self.windows.is_empty()
    }

    #[inline]
    pub fn has_requests(&self) -> bool {
        !self.requests.is_empty()
    }

    pub fn forget_time_results(&mut self) {
        self.time_results.clear();
    }

    /// After a segment was replaced.
    pub fn forget_windows(&mut self, releaser: &mut Releaser) {
        releaser.discard(std::mem::take(&mut self.windows));
        self.forget_time_results();
    }

    /// The result of an earlier [`request_time`](Self::request_time).
    pub fn time_result(&self, query: TimeQuery) -> Option<TimeResult> {
        let found = self.time_results.iter().find(|(asked, _)| *asked == query);
        found.map(|&(_, result)| result)
    }

    pub fn request_time(&mut self, query: TimeQuery) {
        self.request(Request::Time(query));
    }

    pub fn read_cold(
        &mut self,
        offsets: Range<Offset>,
        max_bytes: u64,
        segments: &Segments,
    ) -> Result<Chunk, ReadError> {
        let from = offsets.start;
        let window = self.window_at(from).and_then(|at| self.windows.remove(at));
        // The disk may have failed to give back a page that had left the cache.
        let Some(mut window) = window.filter(|window| window.map.check().is_ok()) else {
            let continues = self.window_at(from - 1).is_some();
            let bytes = if continues { u64::MAX } else { max_bytes };
            let bytes = bytes.clamp(WINDOW_BYTES.start, WINDOW_BYTES.end);
            self.request(Request::Window { from, bytes });
            return Err(ReadError::Cold);
        };
        let (chunk, held) = (window.read(from, offsets.end, max_bytes), window.offsets());
        let streaming = self.window_at(held.start - 1).is_some();
        window.is_used = true;
        self.windows.push_back(window);
        if streaming && !is_hot(held.end, segments) {
            let (from, bytes) = (held.end, WINDOW_BYTES.end);
            self.request(Request::Window { from, bytes });
        }
        Ok(chunk)
    }

    /// Even a request that has become pointless gets a task, since its reader waits for one.
    pub fn plan_fetch(
        &mut self,
        is_readable: impl Fn(Offset) -> bool,
        segments: &Segments,
        context: &Context,
    ) -> Option<Task<Fetched>> {
        let open = |offset, seek| {
            is_readable(offset).then(|| SegmentReader::new(offset, seek, segments, context))?
        };
        let task: Option<Task<Fetched>> = match self.requests.pop_front()? {
            Request::Window { from, .. } if self.window_at(from).is_some() => None,
            Request::Window { from, bytes } => open(from, Seek::Offset(from))
                .map(|segment| Box::new(move || segment.page_in(from, bytes)) as _),
            Request::Time(query) => open(query.from, Seek::Time(query))
                .map(|segment| Box::new(move || segment.search(query)) as _),
        };
        task.or_else(|| Some(Box::new(|| Ok(Fetched::Nothing))))
    }

    pub fn on_fetched(&mut self, fetched: Fetched, releaser: &mut Releaser) -> Result<(), Fault> {
        match fetched {
            Fetched::Window(window, damage) => {
                if self.windows.len() == MAX_WINDOWS {
                    releaser.discard(self.windows.pop_front());
                }
                self.windows.push_back(window);
                return damage.map_or(Ok(()), |damage| Err(damage.into()));
            }
            Fetched::Time(query, result) => {
                if self.time_results.len() == MAX_TIME_RESULTS {
                    self.time_results.pop_front();
                }
                self.time_results.push_back((query, result));
            }
            Fetched::Nothing => {}
        }
        Ok(())
    }

    /// Where the background check goes on, if it was asked to.
    #[inline]
    pub fn next_scrub(&mut self, segments: &Segments) -> Option<Offset> {
        if !std::mem::take(&mut self.scrub_wanted) {
            return None;
        }
        let resume =
            Some(self.scrubbed_to).filter(|at| (segments.start..segments.end).contains(at));
        let from = resume.unwrap_or(segments.start);
        // Unless the job says how far it got, the rest of this segment is skipped.
        self.scrubbed_to = segments.holding(from)?.summary.end;
        Some(from)
    }

    /// Drops the windows that nobody has read since the last sweep.
    pub fn sweep(&mut self, releaser: &mut Releaser) {
        for mut window in std::mem::take(&mut self.windows) {
            if std::mem::take(&mut window.is_used) {
                self.windows.push_back(window);
            } else {
                releaser.discard(window);
            }
        }
    }

    fn request(&mut self, request: Request) {
        if self.requests.len() < MAX_REQUESTS && !self.requests.contains(&request) {
            self.requests.push_back(request);
        }
    }

    fn window_at(&self, offset: Offset) -> Option<usize> {
        (self.windows.iter()).rposition(|window| window.offsets().contains(&offset))
    }
}

fn is_hot(offset: Offset, segments: &Segments) -> bool {
    let open = segments.holding(offset).and_then(|s| s.open.as_deref());
    open.is_some_and(|open| {
        let nearest = open.file.index.nearest(|start, _| start <= offset);
        nearest.map_or(0, |(_, position)| position) >= open.hot_from
    })
}

/// `None` if the bytes are cold, or their headers are not as they were written.
#[inline]
pub fn read_hot(
    open: &OpenSegment,
    summary: &Summary,
    from: Offset,
    until: Offset,
    max_bytes: u64,
) -> Option<Chunk> {
    let (index, map) = (&open.file.index, &open.file.map);
    let after = |(offset, position): (Offset, u64)| {
        let mut front = [0; EXTENT_BYTES];
        (position + EXTENT_BYTES as u64 <= summary.size).then(|| map.read(position, &mut front))?;
        let (base, end, size) = batch::extent(&front)?;
        let sound = base == offset && end > base && position + size <= summary.size;
        sound.then_some((end, position + size))
    };

    let mut first = index
        .nearest(|offset, _| offset <= from)
        .unwrap_or((summary.base, 0));
    if first.1 < open.hot_from {
        return None;
    }
    let mut last = after(first)?;
    while last.0 <= from {
        (first, last) = (last, after(last)?);
    }
    if last.0 > until {
        return Some(Chunk::empty(from));
    }

    let fits = |offset, position| offset <= until && position <= first.1 + max_bytes;
    if fits(summary.end, summary.size) {
        last = (summary.end, summary.size);
    } else {
        last = last.max(index.nearest(fits).unwrap_or(last));
        while last.0 < until && last.1 < summary.size.min(first.1 + max_bytes) {
            match after(last)? {
                next if fits(next.0, next.1) => last = next,
                _ => break,
            }
        }
    }
    Some(Chunk {
        bytes: map.clone().lend(first.1..last.1),
        next: last.0,
    })
}
