//! The upkeep lane: sealing rolled segments, and the checkpoint.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::job::{Outcome, Work};
use super::{Log, Segment};
use crate::checkpoint::{Checkpoint, Marks};
use crate::segment::{Folder, Name, write_companions};
use crate::{Fault, Now, Offset, Timestamp};

/// A high watermark alone is saved this many times less often than the synced mark: it is only a
/// hint, and thousands of logs may each have a new one.
const HIGH_WATERMARK_PATIENCE: u32 = 12;
/// Expiry walks every producer, so it waits for several to be due.
const MIN_EXPIRY_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct Upkeep {
    /// What the checkpoint on disk says.
    pub(super) saved: Marks,
    /// Something that the marks do not show has changed.
    pub(super) must_save: bool,
    /// The synced mark of a log that was found to end below it. It is kept until the repair.
    pub(super) owed: Offset,
    /// Files to remove once a checkpoint no longer needs them.
    pub(super) doomed: Vec<Name>,
    pub(super) next_expiry: Option<Timestamp>,
    unsaved_since: Option<Instant>,
}

#[derive(Debug)]
pub(super) enum Kept {
    Sealed(Offset),
    Saved {
        marks: Marks,
        damaged: usize,
        removed: Vec<Name>,
    },
}

impl Log {
    #[inline]
    pub(super) fn plan_upkeep(&mut self, now: Now) -> Option<Work> {
        if self.is_checkpoint_due(now) {
            return Some(self.plan_checkpoint());
        }
        let oldest = self.segments.get(self.sealed)?;
        let rolled = self.sealed + 1 < self.segments.len();
        let ready = rolled && oldest.summary.end <= self.sync.synced && self.is_left_alone(oldest);
        ready.then(|| self.plan_seal(oldest))
    }

    pub(super) fn on_kept(&mut self, result: Result<Kept, Fault>) -> Result<(), Fault> {
        match result? {
            Kept::Sealed(base) => {
                if self.place_of(base) == Some(self.sealed) {
                    self.sealed += 1;
                    self.cool_by_size();
                }
            }
            Kept::Saved {
                marks,
                damaged,
                removed,
            } => {
                self.upkeep.saved = marks;
                self.upkeep.must_save = damaged != self.damage.len();
                self.upkeep.doomed.retain(|name| !removed.contains(name));
            }
        }
        Ok(())
    }

    /// For a synced and named segment.
    pub(super) fn plan_seal(&self, segment: &Segment) -> Work {
        let (folder, summary, live) = (self.folder.clone(), segment.summary, segment.live());
        let (file, marks) = (live.room.file.clone(), live.room.index.marks().to_vec());
        let producers = live
            .resumed
            .is_none()
            .then(|| live.producers_before.clone());
        let seal = move || {
            folder.trim(Name::Log(summary.base), &*file, summary.size)?;
            write_companions(&folder, &summary, &marks, producers.as_deref())?;
            // A checkpoint may list the segment only under a durable name.
            folder.sync()?;
            Ok(Kept::Sealed(summary.base))
        };
        Work::new(move || Outcome::Kept(seal()))
    }

    pub(super) fn plan_checkpoint(&mut self) -> Work {
        self.upkeep.unsaved_since = None;
        let (folder, checkpoint) = (self.folder.clone(), self.checkpoint());
        let (doomed, damaged) = (self.upkeep.doomed.clone(), self.damage.len());
        Work::new(move || {
            let saved = checkpoint
                .write(&folder)
                .and_then(|()| remove_all(&folder, doomed));
            Outcome::Kept(saved.map(|removed| Kept::Saved {
                marks: checkpoint.marks,
                damaged,
                removed,
            }))
        })
    }

    pub(super) fn has_unsaved_state(&self) -> bool {
        self.upkeep.must_save || !self.upkeep.doomed.is_empty() || self.marks() != self.upkeep.saved
    }

    pub(super) fn checkpoint(&self) -> Checkpoint {
        let oldest_unsealed = self.unsealed().next().map(Segment::live);
        let sealed = self
            .segments
            .range(..self.sealed)
            .map(|segment| segment.summary);
        let damaged = self
            .damage
            .iter()
            .filter_map(|d| self.segments.get(self.find(d.offset)));
        Checkpoint {
            marks: self.marks(),
            segments: sealed
                .chain(oldest_unsealed.and_then(|live| live.resumed))
                .collect(),
            epochs: self.epochs.clone(),
            producers: match oldest_unsealed {
                Some(live) => live.producers_before.clone(),
                None => Arc::new(self.producers.clone()),
            },
            cut_at: self.cut_at.filter(|_| self.is_suspect()),
            damaged: damaged.map(|segment| segment.summary.base).collect(),
            emptying: false,
        }
    }

    #[inline]
    fn marks(&self) -> Marks {
        let recovery_point = self.segments.get(self.sealed).map_or(self.end, |oldest| {
            oldest
                .live()
                .resumed
                .map_or(oldest.summary.base, |resumed| resumed.end)
        });
        Marks {
            start: self.start,
            recovery_point,
            synced: self.sync.synced.max(self.upkeep.owed),
            high_watermark: self.high_watermark,
        }
    }

    #[inline]
    fn is_checkpoint_due(&mut self, now: Now) -> bool {
        let (marks, saved) = (self.marks(), self.upkeep.saved);
        let moved = (marks.start, marks.recovery_point) != (saved.start, saved.recovery_point);
        if moved || self.upkeep.must_save || !self.upkeep.doomed.is_empty() {
            return true;
        }
        let interval = self.config.checkpoint_interval;
        let patience = if marks.synced != saved.synced {
            interval
        } else if marks.high_watermark != saved.high_watermark {
            interval.saturating_mul(HIGH_WATERMARK_PATIENCE)
        } else {
            return false;
        };
        let since = *self.upkeep.unsaved_since.get_or_insert(now.instant);
        self.schedule.has_passed(patience, since, now)
    }

    /// Whether the space lane is done with the segment's file.
    #[inline]
    pub(super) fn is_left_alone(&self, segment: &Segment) -> bool {
        let number = segment.live.as_deref().map(|live| live.room.number);
        segment.is_named() && (number.is_none() || number != self.space.working_on)
    }

    #[inline]
    pub(super) fn expire_producers(&mut self, now: Now) {
        if self.producers.is_empty()
            || self
                .upkeep
                .next_expiry
                .is_some_and(|time| !self.schedule.has_come(time, now))
        {
            return;
        }
        let expiry = self.config.producer_expiry;
        let soonest = now.wall + expiry.min(MIN_EXPIRY_INTERVAL);
        self.upkeep.next_expiry = self
            .producers
            .expire(expiry, now.wall)
            .map(|next| next.max(soonest));
        if let Some(time) = self.upkeep.next_expiry {
            self.schedule.has_come(time, now);
        }
    }
}

fn remove_all(folder: &Folder, names: Vec<Name>) -> Result<Vec<Name>, Fault> {
    names.iter().try_for_each(|&name| folder.remove(name))?;
    Ok(names)
}
