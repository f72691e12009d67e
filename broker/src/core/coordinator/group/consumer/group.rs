//! A consumer group's state. Every change to it is also noted as a record to write.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use acklog_engine::{Now, Timestamp};
use acklog_replication::metadata::Image;
use kafka_protocol::ResponseError;

use super::assignors::Assignor;
use super::subscriptions::Subscriptions;
use crate::core::coordinator::group::classic::Identity;
use crate::core::coordinator::group::counts::Counts;
use crate::core::coordinator::group::records::{
    Assignment, CurrentAssignment, ENTRY_BYTES, GroupEpoch, MemberMetadata, MemberState,
    MembershipKey, decode_assignment_epoch, decode_target, encode_assignment_epoch, encode_target,
    protocol_names,
};
use crate::core::coordinator::runtime::{Deadlines, UnreadableRecord};
use crate::settings::GroupSettings;

#[derive(Debug, Default)]
pub(crate) struct ConsumerGroup {
    pub(super) head: GroupEpoch,
    /// The group epoch that the targets were computed for.
    pub(super) assignment_epoch: i32,
    pub(super) next_assignment: Option<Instant>,
    pub(super) members: BTreeMap<String, Member>,
    pub(super) by_instance: BTreeMap<String, String>,
    /// Every partition that a member is assigned, or has yet to give up.
    pub(super) owned: Assignment,
    pub(super) subscriptions: Subscriptions,
    pub(super) classic_members: usize,
    pub(super) classic_protocols: Counts,
    deadlines: Deadlines,
    bytes: usize,
    is_head_unsaved: bool,
    /// The record of the classic group that it was made from has yet to be deleted.
    replaces_classic: bool,
    unsaved: Vec<(MembershipKey, Option<Vec<u8>>)>,
}

#[derive(Debug, Default)]
pub(crate) struct Member {
    pub(crate) metadata: MemberMetadata,
    pub(crate) current: CurrentAssignment,
    pub(crate) target: Assignment,
    /// It is removed unless it has revoked by then, or as a classic member joined or synced.
    pub(super) rebalance_deadline: Option<Instant>,
}

/// What a group sees of the broker around it.
#[derive(Clone, Copy)]
pub(crate) struct Environment<'a> {
    pub(crate) image: &'a Image,
    pub(crate) topics_fingerprint: i64,
    pub(crate) settings: &'a GroupSettings,
    pub(crate) now: Now,
}

impl Member {
    pub(crate) fn new(
        metadata: MemberMetadata,
        current: CurrentAssignment,
        target: Assignment,
    ) -> Self {
        Self {
            metadata,
            current,
            target,
            rebalance_deadline: None,
        }
    }

    pub(super) fn rebalance_timeout(&self) -> Duration {
        Duration::from_millis(self.metadata.rebalance_timeout_ms.into())
    }
}

impl ConsumerGroup {
    /// Takes over from another coordinator. Every member gets a whole session to find this one.
    pub(crate) fn restore(
        stored: &BTreeMap<MembershipKey, Vec<u8>>,
        env: Environment<'_>,
    ) -> Result<Self, UnreadableRecord> {
        let mut group = Self::default();
        let of = |key: fn(String) -> MembershipKey, id: &str| stored.get(&key(id.to_owned()));
        for (key, value) in stored {
            match key {
                MembershipKey::GroupEpoch => group.head = GroupEpoch::decode(value)?,
                MembershipKey::AssignmentEpoch => {
                    group.assignment_epoch = decode_assignment_epoch(value)?
                }
                MembershipKey::MemberMetadata(id) => {
                    let current = of(MembershipKey::CurrentAssignment, id)
                        .map(|it| CurrentAssignment::decode(it));
                    let target =
                        of(MembershipKey::TargetAssignment, id).map(|it| decode_target(it));
                    let (current, target) = (current.transpose()?, target.transpose()?);
                    let member = Member::new(
                        MemberMetadata::decode(value)?,
                        current.unwrap_or_default(),
                        target.unwrap_or_default(),
                    );
                    group.add(id, member, env);
                }
                _ => {}
            }
        }
        group.unsaved.clear();
        Ok(group)
    }

    /// Carries on from a classic group's generation.
    pub(crate) fn upgraded(
        generation: i32,
        members: Vec<(String, Member)>,
        env: Environment<'_>,
    ) -> Self {
        let mut group = Self::default();
        group.head.epoch = generation;
        (group.is_head_unsaved, group.replaces_classic) = (true, true);
        for (id, member) in members {
            group.add(&id, member, env);
        }
        group.set_assignment_epoch(generation);
        group
    }

    /// The records for all changes since the last call. Any prefix of them is a sound state.
    pub(crate) fn take_unsaved(&mut self) -> Vec<(MembershipKey, Option<Vec<u8>>)> {
        let mut unsaved = std::mem::take(&mut self.unsaved);
        if std::mem::take(&mut self.is_head_unsaved) {
            unsaved.insert(0, (MembershipKey::GroupEpoch, Some(self.head.encode())));
        }
        if std::mem::take(&mut self.replaces_classic) {
            unsaved.push((MembershipKey::ClassicGroup, None));
        }
        unsaved
    }

    /// All the keys that it may have in the log.
    pub(crate) fn keys(&self) -> Vec<MembershipKey> {
        let members = self.members.keys().flat_map(|id| member_keys(id));
        members
            .chain([MembershipKey::AssignmentEpoch, MembershipKey::GroupEpoch])
            .collect()
    }

    pub(crate) fn state(&self) -> &'static str {
        if self.members.is_empty() {
            "Empty"
        } else if self.head.epoch > self.assignment_epoch {
            "Assigning"
        } else if self.members.values().all(|member| self.is_settled(member)) {
            "Stable"
        } else {
            "Reconciling"
        }
    }

    pub(crate) fn epoch(&self) -> i32 {
        self.head.epoch
    }

    pub(crate) fn assignment_epoch(&self) -> i32 {
        self.assignment_epoch
    }

    pub(crate) fn emptied_at(&self) -> Timestamp {
        self.head.emptied_at
    }

    pub(crate) fn members(&self) -> &BTreeMap<String, Member> {
        &self.members
    }

    pub(crate) fn has_only_classic_members(&self) -> bool {
        self.classic_members > 0 && self.classic_members == self.members.len()
    }

    pub(crate) fn subscribed_topics(&self, image: &Image) -> BTreeSet<String> {
        self.subscriptions.topics(image)
    }

    pub(crate) fn size(&self) -> usize {
        self.bytes + self.owned.len() * ENTRY_BYTES / 2
    }

    /// The one that most members name.
    pub(crate) fn assignor(&self) -> Assignor {
        let named =
            || (self.members.values()).filter_map(|member| member.metadata.assignor.as_deref());
        let votes = |assignor: &Assignor| named().filter(|name| *name == assignor.name()).count();
        Assignor::ALL
            .into_iter()
            .rev()
            .max_by_key(votes)
            .unwrap_or(Assignor::Uniform)
    }

    /// Checks the member and epoch that a commit or a read of offsets names.
    pub(crate) fn check_epoch(
        &self,
        member_id: &str,
        epoch: i32,
    ) -> Result<&Member, ResponseError> {
        match self
            .members
            .get(member_id)
            .ok_or(ResponseError::UnknownMemberId)?
        {
            member if member.current.epoch == epoch => Ok(member),
            member if member.metadata.classic.is_some() => Err(ResponseError::IllegalGeneration),
            _ => Err(ResponseError::StaleMemberEpoch),
        }
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.deadlines.next()
    }

    pub(crate) fn tick(&mut self, now: Now) {
        while let Some(id) = self.deadlines.pop_due(now.instant) {
            tracing::info!(member = ?id, "removing a member that fell silent, or kept its partitions too long");
            self.expel(&id, now);
        }
    }

    pub(super) fn member(&self, who: Identity<'_>) -> Result<&Member, ResponseError> {
        match who
            .instance_id
            .map(|instance| self.by_instance.get(instance))
        {
            Some(Some(holder)) if holder != who.member_id => Err(ResponseError::FencedInstanceId),
            Some(None) => Err(ResponseError::UnknownMemberId),
            _ => (self.members.get(who.member_id)).ok_or(ResponseError::UnknownMemberId),
        }
    }

    pub(super) fn is_settled(&self, member: &Member) -> bool {
        member.current.state == MemberState::Stable && member.current.epoch == self.head.epoch
    }

    /// Asks for a new target. Changes between two writes share one epoch.
    pub(super) fn raise_epoch(&mut self) {
        if !self.is_head_unsaved || self.head.epoch == self.assignment_epoch {
            self.head.epoch = self.head.epoch.checked_add(1).unwrap_or(1);
        }
        self.is_head_unsaved = true;
    }

    pub(super) fn set_assignment_epoch(&mut self, epoch: i32) {
        self.assignment_epoch = epoch;
        self.save(
            MembershipKey::AssignmentEpoch,
            encode_assignment_epoch(epoch),
        );
    }

    pub(super) fn add(&mut self, id: &str, member: Member, env: Environment<'_>) {
        self.count_in(id, &member.metadata);
        self.save(
            MembershipKey::MemberMetadata(id.to_owned()),
            member.metadata.encode(),
        );
        let Member {
            metadata,
            current,
            target,
            ..
        } = member;
        self.members.insert(
            id.to_owned(),
            Member {
                metadata,
                ..Member::default()
            },
        );
        self.set_target(id, target);
        self.set_current(id, current, env.now.instant);
        self.renew_session(id, env);
    }

    /// Frees its partitions at once.
    pub(super) fn remove(&mut self, id: &str) -> Option<Member> {
        let member = self.members.remove(id)?;
        self.count_out(id, &member.metadata);
        for partition in member
            .current
            .assigned
            .iter()
            .chain(&member.current.revoking)
        {
            self.owned.remove(partition);
        }
        self.deadlines.set(id, None);
        self.unsaved.extend(member_keys(id).map(|key| (key, None)));
        Some(member)
    }

    /// Removes a member whose partitions go to the others.
    pub(super) fn expel(&mut self, id: &str, now: Now) {
        if self.remove(id).is_some() {
            self.raise_epoch();
            self.head.emptied_at = now.wall;
        }
    }

    pub(super) fn set_metadata(&mut self, id: &str, new: MemberMetadata) {
        let Some(member) = self
            .members
            .get_mut(id)
            .filter(|member| member.metadata != new)
        else {
            return;
        };
        let old = std::mem::replace(&mut member.metadata, new.clone());
        self.count_out(id, &old);
        self.count_in(id, &new);
        self.save(MembershipKey::MemberMetadata(id.to_owned()), new.encode());
        if (old.topics, old.regex) != (new.topics, new.regex) {
            self.raise_epoch();
        }
    }

    pub(super) fn set_target(&mut self, id: &str, target: Assignment) {
        if let Some(member) = self
            .members
            .get_mut(id)
            .filter(|member| member.target != target)
        {
            let value = encode_target(&target);
            member.target = target;
            self.save(MembershipKey::TargetAssignment(id.to_owned()), value);
        }
    }

    pub(super) fn set_current(&mut self, id: &str, current: CurrentAssignment, now: Instant) {
        let Some(member) = self
            .members
            .get_mut(id)
            .filter(|member| member.current != current)
        else {
            return;
        };
        for partition in member
            .current
            .assigned
            .iter()
            .chain(&member.current.revoking)
        {
            self.owned.remove(partition);
        }
        self.owned
            .extend(current.assigned.iter().chain(&current.revoking));
        member.rebalance_deadline =
            (!current.revoking.is_empty()).then(|| now + member.rebalance_timeout());
        let value = current.encode();
        member.current = current;
        self.save(MembershipKey::CurrentAssignment(id.to_owned()), value);
    }

    pub(super) fn renew_session(&mut self, id: &str, env: Environment<'_>) {
        if let Some(member) = self.members.get(id) {
            let classic = member.metadata.classic.as_ref();
            let own =
                classic.map(|classic| Duration::from_millis(classic.session_timeout_ms.into()));
            let end = env.now.instant + own.unwrap_or(env.settings.consumer_session_timeout);
            self.deadlines.set(
                id,
                Some(member.rebalance_deadline.map_or(end, |at| at.min(end))),
            );
        }
    }

    fn save(&mut self, key: MembershipKey, value: Vec<u8>) {
        self.unsaved.push((key, Some(value)));
    }

    fn count_in(&mut self, id: &str, metadata: &MemberMetadata) {
        self.subscriptions.add(metadata);
        self.bytes += id.len() + metadata.size();
        if let Some(instance) = &metadata.instance_id {
            self.by_instance.insert(instance.clone(), id.to_owned());
        }
        if let Some(classic) = &metadata.classic {
            self.classic_members += 1;
            for name in protocol_names(&classic.protocols) {
                self.classic_protocols.add(name);
            }
        }
    }

    fn count_out(&mut self, id: &str, metadata: &MemberMetadata) {
        self.subscriptions.remove(metadata);
        self.bytes -= id.len() + metadata.size();
        if let Some(instance) = &metadata.instance_id {
            self.by_instance.remove(instance);
        }
        if let Some(classic) = &metadata.classic {
            self.classic_members -= 1;
            for name in protocol_names(&classic.protocols) {
                self.classic_protocols.remove(name);
            }
        }
    }
}

fn member_keys(id: &str) -> [MembershipKey; 3] {
    [
        MembershipKey::CurrentAssignment,
        MembershipKey::TargetAssignment,
        MembershipKey::MemberMetadata,
    ]
    .map(|key| key(id.to_owned()))
}
