//! Large appends on their way to the page cache, and whatever was appended behind them.
//!
//! A write call can wait for the disk, so a job makes it. Until then the batches are part of the
//! log and can be read from here, but are neither acknowledged nor synced.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;

use super::context::{Context, Task};
use super::segments::Segments;
use super::window::Chunk;
use crate::batch::Batches;
use crate::disk::DiskFile;
use crate::segment::{EntrySlot, IndexEntry};
use crate::{Fault, Offset};

/// With this much waiting, appends are refused until the job is back.
const MAX_QUEUED_BYTES: usize = 4 << 20;
const MAX_QUEUED_WRITES: usize = 1 << 10;

#[derive(Debug, Default)]
pub struct WriteQueue {
    writes: VecDeque<Write>,
    bytes: usize,
}

#[derive(Clone, Debug)]
struct Write {
    file: Arc<dyn DiskFile>,
    start: IndexEntry,
    bytes: Bytes,
    /// In a reused file.
    slot: Option<EntrySlot>,
}

impl WriteQueue {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.writes.is_empty()
    }

    /// An empty queue never is, so a refused append always has a job to wait for.
    #[inline]
    pub fn is_full(&self, context: &Context) -> bool {
        !self.is_empty()
            && (self.bytes >= MAX_QUEUED_BYTES
                || self.writes.len() >= MAX_QUEUED_WRITES
                || context.buffers.is_exhausted())
    }

    /// For batches that are about to be recorded at the end of the active segment.
    pub fn push(&mut self, bytes: &[u8], segments: &mut Segments, context: &Context) {
        let (summary, open) = (segments.unsealed_mut().next_back()).expect("a segment is active");
        let start = summary.end_mark();
        self.writes.push_back(Write {
            file: open.file.file.clone(),
            start,
            bytes: context.buffers.copy(bytes),
            slot: open.file.table.as_mut().map(|table| table.next_slot()),
        });
        self.bytes += bytes.len();
        segments.unwritten.get_or_insert(start);
    }

    /// Its task says how many it wrote. After a shortage they can all be written again.
    #[inline]
    pub fn plan(&self, context: &Context) -> Option<Task<usize>> {
        if self.is_empty() {
            return None;
        }
        let writes = self.writes.clone();
        Some(context.task(move |folder| {
            for write in &writes {
                write.run().map_err(Fault::io(&folder.dir))?;
            }
            Ok(writes.len())
        }))
    }

    pub fn on_written(&mut self, count: usize, segments: &mut Segments) {
        self.bytes -= (self.writes.drain(..count).map(|it| it.bytes.len())).sum::<usize>();
        segments.unwritten = self.writes.front().map(|write| write.start);
    }

    /// `from` must be one of its offsets, and below `until`.
    pub fn read(&self, from: Offset, until: Offset, max_bytes: u64) -> Chunk {
        let place = (self.writes).partition_point(|write| write.start.offset <= from);
        let bytes = &self.writes[place - 1].bytes;
        let (mut range, mut next) = (0..0, from);
        for batch in Batches::new(bytes).flatten() {
            let is_too_much = !range.is_empty() && (range.len() + batch.size()) as u64 > max_bytes;
            if batch.end_offset() > until || is_too_much {
                break;
            }
            range.end += batch.size();
            match batch.end_offset() <= from {
                true => range.start = range.end,
                false => next = batch.end_offset(),
            }
        }
        let bytes = bytes.slice(range);
        Chunk { bytes, next }
    }
}

impl Write {
    fn run(&self) -> std::io::Result<()> {
        let position = self.start.position;
        self.file.write_at(position, &self.bytes)?;
        (self.slot).map_or(Ok(()), |slot| slot.fill(&*self.file, position, &self.bytes))
    }
}
