//! The leader's side of one follower's stream.
//!
//! Every push is a read of the log at the follower's next offset, whether the follower is at the
//! tail or catching up.

use std::time::{Duration, Instant};

use acklog_engine::{Log, Offset, ReadError};
use bytes::Bytes;

use super::context::{Context, PartitionMetadata};
use super::effect::Effect;
use super::lag::LagTracker;
use super::loops::PeerLoop;
use super::throttle::Reservation;
use super::wire::{Follow, Position, Push, StreamId, ToFollower};
use crate::metadata::{BrokerEpoch, BrokerId, FeatureLevel};
use crate::planted::{self, Bug};

/// A new high watermark waits this long to be sent with a push. Followers need it only for
/// retention and for a head start as leader, so it is not worth a message for each write.
const ANNOUNCE_DELAY: Duration = Duration::from_millis(50);

pub(super) struct FollowerState {
    pub follower: BrokerId,
    /// Unknown until the follower has reconciled its log in this leader epoch.
    pub stored: Option<Offset>,
    /// What it has reported as stored, if that did not count for want of a sync.
    unsynced: Option<Offset>,
    pub start: Offset,
    /// How far it has compacted its log, as of its last stream.
    pub cleaned: Offset,
    pub lag: LagTracker,
    stream: Option<Stream>,
}

struct Stream {
    link: PeerLoop,
    id: StreamId,
    broker_epoch: BrokerEpoch,
    next: Offset,
    sent_bytes: u64,
    taken_bytes: u64,
    /// The high watermark and log start that the follower was last told.
    told: Option<(Offset, Offset)>,
    told_cleaned: Offset,
    announce_at: Option<Instant>,
    /// The next push, while it waits for a throttle.
    reservation: Option<Reservation>,
}

impl FollowerState {
    pub fn new(follower: BrokerId) -> Self {
        Self {
            follower,
            stored: None,
            unsynced: None,
            start: Offset(0),
            cleaned: Offset(0),
            lag: LagTracker::default(),
            stream: None,
        }
    }

    /// The broker epoch under which the follower reports, while it is streaming.
    pub fn broker_epoch(&self) -> Option<BrokerEpoch> {
        self.stream.as_ref().map(|stream| stream.broker_epoch)
    }

    /// The link that the stream runs on.
    pub fn link(&self) -> Option<PeerLoop> {
        self.stream.as_ref().map(|stream| stream.link)
    }

    /// Starts a stream if the follower's log is a prefix of ours, or tells it how to make it one.
    pub fn open<T>(
        &mut self,
        link: PeerLoop,
        id: StreamId,
        follow: Follow,
        check_last_batch: impl FnOnce(&mut Log) -> Option<Push>,
        log: &mut Log,
        context: &mut Context<T>,
    ) {
        self.close(context);
        (self.stored, self.unsynced, self.cleaned) = (None, None, Offset(0));
        let by_epoch = reconcile(follow, log, context.membership.image().feature_level());
        match by_epoch.or_else(|| Some((check_last_batch(log)?, Bytes::new()))) {
            Some((answer, payload)) => send(link, id, answer, payload, context),
            None => {
                self.stream = Some(Stream {
                    link,
                    id,
                    broker_epoch: follow.broker_epoch,
                    next: follow.end.min(log.end_offset()),
                    sent_bytes: 0,
                    taken_bytes: 0,
                    told: None,
                    told_cleaned: Offset(0),
                    announce_at: None,
                    reservation: None,
                });
            }
        }
    }

    /// Ends the stream. What the follower has reported stays true.
    pub fn close<T>(&mut self, context: &mut Context<T>) {
        if let Some(stream) = self.stream.take() {
            let in_flight = stream.sent_bytes - stream.taken_bytes;
            context.followers.refund(stream.link, in_flight);
        }
    }

    pub fn handle_position<T>(
        &mut self,
        id: StreamId,
        position: Position,
        metadata: &PartitionMetadata,
        context: &mut Context<T>,
    ) {
        let Some(stream) = self.stream.as_mut().filter(|stream| stream.id == id) else {
            return;
        };
        let taken_bytes = (position.taken_bytes).clamp(stream.taken_bytes, stream.sent_bytes);
        let refund = taken_bytes - stream.taken_bytes;
        stream.taken_bytes = taken_bytes;
        context.followers.refund(stream.link, refund);
        // A follower may not have heard yet that the topic now syncs before the ack.
        let stored = if metadata.topic.all_sync {
            position.synced
        } else {
            position.stored
        };
        self.stored = Some(stored.min(stream.next));
        self.unsynced = (position.stored > stored).then(|| position.stored.min(stream.next));
        self.start = position.start;
    }

    /// For a topic that no longer syncs. A follower that heard of that first will not report again.
    pub fn count_unsynced(&mut self) {
        self.stored = self.unsynced.take().or(self.stored);
    }

    pub fn handle_cleaned(&mut self, id: StreamId, cleaned: Offset) {
        if self.stream.as_ref().is_some_and(|stream| stream.id == id) {
            self.cleaned = cleaned;
        }
    }

    /// Sends what the credit and any throttle allow. A failed read leaves its fault in the log.
    pub fn push<T>(&mut self, log: &mut Log, is_awaited: bool, context: &mut Context<T>) {
        let Some(stream) = &mut self.stream else {
            return;
        };
        let (follower, now) = (stream.link, context.now);
        if stream.told_cleaned < log.cleaned_by_all() {
            stream.told_cleaned = log.cleaned_by_all();
            let push = Push::CleanedByAll(stream.told_cleaned);
            send(follower, stream.id, push, Bytes::new(), context);
        }
        let (high_watermark, start) = (log.high_watermark(), log.start_offset());
        let push_bytes = context.config.windows.push_bytes;
        let marks = Some((high_watermark, start));
        let header = Push::Batches {
            high_watermark,
            start,
        };
        let (throttled, image) = (
            (stream.id.partition, follower.broker),
            context.membership.image(),
        );
        let limit = match is_awaited {
            true => None,
            false => context.throttle.limit(throttled, context.me, image),
        };
        (stream.reservation).take_if(|reservation| Some(reservation.limit) != limit);
        while stream.next < log.end_offset() && stream.has_credit_or_waits(follower, context) {
            let most = match (&stream.reservation, limit) {
                (Some(reservation), _) if now.instant < reservation.due => break,
                (Some(reservation), _) => reservation.bytes,
                (None, Some(limit)) => limit.push_bytes(push_bytes),
                (None, None) => push_bytes,
            };
            match log.read(stream.next, Offset::MAX, most) {
                // The bytes are read again when they are due, as a view of a log cannot be kept.
                Ok(chunk) if let (Some(limit), None) = (limit, &stream.reservation) => {
                    let (throttle, bytes) = (&context.throttle, chunk.bytes.len());
                    stream.reservation =
                        Some(throttle.book(follower.broker, limit, bytes, now.instant));
                }
                Ok(chunk) => {
                    stream.reservation = None;
                    let bytes = chunk.bytes.len() as u64;
                    stream.sent_bytes += bytes;
                    context.followers.spend(follower, bytes);
                    (stream.next, stream.told) = (chunk.next, marks);
                    send(follower, stream.id, header, chunk.bytes, context);
                }
                Err(ReadError::OutOfRange { .. }) => {
                    send(follower, stream.id, Push::Retry, Bytes::new(), context);
                    return self.close(context);
                }
                Err(_) => break,
            }
        }
        if stream.told != marks {
            // Readers may be waiting at the follower for the high watermark.
            let is_urgent = context.config.redirects_readers
                || stream.told.is_none_or(|(_, told)| told != start);
            let due = *(stream.announce_at).get_or_insert(now.instant + ANNOUNCE_DELAY);
            if !is_urgent && now.instant < due {
                return;
            }
            stream.told = marks;
            send(follower, stream.id, header, Bytes::new(), context);
        }
        stream.announce_at = None;
    }

    pub fn deadlines(&self) -> [Option<Instant>; 2] {
        self.stream.as_ref().map_or([None; 2], |stream| {
            let booked = stream
                .reservation
                .as_ref()
                .map(|reservation| reservation.due);
            [stream.announce_at, booked]
        })
    }
}

impl Stream {
    /// Whether there is credit for one more push. If the link lacks it, we join its queue.
    fn has_credit_or_waits<T>(&mut self, follower: PeerLoop, context: &mut Context<T>) -> bool {
        if self.sent_bytes - self.taken_bytes >= context.config.windows.stream_bytes {
            return false;
        }
        let has_credit = context.followers.has_credit(follower);
        if !has_credit {
            context
                .followers
                .wait_for_credit(follower, self.id.partition);
        }
        has_credit
    }
}

/// `None` if the follower can go on from its log end.
fn reconcile(follow: Follow, log: &Log, level: FeatureLevel) -> Option<(Push, Bytes)> {
    let start = log.start_offset();
    let rebuild = || {
        let snapshot = match level {
            FeatureLevel::V1 => log.snapshot().encode_v1(),
            _ => log.snapshot().encode(),
        };
        Some((Push::Rebuild, snapshot.into()))
    };
    if follow.end < start {
        return rebuild();
    }
    let Some(last_epoch) = follow.last_epoch else {
        return (follow.end > start).then(rebuild).flatten();
    };
    // Our epoch at the follower's last offset can be earlier than its epoch even though we know
    // that epoch too, if a bit of either has flipped.
    let own = log.epoch_at(follow.end - 1).unwrap_or(last_epoch);
    let common = last_epoch.min(own);
    let (epoch, end) = log.end_of_epoch(common).unwrap_or((common, start));
    let has_diverged = epoch < last_epoch || end < follow.end;
    if !has_diverged || planted::is_on(Bug::SkipEpochReconciliation) {
        None
    } else if follow.start == follow.end {
        // After a lossy election even deleted records may differ, and with them producers' state.
        rebuild()
    } else {
        Some((Push::Diverged { epoch, end }, Bytes::new()))
    }
}

pub(super) fn send<T>(
    follower: PeerLoop,
    id: StreamId,
    push: Push,
    payload: Bytes,
    context: &mut Context<T>,
) {
    let message = ToFollower::Stream(id, push);
    let effect = Effect::ToFollower(follower, message, payload);
    context.effects.push_back(effect);
}
