//! What Kafka's internal records have in common: an i16 type or version, and then a message.

use acklog_engine::batch::BatchError;
use acklog_protocol::wire::{Reader, WireError, Writer};

/// Why a partition cannot be loaded. Skipping the record would hand out stale state.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum UnreadableRecord {
    #[error("a record has type or version {0}, which needs a newer acklog")]
    Version(i16),
    #[error("a record is not one that acklog writes")]
    Malformed,
    #[error("a record is malformed: {0}")]
    Wire(#[from] WireError),
    #[error(transparent)]
    Batch(#[from] BatchError),
}

pub(crate) fn encode_versioned(
    version: i16,
    is_flexible: bool,
    write: impl FnOnce(&mut Writer<'_>),
) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut writer = Writer::new(&mut bytes, is_flexible);
    writer.i16(version);
    write(&mut writer);
    bytes
}

pub(crate) trait WriteExt {
    fn array<I>(&mut self, items: I, write: impl FnMut(&mut Self, I::Item))
    where
        I: IntoIterator<IntoIter: ExactSizeIterator>;
}

impl WriteExt for Writer<'_> {
    fn array<I>(&mut self, items: I, mut write: impl FnMut(&mut Self, I::Item))
    where
        I: IntoIterator<IntoIter: ExactSizeIterator>,
    {
        let items = items.into_iter();
        self.array_len(items.len());
        items.for_each(|item| write(self, item));
    }
}

pub(crate) trait ReadExt<'a>: Sized {
    /// A reader behind the version, which must be the given one.
    fn versioned(
        bytes: &'a [u8],
        version: i16,
        is_flexible: bool,
    ) -> Result<Self, UnreadableRecord>;
    /// A null array is empty.
    fn array<T, C: FromIterator<T>>(
        &mut self,
        read: impl FnMut(&mut Self) -> Result<T, WireError>,
    ) -> Result<C, WireError>;
    fn text(&mut self) -> Result<String, WireError>;
    fn nullable_text(&mut self) -> Result<Option<String>, WireError>;
}

impl<'a> ReadExt<'a> for Reader<'a> {
    fn versioned(
        bytes: &'a [u8],
        version: i16,
        is_flexible: bool,
    ) -> Result<Self, UnreadableRecord> {
        let mut reader = Reader::new(bytes, is_flexible);
        match reader.i16()? {
            found if found == version => Ok(reader),
            other => Err(UnreadableRecord::Version(other)),
        }
    }

    fn array<T, C: FromIterator<T>>(
        &mut self,
        mut read: impl FnMut(&mut Self) -> Result<T, WireError>,
    ) -> Result<C, WireError> {
        let count = self.nullable_array_len()?.unwrap_or(0);
        (0..count).map(|_| read(self)).collect()
    }

    fn text(&mut self) -> Result<String, WireError> {
        self.string().map(str::to_owned)
    }

    fn nullable_text(&mut self) -> Result<Option<String>, WireError> {
        Ok(self.nullable_string()?.map(str::to_owned))
    }
}
