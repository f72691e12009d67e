//! Members on the classic protocol. The coordinator plays their leader, their generation is their
//! member epoch, and each join is one step towards their target.

use acklog_engine::Now;
use acklog_protocol::guard;
use acklog_replication::metadata::{Image, PartitionId};
use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{JoinGroupResponse, SyncGroupRequest, SyncGroupResponse};

use super::group::{ConsumerGroup, Environment, Member};
use crate::core::coordinator::group::classic::{CONSUMER, Identity, Join};
use crate::core::coordinator::group::records::{
    Assignment, ClassicMetadata, ClassicProtocols, MemberMetadata, by_topic,
};
use crate::core::coordinator::rpc::partition_id;
use crate::core::coordinator::runtime::{WriteExt, encode_versioned};
use crate::core::reply::text;

impl ConsumerGroup {
    pub(crate) fn join_classic(
        &mut self,
        join: &Join,
        version: i16,
        env: Environment<'_>,
    ) -> Result<JoinGroupResponse, ResponseError> {
        let (id, instance) = (join.member_id.as_str(), join.metadata.instance_id.as_ref());
        let is_known = self.members.contains_key(id)
            || instance.is_some_and(|it| self.by_instance.contains_key(it));
        if !is_known && self.members.len() >= env.settings.max_members {
            return Err(ResponseError::GroupMaxSizeReached);
        }
        let protocols = &join.metadata.protocols;
        let is_shared = protocols
            .iter()
            .any(|(name, _)| self.classic_protocols.of(name) == self.classic_members);
        let (metadata, owned) = read_classic_subscription(&join.metadata, env.image)
            .filter(|_| is_shared && join.protocol_type == CONSUMER)
            .ok_or(ResponseError::InconsistentGroupProtocol)?;
        if join.must_come_back_with_id(version) {
            return Err(ResponseError::MemberIdRequired);
        }
        if instance.is_some() && !join.id_is_fresh {
            self.member(join.identity())?;
        }
        self.admit(id, metadata, env);
        self.refresh_targets(env);
        self.reconcile(id, Some(&owned), env.now.instant);
        self.expect_request(id, false, env);
        self.expect_request(id, true, env);
        Ok(JoinGroupResponse::default()
            .with_generation_id(self.members[id].current.epoch)
            .with_protocol_type(Some(text(CONSUMER)))
            .with_protocol_name(Some(text(&protocols[0].0)))
            .with_member_id(text(id)))
    }

    pub(crate) fn sync_classic(
        &mut self,
        request: &SyncGroupRequest,
        env: Environment<'_>,
    ) -> Result<SyncGroupResponse, ResponseError> {
        let who = Identity {
            member_id: &request.member_id,
            instance_id: request.group_instance_id.as_deref(),
        };
        let member = self.classic_member(who, request.generation_id)?;
        let response = SyncGroupResponse::default()
            .with_protocol_type(request.protocol_type.clone())
            .with_protocol_name(request.protocol_name.clone())
            .with_assignment(encode_classic_assignment(
                &member.current.assigned,
                env.image,
            ));
        self.expect_request(who.member_id, false, env);
        Ok(response)
    }

    /// Asks the member to join again if that would take it a step further.
    pub(crate) fn heartbeat_classic(
        &mut self,
        who: Identity<'_>,
        generation: i32,
        env: Environment<'_>,
    ) -> Result<(), ResponseError> {
        self.classic_member(who, generation)?;
        self.refresh_targets(env);
        let Member {
            current, target, ..
        } = &self.members[who.member_id];
        let must_join = current.epoch != self.assignment_epoch
            || !current.revoking.is_empty()
            || !target.is_subset(&self.owned);
        self.expect_request(who.member_id, must_join, env);
        if must_join {
            Err(ResponseError::RebalanceInProgress)
        } else {
            Ok(())
        }
    }

    /// Tools remove members of either protocol this way, and name a static one by its instance.
    pub(crate) fn leave_classic(
        &mut self,
        who: Identity<'_>,
        now: Now,
    ) -> Result<(), ResponseError> {
        let id = match who
            .instance_id
            .and_then(|instance| self.by_instance.get(instance))
        {
            Some(holder) if who.member_id.is_empty() => holder.clone(),
            _ => self.member(who).map(|_| who.member_id.to_owned())?,
        };
        self.expel(&id, now);
        Ok(())
    }

    fn classic_member(&self, who: Identity<'_>, generation: i32) -> Result<&Member, ResponseError> {
        self.member(who)?
            .metadata
            .classic
            .as_ref()
            .ok_or(ResponseError::UnknownMemberId)?;
        self.check_epoch(who.member_id, generation)
    }

    /// Renews the session. A member that owes a join or a sync has its rebalance timeout for it.
    fn expect_request(&mut self, id: &str, is_owed: bool, env: Environment<'_>) {
        if let Some(member) = self.members.get_mut(id) {
            let deadline = member
                .rebalance_deadline
                .unwrap_or(env.now.instant + member.rebalance_timeout());
            member.rebalance_deadline = is_owed.then_some(deadline);
        }
        self.renew_session(id, env);
    }
}

/// A classic member's metadata and the partitions that it says it owns, if it is a consumer.
pub(crate) fn read_classic_subscription(
    classic: &ClassicMetadata,
    image: &Image,
) -> Option<(MemberMetadata, Assignment)> {
    let subscription = guard::decode_subscription(classic.protocols.first()?.1.clone()).ok()?;
    let owned = subscription
        .owned_partitions
        .iter()
        .map(|it| (it.topic.as_str(), &it.partitions));
    let metadata = MemberMetadata {
        instance_id: classic.instance_id.clone(),
        rack_id: subscription
            .rack_id
            .as_deref()
            .filter(|rack| !rack.is_empty())
            .map(str::to_owned),
        client_id: classic.client_id.clone(),
        client_host: classic.client_host.clone(),
        topics: subscription
            .topics
            .iter()
            .map(ToString::to_string)
            .collect(),
        rebalance_timeout_ms: classic.rebalance_timeout_ms,
        classic: Some(ClassicProtocols {
            session_timeout_ms: classic.session_timeout_ms,
            protocols: classic.protocols.clone(),
        }),
        ..MemberMetadata::default()
    };
    Some((metadata, to_assignment(owned, image)))
}

/// Leaves out the partitions that do not exist.
pub(crate) fn to_assignment<'a>(
    topics: impl Iterator<Item = (&'a str, &'a Vec<i32>)>,
    image: &Image,
) -> Assignment {
    let partitions = |(topic, indexes): (&'a str, &'a Vec<i32>)| {
        indexes
            .iter()
            .filter_map(move |&index| -> Option<PartitionId> { partition_id(image, topic, index) })
    };
    topics.flat_map(partitions).collect()
}

/// A ConsumerProtocolAssignment of version 0, which every client reads.
pub(crate) fn encode_classic_assignment(assignment: &Assignment, image: &Image) -> Bytes {
    let topics = by_topic(assignment).into_iter();
    let topics: Vec<_> = topics
        .filter_map(|(id, indexes)| Some((image.topic(id)?, indexes)))
        .collect();
    let bytes = encode_versioned(0, false, |writer| {
        writer.array(topics, |writer, (topic, indexes)| {
            writer.string(&topic.name);
            writer.array(indexes, |writer, index| writer.i32(index));
        });
        writer.bytes(&[]); // user data
    });
    bytes.into()
}
