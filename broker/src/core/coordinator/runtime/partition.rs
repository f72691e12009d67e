//! One partition's state machine and its log, during one leadership.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use acklog_engine::batch::Batches;
use acklog_engine::{AppendError, Now, Offset};
use acklog_replication::metadata::{FeatureLevel, PartitionId};
use acklog_replication::replica::PartitionError;
use kafka_protocol::ResponseError;

use super::codec::UnreadableRecord;
use super::journal::{Journal, Write};
use super::logs::{LogStatus, Logs};
use super::outbox::Outbox;
use super::state_machine::{Context, Migration, Pending, StateMachine};
use crate::core::coordinator::rpc::{CallId, CallResult};

/// Replayed in one turn of the loop, so that clients are served during a load.
const REPLAY_BYTES_PER_TURN: usize = 256 << 10;
/// Between two migrations, since an open transaction can keep old records from the first.
const MIGRATION_PAUSE: Duration = Duration::from_secs(10);

/// What the partitions of a runtime share during one call.
pub(super) struct Environment<'a> {
    pub(super) logs: &'a mut dyn Logs,
    pub(super) out: &'a mut Outbox,
    pub(super) commit_timeout: Duration,
    pub(super) image_version: u64,
    pub(super) now: Now,
}

pub(super) struct LedPartition<S> {
    pub(super) id: PartitionId,
    state: S,
    pending: Pending<S>,
    log: LogStatus,
    phase: Phase,
    /// The next offset to replay.
    replayed: Offset,
    migration: Migrating,
    next_migration: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Loading {
        until: Offset,
    },
    Open,
    Unreadable,
    /// The log refused a write that the state already reflects.
    Diverged,
}

enum Migrating {
    Idle,
    /// Writes stay queued until the state has caught up with the log.
    Draining,
    Appending {
        batches: VecDeque<Vec<u8>>,
        start: Offset,
    },
    /// The old records stay until every replica has synced the new ones. One that is behind would
    /// otherwise drop the old before it has the new.
    Committing {
        start: Offset,
        end: Offset,
    },
}

impl<S: StateMachine> LedPartition<S> {
    pub(super) fn new(id: PartitionId, state: S, log: LogStatus) -> Self {
        Self {
            id,
            state,
            pending: Pending {
                journal: Journal::new(),
                calls: BTreeMap::new(),
            },
            log,
            phase: Phase::Loading { until: log.end },
            replayed: log.start,
            migration: Migrating::Idle,
            next_migration: None,
        }
    }

    /// Reads the log's status, and says whether the state is still good for it.
    pub(super) fn refresh(&mut self, logs: &mut dyn Logs) -> bool {
        let epoch = self.log.epoch;
        let status = logs.status(self.id).filter(|status| status.epoch == epoch);
        self.log = status.unwrap_or(self.log);
        status.is_some() && !self.has_diverged()
    }

    pub(super) fn has_diverged(&self) -> bool {
        self.phase == Phase::Diverged
    }

    pub(super) fn check_open(&self) -> Result<(), ResponseError> {
        match self.phase {
            Phase::Open => Ok(()),
            Phase::Loading { .. } => Err(ResponseError::CoordinatorLoadInProgress),
            Phase::Unreadable | Phase::Diverged => Err(ResponseError::CoordinatorNotAvailable),
        }
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        let own = self
            .state
            .next_deadline()
            .filter(|_| self.phase == Phase::Open);
        own.into_iter()
            .chain(self.pending.journal.next_deadline())
            .min()
    }

    pub(super) fn awaits(&self, call: CallId) -> bool {
        self.pending.calls.contains_key(&call)
    }

    pub(super) fn answer(&mut self, call: CallId, result: CallResult, env: &mut Environment<'_>) {
        if let Some(then) = self.pending.calls.remove(&call) {
            self.run(env, |state, context| then(state, result, context));
        }
    }

    /// Lets the state machine act, and then carries out what it has asked for.
    pub(super) fn run(
        &mut self,
        env: &mut Environment<'_>,
        act: impl FnOnce(&mut S, &mut Context<'_, S>),
    ) {
        self.enter(env, act);
        self.settle(env);
    }

    /// Replays what has committed and acts on deadlines. Says whether more can be read at once.
    pub(super) fn advance(&mut self, env: &mut Environment<'_>) -> bool {
        let replayed = self.replay(env).and_then(|has_more| {
            if matches!(self.phase, Phase::Loading { until } if self.replayed >= until) {
                self.phase = Phase::Open;
                self.enter(env, S::open)?;
            }
            Ok(has_more)
        });
        let has_more = replayed.unwrap_or_else(|error| {
            tracing::error!("{}-{} cannot be served: {error}", S::TOPIC, self.id.index);
            self.phase = Phase::Unreadable;
            false
        });
        self.settle(env);
        if self.phase == Phase::Open
            && self
                .state
                .next_deadline()
                .is_some_and(|at| at <= env.now.instant)
        {
            self.run(env, S::tick);
        }
        has_more
    }

    pub(super) fn close(mut self, env: &mut Environment<'_>) {
        const GONE: ResponseError = ResponseError::NotCoordinator;
        self.log.has_min_isr = false;
        loop {
            if let Some(then) = self.pending.journal.pop_any() {
                self.enter(env, |state, context| then(state, Err(GONE), context));
            } else if let Some((_, then)) = self.pending.calls.pop_first() {
                self.enter(env, |state, context| then(state, Err(GONE), context));
            } else {
                return self.state.close(env.out);
            }
        }
    }

    fn enter<T>(
        &mut self,
        env: &mut Environment<'_>,
        act: impl FnOnce(&mut S, &mut Context<'_, S>) -> T,
    ) -> T {
        let mut context = Context {
            image: env.logs.image(),
            image_version: env.image_version,
            now: env.now,
            out: env.out,
            log: self.log,
            commit_timeout: env.commit_timeout,
            pending: &mut self.pending,
        };
        act(&mut self.state, &mut context)
    }

    fn replay(&mut self, env: &mut Environment<'_>) -> Result<bool, UnreadableRecord> {
        self.replayed = self.replayed.max(self.log.start);
        if self.replayed >= self.log.end || self.phase == Phase::Unreadable {
            return Ok(false);
        }
        // A cold read ends with a notice, and a failed one with the end of the leadership.
        let Ok((bytes, next)) = env.logs.read(self.id, self.replayed, REPLAY_BYTES_PER_TURN) else {
            return Ok(false);
        };
        for batch in Batches::new(&bytes) {
            self.state.replay(&batch?, env.logs.image())?;
        }
        self.replayed = next;
        Ok(!bytes.is_empty() && next < self.log.end)
    }

    /// Appends what is queued, and resumes whoever need wait no longer.
    fn settle(&mut self, env: &mut Environment<'_>) {
        loop {
            let may_append = self.phase == Phase::Open && self.advance_migration(env);
            let refusal = may_append.then(|| self.append_queued(env)).flatten();
            let journal = &mut self.pending.journal;
            let (waiter, outcome) = if let Some(error) = refusal {
                (journal.note_refused(), Err(error))
            } else if let Some(waiter) = journal.pop_committed(self.replayed) {
                (Some(waiter), Ok(()))
            } else if let Some(waiter) = journal.pop_overdue(env.now.instant) {
                (Some(waiter), Err(ResponseError::CoordinatorNotAvailable))
            } else {
                return;
            };
            if let Some(then) = waiter {
                self.enter(env, |state, context| then(state, outcome, context));
            }
        }
    }

    /// Returns the error of a transactional write that came too late, which is still queued.
    fn append_queued(&mut self, env: &mut Environment<'_>) -> Option<ResponseError> {
        while let Some(queued) = self.pending.journal.next_queued() {
            if let Some(write) = queued.transaction
                && env.logs.last_marker(self.id, write.producer.id) >= Some(write.verified_at)
            {
                // The client's retry is verified afresh.
                return Some(ResponseError::CoordinatorNotAvailable);
            }
            match env.logs.append(self.id, &mut queued.batch, env.now.instant) {
                Ok(end) => {
                    self.log.end = end;
                    self.pending.journal.note_appended(end);
                }
                Err(PartitionError::Append(error))
                    if matches!(*error, AppendError::Sequence(_)) =>
                {
                    return Some(ResponseError::InvalidProducerEpoch);
                }
                Err(error) => {
                    self.note_failed_append(&error);
                    break;
                }
            }
        }
        None
    }

    fn note_failed_append(&mut self, error: &PartitionError) {
        // Both pass when one of the log's jobs finishes, which comes with a notice.
        let passes = matches!(error, PartitionError::NotYet)
            || matches!(error, PartitionError::Append(error) if matches!(**error, AppendError::Full));
        if !passes {
            tracing::warn!("loading {}-{} again: {error}", S::TOPIC, self.id.index);
            self.phase = Phase::Diverged;
        }
    }

    /// Says whether the journal's writes may be appended.
    fn advance_migration(&mut self, env: &mut Environment<'_>) -> bool {
        loop {
            let is_due = matches!(self.migration, Migrating::Idle) && self.is_migration_due(env);
            match &mut self.migration {
                Migrating::Idle if is_due => self.migration = Migrating::Draining,
                Migrating::Draining if self.replayed < self.log.end => return false,
                Migrating::Draining => self.begin_migration(env),
                Migrating::Appending { batches, start } => {
                    let Some(batch) = batches.front_mut() else {
                        self.migration = Migrating::Committing {
                            start: *start,
                            end: self.log.end,
                        };
                        continue;
                    };
                    match env.logs.append(self.id, batch, env.now.instant) {
                        Ok(end) => self.log.end = end,
                        Err(error) => {
                            self.note_failed_append(&error);
                            return false;
                        }
                    }
                    batches.pop_front();
                }
                &mut Migrating::Committing { start, end }
                    if self.replayed >= end && self.log.has_full_isr =>
                {
                    env.logs.delete_before(self.id, start, env.now.instant);
                    tracing::info!(
                        "{}-{}: the records before offset {start} are migrated",
                        S::TOPIC,
                        self.id.index
                    );
                    self.log.start = self.log.start.max(start);
                    self.migration = Migrating::Idle;
                }
                Migrating::Idle | Migrating::Committing { .. } => return true,
            }
        }
    }

    fn is_migration_due(&self, env: &Environment<'_>) -> bool {
        self.state.needs_migration(self.log.start)
            && self.next_migration.is_none_or(|at| at <= env.now.instant)
            && env.logs.image().feature_level() >= FeatureLevel::V2
    }

    /// It is synced before the log's start moves, so that a power cut cannot take both copies.
    fn begin_migration(&mut self, env: &Environment<'_>) {
        let Migration { records, keep_from } = self.state.migration();
        let write = Write {
            records,
            sync: true,
            transaction: None,
        };
        self.next_migration = Some(env.now.instant + MIGRATION_PAUSE);
        self.migration = match write.into_batches(self.log.max_batch_bytes, env.now.wall) {
            Ok(batches) => Migrating::Appending {
                batches: batches.into(),
                start: keep_from.min(self.log.end),
            },
            Err(error) => {
                tracing::warn!(
                    "{}-{} keeps its old records: {error}",
                    S::TOPIC,
                    self.id.index
                );
                Migrating::Idle
            }
        };
    }
}
