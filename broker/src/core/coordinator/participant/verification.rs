//! A transaction's first batch in a partition is appended only once the coordinator has confirmed
//! that the partition is in the transaction. Otherwise no marker would ever end it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use acklog_engine::batch::Producer;
use acklog_engine::{LeaderEpoch, Offset, ProducerId, ProducerIdAndEpoch, ProducerState};
use acklog_replication::metadata::PartitionId;
use acklog_replication::planted::{self, Bug};
use kafka_protocol::ResponseError;

use crate::core::coordinator::rpc::{Call, CallId, CallResult, TopicPartition};
use crate::core::coordinator::runtime::Outbox;
use crate::core::internal_topics::{TRANSACTIONS_TOPIC, partition_for};
use crate::core::ticket::ReplicaManager;

/// From here on Produce knows TRANSACTION_ABORTABLE.
const ABORTABLE_VERSION: i16 = 11;
/// From here on it belongs to the newer protocol, and adds its partition to the transaction.
const IMPLICIT_ADD_VERSION: i16 = 12;
/// For each loop. One is kept from the question until the transaction's marker.
const MAX_VERIFICATIONS: usize = 100_000;
/// A refusal that its request has not fetched by then is not held against a later one.
const REFUSAL_LIFETIME: Duration = Duration::from_millis(250);
/// Longer than clients pause between retries.
const IDLE_LIFETIME: Duration = Duration::from_secs(60);
/// Every client retries this one, and keeps its order.
const TRY_AGAIN: ResponseError = ResponseError::NotEnoughReplicas;

#[derive(Debug)]
pub(crate) struct TransactionalBatch {
    pub(crate) partition: PartitionId,
    pub(crate) transactional_id: Arc<str>,
    pub(crate) producer: Producer,
    /// Of its Produce request.
    pub(crate) version: i16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Admission {
    /// Valid until the loop does anything else.
    Append,
    /// Ask again after the next answer from a coordinator.
    Wait,
    Refuse(ResponseError),
}

#[derive(Default)]
pub(crate) struct Verifications {
    entries: BTreeMap<Key, Verification>,
    calls: BTreeMap<CallId, Key>,
}

type Key = (PartitionId, ProducerId);

struct Verification {
    epochs: (LeaderEpoch, i16),
    /// A marker of the producer at or after this offset outdates it.
    asked_at: Offset,
    /// A later batch must not overtake one that was refused.
    lowest_sequence: i32,
    progress: Progress,
    used_at: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    Unasked,
    Asked(CallId),
    Verified,
    Refused(ResponseError, Instant),
}

/// What the log says of a batch's producer.
struct ProducerInLog {
    leader_epoch: LeaderEpoch,
    log_end: Offset,
    producer: Option<ProducerState>,
}

impl Verifications {
    /// Asks the coordinator if need be, so that a request's partitions are verified side by side.
    pub(crate) fn prepare(
        &mut self,
        batch: &TransactionalBatch,
        replicas: &mut ReplicaManager,
        out: &mut Outbox,
        now: Instant,
    ) -> Admission {
        let (key, sent) = ((batch.partition, batch.producer.id), batch.producer);
        let Some(in_log) = in_log(batch, replicas) else {
            // The append says why.
            return Admission::Append;
        };
        let open = in_log.producer.and_then(|known| known.transaction);
        if in_log
            .producer
            .is_some_and(|known| known.epoch > sent.epoch)
        {
            return Admission::Refuse(ResponseError::InvalidProducerEpoch);
        }
        if open.is_some_and(|open| open.producer.epoch == sent.epoch)
            || planted::is_on(Bug::SkipVerification)
        {
            return Admission::Append;
        }
        if self.entries.len() >= MAX_VERIFICATIONS && !self.entries.contains_key(&key) {
            return Admission::Refuse(TRY_AGAIN);
        }
        let add = batch.version >= IMPLICIT_ADD_VERSION;
        let fresh = || Verification {
            epochs: (in_log.leader_epoch, sent.epoch),
            // Under the newer protocol the transaction's marker has a higher epoch.
            asked_at: if add { Offset::MAX } else { in_log.log_end },
            lowest_sequence: sent.base_sequence,
            progress: Progress::Unasked,
            used_at: now,
        };
        let entry = self.entries.entry(key).or_insert_with(fresh);
        if entry.epochs != fresh().epochs
            || in_log.producer.and_then(|it| it.last_marker) >= Some(entry.asked_at)
        {
            *entry = fresh();
        }
        (entry.lowest_sequence, entry.used_at) =
            (entry.lowest_sequence.min(sent.base_sequence), now);
        match entry.progress {
            Progress::Asked(_) => Admission::Wait,
            Progress::Refused(error, at) if now < at + REFUSAL_LIFETIME => {
                Admission::Refuse(produce_error(error, batch.version))
            }
            // An earlier transaction has lost its marker, and must not become part of this one.
            Progress::Verified if open.is_some() => Admission::Refuse(TRY_AGAIN),
            Progress::Verified if sent.base_sequence > entry.lowest_sequence => {
                Admission::Refuse(ResponseError::OutOfOrderSequenceNumber)
            }
            Progress::Verified => Admission::Append,
            Progress::Unasked | Progress::Refused(..) => {
                let Some(call) = ask(batch, add, replicas, out) else {
                    return Admission::Refuse(TRY_AGAIN);
                };
                entry.progress = Progress::Asked(call);
                self.calls.insert(call, key);
                Admission::Wait
            }
        }
    }

    /// The same for a batch whose turn it is. A refusal is given once.
    pub(crate) fn admit(
        &mut self,
        batch: &TransactionalBatch,
        replicas: &mut ReplicaManager,
        out: &mut Outbox,
        now: Instant,
    ) -> Admission {
        let admission = self.prepare(batch, replicas, out, now);
        if let Admission::Refuse(_) = admission
            && let Some(entry) = self.entries.get_mut(&(batch.partition, batch.producer.id))
            && let Progress::Refused(..) = entry.progress
        {
            entry.progress = Progress::Unasked;
        }
        admission
    }

    /// Says whether the call was made here.
    pub(crate) fn answer(&mut self, call: CallId, result: CallResult, now: Instant) -> bool {
        let Some(key) = self.calls.remove(&call) else {
            return false;
        };
        if let Some(entry) = self
            .entries
            .get_mut(&key)
            .filter(|entry| entry.progress == Progress::Asked(call))
        {
            entry.progress = result.map_or_else(
                |error| Progress::Refused(error, now),
                |_| Progress::Verified,
            );
        }
        true
    }

    /// A marker that raised the epoch leaves what was asked under the new one.
    pub(crate) fn note_marker(
        &mut self,
        partition: PartitionId,
        producer: ProducerIdAndEpoch,
        has_new_epoch: bool,
    ) {
        let key = (partition, producer.id);
        if self
            .entries
            .get(&key)
            .is_some_and(|entry| !has_new_epoch || entry.epochs.1 < producer.epoch)
        {
            self.entries.remove(&key);
        }
    }

    pub(crate) fn sweep(&mut self, now: Instant) {
        self.entries
            .retain(|_, entry| now < entry.used_at + IDLE_LIFETIME);
    }
}

fn in_log(batch: &TransactionalBatch, replicas: &mut ReplicaManager) -> Option<ProducerInLog> {
    let (leader_epoch, _) = replicas.leadership(batch.partition)?;
    let in_log = replicas.on_leader(batch.partition, None, |leader| {
        Ok(ProducerInLog {
            leader_epoch,
            log_end: leader.end_offset(),
            producer: leader.log().producer(batch.producer.id),
        })
    });
    in_log.ok()
}

fn ask(
    batch: &TransactionalBatch,
    add: bool,
    replicas: &ReplicaManager,
    out: &mut Outbox,
) -> Option<CallId> {
    let image = replicas.image();
    let coordinator = partition_for(image, TRANSACTIONS_TOPIC, &batch.transactional_id)?;
    let call = Call::Verify {
        transactional_id: batch.transactional_id.to_string(),
        producer: batch.producer.id_and_epoch(),
        partition: TopicPartition::new(
            &image.topic(batch.partition.topic)?.name,
            batch.partition.index,
        ),
        add,
    };
    Some(out.call(TopicPartition::new(TRANSACTIONS_TOPIC, coordinator), call))
}

fn produce_error(error: ResponseError, version: i16) -> ResponseError {
    match error {
        ResponseError::ProducerFenced => ResponseError::InvalidProducerEpoch,
        ResponseError::TransactionAbortable if version < ABORTABLE_VERSION => {
            ResponseError::InvalidTxnState
        }
        ResponseError::TransactionAbortable
        | ResponseError::InvalidProducerIdMapping
        | ResponseError::InvalidRequest => error,
        _ => TRY_AGAIN,
    }
}
