//! How far a set of replicas lets the high watermark go.

use acklog_engine::Offset;

use super::follower_state::FollowerState;
use crate::metadata::{BrokerId, Partition};
use crate::planted::{self, Bug};

/// The replicas that an election could choose from, in the metadata or in a proposal for it.
pub(super) struct Quorum {
    /// Those whose positions count, the leader among them.
    pub members: Vec<BrokerId>,
    /// These, and the former members that elections still count on.
    pub witnesses: usize,
    /// How many witnesses may lack a committed record.
    pub max_incomplete: usize,
}

/// What the leader knows of each log.
#[derive(Clone, Copy)]
pub(super) struct Positions<'a> {
    pub own: Offset,
    pub followers: &'a [FollowerState],
    /// The leader's log end at its election.
    pub epoch_start: Offset,
}

impl Quorum {
    /// The quorum that `isr` is once the controller has forgotten the former members.
    pub fn confirmed(isr: Vec<BrokerId>, max_incomplete: usize) -> Self {
        Self {
            witnesses: isr.len(),
            members: isr,
            max_incomplete,
        }
    }

    /// The quorum that `isr` is if those that leave stay on as witnesses.
    pub fn unconfirmed(isr: Vec<BrokerId>, state: &Partition) -> Self {
        let is_new = |id: &&BrokerId| !state.isr.contains(id) && !state.elr.contains(id);
        Self {
            witnesses: state.witnesses() + isr.iter().filter(is_new).count(),
            members: isr,
            max_incomplete: state.max_incomplete,
        }
    }

    pub fn committed(&self, positions: Positions, min_isr: usize) -> Option<Offset> {
        positions.committed(&self.members, self.witnesses, self.max_incomplete, min_isr)
    }

    /// Whether all but `max_incomplete` of the witnesses are known to hold the log up to `end`.
    pub fn holds(&self, positions: Positions, end: Offset) -> bool {
        let copies = self.witnesses - self.max_incomplete;
        positions.held_by(copies, &self.members) >= Some(end)
    }
}

impl Positions<'_> {
    /// What the quorum in the metadata has committed.
    pub fn committed_in(self, state: &Partition, min_isr: usize) -> Option<Offset> {
        self.committed(&state.isr, state.witnesses(), state.max_incomplete, min_isr)
    }

    fn committed(
        self,
        members: &[BrokerId],
        witnesses: usize,
        max_incomplete: usize,
        min_isr: usize,
    ) -> Option<Offset> {
        let copies = witnesses.saturating_sub(max_incomplete).max(min_isr);
        // An election prefers the log whose last record has the latest epoch. Unless enough logs end
        // in ours, it could prefer one that an earlier leader wrote past them (Raft's figure 8).
        let is_safe = |&end: &Offset| {
            end > self.epoch_start || planted::is_on(Bug::CommitEarlierEpochsByQuorum)
        };
        let by_enough = self.held_by(copies, members).filter(is_safe);
        by_enough.or_else(|| self.held_by(witnesses, members))
    }

    /// The end of what the leader and other `members` hold in this many copies.
    fn held_by(self, copies: usize, members: &[BrokerId]) -> Option<Offset> {
        if copies <= 1 {
            return Some(self.own);
        }
        let followers = self.followers.iter();
        let ends = followers.filter(|remote| members.contains(&remote.follower));
        let ends = ends.filter_map(|remote| remote.stored);
        // A partition has few replicas, and this runs for every write, so nothing is sorted.
        let has_enough = |&end: &Offset| ends.clone().filter(|&it| it >= end).count() + 1 >= copies;
        Some(ends.clone().filter(has_enough).max()?.min(self.own))
    }
}
