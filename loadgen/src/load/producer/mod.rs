//! One producer of one topic: it queues records as they fall due, and keeps each broker's window
//! of requests full.

mod commit;
mod link;
mod partitioner;
mod stream;
mod traffic;
mod transaction;

use acklog_protocol::{Offset, ProducerId};

use super::actor::{Actor, BrokerSlot, Context, Network, Routes, TIMEOUT_CHECK_INTERVAL};
use super::audit::AuditReport;
use super::failure::Failure;
use super::layout::{Layout, Topic};
use super::requests::{BadReply, Identity};
use super::schedule::{NEVER, Nanos, Schedule, nanos};
use crate::results::{Acks, Rate};
use link::BrokerLink;
use partitioner::Partitioner;
use stream::{PartitionQueue, Policy, Record};
use transaction::Transaction;

/// Records queued and not yet sent, over all producers, at 16 bytes each. Later ones stay in the
/// schedule, with their due times.
const MAX_WAITING_RECORDS: usize = 1 << 20;
/// The same for producers that run flat out and have a buffer, whose size decides their latency.
const MAX_BUFFERED_RECORDS: usize = 64 << 20;

pub(super) struct Producer {
    topic: Topic,
    /// If it is idempotent.
    id: Option<ProducerId>,
    transaction: Option<Transaction>,
    /// Since when a request about the transaction has had no connection.
    unreachable_since: Option<Nanos>,
    /// Parts of transactions that its streams keep for the audit.
    audited_parts: usize,
    acks: Acks,
    rate: Rate,
    in_flight: usize,
    request_timeout: Nanos,
    policy: Policy,
    schedule: Option<Schedule>,
    partitioner: Partitioner,

    /// By partition of the topic.
    streams: Vec<PartitionQueue>,
    stream_ids: Vec<u32>,
    /// By slot.
    links: Vec<BrokerLink>,
    /// Records in `streams` that were never sent.
    waiting: usize,
    max_waiting: usize,
    /// Records in `streams`.
    buffered: usize,
    phase: Phase,
    next_timeout_check: Nanos,
    /// When it meant to send next.
    next_action: Nanos,

    /// Of the streams that wait: the first to be ready, and the fewest records that fill a batch.
    next_ready: Nanos,
    least_room: usize,
    /// Reused for each request and each reply.
    chosen: Vec<usize>,
    answers: Vec<Option<Result<Offset, Failure>>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Sending,
    /// Nothing more is sent, and replies are awaited.
    Settling,
    Done,
}

impl Producer {
    /// The producer with this `rank` among those of all topics.
    pub fn new(layout: &Layout, rank: usize, identity: Option<&Identity>) -> Self {
        let (workload, topics, all) = (&layout.workload, layout.topics.len(), layout.producers());
        let (topic, index) = (&layout.topics[rank % topics], rank / topics);
        let (policy, partitions) = (Policy::new(workload), topic.partitions.len());
        let mut seeds = fastrand::Rng::with_seed(workload.seed ^ ((rank as u64 + 1) << 32));
        let (arrival_seed, key_seed) = (seeds.u64(..), seeds.u64(..));
        let schedule = match workload.rate {
            Rate::Fixed(rate) => Some(Schedule::new(
                rate,
                rank as u64,
                all as u64,
                workload.arrivals,
                arrival_seed,
            )),
            _ => None,
        };
        let partitioner = Partitioner::new(workload.keys, partitions, &policy, index, key_seed);
        let share = (MAX_WAITING_RECORDS / all).max(policy.batch_records);
        Self {
            topic: topic.clone(),
            id: identity.map(|identity| identity.producer),
            transaction: identity.and_then(|identity| Transaction::new(workload, identity)),
            unreachable_since: None,
            audited_parts: 0,
            acks: workload.acks,
            rate: workload.rate,
            in_flight: workload.in_flight as usize,
            request_timeout: nanos(workload.request_timeout),
            policy,
            schedule,
            streams: (partitioner.key_periods().into_iter())
                .map(PartitionQueue::new)
                .collect(),
            partitioner,
            stream_ids: topic
                .partitions
                .clone()
                .map(|p| layout.stream(p, index))
                .collect(),
            links: Vec::new(),
            waiting: 0,
            buffered: 0,
            max_waiting: match workload.rate {
                Rate::Max if policy.buffer_records.is_some() => {
                    share.max(MAX_BUFFERED_RECORDS / all)
                }
                Rate::Max => share.min(partitions * policy.batch_records),
                _ => share,
            },
            phase: Phase::Sending,
            next_timeout_check: 0,
            next_action: NEVER,
            next_ready: NEVER,
            least_room: 0,
            chosen: Vec::new(),
            answers: vec![None; partitions],
        }
    }

    fn slots(&self) -> impl Iterator<Item = BrokerSlot> + use<> {
        (0..self.links.len()).map(BrokerSlot)
    }

    /// Gives each broker a request in turn, until none can take another.
    fn pump(&mut self, network: &mut dyn Network, context: &mut Context) {
        loop {
            self.admit(context);
            (self.next_ready, self.least_room) = (NEVER, self.policy.batch_records);
            self.close_transaction(context);
            let mut has_sent = false;
            for slot in self.slots() {
                has_sent |= self.send_request(slot, network, context);
            }
            if !has_sent {
                return;
            }
        }
    }

    /// Queues the records that are due.
    fn admit(&mut self, context: &mut Context) {
        let (now, window) = (context.now, context.window);
        if self.rate == Rate::Max && now < window.closes {
            while self.room() > 0 {
                self.queue(now, self.room(), &context.routes);
            }
        } else if self.rate == Rate::Serial
            && now < window.closes
            && self.room() > 0
            && self.is_quiet()
        {
            self.queue(now, 1, &context.routes);
        }
        while self.room() > 0
            && let Some(schedule) = &mut self.schedule
        {
            let due = schedule.next_due();
            if due > now || due >= window.closes {
                break;
            }
            schedule.advance();
            context.meter.offered += u64::from(due >= window.opens);
            self.queue(due, 1, &context.routes);
        }
    }

    /// How many more records it can queue.
    #[inline]
    fn room(&self) -> usize {
        let in_buffer =
            (self.policy.buffer_records).map_or(usize::MAX, |most| most - self.buffered);
        let in_transaction = (self.transaction.as_ref()).map_or(usize::MAX, Transaction::room);
        (in_buffer.min(in_transaction)).min(self.max_waiting - self.waiting)
    }

    /// Gives a batch its outcome, which may free room in the buffer.
    #[inline]
    fn settle(&mut self, partition: usize, settle: impl FnOnce(&mut PartitionQueue, &Policy)) {
        let stream = &mut self.streams[partition];
        self.buffered -= stream.buffered();
        settle(stream, &self.policy);
        self.buffered += stream.buffered();
    }

    /// Queues from one to `most` records.
    #[inline]
    fn queue(&mut self, due: Nanos, most: usize, routes: &Routes) {
        let (partition, key, count) = self.partitioner.next(most, due, |partition| {
            routes.leaders[self.topic.partitions.start + partition].is_some()
                && self.streams[partition].waiting() < self.policy.batch_records
        });
        self.streams[partition].push(Record { due, key }, count);
        self.waiting += count;
        self.buffered += count;
        if let Some(transaction) = &mut self.transaction {
            transaction.add(due, count);
        }
        self.list(partition, routes);
    }

    /// Puts a stream on its leader's list, if it has one.
    #[inline]
    fn list(&mut self, partition: usize, routes: &Routes) {
        let stream = &mut self.streams[partition];
        if !stream.is_listed
            && let Some(BrokerSlot(leader)) =
                routes.leaders[self.topic.partitions.start + partition]
        {
            stream.is_listed = true;
            self.links[leader].listed.push_back(partition);
        }
    }

    /// Whether every record so far has its outcome.
    fn is_quiet(&self) -> bool {
        self.waiting == 0
            && !self.links.iter().any(BrokerLink::is_busy)
            && self.streams.iter().all(PartitionQueue::is_idle)
    }

    /// When the schedule next lets something be sent. A record that could only queue up needs no
    /// wake-up: it is admitted later, with the due time that it had.
    fn next_chance(&self, context: &Context) -> Nanos {
        let is_open = |link: &BrokerLink| link.is_leader && !self.is_saturated(link);
        let can_take_more = self.room() > 0 && self.links.iter().any(is_open);
        let Some(schedule) = self.schedule.as_ref().filter(|_| can_take_more) else {
            return NEVER;
        };
        let unsendable = self.partitioner.run_ahead().filter(|&(partition, _)| {
            let leader = context.routes.leaders[self.topic.partitions.start + partition];
            !leader.is_some_and(|BrokerSlot(leader)| is_open(&self.links[leader]))
        });
        let first = schedule.due_after(unsendable.map_or(0, |(_, records)| records as u64));
        if first >= context.window.closes {
            return NEVER;
        }
        let batch_is_full = schedule.due_after(self.least_room as u64 - 1);
        batch_is_full.clamp(first, first.saturating_add(self.policy.linger))
    }

    /// Whether records that fall due in the window have yet to be queued.
    fn is_behind(&self, context: &Context) -> bool {
        (self.schedule.as_ref()).is_some_and(|it| it.next_due() < context.window.closes)
    }

    /// Moves towards the end, once the window has closed.
    fn wind_down(&mut self, network: &mut dyn Network, context: &mut Context) {
        let (now, window) = (context.now, context.window);
        if self.phase == Phase::Sending {
            let is_idle = self.streams.iter().all(PartitionQueue::is_idle)
                && self.transaction.as_ref().is_none_or(Transaction::is_idle);
            if now < window.grace_ends && (self.is_behind(context) || !is_idle) {
                return;
            }
            self.phase = Phase::Settling;
            let never_queued = self.schedule.as_ref().map_or(0, |s| s.left_in(&window));
            context.meter.offered += never_queued;
            context.meter.unsent += never_queued;
            self.discard_waiting(context);
        }
        self.send_markers(network, context);
        if self.links.iter().any(BrokerLink::is_busy) {
            return;
        }
        for stream in &mut self.streams {
            stream.give_up_retries(&self.policy);
            context
                .meter
                .waited(stream.starved_since.unwrap_or(now), now, &window);
        }
        self.abandon_transaction(context);
        self.phase = Phase::Done;
    }

    fn discard_waiting(&mut self, context: &mut Context) {
        for stream in &mut self.streams {
            let discarded = stream.discard_waiting();
            if self.schedule.is_some() {
                let measured = discarded.filter(|record| record.due >= context.window.opens);
                context.meter.unsent += measured.count() as u64;
            }
        }
        self.buffered -= std::mem::take(&mut self.waiting);
    }
}

impl Actor for Producer {
    fn partitions(&self) -> Vec<usize> {
        self.topic.partitions.clone().collect()
    }

    fn reroute(&mut self, context: &mut Context) {
        let routes = &context.routes;
        let leaders = &routes.leaders[self.topic.partitions.clone()];
        self.links
            .resize_with(routes.brokers.len(), BrokerLink::default);
        for (slot, link) in self.links.iter_mut().enumerate() {
            link.listed.clear();
            link.is_leader = leaders.contains(&Some(BrokerSlot(slot)));
        }
        for partition in 0..self.streams.len() {
            self.streams[partition].is_listed = false;
            self.list(partition, routes);
        }
        self.next_timeout_check = 0;
    }

    fn receive(
        &mut self,
        from: BrokerSlot,
        frame: &[u8],
        context: &mut Context,
    ) -> Result<(), BadReply> {
        self.handle_reply(from, frame, context)
    }

    fn disconnected(&mut self, from: BrokerSlot, context: &mut Context) {
        self.fail_link(from, Failure::Disconnected, context);
    }

    fn advance(&mut self, network: &mut dyn Network, context: &mut Context) -> Nanos {
        let (now, window) = (context.now, context.window);
        if now >= self.next_action && window.contains(self.next_action) {
            context.meter.lateness.record_ns(now - self.next_action, 1);
        }
        self.next_action = NEVER;
        if now >= self.next_timeout_check {
            self.next_timeout_check = now + TIMEOUT_CHECK_INTERVAL;
            self.slots()
                .for_each(|slot| self.check_timeouts(slot, network, context));
        }
        if self.phase == Phase::Sending {
            if now >= window.closes && self.schedule.is_none() && self.waiting > 0 {
                self.discard_waiting(context);
            }
            self.pump(network, context);
            if self.rate == Rate::Serial {
                self.send_markers(network, context);
            }
            self.coordinate(network, context);
            let commit = (self.transaction.as_ref()).map_or(NEVER, |it| it.next_action(now));
            self.next_action = self.next_ready.min(self.next_chance(context)).min(commit);
        }
        if now >= window.closes {
            self.wind_down(network, context);
        }
        let turning_points = [window.closes, window.grace_ends]
            .into_iter()
            .filter(|&time| time > now);
        turning_points.fold(self.next_timeout_check.min(self.next_action), Nanos::min)
    }

    fn take_report(&mut self) -> Option<AuditReport> {
        (self.phase == Phase::Done).then(|| {
            let outcomes = self.streams.drain(..).map(|stream| stream.outcomes);
            AuditReport::Sent(self.stream_ids.drain(..).zip(outcomes).collect())
        })
    }
}
