//! The group coordinator, on a rig.

mod classic;
mod consumer;
mod durability;
mod offsets;
mod transactional;

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    DescribeGroupsRequest, HeartbeatRequest, JoinGroupRequest, JoinGroupResponse,
    LeaveGroupRequest, OffsetCommitRequest, OffsetFetchRequest, SyncGroupRequest,
};

use super::{GroupShard, route};
use crate::core::coordinator::runtime::rig::{self, Sent};
use crate::core::handlers::tests::{Fixture, topic, versions};
use crate::core::reply::text;

const GROUP: &str = "g";
const SESSION: Duration = Duration::from_secs(10);
const REBALANCE: Duration = Duration::from_secs(60);

type Rig = rig::Rig<GroupShard>;

impl Rig {
    /// The cluster has the topics `t` and `u`.
    fn new(pairs: &[&str]) -> Self {
        Self::in_cluster(Fixture::new(
            &[&["group.initial.rebalance.delay.ms=0"], pairs].concat(),
        ))
    }

    fn in_cluster(mut cluster: Fixture) -> Self {
        cluster.create("t", 100);
        cluster.create("u", 1);
        let settings = cluster.settings.groups.clone();
        Self::start(cluster, settings, |request, settings, now, router| {
            route(request, settings, now.wall, router)
        })
    }

    /// Brings members to a stable generation and returns their join replies, the leader's first.
    /// Each is assigned its own member id.
    fn form(&mut self, joins: &[JoinGroupRequest]) -> Vec<JoinGroupResponse> {
        let join = |rig: &mut Self, join: &JoinGroupRequest| match join.group_instance_id {
            Some(_) => rig.send(join, 5),
            None => rig.send(join, 3),
        };
        let mut sent: Vec<_> = joins.iter().map(|j| join(self, j)).collect();
        if joins.len() > 1 {
            let id = self.reply(&sent[0]).unwrap().member_id;
            sent[0] = join(self, &joins[0].clone().with_member_id(id));
        }
        let members: Vec<_> = sent.iter().map(|s| self.reply(s).unwrap()).collect();
        for member in &members {
            let assignment = self.ask(&sync(member), 3).assignment;
            assert_eq!(assignment, member.member_id.as_bytes());
        }
        members
    }

    fn heartbeat(&mut self, member: &JoinGroupResponse) -> i16 {
        self.ask(&heartbeat(member), 3).error_code
    }

    fn leave(&mut self, member: &JoinGroupResponse) {
        let request = LeaveGroupRequest::default().with_group_id(text(GROUP).into());
        let reply = self.ask(&request.with_member_id(member.member_id.clone()), 1);
        assert_eq!(reply.error_code, 0);
    }

    /// The group's state and its number of members.
    fn state(&mut self) -> (String, usize) {
        let request = DescribeGroupsRequest::default().with_groups(vec![text(GROUP).into()]);
        let group = self.ask(&request, 5).groups.remove(0);
        (group.group_state.to_string(), group.members.len())
    }

    fn commit(&mut self, request: &OffsetCommitRequest) -> i16 {
        self.ask(request, 8).topics[0].partitions[0].error_code
    }

    /// The committed offset, -1 if there is none, or the error.
    fn fetch(&mut self, name: &str, index: i32, version: i16) -> Result<i64, i16> {
        let (request, group) = (OffsetFetchRequest::default(), text(GROUP).into());
        let (error, found) = if version < 8 {
            let asked = OffsetFetchRequestTopic::default().with_name(topic(name));
            let asked = Some(vec![asked.with_partition_indexes(vec![index])]);
            let reply = self.ask(&request.with_group_id(group).with_topics(asked), version);
            let found = reply.topics.first().map(|topic| &topic.partitions[0]);
            let error = found.map_or(reply.error_code, |found| found.error_code);
            (error, found.map(|found| found.committed_offset))
        } else {
            let asked = OffsetFetchRequestTopics::default().with_name(topic(name));
            let group = OffsetFetchRequestGroup::default()
                .with_group_id(group)
                .with_topics(Some(vec![asked.with_partition_indexes(vec![index])]));
            let reply = &self.ask(&request.with_groups(vec![group]), version).groups[0];
            let found = reply.topics.first().map(|topic| &topic.partitions[0]);
            (reply.error_code, found.map(|found| found.committed_offset))
        };
        found.filter(|_| error == 0).ok_or(error)
    }
}

/// A consumer of topic `t` that offers these assignors.
fn join(assignors: &[&str]) -> JoinGroupRequest {
    const SUBSCRIPTION: &[u8] = b"\0\0\0\0\0\x01\0\x01t\xff\xff\xff\xff";
    let protocols = assignors.iter().map(|name| {
        let protocol = JoinGroupRequestProtocol::default().with_name(text(name));
        protocol.with_metadata(Bytes::from_static(SUBSCRIPTION))
    });
    JoinGroupRequest::default()
        .with_group_id(text(GROUP).into())
        .with_session_timeout_ms(SESSION.as_millis() as i32)
        .with_rebalance_timeout_ms(REBALANCE.as_millis() as i32)
        .with_protocol_type("consumer".into())
        .with_protocols(protocols.collect())
}

fn consumer() -> JoinGroupRequest {
    join(&["range"])
}

fn sync(member: &JoinGroupResponse) -> SyncGroupRequest {
    let assignments = member.members.iter().map(|other| {
        SyncGroupRequestAssignment::default()
            .with_member_id(other.member_id.clone())
            .with_assignment(other.member_id.clone().into_bytes())
    });
    SyncGroupRequest::default()
        .with_group_id(text(GROUP).into())
        .with_generation_id(member.generation_id)
        .with_member_id(member.member_id.clone())
        .with_assignments(assignments.collect())
}

fn heartbeat(member: &JoinGroupResponse) -> HeartbeatRequest {
    HeartbeatRequest::default()
        .with_group_id(text(GROUP).into())
        .with_generation_id(member.generation_id)
        .with_member_id(member.member_id.clone())
}

/// A commit from outside the group.
fn commit(name: &str, index: i32, offset: i64) -> OffsetCommitRequest {
    let partition = OffsetCommitRequestPartition::default()
        .with_partition_index(index)
        .with_committed_offset(offset);
    let topic = OffsetCommitRequestTopic::default().with_name(topic(name));
    OffsetCommitRequest::default()
        .with_group_id(text(GROUP).into())
        .with_topics(vec![topic.with_partitions(vec![partition])])
}

fn commit_as(member: &JoinGroupResponse, name: &str, offset: i64) -> OffsetCommitRequest {
    commit(name, 0, offset)
        .with_member_id(member.member_id.clone())
        .with_generation_id_or_member_epoch(member.generation_id)
}

fn with_metadata(mut request: OffsetCommitRequest, bytes: usize) -> OffsetCommitRequest {
    request.topics[0].partitions[0].committed_metadata = Some("m".repeat(bytes).into());
    request
}

fn state(name: &str, members: usize) -> (String, usize) {
    (name.to_owned(), members)
}
