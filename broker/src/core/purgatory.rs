//! The one index of what waits on an event loop, and of what is ready to go on.
//!
//! Parking and waking cost in proportion to the waiter's own partitions, and only the logarithm of
//! how many others wait on them. A waiter may be woken without cause, so it checks for itself.

use std::collections::{BTreeSet, VecDeque};
use std::mem;
use std::time::Instant;

use acklog_replication::metadata::PartitionId;
use rustc_hash::FxHashMap;

use super::ids::ConnectionId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Waiter {
    /// One of this loop's connections.
    Connection(ConnectionId),
    /// The part of a request that runs on this loop. The connection may be on any.
    Operation(ConnectionId),
    /// A fetch session, on any loop. It is not woken, but told which partitions have changed.
    Session(ConnectionId),
}

pub(crate) struct Purgatory<Operation> {
    entries: FxHashMap<Waiter, Entry<Operation>>,
    by_partition: FxHashMap<PartitionId, BTreeSet<Waiter>>,
    for_disk: BTreeSet<Waiter>,
    /// By the bytes wanted, so that the smallest request gets the first try.
    for_memory: BTreeSet<(usize, Waiter)>,
    deadlines: BTreeSet<(Instant, Waiter)>,
    ready: VecDeque<Waiter>,
    session_changes: Vec<(ConnectionId, PartitionId)>,
}

struct Entry<Operation> {
    partitions: Vec<PartitionId>,
    deadline: Option<Instant>,
    is_ready: bool,
    operation: Option<Operation>,
}

impl<Operation> Purgatory<Operation> {
    pub(crate) fn new() -> Self {
        Self {
            entries: FxHashMap::default(),
            by_partition: FxHashMap::default(),
            for_disk: BTreeSet::new(),
            for_memory: BTreeSet::new(),
            deadlines: BTreeSet::new(),
            ready: VecDeque::new(),
            session_changes: Vec::new(),
        }
    }

    /// Until it is added, and after it is removed, calls for a waiter have no effect.
    pub(crate) fn add(&mut self, waiter: Waiter) {
        self.entries.entry(waiter).or_insert(Entry {
            partitions: Vec::new(),
            deadline: None,
            is_ready: false,
            operation: None,
        });
    }

    pub(crate) fn remove(&mut self, waiter: Waiter) {
        self.cancel_waits(waiter);
        self.entries.remove(&waiter);
    }

    /// Where the operation of a waiter is kept between its polls.
    pub(crate) fn operation(&mut self, waiter: Waiter) -> Option<&mut Option<Operation>> {
        Some(&mut self.entries.get_mut(&waiter)?.operation)
    }

    /// Wakes it at each change of these partitions, until `cancel_waits`.
    pub(crate) fn watch(&mut self, waiter: Waiter, partitions: impl Iterator<Item = PartitionId>) {
        if let Some(entry) = self.entries.get_mut(&waiter) {
            let is_new =
                |&id: &PartitionId| self.by_partition.entry(id).or_default().insert(waiter);
            entry.partitions.extend(partitions.filter(is_new));
        }
    }

    /// Wakes it once, when a job or a task has finished or the metadata has changed.
    pub(crate) fn wait_for_disk(&mut self, waiter: Waiter) {
        self.for_disk.insert(waiter);
    }

    /// Wakes it once, when some of `queued.max.request.bytes` has been released.
    pub(crate) fn wait_for_memory(&mut self, waiter: Waiter, bytes: usize) {
        self.for_memory.insert((bytes, waiter));
    }

    /// Wakes it once at that time, instead of at any earlier deadline.
    pub(crate) fn set_deadline(&mut self, waiter: Waiter, at: Option<Instant>) {
        if let Some(entry) = self.entries.get_mut(&waiter)
            && entry.deadline != at
        {
            if let Some(old) = mem::replace(&mut entry.deadline, at) {
                self.deadlines.remove(&(old, waiter));
            }
            self.deadlines.extend(at.map(|at| (at, waiter)));
        }
    }

    /// Drops its partitions and its deadline.
    pub(crate) fn cancel_waits(&mut self, waiter: Waiter) {
        self.set_deadline(waiter, None);
        let entry = self.entries.get_mut(&waiter);
        for partition in entry
            .into_iter()
            .flat_map(|it| mem::take(&mut it.partitions))
        {
            if let Some(waiters) = self.by_partition.get_mut(&partition) {
                waiters.remove(&waiter);
            }
        }
    }

    #[inline]
    pub(crate) fn wake(&mut self, waiter: Waiter) {
        Self::enqueue(&mut self.entries, &mut self.ready, waiter);
    }

    /// A read of the partition may now give another answer.
    #[inline]
    pub(crate) fn partition_changed(&mut self, partition: PartitionId) {
        for &waiter in self.by_partition.get(&partition).into_iter().flatten() {
            match waiter {
                Waiter::Session(connection) => self.session_changes.push((connection, partition)),
                _ => Self::enqueue(&mut self.entries, &mut self.ready, waiter),
            }
        }
    }

    pub(crate) fn disk_progressed(&mut self) {
        while let Some(waiter) = self.for_disk.pop_first() {
            self.wake(waiter);
        }
    }

    pub(crate) fn has_memory_waiters(&self) -> bool {
        !self.for_memory.is_empty()
    }

    pub(crate) fn memory_released(&mut self) {
        while let Some((_, waiter)) = self.for_memory.pop_first() {
            self.wake(waiter);
        }
    }

    pub(crate) fn expire(&mut self, now: Instant) {
        while let Some(&(at, waiter)) = self.deadlines.first()
            && at <= now
        {
            self.set_deadline(waiter, None);
            self.wake(waiter);
        }
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.deadlines.first().map(|&(at, _)| at)
    }

    pub(crate) fn ready_count(&self) -> usize {
        self.ready.len()
    }

    /// First woken, first served. The waiter may have been removed since.
    #[inline]
    pub(crate) fn next_ready(&mut self) -> Option<Waiter> {
        let waiter = self.ready.pop_front()?;
        if let Some(entry) = self.entries.get_mut(&waiter) {
            entry.is_ready = false;
        }
        Some(waiter)
    }

    /// What sessions must be told. The caller empties it.
    pub(crate) fn session_changes(&mut self) -> &mut Vec<(ConnectionId, PartitionId)> {
        &mut self.session_changes
    }

    /// How many pairs of a waiter and a partition are watched.
    pub(crate) fn watch_count(&self) -> usize {
        self.by_partition.values().map(BTreeSet::len).sum()
    }

    /// Drops empty sets, which are otherwise kept for reuse, and one-time waits of those who left.
    pub(crate) fn purge(&mut self) {
        self.by_partition.retain(|_, waiters| !waiters.is_empty());
        (self.for_disk).retain(|waiter| self.entries.contains_key(waiter));
        (self.for_memory).retain(|(_, waiter)| self.entries.contains_key(waiter));
    }

    #[inline]
    fn enqueue(
        entries: &mut FxHashMap<Waiter, Entry<Operation>>,
        ready: &mut VecDeque<Waiter>,
        waiter: Waiter,
    ) {
        if let Some(entry) = entries.get_mut(&waiter)
            && !mem::replace(&mut entry.is_ready, true)
        {
            ready.push_back(waiter);
        }
    }
}
