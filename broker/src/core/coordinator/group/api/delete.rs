//! OffsetDelete and DeleteGroups.
//!
//! Each key is deleted by a record of its own, so both first wait for the commits in flight.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::{
    DeleteGroupsRequest, DeleteGroupsResponse, GroupId, OffsetDeleteRequest, OffsetDeleteResponse,
};

use crate::core::coordinator::group::live::Group;
use crate::core::coordinator::group::records::Change;
use crate::core::coordinator::group::shard::{Context, GroupShard};
use crate::core::coordinator::rpc::TopicPartition;
use crate::core::coordinator::runtime::{
    Caller, Operation, Outbox, Part, Router, WriteId, error_code, gather,
};
use crate::core::reply::distinct;

struct DeleteOffsets(Caller, OffsetDeleteRequest);
struct DeleteGroup(GroupId, Part<DeletableGroupResult>);

pub(super) fn delete_offsets(
    caller: Caller,
    request: OffsetDeleteRequest,
    router: &mut Router<'_, GroupShard>,
) {
    router.by_required_key(&request.group_id.clone(), DeleteOffsets(caller, request));
}

pub(super) fn delete_groups(
    caller: Caller,
    request: DeleteGroupsRequest,
    router: &mut Router<'_, GroupShard>,
) {
    let ids = distinct(request.groups_names, GroupId::clone);
    let respond = |results| DeleteGroupsResponse::default().with_results(results);
    for ((id, _), part) in gather(caller, ids, router.out, respond) {
        router.by_key(&id.clone(), DeleteGroup(id, part));
    }
}

impl Operation<GroupShard> for DeleteOffsets {
    fn run(self: Box<Self>, _: &mut GroupShard, context: &mut Context<'_>) {
        context.await_commit(
            context.last_write(),
            |shard, outcome, context| match outcome.and_then(|()| self.write(shard, context)) {
                Ok((write, response)) => {
                    context.await_commit(write, move |_, outcome, context| match outcome {
                        Ok(()) => context.out.reply(self.0, &response),
                        Err(error) => self.refuse(error, context.out),
                    })
                }
                Err(error) => self.refuse(error, context.out),
            },
        );
    }

    fn refuse(self: Box<Self>, error: ResponseError, out: &mut Outbox) {
        out.reply(
            self.0,
            &OffsetDeleteResponse::default().with_error_code(error.code()),
        );
    }
}

impl DeleteOffsets {
    fn write(
        &self,
        shard: &mut GroupShard,
        context: &mut Context<'_>,
    ) -> Result<(WriteId, OffsetDeleteResponse), ResponseError> {
        let id = self.1.group_id.as_str();
        let in_use = match shard.group(id) {
            Some(group) => {
                (group.subscribed_topics(context.image)).ok_or(ResponseError::NonEmptyGroup)?
            }
            None if shard.contains(id) => BTreeSet::new(),
            None => return Err(ResponseError::GroupIdNotFound),
        };
        context.check_writable()?;
        let (mut response, mut doomed) = (OffsetDeleteResponse::default(), BTreeSet::new());
        for topic in &self.1.topics {
            let results = topic.partitions.iter().map(|asked| {
                let partition = TopicPartition::new(&topic.name, asked.partition_index);
                let outcome = match partition.id(context.image) {
                    None => Err(ResponseError::UnknownTopicOrPartition),
                    Some(_) if in_use.contains(&partition.topic) => {
                        Err(ResponseError::GroupSubscribedToTopic)
                    }
                    Some(_) => Ok(doomed.insert(partition)),
                };
                OffsetDeleteResponsePartition::default()
                    .with_partition_index(asked.partition_index)
                    .with_error_code(error_code(outcome))
            });
            let result = OffsetDeleteResponseTopic::default().with_name(topic.name.clone());
            (response.topics).push(result.with_partitions(results.collect()));
        }
        let offsets = (shard.stored(id))
            .map(|group| group.entries(|partition, _| doomed.contains(partition)));
        let write = shard.write(
            id,
            Change::DeleteOffsets(offsets.unwrap_or_default()),
            context,
        )?;
        Ok((write, response))
    }
}

impl Operation<GroupShard> for DeleteGroup {
    fn run(self: Box<Self>, _: &mut GroupShard, context: &mut Context<'_>) {
        context.await_commit(context.last_write(), |shard, outcome, context| {
            let written =
                outcome.and_then(
                    |()| match shard.group(&self.0).is_none_or(Group::is_empty) {
                        _ if !shard.contains(&self.0) => Err(ResponseError::GroupIdNotFound),
                        true => (context.check_writable())
                            .and_then(|()| shard.delete_group(&self.0, context)),
                        false => Err(ResponseError::NonEmptyGroup),
                    },
                );
            context.await_commit(written.unwrap_or_default(), move |_, outcome, context| {
                self.finish(written.and(outcome), context.out)
            });
        });
    }

    fn refuse(self: Box<Self>, error: ResponseError, out: &mut Outbox) {
        self.finish(Err(error), out);
    }
}

impl DeleteGroup {
    fn finish(self, outcome: Result<(), ResponseError>, out: &mut Outbox) {
        let result = DeletableGroupResult::default().with_group_id(self.0);
        self.1
            .finish(result.with_error_code(error_code(outcome)), out);
    }
}
