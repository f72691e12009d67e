use uuid::Uuid;

use super::{STRING_BYTES_MAX, WireError};

/// A cursor over one message. Every read checks the bytes that remain.
#[derive(Clone, Debug)]
pub struct Reader<'a> {
    rest: &'a [u8],
    total: usize,
    flexible: bool,
}

impl<'a> Reader<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8], flexible: bool) -> Self {
        Self {
            rest: bytes,
            total: bytes.len(),
            flexible,
        }
    }

    #[inline]
    pub fn is_flexible(&self) -> bool {
        self.flexible
    }

    #[inline]
    pub(crate) fn set_flexible(&mut self, flexible: bool) {
        self.flexible = flexible;
    }

    /// How many bytes have been read.
    #[inline]
    pub fn position(&self) -> usize {
        self.total - self.rest.len()
    }

    /// The bytes not read yet.
    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    /// The next `len` bytes, as they are.
    #[inline]
    pub fn take(&mut self, len: usize) -> Result<&'a [u8], WireError> {
        let (taken, rest) = self
            .rest
            .split_at_checked(len)
            .ok_or(WireError::Truncated)?;
        self.rest = rest;
        Ok(taken)
    }

    #[inline]
    pub fn bool(&mut self) -> Result<bool, WireError> {
        Ok(self.i8()? != 0)
    }

    #[inline]
    pub fn i8(&mut self) -> Result<i8, WireError> {
        self.fixed().map(i8::from_be_bytes)
    }

    #[inline]
    pub fn i16(&mut self) -> Result<i16, WireError> {
        self.fixed().map(i16::from_be_bytes)
    }

    #[inline]
    pub fn i32(&mut self) -> Result<i32, WireError> {
        self.fixed().map(i32::from_be_bytes)
    }

    #[inline]
    pub fn i64(&mut self) -> Result<i64, WireError> {
        self.fixed().map(i64::from_be_bytes)
    }

    #[inline]
    pub fn uuid(&mut self) -> Result<Uuid, WireError> {
        self.fixed().map(Uuid::from_bytes)
    }

    /// An unsigned varint of at most 32 bits.
    #[inline]
    pub(crate) fn uvarint(&mut self) -> Result<u32, WireError> {
        let mut value = 0;
        for shift in [0, 7, 14, 21] {
            let [byte] = self.fixed()?;
            value |= u32::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        match self.fixed()? {
            [byte @ 0..0x10] => Ok(value | u32::from(byte) << 28),
            _ => Err(WireError::VarintTooLong),
        }
    }

    #[inline]
    pub fn string(&mut self) -> Result<&'a str, WireError> {
        self.nullable_string()?.ok_or(WireError::UnexpectedNull)
    }

    #[inline]
    pub fn nullable_string(&mut self) -> Result<Option<&'a str>, WireError> {
        let bytes = self.nullable_string_bytes()?;
        bytes
            .map(str::from_utf8)
            .transpose()
            .map_err(|_| WireError::NotUtf8)
    }

    /// A string's bytes, not checked for being UTF-8.
    #[inline]
    pub fn nullable_string_bytes(&mut self) -> Result<Option<&'a [u8]>, WireError> {
        let len = if self.flexible {
            self.compact_len()?
        } else {
            classic_len(self.i16()?.into())?
        };
        match len {
            Some(len) if len > STRING_BYTES_MAX => Err(WireError::StringTooLong),
            _ => len.map(|len| self.take(len)).transpose(),
        }
    }

    #[inline]
    pub fn bytes(&mut self) -> Result<&'a [u8], WireError> {
        self.nullable_bytes()?.ok_or(WireError::UnexpectedNull)
    }

    /// A `bytes` or `records` field. It ends at [`position`](Self::position).
    #[inline]
    pub fn nullable_bytes(&mut self) -> Result<Option<&'a [u8]>, WireError> {
        self.long_len()?.map(|len| self.take(len)).transpose()
    }

    /// An array's element count, which is never more than the bytes that remain.
    #[inline]
    pub fn array_len(&mut self) -> Result<usize, WireError> {
        self.nullable_array_len()?.ok_or(WireError::UnexpectedNull)
    }

    #[inline]
    pub fn nullable_array_len(&mut self) -> Result<Option<usize>, WireError> {
        match self.long_len()? {
            Some(len) if len > self.rest.len() => Err(WireError::ArrayTooLong),
            len => Ok(len),
        }
    }

    /// Skips the tagged fields that end a struct. Classic versions have none.
    #[inline]
    pub fn skip_tags(&mut self) -> Result<(), WireError> {
        self.tags(|_, _| Ok(()))
    }

    /// Gives each tagged field that ends a struct to `visit`, with a reader over its value alone.
    #[inline]
    pub fn tags<E: From<WireError>>(
        &mut self,
        mut visit: impl FnMut(u32, Reader<'a>) -> Result<(), E>,
    ) -> Result<(), E> {
        if self.flexible {
            for _ in 0..self.uvarint()? {
                let tag = self.uvarint()?;
                let len = self.uvarint()?;
                visit(tag, Reader::new(self.take(len as usize)?, true))?;
            }
        }
        Ok(())
    }

    #[inline]
    fn fixed<const N: usize>(&mut self) -> Result<[u8; N], WireError> {
        let (taken, rest) = self.rest.split_first_chunk().ok_or(WireError::Truncated)?;
        self.rest = rest;
        Ok(*taken)
    }

    #[inline]
    fn long_len(&mut self) -> Result<Option<usize>, WireError> {
        if self.flexible {
            self.compact_len()
        } else {
            classic_len(self.i32()?)
        }
    }

    #[inline]
    fn compact_len(&mut self) -> Result<Option<usize>, WireError> {
        Ok((self.uvarint()? as usize).checked_sub(1))
    }
}

#[inline]
fn classic_len(len: i32) -> Result<Option<usize>, WireError> {
    match len {
        -1 => Ok(None),
        _ => usize::try_from(len)
            .map(Some)
            .map_err(|_| WireError::NegativeLength),
    }
}
