//! What a voter tells its process about itself.

use crate::metadata::{ClusterId, FeatureLevel, Revision};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct VoterStats {
    /// `None` until the cluster has formed.
    pub cluster_id: Option<ClusterId>,
    pub is_active: bool,
    pub term: u64,
    pub revision: Revision,
    pub feature_level: FeatureLevel,
    /// Below the configured number while a voter that lost its disk is being replaced.
    pub voting_members: usize,
    /// Whether this voter is one of them, as far as it knows.
    pub is_voting: bool,
    pub counters: Counters,
}

/// What this process has committed while it was the active controller.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    pub isr_elections: u64,
    pub elr_elections: u64,
    pub preferred_elections: u64,
    /// Possibly lossy: made by comparing logs, with the ISR and the ELR empty.
    pub last_known_elections: u64,
    /// Possibly lossy: allowed by the topic, or asked for by an operator.
    pub unclean_elections: u64,
    pub fenced_as_dead: u64,
    pub fenced_as_silent: u64,
}

impl Counters {
    /// Elections that may have cost committed records.
    #[cfg(test)]
    pub(crate) fn lossy_elections(&self) -> u64 {
        self.last_known_elections + self.unclean_elections
    }

    pub(super) fn add(&mut self, more: &Self) {
        self.isr_elections += more.isr_elections;
        self.elr_elections += more.elr_elections;
        self.preferred_elections += more.preferred_elections;
        self.last_known_elections += more.last_known_elections;
        self.unclean_elections += more.unclean_elections;
        self.fenced_as_dead += more.fenced_as_dead;
        self.fenced_as_silent += more.fenced_as_silent;
    }
}
