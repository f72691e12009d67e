//! What a leader demands of a client's batch, in the order that Kafka checks it.

use super::codec::Codec;
use super::compression::MAX_INFLATED_BYTES;
use super::error::BatchError;
use super::header::{
    Batch, CODEC_MASK, HEADER_BYTES, LOG_APPEND_TIME, PREFIX_BYTES, SYNC_REQUESTED, TimestampType,
    at, put, update_crc,
};
use crate::{Offset, Timestamp};

/// One large batch should not leave its inflation buffer behind for good.
const KEPT_SCRATCH_BYTES: usize = 4 << 20;

/// The topic settings that bear on a batch. The defaults are Kafka's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rules {
    /// `max.message.bytes`: the batch as sent, prefix included.
    pub max_batch_bytes: usize,
    pub timestamp_type: TimestampType,
    /// `message.timestamp.before.max.ms`.
    pub timestamp_before_max_ms: i64,
    /// `message.timestamp.after.max.ms`.
    pub timestamp_after_max_ms: i64,
    /// `cleanup.policy` has `compact`.
    pub requires_keys: bool,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            max_batch_bytes: 1_048_588,
            timestamp_type: TimestampType::CreateTime,
            timestamp_before_max_ms: i64::MAX,
            timestamp_after_max_ms: 3_600_000,
            requires_keys: false,
        }
    }
}

/// A batch that may be appended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Accepted {
    /// The batch's bytes. Part of a second batch may follow them; it is ignored, as in Kafka.
    pub size: usize,
    pub records: i32,
    /// The time written into the batch, on a LogAppendTime topic.
    pub log_append_time: Option<Timestamp>,
}

/// Views a partition's bytes in a Produce request, which must hold exactly one whole v2 batch.
///
/// Kafka makes this check before it looks at acks or leadership, and the rest after.
#[inline]
pub fn single(bytes: &[u8]) -> Result<Batch<'_>, BatchError> {
    let batch = Batch::parse(bytes)?;
    match Batch::parse(&bytes[batch.size()..]) {
        Err(BatchError::Incomplete) => Ok(batch),
        Ok(_) | Err(BatchError::OldMagic(_)) => Err(BatchError::MoreThanOneBatch),
        Err(corrupt) => Err(corrupt),
    }
}

/// Checks clients' batches. Keep one per thread: it holds the buffer that they inflate into.
#[derive(Debug, Default)]
pub struct Validator {
    scratch: Vec<u8>,
}

impl Validator {
    pub fn new() -> Self {
        Self::default()
    }

    /// Checks the framing, the CRC and every record. Then it writes the broker's time into the
    /// header, or corrects its greatest timestamp. A refused batch is left as it came.
    pub fn accept(
        &mut self,
        bytes: &mut [u8],
        rules: &Rules,
        now: Timestamp,
    ) -> Result<Accepted, BatchError> {
        let batch = single(bytes)?;
        check_header(&batch, rules)?;
        let greatest = self.check_records(&batch, rules, now);
        if self.scratch.capacity() > KEPT_SCRATCH_BYTES {
            self.scratch = Vec::new();
        }
        let greatest = greatest?;

        let (attributes, max_timestamp, log_append_time) = match rules.timestamp_type {
            TimestampType::CreateTime => (batch.attributes() & !LOG_APPEND_TIME, greatest, None),
            TimestampType::LogAppendTime if batch.attributes() & LOG_APPEND_TIME != 0 => {
                return Err(BatchError::ClientLogAppendTime);
            }
            TimestampType::LogAppendTime => (batch.attributes() | LOG_APPEND_TIME, now, Some(now)),
        };
        // Only a broker may ask for a sync.
        let attributes = attributes & !SYNC_REQUESTED;
        let accepted = Accepted {
            size: batch.size(),
            records: batch.record_count(),
            log_append_time,
        };
        if (attributes, max_timestamp) != (batch.attributes(), batch.max_timestamp()) {
            put(bytes, at::ATTRIBUTES, attributes.to_be_bytes());
            put(bytes, at::MAX_TIMESTAMP, max_timestamp.0.to_be_bytes());
            update_crc(&mut bytes[..accepted.size]);
        }
        Ok(accepted)
    }

    /// An accepted batch with its records in another codec, unless they are in it already. The
    /// limit on its size holds again.
    pub fn recompress(
        &mut self,
        bytes: &[u8],
        codec: Codec,
        rules: &Rules,
    ) -> Result<Option<Vec<u8>>, BatchError> {
        let batch = Batch::parse(bytes)?;
        if batch.codec()? == codec {
            return Ok(None);
        }
        let (header, stored) = batch.as_bytes().split_at(HEADER_BYTES);
        let plain = (batch.codec()?).inflate(stored, &mut self.scratch, MAX_INFLATED_BYTES)?;
        let mut new = header.to_vec();
        match codec {
            Codec::None => new.extend_from_slice(plain),
            _ => codec.compress(plain, &mut new)?,
        }
        if self.scratch.capacity() > KEPT_SCRATCH_BYTES {
            self.scratch = Vec::new();
        }
        let (size, limit) = (new.len(), rules.max_batch_bytes);
        if size > limit {
            return Err(BatchError::TooLarge { size, limit });
        }
        let attributes = batch.attributes() & !CODEC_MASK | codec as u16;
        put(&mut new, at::ATTRIBUTES, attributes.to_be_bytes());
        put(
            &mut new,
            at::LENGTH,
            ((size - PREFIX_BYTES) as i32).to_be_bytes(),
        );
        update_crc(&mut new);
        Ok(Some(new))
    }

    /// Returns the greatest timestamp.
    fn check_records(
        &mut self,
        batch: &Batch<'_>,
        rules: &Rules,
        now: Timestamp,
    ) -> Result<Timestamp, BatchError> {
        let earliest = Timestamp(now.0.saturating_sub(rules.timestamp_before_max_ms));
        let latest = Timestamp(now.0.saturating_add(rules.timestamp_after_max_ms));
        let mut greatest = Timestamp::NONE;
        let mut first_untimely = None;
        for (index, record) in (0..).zip(batch.records(&mut self.scratch)?.with_create_times()) {
            let record = record?;
            let (delta, timestamp) = (record.offset.0 as i32, record.timestamp);
            if delta != index {
                return Err(BatchError::BadOffsetDelta { index, delta });
            }
            if rules.requires_keys && record.key.is_none() {
                return Err(BatchError::MissingKey { index });
            }
            if !(earliest..=latest).contains(&timestamp) && timestamp != Timestamp::NONE {
                first_untimely.get_or_insert((index, timestamp));
            }
            greatest = greatest.max(timestamp);
        }
        match (first_untimely, rules.timestamp_type) {
            (Some((index, timestamp)), TimestampType::CreateTime) => {
                Err(BatchError::TimestampOutOfRange {
                    index,
                    timestamp,
                    earliest,
                    latest,
                })
            }
            _ => Ok(greatest),
        }
    }
}

fn check_header(batch: &Batch<'_>, rules: &Rules) -> Result<(), BatchError> {
    if batch.base_offset() != Offset(0) {
        return Err(BatchError::BaseOffsetNotZero(batch.base_offset()));
    }
    let (size, limit) = (batch.size(), rules.max_batch_bytes);
    if size > limit {
        return Err(BatchError::TooLarge { size, limit });
    }
    batch.verify_crc()?;
    let (count, last_offset_delta) = (batch.record_count(), batch.last_offset_delta());
    if count <= 0 || count - 1 != last_offset_delta {
        return Err(BatchError::BadCount {
            count,
            last_offset_delta,
        });
    }
    if batch.is_control() {
        return Err(BatchError::Control);
    }
    if batch.is_transactional() && batch.producer().is_none() {
        return Err(BatchError::Transactional);
    }
    match batch.producer() {
        Some(p) if p.base_sequence < 0 => Err(BatchError::NegativeSequence(p.base_sequence)),
        _ => Ok(()),
    }
}
