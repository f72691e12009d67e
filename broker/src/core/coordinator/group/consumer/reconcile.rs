//! From subscriptions to targets, and from a member's target to what it may read now.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use acklog_replication::planted::{self, Bug};

use super::assignors::Subscriber;
use super::group::{ConsumerGroup, Environment, Member};
use crate::core::coordinator::group::records::{
    Assignment, CurrentAssignment, MemberMetadata, MemberState,
};

/// A group with more members and partitions than this pauses between two assignments, so that
/// many members can join without each of them paying for the whole group.
const LARGE_GROUP: usize = 256;
/// For each member and partition. Many times what assigning it takes.
const ASSIGNMENT_PAUSE: Duration = Duration::from_micros(50);

impl ConsumerGroup {
    /// Adds the member or updates it. One that restarts under an instance id takes over from the
    /// holder of that id, which costs the others nothing.
    pub(super) fn admit(&mut self, id: &str, metadata: MemberMetadata, env: Environment<'_>) {
        let known = self
            .members
            .get(id)
            .map(|member| &member.metadata.instance_id);
        if known != Some(&metadata.instance_id) {
            self.expel(id, env.now);
            let holder =
                (metadata.instance_id.as_ref()).and_then(|instance| self.by_instance.get(instance));
            let mut member = holder
                .cloned()
                .and_then(|holder| self.remove(&holder))
                .unwrap_or_else(|| {
                    self.raise_epoch();
                    Member::new(
                        metadata.clone(),
                        CurrentAssignment::default(),
                        Assignment::new(),
                    )
                });
            let assigned = member.current.assigned;
            member.current = CurrentAssignment {
                assigned,
                ..CurrentAssignment::default()
            };
            self.add(id, member, env);
        }
        self.set_metadata(id, metadata);
    }

    /// Computes new targets if members, subscriptions or topics have changed.
    pub(super) fn refresh_targets(&mut self, env: Environment<'_>) {
        let hash = self
            .subscriptions
            .resolve(env.image, env.topics_fingerprint);
        if std::mem::replace(&mut self.head.metadata_hash, hash) != hash {
            self.raise_epoch();
        }
        if self.head.epoch == self.assignment_epoch || self.next_assignment > Some(env.now.instant)
        {
            return;
        }
        let targets = self.compute_targets(env);
        let size: usize = targets.iter().map(|(_, target)| 1 + target.len()).sum();
        self.next_assignment =
            (size > LARGE_GROUP).then(|| env.now.instant + ASSIGNMENT_PAUSE * size as u32);
        for (id, target) in targets {
            self.set_target(&id, target);
        }
        self.set_assignment_epoch(self.head.epoch);
    }

    /// Takes the member's next step, given what it says that it owns. Says whether its assignment
    /// changed.
    pub(super) fn reconcile(&mut self, id: &str, owned: Option<&Assignment>, now: Instant) -> bool {
        let Member {
            current, target, ..
        } = &self.members[id];
        let may_own = |partitions: &Assignment| {
            !partitions.is_empty() && owned.is_none_or(|owned| !owned.is_disjoint(partitions))
        };
        let is_there =
            current.state == MemberState::Stable && current.epoch == self.assignment_epoch;
        if is_there || may_own(&current.revoking) {
            return false;
        }
        let (mut assigned, revoking): (Assignment, Assignment) =
            current.assigned.iter().partition(|it| target.contains(it));
        let next = if may_own(&revoking) {
            CurrentAssignment {
                state: MemberState::UnrevokedPartitions,
                assigned,
                revoking,
                ..*current
            }
        } else {
            assigned.extend(target.iter().filter(|it| {
                !self.owned.contains(it)
                    || planted::is_on(Bug::AssignBeforeRevocation)
                    || current.revoking.contains(it)
            }));
            let is_new_epoch = current.epoch != self.assignment_epoch;
            CurrentAssignment {
                epoch: self.assignment_epoch,
                previous_epoch: if is_new_epoch {
                    current.epoch
                } else {
                    current.previous_epoch
                },
                state: match assigned.len() == target.len() {
                    true => MemberState::Stable,
                    false => MemberState::UnreleasedPartitions,
                },
                assigned,
                revoking: Assignment::new(),
            }
        };
        let has_changed = next.assigned != current.assigned;
        self.set_current(id, next, now);
        has_changed
    }

    fn compute_targets(&self, env: Environment<'_>) -> Vec<(String, Assignment)> {
        // Static members keep their order through restarts, and so their ranges.
        let mut members = Vec::from_iter(&self.members);
        members.sort_by_key(|&(id, member)| member.metadata.instance_id.as_ref().unwrap_or(id));
        let (mut places, mut subscriptions) = (BTreeMap::new(), Vec::new());
        let subscribers = members.iter().map(
            |(
                _,
                Member {
                    metadata, target, ..
                },
            )| {
                let place = places
                    .entry((&metadata.topics, &metadata.regex))
                    .or_insert_with(|| {
                        subscriptions.push(self.subscriptions.of(metadata, env.image));
                        subscriptions.len() - 1
                    });
                Subscriber {
                    subscription: *place,
                    target,
                }
            },
        );
        let subscribers: Vec<_> = subscribers.collect();
        let targets = self.assignor().assign(&subscriptions, &subscribers);
        members
            .into_iter()
            .map(|(id, _)| id.clone())
            .zip(targets)
            .collect()
    }
}
