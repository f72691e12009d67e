//! What can be wrong with a batch.

use super::codec::Codec;
use crate::{Offset, Timestamp};

/// Why bytes are not an acceptable batch. Each variant names the error that Kafka answers with.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    /// INVALID_RECORD.
    #[error("the bytes end before the batch does")]
    Incomplete,
    /// CORRUPT_MESSAGE.
    #[error("the batch's length field is {0}, too small for its header")]
    BadLength(i32),
    /// CORRUPT_MESSAGE.
    #[error("the batch's magic byte is {0}, which is no known format")]
    UnknownMagic(u8),
    /// INVALID_RECORD.
    #[error("message format v{0} is not supported; use a client that writes format v2")]
    OldMagic(u8),
    /// INVALID_RECORD.
    #[error("a produce request may hold only one batch per partition")]
    MoreThanOneBatch,
    /// INVALID_RECORD.
    #[error("a produced batch must have base offset 0, not {0}")]
    BaseOffsetNotZero(Offset),
    /// MESSAGE_TOO_LARGE.
    #[error("the batch has {size} bytes, and max.message.bytes allows {limit}")]
    TooLarge { size: usize, limit: usize },
    /// CORRUPT_MESSAGE.
    #[error("the batch carries CRC {stored:#010x}, but its bytes give {computed:#010x}")]
    CrcMismatch { stored: u32, computed: u32 },
    /// INVALID_RECORD.
    #[error("the batch claims {count} records, with a last offset delta of {last_offset_delta}")]
    BadCount { count: i32, last_offset_delta: i32 },
    /// INVALID_RECORD.
    #[error("clients may not write control batches")]
    Control,
    /// INVALID_RECORD.
    #[error("the batch is transactional, but has no producer id")]
    Transactional,
    /// INVALID_RECORD.
    #[error("the batch has a producer id, but its base sequence is {0}")]
    NegativeSequence(i32),
    /// INVALID_RECORD.
    #[error("compression codec {0} is unknown; use none, gzip, snappy, lz4 or zstd")]
    UnknownCodec(u8),
    /// INVALID_RECORD.
    #[error("the records are not a valid {0} stream")]
    Undecodable(Codec),
    /// Only a program that embeds the engine can meet it.
    #[error("the records are compressed with {0}; build acklog-engine with its `{0}` feature")]
    CodecNotBuilt(Codec),
    /// MESSAGE_TOO_LARGE.
    #[error("the records inflate to more than {limit} bytes; send smaller batches")]
    InflatesTooFar { limit: usize },
    /// INVALID_RECORD.
    #[error("record {index} of the batch is malformed")]
    MalformedRecord { index: i32 },
    /// INVALID_RECORD.
    #[error("bytes are left over after the batch's last record")]
    LeftoverBytes,
    /// INVALID_RECORD.
    #[error("record {index} has offset delta {delta}; deltas must count up from 0")]
    BadOffsetDelta { index: i32, delta: i32 },
    /// INVALID_RECORD. Names the first such record.
    #[error("record {index} has no key, and the topic is compacted; give every record a key")]
    MissingKey { index: i32 },
    /// INVALID_TIMESTAMP. Names the first such record.
    #[error("record {index} has timestamp {timestamp}, outside [{earliest}, {latest}]")]
    TimestampOutOfRange {
        index: i32,
        timestamp: Timestamp,
        earliest: Timestamp,
        latest: Timestamp,
    },
    /// INVALID_TIMESTAMP.
    #[error("a producer may not mark its batch as LogAppendTime")]
    ClientLogAppendTime,
}
