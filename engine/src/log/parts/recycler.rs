//! Turning an expired segment into the next one.
//!
//! Writing over a cached file needs no new pages and no new extents, which are most of what a large
//! append costs. A log keeps at most one such file, and only while it takes large appends.

use std::sync::Arc;

use super::context::{Context, Task};
use crate::disk::DiskFile;
use crate::segment::{Folder, Name, WriteTable};
use crate::{Fault, LogConfig, Offset};

/// A reused file has its whole size from the start. Up to this, that is no more than the space
/// that a busy log holds ahead anyway.
const MAX_REUSED_BYTES: u64 = 128 << 20;

/// Each offset is the base that the file had, and is named after.
#[derive(Debug, Default)]
pub enum Recycler {
    #[default]
    Empty,
    Expired(Offset),
    Ready(Recycled),
    /// The writer is making a spare of it.
    Taken(Offset),
    /// It is to be removed, if it is still there.
    Unwanted(Offset),
}

#[derive(Clone, Debug)]
pub struct Recycled {
    pub base: Offset,
    pub file: Arc<dyn DiskFile>,
    pub table: WriteTable,
}

impl Recycler {
    pub fn suits(config: &LogConfig) -> bool {
        config.compaction.is_none() && config.segment_limit() <= MAX_REUSED_BYTES
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Empty)
    }

    /// For a spare that must hold a batch of this size. Call [`settle`](Self::settle) afterwards.
    pub fn take(&mut self, size: u64) -> Option<Recycled> {
        let recycled = match self {
            Self::Ready(recycled) if recycled.table.capacity >= size => recycled.clone(),
            _ => return None,
        };
        *self = Self::Taken(recycled.base);
        Some(recycled)
    }

    /// Once the writer's task has ended, or will never run.
    pub fn settle(&mut self) {
        if let Self::Taken(base) = *self {
            *self = Self::Unwanted(base);
        }
    }

    /// Its task gives the next state. No other job may still refer to an expired file.
    pub fn plan(&mut self, is_wanted: bool, context: &Context) -> Option<Task<Self>> {
        let base = match *self {
            Self::Empty | Self::Taken(_) => return None,
            Self::Ready(_) if is_wanted => return None,
            Self::Expired(base) if is_wanted => {
                let capacity = context.config.segment_limit();
                return Some(
                    context.task(move |folder| match prepare(folder, base, capacity) {
                        Err(fault) if fault.is_shortage() => Ok(Self::Unwanted(base)),
                        other => Ok(other?.map_or(Self::Unwanted(base), Self::Ready)),
                    }),
                );
            }
            Self::Expired(base) | Self::Unwanted(base) | Self::Ready(Recycled { base, .. }) => base,
        };
        // The task closes the file, which is when its space is freed.
        let held = std::mem::replace(self, Self::Unwanted(base));
        Some(context.task(move |folder| {
            drop(held);
            folder.remove(Name::Expired(base)).map(|()| Self::Empty)
        }))
    }
}

fn prepare(folder: &Folder, base: Offset, capacity: u64) -> Result<Option<Recycled>, Fault> {
    let path = folder.path(Name::Expired(base));
    // No crash may bring the changed file back under its old name.
    folder.sync()?;
    let file = folder.open(Name::Expired(base))?;
    if file.size().map_err(Fault::io(&path))? > capacity || !file.is_reusable() {
        return Ok(None);
    }
    let table = WriteTable::install(&*folder.disk, &folder.dir, &*file, capacity);
    let table = table.map_err(Fault::io(&path))?;
    Ok(Some(Recycled { base, file, table }))
}
