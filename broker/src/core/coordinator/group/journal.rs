//! One partition of `__consumer_offsets`: writes in flight, the committed state, and snapshots.
//!
//! The store changes only when a write has been replicated, so nothing is read back that a
//! failover could undo. To bound the log, the whole state is written again from time to time and
//! older records are deleted.

use std::collections::VecDeque;

use acklog_engine::batch::{BatchBuilder, BatchError, Batches, Codec};
use acklog_engine::{Offset, Timestamp};

use super::effect::{AppendId, Effect, Outbox};
use super::record::{ENTRY_BYTES, Record, UnreadableRecord};
use super::store::Store;

/// Writes wait at most `offsets.commit.timeout.ms`; this bounds them while followers are slow.
const MAX_BYTES_IN_FLIGHT: usize = 16 << 20;
const SNAPSHOT_BATCH_BYTES: usize = 256 * 1024;
/// Covers a batch's header and a record's framing.
const BATCH_OVERHEAD_BYTES: usize = 128;

/// `W` is whoever waits for a write.
#[derive(Debug)]
pub(super) struct Journal<W> {
    partition: i32,
    segment_bytes: usize,
    store: Store,
    /// In log order.
    in_flight: VecDeque<Write<W>>,
    bytes_in_flight: usize,
    bytes_since_snapshot: usize,
    snapshot: Option<Snapshot>,
    /// Where the newest complete snapshot starts.
    last_snapshot: Option<Offset>,
}

#[derive(Debug)]
pub(super) struct Settled<W> {
    pub(super) waiter: Option<W>,
    pub(super) outcome: Result<(), WriteError>,
    pub(super) forgotten_group: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum WriteError {
    /// The record does not fit in a segment.
    TooLarge,
    /// The write was refused or timed out. It may be in the log all the same.
    NotReplicated,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum LoadError {
    #[error(transparent)]
    Batch(#[from] BatchError),
    #[error(transparent)]
    Record(#[from] UnreadableRecord),
}

#[derive(Debug)]
struct Write<W> {
    id: AppendId,
    record: Record,
    bytes: usize,
    waiter: Option<W>,
    replicated: Option<bool>,
}

/// A snapshot whose batches are being replicated.
#[derive(Debug)]
struct Snapshot {
    unsettled: Vec<AppendId>,
    start: Offset,
}

impl<W> Journal<W> {
    pub(super) fn new(partition: i32, segment_bytes: usize) -> Self {
        Self {
            partition,
            segment_bytes,
            store: Store::default(),
            in_flight: VecDeque::new(),
            bytes_in_flight: 0,
            bytes_since_snapshot: 0,
            snapshot: None,
            last_snapshot: None,
        }
    }

    pub(super) fn store(&self) -> &Store {
        &self.store
    }

    pub(super) fn groups_being_written(&self) -> impl Iterator<Item = &str> {
        (self.in_flight.iter()).filter_map(|write| write.record.group())
    }

    /// Applies committed batches that were read from the log.
    pub(super) fn load(&mut self, batches: &[u8]) -> Result<(), LoadError> {
        let mut scratch = Vec::new();
        for batch in Batches::new(batches) {
            let batch = batch?;
            self.bytes_since_snapshot += batch.size();
            for record in batch.records(&mut scratch)? {
                let record = Record::decode(record?.value.unwrap_or_default())?;
                if let Record::SnapshotEnd { start } = record {
                    self.last_snapshot = Some(start);
                    self.bytes_since_snapshot = 0;
                }
                self.store.apply(record);
            }
        }
        Ok(())
    }

    /// Appends a record. Its waiter comes back from [`Self::next_settled`], or at once on refusal.
    pub(super) fn write(
        &mut self,
        record: Record,
        waiter: Option<W>,
        now: Timestamp,
        out: &mut Outbox,
    ) -> Result<(), (Option<W>, WriteError)> {
        let value = record.encode();
        if value.len() + BATCH_OVERHEAD_BYTES > self.segment_bytes {
            return Err((waiter, WriteError::TooLarge));
        }
        if self.bytes_in_flight > MAX_BYTES_IN_FLIGHT {
            return Err((waiter, WriteError::NotReplicated));
        }
        let mut builder = BatchBuilder::new();
        builder.push(now, None, Some(&value));
        let bytes = builder.size() + ENTRY_BYTES;
        self.bytes_in_flight += bytes;
        self.bytes_since_snapshot += builder.size();
        let id = self.append(&mut builder, out);
        self.in_flight.push_back(Write {
            id,
            record,
            bytes,
            waiter,
            replicated: None,
        });
        Ok(())
    }

    /// Takes the outcome of an append: its first offset, if it was replicated.
    pub(super) fn settle(
        &mut self,
        id: AppendId,
        first: Option<Offset>,
        now: Timestamp,
        out: &mut Outbox,
    ) {
        if let Some(write) = self.in_flight.iter_mut().find(|write| write.id == id) {
            write.replicated = Some(first.is_some());
            // Only while appends succeed, or each refusal would cost another snapshot.
            if first.is_some() && self.snapshot_is_due() {
                self.begin_snapshot(now, out);
            }
        } else if let Some(mut snapshot) = self.snapshot.take_if(|s| s.unsettled.contains(&id)) {
            let Some(first) = first else {
                return;
            };
            snapshot.start = snapshot.start.min(first);
            snapshot.unsettled.retain(|&other| other != id);
            if snapshot.unsettled.is_empty() {
                self.end_snapshot(snapshot.start, now, out);
            } else {
                self.snapshot = Some(snapshot);
            }
        }
    }

    /// Applies the oldest write if it is settled, and gives back its waiter.
    pub(super) fn next_settled(&mut self) -> Option<Settled<W>> {
        let write = (self.in_flight).pop_front_if(|write| write.replicated.is_some())?;
        self.bytes_in_flight -= write.bytes;
        let mut settled = Settled {
            waiter: write.waiter,
            outcome: Err(WriteError::NotReplicated),
            forgotten_group: None,
        };
        if write.replicated == Some(true) {
            if let Record::ForgetGroup { group } = &write.record {
                settled.forgotten_group = Some(group.clone());
            }
            settled.outcome = Ok(());
            self.store.apply(write.record);
        }
        Some(settled)
    }

    pub(super) fn into_waiters(self) -> impl Iterator<Item = W> {
        self.in_flight.into_iter().filter_map(|write| write.waiter)
    }

    /// Waiting for as many bytes as the state holds keeps snapshots under half of all writing.
    fn snapshot_is_due(&self) -> bool {
        self.snapshot.is_none()
            && self.bytes_since_snapshot >= self.segment_bytes.max(self.store.bytes())
    }

    fn begin_snapshot(&mut self, now: Timestamp, out: &mut Outbox) {
        // Writes in flight precede the snapshot in the log, so it must repeat them: it then says
        // nothing that the log did not say, and any part of it that a failover leaves is harmless.
        let mut state = self.store.clone();
        for write in self
            .in_flight
            .iter()
            .filter(|w| w.replicated != Some(false))
        {
            state.apply(write.record.clone());
        }
        let mut values: Vec<Vec<u8>> = state.into_records().iter().map(Record::encode).collect();
        if values.is_empty() {
            // An empty state still needs a place in the log. This record changes nothing.
            let (group, partitions) = Default::default();
            values.push(Record::ForgetOffsets { group, partitions }.encode());
        }
        let mut unsettled = Vec::new();
        let mut builder = BatchBuilder::new();
        for value in values {
            if !builder.is_empty() && builder.size() + value.len() > SNAPSHOT_BATCH_BYTES {
                unsettled.push(self.append(&mut builder, out));
            }
            builder.push(now, None, Some(&value));
        }
        unsettled.push(self.append(&mut builder, out));
        self.bytes_since_snapshot = 0;
        self.snapshot = Some(Snapshot {
            unsettled,
            start: Offset::MAX,
        });
    }

    /// Deletes only what precedes the snapshot before this one. The new one may not be on any
    /// disk yet, and a power cut must cost the latest commits at worst, never all of them.
    fn end_snapshot(&mut self, start: Offset, now: Timestamp, out: &mut Outbox) {
        // A lost marker only makes the next coordinator delete later.
        let _ = self.write(Record::SnapshotEnd { start }, None, now, out);
        if let Some(offset) = self.last_snapshot.replace(start) {
            out.effects.push_back(Effect::DeleteBefore {
                partition: self.partition,
                offset,
            });
        }
    }

    fn append(&self, builder: &mut BatchBuilder, out: &mut Outbox) -> AppendId {
        out.append(self.partition, builder.finish(Codec::None, None).to_vec())
    }
}
