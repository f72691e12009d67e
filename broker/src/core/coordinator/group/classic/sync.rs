//! SyncGroup: the leader's assignment is replicated, and only then handed out.

use std::time::Instant;

use acklog_engine::Now;
use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};
use kafka_protocol::protocol::StrBytes;

use super::{Group, Identity, Phase, Save, refuse_join};
use crate::core::coordinator::group::effect::{Caller, Outbox};
use crate::core::reply::text;

pub(crate) fn refuse_sync(caller: Caller, error: ResponseError, out: &mut Outbox) {
    let response = SyncGroupResponse::default().with_error_code(error.code());
    out.reply(caller, &response);
}

impl Save {
    /// Answers whoever waits for a roster whose group is gone.
    pub(crate) fn refuse(self, error: ResponseError, out: &mut Outbox) {
        if let Self::Returned(caller, _) = self {
            refuse_join(caller, "", error, out);
        }
    }
}

impl Group {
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
        let id = request.member_id.as_str();
        let member = self.members.get_mut(id).expect("it was admitted");
        member.owes_sync = false;
        if self.phase == Phase::Stable {
            let assignment = member.profile.assignment.clone();
            return out.reply(caller, &self.sync_response().with_assignment(assignment));
        }
        if let Some(earlier) = member.syncing.replace(caller) {
            refuse_sync(earlier, ResponseError::RebalanceInProgress, out);
        }
        if self.leader.as_deref() == Some(id) {
            self.assign(request);
        }
    }

    /// Takes the outcome of writing the roster.
    pub(crate) fn saved(
        &mut self,
        save: Save,
        outcome: Result<(), ResponseError>,
        now: Now,
        out: &mut Outbox,
    ) {
        match (save, outcome) {
            (Save::Returned(caller, response), Ok(())) => out.reply(caller, &*response),
            (Save::Assigned { generation }, _)
                if generation == self.generation && self.phase == Phase::Syncing =>
            {
                self.hand_out_assignments(outcome, now.instant, out);
            }
            (save, Err(error)) => save.refuse(error, out),
            (_, Ok(())) => {}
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
        self.current_member(who, request.generation_id)?.heard(now);
        let differs =
            |told: &Option<StrBytes>, ours: Option<&str>| told.is_some() && told.as_deref() != ours;
        if differs(&request.protocol_type, Some(&self.protocol_type))
            || differs(&request.protocol_name, self.protocol.as_deref())
        {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        match self.phase {
            Phase::Syncing | Phase::Stable => Ok(()),
            Phase::Empty | Phase::Joining { .. } => Err(ResponseError::RebalanceInProgress),
        }
    }

    fn assign(&mut self, request: &SyncGroupRequest) {
        for member in self.members.values_mut() {
            member.profile.assignment = Bytes::new();
        }
        for entry in &request.assignments {
            if let Some(member) = self.members.get_mut(entry.member_id.as_str()) {
                // A copy, or the assignment would keep the connection's whole buffer alive.
                member.profile.assignment = Bytes::copy_from_slice(&entry.assignment);
            }
        }
        self.unsaved = Some(Save::Assigned {
            generation: self.generation,
        });
    }

    fn hand_out_assignments(
        &mut self,
        outcome: Result<(), ResponseError>,
        now: Instant,
        out: &mut Outbox,
    ) {
        let response = self.sync_response();
        for member in self.members.values_mut() {
            if outcome.is_err() {
                member.profile.assignment = Bytes::new();
            }
            let Some(caller) = member.syncing.take() else {
                continue;
            };
            member.heard(now);
            let assignment = member.profile.assignment.clone();
            match outcome {
                Ok(()) => out.reply(caller, &response.clone().with_assignment(assignment)),
                Err(error) => refuse_sync(caller, error, out),
            }
        }
        match outcome {
            Ok(()) => self.phase = Phase::Stable,
            Err(_) => self.rebalance("the assignment could not be stored", now, out),
        }
    }

    fn sync_response(&self) -> SyncGroupResponse {
        SyncGroupResponse::default()
            .with_protocol_type(Some(text(&self.protocol_type)))
            .with_protocol_name(self.protocol.as_deref().map(text))
    }
}
