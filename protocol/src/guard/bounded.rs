//! A buffer that keeps `kafka-protocol`'s decoders from allocating what a length only claims.
//!
//! The decoders reserve room for an array as soon as they have read its length, and they read
//! everything through this buffer. It does not know the message's layout. So it hands out a small
//! stand-in for any number that would be dangerous as an array's length, and gives the real number
//! its effect if the decoder then asks for that many bytes.
//!
//! - A varint is always a length or a tag. If no request for bytes follows a stand-in, the message
//!   is refused.
//! - An `i32` is a length only in versions before the flexible ones, and may as well be a timeout.
//!   Its stand-in is one more than the fields that can still be read, so an array of that length
//!   fails. A decode that succeeds thus proves every length real, and is repeated without
//!   stand-ins to get the real numbers.

use std::ops::Range;

use bytes::{Buf, Bytes, TryGetError};
use kafka_protocol::protocol::Decodable;
use kafka_protocol::protocol::buf::{ByteBuf, NotEnoughBytesError};

use super::decode_error::DecodeError;

const VARINT_BYTES_MAX: u32 = 5;
/// A varint's first two bytes pass unchecked. They can claim no more than 16,383 elements.
const UNCHECKED_VARINT_BYTES: u32 = 2;
const VARINT_CONTINUES: u8 = 0x80;

/// Decodes a message of at most `fields_max` numbers, lengths and strings.
pub(super) fn decode<T: Decodable>(
    body: Bytes,
    version: i16,
    is_flexible: bool,
    fields_max: usize,
) -> Result<T, DecodeError> {
    let mut buffer = Bounded {
        rest: body.clone(),
        fields_left: fields_max,
        is_flexible,
        varint_bytes: 0,
        varint_tail: Bytes::new(),
        withheld: 0,
        has_replaced_i32: false,
        must_take_bytes: false,
    };
    let outcome = T::decode(&mut buffer, version);
    let position = body.len() - buffer.rest.len();
    let malformed = |reason: String| DecodeError::Malformed { position, reason };
    match outcome {
        _ if buffer.must_take_bytes => Err(malformed("a length is too large".into())),
        Err(_) if buffer.fields_left == 0 => Err(DecodeError::TooManyFields(fields_max)),
        Err(error) if error.is::<TryGetError>() || error.is::<NotEnoughBytesError>() => {
            Err(malformed("the message ends too early".into()))
        }
        Err(error) => Err(malformed(error.to_string())),
        Ok(_) if buffer.has_replaced_i32 => {
            T::decode(&mut body.clone(), version).map_err(|error| malformed(error.to_string()))
        }
        Ok(message) => Ok(message),
    }
}

struct Bounded {
    rest: Bytes,
    fields_left: usize,
    is_flexible: bool,
    /// How many bytes in a row have said that a varint goes on.
    varint_bytes: u32,
    /// The rest of a long varint that has been checked.
    varint_tail: Bytes,
    /// By how much the last number read exceeds its stand-in.
    withheld: usize,
    has_replaced_i32: bool,
    /// The last number read was a varint's stand-in, so nothing but its bytes may be read.
    must_take_bytes: bool,
}

impl Bounded {
    /// The most elements that an array beginning here can have, as each takes a byte and a field.
    fn elements_max(&self) -> usize {
        self.rest.len().min(self.fields_left)
    }

    /// Takes what follows a varint's unchecked bytes, and returns the first byte to hand out.
    fn check_varint_tail(&mut self) -> Result<u8, TryGetError> {
        let (tail, mut high) = (self.rest.clone(), 0);
        for index in 0..VARINT_BYTES_MAX - UNCHECKED_VARINT_BYTES {
            let byte = self.take::<1>()?[0];
            high |= usize::from(byte & !VARINT_CONTINUES) << (7 * index);
            if byte < VARINT_CONTINUES {
                break;
            }
        }
        let mut tail = tail.slice(..tail.len() - self.rest.len());
        let shift = 7 * UNCHECKED_VARINT_BYTES;
        let has_ended = tail.last().is_some_and(|&last| last < VARINT_CONTINUES);
        if has_ended && high << shift <= self.elements_max() {
            let first = tail.get_u8();
            self.varint_tail = tail;
            return Ok(first);
        }
        self.withheld = high.saturating_sub(1) << shift;
        self.must_take_bytes = true;
        Ok(high.min(1) as u8)
    }

    fn take<const N: usize>(&mut self) -> Result<[u8; N], TryGetError> {
        let mut bytes = [0; N];
        self.try_copy_to_slice(&mut bytes).map(|()| bytes)
    }
}

impl Buf for Bounded {
    fn remaining(&self) -> usize {
        match self.must_take_bytes || self.fields_left == 0 {
            true => 0,
            false => self.rest.len(),
        }
    }

    fn chunk(&self) -> &[u8] {
        &self.rest[..self.remaining()]
    }

    fn advance(&mut self, count: usize) {
        self.rest.advance(count);
        self.fields_left = self.fields_left.saturating_sub(1);
        (self.varint_bytes, self.withheld) = (0, 0);
        self.varint_tail.clear();
    }

    fn try_get_u8(&mut self) -> Result<u8, TryGetError> {
        if let Ok(byte) = self.varint_tail.try_get_u8() {
            return Ok(byte);
        }
        let earlier = self.varint_bytes;
        if earlier == UNCHECKED_VARINT_BYTES {
            return self.check_varint_tail();
        }
        let [byte] = self.take()?;
        if self.is_flexible && byte >= VARINT_CONTINUES {
            self.varint_bytes = earlier + 1;
        }
        Ok(byte)
    }

    fn try_get_i32(&mut self) -> Result<i32, TryGetError> {
        let number = i32::from_be_bytes(self.take()?);
        let stand_in = self.elements_max() + 1;
        match usize::try_from(number) {
            Ok(length) if !self.is_flexible && length > stand_in => {
                (self.withheld, self.has_replaced_i32) = (length - stand_in, true);
                Ok(stand_in as i32)
            }
            _ => Ok(number),
        }
    }
}

impl ByteBuf for Bounded {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.rest.slice(range)
    }

    fn get_bytes(&mut self, size: usize) -> Bytes {
        let bytes = self.rest.slice(..size);
        self.advance(size);
        bytes
    }

    fn try_get_bytes(&mut self, size: usize) -> Result<Bytes, NotEnoughBytesError> {
        let size = size + self.withheld;
        self.must_take_bytes = false;
        match size <= self.remaining() {
            true => Ok(self.get_bytes(size)),
            false => Err(NotEnoughBytesError),
        }
    }
}
