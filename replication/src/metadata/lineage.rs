//! Tells metadata that continues a history from metadata that has branched off it.
//!
//! Revisions cannot: voters that were restored from a backup soon count past the revision that was
//! lost. So each controller begins its term with a random id, and the image lists the latest ones.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::Revision;

/// A node that was away for more changes of controller than this must take the metadata on trust.
const MAX_REMEMBERED_TERMS: usize = 1_024;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Lineage {
    /// How often an operator has rebuilt the metadata. A rebuilt image continues every earlier one.
    recoveries: u32,
    /// Oldest first, each with the revision at which it began.
    terms: VecDeque<(Revision, ControllerTerm)>,
}

/// One voter's time as the active controller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ControllerTerm {
    pub raft_term: u64,
    /// Random, since restored voters use Raft's terms a second time.
    pub id: u64,
}

/// Names one image among all that a cluster has had, on any branch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Position {
    pub recoveries: u32,
    pub revision: Revision,
    /// `None` at feature level 1.
    pub term: Option<ControllerTerm>,
}

impl Lineage {
    pub fn begin_term(&mut self, term: ControllerTerm, revision: Revision) {
        if self.terms.len() == MAX_REMEMBERED_TERMS {
            self.terms.pop_front();
        }
        self.terms.push_back((revision, term));
    }

    pub fn begin_recovery(&mut self) {
        self.recoveries += 1;
        self.terms.clear();
    }

    pub fn position(&self, revision: Revision) -> Position {
        let begun = self.terms.partition_point(|&(first, _)| first <= revision);
        Position {
            recoveries: self.recoveries,
            revision,
            term: begun.checked_sub(1).map(|index| self.terms[index].1),
        }
    }

    /// Whether the history that has reached `latest` went through `earlier`.
    pub fn includes(&self, earlier: Position, latest: Revision) -> bool {
        if self.recoveries != earlier.recoveries {
            return self.recoveries > earlier.recoveries;
        }
        let own = self.position(earlier.revision);
        let is_forgotten = own.term.is_none() && self.terms.len() == MAX_REMEMBERED_TERMS;
        earlier.revision <= latest && (own == earlier || is_forgotten)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn begin(lineage: &mut Lineage, id: u64, revision: u64) {
        lineage.begin_term(ControllerTerm { raft_term: 2, id }, Revision(revision));
    }

    #[test]
    fn a_branch_does_not_continue_the_lost_history_however_far_it_gets() {
        let mut lost = Lineage::default();
        begin(&mut lost, 1, 2);
        let mut restored = lost.clone();
        begin(&mut restored, 2, 6);
        let includes =
            |lineage: &Lineage, seen| lineage.includes(lost.position(Revision(seen)), Revision(99));
        assert!(includes(&restored, 5));
        assert!(!includes(&restored, 6));
        restored.begin_recovery();
        assert!(includes(&restored, 500));
    }
}
