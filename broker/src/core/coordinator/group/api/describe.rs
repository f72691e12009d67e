//! ListGroups, DescribeGroups and ConsumerGroupDescribe.

use std::collections::BTreeSet;
use std::sync::Arc;

use acklog_replication::metadata::Image;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_group_describe_response as consumer;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, DescribeGroupsRequest,
    DescribeGroupsResponse, GroupId, ListGroupsRequest, ListGroupsResponse,
};
use kafka_protocol::protocol::StrBytes;

use crate::core::coordinator::group::classic::ClassicGroup;
use crate::core::coordinator::group::consumer::{ConsumerGroup, Member};
use crate::core::coordinator::group::live::Group;
use crate::core::coordinator::group::records::{Assignment, by_topic};
use crate::core::coordinator::group::shard::GroupShard;
use crate::core::coordinator::runtime::{Caller, Router, gather, query};
use crate::core::reply::{distinct, text};

/// Kafka's bits for all that can be done to a group.
const GROUP_OPERATIONS: i32 = 0b1101_0100_1000;
/// Before this, a missing group is described as dead, without an error.
const NOT_FOUND_VERSION: i16 = 6;
const NOT_FOUND: &str = "There is no such group on this protocol.";

pub(super) fn list(
    caller: Caller,
    request: &ListGroupsRequest,
    router: &mut Router<'_, GroupShard>,
) {
    let lower_case =
        |filter: &[StrBytes]| BTreeSet::from_iter(filter.iter().map(|it| it.trim().to_lowercase()));
    let filters = Arc::new((
        lower_case(&request.states_filter),
        lower_case(&request.types_filter),
    ));
    let respond = |parts: Vec<Result<Vec<_>, ResponseError>>| {
        let led_here = parts
            .into_iter()
            .filter(|part| !matches!(part, Err(ResponseError::NotCoordinator)));
        match led_here.collect::<Result<Vec<_>, _>>() {
            Ok(groups) => ListGroupsResponse::default().with_groups(groups.concat()),
            Err(error) => ListGroupsResponse::default().with_error_code(error.code()),
        }
    };
    for (index, part) in gather(caller, router.partitions(), router.out, respond) {
        let filters = filters.clone();
        let read = query::<GroupShard, _, _>(part, move |access| {
            let ((shard, _), (states, types), without_members) =
                (access?, &*filters, Group::default());
            let groups = shard
                .group_ids()
                .into_iter()
                .map(|id| (id, shard.group(id).unwrap_or(&without_members)));
            let wanted = groups.filter(|(_, group)| {
                (states.is_empty() || states.contains(&group.state().to_lowercase()))
                    && (types.is_empty() || types.contains(group.type_name()))
            });
            let listed = wanted.map(|(id, group)| {
                ListedGroup::default()
                    .with_group_id(text(id).into())
                    .with_protocol_type(text(group.protocol_type()))
                    .with_group_state(group.state().into())
                    .with_group_type(group.type_name().into())
            });
            Ok(listed.collect())
        });
        router.by_index(index, read);
    }
}

pub(super) fn describe_classic(
    caller: Caller,
    request: DescribeGroupsRequest,
    router: &mut Router<'_, GroupShard>,
) {
    let (version, wants_operations) = (caller.version(), request.include_authorized_operations);
    let respond = |groups| DescribeGroupsResponse::default().with_groups(groups);
    for ((id, _), part) in gather(
        caller,
        distinct(request.groups, GroupId::clone),
        router.out,
        respond,
    ) {
        let key = id.clone();
        let read = query::<GroupShard, _, _>(part, move |access| {
            let dead = DescribedGroup::default().with_group_state("Dead".into());
            let mut described =
                match access.map(|(shard, _)| (shard.group(&id), shard.contains(&id))) {
                    Ok((Some(Group::Classic(group)), _)) => classic_description(group),
                    Ok((None, true)) => classic_description(&ClassicGroup::default()),
                    Ok(_) if version < NOT_FOUND_VERSION => dead,
                    Ok(_) => dead
                        .with_error_code(ResponseError::GroupIdNotFound.code())
                        .with_error_message(Some(NOT_FOUND.into())),
                    Err(error) => DescribedGroup::default().with_error_code(error.code()),
                };
            if wants_operations && described.error_code == 0 {
                described.authorized_operations = GROUP_OPERATIONS;
            }
            described.with_group_id(id)
        });
        router.by_key(&key, read);
    }
}

pub(super) fn describe_consumer(
    caller: Caller,
    request: ConsumerGroupDescribeRequest,
    router: &mut Router<'_, GroupShard>,
) {
    let wants_operations = request.include_authorized_operations;
    let respond = |groups| ConsumerGroupDescribeResponse::default().with_groups(groups);
    for ((id, _), part) in gather(
        caller,
        distinct(request.group_ids, GroupId::clone),
        router.out,
        respond,
    ) {
        let key = id.clone();
        let read = query::<GroupShard, _, _>(part, move |access| {
            let refusal = |error: ResponseError| {
                consumer::DescribedGroup::default().with_error_code(error.code())
            };
            let mut described =
                match access.map(|(shard, context)| (shard.group(&id), context.image)) {
                    Ok((Some(Group::Consumer(group)), image)) => consumer_description(group, image),
                    Ok(_) => refusal(ResponseError::GroupIdNotFound)
                        .with_error_message(Some(NOT_FOUND.into())),
                    Err(error) => refusal(error),
                };
            if wants_operations && described.error_code == 0 {
                described.authorized_operations = GROUP_OPERATIONS;
            }
            described.with_group_id(id)
        });
        router.by_required_key(&key, read);
    }
}

/// During a rebalance no protocol is settled, so members show only their previous assignment.
fn classic_description(group: &ClassicGroup) -> DescribedGroup {
    let protocol = group.stable_protocol();
    let members = group.members().map(|(id, member)| {
        let subscription = protocol.and_then(|protocol| member.subscription(protocol));
        DescribedGroupMember::default()
            .with_member_id(text(id))
            .with_group_instance_id(member.instance_id.as_deref().map(text))
            .with_client_id(text(&member.client_id))
            .with_client_host(text(&member.client_host))
            .with_member_metadata(subscription.cloned().unwrap_or_default())
            .with_member_assignment(member.assignment.clone())
    });
    DescribedGroup::default()
        .with_group_state(group.state().into())
        .with_protocol_type(text(group.protocol_type()))
        .with_protocol_data(text(protocol.unwrap_or_default()))
        .with_members(members.collect())
}

fn consumer_description(group: &ConsumerGroup, image: &Image) -> consumer::DescribedGroup {
    let assignment = |assignment: &Assignment| {
        let topics = by_topic(assignment)
            .into_iter()
            .filter_map(|(id, indexes)| {
                let named = consumer::TopicPartitions::default()
                    .with_topic_name(text(&image.topic(id)?.name).into());
                Some(named.with_topic_id(id.0).with_partitions(indexes))
            });
        consumer::Assignment::default().with_topic_partitions(topics.collect())
    };
    let members = group.members().iter().map(
        |(
            id,
            Member {
                metadata,
                current,
                target,
                ..
            },
        )| {
            consumer::Member::default()
                .with_member_id(text(id))
                .with_instance_id(metadata.instance_id.as_deref().map(text))
                .with_rack_id(metadata.rack_id.as_deref().map(text))
                .with_member_epoch(current.epoch)
                .with_client_id(text(&metadata.client_id))
                .with_client_host(text(&metadata.client_host))
                .with_subscribed_topic_names(
                    metadata
                        .topics
                        .iter()
                        .map(|name| text(name).into())
                        .collect(),
                )
                .with_subscribed_topic_regex(Some(text(&metadata.regex)))
                .with_assignment(assignment(&current.assigned))
                .with_target_assignment(assignment(target))
                .with_member_type(metadata.classic.is_none().into())
        },
    );
    consumer::DescribedGroup::default()
        .with_group_state(group.state().into())
        .with_group_epoch(group.epoch())
        .with_assignment_epoch(group.assignment_epoch())
        .with_assignor_name(group.assignor().name().into())
        .with_members(members.collect())
}
