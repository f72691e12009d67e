//! A batch's framing and header fields.

use super::codec::Codec;
use super::error::BatchError;
use crate::{LeaderEpoch, Offset, ProducerId, Timestamp};

/// The bytes of a batch before its records.
pub const HEADER_BYTES: usize = 61;
/// The base offset and the length field, which the length does not count.
pub const PREFIX_BYTES: usize = 12;

/// Where each header field starts.
pub(super) mod at {
    pub const BASE_OFFSET: usize = 0;
    pub const LENGTH: usize = 8;
    pub const LEADER_EPOCH: usize = 12;
    pub const MAGIC: usize = 16;
    pub const CRC: usize = 17;
    pub const ATTRIBUTES: usize = 21;
    pub const LAST_OFFSET_DELTA: usize = 23;
    pub const BASE_TIMESTAMP: usize = 27;
    pub const MAX_TIMESTAMP: usize = 35;
    pub const PRODUCER_ID: usize = 43;
    pub const PRODUCER_EPOCH: usize = 51;
    pub const BASE_SEQUENCE: usize = 53;
    pub const RECORD_COUNT: usize = 57;
}

pub(super) const MAGIC: u8 = 2;
/// The least length that any of Kafka's formats, old ones included, can have.
const MIN_LENGTH_OF_ANY_FORMAT: i32 = 14;
pub(super) const CODEC_MASK: u16 = 0b111;
pub(super) const LOG_APPEND_TIME: u16 = 1 << 3;
pub(super) const TRANSACTIONAL: u16 = 1 << 4;
pub(super) const CONTROL: u16 = 1 << 5;
/// acklog's own. Kafka leaves the bit unused, and its clients ignore it.
pub(super) const SYNC_REQUESTED: u16 = 1 << 13;

/// Whose clock a topic's timestamps come from: `message.timestamp.type`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TimestampType {
    #[default]
    CreateTime,
    LogAppendTime,
}

/// Who wrote an idempotent batch, and where it stands in that producer's sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Producer {
    pub id: ProducerId,
    pub epoch: i16,
    pub base_sequence: i32,
}

/// The sequence number `records` after `sequence`. Sequences wrap from `i32::MAX` to 0.
pub fn sequence_after(sequence: i32, records: i32) -> i32 {
    sequence.wrapping_add(records) & i32::MAX
}

/// One whole batch. Only its framing is known to be sound: see [`Batch::verify_crc`].
#[derive(Clone, Copy, Debug)]
pub struct Batch<'a> {
    pub(super) bytes: &'a [u8],
}

impl<'a> Batch<'a> {
    /// Views the batch at the front of `bytes`; more may follow it.
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Result<Self, BatchError> {
        let size = declared_size(bytes)?;
        let magic = *bytes.get(at::MAGIC).ok_or(BatchError::Incomplete)?;
        if magic > MAGIC {
            return Err(BatchError::UnknownMagic(magic));
        }
        let bytes = bytes.get(..size).ok_or(BatchError::Incomplete)?;
        if magic < MAGIC {
            return Err(BatchError::OldMagic(magic));
        }
        if size < HEADER_BYTES {
            return Err(BatchError::BadLength((size - PREFIX_BYTES) as i32));
        }
        Ok(Self { bytes })
    }

    #[inline]
    pub fn as_bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The whole batch's bytes, prefix included.
    #[inline]
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    pub fn base_offset(&self) -> Offset {
        Offset(i64::from_be_bytes(self.field(at::BASE_OFFSET)))
    }

    /// The offset after the last record.
    #[inline]
    pub fn end_offset(&self) -> Offset {
        let records = i64::from(self.last_offset_delta()) + 1;
        Offset(self.base_offset().0.saturating_add(records))
    }

    #[inline]
    pub fn leader_epoch(&self) -> LeaderEpoch {
        LeaderEpoch(i32::from_be_bytes(self.field(at::LEADER_EPOCH)))
    }

    #[inline]
    pub fn record_count(&self) -> i32 {
        i32::from_be_bytes(self.field(at::RECORD_COUNT))
    }

    #[inline]
    pub fn last_offset_delta(&self) -> i32 {
        i32::from_be_bytes(self.field(at::LAST_OFFSET_DELTA))
    }

    #[inline]
    pub fn base_timestamp(&self) -> Timestamp {
        Timestamp(i64::from_be_bytes(self.field(at::BASE_TIMESTAMP)))
    }

    #[inline]
    pub fn max_timestamp(&self) -> Timestamp {
        Timestamp(i64::from_be_bytes(self.field(at::MAX_TIMESTAMP)))
    }

    #[inline]
    pub fn timestamp_type(&self) -> TimestampType {
        match self.attributes() & LOG_APPEND_TIME {
            0 => TimestampType::CreateTime,
            _ => TimestampType::LogAppendTime,
        }
    }

    #[inline]
    pub fn codec(&self) -> Result<Codec, BatchError> {
        let id = (self.attributes() & CODEC_MASK) as u8;
        let known = Codec::ALL.get(usize::from(id));
        known.copied().ok_or(BatchError::UnknownCodec(id))
    }

    pub fn is_transactional(&self) -> bool {
        self.attributes() & TRANSACTIONAL != 0
    }

    /// Whether the batch holds a transaction marker instead of a user's records.
    pub fn is_control(&self) -> bool {
        self.attributes() & CONTROL != 0
    }

    /// `None` unless an idempotent producer wrote the batch.
    #[inline]
    pub fn producer(&self) -> Option<Producer> {
        let id = i64::from_be_bytes(self.field(at::PRODUCER_ID));
        (id >= 0).then(|| Producer {
            id: ProducerId(id),
            epoch: i16::from_be_bytes(self.field(at::PRODUCER_EPOCH)),
            base_sequence: i32::from_be_bytes(self.field(at::BASE_SEQUENCE)),
        })
    }

    /// The stored CRC-32C. It covers neither the base offset, the length nor the leader epoch.
    #[inline]
    pub fn crc(&self) -> u32 {
        u32::from_be_bytes(self.field(at::CRC))
    }

    #[inline]
    pub fn verify_crc(&self) -> Result<(), BatchError> {
        let (stored, computed) = (self.crc(), crc32c(&self.bytes[at::ATTRIBUTES..]));
        if stored == computed {
            Ok(())
        } else {
            Err(BatchError::CrcMismatch { stored, computed })
        }
    }

    #[inline]
    pub(super) fn attributes(&self) -> u16 {
        u16::from_be_bytes(self.field(at::ATTRIBUTES))
    }

    #[inline]
    fn field<const N: usize>(&self, at: usize) -> [u8; N] {
        *self.bytes[at..]
            .first_chunk()
            .expect("parse checked that the header is whole")
    }
}

/// Batches laid end to end. Stops after the first error.
///
/// A Fetch reply may end in part of a batch, which shows as [`BatchError::Incomplete`].
#[derive(Clone, Debug)]
pub struct Batches<'a> {
    rest: &'a [u8],
}

impl<'a> Batches<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes }
    }
}

impl<'a> Iterator for Batches<'a> {
    type Item = Result<Batch<'a>, BatchError>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.rest.is_empty() {
            return None;
        }
        let parsed = Batch::parse(self.rest);
        self.rest = match &parsed {
            Ok(batch) => &self.rest[batch.size()..],
            Err(_) => &[],
        };
        Some(parsed)
    }
}

/// Writes the two fields that a leader assigns. Neither is under the CRC.
///
/// # Panics
/// If `batch` is shorter than a header.
#[inline]
pub fn stamp(batch: &mut [u8], base_offset: Offset, epoch: LeaderEpoch) {
    put(batch, at::BASE_OFFSET, base_offset.0.to_be_bytes());
    put(batch, at::LEADER_EPOCH, epoch.0.to_be_bytes());
}

/// Rewrites the producer fields of one whole batch, and its CRC, for a retry under a new epoch.
///
/// # Panics
/// If `batch` is shorter than a header.
pub fn set_producer(batch: &mut [u8], producer: Option<Producer>) {
    let (id, epoch, sequence) =
        producer.map_or((-1, -1, -1), |p| (p.id.0, p.epoch, p.base_sequence));
    put(batch, at::PRODUCER_ID, id.to_be_bytes());
    put(batch, at::PRODUCER_EPOCH, epoch.to_be_bytes());
    put(batch, at::BASE_SEQUENCE, sequence.to_be_bytes());
    update_crc(batch);
}

/// The whole size that the batch at the front of `bytes` claims.
#[inline]
pub(crate) fn declared_size(bytes: &[u8]) -> Result<usize, BatchError> {
    let field = bytes.get(at::LENGTH..).and_then(<[u8]>::first_chunk);
    let length = i32::from_be_bytes(*field.ok_or(BatchError::Incomplete)?);
    if length < MIN_LENGTH_OF_ANY_FORMAT {
        return Err(BatchError::BadLength(length));
    }
    Ok(length as usize + PREFIX_BYTES)
}

/// Enough of a header for [`extent`].
pub(crate) const EXTENT_BYTES: usize = at::BASE_TIMESTAMP;

/// A batch's base offset, end offset and size, from the front of its header alone.
#[inline]
pub(crate) fn extent(front: &[u8; EXTENT_BYTES]) -> Option<(Offset, Offset, u64)> {
    let size = declared_size(front).ok()?;
    let header = Batch { bytes: front };
    Some((header.base_offset(), header.end_offset(), size as u64))
}

#[inline]
pub(crate) fn crc32c(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

pub(super) fn update_crc(batch: &mut [u8]) {
    let crc = crc32c(&batch[at::ATTRIBUTES..]);
    put(batch, at::CRC, crc.to_be_bytes());
}

#[inline]
pub(super) fn put<const N: usize>(batch: &mut [u8], at: usize, value: [u8; N]) {
    batch[at..at + N].copy_from_slice(&value);
}
