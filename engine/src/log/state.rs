//! The log itself, and what it says about itself.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use super::parts::checkpointer::{Checkpointer, LogView};
use super::parts::cleaner::Cleaner;
use super::parts::context::Context;
use super::parts::damage::KnownDamage;
use super::parts::journal_client::JournalClient;
use super::parts::reader::Reader;
use super::parts::recycler::Recycler;
use super::parts::retention::Retention;
use super::parts::segments::Segments;
use super::parts::syncer::Syncer;
use super::parts::writer::Writer;
use super::scheduler::Scheduler;
use crate::checkpoint::{Checkpoint, Snapshot};
use crate::disk::LockGuard;
use crate::limits::{LimitShare, SharedLimits};
use crate::segment::{Folder, Patch};
use crate::{Damage, Fault, FlushPolicy, LeaderEpoch, LogConfig, Offset, ProducerId, Timestamp};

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
    pub(super) context: Context,
    pub(super) scheduler: Scheduler,
    pub(super) segments: Segments,
    pub(super) damage: KnownDamage,
    pub(super) writer: Writer,
    pub(super) syncer: Syncer,
    /// Only the logs of a data directory share a journal.
    pub(super) journal: Option<JournalClient>,
    pub(super) reader: Reader,
    pub(super) checkpointer: Checkpointer,
    pub(super) retention: Retention,
    pub(super) recycler: Recycler,
    pub(super) cleaner: Cleaner,
    /// The repair that is waiting for batches.
    pub(super) patch: Option<Box<Patch>>,
    /// What took the log offline.
    pub(super) failure: Option<Fault>,
    pub(super) limits: LimitShare,
    /// Empty if a data directory holds the lock.
    pub(super) locks: Vec<LockGuard>,
}

/// A [`LogView`] that borrows only the fields it needs, so that others can change beside it.
macro_rules! view {
    ($log:expr) => {
        $crate::log::parts::checkpointer::LogView {
            segments: &$log.segments,
            damage: &$log.damage,
            synced: $log.syncer.file_synced(),
        }
    };
}
pub(super) use view;

impl Log {
    pub(super) fn from_checkpoint(
        folder: Arc<Folder>,
        config: LogConfig,
        limits: Arc<SharedLimits>,
        checkpoint: &Checkpoint,
    ) -> Self {
        Self {
            context: Context {
                folder,
                config,
                timer: Default::default(),
                releaser: Default::default(),
                buffers: limits.buffers.clone(),
            },
            scheduler: Scheduler::default(),
            segments: Segments::from_checkpoint(checkpoint),
            damage: KnownDamage::default(),
            writer: Writer::default(),
            syncer: Syncer::default(),
            journal: None,
            reader: Reader::default(),
            checkpointer: Checkpointer::from_checkpoint(checkpoint),
            retention: Retention::default(),
            recycler: Recycler::default(),
            cleaner: Cleaner::default(),
            patch: None,
            failure: None,
            limits: LimitShare::new(limits),
            locks: Vec::new(),
        }
    }

    pub fn dir(&self) -> &Path {
        &self.context.folder.dir
    }

    pub fn config(&self) -> &LogConfig {
        &self.context.config
    }

    /// Takes effect at once, on the active segment too.
    pub fn set_config(&mut self, config: LogConfig) {
        self.flush_buffer();
        if config.producer_expiry != self.context.config.producer_expiry {
            self.scheduler.next_producer_expiry = None;
        }
        self.context.config = config;
    }

    /// The first offset that can be read.
    #[inline]
    pub fn start_offset(&self) -> Offset {
        self.segments.start
    }

    /// The offset that the next record will get.
    #[inline]
    pub fn end_offset(&self) -> Offset {
        self.segments.end
    }

    /// Every record below this survives a power cut.
    #[inline]
    pub fn synced_offset(&self) -> Offset {
        self.syncer.synced()
    }

    /// How far records may be acknowledged: the synced offset under [`FlushPolicy::BeforeAck`]
    /// or when offline, and otherwise the [stored offset](Self::stored_offset).
    #[inline]
    pub fn ack_offset(&self) -> Offset {
        if self.context.config.flush == FlushPolicy::BeforeAck || self.failure.is_some() {
            self.syncer.synced()
        } else {
            self.stored_offset()
        }
    }

    /// Has a job sync all that is appended by now, whatever the flush policy. It is done when
    /// [`synced_offset`](Self::synced_offset) reaches the offset returned.
    pub fn request_sync(&mut self) -> Offset {
        self.syncer.request(self.segments.end);
        self.segments.end
    }

    /// When the sync that is now running was handed out, if the flush policy asked for it.
    /// A disk that hangs shows here.
    pub fn syncing_since(&self) -> Option<Instant> {
        self.syncer.running_since()
    }

    /// Saved lazily and at close, so after a crash it may be lower than it was.
    #[inline]
    pub fn high_watermark(&self) -> Offset {
        self.segments.high_watermark
    }

    /// Clamped into the log. Retention deletes nothing at or above it, so a log that is not
    /// replicated should keep it at its end.
    #[inline]
    pub fn set_high_watermark(&mut self, offset: Offset) {
        self.segments.high_watermark = offset.clamp(self.segments.start, self.segments.end);
        (self.segments.producers).note_high_watermark(self.segments.high_watermark);
    }

    /// Deletes the records before `offset`, or all if that is past the end. They are unreadable at
    /// once; the next job saves the new start and removes the segments below it.
    pub fn advance_start(&mut self, offset: Offset) {
        if offset.min(self.segments.end) > self.segments.start {
            self.segments.advance_start(offset);
            self.damage.advance_start(self.segments.start);
            self.reader.forget_time_results();
        }
    }

    /// The start that a crash would come back with.
    pub fn saved_start_offset(&self) -> Offset {
        self.checkpointer.saved().start
    }

    /// The bytes of all batches.
    pub fn size_bytes(&self) -> u64 {
        self.segments.size
    }

    /// The bytes of the `*.aside` files. The background check notices those that were deleted.
    pub fn aside_bytes(&self) -> u64 {
        self.context.folder.aside_bytes()
    }

    pub fn segment_count(&self) -> usize {
        self.segments.list.len()
    }

    /// The greatest timestamp in any segment that reaches past the start.
    pub fn max_timestamp(&self) -> Option<Timestamp> {
        let first = self.segments.find(self.segments.start);
        let readable = self.segments.list.range(first..);
        readable.map(|segment| segment.summary.max_timestamp).max()
    }

    /// The epoch of the last record, even if that has been deleted.
    #[inline]
    pub fn last_epoch(&self) -> Option<LeaderEpoch> {
        self.segments.epochs.last()
    }

    /// The epoch that wrote a record. Known for those in the log, and the one before its start.
    pub fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        (self.segments.epochs.at(offset)).filter(|_| offset < self.segments.end)
    }

    /// The greatest known epoch that is at most `epoch`, and the offset after its last record.
    /// Below all known epochs it is `epoch` itself and the start of the first one, as in Kafka.
    /// `None` if no epoch is known.
    pub fn end_of_epoch(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        self.segments.epochs.end_of(epoch, self.segments.end)
    }

    /// Whether the log remembers a batch of this producer. If not, it takes any sequence from it.
    pub fn knows_producer(&self, id: ProducerId) -> bool {
        self.segments.producers.knows(id)
    }

    /// What a replica needs to [`reset`](Self::reset) itself to this log's start.
    pub fn snapshot(&self) -> Snapshot {
        self.segments.snapshot_at(self.segments.start)
    }

    /// The lowest damage found so far.
    pub fn damage(&self) -> Option<&Damage> {
        self.damage.lowest()
    }

    /// What took the log offline.
    pub fn failure(&self) -> Option<&Fault> {
        self.failure.as_ref()
    }

    /// Whether recovery cut a tail off, and nothing was appended or truncated since. Such a tail
    /// is usually a torn write, but may be damage to synced records above the saved mark.
    pub fn is_suspect(&self) -> bool {
        self.checkpointer.cut_at == Some(self.segments.end)
    }

    pub(super) fn view(&self) -> LogView<'_> {
        view!(self)
    }

    /// Writes the batches that wait for a sync. The log already counts them as its own, so a
    /// failure takes it offline.
    #[inline]
    pub(super) fn flush_buffer(&mut self) {
        if self.failure.is_none()
            && let Err(error) = self.writer.flush_buffer()
        {
            self.failure = Some(Fault::sync(&self.context.folder.dir)(error));
        }
    }

    /// Records a fault, and returns it if it is news.
    pub(super) fn record_fault(&mut self, fault: Fault) -> Result<(), Fault> {
        let Fault::Damaged(damage) = fault else {
            return Err(self.failure.get_or_insert(fault).clone());
        };
        let news = self.damage.add(damage, &self.segments);
        news.map_or(Ok(()), |damage| {
            // The next checkpoint vouches for the whole log.
            self.request_sync();
            Err(damage.into())
        })
    }
}
