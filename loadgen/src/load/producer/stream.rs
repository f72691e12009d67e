//! One producer's records for one partition: batching, retries, sequences and outcomes.
//!
//! Only due times and keys are queued. A batch's bytes are made when it is sent, and made again
//! for a retry.

use std::collections::{VecDeque, vec_deque};
use std::ops::Range;

use acklog_protocol::batch::HEADER_BYTES;

use crate::load::actor::BrokerSlot;
use crate::load::audit::SendOutcomes;
use crate::load::failure::Failure;
use crate::load::schedule::{Backoff, Nanos, Window, nanos};
use crate::load::workload::{Behaviour, IDEMPOTENT_WINDOW, Keys, Workload};

const KEY_BYTES: usize = size_of::<u64>();

/// The workload's settings that a stream obeys.
#[derive(Clone, Copy, Debug)]
pub(super) struct Policy {
    /// The most that one record takes in a batch.
    pub record_bytes: usize,
    pub batch_records: usize,
    pub request_bytes: usize,
    /// The most records without an outcome, if the producer has a buffer.
    pub buffer_records: Option<usize>,
    pub linger: Nanos,
    pub behaviour: Behaviour,
    retries: u32,
    retry_backoff: Backoff,
    delivery_timeout: Nanos,
    idempotence: bool,
    is_transactional: bool,
}

impl Policy {
    pub fn new(workload: &Workload) -> Self {
        let varint_bytes = |number: usize| (2 * number + 1).ilog2() as usize / 7 + 1;
        let (value, batch) = (
            workload.record_bytes as usize,
            workload.batch_bytes as usize,
        );
        let key = if workload.keys == Keys::None {
            0
        } else {
            KEY_BYTES
        };
        // The attributes, the time, the key's length and the count of headers take a byte each.
        let body = 4 + varint_bytes(batch / value) + key + varint_bytes(value) + value;
        let record_bytes = varint_bytes(body) + body;
        let limit = |most: u64| (most > 0).then_some(most as usize);
        let fitting = batch.saturating_sub(HEADER_BYTES) / record_bytes;
        let buffer = [
            limit(workload.buffer_bytes).map(|bytes| (bytes / record_bytes).max(1)),
            limit(workload.buffer_records.into()),
        ];
        let buffer_records = buffer.into_iter().flatten().min();
        let batch_limits = [limit(workload.batch_records.into()), buffer_records];
        Self {
            record_bytes,
            batch_records: (batch_limits.into_iter().flatten()).fold(fitting.max(1), usize::min),
            request_bytes: workload.request_bytes as usize,
            buffer_records,
            behaviour: workload.behaviour(),
            linger: nanos(workload.linger),
            retries: workload.retries,
            retry_backoff: Backoff::new(workload.retry_backoff, workload.retry_backoff_max),
            delivery_timeout: nanos(workload.delivery_timeout),
            idempotence: workload.idempotence,
            is_transactional: workload.transaction.is_some(),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Record {
    pub due: Nanos,
    pub key: u64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Batch {
    /// The sequence of its first record, which also names the batch.
    pub first: u64,
    pub records: u32,
    pub attempts: u32,
    first_sent: Nanos,
    state: State,
    may_have_appended: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    InFlight,
    ToRetry,
    Settled,
}

/// Whether a stream has a batch to send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Readiness {
    /// One of this many records.
    Ready(usize),
    /// Not before this time, unless this many more records come.
    Waiting {
        until: Nanos,
        room: usize,
    },
    /// Not before a reply.
    Blocked,
    Empty,
}

#[derive(Debug, Default)]
pub(super) struct PartitionQueue {
    pub outcomes: SendOutcomes,
    /// Those in `batches`, and then those not sent yet.
    records: VecDeque<Record>,
    /// From the oldest that is not settled.
    batches: VecDeque<Batch>,
    in_flight: usize,
    /// Where the latest batch went.
    flying_to: Option<BrokerSlot>,
    to_retry: usize,
    /// No batch before this sequence is to be retried.
    retry_from: u64,
    not_before: Nanos,
    /// Since when records have waited without any being acknowledged.
    pub starved_since: Option<Nanos>,
    /// Whether the producer has it on a broker's list of streams with work.
    pub is_listed: bool,
    epoch: Epoch,
    /// Whether a batch of the present transaction has failed for good.
    has_given_up: bool,
}

/// An idempotent producer's epoch. A broker keeps one for each partition.
#[derive(Debug, Default)]
struct Epoch {
    number: i16,
    /// The sequence that the broker knows as zero.
    base: u64,
    /// Kafka takes any sequence from a producer that it does not know, so until one batch is
    /// acknowledged a second could overtake it.
    is_known: bool,
    /// The broker waits for a batch that will never come.
    is_broken: bool,
}

impl PartitionQueue {
    pub fn new(key_period: Option<u64>) -> Self {
        let mut queue = Self::default();
        queue.outcomes.key_period = key_period;
        queue
    }

    #[inline]
    pub fn push(&mut self, record: Record, copies: usize) {
        self.starved_since.get_or_insert(record.due);
        match copies {
            1 => self.records.push_back(record),
            _ => self.records.extend(std::iter::repeat_n(record, copies)),
        }
    }

    /// Records not sent yet.
    #[inline]
    pub fn waiting(&self) -> usize {
        self.records.len() - self.position(self.outcomes.sent)
    }

    /// Records that have no outcome yet, and those behind the first such.
    #[inline]
    pub fn buffered(&self) -> usize {
        self.records.len()
    }

    /// Whether every record that it was given has an outcome.
    pub fn is_idle(&self) -> bool {
        self.records.is_empty()
    }

    pub fn readiness(
        &self,
        leader: BrokerSlot,
        now: Nanos,
        window: &Window,
        policy: &Policy,
    ) -> Readiness {
        let (retry, waiting) = (self.next_retry(), self.waiting());
        if retry.is_none() && waiting == 0 {
            return Readiness::Empty;
        }
        let is_behind_old_leader = self.in_flight > 0 && self.flying_to != Some(leader);
        if is_behind_old_leader || policy.idempotence && self.is_held_for_order(retry, policy) {
            return Readiness::Blocked;
        }
        let skips_backoff =
            policy.behaviour.retries_at_once_on_new_leader && self.flying_to != Some(leader);
        if now < self.not_before && !skips_backoff {
            return Readiness::Waiting {
                until: self.not_before,
                room: usize::MAX,
            };
        }
        if let Some(index) = retry {
            return Readiness::Ready(self.batches[index].records as usize);
        }
        let oldest = self.records[self.records.len() - waiting];
        let until = (oldest.due + policy.linger).min(window.closes);
        match policy.batch_records.saturating_sub(waiting) {
            room if room > 0 && now < until => Readiness::Waiting { until, room },
            _ => Readiness::Ready(waiting.min(policy.batch_records)),
        }
    }

    /// Puts the batch that is [`Readiness::Ready`] in flight.
    pub fn send(&mut self, to: BrokerSlot, now: Nanos, policy: &Policy) -> Batch {
        self.in_flight += 1;
        if self.flying_to.replace(to) != Some(to) {
            self.not_before = 0;
        }
        let batch = match self.next_retry() {
            Some(index) => {
                self.to_retry -= 1;
                let batch = &mut self.batches[index];
                batch.state = State::InFlight;
                batch.attempts = batch.attempts.saturating_add(1);
                self.retry_from = batch.first;
                if !policy.idempotence {
                    self.outcomes
                        .shuffled
                        .insert(batch.first..self.outcomes.sent);
                }
                *batch
            }
            None => self.begin_batch(now, policy),
        };
        if self.epoch.is_broken {
            let (number, base) = (self.epoch.number + 1, batch.first);
            self.epoch = Epoch {
                number,
                base,
                ..Epoch::default()
            };
        }
        batch
    }

    pub fn records(&self, batch: &Batch) -> vec_deque::Iter<'_, Record> {
        let start = self.position(batch.first);
        self.records.range(start..start + batch.records as usize)
    }

    /// Times a batch's records from `now` instead of from when they were queued.
    pub fn restart_clock(&mut self, batch: &Batch, now: Nanos) {
        let start = self.position(batch.first);
        let records = self
            .records
            .range_mut(start..start + batch.records as usize);
        records.for_each(|record| record.due = now);
    }

    /// The epoch and the base sequence that an idempotent producer gives a batch.
    pub fn numbering(&self, batch: &Batch) -> (i16, i32) {
        let sequence = (batch.first - self.epoch.base) & i32::MAX as u64;
        (self.epoch.number, sequence as i32)
    }

    pub fn has_given_up(&self) -> bool {
        self.has_given_up
    }

    /// Returns the transaction's sequences. The broker counts those of the next one from zero.
    pub fn end_transaction(&mut self) -> Range<u64> {
        self.has_given_up = false;
        std::mem::replace(&mut self.epoch.base, self.outcomes.sent)..self.outcomes.sent
    }

    /// The batch in flight that begins with this sequence.
    pub fn batch(&self, first: u64) -> Batch {
        self.batches[self.index(first)]
    }

    pub fn succeed(&mut self, first: u64, now: Nanos) {
        self.in_flight -= 1;
        self.epoch.is_known = true;
        self.settle(self.index(first));
        self.starved_since = (!self.is_idle()).then_some(now);
    }

    /// Schedules a retry, or gives the batch up.
    pub fn fail(
        &mut self,
        first: u64,
        failure: Failure,
        now: Nanos,
        window: &Window,
        policy: &Policy,
    ) {
        self.in_flight -= 1;
        let index = self.index(first);
        let batch = &mut self.batches[index];
        batch.may_have_appended |= failure.may_have_appended();
        // Once the window has closed, nobody waits for a refusal to pass.
        let is_final = failure.is_refusal() && now >= window.closes;
        let mut retries = failure.is_retriable()
            && !is_final
            && batch.attempts <= policy.retries
            && now - batch.first_sent < policy.delivery_timeout;
        if failure.is_out_of_sequence() && index == 0 {
            // Under a new epoch the broker would store again a batch that it may have already.
            retries &= !batch.may_have_appended && self.epoch.number < i16::MAX;
            // Only its coordinator can give a transactional producer one.
            retries &= !policy.is_transactional;
            self.epoch.is_broken |= retries;
        }
        if !failure.is_out_of_sequence() && (retries || failure.may_have_appended()) {
            self.not_before = now + policy.retry_backoff.after(batch.attempts, now);
        }
        if retries {
            batch.state = State::ToRetry;
            self.to_retry += 1;
            self.retry_from = self.retry_from.min(first);
        } else {
            self.give_up(index, policy);
        }
    }

    pub fn give_up_retries(&mut self, policy: &Policy) {
        while let Some(index) = self.next_retry() {
            self.to_retry -= 1;
            self.retry_from = self.batches[index].first;
            self.give_up(index, policy);
        }
    }

    /// Removes the records that were never sent.
    pub fn discard_waiting(&mut self) -> vec_deque::Drain<'_, Record> {
        self.records.drain(self.position(self.outcomes.sent)..)
    }

    fn is_held_for_order(&self, retry: Option<usize>, policy: &Policy) -> bool {
        // A transaction must begin at sequence zero, so nothing can overtake its first batch.
        let must_go_alone =
            !(self.epoch.is_known || policy.is_transactional) || self.epoch.is_broken;
        let in_flight = |batch: &Batch| batch.state == State::InFlight;
        match retry {
            _ if must_go_alone => self.in_flight > 0,
            Some(index) => self.batches.range(index..).any(in_flight),
            None => self.batches.len() >= IDEMPOTENT_WINDOW as usize,
        }
    }

    fn begin_batch(&mut self, now: Nanos, policy: &Policy) -> Batch {
        let batch = Batch {
            first: self.outcomes.sent,
            records: self.waiting().min(policy.batch_records) as u32,
            attempts: 1,
            first_sent: now,
            state: State::InFlight,
            may_have_appended: false,
        };
        self.outcomes.sent += u64::from(batch.records);
        self.batches.push_back(batch);
        batch
    }

    fn give_up(&mut self, index: usize, policy: &Policy) {
        if policy.is_transactional {
            self.has_given_up = true;
            return self.settle(index);
        }
        let batch = self.batches[index];
        let fate = match batch.may_have_appended {
            true => &mut self.outcomes.unknown,
            false => &mut self.outcomes.refused,
        };
        fate.insert(batch.first..batch.first + u64::from(batch.records));
        self.settle(index);
    }

    fn settle(&mut self, index: usize) {
        self.batches[index].state = State::Settled;
        while let Some(batch) = self
            .batches
            .pop_front_if(|batch| batch.state == State::Settled)
        {
            self.records.drain(..batch.records as usize);
        }
    }

    fn next_retry(&self) -> Option<usize> {
        if self.to_retry == 0 {
            return None;
        }
        let mut candidates = self.index(self.retry_from)..self.batches.len();
        candidates.find(|&index| self.batches[index].state == State::ToRetry)
    }

    /// Of the first batch that begins at or after this sequence.
    #[inline]
    fn index(&self, sequence: u64) -> usize {
        match self.batches.front() {
            Some(front) if front.first >= sequence => 0,
            _ => self.batches.partition_point(|batch| batch.first < sequence),
        }
    }

    /// Where a sequence is in `records`.
    #[inline]
    fn position(&self, sequence: u64) -> usize {
        let front = self
            .batches
            .front()
            .map_or(self.outcomes.sent, |batch| batch.first);
        (sequence - front) as usize
    }
}
