//! What the runtime asks of a coordinator, and what it offers.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use acklog_engine::batch::Batch;
use acklog_engine::{LeaderEpoch, Now, Offset};
use acklog_replication::metadata::{FeatureLevel, Image};
use kafka_protocol::ResponseError;

use super::codec::UnreadableRecord;
use super::journal::{Journal, Record, TooLarge, Write, WriteId};
use super::logs::LogStatus;
use super::outbox::Outbox;
use crate::core::coordinator::rpc::{Answer, Call, CallId, TopicPartition};

/// The state of one partition of [`Self::TOPIC`] during one leadership.
pub(crate) trait StateMachine: Sized + 'static {
    const TOPIC: &str;
    type Settings;

    fn new(settings: &Self::Settings, seed: u64) -> Self;

    /// Takes every committed batch in the log's order: at the load, and then as writes commit.
    fn replay(&mut self, batch: &Batch<'_>, image: &Image) -> Result<(), UnreadableRecord>;

    /// All that the log held at the start has been replayed. Requests follow.
    fn open(&mut self, context: &mut Context<'_, Self>) -> Result<(), UnreadableRecord>;

    fn next_deadline(&self) -> Option<Instant>;

    fn tick(&mut self, context: &mut Context<'_, Self>);

    /// Whether the log from `start` on holds records of feature level 1, which have no keys and so
    /// cannot be compacted.
    fn needs_migration(&self, _start: Offset) -> bool {
        false
    }

    /// Asked only if it is needed, and when the whole log has been replayed.
    fn migration(&self) -> Migration {
        Migration::default()
    }

    /// The leadership is over. Answers whoever still waits.
    fn close(self, out: &mut Outbox);
}

/// Records that rebuild the state, so that the log before them can go.
#[derive(Default)]
pub(crate) struct Migration {
    pub(crate) records: Vec<Record>,
    /// The log is still needed from here on.
    pub(crate) keep_from: Offset,
}

pub(super) type Continuation<S, T> =
    Box<dyn FnOnce(&mut S, Result<T, ResponseError>, &mut Context<'_, S>) + Send>;

/// All that a state machine waits for.
pub(super) struct Pending<S> {
    pub(super) journal: Journal<Continuation<S, ()>>,
    pub(super) calls: BTreeMap<CallId, Continuation<S, Answer>>,
}

pub(crate) struct Context<'a, S> {
    pub(crate) image: &'a Image,
    /// Rises whenever the image may have changed.
    pub(crate) image_version: u64,
    pub(crate) now: Now,
    pub(crate) out: &'a mut Outbox,
    pub(super) log: LogStatus,
    pub(super) commit_timeout: Duration,
    pub(super) pending: &'a mut Pending<S>,
}

impl<S> Context<'_, S> {
    pub(crate) fn coordinator_epoch(&self) -> LeaderEpoch {
        self.log.epoch
    }

    /// Whether an election may have lost committed records that followed one of this epoch.
    pub(crate) fn may_have_lost_since(&self, epoch: LeaderEpoch) -> bool {
        self.log.lossy_epoch.is_some_and(|lossy| epoch < lossy)
    }

    pub(crate) fn max_batch_bytes(&self) -> usize {
        self.log.max_batch_bytes
    }

    pub(crate) fn log_end(&self) -> Offset {
        self.log.end
    }

    /// Whether Kafka's records may be written. A broker at level 1 could not load them.
    pub(crate) fn has_keyed_records(&self) -> bool {
        self.image.feature_level() >= FeatureLevel::V2
    }

    /// Whether a write could commit soon. A request asks before it changes anything; a timer
    /// writes regardless.
    pub(crate) fn check_writable(&self) -> Result<(), ResponseError> {
        match self.log.has_min_isr && !self.pending.journal.is_full() {
            true => Ok(()),
            false => Err(ResponseError::CoordinatorNotAvailable),
        }
    }

    /// Without records, returns the latest write.
    pub(crate) fn write(&mut self, write: Write) -> Result<WriteId, TooLarge> {
        let transaction = write.transaction;
        let batches = write.into_batches(self.log.max_batch_bytes, self.now.wall)?;
        Ok(self.pending.journal.push(batches, transaction))
    }

    pub(crate) fn last_write(&self) -> WriteId {
        self.pending.journal.last_write()
    }

    pub(crate) fn has_committed(&self, write: WriteId) -> bool {
        self.pending.journal.has_committed(write)
    }

    /// For a request. `then` runs once the write has been replayed, or with
    /// COORDINATOR_NOT_AVAILABLE if that takes too long, or with NOT_COORDINATOR. After an error
    /// the write may still commit.
    pub(crate) fn await_commit(
        &mut self,
        write: WriteId,
        then: impl FnOnce(&mut S, Result<(), ResponseError>, &mut Context<'_, S>) + Send + 'static,
    ) {
        let deadline = self.now.instant + self.commit_timeout;
        self.pending
            .journal
            .wait(write, Some(deadline), Box::new(then));
    }

    /// For the state machine's own next step, which waits however long the commit takes.
    pub(crate) fn on_commit(
        &mut self,
        write: WriteId,
        then: impl FnOnce(&mut S, &mut Context<'_, S>) + Send + 'static,
    ) {
        let then: Continuation<S, ()> = Box::new(|state, outcome, context| {
            if outcome.is_ok() {
                then(state, context);
            }
        });
        self.pending.journal.wait(write, None, then);
    }

    /// Asks the leader of a partition. `then` runs exactly once.
    pub(crate) fn call(
        &mut self,
        to: TopicPartition,
        call: Call,
        then: impl FnOnce(&mut S, Result<Answer, ResponseError>, &mut Context<'_, S>) + Send + 'static,
    ) {
        let id = self.out.call(to, call);
        self.pending.calls.insert(id, Box::new(then));
    }
}
