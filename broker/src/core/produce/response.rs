//! One partition's part of a Produce reply.

use acklog_engine::batch::BatchError;
use acklog_engine::{Offset, Timestamp};
use acklog_protocol::wire::Writer;
use acklog_replication::replica::PartitionError;
use kafka_protocol::ResponseError as Code;

use crate::core::error_codes;
use crate::core::partitions::{UNKNOWN, offset_or_unknown};

const MAX_MESSAGE_BYTES: usize = 256;

#[derive(Default)]
pub(crate) struct PartitionResponse {
    pub(crate) error: Option<ProduceError>,
    pub(crate) base_offset: Option<Offset>,
    pub(crate) log_append_time: Option<Timestamp>,
    pub(crate) log_start: Option<Offset>,
    /// The reply is held until the write has completed, which may yet fail it.
    pub(crate) must_wait: bool,
}

pub(crate) enum ProduceError {
    Code(Code),
    Batch(BatchError),
    Partition(PartitionError),
}

impl PartitionResponse {
    pub(crate) fn code(&self) -> Option<Code> {
        self.error.as_ref().map(ProduceError::code)
    }

    /// Writes what follows the partition's index, beginning with the error code.
    #[inline]
    pub(crate) fn write(&self, version: i16, writer: &mut Writer<'_>) {
        let error = self.error.as_ref();
        writer.i16(self.code().map_or(0, |code| code.code()));
        writer.i64(offset_or_unknown(self.base_offset));
        writer.i64(self.log_append_time.map_or(UNKNOWN, |time| time.0));
        if version >= 5 {
            writer.i64(offset_or_unknown(self.log_start));
        }
        if version >= 8 {
            let message = error.and_then(ProduceError::message);
            if let Some(index) = error.and_then(ProduceError::record) {
                writer.array_len(1);
                writer.i32(index);
                writer.nullable_string(message.as_deref());
                writer.no_tags();
            } else {
                writer.array_len(0);
            }
            writer.nullable_string(message.as_deref());
        }
        writer.no_tags();
    }
}

impl From<ProduceError> for PartitionResponse {
    fn from(error: ProduceError) -> Self {
        Self {
            error: Some(error),
            ..Self::default()
        }
    }
}

impl ProduceError {
    pub(crate) fn code(&self) -> Code {
        match self {
            Self::Code(code) => *code,
            Self::Batch(error) => error_codes::of_batch(error),
            Self::Partition(error) => error_codes::of_partition(error),
        }
    }

    /// The place in its batch of the first record at fault, where Kafka names one.
    fn record(&self) -> Option<i32> {
        match self {
            &Self::Batch(
                BatchError::TimestampOutOfRange { index, .. } | BatchError::MissingKey { index },
            ) => Some(index),
            Self::Batch(BatchError::ClientLogAppendTime) => Some(0),
            _ => None,
        }
    }

    fn message(&self) -> Option<String> {
        let mut message = match self {
            Self::Code(_) => return None,
            Self::Batch(error) => error.to_string(),
            Self::Partition(error) => error.to_string(),
        };
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        Some(message)
    }
}
