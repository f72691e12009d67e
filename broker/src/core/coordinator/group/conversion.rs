//! Turns a classic group into one on the newer protocol and back, while its members keep reading.

use acklog_protocol::guard;
use acklog_replication::metadata::Image;

use super::classic::{CONSUMER, ClassicGroup};
use super::consumer::{
    ConsumerGroup, Environment, Member, encode_classic_assignment, read_classic_subscription,
    to_assignment,
};
use super::records::{
    Assignment, ClassicMetadata, CurrentAssignment, GroupGeneration, MemberState,
};

/// `None` unless all members are plain consumers. An assignor that sends data of its own, as that
/// of Kafka Streams does, cannot be replaced by the coordinator's.
pub(super) fn upgrade(classic: &ClassicGroup, env: Environment<'_>) -> Option<ConsumerGroup> {
    if classic.protocol_type().is_empty() {
        return Some(ConsumerGroup::default());
    }
    if classic.is_empty() {
        return Some(ConsumerGroup::upgraded(0, Vec::new(), env));
    }
    let stored = Some(classic.to_generation()).filter(|it| it.protocol_type == CONSUMER)?;
    let mut taken = Assignment::new();
    let mut members = Vec::new();
    for (id, member) in &stored.members {
        let (metadata, owned) = read_classic_subscription(member, env.image)?;
        let mut assigned = read_assignment(member, env.image)?;
        assigned.retain(|&partition| taken.insert(partition));
        members.push((id, metadata, assigned, owned));
    }
    let members = members
        .into_iter()
        .map(|(id, metadata, assigned, mut revoking)| {
            // A cooperative member may still be giving up what its last assignment took from it.
            revoking.retain(|&partition| taken.insert(partition));
            let current = CurrentAssignment {
                epoch: stored.generation,
                previous_epoch: stored.generation,
                state: if revoking.is_empty() {
                    MemberState::Stable
                } else {
                    MemberState::UnrevokedPartitions
                },
                assigned: assigned.clone(),
                revoking,
            };
            (id.clone(), Member::new(metadata, current, assigned))
        });
    Some(ConsumerGroup::upgraded(
        stored.generation,
        members.collect(),
        env,
    ))
}

/// For a group that has only classic members left. It has no leader, which starts a rebalance.
pub(super) fn downgrade(group: &ConsumerGroup, image: &Image) -> GroupGeneration {
    let members = group.members().iter().filter_map(
        |(
            id,
            Member {
                metadata, current, ..
            },
        )| {
            let classic = metadata.classic.as_ref()?;
            let metadata = ClassicMetadata {
                instance_id: metadata.instance_id.clone(),
                client_id: metadata.client_id.clone(),
                client_host: metadata.client_host.clone(),
                session_timeout_ms: classic.session_timeout_ms,
                rebalance_timeout_ms: metadata.rebalance_timeout_ms,
                protocols: classic.protocols.clone(),
                assignment: encode_classic_assignment(&current.assigned, image),
            };
            Some((id.clone(), metadata))
        },
    );
    GroupGeneration {
        generation: group.assignment_epoch(),
        protocol_type: CONSUMER.to_owned(),
        protocol: None,
        leader: None,
        members: members.collect(),
        emptied_at: group.emptied_at(),
    }
}

fn read_assignment(member: &ClassicMetadata, image: &Image) -> Option<Assignment> {
    if member.assignment.is_empty() {
        return Some(Assignment::new());
    }
    let assignment = guard::decode_assignment(member.assignment.clone()).ok()?;
    let topics = assignment
        .assigned_partitions
        .iter()
        .map(|it| (it.topic.as_str(), &it.partitions));
    let is_plain = assignment
        .user_data
        .as_ref()
        .is_none_or(|data| data.is_empty());
    is_plain.then(|| to_assignment(topics, image))
}
