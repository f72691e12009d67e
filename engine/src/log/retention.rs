//! Retention, and the purge lane that gives the space back.
//!
//! An expired segment is normally unlinked once a checkpoint has saved the new start. But a
//! checkpoint needs free space and two syncs, and retention matters most when the disk is full or
//! seconds behind. So when expired segments pile up, each is instead renamed to a marker of the new
//! start, which is then replaced by an empty file. That needs no sync: whichever of the renames
//! survive a crash, a segment is gone only if a marker says why.

use std::ops::Range;

use super::job::{Lane, Outcome, Work};
use super::{Log, Segment};
use crate::disk::if_present;
use crate::segment::{Folder, Name, Summary};
use crate::{Fault, Now, Offset, Timestamp};

/// More expired segments than this do not wait for a checkpoint.
const MAX_AWAITING_CHECKPOINT: usize = 1;
/// With more than this still on the disk, no new segment is made, so that appends cannot outrun
/// deletion.
const MAX_UNDELETED: usize = 4;

/// The segments that a job deleted, oldest first, and the markers that it left.
#[derive(Debug)]
pub(super) struct Purged {
    count: usize,
    markers: Vec<Name>,
}

impl Log {
    /// Takes expired segments out of the log. A damaged log keeps all its files.
    #[inline]
    pub(super) fn apply_retention(&mut self, now: Now) {
        while self.damage.is_empty() && self.is_oldest_expired(now) {
            let Some(Segment { summary, live, .. }) = self.segments.pop_front() else {
                return;
            };
            self.sealed = self.sealed.saturating_sub(1);
            self.size -= summary.size;
            self.advance_start(summary.end);
            // What is deleted needs no sync.
            self.sync.synced = self.sync.synced.max(summary.end);
            self.epochs.forget_before(summary.end);
            if live.is_some() {
                self.cooling.discard(live);
            }
            self.expired.push(summary.base..summary.end);
            // A seal that is running may yet write these, so they go in its lane.
            let companions = [Name::Index, Name::Producers];
            self.upkeep
                .doomed
                .extend(companions.map(|name| name(summary.base)));
        }
    }

    pub(super) fn is_purge_behind(&self) -> bool {
        self.expired.len() > MAX_UNDELETED
    }

    #[inline]
    pub(super) fn plan_purge(&self) -> Option<Work> {
        let saved = self
            .upkeep
            .saved
            .recovery_point
            .min(self.upkeep.saved.start);
        let covered = self.expired.partition_point(|segment| segment.end <= saved);
        let pressed = self.expired.len() - covered > MAX_AWAITING_CHECKPOINT
            || self.schedule.is_paused(Lane::Upkeep);
        let due = &self.expired[..if pressed { self.expired.len() } else { covered }];
        if due.is_empty() {
            return None;
        }
        let (folder, due) = (self.folder.clone(), due.to_vec());
        Some(Work::new(move || {
            Outcome::Purged(purge(&folder, &due, covered))
        }))
    }

    pub(super) fn on_purged(&mut self, result: Result<Purged, Fault>) -> Result<(), Fault> {
        let purged = result?;
        self.expired.drain(..purged.count);
        self.upkeep.doomed.extend(purged.markers);
        Ok(())
    }

    #[inline]
    fn is_oldest_expired(&mut self, now: Now) -> bool {
        let Some(oldest) = self.segments.front() else {
            return false;
        };
        let summary = oldest.summary;
        if summary.end > self.high_watermark || !self.is_left_alone(oldest) {
            return false;
        }
        let rest = self.size - summary.size;
        summary.end <= self.start
            || self
                .config
                .retention_bytes
                .is_some_and(|kept| rest >= kept.max(1))
            || self
                .aged_out_at(&summary)
                .is_some_and(|time| self.schedule.has_come(time, now))
    }

    #[inline]
    fn aged_out_at(&self, summary: &Summary) -> Option<Timestamp> {
        let age = self.config.retention_age?;
        let has_timestamps = summary.max_timestamp > Timestamp::NONE;
        let newest = if has_timestamps {
            summary.max_timestamp
        } else {
            summary.written
        };
        Some((newest + age).max(summary.written + age.min(self.config.retention_grace)))
    }
}

/// The first `covered` segments lie below the saved start.
fn purge(folder: &Folder, segments: &[Range<Offset>], covered: usize) -> Result<Purged, Fault> {
    let (covered, uncovered) = segments.split_at(covered);
    for segment in covered {
        folder.remove(Name::Log(segment.start))?;
        // An attempt that ran into a shortage may have left it.
        folder.remove(Name::Start(segment.end))?;
    }
    let mut markers = Vec::new();
    for segment in uncovered {
        let (path, marker) = (
            folder.path(Name::Log(segment.start)),
            Name::Start(segment.end),
        );
        if_present(folder.disk.rename(&path, &folder.path(marker))).map_err(Fault::io(&path))?;
        // Cutting the file instead could reach the disk before its rename does.
        folder.create(Name::EMPTY)?;
        folder.rename(Name::EMPTY, marker)?;
        markers.push(marker);
    }
    Ok(Purged {
        count: segments.len(),
        markers,
    })
}
