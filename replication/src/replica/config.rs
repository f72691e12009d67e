//! The settings of a broker's replicas.

use std::sync::Arc;
use std::time::Duration;

use acklog_engine::{Appended, LeaderEpoch, Log, LogConfig, Offset};

use super::loops::{LoopId, PeerLoop, spread};
use crate::config::ConfigMap;
use crate::membership::MembershipConfig;
use crate::metadata::{BrokerId, Image, PartitionId, Registration};

#[derive(Clone)]
pub struct ReplicaConfig {
    pub membership: MembershipConfig,
    /// This broker's defaults for topic settings, by broker-level names.
    pub topic_defaults: ConfigMap,
    /// Sets what no topic setting covers.
    pub adjust_log: Arc<dyn Fn(&mut LogConfig) + Send + Sync>,
    /// `replica.lag.time.max.ms`.
    pub lag_time_max: Duration,
    /// `min.insync.replicas.clamp`.
    pub clamp_min_isr: bool,
    /// Topics whose minimum is always lowered to their replication factor.
    pub internal_topics: Vec<String>,
    /// `replica.selector.class` is set, so leaders send readers to a follower in their own rack.
    pub redirects_readers: bool,
    pub windows: Windows,
    pub observer: Option<Observer>,
}

/// Flow control between replicas. A simulation shrinks it.
#[derive(Clone, Copy, Debug)]
pub struct Windows {
    /// Pushed on one link and not yet appended. Bounds the memory that a slow follower costs.
    pub link_bytes: u64,
    /// The same for one partition, so that a stuck one leaves credit for the rest.
    pub stream_bytes: u64,
    /// One push, unless a single batch is larger. It fits the follower's read buffer.
    pub push_bytes: usize,
}

/// Called as each event happens. The simulator's checkers build their history from it.
pub type Observer = Arc<dyn Fn(PartitionId, LeaderEpoch, LeaderEvent<'_>) + Send + Sync>;

/// A change to the log of a partition's leader.
#[derive(Clone, Copy, Debug)]
pub enum LeaderEvent<'a> {
    Elected(&'a Log),
    Appended(&'a [u8], Appended),
    /// The new high watermark.
    Committed(Offset),
}

impl Default for Windows {
    fn default() -> Self {
        Self {
            link_bytes: 16 << 20,
            stream_bytes: 4 << 20,
            push_bytes: 240 << 10,
        }
    }
}

/// Brokers of the first release look for this topic on each other's first loop.
const FIRST_LOOP_TOPIC: &str = "__consumer_offsets";

impl ReplicaConfig {
    #[inline]
    pub(super) fn observe(&self, id: PartitionId, epoch: LeaderEpoch, event: LeaderEvent<'_>) {
        if let Some(observer) = &self.observer {
            observer(id, epoch, event);
        }
    }

    /// Hashes the topic's name and not its id. A deleted topic and a new one of that name use the
    /// same folders, so they must be on the same loop.
    #[inline]
    pub(super) fn owner_in(&self, broker: &Registration, topic: &str, index: i32) -> LoopId {
        if broker.loops <= 1 || topic == FIRST_LOOP_TOPIC {
            return LoopId::FIRST;
        }
        spread(topic, index, broker.loops)
    }

    #[inline]
    pub(super) fn owner(&self, topic: &str, index: i32) -> LoopId {
        self.owner_in(&self.membership.registration, topic, index)
    }

    /// Where another broker keeps its replica of a partition.
    pub(super) fn remote(
        &self,
        image: &Image,
        broker: BrokerId,
        topic: &str,
        index: i32,
    ) -> PeerLoop {
        let owner =
            |known: &crate::metadata::Broker| self.owner_in(&known.registration, topic, index);
        PeerLoop {
            broker,
            event_loop: image.broker(broker).map_or(LoopId::FIRST, owner),
        }
    }
}
