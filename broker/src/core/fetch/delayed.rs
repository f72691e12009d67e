//! A fetch from its arrival to its reply: what it has read, and whether that is enough.
//!
//! Records are never copied on their way. Another loop sends views of its logs, and the reply is
//! sized when it is written, so readers cost the same memory on any number of loops. A fetch that
//! goes on waiting drops its views, or it would keep deleted segments on disk for as long as its
//! client likes, and asks for them again when it is due.

use std::time::{Duration, Instant};

use acklog_replication::metadata::PartitionId;
use acklog_replication::replica::LoopId;
use rustc_hash::FxHashMap;

use super::read::PartitionData;
use super::request::{FetchPartition, PartitionList};
use super::session::SessionRole;
use crate::core::ticket::ReplicaManager;

/// How long past its time a fetch waits for the disk, rather than come back empty.
const DISK_TIMEOUT: Duration = Duration::from_secs(5);
/// A partition's place in the purgatory, here or on another loop.
const WATCH_BYTES: usize = 64;

#[derive(Debug)]
pub(crate) struct DelayedFetch {
    pub(crate) list: PartitionList,
    pub(crate) role: SessionRole,
    pub(crate) deadline: Instant,
    pub(crate) min_bytes: usize,
    pub(crate) max_bytes: usize,
    /// Whether this loop's purgatory watches its partitions.
    pub(crate) is_parked: bool,
    pub(crate) remote: RemoteFetchState,
}

/// What other loops have read for a fetch.
#[derive(Debug, Default)]
pub(crate) struct RemoteFetchState {
    /// Tells these reads from late ones for an earlier fetch of the connection.
    serial: u64,
    /// The loops that still watch their partitions.
    pub(crate) watching: Vec<LoopId>,
    /// How many loops have not sent their first read.
    pub(crate) awaited: usize,
    /// By the partition's place. Empty if no other loop is involved.
    data: Vec<Option<PartitionData>>,
}

/// The present state of all the partitions that one loop owns of a fetch.
pub(crate) struct RemoteRead {
    pub(crate) from: LoopId,
    pub(crate) serial: u64,
    pub(crate) is_first: bool,
    /// It is enough for a reply, so that loop has stopped watching.
    pub(crate) is_last: bool,
    pub(crate) data: Vec<(usize, PartitionData)>,
}

/// Buffers that every fetch of a loop reuses.
#[derive(Default)]
pub(crate) struct FetchScratch {
    pub(crate) places: FxHashMap<PartitionId, usize>,
    pub(crate) data: Vec<PartitionData>,
    pub(crate) serials: u64,
}

impl DelayedFetch {
    /// Roughly what it takes while it waits, here and on other loops.
    pub(crate) fn held_bytes(&self) -> usize {
        let names = self.list.topics.iter().map(|(name, _)| name.capacity());
        let remote_bytes = size_of::<PartitionData>() + size_of::<FetchPartition>();
        names.sum::<usize>()
            + self.list.topics.capacity() * size_of::<(Vec<u8>, usize)>()
            + self.list.partitions.capacity() * (size_of::<FetchPartition>() + WATCH_BYTES)
            + self.remote.data.len() * remote_bytes
    }

    /// Adds each partition's data to `into`, up to `max_bytes` in all, and says when the reply is
    /// due if nothing changes.
    pub(crate) fn read(
        &self,
        replicas: &mut ReplicaManager,
        max_bytes: usize,
        into: &mut Vec<PartitionData>,
        now: Instant,
    ) -> Instant {
        let (max_bytes, mut bytes) = (max_bytes.min(self.max_bytes), 0);
        for (place, partition) in self.list.partitions.iter().enumerate() {
            let budget = max_bytes.saturating_sub(bytes).min(partition.max_bytes);
            let data = match self.remote.data.get(place) {
                Some(Some(remote)) => remote.limited_to(budget, bytes == 0),
                _ => PartitionData::read(partition, replicas, budget, bytes == 0),
            };
            bytes += data.size;
            into.push(data);
        }
        if into.iter().any(PartitionData::is_urgent) {
            now
        } else if bytes == 0 && into.iter().any(|data| data.waits_for_disk) {
            self.deadline + DISK_TIMEOUT
        } else if bytes >= self.min_bytes {
            now
        } else {
            self.deadline
        }
    }
}

impl RemoteFetchState {
    pub(crate) fn new(serial: u64, loops: Vec<LoopId>, partitions: usize) -> Self {
        Self {
            serial,
            awaited: loops.len(),
            watching: loops,
            data: vec![None; partitions],
        }
    }

    pub(crate) fn is_in_use(&self) -> bool {
        !self.data.is_empty()
    }

    /// Says whether the read was for this fetch.
    pub(crate) fn add(&mut self, read: RemoteRead) -> bool {
        if !self.is_in_use() || read.serial != self.serial {
            return false;
        }
        self.awaited -= usize::from(read.is_first);
        (self.watching).retain(|&id| !(read.is_last && id == read.from));
        for (place, data) in read.data {
            self.data[place] = Some(data);
        }
        true
    }

    pub(crate) fn drop_views(&mut self) {
        for data in self.data.iter_mut().flatten() {
            data.records = bytes::Bytes::new();
        }
    }
}
