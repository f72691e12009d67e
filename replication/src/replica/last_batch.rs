//! Checks a follower's last batch by its checksum, where its leader epoch alone cannot be trusted.
//!
//! A batch's CRC leaves the epoch out, and recovery only checks that epochs never fall. So a flipped
//! bit can give an uncommitted last batch the epoch that a later leader wrote at the same offsets.
//! Such a batch is always the only one of its epoch.

use acklog_engine::batch::Batch;
use acklog_engine::{LeaderEpoch, Log, Offset, ReadError};

use super::wire::{LastBatch, Push};

/// The last batch, if it is the only one of its epoch and is not known to be committed.
pub(super) fn unconfirmed(log: &mut Log) -> Result<Option<LastBatch>, ReadError> {
    let earlier = log.last_epoch().map(|last| LeaderEpoch(last.0 - 1));
    let epoch_start = earlier.and_then(|earlier| log.end_of_epoch(earlier));
    let tail = log.high_watermark().max(log.start_offset())..log.end_offset();
    let Some((_, base)) = epoch_start.filter(|(_, start)| tail.contains(start)) else {
        return Ok(None);
    };
    let chunk = log.read(base, tail.end, 0)?;
    let batch = Batch::parse(&chunk.bytes).ok();
    let lone = batch.filter(|batch| batch.end_offset() == tail.end && is_whole(batch));
    Ok(lone.map(|batch| describe(&batch, log)))
}

/// The leader's answer, or `None` if the follower may keep that batch.
///
/// A batch that the leader has compacted cannot be compared. It is committed, so a member of the ISR
/// or ELR has it right and must keep it. Any other replica copies it again.
pub(super) fn check(theirs: LastBatch, is_eligible: bool, log: &mut Log) -> Option<Push> {
    let chunk = match log.read(theirs.base, log.end_offset(), 0) {
        Ok(chunk) => chunk,
        // The follower deletes it too, once it hears of our log start.
        Err(ReadError::OutOfRange { .. }) => return None,
        Err(_) => return Some(Push::Retry),
    };
    let own = Batch::parse(&chunk.bytes).ok()?;
    let agrees = match is_whole(&own) {
        true => theirs.matches(describe(&own, log)),
        false => is_eligible,
    };
    (!agrees).then(|| Push::Diverged {
        epoch: own.leader_epoch(),
        end: theirs.base,
    })
}

/// Whether it still has a record at each of its offsets.
fn is_whole(batch: &Batch<'_>) -> bool {
    batch.record_count() > batch.last_offset_delta()
}

fn describe(batch: &Batch<'_>, log: &Log) -> LastBatch {
    let base: Offset = batch.base_offset();
    LastBatch {
        base,
        crc: batch.crc(),
        previous_epoch: log.epoch_at(base - 1),
    }
}

impl LastBatch {
    /// A producer's retry can be the same batch at the same offset, after different records.
    fn matches(self, other: Self) -> bool {
        let previous = self.previous_epoch.zip(other.previous_epoch);
        (self.base, self.crc) == (other.base, other.crc) && previous.is_none_or(|(a, b)| a == b)
    }
}
