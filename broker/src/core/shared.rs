//! The counters that a broker's event loops share. Everything else belongs to one loop.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use acklog_replication::replica::LoopId;
use crossbeam::utils::CachePadded;

use super::security::quotas::QuotaAccounts;

/// A loop that has not run yet is not late.
const NEVER: u64 = u64::MAX;

#[derive(Debug)]
pub(crate) struct SharedCounters {
    /// When each loop's current turn began or its next one is due, in milliseconds since `origin`.
    turns_due: Vec<CachePadded<AtomicU64>>,
    origin: Instant,
    /// For each loop of a stopping broker, whether no producer needs it any more.
    drained: Vec<AtomicBool>,
    /// The jobs that are writing large appends, and when one last finished or the first began.
    writes: CachePadded<(AtomicUsize, AtomicU64)>,
    /// How many metadata updates the control loop has sent, or is about to.
    pub(crate) metadata_updates: CachePadded<AtomicU64>,
    pub(crate) connections: AtomicUsize,
    connection_serials: AtomicU32,
    assigned_connections: AtomicUsize,
    /// Counts against `connections.max.buffered.bytes`.
    pub(crate) buffered_bytes: AtomicUsize,
    /// Counts against `queued.max.request.bytes`.
    reserved_request_bytes: AtomicUsize,
    /// Connections that wait for some of that.
    pub(crate) memory_waiters: AtomicUsize,
    /// Rises whenever some of it is released.
    pub(crate) memory_releases: AtomicU64,
    pub(crate) session_bytes: AtomicUsize,
    /// Only of the addresses that have a limit.
    connections_by_address: Mutex<BTreeMap<IpAddr, usize>>,
    pub(crate) quota_accounts: QuotaAccounts,
}

impl SharedCounters {
    pub(crate) fn new(loops: u16, origin: Instant) -> Self {
        let never = |_| CachePadded::new(AtomicU64::new(NEVER));
        Self {
            turns_due: (0..loops).map(never).collect(),
            origin,
            drained: (0..loops).map(|_| AtomicBool::new(false)).collect(),
            writes: CachePadded::default(),
            metadata_updates: CachePadded::default(),
            connections: AtomicUsize::new(0),
            connection_serials: AtomicU32::new(0),
            assigned_connections: AtomicUsize::new(0),
            buffered_bytes: AtomicUsize::new(0),
            reserved_request_bytes: AtomicUsize::new(0),
            memory_waiters: AtomicUsize::new(0),
            memory_releases: AtomicU64::new(0),
            session_bytes: AtomicUsize::new(0),
            connections_by_address: Mutex::default(),
            quota_accounts: QuotaAccounts::default(),
        }
    }

    pub(crate) fn loops(&self) -> impl ExactSizeIterator<Item = LoopId> + use<> {
        (0..self.turns_due.len() as u16).map(LoopId)
    }

    pub(crate) fn next_connection_serial(&self) -> u32 {
        self.connection_serials.fetch_add(1, Relaxed)
    }

    /// Changes an address's count of connections, and returns it.
    pub(crate) fn count_connections_from(&self, address: IpAddr, change: isize) -> usize {
        let mut counts = self
            .connections_by_address
            .lock()
            .expect("no holder panics");
        let count = counts
            .remove(&address)
            .unwrap_or(0)
            .strict_add_signed(change);
        counts.extend((count > 0).then_some((address, count)));
        count
    }

    /// The loop for the next connection, round robin.
    pub(crate) fn assign_loop(&self) -> LoopId {
        LoopId((self.assigned_connections.fetch_add(1, Relaxed) % self.turns_due.len()) as u16)
    }

    /// A loop that was already late stays so until it has finished the turn, since only then has
    /// it caught up with what happened meanwhile.
    pub(crate) fn begin_turn(&self, id: LoopId, now: Instant) {
        let due = &self.turns_due[usize::from(id.0)];
        due.store(due.load(Relaxed).min(self.millis(now)), Relaxed);
    }

    pub(crate) fn end_turn(&self, id: LoopId, next_due: Instant) {
        self.turns_due[usize::from(id.0)].store(self.millis(next_due), Relaxed);
    }

    /// Whether a loop has been in one turn, or late for one, for longer than `limit`.
    pub(crate) fn is_stalled(&self, id: LoopId, limit: Duration, now: Instant) -> bool {
        let before = self.millis(now).saturating_sub(limit.as_millis() as u64);
        self.turns_due[usize::from(id.0)].load(Relaxed) < before
    }

    pub(crate) fn set_drained(&self, id: LoopId, is_drained: bool) {
        self.drained[usize::from(id.0)].store(is_drained, Relaxed);
    }

    pub(crate) fn is_drained(&self) -> bool {
        self.drained.iter().all(|it| it.load(Relaxed))
    }

    pub(crate) fn begin_write(&self, now: Instant) {
        let (count, progress) = &*self.writes;
        if count.load(SeqCst) == 0 {
            progress.fetch_max(self.millis(now), SeqCst);
        }
        count.fetch_add(1, SeqCst);
    }

    pub(crate) fn end_write(&self, now: Instant) {
        let (count, progress) = &*self.writes;
        progress.fetch_max(self.millis(now), SeqCst);
        count.fetch_sub(1, SeqCst);
    }

    /// Whether writes are waiting, and none has finished for longer than `limit`.
    pub(crate) fn do_writes_hang(&self, limit: Duration, now: Instant) -> bool {
        let (count, progress) = &*self.writes;
        let before = self.millis(now).saturating_sub(limit.as_millis() as u64);
        count.load(SeqCst) > 0 && progress.load(SeqCst) < before
    }

    /// After a refusal, join the `memory_waiters` and try once more.
    pub(crate) fn reserve_request_bytes(&self, bytes: usize, limit: usize) -> bool {
        let add = |reserved: usize| Some(reserved + bytes).filter(|&sum| sum <= limit);
        (self
            .reserved_request_bytes
            .fetch_update(SeqCst, SeqCst, add))
        .is_ok()
    }

    /// Says whether anybody waits for the room, on this loop or another.
    pub(crate) fn release_request_bytes(&self, bytes: usize) -> bool {
        self.reserved_request_bytes.fetch_sub(bytes, SeqCst);
        self.memory_releases.fetch_add(1, SeqCst);
        self.memory_waiters.load(SeqCst) > 0
    }

    fn millis(&self, at: Instant) -> u64 {
        (at - self.origin).as_millis() as u64
    }
}
