use std::{fmt, io};

use acklog_engine::Offset;
use acklog_engine::batch::BatchError;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::StrBytes;

use crate::guard::{DecodeError, EncodeError};
use crate::security::SecurityError;

/// One of Kafka's error codes. It displays as Kafka's name for it, such as `NOT_ENOUGH_REPLICAS`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ErrorCode(pub i16);

impl ErrorCode {
    /// `None` for the code 0, which means success.
    pub fn kind(self) -> Option<ResponseError> {
        ResponseError::try_from_code(self.0)
    }
}

impl From<ResponseError> for ErrorCode {
    fn from(error: ResponseError) -> Self {
        Self(error.code())
    }
}

impl fmt::Display for ErrorCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let camel_case = match self.kind() {
            None => return f.pad("NONE"),
            Some(ResponseError::Unknown(code)) => return f.pad(&format!("ERROR_{code}")),
            Some(known) => known.to_string(),
        };
        let mut name = String::new();
        for letter in camel_case.chars() {
            if letter.is_ascii_uppercase() && !name.is_empty() {
                name.push('_');
            }
            name.push(letter.to_ascii_uppercase());
        }
        f.pad(&name)
    }
}

impl fmt::Debug for ErrorCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("`{address}` is not a broker's address ({cause}); write HOST:PORT")]
    Address { address: String, cause: io::Error },
    #[error("cannot connect to {address}: {cause}; is a broker listening there?")]
    Connect { address: String, cause: io::Error },
    /// The request may or may not have been carried out.
    #[error("no reply from {address}: {cause}")]
    Io { address: String, cause: io::Error },
    #[error(
        "{address} does not answer in Kafka's protocol ({reason}); is it a broker's listener, and does security.protocol match it?"
    )]
    NotKafka { address: String, reason: String },
    /// One end does not trust the other, which trying again will not change.
    #[error("{address}: {cause}")]
    Security {
        address: String,
        cause: SecurityError,
    },
    #[error("{address} sent a malformed {api_key:?} reply: {cause}")]
    Decode {
        address: String,
        api_key: ApiKey,
        cause: DecodeError,
    },
    #[error(transparent)]
    Encode(#[from] EncodeError),
    #[error("{address} serves no version of {api_key:?} that this client can send")]
    Unsupported { address: String, api_key: ApiKey },
    /// The broker answered with an error code. `message` is its own, or else our explanation.
    #[error("{subject}: {code}{}", message.as_ref().map(|text| format!(": {text}")).unwrap_or_default())]
    Broker {
        subject: String,
        code: ErrorCode,
        message: Option<String>,
    },
    #[error("{subject} is corrupt at offset {offset}: {cause}")]
    Corrupt {
        subject: String,
        offset: Offset,
        cause: BatchError,
    },
    #[error("the broker's reply leaves out {subject}")]
    Incomplete { subject: String },
    #[error("gave up waiting for {subject}")]
    TimedOut { subject: String },
}

impl Error {
    /// The broker's error, if it answered with one.
    pub fn kind(&self) -> Option<ResponseError> {
        match self {
            Self::Broker { code, .. } => code.kind(),
            _ => None,
        }
    }

    pub(super) fn is_connection_failure(&self) -> bool {
        matches!(
            self,
            Self::Address { .. } | Self::Connect { .. } | Self::Io { .. }
        )
    }

    /// Whether the same request may work later, or on another broker.
    pub(super) fn is_retriable(&self) -> bool {
        self.is_connection_failure() || self.kind().is_some_and(|kind| kind.is_retriable())
    }

    pub(super) fn broker(subject: impl fmt::Display, kind: ResponseError, message: String) -> Self {
        Self::Broker {
            subject: subject.to_string(),
            code: kind.into(),
            message: Some(message),
        }
    }
}

/// Turns a reply's error code into a result.
pub(super) fn check(
    subject: impl fmt::Display,
    code: i16,
    message: Option<&StrBytes>,
) -> Result<(), Error> {
    if code == 0 {
        return Ok(());
    }
    let message = message
        .filter(|text| !text.is_empty())
        .map(ToString::to_string);
    Err(Error::Broker {
        subject: subject.to_string(),
        code: ErrorCode(code),
        message,
    })
}

/// The result for the one thing that a request named.
pub(super) fn only<T>(subject: impl fmt::Display, results: Vec<T>) -> Result<T, Error> {
    results.into_iter().next().ok_or_else(|| Error::Incomplete {
        subject: subject.to_string(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_carry_kafkas_name_and_the_brokers_message() {
        let names = [0, -1, 20, 9999].map(|code| ErrorCode(code).to_string());
        assert_eq!(
            names,
            [
                "NONE",
                "UNKNOWN_SERVER_ERROR",
                "NOT_ENOUGH_REPLICAS_AFTER_APPEND",
                "ERROR_9999"
            ]
        );
        let error = check("topic `t`", 36, Some(&"It exists.".into())).unwrap_err();
        assert_eq!(
            error.to_string(),
            "topic `t`: TOPIC_ALREADY_EXISTS: It exists."
        );
        assert_eq!(error.kind(), Some(ResponseError::TopicAlreadyExists));
    }
}
