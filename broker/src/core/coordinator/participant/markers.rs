//! Appends the markers that coordinators send, and answers once they have committed.

use std::collections::BTreeMap;
use std::time::Duration;

use acklog_engine::batch::{self, Marker, Outcome};
use acklog_engine::{Now, Offset, ProducerState};
use acklog_replication::metadata::PartitionId;
use acklog_replication::replica::{Acks, PartitionError, Write};
use kafka_protocol::ResponseError;

use crate::core::coordinator::rpc::{Answer, Responder};
use crate::core::coordinator::runtime::Outbox;
use crate::core::ticket::{MarkerId, ReplicaManager, Ticket};

/// Long, because a marker that times out is appended again.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(8);

#[derive(Default)]
pub(crate) struct MarkerWrites {
    /// Each with the first offset of the transaction that it closed.
    waiting: BTreeMap<MarkerId, (Responder, Option<Offset>)>,
    last: MarkerId,
}

#[derive(Clone, Copy)]
pub(crate) struct MarkerWrite {
    pub(crate) partition: PartitionId,
    pub(crate) marker: Marker,
    pub(crate) has_new_epoch: bool,
    pub(crate) sync: bool,
}

impl MarkerWrites {
    /// Says whether the marker was appended.
    pub(crate) fn write(
        &mut self,
        write: MarkerWrite,
        responder: Responder,
        replicas: &mut ReplicaManager,
        out: &mut Outbox,
        now: Now,
    ) -> bool {
        self.last.0 += 1;
        match append(write, Ticket::Marker(self.last), replicas, now) {
            Ok(closed) => self
                .waiting
                .insert(self.last, (responder, closed))
                .is_none(),
            Err(error) => {
                out.answer(responder, Err(error));
                false
            }
        }
    }

    pub(crate) fn settle(
        &mut self,
        id: MarkerId,
        outcome: Result<(), PartitionError>,
        out: &mut Outbox,
    ) {
        if let Some((responder, closed)) = self.waiting.remove(&id) {
            out.answer(
                responder,
                outcome
                    .map(|()| Answer::MarkerWritten(closed))
                    .map_err(error_of),
            );
        }
    }
}

/// Returns the first offset of the transaction that the marker closes. A commit that is sent again
/// closes nothing, and gets the same answer: the coordinator may have missed the first.
pub(super) fn append(
    write: MarkerWrite,
    ticket: Ticket,
    replicas: &mut ReplicaManager,
    now: Now,
) -> Result<Option<Offset>, ResponseError> {
    let appended = replicas.on_leader(write.partition, None, |leader| {
        let known = leader.log().producer(write.marker.producer.id);
        if let Some(Err(error)) = known.map(|known| check(write, known)) {
            return Ok(Err(error));
        }
        let mut batch = write.marker.to_batch(now.wall);
        if write.sync {
            batch::request_sync(&mut batch);
        }
        leader.produce(
            &mut batch,
            Write {
                acks: Acks::All,
                deadline: now.instant + COMMIT_TIMEOUT,
                ticket,
            },
        )?;
        let open = known.and_then(|known| known.transaction);
        let repeated = known.filter(|_| write.marker.outcome == Outcome::Commit);
        let repeated = repeated.and_then(|known| known.last_commit);
        Ok(Ok(open.map(|open| open.first).or(repeated)))
    });
    appended.map_err(error_of)?
}

/// A late marker must not end a later transaction.
fn check(
    MarkerWrite {
        marker,
        has_new_epoch,
        ..
    }: MarkerWrite,
    known: ProducerState,
) -> Result<(), ResponseError> {
    let is_next_open =
        (known.transaction).is_some_and(|open| open.producer.epoch == marker.producer.epoch);
    if known.epoch > marker.producer.epoch || (has_new_epoch && is_next_open) {
        Err(ResponseError::InvalidProducerEpoch)
    } else if known.coordinator_epoch > Some(marker.coordinator_epoch) {
        Err(ResponseError::TransactionCoordinatorFenced)
    } else {
        Ok(())
    }
}

/// A coordinator retries them all. Only an operator's tool shows the difference.
fn error_of(error: PartitionError) -> ResponseError {
    match error {
        PartitionError::UnknownPartition => ResponseError::UnknownTopicOrPartition,
        PartitionError::NotEnoughReplicas { .. } => ResponseError::NotEnoughReplicas,
        PartitionError::NotEnoughReplicasAfterAppend { .. } => {
            ResponseError::NotEnoughReplicasAfterAppend
        }
        PartitionError::TimedOut => ResponseError::RequestTimedOut,
        PartitionError::Offline | PartitionError::Append(_) => ResponseError::KafkaStorageError,
        _ => ResponseError::NotLeaderOrFollower,
    }
}
