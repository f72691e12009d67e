//! What a node is called, and what it does.

use serde::{Deserialize, Serialize};

/// A node's `node.id`, as it appears in Kafka's metadata.
pub type NodeId = i32;

/// Dedicated controllers are numbered from here, clear of the brokers.
pub const FIRST_CONTROLLER_ID: NodeId = 101;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Roles {
    pub broker: bool,
    pub controller: bool,
}

/// Brokers are dealt to the zones in turn, and so are dedicated controllers. Zones count from 0.
pub(crate) fn zone_of(id: NodeId, zones: usize) -> usize {
    let first = if id < FIRST_CONTROLLER_ID {
        1
    } else {
        FIRST_CONTROLLER_ID
    };
    (id - first) as usize % zones
}

/// The `broker.rack` of a zone, which is counted from 0.
pub(crate) fn rack_of(zone: usize) -> String {
    format!("zone-{}", zone + 1)
}
