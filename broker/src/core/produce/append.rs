//! Validates one partition's batch and appends it, on the loop that owns the partition.

use std::time::Instant;

use acklog_engine::batch::{Accepted, Validator};
use acklog_engine::{AppendError, Now, SequenceError, Timestamp};
use acklog_replication::metadata::PartitionId;
use acklog_replication::replica::{Acks, LeaderPartition, PartitionError, Write};
use kafka_protocol::ResponseError as Code;

use super::holds::{Hold, SequenceHolds};
use super::response::{PartitionResponse, ProduceError};
use crate::core::error_codes;
use crate::core::ticket::{ProduceTicket, ReplicaManager, Ticket};

/// About 30 MB on each loop, and as many producers and partitions as fail over at one time.
const MAX_HOLDS: usize = 1 << 18;

pub(crate) struct Appender {
    validator: Validator,
    /// By the connection's serial, which stays the same when it moves.
    holds: SequenceHolds<(u32, PartitionId)>,
}

/// What is to be done with one batch.
#[derive(Clone, Copy)]
pub(crate) struct Append {
    pub(crate) ticket: ProduceTicket,
    pub(crate) acks: Acks,
    /// For room in the log.
    pub(crate) append_deadline: Instant,
    pub(crate) ack_deadline: Instant,
    /// Of an earlier batch, which came before the broker knew the partition.
    pub(crate) earlier_hold: Option<Hold>,
}

impl Appender {
    pub(crate) fn new() -> Self {
        Self {
            validator: Validator::default(),
            holds: SequenceHolds::new(MAX_HOLDS),
        }
    }

    /// `None` while the log has no room: try again after the next job or task, and at the deadline.
    /// `accepted` carries the validation from one try to the next.
    #[inline]
    pub(crate) fn append(
        &mut self,
        append: &Append,
        records: &mut [u8],
        accepted: &mut Option<Accepted>,
        replicas: &mut ReplicaManager,
        now: Now,
    ) -> Option<PartitionResponse> {
        let ticket = append.ticket;
        let place = (ticket.connection.serial, ticket.partition);
        if let Some(hold) = append.earlier_hold {
            self.holds.insert(place, hold);
        }
        let held = (ticket.producer).and_then(|it| self.holds.blocking(place, it, now.instant));
        let outcome = replicas.on_leader(ticket.partition, None, |leader| {
            // Only the log of a known producer can tell that the refused batch is there after all.
            if let (Some(code), Some(producer)) = (held, ticket.producer)
                && !leader.knows_producer(producer.id)
            {
                return Ok(ProduceError::Code(code).into());
            }
            self.append_to(leader, append, records, accepted, now.wall)
        });
        let mut response = match outcome {
            Err(PartitionError::NotYet) if now.instant < append.append_deadline => return None,
            outcome => outcome.unwrap_or_else(|error| ProduceError::Partition(error).into()),
        };
        match (&response.error, held, ticket.producer) {
            (Some(error), Some(code), _) if is_gap(error) => {
                response = ProduceError::Code(code).into();
            }
            (Some(error), ..) => self.record_failure(&ticket, error.code(), now.instant),
            (None, Some(_), Some(producer)) => drop(self.holds.take(place, producer.id)),
            (None, ..) => {}
        }
        Some(response)
    }

    /// For a batch that was refused, or failed after its append and so may be truncated.
    pub(crate) fn record_failure(&mut self, ticket: &ProduceTicket, code: Code, now: Instant) {
        if let Some(producer) = ticket.producer {
            let place = (ticket.connection.serial, ticket.partition);
            self.holds.record(place, producer, code, now);
        }
    }

    pub(crate) fn expire_holds(&mut self, now: Instant) {
        self.holds.expire(now);
    }

    /// `Err` is a refusal that came before the log was looked at, or one to try again after.
    #[inline]
    fn append_to(
        &mut self,
        leader: &mut LeaderPartition<'_, Ticket>,
        append: &Append,
        records: &mut [u8],
        accepted: &mut Option<Accepted>,
        now: Timestamp,
    ) -> Result<PartitionResponse, PartitionError> {
        leader.admit(append.acks)?;
        let log_start = Some(leader.start_offset());
        let validate = || self.validator.accept(records, leader.rules(), now);
        let checked = accepted.map_or_else(validate, Ok).and_then(|checked| {
            *accepted = Some(checked);
            let convert = |codec| self.validator.recompress(records, codec, leader.rules());
            Ok((checked, leader.codec().map_or(Ok(None), convert)?))
        });
        let (accepted, mut converted) = match checked {
            Ok(checked) => checked,
            Err(error) => {
                let code = error_codes::of_batch(&error);
                // Kafka finds these two before it looks at the log.
                let is_early = matches!(code, Code::CorruptMessage | Code::MessageTooLarge);
                return Ok(PartitionResponse {
                    log_start: log_start.filter(|_| !is_early),
                    ..ProduceError::Batch(error).into()
                });
            }
        };
        let write = Write {
            acks: append.acks,
            deadline: append.ack_deadline,
            ticket: Ticket::Produce(append.ticket),
        };
        let batch = converted
            .as_deref_mut()
            .unwrap_or(&mut records[..accepted.size]);
        match leader.produce(batch, write) {
            Ok(produced) => Ok(PartitionResponse {
                error: None,
                base_offset: Some(produced.appended.first),
                log_append_time: produced.appended.duplicate.or(accepted.log_append_time),
                log_start,
                must_wait: produced.must_wait,
            }),
            // Clients tell from the log start whether retention explains a sequence error.
            Err(PartitionError::Append(error)) if matches!(*error, AppendError::Sequence(_)) => {
                Ok(PartitionResponse {
                    log_start,
                    ..ProduceError::Partition(PartitionError::Append(error)).into()
                })
            }
            Err(error) => Err(error),
        }
    }
}

fn is_gap(error: &ProduceError) -> bool {
    let ProduceError::Partition(PartitionError::Append(error)) = error else {
        return false;
    };
    matches!(
        **error,
        AppendError::Sequence(SequenceError::OutOfOrder { .. })
    )
}
