//! SyncGroup: the leader's assignment commits, and only then is it handed out.

use std::collections::BTreeMap;
use std::time::Instant;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};
use kafka_protocol::protocol::StrBytes;

use super::group::{ClassicGroup, Phase, Unsaved};
use super::requests::{Identity, refuse_join, refuse_sync};
use crate::core::coordinator::runtime::{Caller, Outbox};
use crate::core::reply::text;

impl Unsaved {
    /// Answers whoever waits, and returns the generation whose assignment was written.
    pub(crate) fn finish(
        self,
        outcome: Result<(), ResponseError>,
        out: &mut Outbox,
    ) -> Option<i32> {
        match (self, outcome) {
            (Self::Assigned { generation }, _) => return Some(generation),
            (Self::StaticMemberReplaced(caller, response), Ok(())) => out.reply(caller, &*response),
            (Self::StaticMemberReplaced(caller, _), Err(error)) => {
                refuse_join(caller, "", error, out)
            }
            (Self::Emptied, _) => {}
        }
        None
    }
}

impl ClassicGroup {
    pub(crate) fn sync(
        &mut self,
        caller: Caller,
        request: &SyncGroupRequest,
        now: Instant,
        out: &mut Outbox,
    ) {
        if let Err(error) = self.admit_sync(request, now) {
            return refuse_sync(caller, error, out);
        }
        let (id, is_stable) = (request.member_id.as_str(), self.phase == Phase::Stable);
        let response = self.sync_response();
        self.members.update(id, |member| {
            member.owes_sync = false;
            if is_stable {
                out.reply(
                    caller,
                    &response.with_assignment(member.metadata.assignment.clone()),
                );
            } else if let Some(earlier) = member.syncing.replace(caller) {
                refuse_sync(earlier, ResponseError::RebalanceInProgress, out);
            }
        });
        if !is_stable && self.leader.as_deref() == Some(id) {
            self.assign(request);
        }
    }

    /// Takes the outcome of writing a generation's assignment.
    pub(crate) fn hand_out_assignments(
        &mut self,
        generation: i32,
        outcome: Result<(), ResponseError>,
        now: Instant,
        out: &mut Outbox,
    ) {
        if generation != self.generation || self.phase != Phase::CompletingRebalance {
            return;
        }
        let response = self.sync_response();
        self.members.update_all(|_, member| {
            if outcome.is_err() {
                member.metadata.assignment = Bytes::new();
            }
            let Some(caller) = member.syncing.take() else {
                return;
            };
            member.last_heard = now;
            let assignment = member.metadata.assignment.clone();
            match outcome {
                Ok(()) => out.reply(caller, &response.clone().with_assignment(assignment)),
                Err(error) => refuse_sync(caller, error, out),
            }
        });
        match outcome {
            Ok(()) => self.phase = Phase::Stable,
            Err(_) => self.rebalance("the assignment could not be stored", now, out),
        }
    }

    fn admit_sync(
        &mut self,
        request: &SyncGroupRequest,
        now: Instant,
    ) -> Result<(), ResponseError> {
        let who = Identity {
            member_id: &request.member_id,
            instance_id: request.group_instance_id.as_deref(),
        };
        self.admit(who, request.generation_id, now)?;
        let differs =
            |told: &Option<StrBytes>, ours: Option<&str>| told.is_some() && told.as_deref() != ours;
        if differs(&request.protocol_type, Some(&self.protocol_type))
            || differs(&request.protocol_name, self.protocol.as_deref())
        {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        match self.phase {
            Phase::CompletingRebalance | Phase::Stable => Ok(()),
            Phase::Empty | Phase::PreparingRebalance { .. } => {
                Err(ResponseError::RebalanceInProgress)
            }
        }
    }

    fn assign(&mut self, request: &SyncGroupRequest) {
        let entries = request.assignments.iter();
        let by_id = BTreeMap::from_iter(
            entries.map(|entry| (entry.member_id.as_str(), &entry.assignment[..])),
        );
        // A copy, or the assignment would keep the whole request alive.
        self.members.update_all(|id, member| {
            member.metadata.assignment =
                Bytes::copy_from_slice(by_id.get(id).copied().unwrap_or_default());
        });
        self.unsaved = Some(Unsaved::Assigned {
            generation: self.generation,
        });
    }

    fn sync_response(&self) -> SyncGroupResponse {
        SyncGroupResponse::default()
            .with_protocol_type(Some(text(&self.protocol_type)))
            .with_protocol_name(self.protocol.as_deref().map(text))
    }
}
