//! A member of a consumer group. It joins, takes its partitions, reads their offsets and commits.
//!
//! Now and then it leaves, or stalls past its session and then commits as if nothing had happened.

use acklog_protocol::guard;
use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::ResponseError::{
    self, IllegalGeneration, MemberIdRequired, RebalanceInProgress, UnknownMemberId,
};
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, HeartbeatRequest, JoinGroupRequest,
    JoinGroupResponse, LeaveGroupRequest, SyncGroupRequest,
};
use kafka_protocol::protocol::{Encodable, StrBytes};

use super::connection::{Connection, REQUEST_TIMEOUT, status, text, topic_name};
use super::io::{Io, Phase};
use super::membership::Membership;
use super::metadata::Target;
use super::router::{Route, Router};
use crate::ids::Time;
use crate::setup::GROUP_SESSION_TIMEOUT;

/// The longest pause between two heartbeats or commits.
const PAUSE: Time = 800_000;
const BACKOFF: Time = 200_000;

struct Member {
    router: Router,
    membership: Membership,
}

/// The group is named as its topic. Ends once the cluster has healed and it has committed.
pub async fn run(io: Io, target: Target, random: fastrand::Rng) {
    let mut member = Member {
        membership: Membership::new(&io, &target.topic, &target.topic),
        router: Router::new(io, target, random),
    };
    while let Err(error) = member.work_with_a_coordinator().await {
        tracing::debug!(
            "member {:?} of {:?}: {error:?}",
            member.membership.id,
            member.membership.group
        );
        member.router.io.sleep(BACKOFF).await;
    }
}

impl Member {
    async fn work_with_a_coordinator(&mut self) -> Result<(), ResponseError> {
        let route = Route::Group(self.router.target.topic.clone());
        let mut connection = self.router.take(&route).await?;
        connection.timeout = GROUP_SESSION_TIMEOUT + REQUEST_TIMEOUT;
        loop {
            match self.work_for_a_generation(&mut connection).await {
                Err(MemberIdRequired | RebalanceInProgress | IllegalGeneration) => {}
                Err(UnknownMemberId) => self.membership.id = StrBytes::default(),
                outcome => return outcome,
            }
        }
    }

    async fn work_for_a_generation(
        &mut self,
        connection: &mut Connection,
    ) -> Result<(), ResponseError> {
        let joined = self.join(connection).await?;
        let partitions = self.sync(connection, &joined).await?;
        self.membership
            .fetch_offsets(connection, &partitions)
            .await?;
        loop {
            let phase = self.router.io.phase();
            let (pause, luck) = (self.router.random.u64(..PAUSE), self.router.random.u8(..32));
            let partition = self.router.random.choice(&partitions).copied();
            match (phase, luck) {
                (Phase::Healed, _) => {
                    self.membership.commit(connection, partition).await?;
                    return self.leave(connection).await;
                }
                (Phase::Running, 0) => self.leave(connection).await?,
                (Phase::Running, 1) => {
                    self.router
                        .io
                        .sleep(GROUP_SESSION_TIMEOUT + 2 * pause)
                        .await
                }
                _ => self.router.io.idle(pause).await,
            }
            self.membership.commit(connection, partition).await?;
            let heartbeat = HeartbeatRequest::default()
                .with_group_id(self.membership.group.clone())
                .with_generation_id(self.membership.generation)
                .with_member_id(self.membership.id.clone());
            status(connection.call(&heartbeat, 4).await?.error_code)?;
        }
    }

    async fn join(
        &mut self,
        connection: &mut Connection,
    ) -> Result<JoinGroupResponse, ResponseError> {
        let topics = vec![text(&self.router.target.topic)];
        let protocol = JoinGroupRequestProtocol::default()
            .with_name(text("random"))
            .with_metadata(embed(
                &ConsumerProtocolSubscription::default().with_topics(topics),
            ));
        let timeout_ms = (GROUP_SESSION_TIMEOUT / 1_000) as i32;
        let request = JoinGroupRequest::default()
            .with_group_id(self.membership.group.clone())
            .with_session_timeout_ms(timeout_ms)
            .with_rebalance_timeout_ms(timeout_ms)
            .with_member_id(self.membership.id.clone())
            .with_protocol_type(text("consumer"))
            .with_protocols(vec![protocol]);
        let joined = connection.call(&request, 5).await?;
        if let Ok(()) | Err(MemberIdRequired) = status(joined.error_code) {
            (self.membership.id, self.membership.generation) =
                (joined.member_id.clone(), joined.generation_id);
        }
        status(joined.error_code).map(|()| joined)
    }

    /// The group's leader gives each partition to any member.
    async fn sync(
        &mut self,
        connection: &mut Connection,
        joined: &JoinGroupResponse,
    ) -> Result<Vec<i32>, ResponseError> {
        let mut shares = vec![Vec::new(); joined.members.len()];
        for id in &self.router.target.partitions {
            if let Some(share) = self.router.random.choice(&mut shares) {
                share.push(id.index);
            }
        }
        let assignments = joined.members.iter().zip(shares).map(|(member, share)| {
            let share = TopicPartition::default()
                .with_topic(topic_name(&self.router.target.topic))
                .with_partitions(share);
            let share = ConsumerProtocolAssignment::default().with_assigned_partitions(vec![share]);
            SyncGroupRequestAssignment::default()
                .with_member_id(member.member_id.clone())
                .with_assignment(embed(&share))
        });
        let request = SyncGroupRequest::default()
            .with_group_id(self.membership.group.clone())
            .with_generation_id(self.membership.generation)
            .with_member_id(self.membership.id.clone())
            .with_assignments(assignments.collect());
        let synced = connection.call(&request, 3).await?;
        status(synced.error_code)?;
        let share = guard::decode_assignment(synced.assignment).expect("a member wrote it");
        let partitions = share.assigned_partitions[0].partitions.clone();
        self.membership.note_assignment(partitions.clone());
        Ok(partitions)
    }

    async fn leave(&mut self, connection: &mut Connection) -> Result<(), ResponseError> {
        let request = LeaveGroupRequest::default()
            .with_group_id(self.membership.group.clone())
            .with_member_id(self.membership.id.clone());
        status(connection.call(&request, 2).await?.error_code)
    }
}

/// The consumer protocol's messages start with their version.
fn embed(message: &impl Encodable) -> Bytes {
    let mut bytes = BytesMut::new();
    bytes.put_i16(0);
    (message.encode(&mut bytes, 0)).expect("it has only fields of version 0");
    bytes.freeze()
}
