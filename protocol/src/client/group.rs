//! One member of a consumer group, under the classic protocol.

use std::time::Duration;

use acklog_engine::Offset;
use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::ResponseError::{MemberIdRequired, RebalanceInProgress, UnknownMemberId};
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, GroupId, HeartbeatRequest,
    JoinGroupRequest, LeaveGroupRequest, OffsetCommitRequest, SyncGroupRequest,
};
use kafka_protocol::protocol::{Encodable, StrBytes};

use super::error::check;
use super::{Cluster, Error, topic_name};
use crate::guard::{self, Api};

/// The default of stock clients.
const SESSION_TIMEOUT: Duration = Duration::from_secs(45);
const ASSIGNOR: &str = "acklog-fixed";
const NO_GENERATION: i32 = -1;

/// A member of a group whose size is known, and whose members have agreed on their partitions
/// beforehand. Nobody is assigned any until all are there.
#[derive(Debug)]
pub struct GroupMember {
    cluster: Cluster,
    group: GroupId,
    members: usize,
    topic: String,
    partitions: Vec<i32>,
    coordinator: Option<i32>,
    id: StrBytes,
    generation: i32,
    is_assigned: bool,
}

impl GroupMember {
    pub fn new(
        cluster: Cluster,
        group: String,
        members: usize,
        topic: String,
        partitions: Vec<i32>,
    ) -> Self {
        Self {
            cluster,
            group: GroupId(group.into()),
            members,
            topic,
            partitions,
            coordinator: None,
            id: StrBytes::default(),
            generation: NO_GENERATION,
            is_assigned: false,
        }
    }

    pub fn is_assigned(&self) -> bool {
        self.is_assigned
    }

    /// Sends a heartbeat, or joins if it is not in the group's present generation. After an error
    /// that may pass, call it again.
    pub fn poll(&mut self) -> Result<(), Error> {
        if self.generation == NO_GENERATION {
            return self.join();
        }
        let request = HeartbeatRequest::default()
            .with_group_id(self.group.clone())
            .with_generation_id(self.generation)
            .with_member_id(self.id.clone());
        let code = self.call(&request, 4)?.error_code;
        self.check(code)
    }

    /// Takes an offset for each of its partitions.
    pub fn commit(&mut self, offsets: &[Offset]) -> Result<(), Error> {
        let partition = |(&index, offset): (&i32, &Offset)| {
            OffsetCommitRequestPartition::default()
                .with_partition_index(index)
                .with_committed_offset(offset.0)
        };
        let topic = OffsetCommitRequestTopic::default()
            .with_name(topic_name(&self.topic))
            .with_partitions(self.partitions.iter().zip(offsets).map(partition).collect());
        let request = OffsetCommitRequest::default()
            .with_group_id(self.group.clone())
            .with_generation_id_or_member_epoch(self.generation)
            .with_member_id(self.id.clone())
            .with_topics(vec![topic]);
        let reply = self.call(&request, 8)?;
        let partitions = reply.topics.iter().flat_map(|topic| &topic.partitions);
        let code = partitions.map(|p| p.error_code).find(|&code| code != 0);
        self.check(code.unwrap_or(0))
    }

    pub fn leave(mut self) -> Result<(), Error> {
        let request = LeaveGroupRequest::default()
            .with_group_id(self.group.clone())
            .with_member_id(self.id.clone());
        let code = self.call(&request, 2)?.error_code;
        self.check(code)
    }

    fn join(&mut self) -> Result<(), Error> {
        // A member's user data is the assignment that it wants.
        let wanted = ConsumerProtocolAssignment::default().with_assigned_partitions(vec![
            TopicPartition::default()
                .with_topic(topic_name(&self.topic))
                .with_partitions(self.partitions.clone()),
        ]);
        let subscription = ConsumerProtocolSubscription::default()
            .with_topics(vec![self.topic.clone().into()])
            .with_user_data(Some(embed(&wanted)));
        let protocol = JoinGroupRequestProtocol::default()
            .with_name(ASSIGNOR.into())
            .with_metadata(embed(&subscription));
        let request = JoinGroupRequest::default()
            .with_group_id(self.group.clone())
            .with_session_timeout_ms(SESSION_TIMEOUT.as_millis() as i32)
            .with_rebalance_timeout_ms(self.cluster.options.request_timeout_ms())
            .with_member_id(self.id.clone())
            .with_protocol_type("consumer".into())
            .with_protocols(vec![protocol]);
        let joined = self.call(&request, 5)?;
        if joined.error_code == 0 || joined.error_code == MemberIdRequired.code() {
            self.id = joined.member_id;
        }
        self.check(joined.error_code)?;

        let is_whole = joined.members.len() >= self.members;
        let assignments = joined.members.into_iter().map(|member| {
            let subscription = guard::decode_subscription(member.metadata).ok();
            let wanted = subscription.and_then(|it| it.user_data);
            SyncGroupRequestAssignment::default()
                .with_member_id(member.member_id)
                .with_assignment(wanted.filter(|_| is_whole).unwrap_or_default())
        });
        let request = SyncGroupRequest::default()
            .with_group_id(self.group.clone())
            .with_generation_id(joined.generation_id)
            .with_member_id(self.id.clone())
            .with_assignments(assignments.collect());
        let synced = self.call(&request, 3)?;
        self.check(synced.error_code)?;
        (self.generation, self.is_assigned) = (joined.generation_id, !synced.assignment.is_empty());
        Ok(())
    }

    /// Later versions than `version_max` have another shape.
    fn call<R: Api>(&mut self, request: &R, version_max: i16) -> Result<R::Response, Error> {
        let coordinator = match self.coordinator.take() {
            Some(known) => known,
            None => self.cluster.coordinator(&self.group)?,
        };
        let exchange = |to: &mut super::Client| to.call_within(request, 0..=version_max);
        let reply = self.cluster.on_broker(coordinator, exchange)?;
        self.coordinator = Some(coordinator);
        Ok(reply)
    }

    fn check(&mut self, code: i16) -> Result<(), Error> {
        let outcome = check(self.subject(), code, None);
        match outcome.as_ref().err().and_then(Error::kind) {
            None => {}
            Some(kind) if kind.is_retriable() => self.coordinator = None,
            Some(kind) => {
                (self.generation, self.is_assigned) = (NO_GENERATION, false);
                if kind == UnknownMemberId {
                    self.id = StrBytes::default();
                }
            }
        }
        outcome
    }

    /// Whether `error` is a usual step in a group's life, or one that may pass.
    pub fn can_go_on(error: &Error) -> bool {
        use kafka_protocol::ResponseError::IllegalGeneration;
        let usual = [
            MemberIdRequired,
            RebalanceInProgress,
            UnknownMemberId,
            IllegalGeneration,
        ];
        error.is_retriable() || error.kind().is_some_and(|kind| usual.contains(&kind))
    }

    fn subject(&self) -> String {
        format!("group {:?}", self.group.as_str())
    }
}

/// Version 0 of a message that travels inside another.
fn embed(message: &impl Encodable) -> Bytes {
    let mut bytes = BytesMut::new();
    bytes.put_i16(0);
    (message.encode(&mut bytes, 0)).expect("every field that is set is in version 0");
    bytes.freeze()
}
