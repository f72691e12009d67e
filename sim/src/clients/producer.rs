//! A producer that pipelines, and reacts to errors as librdkafka does.
//!
//! After a retriable error or a change of leader, a partition waits for its requests in flight and
//! then sends again from its oldest batch. After OUT_OF_ORDER_SEQUENCE_NUMBER, every partition
//! drains, the producer epoch rises, and all unacknowledged batches get new sequences. A broker that
//! gives that error without cause therefore gets records twice.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use acklog_engine::{LeaderEpoch, ProducerId, batch};
use acklog_replication::metadata::PartitionId;
use acklog_replication::replica::Acks;
use kafka_protocol::ResponseError::{OutOfOrderSequenceNumber, UnknownProducerId};
use kafka_protocol::messages::{InitProducerIdRequest, MetadataRequest, ProduceRequest};

use super::connection::{Connection, Disconnected, status};
use super::io::{Io, Phase};
use super::metadata::{self, Target};
use super::produce;
use crate::history::Batch;
use crate::ids::{Host, Time, micros};

/// `max.in.flight.requests.per.connection`.
const WINDOW: usize = 5;
/// `retry.backoff.ms`, at first and at most.
const BACKOFF: (Time, Time) = (20_000, 500_000);

#[derive(Clone, Copy, Debug)]
pub struct ProducerPlan {
    pub acks: Acks,
    pub is_idempotent: bool,
    /// The mean time between bursts.
    pub interval: Duration,
}

struct Producer {
    io: Io,
    random: fastrand::Rng,
    plan: ProducerPlan,
    target: Target,
    version: i16,
    queues: Vec<Queue>,
    connections: BTreeMap<Host, Connection<Sent>>,
    must_bump_epoch: bool,
    is_refreshing: bool,
    refresh_at: Time,
    backoff: Time,
}

enum Sent {
    Metadata,
    Produce(Vec<usize>),
}

/// One partition's batches that are not acknowledged yet.
struct Queue {
    id: PartitionId,
    /// The sequence of the next new batch.
    identity: Option<batch::Producer>,
    /// Oldest first.
    batches: VecDeque<(Batch, State)>,
    /// Forgotten after an error, until the next Metadata reply.
    leader: Option<Host>,
    leader_epoch: i32,
    /// Nothing is sent until nothing is in flight.
    is_draining: bool,
    acknowledged_in: Option<LeaderEpoch>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Unsent,
    InFlight(usize),
    Acknowledged,
}

/// Ends once faults have stopped and every batch is acknowledged.
pub async fn run(io: Io, target: Target, plan: ProducerPlan, mut random: fastrand::Rng) {
    let mut identity = None;
    while plan.is_idempotent && identity.is_none() {
        identity = init_producer_id(&io, random.usize(target.brokers.clone())).await;
        io.sleep(BACKOFF.0).await;
    }
    let queue = |&id| Queue {
        id,
        identity,
        batches: VecDeque::new(),
        leader: None,
        leader_epoch: -1,
        is_draining: false,
        acknowledged_in: None,
    };
    let producer = Producer {
        queues: target.partitions.iter().map(queue).collect(),
        version: [7, 9][random.usize(..2)],
        connections: BTreeMap::new(),
        must_bump_epoch: false,
        is_refreshing: false,
        refresh_at: 0,
        backoff: BACKOFF.0,
        io,
        random,
        plan,
        target,
    };
    producer.run().await;
}

async fn init_producer_id(io: &Io, host: Host) -> Option<batch::Producer> {
    let request = InitProducerIdRequest::default().with_transactional_id(None);
    let response = Connection::open(io, host).call(&request, 4).await.ok()?;
    status(response.error_code).ok()?;
    let id = ProducerId(response.producer_id.0);
    io.history().producer_ids.push(id);
    Some(batch::Producer {
        id,
        epoch: response.producer_epoch,
        base_sequence: 0,
    })
}

impl Producer {
    async fn run(mut self) {
        let (mut next_burst, mut interruptions) = (0, 0);
        loop {
            self.receive();
            let now = self.io.now();
            if next_burst <= now || interruptions != self.io.interruptions() {
                next_burst = now + 1 + self.random.u64(..2 * micros(self.plan.interval));
                interruptions = self.io.interruptions();
                if self.io.phase() == Phase::Running {
                    self.make_batches();
                } else if self.queues.iter().all(|queue| queue.batches.is_empty()) {
                    return;
                }
            }
            self.bump_epoch();
            self.send();
            let refresh_at = self.refresh_metadata();
            let timeouts = self.connections.values().filter_map(Connection::deadline);
            let deadline = timeouts.chain(refresh_at).fold(next_burst, Time::min);
            self.io.wait(deadline).await;
        }
    }

    fn make_batches(&mut self) {
        let burst = if self.random.u8(..8) == 0 { WINDOW } else { 1 };
        let chosen = self.random.usize(..self.queues.len());
        let is_spread = self.random.bool();
        for (index, queue) in self.queues.iter_mut().enumerate() {
            let room = (WINDOW - queue.batches.len()) * usize::from(is_spread || index == chosen);
            for _ in 0..burst.min(room) {
                let (records, identity) = (self.random.u32(1..=3), queue.identity.as_mut());
                let batch = self.io.history().new_batch(queue.id, records, identity);
                queue.batches.push_back((batch, State::Unsent));
            }
            // With no replies to go by, it finds a new leader only by looking again.
            if self.plan.acks == Acks::None && self.random.u8(..8) == 0 {
                queue.leader = None;
            }
        }
    }

    /// Each request has the next batch of every partition that its broker leads.
    fn send(&mut self) {
        while !self.must_bump_epoch {
            let mut requests = BTreeMap::<Host, Vec<usize>>::new();
            for queue in &mut self.queues {
                queue.is_draining &= queue.has_in_flight();
                if let (Some(host), false) = (queue.leader, queue.is_draining)
                    && let Some((batch, state)) =
                        (queue.batches.iter_mut()).find(|(_, state)| *state == State::Unsent)
                {
                    let attempt =
                        (self.io.history()).note_attempt(batch.clone(), self.plan.acks, host);
                    *state = State::InFlight(attempt);
                    requests.entry(host).or_default().push(attempt);
                    if self.plan.acks == Acks::None {
                        queue.batches.pop_front();
                    }
                }
            }
            if requests.is_empty() {
                return;
            }
            for (host, attempts) in requests {
                let (time, version) = (self.io.wall(), self.version);
                let request = produce::request(&attempts, &self.io.history(), time);
                let sent = (self.plan.acks != Acks::None).then_some(Sent::Produce(attempts));
                self.connection(host).send(&request, version, sent);
            }
        }
    }

    /// Shares a connection with Produce requests. Returns when to call again.
    fn refresh_metadata(&mut self) -> Option<Time> {
        let lacks_leader = |queue: &Queue| queue.leader.is_none() && !queue.batches.is_empty();
        if self.is_refreshing || !self.queues.iter().any(lacks_leader) {
            return None;
        }
        if self.io.now() < self.refresh_at {
            return Some(self.refresh_at);
        }
        let host = self.random.usize(self.target.brokers.clone());
        let request = self.target.metadata_request();
        (self.connection(host)).send(&request, metadata::VERSION, Some(Sent::Metadata));
        self.is_refreshing = true;
        self.refresh_at = self.io.now() + self.backoff;
        self.backoff = (2 * self.backoff).min(BACKOFF.1);
        None
    }

    fn connection(&mut self, host: Host) -> &mut Connection<Sent> {
        let open = || Connection::open(&self.io, host);
        self.connections.entry(host).or_insert_with(open)
    }

    fn receive(&mut self) {
        for (host, mut connection) in std::mem::take(&mut self.connections) {
            loop {
                match connection.try_receive() {
                    Ok(Some((Sent::Metadata, reply))) => {
                        self.is_refreshing = false;
                        let response = reply.decode::<MetadataRequest>();
                        for (index, epoch, leader) in metadata::leaders(&response) {
                            self.queues[index].note_leader(epoch, leader);
                        }
                    }
                    Ok(Some((Sent::Produce(attempts), reply))) => {
                        let response = reply.decode::<ProduceRequest>();
                        produce::note_answers(&attempts, &response, &mut self.io.history());
                        attempts
                            .into_iter()
                            .for_each(|attempt| self.settle(attempt));
                    }
                    Ok(None) => break drop(self.connections.insert(host, connection)),
                    Err(Disconnected) => break self.disconnect(connection),
                }
            }
        }
    }

    fn disconnect(&mut self, connection: Connection<Sent>) {
        for queue in &mut self.queues {
            queue.leader.take_if(|leader| *leader == connection.host);
        }
        for sent in connection.close() {
            match sent {
                Sent::Metadata => self.is_refreshing = false,
                Sent::Produce(attempts) => attempts.into_iter().for_each(|a| self.settle(a)),
            }
        }
    }

    /// Acts on an attempt's answer, or on the lack of one.
    fn settle(&mut self, number: usize) {
        let history = &mut *self.io.history();
        let attempt = &mut history.attempts[number];
        let queue = &mut self.queues[attempt.batch.partition.index as usize];
        let mut states = queue.batches.iter_mut().map(|(_, state)| state);
        let state = states.find(|state| **state == State::InFlight(number));
        let state = state.expect("a batch stays queued while it is in flight");
        if let Some(Ok(_)) = attempt.answer {
            *state = State::Acknowledged;
            queue.acknowledged_in = queue.acknowledged_in.max(attempt.epoch);
            let is_done = |(_, state): &mut (Batch, State)| *state == State::Acknowledged;
            while queue.batches.pop_front_if(is_done).is_some() {}
            self.backoff = BACKOFF.0;
            return;
        }
        *state = State::Unsent;
        (queue.leader, queue.is_draining) = (None, true);
        if let Some(Err(OutOfOrderSequenceNumber | UnknownProducerId)) = attempt.answer {
            let log = &history.partitions[&queue.id];
            let led = log
                .terms
                .iter()
                .rfind(|(_, term)| term.leader == attempt.host);
            let is_deposed = led.map(|(&epoch, _)| epoch) < queue.acknowledged_in;
            attempt.met_false_gap = log.lossy_elections.is_empty() && !is_deposed;
            self.must_bump_epoch = true;
        }
    }

    fn bump_epoch(&mut self) {
        if !self.must_bump_epoch || self.queues.iter().any(Queue::has_in_flight) {
            return;
        }
        self.must_bump_epoch = false;
        let mut history = self.io.history();
        history.count("producer epoch bumps", 1);
        let is_justified = !history.attempts.iter().any(|a| a.met_false_gap);
        for queue in &mut self.queues {
            let identity = queue
                .identity
                .as_mut()
                .expect("only sequences can have a gap");
            (identity.epoch, identity.base_sequence) = (identity.epoch + 1, 0);
            queue.batches.retain(|(_, state)| *state == State::Unsent);
            for (batch, _) in &mut queue.batches {
                batch.producer = Some(*identity);
                identity.base_sequence += batch.records.len() as i32;
                // No broker can tell that these are the records that it may have already.
                for record in batch.records.clone().filter(|_| is_justified) {
                    history.authors[record as usize] = None;
                }
            }
        }
    }
}

impl Queue {
    fn has_in_flight(&self) -> bool {
        (self.batches.iter()).any(|(_, state)| matches!(state, State::InFlight(_)))
    }

    /// Metadata that is older than what it has seen is ignored.
    fn note_leader(&mut self, epoch: i32, leader: Host) {
        if epoch >= self.leader_epoch {
            self.is_draining |= self.leader != Some(leader);
            (self.leader_epoch, self.leader) = (epoch, Some(leader));
        }
    }
}
