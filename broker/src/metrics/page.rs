//! The answer to a scrape, as plain values.

use acklog_replication::controller::VoterStats;
use acklog_replication::replica::{Health, IsrChanges, ReplicaManager, ReplicaStatus};

use super::meters::{Meters, Totals};

/// How much a scrape asks for. A probe must not cost a walk over every partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Depth {
    Probe,
    Metrics,
}

#[derive(Debug, Default)]
pub(crate) struct Page {
    pub(crate) is_ready: bool,
    pub(crate) voter: Option<VoterStats>,
    /// One for each event loop. None on a node that is only a controller, or for a probe.
    pub(crate) shares: Vec<Share>,
}

/// What one event loop knows. The page shows the sum of them.
#[derive(Debug)]
pub(crate) struct Share {
    pub(super) totals: Totals,
    pub(super) connections: usize,
    pub(super) health: Health,
    pub(super) isr_changes: IsrChanges,
    pub(super) replicas: Vec<ReplicaStatus>,
}

impl Meters {
    pub(crate) fn share<T>(&self, node: &ReplicaManager<T>, connections: usize) -> Share {
        Share {
            totals: self.totals.clone(),
            connections,
            health: node.health(),
            isr_changes: node.isr_changes(),
            replicas: node.statuses().collect(),
        }
    }
}
