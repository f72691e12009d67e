//! The safe way into `kafka-protocol`'s messages.
//!
//! Its decoders trust their input: they allocate whatever length an array claims, so ten bytes
//! can abort the process. The decoders here bound that, for every message that the crate knows.
//! Never call `Decodable::decode` directly.
//!
//! Bytes after the end of a message are ignored, as Kafka ignores them: some clients send a few.

mod bounded;
mod decode_error;

use bytes::{Bytes, BytesMut};
use kafka_protocol::messages::{ApiKey, ConsumerProtocolAssignment, ConsumerProtocolSubscription};
use kafka_protocol::protocol::{Decodable, Encodable, Message, Request};

pub use self::decode_error::DecodeError;
use crate::wire::{self, Reader, RequestHeader, ResponseHeader};

/// The most topics and partitions in a request that is parsed in place.
pub const REQUEST_ITEMS_MAX: usize = 100_000;

/// The most numbers, lengths and strings in a request that is decoded. Each takes a byte or two on
/// the wire and up to a hundred once decoded, so the frame's size alone is no bound.
const REQUEST_FIELDS_MAX: usize = 5 * REQUEST_ITEMS_MAX;

/// The same for a reply, which may describe every partition or setting of a large cluster.
const RESPONSE_FIELDS_MAX: usize = 10_000_000;

/// Any request type of `kafka-protocol`.
pub trait Api: Request {
    fn api_key() -> ApiKey {
        ApiKey::try_from(Self::KEY).expect("every request type has a known key")
    }
}

impl<R: Request> Api for R {}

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
        wire::is_flexible(R::api_key(), version),
        REQUEST_FIELDS_MAX,
    )
}

/// Decodes the reply to an `R` from a frame without its size, and gives its correlation id too.
pub fn decode_response<R: Api>(
    frame: Bytes,
    version: i16,
) -> Result<(i32, R::Response), DecodeError> {
    let (header, body) = ResponseHeader::parse(&frame, R::api_key(), version)?;
    let response = decode(
        frame.slice(body.position()..),
        version,
        body.is_flexible(),
        RESPONSE_FIELDS_MAX,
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
        api_key: R::api_key(),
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
fn decode_embedded<T: Message + Decodable>(bytes: Bytes) -> Result<T, DecodeError> {
    let version = Reader::new(&bytes, false).i16()?;
    decode(
        bytes.slice(2..),
        version.min(T::VERSIONS.max),
        false,
        REQUEST_FIELDS_MAX,
    )
}

fn decode<T: Message + Decodable>(
    body: Bytes,
    version: i16,
    flexible: bool,
    fields_max: usize,
) -> Result<T, DecodeError> {
    if !(T::VERSIONS.min..=T::VERSIONS.max).contains(&version) {
        return Err(DecodeError::Version(version));
    }
    bounded::decode(body, version, flexible, fields_max)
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

#[cfg(test)]
mod tests;
