//! The rights for requests about consumer groups and their offsets.

use acklog_replication::metadata::Operation::*;
use acklog_replication::metadata::ResourceType;
use kafka_protocol::messages::*;

use super::verdict::{
    GROUP_DENIED, TOPIC_DENIED, TRANSACTION_DENIED, Verdict, message, take_denied,
};
use crate::core::cluster_view::ClusterView;
use crate::core::security::authorizer::Authorizer;

const TRANSACTION_KEY: i8 = 1;

pub(crate) fn find_coordinator(
    auth: &Authorizer<'_>,
    cluster: &ClusterView<'_>,
    request: &mut FindCoordinatorRequest,
) -> Verdict<FindCoordinatorRequest> {
    let is_transaction = request.key_type == TRANSACTION_KEY;
    let code = if is_transaction {
        TRANSACTION_DENIED
    } else {
        GROUP_DENIED
    };
    let is_allowed = |key: &kafka_protocol::protocol::StrBytes| match is_transaction {
        true => auth.transaction(Describe, key),
        false => auth.group(Describe, key),
    };
    if cluster.context.header.version < 4 {
        return Verdict::unless(is_allowed(&request.key), || {
            (FindCoordinatorResponse::default().with_error_code(code))
                .with_error_message(message(code))
                .with_node_id(BrokerId(-1))
                .with_port(-1)
        });
    }
    let denied = take_denied(&mut request.coordinator_keys, is_allowed);
    let denied = denied.into_iter().map(move |key| {
        (find_coordinator_response::Coordinator::default().with_key(key))
            .with_error_code(code)
            .with_error_message(message(code))
            .with_node_id(BrokerId(-1))
            .with_port(-1)
    });
    Verdict::amend(|_, response: &mut FindCoordinatorResponse| response.coordinators.extend(denied))
}

pub(crate) fn join(
    auth: &Authorizer<'_>,
    cluster: &ClusterView<'_>,
    request: &mut JoinGroupRequest,
) -> Verdict<JoinGroupRequest> {
    let may_be_null = cluster.context.header.version >= 7;
    Verdict::unless(auth.group(Read, &request.group_id), || {
        (JoinGroupResponse::default().with_error_code(GROUP_DENIED))
            .with_protocol_name((!may_be_null).then(Default::default))
    })
}

pub(crate) fn sync(
    auth: &Authorizer<'_>,
    _: &ClusterView<'_>,
    request: &mut SyncGroupRequest,
) -> Verdict<SyncGroupRequest> {
    let refusal = || SyncGroupResponse::default().with_error_code(GROUP_DENIED);
    Verdict::unless(auth.group(Read, &request.group_id), refusal)
}

pub(crate) fn heartbeat(
    auth: &Authorizer<'_>,
    _: &ClusterView<'_>,
    request: &mut HeartbeatRequest,
) -> Verdict<HeartbeatRequest> {
    let refusal = || HeartbeatResponse::default().with_error_code(GROUP_DENIED);
    Verdict::unless(auth.group(Read, &request.group_id), refusal)
}

pub(crate) fn leave(
    auth: &Authorizer<'_>,
    _: &ClusterView<'_>,
    request: &mut LeaveGroupRequest,
) -> Verdict<LeaveGroupRequest> {
    let refusal = || LeaveGroupResponse::default().with_error_code(GROUP_DENIED);
    Verdict::unless(auth.group(Read, &request.group_id), refusal)
}

pub(crate) fn consumer_heartbeat(
    auth: &Authorizer<'_>,
    _: &ClusterView<'_>,
    request: &mut ConsumerGroupHeartbeatRequest,
) -> Verdict<ConsumerGroupHeartbeatRequest> {
    let mut topics = request.subscribed_topic_names.iter().flatten();
    let code = if !auth.group(Read, &request.group_id) {
        GROUP_DENIED
    } else if !topics.all(|name| auth.topic(Describe, name)) {
        TOPIC_DENIED
    } else {
        return Verdict::Granted;
    };
    let response = ConsumerGroupHeartbeatResponse::default().with_error_code(code);
    Verdict::Denied(response.with_error_message(message(code)))
}

pub(crate) fn commit_offsets(
    auth: &Authorizer<'_>,
    _: &ClusterView<'_>,
    request: &mut OffsetCommitRequest,
) -> Verdict<OffsetCommitRequest> {
    use offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic};
    let has_group = auth.group(Read, &request.group_id);
    let code = if has_group {
        TOPIC_DENIED
    } else {
        GROUP_DENIED
    };
    let denied = take_denied(&mut request.topics, |it| {
        has_group && auth.topic(Read, &it.name)
    });
    let denied = denied.into_iter().map(move |topic| {
        let refusal = OffsetCommitResponsePartition::default().with_error_code(code);
        let indexes = topic.partitions.iter().map(|it| it.partition_index);
        OffsetCommitResponseTopic::default()
            .with_partitions(
                indexes
                    .map(|it| refusal.clone().with_partition_index(it))
                    .collect(),
            )
            .with_name(topic.name)
    });
    match has_group {
        true => Verdict::amend(|_, it: &mut OffsetCommitResponse| it.topics.extend(denied)),
        false => Verdict::Denied(OffsetCommitResponse::default().with_topics(denied.collect())),
    }
}

/// The offsets of all topics come without the forbidden ones.
pub(crate) fn fetch_offsets(
    auth: &Authorizer<'_>,
    cluster: &ClusterView<'_>,
    request: &mut OffsetFetchRequest,
) -> Verdict<OffsetFetchRequest> {
    use offset_fetch_response::{OffsetFetchResponsePartition, OffsetFetchResponseTopic};
    let version = cluster.context.header.version;
    if version >= 8 {
        return fetch_offsets_of_groups(auth, request);
    }
    let has_group = auth.group(Describe, &request.group_id);
    if !has_group && version >= 2 {
        return Verdict::Denied(OffsetFetchResponse::default().with_error_code(GROUP_DENIED));
    }
    let code = if has_group {
        TOPIC_DENIED
    } else {
        GROUP_DENIED
    };
    let denied = request.topics.as_mut().map_or(Vec::new(), |topics| {
        take_denied(topics, |it| has_group && auth.topic(Describe, &it.name))
    });
    let denied = denied.into_iter().map(move |topic| {
        let refusal = (OffsetFetchResponsePartition::default().with_error_code(code))
            .with_committed_offset(-1);
        let indexes = topic.partition_indexes.into_iter();
        OffsetFetchResponseTopic::default()
            .with_partitions(
                indexes
                    .map(|it| refusal.clone().with_partition_index(it))
                    .collect(),
            )
            .with_name(topic.name)
    });
    if !has_group {
        return Verdict::Denied(OffsetFetchResponse::default().with_topics(denied.collect()));
    }
    Verdict::amend(|auth, response: &mut OffsetFetchResponse| {
        response.topics.retain(|it| auth.topic(Describe, &it.name));
        response.topics.extend(denied);
    })
}

fn fetch_offsets_of_groups(
    auth: &Authorizer<'_>,
    request: &mut OffsetFetchRequest,
) -> Verdict<OffsetFetchRequest> {
    use offset_fetch_response::{OffsetFetchResponseGroup, OffsetFetchResponsePartitions};
    let denied = take_denied(&mut request.groups, |it| auth.group(Describe, &it.group_id));
    let wanting_all = request.groups.iter().filter(|it| it.topics.is_none());
    let wanting_all: std::collections::BTreeSet<_> =
        wanting_all.map(|it| it.group_id.clone()).collect();
    Verdict::amend(move |auth, response: &mut OffsetFetchResponse| {
        for group in &mut response.groups {
            let wants_all = wanting_all.contains(&group.group_id);
            group.topics.retain_mut(|topic| {
                let is_allowed = auth.topic(Describe, &topic.name);
                for partition in topic.partitions.iter_mut().filter(|_| !is_allowed) {
                    *partition = OffsetFetchResponsePartitions::default()
                        .with_partition_index(partition.partition_index)
                        .with_committed_offset(-1)
                        .with_error_code(TOPIC_DENIED);
                }
                is_allowed || !wants_all
            });
        }
        response.groups.extend(denied.into_iter().map(|it| {
            (OffsetFetchResponseGroup::default().with_group_id(it.group_id))
                .with_error_code(GROUP_DENIED)
        }));
    })
}

pub(crate) fn delete_offsets(
    auth: &Authorizer<'_>,
    _: &ClusterView<'_>,
    request: &mut OffsetDeleteRequest,
) -> Verdict<OffsetDeleteRequest> {
    use offset_delete_response::{OffsetDeleteResponsePartition, OffsetDeleteResponseTopic};
    if !auth.group(Delete, &request.group_id) {
        return Verdict::Denied(OffsetDeleteResponse::default().with_error_code(GROUP_DENIED));
    }
    let denied = take_denied(&mut request.topics, |it| auth.topic(Read, &it.name));
    let denied = denied.into_iter().map(|topic| {
        let refusal = OffsetDeleteResponsePartition::default().with_error_code(TOPIC_DENIED);
        let indexes = topic.partitions.iter().map(|it| it.partition_index);
        OffsetDeleteResponseTopic::default()
            .with_partitions(
                indexes
                    .map(|it| refusal.clone().with_partition_index(it))
                    .collect(),
            )
            .with_name(topic.name)
    });
    Verdict::amend(|_, response: &mut OffsetDeleteResponse| {
        if response.error_code == 0 {
            response.topics.extend(denied);
        }
    })
}

pub(crate) fn describe(
    auth: &Authorizer<'_>,
    _: &ClusterView<'_>,
    request: &mut DescribeGroupsRequest,
) -> Verdict<DescribeGroupsRequest> {
    let denied = take_denied(&mut request.groups, |id| auth.group(Describe, id));
    Verdict::amend(|auth, response: &mut DescribeGroupsResponse| {
        for group in &mut response.groups {
            auth.narrow(
                &mut group.authorized_operations,
                ResourceType::Group,
                &group.group_id,
            );
        }
        response.groups.extend(denied.into_iter().map(|id| {
            (describe_groups_response::DescribedGroup::default().with_group_id(id))
                .with_error_code(GROUP_DENIED)
        }));
    })
}

pub(crate) fn describe_consumers(
    auth: &Authorizer<'_>,
    _: &ClusterView<'_>,
    request: &mut ConsumerGroupDescribeRequest,
) -> Verdict<ConsumerGroupDescribeRequest> {
    let refuse = |id, code| {
        (consumer_group_describe_response::DescribedGroup::default().with_group_id(id))
            .with_error_code(code)
            .with_error_message(message(code))
    };
    let denied = take_denied(&mut request.group_ids, |id| auth.group(Describe, id));
    Verdict::amend(move |auth, response: &mut ConsumerGroupDescribeResponse| {
        for group in &mut response.groups {
            auth.narrow(
                &mut group.authorized_operations,
                ResourceType::Group,
                &group.group_id,
            );
            let assignments = group
                .members
                .iter()
                .flat_map(|it| [&it.assignment, &it.target_assignment]);
            let is_visible = (assignments.flat_map(|it| &it.topic_partitions))
                .all(|it| auth.topic(Describe, &it.topic_name));
            if !is_visible {
                *group = refuse(group.group_id.clone(), TOPIC_DENIED);
            }
        }
        (response.groups).extend(denied.into_iter().map(|id| refuse(id, GROUP_DENIED)));
    })
}

pub(crate) fn list(
    auth: &Authorizer<'_>,
    _: &ClusterView<'_>,
    _: &mut ListGroupsRequest,
) -> Verdict<ListGroupsRequest> {
    if auth.cluster(Describe) {
        return Verdict::Granted;
    }
    Verdict::amend(|auth, response: &mut ListGroupsResponse| {
        (response.groups).retain(|it| auth.group(Describe, &it.group_id));
    })
}

pub(crate) fn delete(
    auth: &Authorizer<'_>,
    _: &ClusterView<'_>,
    request: &mut DeleteGroupsRequest,
) -> Verdict<DeleteGroupsRequest> {
    let denied = take_denied(&mut request.groups_names, |id| auth.group(Delete, id));
    let denied = denied.into_iter().map(|id| {
        (delete_groups_response::DeletableGroupResult::default().with_group_id(id))
            .with_error_code(GROUP_DENIED)
    });
    Verdict::amend(|_, response: &mut DeleteGroupsResponse| response.results.extend(denied))
}
