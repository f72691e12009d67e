//! A transactional producer's state, and its requests to its coordinator.
//!
//! It speaks the protocol of Kafka 4: a write adds its partition to the transaction, and each
//! transaction has an epoch of its own. After a failure that no retry mends, it does what an
//! application does: it starts again under the same id, which aborts whatever is open.

use acklog_protocol::ProducerId;
use acklog_protocol::client::ErrorCode;
use kafka_protocol::ResponseError::{CoordinatorNotAvailable, NotCoordinator};

use crate::load::actor::{BrokerSlot, Routes};
use crate::load::failure::Failure;
use crate::load::requests::{BadReply, Header, Identity, Reply, Request};
use crate::load::schedule::{Backoff, NEVER, Nanos, nanos};
use crate::load::workload::{MAX_TRANSACTION_RECORDS, TransactionSize, Workload};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// It takes records.
    Open,
    /// The commit has been called, and waits for the records' acks.
    Flushing,
    Ending(Outcome),
    Restarting,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Committed,
    /// As the workload asks.
    Aborted,
    /// It was never committed.
    Failed,
    /// A commit was sent, and its answer never came.
    InDoubt,
}

#[derive(Debug)]
pub(super) struct Transaction {
    pub id: String,
    pub producer: ProducerId,
    pub epoch: i16,
    pub state: State,
    /// Counts this producer's transactions from zero.
    pub number: u64,
    /// When its acknowledged records were due.
    pub dues: Vec<Nanos>,
    /// When the commit was called.
    pub closed_at: Nanos,
    size: TransactionSize,
    abort_every: u64,
    records: u32,
    opened_at: Nanos,
    deadline: Nanos,
    may_have_committed: bool,

    coordinator: Option<BrokerSlot>,
    /// Whom to ask for the coordinator, in turn.
    guide: usize,
    is_in_flight: bool,
    failures: u32,
    backoff: Backoff,
    not_before: Nanos,
}

impl Transaction {
    /// `None` unless the workload has transactions.
    pub fn new(workload: &Workload, identity: &Identity) -> Option<Self> {
        Some(Self {
            id: identity.transactional_id.clone()?,
            producer: identity.producer,
            epoch: identity.epoch,
            state: State::Open,
            number: 0,
            dues: Vec::new(),
            closed_at: 0,
            size: workload.transaction?,
            abort_every: workload.abort_every.into(),
            records: 0,
            opened_at: 0,
            deadline: NEVER,
            may_have_committed: false,
            coordinator: None,
            guide: 0,
            is_in_flight: false,
            failures: 0,
            backoff: Backoff::new(workload.retry_backoff, workload.retry_backoff_max),
            not_before: 0,
        })
    }

    /// How many more records it takes.
    #[inline]
    pub fn room(&self) -> usize {
        match (self.state, self.size) {
            (State::Open, TransactionSize::Records(most)) => (most - self.records) as usize,
            (State::Open, _) => (MAX_TRANSACTION_RECORDS - self.records) as usize,
            _ => 0,
        }
    }

    #[inline]
    pub fn add(&mut self, due: Nanos, records: usize) {
        if let (0, TransactionSize::Time(time)) = (self.records, self.size) {
            self.deadline = due.max(self.opened_at) + nanos(time);
        }
        self.records += records as u32;
    }

    /// Whether the coordinator has nothing of this producer's to decide.
    pub fn is_idle(&self) -> bool {
        self.state == State::Open && self.records == 0
    }

    /// Calls the commit if the transaction is full, or old enough, or the run's last.
    pub fn close_if_due(&mut self, now: Nanos, is_last: bool) {
        let is_due = is_last || self.room() == 0 || now >= self.deadline;
        if self.state == State::Open && self.records > 0 && is_due {
            (self.state, self.closed_at, self.deadline) = (State::Flushing, now, NEVER);
        }
    }

    /// Every record of the transaction has been acknowledged.
    pub fn end(&mut self) {
        self.state = State::Ending(match (self.number + 1).checked_rem(self.abort_every) {
            Some(0) => Outcome::Aborted,
            _ => Outcome::Committed,
        });
    }

    pub fn open(&mut self, now: Nanos) {
        (self.state, self.records, self.opened_at) = (State::Open, 0, now);
    }

    /// Gives the transaction up, and says what is known of it.
    pub fn abandon(&mut self) -> Outcome {
        self.state = State::Restarting;
        match std::mem::take(&mut self.may_have_committed) {
            true => Outcome::InDoubt,
            false => Outcome::Failed,
        }
    }

    /// When it has something to do, if no reply comes before.
    pub fn next_action(&self, now: Nanos) -> Nanos {
        match self.not_before {
            time if time > now => time.min(self.deadline),
            _ => self.deadline,
        }
    }

    /// The broker for which it has a request now.
    pub fn addressee(&self, now: Nanos, routes: &Routes) -> Option<BrokerSlot> {
        let has_business = matches!(self.state, State::Ending(_) | State::Restarting);
        if self.is_in_flight || now < self.not_before {
            return None;
        }
        match self.coordinator {
            Some(coordinator) => has_business.then_some(coordinator),
            None => self.guide.checked_rem(routes.brokers.len()).map(BrokerSlot),
        }
    }

    pub fn write_request(&mut self, out: &mut Vec<u8>, header: Header<'_>) {
        self.is_in_flight = true;
        match (self.coordinator, self.state) {
            (None, _) => Request::find_coordinator(out, header, &self.id),
            (_, State::Ending(outcome)) => {
                let commits = outcome == Outcome::Committed;
                self.may_have_committed |= commits;
                Request::end_transaction(out, header, &self.id, self.producer, self.epoch, commits);
            }
            _ => Request::init_producer(out, header, &self.id, self.size.timeout_ms()),
        }
    }

    /// Returns the transaction's outcome, if this reply settles it.
    pub fn receive(
        &mut self,
        reply: Reply<'_>,
        now: Nanos,
        routes: &Routes,
    ) -> Result<Option<Outcome>, BadReply> {
        if self.coordinator.is_none() {
            self.coordinator = reply.coordinator()?.and_then(|id| routes.slot_of(id));
            match self.coordinator {
                Some(_) => self.is_in_flight = false,
                None => self.look_elsewhere(now),
            }
            return Ok(None);
        }
        let answer = reply.producer()?;
        self.is_in_flight = false;
        let ending = match self.state {
            State::Ending(outcome) => Some(outcome),
            _ => None,
        };
        Ok(match answer {
            Ok((producer, epoch)) => {
                (self.producer, self.epoch) = (producer, epoch);
                (self.failures, self.may_have_committed) = (0, false);
                self.open(now);
                ending
            }
            Err(code) => self.handle_error(code, now, ending.is_some()),
        })
    }

    pub fn is_lost(&self) -> bool {
        self.coordinator.is_none()
    }

    /// The broker that was asked, or was to be, is out of reach.
    pub fn look_elsewhere(&mut self, now: Nanos) {
        (self.coordinator, self.is_in_flight) = (None, false);
        self.guide += 1;
        self.back_off(now);
    }

    fn handle_error(&mut self, code: ErrorCode, now: Nanos, is_ending: bool) -> Option<Outcome> {
        match code.kind() {
            Some(NotCoordinator | CoordinatorNotAvailable) => self.look_elsewhere(now),
            _ => self.back_off(now),
        }
        (is_ending && !Failure::Broker(code).may_pass()).then(|| self.abandon())
    }

    fn back_off(&mut self, now: Nanos) {
        self.failures = self.failures.saturating_add(1);
        self.not_before = now + self.backoff.after(self.failures, now);
    }
}
