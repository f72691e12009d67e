//! Reading. What was written lately comes straight from its mapping; the rest is paged in and
//! verified by a job first.

use bytes::Bytes;

use super::{Live, Log};
use crate::batch::{self, EXTENT_BYTES};
use crate::segment::Summary;
use crate::{Offset, ReadError};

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
    pub(super) fn empty(next: Offset) -> Self {
        let bytes = Bytes::new();
        Self { bytes, next }
    }
}

impl Log {
    /// Reads from the batch that holds `from`, and no batch that reaches past `until`.
    ///
    /// The first batch comes whole whatever its size; the others only within `max_bytes`. A chunk
    /// may stop short of both limits, as at the end of a segment, but is empty only if no whole
    /// batch lies below `until`.
    pub fn read(
        &mut self,
        from: Offset,
        until: Offset,
        max_bytes: usize,
    ) -> Result<Chunk, ReadError> {
        self.write_staged();
        let until = until.min(self.readable_end(from)?);
        if from >= until {
            return Ok(Chunk::empty(from));
        }
        let max_bytes = max_bytes.min(u32::MAX as usize) as u64;
        let segment = &self.segments[self.find(from)];
        let live = segment.live.as_deref();
        match live.and_then(|live| read_hot(live, &segment.summary, from, until, max_bytes)) {
            Some(chunk) => Ok(chunk),
            None => self.read_cold(from, until, max_bytes),
        }
    }

    /// How far a read from `from` may go: to the end, or to the next damage. Damage hides the rest
    /// of its own segment, but not the segments after it.
    #[inline]
    pub(super) fn readable_end(&self, from: Offset) -> Result<Offset, ReadError> {
        if self.failure.is_some() {
            return Err(ReadError::Offline);
        }
        let (start, end) = (self.start, self.end);
        for damage in self.damage.iter().filter(|_| from >= start) {
            if from < damage.offset {
                return Ok(damage.offset);
            }
            if self.find(from) == self.find(damage.offset) {
                return Err(ReadError::Damaged(Box::new(damage.clone())));
            }
        }
        if from < start || from > end {
            return Err(ReadError::OutOfRange { start, end });
        }
        Ok(end)
    }
}

/// `None` if the bytes are cold, or their headers are not as they were written.
#[inline]
fn read_hot(
    live: &Live,
    summary: &Summary,
    from: Offset,
    until: Offset,
    max_bytes: u64,
) -> Option<Chunk> {
    let (index, map) = (&live.room.index, &live.room.map);
    let after = |(offset, position): (Offset, u64)| {
        let mut front = [0; EXTENT_BYTES];
        (position + EXTENT_BYTES as u64 <= summary.size).then(|| map.read(position, &mut front))?;
        let (base, end, size) = batch::extent(&front)?;
        let sound = base == offset && end > base && position + size <= summary.size;
        sound.then_some((end, position + size))
    };

    let mut first = index
        .nearest(|offset, _| offset <= from)
        .unwrap_or((summary.base, 0));
    if first.1 < live.hot_from {
        return None;
    }
    let mut last = after(first)?;
    while last.0 <= from {
        (first, last) = (last, after(last)?);
    }
    if last.0 > until {
        return Some(Chunk::empty(from));
    }

    let fits = |offset, position| offset <= until && position <= first.1 + max_bytes;
    if fits(summary.end, summary.size) {
        last = (summary.end, summary.size);
    } else {
        last = last.max(index.nearest(fits).unwrap_or(last));
        while last.0 < until && last.1 < summary.size.min(first.1 + max_bytes) {
            match after(last)? {
                next if fits(next.0, next.1) => last = next,
                _ => break,
            }
        }
    }
    Some(Chunk {
        bytes: map.clone().lend(first.1..last.1),
        next: last.0,
    })
}
