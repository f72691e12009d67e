//! Writes a Fetch reply. Large records go out as views of their logs.

use std::collections::BTreeMap;
use std::mem;

use acklog_protocol::connection::Output;
use acklog_protocol::wire::Writer;
use acklog_replication::metadata::BrokerId;
use kafka_protocol::ResponseError as Code;

use super::read::PartitionData;
use super::request::{FIRST_FLEXIBLE_VERSION, FetchPartition, PartitionList};
use super::session::SessionRole;
use crate::core::cluster_view::{ClusterView, LeaderHint};
use crate::core::partitions::offset_or_unknown;

const FIRST_VERSION_WITH_HINTS: i16 = 16;
const DIVERGING_EPOCH_TAG: u32 = 0;
const CURRENT_LEADER_TAG: u32 = 1;
const NODE_ENDPOINTS_TAG: u32 = 0;

struct ResponseWriter<'a> {
    output: &'a mut Output,
    cluster: ClusterView<'a>,
    version: i16,
    hinted: BTreeMap<BrokerId, LeaderHint<'a>>,
}

/// `data` has an entry for each partition of `list`, and is left without its records.
pub(crate) fn write(
    list: &PartitionList,
    data: &mut [PartitionData],
    role: SessionRole,
    throttle_time_ms: i32,
    cluster: ClusterView<'_>,
    output: &mut Output,
) {
    let (frame, header) = (output.begin_frame(), cluster.context.header);
    let mut response = ResponseWriter {
        output,
        cluster,
        version: header.version,
        hinted: BTreeMap::new(),
    };
    let mut writer = response.writer();
    writer.i32(header.correlation_id);
    writer.no_tags();
    writer.i32(throttle_time_ms);
    if header.version >= 7 {
        writer.i16(match role {
            SessionRole::Refused(code) => code.code(),
            _ => 0,
        });
        writer.i32(role.session_id().unwrap_or(0));
    }
    response.topics(list, data, role.is_incremental());
    response.node_endpoints();
    output.end_frame(frame);
}

impl ResponseWriter<'_> {
    fn topics(&mut self, list: &PartitionList, data: &mut [PartitionData], is_incremental: bool) {
        let topics = list.topics.iter().scan(0, |end, (name, count)| {
            *end += count;
            Some((name, *end - count..*end))
        });
        let count_listed = |data: &[PartitionData]| data.iter().filter(|it| !it.is_omitted).count();
        let is_listed = |count: usize| count > 0 || !is_incremental;
        let counts = topics
            .clone()
            .map(|(_, places)| count_listed(&data[places]));
        (self.writer()).array_len(counts.filter(|&count| is_listed(count)).count());
        for (name, places) in topics {
            let count = count_listed(&data[places.clone()]);
            if !is_listed(count) {
                continue;
            }
            let mut writer = self.writer();
            writer.raw(name);
            writer.array_len(count);
            for place in places {
                if !data[place].is_omitted {
                    self.partition(&list.partitions[place], &mut data[place]);
                }
            }
            self.writer().no_tags();
        }
    }

    fn partition(&mut self, partition: &FetchPartition, data: &mut PartitionData) {
        let version = self.version;
        let mut writer = self.writer();
        writer.i32(partition.index);
        writer.i16(data.error.map_or(0, |error| error.code()));
        writer.i64(offset_or_unknown(data.high_watermark));
        writer.i64(offset_or_unknown(data.last_stable));
        if version >= 5 {
            writer.i64(offset_or_unknown(data.log_start));
        }
        writer.array_len(data.aborted.len());
        for aborted in &data.aborted {
            writer.i64(aborted.producer.0);
            writer.i64(aborted.first.0);
            writer.no_tags();
        }
        if version >= 11 {
            writer.i32(data.preferred_replica.map_or(-1, |id| id.0));
        }
        writer.bytes_len(data.records.len());
        self.output.share(mem::take(&mut data.records));
        let leader = data.error.and_then(|error| self.hint(partition, error));
        let mut writer = self.writer();
        writer.tag_count(u32::from(data.diverging.is_some()) + u32::from(leader.is_some()));
        if let Some((epoch, end)) = data.diverging {
            writer.tag(DIVERGING_EPOCH_TAG, |writer| {
                writer.i32(epoch.0);
                writer.i64(end.0);
                writer.no_tags();
            });
        }
        if let Some((id, epoch)) = leader {
            writer.tag(CURRENT_LEADER_TAG, |writer| {
                writer.i32(id.0);
                writer.i32(epoch);
                writer.no_tags();
            });
        }
    }

    /// The leader and its epoch, for a reader that has the wrong one (KIP-951).
    fn hint(&mut self, partition: &FetchPartition, error: Code) -> Option<(BrokerId, i32)> {
        let is_misdirected = matches!(error, Code::NotLeaderOrFollower | Code::FencedLeaderEpoch);
        if !is_misdirected || self.version < FIRST_VERSION_WITH_HINTS {
            return None;
        }
        let state = (self.cluster.image).partition(partition.target.ok()?.partition)?;
        let hint = self.cluster.leader_hint(state)?;
        let leader = (hint.id, hint.epoch);
        self.hinted.insert(hint.id, hint);
        Some(leader)
    }

    fn node_endpoints(&mut self) {
        let hinted = mem::take(&mut self.hinted);
        let mut writer = self.writer();
        if hinted.is_empty() {
            return writer.no_tags();
        }
        writer.tag_count(1);
        writer.tag(NODE_ENDPOINTS_TAG, |writer| {
            writer.array_len(hinted.len());
            for hint in hinted.values() {
                writer.i32(hint.id.0);
                writer.string(&hint.endpoint.host);
                writer.i32(hint.endpoint.port.into());
                writer.nullable_string(hint.rack);
                writer.no_tags();
            }
        });
    }

    fn writer(&mut self) -> Writer<'_> {
        Writer::new(self.output.buffer(), self.version >= FIRST_FLEXIBLE_VERSION)
    }
}
