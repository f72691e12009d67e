//! A follower: it makes its log a prefix of the leader's, appends what is pushed, and reports.

use std::collections::VecDeque;
use std::fmt::Display;
use std::time::{Duration, Instant};

use acklog_engine::batch::Batch;
use acklog_engine::{AppendError, LeaderEpoch, Log, Offset, Snapshot};
use bytes::{Buf, Bytes};

use super::config::Windows;
use super::context::{self, Context, PartitionMetadata};
use super::effect::Effect;
use super::last_batch;
use super::loops::PeerLoop;
use super::storage::LogEdit;
use super::wire::{Follow, Position, Push, StreamId, ToLeader};
use crate::metadata::FeatureLevel;
use crate::planted::{self, Bug};

/// A leader hears of its election at about the same time as its followers, so ask again soon.
const FIRST_RETRY: Duration = Duration::from_millis(1);
const LONGEST_RETRY: Duration = Duration::from_millis(500);
/// While only a sync is awaited, a window of credit goes back in this many steps.
const CREDIT_STEPS: u64 = 16;

pub(super) struct Follower {
    pub leader: PeerLoop,
    pub epoch: LeaderEpoch,
    /// A consumer has read from this copy, so each rise of its high watermark is announced.
    pub has_readers: bool,
    state: State,
    retry_delay: Duration,
}

enum State {
    Waiting { until: Instant },
    Following(Stream),
}

struct Stream {
    id: StreamId,
    /// The leader's high watermark and log start. `None` until it has accepted the stream.
    leader_marks: Option<(Offset, Offset)>,
    /// Pushes that wait for the disk to provide space. The leader's credit bounds them.
    backlog: VecDeque<Bytes>,
    taken_bytes: u64,
    reported: Option<Position>,
    reported_cleaned: Offset,
}

impl Follower {
    pub fn new(leader: PeerLoop, epoch: LeaderEpoch, now: Instant) -> Self {
        Self {
            leader,
            epoch,
            has_readers: false,
            state: State::Waiting { until: now },
            retry_delay: FIRST_RETRY,
        }
    }

    /// Forgets the stream. The next `advance` on a live link asks for a new one.
    pub fn restart(&mut self, now: Instant) {
        self.state = State::Waiting { until: now };
    }

    /// Returns what must be cut from the log before following can go on.
    pub fn handle_push<T>(
        &mut self,
        id: StreamId,
        (push, payload): (Push, &[u8]),
        metadata: &PartitionMetadata,
        log: &mut Log,
        context: &Context<T>,
    ) -> Option<LogEdit> {
        let stream = match &mut self.state {
            State::Following(stream) if stream.id == id => stream,
            _ => return None,
        };
        let truncation = match push {
            Push::Batches { .. } if let Some(base) = overlap(payload, log) => {
                LogEdit::Truncate(base)
            }
            Push::Batches {
                high_watermark,
                start,
            } => {
                stream.leader_marks = Some((high_watermark, start));
                if let Err(error) = stream.take(payload, log, context) {
                    self.give_up(&error, metadata, context);
                }
                return None;
            }
            Push::CleanedByAll(offset) if offset <= log.cleaned_by_all() => return None,
            Push::CleanedByAll(offset) => {
                // That offset cannot pass a replica which is assigned, so this log is an old copy.
                let has_records = log.start_offset() < log.end_offset();
                if !has_records
                    || offset <= log.end_offset()
                    || planted::is_on(Bug::DropTombstonesAlone)
                {
                    log.set_cleaned_by_all(offset);
                    return None;
                }
                tracing::warn!(
                    "{metadata}: this log ends before tombstones that are gone by now, so it is copied again"
                );
                LogEdit::Reset(log.snapshot())
            }
            Push::Retry => {
                self.back_off(context.now.instant);
                return None;
            }
            Push::Diverged { epoch, end } => {
                let own_end = log.end_of_epoch(epoch).map(|(_, end)| end);
                let start = log.start_offset();
                LogEdit::Truncate(end.min(own_end.unwrap_or(start)).max(start))
            }
            Push::Rebuild => match Snapshot::decode(payload) {
                Ok(snapshot) => LogEdit::Reset(snapshot),
                Err(error) => {
                    self.give_up(&error, metadata, context);
                    return None;
                }
            },
        };
        self.restart(context.now.instant);
        Some(truncation)
    }

    /// Acts on all inputs since the last call.
    pub fn advance<T>(
        &mut self,
        metadata: &PartitionMetadata,
        log: &mut Log,
        context: &mut Context<T>,
    ) {
        match &mut self.state {
            State::Waiting { until } => {
                if *until <= context.now.instant && context.leaders.is_up(self.leader) {
                    self.ask(metadata, log, context);
                }
            }
            State::Following(stream) => match stream.drain_backlog(log, context) {
                Ok(()) => {
                    if let Some(position) = stream.report(metadata, log, context.config.windows) {
                        let message = ToLeader::Position(stream.id, position);
                        (context.effects).push_back(Effect::ToLeader(self.leader, message));
                    }
                    if let Some(cleaned) = stream.report_cleaned(log) {
                        let message = ToLeader::Cleaned(stream.id, cleaned);
                        (context.effects).push_back(Effect::ToLeader(self.leader, message));
                    }
                }
                Err(error) => self.give_up(&error, metadata, context),
            },
        }
    }

    pub fn next_deadline(&self, now: Instant) -> Option<Instant> {
        match self.state {
            State::Waiting { until } if until > now => Some(until),
            _ => None,
        }
    }

    fn ask<T>(&mut self, metadata: &PartitionMetadata, log: &mut Log, context: &mut Context<T>) {
        let last = match context.membership.image().feature_level() {
            FeatureLevel::V1 => Ok(None),
            _ => last_batch::unconfirmed(log),
        };
        // It is being read from the disk, or else the log has a fault and loses this role.
        let Ok(last) = last else {
            return self.back_off(context.now.instant);
        };
        let id = context.next_stream_id(metadata.id);
        let follow = Follow {
            leader_epoch: self.epoch,
            broker_epoch: context.membership.epoch().unwrap_or_default(),
            last_epoch: log.last_epoch(),
            start: log.start_offset(),
            end: log.end_offset(),
        };
        let message = match last {
            Some(last) => ToLeader::FollowAfter(id, follow, last),
            None => ToLeader::Follow(id, follow),
        };
        (context.effects).push_back(Effect::ToLeader(self.leader, message));
        self.state = State::Following(Stream {
            id,
            leader_marks: None,
            backlog: VecDeque::new(),
            taken_bytes: 0,
            reported: None,
            reported_cleaned: Offset(0),
        });
    }

    /// Backs off after a failure that may pass, such as a full disk.
    pub fn give_up<T>(
        &mut self,
        error: &dyn Display,
        metadata: &PartitionMetadata,
        context: &Context<T>,
    ) {
        if self.retry_delay < LONGEST_RETRY {
            let leader = self.leader.broker;
            tracing::warn!("{metadata}: cannot follow broker {leader} for now: {error}");
        }
        self.retry_delay = LONGEST_RETRY;
        self.back_off(context.now.instant);
    }

    fn back_off(&mut self, now: Instant) {
        let until = now + self.retry_delay;
        self.state = State::Waiting { until };
        self.retry_delay = (self.retry_delay * 2).min(LONGEST_RETRY);
    }
}

impl Stream {
    fn take<T>(
        &mut self,
        mut batches: &[u8],
        log: &mut Log,
        context: &Context<T>,
    ) -> Result<(), AppendError> {
        if self.backlog.is_empty() && !batches.is_empty() {
            let taken = append(batches, log, context)?;
            self.taken_bytes += taken as u64;
            batches = &batches[taken..];
        }
        if !batches.is_empty() {
            self.backlog.push_back(Bytes::copy_from_slice(batches));
        }
        Ok(())
    }

    fn drain_backlog<T>(&mut self, log: &mut Log, context: &Context<T>) -> Result<(), AppendError> {
        while let Some(batches) = self.backlog.front_mut() {
            let taken = append(batches, log, context)?;
            self.taken_bytes += taken as u64;
            batches.advance(taken);
            if !batches.is_empty() {
                break;
            }
            self.backlog.pop_front();
        }
        Ok(())
    }

    /// How far the log is compacted, if the leader should hear it. None is below level 2.
    fn report_cleaned(&mut self, log: &Log) -> Option<Offset> {
        log.config().compaction.and(self.leader_marks)?;
        let cleaned = log.cleaned_offset();
        (std::mem::replace(&mut self.reported_cleaned, cleaned) != cleaned).then_some(cleaned)
    }

    /// Adopts the leader's marks, and returns our position if the leader should hear it.
    fn report(
        &mut self,
        metadata: &PartitionMetadata,
        log: &mut Log,
        windows: Windows,
    ) -> Option<Position> {
        let (high_watermark, start) = self.leader_marks?;
        // Retention counts what it deletes as synced, so it must stay behind the real syncs.
        let high_watermark = high_watermark.min(metadata.stored(log));
        if high_watermark > log.high_watermark() {
            log.set_high_watermark(high_watermark);
        }
        if start.min(high_watermark) > log.start_offset() {
            log.advance_start(start.min(high_watermark));
        }
        log.forget_deleted_transactions();
        let position = Position {
            start: log.saved_start_offset(),
            stored: metadata.stored(log),
            synced: context::synced(log),
            taken_bytes: self.taken_bytes,
        };
        let has_changed = self.reported.is_none_or(|old| {
            let taken_bytes = position.taken_bytes;
            position != Position { taken_bytes, ..old }
                || taken_bytes - old.taken_bytes
                    >= windows.stream_bytes.min(windows.link_bytes) / CREDIT_STEPS
        });
        has_changed.then(|| *self.reported.insert(position))
    }
}

/// Where the leader's next batch begins, if that is inside this log's uncommitted tail. The two then
/// differ there although their epochs agree, as they can after a flipped bit in an epoch.
fn overlap(batches: &[u8], log: &Log) -> Option<Offset> {
    let first = Batch::parse(batches).ok().filter(|it| !it.is_gap())?;
    let tail = log.high_watermark().max(log.start_offset())..log.end_offset();
    Some(first.base_offset()).filter(|base| tail.contains(base))
}

/// The bytes taken, which are fewer than offered while the log waits for space.
fn append<T>(batches: &[u8], log: &mut Log, context: &Context<T>) -> Result<usize, AppendError> {
    match log.append_replicated(batches, context.now) {
        Err(AppendError::NotReady) => Ok(0),
        outcome => outcome,
    }
}
