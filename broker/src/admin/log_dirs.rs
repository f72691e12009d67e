//! DescribeLogDirs and AlterReplicaLogDirs.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use acklog_protocol::wire::ResponseHeader;
use acklog_replication::metadata::PartitionId;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_replica_log_dirs_response::{
    AlterReplicaLogDirPartitionResult, AlterReplicaLogDirTopicResult,
};
use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{
    AlterReplicaLogDirsRequest, AlterReplicaLogDirsResponse, DescribeLogDirsRequest,
    DescribeLogDirsResponse,
};

use super::{Close, Context, Outcome, limit_partitions, text};

/// What this broker has on its disk.
#[derive(Debug, Default)]
pub(crate) struct DiskUsage {
    /// The bytes in each replica's log.
    pub(crate) replicas: Vec<(PartitionId, u64)>,
    pub(crate) total_bytes: Option<u64>,
    pub(crate) usable_bytes: Option<u64>,
}

pub(super) fn describe_log_dirs(
    context: &Context<'_>,
    header: ResponseHeader,
    request: DescribeLogDirsRequest,
) -> Result<Outcome, Close> {
    let named = || request.topics.iter().flatten();
    limit_partitions(named().map(|topic| topic.partitions.len()))?;
    let wanted: BTreeSet<(&str, i32)> = named()
        .flat_map(|t| t.partitions.iter().map(|&index| (t.topic.as_str(), index)))
        .collect();

    let signed = |bytes: Option<u64>| bytes.and_then(|b| i64::try_from(b).ok()).unwrap_or(-1);
    let mut usage = (context.disk_usage)();
    usage.replicas.sort_unstable();
    let mut by_topic: BTreeMap<&str, Vec<_>> = BTreeMap::new();
    for (id, bytes) in usage.replicas {
        if let Some(topic) = context.image.topic(id.topic)
            && (request.topics.is_none() || wanted.contains(&(&topic.name, id.index)))
        {
            let partition = DescribeLogDirsPartition::default()
                .with_partition_index(id.index)
                .with_partition_size(signed(Some(bytes)));
            by_topic.entry(&topic.name).or_default().push(partition);
        }
    }
    let topics = by_topic.into_iter().map(|(name, partitions)| {
        DescribeLogDirsTopic::default()
            .with_name(text(name).into())
            .with_partitions(partitions)
    });
    let result = DescribeLogDirsResult::default()
        .with_log_dir(text(&context.settings.data_dir.to_string_lossy()))
        .with_topics(topics.collect())
        .with_total_bytes(signed(usage.total_bytes))
        .with_usable_bytes(signed(usage.usable_bytes));
    let response = DescribeLogDirsResponse::default().with_results(vec![result]);
    Outcome::reply(&response, header)
}

/// A broker has one directory, so nothing ever moves. The plans that `kafka-reassign-partitions`
/// prints for rolling back name it all the same, and the tool asks until the replica is there.
pub(super) fn alter_replica_log_dirs(
    context: &Context<'_>,
    header: ResponseHeader,
    request: AlterReplicaLogDirsRequest,
) -> Result<Outcome, Close> {
    let named = request.dirs.iter().flat_map(|dir| &dir.topics);
    limit_partitions(named.map(|topic| topic.partitions.len()))?;
    let settings = context.settings;
    let mut response = AlterReplicaLogDirsResponse::default();
    for dir in request.dirs {
        let is_ours = Path::new(dir.path.as_str()) == settings.data_dir;
        for asked in dir.topics {
            let topic = context.image.topic_named(&asked.name);
            let partitions = asked.partitions.iter().map(|&index| {
                let code = match topic.and_then(|topic| topic.partition(index)) {
                    _ if !is_ours => ResponseError::LogDirNotFound.code(),
                    Some(state) if state.replicas.contains(&settings.node_id) => 0,
                    Some(_) => ResponseError::ReplicaNotAvailable.code(),
                    None => ResponseError::UnknownTopicOrPartition.code(),
                };
                AlterReplicaLogDirPartitionResult::default()
                    .with_partition_index(index)
                    .with_error_code(code)
            });
            let result = AlterReplicaLogDirTopicResult::default()
                .with_partitions(partitions.collect())
                .with_topic_name(asked.name);
            response.results.push(result);
        }
    }
    Outcome::reply(&response, header)
}
