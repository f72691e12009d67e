//! One replica's log.
//!
//! The thread that owns a [`Log`] only ever touches memory. Each kind of disk work has a lane, with
//! a planner that turns the log's state into a [`Job`], and a handler for the job's outcome:
//!
//! | Lane | Work | File |
//! |---|---|---|
//! | sync | group commit, and the sync of a rolled segment | `sync.rs` |
//! | space | allocating and populating ahead, spare segments, naming them | `space.rs` |
//! | read | paging cold batches in, lookups by time | `cold.rs` |
//! | upkeep | sealing, the checkpoint | `upkeep.rs` |
//! | purge | deleting expired segments | `retention.rs` |
//! | scrub | checking old bytes | `cold.rs` |
//! | tidy | unmapping and closing | `cooling.rs` |
//!
//! A segment is born as a spare, becomes active at a roll, gets its name, is synced, and is sealed:
//! trimmed and indexed. The next checkpoint then moves the recovery point past it.

mod append;
mod blocking;
mod cold;
mod cooling;
mod job;
mod open;
mod pace;
mod read;
mod recover;
mod retention;
mod schedule;
mod source;
mod space;
mod staging;
mod sync;
mod truncate;
mod upkeep;

use std::collections::VecDeque;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

pub use append::Appended;
pub use job::{Job, JobDone};
pub(crate) use job::{Reap, Started, Urgency};
pub use read::Chunk;
pub use recover::Recovery;
pub use source::TimeMatch;

use crate::checkpoint::Snapshot;
use crate::disk::LockGuard;
use crate::epochs::Epochs;
use crate::producers::Producers;
use crate::segment::{Folder, Name, Summary};
use crate::{Damage, Fault, FlushPolicy, LeaderEpoch, LogConfig, Offset, Timestamp};

/// A segmented log of record batches, owned by one thread at a time.
///
/// No method waits for the disk unless it says **Blocks**. Disk work comes out as jobs: after any
/// call that takes `&mut self`, and whenever [`next_deadline`](Self::next_deadline) passes, call
/// [`poll_job`](Self::poll_job) until it returns `None`, run the jobs anywhere, and give each result
/// to [`complete`](Self::complete). Many appends may share one poll, and so one sync.
///
/// [`SharedLog`](crate::SharedLog) does all that for programs without an event loop.
///
/// Dropping a log without [`close`](Self::close) is like a crash: safe, but the next open scans.
#[derive(Debug)]
pub struct Log {
    folder: Arc<Folder>,
    config: LogConfig,
    /// Oldest first, and none empty. The last is the active one unless it is sealed.
    segments: VecDeque<Segment>,
    /// How many are sealed. They are the oldest.
    sealed: usize,
    /// The offsets of segments that have left the log, but not yet the disk. Oldest first.
    expired: Vec<Range<Offset>>,
    start: Offset,
    end: Offset,
    high_watermark: Offset,
    size: u64,
    epochs: Epochs,
    producers: Producers,
    /// Where recovery last cut a tail off.
    cut_at: Option<Offset>,
    /// Lowest offset first; at most one for a segment.
    damage: Vec<Damage>,
    /// What took the log offline.
    failure: Option<Fault>,

    schedule: schedule::Schedule,
    staging: staging::Staging,
    sync: sync::Syncing,
    space: space::Space,
    cold: cold::Cold,
    cooling: cooling::Cooling,
    upkeep: upkeep::Upkeep,
    /// Empty if a data directory holds the lock.
    locks: Vec<LockGuard>,
}

#[derive(Debug)]
struct Segment {
    summary: Summary,
    /// A spare's name until the rename that follows the roll.
    name: Name,
    /// Present until the segment is both sealed and cold.
    live: Option<Box<Live>>,
    /// Jobs hold it weakly, and so learn that the segment has left the log.
    presence: Arc<()>,
}

/// What a segment holds while it is written or recently was.
#[derive(Debug)]
struct Live {
    room: space::Room,
    /// What the segment held when it was reopened for appends.
    resumed: Option<Summary>,
    /// The state at `resumed`, or else at the base.
    producers_before: Arc<Producers>,
    /// Bytes from here on were written lately, and are read without a job.
    hot_from: u64,
    size_at_last_sweep: u64,
}

impl Segment {
    fn sealed(summary: Summary) -> Self {
        Self {
            summary,
            name: Name::Log(summary.base),
            live: None,
            presence: Arc::default(),
        }
    }

    fn is_named(&self) -> bool {
        matches!(self.name, Name::Log(_))
    }

    fn live(&self) -> &Live {
        self.live.as_deref().expect("an unsealed segment is live")
    }
}

impl Log {
    pub fn dir(&self) -> &Path {
        &self.folder.dir
    }

    pub fn config(&self) -> &LogConfig {
        &self.config
    }

    /// Takes effect at once, on the active segment too.
    pub fn set_config(&mut self, config: LogConfig) {
        self.write_staged();
        self.config = config;
        self.upkeep.next_expiry = None;
    }

    /// The first offset that can be read.
    #[inline]
    pub fn start_offset(&self) -> Offset {
        self.start
    }

    /// The offset that the next record will get.
    #[inline]
    pub fn end_offset(&self) -> Offset {
        self.end
    }

    /// Every record below this survives a power cut.
    #[inline]
    pub fn synced_offset(&self) -> Offset {
        self.sync.synced
    }

    /// How far records may be acknowledged: the synced offset under [`FlushPolicy::BeforeAck`]
    /// or when offline, and otherwise the end.
    #[inline]
    pub fn ack_offset(&self) -> Offset {
        match self.config.flush {
            FlushPolicy::BeforeAck => self.sync.synced,
            _ if self.failure.is_some() => self.sync.synced,
            _ => self.end,
        }
    }

    /// When the sync that is now running was handed out, if the flush policy asked for it.
    /// A disk that hangs shows here.
    pub fn syncing_since(&self) -> Option<Instant> {
        self.sync.running_since
    }

    /// Saved lazily and at close, so after a crash it may be lower than it was.
    #[inline]
    pub fn high_watermark(&self) -> Offset {
        self.high_watermark
    }

    /// Clamped into the log. Retention deletes nothing at or above it, so a log that is not
    /// replicated should keep it at its end.
    #[inline]
    pub fn set_high_watermark(&mut self, offset: Offset) {
        self.high_watermark = offset.clamp(self.start, self.end);
    }

    /// Deletes the records before `offset`, or all if that is past the end. They are unreadable at
    /// once; the next job saves the new start and removes the segments below it.
    pub fn advance_start(&mut self, offset: Offset) {
        if offset.min(self.end) > self.start {
            self.start = offset.min(self.end);
            self.high_watermark = self.high_watermark.max(self.start);
            self.cold.forget_answers();
            for damage in &mut self.damage {
                damage.offset = damage.offset.max(self.start);
            }
        }
    }

    /// The start that a crash would come back with.
    pub fn saved_start_offset(&self) -> Offset {
        self.upkeep.saved.start
    }

    /// The bytes of all batches.
    pub fn size_bytes(&self) -> u64 {
        self.size
    }

    pub fn segment_count(&self) -> usize {
        self.segments.len()
    }

    /// The greatest timestamp in any segment that reaches past the start.
    pub fn max_timestamp(&self) -> Option<Timestamp> {
        let readable = self.segments.iter().filter(|s| s.summary.end > self.start);
        readable.map(|segment| segment.summary.max_timestamp).max()
    }

    /// The epoch of the last record, even if that has been deleted.
    #[inline]
    pub fn last_epoch(&self) -> Option<LeaderEpoch> {
        self.epochs.last()
    }

    /// The epoch that wrote a record. Known for those in the log, and the one before its start.
    pub fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.epochs.at(offset).filter(|_| offset < self.end)
    }

    /// The greatest known epoch that is at most `epoch`, and the offset after its last record.
    /// Below all known epochs it is `epoch` itself and the start of the first one, as in Kafka.
    /// `None` if no epoch is known.
    pub fn end_of_epoch(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        self.epochs.end_of(epoch, self.end)
    }

    /// What a replica needs to [`reset`](Self::reset) itself to this log's start.
    pub fn snapshot(&self) -> Snapshot {
        self.snapshot_at(self.start)
    }

    /// The lowest damage found so far.
    pub fn damage(&self) -> Option<&Damage> {
        self.damage.first()
    }

    /// What took the log offline.
    pub fn failure(&self) -> Option<&Fault> {
        self.failure.as_ref()
    }

    /// Whether recovery cut a tail off, and nothing was appended or truncated since. Such a tail
    /// is usually a torn write, but may be damage to synced records above the saved mark.
    pub fn is_suspect(&self) -> bool {
        self.cut_at == Some(self.end)
    }

    fn snapshot_at(&self, start: Offset) -> Snapshot {
        let mut epochs = self.epochs.before(start);
        epochs.forget_before(start);
        Snapshot {
            start,
            epochs,
            producers: self.producers.before(start),
        }
    }

    #[inline]
    fn active(&self) -> Option<&Segment> {
        self.segments
            .back()
            .filter(|_| self.sealed < self.segments.len())
    }

    fn unsealed(&self) -> impl Iterator<Item = &Segment> {
        self.segments.range(self.sealed..)
    }

    /// The place of the first segment that ends above `offset`.
    #[inline]
    fn find(&self, offset: Offset) -> usize {
        match self.segments.back() {
            Some(last) if (last.summary.base..last.summary.end).contains(&offset) => {
                self.segments.len() - 1
            }
            _ => self.segments.partition_point(|s| s.summary.end <= offset),
        }
    }

    /// The place of the segment with this base, unless retention has taken it.
    fn place_of(&self, base: Offset) -> Option<usize> {
        let place = self.find(base);
        (self.segments.get(place)?.summary.base == base).then_some(place)
    }

    /// Records a fault, and returns it if it is news.
    fn suffer(&mut self, fault: Fault) -> Result<(), Fault> {
        let Fault::Damaged(mut damage) = fault else {
            return Err(self.failure.get_or_insert(fault).clone());
        };
        let place = self.find(damage.offset);
        let deleted = |segment: &Segment| damage.offset < segment.summary.base;
        if self.segments.get(place).is_none_or(deleted) {
            return Ok(());
        }
        let summary = self.segments[place].summary;
        if summary.end <= self.start {
            return Ok(());
        }
        damage.offset = damage.offset.max(self.start);
        if self
            .damage
            .iter()
            .any(|known| (summary.base..=damage.offset).contains(&known.offset))
        {
            return Ok(());
        }
        self.damage
            .retain(|known| !(damage.offset..summary.end).contains(&known.offset));
        self.damage.push(damage.clone());
        self.damage.sort_by_key(|known| known.offset);
        self.upkeep.must_save = true;
        Err(damage.into())
    }
}
