//! Appending, as a leader and as a follower. Under `FlushPolicy::Never` this path makes no system
//! call, takes no lock and, between rolls, allocates only for a new producer or epoch.

use std::sync::Arc;

use super::{Live, Log, Segment};
use crate::batch::{self, Batch, BatchError, Batches};
use crate::epochs::check_order;
use crate::segment::{MAX_BATCH_BYTES, Name, Summary, check_batch};
use crate::{
    AppendError, Fault, Flaw, FlushPolicy, LeaderEpoch, Now, Offset, ProducerId, Timestamp,
};

/// Where a batch stands in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Appended {
    pub first: Offset,
    /// The offset after its last record.
    pub end: Offset,
    /// Set if an idempotent producer had sent this batch before. Nothing was stored; the offsets
    /// and this greatest timestamp are the original's.
    pub duplicate: Option<Timestamp>,
}

impl Log {
    /// Gives the batch at the front of `bytes` its offsets and `epoch`, in place, and stores it.
    ///
    /// The batch must come from a [`Validator`](batch::Validator) or a
    /// [`BatchBuilder`](batch::BatchBuilder): its CRC is not checked again. A refusal leaves both
    /// the log and the bytes as they were.
    pub fn append(
        &mut self,
        bytes: &mut [u8],
        epoch: LeaderEpoch,
        now: Now,
    ) -> Result<Appended, AppendError> {
        self.check_writable()?;
        let sent = Batch::parse(bytes).map_err(Flaw::Batch)?;
        let (size, count, last_offset_delta) =
            (sent.size(), sent.record_count(), sent.last_offset_delta());
        if count <= 0 || count - 1 != last_offset_delta {
            let miscounted = BatchError::BadCount {
                count,
                last_offset_delta,
            };
            return Err(Flaw::Batch(miscounted).into());
        }
        check_size(size, self.config.segment_limit().min(MAX_BATCH_BYTES))?;
        check_order(self.epochs.last(), epoch)?;
        if let Some(producer) = sent.producer()
            && let Some(original) = self.producers.check(producer, count)?
        {
            return Ok(Appended {
                first: original.first,
                end: original.end(),
                duplicate: Some(original.timestamp),
            });
        }

        let (first, as_sent) = (self.end, (sent.base_offset(), sent.leader_epoch()));
        let (target, _) = self.find_room(size as u64, now)?;
        batch::stamp(bytes, first, epoch);
        if let Err(refusal) = self.store(target, &bytes[..size], now) {
            batch::stamp(bytes, as_sent.0, as_sent.1);
            return Err(refusal);
        }
        Ok(Appended {
            first,
            end: self.end,
            duplicate: None,
        })
    }

    /// Stores a leader's batches unchanged, and returns how many bytes it took.
    ///
    /// All must be intact and continue the log's offsets and epochs, or none is taken. It takes
    /// fewer than all when prepared space runs out, and fails with [`AppendError::NotReady`] if that
    /// leaves none: offer the rest after the next job completes. The first batch of an empty log may
    /// begin below its start.
    pub fn append_replicated(&mut self, bytes: &[u8], now: Now) -> Result<usize, AppendError> {
        self.check_writable()?;
        self.check_continuation(bytes)?;
        let mut taken = 0;
        while taken < bytes.len() {
            match self.store_some(&bytes[taken..], now) {
                Ok(size) => taken += size,
                Err(AppendError::NotReady | AppendError::Full) if taken > 0 => break,
                Err(refusal) => return Err(refusal),
            }
        }
        Ok(taken)
    }

    /// Whether the log remembers a batch of this producer. If not, it takes any sequence from it.
    pub fn knows_producer(&self, id: ProducerId) -> bool {
        self.producers.knows(id)
    }

    #[inline]
    fn check_writable(&self) -> Result<(), AppendError> {
        match (&self.failure, self.damage.is_empty()) {
            (None, true) => Ok(()),
            (None, false) => Err(AppendError::Damaged),
            (Some(_), _) => Err(AppendError::Offline),
        }
    }

    fn check_continuation(&self, mut bytes: &[u8]) -> Result<(), AppendError> {
        let (mut expected, mut epoch) = (self.end, self.epochs.last());
        if self.segments.is_empty()
            && let Ok(first) = Batch::parse(bytes)
            && (first.base_offset()..first.end_offset()).contains(&expected)
        {
            expected = first.base_offset().max(Offset(0));
        }
        while !bytes.is_empty() {
            let batch = check_batch(bytes, Some(expected))?;
            check_size(batch.size(), MAX_BATCH_BYTES)?;
            check_order(epoch, batch.leader_epoch())?;
            (expected, epoch) = (batch.end_offset(), Some(batch.leader_epoch()));
            bytes = &bytes[batch.size()..];
        }
        Ok(())
    }

    /// Stores, with one write, as many of the batches as fit where the first one goes.
    fn store_some(&mut self, bytes: &[u8], now: Now) -> Result<usize, AppendError> {
        let mut sizes = Batches::new(bytes).flatten().map(|batch| batch.size());
        let mut run = sizes.next().expect("the batches were checked");
        let (target, room) = self.find_room(run as u64, now)?;
        for size in sizes {
            if (run + size) as u64 > room {
                break;
            }
            run += size;
        }
        self.store(target, &bytes[..run], now)?;
        Ok(run)
    }

    /// Where `size` bytes can go now, and how many would fit there.
    #[inline]
    fn find_room(&mut self, size: u64, now: Now) -> Result<(Target, u64), AppendError> {
        let limit = self.config.segment_limit();
        let spare = self
            .space
            .spare
            .as_ref()
            .filter(|spare| spare.ready >= size);
        // A follower's batch may exceed the limit; it then has a segment to itself.
        let in_spare = spare.map(|spare| (Target::Spare, spare.ready.min(limit)));
        let found = match self.active() {
            _ if self.space.torn => None,
            Some(active) if active.summary.size + size <= limit => {
                let room = active.live().room.ready.min(limit) - active.summary.size;
                let in_active = (room >= size).then_some((Target::Active, room));
                // An old segment takes appends until its successor is there.
                let aged = in_spare.is_some() && self.is_aged(&active.summary, now);
                if aged { in_spare } else { in_active }
            }
            _ => in_spare,
        };
        found.ok_or_else(|| self.space.refuse(size))
    }

    /// Writes whole stamped batches, and only then changes the log's state.
    #[inline]
    fn store(&mut self, target: Target, bytes: &[u8], now: Now) -> Result<(), AppendError> {
        let (room, position) = match (target, self.segments.back(), &self.space.spare) {
            (Target::Active, Some(active), _) => (&active.live().room, active.summary.size),
            (Target::Spare, _, Some(spare)) => (spare, 0),
            _ => unreachable!("`find_room` chose the target"),
        };
        // A page that is dirtied through a mapping is slow to sync, and faults again afterwards.
        match (self.config.flush, room.writes_in_place) {
            (FlushPolicy::Never, true) => room.map.write(position, bytes),
            (FlushPolicy::BeforeAck, true) => {
                if let Err(error) = self.staging.add(room, position, bytes) {
                    self.failure = Some(Fault::io(&self.folder.dir)(error));
                    return Err(AppendError::Offline);
                }
            }
            _ => {
                if let Err(error) = room.file.write_at(position, bytes) {
                    return Err(self.write_failed(error, bytes.len() as u64));
                }
            }
        }

        let mut batches = Batches::new(bytes).flatten().peekable();
        if let (Target::Spare, Some(first)) = (target, batches.peek()) {
            self.roll(first.base_offset(), now);
        }
        let segment = self.segments.back_mut().expect("a segment is active");
        let live = segment
            .live
            .as_deref_mut()
            .expect("the active segment is live");
        for batch in batches {
            live.room.index.add(segment.summary.end_mark());
            segment.summary.add(&batch);
            self.epochs
                .record(batch.leader_epoch(), batch.base_offset());
            self.producers.record(&batch, now.wall);
        }
        segment.summary.written = now.wall;
        self.end = segment.summary.end;
        self.size += bytes.len() as u64;
        self.sync.note_append(bytes.len() as u64, now);
        self.space.in_use = true;
        Ok(())
    }

    #[cold]
    fn roll(&mut self, base: Offset, now: Now) {
        let room = self.space.spare.take().expect("a spare is ready");
        self.segments.push_back(Segment {
            summary: Summary::new(base, &self.producers, now.wall),
            name: Name::Spare(room.number),
            presence: Arc::default(),
            live: Some(Box::new(Live {
                room,
                resumed: None,
                producers_before: Arc::new(self.producers.clone()),
                hot_from: 0,
                size_at_last_sweep: 0,
            })),
        });
    }

    /// A copy-on-write file system can run out of space inside an allocated range.
    #[cold]
    fn write_failed(&mut self, error: std::io::Error, size: u64) -> AppendError {
        let fault = Fault::io(&self.folder.dir)(error);
        if fault.is_full() {
            (self.space.torn, self.space.full) = (true, true);
            return self.space.refuse(size);
        }
        self.failure = Some(fault);
        AppendError::Offline
    }

    pub(super) fn is_aged(&self, summary: &Summary, now: Now) -> bool {
        summary.created + self.config.segment_age <= now.wall
    }
}

#[derive(Clone, Copy)]
enum Target {
    Active,
    /// The log rolls into it.
    Spare,
}

#[inline]
fn check_size(size: usize, limit: u64) -> Result<(), AppendError> {
    match size as u64 {
        size if size > limit => Err(AppendError::TooLarge { size, limit }),
        _ => Ok(()),
    }
}
