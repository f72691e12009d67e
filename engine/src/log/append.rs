//! Appending, as a leader and as a follower. Under `FlushPolicy::Never` a run of small appends
//! makes no system call, takes no lock and, between rolls, allocates only for a new producer or
//! epoch. A large one is copied, and a job writes it.

use super::parts::writer::{Target, WriteError};
use super::state::Log;
use crate::batch::{self, Batch, BatchError, Batches};
use crate::epochs::check_order;
use crate::segment::{MAX_BATCH_BYTES, check_batch};
use crate::{AppendError, Flaw, LeaderEpoch, Now, Offset, Timestamp};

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
        check_size(
            size,
            self.context.config.segment_limit().min(MAX_BATCH_BYTES),
        )?;
        check_order(self.segments.epochs.last(), epoch)?;
        if let Some(producer) = sent.producer()
            && let Some(original) =
                self.segments
                    .producers
                    .check(producer, count, sent.is_transactional())?
        {
            return Ok(Appended {
                first: original.first,
                end: original.end(),
                duplicate: Some(original.timestamp),
            });
        }

        let (first, as_sent) = (self.segments.end, (sent.base_offset(), sent.leader_epoch()));
        let (target, _) = self.find_space(size as u64, now)?;
        batch::stamp(bytes, first, epoch);
        if let Err(refusal) = self.store(target, &bytes[..size], now) {
            batch::stamp(bytes, as_sent.0, as_sent.1);
            return Err(refusal);
        }
        Ok(Appended {
            first,
            end: self.segments.end,
            duplicate: None,
        })
    }

    /// Stores a leader's batches unchanged, and returns how many bytes it took.
    ///
    /// All must be intact and continue the log's offsets and epochs, or none is taken. It takes
    /// fewer than all when prepared space runs out, and fails with [`AppendError::NotReady`] if that
    /// leaves none: offer the rest after the next job completes. The first batch may begin below
    /// the log's end if it is a gap, or if the log is empty.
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

    #[inline]
    fn check_writable(&self) -> Result<(), AppendError> {
        match (&self.failure, self.damage.is_empty()) {
            (None, true) => Ok(()),
            (None, false) => Err(AppendError::Damaged),
            (Some(_), _) => Err(AppendError::Offline),
        }
    }

    fn check_continuation(&self, mut bytes: &[u8]) -> Result<(), AppendError> {
        let (mut expected, mut epoch) = (self.segments.end, self.segments.epochs.last());
        if let Ok(first) = Batch::parse(bytes)
            && (first.is_gap() || self.segments.list.is_empty())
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
        let mut batches = Batches::new(bytes).flatten();
        let first = batches.next().expect("the batches were checked");
        let mut run = first.size();
        let (target, free) = self.find_space(run as u64, now)?;
        if first.is_gap() && first.base_offset() < self.segments.end {
            // The leader has compacted away batches that this log still has.
            let rest = batch::gap(self.segments.end..first.end_offset(), first.leader_epoch());
            return self.store(target, &rest, now).map(|()| run);
        }
        for batch in batches {
            if (run + batch.size()) as u64 > free {
                break;
            }
            run += batch.size();
        }
        self.store(target, &bytes[..run], now)?;
        Ok(run)
    }

    #[inline]
    fn find_space(&mut self, size: u64, now: Now) -> Result<(Target, u64), AppendError> {
        (self.writer).find_space(size, &self.segments, &self.context, now)
    }

    #[inline]
    fn store(&mut self, target: Target, bytes: &[u8], now: Now) -> Result<(), AppendError> {
        match (self.writer).write(target, bytes, &mut self.segments, &self.context, now) {
            Ok(()) => {
                self.syncer.note_append(bytes.len() as u64, now);
                Ok(())
            }
            Err(WriteError::Refused(refusal)) => Err(refusal),
            Err(WriteError::Failed(fault)) => {
                self.failure = Some(fault);
                Err(AppendError::Offline)
            }
        }
    }
}

#[inline]
fn check_size(size: usize, limit: u64) -> Result<(), AppendError> {
    match size as u64 {
        size if size > limit => Err(AppendError::TooLarge { size, limit }),
        _ => Ok(()),
    }
}
