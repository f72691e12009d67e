//! Settings as the controller stores them, and those among them that it acts on.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Settings by name. Topics use topic-level names, and cluster defaults broker-level names.
pub type Config = BTreeMap<String, String>;

/// The settings that the controller and the replicas must agree on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Durability {
    /// `min.insync.replicas` as set, which may exceed the replication factor.
    pub min_isr: usize,
    /// `unclean.leader.election.enable`.
    pub unclean: bool,
    /// `flush.messages=1` or `flush.ms=0`.
    pub sync_before_ack: bool,
}

impl Durability {
    /// The ISR size under which the high watermark stands still and the ELR fills.
    pub fn effective_min_isr(&self, replication_factor: usize) -> usize {
        self.min_isr.min(replication_factor).max(1)
    }
}

impl Default for Durability {
    fn default() -> Self {
        Self {
            min_isr: 1,
            unclean: false,
            sync_before_ack: false,
        }
    }
}
