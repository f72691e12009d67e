//! Places in a segment, and what is known of a whole one.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::batch::Batch;
use crate::producers::Producers;
use crate::{Offset, Timestamp};

/// The start of a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct IndexEntry {
    pub(crate) offset: Offset,
    pub(crate) position: u64,
    /// Over the segment's earlier batches, so it never falls along a segment.
    pub(crate) max_timestamp_before: Timestamp,
}

impl IndexEntry {
    pub(crate) fn first(base: Offset) -> Self {
        Self {
            offset: base,
            position: 0,
            max_timestamp_before: Timestamp(i64::MIN),
        }
    }

    /// The mark after `batch`, which starts at this one.
    pub(crate) fn after(self, batch: &Batch<'_>) -> Self {
        Self {
            offset: batch.end_offset(),
            position: self.position + batch.size() as u64,
            max_timestamp_before: self.max_timestamp_before.max(batch.max_timestamp()),
        }
    }
}

/// Where the producer state at a segment's base is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum ProducerFile {
    /// There was none.
    Empty,
    /// In a `.producers` file.
    Saved,
    /// Nowhere, as it is large beside the segment. It is replayed from an earlier one.
    Skipped,
}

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
    pub(crate) producers: ProducerFile,
    /// Whether it may hold batches without records.
    pub(crate) has_gaps: bool,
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
            producers: match producers.is_empty() {
                true => ProducerFile::Empty,
                false => ProducerFile::Saved,
            },
            has_gaps: false,
        }
    }

    #[inline]
    pub(crate) fn offsets(&self) -> Range<Offset> {
        self.base..self.end
    }

    /// What its age counts from: its greatest timestamp, or its last append if it has none.
    #[inline]
    pub(crate) fn newest_timestamp(&self) -> Timestamp {
        match self.max_timestamp > Timestamp::NONE {
            true => self.max_timestamp,
            false => self.written,
        }
    }

    /// The summary of the batches before `mark`.
    pub(crate) fn up_to(&self, mark: IndexEntry) -> Self {
        Self {
            end: mark.offset,
            size: mark.position,
            max_timestamp: mark.max_timestamp_before,
            ..*self
        }
    }

    /// Where the next batch goes.
    #[inline]
    pub(crate) fn end_mark(&self) -> IndexEntry {
        IndexEntry {
            offset: self.end,
            position: self.size,
            max_timestamp_before: self.max_timestamp,
        }
    }

    #[inline]
    pub(crate) fn add(&mut self, batch: &Batch<'_>) {
        self.end = batch.end_offset();
        self.has_gaps |= batch.record_count() == 0;
        self.size += batch.size() as u64;
        self.max_timestamp = self.max_timestamp.max(batch.max_timestamp());
    }
}
