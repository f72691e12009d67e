//! JoinGroup, SyncGroup, Heartbeat and LeaveGroup.

use std::net::IpAddr;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{
    HeartbeatRequest, HeartbeatResponse, JoinGroupRequest, LeaveGroupRequest, LeaveGroupResponse,
    SyncGroupRequest,
};

use super::Api;
use crate::core::close::Close;
use crate::core::coordinator::group::classic::{Identity, Join, refuse_join, refuse_sync};
use crate::core::coordinator::group::effect::{Caller, error_code};
use crate::core::coordinator::group::record::Profile;

/// Clients offer two or three. Choosing one costs the square of this for each member.
const MAX_PROTOCOLS: usize = 32;
/// How much of a client id goes into a member id.
const MAX_ID_PREFIX_BYTES: usize = 255;
/// From here on LeaveGroup has a list of members.
const BATCHED_LEAVE_VERSION: i16 = 3;

impl Api<'_> {
    pub(super) fn join(
        mut self,
        caller: Caller,
        request: &JoinGroupRequest,
        client_id: &str,
        peer: IpAddr,
    ) {
        let id = request.group_id.as_str();
        let admitted = self.read_join(request, client_id, peer).and_then(|join| {
            let shard = self.shards.serving_named(id)?;
            let group = shard.group(id);
            if group.is_none() && !join.id_is_fresh {
                return Err(ResponseError::UnknownMemberId);
            }
            let held = group.map_or(0, |group| group.bytes_held_by(&join));
            let fits = shard.has_room(id, join.profile.size().saturating_sub(held));
            (fits.then_some((shard, join))).ok_or(ResponseError::GroupMaxSizeReached)
        });
        match admitted {
            Ok((shard, join)) => shard.update(id, self.now, self.out, |group, out| {
                group.join(caller, join, self.settings, self.now, out);
            }),
            Err(error) => refuse_join(caller, &request.member_id, error, self.out),
        }
    }

    /// Copies what it keeps, since the request's fields hold on to the connection's buffer.
    fn read_join(
        &mut self,
        request: &JoinGroupRequest,
        client_id: &str,
        peer: IpAddr,
    ) -> Result<Join, ResponseError> {
        let allowed = self.settings.min_session_timeout..=self.settings.max_session_timeout;
        let session_timeout_ms = (u32::try_from(request.session_timeout_ms).ok())
            .filter(|&ms| allowed.contains(&Duration::from_millis(ms.into())))
            .ok_or(ResponseError::InvalidSessionTimeout)?;
        if request.protocols.len() > MAX_PROTOCOLS {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        let instance_id = request.group_instance_id.as_deref();
        let id_is_fresh = request.member_id.is_empty();
        let member_id = if id_is_fresh {
            let name = instance_id.unwrap_or(client_id);
            let prefix = &name[..name.floor_char_boundary(MAX_ID_PREFIX_BYTES)];
            format!("{prefix}-{}", uuid::Uuid::from_u128(self.rng.u128(..)))
        } else {
            request.member_id.to_string()
        };
        let protocols = (request.protocols.iter()).map(|offer| {
            (
                offer.name.to_string(),
                Bytes::copy_from_slice(&offer.metadata),
            )
        });
        Ok(Join {
            member_id,
            id_is_fresh,
            protocol_type: request.protocol_type.to_string(),
            profile: Profile {
                instance_id: instance_id.map(str::to_owned),
                client_id: client_id.to_owned(),
                client_host: format!("/{peer}"),
                session_timeout_ms,
                // Version 0 has only the session timeout.
                rebalance_timeout_ms: (request.rebalance_timeout_ms.try_into())
                    .unwrap_or(session_timeout_ms),
                protocols: protocols.collect(),
                assignment: Bytes::new(),
            },
        })
    }

    pub(super) fn sync(mut self, caller: Caller, request: &SyncGroupRequest) {
        let id = request.group_id.as_str();
        let bytes = request.assignments.iter().map(|a| a.assignment.len()).sum();
        let error = match self.shards.serving_named(id) {
            Ok(shard) if shard.group(id).is_none() => ResponseError::UnknownMemberId,
            Ok(shard) if !shard.has_room(id, bytes) => ResponseError::UnknownServerError,
            Ok(shard) => {
                return shard.update(id, self.now, self.out, |group, out| {
                    group.sync(caller, request, self.now.instant, out);
                });
            }
            // Clients do not expect the former here, and the latter makes them join again.
            Err(ResponseError::CoordinatorLoadInProgress) => ResponseError::RebalanceInProgress,
            Err(error) => error,
        };
        refuse_sync(caller, error, self.out);
    }

    pub(super) fn heartbeat(mut self, caller: Caller, request: &HeartbeatRequest) {
        let who = Identity {
            member_id: &request.member_id,
            instance_id: request.group_instance_id.as_deref(),
        };
        let shard = self.shards.serving_named(&request.group_id);
        let outcome = match shard.map(|shard| shard.group_mut(&request.group_id)) {
            Ok(Some(group)) => group.heartbeat(who, request.generation_id, self.now.instant),
            Ok(None) => Err(ResponseError::UnknownMemberId),
            // Nobody can be given the member's partitions meanwhile, so it may carry on.
            Err(ResponseError::CoordinatorLoadInProgress) => Ok(()),
            Err(error) => Err(error),
        };
        let response = HeartbeatResponse::default().with_error_code(error_code(outcome));
        self.out.reply(caller, &response);
    }

    pub(super) fn leave(mut self, caller: Caller, request: LeaveGroupRequest) -> Result<(), Close> {
        let is_batched = caller.version() >= BATCHED_LEAVE_VERSION;
        let members = match is_batched {
            true => request.members,
            false => vec![MemberIdentity::default().with_member_id(request.member_id)],
        };
        // Each static one is searched for among all members.
        if members.len() > self.settings.max_members {
            let (what, limit) = ("members", self.settings.max_members);
            return Err(Close::TooMany { what, limit });
        }
        let leavers: Vec<_> = (members.iter())
            .map(|member| Identity {
                member_id: &member.member_id,
                instance_id: member.group_instance_id.as_deref(),
            })
            .collect();
        let id = request.group_id.as_str();
        let outcomes = self.shards.serving_named(id).map(|shard| {
            shard.update(id, self.now, self.out, |group, out| {
                group.leave(&leavers, self.now, out)
            })
        });
        let response = LeaveGroupResponse::default();
        let response = match outcomes {
            Ok(outcomes) if is_batched => {
                let results = members.into_iter().zip(outcomes).map(|(member, outcome)| {
                    MemberResponse::default()
                        .with_member_id(member.member_id)
                        .with_group_instance_id(member.group_instance_id)
                        .with_error_code(error_code(outcome))
                });
                response.with_members(results.collect())
            }
            outcomes => response.with_error_code(error_code(outcomes.and_then(|only| only[0]))),
        };
        self.out.reply(caller, &response);
        Ok(())
    }
}
