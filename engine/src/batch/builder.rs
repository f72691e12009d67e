//! Writing batches.

use super::codec::Codec;
use super::header::{HEADER_BYTES, MAGIC, PREFIX_BYTES, Producer, at, put};
use super::record::Header;
use super::varint;
use crate::{LeaderEpoch, Offset, Timestamp};

/// Builds one batch after another in the same buffer.
///
/// ```
/// use acklog_engine::Timestamp;
/// use acklog_engine::batch::{Batch, BatchBuilder, Codec};
///
/// let mut builder = BatchBuilder::new();
/// builder.push(Timestamp(1), Some(b"key"), Some(b"value"));
/// let bytes = builder.finish(Codec::Lz4, None);
/// assert_eq!(Batch::parse(bytes).unwrap().record_count(), 1);
/// ```
#[derive(Clone, Debug, Default)]
pub struct BatchBuilder {
    /// Room for the header, then the plain records. Stale while `count` is 0.
    plain: Vec<u8>,
    compressed: Vec<u8>,
    count: i32,
    base_timestamp: Timestamp,
    max_timestamp: Timestamp,
}

impl BatchBuilder {
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a record without headers.
    #[inline]
    pub fn push(&mut self, timestamp: Timestamp, key: Option<&[u8]>, value: Option<&[u8]>) {
        self.push_with_headers(timestamp, key, value, &[]);
    }

    pub fn push_with_headers(
        &mut self,
        timestamp: Timestamp,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[Header<'_>],
    ) {
        if self.count == 0 {
            self.plain.clear();
            self.plain.resize(HEADER_BYTES, 0);
            (self.base_timestamp, self.max_timestamp) = (timestamp, timestamp);
        }
        self.max_timestamp = self.max_timestamp.max(timestamp);
        let timestamp_delta = timestamp.0.wrapping_sub(self.base_timestamp.0);
        let header_size = |h: &Header<'_>| field_size(Some(h.key)) + field_size(h.value);
        let size = 1
            + varint::size(timestamp_delta)
            + varint::size(self.count.into())
            + field_size(key)
            + field_size(value)
            + varint::size(headers.len() as i64)
            + headers.iter().map(header_size).sum::<usize>();

        let out = &mut self.plain;
        varint::put(out, size as i64);
        out.push(0);
        varint::put(out, timestamp_delta);
        varint::put(out, self.count.into());
        put_field(out, key);
        put_field(out, value);
        varint::put(out, headers.len() as i64);
        for header in headers {
            put_field(out, Some(header.key));
            put_field(out, header.value);
        }
        self.count += 1;
    }

    pub fn record_count(&self) -> i32 {
        self.count
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The batch's size so far, header included, before compression.
    pub fn size(&self) -> usize {
        if self.is_empty() {
            HEADER_BYTES
        } else {
            self.plain.len()
        }
    }

    /// Forgets the records pushed since the last [`finish`](Self::finish).
    pub fn clear(&mut self) {
        self.count = 0;
    }

    /// Returns the batch as a producer sends it. The next push starts a new one.
    ///
    /// # Panics
    /// If no record was pushed, the batch exceeds the format's 2 GiB, or the codec's cargo feature
    /// is off.
    pub fn finish(&mut self, codec: Codec, producer: Option<Producer>) -> &mut [u8] {
        let count = std::mem::take(&mut self.count);
        assert!(count > 0, "a batch needs at least one record");
        let batch = if codec == Codec::None {
            &mut self.plain
        } else {
            self.compressed.clear();
            self.compressed.resize(HEADER_BYTES, 0);
            if let Err(error) = codec.compress(&self.plain[HEADER_BYTES..], &mut self.compressed) {
                panic!("{error}");
            }
            &mut self.compressed
        };
        let length = i32::try_from(batch.len() - PREFIX_BYTES).expect("a batch is under 2 GiB");
        super::stamp(batch, Offset(0), LeaderEpoch(-1));
        put(batch, at::LENGTH, length.to_be_bytes());
        batch[at::MAGIC] = MAGIC;
        put(batch, at::ATTRIBUTES, (codec as u16).to_be_bytes());
        put(batch, at::LAST_OFFSET_DELTA, (count - 1).to_be_bytes());
        put(
            batch,
            at::BASE_TIMESTAMP,
            self.base_timestamp.0.to_be_bytes(),
        );
        put(batch, at::MAX_TIMESTAMP, self.max_timestamp.0.to_be_bytes());
        put(batch, at::RECORD_COUNT, count.to_be_bytes());
        super::set_producer(batch, producer);
        batch
    }
}

#[inline]
fn field_size(field: Option<&[u8]>) -> usize {
    field.map_or(1, |bytes| varint::size(bytes.len() as i64) + bytes.len())
}

#[inline]
fn put_field(out: &mut Vec<u8>, field: Option<&[u8]>) {
    varint::put(out, field.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(field.unwrap_or_default());
}
