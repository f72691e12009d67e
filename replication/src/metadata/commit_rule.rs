//! When a record is committed. Leaders, elections and the simulator's checkers all go by this.
//!
//! A partition's *witnesses* are its ISR and its ELR. The one invariant is that at most
//! [`Partition::max_incomplete`] of them lack any committed record. So a leader commits what all
//! but that many hold, and an election must see the logs of one more than that many.
//!
//! Under Kafka's rule the number is zero. Only the leader changes it, since only the leader knows
//! the followers' positions. The controller may drop a witness at any time, which keeps the invariant.

use super::{CommitRule, Config, Partition};
use crate::planted::{self, Bug};

impl CommitRule {
    pub const SETTING: &str = "commit.rule";

    /// The rule that a topic with these overrides asks for.
    pub fn of(config: &Config) -> Self {
        match config.get(Self::SETTING) {
            Some(value) if value.trim().eq_ignore_ascii_case("min-isr") => Self::MinIsr,
            _ => Self::Isr,
        }
    }
}

impl Partition {
    /// How many replicas the invariant speaks of. One whose volume is missing may return to them.
    pub(crate) fn witnesses(&self) -> usize {
        let missing = self.missing.iter().filter(|volume| volume.was_eligible);
        self.isr.len() + self.elr.len() + missing.count()
    }

    /// How many of an ISR of this size the leader should let fall behind the high watermark.
    pub(crate) fn wanted_max_incomplete(&self, isr_size: usize, min_isr: usize) -> usize {
        // A minimum of 1 is refused, but a broker's own default or a move can still bring it about.
        match (self.commit_rule, self.handover) {
            (CommitRule::MinIsr, None)
                if min_isr > 1 || planted::is_on(Bug::CommitAloneAtMinIsr1) =>
            {
                isr_size.saturating_sub(min_isr)
            }
            _ => 0,
        }
    }
}
