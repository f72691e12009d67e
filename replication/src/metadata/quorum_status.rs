//! What the active controller knows of how far each node has followed the metadata.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::ids::{BrokerId, Revision, VoterId};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QuorumStatus {
    pub leader: VoterId,
    pub term: u64,
    /// The latest that is committed.
    pub revision: Revision,
    /// `None` for one that the leader has not heard since it started.
    pub voters: BTreeMap<VoterId, Option<NodeProgress>>,
    /// Those that have a link to the leader.
    pub brokers: BTreeMap<BrokerId, NodeProgress>,
}

/// Times are ages, since the nodes share no clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeProgress {
    /// What it had applied when it was last heard.
    pub revision: Revision,
    pub since_heard: Duration,
    /// `None` if it is not known to have had all that was committed.
    pub since_caught_up: Option<Duration>,
}
