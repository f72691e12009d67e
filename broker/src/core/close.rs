//! Why the broker closes a connection.

use std::io;

use acklog_protocol::connection::FrameTooLarge;
use acklog_protocol::guard::{DecodeError, EncodeError};
use acklog_protocol::wire::WireError;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;

/// Kafka's protocol has no reply for any of these.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Close {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(
        "{0}; it may not speak Kafka's protocol in plain text, or exceed socket.request.max.bytes"
    )]
    FrameTooLarge(#[from] FrameTooLarge),
    #[error("{0:?} is not supported")]
    UnsupportedApi(ApiKey),
    #[error("{api:?} version {version} is not supported, only {min} to {max}")]
    UnsupportedVersion {
        api: ApiKey,
        version: i16,
        min: i16,
        max: i16,
    },
    #[error("malformed request: {0}")]
    Unreadable(#[from] WireError),
    #[error("malformed request: {0}")]
    Malformed(#[from] DecodeError),
    #[error("the request names more than {limit} {what}")]
    TooMany { what: &'static str, limit: usize },
    #[error("its request has over {limit} bytes, and only Produce may be so large")]
    TooLargeToDecode { limit: usize },
    #[error(transparent)]
    Unencodable(#[from] EncodeError),
    /// A closed connection is the only way to tell such a producer.
    #[error("a write at acks=0 failed with {0:?}")]
    UnacknowledgedFailure(ResponseError),
    #[error(transparent)]
    OverLimit(OverLimit),
    #[error("it holds much memory, and connections.max.buffered.bytes is reached")]
    OverBudget,
    #[error("its large request is slow to arrive, and others wait for queued.max.request.bytes")]
    SlowLargeRequest,
    #[error("its TLS handshake or its login took too long")]
    HandshakeTimeout,
    #[error("it has been idle for connections.max.idle.ms")]
    Idle,
}

/// Why there is no room for another client.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(crate) enum OverLimit {
    #[error("there are too many connections; raise max.connections")]
    Connections,
    #[error("its address has too many connections; raise max.connections.per.ip")]
    Address,
    #[error("the descriptors that are left are for logs; raise the limit on open files")]
    Descriptors,
}

impl Close {
    /// Clients come and go. Only what an operator could act on is logged.
    pub(crate) fn is_routine(&self) -> bool {
        match self {
            Self::Io(error) => error.kind() != io::ErrorKind::Other,
            Self::Idle => true,
            _ => false,
        }
    }
}
