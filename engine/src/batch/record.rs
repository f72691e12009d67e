//! The records inside a batch, and removing some of them.

use super::compression::MAX_INFLATED_BYTES;
use super::error::BatchError;
use super::header::{
    Batch, CODEC_MASK, HEADER_BYTES, PREFIX_BYTES, TimestampType, at, put, update_crc,
};
use super::varint;
use crate::{Offset, Timestamp};

/// One record, borrowed from its batch.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Record<'a> {
    pub offset: Offset,
    /// What a consumer sees: in a LogAppendTime batch, the batch's time.
    pub timestamp: Timestamp,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: Headers<'a>,
}

/// A record header. Clients write the key as UTF-8, but nothing checks that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header<'a> {
    pub key: &'a [u8],
    pub value: Option<&'a [u8]>,
}

/// A record's headers, in order.
#[derive(Clone, Debug)]
pub struct Headers<'a> {
    rest: &'a [u8],
}

impl<'a> Iterator for Headers<'a> {
    type Item = Header<'a>;

    fn next(&mut self) -> Option<Header<'a>> {
        take_header(&mut self.rest)
    }
}

/// A batch's records, in order. Stops after the first error.
#[derive(Clone, Debug)]
pub struct Records<'a> {
    rest: &'a [u8],
    index: i32,
    count: i32,
    base_offset: Offset,
    base_timestamp: Timestamp,
    log_append_time: Option<Timestamp>,
}

impl<'a> Records<'a> {
    fn new(batch: &Batch<'_>, plain: &'a [u8]) -> Self {
        let stamped = batch.timestamp_type() == TimestampType::LogAppendTime;
        Self {
            rest: plain,
            index: 0,
            count: batch.record_count(),
            base_offset: batch.base_offset(),
            base_timestamp: batch.base_timestamp(),
            log_append_time: stamped.then(|| batch.max_timestamp()),
        }
    }

    /// Yields the times that the producer wrote, whatever the batch's flag says.
    pub(super) fn with_create_times(mut self) -> Self {
        self.log_append_time = None;
        self
    }

    #[inline]
    fn take_record(&mut self) -> Option<Record<'a>> {
        let (_attributes, mut body) = take_nullable(&mut self.rest)??.split_first()?;
        let timestamp_delta = varint::take_i64(&mut body)?;
        let offset_delta = varint::take_i32(&mut body)?;
        let key = take_nullable(&mut body)?;
        let value = take_nullable(&mut body)?;
        let header_count = u32::try_from(varint::take_i32(&mut body)?).ok()?;
        let headers = Headers { rest: body };
        for _ in 0..header_count {
            take_header(&mut body)?;
        }
        let created = Timestamp(self.base_timestamp.0.wrapping_add(timestamp_delta));
        body.is_empty().then_some(Record {
            offset: Offset(self.base_offset.0.wrapping_add(offset_delta.into())),
            timestamp: self.log_append_time.unwrap_or(created),
            key,
            value,
            headers,
        })
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Result<Record<'a>, BatchError>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let error = if self.index < self.count {
            if let Some(record) = self.take_record() {
                self.index += 1;
                return Some(Ok(record));
            }
            BatchError::MalformedRecord { index: self.index }
        } else if self.rest.is_empty() {
            return None;
        } else {
            BatchError::LeftoverBytes
        };
        (self.rest, self.count) = (&[], 0);
        Some(Err(error))
    }
}

impl<'a> Batch<'a> {
    /// The records. Compressed ones are inflated into `scratch`, up to [`MAX_INFLATED_BYTES`];
    /// plain ones are read in place.
    pub fn records<'s>(&self, scratch: &'s mut Vec<u8>) -> Result<Records<'s>, BatchError>
    where
        'a: 's,
    {
        let stored = &self.bytes[HEADER_BYTES..];
        let plain = self.codec()?.inflate(stored, scratch, MAX_INFLATED_BYTES)?;
        Ok(Records::new(self, plain))
    }

    /// Returns how many records `keeps` accepts. Unless that is all of them, `out` gets a batch of
    /// just those, byte for byte, with the same offsets, producer, epoch and codec.
    pub(crate) fn retain(
        &self,
        mut keeps: impl FnMut(&Record<'_>) -> bool,
        scratch: &mut Vec<u8>,
        out: &mut Vec<u8>,
    ) -> Result<i32, BatchError> {
        let (mut records, mut kept) = (self.records(scratch)?, Vec::new());
        let mut max_timestamp = Timestamp::NONE;
        while let (rest, Some(record)) = (records.rest, records.next().transpose()?) {
            if keeps(&record) {
                kept.push(&rest[..rest.len() - records.rest.len()]);
                max_timestamp = max_timestamp.max(record.timestamp);
            }
        }
        let count = kept.len() as i32;
        if count == self.record_count() {
            return Ok(count);
        }

        out.clear();
        out.extend_from_slice(&self.bytes[..HEADER_BYTES]);
        if kept.is_empty() {
            put(
                out,
                at::ATTRIBUTES,
                (self.attributes() & !CODEC_MASK).to_be_bytes(),
            );
            put(out, at::BASE_TIMESTAMP, Timestamp::NONE.0.to_be_bytes());
        } else {
            self.codec()?.compress(&kept.concat(), out)?;
            put(out, at::MAX_TIMESTAMP, max_timestamp.0.to_be_bytes());
        }
        let length = (out.len() - PREFIX_BYTES) as i32;
        put(out, at::LENGTH, length.to_be_bytes());
        put(out, at::RECORD_COUNT, count.to_be_bytes());
        update_crc(out);
        Ok(count)
    }
}

fn take_header<'a>(bytes: &mut &'a [u8]) -> Option<Header<'a>> {
    Some(Header {
        key: take_nullable(bytes)??,
        value: take_nullable(bytes)?,
    })
}

/// The outer `None` is a malformed field, the inner one a null.
#[inline]
fn take_nullable<'a>(bytes: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match varint::take_i32(bytes)? {
        -1 => Some(None),
        length => bytes.split_off(..usize::try_from(length).ok()?).map(Some),
    }
}
