//! ListGroups, DescribeGroups and DeleteGroups.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{
    DeleteGroupsRequest, DescribeGroupsRequest, DescribeGroupsResponse, GroupId, ListGroupsRequest,
    ListGroupsResponse,
};
use kafka_protocol::protocol::StrBytes;

use super::Api;
use crate::core::coordinator::group::classic::Group;
use crate::core::coordinator::group::effect::Caller;
use crate::core::coordinator::group::record::Record;
use crate::core::coordinator::group::waiter::{Deletion, Waiter};
use crate::core::reply::{distinct, text};

const GROUP_TYPE: &str = "classic";
/// Kafka's bits for all that can be done to a group. There are no ACLs, so all is allowed.
const GROUP_OPERATIONS: i32 = 0b1101_0100_1000;
/// Before this, a missing group is described as dead, without an error.
const DESCRIBE_NOT_FOUND_VERSION: i16 = 6;

impl Api<'_> {
    pub(super) fn list(self, caller: Caller, request: &ListGroupsRequest) {
        let lower_case = |filter: &[StrBytes]| -> BTreeSet<String> {
            filter.iter().map(|s| s.trim().to_lowercase()).collect()
        };
        let states = lower_case(&request.states_filter);
        let types = lower_case(&request.types_filter);
        let without_members = Group::default();
        let mut response = ListGroupsResponse::default();
        for shard in self.shards.by_partition.values() {
            if let Err(error) = shard.check_open() {
                response = ListGroupsResponse::default().with_error_code(error.code());
                break;
            }
            for id in shard.group_ids() {
                let group = shard.group(id).unwrap_or(&without_members);
                if (states.is_empty() || states.contains(&group.state().to_lowercase()))
                    && (types.is_empty() || types.contains(GROUP_TYPE))
                {
                    let listed = ListedGroup::default()
                        .with_group_id(text(id).into())
                        .with_protocol_type(text(group.protocol_type()))
                        .with_group_state(group.state().into())
                        .with_group_type(GROUP_TYPE.into());
                    response.groups.push(listed);
                }
            }
        }
        self.out.reply(caller, &response);
    }

    pub(super) fn describe(mut self, caller: Caller, request: DescribeGroupsRequest) {
        let groups = distinct(request.groups, GroupId::clone).into_iter();
        let groups = groups.map(|(id, _)| {
            let mut described = match self.shards.serving(&id) {
                Ok(shard) if shard.contains(&id) => {
                    describe(shard.group(&id).unwrap_or(&Group::default()))
                }
                Ok(_) => describe_missing(caller.version()),
                Err(error) => DescribedGroup::default().with_error_code(error.code()),
            };
            if request.include_authorized_operations && described.error_code == 0 {
                described.authorized_operations = GROUP_OPERATIONS;
            }
            described.with_group_id(id)
        });
        let response = DescribeGroupsResponse::default().with_groups(groups.collect());
        self.out.reply(caller, &response);
    }

    pub(super) fn delete(mut self, caller: Caller, request: DeleteGroupsRequest) {
        let ids = distinct(request.groups_names, GroupId::clone).into_iter();
        let ids: Vec<GroupId> = ids.map(|(id, _)| id).collect();
        let deletion = Deletion::new(caller, &ids);
        for (place, id) in ids.iter().enumerate() {
            let waiter = Waiter::DeleteGroup(deletion.clone(), place);
            let error = match self.shards.serving(id) {
                Ok(shard) if !shard.contains(id) => ResponseError::GroupIdNotFound,
                Ok(shard) if shard.group(id).is_none_or(Group::is_empty) => {
                    let group = id.to_string();
                    shard.write(
                        Record::ForgetGroup { group },
                        Some(waiter),
                        self.now,
                        self.out,
                    );
                    continue;
                }
                Ok(_) => ResponseError::NonEmptyGroup,
                Err(error) => error,
            };
            waiter.finish(Err(error), self.out);
        }
        deletion.release(self.out);
    }
}

/// During a rebalance no protocol is settled, so members show only their previous assignment.
fn describe(group: &Group) -> DescribedGroup {
    let protocol = group.stable_protocol();
    let members = group.members().map(|(id, profile)| {
        let metadata = protocol.and_then(|protocol| profile.metadata(protocol));
        DescribedGroupMember::default()
            .with_member_id(text(id))
            .with_group_instance_id(profile.instance_id.as_deref().map(text))
            .with_client_id(text(&profile.client_id))
            .with_client_host(text(&profile.client_host))
            .with_member_metadata(metadata.cloned().unwrap_or_default())
            .with_member_assignment(profile.assignment.clone())
    });
    DescribedGroup::default()
        .with_group_state(group.state().into())
        .with_protocol_type(text(group.protocol_type()))
        .with_protocol_data(text(protocol.unwrap_or_default()))
        .with_members(members.collect())
}

fn describe_missing(version: i16) -> DescribedGroup {
    let dead = DescribedGroup::default().with_group_state("Dead".into());
    if version < DESCRIBE_NOT_FOUND_VERSION {
        return dead;
    }
    dead.with_error_code(ResponseError::GroupIdNotFound.code())
        .with_error_message(Some("There is no such group.".into()))
}
