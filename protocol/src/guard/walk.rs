//! Walks a message's bytes against its layout.

use super::DecodeError;
use super::schema::{Field, Type};
use crate::wire::{Reader, WireError};

/// Checks every length in a message, and returns how many bytes the message takes.
pub(super) fn measure(
    fields: &[Field],
    mut reader: Reader<'_>,
    version: i16,
    items_max: usize,
) -> Result<usize, DecodeError> {
    let mut walk = Walk {
        version,
        items_left: items_max,
        field: "body",
    };
    let outcome = walk.structure(fields, &mut reader);
    let field = walk.field;
    match outcome {
        Ok(()) => Ok(reader.position()),
        Err(Stop::Wire(cause)) => Err(DecodeError::Malformed { field, cause }),
        Err(Stop::TagSize(field)) => Err(DecodeError::TagSize { field }),
        Err(Stop::TooManyItems) => Err(DecodeError::TooManyItems {
            field,
            limit: items_max,
        }),
    }
}

/// Recursion follows the layout, not the input, so its depth is fixed.
struct Walk {
    version: i16,
    items_left: usize,
    /// The field being read, for the error.
    field: &'static str,
}

enum Stop {
    Wire(WireError),
    TagSize(&'static str),
    TooManyItems,
}

impl From<WireError> for Stop {
    fn from(error: WireError) -> Self {
        Self::Wire(error)
    }
}

impl Walk {
    fn structure(&mut self, fields: &[Field], reader: &mut Reader<'_>) -> Result<(), Stop> {
        let version = self.version;
        let present = || fields.iter().filter(|field| field.exists_in(version));
        for field in present().filter(|field| field.tag.is_none()) {
            self.field = field.name;
            self.value(field.kind, reader)?;
        }
        self.field = "tagged fields";
        reader.tags(|tag, mut value| {
            self.spend(1)?;
            let Some(field) = present().find(|field| field.tag == Some(tag)) else {
                return Ok(());
            };
            self.field = field.name;
            self.value(field.kind, &mut value)?;
            // The decoder would go on from the value's end, into bytes that were never checked.
            if value.rest().is_empty() {
                Ok(())
            } else {
                Err(Stop::TagSize(field.name))
            }
        })
    }

    fn value(&mut self, kind: Type, reader: &mut Reader<'_>) -> Result<(), Stop> {
        match kind {
            Type::Text => _ = reader.nullable_string_bytes()?,
            Type::Bytes => _ = reader.nullable_bytes()?,
            Type::Struct(fields) => self.structure(fields, reader)?,
            Type::OptionalStruct(fields) => {
                if reader.i8()? == 1 {
                    self.structure(fields, reader)?;
                }
            }
            Type::Array(&element) => {
                let len = reader.nullable_array_len()?.unwrap_or(0);
                if let Some(size) = element.fixed_size() {
                    // Numbers take no more room decoded than they do on the wire.
                    reader.take(len * size)?;
                } else {
                    self.spend(len)?;
                    for _ in 0..len {
                        self.value(element, reader)?;
                    }
                }
            }
            fixed => _ = reader.take(fixed.fixed_size().expect("the others are matched above"))?,
        }
        Ok(())
    }

    fn spend(&mut self, items: usize) -> Result<(), Stop> {
        self.items_left = self
            .items_left
            .checked_sub(items)
            .ok_or(Stop::TooManyItems)?;
        Ok(())
    }
}
