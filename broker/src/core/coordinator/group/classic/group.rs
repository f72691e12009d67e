//! A classic group's state, and what can be read from it.

use std::collections::BTreeSet;
use std::time::Instant;

use acklog_engine::Timestamp;
use acklog_protocol::guard;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::JoinGroupResponse;

use super::members::{Member, Members};
use super::requests::Identity;
use crate::core::coordinator::group::records::{ClassicMetadata, ENTRY_BYTES, GroupGeneration};
use crate::core::coordinator::runtime::{Caller, Deadlines, Outbox};

/// The protocol type whose subscriptions name topics.
pub(crate) const CONSUMER: &str = "consumer";
/// The most that a pending member id takes: it is held twice.
const PENDING_ID_BYTES: usize = 6 * ENTRY_BYTES;

#[derive(Debug, Default)]
pub(crate) struct ClassicGroup {
    pub(super) phase: Phase,
    pub(super) generation: i32,
    pub(super) protocol_type: String,
    pub(super) protocol: Option<String>,
    pub(super) leader: Option<String>,
    pub(super) members: Members,
    /// Ids handed out with MEMBER_ID_REQUIRED, until their members join or they lapse.
    pub(super) pending_ids: Deadlines,
    /// Members that have not asked for their assignment by then are removed.
    pub(super) sync_deadline: Option<Instant>,
    pub(super) emptied_at: Timestamp,
    pub(super) unsaved: Option<Unsaved>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Phase {
    #[default]
    Empty,
    /// Waiting for every member to join again.
    PreparingRebalance {
        deadline: Instant,
        /// The group was empty, so it waits out the deadline, which each newcomer moves up to here.
        initial_delay_limit: Option<Instant>,
    },
    /// Waiting for the leader's assignment to arrive and commit.
    CompletingRebalance,
    Stable,
}

/// Why the generation must be written, and so what follows once it has committed.
#[derive(Debug)]
pub(crate) enum Unsaved {
    Emptied,
    Assigned {
        generation: i32,
    },
    /// A static member is back under a new member id, and needs no rebalance.
    StaticMemberReplaced(Caller, Box<JoinGroupResponse>),
}

impl ClassicGroup {
    /// Takes over from another coordinator. Every member gets a whole session to find this one.
    pub(crate) fn restore(stored: GroupGeneration, now: Instant, out: &mut Outbox) -> Self {
        let mut members = Members::default();
        for (id, metadata) in stored.members {
            members.insert(id, Member::new(metadata, now));
        }
        let mut group = Self {
            phase: if members.is_empty() {
                Phase::Empty
            } else {
                Phase::Stable
            },
            generation: stored.generation,
            protocol_type: stored.protocol_type,
            protocol: stored.protocol,
            leader: stored.leader,
            members,
            emptied_at: stored.emptied_at,
            ..Self::default()
        };
        if !group.is_empty() && group.leader.is_none() {
            group.rebalance("the last member on the newer protocol left", now, out);
        }
        group
    }

    pub(crate) fn to_generation(&self) -> GroupGeneration {
        let members = self
            .members()
            .map(|(id, metadata)| (id.clone(), metadata.clone()));
        GroupGeneration {
            generation: self.generation,
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            members: members.collect(),
            emptied_at: self.emptied_at,
        }
    }

    /// Set if the last call changed what a new coordinator must know.
    pub(crate) fn take_unsaved(&mut self) -> Option<Unsaved> {
        self.unsaved.take()
    }

    /// Answers everybody who waits, because this is no longer the group's state.
    pub(crate) fn close(mut self, error: ResponseError, out: &mut Outbox) {
        (self.members).update_all(|id, member| member.refuse_waiting(id, error, out));
    }

    pub(crate) fn state(&self) -> &'static str {
        match self.phase {
            Phase::Empty => "Empty",
            Phase::PreparingRebalance { .. } => "PreparingRebalance",
            Phase::CompletingRebalance => "CompletingRebalance",
            Phase::Stable => "Stable",
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.phase == Phase::Empty
    }

    pub(crate) fn has_pending_members(&self) -> bool {
        !self.pending_ids.is_empty()
    }

    pub(crate) fn emptied_at(&self) -> Timestamp {
        self.emptied_at
    }

    pub(crate) fn protocol_type(&self) -> &str {
        &self.protocol_type
    }

    /// The protocol in use, unless a rebalance may be about to change it.
    pub(crate) fn stable_protocol(&self) -> Option<&str> {
        (self.protocol.as_deref()).filter(|_| self.phase == Phase::Stable)
    }

    pub(crate) fn members(&self) -> impl Iterator<Item = (&String, &ClassicMetadata)> {
        self.members
            .iter()
            .map(|(id, member)| (id, &member.metadata))
    }

    /// The topics that members read, or `None` if their subscriptions do not tell.
    pub(crate) fn subscribed_topics(&self) -> Option<BTreeSet<String>> {
        let mut topics = BTreeSet::new();
        for (_, metadata) in self.members() {
            let first = metadata.protocols.first();
            let (_, bytes) = first.filter(|_| self.protocol_type == CONSUMER)?;
            let subscription = guard::decode_subscription(bytes.clone()).ok()?;
            topics.extend(subscription.topics.iter().map(ToString::to_string));
        }
        Some(topics)
    }

    pub(crate) fn size(&self) -> usize {
        self.protocol_type.len() + self.members.bytes() + self.pending_ids.len() * PENDING_ID_BYTES
    }

    /// Checks that `who` is a member of this generation, which counts as a heartbeat.
    pub(super) fn admit(
        &mut self,
        who: Identity<'_>,
        generation: i32,
        now: Instant,
    ) -> Result<(), ResponseError> {
        self.members.check(who)?;
        if generation != self.generation {
            return Err(ResponseError::IllegalGeneration);
        }
        self.members.note_heartbeat(who.member_id, now);
        Ok(())
    }

    pub(super) fn remove(
        &mut self,
        id: &str,
        error: ResponseError,
        out: &mut Outbox,
    ) -> Option<Member> {
        let mut member = self.members.remove(id)?;
        member.refuse_waiting(id, error, out);
        self.leader.take_if(|leader| leader == id);
        Some(member)
    }
}
