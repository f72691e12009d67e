//! OffsetCommit, OffsetFetch and OffsetDelete.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use acklog_engine::{LeaderEpoch, Offset};
use acklog_replication::metadata::{Image, PartitionId};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_request::OffsetCommitRequestPartition;
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{
    OffsetCommitRequest, OffsetCommitResponse, OffsetDeleteRequest, OffsetDeleteResponse,
    OffsetFetchRequest, OffsetFetchResponse, TopicName,
};

use super::Api;
use crate::core::close::Close;
use crate::core::coordinator::group::classic::Identity;
use crate::core::coordinator::group::effect::{Caller, error_code};
use crate::core::coordinator::group::record::{Committed, Record};
use crate::core::coordinator::group::shard::Shard;
use crate::core::coordinator::group::waiter::Waiter;
use crate::core::reply::{distinct, limit_partitions, text};

/// From here on a commit to a missing group gets GROUP_ID_NOT_FOUND.
const COMMIT_NOT_FOUND_VERSION: i16 = 9;
/// Before this, OffsetFetch has errors only for partitions.
const FETCH_GROUP_ERROR_VERSION: i16 = 2;
/// From here on OffsetFetch has a list of groups.
const BATCHED_FETCH_VERSION: i16 = 8;

/// Topics with partition numbers. `None` asks for all that the group has committed.
type Asked = Option<Vec<(TopicName, Vec<i32>)>>;

impl Api<'_> {
    pub(super) fn commit(mut self, caller: Caller, request: &OffsetCommitRequest) {
        let mut offsets = Vec::new();
        let mut response = OffsetCommitResponse::default();
        for topic in &request.topics {
            let results = topic.partitions.iter().map(|asked| {
                let outcome = partition_id(self.image, &topic.name, asked.partition_index)
                    .and_then(|id| Ok((id, self.committed(asked, request.retention_time_ms)?)));
                OffsetCommitResponsePartition::default()
                    .with_partition_index(asked.partition_index)
                    .with_error_code(error_code(outcome.map(|entry| offsets.push(entry))))
            });
            let result = OffsetCommitResponseTopic::default().with_name(topic.name.clone());
            (response.topics).push(result.with_partitions(results.collect()));
        }

        let admitted = self.shards.serving(&request.group_id).and_then(|shard| {
            let who = Identity {
                member_id: &request.member_id,
                instance_id: request.group_instance_id.as_deref(),
            };
            let (id, generation) = (&request.group_id, request.generation_id_or_member_epoch);
            match shard.group_mut(id) {
                Some(group) => group.admit_commit(who, generation, self.now.instant)?,
                None if generation < 0 => {}
                None => return Err(stale_commit_error(shard, id, caller.version())),
            }
            let fits = shard.has_room(id, growth(shard, id, &offsets));
            (fits.then_some(shard)).ok_or(ResponseError::InvalidCommitOffsetSize)
        });
        let waiter = Waiter::Commit(caller, response);
        match admitted {
            Ok(shard) if !offsets.is_empty() => {
                let group = request.group_id.to_string();
                let record = Record::Commit { group, offsets };
                shard.write(record, Some(waiter), self.now, self.out);
            }
            outcome => waiter.finish(outcome.map(drop), self.out),
        }
    }

    fn committed(
        &self,
        asked: &OffsetCommitRequestPartition,
        retention_ms: i64,
    ) -> Result<Committed, ResponseError> {
        let metadata = asked.committed_metadata.as_deref().unwrap_or_default();
        if metadata.len() > self.settings.max_offset_metadata_bytes {
            return Err(ResponseError::OffsetMetadataTooLarge);
        }
        let retention = u64::try_from(retention_ms).ok().map(Duration::from_millis);
        Ok(Committed {
            offset: Offset(asked.committed_offset),
            leader_epoch: LeaderEpoch(asked.committed_leader_epoch),
            metadata: metadata.to_owned(),
            at: self.now.wall,
            expires: retention.map(|retention| self.now.wall + retention),
        })
    }

    pub(super) fn fetch(
        mut self,
        caller: Caller,
        request: OffsetFetchRequest,
    ) -> Result<(), Close> {
        let version = caller.version();
        let groups: Vec<(_, Asked)> = if version >= BATCHED_FETCH_VERSION {
            let groups = distinct(request.groups, |group| group.group_id.clone());
            let groups = groups.into_iter().map(|(group, _)| {
                let topics = group.topics.map(Vec::into_iter);
                let asked = topics.map(|t| t.map(|t| (t.name, t.partition_indexes)).collect());
                (group.group_id, asked)
            });
            groups.collect()
        } else {
            let topics = request.topics.map(Vec::into_iter);
            let asked = topics.map(|t| t.map(|t| (t.name, t.partition_indexes)).collect());
            vec![(request.group_id, asked)]
        };
        let topics = groups.iter().flat_map(|(_, asked)| asked.iter().flatten());
        limit_partitions(topics.map(|(_, indexes)| indexes.len()))?;

        let mut results = groups.into_iter().map(|(id, asked)| {
            let shard = self.shards.serving(&id);
            let stored = shard.as_ref().ok().and_then(|shard| shard.stored(&id));
            let topics = match shard {
                Err(_) if version >= FETCH_GROUP_ERROR_VERSION => Vec::new(),
                _ => read_offsets(self.image, stored.map(|group| &group.offsets), asked),
            };
            OffsetFetchResponseGroup::default()
                .with_error_code(error_code(shard))
                .with_group_id(id)
                .with_topics(topics)
        });
        let response = match version {
            BATCHED_FETCH_VERSION.. => {
                OffsetFetchResponse::default().with_groups(results.collect())
            }
            _ => unbatched(results.next().expect("there is one group")),
        };
        self.out.reply(caller, &response);
        Ok(())
    }

    pub(super) fn delete_offsets(mut self, caller: Caller, request: &OffsetDeleteRequest) {
        let id = request.group_id.as_str();
        let mut response = OffsetDeleteResponse::default();
        let admitted = self.shards.serving_named(id).and_then(|shard| {
            let in_use = match shard.group(id) {
                Some(group) => (group.subscribed_topics()).ok_or(ResponseError::NonEmptyGroup)?,
                None if shard.contains(id) => BTreeSet::new(),
                None => return Err(ResponseError::GroupIdNotFound),
            };
            Ok((shard, in_use))
        });
        let (shard, in_use) = match admitted {
            Ok(admitted) => admitted,
            Err(error) => {
                return Waiter::OffsetDelete(caller, response).finish(Err(error), self.out);
            }
        };
        let mut partitions = Vec::new();
        for topic in &request.topics {
            let results = topic.partitions.iter().map(|asked| {
                let outcome = match partition_id(self.image, &topic.name, asked.partition_index) {
                    Ok(_) if in_use.contains(topic.name.as_str()) => {
                        Err(ResponseError::GroupSubscribedToTopic)
                    }
                    outcome => outcome.map(|id| partitions.push(id)),
                };
                OffsetDeleteResponsePartition::default()
                    .with_partition_index(asked.partition_index)
                    .with_error_code(error_code(outcome))
            });
            let result = OffsetDeleteResponseTopic::default().with_name(topic.name.clone());
            (response.topics).push(result.with_partitions(results.collect()));
        }
        let group = id.to_owned();
        let waiter = Some(Waiter::OffsetDelete(caller, response));
        let record = Record::ForgetOffsets { group, partitions };
        shard.write(record, waiter, self.now, self.out);
    }
}

fn partition_id(image: &Image, topic: &str, index: i32) -> Result<PartitionId, ResponseError> {
    let topic = image.topic_named(topic);
    let topic = topic.filter(|topic| topic.partition(index).is_some());
    let topic = topic.ok_or(ResponseError::UnknownTopicOrPartition)?.id;
    Ok(PartitionId { topic, index })
}

/// For a commit that names a generation of a group without members.
fn stale_commit_error(shard: &Shard, group: &str, version: i16) -> ResponseError {
    match version {
        _ if shard.contains(group) => ResponseError::UnknownMemberId,
        COMMIT_NOT_FOUND_VERSION.. => ResponseError::GroupIdNotFound,
        _ => ResponseError::IllegalGeneration,
    }
}

/// Zero when offsets only move, so that running consumers are never stopped by a limit.
fn growth(shard: &Shard, group: &str, offsets: &[(PartitionId, Committed)]) -> usize {
    let stored = shard.stored(group);
    let growths = offsets.iter().map(|(partition, new)| {
        let old = stored.and_then(|group| group.offsets.get(partition));
        new.size().saturating_sub(old.map_or(0, Committed::size))
    });
    growths.sum()
}

fn read_offsets(
    image: &Image,
    offsets: Option<&BTreeMap<PartitionId, Committed>>,
    asked: Asked,
) -> Vec<OffsetFetchResponseTopics> {
    let asked = asked.unwrap_or_else(|| {
        let mut all: BTreeMap<&str, Vec<i32>> = BTreeMap::new();
        for id in offsets.into_iter().flat_map(BTreeMap::keys) {
            if let Some(topic) = image.topic(id.topic) {
                all.entry(&topic.name).or_default().push(id.index);
            }
        }
        (all.into_iter()
            .map(|(name, indexes)| (text(name).into(), indexes)))
        .collect()
    });
    // An offset's metadata may be large, so a partition that is named twice is answered once.
    let mut seen = BTreeSet::new();
    let topics = asked.into_iter().map(|(name, indexes)| {
        let partitions = indexes.into_iter().filter_map(|index| {
            let result = OffsetFetchResponsePartitions::default().with_partition_index(index);
            let id = partition_id(image, &name, index).ok();
            let Some(committed) = id.and_then(|id| offsets?.get(&id)) else {
                return Some(result.with_committed_offset(-1));
            };
            seen.insert(id).then(|| {
                result
                    .with_committed_offset(committed.offset.0)
                    .with_committed_leader_epoch(committed.leader_epoch.0)
                    .with_metadata(Some(text(&committed.metadata)))
            })
        });
        OffsetFetchResponseTopics::default()
            .with_partitions(partitions.collect())
            .with_name(name)
    });
    topics.collect()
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
                .with_error_code(group.error_code)
        });
        OffsetFetchResponseTopic::default()
            .with_name(topic.name)
            .with_partitions(partitions.collect())
    });
    OffsetFetchResponse::default()
        .with_error_code(group.error_code)
        .with_topics(topics.collect())
}
