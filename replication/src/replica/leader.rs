//! A leader: it moves the high watermark, answers waiting writes and proposes ISR changes.

use std::time::{Duration, Instant};

use acklog_engine::{LeaderEpoch, Log, Offset};
use bytes::Bytes;

use super::config::LeaderEvent;
use super::context::{Context, PartitionMetadata};
use super::effect::Effect;
use super::error::PartitionError;
use super::follower_state::{self, FollowerState};
use super::lag::LagTracker;
use super::last_batch;
use super::loops::PeerLoop;
use super::quorum::{Positions, Quorum};
use super::waiters::Waiters;
use super::wire::{Follow, LastBatch, Push, StreamId};
use crate::metadata::{
    AlterIsr, BrokerId, FeatureLevel, LogTip, PartitionEpoch, Resign, ResignReason,
};
use crate::planted::{self, Bug};

/// A follower outside the ISR that trails by less than this holds the high watermark back. On a
/// busy log it would otherwise never be seen level with it, and never be admitted.
const JOINING_LAG: Duration = Duration::from_millis(250);
/// While there is no controller to fence it, a follower that lags for this long counts as out of sync.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) struct Leader<T> {
    pub epoch: LeaderEpoch,
    /// The log end at the election. Everything that earlier leaders committed lies before it.
    pub epoch_start: Offset,
    pub followers: Vec<FollowerState>,
    pub waiters: Waiters<T>,
    /// Since when appends have been refused for want of space, and when last.
    pub blocked: Option<(Instant, Instant)>,
    proposal: Option<Proposal>,
    own_lag: LagTracker,
}

/// An AlterIsr in flight. Until the controller decides, the members of both ISRs must acknowledge.
struct Proposal {
    based_on: PartitionEpoch,
    quorum: Quorum,
}

impl<T> Leader<T> {
    /// `waiters` may come from an earlier epoch of this broker's, if it never followed since.
    pub fn new(metadata: &PartitionMetadata, log: &Log, me: BrokerId, waiters: Waiters<T>) -> Self {
        let followers = metadata.state.replicas.iter().filter(|&&id| id != me);
        Self {
            epoch: metadata.state.leader_epoch,
            epoch_start: log.end_offset(),
            followers: followers.copied().map(FollowerState::new).collect(),
            waiters,
            blocked: None,
            proposal: None,
            own_lag: LagTracker::default(),
        }
    }

    pub fn step_down(mut self, context: &mut Context<T>) -> Waiters<T> {
        for remote in &mut self.followers {
            remote.close(context);
        }
        self.waiters
    }

    fn follower(&mut self, follower: BrokerId) -> Option<&mut FollowerState> {
        self.followers
            .iter_mut()
            .find(|remote| remote.follower == follower)
    }

    /// The follower whose stream runs on this link.
    pub fn follower_on(&mut self, link: PeerLoop) -> Option<&mut FollowerState> {
        self.followers
            .iter_mut()
            .find(|remote| remote.link() == Some(link))
    }

    pub fn handle_follow(
        &mut self,
        follower: PeerLoop,
        id: StreamId,
        (follow, last): (Follow, Option<LastBatch>),
        metadata: &PartitionMetadata,
        log: &mut Log,
        context: &mut Context<T>,
    ) {
        let registered = context.membership.image().broker(follower.broker);
        let is_current = follow.leader_epoch == self.epoch
            && registered.is_some_and(|broker| broker.epoch == follow.broker_epoch);
        match self.follower(follower.broker) {
            Some(remote) if is_current => {
                let is_eligible = (metadata.state.isr.iter().chain(&metadata.state.elr))
                    .any(|&broker| broker == follower.broker);
                let check = |log: &mut Log| last_batch::check(last?, is_eligible, log);
                remote.open(follower, id, follow, check, log, context);
            }
            _ => follower_state::send(follower, id, Push::Retry, Bytes::new(), context),
        }
    }

    /// The number of in-sync replicas, if that is too few for acks=all.
    ///
    /// The ISR cannot shrink without a controller, so then only the members we can reach count.
    pub fn shortfall(&self, metadata: &PartitionMetadata, context: &Context<T>) -> Option<usize> {
        let mut in_sync = metadata.state.isr.len();
        if !context.has_quorum {
            let is_lost = |remote: &&FollowerState| {
                !context.followers.is_up(remote.follower)
                    || remote.lag.is_overdue(SILENCE_TIMEOUT, context.now.instant)
            };
            in_sync -= self.in_isr(metadata).filter(is_lost).count();
        }
        (in_sync < metadata.topic.min_isr_to_ack).then_some(in_sync)
    }

    /// Acts on all inputs since the last call.
    pub fn advance(
        &mut self,
        metadata: &PartitionMetadata,
        log: &mut Log,
        context: &mut Context<T>,
    ) {
        let (now, end, stored) = (context.now.instant, log.end_offset(), metadata.stored(log));
        self.proposal
            .take_if(|proposal| proposal.based_on != metadata.state.partition_epoch);
        self.own_lag.track(Some(stored), end, now);
        for remote in &mut self.followers {
            if !metadata.topic.all_sync {
                remote.count_unsynced();
            }
            remote.lag.track(remote.stored, end, now);
        }
        if let Some(reached) = self.committed(metadata, stored, context)
            && reached > log.high_watermark()
        {
            log.set_high_watermark(reached);
            (context.config).observe(metadata.id, self.epoch, LeaderEvent::Committed(reached));
            context.effects.push_back(Effect::Readable(metadata.id));
        }
        self.advance_cleaned_by_all(log);
        self.answer_waiters(metadata, log, context);
        self.review_isr(metadata, log, context);
        resign_if_stalled(
            self.stalled_at(context.config.lag_time_max),
            metadata,
            context,
        );
        let proposed = self
            .proposal
            .as_ref()
            .map(|proposal| &proposal.quorum.members);
        for remote in &mut self.followers {
            // A fenced broker is probably not reading, and pushes would only pile up for it.
            if context.membership.image().is_live(remote.follower) {
                // Whoever holds the high watermark back is never throttled.
                let is_awaited = metadata.state.isr.contains(&remote.follower)
                    || proposed.is_some_and(|isr| isr.contains(&remote.follower))
                    || remote.lag.keeps_within(JOINING_LAG, now);
                remote.push(log, is_awaited, context);
            }
        }
    }

    pub fn next_deadline(&self, context: &Context<T>) -> Option<Instant> {
        let lag_max = context.config.lag_time_max;
        let for_followers = self.followers.iter().flat_map(|remote| {
            let lags = [JOINING_LAG, SILENCE_TIMEOUT, lag_max].map(|limit| remote.lag.due(limit));
            lags.into_iter().chain(remote.deadlines())
        });
        let own = [self.waiters.next_deadline(), self.stalled_at(lag_max)];
        let deadlines = for_followers.chain(own).flatten();
        deadlines.filter(|&at| at > context.now.instant).min()
    }

    fn in_isr<'a>(
        &'a self,
        metadata: &'a PartitionMetadata,
    ) -> impl Iterator<Item = &'a FollowerState> {
        let followers = self.followers.iter();
        followers.filter(|remote| metadata.state.isr.contains(&remote.follower))
    }

    /// Where the high watermark may go. `None` while it must stand still.
    fn committed(
        &self,
        metadata: &PartitionMetadata,
        own: Offset,
        context: &Context<T>,
    ) -> Option<Offset> {
        let isr = &metadata.state.isr;
        // Replicas in the ELR are outside the ISR, yet must hold all that is committed.
        if isr.len() < metadata.topic.min_isr && !planted::is_on(Bug::HighWatermarkUnderMinIsr) {
            return None;
        }
        let proposed = self
            .proposal
            .as_ref()
            .map(|proposal| &proposal.quorum.members);
        let isr = match proposed {
            Some(proposed) if planted::is_on(Bug::ShrinkIsrAlone) => proposed,
            _ => isr,
        };
        let joining_lag = JOINING_LAG.min(context.config.lag_time_max);
        let needs_all = metadata.state.max_incomplete == 0;
        let mut awaited = self.followers.iter().filter(|remote| {
            match isr.contains(&remote.follower)
                || proposed.is_some_and(|isr| isr.contains(&remote.follower))
            {
                true => needs_all,
                false => {
                    remote.lag.keeps_within(joining_lag, context.now.instant)
                        && is_eligible(remote, context)
                }
            }
        });
        let reached = awaited.try_fold(own, |lowest, remote| Some(lowest.min(remote.stored?)));
        match needs_all {
            true => reached,
            false => reached.min(self.committed_by_quorum(metadata, own, context)),
        }
    }

    /// A commit must satisfy the metadata and, since the controller may accept it, the proposal.
    fn committed_by_quorum(
        &self,
        metadata: &PartitionMetadata,
        own: Offset,
        context: &Context<T>,
    ) -> Option<Offset> {
        let (state, min_isr, positions) =
            (&metadata.state, metadata.topic.min_isr, self.positions(own));
        let mut reached = positions.committed_in(state, min_isr);
        if let Some(proposal) = &self.proposal {
            reached = reached.min(proposal.quorum.committed(positions, min_isr));
        }
        // To lower the number, commits wait for more members, until enough of them are level.
        if state.wanted_max_incomplete(state.isr.len(), min_isr) < state.max_incomplete {
            let (limit, now) = (self.lag_limit(metadata, context), context.now.instant);
            let staying = self
                .in_isr(metadata)
                .filter(|remote| !remote.lag.is_overdue(limit, now));
            let isr: Vec<_> = staying
                .map(|remote| remote.follower)
                .chain([context.me])
                .collect();
            let wanted = state.wanted_max_incomplete(isr.len(), min_isr);
            reached = reached.min(Quorum::confirmed(isr, wanted).committed(positions, min_isr));
        }
        reached
    }

    fn positions(&self, own: Offset) -> Positions<'_> {
        Positions {
            own,
            followers: &self.followers,
            epoch_start: self.epoch_start,
        }
    }

    /// How far a follower may lag and stay in the ISR. A handover does not wait for a slow one,
    /// if the ISR can do without it.
    fn lag_limit(&self, metadata: &PartitionMetadata, context: &Context<T>) -> Duration {
        let (state, lag_max) = (&metadata.state, context.config.lag_time_max);
        let is_close =
            |remote: &&FollowerState| !remote.lag.is_overdue(JOINING_LAG, context.now.instant);
        let is_handing_over = state.handover.is_some() && state.max_incomplete > 0;
        match is_handing_over
            && self.in_isr(metadata).filter(is_close).count() + 1 >= metadata.topic.min_isr
        {
            true => JOINING_LAG.min(lag_max),
            false => lag_max,
        }
    }

    /// Replicas outside the ISR count too: a tombstone must wait for one that is away.
    fn advance_cleaned_by_all(&self, log: &mut Log) {
        if log.config().compaction.is_some() {
            let counted =
                (self.followers.iter()).filter(|_| !planted::is_on(Bug::DropTombstonesAlone));
            let cleaned = counted.map(|remote| remote.cleaned);
            let lowest = cleaned.fold(log.cleaned_offset(), Offset::min);
            // After an unclean election, what an earlier leader said may lie past this log's end.
            log.set_cleaned_by_all(lowest.max(log.cleaned_by_all().min(log.end_offset())));
        }
    }

    fn answer_waiters(
        &mut self,
        metadata: &PartitionMetadata,
        log: &Log,
        context: &mut Context<T>,
    ) {
        let now = context.now.instant;
        let starts = self.in_isr(metadata).map(|remote| remote.start);
        let lowest_start = starts.fold(log.saved_start_offset(), Offset::min);
        let shortfall = self.shortfall(metadata, context);
        let (waiters, effects) = (&mut self.waiters, &mut context.effects);
        waiters.stored(metadata.stored(log), now, effects);
        if let Some(in_sync) = shortfall {
            let needed = metadata.topic.min_isr_to_ack;
            let refusal = PartitionError::NotEnoughReplicasAfterAppend { in_sync, needed };
            waiters.refuse_acks_all(&refusal, effects);
        }
        waiters.committed(log.high_watermark(), effects);
        waiters.trimmed(lowest_start, effects);
        waiters.expire(now, effects);
    }

    fn review_isr(&mut self, metadata: &PartitionMetadata, log: &Log, context: &mut Context<T>) {
        if self.proposal.is_some() {
            return;
        }
        let (now, lag_max) = (context.now.instant, self.lag_limit(metadata, context));
        let (state, min_isr) = (&metadata.state, metadata.topic.min_isr);
        let needed = log.high_watermark().max(self.epoch_start);
        let is_member = |remote: &FollowerState| metadata.state.isr.contains(&remote.follower);
        let belongs = |remote: &FollowerState| {
            !remote.lag.is_overdue(lag_max, now)
                && (is_member(remote)
                    || (remote.stored >= Some(needed) && is_eligible(remote, context)))
        };
        let is_right = |remote: &FollowerState| belongs(remote) == is_member(remote);
        let final_high_watermark = self.final_high_watermark(metadata, log, context);
        let size = 1 + self
            .followers
            .iter()
            .filter(|remote| belongs(remote))
            .count();
        let wanted = state.wanted_max_incomplete(size, min_isr);
        let has_other_members = !self.followers.iter().all(is_right);
        let has_former_members = state.witnesses() > state.isr.len() || !state.crashed.is_empty();
        let should_confirm = size >= min_isr
            && (wanted != state.max_incomplete
                || (wanted > 0 && (has_other_members || has_former_members)));
        if !(has_other_members || should_confirm || final_high_watermark.is_some()) {
            return;
        }
        let followers = self.followers.iter().filter(|remote| belongs(remote));
        let followers = followers.map(|remote| (remote.follower, remote.broker_epoch()));
        let members = [(context.me, context.membership.epoch())].into_iter();
        let members = members.chain(followers);
        let isr: Vec<_> = members
            .map(|(id, epoch)| (id, epoch.unwrap_or_default()))
            .collect();
        let ids = || isr.iter().map(|&(id, _)| id).collect();
        // Where every member is complete already, no position is needed to prove it.
        let confirmed = Some(Quorum::confirmed(ids(), wanted)).filter(|quorum| {
            should_confirm
                && (state.max_incomplete == 0
                    || quorum.holds(self.positions(metadata.stored(log)), needed))
        });
        if !(has_other_members || confirmed.is_some() || final_high_watermark.is_some()) {
            return;
        }
        let reason = match lag_max < context.config.lag_time_max {
            true => "the limit during a handover",
            false => "replica.lag.time.max.ms",
        };
        for remote in self.followers.iter().filter(|remote| !is_right(remote)) {
            let follower = remote.follower;
            if is_member(remote) {
                tracing::warn!(
                    "{metadata}: broker {follower} has lagged for over {lag_max:?} \
                     ({reason}); asking to drop it from the ISR"
                );
            } else {
                tracing::debug!("{metadata}: broker {follower} has caught up; asking to admit it");
            }
        }
        let max_incomplete = confirmed.as_ref().map(|quorum| quorum.max_incomplete);
        self.proposal = Some(Proposal {
            based_on: state.partition_epoch,
            quorum: confirmed.unwrap_or_else(|| Quorum::unconfirmed(ids(), state)),
        });
        context.membership.alter_isr(AlterIsr {
            partition: metadata.id,
            leader_epoch: self.epoch,
            partition_epoch: metadata.state.partition_epoch,
            isr,
            final_high_watermark,
            max_incomplete,
        });
    }

    /// The end of all that is committed, if that stands still and the controller has yet to hear it.
    /// Only where every commit was synced can a replica be eligible after a crash, and need it.
    fn final_high_watermark(
        &self,
        metadata: &PartitionMetadata,
        log: &Log,
        context: &Context<T>,
    ) -> Option<LogTip> {
        let (state, end) = (&metadata.state, log.high_watermark());
        // Below the start of this epoch, an earlier leader may have committed more than we know.
        let is_due = state.isr.len() < metadata.topic.min_isr
            && metadata.topic.all_sync
            && end >= self.epoch_start
            && state.final_high_watermark.is_none()
            && context.membership.image().feature_level() >= FeatureLevel::V2;
        is_due.then(|| LogTip {
            epoch: log.epoch_at(end - 1),
            end,
        })
    }

    fn stalled_at(&self, lag_max: Duration) -> Option<Instant> {
        let blocked = self
            .blocked
            .filter(|&(since, last)| last - since >= lag_max);
        let blocked = blocked.map(|(_, last)| last);
        blocked.into_iter().chain(self.own_lag.due(lag_max)).min()
    }
}

/// Hands the partition over once `stalled_at` has come. Heartbeats go on while a disk hangs or is
/// full, so nobody else would notice.
pub(super) fn resign_if_stalled<T>(
    stalled_at: Option<Instant>,
    metadata: &PartitionMetadata,
    context: &mut Context<T>,
) {
    if stalled_at.is_some_and(|at| at <= context.now.instant)
        && metadata.state.isr.len() > 1
        && !context.membership.is_resigning(metadata.id)
    {
        let lag_max = context.config.lag_time_max;
        tracing::warn!(
            "{metadata}: the disk has been stalled or full for over {lag_max:?}; resigning"
        );
        context.membership.resign(Resign {
            partition: metadata.id,
            leader_epoch: metadata.state.leader_epoch,
            reason: ResignReason::Stalled,
        });
    }
}

/// Whether the process that reported this position is the broker's present one, and unfenced.
fn is_eligible<T>(remote: &FollowerState, context: &Context<T>) -> bool {
    let image = context.membership.image();
    let registered = image.broker(remote.follower).map(|broker| broker.epoch);
    remote.stored.is_some()
        && image.is_active(remote.follower)
        && remote.broker_epoch() == registered
}
