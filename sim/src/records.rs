//! Record batches, to and from record numbers.

use std::hash::BuildHasher;
use std::ops::Range;

use acklog_engine::batch::{Batch, BatchBuilder, Batches, Codec, Header, Outcome, Producer};
use acklog_engine::{LeaderEpoch, Offset, ProducerId, Timestamp};
use rustc_hash::FxBuildHasher;

use crate::ids::RecordId;

/// Set in the number of a record that a coordinator wrote. The rest is a hash of the record.
const INTERNAL: RecordId = 1 << 31;
/// Set in the number of a marker. The rest is `COMMITS` and the low bits of the producer's id.
const MARKER: RecordId = 1 << 30;
const COMMITS: RecordId = 1 << 29;
/// Few, so that most records of a compacted topic are superseded.
const KEYS: RecordId = 5;
const TOMBSTONE_EVERY: RecordId = 7;

/// A record as a log holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stored {
    pub offset: Offset,
    pub epoch: LeaderEpoch,
    pub record: RecordId,
}

/// In a compacted topic, a record's number decides its key.
pub fn key_of(record: RecordId) -> RecordId {
    record % KEYS
}

pub fn is_tombstone(record: RecordId) -> bool {
    record.is_multiple_of(TOMBSTONE_EVERY)
}

/// The same for a transaction's records and for its marker.
pub fn producer_tag(producer: ProducerId) -> RecordId {
    producer.0 as RecordId & (COMMITS - 1)
}

/// The [`producer_tag`] and the outcome, if this is the number of a marker.
pub fn as_marker(record: RecordId) -> Option<(RecordId, Outcome)> {
    let outcome = match record & COMMITS {
        0 => Outcome::Abort,
        _ => Outcome::Commit,
    };
    (record & (INTERNAL | MARKER) == MARKER).then_some((record & (COMMITS - 1), outcome))
}

/// A tombstone has no value, so a record with a key carries its number in a header.
pub fn encode(
    records: Range<RecordId>,
    has_keys: bool,
    producer: Option<Producer>,
    time: Timestamp,
) -> Vec<u8> {
    let mut builder = BatchBuilder::new();
    for record in records {
        let (number, key) = (record.to_be_bytes(), [key_of(record) as u8]);
        if has_keys {
            let value = (!is_tombstone(record)).then_some(&b"v"[..]);
            let header = Header {
                key: b"n",
                value: Some(&number),
            };
            builder.push_with_headers(time, Some(&key), value, &[header]);
        } else {
            builder.push(time, None, Some(&number));
        }
    }
    builder.finish(Codec::None, producer).to_vec()
}

/// `None` unless the bytes are whole, sound batches.
pub fn decode(bytes: &[u8]) -> Option<Vec<Stored>> {
    let mut found = Vec::new();
    for batch in Batches::new(bytes) {
        found.extend(decode_batch(&batch.ok()?)?);
    }
    Some(found)
}

pub fn decode_batch(batch: &Batch<'_>) -> Option<Vec<Stored>> {
    batch.verify_crc().ok()?;
    let (mut found, mut scratch) = (Vec::new(), Vec::new());
    for record in batch.records(&mut scratch).ok()? {
        let mut record = record.ok()?;
        let own_number = match record.key {
            None => record.value,
            Some(_) => record.headers.next().and_then(|header| header.value),
        };
        let number = match (batch.marker(), own_number.map(<[u8; 4]>::try_from)) {
            (Some(marker), _) => {
                MARKER | (COMMITS * marker.outcome as RecordId) | producer_tag(marker.producer.id)
            }
            (None, Some(Ok(number))) => RecordId::from_be_bytes(number),
            _ => INTERNAL | FxBuildHasher.hash_one((record.key, record.value)) as RecordId,
        };
        found.push(Stored {
            offset: record.offset,
            epoch: batch.leader_epoch(),
            record: number,
        });
    }
    Some(found)
}
