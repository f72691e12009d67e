//! Whether a fault's steps can take a record, by the rules in `docs/learn/guarantees.md`.

use std::collections::BTreeSet;

use super::step::{Step, Verb, Victims};

/// What the settings guarantee about a record once it is acknowledged.
#[derive(Clone, Copy)]
pub(in crate::results) struct Protection {
    /// Whichever replica is elected next holds it.
    pub successor_has_it: bool,
    /// The fewest replicas that hold it.
    pub copies: u16,
    pub on_disk: bool,
    pub replication_factor: u16,
    /// With zones, leaders are spread, so every broker leads some partition.
    pub zones: u16,
}

impl Protection {
    /// However the steps are timed. A recovery restores every copy, so the count starts again.
    pub(super) fn outlasts(self, steps: &[Step]) -> bool {
        let mut between_recoveries = steps.split(|step| *step == Step::Recover);
        between_recoveries.all(|steps| self.outlasts_at_once(steps))
    }

    fn outlasts_at_once(self, steps: &[Step]) -> bool {
        let (mut fails_over, mut loses_data, mut crashed) = (false, false, BTreeSet::new());
        for step in steps {
            let Step::Do(verb, victims) = *step else {
                continue;
            };
            if (verb, victims) == (Verb::Wipe, Victims::Controllers) {
                return false;
            }
            let replicas = self.replicas(victims);
            if replicas.is_empty() || matches!(verb, Verb::Slow | Verb::Heal) {
                continue;
            }
            fails_over |= self.zones > 0 || replicas.contains(&0);
            loses_data |= verb == Verb::Wipe || (verb == Verb::PowerCut && !self.on_disk);
            // The controller cannot tell a kill from a power cut, so each counts once data is lost.
            if matches!(verb, Verb::Kill | Verb::PowerCut | Verb::Wipe) {
                crashed.extend(replicas);
            }
        }
        let a_copy_is_left = !loses_data || crashed.len() < usize::from(self.copies);
        !fails_over || (self.successor_has_it && a_copy_is_left)
    }

    /// At worst, by their place among the replicas. The leader is 0.
    fn replicas(self, victims: Victims) -> Vec<u16> {
        let all = 0..self.replication_factor;
        let zone_of = |first| (first..all.end).step_by(self.zones.max(1).into()).collect();
        match victims {
            Victims::Leader => vec![0],
            Victims::Follower => vec![1],
            Victims::SecondFollower => vec![2],
            Victims::Followers => all.skip(1).collect(),
            Victims::Others | Victims::Brokers | Victims::All => all.collect(),
            Victims::Controllers => Vec::new(),
            Victims::LeaderZone | Victims::FollowerZone if self.zones < all.end => {
                // Some zone holds several replicas, and for some partition it is this one.
                let mut replicas: Vec<_> = zone_of(0);
                replicas[0] = u16::from(victims == Victims::FollowerZone);
                replicas
            }
            Victims::LeaderZone => vec![0],
            Victims::FollowerZone => vec![1],
        }
    }
}
