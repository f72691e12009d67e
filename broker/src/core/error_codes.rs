//! The one place where our errors become Kafka's codes.

use acklog_engine::batch::BatchError;
use acklog_engine::{AppendError, SequenceError};
use acklog_replication::replica::PartitionError;
use kafka_protocol::ResponseError as Code;

pub(crate) fn of_partition(error: &PartitionError) -> Code {
    match error {
        PartitionError::NotYet | PartitionError::TimedOut => Code::RequestTimedOut,
        PartitionError::UnknownPartition => Code::UnknownTopicOrPartition,
        PartitionError::NotLeader => Code::NotLeaderOrFollower,
        PartitionError::FencedEpoch => Code::FencedLeaderEpoch,
        PartitionError::UnknownEpoch => Code::UnknownLeaderEpoch,
        PartitionError::Offline => Code::KafkaStorageError,
        PartitionError::NotEnoughReplicas { .. } => Code::NotEnoughReplicas,
        PartitionError::NotEnoughReplicasAfterAppend { .. } => Code::NotEnoughReplicasAfterAppend,
        PartitionError::OutOfRange => Code::OffsetOutOfRange,
        PartitionError::OffsetNotAvailable => Code::OffsetNotAvailable,
        PartitionError::Append(error) => of_append(error),
    }
}

fn of_append(error: &AppendError) -> Code {
    match error {
        AppendError::NotReady => Code::RequestTimedOut,
        AppendError::Full | AppendError::Offline | AppendError::Damaged => Code::KafkaStorageError,
        AppendError::TooLarge { .. } => Code::RecordListTooLarge,
        AppendError::Invalid(_) => Code::InvalidRecord,
        AppendError::Sequence(SequenceError::StaleEpoch { .. }) => Code::InvalidProducerEpoch,
        AppendError::Sequence(SequenceError::OutOfOrder { .. }) => Code::OutOfOrderSequenceNumber,
        AppendError::Sequence(SequenceError::InTransaction { .. }) => Code::InvalidTxnState,
    }
}

pub(crate) fn of_batch(error: &BatchError) -> Code {
    match error {
        BatchError::BadLength(_) | BatchError::UnknownMagic(_) | BatchError::CrcMismatch { .. } => {
            Code::CorruptMessage
        }
        BatchError::TooLarge { .. } | BatchError::InflatesTooFar { .. } => Code::MessageTooLarge,
        BatchError::TimestampOutOfRange { .. } | BatchError::ClientLogAppendTime => {
            Code::InvalidTimestamp
        }
        _ => Code::InvalidRecord,
    }
}

/// For requests that do not wait while a new leader's log is opened.
pub(crate) fn without_waiting<T>(outcome: Result<T, PartitionError>) -> Result<T, Code> {
    outcome.map_err(|error| match error {
        PartitionError::NotYet => Code::NotLeaderOrFollower,
        error => of_partition(&error),
    })
}

/// An item's `error_code`.
pub(crate) fn code_of<T>(outcome: &Result<T, Code>) -> i16 {
    outcome.as_ref().err().map_or(0, Code::code)
}
