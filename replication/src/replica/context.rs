//! What a partition's logic sees of the broker around it.

use std::collections::VecDeque;
use std::sync::Arc;

use acklog_engine::{Log, Now, Offset};

use super::config::ReplicaConfig;
use super::effect::Effect;
use super::loops::{LoopId, PeerLoop};
use super::peers::{FollowerLinks, LeaderLinks};
use super::throttle::Throttle;
use super::wire::StreamId;
use crate::config::TopicConfig;
use crate::membership::Membership;
use crate::metadata::{BrokerId, Image, Partition, PartitionId, Topic};
use crate::planted::{self, Bug};

/// The state that the partitions of one event loop share.
pub(super) struct Context<T> {
    pub me: BrokerId,
    pub event_loop: LoopId,
    pub config: ReplicaConfig,
    /// As of the latest input.
    pub now: Now,
    pub has_quorum: bool,
    pub membership: Membership,
    pub leaders: LeaderLinks,
    pub followers: FollowerLinks,
    pub throttle: Throttle,
    pub effects: VecDeque<Effect<T>>,
    /// Streams that this process has asked for so far.
    pub attempts: u64,
    /// Records that were cut from below a replica's own high watermark.
    pub committed_records_cut: u64,
}

impl<T> Context<T> {
    pub fn next_stream_id(&mut self, partition: PartitionId) -> StreamId {
        self.attempts += 1;
        let attempt = self.attempts;
        StreamId { partition, attempt }
    }
}

/// What the metadata says about one partition, resolved once for each change.
pub(super) struct PartitionMetadata {
    pub id: PartitionId,
    pub state: Partition,
    /// The leader, and its loop that owns the partition.
    pub leader: Option<PeerLoop>,
    pub topic: Arc<TopicMetadata>,
}

pub(super) struct TopicMetadata {
    pub name: String,
    pub config: TopicConfig,
    /// The ISR size under which the high watermark stands still.
    pub min_isr: usize,
    /// The ISR size under which acks=all is refused. It may exceed the replication factor.
    pub min_isr_to_ack: usize,
    /// Whether every replica syncs before the ack, or will once it has seen the metadata.
    pub all_sync: bool,
}

impl TopicMetadata {
    /// For those of the topic's partitions that have this replication factor.
    pub fn resolve(topic: &Topic, factor: usize, image: &Image, broker: &ReplicaConfig) -> Self {
        let mut config = TopicConfig::of(topic, image, &broker.topic_defaults);
        (broker.adjust_log)(&mut config.log);
        let durability = image.durability(topic);
        let min_isr = durability.effective_min_isr(factor);
        let is_clamped = broker.clamp_min_isr || broker.internal_topics.contains(&topic.name);
        Self {
            name: topic.name.clone(),
            config,
            min_isr,
            min_isr_to_ack: if is_clamped {
                min_isr
            } else {
                durability.min_isr
            },
            all_sync: durability.sync_before_ack,
        }
    }
}

impl PartitionMetadata {
    /// How far this replica holds the log as durably as the topic asks. The high watermark, lag
    /// and admission to the ISR all use this one position.
    pub fn stored(&self, log: &Log) -> Offset {
        if self.topic.config.durability.sync_before_ack {
            synced(log)
        } else {
            log.stored_offset()
        }
    }
}

pub(super) fn synced(log: &Log) -> Offset {
    if planted::is_on(Bug::ReportUnsynced) {
        log.end_offset()
    } else {
        log.synced_offset()
    }
}

impl std::fmt::Display for PartitionMetadata {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}-{}", self.topic.name, self.id.index)
    }
}
