//! JoinGroup, and the step from one generation to the next.

use std::time::{Duration, Instant};

use acklog_engine::Now;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::JoinGroupResponse;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;

use super::{Group, Identity, Member, Phase, Save, refuse_sync};
use crate::core::coordinator::group::effect::{Caller, Outbox};
use crate::core::coordinator::group::record::Profile;
use crate::core::reply::text;
use crate::settings::GroupSettings;

/// From here on a newcomer is first given an id and asked to come back with it, so that retries
/// of a lost request do not pile up as members.
const INVITATION_VERSION: i16 = 4;
/// From here on a null protocol name is allowed.
const NULL_PROTOCOL_VERSION: i16 = 7;
/// From here on a returning static leader can be told to keep the assignment.
const SKIP_ASSIGNMENT_VERSION: i16 = 9;

/// Keeps a rebalance timeout of zero from spinning the event loop.
const SHORTEST_EXTENSION: Duration = Duration::from_secs(1);

/// A JoinGroup request.
#[derive(Debug)]
pub(crate) struct Join {
    /// The id that the member sent, or a fresh one if it sent none.
    pub(crate) member_id: String,
    pub(crate) id_is_fresh: bool,
    pub(crate) protocol_type: String,
    pub(crate) profile: Profile,
}

pub(crate) fn refuse_join(caller: Caller, member_id: &str, error: ResponseError, out: &mut Outbox) {
    let response = JoinGroupResponse::default()
        .with_error_code(error.code())
        .with_protocol_name((caller.version() < NULL_PROTOCOL_VERSION).then(Default::default))
        .with_member_id(text(member_id));
    out.reply(caller, &response);
}

impl Group {
    pub(crate) fn join(
        &mut self,
        caller: Caller,
        join: Join,
        settings: &GroupSettings,
        now: Now,
        out: &mut Outbox,
    ) {
        let seat = match self.seat_for(&join, settings.max_members) {
            Ok(seat) => seat,
            Err(error) => {
                let id = if join.id_is_fresh {
                    ""
                } else {
                    &join.member_id
                };
                return refuse_join(caller, id, error, out);
            }
        };
        let wants_invitation = join.id_is_fresh
            && join.profile.instance_id.is_none()
            && caller.version() >= INVITATION_VERSION;
        match seat {
            Some(old_id) if join.id_is_fresh => self.replace(&old_id, caller, join, now, out),
            Some(_) => self.rejoin(caller, join, now.instant, out),
            None if wants_invitation => {
                let error = ResponseError::MemberIdRequired;
                refuse_join(caller, &join.member_id, error, out);
                let session = Duration::from_millis(join.profile.session_timeout_ms.into());
                self.invited.insert(join.member_id, now.instant + session);
            }
            None => self.add(caller, join, settings, now.instant, out),
        }
        self.try_next_generation(now, out);
    }

    /// The size of what this join would replace.
    pub(crate) fn bytes_held_by(&self, join: &Join) -> usize {
        let instance = join.profile.instance_id.as_deref();
        let id = instance.and_then(|instance| self.holder_of(instance));
        let member = self.members.get(id.unwrap_or(&join.member_id));
        member.map_or(0, |member| member.profile.size())
    }

    /// The id under which the joiner is a member already, or `None` if it may become one.
    fn seat_for(&mut self, join: &Join, max: usize) -> Result<Option<String>, ResponseError> {
        let instance_id = join.profile.instance_id.as_deref();
        let is_invited = self.invited.contains_key(&join.member_id) && instance_id.is_none();
        let seat = if join.id_is_fresh || is_invited {
            let holder = instance_id.and_then(|instance| self.holder_of(instance));
            holder.map(str::to_owned)
        } else {
            let member_id = &join.member_id;
            self.member(Identity {
                member_id,
                instance_id,
            })?;
            Some(member_id.clone())
        };
        if seat.is_none() && !is_invited && self.members.len() + self.invited.len() >= max {
            return Err(ResponseError::GroupMaxSizeReached);
        }
        let others = || self.members().filter(|(id, _)| Some(*id) != seat.as_ref());
        let mut offered = join.profile.protocols.iter();
        let fits = !join.protocol_type.is_empty()
            && (self.members.is_empty() || join.protocol_type == self.protocol_type)
            && offered.any(|(name, _)| others().all(|(_, p)| p.metadata(name).is_some()));
        fits.then_some(seat)
            .ok_or(ResponseError::InconsistentGroupProtocol)
    }

    fn add(
        &mut self,
        caller: Caller,
        join: Join,
        settings: &GroupSettings,
        now: Instant,
        out: &mut Outbox,
    ) {
        let mut member = Member::new(join.profile, now);
        member.joining = Some(caller);
        if self.phase == Phase::Empty {
            self.phase = Phase::Joining {
                deadline: now,
                gathering_until: Some(now + member.rebalance_timeout()),
            };
        }
        if let Phase::Joining {
            deadline,
            gathering_until: Some(limit),
        } = &mut self.phase
        {
            *deadline = (now + settings.initial_rebalance_delay).min(*limit);
        }
        self.protocol_type = join.protocol_type;
        self.invited.remove(&join.member_id);
        self.leader.get_or_insert_with(|| join.member_id.clone());
        self.members.insert(join.member_id, member);
        self.rebalance("a member joined", now, out);
    }

    fn rejoin(&mut self, caller: Caller, join: Join, now: Instant, out: &mut Outbox) {
        let id = &join.member_id;
        let member = self.members.get_mut(id).expect("it has a seat");
        member.heard(now);
        let unchanged = member.profile.protocols == join.profile.protocols;
        // A stable group's leader joins to ask for a rebalance, as when a topic has grown.
        let missed_the_reply = unchanged
            && match self.phase {
                Phase::Syncing => true,
                Phase::Stable => self.leader.as_ref() != Some(id),
                Phase::Empty | Phase::Joining { .. } => false,
            };
        if missed_the_reply {
            return out.reply(caller, &self.welcome(id));
        }
        member.refuse_waiting(id, ResponseError::RebalanceInProgress, out);
        member.joining = Some(caller);
        member.profile = Profile {
            instance_id: member.profile.instance_id.take(),
            assignment: member.profile.assignment.clone(),
            ..join.profile
        };
        self.rebalance("a member joined again", now, out);
    }

    /// A static member has restarted. Whoever held its instance id before is fenced.
    fn replace(&mut self, old_id: &str, caller: Caller, join: Join, now: Now, out: &mut Outbox) {
        let id = join.member_id;
        let was_leader = self.leader.as_deref() == Some(old_id);
        let old = self.remove(old_id, ResponseError::FencedInstanceId, out);
        let profile = Profile {
            assignment: old.expect("it has a seat").profile.assignment,
            ..join.profile
        };
        (self.members).insert(id.clone(), Member::new(profile, now.instant));
        if was_leader {
            self.leader = Some(id.clone());
        }
        if self.phase == Phase::Stable && self.elect_protocol() == self.protocol {
            let mut response = self.welcome(&id);
            if was_leader && caller.version() >= SKIP_ASSIGNMENT_VERSION {
                response.skip_assignment = true;
            } else if was_leader {
                // An older client computes an assignment unless it believes that another leads.
                response = response.with_leader(text(old_id)).with_members(Vec::new());
            }
            self.unsaved = Some(Save::Returned(caller, Box::new(response)));
        } else {
            self.members.get_mut(&id).expect("just added").joining = Some(caller);
            self.rebalance("a static member returned", now.instant, out);
        }
    }

    /// Asks every member to join again, unless that is under way.
    pub(super) fn rebalance(&mut self, reason: &'static str, now: Instant, out: &mut Outbox) {
        if matches!(self.phase, Phase::Joining { .. }) {
            return;
        }
        tracing::info!(generation = self.generation, "rebalancing: {reason}");
        for member in self.members.values_mut() {
            member.owes_sync = false;
            if let Some(caller) = member.syncing.take() {
                member.heard(now);
                refuse_sync(caller, ResponseError::RebalanceInProgress, out);
            }
        }
        self.sync_deadline = None;
        self.phase = Phase::Joining {
            deadline: now + self.rebalance_timeout(),
            gathering_until: None,
        };
    }

    /// Ends the joining phase if everybody has joined or its time is up.
    pub(super) fn try_next_generation(&mut self, now: Now, out: &mut Outbox) {
        let Phase::Joining {
            deadline,
            gathering_until,
        } = self.phase
        else {
            return;
        };
        let all_here = self.invited.is_empty()
            && (gathering_until.is_none() || self.members.is_empty())
            && self.members.values().all(|member| member.joining.is_some());
        if !all_here && now.instant < deadline {
            return;
        }
        // Static members keep their place until their session ends.
        for id in self.ids_where(|m| m.joining.is_none() && m.profile.instance_id.is_none()) {
            self.remove(&id, ResponseError::UnknownMemberId, out);
        }
        let present = self.ids_where(|member| member.joining.is_some());
        if present.is_empty() && !self.members.is_empty() {
            // Nobody could lead yet.
            self.phase = Phase::Joining {
                deadline: now.instant + self.rebalance_timeout().max(SHORTEST_EXTENSION),
                gathering_until: None,
            };
            return;
        }

        self.generation = self.generation.checked_add(1).unwrap_or(1);
        self.protocol = self.elect_protocol();
        let leader = self.leader.take().filter(|id| present.contains(id));
        self.leader = leader.or_else(|| present.first().cloned());
        if self.members.is_empty() {
            self.phase = Phase::Empty;
            self.emptied_at = now.wall;
            self.unsaved = Some(Save::Emptied);
            return;
        }
        self.phase = Phase::Syncing;
        self.sync_deadline = Some(now.instant + self.rebalance_timeout());
        for id in present {
            let response = self.welcome(&id);
            let member = self.members.get_mut(&id).expect("it is present");
            member.heard(now.instant);
            member.owes_sync = true;
            out.reply(member.joining.take().expect("it is present"), &response);
        }
    }

    fn rebalance_timeout(&self) -> Duration {
        let timeouts = self.members.values().map(Member::rebalance_timeout);
        timeouts.max().unwrap_or_default()
    }

    /// Each member votes for its favourite among the protocols that all of them support.
    fn elect_protocol(&self) -> Option<String> {
        let profiles = || self.members().map(|(_, profile)| profile);
        let mut votes: Vec<(&String, usize)> = (profiles().next()?.protocols.iter())
            .filter(|(name, _)| profiles().all(|p| p.metadata(name).is_some()))
            .map(|(name, _)| (name, 0))
            .collect();
        for profile in profiles() {
            let mut ranked = profile.protocols.iter();
            let choice = ranked.find_map(|(name, _)| votes.iter().position(|(n, _)| *n == name));
            votes[choice?].1 += 1;
        }
        let winner = votes.into_iter().rev().max_by_key(|&(_, count)| count);
        winner.map(|(name, _)| name.clone())
    }

    /// The reply that tells a member the current generation. Only the leader learns the others.
    fn welcome(&self, id: &str) -> JoinGroupResponse {
        let protocol = self.protocol.as_deref().unwrap_or_default();
        let leader = self.leader.as_deref().unwrap_or_default();
        let describe = |(id, profile): (&String, &Profile)| {
            JoinGroupResponseMember::default()
                .with_member_id(text(id))
                .with_group_instance_id(profile.instance_id.as_deref().map(text))
                .with_metadata(profile.metadata(protocol).cloned().unwrap_or_default())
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
}
