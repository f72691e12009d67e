//! Kafka's v2 record batch, which is the same on the wire and on disk.
//!
//! [`Batch`] and [`Batches`] are borrowed views, [`BatchBuilder`] writes batches, and
//! [`Validator`] decides whether a client's batch may be stored.
#![cfg_attr(not(test), deny(clippy::disallowed_methods, clippy::disallowed_types))]

mod builder;
mod codec;
mod compression;
mod error;
mod gap;
mod header;
mod marker;
mod record;
#[cfg(test)]
mod tests;
mod validate;
mod varint;

pub use builder::BatchBuilder;
pub use codec::Codec;
pub use compression::MAX_INFLATED_BYTES;
pub use error::BatchError;
pub(crate) use gap::{MAX_GAP, gap};
pub use header::{
    Batch, Batches, HEADER_BYTES, PREFIX_BYTES, Producer, TimestampType, sequence_after,
    set_producer, stamp,
};
pub(crate) use header::{EXTENT_BYTES, crc32c, declared_size, extent};
pub use marker::{Marker, Outcome, request_sync, set_transactional};
pub use record::{Header, Headers, Record, Records};
pub use validate::{Accepted, Rules, Validator, single};
