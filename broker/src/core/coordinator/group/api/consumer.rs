//! ConsumerGroupHeartbeat.

use acklog_replication::config::excerpt;
use acklog_replication::metadata::{FeatureLevel, PartitionId, TopicId};
use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};
use kafka_protocol::protocol::StrBytes;

use crate::core::close::Close;
use crate::core::coordinator::group::consumer::{
    Assignor, Heartbeat, HeartbeatReply, STATIC_LEAVE_EPOCH,
};
use crate::core::coordinator::group::conversion::upgrade;
use crate::core::coordinator::group::live::Group;
use crate::core::coordinator::group::records::by_topic;
use crate::core::coordinator::group::shard::{Context, GroupShard};
use crate::core::coordinator::pattern::compile_whole;
use crate::core::coordinator::runtime::{Caller, Operation, Outbox, Router};
use crate::core::reply::{limit_partitions, text};
use crate::core::security::authorizer::Subject;

/// From here on the client invents its member id.
const CLIENT_MEMBER_ID_VERSION: i16 = 1;

struct ConsumerGroupHeartbeat {
    caller: Caller,
    group: String,
    heartbeat: Heartbeat,
}

pub(super) fn heartbeat(
    caller: Caller,
    request: ConsumerGroupHeartbeatRequest,
    (client_id, client_host): (String, String),
    subject: Option<Subject>,
    router: &mut Router<'_, GroupShard>,
) -> Result<(), Close> {
    limit_partitions(
        request
            .topic_partitions
            .iter()
            .flatten()
            .map(|it| it.partitions.len()),
    )?;
    let checked = (router
        .image
        .require_level(FeatureLevel::V2, "group.protocol=consumer"))
    .map_err(|refusal| (ResponseError::UnsupportedVersion, refusal.message))
    .and_then(|()| check(&request, caller.version()));
    if let Err((error, message)) = checked {
        router.out.reply(caller, &refusal(error, Some(&message)));
        return Ok(());
    }
    let own = |text: Option<StrBytes>| text.map(|text| text.to_string());
    let owned = request.topic_partitions.map(|topics| {
        let topics = topics
            .into_iter()
            .map(|it| (TopicId(it.topic_id), it.partitions.into_iter()));
        topics
            .flat_map(|(topic, indexes)| indexes.map(move |index| PartitionId { topic, index }))
            .collect()
    });
    let heartbeat = Heartbeat {
        member_id: request.member_id.to_string(),
        epoch: request.member_epoch,
        client_id,
        client_host,
        subject,
        instance_id: own(request.instance_id),
        rack_id: own(request.rack_id),
        rebalance_timeout_ms: request.rebalance_timeout_ms.try_into().ok(),
        topics: (request.subscribed_topic_names)
            .map(|names| names.iter().map(|name| name.to_string()).collect()),
        regex: own(request.subscribed_topic_regex),
        assignor: own(request.server_assignor),
        owned,
    };
    let group = request.group_id.to_string();
    router.by_key(
        &request.group_id,
        ConsumerGroupHeartbeat {
            caller,
            group,
            heartbeat,
        },
    );
    Ok(())
}

fn check(
    request: &ConsumerGroupHeartbeatRequest,
    version: i16,
) -> Result<(), (ResponseError, String)> {
    let is_blank =
        |text: &Option<StrBytes>| text.as_ref().is_some_and(|text| text.trim().is_empty());
    let (epoch, joins) = (request.member_epoch, request.member_epoch == 0);
    let subscribes =
        request.subscribed_topic_names.is_some() || request.subscribed_topic_regex.is_some();
    let faults = [
        (
            request.member_id.trim().is_empty() && (!joins || version >= CLIENT_MEMBER_ID_VERSION),
            "The member id is empty.",
        ),
        (request.group_id.trim().is_empty(), "The group id is empty."),
        (is_blank(&request.instance_id), "The instance id is empty."),
        (is_blank(&request.rack_id), "The rack id is empty."),
        (
            joins && request.rebalance_timeout_ms < 0,
            "A join needs a rebalance timeout.",
        ),
        (
            joins
                && request
                    .topic_partitions
                    .as_ref()
                    .is_none_or(|it| !it.is_empty()),
            "A join needs an empty list of owned partitions.",
        ),
        (
            joins && !subscribes,
            "A join needs topic names or a regular expression.",
        ),
        (
            epoch == STATIC_LEAVE_EPOCH && request.instance_id.is_none(),
            "Only a static member can leave with epoch -2.",
        ),
        (epoch < STATIC_LEAVE_EPOCH, "The member epoch is below -2."),
    ];
    if let Some((_, message)) = faults.into_iter().find(|&(applies, _)| applies) {
        return Err((ResponseError::InvalidRequest, message.to_owned()));
    }
    if let Some(name) =
        (request.server_assignor.as_deref()).filter(|name| Assignor::named(name).is_none())
    {
        let message = format!(
            "There is no assignor {:?}. Set group.remote.assignor to uniform or range.",
            excerpt(name)
        );
        return Err((ResponseError::UnsupportedAssignor, message));
    }
    match request.subscribed_topic_regex.as_deref().map(compile_whole) {
        Some(Err(error)) => Err((
            ResponseError::InvalidRegularExpression,
            format!("The subscription's regular expression is invalid: {error}."),
        )),
        _ => Ok(()),
    }
}

impl Operation<GroupShard> for ConsumerGroupHeartbeat {
    fn run(mut self: Box<Self>, shard: &mut GroupShard, context: &mut Context<'_>) {
        if self.heartbeat.member_id.is_empty() {
            self.heartbeat.member_id = URL_SAFE_NO_PAD.encode(shard.rng.u128(..).to_be_bytes());
        }
        let reply = match self.serve(shard, context) {
            Ok(reply) => reply,
            Err(error) => return self.refuse(error, context.out),
        };
        context.await_commit(
            shard.last_membership_write(&self.group),
            |_, outcome, context| match outcome {
                Ok(()) => context
                    .out
                    .reply(self.caller, &response(&self.heartbeat.member_id, reply)),
                Err(error) => self.refuse(error, context.out),
            },
        );
    }

    fn refuse(self: Box<Self>, error: ResponseError, out: &mut Outbox) {
        let message = match error {
            ResponseError::GroupIdNotFound if self.heartbeat.epoch == 0 => Some(
                "The group has classic members that are not plain consumers, so it cannot change its protocol while they run.",
            ),
            ResponseError::GroupIdNotFound => Some("There is no such group on this protocol."),
            ResponseError::UnknownMemberId => Some("The group has no such member."),
            ResponseError::FencedMemberEpoch => Some(
                "The member's epoch is not the group's. It must give up its partitions and join again.",
            ),
            ResponseError::FencedInstanceId => {
                Some("Another member has taken over this group.instance.id.")
            }
            ResponseError::UnreleasedInstanceId => {
                Some("Another member still holds this group.instance.id.")
            }
            ResponseError::GroupMaxSizeReached => {
                Some("group.max.size, group.max.count or group.state.max.bytes is reached.")
            }
            ResponseError::InvalidRegularExpression => {
                Some("The group's members use too many different regular expressions.")
            }
            _ => None,
        };
        out.reply(self.caller, &refusal(error, message));
    }
}

impl ConsumerGroupHeartbeat {
    fn serve(
        &self,
        shard: &mut GroupShard,
        context: &mut Context<'_>,
    ) -> Result<HeartbeatReply, ResponseError> {
        let request = &self.heartbeat;
        let old = match shard.group(&self.group) {
            Some(Group::Consumer(group)) => group
                .members()
                .get(&request.member_id)
                .map(|member| &member.metadata),
            _ if request.epoch == 0 => None,
            _ => return Err(ResponseError::GroupIdNotFound),
        };
        let metadata = request.apply_to(old);
        if request.epoch == 0 || (request.epoch > 0 && old.is_some_and(|old| *old != metadata)) {
            context.check_writable()?;
            let growth = metadata
                .size()
                .saturating_sub(old.map_or(0, |old| old.size()));
            if metadata.size() + request.member_id.len() + self.group.len()
                > context.max_batch_bytes()
                || !shard.has_room(&self.group, growth)
            {
                return Err(ResponseError::GroupMaxSizeReached);
            }
        }
        shard.update(&self.group, context, |group, env, out| match group {
            Group::Consumer(group) => group.heartbeat(request, metadata, env),
            Group::Classic(classic) => {
                let mut upgraded = upgrade(classic, env).ok_or(ResponseError::GroupIdNotFound)?;
                let reply = upgraded.heartbeat(request, metadata, env)?;
                std::mem::replace(group, Group::Consumer(upgraded))
                    .close(ResponseError::RebalanceInProgress, out);
                Ok(reply)
            }
        })
    }
}

fn response(member_id: &str, reply: HeartbeatReply) -> ConsumerGroupHeartbeatResponse {
    let assignment = reply.assignment.map(|assignment| {
        let topics = by_topic(&assignment).into_iter();
        let topics = topics.map(|(id, indexes)| {
            TopicPartitions::default()
                .with_topic_id(id.0)
                .with_partitions(indexes)
        });
        Assignment::default().with_topic_partitions(topics.collect())
    });
    ConsumerGroupHeartbeatResponse::default()
        .with_member_id(Some(text(member_id)))
        .with_member_epoch(reply.epoch)
        .with_heartbeat_interval_ms(reply.interval.as_millis() as i32)
        .with_assignment(assignment)
}

fn refusal(error: ResponseError, message: Option<&str>) -> ConsumerGroupHeartbeatResponse {
    ConsumerGroupHeartbeatResponse::default()
        .with_error_code(error.code())
        .with_error_message(message.map(text))
}
