//! Elections that are made by comparing logs, since no replica can be trusted unseen.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use acklog_engine::{LeaderEpoch, Offset};

use super::draft::{Draft, Severity};
use super::election::{Election, Intent, can_lead, is_unclean_election_due};
use super::lookup::Ids;
use crate::metadata::{
    BrokerEpoch, BrokerId, Durability, Image, LogReport, LogState, Partition, PartitionId,
};
use crate::planted::{self, Bug};

/// How long a replica that could lead waits for absent ones, which may hold more.
pub(super) const RECOVERY_WAIT: Duration = Duration::from_secs(2);

/// The logs reported so far. A new controller starts with none, and the brokers report again.
pub(in crate::controller) struct Recoveries {
    partitions: BTreeMap<PartitionId, Recovery>,
    /// `unclean.recovery.timeout.ms`.
    timeout: Duration,
}

struct Recovery {
    leader_epoch: LeaderEpoch,
    logs: BTreeMap<BrokerId, (BrokerEpoch, LogReport)>,
    waiting_since: Option<Instant>,
    has_warned: bool,
}

type Candidate<'a> = (BrokerId, &'a LogReport);

/// What the reports so far allow.
enum Decision {
    Wait,
    Elect(BrokerId, Election),
    /// Elect once every replica has reported, or after `RECOVERY_WAIT`.
    ElectSoon(BrokerId, Election),
    /// Elect one of these once every running replica has reported, or after `RECOVERY_WAIT`.
    ElectUnclean(Vec<BrokerId>),
    /// These eligible replicas may hold committed records that the candidate has lost.
    ElectAfterTimeout(BrokerId, Vec<BrokerId>),
    /// This member of the ELR lacks committed records, or nothing can show any more that it does not.
    Disqualify(BrokerId),
}

impl Recoveries {
    pub fn new(timeout: Duration) -> Self {
        Self {
            partitions: BTreeMap::new(),
            timeout,
        }
    }

    pub fn note(&mut self, image: &Image, sender: BrokerId, epoch: LeaderEpoch, log: LogReport) {
        let (Some(partition), Some(broker)) =
            (image.partition(log.partition), image.broker(sender))
        else {
            return;
        };
        if partition.leader_epoch != epoch || !partition.replicas.contains(&sender) {
            return;
        }
        let fresh = || Recovery {
            leader_epoch: epoch,
            logs: BTreeMap::new(),
            waiting_since: None,
            has_warned: false,
        };
        let recovery = self.partitions.entry(log.partition).or_insert_with(fresh);
        if recovery.leader_epoch != epoch {
            *recovery = fresh();
        }
        recovery.logs.insert(sender, (broker.epoch, log));
    }

    /// The running replicas whose logs are the best. It is empty until all of them have reported.
    pub(super) fn best_logs(&self, id: PartitionId, image: &Image) -> Vec<BrokerId> {
        let (Some(recovery), Some(partition)) = (self.partitions.get(&id), image.partition(id))
        else {
            return Vec::new();
        };
        let reports = recovery.reports(partition, image);
        match unreported(partition, &reports, image).count() == 0 {
            true => equal_best(partition, &reports),
            false => Vec::new(),
        }
    }

    pub fn elect(&mut self, draft: &mut Draft, now: Instant) {
        self.partitions.retain(|&id, recovery| {
            let partition = draft.image().partition(id);
            let is_open = partition.is_some_and(|partition| {
                partition.leader.is_none() && partition.leader_epoch == recovery.leader_epoch
            });
            if is_open {
                recovery.advance(id, draft, self.timeout, now);
            }
            is_open
        });
    }
}

impl Recovery {
    /// Those of this leader epoch, from the processes that are active now.
    fn reports(&self, partition: &Partition, image: &Image) -> Vec<Candidate<'_>> {
        let report_of = |&id: &BrokerId| {
            let (epoch, log) = self.logs.get(&id)?;
            let is_current =
                self.leader_epoch == partition.leader_epoch && image.broker(id)?.epoch == *epoch;
            (is_current && image.is_active(id)).then_some((id, log))
        };
        partition.replicas.iter().filter_map(report_of).collect()
    }

    fn advance(&mut self, id: PartitionId, draft: &mut Draft, timeout: Duration, now: Instant) {
        let image = draft.image();
        let (Some(topic), Some(partition)) = (image.topic(id.topic), image.partition(id)) else {
            return;
        };
        let reports = self.reports(partition, image);
        let is_complete = partition.replicas.iter().all(|id| {
            partition.faulty.contains(id) || reports.iter().any(|(other, _)| other == id)
        });
        let durability = image.durability(topic);
        let has_heard_all = unreported(partition, &reports, image).count() == 0;
        let decision = if is_unclean_election_due(partition, image, durability) {
            choose_unclean(partition, &reports, image)
        } else if partition.has_no_safe_replica() {
            let winner = choose_survivor(partition, &reports, is_complete);
            winner.map_or(Decision::Wait, |id| {
                Decision::ElectSoon(id, Election::LastKnown)
            })
        } else {
            choose_eligible(partition, &reports, durability)
        };
        // A topic that allows unclean elections prefers a leader now to records that may be absent.
        let timeout = match durability.unclean {
            true => timeout.min(RECOVERY_WAIT),
            false => timeout,
        };
        let compared = reports.len();
        let waited = now - *self.waiting_since.get_or_insert(now);
        let (winner, election) = match decision {
            Decision::Wait => return self.waiting_since = None,
            Decision::Disqualify(member) => {
                let why =
                    format_args!("broker {member} cannot show that it has all that is committed");
                return draft.change(id, Intent::Disqualify(member), &why);
            }
            Decision::ElectUnclean(_) if !has_heard_all && waited < RECOVERY_WAIT => return,
            Decision::ElectUnclean(best) => {
                let why = format_args!("broker {} has the best of {compared} logs", Ids(&best));
                return draft.change(id, Intent::ElectUnclean(&best), &why);
            }
            Decision::ElectSoon(..) if !is_complete && waited < RECOVERY_WAIT => return,
            Decision::Elect(winner, election) | Decision::ElectSoon(winner, election) => {
                (winner, election)
            }
            Decision::ElectAfterTimeout(winner, _) if waited >= timeout => {
                (winner, Election::Unverified)
            }
            Decision::ElectAfterTimeout(winner, absent) => {
                if waited >= RECOVERY_WAIT && !std::mem::replace(&mut self.has_warned, true) {
                    let note = format!(
                        "{}-{}: broker {winner} stopped uncleanly, so it leads only once its log \
                         has been compared with that of broker {}, or after {timeout:?} \
                         (unclean.recovery.timeout.ms)",
                        topic.name,
                        id.index,
                        Ids(&absent)
                    );
                    (draft.outcome).note(Severity::Warning, format_args!("{note}"));
                }
                return;
            }
        };
        let why = format_args!("broker {winner} has the best of {compared} logs");
        draft.change(id, Intent::Recover(winner, election), &why);
    }
}

/// Decides among members of the ELR that may be incomplete, because the commit rule let them fall
/// behind or because their disks may have been set back while they were down.
fn choose_eligible(
    partition: &Partition,
    reports: &[Candidate],
    durability: Durability,
) -> Decision {
    let eligible = || usable(partition, reports).filter(|(id, _)| partition.elr.contains(id));
    let trusted = || eligible().filter(|(id, _)| !partition.unverified.contains(id));
    let Some((anchor_id, anchor)) = best(eligible()) else {
        return Decision::Wait;
    };
    if planted::is_on(Bug::TrustAfterUncleanStop) {
        return Decision::Elect(anchor_id, Election::Elr);
    }
    // The last leader had every commit. So had one of any `max_incomplete + 1` witnesses.
    let last_leader = trusted().find(|&(id, _)| Some(id) == partition.last_known_leader);
    let has_quorum = trusted().count() > partition.max_incomplete;
    if let Some((id, _)) = best(trusted()).filter(|_| has_quorum).or(last_leader) {
        return Decision::Elect(id, Election::Elr);
    }
    let too_few = match eligible().count() == partition.elr.len() {
        true => Decision::Disqualify(anchor_id),
        false if durability.unclean => Decision::ElectSoon(anchor_id, Election::Unclean),
        false => Decision::Wait,
    };
    if let Some(committed) = partition.final_high_watermark {
        let short = eligible().find(|(_, log)| !log.reaches(committed));
        let complete = best(eligible().filter(|(_, log)| log.reaches(committed)));
        return match (short, complete) {
            (Some((id, _)), _) if partition.max_incomplete == 0 => Decision::Disqualify(id),
            (_, Some((id, _))) => Decision::Elect(id, Election::Elr),
            (_, None) => too_few,
        };
    }
    if eligible().count() <= partition.max_incomplete {
        return too_few;
    }
    // The winner enters the ISR, so what the anchor has on disk must be on its disk too.
    let fuller = usable(partition, reports)
        .filter(|(_, log)| log.extends(anchor) && log.synced_offset >= anchor.end_offset);
    let winner = best(fuller).map_or(anchor_id, |(id, _)| id);
    let witnesses = partition.elr.iter().chain(&partition.crashed).copied();
    let (heard, absent): (Vec<_>, Vec<_>) =
        witnesses.partition(|id| usable(partition, reports).any(|(other, _)| other == *id));
    // Fewer than `min_isr` replicas may lose data, so one of that many complete logs is whole.
    if heard.len() >= partition.max_incomplete + durability.min_isr.max(2) {
        Decision::Elect(winner, Election::Elr)
    } else if absent.is_empty() {
        Decision::ElectSoon(winner, Election::Elr)
    } else {
        Decision::ElectAfterTimeout(winner, absent)
    }
}

/// The last leader, or a replica that holds its log and more. `None` to go on waiting.
fn choose_survivor(
    partition: &Partition,
    reports: &[Candidate],
    is_complete: bool,
) -> Option<BrokerId> {
    let usable = || usable(partition, reports);
    let last_leader = partition.last_known_leader?;
    let is_faulty = partition.faulty.contains(&last_leader);
    let (anchor_id, anchor) = if !is_faulty && !partition.wiped.contains(&last_leader) {
        usable().find(|&(id, _)| id == last_leader)?
    } else if !partition.crashed.is_empty() {
        // These were witnesses, and have lost no more than an unsynced tail.
        let crashed = || usable().filter(|(id, _)| partition.crashed.contains(id));
        let has_all = crashed().count() == partition.crashed.len() && partition.missing.is_empty();
        best(crashed()).filter(|_| has_all || crashed().count() > partition.max_incomplete)?
    } else if is_faulty {
        // It had the only copy of some committed records, so only a full copy may take over.
        let (_, lone) = reports.iter().find(|&&(id, _)| id == last_leader)?;
        best(usable().filter(|(_, log)| !lone.epochs.is_empty() && log.holds(lone)))?
    } else if !partition.missing.is_empty() {
        return None;
    } else {
        // A wiped replica wins only when it is certain that nobody has more.
        let is_certain = is_complete && partition.faulty.is_empty();
        best(usable().filter(|(id, _)| is_certain || !partition.wiped.contains(id)))?
    };
    let fuller = usable().filter(|(_, log)| log.extends(anchor));
    Some(best(fuller).map_or(anchor_id, |(id, _)| id))
}

/// A wiped replica does not win by answering sooner than one that has its log.
fn choose_unclean(partition: &Partition, reports: &[Candidate], image: &Image) -> Decision {
    let has_its_log = |id: &BrokerId| !partition.wiped.contains(id);
    let best = equal_best(partition, reports);
    let is_premature = !best.iter().any(has_its_log)
        && unreported(partition, reports, image).any(|id| has_its_log(&id));
    match best.is_empty() || is_premature {
        true => Decision::Wait,
        false => Decision::ElectUnclean(best),
    }
}

fn usable<'a>(
    partition: &Partition,
    reports: &[Candidate<'a>],
) -> impl DoubleEndedIterator<Item = Candidate<'a>> {
    let reports = reports.iter().copied();
    reports.filter(|(id, log)| !partition.faulty.contains(id) && log.state != LogState::Damaged)
}

/// The replicas that could lead, and have yet to show their logs.
fn unreported(
    partition: &Partition,
    reports: &[Candidate],
    image: &Image,
) -> impl Iterator<Item = BrokerId> {
    let replicas = partition.replicas.iter().copied();
    replicas.filter(move |&id| {
        can_lead(partition, id, image) && reports.iter().all(|&(other, _)| other != id)
    })
}

/// The latest epoch wins, and then the longest log.
fn rank(log: &LogReport) -> (Option<LeaderEpoch>, Offset) {
    (log.last_epoch(), log.end_offset)
}

/// Of equal logs, the first in order of preference.
fn best<'a>(candidates: impl DoubleEndedIterator<Item = Candidate<'a>>) -> Option<Candidate<'a>> {
    candidates.rev().max_by_key(|(_, log)| rank(log))
}

fn equal_best(partition: &Partition, reports: &[Candidate]) -> Vec<BrokerId> {
    let top = best(usable(partition, reports)).map(|(_, log)| rank(log));
    let equal = usable(partition, reports).filter(|(_, log)| Some(rank(log)) == top);
    equal.map(|(id, _)| id).collect()
}
