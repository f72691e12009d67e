//! The methods that do their disk work on the calling thread.

use super::job::{Outcome, Work};
use super::parts::checkpointer::plan_seal;
use super::parts::journal_client::JournalClient;
use super::parts::window::Chunk;
use super::parts::writer::plan_naming;
use super::state::{Log, view};
use crate::data_dir::remove_folder;
use crate::{AppendError, Appended, Fault, LeaderEpoch, Now, Offset, ReadError};

impl Log {
    /// **Blocks.** Runs every job that is due, here and now.
    pub fn run_jobs(&mut self, now: Now) -> Result<(), Fault> {
        while let Some(job) = self.poll_job(now) {
            self.complete(job.run(), now)?;
        }
        Ok(())
    }

    /// **Blocks.** Appends, moves the high watermark to the end, and runs the jobs that are due, so
    /// the flush policy is met on return. For a log that no other thread runs jobs for.
    pub fn append_blocking(
        &mut self,
        bytes: &mut [u8],
        epoch: LeaderEpoch,
        now: Now,
    ) -> Result<Appended, AppendError> {
        let mut appended = self.append(bytes, epoch, now);
        if matches!(appended, Err(AppendError::NotReady | AppendError::Full)) {
            // A fault shows in the next append.
            let _ = self.run_jobs(now);
            appended = self.append(bytes, epoch, now);
        }
        self.set_high_watermark(self.segments.end);
        let _ = self.run_jobs(now);
        self.failure
            .as_ref()
            .map_or(appended, |_| Err(AppendError::Offline))
    }

    /// **Blocks.** [`read`](Self::read), paging in if need be. For a log that no other thread runs
    /// jobs for.
    pub fn read_blocking(
        &mut self,
        from: Offset,
        until: Offset,
        max_bytes: usize,
        now: Now,
    ) -> Result<Chunk, ReadError> {
        // The first window may be dropped at once, if a segment is replaced along with it.
        for _ in 0..2 {
            match self.read(from, until, max_bytes) {
                // A fault shows in the next read.
                Err(ReadError::Cold) => drop(self.run_jobs(now)),
                other => return other,
            }
        }
        self.read(from, until, max_bytes)
    }

    /// **Blocks.** Makes every record durable.
    pub fn sync(&mut self, now: Now) -> Result<(), Fault> {
        self.recall_jobs(now)?;
        self.guarded(|log| log.sync_here(now))
    }

    /// **Blocks.** Reads and checks every batch, and fails with the first damage.
    pub fn verify(&mut self, now: Now) -> Result<(), Fault> {
        self.recall_jobs(now)?;
        let mut from = self.segments.start;
        while let Some(work) = self.plan_check(from) {
            match self.guarded(|log| log.run_here(Some(work), now)) {
                Ok(()) => from = self.reader.scrubbed_to,
                Err(Fault::Damaged(_)) => break,
                Err(fault) => return Err(fault),
            }
        }
        (self.damage()).map_or(Ok(()), |damage| Err(damage.clone().into()))
    }

    /// **Blocks.** Syncs, trims and checkpoints, so that the next open scans nothing and Kafka's
    /// tools can read the segments. It writes nothing if nothing changed since the open. Known
    /// damage stays known.
    pub fn close(mut self, now: Now) -> Result<(), Fault> {
        self.recall_jobs(now)?;
        self.seal_all_here(now)
    }

    /// **Blocks.** Removes the log's folder with all that is in it. After a crash, the folder is
    /// either whole or gone. An offline log can be deleted too.
    pub fn delete(mut self) -> Result<(), Fault> {
        self.scheduler.lanes.recall();
        self.leave_journal();
        let (folder, _locks) = (self.context.folder.clone(), std::mem::take(&mut self.locks));
        drop(self);
        remove_folder(&*folder.disk, &folder.dir).map_err(Fault::io(&folder.dir))
    }

    /// Afterwards no job is out, and the log knows all that they did.
    pub(super) fn recall_jobs(&mut self, now: Now) -> Result<(), Fault> {
        for (lane, outcome) in self.scheduler.lanes.recall() {
            // The log keeps any fault.
            let _ = self.absorb(lane, outcome, now);
        }
        self.flush_buffer();
        // The log counts them as its own, so even a shortage takes it offline.
        if self.failure.is_none() {
            self.failure = self.run_here(self.plan_write(), now).err();
        }
        self.recycler.settle();
        self.syncer.cancel();
        self.writer.cancel();
        self.journal.iter_mut().for_each(JournalClient::cancel);
        self.cleaner.abandon(&mut self.context);
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// Work that fails halfway leaves the files out of step with the log, which goes offline.
    pub(super) fn guarded<T>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        work(self).inspect_err(|fault| drop(self.record_fault(fault.clone())))
    }

    /// Unlike a job, it fails on a shortage too.
    fn run_here(&mut self, work: Option<Work>, now: Now) -> Result<(), Fault> {
        work.map_or(Ok(()), |work| self.apply(work.run(), now))
    }

    pub(super) fn sync_here(&mut self, now: Now) -> Result<(), Fault> {
        let task = self.syncer.plan_all(&self.segments, &self.context, now);
        self.run_here(task.map(Work::Sync), now)
    }

    pub(super) fn name_here(&mut self, now: Now) -> Result<(), Fault> {
        let task = plan_naming(&self.segments, &self.context);
        self.run_here(task.map(|task| Work::of(task, Outcome::Prepared)), now)
    }

    /// Seals segments until `count` are.
    pub(super) fn seal_here(&mut self, count: usize, now: Now) -> Result<(), Fault> {
        let more = count.saturating_sub(self.segments.sealed);
        let task = plan_seal(self.segments.unsealed().take(more), &self.context);
        self.run_here(task.map(|task| Work::of(task, Outcome::Checkpointed)), now)
    }

    /// Once the log's own files hold all that it is to keep.
    pub(super) fn leave_journal(&mut self) {
        self.checkpointer.leave_journal();
        self.journal.iter_mut().for_each(JournalClient::release);
    }

    /// Leaves the files as a clean stop does.
    pub(super) fn seal_all_here(&mut self, now: Now) -> Result<(), Fault> {
        self.sync_here(now)?;
        self.leave_journal();
        self.name_here(now)?;
        self.writer.remove_spare(&self.context.folder)?;
        self.seal_here(self.segments.list.len(), now)?;
        self.save_here(now)?;
        self.discard_recycled(now)
    }

    pub(super) fn discard_recycled(&mut self, now: Now) -> Result<(), Fault> {
        let task = self.recycler.plan(false, &self.context);
        self.run_here(task.map(|task| Work::of(task, Outcome::Recycled)), now)
    }

    pub(super) fn save_here(&mut self, now: Now) -> Result<(), Fault> {
        while self.checkpointer.has_unsaved_state(self.view()) {
            let task = self.checkpointer.plan_save(view!(self), &self.context);
            self.run_here(Some(Work::of(task, Outcome::Checkpointed)), now)?;
        }
        self.run_here(self.plan_deletion(), now)
    }

    /// Prepares for the next append. If space is short, jobs go on trying.
    pub(super) fn allocate_here(&mut self, now: Now) -> Result<(), Fault> {
        self.writer.want(1);
        while let work @ Some(_) = self.plan_allocation(now) {
            match self.run_here(work, now) {
                Err(fault) if fault.is_shortage() => break,
                other => other?,
            }
        }
        Ok(())
    }
}
