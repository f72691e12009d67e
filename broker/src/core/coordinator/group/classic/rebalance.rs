//! The step from one generation to the next.

use std::time::{Duration, Instant};

use acklog_engine::Now;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::JoinGroupResponse;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;

use super::group::{ClassicGroup, Phase, Unsaved};
use super::requests::refuse_sync;
use crate::core::coordinator::group::records::ClassicMetadata;
use crate::core::coordinator::runtime::Outbox;
use crate::core::reply::text;

/// Keeps a rebalance timeout of zero from spinning the event loop.
const SHORTEST_EXTENSION: Duration = Duration::from_secs(1);

impl ClassicGroup {
    /// Asks every member to join again, unless that is under way.
    pub(super) fn rebalance(&mut self, reason: &'static str, now: Instant, out: &mut Outbox) {
        if matches!(self.phase, Phase::PreparingRebalance { .. }) {
            return;
        }
        tracing::info!(generation = self.generation, "rebalancing: {reason}");
        self.members.update_all(|_, member| {
            member.owes_sync = false;
            if let Some(caller) = member.syncing.take() {
                member.last_heard = now;
                refuse_sync(caller, ResponseError::RebalanceInProgress, out);
            }
        });
        self.sync_deadline = None;
        self.await_joins(now + self.rebalance_timeout());
    }

    /// Ends the joining phase if everybody has joined or its time is up.
    pub(super) fn try_next_generation(&mut self, now: Now, out: &mut Outbox) {
        let Phase::PreparingRebalance {
            deadline,
            initial_delay_limit,
        } = self.phase
        else {
            return;
        };
        let is_complete = self.pending_ids.is_empty()
            && (initial_delay_limit.is_none() || self.members.is_empty())
            && self.members.have_all_joined();
        if !is_complete && now.instant < deadline {
            return;
        }
        // Static members keep their place until their session ends.
        for id in
            (self.members).ids_where(|m| m.joining.is_none() && m.metadata.instance_id.is_none())
        {
            self.remove(&id, ResponseError::UnknownMemberId, out);
        }
        let joined = self.members.ids_where(|member| member.joining.is_some());
        if joined.is_empty() && !self.members.is_empty() {
            // Nobody could lead yet.
            return self
                .await_joins(now.instant + self.rebalance_timeout().max(SHORTEST_EXTENSION));
        }

        self.generation = self.generation.checked_add(1).unwrap_or(1);
        self.protocol = self.elect_protocol();
        let leader = self.leader.take().filter(|id| joined.contains(id));
        self.leader = leader.or_else(|| joined.first().cloned());
        if self.members.is_empty() {
            self.phase = Phase::Empty;
            self.emptied_at = now.wall;
            self.unsaved = Some(Unsaved::Emptied);
            return;
        }
        self.phase = Phase::CompletingRebalance;
        self.sync_deadline = Some(now.instant + self.rebalance_timeout());
        for id in joined {
            let response = self.join_response(&id);
            self.members.update(&id, |member| {
                (member.last_heard, member.owes_sync) = (now.instant, true);
                out.reply(member.joining.take().expect("it has joined"), &response);
            });
        }
    }

    /// Each member votes for its favourite among the protocols that all of them support.
    pub(super) fn elect_protocol(&self) -> Option<String> {
        let (_, first) = self.members().next()?;
        let mut votes: Vec<(&String, usize)> = (first.protocols.iter())
            .filter(|(name, _)| self.members.supporters_of(name) == self.members.len())
            .map(|(name, _)| (name, 0))
            .collect();
        for (_, metadata) in self.members() {
            let mut ranked = metadata.protocols.iter();
            let choice = ranked.find_map(|(name, _)| votes.iter().position(|(n, _)| *n == name));
            votes[choice?].1 += 1;
        }
        let winner = votes.into_iter().rev().max_by_key(|&(_, count)| count);
        winner.map(|(name, _)| name.clone())
    }

    /// Tells a member the current generation. Only the leader learns of the others.
    pub(super) fn join_response(&self, id: &str) -> JoinGroupResponse {
        let protocol = self.protocol.as_deref().unwrap_or_default();
        let leader = self.leader.as_deref().unwrap_or_default();
        let describe = |(id, metadata): (&String, &ClassicMetadata)| {
            JoinGroupResponseMember::default()
                .with_member_id(text(id))
                .with_group_instance_id(metadata.instance_id.as_deref().map(text))
                .with_metadata(metadata.subscription(protocol).cloned().unwrap_or_default())
        };
        let members = (id == leader).then(|| self.members().map(describe).collect());
        JoinGroupResponse::default()
            .with_generation_id(self.generation)
            .with_protocol_type(Some(text(&self.protocol_type)))
            .with_protocol_name(Some(text(protocol)))
            .with_leader(text(leader))
            .with_member_id(text(id))
            .with_members(members.unwrap_or_default())
    }

    fn await_joins(&mut self, deadline: Instant) {
        self.phase = Phase::PreparingRebalance {
            deadline,
            initial_delay_limit: None,
        };
    }

    fn rebalance_timeout(&self) -> Duration {
        let timeouts = self
            .members
            .iter()
            .map(|(_, member)| member.rebalance_timeout());
        timeouts.max().unwrap_or_default()
    }
}
