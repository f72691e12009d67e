//! OffsetFetch.

use std::collections::{BTreeMap, BTreeSet};

use acklog_replication::metadata::Image;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse};

use crate::core::close::Close;
use crate::core::coordinator::group::live::Group;
use crate::core::coordinator::group::records::Key;
use crate::core::coordinator::group::shard::{Context, GroupShard};
use crate::core::coordinator::group::store::StoredGroup;
use crate::core::coordinator::rpc::TopicPartition;
use crate::core::coordinator::runtime::{
    Caller, Operation, Outbox, Record, Router, Write, error_code, gather, query,
};
use crate::core::internal_topics::TRANSACTIONS_TOPIC;
use crate::core::reply::{distinct, limit_partitions, text};

/// Before this, the reply has errors only for partitions.
const GROUP_ERROR_VERSION: i16 = 2;
/// From here on a request has a list of groups.
const BATCHED_VERSION: i16 = 8;

pub(super) fn fetch(
    caller: Caller,
    mut request: OffsetFetchRequest,
    router: &mut Router<'_, GroupShard>,
) -> Result<(), Close> {
    let (version, require_stable) = (caller.version(), request.require_stable);
    if version < BATCHED_VERSION {
        let topics = request.topics.map(|topics| {
            let batched = |(name, indexes)| {
                OffsetFetchRequestTopics::default()
                    .with_name(name)
                    .with_partition_indexes(indexes)
            };
            topics
                .into_iter()
                .map(|it| batched((it.name, it.partition_indexes)))
                .collect()
        });
        request.groups = vec![
            OffsetFetchRequestGroup::default()
                .with_group_id(request.group_id)
                .with_topics(topics),
        ];
    }
    let groups = distinct(request.groups, |group| group.group_id.clone());
    let topics = groups
        .iter()
        .flat_map(|(group, _)| group.topics.iter().flatten());
    limit_partitions(topics.map(|topic| topic.partition_indexes.len()))?;
    let respond = move |mut groups: Vec<_>| match version {
        BATCHED_VERSION.. => OffsetFetchResponse::default().with_groups(groups),
        _ => unbatched(groups.remove(0)),
    };
    for ((asked, _), part) in gather(caller, groups, router.out, respond) {
        let id = asked.group_id.clone();
        let read = query::<GroupShard, _, _>(part, move |access| {
            let access = access.and_then(|(shard, context)| {
                check_member(&asked, shard)?;
                Ok((shard.stored(&asked.group_id), context.image))
            });
            let topics = match access {
                Err(_) if version >= GROUP_ERROR_VERSION => Vec::new(),
                _ => read_offsets(
                    access
                        .ok()
                        .and_then(|(stored, image)| Some((stored?, image))),
                    asked.topics,
                    require_stable,
                ),
            };
            OffsetFetchResponseGroup::default()
                .with_error_code(error_code(access))
                .with_group_id(asked.group_id)
                .with_topics(topics)
        });
        match require_stable {
            true => router.by_key(&id, AfterCommit(read)),
            false => router.by_key(&id, read),
        }
    }
    Ok(())
}

/// Runs a read once a write has committed, which only the true coordinator achieves. One that was
/// deposed would give old offsets, and a transactional reader would process its input twice.
struct AfterCommit<O>(O);

impl<O: Operation<GroupShard> + 'static> Operation<GroupShard> for AfterCommit<O> {
    fn run(self: Box<Self>, shard: &mut GroupShard, context: &mut Context<'_>) {
        let (read, writable) = (Box::new(self.0), context.check_writable());
        // A cluster without transactions goes on reading offsets while it cannot write any.
        let has_transactions = context.image.topic_named(TRANSACTIONS_TOPIC).is_some();
        if !context.has_keyed_records() || (writable.is_err() && !has_transactions) {
            return read.run(shard, context);
        }
        // No topic has the empty name.
        let key = Key::Offset {
            topic: "",
            index: 0,
        };
        let records = vec![Record {
            key: Some(key.encode("")),
            value: None,
        }];
        let written = writable.map(|()| {
            let write = context.write(Write {
                records,
                ..Write::default()
            });
            write.expect("the key is shorter than the smallest segment")
        });
        match written {
            Ok(write) => context.await_commit(write, |shard, outcome, context| match outcome {
                Ok(()) => read.run(shard, context),
                Err(error) => read.refuse(error, context.out),
            }),
            Err(error) => read.refuse(error, context.out),
        }
    }

    fn refuse(self: Box<Self>, error: ResponseError, out: &mut Outbox) {
        Box::new(self.0).refuse(error, out);
    }
}

/// A member on the newer protocol says who it is. Tools do not.
fn check_member(asked: &OffsetFetchRequestGroup, shard: &GroupShard) -> Result<(), ResponseError> {
    let member_id = asked.member_id.as_deref().unwrap_or_default();
    match shard.group(&asked.group_id) {
        Some(Group::Consumer(group)) if !member_id.is_empty() || asked.member_epoch >= 0 => {
            group.check_epoch(member_id, asked.member_epoch).map(drop)
        }
        _ => Ok(()),
    }
}

/// No topics ask for all that the group has committed.
fn read_offsets(
    stored: Option<(&StoredGroup, &Image)>,
    topics: Option<Vec<OffsetFetchRequestTopics>>,
    require_stable: bool,
) -> Vec<OffsetFetchResponseTopics> {
    let topics = topics.unwrap_or_else(|| {
        stored
            .map(|(group, image)| all_partitions(group, image))
            .unwrap_or_default()
    });
    // An offset's metadata may be large, so a partition that is named twice is answered once.
    let mut seen = BTreeSet::new();
    let mut read = |partition: &TopicPartition| {
        let result = OffsetFetchResponsePartitions::default()
            .with_partition_index(partition.index)
            .with_committed_offset(-1);
        let Some((group, image)) = stored else {
            return Some(result);
        };
        if require_stable && group.is_pending(partition) {
            return Some(result.with_error_code(ResponseError::UnstableOffsetCommit.code()));
        }
        let Some(value) = group
            .offset(partition)
            .filter(|it| image.topic(it.topic_id).is_some())
        else {
            return Some(result);
        };
        seen.insert((value.topic_id, partition.index)).then(|| {
            result
                .with_committed_offset(value.offset.0)
                .with_committed_leader_epoch(value.leader_epoch.0)
                .with_metadata(Some(text(&value.metadata)))
        })
    };
    let topics = topics.into_iter().map(|topic| {
        let mut partition = TopicPartition::new(&topic.name, 0);
        let partitions = topic.partition_indexes.into_iter().filter_map(|index| {
            partition.index = index;
            read(&partition)
        });
        OffsetFetchResponseTopics::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name)
    });
    topics.collect()
}

fn all_partitions(group: &StoredGroup, image: &Image) -> Vec<OffsetFetchRequestTopics> {
    let mut all: BTreeMap<&str, Vec<i32>> = BTreeMap::new();
    for (partition, _) in group
        .offsets()
        .filter(|(_, it)| image.topic(it.topic_id).is_some())
    {
        all.entry(&partition.topic)
            .or_default()
            .push(partition.index);
    }
    let topic = |(name, indexes)| {
        OffsetFetchRequestTopics::default()
            .with_name(text(name).into())
            .with_partition_indexes(indexes)
    };
    all.into_iter().map(topic).collect()
}

/// The same answer in the layout of the versions that take one group.
fn unbatched(group: OffsetFetchResponseGroup) -> OffsetFetchResponse {
    let topics = group.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.into_iter().map(|partition| {
            OffsetFetchResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_committed_offset(partition.committed_offset)
                .with_committed_leader_epoch(partition.committed_leader_epoch)
                .with_metadata(partition.metadata)
                .with_error_code(partition.error_code.max(group.error_code))
        });
        OffsetFetchResponseTopic::default()
            .with_name(topic.name)
            .with_partitions(partitions.collect())
    });
    OffsetFetchResponse::default()
        .with_error_code(group.error_code)
        .with_topics(topics.collect())
}
