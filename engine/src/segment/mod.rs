//! A segment's files: their names, the index, and the scan that checks batches.

mod folder;
pub(crate) mod index;
mod scan;

use serde::{Deserialize, Serialize};

pub(crate) use folder::{BadSectors, Folder, Name};
pub(crate) use index::{Index, Mark};
pub(crate) use scan::{Scanner, check_batch, end_of_data};

use crate::batch::Batch;
use crate::producers::Producers;
use crate::{Fault, Offset, Timestamp, small_file};

/// No log takes a larger batch, so a scan never trusts a length above it. It exceeds Kafka's
/// default limit on a whole request.
pub const MAX_BATCH_BYTES: u64 = 128 << 20;

/// All that a log keeps in memory of a segment that nobody is using.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Summary {
    pub(crate) base: Offset,
    pub(crate) end: Offset,
    /// The bytes of its batches. The file may be longer.
    pub(crate) size: u64,
    pub(crate) max_timestamp: Timestamp,
    /// The first and the last append, by the log's clock.
    pub(crate) created: Timestamp,
    pub(crate) written: Timestamp,
    /// Whether there was producer state at `base`, to be kept in a file of its own.
    pub(crate) has_producers: bool,
}

impl Summary {
    pub(crate) fn new(base: Offset, producers: &Producers, now: Timestamp) -> Self {
        Self {
            base,
            end: base,
            size: 0,
            max_timestamp: Timestamp(i64::MIN),
            created: now,
            written: now,
            has_producers: !producers.is_empty(),
        }
    }

    /// The summary of the batches before `mark`.
    pub(crate) fn up_to(&self, mark: Mark) -> Self {
        Self {
            end: mark.offset,
            size: mark.position,
            max_timestamp: mark.max_timestamp_before,
            ..*self
        }
    }

    /// Where the next batch goes.
    #[inline]
    pub(crate) fn end_mark(&self) -> Mark {
        Mark {
            offset: self.end,
            position: self.size,
            max_timestamp_before: self.max_timestamp,
        }
    }

    #[inline]
    pub(crate) fn add(&mut self, batch: &Batch<'_>) {
        self.end = batch.end_offset();
        self.size += batch.size() as u64;
        self.max_timestamp = self.max_timestamp.max(batch.max_timestamp());
    }
}

/// Writes the files that can be rebuilt from a synced segment. They prove themselves when read, so
/// they are not synced, and a shortage of space only costs a rebuild later.
pub(crate) fn write_companions(
    folder: &Folder,
    summary: &Summary,
    marks: &[Mark],
    producers_at_base: Option<&Producers>,
) -> Result<(), Fault> {
    let write = |name, bytes: Vec<u8>| {
        let path = folder.path(name);
        let written = folder
            .disk
            .create(&path)
            .and_then(|file| file.write_at(0, &bytes));
        match written.map_err(Fault::io(&path)) {
            Err(fault) if fault.is_shortage() => Ok(()),
            other => other,
        }
    };
    write(Name::Index(summary.base), index::encode(summary, marks))?;
    match producers_at_base {
        Some(producers) if summary.has_producers => {
            write(Name::Producers(summary.base), small_file::encode(producers))
        }
        _ => Ok(()),
    }
}

/// The producer state at a sealed segment's base, unless its file is lost.
pub(crate) fn read_producers(folder: &Folder, summary: &Summary) -> Option<Producers> {
    if !summary.has_producers {
        return Some(Producers::default());
    }
    let path = folder.path(Name::Producers(summary.base));
    small_file::read(&*folder.disk, &path).ok()?
}
