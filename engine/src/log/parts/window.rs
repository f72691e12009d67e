//! What reads return, and the windows that cold reads are served from.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use crate::disk::Mapping;
use crate::{LeaderEpoch, Offset, Timestamp};

/// Whole batches, not copied. They stay valid and unchanged whatever happens to the log, and keep
/// their file's disk space in use until they are dropped.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Chunk {
    pub bytes: Bytes,
    /// Where to read next.
    pub next: Offset,
}

impl Chunk {
    pub(crate) fn empty(next: Offset) -> Self {
        let bytes = Bytes::new();
        Self { bytes, next }
    }
}

/// The first record at or after some time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TimeMatch {
    pub offset: Offset,
    pub timestamp: Timestamp,
    pub epoch: LeaderEpoch,
}

/// A mapping of a few megabytes that a job has paged in and verified batch by batch.
#[derive(Debug)]
pub struct Window {
    pub map: Arc<dyn Mapping>,
    pub bytes: Bytes,
    /// The offset and place of each batch's start, and then of the last one's end.
    pub bounds: Vec<(Offset, usize)>,
    pub is_used: bool,
}

impl Window {
    pub fn offsets(&self) -> Range<Offset> {
        self.bounds[0].0..self.bounds[self.bounds.len() - 1].0
    }

    pub fn read(&self, from: Offset, until: Offset, max_bytes: u64) -> Chunk {
        let first = self.bounds.partition_point(|&(offset, _)| offset <= from) - 1;
        let (start, ends) = (self.bounds[first].1, &self.bounds[first + 1..]);
        if ends[0].0 > until {
            return Chunk::empty(from);
        }
        let fitting =
            ends.partition_point(|&(end, at)| end <= until && (at - start) as u64 <= max_bytes);
        let (next, end) = ends[fitting.max(1) - 1];
        let bytes = self.bytes.slice(start..end);
        Chunk { bytes, next }
    }
}
