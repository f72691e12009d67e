//! One transactional id, and the rules by which it changes.
//!
//! Two protocols share them. Under the older, a producer keeps its epoch from one transaction to
//! the next. Under the newer (KIP-890), every end raises it, so a late request is recognised.

use std::collections::BTreeSet;
use std::time::Duration;

use acklog_engine::batch::Outcome;
use acklog_engine::{Offset, ProducerId, ProducerIdAndEpoch, Timestamp};
use kafka_protocol::ResponseError;

use crate::core::coordinator::rpc::{Answer, TopicPartition};

/// The highest epoch that a client gets. The one above it is kept for markers.
const MAX_CLIENT_EPOCH: i16 = i16::MAX - 1;
/// What an entry costs beyond its text, roughly.
const ENTRY_BYTES: usize = 512;
const PARTITION_BYTES: usize = 48;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Transaction {
    /// In a Prepare state, as the markers carry it.
    pub(super) producer: ProducerIdAndEpoch,
    /// What the producer had before the latest change of epoch, if it may still name that.
    pub(super) previous: Option<ProducerIdAndEpoch>,
    /// The id that follows this transaction, whose markers take the last epoch.
    pub(super) next_id: Option<ProducerId>,
    /// The id whose epochs ran out last. A partition that loses one of its markers asks by it.
    pub(super) previous_id: Option<ProducerId>,
    /// Its later records may have been lost, so a producer may already hold any later epoch.
    /// Two with one epoch would end each other's transactions, so these count as used up.
    pub(super) may_have_lost_epochs: bool,
    pub(super) timeout_ms: u32,
    pub(super) state: State,
    pub(super) partitions: BTreeSet<TopicPartition>,
    pub(super) updated_at: Timestamp,
    pub(super) started_at: Timestamp,
    /// The latest end raised the epoch.
    pub(super) has_new_epoch: bool,
    /// Where the latest transaction began in each partition, if it committed. A partition that
    /// loses its marker asks.
    pub(super) committed: Vec<(TopicPartition, Offset)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Empty,
    Ongoing,
    Prepare(Outcome),
    Complete(Outcome),
}

/// What a request asks of a transactional id.
#[derive(Clone, Debug)]
pub(super) enum Command {
    Init {
        timeout_ms: u32,
        /// Set by a producer that recovers from an error, and not by a new instance.
        expected: Option<ProducerIdAndEpoch>,
    },
    Add(ProducerIdAndEpoch, Vec<TopicPartition>),
    /// Whether the partition is in the producer's transaction. It changes nothing.
    Verify(ProducerIdAndEpoch, TopicPartition),
    End {
        producer: ProducerIdAndEpoch,
        outcome: Outcome,
        raises_epoch: bool,
    },
    TimeOut,
}

/// What comes of a command. Only `Changed` and `Fenced` leave the transaction different.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    Unchanged,
    Changed,
    /// The open transaction is being aborted. Ask again when that is complete.
    Fenced,
    /// Ask again when the markers are written.
    AwaitsMarkers,
    /// Ask again with an unused producer id.
    NeedsProducerId,
}

impl State {
    pub(super) const ALL: [Self; 6] = [
        Self::Empty,
        Self::Ongoing,
        Self::Prepare(Outcome::Commit),
        Self::Prepare(Outcome::Abort),
        Self::Complete(Outcome::Commit),
        Self::Complete(Outcome::Abort),
    ];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::Ongoing => "Ongoing",
            Self::Prepare(Outcome::Commit) => "PrepareCommit",
            Self::Prepare(Outcome::Abort) => "PrepareAbort",
            Self::Complete(Outcome::Commit) => "CompleteCommit",
            Self::Complete(Outcome::Abort) => "CompleteAbort",
        }
    }
}

impl Transaction {
    pub(super) fn new(producer: ProducerIdAndEpoch, timeout_ms: u32, now: Timestamp) -> Self {
        Self {
            producer,
            previous: None,
            next_id: None,
            previous_id: None,
            may_have_lost_epochs: false,
            timeout_ms,
            state: State::Empty,
            partitions: BTreeSet::new(),
            updated_at: now,
            started_at: Timestamp::NONE,
            has_new_epoch: false,
            committed: Vec::new(),
        }
    }

    /// The id and epoch that the producer uses next.
    pub(super) fn next_producer(&self) -> ProducerIdAndEpoch {
        (self.next_id).map_or(self.producer, |id| ProducerIdAndEpoch { id, epoch: 0 })
    }

    pub(super) fn timeout(&self) -> Duration {
        Duration::from_millis(self.timeout_ms.into())
    }

    /// More than it takes in memory or as a record.
    pub(super) fn size(&self) -> usize {
        let committed = self.committed.iter().map(|(partition, _)| partition);
        ENTRY_BYTES + size_of_partitions(self.partitions.iter().chain(committed))
    }

    pub(super) fn apply(
        &mut self,
        command: &Command,
        unused_id: Option<ProducerId>,
        now: Timestamp,
    ) -> Result<Step, ResponseError> {
        let step = match *command {
            Command::Init {
                timeout_ms,
                expected,
            } => self.init(timeout_ms, expected, unused_id)?,
            Command::Add(producer, ref partitions) => self.add(producer, partitions, now)?,
            Command::Verify(producer, ref partition) => self.verify(producer, partition)?,
            Command::End {
                producer,
                outcome,
                raises_epoch: false,
            } => self.end(producer, outcome)?,
            Command::End {
                producer,
                outcome,
                raises_epoch: true,
            } => self.end_with_new_epoch(producer, outcome, unused_id)?,
            Command::TimeOut
                if self.state == State::Ongoing && now >= self.started_at + self.timeout() =>
            {
                self.prepare_with_new_epoch(Outcome::Abort, Some(self.producer), unused_id)
            }
            Command::TimeOut => Step::Unchanged,
        };
        if matches!(step, Step::Changed | Step::Fenced) {
            self.updated_at = now;
        }
        Ok(step)
    }

    /// Every marker has committed. `closed` has the first offset of each transaction they closed.
    pub(super) fn complete(
        &mut self,
        outcome: Outcome,
        closed: Vec<(TopicPartition, Offset)>,
        now: Timestamp,
    ) {
        if let Some(id) = self.next_id.take() {
            self.change_id(id);
        }
        (self.state, self.updated_at) = (State::Complete(outcome), now);
        self.partitions.clear();
        self.committed = if outcome == Outcome::Commit {
            closed
        } else {
            Vec::new()
        };
    }

    /// What became of the transaction that a partition still has open at `first`.
    pub(super) fn resolve(
        &self,
        producer: ProducerIdAndEpoch,
        partition: &TopicPartition,
        first: Offset,
    ) -> Answer {
        let is_current = self.state != State::Ongoing || producer == self.producer;
        if is_current && self.partitions.contains(partition) {
            Answer::InProgress
        } else if self
            .committed
            .iter()
            .any(|it| (&it.0, it.1) == (partition, first))
        {
            Answer::Ended(Outcome::Commit)
        } else {
            Answer::Ended(Outcome::Abort)
        }
    }

    fn init(
        &mut self,
        timeout_ms: u32,
        expected: Option<ProducerIdAndEpoch>,
        unused_id: Option<ProducerId>,
    ) -> Result<Step, ResponseError> {
        let is_retry =
            expected.is_some() && expected == self.previous && self.state != State::Ongoing;
        if !is_retry && expected.is_some_and(|expected| expected != self.next_producer()) {
            return Err(ResponseError::ProducerFenced);
        }
        match self.state {
            State::Prepare(_) => return Ok(Step::AwaitsMarkers),
            State::Ongoing => {
                return Ok(
                    match self.prepare_with_new_epoch(Outcome::Abort, expected, unused_id) {
                        Step::Changed => Step::Fenced,
                        step => step,
                    },
                );
            }
            _ if is_retry => {}
            _ if self.has_unused_epoch() => self.producer.epoch += 1,
            _ => match unused_id {
                Some(id) => {
                    self.change_id(id);
                    self.may_have_lost_epochs = false;
                }
                None => return Ok(Step::NeedsProducerId),
            },
        }
        (self.previous, self.timeout_ms) = (expected, timeout_ms);
        (self.state, self.started_at) = (State::Empty, Timestamp::NONE);
        Ok(Step::Changed)
    }

    fn add(
        &mut self,
        producer: ProducerIdAndEpoch,
        partitions: &[TopicPartition],
        now: Timestamp,
    ) -> Result<Step, ResponseError> {
        self.check(producer)?;
        match self.state {
            State::Prepare(_) => return Ok(Step::AwaitsMarkers),
            State::Ongoing if partitions.iter().all(|it| self.partitions.contains(it)) => {
                return Ok(Step::Unchanged);
            }
            State::Ongoing => {}
            State::Empty | State::Complete(_) => {
                (self.state, self.started_at) = (State::Ongoing, now)
            }
        }
        self.partitions.extend(partitions.iter().cloned());
        Ok(Step::Changed)
    }

    fn verify(
        &self,
        producer: ProducerIdAndEpoch,
        partition: &TopicPartition,
    ) -> Result<Step, ResponseError> {
        self.check(producer)?;
        match self.state {
            State::Prepare(_) => Err(ResponseError::ConcurrentTransactions),
            _ if self.partitions.contains(partition) => Ok(Step::Unchanged),
            _ => Err(ResponseError::TransactionAbortable),
        }
    }

    fn end(
        &mut self,
        producer: ProducerIdAndEpoch,
        outcome: Outcome,
    ) -> Result<Step, ResponseError> {
        self.check(producer)?;
        if self.state != State::Ongoing {
            return self.repeat(outcome);
        }
        (self.state, self.has_new_epoch) = (State::Prepare(outcome), false);
        Ok(Step::Changed)
    }

    fn end_with_new_epoch(
        &mut self,
        producer: ProducerIdAndEpoch,
        outcome: Outcome,
        unused_id: Option<ProducerId>,
    ) -> Result<Step, ResponseError> {
        if Some(producer) == self.previous
            && matches!(self.state, State::Prepare(_) | State::Complete(_))
        {
            return self.repeat(outcome);
        }
        self.check(producer)?;
        match (self.state, outcome) {
            (State::Prepare(_), _) => Ok(Step::AwaitsMarkers),
            (State::Empty | State::Complete(_), Outcome::Commit) => {
                Err(ResponseError::InvalidTxnState)
            }
            // The producer cannot know whether one of its writes began a transaction.
            _ => Ok(self.prepare_with_new_epoch(outcome, Some(producer), unused_id)),
        }
    }

    /// For an end whose reply was lost.
    fn repeat(&self, outcome: Outcome) -> Result<Step, ResponseError> {
        let is_same = [State::Prepare(outcome), State::Complete(outcome)].contains(&self.state);
        is_same
            .then_some(Step::Unchanged)
            .ok_or(ResponseError::InvalidTxnState)
    }

    fn prepare_with_new_epoch(
        &mut self,
        outcome: Outcome,
        previous: Option<ProducerIdAndEpoch>,
        unused_id: Option<ProducerId>,
    ) -> Step {
        if !self.has_unused_epoch() {
            let Some(id) = unused_id else {
                return Step::NeedsProducerId;
            };
            (self.next_id, self.may_have_lost_epochs) = (Some(id), false);
        }
        self.producer.epoch = self.producer.epoch.saturating_add(1);
        (self.state, self.previous, self.has_new_epoch) = (State::Prepare(outcome), previous, true);
        Step::Changed
    }

    fn has_unused_epoch(&self) -> bool {
        self.producer.epoch < MAX_CLIENT_EPOCH && !self.may_have_lost_epochs
    }

    fn change_id(&mut self, id: ProducerId) {
        self.previous_id = Some(self.producer.id);
        self.producer = ProducerIdAndEpoch { id, epoch: 0 };
    }

    fn check(&self, producer: ProducerIdAndEpoch) -> Result<(), ResponseError> {
        let known = [
            Some(self.producer),
            Some(self.next_producer()),
            self.previous,
        ];
        if producer == self.next_producer() {
            Ok(())
        } else if known.iter().flatten().any(|known| known.id == producer.id) {
            Err(ResponseError::ProducerFenced)
        } else {
            Err(ResponseError::InvalidProducerIdMapping)
        }
    }
}

pub(super) fn size_of_partitions<'a>(
    partitions: impl Iterator<Item = &'a TopicPartition>,
) -> usize {
    partitions.map(|it| PARTITION_BYTES + it.topic.len()).sum()
}

/// Each topic with the indexes of its partitions, which must come sorted.
pub(super) fn by_topic<'a>(
    partitions: impl Iterator<Item = &'a TopicPartition>,
) -> Vec<(&'a str, Vec<i32>)> {
    let partitions: Vec<_> = partitions.collect();
    let topics = partitions.chunk_by(|a, b| a.topic == b.topic);
    topics
        .map(|same| {
            (
                same[0].topic.as_str(),
                same.iter().map(|it| it.index).collect(),
            )
        })
        .collect()
}
