//! Record batches, to and from record numbers.

use std::hash::BuildHasher;
use std::ops::Range;

use acklog_engine::batch::{BatchBuilder, Batches, Codec, Producer};
use acklog_engine::{LeaderEpoch, Offset, Timestamp};
use bytes::Bytes;
use rustc_hash::FxBuildHasher;

use crate::ids::RecordId;

/// Set in the number of a record that a broker wrote itself. The rest is a hash of the record.
const INTERNAL: RecordId = 1 << 31;

/// A record as a log holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stored {
    pub offset: Offset,
    pub epoch: LeaderEpoch,
    pub record: RecordId,
}

pub fn encode(records: Range<RecordId>, producer: Option<Producer>, time: Timestamp) -> Bytes {
    let mut builder = BatchBuilder::new();
    for record in records {
        builder.push(time, None, Some(&record.to_be_bytes()));
    }
    Bytes::copy_from_slice(builder.finish(Codec::None, producer))
}

/// `None` unless the bytes are whole, sound batches.
pub fn decode(bytes: &[u8]) -> Option<Vec<Stored>> {
    let (mut found, mut scratch) = (Vec::new(), Vec::new());
    for batch in Batches::new(bytes) {
        let batch = batch.ok()?;
        batch.verify_crc().ok()?;
        for record in batch.records(&mut scratch).ok()? {
            let record = record.ok()?;
            let number = match (record.key, record.value.map(<[u8; 4]>::try_from)) {
                (None, Some(Ok(number))) => RecordId::from_be_bytes(number),
                _ => INTERNAL | FxBuildHasher.hash_one((record.key, record.value)) as RecordId,
            };
            found.push(Stored {
                offset: record.offset,
                epoch: batch.leader_epoch(),
                record: number,
            });
        }
    }
    Some(found)
}
