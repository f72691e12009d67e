//! What transactions add to batches: two flags, and the marker that ends one.

use serde::{Deserialize, Serialize};

use super::builder::BatchBuilder;
use super::codec::Codec;
use super::header::{Batch, CONTROL, Producer, SYNC_REQUESTED, TRANSACTIONAL, at, put, update_crc};
use crate::{LeaderEpoch, ProducerIdAndEpoch, Timestamp};

/// How a transaction ends. The numbers are those in a marker's key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Abort = 0,
    Commit = 1,
}

/// A control batch of one record, which ends its producer's transaction in one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marker {
    pub producer: ProducerIdAndEpoch,
    /// The leader epoch of the coordinator's own partition.
    pub coordinator_epoch: LeaderEpoch,
    pub outcome: Outcome,
}

impl Marker {
    pub fn to_batch(self, now: Timestamp) -> Vec<u8> {
        // Key and value each begin with an i16 version of 0.
        let key = [0, 0, 0, self.outcome as u8];
        let value = [&[0, 0], &self.coordinator_epoch.0.to_be_bytes()[..]].concat();
        let mut builder = BatchBuilder::new();
        builder.push(now, Some(&key), Some(&value));
        let batch = builder.finish(Codec::None, Some(Producer::unsequenced(self.producer)));
        set_attributes(batch, TRANSACTIONAL | CONTROL);
        batch.to_vec()
    }
}

impl Producer {
    /// For what a broker writes on a producer's behalf. Only the epoch of such a batch is checked.
    pub fn unsequenced(producer: ProducerIdAndEpoch) -> Self {
        Self {
            id: producer.id,
            epoch: producer.epoch,
            base_sequence: -1,
        }
    }

    pub fn id_and_epoch(self) -> ProducerIdAndEpoch {
        ProducerIdAndEpoch {
            id: self.id,
            epoch: self.epoch,
        }
    }
}

impl Batch<'_> {
    /// `None` for a user's batch, and for a control batch that compaction has emptied.
    pub fn marker(&self) -> Option<Marker> {
        let producer = self
            .producer()
            .filter(|_| self.is_control())?
            .id_and_epoch();
        let mut scratch = Vec::new();
        let record = self.records(&mut scratch).ok()?.next()?.ok()?;
        let outcome = match record.key? {
            [_, _, 0, 0, ..] => Outcome::Abort,
            [_, _, 0, 1, ..] => Outcome::Commit,
            _ => return None,
        };
        let epoch = i32::from_be_bytes(*record.value?.get(2..)?.first_chunk()?);
        Some(Marker {
            producer,
            coordinator_epoch: LeaderEpoch(epoch),
            outcome,
        })
    }

    /// See [`request_sync`].
    #[inline]
    pub fn requests_sync(&self) -> bool {
        self.attributes() & SYNC_REQUESTED != 0
    }
}

/// Makes one whole batch part of its producer's transaction.
pub fn set_transactional(batch: &mut [u8]) {
    set_attributes(batch, TRANSACTIONAL);
}

/// Has every log that stores this whole batch sync it at once, whatever its flush policy. Until
/// then the batch lies beyond [`Log::stored_offset`](crate::Log::stored_offset).
pub fn request_sync(batch: &mut [u8]) {
    set_attributes(batch, SYNC_REQUESTED);
}

fn set_attributes(batch: &mut [u8], flags: u16) {
    let attributes = Batch { bytes: batch }.attributes() | flags;
    put(batch, at::ATTRIBUTES, attributes.to_be_bytes());
    update_crc(batch);
}
