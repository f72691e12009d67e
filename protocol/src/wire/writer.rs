use bytes::BufMut;
use uuid::Uuid;

use super::STRING_BYTES_MAX;

/// Appends Kafka primitives to a caller's buffer: a `Vec<u8>` or a `BytesMut`.
#[derive(Debug)]
pub struct Writer<'a, B = Vec<u8>> {
    out: &'a mut B,
    flexible: bool,
}

/// Where a frame's size goes, once [`Writer::end_frame`] knows it.
#[derive(Debug)]
#[must_use = "a frame has no size until `end_frame` is called"]
pub struct FrameStart(usize);

impl<'a, B: BufMut + AsMut<[u8]>> Writer<'a, B> {
    #[inline]
    pub fn new(out: &'a mut B, flexible: bool) -> Self {
        Self { out, flexible }
    }

    #[inline]
    pub fn is_flexible(&self) -> bool {
        self.flexible
    }

    #[inline]
    pub(crate) fn set_flexible(&mut self, flexible: bool) {
        self.flexible = flexible;
    }

    /// The length of the buffer so far.
    #[inline]
    pub fn position(&mut self) -> usize {
        self.out.as_mut().len()
    }

    /// Leaves room for a frame's size.
    #[inline]
    pub fn begin_frame(&mut self) -> FrameStart {
        let start = FrameStart(self.position());
        self.i32(0);
        start
    }

    /// Fills in the frame's size: all that was written since, plus `spliced` bytes that the
    /// caller sends from elsewhere, such as records from a mapping.
    #[inline]
    pub fn end_frame(&mut self, FrameStart(start): FrameStart, spliced: usize) {
        let size = self.position() - start - 4 + spliced;
        let size = i32::try_from(size).expect("callers bound their frames far below 2 GiB");
        self.out.as_mut()[start..start + 4].copy_from_slice(&size.to_be_bytes());
    }

    /// Bytes as they are, with no length.
    #[inline]
    pub fn raw(&mut self, bytes: &[u8]) {
        self.out.put_slice(bytes);
    }

    #[inline]
    pub fn bool(&mut self, value: bool) {
        self.i8(value.into());
    }

    #[inline]
    pub fn i8(&mut self, value: i8) {
        self.raw(&value.to_be_bytes());
    }

    #[inline]
    pub fn i16(&mut self, value: i16) {
        self.raw(&value.to_be_bytes());
    }

    #[inline]
    pub fn i32(&mut self, value: i32) {
        self.raw(&value.to_be_bytes());
    }

    #[inline]
    pub fn i64(&mut self, value: i64) {
        self.raw(&value.to_be_bytes());
    }

    #[inline]
    pub fn uuid(&mut self, value: Uuid) {
        self.raw(value.as_bytes());
    }

    #[inline]
    pub(crate) fn uvarint(&mut self, mut value: u32) {
        while value >= 0x80 {
            self.raw(&[value as u8 | 0x80]);
            value >>= 7;
        }
        self.raw(&[value as u8]);
    }

    /// A string. One that a [`Reader`](super::Reader) gave always fits; a longer one, such as a
    /// message that quotes it, is cut to [`STRING_BYTES_MAX`].
    #[inline]
    pub fn string(&mut self, value: &str) {
        let value = &value[..value.floor_char_boundary(STRING_BYTES_MAX)];
        if self.flexible {
            self.uvarint(value.len() as u32 + 1);
        } else {
            self.i16(value.len() as i16);
        }
        self.raw(value.as_bytes());
    }

    #[inline]
    pub fn nullable_string(&mut self, value: Option<&str>) {
        match value {
            Some(value) => self.string(value),
            None if self.flexible => self.uvarint(0),
            None => self.i16(-1),
        }
    }

    /// A `bytes` or `records` field.
    #[inline]
    pub fn bytes(&mut self, value: &[u8]) {
        self.bytes_len(value.len());
        self.raw(value);
    }

    /// Only the length of a `bytes` or `records` field whose content the caller sends itself.
    #[inline]
    pub fn bytes_len(&mut self, len: usize) {
        let len = i32::try_from(len).expect("callers bound their frames far below 2 GiB");
        if self.flexible {
            self.uvarint(len as u32 + 1);
        } else {
            self.i32(len);
        }
    }

    #[inline]
    pub fn array_len(&mut self, len: usize) {
        self.bytes_len(len);
    }

    /// A null array, `bytes` or `records` field.
    #[inline]
    #[cfg(test)]
    pub(crate) fn null_array(&mut self) {
        if self.flexible {
            self.uvarint(0);
        } else {
            self.i32(-1);
        }
    }

    /// Ends a struct that has no tagged fields.
    #[inline]
    pub fn no_tags(&mut self) {
        self.tag_count(0);
    }

    /// Ends a struct with `count` tagged fields, which follow in rising order. Classic versions
    /// cannot carry any.
    #[inline]
    pub fn tag_count(&mut self, count: u32) {
        if self.flexible {
            self.uvarint(count);
        } else {
            assert_eq!(count, 0, "classic versions have no tagged fields");
        }
    }

    /// One tagged field, whose value `write` writes.
    #[inline]
    pub fn tag(&mut self, tag: u32, write: impl FnOnce(&mut Self)) {
        self.uvarint(tag);
        let start = self.position();
        write(self);
        let len = self.position() - start;
        // The size precedes the value but is known only now: append it and rotate it into place.
        self.uvarint(len as u32);
        self.out.as_mut()[start..].rotate_left(len);
    }
}
