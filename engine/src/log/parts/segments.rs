//! The list of a log's segments, and what follows from the batches in them.

use std::collections::VecDeque;
use std::sync::Arc;

use super::releaser::Releaser;
use super::segment_file::SegmentFile;
use crate::batch::Batch;
use crate::checkpoint::{Checkpoint, CompactionProgress, Snapshot};
use crate::epochs::Epochs;
use crate::producers::Producers;
use crate::segment::{IndexEntry, Name, ProducerFile, Summary};
use crate::{Offset, Timestamp};

/// Each costs a descriptor and a mapping.
const MAX_HOT_SEGMENTS: usize = 8;
/// A reader further behind than this goes through page-in jobs.
const MAX_HOT_BYTES: u64 = 64 << 20;
/// This much state is saved beside every segment.
const ALWAYS_SAVED_PRODUCERS: usize = 1_000;
/// More is saved only once the log has grown by this much for each producer, which keeps the
/// files to a fraction of the log. A truncation replays from the last one.
const LOG_BYTES_PER_SAVED_PRODUCER: u64 = 1 << 10;

#[derive(Debug)]
pub struct Segments {
    /// Oldest first, and none empty. The last is the active one unless it is sealed.
    pub list: VecDeque<Segment>,
    /// How many are sealed. They are the oldest.
    pub sealed: usize,
    pub start: Offset,
    pub end: Offset,
    /// The first batch that is not in the page cache yet. Nor are any after it.
    pub unwritten: Option<IndexEntry>,
    pub high_watermark: Offset,
    pub size: u64,
    pub epochs: Epochs,
    pub producers: Producers,
    pub compaction: CompactionProgress,
    /// Where the batches begin that ask for a sync, until they have had it.
    pub sync_requests: VecDeque<Offset>,
    /// The bytes of the segments that have rolled since one had its producers saved.
    unsaved_producer_bytes: u64,
}

#[derive(Debug)]
pub struct Segment {
    pub summary: Summary,
    /// A spare's name until the rename that follows the roll.
    pub name: Name,
    /// Present until the segment is both sealed and cold.
    pub open: Option<Box<OpenSegment>>,
    /// The state where appends to it began or resumed, until a checkpoint lists all of it.
    pub producers_before: Option<Producers>,
    /// Jobs hold it weakly, and so learn that the segment has left the log.
    pub presence: Arc<()>,
}

/// What a segment holds while it is written or recently was.
#[derive(Debug)]
pub struct OpenSegment {
    pub file: SegmentFile,
    /// What the segment held when it was reopened for appends.
    pub resumed: Option<Summary>,
    /// Bytes from here on are hot: both near the tail and recent, so that the page cache can be
    /// trusted to hold them. They are read without a job.
    pub hot_from: u64,
    size_at_last_sweep: u64,
}

impl Segment {
    pub fn sealed(summary: Summary) -> Self {
        Self {
            summary,
            name: Name::Log(summary.base),
            open: None,
            producers_before: None,
            presence: Arc::default(),
        }
    }

    pub fn is_named(&self) -> bool {
        matches!(self.name, Name::Log(_))
    }

    pub fn open(&self) -> &OpenSegment {
        self.open.as_deref().expect("an unsealed segment is open")
    }

    /// The producer state at its base, if that is still in memory.
    pub fn producers_at_base(&self) -> Option<&Producers> {
        let is_resumed = (self.open.as_ref()).is_some_and(|open| open.resumed.is_some());
        self.producers_before.as_ref().filter(|_| !is_resumed)
    }
}

impl Segments {
    /// As far as the checkpoint's recovery point.
    pub fn from_checkpoint(checkpoint: &Checkpoint) -> Self {
        let (marks, summaries) = (checkpoint.marks, checkpoint.segments.iter());
        Self {
            list: summaries.copied().map(Segment::sealed).collect(),
            sealed: 0,
            start: marks.start,
            end: marks.recovery_point,
            unwritten: None,
            high_watermark: marks.high_watermark,
            size: 0,
            epochs: checkpoint.epochs.before(marks.recovery_point),
            producers: checkpoint.producers.clone(),
            sync_requests: VecDeque::new(),
            compaction: checkpoint.compaction.clone(),
            unsaved_producer_bytes: u64::MAX,
        }
    }

    /// The records below this are in the page cache.
    #[inline]
    pub fn written_end(&self) -> Offset {
        self.unwritten.map_or(self.end, |mark| mark.offset)
    }

    #[inline]
    pub fn active(&self) -> Option<&Segment> {
        self.list.back().filter(|_| self.sealed < self.list.len())
    }

    pub fn unsealed(&self) -> impl ExactSizeIterator<Item = &Segment> {
        self.list.range(self.sealed..)
    }

    /// Each with its file, oldest first.
    pub fn unsealed_mut(&mut self) -> impl DoubleEndedIterator<Item = (Summary, &mut OpenSegment)> {
        let unsealed = self.list.range_mut(self.sealed..);
        unsealed.filter_map(|segment| Some((segment.summary, segment.open.as_deref_mut()?)))
    }

    /// The base of the first segment, which may lie below the start.
    pub fn first_base(&self) -> Offset {
        (self.list.front()).map_or(self.end, |first| first.summary.base)
    }

    /// The place of the first segment that ends above `offset`.
    #[inline]
    pub fn find(&self, offset: Offset) -> usize {
        match self.list.back() {
            Some(last) if last.summary.offsets().contains(&offset) => self.list.len() - 1,
            _ => self.list.partition_point(|s| s.summary.end <= offset),
        }
    }

    #[inline]
    pub fn holding(&self, offset: Offset) -> Option<&Segment> {
        (self.list.get(self.find(offset))).filter(|segment| segment.summary.base <= offset)
    }

    /// The place of the segment with this base, unless retention has taken it.
    pub fn place_of(&self, base: Offset) -> Option<usize> {
        let place = self.find(base);
        (self.list.get(place)?.summary.base == base).then_some(place)
    }

    /// Where recovery would begin to scan, if a checkpoint were written now.
    #[inline]
    pub fn recovery_point(&self) -> Offset {
        self.list.get(self.sealed).map_or(self.end, |oldest| {
            (oldest.open().resumed).map_or(oldest.summary.base, |resumed| resumed.end)
        })
    }

    /// What is known of the records before `start`, given their `producers`.
    pub fn snapshot_with(&self, start: Offset, producers: Producers) -> Snapshot {
        let mut epochs = self.epochs.before(start);
        epochs.forget_before(start);
        Snapshot {
            start,
            epochs,
            producers: producers.without_aborted(),
        }
    }

    pub fn snapshot_at(&self, start: Offset) -> Snapshot {
        self.snapshot_with(start, self.producers.before(start))
    }

    pub fn advance_start(&mut self, offset: Offset) {
        self.start = self.start.max(offset.min(self.end));
        self.high_watermark = self.high_watermark.max(self.start);
        self.producers.note_start(self.start);
    }

    /// Makes a spare the active segment.
    #[cold]
    pub fn roll(&mut self, file: SegmentFile, base: Offset, now: Timestamp) {
        let mut summary = Summary::new(base, &self.producers, now);
        let rolled = self.list.back().map_or(0, |last| last.summary.size);
        let unsaved = self.unsaved_producer_bytes.saturating_add(rolled);
        let count = self.producers.len();
        if count > ALWAYS_SAVED_PRODUCERS && unsaved < count as u64 * LOG_BYTES_PER_SAVED_PRODUCER {
            (summary.producers, self.unsaved_producer_bytes) = (ProducerFile::Skipped, unsaved);
        } else {
            self.unsaved_producer_bytes = 0;
        }
        self.list.push_back(Segment {
            summary,
            name: Name::Spare(file.number),
            open: Some(OpenSegment::new(file, None)),
            producers_before: Some(self.producers.clone()),
            presence: Arc::default(),
        });
    }

    /// Makes the last segment active again, unless it is no longer the one that was opened.
    pub fn resume(&mut self, summary: Summary, file: SegmentFile, releaser: &mut Releaser) {
        let Some(last) = self.list.back_mut().filter(|last| last.summary == summary) else {
            return releaser.discard(file);
        };
        last.open = Some(OpenSegment::new(file, Some(summary)));
        last.producers_before = Some(self.producers.clone());
        self.sealed -= 1;
    }

    /// Takes in batches that were written at the end of the active segment.
    #[inline]
    pub fn record<'a>(&mut self, batches: impl Iterator<Item = Batch<'a>>, now: Timestamp) {
        let segment = self.list.back_mut().expect("a segment is active");
        let open = segment.open.as_deref_mut().expect("it is open");
        for batch in batches {
            open.file.index.add(segment.summary.end_mark());
            segment.summary.add(&batch);
            (self.epochs).record(batch.leader_epoch(), batch.base_offset());
            self.producers.record(&batch, now);
            if batch.requests_sync() {
                self.sync_requests.push_back(batch.base_offset());
            }
            self.size += batch.size() as u64;
        }
        segment.summary.written = now;
        self.end = segment.summary.end;
    }

    /// Takes the oldest segment out, and moves the start past it.
    pub fn pop_oldest(&mut self) -> Option<Segment> {
        let oldest = self.list.pop_front()?;
        self.sealed = self.sealed.saturating_sub(1);
        self.size -= oldest.summary.size;
        self.advance_start(oldest.summary.end);
        self.epochs.forget_before(oldest.summary.end);
        Some(oldest)
    }

    /// Puts a segment in the place of the sealed ones in its range. Returns the bases of all but the
    /// first of those.
    pub fn replace(&mut self, new: Summary, releaser: &mut Releaser) -> Vec<Offset> {
        let (first, end) = (self.find(new.base), self.find(new.end));
        // The open segments must stay the last ones.
        for segment in self.list.range_mut(..end).rev() {
            let Some(open) = segment.open.take() else {
                break;
            };
            segment.producers_before = None;
            releaser.discard(open);
        }
        let old: Vec<_> = self.list.drain(first..end).map(|it| it.summary).collect();
        self.list.insert(first, Segment::sealed(new));
        self.sealed -= old.len() - 1;
        self.size = self.size + new.size - old.iter().map(|it| it.size).sum::<u64>();
        old[1..].iter().map(|it| it.base).collect()
    }

    /// After compaction has removed the records of those transactions. A reader that was told of
    /// one whose marker is gone would skip all that its producer wrote afterwards.
    pub fn forget_aborted_before(&mut self, offset: Offset) {
        let copies = self
            .list
            .iter_mut()
            .filter_map(|it| it.producers_before.as_mut());
        for producers in copies.chain([&mut self.producers]) {
            producers.note_start(offset);
        }
    }

    /// After recovery or a truncation has left every segment synced and sealed.
    pub fn close_all(&mut self) {
        for segment in &mut self.list {
            (segment.open, segment.producers_before) = (None, None);
        }
        self.sealed = self.list.len();
        self.size = self.list.iter().map(|segment| segment.summary.size).sum();
        self.high_watermark = self.high_watermark.clamp(self.start, self.end);
        self.producers.note_high_watermark(self.high_watermark);
        self.producers.note_start(self.start);
    }

    /// Lets bytes go cold that are far from the tail, or all if the log is idle. A sweep also lets
    /// go of those that were there at the last sweep.
    pub fn cool(&mut self, is_idle: bool, is_sweep: bool, releaser: &mut Releaser) {
        let mut hot_bytes = if is_idle { 0 } else { MAX_HOT_BYTES };
        for (rank, (place, segment)) in self.list.iter_mut().enumerate().rev().enumerate() {
            // Segments cool oldest first, so the open ones are the last.
            let Some(open) = segment.open.as_deref_mut() else {
                break;
            };
            let size = segment.summary.size;
            let kept = match rank {
                ..MAX_HOT_SEGMENTS => hot_bytes.min(size),
                _ => 0,
            };
            hot_bytes -= kept;
            let mut hot_from = open.hot_from.max(size - kept);
            if is_sweep {
                hot_from = hot_from.max(std::mem::replace(&mut open.size_at_last_sweep, size));
            }
            if hot_from == size && place < self.sealed {
                if open.resumed.is_some() {
                    segment.producers_before = None;
                }
                releaser.discard(segment.open.take());
            } else if hot_from > open.hot_from {
                releaser.release_pages(open.file.map.clone(), open.hot_from..hot_from);
                open.hot_from = hot_from;
            }
        }
    }
}

impl OpenSegment {
    fn new(file: SegmentFile, resumed: Option<Summary>) -> Box<Self> {
        let size = resumed.map_or(0, |summary| summary.size);
        Box::new(Self {
            file,
            resumed,
            hot_from: size,
            size_at_last_sweep: size,
        })
    }
}
