//! Reading by offset and by time.

use bytes::Bytes;

use super::parts::reader::read_hot;
use super::parts::segment_reader::{TimeQuery, TimeResult};
use super::parts::window::{Chunk, TimeMatch};
use super::state::Log;
use crate::batch::Batches;
use crate::{Fault, Offset, ReadError, Timestamp};

/// How many chunks without a record one read passes over. Each may take a window.
const MAX_EMPTY_CHUNKS: usize = 4;

impl Log {
    /// Reads from the batch that holds `from`, and no batch that reaches past `until`.
    ///
    /// The first batch comes whole whatever its size; the others only within `max_bytes`. A chunk
    /// may stop short of both limits, as at the end of a segment, but is empty only if no whole
    /// batch lies below `until`. Where records were removed, it holds batches without records.
    pub fn read(
        &mut self,
        from: Offset,
        until: Offset,
        max_bytes: usize,
    ) -> Result<Chunk, ReadError> {
        self.flush_buffer();
        let until = until.min(self.readable_end(from)?);
        if from >= until {
            return Ok(Chunk::empty(from));
        }
        let max_bytes = max_bytes.min(u32::MAX as usize) as u64;
        if from >= self.segments.written_end() {
            return Ok(self.writer.queue.read(from, until, max_bytes));
        }
        let until = until.min(self.segments.written_end());
        let segment = &self.segments.list[self.segments.find(from)];
        if let Some(open) = segment.open.as_deref() {
            let hot = read_hot(open, &segment.summary, from, until, max_bytes);
            if let Err(error) = open.file.map.check() {
                self.failure = Some(Fault::io(self.dir())(error));
                return Err(ReadError::Offline);
            }
            if let Some(chunk) = hot {
                return Ok(chunk);
            }
        }
        (self.reader).read_cold(from..until, max_bytes, &self.segments)
    }

    /// [`read`](Self::read) for a Kafka consumer, which expects gaps in the offsets where records
    /// were removed. Several clients stall or fail on batches without records, so one is sent only
    /// when there is nothing else to move the consumer on.
    pub fn read_records(
        &mut self,
        from: Offset,
        until: Offset,
        max_bytes: usize,
    ) -> Result<Chunk, ReadError> {
        let mut last = Chunk::empty(from);
        for _ in 0..MAX_EMPTY_CHUNKS {
            let chunk = self.read(last.next, until, max_bytes)?;
            if chunk.bytes.is_empty() {
                break;
            }
            if !(self.segments.holding(last.next)).is_some_and(|s| s.summary.has_gaps) {
                return Ok(chunk);
            }
            let (bytes, next) = (without_empty_batches(&chunk.bytes), chunk.next);
            if !bytes.is_empty() {
                return Ok(Chunk { bytes, next });
            }
            let batch = Batches::new(&chunk.bytes).flatten().last();
            let bytes = batch.map_or(bytes, |batch| chunk.bytes.slice_ref(batch.as_bytes()));
            last = Chunk { bytes, next };
        }
        Ok(last)
    }

    /// The first record, from the start on, whose timestamp is at least `time`. It looks inside
    /// compressed batches, and always in a job: expect [`ReadError::Cold`] first.
    pub fn offset_for_time(&mut self, time: Timestamp) -> Result<Option<TimeMatch>, ReadError> {
        let mut from = self.segments.start;
        loop {
            let later = self.segments.list.range(self.segments.find(from)..);
            let candidate = later.map(|s| s.summary).find(|s| s.max_timestamp >= time);
            let Some(summary) = candidate else {
                return self.readable_end(self.segments.end).map(|_| None);
            };
            from = from.max(summary.base);
            let query = TimeQuery { time, from };
            match self.reader.time_result(query) {
                _ if self.failure.is_some() => return Err(ReadError::Offline),
                Some(TimeResult::Found(found)) => return Ok(Some(found)),
                Some(TimeResult::NothingBefore(offset)) => from = offset,
                None if from >= self.segments.written_end() => return Err(ReadError::Cold),
                None => {
                    // The search might run into damage anywhere in the segment.
                    self.readable_end(summary.end - 1)?;
                    self.reader.request_time(query);
                    return Err(ReadError::Cold);
                }
            }
        }
    }

    /// Asks for a job that checks the next megabyte of the log, going round and round. Says whether
    /// there is anything to check. The caller sets the pace, which lets many logs share one budget.
    pub fn request_scrub(&mut self) -> bool {
        let has_records = self.segments.start < self.segments.end;
        self.reader.scrub_wanted = has_records && self.failure.is_none();
        self.reader.scrub_wanted
    }

    #[inline]
    pub(super) fn readable_end(&self, from: Offset) -> Result<Offset, ReadError> {
        match self.failure {
            Some(_) => Err(ReadError::Offline),
            None => self.damage.readable_end(from, &self.segments),
        }
    }
}

/// It copies only if an empty batch lies between two others.
fn without_empty_batches(bytes: &Bytes) -> Bytes {
    let all = Batches::new(bytes).flatten();
    let kept: Vec<_> = (all.filter(|batch| batch.record_count() > 0))
        .map(|batch| batch.as_bytes())
        .collect();
    let is_one_run = |pair: &[&[u8]]| pair[0].as_ptr_range().end == pair[1].as_ptr();
    match kept.first() {
        Some(first) if kept.windows(2).all(is_one_run) => {
            let start = first.as_ptr().addr() - bytes.as_ptr().addr();
            bytes.slice(start..start + kept.iter().map(|batch| batch.len()).sum::<usize>())
        }
        _ => kept.concat().into(),
    }
}
