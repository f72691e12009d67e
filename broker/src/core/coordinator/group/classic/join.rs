//! JoinGroup.

use std::time::{Duration, Instant};

use acklog_engine::Now;
use kafka_protocol::ResponseError;

use super::group::{ClassicGroup, Phase, Unsaved};
use super::members::Member;
use super::requests::{Join, refuse_join};
use crate::core::coordinator::group::records::ClassicMetadata;
use crate::core::coordinator::runtime::{Caller, Outbox};
use crate::core::reply::text;
use crate::settings::GroupSettings;

/// From here on a returning static leader can be told to keep the assignment.
const SKIP_ASSIGNMENT_VERSION: i16 = 9;

impl ClassicGroup {
    pub(crate) fn join(
        &mut self,
        caller: Caller,
        join: Join,
        settings: &GroupSettings,
        now: Now,
        out: &mut Outbox,
    ) {
        if let Err(error) = self.check_join(&join, settings.max_members) {
            return refuse_join(caller, join.sent_id(), error, out);
        }
        match self.existing_id(&join).map(str::to_owned) {
            Some(old_id) if join.id_is_fresh => self.replace(&old_id, caller, join, now, out),
            Some(_) => self.rejoin(caller, join, now.instant, out),
            None if join.must_come_back_with_id(caller.version()) => {
                refuse_join(
                    caller,
                    &join.member_id,
                    ResponseError::MemberIdRequired,
                    out,
                );
                let session = Duration::from_millis(join.metadata.session_timeout_ms.into());
                (self.pending_ids).set(&join.member_id, Some(now.instant + session));
            }
            None => self.add(caller, join, settings, now.instant, out),
        }
        self.try_next_generation(now, out);
    }

    /// The size of what this join would replace.
    pub(crate) fn bytes_replaced_by(&self, join: &Join) -> usize {
        let member = self.existing_id(join).and_then(|id| self.members.get(id));
        member.map_or(0, |member| member.metadata.size())
    }

    /// The id under which the joiner is a member already.
    fn existing_id<'a>(&'a self, join: &'a Join) -> Option<&'a str> {
        match &join.metadata.instance_id {
            Some(instance) => self.members.holder_of(instance),
            None => self.members.get(&join.member_id).map(|_| &*join.member_id),
        }
    }

    /// In Kafka's order: the group's size, the protocols, and then the member's id.
    fn check_join(&self, join: &Join, max_members: usize) -> Result<(), ResponseError> {
        let existing = self.existing_id(join).and_then(|id| self.members.get(id));
        let is_pending =
            join.metadata.instance_id.is_none() && self.pending_ids.contains(&join.member_id);
        if existing.is_none()
            && !is_pending
            && self.members.len() + self.pending_ids.len() >= max_members
        {
            return Err(ResponseError::GroupMaxSizeReached);
        }
        let is_shared = |name: &str| {
            let is_new_to_it =
                existing.is_some_and(|old| old.metadata.subscription(name).is_none());
            self.members.supporters_of(name) + usize::from(is_new_to_it) == self.members.len()
        };
        if join.protocol_type.is_empty()
            || (!self.members.is_empty() && join.protocol_type != self.protocol_type)
            || !join
                .metadata
                .protocols
                .iter()
                .any(|(name, _)| is_shared(name))
        {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        match join.id_is_fresh || is_pending {
            true => Ok(()),
            false => self.members.check(join.identity()),
        }
    }

    fn add(
        &mut self,
        caller: Caller,
        join: Join,
        settings: &GroupSettings,
        now: Instant,
        out: &mut Outbox,
    ) {
        let mut member = Member::new(join.metadata, now);
        member.joining = Some(caller);
        if self.phase == Phase::Empty {
            self.phase = Phase::PreparingRebalance {
                deadline: now,
                initial_delay_limit: Some(now + member.rebalance_timeout()),
            };
        }
        if let Phase::PreparingRebalance {
            deadline,
            initial_delay_limit: Some(limit),
        } = &mut self.phase
        {
            *deadline = (now + settings.initial_rebalance_delay).min(*limit);
        }
        self.protocol_type = join.protocol_type;
        self.pending_ids.set(&join.member_id, None);
        self.leader.get_or_insert_with(|| join.member_id.clone());
        self.members.insert(join.member_id, member);
        self.rebalance("a member joined", now, out);
    }

    fn rejoin(&mut self, caller: Caller, join: Join, now: Instant, out: &mut Outbox) {
        let id = &join.member_id;
        self.members.note_heartbeat(id, now);
        let is_unchanged = (self.members.get(id))
            .is_some_and(|member| member.metadata.protocols == join.metadata.protocols);
        // A stable group's leader joins to ask for a rebalance, as when a topic has grown.
        let missed_the_reply = is_unchanged
            && match self.phase {
                Phase::CompletingRebalance => true,
                Phase::Stable => self.leader.as_ref() != Some(id),
                Phase::Empty | Phase::PreparingRebalance { .. } => false,
            };
        if missed_the_reply {
            return out.reply(caller, &self.join_response(id));
        }
        self.members.update(id, |member| {
            member.refuse_waiting(id, ResponseError::RebalanceInProgress, out);
            member.joining = Some(caller);
            member.metadata = ClassicMetadata {
                instance_id: member.metadata.instance_id.take(),
                assignment: member.metadata.assignment.clone(),
                ..join.metadata
            };
        });
        self.rebalance("a member joined again", now, out);
    }

    /// A static member has restarted. Whoever held its instance id before is fenced.
    fn replace(&mut self, old_id: &str, caller: Caller, join: Join, now: Now, out: &mut Outbox) {
        let id = join.member_id;
        let was_leader = self.leader.as_deref() == Some(old_id);
        let old = self.remove(old_id, ResponseError::FencedInstanceId, out);
        let metadata = ClassicMetadata {
            assignment: old.expect("it holds the instance id").metadata.assignment,
            ..join.metadata
        };
        (self.members).insert(id.clone(), Member::new(metadata, now.instant));
        if was_leader {
            self.leader = Some(id.clone());
        }
        if self.phase == Phase::Stable && self.elect_protocol() == self.protocol {
            let mut response = self.join_response(&id);
            if was_leader && caller.version() >= SKIP_ASSIGNMENT_VERSION {
                response.skip_assignment = true;
            } else if was_leader {
                // An older client computes an assignment unless it believes that another leads.
                response = response.with_leader(text(old_id)).with_members(Vec::new());
            }
            self.unsaved = Some(Unsaved::StaticMemberReplaced(caller, Box::new(response)));
        } else {
            (self.members).update(&id, |member| member.joining = Some(caller));
            self.rebalance("a static member returned", now.instant, out);
        }
    }
}
