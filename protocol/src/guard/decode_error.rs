//! Why a message cannot be decoded.

use crate::wire;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DecodeError {
    #[error("version {0} of this message is not supported")]
    Version(i16),
    #[error("at byte {position}: {reason}")]
    Malformed { position: usize, reason: String },
    #[error("the message has more than {0} fields")]
    TooManyFields(usize),
}

impl From<wire::WireError> for DecodeError {
    fn from(cause: wire::WireError) -> Self {
        let reason = cause.to_string();
        Self::Malformed {
            position: 0,
            reason,
        }
    }
}
