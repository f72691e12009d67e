//! Gaps: batches that stand for offsets whose records are gone.
//!
//! A batch's CRC leaves its offset out, so the only check of that offset is that each batch begins
//! where the last one ended. Kafka gives that check up in a compacted log. Here a gap is stored, as
//! a bare header, so the check holds in every log and no leader epoch ever loses its last batch.

use std::ops::Range;

use super::header::{Batch, HEADER_BYTES, MAGIC, PREFIX_BYTES, at, put, set_producer, stamp};
use crate::{LeaderEpoch, Offset, Timestamp};

/// The most offsets that one batch can span.
pub(crate) const MAX_GAP: i64 = i32::MAX as i64;

/// # Panics
/// Unless it spans from 1 to [`MAX_GAP`] offsets.
pub(crate) fn gap(offsets: Range<Offset>, epoch: LeaderEpoch) -> [u8; HEADER_BYTES] {
    let last_offset_delta = offsets.end - offsets.start - 1;
    assert!((0..=MAX_GAP).contains(&last_offset_delta));
    let mut bytes = [0; HEADER_BYTES];
    stamp(&mut bytes, offsets.start, epoch);
    let length = (HEADER_BYTES - PREFIX_BYTES) as i32;
    put(&mut bytes, at::LENGTH, length.to_be_bytes());
    bytes[at::MAGIC] = MAGIC;
    put(
        &mut bytes,
        at::LAST_OFFSET_DELTA,
        (last_offset_delta as i32).to_be_bytes(),
    );
    for field in [at::BASE_TIMESTAMP, at::MAX_TIMESTAMP] {
        put(&mut bytes, field, Timestamp::NONE.0.to_be_bytes());
    }
    set_producer(&mut bytes, None);
    bytes
}

impl Batch<'_> {
    /// Whether it only stands for offsets whose records were compacted away or given up.
    #[inline]
    pub fn is_gap(&self) -> bool {
        self.record_count() == 0 && self.producer().is_none()
    }
}
