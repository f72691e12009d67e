//! A voter's settings.

use std::time::Duration;

use crate::metadata::{ClusterId, VoterId};

/// The default of `broker.session.timeout.ms`.
pub const DEFAULT_SESSION_TIMEOUT: Duration = Duration::from_secs(3);
/// The default of `broker.heartbeat.interval.ms`.
#[cfg(test)]
pub(crate) const DEFAULT_HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Clone, Debug)]
pub struct VoterConfig {
    pub id: VoterId,
    /// All of them, this one too.
    pub voters: Vec<VoterId>,
    /// `CLUSTER_ID`: the id of a new cluster, and the only one that this voter serves.
    pub cluster_id: Option<ClusterId>,
    /// `broker.session.timeout.ms`.
    pub session_timeout: Duration,
    /// `leader.imbalance.check.interval.seconds`, or `None` without `auto.leader.rebalance.enable`.
    pub rebalance_interval: Option<Duration>,
    /// `unclean.recovery.timeout.ms`.
    pub recovery_timeout: Duration,
    /// How much the log may grow, at least, before it is folded into a snapshot.
    pub compact_after_bytes: u64,
}

impl VoterConfig {
    /// With the default settings.
    pub fn new(id: VoterId, voters: Vec<VoterId>) -> Self {
        Self {
            id,
            voters,
            cluster_id: None,
            session_timeout: DEFAULT_SESSION_TIMEOUT,
            rebalance_interval: Some(Duration::from_secs(300)),
            recovery_timeout: Duration::from_secs(300),
            compact_after_bytes: 4 << 20,
        }
    }

    pub(super) fn sorted_voters(&self) -> Vec<VoterId> {
        let mut voters = self.voters.clone();
        voters.sort_unstable();
        voters.dedup();
        voters
    }
}
