//! The one path by which a partition changes: trim the ISR, work out the ELR, elect, and finish a
//! move that is ready.

use std::fmt;

use super::draft::{Draft, Severity};
use super::lookup::Ids;
use super::moves;
use crate::metadata::{
    AlterIsr, BrokerId, CommitRule, DirectoryEpochs, Durability, FeatureLevel, Handover, Image,
    MissingVolume, Partition, PartitionId, Record,
};
use crate::planted::{self, Bug};

/// What an event asks of a partition, beyond following the brokers' states.
#[derive(Clone, Copy)]
pub(super) enum Intent<'a> {
    Review,
    /// The leader's proposal. Its joiners have been checked.
    SetIsr(&'a AlterIsr),
    /// Changes only the partition epoch.
    RefuseIsr,
    LeaveIsr(BrokerId),
    Fault(BrokerId),
    Restart(BrokerId, Restart),
    /// The broker has restarted with the data directory that the partition lists as missing.
    VolumeReturned(BrokerId, Restart),
    /// A member of the ELR has shown that it lacks committed records.
    Disqualify(BrokerId),
    /// The leader is to make its ISR complete, so that any member can follow it.
    PrepareHandover,
    ElectPreferred,
    /// With the running replicas whose logs are the best, or none if the logs are not known.
    ElectUnclean(&'a [BrokerId]),
    /// The winner of a comparison of logs.
    Recover(BrokerId, Election),
    /// The replicas to move to. They have been checked.
    Reassign(&'a [BrokerId]),
}

/// What a restart did to one log.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Restart {
    /// It holds every committed record that it held before.
    Unharmed,
    /// The same, unless its disk was set back to a copy that was taken while it ran.
    Unverified,
    Crashed,
    Wiped,
    /// The broker has an empty or an older data directory in place of this one.
    WithoutVolume(DirectoryEpochs),
    Damaged,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Election {
    Isr,
    Elr,
    Preferred,
    /// A member of the ELR whose log no other replica came to be compared with.
    Unverified,
    LastKnown,
    Unclean,
}

impl Draft<'_> {
    /// Drafts the least change that carries out `intent`, if any is needed. `why` is for the log.
    pub(super) fn change(&mut self, id: PartitionId, intent: Intent, why: &dyn fmt::Display) {
        let image = &*self.image;
        let (Some(topic), Some(before)) = (image.topic(id.topic), image.partition(id)) else {
            return;
        };
        let (mut after, election) = next_state(before, intent, image, image.durability(topic));
        if image.feature_level() >= FeatureLevel::V2 {
            after.commit_rule = CommitRule::of(&topic.config);
        }
        if planted::is_on(Bug::ChangeRuleAtOnce) && after.commit_rule == CommitRule::Isr {
            after.max_incomplete = 0;
        }
        // A new epoch voids the position of a replica that leaves, deletes its log and returns.
        let has_other_replicas = after.replicas.len() != before.replicas.len()
            || after
                .replicas
                .iter()
                .any(|id| !before.replicas.contains(id));
        if after.leader != before.leader || has_other_replicas || matches!(intent, Intent::Fault(_))
        {
            after.leader_epoch.0 += 1;
        }
        let is_lossy = matches!(
            election,
            Some(Election::Unverified | Election::LastKnown | Election::Unclean)
        );
        if is_lossy && image.feature_level() >= FeatureLevel::V2 {
            after.lossy_epoch = Some(after.leader_epoch);
        }
        if after == *before && !matches!(intent, Intent::SetIsr(_) | Intent::RefuseIsr) {
            return;
        }
        after.partition_epoch.0 += 1;

        let counters = &mut self.outcome.counters;
        let (counter, how) = match election {
            None => (&mut 0, ""),
            Some(Election::Isr) => (&mut counters.isr_elections, ", elected from the ISR"),
            Some(Election::Elr) => (&mut counters.elr_elections, ", elected from the ELR"),
            Some(Election::Preferred) => (&mut counters.preferred_elections, ", the preferred one"),
            Some(Election::LastKnown) => (
                &mut counters.last_known_elections,
                ", elected with no safe replica left, so committed records may be lost",
            ),
            Some(Election::Unverified) => (
                &mut counters.last_known_elections,
                ", elected with no other log to compare, so committed records may be lost",
            ),
            Some(Election::Unclean) => (
                &mut counters.unclean_elections,
                ", elected uncleanly, so committed records may be lost",
            ),
        };
        *counter += 1;
        let is_alarming = is_lossy
            || matches!(intent, Intent::Disqualify(_))
            || after.faulty.len() > before.faulty.len();
        let severity = match is_alarming {
            true => Severity::Warning,
            false => Severity::Routine,
        };
        let replicas = match has_other_replicas {
            true => format!(
                "replicas {} (were {}), ",
                Ids(&after.replicas),
                Ids(&before.replicas)
            ),
            false => String::new(),
        };
        let note = format_args!(
            "{}-{}: {why}; {replicas}ISR {} (was {}), ELR {}, leader {} in epoch {}{how}",
            topic.name,
            id.index,
            Ids(&after.isr),
            Ids(&before.isr),
            Ids(&after.elr),
            Ids(after.leader.as_slice()),
            after.leader_epoch,
        );
        self.outcome.note(severity, note);
        if after.awaits_volume() && !before.awaits_volume() {
            let brokers: Vec<_> = after.missing.iter().map(|volume| volume.broker).collect();
            let note = format_args!(
                "{name}-{index} is offline, as broker {} has started without the data directory \
                 that holds its only complete copy. Restart the broker with that volume mounted, \
                 or give the records up with `acklog topics elect {name} --unclean`",
                Ids(&brokers),
                name = topic.name,
                index = id.index,
            );
            self.outcome.note(Severity::Warning, note);
        }
        let partition = after;
        self.push(Record::ChangePartition { id, partition });
    }

    /// Changes every partition that `select` picks.
    pub(super) fn change_all(
        &mut self,
        select: impl Fn(PartitionId, &Partition) -> bool,
        intent: Intent,
        why: &dyn fmt::Display,
    ) {
        let selected = self.image.partitions().filter(|(id, p)| select(*id, p));
        for id in selected.map(|(id, _)| id).collect::<Vec<_>>() {
            self.change(id, intent, why);
        }
    }

    /// Gives each partition back to its first replica, where that one is in sync.
    pub fn rebalance(&mut self) {
        let is_displaced = |_, p: &Partition| p.leader != p.replicas.first().copied();
        let why = "leaders are being rebalanced";
        self.change_all(is_displaced, Intent::ElectPreferred, &why);
    }
}

fn next_state(
    before: &Partition,
    intent: Intent,
    image: &Image,
    durability: Durability,
) -> (Partition, Option<Election>) {
    let mut next = before.clone();
    // The witnesses. Under Kafka's rule each is complete while the high watermark stands still.
    let mut safe = [&before.isr[..], &before.elr].concat();
    match intent {
        Intent::SetIsr(proposal) => {
            next.isr = proposal.isr.iter().map(|&(id, _)| id).collect();
            next.faulty.retain(|id| !next.isr.contains(id));
            next.final_high_watermark = proposal
                .final_high_watermark
                .or(before.final_high_watermark);
        }
        Intent::Reassign(target) => moves::begin(&mut next, target),
        // A stalled leader resigns again and again, so this delays it by one heartbeat at most.
        Intent::LeaveIsr(_)
            if before.max_incomplete > 0 && before.handover != Some(Handover::Resign) =>
        {
            next.handover = Some(Handover::Resign)
        }
        Intent::LeaveIsr(id) => remove(&mut next.isr, id),
        Intent::PrepareHandover => next.handover = Some(Handover::Resign),
        Intent::Fault(id) => insert(&mut next.faulty, id),
        Intent::Restart(id, restart) => note_restart(&mut next, &mut safe, id, restart),
        Intent::VolumeReturned(id, restart) => {
            for volume in next.missing.extract_if(.., |volume| volume.broker == id) {
                match volume.was_eligible {
                    true => insert(&mut safe, id),
                    false => insert(&mut next.crashed, id),
                }
            }
            remove(&mut next.wiped, id);
            note_restart(&mut next, &mut safe, id, restart);
        }
        Intent::Disqualify(id) => {
            remove(&mut safe, id);
            insert(&mut next.crashed, id);
        }
        _ => {}
    }
    let is_sound = |id: &BrokerId| !next.faulty.contains(id);
    next.isr.retain(|id| image.is_active(*id) && is_sound(id));
    safe.retain(|id| is_sound(id) && !next.isr.contains(id));
    next.crashed
        .retain(|id| is_sound(id) && !next.wiped.contains(id));
    next.elr = in_order(&next.replicas, |id| safe.contains(&id)).collect();
    next.last_known_leader = before.leader.or(before.last_known_leader);

    if let Intent::SetIsr(proposal) = intent
        && let Some(confirmed) = proposal.max_incomplete
    {
        forget_former_members(&mut next);
        next.max_incomplete = confirmed;
    }
    if planted::is_on(Bug::ForgetFencedWitness)
        && next.leader.is_some_and(|id| next.isr.contains(&id))
    {
        next.max_incomplete = next.max_incomplete.saturating_sub(next.elr.len());
    }

    let elected = if before.leader.is_some_and(|id| next.isr.contains(&id)) {
        hand_to_preferred(&mut next, intent)
    } else {
        (next.leader, next.handover) = (None, None);
        if next.max_incomplete > 0 && !planted::is_on(Bug::ElectWithoutComparing) {
            let is_witness = |id| next.isr.contains(&id) || next.elr.contains(&id);
            next.elr = in_order(&next.replicas, is_witness).collect();
            next.isr.clear();
        }
        successor(&next, intent, image, durability)
    };
    if let Some((leader, election)) = elected {
        next.leader = Some(leader);
        insert(&mut next.isr, leader);
        remove(&mut next.elr, leader);
        if matches!(election, Election::LastKnown | Election::Unclean) {
            (next.isr, next.max_incomplete) = (vec![leader], 0);
            forget_former_members(&mut next);
        } else if next.max_incomplete > 0 {
            // Members need not be complete, so the running witnesses can acknowledge writes at once.
            let is_running =
                |id: &mut BrokerId| image.is_active(*id) && !next.unverified.contains(id);
            next.isr.extend(next.elr.extract_if(.., is_running));
        }
    }
    // A leader that is alone has nobody to resign to and stops asking, so its rule applies again.
    (next.handover).take_if(|why| *why == Handover::Resign && next.isr.len() == 1);
    next.last_known_leader.take_if(|_| next.leader.is_some());
    let chosen = next.leader;
    moves::finish_if_ready(&mut next, durability);
    let handover = (next.leader != chosen).then_some(Election::Isr);
    let min_isr = durability.effective_min_isr(next.replication_factor());
    if next.isr.len() >= min_isr && next.max_incomplete == 0 {
        forget_former_members(&mut next);
    }
    next.unverified.retain(|id| next.elr.contains(id));
    (next.missing).retain(|volume| !next.isr.contains(&volume.broker));
    next.wiped.retain(|id| !next.isr.contains(id));
    next.crashed.retain(|id| !next.isr.contains(id));
    (next, elected.map(|(_, election)| election).or(handover))
}

/// `safe` lists the replicas that hold all that is committed.
fn note_restart(next: &mut Partition, safe: &mut Vec<BrokerId>, id: BrokerId, restart: Restart) {
    remove(&mut next.faulty, id);
    let was_eligible = safe.contains(&id);
    match restart {
        Restart::Unharmed => return,
        Restart::Unverified => return insert(&mut next.unverified, id),
        Restart::Crashed if was_eligible => insert(&mut next.crashed, id),
        Restart::Crashed => {}
        Restart::Wiped => insert(&mut next.wiped, id),
        Restart::WithoutVolume(directory) => {
            insert(&mut next.wiped, id);
            if was_eligible || next.crashed.contains(&id) {
                next.missing.push(MissingVolume {
                    broker: id,
                    directory,
                    was_eligible,
                });
            }
        }
        Restart::Damaged => insert(&mut next.faulty, id),
    }
    if !planted::is_on(Bug::KeepElrAfterCrash) {
        remove(safe, id);
    }
}

/// What is known of replicas outside the ISR holds only until the leader commits without them.
fn forget_former_members(partition: &mut Partition) {
    partition.elr.clear();
    partition.crashed.clear();
    partition.missing.clear();
    partition.final_high_watermark = None;
}

/// If members of the ISR may be incomplete, the leader must first let them catch up.
fn hand_to_preferred(partition: &mut Partition, intent: Intent) -> Option<(BrokerId, Election)> {
    let was_asked = partition
        .handover
        .take_if(|why| *why == Handover::Preferred);
    let first = *partition.replicas.first()?;
    let is_due = (was_asked.is_some() || matches!(intent, Intent::ElectPreferred))
        && partition.leader != Some(first)
        && partition.isr.contains(&first);
    if is_due && partition.max_incomplete > 0 && !planted::is_on(Bug::HandOverAtOnce) {
        partition.handover.get_or_insert(Handover::Preferred);
        return None;
    }
    partition.handover.take_if(|_| is_due);
    is_due.then_some((first, Election::Preferred))
}

pub(super) fn can_lead(partition: &Partition, id: BrokerId, image: &Image) -> bool {
    image.is_active(id) && !partition.faulty.contains(&id)
}

/// Whether the topic's setting gives up on the replicas that are away.
pub(super) fn is_unclean_election_due(
    partition: &Partition,
    image: &Image,
    durability: Durability,
) -> bool {
    let is_up = |id: &BrokerId| can_lead(partition, *id, image);
    // With the last leader back, it may well be that nothing is lost.
    let will_recover = partition.elr.is_empty()
        && (partition.last_known_leader)
            .is_some_and(|id| is_up(&id) && !partition.wiped.contains(&id));
    durability.unclean && !will_recover && !partition.elr.iter().any(is_up)
}

/// The ISR, then the ELR, then the best surviving log, and only if allowed any replica.
fn successor(
    partition: &Partition,
    intent: Intent,
    image: &Image,
    durability: Durability,
) -> Option<(BrokerId, Election)> {
    let is_candidate = |id| match intent {
        Intent::ElectUnclean(best @ [_, ..]) => best.contains(&id),
        _ => can_lead(partition, id, image),
    };
    let first = |is_wanted: &dyn Fn(BrokerId) -> bool| {
        in_order(&partition.replicas, |id| is_candidate(id) && is_wanted(id)).next()
    };
    if planted::is_on(Bug::ElectAnyReplica) {
        return Some((first(&|_| true)?, Election::Isr));
    }
    if let Some(id) = first(&|id| partition.isr.contains(&id)) {
        return Some((id, Election::Isr));
    }
    let is_alone = partition.replicas.len() == 1;
    let is_complete = partition.max_incomplete == 0;
    let is_trusted = |id| is_alone || (is_complete && !partition.unverified.contains(&id));
    if let Some(id) = first(&|id| partition.elr.contains(&id) && is_trusted(id)) {
        return Some((id, Election::Elr));
    }
    if let Intent::Recover(id, election) = intent {
        return Some((id, election));
    }
    if is_alone && partition.missing.is_empty() {
        return Some((first(&|_| true)?, Election::LastKnown));
    }
    let is_forced = matches!(intent, Intent::ElectUnclean(_));
    if let Some(id) = first(&|id| partition.elr.contains(&id)) {
        // Unless an operator insists, its log is checked first.
        let election = match is_complete {
            true => Election::Unverified,
            false => Election::Unclean,
        };
        return is_forced.then_some((id, election));
    }
    // Comparing logs takes only a moment, and may save records.
    let will_compare = image.feature_level() >= FeatureLevel::V2
        && in_order(&partition.replicas, is_candidate).count() > 1;
    if is_forced || (is_unclean_election_due(partition, image, durability) && !will_compare) {
        let has_its_log = |id| !partition.wiped.contains(&id);
        let best = first(&|id| partition.last_known_leader == Some(id) && has_its_log(id))
            .or_else(|| first(&|id| partition.crashed.contains(&id)))
            .or_else(|| first(&has_its_log))
            .or_else(|| first(&|_| true));
        return Some((best?, Election::Unclean));
    }
    None
}

fn in_order(
    replicas: &[BrokerId],
    is_wanted: impl Fn(BrokerId) -> bool,
) -> impl Iterator<Item = BrokerId> {
    replicas.iter().copied().filter(move |&id| is_wanted(id))
}

fn insert(set: &mut Vec<BrokerId>, id: BrokerId) {
    if !set.contains(&id) {
        set.push(id);
    }
}

fn remove(set: &mut Vec<BrokerId>, id: BrokerId) {
    set.retain(|&member| member != id);
}
