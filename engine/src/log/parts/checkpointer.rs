//! Sealing rolled segments, and writing the checkpoint that vouches for them.

use std::time::Instant;

use super::context::{Context, Task};
use super::damage::KnownDamage;
use super::segments::{Segment, Segments};
use crate::checkpoint::{Checkpoint, Marks};
use crate::log::journal::Sequence;
use crate::segment::{Name, write_companions};
use crate::{Now, Offset};

/// A high watermark alone is saved this many times less often than the synced mark: it is only a
/// hint, and thousands of logs may each have a new one.
const HIGH_WATERMARK_INTERVALS: u32 = 12;

#[derive(Debug, Default)]
pub struct Checkpointer {
    /// What the checkpoint on disk says.
    saved: Marks,
    /// Counts the changes that the marks do not show.
    changes: u64,
    /// How many of those, and of the changes to the known damage, are saved.
    saved_revision: (u64, u64),
    /// Files to remove once a checkpoint no longer needs them.
    obsolete: Vec<Name>,
    unsaved_since: Option<Instant>,
    journal_from: Option<Sequence>,
    saved_journal_from: Option<Sequence>,
    /// Where recovery last cut a tail off.
    pub cut_at: Option<Offset>,
}

/// The state of the other parts that a checkpoint saves.
#[derive(Clone, Copy)]
pub struct LogView<'a> {
    pub segments: &'a Segments,
    pub damage: &'a KnownDamage,
    /// In the log's own files.
    pub synced: Offset,
}

#[derive(Debug)]
pub enum Checkpointed {
    /// The segments with these base offsets.
    Sealed(Vec<Offset>),
    Saved {
        marks: Marks,
        revision: (u64, u64),
        journal_from: Option<Sequence>,
        removed: Vec<Name>,
    },
}

impl Checkpointer {
    pub fn from_checkpoint(checkpoint: &Checkpoint) -> Self {
        Self {
            saved: checkpoint.marks,
            cut_at: checkpoint.cut_at,
            // Recovery leaves the log's own files complete.
            changes: checkpoint.journal_from.is_some().into(),
            ..Self::default()
        }
    }

    #[inline]
    pub fn saved(&self) -> Marks {
        self.saved
    }

    /// Notes a change that must be saved at once.
    pub fn mark_changed(&mut self) {
        self.changes += 1;
    }

    pub fn has_changes(&self) -> bool {
        self.changes != self.saved_revision.0
    }

    /// Whether the checkpoint on disk lets the log use the journal. If not, the next one will.
    pub fn use_journal(&mut self, next: Sequence) -> bool {
        if self.journal_from.is_none() {
            self.journal_from = Some(next);
            self.mark_changed();
        }
        self.saved_journal_from == self.journal_from
    }

    /// The next checkpoint voids the log's entries. Its own files must be synced by then.
    pub fn leave_journal(&mut self) {
        if self.journal_from.take().is_some() {
            self.mark_changed();
        }
    }

    /// For damage that the checkpoint on disk has already.
    pub fn mark_damage_saved(&mut self, damage: &KnownDamage) {
        self.saved_revision.1 = damage.revision();
    }

    /// Has files removed after the next checkpoint. No seal runs beside it, so none rewrites them.
    pub fn remove_later(&mut self, names: impl IntoIterator<Item = Name>) {
        self.obsolete.extend(names);
    }

    pub fn obsolete(&self) -> &[Name] {
        &self.obsolete
    }

    pub fn forget_obsolete(&mut self) {
        self.obsolete.clear();
    }

    pub fn has_unsaved_state(&self, log: LogView<'_>) -> bool {
        self.is_urgent(log) || marks(log) != self.saved
    }

    #[inline]
    pub fn is_due(&mut self, log: LogView<'_>, context: &mut Context, now: Now) -> bool {
        let (marks, saved) = (marks(log), self.saved);
        let moved = (marks.start, marks.recovery_point) != (saved.start, saved.recovery_point);
        if moved || self.is_urgent(log) {
            return true;
        }
        let interval = context.config.checkpoint_interval;
        let delay = if marks.synced != saved.synced {
            interval
        } else if marks.high_watermark != saved.high_watermark {
            interval.saturating_mul(HIGH_WATERMARK_INTERVALS)
        } else {
            return false;
        };
        let since = *self.unsaved_since.get_or_insert(now.instant);
        context.timer.has_passed(delay, since, now)
    }

    pub fn checkpoint(&self, log: LogView<'_>) -> Checkpoint {
        let segments = log.segments;
        let oldest_unsealed = segments.unsealed().next();
        let sealed = segments.list.range(..segments.sealed).map(|s| s.summary);
        let resumed = oldest_unsealed.and_then(|segment| segment.open().resumed);
        let producers = oldest_unsealed.and_then(|segment| segment.producers_before.as_ref());
        let beyond_end = log.damage.reach().filter(|(end, _)| *end > segments.end);
        Checkpoint {
            marks: marks(log),
            segments: sealed.chain(resumed).collect(),
            epochs: (beyond_end.map_or(&segments.epochs, |(_, epochs)| epochs)).clone(),
            producers: producers.unwrap_or(&segments.producers).clone(),
            cut_at: self.cut_at.filter(|&at| at == segments.end),
            damaged: log.damage.segments(segments),
            journal_from: self.journal_from,
            compaction: segments.compaction.clone(),
            ..Checkpoint::default()
        }
    }

    pub fn plan_save(&mut self, log: LogView<'_>, context: &Context) -> Task<Checkpointed> {
        self.unsaved_since = None;
        let (checkpoint, removed) = (self.checkpoint(log), self.obsolete.clone());
        let revision = (self.changes, log.damage.revision());
        context.task(move |folder| {
            checkpoint.write(folder)?;
            removed.iter().try_for_each(|&name| folder.remove(name))?;
            Ok(Checkpointed::Saved {
                marks: checkpoint.marks,
                journal_from: checkpoint.journal_from,
                revision,
                removed,
            })
        })
    }

    pub fn on_done(&mut self, done: Checkpointed, segments: &mut Segments, context: &mut Context) {
        match done {
            Checkpointed::Sealed(bases) => {
                for base in bases {
                    segments.sealed +=
                        usize::from(segments.place_of(base) == Some(segments.sealed));
                }
            }
            Checkpointed::Saved {
                marks,
                revision,
                journal_from,
                removed,
            } => {
                self.saved_journal_from = journal_from;
                (self.saved, self.saved_revision) = (marks, revision);
                // Names are only ever added at the end.
                self.obsolete.drain(..removed.len());
                let sealed = segments.list.range_mut(..segments.sealed).rev();
                let listed = sealed.skip_while(|s| s.summary.end > marks.recovery_point);
                for producers in listed.map_while(|segment| segment.producers_before.take()) {
                    if !producers.is_empty() {
                        context.releaser.discard(producers);
                    }
                }
            }
        }
    }

    #[inline]
    fn is_urgent(&self, log: LogView<'_>) -> bool {
        (self.changes, log.damage.revision()) != self.saved_revision || !self.obsolete.is_empty()
    }
}

/// For the oldest unsealed segments, which must be synced and named. `None` if there are none.
pub fn plan_seal<'a>(
    segments: impl Iterator<Item = &'a Segment>,
    context: &Context,
) -> Option<Task<Checkpointed>> {
    let to_seal = segments.map(|segment| {
        let file = &segment.open().file;
        let (marks, producers) = (file.index.marks().to_vec(), segment.producers_at_base());
        (
            segment.summary,
            file.file.clone(),
            marks,
            producers.cloned(),
        )
    });
    let to_seal: Vec<_> = to_seal.collect();
    (!to_seal.is_empty()).then(|| {
        context.task(move |folder| {
            let mut bases = Vec::new();
            for (summary, file, marks, producers) in to_seal {
                folder.trim(Name::Log(summary.base), &*file, summary.size)?;
                write_companions(folder, &summary, &marks, producers.as_ref())?;
                bases.push(summary.base);
            }
            // A checkpoint may list a segment only under a durable name.
            folder.sync()?;
            Ok(Checkpointed::Sealed(bases))
        })
    })
}

#[inline]
fn marks(log: LogView<'_>) -> Marks {
    Marks {
        start: log.segments.start,
        recovery_point: log.segments.recovery_point(),
        synced: (log.damage.reach()).map_or(log.synced, |&(end, _)| end.max(log.synced)),
        high_watermark: log.segments.high_watermark,
    }
}
