//! ConsumerGroupHeartbeat: joining, staying and leaving.

use std::collections::BTreeSet;
use std::time::Duration;

use kafka_protocol::ResponseError;

use super::group::{ConsumerGroup, Environment, Member};
use crate::core::coordinator::group::classic::Identity;
use crate::core::coordinator::group::records::{Assignment, CurrentAssignment, MemberMetadata};
use crate::core::security::authorizer::Subject;

/// A static member that leaves with this keeps its partitions until its session ends.
pub(crate) const STATIC_LEAVE_EPOCH: i32 = -2;
/// For a member that waits for partitions, so that they stand idle no longer than this.
const WAITING_INTERVAL: Duration = Duration::from_millis(250);

/// A field that is `None` is unchanged.
#[derive(Debug)]
pub(crate) struct Heartbeat {
    pub(crate) member_id: String,
    /// Zero joins, and -1 leaves.
    pub(crate) epoch: i32,
    pub(crate) client_id: String,
    pub(crate) client_host: String,
    /// Who sent it, unless it may do everything.
    pub(crate) subject: Option<Subject>,
    pub(crate) instance_id: Option<String>,
    pub(crate) rack_id: Option<String>,
    pub(crate) rebalance_timeout_ms: Option<u32>,
    pub(crate) topics: Option<BTreeSet<String>>,
    pub(crate) regex: Option<String>,
    pub(crate) assignor: Option<String>,
    pub(crate) owned: Option<Assignment>,
}

#[derive(Debug)]
pub(crate) struct HeartbeatReply {
    pub(crate) epoch: i32,
    pub(crate) interval: Duration,
    /// `None` if the member knows it.
    pub(crate) assignment: Option<Assignment>,
}

impl Heartbeat {
    /// What the member's metadata becomes.
    pub(crate) fn apply_to(&self, old: Option<&MemberMetadata>) -> MemberMetadata {
        let old = old.cloned().unwrap_or_default();
        MemberMetadata {
            instance_id: self.instance_id.clone().or(old.instance_id),
            rack_id: self.rack_id.clone().or(old.rack_id),
            client_id: self.client_id.clone(),
            client_host: self.client_host.clone(),
            topics: self.topics.clone().unwrap_or(old.topics),
            regex: self.regex.clone().unwrap_or(old.regex),
            rebalance_timeout_ms: self
                .rebalance_timeout_ms
                .unwrap_or(old.rebalance_timeout_ms),
            assignor: self.assignor.clone().or(old.assignor),
            classic: None,
        }
    }

    fn identity(&self) -> Identity<'_> {
        Identity {
            member_id: &self.member_id,
            instance_id: self.instance_id.as_deref(),
        }
    }

    /// Clients send all their state after an error, and then need the whole assignment.
    fn is_full(&self) -> bool {
        self.rebalance_timeout_ms.is_some()
            && (self.topics.is_some() || self.regex.is_some())
            && self.owned.is_some()
    }
}

impl ConsumerGroup {
    /// `metadata` is what [`Heartbeat::apply_to`] made of the member's.
    pub(crate) fn heartbeat(
        &mut self,
        request: &Heartbeat,
        metadata: MemberMetadata,
        env: Environment<'_>,
    ) -> Result<HeartbeatReply, ResponseError> {
        let id = request.member_id.as_str();
        match request.epoch {
            ..0 => return self.leave(request, env),
            0 => self.check_join(request, env.settings.max_members)?,
            1.. => self.check_heartbeat(request)?,
        }
        if !self.subscriptions.has_room_for(&metadata.regex) {
            return Err(ResponseError::InvalidRegularExpression);
        }
        let is_new = |old: &Member| request.epoch == 0 || old.metadata.regex != metadata.regex;
        let brings_regex = !metadata.regex.is_empty() && self.members.get(id).is_none_or(is_new);
        self.subscriptions
            .note_member(&request.subject, brings_regex);
        self.admit(id, metadata, env);
        self.refresh_targets(env);
        let has_changed = self.reconcile(id, request.owned.as_ref(), env.now.instant);
        self.renew_session(id, env);
        let (member, interval) = (&self.members[id], env.settings.consumer_heartbeat_interval);
        let is_waiting = !self.is_settled(member) && member.current.revoking.is_empty();
        Ok(HeartbeatReply {
            epoch: member.current.epoch,
            interval: if is_waiting {
                interval.min(WAITING_INTERVAL)
            } else {
                interval
            },
            assignment: (has_changed || request.is_full()).then(|| member.current.assigned.clone()),
        })
    }

    fn check_join(&self, request: &Heartbeat, max_members: usize) -> Result<(), ResponseError> {
        let holder =
            (request.instance_id.as_ref()).and_then(|instance| self.by_instance.get(instance));
        match holder.map(|id| (id, &self.members[id])) {
            Some((id, holder)) => {
                let is_released =
                    holder.current.epoch == STATIC_LEAVE_EPOCH || holder.metadata.classic.is_some();
                (is_released || *id == request.member_id)
                    .then_some(())
                    .ok_or(ResponseError::UnreleasedInstanceId)
            }
            None if self.members.len() < max_members
                || self.members.contains_key(&request.member_id) =>
            {
                Ok(())
            }
            None => Err(ResponseError::GroupMaxSizeReached),
        }
    }

    fn check_heartbeat(&self, request: &Heartbeat) -> Result<(), ResponseError> {
        let current = &self.member(request.identity())?.current;
        let missed_a_reply = request.epoch == current.previous_epoch
            && request.epoch < current.epoch
            && (request.owned.as_ref()).is_some_and(|owned| {
                owned
                    .iter()
                    .all(|it| current.assigned.contains(it) || current.revoking.contains(it))
            });
        (request.epoch == current.epoch || missed_a_reply)
            .then_some(())
            .ok_or(ResponseError::FencedMemberEpoch)
    }

    fn leave(
        &mut self,
        request: &Heartbeat,
        env: Environment<'_>,
    ) -> Result<HeartbeatReply, ResponseError> {
        let current = &self.member(request.identity())?.current;
        if request.epoch == STATIC_LEAVE_EPOCH {
            let assigned = current.assigned.clone();
            let away = CurrentAssignment {
                epoch: STATIC_LEAVE_EPOCH,
                assigned,
                ..CurrentAssignment::default()
            };
            self.set_current(&request.member_id, away, env.now.instant);
            self.renew_session(&request.member_id, env);
        } else {
            self.expel(&request.member_id, env.now);
        }
        Ok(HeartbeatReply {
            epoch: request.epoch,
            interval: Duration::ZERO,
            assignment: None,
        })
    }
}
