//! Ends the transactions that no coordinator will end.
//!
//! A power cut can take a marker, or a coordinator's record of a transaction, from topics that do
//! not sync. The transaction would then stay open, and hold back every reader of committed records
//! for good. So a leader asks about each one that stays open. It knows only the producer's id, so
//! it asks all coordinators.

use std::collections::BTreeMap;

use acklog_engine::batch::{Marker, Outcome};
use acklog_engine::{Now, Offset, OpenTransaction};
use acklog_replication::metadata::PartitionId;
use acklog_replication::planted::{self, Bug};

use super::markers::{MarkerWrite, append};
use crate::core::coordinator::rpc::{Answer, Call, CallId, CallResult, TopicPartition};
use crate::core::coordinator::runtime::Outbox;
use crate::core::internal_topics::TRANSACTIONS_TOPIC;
use crate::core::ticket::{ReplicaManager, Ticket};

/// Sweeps until the leader asks again about a transaction that is in progress.
const SWEEPS_WHILE_IN_PROGRESS: u64 = 3;
/// Each one costs every coordinator a write.
const MAX_INQUIRIES_PER_SWEEP: usize = 256;

#[derive(Default)]
pub(crate) struct Orphans {
    suspects: BTreeMap<Key, Suspect>,
    calls: BTreeMap<CallId, Key>,
    sweeps: u64,
}

/// With the transaction's first offset.
type Key = (PartitionId, Offset);

struct Suspect {
    transaction: OpenTransaction,
    /// The number of the sweep that is to ask about it.
    due: u64,
    unanswered: usize,
    /// What the answers so far add up to. `None` leaves the transaction open.
    verdict: Option<Outcome>,
    /// The producer's last sequence when the coordinators were asked.
    last_sequence: Option<i32>,
}

impl Orphans {
    /// Asks about the transactions that were open at the sweep before too.
    pub(crate) fn sweep(&mut self, replicas: &ReplicaManager, out: &mut Outbox) {
        if planted::is_on(Bug::SkipVerification) {
            return;
        }
        let image = replicas.image();
        let coordinators =
            (image.topic_named(TRANSACTIONS_TOPIC)).map_or(0, |topic| topic.partitions.len());
        self.sweeps += 1;
        let (mut earlier, mut due) = (std::mem::take(&mut self.suspects), Vec::new());
        for (partition, log) in replicas.logs() {
            for transaction in log
                .open_transactions()
                .filter(|_| replicas.leadership(partition).is_some())
            {
                let key = (partition, transaction.first);
                let fresh = Suspect {
                    transaction,
                    due: self.sweeps + 1,
                    unanswered: 0,
                    verdict: None,
                    last_sequence: None,
                };
                let suspect = earlier
                    .remove(&key)
                    .filter(|it| it.transaction == transaction)
                    .unwrap_or(fresh);
                if suspect.due <= self.sweeps && suspect.unanswered == 0 {
                    due.push((suspect.due, key, log));
                }
                self.suspects.insert(key, suspect);
            }
        }
        // The longest overdue go first, so that many long transactions cannot hide an orphan.
        due.sort_unstable_by_key(|&(due, key, _)| (due, key));
        for (_, key @ (id, first), log) in due.into_iter().take(MAX_INQUIRIES_PER_SWEEP) {
            let (Some(topic), Some(suspect)) = (image.topic(id.topic), self.suspects.get_mut(&key))
            else {
                continue;
            };
            let producer = suspect.transaction.producer;
            (suspect.unanswered, suspect.verdict) = (coordinators, Some(Outcome::Abort));
            suspect.last_sequence = log.producer(producer.id).and_then(|it| it.last_sequence);
            suspect.due = self.sweeps + 1;
            for index in 0..coordinators as i32 {
                let call = Call::Resolve {
                    producer,
                    partition: TopicPartition::new(&topic.name, id.index),
                    first,
                };
                let coordinator = TopicPartition::new(TRANSACTIONS_TOPIC, index);
                self.calls.insert(out.call(coordinator, call), key);
            }
        }
        // Late answers must not count for a later inquiry.
        self.calls
            .retain(|_, key| self.suspects.get(key).is_some_and(|it| it.unanswered > 0));
    }

    pub(crate) fn answer(
        &mut self,
        call: CallId,
        result: CallResult,
        replicas: &mut ReplicaManager,
        now: Now,
    ) {
        let Some((key, suspect)) =
            (self.calls.remove(&call)).and_then(|key| Some((key, self.suspects.get_mut(&key)?)))
        else {
            return;
        };
        suspect.unanswered -= 1;
        match result {
            Ok(Answer::UnknownProducer) => {}
            Ok(Answer::Ended(outcome)) => suspect.verdict = suspect.verdict.and(Some(outcome)),
            Ok(_) => {
                (suspect.verdict, suspect.due) = (None, self.sweeps + SWEEPS_WHILE_IN_PROGRESS)
            }
            Err(_) => suspect.verdict = None,
        }
        if let (0, Some(outcome)) = (suspect.unanswered, suspect.verdict) {
            suspect.end(key.0, outcome, replicas, now);
        }
    }
}

impl Suspect {
    /// If the append fails, the next sweep asks again.
    fn end(
        &self,
        partition: PartitionId,
        outcome: Outcome,
        replicas: &mut ReplicaManager,
        now: Now,
    ) {
        let OpenTransaction { producer, first } = self.transaction;
        let known = replicas.on_leader(partition, None, |leader| {
            Ok(leader.log().producer(producer.id))
        });
        // A batch since the question belongs to a transaction that the answers knew nothing of.
        let is_untouched = |it: &acklog_engine::ProducerState| {
            (it.transaction, it.last_sequence) == (Some(self.transaction), self.last_sequence)
        };
        let Some(known) = known.ok().flatten().filter(is_untouched) else {
            return;
        };
        let mut marker = Marker {
            producer,
            coordinator_epoch: known.coordinator_epoch.unwrap_or_default(),
            outcome,
        };
        marker.producer.epoch = known.epoch;
        let write = MarkerWrite {
            partition,
            marker,
            has_new_epoch: false,
            sync: true,
        };
        if append(write, Ticket::Nobody, replicas, now).is_ok() {
            let topic = replicas
                .image()
                .topic(partition.topic)
                .map_or("", |topic| &topic.name);
            tracing::warn!(
                "{topic}-{}: the transaction of producer {} at offset {first} had lost its marker; wrote {outcome:?}",
                partition.index,
                producer.id,
            );
        }
    }
}
