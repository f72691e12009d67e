//! A coordinator on a clock and a log of its own, spoken to in bytes.

mod durability;
mod membership;
mod offsets;

use std::collections::VecDeque;
use std::net::Ipv4Addr;
use std::time::Duration;

use acklog_engine::LeaderEpoch;
use acklog_engine::batch::{self, Batch};
use acklog_protocol::guard::Api;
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

use super::*;
use crate::core::handlers::tests::{Fixture, on_the_wire, read_reply, topic, versions};
use crate::core::offsets_topic;
use crate::core::reply::text;

const GROUP: &str = "g";
const SESSION: Duration = Duration::from_secs(10);
const REBALANCE: Duration = Duration::from_secs(60);

/// The cluster has the topics `t` and `u`, and `__consumer_offsets` has one partition.
struct Rig {
    cluster: Fixture,
    coordinator: Coordinator,
    now: Now,
    log: VecDeque<Vec<u8>>,
    log_end: Offset,
    /// Appends that are in the log but not yet settled, each with its offset.
    unreplicated: VecDeque<(AppendId, Offset)>,
    followers_keep_up: bool,
    requests: u64,
    replies: BTreeMap<u64, Bytes>,
}

/// A request that may not have been answered yet.
struct Sent<R> {
    number: u64,
    version: i16,
    api: std::marker::PhantomData<R>,
}

impl Rig {
    fn new(pairs: &[&str]) -> Self {
        let mut cluster = Fixture::new(&[&["group.initial.rebalance.delay.ms=0"], pairs].concat());
        cluster.create(offsets_topic::NAME, 1);
        cluster.create("t", 100);
        cluster.create("u", 1);
        let mut rig = Self {
            coordinator: Coordinator::new(cluster.settings.groups.clone(), 1),
            cluster,
            now: Now::read(),
            log: VecDeque::new(),
            log_end: Offset(0),
            unreplicated: VecDeque::new(),
            followers_keep_up: true,
            requests: 0,
            replies: BTreeMap::new(),
        };
        rig.fail_over();
        rig
    }

    /// A new leadership begins with whatever the log holds.
    fn fail_over(&mut self) {
        self.coordinator.lead(0);
        self.unreplicated.clear();
        for batch in &self.log {
            self.coordinator.load(0, batch);
        }
        self.coordinator.loaded(0, self.now);
        self.run_effects();
    }

    fn run_effects(&mut self) {
        loop {
            match self.coordinator.poll_effect() {
                Some(Effect::Reply { token, frame }) => {
                    let earlier = self.replies.insert(token.request, frame.unwrap());
                    assert!(earlier.is_none(), "a request was answered twice");
                }
                Some(Effect::Append { id, mut batch, .. }) => {
                    assert!(batch.len() <= self.cluster.settings.groups.topic_segment_bytes);
                    batch::stamp(&mut batch, self.log_end, LeaderEpoch(0));
                    self.unreplicated.push_back((id, self.log_end));
                    self.log_end = Batch::parse(&batch).unwrap().end_offset();
                    self.log.push_back(batch);
                }
                Some(Effect::DeleteBefore { offset, .. }) => {
                    (self.log).retain(|batch| Batch::parse(batch).unwrap().end_offset() > offset);
                }
                None if self.followers_keep_up && !self.unreplicated.is_empty() => {
                    self.settle_oldest(true);
                }
                None => return,
            }
        }
    }

    fn settle_oldest(&mut self, in_time: bool) {
        if let Some((id, offset)) = self.unreplicated.pop_front() {
            (self.coordinator).settle(id, in_time.then_some(offset), self.now);
        }
    }

    /// Lets time pass, waking the coordinator only when it asks to be woken.
    fn wait(&mut self, span: Duration) {
        let (start, end) = (self.now, self.now + span);
        while let Some(at) = (self.coordinator.next_deadline()).filter(|&at| at <= end.instant) {
            self.now = start + at.saturating_duration_since(start.instant);
            self.coordinator.tick(&self.cluster.image, self.now);
            self.run_effects();
        }
        self.now = end;
    }

    fn send<R: Api>(&mut self, request: &R, version: i16) -> Sent<R> {
        self.requests += 1;
        let (header, body) = on_the_wire(request, version);
        let token = ReplyToken {
            connection: 0,
            request: self.requests,
        };
        let request = Request {
            token,
            header,
            body,
            peer: Ipv4Addr::LOCALHOST.into(),
        };
        let image = &self.cluster.image;
        self.coordinator.handle(request, image, self.now).unwrap();
        self.run_effects();
        Sent {
            number: self.requests,
            version,
            api: std::marker::PhantomData,
        }
    }

    fn reply<R: Api>(&mut self, sent: &Sent<R>) -> Option<R::Response> {
        self.run_effects();
        let frame = self.replies.get(&sent.number)?;
        Some(read_reply::<R>(frame.clone(), sent.version))
    }

    fn ask<R: Api>(&mut self, request: &R, version: i16) -> R::Response {
        let sent = self.send(request, version);
        self.reply(&sent).expect("an immediate reply")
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
