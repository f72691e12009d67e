//! Compaction, as the log's owner and its other parts see it.

use super::job::{Lane, Outcome, Work};
use super::state::Log;
use crate::segment::{Name, Summary};
use crate::{Fault, Now, Offset};

impl Log {
    /// The records below this have been compacted: every record that one of them supersedes is gone.
    pub fn cleaned_offset(&self) -> Offset {
        self.segments.compaction.cleaned.max(self.segments.start)
    }

    /// Whether records from `offset` on may have superseded earlier ones, here or on the replica that
    /// this log was copied from. The log would then lack those if it were cut there.
    pub fn may_be_compacted_past(&self, offset: Offset) -> bool {
        let mut summaries = self.segments.list.iter().rev().map(|it| it.summary);
        let Some(active) = summaries.next() else {
            return false;
        };
        // A round that was cut short can have used any segment that has rolled.
        let has_rolled = offset < active.base && summaries.any(|it| it.has_gaps);
        offset < self.segments.compaction.cleaned || has_rolled || active.has_gaps
    }

    /// See [`set_cleaned_by_all`](Self::set_cleaned_by_all).
    pub fn cleaned_by_all(&self) -> Offset {
        self.segments.compaction.cleaned_by_all
    }

    /// Says that every replica's [`cleaned_offset`](Self::cleaned_offset) has reached `offset`. A log
    /// that [waits for replicas](crate::Compaction::waits_for_replicas) drops no tombstone at or
    /// above it. So no replica is left with a value whose tombstone it will never get.
    pub fn set_cleaned_by_all(&mut self, offset: Offset) {
        if offset != self.cleaned_by_all() {
            self.segments.compaction.cleaned_by_all = offset;
            self.checkpointer.mark_changed();
        }
    }

    #[inline]
    pub(super) fn plan_cleaning(&mut self, now: Now) -> Option<Work> {
        if !self.damage.is_empty() {
            // A damaged log keeps all its files.
            if !self.cleaner.is_installing() {
                self.cleaner.abandon(&mut self.context);
            }
            return None;
        }
        let (segments, is_saved) = (&self.segments, !self.checkpointer.has_changes());
        let task = (self.cleaner).plan(segments, is_saved, &self.limits, &mut self.context, now)?;
        Some(Work::of(task, Outcome::Cleaned))
    }

    /// Whether a job in this lane could open a segment just as it is being replaced.
    #[inline]
    pub(super) fn must_wait_for_cleaner(&self, lane: Lane) -> bool {
        let is_free = |lane| self.scheduler.lanes.is_free(lane) && !self.scheduler.is_paused(lane);
        let is_next =
            |others: &[Lane]| self.cleaner.has_replacement() && others.iter().copied().all(is_free);
        match lane {
            Lane::Scrub => self.cleaner.is_installing() || is_next(&[]),
            // Readers wait only once nothing else holds the replacement up.
            Lane::Read => self.cleaner.is_installing() || is_next(&[Lane::Scrub, Lane::Checkpoint]),
            _ => false,
        }
    }

    /// For the checkpoint lane.
    #[inline]
    pub(super) fn plan_install(&mut self) -> Option<Work> {
        let is_free = |lane| self.scheduler.lanes.is_free(lane);
        if !(self.cleaner.has_replacement() && is_free(Lane::Read) && is_free(Lane::Scrub)) {
            return None;
        }
        let replacement = self.cleaner.take_replacement()?;
        let checkpoint = self.checkpointer.checkpoint(self.view());
        let task = (self.context).task(move |folder| replacement.install(checkpoint, folder));
        Some(Work::of(task, Outcome::Installed))
    }

    pub(super) fn on_installed(
        &mut self,
        result: Result<Summary, Fault>,
        now: Now,
    ) -> Result<(), Fault> {
        // The checkpoint on disk may name the replacement either way.
        self.checkpointer.mark_changed();
        (self.cleaner).on_installed(result.is_ok(), &mut self.context, now);
        let merged = self.segments.replace(result?, &mut self.context.releaser);
        for base in merged {
            (self.checkpointer)
                .remove_later(Name::companions(base).into_iter().chain([Name::Log(base)]));
        }
        self.reader.forget_windows(&mut self.context.releaser);
        Ok(())
    }
}
