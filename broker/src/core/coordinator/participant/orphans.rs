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
    watched: BTreeMap<Key, WatchedTransaction>,
    calls: BTreeMap<CallId, Key>,
    sweeps: u64,
}

/// With the transaction's first offset.
type Key = (PartitionId, Offset);

struct WatchedTransaction {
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
        let (mut earlier, mut due) = (std::mem::take(&mut self.watched), Vec::new());
        for (partition, log) in replicas.logs() {
            for transaction in log
                .open_transactions()
                .filter(|_| replicas.leadership(partition).is_some())
            {
                let key = (partition, transaction.first);
                let fresh = WatchedTransaction {
                    transaction,
                    due: self.sweeps + 1,
                    unanswered: 0,
                    verdict: None,
                    last_sequence: None,
                };
                let entry = earlier
                    .remove(&key)
                    .filter(|it| it.transaction == transaction)
                    .unwrap_or(fresh);
                if entry.due <= self.sweeps && entry.unanswered == 0 {
                    due.push((entry.due, key, log));
                }
                self.watched.insert(key, entry);
            }
        }
        // The longest overdue go first, so that many long transactions cannot hide an orphan.
        due.sort_unstable_by_key(|&(due, key, _)| (due, key));
        for (_, key @ (id, first), log) in due.into_iter().take(MAX_INQUIRIES_PER_SWEEP) {
            let (Some(topic), Some(entry)) = (image.topic(id.topic), self.watched.get_mut(&key))
            else {
                continue;
            };
            let producer = entry.transaction.producer;
            (entry.unanswered, entry.verdict) = (coordinators, Some(Outcome::Abort));
            entry.last_sequence = log.producer(producer.id).and_then(|it| it.last_sequence);
            entry.due = self.sweeps + 1;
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
            .retain(|_, key| self.watched.get(key).is_some_and(|it| it.unanswered > 0));
    }

    pub(crate) fn answer(
        &mut self,
        call: CallId,
        result: CallResult,
        replicas: &mut ReplicaManager,
        now: Now,
    ) {
        let Some((key, entry)) =
            (self.calls.remove(&call)).and_then(|key| Some((key, self.watched.get_mut(&key)?)))
        else {
            return;
        };
        entry.unanswered -= 1;
        match result {
            Ok(Answer::UnknownProducer) => {}
            Ok(Answer::Ended(outcome)) => entry.verdict = entry.verdict.and(Some(outcome)),
            Ok(_) => (entry.verdict, entry.due) = (None, self.sweeps + SWEEPS_WHILE_IN_PROGRESS),
            Err(_) => entry.verdict = None,
        }
        if let (0, Some(outcome)) = (entry.unanswered, entry.verdict) {
            entry.end(key.0, outcome, replicas, now);
        }
    }
}

impl WatchedTransaction {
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
