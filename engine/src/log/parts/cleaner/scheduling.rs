//! When a round begins, and how its steps are paced.

use std::time::{Duration, Instant};

use super::filter::Filter;
use super::output::Replacement;
use super::round::{Round, Step, group_size};
use crate::config::Compaction;
use crate::limits::LimitShare;
use crate::log::parts::context::{Context, Task};
use crate::log::parts::segments::Segments;
use crate::segment::{Folder, Name, Summary};
use crate::{Fault, LogConfig, Now, Offset};

/// Looking for work walks the segments, so a busy log does it only this often. It is also how long
/// a log waits when another has the permit.
const CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// A round that ran out of space would only do so again, and take it from the appends meanwhile.
const FAILURE_BACKOFF: Duration = Duration::from_secs(15);
/// A round begins for the sake of merging once it would leave less than one segment in this many.
const MAX_SEGMENTS_PER_GROUP: usize = 3;

#[derive(Debug, Default)]
pub struct Cleaner {
    state: State,
    /// No step is taken until this span has passed since that time.
    rest: Option<(Duration, Instant)>,
    /// Retention must leave the segments from here on to the round.
    first_needed: Option<Offset>,
    /// A round was abandoned, and may have left files.
    has_leftovers: bool,
}

#[derive(Debug, Default)]
enum State {
    #[default]
    Idle,
    /// A job has the round.
    Stepping,
    Waiting(Box<Round>),
    Rewritten(Box<Round>, Replacement),
    Installing(Box<Round>),
    /// Until the log is opened again.
    Stopped,
}

impl Cleaner {
    #[inline]
    pub fn needs(&self, segment: &Summary) -> bool {
        self.first_needed.is_some_and(|first| segment.base >= first)
    }

    #[inline]
    pub fn has_replacement(&self) -> bool {
        matches!(self.state, State::Rewritten(..))
    }

    #[inline]
    pub fn is_installing(&self) -> bool {
        matches!(self.state, State::Installing(_))
    }

    /// Drops the round, if there is one. Call it while no job has it.
    pub fn abandon(&mut self, context: &mut Context) {
        if !matches!(self.state, State::Idle | State::Stopped) {
            context.releaser.discard(std::mem::take(&mut self.state));
            (self.first_needed, self.has_leftovers) = (None, true);
        }
    }

    /// Drops the round here and now, so that a log that is offline does not keep the permit.
    pub fn stop(&mut self) {
        self.state = State::Stopped;
    }

    /// `is_saved` says that the checkpoint on disk names no replacement.
    #[inline]
    pub fn plan(
        &mut self,
        segments: &Segments,
        is_saved: bool,
        limits: &LimitShare,
        context: &mut Context,
        now: Now,
    ) -> Option<Task<Step>> {
        let compaction = context.config.compaction;
        match self.state {
            State::Idle if !is_saved => return None,
            State::Idle if std::mem::take(&mut self.has_leftovers) => {
                return Some(context.task(remove_leftovers));
            }
            State::Waiting(_) if compaction.is_none() => {
                self.abandon(context);
                return self.plan(segments, is_saved, limits, context, now);
            }
            State::Idle | State::Waiting(_) => {}
            _ => return None,
        }
        let compaction = compaction?;
        if let Some((span, since)) = self.rest
            && !context.timer.has_passed(span, since, now)
        {
            return None;
        }
        let round = match std::mem::take(&mut self.state) {
            State::Waiting(round) => round,
            _ => {
                self.rest = Some((CHECK_INTERVAL, now.instant));
                begin_round(segments, compaction, limits, context, now)?
            }
        };
        (self.state, self.first_needed) = (State::Stepping, Some(round.first_needed()));
        self.rest = Some((Duration::ZERO, now.instant));
        Some(context.task(move |folder| round.step(folder)))
    }

    /// Says whether the checkpoint has something new to save.
    pub fn on_step(
        &mut self,
        step: Result<Step, Fault>,
        segments: &mut Segments,
        context: &mut Context,
        now: Now,
    ) -> Result<bool, Fault> {
        let compaction = context.config.compaction.unwrap_or_default();
        match step.inspect_err(|_| self.fail(context, now))? {
            Step::Took(round, bytes, replacement) => {
                let span = Duration::from_secs_f64(
                    bytes as f64 / compaction.bytes_per_second.max(1) as f64,
                );
                self.rest = self.rest.map(|(_, began)| (span, began));
                self.state = match replacement {
                    Some(replacement) => State::Rewritten(round, replacement),
                    None => State::Waiting(round),
                };
            }
            Step::Finished {
                cleaned,
                first_tombstone,
                ended_below,
            } => {
                segments.compaction.ended_below = ended_below;
                (self.state, self.first_needed) = (State::Idle, None);
                let retention = compaction.tombstone_retention;
                (segments.compaction).note_round(cleaned, first_tombstone, retention, now.wall);
                segments.forget_aborted_before(cleaned);
                tracing::debug!(
                    "compacted {} up to offset {cleaned}",
                    context.folder.dir.display()
                );
                return Ok(true);
            }
            Step::Undecodable(offset, error) => {
                (self.state, self.first_needed) = (State::Stopped, None);
                let dir = context.folder.dir.display();
                tracing::error!("{dir} is no longer compacted: at offset {offset}, {error}");
            }
            Step::Tidied => {}
        }
        Ok(false)
    }

    /// Its task must run beside no other that reads a segment or writes the checkpoint.
    pub fn take_replacement(&mut self) -> Option<Replacement> {
        match std::mem::take(&mut self.state) {
            State::Rewritten(round, replacement) => {
                self.state = State::Installing(round);
                Some(replacement)
            }
            other => {
                self.state = other;
                None
            }
        }
    }

    pub fn on_installed(&mut self, is_done: bool, context: &mut Context, now: Now) {
        if !is_done {
            return self.fail(context, now);
        }
        if let State::Installing(round) = std::mem::take(&mut self.state) {
            self.state = State::Waiting(round);
        }
    }

    fn fail(&mut self, context: &mut Context, now: Now) {
        self.abandon(context);
        self.rest = Some((FAILURE_BACKOFF, now.instant));
    }
}

/// `None` unless the log is dirty enough, has tombstones to drop or is fragmented, and no other has
/// a round.
fn begin_round(
    segments: &Segments,
    compaction: Compaction,
    limits: &LimitShare,
    context: &mut Context,
    now: Now,
) -> Option<Box<Round>> {
    let (progress, timer) = (&segments.compaction, &mut context.timer);
    let stable = (segments.producers.first_open()).map_or(segments.high_watermark, |first| {
        first.min(segments.high_watermark)
    });
    let from = progress.cleaned.max(segments.start);
    // The last segment may be appended to again, even if it is sealed.
    let rolled = segments.sealed.min(segments.list.len().saturating_sub(1));
    let candidates = segments.list.range(..rolled).map(|segment| segment.summary);
    let cleanable: Vec<Summary> = candidates
        .take_while(|segment| {
            let is_old = compaction.min_lag.is_zero()
                || segment.base < from
                || timer.has_come(segment.newest_timestamp() + compaction.min_lag, now);
            segment.end <= stable && is_old
        })
        .collect();
    let end = cleanable.last()?.end;
    if end < from {
        return None;
    }

    let dirty = &cleanable[cleanable.partition_point(|segment| segment.end <= from)..];
    let bytes = |segments: &[Summary]| segments.iter().map(|it| it.size).sum::<u64>() as f64;
    let is_dirty = dirty.first().is_some_and(|first| {
        // A round that ended inside a segment was cut short, and goes on.
        first.base < progress.cleaned
            || bytes(dirty) * 1e6 > bytes(&cleanable) * f64::from(compaction.min_dirty_ppm)
            || timer.has_come(first.created + compaction.max_lag, now)
    });
    let everywhere = match compaction.waits_for_replicas {
        true => progress.cleaned_by_all,
        false => Offset::MAX,
    };
    let retention = compaction.tombstone_retention;
    let tombstones_below = everywhere.min(progress.cleaned_before(retention, now.wall));
    let tombstone = progress.first_tombstone.filter(|&first| first < everywhere);
    let has_expired =
        tombstone.is_some_and(|first| timer.has_come(progress.cleaned_at(first) + retention, now));
    let clean = &cleanable[..cleanable.len() - dirty.len()];
    if !is_dirty && !has_expired && !is_fragmented(clean, &context.config) {
        return None;
    }

    let Some(permit) = limits.begin_cleaning() else {
        timer.is_over(CHECK_INTERVAL, now);
        return None;
    };
    // A replica that has cleaned less may still hold, and hand on, batches that a marker ends.
    let markers_below = match everywhere >= progress.cleaned {
        true => tombstones_below,
        false => Offset(0),
    };
    let filter = Filter::new(
        segments.producers.clone(),
        tombstones_below,
        markers_below,
        progress.ended_below,
        everywhere,
    );
    let (config, epochs) = (context.config.clone(), segments.epochs.clone());
    Some(Round::new(
        permit,
        config,
        cleanable,
        epochs,
        from..end,
        filter,
    ))
}

/// A round groups segments by their old sizes, so one that catches up leaves many small ones.
fn is_fragmented(clean: &[Summary], config: &LogConfig) -> bool {
    let (mut place, mut groups) = (0, 0);
    while place < clean.len() {
        place += group_size(&clean[place..], config);
        groups += 1;
    }
    clean.len() > groups * MAX_SEGMENTS_PER_GROUP
}

fn remove_leftovers(folder: &Folder) -> Result<Step, Fault> {
    let names = folder.list()?.into_iter();
    let mut leftovers = names.filter(|name| matches!(name, Name::Rewrite(_)));
    leftovers.try_for_each(|name| folder.remove(name))?;
    Ok(Step::Tidied)
}
