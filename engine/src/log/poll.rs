//! Handing jobs out and taking their outcomes back.

use std::time::{Duration, Instant};

use super::job::{Job, JobDone, Lane, Outcome, Work};
use super::parts::checkpointer::plan_seal;
use super::parts::journal_client::JournalClient;
use super::parts::recycler::Recycler;
use super::parts::retention::{Deleted, Retention};
use super::parts::segment_reader::{Seek, SegmentReader};
use super::parts::writer::Conditions;
use super::state::{Log, view};
use crate::segment::Name;
use crate::{Fault, FlushPolicy, Now, Offset};

/// Bytes stay hot, and unused windows mapped, for one to two of these. A log that sees no append
/// for a whole one is idle.
const SWEEP_INTERVAL: Duration = Duration::from_secs(5);
/// Expiry walks every producer, so it waits for several to be due.
const MIN_EXPIRY_INTERVAL: Duration = Duration::from_secs(1);

impl Log {
    /// The next piece of disk work, the most urgent first. Call it until it returns `None`.
    pub fn poll_job(&mut self, now: Now) -> Option<Job> {
        self.context.timer.deadline = None;
        if self.failure.is_some() {
            self.cleaner.stop();
            self.journal = None;
            self.writer.queue = Default::default();
            self.context.releaser = Default::default();
            return None;
        }
        self.sweep(now);
        if let Some(journal) = &mut self.journal {
            let syncs_before_ack = self.context.config.flush == FlushPolicy::BeforeAck;
            journal.set_busy(syncs_before_ack && self.writer.is_in_use());
        }
        self.apply_retention(now);
        self.expire_producers(now);
        Lane::ALL.into_iter().find_map(|lane| {
            if !self.scheduler.may_work(lane, &mut self.context.timer, now)
                || self.must_wait_for_cleaner(lane)
            {
                return None;
            }
            let work = match lane {
                Lane::Write => self.plan_write(),
                Lane::Sync => self.plan_sync(now),
                Lane::Allocate => self.plan_allocation(now),
                Lane::Read => self.plan_fetch(),
                Lane::Delete => self.plan_deletion().or_else(|| self.plan_reserve()),
                Lane::Checkpoint => self.plan_install().or_else(|| self.plan_checkpoint(now)),
                Lane::Scrub => self.plan_scrub(),
                Lane::Clean => self.plan_cleaning(now),
                Lane::Release => self.plan_release(),
                Lane::Recycle => self.plan_recycling(),
            };
            Some(self.scheduler.lanes.hand_out(lane, work?))
        })
    }

    /// When to poll if nothing else happens first, as of the last poll that returned `None`.
    /// It is `None` for an idle log with no records to age out and no producers to expire.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.context.timer.deadline
    }

    /// Takes in a job's outcome. Afterwards, poll for jobs and retry what was `NotReady` or `Cold`.
    /// The result of another log's job, or of one that a blocking method overtook, is ignored.
    pub fn complete(&mut self, done: JobDone, now: Now) -> Result<(), Fault> {
        match self.scheduler.lanes.take_back(&done) {
            Some(outcome) if self.failure.is_none() => self.absorb(done.lane(), outcome, now),
            Some(Outcome::Synced(Err(fault))) => Err(fault),
            _ => Ok(()),
        }
    }

    /// Applies a job's outcome. After a shortage its lane rests, and any other fault is recorded.
    pub(super) fn absorb(&mut self, lane: Lane, outcome: Outcome, now: Now) -> Result<(), Fault> {
        match self.apply(outcome, now) {
            Ok(()) => Ok(()),
            Err(fault) if fault.is_shortage() => {
                if !fault.is_full() {
                    tracing::warn!("{fault}; trying again shortly");
                }
                self.scheduler.pause(lane, now);
                Ok(())
            }
            Err(fault) => self.record_fault(fault),
        }
    }

    /// Gives an outcome to the part that planned its work.
    pub(super) fn apply(&mut self, outcome: Outcome, now: Now) -> Result<(), Fault> {
        let (segments, context) = (&mut self.segments, &mut self.context);
        match outcome {
            Outcome::Written(result) => self.writer.on_written(result, segments, context)?,
            Outcome::Synced(result) => self.syncer.on_synced(result, segments)?,
            Outcome::Journaled(reached) => {
                self.syncer.on_journaled(reached, segments);
                if let (None, Some(journal)) = (reached, &mut self.journal) {
                    journal.cancel();
                }
            }
            Outcome::Prepared(result) => {
                if result.as_ref().is_ok_and(|prepared| prepared.wrote_zeros()) {
                    self.syncer.note_zeros();
                }
                self.recycler.settle();
                self.writer.on_prepared(result, segments, context)?;
            }
            Outcome::Fetched(result) => self.reader.on_fetched(result?, &mut context.releaser)?,
            Outcome::Deleted(result) => {
                let deleted = result?;
                if let Deleted::Segments {
                    kept: Some(base), ..
                } = deleted
                {
                    self.recycler = Recycler::Expired(base);
                }
                (self.checkpointer).remove_later(self.retention.on_deleted(deleted));
            }
            Outcome::Checkpointed(result) => {
                self.checkpointer.on_done(result?, segments, context);
                segments.cool(!self.writer.is_in_use(), false, &mut context.releaser);
            }
            Outcome::Scrubbed(result) => self.reader.scrubbed_to = result?,
            Outcome::Cleaned(step) => {
                if self.cleaner.on_step(step, segments, context, now)? {
                    self.checkpointer.mark_changed();
                }
            }
            Outcome::Installed(result) => self.on_installed(result, now)?,
            Outcome::Released => {}
            Outcome::Recycled(result) => self.recycler = result?,
        }
        Ok(())
    }

    #[inline]
    pub(super) fn plan_write(&self) -> Option<Work> {
        let task = self.writer.queue.plan(&self.context)?;
        Some(Work::of(task, Outcome::Written))
    }

    #[inline]
    fn plan_sync(&mut self, now: Now) -> Option<Work> {
        let mut needs_file_sync = false;
        if let Some(journal) = &mut self.journal {
            // What retention has deleted counts as synced, before the checkpoint says that it is gone.
            let is_start_saved = self.checkpointer.saved().start == self.segments.start;
            if is_start_saved && self.syncer.file_synced() >= self.syncer.synced() {
                journal.release();
            }
            needs_file_sync = journal.is_file_sync_due(&mut self.context, now);
        }
        if !needs_file_sync && !self.syncer.is_due(&self.segments, &mut self.context, now) {
            return (self.syncer.plan_rolled(&self.segments, &self.context)).map(Work::Sync);
        }
        self.flush_buffer();
        if let Some(fault) = self.failure.clone() {
            // The owner hears of faults from `complete`.
            return Some(Work::of(Box::new(|| Err(fault)), Outcome::Synced));
        }
        if let Some(journal) = &mut self.journal {
            if !needs_file_sync
                && let Some(task) = journal.plan(&self.segments, &mut self.checkpointer, now)
            {
                self.syncer.begin(now);
                return Some(Work::Journal(task));
            }
            journal.note_file_sync(&self.segments);
        }
        (self.syncer.plan_all(&self.segments, &self.context, now)).map(Work::Sync)
    }

    #[inline]
    pub(super) fn plan_allocation(&mut self, now: Now) -> Option<Work> {
        let conditions = Conditions {
            may_append: self.damage.is_empty(),
            may_add_segment: !self.retention.is_behind(),
            uses_journal: self.journal.as_ref().is_some_and(JournalClient::is_used),
            bytes_per_sync: self.syncer.bytes_per_sync(),
        };
        let task = (self.writer).plan(
            &mut self.segments,
            &mut self.recycler,
            conditions,
            &mut self.context,
            now,
        )?;
        Some(Work::of(task, Outcome::Prepared))
    }

    #[inline]
    fn plan_fetch(&mut self) -> Option<Work> {
        if !self.reader.has_requests() {
            return None;
        }
        self.flush_buffer();
        let (segments, is_online) = (&self.segments, self.failure.is_none());
        let is_readable = |offset| is_online && self.damage.readable_end(offset, segments).is_ok();
        let task = (self.reader).plan_fetch(is_readable, segments, &self.context)?;
        Some(Work::of(task, Outcome::Fetched))
    }

    #[inline]
    pub(super) fn plan_deletion(&self) -> Option<Work> {
        let cannot_save = self.scheduler.is_paused(Lane::Checkpoint);
        let saved = self.checkpointer.saved();
        let keeps_one = self.recycler.is_empty() && self.writer.wants_reuse(&self.context);
        let task = (self.retention).plan_deletion(saved, cannot_save, keeps_one, &self.context)?;
        Some(Work::of(task, Outcome::Deleted))
    }

    #[inline]
    fn plan_reserve(&self) -> Option<Work> {
        let task = self.retention.plan_reserve(&self.segments, &self.context)?;
        Some(Work::of(task, Outcome::Deleted))
    }

    #[inline]
    fn plan_checkpoint(&mut self, now: Now) -> Option<Work> {
        let task = if (self.checkpointer).is_due(view!(self), &mut self.context, now) {
            self.checkpointer.plan_save(view!(self), &self.context)
        } else {
            let rolled = self.segments.unsealed().len().checked_sub(1)?;
            let ready = self.segments.unsealed().take(rolled).take_while(|segment| {
                segment.summary.end <= self.syncer.file_synced()
                    && self.writer.is_done_with(segment)
            });
            plan_seal(ready, &self.context)?
        };
        Some(Work::of(task, Outcome::Checkpointed))
    }

    #[inline]
    fn plan_scrub(&mut self) -> Option<Work> {
        let from = self.reader.next_scrub(&self.segments)?;
        self.flush_buffer();
        self.plan_check(from)
    }

    /// A check of the next megabyte. `None` if `from` cannot be read.
    pub(super) fn plan_check(&self, from: Offset) -> Option<Work> {
        self.readable_end(from).ok()?;
        let segment = SegmentReader::new(from, Seek::Offset(from), &self.segments, &self.context)?;
        Some(Work::of(
            Box::new(move || segment.scrub()),
            Outcome::Scrubbed,
        ))
    }

    #[inline]
    fn plan_release(&mut self) -> Option<Work> {
        let released = self.context.releaser.plan()?;
        Some(Work::Other(Box::new(move || {
            released.run();
            Outcome::Released
        })))
    }

    #[inline]
    fn plan_recycling(&mut self) -> Option<Work> {
        // A release may still be on its way to unmap the file, or to trim it.
        if self.recycler.is_empty()
            || !(self.context.releaser.is_idle() && self.scheduler.lanes.is_free(Lane::Release))
        {
            return None;
        }
        let is_wanted = self.writer.wants_reuse(&self.context);
        let task = self.recycler.plan(is_wanted, &self.context)?;
        Some(Work::of(task, Outcome::Recycled))
    }

    #[inline]
    fn sweep(&mut self, now: Now) {
        let Self { context, .. } = self;
        if let Some((since, end)) = self.scheduler.last_sweep {
            if !context.timer.has_passed(SWEEP_INTERVAL, since, now) {
                return;
            }
            self.scheduler.last_sweep = None;
            let is_idle = self.writer.is_in_use() && end == self.segments.end;
            if is_idle {
                self.writer.fall_idle();
            }
            self.segments.cool(is_idle, true, &mut context.releaser);
            self.reader.sweep(&mut context.releaser);
        }
        if self.writer.is_in_use() || self.reader.has_windows() {
            self.scheduler.last_sweep = Some((now.instant, self.segments.end));
            context.timer.has_passed(SWEEP_INTERVAL, now.instant, now);
        }
    }

    /// Takes expired segments out of the log. A damaged log keeps all its files.
    #[inline]
    fn apply_retention(&mut self, now: Now) {
        while self.damage.is_empty()
            && (self.segments.list.front()).is_some_and(|oldest| {
                oldest.summary.end <= self.segments.written_end()
                    && self.writer.is_done_with(oldest)
                    && !self.cleaner.needs(&oldest.summary)
            })
            && Retention::is_due(&self.segments, &mut self.context, now)
        {
            let (segments, saved) = (&mut self.segments, self.checkpointer.saved());
            if let Some(gone) = (self.retention).expire_oldest(segments, saved, &mut self.context) {
                self.syncer.advance_to(gone.end);
                self.reader.forget_time_results();
                self.checkpointer.remove_later(Name::companions(gone.start));
            }
        }
    }

    #[inline]
    fn expire_producers(&mut self, now: Now) {
        let (producers, timer) = (&mut self.segments.producers, &mut self.context.timer);
        if let excess @ 1.. = self.limits.excess_producers(producers.len()) {
            producers.evict_oldest(excess);
        }
        let next = &mut self.scheduler.next_producer_expiry;
        if producers.is_empty() || next.is_some_and(|time| !timer.has_come(time, now)) {
            return;
        }
        let expiry = self.context.config.producer_expiry;
        let soonest = now.wall + expiry.min(MIN_EXPIRY_INTERVAL);
        *next = (producers.expire(expiry, now.wall)).map(|next| next.max(soonest));
        if let Some(time) = *next {
            timer.has_come(time, now);
        }
    }
}
