//! Moving a partition's replicas to other brokers.
//!
//! A move first widens the partition to the old and the new replicas together. The new ones catch
//! up and join the ISR like any follower, and the change that admits the last of them also drops
//! the old ones.

use crate::metadata::{BrokerId, Durability, Handover, Partition, Reassignment};
use crate::planted::{self, Bug};

/// Starts a move, or gives the one under way a new target.
pub(super) fn begin(partition: &mut Partition, target: &[BrokerId]) {
    let earlier = partition.reassignment.take();
    let original = earlier.map_or_else(|| partition.replicas.clone(), |moving| moving.original);
    // Of an earlier target's replicas, those that nothing depends on need not go on copying.
    let leaving = partition.replicas.iter().copied().filter(|id| {
        !target.contains(id) && (original.contains(id) || is_counted_on(partition, *id))
    });
    let replicas: Vec<BrokerId> = target.iter().copied().chain(leaving).collect();
    let newcomers = target.iter().filter(|id| !partition.replicas.contains(id));
    partition.wiped.extend(newcomers);
    set_replicas(partition, replicas);
    let target = target.to_vec();
    partition.reassignment = Some(Box::new(Reassignment { original, target }));
}

/// Ends the move if it is safe to. A leader that is dropped hands over within the ISR.
pub(super) fn finish_if_ready(partition: &mut Partition, durability: Durability) {
    partition.handover.take_if(|why| *why == Handover::Move);
    let Some(moving) = partition.reassignment.as_deref() else {
        return;
    };
    if !is_ready(partition, moving, durability) {
        return;
    }
    let target = moving.target.clone();
    // Those that leave may have the only copies of what the others in the ISR still lack.
    let is_dropped = |&id: &BrokerId| !target.contains(&id) && is_counted_on(partition, id);
    if partition.max_incomplete > 0 && partition.replicas.iter().any(is_dropped) {
        partition.handover.get_or_insert(Handover::Move);
        return;
    }
    if partition.leader.is_some_and(|id| !target.contains(&id)) {
        partition.leader = target.iter().copied().find(|id| partition.isr.contains(id));
        partition.handover = None;
    }
    partition.reassignment = None;
    set_replicas(partition, target);
}

fn is_ready(partition: &Partition, moving: &Reassignment, durability: Durability) -> bool {
    let Reassignment { original, target } = moving;
    let is_new = |id: &BrokerId| !original.contains(id);
    if target.len() == original.len() && !target.iter().any(is_new) {
        return can_spare_others(partition, target, durability);
    }
    // With fewer replicas than before, an absent one is not made up for by a newcomer.
    let is_shrinking = target.len() < original.len();
    let mut needed = target.iter().filter(|id| is_shrinking || is_new(id));
    needed.all(|id| partition.isr.contains(id)) && has_min_isr(partition, target, durability)
        || planted::is_on(Bug::FinishMoveEarly)
}

/// Whether going back to `kept` leaves the minimum in sync, or at least makes nothing worse.
pub(super) fn can_spare_others(
    partition: &Partition,
    kept: &[BrokerId],
    durability: Durability,
) -> bool {
    let mut others = partition.replicas.iter().filter(|id| !kept.contains(id));
    has_min_isr(partition, kept, durability) || !others.any(|&id| is_counted_on(partition, id))
}

fn has_min_isr(partition: &Partition, kept: &[BrokerId], durability: Durability) -> bool {
    let in_sync = kept.iter().filter(|id| partition.isr.contains(id));
    in_sync.count() >= durability.effective_min_isr(kept.len())
}

/// Whether an election might need this replica's log.
fn is_counted_on(partition: &Partition, id: BrokerId) -> bool {
    let lists = [&partition.isr, &partition.elr, &partition.crashed];
    lists.iter().any(|list| list.contains(&id))
        || partition.last_known_leader == Some(id)
        || partition.missing.iter().any(|volume| volume.broker == id)
}

fn set_replicas(partition: &mut Partition, replicas: Vec<BrokerId>) {
    for list in [
        &mut partition.isr,
        &mut partition.elr,
        &mut partition.faulty,
        &mut partition.wiped,
        &mut partition.crashed,
        &mut partition.unverified,
    ] {
        list.retain(|id| replicas.contains(id));
    }
    (partition.missing).retain(|volume| replicas.contains(&volume.broker));
    partition.replicas = replicas;
}
