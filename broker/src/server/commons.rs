//! The little that a broker's event loops share: their wakers, and the counts behind its limits.

use std::sync::Arc;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use acklog_replication::replica::LoopId;
use crossbeam::utils::CachePadded;
use mio::Waker;

use crate::api::fetch::SessionBytes;

/// No turn is under way.
const ASLEEP: u64 = u64::MAX;

pub(super) struct Commons {
    wakers: Vec<Arc<Waker>>,
    /// When each loop's turn began, in milliseconds since `origin`.
    turns: Vec<CachePadded<AtomicU64>>,
    origin: Instant,
    halt: OnceLock<Halt>,
    /// How many bulletins the first loop has sent, or is about to.
    pub(super) bulletins: CachePadded<AtomicU64>,
    pub(super) connections: AtomicUsize,
    /// Connections that have been given a loop.
    dealt: AtomicUsize,
    /// Of `connections.max.buffered.bytes`.
    pub(super) buffered_bytes: AtomicUsize,
    /// Of `queued.max.request.bytes`.
    claimed_bytes: AtomicUsize,
    /// Connections that wait for some of that.
    pub(super) claimants: AtomicUsize,
    pub(super) session_bytes: SessionBytes,
}

/// How all the loops end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Halt {
    /// Sync and close the logs.
    Close,
    /// A loop has failed: leave the logs as a crash would.
    Abandon,
}

impl Commons {
    /// Takes a waker for each loop.
    pub(super) fn new(wakers: Vec<Arc<Waker>>) -> Self {
        let asleep = |_| CachePadded::new(AtomicU64::new(ASLEEP));
        Self {
            turns: wakers.iter().map(asleep).collect(),
            wakers,
            origin: Instant::now(),
            halt: OnceLock::new(),
            bulletins: CachePadded::default(),
            connections: AtomicUsize::new(0),
            dealt: AtomicUsize::new(0),
            buffered_bytes: AtomicUsize::new(0),
            claimed_bytes: AtomicUsize::new(0),
            claimants: AtomicUsize::new(0),
            session_bytes: SessionBytes::default(),
        }
    }

    pub(super) fn loops(&self) -> impl ExactSizeIterator<Item = LoopId> + use<> {
        (0..self.wakers.len() as u16).map(LoopId)
    }

    pub(super) fn wake(&self, id: LoopId) {
        // An eventfd fails only when its counter is full, and then it is readable anyway.
        let _ = self.wakers[usize::from(id.0)].wake();
    }

    /// The next loop in turn.
    pub(super) fn deal(&self) -> LoopId {
        LoopId((self.dealt.fetch_add(1, Relaxed) % self.wakers.len()) as u16)
    }

    /// The first call decides.
    pub(super) fn halt(&self, how: Halt) {
        self.halt.get_or_init(|| how);
        self.loops().for_each(|id| self.wake(id));
    }

    pub(super) fn halted(&self) -> Option<Halt> {
        self.halt.get().copied()
    }

    /// `None` ends the turn.
    pub(super) fn note_turn(&self, id: LoopId, began: Option<Instant>) {
        let began = began.map_or(ASLEEP, |at| (at - self.origin).as_millis() as u64);
        self.turns[usize::from(id.0)].store(began, Relaxed);
    }

    /// A loop whose present turn has lasted longer than `limit`.
    pub(super) fn stuck_loop(&self, limit: Duration, now: Instant) -> Option<LoopId> {
        let before = (now - self.origin).saturating_sub(limit).as_millis() as u64;
        (self.loops()).find(|id| self.turns[usize::from(id.0)].load(Relaxed) < before)
    }

    /// After a refusal, join the `claimants` and try once more.
    pub(super) fn claim_bytes(&self, bytes: usize, limit: usize) -> bool {
        let add = |claimed: usize| Some(claimed + bytes).filter(|&sum| sum <= limit);
        self.claimed_bytes.fetch_update(SeqCst, SeqCst, add).is_ok()
    }

    pub(super) fn release_bytes(&self, bytes: usize) {
        self.claimed_bytes.fetch_sub(bytes, SeqCst);
        if self.claimants.load(SeqCst) > 0 {
            self.loops().for_each(|id| self.wake(id));
        }
    }
}
