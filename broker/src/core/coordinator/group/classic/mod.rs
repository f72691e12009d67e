//! One group's membership under Kafka's classic protocol.
//!
//! Members join, the coordinator picks a leader among them, the leader sends everybody's
//! assignment, and each member fetches its own with SyncGroup. Assignments are opaque here, so
//! eager and cooperative rebalancing differ only in the clients.

mod join;
mod member;
mod sync;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use acklog_engine::{Now, Timestamp};
use acklog_protocol::guard;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::JoinGroupResponse;

use super::effect::{Caller, Outbox};
use super::record::{ENTRY_BYTES, Profile, Roster};
pub(super) use join::{Join, refuse_join};
use member::Member;
pub(super) use sync::refuse_sync;

/// The protocol type whose metadata names topics.
const CONSUMER: &str = "consumer";

#[derive(Debug, Default)]
pub(super) struct Group {
    phase: Phase,
    generation: i32,
    protocol_type: String,
    protocol: Option<String>,
    leader: Option<String>,
    members: BTreeMap<String, Member>,
    /// Ids handed out with MEMBER_ID_REQUIRED, each with the time when it lapses.
    invited: BTreeMap<String, Instant>,
    /// Members that have not asked for their assignment by then are removed.
    sync_deadline: Option<Instant>,
    emptied_at: Timestamp,
    unsaved: Option<Save>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Empty,
    /// Waiting for every member to join again.
    Joining {
        deadline: Instant,
        /// The group was empty, so it waits out the deadline, which each newcomer moves up to here.
        gathering_until: Option<Instant>,
    },
    /// Waiting for the leader's assignment to arrive and be replicated.
    Syncing,
    Stable,
}

/// Why the roster must be written, and so what follows once it is.
#[derive(Debug)]
pub(super) enum Save {
    Emptied,
    Assigned {
        generation: i32,
    },
    /// A static member is back under a new member id, and needs no rebalance.
    Returned(Caller, Box<JoinGroupResponse>),
}

/// Who a request says that it comes from.
#[derive(Debug, Clone, Copy)]
pub(super) struct Identity<'a> {
    pub(super) member_id: &'a str,
    pub(super) instance_id: Option<&'a str>,
}

impl Group {
    /// Takes over from another coordinator. Every member gets a whole session to find this one.
    pub(super) fn restore(roster: Roster, now: Instant) -> Self {
        let members = roster.members.into_iter();
        let members: BTreeMap<_, _> = members.map(|(id, p)| (id, Member::new(p, now))).collect();
        Self {
            phase: if members.is_empty() {
                Phase::Empty
            } else {
                Phase::Stable
            },
            generation: roster.generation,
            protocol_type: roster.protocol_type,
            protocol: roster.protocol,
            leader: roster.leader,
            members,
            emptied_at: roster.emptied_at,
            ..Self::default()
        }
    }

    /// The roster to write, if the last call changed what a new coordinator must know.
    pub(super) fn take_unsaved(&mut self) -> Option<(Roster, Save)> {
        let save = self.unsaved.take()?;
        let members = self.members().map(|(id, p)| (id.clone(), p.clone()));
        let roster = Roster {
            generation: self.generation,
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            members: members.collect(),
            emptied_at: self.emptied_at,
        };
        Some((roster, save))
    }

    pub(super) fn heartbeat(
        &mut self,
        who: Identity<'_>,
        generation: i32,
        now: Instant,
    ) -> Result<(), ResponseError> {
        self.current_member(who, generation)?.heard(now);
        match self.phase {
            Phase::Joining { .. } => Err(ResponseError::RebalanceInProgress),
            _ => Ok(()),
        }
    }

    /// Checks that `who` may commit. That counts as a heartbeat.
    pub(super) fn admit_commit(
        &mut self,
        who: Identity<'_>,
        generation: i32,
        now: Instant,
    ) -> Result<(), ResponseError> {
        // Tools, and consumers that assign themselves, commit from outside an empty group.
        if generation < 0 && self.is_empty() {
            return Ok(());
        }
        self.current_member(who, generation)?.heard(now);
        match self.phase {
            Phase::Syncing => Err(ResponseError::RebalanceInProgress),
            _ => Ok(()),
        }
    }

    /// Removes members and rebalances once. A tool names a static member by its instance alone.
    pub(super) fn leave(
        &mut self,
        leavers: &[Identity<'_>],
        now: Now,
        out: &mut Outbox,
    ) -> Vec<Result<(), ResponseError>> {
        let before = self.members.len();
        let mut leave = |who: &Identity<'_>| {
            if self.invited.remove(who.member_id).is_some() {
                return Ok(());
            }
            let id = match who.instance_id {
                Some(instance) if who.member_id.is_empty() => {
                    let holder = self.holder_of(instance);
                    holder.ok_or(ResponseError::UnknownMemberId)?.to_owned()
                }
                _ => self.member(*who).map(|_| who.member_id.to_owned())?,
            };
            self.remove(&id, ResponseError::UnknownMemberId, out);
            Ok(())
        };
        let outcomes = leavers.iter().map(&mut leave).collect();
        if self.members.len() < before {
            self.rebalance("a member left", now.instant, out);
        }
        self.try_next_generation(now, out);
        outcomes
    }

    /// Acts on every deadline that has passed.
    pub(super) fn tick(&mut self, now: Now, out: &mut Outbox) {
        self.invited.retain(|_, lapses| *lapses > now.instant);
        let sync_is_due = self.sync_deadline.take_if(|at| *at <= now.instant);
        let gone = self.ids_where(|member| {
            member.expiry().is_some_and(|at| at <= now.instant)
                || (member.owes_sync && sync_is_due.is_some())
        });
        for id in &gone {
            tracing::info!(member = ?id, "removing a member that fell silent");
            self.remove(id, ResponseError::UnknownMemberId, out);
        }
        if !gone.is_empty() {
            self.rebalance("a member timed out", now.instant, out);
        }
        self.try_next_generation(now, out);
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        let join_deadline = match self.phase {
            Phase::Joining { deadline, .. } => Some(deadline),
            _ => None,
        };
        (self.members.values().filter_map(Member::expiry))
            .chain(self.invited.values().copied())
            .chain(join_deadline)
            .chain(self.sync_deadline)
            .min()
    }

    /// Answers everybody who waits, because this broker no longer coordinates the group.
    pub(super) fn abandon(self, out: &mut Outbox) {
        for (id, mut member) in self.members {
            member.refuse_waiting(&id, ResponseError::NotCoordinator, out);
        }
    }

    /// Kafka's name for the phase.
    pub(super) fn state(&self) -> &'static str {
        match self.phase {
            Phase::Empty => "Empty",
            Phase::Joining { .. } => "PreparingRebalance",
            Phase::Syncing => "CompletingRebalance",
            Phase::Stable => "Stable",
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.phase == Phase::Empty
    }

    /// Empty, and nobody is about to join.
    pub(super) fn is_vacant(&self) -> bool {
        self.is_empty() && self.invited.is_empty()
    }

    pub(super) fn emptied_at(&self) -> Timestamp {
        self.emptied_at
    }

    pub(super) fn protocol_type(&self) -> &str {
        &self.protocol_type
    }

    /// The protocol in use, unless a rebalance may be about to change it.
    pub(super) fn stable_protocol(&self) -> Option<&str> {
        (self.protocol.as_deref()).filter(|_| self.phase == Phase::Stable)
    }

    pub(super) fn members(&self) -> impl Iterator<Item = (&String, &Profile)> {
        self.members.iter().map(|(id, m)| (id, &m.profile))
    }

    /// The topics that members read, or `None` if their metadata does not tell.
    pub(super) fn subscribed_topics(&self) -> Option<BTreeSet<String>> {
        let mut topics = BTreeSet::new();
        for (_, profile) in self.members() {
            let first = profile.protocols.first();
            let (_, metadata) = first.filter(|_| self.protocol_type == CONSUMER)?;
            let subscription = guard::decode_subscription(metadata.clone()).ok()?;
            topics.extend(subscription.topics.iter().map(ToString::to_string));
        }
        Some(topics)
    }

    pub(super) fn size(&self) -> usize {
        let members = self.members().map(|(id, p)| id.len() + p.size());
        let invited = self.invited.keys().map(|id| id.len() + ENTRY_BYTES);
        self.protocol_type.len() + members.chain(invited).sum::<usize>()
    }

    fn member(&mut self, who: Identity<'_>) -> Result<&mut Member, ResponseError> {
        let known = self.members.get(who.member_id);
        let holds = known.and_then(|member| member.profile.instance_id.as_deref());
        if let Some(instance) = who.instance_id.filter(|&claimed| holds != Some(claimed)) {
            return Err(match self.holder_of(instance) {
                Some(_) => ResponseError::FencedInstanceId,
                None => ResponseError::UnknownMemberId,
            });
        }
        (self.members.get_mut(who.member_id)).ok_or(ResponseError::UnknownMemberId)
    }

    fn current_member(
        &mut self,
        who: Identity<'_>,
        generation: i32,
    ) -> Result<&mut Member, ResponseError> {
        let is_current = generation == self.generation;
        let member = self.member(who)?;
        is_current
            .then_some(member)
            .ok_or(ResponseError::IllegalGeneration)
    }

    /// The member id that a static member has now.
    fn holder_of(&self, instance: &str) -> Option<&str> {
        let mut members = self.members();
        let found = members.find(|(_, p)| p.instance_id.as_deref() == Some(instance));
        found.map(|(id, _)| id.as_str())
    }

    fn ids_where(&self, test: impl Fn(&Member) -> bool) -> Vec<String> {
        let matching = self.members.iter().filter(|(_, member)| test(member));
        matching.map(|(id, _)| id.clone()).collect()
    }

    fn remove(&mut self, id: &str, error: ResponseError, out: &mut Outbox) -> Option<Member> {
        let mut member = self.members.remove(id)?;
        member.refuse_waiting(id, error, out);
        self.leader.take_if(|leader| leader == id);
        Some(member)
    }
}
