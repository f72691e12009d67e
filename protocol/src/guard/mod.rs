//! The safe way into `kafka-protocol`'s messages.
//!
//! Its decoders trust their input: they allocate whatever length an array claims, so ten bytes
//! can abort the process, and they ignore the declared size of a tagged field that they know.
//! Each decoder here first walks the bytes against the message's layout, allocating nothing, and
//! hands over only those whose every length is real. Never call `Decodable::decode` directly.
//!
//! Bytes after the end of a message are ignored, as Kafka ignores them: some clients send a few.

mod schema;
mod walk;

use bytes::{Bytes, BytesMut};
use kafka_protocol::messages::{ApiKey, ConsumerProtocolAssignment, ConsumerProtocolSubscription};
use kafka_protocol::protocol::{Decodable, Encodable, Message, Request};

use crate::wire::{self, Reader, RequestHeader, ResponseHeader, WireError};
use sealed::Layout;

/// The most strings, structs and tagged fields in one request's arrays. Each takes a byte or two
/// on the wire and up to a few hundred once decoded, so the frame's size alone is no bound.
pub const REQUEST_ITEMS_MAX: usize = 100_000;

/// The same for a reply, which may describe every partition or setting of a large cluster.
pub(crate) const RESPONSE_ITEMS_MAX: usize = 1_000_000;

/// A request type whose layout, and whose reply's layout, the guard knows.
pub trait Api: Request<Response: Layout> + Layout {
    const API_KEY: ApiKey;
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DecodeError {
    #[error("version {0} of this message is not supported")]
    Version(i16),
    #[error("in `{field}`, {cause}")]
    Malformed {
        field: &'static str,
        cause: WireError,
    },
    #[error("tagged field `{field}` is not as long as it says")]
    TagSize { field: &'static str },
    #[error("at `{field}`, the message has more than {limit} items")]
    TooManyItems { field: &'static str, limit: usize },
    /// The lengths are sound, but a value is not: a null name, say.
    #[error("{0}")]
    Value(String),
}

/// Most often, a field is set that the chosen version does not have.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot encode {api_key:?} version {version}: {reason}")]
pub struct EncodeError {
    api_key: ApiKey,
    version: i16,
    reason: String,
}

/// Decodes a request's body: what follows the header that [`RequestHeader::parse`] read.
pub fn decode_request<R: Api>(body: Bytes, version: i16) -> Result<R, DecodeError> {
    decode(
        body,
        version,
        wire::is_flexible(R::API_KEY, version),
        REQUEST_ITEMS_MAX,
    )
}

/// Decodes the reply to an `R` from a frame without its size, and gives its correlation id too.
pub fn decode_response<R: Api>(
    frame: Bytes,
    version: i16,
) -> Result<(i32, R::Response), DecodeError> {
    let (header, body) = ResponseHeader::parse(&frame, R::API_KEY, version).map_err(|cause| {
        DecodeError::Malformed {
            field: "header",
            cause,
        }
    })?;
    let response = decode(
        frame.slice(body.position()..),
        version,
        body.is_flexible(),
        RESPONSE_ITEMS_MAX,
    )?;
    Ok((header.correlation_id, response))
}

/// A whole request frame, size included.
pub fn encode_request<R: Api>(
    request: &R,
    version: i16,
    correlation_id: i32,
    client_id: &str,
) -> Result<Bytes, EncodeError> {
    let mut frame = BytesMut::new();
    let header = RequestHeader {
        api_key: R::API_KEY,
        version,
        correlation_id,
        client_id,
    };
    let (_, start) = header.begin(&mut frame);
    finish(frame, start, request, header.response())
}

/// A whole reply frame, size included.
pub fn encode_response(
    response: &impl Encodable,
    header: ResponseHeader,
) -> Result<Bytes, EncodeError> {
    let mut frame = BytesMut::new();
    let (_, start) = header.begin(&mut frame);
    finish(frame, start, response, header)
}

/// Decodes the metadata that a consumer sends with JoinGroup.
pub fn decode_subscription(bytes: Bytes) -> Result<ConsumerProtocolSubscription, DecodeError> {
    decode_embedded(bytes)
}

/// Decodes the assignment that a consumer gets from SyncGroup.
pub fn decode_assignment(bytes: Bytes) -> Result<ConsumerProtocolAssignment, DecodeError> {
    decode_embedded(bytes)
}

/// These messages start with their version, and later versions only append fields.
fn decode_embedded<T: Layout + Message + Decodable>(bytes: Bytes) -> Result<T, DecodeError> {
    let version = Reader::new(&bytes, false)
        .i16()
        .map_err(|cause| DecodeError::Malformed {
            field: "version",
            cause,
        })?;
    decode(
        bytes.slice(2..),
        version.min(T::VERSIONS.max),
        false,
        REQUEST_ITEMS_MAX,
    )
}

fn decode<T: Layout + Message + Decodable>(
    mut body: Bytes,
    version: i16,
    flexible: bool,
    items_max: usize,
) -> Result<T, DecodeError> {
    if !(T::VERSIONS.min..=T::VERSIONS.max).contains(&version) {
        return Err(DecodeError::Version(version));
    }
    let len = walk::measure(T::FIELDS, Reader::new(&body, flexible), version, items_max)?;
    body.truncate(len);
    T::decode(&mut body, version).map_err(|error| DecodeError::Value(error.to_string()))
}

fn finish(
    mut frame: BytesMut,
    start: wire::FrameStart,
    body: &impl Encodable,
    ResponseHeader {
        api_key, version, ..
    }: ResponseHeader,
) -> Result<Bytes, EncodeError> {
    body.encode(&mut frame, version)
        .map_err(|error| EncodeError {
            api_key,
            version,
            reason: error.to_string(),
        })?;
    wire::Writer::new(&mut frame, false).end_frame(start, 0);
    Ok(frame.freeze())
}

mod sealed {
    pub trait Layout {
        const FIELDS: &[super::schema::Field];
    }
}

#[cfg(test)]
mod tests;
