//! The one place where our errors become Kafka's codes.

use acklog_engine::batch::BatchError;
use acklog_engine::{AppendError, SequenceError};
use acklog_replication::replica::Refusal;
use kafka_protocol::ResponseError as Code;

pub(super) fn of_refusal(refusal: &Refusal) -> Code {
    match refusal {
        Refusal::NotYet | Refusal::TimedOut => Code::RequestTimedOut,
        Refusal::UnknownPartition => Code::UnknownTopicOrPartition,
        Refusal::NotLeader => Code::NotLeaderOrFollower,
        Refusal::FencedEpoch => Code::FencedLeaderEpoch,
        Refusal::UnknownEpoch => Code::UnknownLeaderEpoch,
        Refusal::Offline => Code::KafkaStorageError,
        Refusal::NotEnoughReplicas { .. } => Code::NotEnoughReplicas,
        Refusal::NotEnoughReplicasAfterAppend { .. } => Code::NotEnoughReplicasAfterAppend,
        Refusal::OutOfRange => Code::OffsetOutOfRange,
        Refusal::OffsetNotAvailable => Code::OffsetNotAvailable,
        Refusal::Append(error) => of_append(error),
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
        // Every client recovers from this one, where librdkafka takes a gap as fatal.
        AppendError::Sequence(SequenceError::UnknownProducer { .. }) => Code::UnknownProducerId,
    }
}

pub(super) fn of_batch(error: &BatchError) -> Code {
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
