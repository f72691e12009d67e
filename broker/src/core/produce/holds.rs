//! Keeps an idempotent producer's batch from overtaking one that was refused with a retriable error.
//!
//! A producer has several batches in flight. If batch n is refused and the cause passes, n+1 would
//! get OUT_OF_ORDER_SEQUENCE_NUMBER, on which librdkafka raises its epoch on all partitions and
//! sends stored batches again. If the log does not know the producer, n+1 would be stored before n.
//! So n+1 gets the error that n got, and the producer sends both again, in order.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::time::{Duration, Instant};

use acklog_engine::ProducerId;
use acklog_engine::batch::Producer;
use kafka_protocol::ResponseError as Code;
use rustc_hash::FxBuildHasher;

/// Batches that were in flight behind a refused one arrive well within this. A producer that has
/// given the refused batch up is delayed by it.
const HOLD_TIMEOUT: Duration = Duration::from_secs(10);
/// Sequences wrap, so one counts as later if it is ahead by less than half their range.
const MAX_SEQUENCE_DISTANCE: i32 = 1 << 30;

/// The holds of each producer at each `Place`, which names a connection and a partition.
pub(crate) struct SequenceHolds<Place> {
    holds: BTreeMap<(Place, ProducerId), Hold>,
    capacity: usize,
}

/// The earliest batch that was refused and has not come again.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Hold {
    refused: Producer,
    code: Code,
    until: Instant,
}

/// A partition that may not exist, as a request names it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct UnresolvedPartition {
    /// Two names with the same hash cost at worst a needless retry.
    topic_hash: u64,
    index: i32,
}

impl UnresolvedPartition {
    pub(crate) fn new(encoded_topic: &[u8], index: i32) -> Self {
        let topic_hash = FxBuildHasher.hash_one(encoded_topic);
        Self { topic_hash, index }
    }
}

impl<Place: Copy + Ord> SequenceHolds<Place> {
    /// Past `capacity`, further refusals hold nothing back, as in Kafka.
    pub(crate) fn new(capacity: usize) -> Self {
        let holds = BTreeMap::new();
        Self { holds, capacity }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.holds.is_empty()
    }

    #[inline]
    pub(crate) fn held_bytes(&self) -> usize {
        2 * self.holds.len() * size_of::<(Place, ProducerId, Hold)>()
    }

    /// Notes a batch's error, if the producer will retry after it.
    pub(crate) fn record(&mut self, place: Place, batch: Producer, code: Code, now: Instant) {
        if code.is_retriable() && self.blocking(place, batch, now).is_none() {
            let hold = Hold {
                refused: batch,
                code,
                until: now + HOLD_TIMEOUT,
            };
            self.insert(place, hold);
        }
    }

    /// The error of the batch that this one must not overtake. A hold ends here when the refused
    /// sequence returns, the epoch rises or its time is up.
    #[inline]
    pub(crate) fn blocking(&mut self, place: Place, batch: Producer, now: Instant) -> Option<Code> {
        let hold = self.holds.get(&(place, batch.id))?;
        let distance = batch.base_sequence.wrapping_sub(hold.refused.base_sequence) & i32::MAX;
        let is_later = (1..MAX_SEQUENCE_DISTANCE).contains(&distance);
        if now < hold.until && batch.epoch == hold.refused.epoch && is_later {
            return Some(hold.code);
        }
        self.take(place, batch.id);
        None
    }

    pub(crate) fn take(&mut self, place: Place, producer: ProducerId) -> Option<Hold> {
        self.holds.remove(&(place, producer))
    }

    pub(crate) fn insert(&mut self, place: Place, hold: Hold) {
        if self.holds.len() < self.capacity {
            self.holds.entry((place, hold.refused.id)).or_insert(hold);
        }
    }

    pub(crate) fn expire(&mut self, now: Instant) {
        self.holds.retain(|_, hold| now < hold.until);
    }
}
