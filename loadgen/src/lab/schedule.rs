//! The order in which cells run.

use std::collections::BTreeMap;

use super::CellPlan;
use super::clusters::Kind;
use crate::results::Setup;

/// One repeat of one cell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Step {
    pub cell: usize,
    /// Counted from 0.
    pub round: u32,
}

/// Every cell runs once before any runs again, so that a machine which drifts affects all alike.
///
/// Within a round, cells that need the same kind of cluster stay together, in an order that the
/// seed shuffles anew. The targets of one setup run back to back, and take turns to go first.
pub(super) fn interleave(cells: &[CellPlan], repeats: u32, seed: u64) -> Vec<Step> {
    let mut groups: BTreeMap<(Kind, Setup), Vec<usize>> = BTreeMap::new();
    for (index, cell) in cells.iter().enumerate() {
        let mut setup = Setup {
            target: String::new(),
            ..cell.setup()
        };
        setup.extra.remove("profile");
        groups
            .entry((Kind::of(cell), setup))
            .or_default()
            .push(index);
    }
    let mut groups: Vec<_> = groups
        .into_iter()
        .map(|((kind, _), rivals)| (kind, rivals))
        .collect();
    let mut random = fastrand::Rng::with_seed(seed);
    let mut steps = Vec::new();
    for round in 0..repeats {
        random.shuffle(&mut groups);
        groups.sort_by_key(|(kind, _)| *kind);
        for (_, rivals) in &mut groups {
            steps.extend(rivals.iter().map(|&cell| Step { cell, round }));
            rivals.rotate_left(1);
        }
    }
    steps
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lab::Plan;

    #[test]
    fn rounds_hold_every_cell_once_and_targets_take_turns() {
        let plan: Plan = "target = ['acklog', 'kafka']\nacks = [0, 1, 'all']\ndelay = [0, '1ms']"
            .parse()
            .unwrap();
        let cells = plan.expand().unwrap().cells;
        let steps = interleave(&cells, 2, 7);
        assert_eq!(steps.len(), 24);
        for (round, first) in steps.chunks(12).zip(["acklog", "kafka"]) {
            let mut order: Vec<_> = round.iter().map(|step| step.cell).collect();
            assert!(order.is_sorted_by_key(|&cell| cells[cell].delay));
            for pair in order.chunks(2) {
                assert_eq!(cells[pair[0]].target.name(), first);
                assert_eq!(cells[pair[0]].workload, cells[pair[1]].workload);
            }
            order.sort_unstable();
            assert_eq!(order, (0..12).collect::<Vec<_>>());
        }
    }
}
