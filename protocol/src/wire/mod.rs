//! Kafka's wire primitives, read from and written to borrowed buffers.
//!
//! Every API has *classic* versions (fixed-width lengths) and, from some version on, *flexible*
//! ones (varint lengths and tagged fields). A [`Reader`] or [`Writer`] is told which it handles,
//! so one piece of code serves both. Neither allocates.

mod header;
mod reader;
mod writer;

pub use header::{RequestHeader, ResponseHeader, is_flexible};
pub use reader::Reader;
pub use writer::{FrameStart, Writer};

/// Why bytes are not a valid Kafka primitive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum WireError {
    #[error("the message ends in the middle of a field")]
    Truncated,
    #[error("a length is negative")]
    NegativeLength,
    #[error("a field that must have a value is null")]
    UnexpectedNull,
    #[error("an array claims more elements than the message has bytes")]
    ArrayTooLong,
    #[error("a string is longer than 32767 bytes")]
    StringTooLong,
    #[error("a varint does not fit in 32 bits")]
    VarintTooLong,
    #[error("a string is not UTF-8")]
    NotUtf8,
    #[error("API key {0} is not one of Kafka's")]
    UnknownApiKey(i16),
}

/// Classic strings have a 16-bit length, and Kafka holds flexible ones to the same limit.
pub(crate) const STRING_BYTES_MAX: usize = i16::MAX as usize;

#[cfg(test)]
mod tests;
