//! The methods that do their disk work on the calling thread.

use super::job::{Outcome, Work};
use super::{Chunk, Log};
use crate::data_dir::remove_folder;
use crate::segment::Name;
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
        self.set_high_watermark(self.end);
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
        match self.read(from, until, max_bytes) {
            Err(ReadError::Cold) => {
                // A fault shows in the next read.
                let _ = self.run_jobs(now);
                self.read(from, until, max_bytes)
            }
            other => other,
        }
    }

    /// **Blocks.** Makes every record durable.
    pub fn sync(&mut self, now: Now) -> Result<(), Fault> {
        self.recall_jobs(now)?;
        self.guarded(|log| log.sync_here(now))
    }

    /// **Blocks.** Reads and checks every batch, and fails with the first damage.
    pub fn verify(&mut self, now: Now) -> Result<(), Fault> {
        self.recall_jobs(now)?;
        let mut from = self.start;
        while let Some(work) = self.plan_check(from) {
            match self.guarded(|log| log.run_here(work, now)) {
                Ok(()) => from = self.cold.scrubbed_to,
                Err(Fault::Damaged(_)) => break,
                Err(fault) => return Err(fault),
            }
        }
        self.damage()
            .map_or(Ok(()), |damage| Err(damage.clone().into()))
    }

    /// **Blocks.** Syncs, trims and checkpoints, so that the next open scans nothing and Kafka's
    /// tools can read the segments. It writes nothing if nothing changed since the open.
    pub fn close(mut self, now: Now) -> Result<(), Fault> {
        self.recall_jobs(now)?;
        self.sync_here(now)?;
        self.name_here(now)?;
        self.remove_spare()?;
        while let Some(oldest) = self.segments.get(self.sealed) {
            self.run_here(self.plan_seal(oldest), now)?;
        }
        self.save_here(now)
    }

    /// **Blocks.** Removes the log's folder with all that is in it. After a crash, the folder is
    /// either whole or gone. An offline log can be deleted too.
    pub fn delete(mut self) -> Result<(), Fault> {
        self.schedule.lanes.recall();
        let (folder, _locks) = (self.folder.clone(), std::mem::take(&mut self.locks));
        drop(self);
        remove_folder(&*folder.disk, &folder.dir).map_err(Fault::io(&folder.dir))
    }

    /// Afterwards no job is out, and the log knows all that they did.
    pub(super) fn recall_jobs(&mut self, now: Now) -> Result<(), Fault> {
        for outcome in self.schedule.lanes.recall() {
            // The log keeps any fault.
            let _ = self.apply(outcome, now);
        }
        self.write_staged();
        self.sync.cancel();
        self.space.working_on = None;
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// Work that fails halfway leaves the files out of step with the log, which goes offline.
    pub(super) fn guarded<T>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        work(self).inspect_err(|fault| {
            let _ = self.suffer(fault.clone());
        })
    }

    /// Unlike a job's, this outcome fails on a shortage too.
    pub(super) fn run_here(&mut self, work: Work, now: Now) -> Result<(), Fault> {
        match work.run() {
            Outcome::Synced(result) => self.on_synced(result),
            Outcome::Prepared(result) => self.on_prepared(result),
            Outcome::Purged(result) => self.on_purged(result),
            Outcome::Kept(result) => self.on_kept(result),
            Outcome::Scrubbed(result) => self.on_scrubbed(result),
            other => self.apply(other, now),
        }
    }

    pub(super) fn sync_here(&mut self, now: Now) -> Result<(), Fault> {
        self.plan_full_sync(now)
            .map_or(Ok(()), |work| self.run_here(work, now))
    }

    pub(super) fn name_here(&mut self, now: Now) -> Result<(), Fault> {
        self.plan_naming()
            .map_or(Ok(()), |work| self.run_here(work, now))
    }

    pub(super) fn save_here(&mut self, now: Now) -> Result<(), Fault> {
        while self.has_unsaved_state() {
            let work = self.plan_checkpoint();
            self.run_here(work, now)?;
        }
        self.plan_purge()
            .map_or(Ok(()), |work| self.run_here(work, now))
    }

    /// Prepares for the next append. If space is short, jobs go on trying.
    pub(super) fn make_room_here(&mut self, now: Now) -> Result<(), Fault> {
        self.space.want(1);
        while let Some(work) = self.plan_space(now) {
            match self.run_here(work, now) {
                Err(fault) if fault.is_shortage() => break,
                other => other?,
            }
        }
        Ok(())
    }

    pub(super) fn remove_spare(&mut self) -> Result<(), Fault> {
        let spare = self.space.spare.take();
        spare.map_or(Ok(()), |spare| {
            self.folder.remove(Name::Spare(spare.number))
        })
    }
}
