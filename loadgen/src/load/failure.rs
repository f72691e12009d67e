//! Why an attempt to write a batch failed, and what follows from it.

use std::fmt;

use acklog_protocol::client::ErrorCode;
use kafka_protocol::ResponseError::{self, *};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Failure {
    Broker(ErrorCode),
    Timeout,
    Disconnected,
    /// The broker was silent, and the others named a new leader.
    LeaderMoved,
}

impl Failure {
    /// Whether the batch may be in the log nevertheless. Only errors that a broker raises before
    /// the append say that it is not: NOT_LEADER_OR_FOLLOWER, for one, can come after.
    pub fn may_have_appended(self) -> bool {
        let before_append = matches!(
            self.kind(),
            Some(
                NotEnoughReplicas
                    | CorruptMessage
                    | InvalidRecord
                    | InvalidTimestamp
                    | InvalidRequiredAcks
                    | InvalidTopicException
                    | MessageTooLarge
                    | RecordListTooLarge
                    | TopicAuthorizationFailed
                    | ClusterAuthorizationFailed
                    | UnsupportedCompressionType
                    | UnsupportedForMessageFormat
            )
        );
        !before_append && !self.is_out_of_sequence() && !self.is_early()
    }

    /// Whether the broker turned the write down for what it is, or for the state of its replicas.
    pub fn is_refusal(self) -> bool {
        !self.may_have_appended() && !self.is_out_of_sequence() && !self.is_early()
    }

    /// Whether an idempotent batch does not follow what the broker has of its producer.
    pub fn is_out_of_sequence(self) -> bool {
        matches!(
            self.kind(),
            Some(OutOfOrderSequenceNumber | InvalidProducerEpoch | UnknownProducerId)
        )
    }

    pub fn is_retriable(self) -> bool {
        self.is_out_of_sequence() || self.may_pass()
    }

    /// Whether the same request may succeed later.
    pub fn may_pass(self) -> bool {
        self.is_early() || self.kind().is_none_or(|kind| kind.is_retriable())
    }

    /// Whether the producer's previous transaction is still being ended.
    fn is_early(self) -> bool {
        self.kind() == Some(ConcurrentTransactions)
    }

    fn kind(self) -> Option<ResponseError> {
        match self {
            Self::Broker(code) => code.kind(),
            _ => None,
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Broker(code) => code.fmt(f),
            Self::Timeout => f.pad("TIMEOUT"),
            Self::Disconnected => f.pad("DISCONNECTED"),
            Self::LeaderMoved => f.pad("LEADER_MOVED"),
        }
    }
}
