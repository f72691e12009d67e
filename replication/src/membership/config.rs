//! What a broker knows before it has met the controller.

use std::time::Duration;

use crate::metadata::{
    BrokerCopy, BrokerEpoch, BrokerId, ClusterId, LogReport, Registration, VoterId,
};

#[derive(Clone, Debug)]
pub struct MembershipConfig {
    pub id: BrokerId,
    pub voters: Vec<VoterId>,
    pub registration: Registration,
    /// `broker.heartbeat.interval.ms`. Lowered to a third of the controller's session timeout.
    pub heartbeat_interval: Duration,
}

/// What the broker found on its disk.
#[derive(Clone, Debug, Default)]
pub struct Startup {
    pub cluster_id: Option<ClusterId>,
    /// From the clean-shutdown marker.
    pub clean_epoch: Option<BrokerEpoch>,
    pub logs: Vec<LogReport>,
    /// The metadata as the last process saw it.
    pub copy: Option<BrokerCopy>,
}
