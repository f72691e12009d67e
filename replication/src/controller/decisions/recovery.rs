//! Elections for partitions whose ISR and ELR are both empty, made by comparing logs.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use acklog_engine::LeaderEpoch;

use super::Draft;
use super::election::Intent;
use crate::metadata::{BrokerEpoch, BrokerId, Image, LogReport, LogState, Partition, PartitionId};

/// How long a replica that could lead waits for absent ones, which may hold more.
pub(super) const RECOVERY_WAIT: Duration = Duration::from_secs(2);

/// The logs reported so far. A new controller starts with none, and the brokers report again.
#[derive(Default)]
pub(in crate::controller) struct Recoveries(BTreeMap<PartitionId, Recovery>);

struct Recovery {
    leader_epoch: LeaderEpoch,
    logs: BTreeMap<BrokerId, (BrokerEpoch, LogReport)>,
    waiting_since: Option<Instant>,
}

type Candidate<'a> = (BrokerId, &'a LogReport);

impl Recoveries {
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
        };
        let recovery = self.0.entry(log.partition).or_insert_with(fresh);
        if recovery.leader_epoch != epoch {
            *recovery = fresh();
        }
        recovery.logs.insert(sender, (broker.epoch, log));
    }

    pub fn elect(&mut self, draft: &mut Draft, now: Instant) {
        self.0.retain(|&id, recovery| {
            let image = draft.image();
            let partition = image.partition(id).filter(|partition| {
                partition.has_no_safe_replica() && partition.leader_epoch == recovery.leader_epoch
            });
            let Some(partition) = partition else {
                return false;
            };
            let report_of = |&id: &BrokerId| {
                let (epoch, log) = recovery.logs.get(&id)?;
                (image.is_active(id) && image.broker(id)?.epoch == *epoch).then_some((id, log))
            };
            let reports: Vec<Candidate> = partition.replicas.iter().filter_map(report_of).collect();
            let is_complete = partition.replicas.iter().all(|id| {
                partition.faulty.contains(id) || reports.iter().any(|(other, _)| other == id)
            });
            let Some(winner) = choose(partition, &reports, is_complete) else {
                recovery.waiting_since = None;
                return true;
            };
            if !is_complete && now < *recovery.waiting_since.get_or_insert(now) + RECOVERY_WAIT {
                return true;
            }
            let why = format_args!("broker {winner} has the best of {} logs", reports.len());
            draft.change(id, Intent::Recover(winner), &why);
            false
        });
    }
}

/// The last leader, or a replica that holds its log and more. `None` to go on waiting.
fn choose(partition: &Partition, reports: &[Candidate], is_complete: bool) -> Option<BrokerId> {
    let usable = || {
        let reports = reports.iter().copied();
        reports.filter(|(id, log)| !partition.faulty.contains(id) && log.state != LogState::Damaged)
    };
    let last_leader = partition.last_known_leader?;
    let is_faulty = partition.faulty.contains(&last_leader);
    let (anchor_id, anchor) = if !is_faulty && !partition.wiped.contains(&last_leader) {
        usable().find(|&(id, _)| id == last_leader)?
    } else if !partition.crashed.is_empty() {
        // These were as good as the leader, less any unsynced tail.
        best(usable().filter(|(id, _)| partition.crashed.contains(id)))?
    } else if is_faulty {
        // It had the only copy of some committed records, so only a full copy may take over.
        let (_, lone) = reports.iter().find(|&&(id, _)| id == last_leader)?;
        best(usable().filter(|(_, log)| !lone.epochs.is_empty() && holds(log, lone)))?
    } else {
        // A wiped replica wins only when it is certain that nobody has more.
        let is_certain = is_complete && partition.faulty.is_empty();
        best(usable().filter(|(id, _)| is_certain || !partition.wiped.contains(id)))?
    };
    let fuller =
        usable().filter(|(_, log)| log.end_offset > anchor.end_offset && holds(log, anchor));
    Some(best(fuller).map_or(anchor_id, |(id, _)| id))
}

/// The latest epoch, then the longest log, then the first in order of preference.
fn best<'a>(candidates: impl DoubleEndedIterator<Item = Candidate<'a>>) -> Option<Candidate<'a>> {
    let candidates = candidates.rev();
    candidates.max_by_key(|(_, log)| (log.last_epoch(), log.end_offset))
}

/// Logs that have an offset in the same leader epoch are identical up to it.
fn holds(log: &LogReport, other: &LogReport) -> bool {
    other.epochs.first().is_none_or(|&(last_epoch, last_end)| {
        let mut epochs = log.epochs.iter();
        epochs.any(|&(epoch, end)| epoch == last_epoch && end >= last_end)
    })
}
