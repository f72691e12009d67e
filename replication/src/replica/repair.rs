//! Repairs a damaged log by fetching only the bad range from another replica.
//!
//! Any replica will do, since an offset and a leader epoch identify a batch. The leader is asked if
//! there is one. Only if it lacks those batches is the log cut at the damage and copied from there.

use std::ops::Range;
use std::time::{Duration, Instant};

use acklog_engine::{LeaderEpoch, Log, Offset, ReadError};
use bytes::Bytes;

use super::context::{Context, PartitionMetadata};
use super::effect::Effect;
use super::loops::PeerLoop;
use super::storage::LogEdit;
use super::wire::{RangeReply, StreamId, ToFollower, ToLeader};
use crate::metadata::FeatureLevel;

/// After this, a request that has had no useful answer is sent again, perhaps to another replica.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(1);
/// The peer is reading the range from its disk.
const COLD_RETRY: Duration = Duration::from_millis(10);

/// The progress of one log's repair.
#[derive(Default)]
pub(super) struct Repair {
    asked: Option<(PeerLoop, StreamId)>,
    has_asked_leader: bool,
    ask_at: Option<Instant>,
    /// Without a leader, this picks the replica to ask.
    rotation: usize,
    /// A replica that has other batches in that range, or none.
    unable: Option<PeerLoop>,
    /// The log cannot tell which range is bad.
    is_unbounded: bool,
    next_edit: Option<LogEdit>,
}

impl Repair {
    /// Returns the next blocking step, or asks a peer for what that needs.
    pub fn advance<T>(
        &mut self,
        log: &Log,
        metadata: &PartitionMetadata,
        context: &mut Context<T>,
    ) -> Option<LogEdit> {
        let (first_bad, now) = (log.damage()?.offset, context.now.instant);
        let missing = log.missing_range();
        if missing.is_none() && !self.is_unbounded {
            return Some(LogEdit::BeginRepair);
        }
        if let Some(edit) = self.next_edit.take() {
            return Some(edit);
        }
        let leader = metadata.leader.filter(|&peer| context.leaders.is_up(peer));
        let has_ranges = context.membership.image().feature_level() >= FeatureLevel::V2;
        let is_futile = leader.is_some() && leader == self.unable;
        let Some(missing) = missing.filter(|_| has_ranges && !is_futile) else {
            return leader.map(|_| LogEdit::Truncate(first_bad));
        };
        if self.ask_at.is_none_or(|at| at <= now) {
            self.ask_at = Some(now + REQUEST_TIMEOUT);
            let peer = leader.or_else(|| self.any_replica(metadata, context))?;
            let id = context.next_stream_id(metadata.id);
            (self.asked, self.has_asked_leader) = (Some((peer, id)), leader.is_some());
            let request = ToLeader::FetchRange(id, missing.start, missing.end);
            context.effects.push_back(Effect::ToLeader(peer, request));
        }
        None
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.ask_at
    }

    pub fn handle_reply(
        &mut self,
        from: (PeerLoop, StreamId),
        (reply, payload): (RangeReply, &[u8]),
        log: &Log,
        now: Instant,
    ) {
        if self.asked != Some(from) {
            return;
        }
        match reply {
            RangeReply::Batches => {
                self.ask_at = None;
                self.next_edit = Some(LogEdit::Repair(Bytes::copy_from_slice(payload)));
            }
            RangeReply::Retry => self.ask_at = Some(now + COLD_RETRY),
            // Another replica's log start may come from a history that the leader does not have.
            RangeReply::Deleted { start }
                if self.has_asked_leader
                    && log.start_offset() < start
                    && start <= log.high_watermark() =>
            {
                self.ask_at = None;
                self.next_edit = Some(LogEdit::DeleteBefore(start));
            }
            RangeReply::Deleted { .. } | RangeReply::Absent => self.note_mismatch(),
        }
    }

    /// The replica that was asked last does not have this log's batches.
    pub fn note_mismatch(&mut self) {
        self.unable = self.asked.map(|(peer, _)| peer);
        self.rotation += 1;
    }

    pub fn note_unbounded(&mut self) {
        self.is_unbounded = true;
    }

    fn any_replica<T>(
        &self,
        metadata: &PartitionMetadata,
        context: &Context<T>,
    ) -> Option<PeerLoop> {
        let (image, name) = (context.membership.image(), &metadata.topic.name);
        let peers = (metadata.state.replicas.iter())
            .map(|&broker| {
                context
                    .config
                    .remote(image, broker, name, metadata.id.index)
            })
            .filter(|&peer| context.leaders.is_up(peer));
        let peers: Vec<_> = peers.collect();
        Some(peers[self.rotation.checked_rem(peers.len())?])
    }
}

/// Answers a peer's request for a range. A log that is itself damaged serves its sound batches.
pub(super) fn serve_range<T>(
    (peer, id): (PeerLoop, StreamId),
    range: Range<Offset>,
    log: Option<&mut Log>,
    context: &mut Context<T>,
) {
    let max_bytes = (context.config.windows.stream_bytes / 4) as usize;
    let (reply, payload) = match log.map(|log| log.read(range.start, range.end, max_bytes)) {
        Some(Ok(chunk)) if !chunk.bytes.is_empty() => (RangeReply::Batches, chunk.bytes),
        Some(Err(ReadError::Cold)) => (RangeReply::Retry, Bytes::new()),
        Some(Err(ReadError::OutOfRange { start, .. })) if range.start < start => {
            (RangeReply::Deleted { start }, Bytes::new())
        }
        _ => (RangeReply::Absent, Bytes::new()),
    };
    let effect = Effect::ToFollower(peer, ToFollower::Range(id, reply), payload);
    context.effects.push_back(effect);
}

/// Corrects a last batch whose leader epoch has not begun yet. A batch's CRC leaves the epoch out,
/// so above the last checkpoint only the metadata can show such damage.
pub(super) fn correct_epoch(log: &Log, current: LeaderEpoch) -> Option<LogEdit> {
    let found = log.last_epoch().filter(|&found| found > current)?;
    let (_, offset) = log.end_of_epoch(LeaderEpoch(found.0 - 1))?;
    let previous = log.epoch_at(offset - 1).unwrap_or_default();
    Some(LogEdit::CorrectEpoch(
        offset,
        likeliest_epoch(found, previous, current),
    ))
}

/// The epoch from `previous` to `current` that one flipped bit turns into `found`. If the guess is
/// wrong, the comparison with a leader or follower cuts that batch, and it is copied again.
fn likeliest_epoch(found: LeaderEpoch, previous: LeaderEpoch, current: LeaderEpoch) -> LeaderEpoch {
    let neighbours = (0..i32::BITS - 1).map(|bit| LeaderEpoch(found.0 ^ 1 << bit));
    let possible = neighbours.filter(|epoch| (previous..=current).contains(epoch));
    possible
        .max_by_key(|&epoch| (epoch == previous, epoch))
        .unwrap_or(previous)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_likeliest_epoch_is_one_bit_away_and_in_range() {
        for (found, previous, current, expected) in [
            (1 << 17 | 3, 2, 9, 3),
            (6, 2, 5, 2),
            (6, 3, 5, 4),
            (0xffff, 2, 5, 2),
        ] {
            let [found, previous, current] = [found, previous, current].map(LeaderEpoch);
            assert_eq!(likeliest_epoch(found, previous, current).0, expected);
        }
    }
}
