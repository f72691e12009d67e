//! DescribeLogDirs and AlterReplicaLogDirs.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use acklog_protocol::wire::ResponseHeader;
use acklog_replication::metadata::PartitionId;
use bytes::Bytes;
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

use crate::core::close::Close;
use crate::core::cluster_view::ClusterView;
use crate::core::context::RequestContext;
use crate::core::forward::Outcome;
use crate::core::gather::Responder;
use crate::core::host::DiskSpace;
use crate::core::reply::{encode, limit_partitions, text};
use crate::core::state::{LoopState, Response};

/// Asks every loop for the sizes of its logs.
pub(crate) fn describe_log_dirs(
    state: &mut LoopState,
    context: &RequestContext,
    request: DescribeLogDirsRequest,
) -> Result<Response, Close> {
    let (context, loops) = (context.clone(), state.shared.loops().map(|id| (id, ())));
    state.scatter(
        context.connection,
        loops.collect(),
        log_sizes,
        move |state, sizes| {
            let (cluster, space) = (state.cluster(&context), state.host.disk_space());
            let frame = describe(&cluster, &request, sizes.concat(), space);
            state.reply(context.connection, frame);
        },
    );
    Ok(Response::Later)
}

fn log_sizes(state: &mut LoopState, (): (), to: Responder<Vec<(PartitionId, u64)>>) {
    let sizes = state
        .replicas
        .logs()
        .map(|(id, log)| (id, log.size_bytes()));
    let sizes = sizes.collect();
    state.respond(to, sizes);
}

pub(super) fn describe(
    cluster: &ClusterView<'_>,
    request: &DescribeLogDirsRequest,
    mut sizes: Vec<(PartitionId, u64)>,
    space: Option<DiskSpace>,
) -> Result<Bytes, Close> {
    let named = || request.topics.iter().flatten();
    limit_partitions(named().map(|topic| topic.partitions.len()))?;
    let wanted: BTreeSet<(&str, i32)> = named()
        .flat_map(|t| t.partitions.iter().map(|&index| (t.topic.as_str(), index)))
        .collect();

    let signed = |bytes: Option<u64>| bytes.and_then(|b| i64::try_from(b).ok()).unwrap_or(-1);
    sizes.sort_unstable();
    let mut by_topic: BTreeMap<&str, Vec<_>> = BTreeMap::new();
    for (id, bytes) in sizes {
        if let Some(topic) = cluster.image.topic(id.topic)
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
        .with_log_dir(text(&cluster.settings.data_dir.to_string_lossy()))
        .with_topics(topics.collect())
        .with_total_bytes(signed(space.map(|it| it.total_bytes)))
        .with_usable_bytes(signed(space.map(|it| it.usable_bytes)));
    let response = DescribeLogDirsResponse::default().with_results(vec![result]);
    encode(&response, cluster.context.header)
}

/// A broker has one directory, so nothing ever moves. The plans that `kafka-reassign-partitions`
/// prints for rolling back name it all the same, and the tool asks until the replica is there.
pub(crate) fn alter_replica_log_dirs(
    cluster: &ClusterView<'_>,
    header: ResponseHeader,
    request: AlterReplicaLogDirsRequest,
) -> Result<Outcome, Close> {
    let named = request.dirs.iter().flat_map(|dir| &dir.topics);
    limit_partitions(named.map(|topic| topic.partitions.len()))?;
    let settings = cluster.settings;
    let mut response = AlterReplicaLogDirsResponse::default();
    for dir in request.dirs {
        let is_ours = Path::new(dir.path.as_str()) == settings.data_dir;
        for asked in dir.topics {
            let topic = cluster.image.topic_named(&asked.name);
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
