//! JoinGroup, SyncGroup, Heartbeat and LeaveGroup.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{
    HeartbeatRequest, HeartbeatResponse, JoinGroupRequest, LeaveGroupRequest, LeaveGroupResponse,
    SyncGroupRequest,
};

use crate::core::coordinator::group::classic::{Identity, Join, refuse_join, refuse_sync};
use crate::core::coordinator::group::live::Group;
use crate::core::coordinator::group::records::ClassicMetadata;
use crate::core::coordinator::group::shard::{Context, GroupShard};
use crate::core::coordinator::runtime::{Caller, Operation, Outbox, Router, error_code};
use crate::settings::GroupSettings;

/// Clients offer two or three. Choosing one costs the square of this for each member.
const MAX_PROTOCOLS: usize = 32;
/// How much of a client id goes into a member id.
const MAX_ID_PREFIX_BYTES: usize = 255;
/// From here on LeaveGroup has a list of members.
const BATCHED_LEAVE_VERSION: i16 = 3;

struct JoinGroup {
    caller: Caller,
    group: String,
    join: Join,
}

struct SyncGroup(Caller, SyncGroupRequest);
struct Heartbeat(Caller, HeartbeatRequest);
struct LeaveGroup(Caller, LeaveGroupRequest);

/// Copies what it keeps, since the request's fields hold on to the whole request.
pub(super) fn join(
    caller: Caller,
    request: &JoinGroupRequest,
    (client_id, client_host): (String, String),
    settings: &GroupSettings,
    router: &mut Router<'_, GroupShard>,
) {
    let allowed = settings.min_session_timeout..=settings.max_session_timeout;
    let session_timeout_ms = (u32::try_from(request.session_timeout_ms).ok())
        .filter(|&ms| allowed.contains(&Duration::from_millis(ms.into())));
    let checked = match session_timeout_ms {
        _ if request.group_id.is_empty() => Err(ResponseError::InvalidGroupId),
        None => Err(ResponseError::InvalidSessionTimeout),
        Some(_) if request.protocols.len() > MAX_PROTOCOLS => {
            Err(ResponseError::InconsistentGroupProtocol)
        }
        Some(ms) => Ok(ms),
    };
    let session_timeout_ms = match checked {
        Ok(ms) => ms,
        Err(error) => return refuse_join(caller, &request.member_id, error, router.out),
    };
    let protocols = (request.protocols.iter()).map(|offer| {
        (
            offer.name.to_string(),
            Bytes::copy_from_slice(&offer.metadata),
        )
    });
    let join = Join {
        member_id: request.member_id.to_string(),
        id_is_fresh: request.member_id.is_empty(),
        protocol_type: request.protocol_type.to_string(),
        metadata: ClassicMetadata {
            instance_id: request.group_instance_id.as_deref().map(str::to_owned),
            client_id,
            client_host,
            session_timeout_ms,
            // Version 0 has only the session timeout.
            rebalance_timeout_ms: (request.rebalance_timeout_ms.try_into())
                .unwrap_or(session_timeout_ms),
            protocols: protocols.collect(),
            assignment: Bytes::new(),
        },
    };
    let group = request.group_id.to_string();
    router.by_key(
        &request.group_id,
        JoinGroup {
            caller,
            group,
            join,
        },
    );
}

pub(super) fn sync(caller: Caller, request: SyncGroupRequest, router: &mut Router<'_, GroupShard>) {
    router.by_required_key(&request.group_id.clone(), SyncGroup(caller, request));
}

pub(super) fn heartbeat(
    caller: Caller,
    request: HeartbeatRequest,
    router: &mut Router<'_, GroupShard>,
) {
    router.by_required_key(&request.group_id.clone(), Heartbeat(caller, request));
}

pub(super) fn leave(
    caller: Caller,
    mut request: LeaveGroupRequest,
    router: &mut Router<'_, GroupShard>,
) {
    if caller.version() < BATCHED_LEAVE_VERSION {
        request.members = vec![MemberIdentity::default().with_member_id(request.member_id.clone())];
    }
    router.by_required_key(&request.group_id.clone(), LeaveGroup(caller, request));
}

impl Operation<GroupShard> for JoinGroup {
    fn run(self: Box<Self>, shard: &mut GroupShard, context: &mut Context<'_>) {
        let Self {
            caller,
            group: id,
            mut join,
        } = *self;
        if join.id_is_fresh {
            let name = (join.metadata.instance_id.as_ref()).unwrap_or(&join.metadata.client_id);
            let prefix = &name[..name.floor_char_boundary(MAX_ID_PREFIX_BYTES)];
            join.member_id = format!("{prefix}-{}", uuid::Uuid::from_u128(shard.rng.u128(..)));
        }
        let replaced_bytes = match shard.group(&id) {
            None if !join.id_is_fresh => {
                return refuse_join(
                    caller,
                    join.sent_id(),
                    ResponseError::UnknownMemberId,
                    context.out,
                );
            }
            Some(Group::Classic(group)) => group.bytes_replaced_by(&join),
            Some(Group::Consumer(group)) if group.members().contains_key(&join.member_id) => {
                usize::MAX
            }
            _ => 0,
        };
        if !shard.has_room(&id, join.metadata.size().saturating_sub(replaced_bytes)) {
            return refuse_join(
                caller,
                join.sent_id(),
                ResponseError::GroupMaxSizeReached,
                context.out,
            );
        }
        if matches!(shard.group(&id), Some(group @ Group::Consumer(_)) if group.is_empty()) {
            let old = shard.update(&id, context, |group, _, _| std::mem::take(group));
            shard.delete_keys(&id, old.keys(), context);
        }
        let joined = shard.update(&id, context, |group, env, out| match group {
            Group::Classic(group) => {
                group.join(caller, join, env.settings, env.now, out);
                None
            }
            Group::Consumer(group) => Some((
                group.join_classic(&join, caller.version(), env),
                caller,
                join,
            )),
        });
        let Some((response, caller, join)) = joined else {
            return;
        };
        context.await_commit(
            shard.last_membership_write(&id),
            move |_, outcome, context| match outcome.and(response) {
                Ok(response) => context.out.reply(caller, &response),
                Err(error @ ResponseError::MemberIdRequired) => {
                    refuse_join(caller, &join.member_id, error, context.out)
                }
                Err(error) => refuse_join(caller, join.sent_id(), error, context.out),
            },
        );
    }

    fn refuse(self: Box<Self>, error: ResponseError, out: &mut Outbox) {
        refuse_join(self.caller, self.join.sent_id(), error, out);
    }
}

impl Operation<GroupShard> for SyncGroup {
    fn run(self: Box<Self>, shard: &mut GroupShard, context: &mut Context<'_>) {
        let id = self.1.group_id.clone();
        let bytes = self
            .1
            .assignments
            .iter()
            .map(|it| it.assignment.len())
            .sum();
        if shard.group(&id).is_none() {
            return self.refuse(ResponseError::UnknownMemberId, context.out);
        }
        if !shard.has_room(&id, bytes) {
            return self.refuse(ResponseError::UnknownServerError, context.out);
        }
        let Self(caller, request) = *self;
        // In a consumer group the join was answered only once its assignment had committed.
        shard.update(&id, context, |group, env, out| match group {
            Group::Classic(group) => group.sync(caller, &request, env.now.instant, out),
            Group::Consumer(group) => match group.sync_classic(&request, env) {
                Ok(response) => out.reply(caller, &response),
                Err(error) => refuse_sync(caller, error, out),
            },
        });
    }

    fn refuse(self: Box<Self>, error: ResponseError, out: &mut Outbox) {
        // Clients do not expect the former here, and the latter makes them join again.
        let error = match error {
            ResponseError::CoordinatorLoadInProgress => ResponseError::RebalanceInProgress,
            error => error,
        };
        refuse_sync(self.0, error, out);
    }
}

impl Operation<GroupShard> for Heartbeat {
    fn run(self: Box<Self>, shard: &mut GroupShard, context: &mut Context<'_>) {
        let Self(caller, request) = *self;
        let who = Identity {
            member_id: &request.member_id,
            instance_id: request.group_instance_id.as_deref(),
        };
        let outcome = shard.update(&request.group_id, context, |group, env, _| match group {
            Group::Classic(group) => group.heartbeat(who, request.generation_id, env.now.instant),
            Group::Consumer(group) => group.heartbeat_classic(who, request.generation_id, env),
        });
        (context.out).reply(
            caller,
            &HeartbeatResponse::default().with_error_code(error_code(outcome)),
        );
    }

    fn refuse(self: Box<Self>, error: ResponseError, out: &mut Outbox) {
        // Nobody can be given the member's partitions during a load, so it may carry on.
        let code = if error == ResponseError::CoordinatorLoadInProgress {
            0
        } else {
            error.code()
        };
        out.reply(self.0, &HeartbeatResponse::default().with_error_code(code));
    }
}

impl Operation<GroupShard> for LeaveGroup {
    fn run(self: Box<Self>, shard: &mut GroupShard, context: &mut Context<'_>) {
        let Self(caller, request) = *self;
        let leavers = request.members.iter().map(|member| Identity {
            member_id: &member.member_id,
            instance_id: member.group_instance_id.as_deref(),
        });
        let outcomes = shard.update(&request.group_id, context, |group, env, out| match group {
            Group::Classic(group) => group.leave(&Vec::from_iter(leavers), env.now, out),
            Group::Consumer(group) => leavers
                .map(|who| group.leave_classic(who, env.now))
                .collect(),
        });
        let mut response = LeaveGroupResponse::default();
        for (member, outcome) in request.members.into_iter().zip(outcomes) {
            match caller.version() {
                BATCHED_LEAVE_VERSION.. => response.members.push(
                    MemberResponse::default()
                        .with_member_id(member.member_id)
                        .with_group_instance_id(member.group_instance_id)
                        .with_error_code(error_code(outcome)),
                ),
                _ => response.error_code = error_code(outcome),
            }
        }
        context.out.reply(caller, &response);
    }

    fn refuse(self: Box<Self>, error: ResponseError, out: &mut Outbox) {
        out.reply(
            self.0,
            &LeaveGroupResponse::default().with_error_code(error.code()),
        );
    }
}
