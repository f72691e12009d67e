//! Each partition of a group has one owner: one in a generation, one at a time, and only the latest may commit.

use std::collections::BTreeMap;

use super::violations::Verdict;
use crate::history::History;

pub fn check(history: &History) -> Verdict {
    for (name, group) in history.durable_groups() {
        for (place, ownership) in group.ownerships.iter().enumerate() {
            let rival = group.ownerships[..place].iter().find(|other| {
                other.partition == ownership.partition
                    && ownership.time.start < ownership.time.end.min(other.time.end)
            });
            if let Some(rival) = rival {
                return Err(format!("group {name}: {ownership:?} overlaps {rival:?}"));
            }
        }
        let mut owners = BTreeMap::new();
        for assignment in &group.assignments {
            for partition in &assignment.partitions {
                if let Some(other) = owners.insert((assignment.generation, partition), assignment)
                    && other.member != assignment.member
                {
                    return Err(format!("group {name}: {assignment:?} overlaps {other:?}"));
                }
            }
        }
        for commit in group.commits.iter().filter(|c| c.acknowledged_at.is_some()) {
            let newer = group.assignments.iter().find(|assignment| {
                assignment.generation > commit.generation
                    && assignment.received_at < commit.sent_at
                    && (!group.is_incremental || assignment.partitions.contains(&commit.partition))
            });
            if let Some(newer) = newer {
                return Err(format!(
                    "group {name}: {commit:?} was taken after {newer:?}"
                ));
            }
        }
    }
    Ok(())
}
