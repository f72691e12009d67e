//! Replacing a damaged range, and nothing else: with a peer's batches, or with a gap.
//!
//! The segment is written anew beside the old one and renamed over it. The log is then recovered
//! from its files, which finds any further damage.

use std::ops::Range;
use std::path::PathBuf;

use super::state::Log;
use crate::batch::{self, Batch, Batches};
use crate::epochs::Epochs;
use crate::segment::{Keep, Name, Patch, PatchTarget, check_batch};
use crate::{Damage, Fault, Flaw, LeaderEpoch, LogConfig, Now, Offset, OpenError, RepairError};

impl Log {
    /// **Blocks.** Finds the offsets that the lowest damage has made unreadable. Give them to
    /// [`repair`](Self::repair) or [give them up](Self::skip_damage). `None` if the log is whole.
    ///
    /// It first mends what needs no other copy: a batch whose only flaw is in its offset or its
    /// epoch, and damage to records that were deleted anyway.
    pub fn begin_repair(&mut self, now: Now) -> Result<Option<Range<Offset>>, Fault> {
        self.recall_jobs(now)?;
        self.guarded(|log| log.prepare_patch(now))
    }

    /// What the repair that has begun still needs.
    pub fn missing_range(&self) -> Option<Range<Offset>> {
        let missing = self.patch.as_ref()?.missing();
        Some(missing.start.max(self.segments.start).min(missing.end)..missing.end)
    }

    /// **Blocks.** Takes the next of the missing batches, as another replica's
    /// [`read`](Self::read) gave them. Returns what is still missing, of this damage or the next.
    /// The bad bytes are kept in a file named `*.aside`.
    pub fn repair(
        &mut self,
        batches: &[u8],
        now: Now,
    ) -> Result<Option<Range<Offset>>, RepairError> {
        if self.patch.is_none() && self.begin_repair(now)?.is_none() {
            return Ok(None);
        }
        let fitted = self.fit(batches).map_err(RepairError::Mismatch)?;
        self.recall_jobs(now)?;
        Ok(self.guarded(|log| match log.extend_patch(&fitted)? {
            true => (log.install_patch(Keep::Bounded, now)).and_then(|_| log.prepare_patch(now)),
            false => Ok(log.missing_range()),
        })?)
    }

    /// **Blocks.** Gives up the missing records of the lowest damage. They become a gap: their
    /// offsets are never used again, and every other record keeps its own. Returns what the next
    /// damage has made unreadable, as [`begin_repair`](Self::begin_repair) does.
    pub fn skip_damage(&mut self, now: Now) -> Result<Option<Range<Offset>>, Fault> {
        if self.patch.is_some() || self.begin_repair(now)?.is_some() {
            self.fill_with_gap(now)?;
        }
        self.begin_repair(now)
    }

    /// **Blocks.** Gives `epoch` to the batches from `offset` on that share a false one. A batch's
    /// CRC leaves its epoch out, so recovery believes a flipped one above the synced mark. The
    /// caller must know the true epoch, or have the only replica. It does nothing, and says so,
    /// unless an epoch begins at `offset` and `epoch` lies between those before and after it.
    pub fn correct_epoch(
        &mut self,
        offset: Offset,
        epoch: LeaderEpoch,
        now: Now,
    ) -> Result<bool, Fault> {
        self.recall_jobs(now)?;
        self.guarded(|log| {
            log.seal_all_here(now)?;
            let (Some(found), Some(segment)) = (log.epoch_at(offset), log.segments.holding(offset))
            else {
                return Ok(false);
            };
            let (name, end) = (segment.name, log.end_of_epoch(found).map(|(_, end)| end));
            if !log.damage.is_empty() || !log.segments.epochs.relabel(offset, epoch) {
                return Ok(false);
            }
            // The history is now right and the batches are damaged, which a repair can mend.
            let (mut from, expected) = (Some(offset), epoch);
            while let Some(at) = from.filter(|&at| Some(at) < end) {
                let damage =
                    (log.context.folder).damage(name, 0, at, Flaw::Epoch { expected, found });
                log.damage.add(damage, &log.segments);
                from = log.segments.holding(at).map(|segment| segment.summary.end);
            }
            log.prepare_patch(now).map(|_| true)
        })
    }

    /// **Blocks.** Deletes `*.aside` files, lowest offset first, until at most `max_bytes` are
    /// left. Those named `*.committed.aside` may be the only copy of their records, and are neither
    /// deleted nor counted against the limit.
    pub fn prune_aside(&mut self, max_bytes: u64) -> Result<(), Fault> {
        self.context.folder.prune_aside(max_bytes)
    }

    /// For a repair that has begun. Returns the file that keeps the bad bytes, if there were any.
    pub(crate) fn fill_with_gap(&mut self, now: Now) -> Result<Option<PathBuf>, Fault> {
        self.recall_jobs(now)?;
        self.guarded(|log| {
            let missing = log.patch.as_ref().expect("a repair has begun").missing();
            log.extend_patch(&gaps(missing, log.history()))?;
            log.install_patch(Keep::Forever, now)
        })
    }

    fn prepare_patch(&mut self, now: Now) -> Result<Option<Range<Offset>>, Fault> {
        let mut seemed_sound = None;
        self.patch = None;
        while let Some(damage) = self.damage().cloned() {
            self.seal_all_here(now)?;
            let target = self.patch_target(&damage)?;
            let Some(patch) = Patch::locate(&self.context.folder, target, self.history())? else {
                // The file was restored, or the error has passed.
                if seemed_sound.replace(damage.offset) == Some(damage.offset) {
                    return Err(damage.into());
                }
                self.reopen(now)?;
                continue;
            };
            let deleted = patch.missing().end <= self.segments.start;
            let own = (patch.restamped(self.history()))
                .or_else(|| deleted.then(|| gaps(patch.missing(), self.history())));
            self.patch = Some(Box::new(patch));
            let Some(batches) = own else { break };
            self.extend_patch(&batches)?;
            self.install_patch(Keep::Bounded, now)?;
        }
        Ok(self.missing_range())
    }

    fn patch_target(&self, damage: &Damage) -> Result<PatchTarget, Fault> {
        if let Some(segment) = self.segments.holding(damage.offset) {
            return Ok(PatchTarget::Listed(segment.summary));
        }
        // Recovery stopped here, short of what the log once held.
        let (folder, end) = (&self.context.folder, self.segments.end);
        let file = damage.file.file_name().and_then(|name| name.to_str());
        let base = match file.and_then(Name::parse) {
            Some(Name::Log(base)) if self.segments.place_of(base).is_some() => base,
            Some(spare @ Name::Spare(_)) if folder.list()?.contains(&spare) => {
                folder.rename(spare, Name::Log(end)).map(|()| end)?
            }
            _ => end,
        };
        let reach = self.damage.reach().map_or(end, |&(reach, _)| reach);
        let bases = folder.segments()?.into_iter().map(|(base, _)| base);
        let end = bases.filter(|&base| base > end).fold(reach, Offset::min);
        Ok(PatchTarget::Tail(base..end))
    }

    /// The part of a peer's batches that continues the patch.
    fn fit(&self, mut batches: &[u8]) -> Result<Vec<u8>, Flaw> {
        let patch = self.patch.as_ref().expect("a repair has begun");
        let (Range { mut start, end }, mut fitted) = (patch.missing(), Vec::new());
        while !batches.is_empty() && start < end {
            let batch = check_batch(batches, None)?;
            batches = &batches[batch.size()..];
            let (base, batch_end) = (batch.base_offset(), batch.end_offset());
            if start < base && base <= self.segments.start {
                fitted.extend(gaps(start..base.min(end), self.history()));
                start = base.min(end);
            }
            if batch_end <= start || start == end {
                continue;
            }
            self.history().confirm(batch.leader_epoch(), start)?;
            // Each replica compacts by itself, so a peer's gap may be wider than the damage.
            if batch.is_gap() && base <= start {
                fitted.extend(batch::gap(start..batch_end.min(end), batch.leader_epoch()));
            } else if base == start && batch_end <= end && !self.may_be_aborted(&batch) {
                fitted.extend(batch.as_bytes());
            } else {
                let (expected, found) = (start, base);
                return Err(Flaw::Offset { expected, found });
            }
            start = batch_end.min(end);
        }
        match patch.size() + fitted.len() as u64 {
            // A position in the index has 32 bits.
            size if size > 2 * LogConfig::MAX_SEGMENT_BYTES => Err(Flaw::EndsEarly),
            _ => Ok(fitted),
        }
    }

    /// The log has forgotten which of the transactions that it has compacted were aborted.
    fn may_be_aborted(&self, batch: &Batch<'_>) -> bool {
        let has_records =
            batch.is_transactional() && !batch.is_control() && batch.record_count() > 0;
        has_records && batch.base_offset() < self.segments.compaction.cleaned
    }

    /// Says whether nothing is missing any more.
    fn extend_patch(&mut self, batches: &[u8]) -> Result<bool, Fault> {
        let patch = self.patch.as_mut().expect("a repair has begun");
        let parsed: Vec<Batch<'_>> = Batches::new(batches).flatten().collect();
        patch.append(&self.context.folder, batches, &parsed)?;
        Ok(patch.missing().is_empty())
    }

    fn install_patch(&mut self, keep: Keep, now: Now) -> Result<Option<PathBuf>, Fault> {
        let patch = self.patch.take().expect("a repair has begun");
        let (folder, offsets) = (self.context.folder.clone(), patch.offsets());
        // The peer may not have compacted its batches.
        self.segments.compaction.rewind(offsets.start);
        self.save_here(now)?;
        let (base, summary, aside) = patch.finish(&folder, keep)?;
        let mut checkpoint = self.checkpointer.checkpoint(self.view());
        checkpoint.replacement = summary;
        checkpoint.write(&folder)?;
        folder.install_rewrite(base)?;
        self.reopen(now)?;
        if let Some(path) = &aside {
            let (Range { start, end }, path) = (offsets, path.display());
            tracing::warn!(
                "replaced offsets {start} to {}; the bad bytes are in {path}",
                end - 1
            );
        }
        Ok(aside)
    }

    /// Recovers the log from its files again.
    fn reopen(&mut self, now: Now) -> Result<(), Fault> {
        let (folder, config) = (self.context.folder.clone(), self.config().clone());
        let (mut log, _) = match Self::open_locked(
            folder,
            config,
            self.limits.shared(),
            self.journal.as_ref().map(|it| it.journal()),
            now,
        ) {
            Ok(opened) => opened,
            Err(OpenError::Disk(fault)) => return Err(fault),
            Err(other) => return Err(Fault::io(self.dir())(std::io::Error::other(other))),
        };
        log.locks = std::mem::take(&mut self.locks);
        *self = log;
        Ok(())
    }

    /// The epochs of all that the log should hold.
    fn history(&self) -> &Epochs {
        let beyond_end = (self.damage.reach()).filter(|(reach, _)| *reach > self.segments.end);
        beyond_end.map_or(&self.segments.epochs, |(_, epochs)| epochs)
    }
}

/// Gap batches for a range, one for each epoch in it.
fn gaps(Range { mut start, end }: Range<Offset>, epochs: &Epochs) -> Vec<u8> {
    let mut bytes = Vec::new();
    while start < end {
        let epoch = epochs.at(start).unwrap_or_default();
        let epoch_end = epochs.next_start(start).unwrap_or(end);
        let stop = end.min(epoch_end).min(start + batch::MAX_GAP);
        bytes.extend(batch::gap(start..stop, epoch));
        start = stop;
    }
    bytes
}
