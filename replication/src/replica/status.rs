//! The state of a broker's replicas, for its metrics.

use acklog_engine::{Log, Offset};

use super::partition::{Replica, Role};
use crate::metadata::{BrokerId, Partition};

/// Where one replica stands.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReplicaStatus {
    pub topic: String,
    pub partition: i32,
    pub is_leader: bool,
    pub has_leader: bool,
    pub end: Offset,
    pub synced: Offset,
    pub high_watermark: Offset,
    pub size_bytes: u64,
    /// On a leader, the records that each follower lacks. One that has not reported lacks them all.
    pub follower_lags: Vec<(BrokerId, i64)>,
}

/// Counts of this broker's replicas.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Health {
    pub replicas: usize,
    pub faulty: usize,
    pub leaders: usize,
    /// Of the partitions led here.
    pub under_replicated: usize,
    pub under_min_isr: usize,
    /// Of the `*.aside` files.
    pub aside_bytes: u64,
    /// Records that a leader has had cut from below a high watermark, since this process began.
    pub committed_records_cut: u64,
}

/// Replicas that have left and joined the ISRs of the partitions that this broker led afterwards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct IsrChanges {
    pub shrinks: u64,
    pub expands: u64,
}

impl Health {
    pub(super) fn count<T>(&mut self, replica: &Replica<T>) {
        let Some(metadata) = &replica.metadata else {
            return;
        };
        self.replicas += 1;
        self.aside_bytes += replica.log().map_or(0, Log::aside_bytes);
        self.faulty += usize::from(replica.is_faulty());
        if matches!(replica.role, Role::Leader(_)) {
            let in_sync = metadata.state.isr.len();
            self.leaders += 1;
            self.under_replicated += usize::from(in_sync < metadata.state.replication_factor());
            self.under_min_isr += usize::from(in_sync < metadata.topic.min_isr_to_ack);
        }
    }
}

impl IsrChanges {
    pub(super) fn note(&mut self, before: &Partition, after: &Partition, me: BrokerId) {
        if after.leader == Some(me) {
            let only_in = |one: &Partition, other: &Partition| {
                one.isr.iter().filter(|id| !other.isr.contains(id)).count() as u64
            };
            self.shrinks += only_in(before, after);
            self.expands += only_in(after, before);
        }
    }
}

impl<T> Replica<T> {
    pub(super) fn status(&self) -> Option<ReplicaStatus> {
        let (metadata, log) = (self.metadata.as_ref()?, self.log()?);
        let followers = match &self.role {
            Role::Leader(leader) => Some(&leader.followers),
            Role::Follower(_) | Role::None => None,
        };
        let lags = followers.into_iter().flatten().map(|feed| {
            let stored = feed.stored.unwrap_or(log.start_offset());
            (feed.follower, log.end_offset() - stored)
        });
        Some(ReplicaStatus {
            topic: metadata.topic.name.clone(),
            partition: metadata.id.index,
            is_leader: followers.is_some(),
            has_leader: metadata.state.leader.is_some(),
            end: log.end_offset(),
            synced: log.synced_offset(),
            high_watermark: log.high_watermark(),
            size_bytes: log.size_bytes(),
            follower_lags: lags.collect(),
        })
    }
}
