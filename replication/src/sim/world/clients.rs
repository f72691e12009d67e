//! Producers that pipeline and retry as Kafka's do, and readers.

use std::collections::VecDeque;
use std::time::Duration;

use acklog_engine::batch::{self, BatchBuilder, Batches, Codec};
use acklog_engine::{AppendError, LeaderEpoch, Offset, ProducerId, Timestamp};

use super::agenda::{Event, Time, micros};
use super::machine::Input;
use super::net::{Holder, Packet, Port, Socket};
use super::{CLIENTS, Host, World, host_of};
use crate::metadata::PartitionId;
use crate::replica::{Acks, PartitionError, ReplicaManager};
use crate::sim::history::{Attempt, Batch, RecordId, Sighting};

/// `max.in.flight.requests.per.connection`.
const WINDOW: usize = 5;
const REQUEST_TIMEOUT: Time = 2_000_000;
const READ_INTERVAL: Time = 400_000;
const READ_BYTES: usize = 4 << 10;

#[derive(Clone, Copy, Debug)]
pub struct ProducerPlan {
    pub partition: PartitionId,
    pub acks: Acks,
    pub is_idempotent: bool,
    /// The mean time between bursts, and so between retries.
    pub interval: Duration,
}

pub struct Producer {
    plan: ProducerPlan,
    pub is_stopped: bool,
    identity: Option<batch::Producer>,
    /// Oldest first.
    pub unanswered: VecDeque<Pending>,
    socket: Option<Socket>,
    waiting_since: Time,
    acknowledged_in: Option<LeaderEpoch>,
}

pub struct Pending {
    batch: Batch,
    /// The attempt on the present connection, and whether its answer has come.
    sent: Option<(usize, bool)>,
}

pub struct Reader {
    partition: PartitionId,
    next: Offset,
}

impl World {
    pub fn add_producer(&mut self, plan: ProducerPlan) {
        self.agenda.after(0, Event::Producer(self.producers.len()));
        self.producers.push(Producer {
            plan,
            is_stopped: false,
            identity: None,
            unanswered: VecDeque::new(),
            socket: None,
            waiting_since: 0,
            acknowledged_in: None,
        });
    }

    /// It asks any broker that believes that it leads, and now and then starts over.
    pub fn add_reader(&mut self, partition: PartitionId) {
        self.agenda.after(0, Event::Reader(self.readers.len()));
        let next = Offset(0);
        self.readers.push(Reader { partition, next });
    }

    /// Makes every client act now, so that the next fault meets work in flight.
    pub fn stir(&mut self) {
        (0..self.producers.len()).for_each(|index| self.produce(index));
        (0..self.readers.len()).for_each(|index| self.fetch(index));
    }

    /// Makes a batch of new records. An idempotent producer's sequence moves past them.
    pub fn batch(
        &mut self,
        partition: PartitionId,
        records: RecordId,
        identity: Option<&mut batch::Producer>,
    ) -> Batch {
        let first = self.history.authors.len() as RecordId;
        let producer = identity.as_deref().copied();
        if let Some(identity) = identity {
            identity.base_sequence += records as i32;
        }
        let authors = (0..records).map(|_| producer.map(|producer| producer.id));
        self.history.authors.extend(authors);
        Batch {
            partition,
            records: first..first + records,
            producer,
        }
    }

    /// Hands a batch straight to a broker, once. Returns the attempt's number.
    pub fn offer(&mut self, host: Host, batch: &Batch, acks: Acks) -> usize {
        let attempt = self.attempt(batch.clone(), acks);
        self.post(host, Input::Produce(attempt));
        attempt
    }

    /// InitProducerId.
    pub fn new_identity(&mut self, host: Host) -> Option<batch::Producer> {
        let id: ProducerId = self.call(host, |node, _| node.membership().next_producer_id())??;
        self.history.producer_ids.push(id);
        Some(batch::Producer {
            id,
            epoch: 0,
            base_sequence: 0,
        })
    }

    pub(super) fn tick_producer(&mut self, index: usize) {
        self.produce(index);
        let producer = &self.producers[index];
        if !(producer.is_stopped && producer.unanswered.is_empty()) {
            let pause = self.random.u64(..2 * micros(producer.plan.interval));
            self.agenda.after(pause, Event::Producer(index));
        }
    }

    pub(super) fn tell_producer(&mut self, index: usize, packet: Packet) {
        let producer = &mut self.producers[index];
        match packet {
            Packet::Answer(attempt) => {
                let mut sent = producer.unanswered.iter_mut().flat_map(|p| &mut p.sent);
                if let Some((_, is_answered)) = sent.find(|(number, _)| *number == attempt) {
                    *is_answered = true;
                }
            }
            Packet::Connected => return,
            _ => return self.disconnect(index),
        }
        while let Some(&Pending {
            sent: Some((attempt, true)),
            ..
        }) = producer.unanswered.front()
        {
            let attempt = &mut self.history.attempts[attempt];
            match &attempt.answer {
                Some(Ok(())) => {
                    producer.unanswered.pop_front();
                    producer.acknowledged_in = producer.acknowledged_in.max(attempt.epoch);
                }
                Some(Err(PartitionError::Append(error)))
                    if matches!(**error, AppendError::Sequence(_)) =>
                {
                    attempt.met_gap = attempt.epoch >= producer.acknowledged_in;
                    producer.identity = None;
                    producer.unanswered.clear();
                }
                _ => return self.disconnect(index),
            }
            producer.waiting_since = self.agenda.time;
        }
    }

    pub(super) fn tick_reader(&mut self, index: usize) {
        self.fetch(index);
        let pause = self.random.u64(..2 * READ_INTERVAL);
        self.agenda.after(pause, Event::Reader(index));
    }

    pub(super) fn read(&mut self, index: usize, node: &mut ReplicaManager<usize>) {
        let Reader { partition, next } = &mut self.readers[index];
        let Some((epoch, start)) = node.leadership(*partition) else {
            return;
        };
        if self.random.u8(..24) == 0 {
            *next = start;
        }
        match node.on_leader(*partition, None, |leader| leader.read(*next, READ_BYTES)) {
            Ok(chunk) => {
                let chronicle = self.history.partitions.entry(*partition).or_default();
                let sightings = decode(&chunk.bytes, *next).into_iter();
                let sightings = sightings.map(|(offset, entry)| Sighting {
                    epoch,
                    offset,
                    record: entry.map(|(_, record)| record),
                });
                chronicle.sightings.extend(sightings);
                *next = chunk.next;
            }
            Err(PartitionError::OutOfRange) => *next = start,
            Err(PartitionError::NotYet) => self.history.count("cold reads", 1),
            Err(_) => {}
        }
    }

    fn fetch(&mut self, index: usize) {
        let partition = self.readers[index].partition;
        let leads = |&host: &Host| {
            self.node(host)
                .is_some_and(|n| n.leadership(partition).is_some())
        };
        let leaders: Vec<Host> = self.setup.broker_hosts().filter(leads).collect();
        if let Some(host) = self.random.choice(leaders) {
            self.post(host, Input::Read(index));
        }
    }

    fn produce(&mut self, index: usize) {
        let (producer, time) = (&mut self.producers[index], self.agenda.time);
        let plan = producer.plan;
        if producer.unanswered.is_empty() {
            producer.waiting_since = time;
        } else if time > producer.waiting_since + REQUEST_TIMEOUT {
            self.disconnect(index);
        }
        let informant = self.random.usize(self.setup.broker_hosts());
        let mut identity = self.producers[index].identity;
        if plan.is_idempotent && identity.is_none() {
            identity = self.new_identity(informant);
            if identity.is_none() {
                return;
            }
        }
        let burst = if self.random.u8(..8) == 0 { WINDOW } else { 1 };
        let producer = &self.producers[index];
        let room = (WINDOW - producer.unanswered.len()) * usize::from(!producer.is_stopped);
        for _ in 0..burst.min(room) {
            let records = self.random.u32(1..=3);
            let batch = self.batch(plan.partition, records, identity.as_mut());
            let pending = Pending { batch, sent: None };
            self.producers[index].unanswered.push_back(pending);
        }
        self.producers[index].identity = identity;
        if let Some(socket) = self.connect(index, informant) {
            self.send_unsent(index, socket);
        }
    }

    /// Goes by one broker's metadata, which may be stale.
    fn connect(&mut self, index: usize, informant: Host) -> Option<Socket> {
        if self.producers[index].socket.is_none() {
            let partition = self.producers[index].plan.partition;
            let leader = self.node(informant)?.image().partition(partition)?.leader?;
            let (from, to) = (Holder::Producer(index), (host_of(leader), Port::Broker));
            let socket = self.net.dial((CLIENTS, from), to, &mut self.agenda);
            self.producers[index].socket = Some(socket);
            self.producers[index].waiting_since = self.agenda.time;
        }
        self.producers[index].socket
    }

    fn send_unsent(&mut self, index: usize, socket: Socket) {
        let acks = self.producers[index].plan.acks;
        let mut unanswered = std::mem::take(&mut self.producers[index].unanswered);
        // A log takes an unknown producer at any sequence, and no request layer here keeps a
        // refused first batch from being overtaken. So that one goes alone.
        let sequence = unanswered.front().and_then(|p| p.batch.producer);
        let is_first = sequence.is_some_and(|producer| producer.base_sequence == 0);
        let window = if is_first { 1 } else { WINDOW };
        for pending in (unanswered.iter_mut().take(window)).filter(|p| p.sent.is_none()) {
            let attempt = self.attempt(pending.batch.clone(), acks);
            pending.sent = Some((attempt, false));
            self.send(socket, Packet::Produce(attempt));
        }
        if acks != Acks::None {
            self.producers[index].unanswered = unanswered;
        } else if self.random.u8(..8) == 0 {
            // With no answers to go by, it finds a new leader only by looking again.
            self.disconnect(index);
        }
    }

    fn disconnect(&mut self, index: usize) {
        let producer = &mut self.producers[index];
        producer.unanswered.iter_mut().for_each(|p| p.sent = None);
        if let Some(socket) = producer.socket.take() {
            self.close(socket);
        }
    }

    fn attempt(&mut self, batch: Batch, acks: Acks) -> usize {
        self.history.attempts.push(Attempt {
            batch,
            acks,
            epoch: None,
            first: None,
            answer: None,
            met_gap: false,
        });
        self.history.attempts.len() - 1
    }
}

pub fn encode(batch: &Batch, time: Timestamp) -> Vec<u8> {
    let mut builder = BatchBuilder::new();
    for record in batch.records.clone() {
        builder.push(time, None, Some(&record.to_be_bytes()));
    }
    builder.finish(Codec::None, batch.producer).to_vec()
}

/// The records from `from` on. Bytes that are no sound batch end the list with a `None`.
pub fn decode(bytes: &[u8], from: Offset) -> Vec<(Offset, Option<(LeaderEpoch, RecordId)>)> {
    let (mut found, mut scratch) = (Vec::new(), Vec::new());
    let is_sound = Batches::new(bytes).all(|batch| {
        let mut read = || {
            let batch = batch.as_ref().ok()?;
            batch.verify_crc().ok()?;
            for record in batch.records(&mut scratch).ok()? {
                let record = record.ok()?;
                let id = RecordId::from_be_bytes(record.value?.try_into().ok()?);
                if record.offset >= from {
                    found.push((record.offset, Some((batch.leader_epoch(), id))));
                }
            }
            Some(())
        };
        read().is_some()
    });
    if !is_sound {
        found.push((from + found.len() as i64, None));
    }
    found
}
