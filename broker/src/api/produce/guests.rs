//! Batches that another loop's connections have sent for this loop's partitions.

use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

use acklog_engine::Now;
use acklog_engine::batch::{Accepted, Validator};
use acklog_protocol::wire::Writer;
use acklog_replication::metadata::PartitionId;
use acklog_replication::replica::{Acks, PartitionError, Write};

use super::{Answer, ERROR_CODE_AT, Failure, ProduceError, Progress, Request, TIME_SLICE, append};
use crate::api::notes::{Note, Notes};
use crate::api::pipeline::{Pipeline, Place};
use crate::api::{ClientId, ReplicaManager, Target, Ticket};

/// One partition's batch, copied out of its request.
pub(crate) struct Append {
    slot: Slot,
    partition: PartitionId,
    records: Vec<u8>,
    deadline: Instant,
    give_up_at: Instant,
    accepted: Option<Accepted>,
}

/// The part of a reply that waits for another loop's answer.
#[derive(Clone, Copy)]
struct Slot {
    client: ClientId,
    place: Place,
    acks: Acks,
    version: i16,
    is_flexible: bool,
    /// Of the blank answer that stands there, from its error code on.
    blank_bytes: usize,
    lent_bytes: usize,
}

pub(crate) struct Appended {
    slot: Slot,
    answer: Answer,
    at: Instant,
}

/// A queue for each connection, which gets the order and the time slice that it would have here.
/// What a connection may lend bounds its queue.
#[derive(Default)]
pub(crate) struct Guests {
    queues: BTreeMap<ClientId, VecDeque<Append>>,
    validator: Validator,
    next_deadline: Option<Instant>,
}

impl Request {
    /// Copies a batch for its owner, and leaves a blank answer in the open reply.
    pub(super) fn lend(
        &self,
        (target, acks): (Target, Acks),
        records: &[u8],
        client: ClientId,
        progress: &Progress,
        pipeline: &mut Pipeline,
    ) -> Append {
        let (version, place) = (self.header.version, pipeline.place(ERROR_CODE_AT));
        let blank_from = pipeline.buffer().len() + ERROR_CODE_AT as usize;
        Answer::default().write(target.partition.index, version, &mut self.writer(pipeline));
        let lent_bytes = size_of::<Append>() + records.len();
        pipeline.lend(lent_bytes);
        Append {
            slot: Slot {
                client,
                place,
                acks,
                version,
                is_flexible: self.is_flexible,
                blank_bytes: pipeline.buffer().len() - blank_from,
                lent_bytes,
            },
            partition: target.partition,
            records: records.to_vec(),
            deadline: progress.received_at + self.timeout(acks),
            give_up_at: progress.give_up_at,
            accepted: None,
        }
    }
}

impl Guests {
    pub(crate) fn add(&mut self, append: Append) {
        let queue = self.queues.entry(append.slot.client).or_default();
        queue.push_back(append);
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.next_deadline
    }

    /// Call it in every turn, since any may have ended a wait for the disk.
    #[inline]
    pub(crate) fn serve(&mut self, node: &mut ReplicaManager, notes: &mut Notes, now: Now) {
        self.next_deadline = None;
        if self.queues.is_empty() {
            return;
        }
        self.queues.retain(|_, queue| {
            let again_at = serve_queue(queue, &mut self.validator, node, notes, now);
            self.next_deadline = self.next_deadline.into_iter().chain(again_at).min();
            again_at.is_some()
        });
    }
}

/// Says when to go on at the latest, unless the queue is empty.
fn serve_queue(
    queue: &mut VecDeque<Append>,
    validator: &mut Validator,
    node: &mut ReplicaManager,
    notes: &mut Notes,
    now: Now,
) -> Option<Instant> {
    let began = Instant::now();
    loop {
        let next = queue.front_mut()?;
        let slot = next.slot;
        let write = Write {
            acks: slot.acks,
            deadline: next.deadline,
            ticket: Ticket::Produce(slot.client, slot.place),
        };
        let (records, accepted) = (&mut next.records, &mut next.accepted);
        let answer = match node.on_leader(next.partition, None, |leader| {
            append(leader, records, write, validator, accepted, now.wall)
        }) {
            Err(PartitionError::NotYet) if now.instant < next.give_up_at => {
                return Some(next.give_up_at);
            }
            outcome => outcome.unwrap_or_else(|refusal| Failure::Refused(refusal).into()),
        };
        let at = Instant::now();
        let appended = Appended { slot, answer, at };
        notes.push((slot.client.event_loop, Note::Appended(appended)));
        queue.pop_front();
        if at - began > TIME_SLICE {
            return queue.front().map(|_| now.instant);
        }
    }
}

impl Appended {
    pub(crate) fn client(&self) -> ClientId {
        self.slot.client
    }

    /// Puts the answer in its reply. `scratch` is left empty.
    pub(crate) fn enter(
        self,
        pipeline: &mut Pipeline,
        scratch: &mut Vec<u8>,
    ) -> Result<(), ProduceError> {
        let Self { slot, answer, at } = self;
        pipeline.take_back(slot.place, slot.lent_bytes, answer.must_wait, at);
        if slot.acks == Acks::None {
            let failure = answer.failure.as_ref().map(Failure::code);
            return failure.map_or(Ok(()), |code| Err(ProduceError::Unacknowledged(code)));
        }
        answer.write(0, slot.version, &mut Writer::new(scratch, slot.is_flexible));
        let encoded = &scratch[ERROR_CODE_AT as usize..];
        pipeline.replace(slot.place, slot.blank_bytes, encoded);
        scratch.clear();
        Ok(())
    }
}
