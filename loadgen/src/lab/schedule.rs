//! The order in which cells run.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::plan::CellPlan;
use crate::results::Setup;

/// One repeat of one cell, or of several that share a fault.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Turn {
    /// Never empty.
    pub cells: Vec<usize>,
    /// Counted from 0.
    pub round: u32,
}

/// Every cell runs once before any runs again, so that a machine which drifts affects all alike.
/// Cells that have fewer repeats follow, in rounds of their own.
///
/// Within a round, cells that need the same kind of cluster stay together, in an order that the
/// seed shuffles anew. The targets of one setup run back to back, and take turns to go first.
pub(super) fn interleave(cells: &[CellPlan], share_faults: bool, seed: u64) -> Vec<Turn> {
    let mut by_repeats: BTreeMap<_, BTreeMap<_, BTreeMap<_, Vec<usize>>>> = BTreeMap::new();
    for (index, cell) in cells.iter().enumerate() {
        let mut setup: Setup = match share_faults && !cell.fault.is_none() {
            true => cell.without_durability().setup(),
            false => cell.setup(),
        };
        setup.target.clear();
        setup.extra.remove("profile");
        let groups = by_repeats.entry(Reverse(cell.repeats)).or_default();
        let rivals = groups.entry((cell.cluster_needs(), setup)).or_default();
        let sharers = rivals.entry((cell.target, &cell.profile)).or_default();
        sharers.push(index);
    }
    let mut random = fastrand::Rng::with_seed(seed);
    let mut turns = Vec::new();
    for (Reverse(repeats), groups) in by_repeats {
        let groups = groups.into_iter();
        let mut groups: Vec<(_, Vec<_>)> = groups
            .map(|((needs, _), rivals)| (needs, rivals.into_values().collect()))
            .collect();
        for round in 0..repeats {
            random.shuffle(&mut groups);
            groups.sort_by_key(|(needs, _)| *needs);
            for (_, rivals) in &mut groups {
                turns.extend(rivals.iter().cloned().map(|cells| Turn { cells, round }));
                rivals.rotate_left(1);
            }
        }
    }
    turns
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lab::Plan;

    fn cells(plan: &str) -> Vec<CellPlan> {
        plan.parse::<Plan>().unwrap().expand().unwrap().cells
    }

    #[test]
    fn rounds_hold_every_cell_once_and_targets_take_turns() {
        let cells = cells(
            "target = ['acklog', 'kafka']\nacks = [0, 1, 'all']\ndelay = [0, '1ms']\nrepeats = 2",
        );
        let turns = interleave(&cells, true, 7);
        assert_eq!(turns.len(), 24);
        for (round, first) in turns.chunks(12).zip(["acklog", "kafka"]) {
            let mut order: Vec<_> = round.iter().map(|turn| turn.cells[0]).collect();
            assert!(order.is_sorted_by_key(|&cell| cells[cell].delay));
            for pair in order.chunks(2) {
                assert_eq!(cells[pair[0]].target.name(), first);
                assert_eq!(cells[pair[0]].workload, cells[pair[1]].workload);
            }
            order.sort_unstable();
            assert_eq!(order, (0..12).collect::<Vec<_>>());
        }
    }

    #[test]
    fn settings_share_a_fault_but_loads_and_targets_do_not() {
        let cells = cells(
            "fault = 'kill-leader'\nacks = [1, 'all']\nfsync = ['never', 'always']
            rate = [100, 200]\ntarget = ['acklog', 'kafka']",
        );
        let sizes =
            |share| Vec::from_iter(interleave(&cells, share, 1).iter().map(|t| t.cells.len()));
        assert_eq!((sizes(true), sizes(false)), (vec![4; 4], vec![1; 16]));
    }
}
