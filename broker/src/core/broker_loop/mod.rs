//! One event loop of a broker, without its sockets, its thread and its clock.
//!
//! A turn takes all the input that is there, lets the state machines draw the consequences, and
//! writes to each socket once. So the busier the broker, the more each system call carries.

mod clients;
mod cluster;
mod requests;
mod scrape;
mod shutdown;
mod startup;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use acklog_engine::{DataDir, DataDirError, Now};
use acklog_replication::membership::Fatal;
use acklog_replication::replica::{LoopId, ReplicaConfig, StorageError};

use super::effect::Effect;
use super::ids::ConnectionId;
use super::limits::Limits;
use super::purgatory::Waiter;
use super::state::{CONTROL_LOOP, LoopState};
use super::ticket::ReplicaManager;
use crate::settings::Settings;

/// How often idle connections and expired entries are looked for.
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// How often to look again at a loop that has stalled, or whose mailbox is full.
const RETRY_INTERVAL: Duration = Duration::from_millis(5);

/// What a broker's loops are made from.
pub struct BrokerConfig {
    pub settings: Settings,
    pub limits: Limits,
    pub replicas: ReplicaConfig,
}

/// The process must end, and must not mark its stop as clean.
#[derive(Debug, thiserror::Error)]
pub enum BrokerError {
    #[error(transparent)]
    DataDir(#[from] DataDirError),
    #[error(transparent)]
    Membership(#[from] Fatal),
}

/// Owns some of a broker's partitions and some of its connections.
///
/// Each turn: [`begin_turn`](Self::begin_turn), pass the inputs, [`turn`](Self::turn), then take
/// effects from [`poll_effect`](Self::poll_effect) until there are none. The next turn is due at
/// [`next_deadline`](Self::next_deadline), when there is input, or when the host is asked to wake
/// this loop.
pub struct BrokerLoop {
    state: LoopState,
    dir: Arc<DataDir>,
    effects: VecDeque<Effect>,
    failure: Option<BrokerError>,
    /// How many this loop has sent or applied.
    metadata_updates: u64,
    /// The count of releases when those who wait for memory were last woken.
    memory_releases: u64,
    flushing: Vec<ConnectionId>,
    next_turn: Instant,
    next_sweep: Instant,
    warnings_since_sweep: usize,
    has_joined: bool,
    is_stopping: bool,
    /// On the control loop: another loop has stalled. On any other: the control loop has.
    sees_stall: bool,
    /// Only on the control loop.
    sees_hung_disk: bool,
}

/// What a loop holds and does, for checking it against its limits.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct LoopStats {
    pub connections: usize,
    /// This loop's part of `connections.max.buffered.bytes`.
    pub buffered_bytes: usize,
    /// The part of that which is unread replies.
    pub unsent_bytes: usize,
    /// The part of it which is batches on their way to other loops.
    pub forwarded_bytes: usize,
    /// Of the fetch sessions of all loops.
    pub session_bytes: usize,
    /// Pairs of a partition and a fetch or session that waits on it.
    pub watches: usize,
    /// The requests, calls and partitions that the last turn worked on.
    pub steps: usize,
}

impl BrokerLoop {
    pub fn id(&self) -> LoopId {
        self.state.id
    }

    pub fn replicas(&self) -> &ReplicaManager {
        &self.state.replicas
    }

    pub fn stats(&self) -> LoopStats {
        let state = &self.state;
        LoopStats {
            connections: state.connections.len(),
            buffered_bytes: state.budget.bytes,
            unsent_bytes: state.budget.unsent_bytes,
            forwarded_bytes: state.budget.forwarded_bytes,
            session_bytes: state.shared.session_bytes.load(Relaxed),
            watches: state.purgatory.watch_count(),
            steps: state.steps,
        }
    }

    /// Sets the time, and takes in what other loops have sent.
    pub fn begin_turn(&mut self, now: Now) {
        let state = &mut self.state;
        (state.now, state.steps) = (now, 0);
        state.replicas.set_time(now);
        if self.has_other_loops() {
            self.state.shared.begin_turn(self.state.id, now.instant);
            self.read_mailbox();
        }
    }

    pub fn turn(&mut self) -> Result<(), BrokerError> {
        let now = self.state.now.instant;
        // Input comes before timers, so that a pause of our own is not blamed on a peer.
        let is_due = (self.state.replicas.next_deadline()).is_some_and(|at| at <= now);
        if self.has_other_loops() {
            self.check_for_stalls(is_due);
        }
        if self.state.id == CONTROL_LOOP && (is_due || self.sees_hung_disk) {
            self.check_for_hung_disk();
        }
        if is_due {
            self.state.replicas.handle_timeout();
        }
        self.drain_effects();
        if self.serves_clients() {
            self.state.purgatory.expire(now);
            self.wake_memory_waiters();
            if self.next_sweep <= now {
                self.next_sweep = now + SWEEP_INTERVAL;
                self.sweep();
            }
            self.serve_ready();
        }
        let state = &mut self.state;
        state.coordinators.advance(&mut state.replicas, state.now);
        self.drain_effects();
        self.send_to_other_loops();
        if self.serves_clients() {
            self.flush_connections();
        }
        if self.state.drain.is_some() {
            self.check_drain();
        }
        self.next_turn = self.earliest_deadline();
        if self.has_other_loops() {
            self.state.shared.end_turn(self.state.id, self.next_turn);
        }
        self.failure.take().map_or(Ok(()), Err)
    }

    #[inline]
    pub fn poll_effect(&mut self) -> Option<Effect> {
        self.effects.pop_front()
    }

    /// Never later than a second after the last turn.
    pub fn next_deadline(&self) -> Instant {
        self.next_turn
    }

    /// Starts a controlled shutdown, on the first loop. [`Effect::Stop`] follows.
    pub fn begin_shutdown(&mut self) {
        self.note_input();
        self.is_stopping = true;
        let now = self.state.now.instant;
        self.state.replicas.membership().begin_shutdown(now);
    }

    /// Closes the connections, and then **blocks** to close the logs. Finish all tasks first.
    /// `others` says whether the other loops closed all theirs whole, which the first loop must know
    /// before it marks the stop as clean. The result says the same of those and these together.
    pub fn close(self, others: impl FnOnce() -> bool) -> Result<bool, StorageError> {
        let state = self.state;
        // Clients look for the new leaders while the logs are synced.
        drop((state.connections, state.purgatory, state.router));
        state.replicas.close_with(others)
    }

    /// An input that comes between turns asks for one.
    fn note_input(&mut self) {
        self.next_turn = self.state.now.instant;
    }

    fn has_other_loops(&self) -> bool {
        self.state.shared.loops().len() > 1
    }

    /// Only the control loop can learn that the broker has been fenced. While it hangs, the others
    /// must not go on acknowledging writes as leaders.
    fn serves_clients(&self) -> bool {
        !self.sees_stall || self.state.id == CONTROL_LOOP
    }

    fn check_for_stalls(&mut self, may_heartbeat: bool) {
        let state = &mut self.state;
        let (limit, now) = (state.settings.heartbeat_interval, state.now.instant);
        let is_stalled = |id: &LoopId| state.shared.is_stalled(*id, limit, now);
        let stalled = match state.id {
            CONTROL_LOOP if !may_heartbeat && !self.sees_stall => return,
            CONTROL_LOOP => state.shared.loops().skip(1).find(is_stalled),
            _ => Some(CONTROL_LOOP).filter(is_stalled),
        };
        // After a pause of the whole process, every loop is late for a moment.
        if let Some(id) = stalled.filter(|_| !self.sees_stall && !is_stalled(&state.id)) {
            let paused = match id {
                CONTROL_LOOP => "clients",
                _ => "heartbeats",
            };
            tracing::warn!("event loop {id} has been stuck for over {limit:?}; pausing {paused}");
        }
        self.sees_stall = stalled.is_some();
        if state.id == CONTROL_LOOP {
            let is_silent = self.sees_stall || self.sees_hung_disk;
            state.replicas.membership().set_silent(is_silent);
        }
    }

    /// A disk that hangs a small append stops its loop, and so the heartbeats. One that hangs the
    /// jobs of large appends must cost the broker its partitions just the same.
    fn check_for_hung_disk(&mut self) {
        let state = &mut self.state;
        let limit = state.settings.heartbeat_interval;
        let hangs = state.shared.do_writes_hang(limit, state.now.instant);
        if hangs && !self.sees_hung_disk {
            tracing::warn!("the disk has taken no write for over {limit:?}; pausing heartbeats");
        }
        self.sees_hung_disk = hangs;
        (state.replicas.membership()).set_silent(self.sees_stall || hangs);
    }

    fn wake_memory_waiters(&mut self) {
        if self.state.purgatory.has_memory_waiters() {
            let releases = self.state.shared.memory_releases.load(SeqCst);
            if std::mem::replace(&mut self.memory_releases, releases) != releases {
                self.state.purgatory.memory_released();
            }
        }
    }

    /// Those who are woken meanwhile wait for the next turn.
    fn serve_ready(&mut self) {
        let mut began = None;
        for served in 0..self.state.purgatory.ready_count() {
            if served > 0 {
                let now = self.state.host.now();
                if now - *began.get_or_insert(now) > self.state.limits.turn_time_slice {
                    break;
                }
            }
            match self.state.purgatory.next_ready() {
                Some(Waiter::Connection(id)) => self.serve_connection(id),
                Some(waiter) => self.run_operation(waiter),
                None => break,
            }
        }
    }

    fn run_operation(&mut self, waiter: Waiter) {
        let state = &mut self.state;
        let Some(mut operation) = state.purgatory.operation(waiter).and_then(Option::take) else {
            return;
        };
        if operation.try_complete(state, waiter) {
            state.purgatory.remove(waiter);
        } else if let Some(slot) = state.purgatory.operation(waiter) {
            *slot = Some(operation);
        }
    }

    fn earliest_deadline(&self) -> Instant {
        let (state, now) = (&self.state, self.state.now.instant);
        let has_work = state.purgatory.ready_count() > 0 || state.connections.has_unflushed();
        let for_clients = match self.serves_clients() {
            true if has_work || state.router.has_local_calls() => return now,
            true => state.purgatory.next_deadline(),
            false => None,
        };
        let must_retry = self.sees_stall
            || self.sees_hung_disk
            || state.router.has_unsent()
            || !state.held_session_changes.is_empty();
        let deadlines = [
            for_clients,
            self.serves_clients().then_some(self.next_sweep),
            state.replicas.next_deadline(),
            state.coordinators.next_deadline(now),
            state.drain.as_ref().map(|drain| drain.next_check),
            must_retry.then(|| now + RETRY_INTERVAL),
        ];
        let first = deadlines.into_iter().flatten().min();
        first.expect("a sweep or a retry is always due").max(now)
    }
}
