//! Looks at a node after each of its turns, writes the history and calls the running checks.

use acklog_engine::{Appended, LeaderEpoch, Offset};

use super::{Host, World, broker_id, host_of};
use crate::metadata::{Changes, PartitionId};
use crate::replica::ReplicaManager;
use crate::sim::checks::{Checker, agreement, eligibility};
use crate::sim::history::Reign;

impl World {
    pub(super) fn blame(&mut self, checker: Checker, detail: String) {
        let detail = format!("at {:?}: {detail}", self.elapsed());
        self.violations.note(checker, Err(detail));
    }

    pub(super) fn observe(&mut self, host: Host) {
        self.observe_metadata(host);
        let Some(mut broker) = self.machines[host].broker.take() else {
            return;
        };
        let mut committed = Vec::new();
        (broker.observed).retain(|&id, _| broker.node.log(id).is_some());
        for (id, log) in broker.node.logs() {
            let leads = self.observe_leader(host, id, &broker.node);
            let mark = log.high_watermark();
            // What a log comes back with was committed in an epoch that is not known here.
            let before = broker.observed.insert(id, mark).unwrap_or(mark);
            if mark > before
                && let Some(state) = broker.node.image().partition(id)
                && let Some(chronicle) = self.history.partitions.get(&id)
            {
                let verdict = agreement::check_replica(chronicle, state, host, log, before);
                if let Err(detail) = verdict {
                    self.blame(Checker::Agreement, detail);
                }
                committed.extend(leads.map(|_| id));
            }
        }
        self.machines[host].broker = Some(broker);
        committed.into_iter().for_each(|id| self.check_eligible(id));
    }

    /// Returns the epoch in which the node leads the partition, if it does.
    pub(super) fn observe_leader(
        &mut self,
        host: Host,
        id: PartitionId,
        node: &ReplicaManager<usize>,
    ) -> Option<LeaderEpoch> {
        let ((epoch, _), log) = (node.leadership(id)?, node.log(id)?);
        let chronicle = self.history.partitions.get_mut(&id)?;
        let base = chronicle.tip_of(log);
        let reign = chronicle.reigns.entry(epoch).or_insert_with(|| Reign {
            leader: host,
            base,
            records: Vec::new(),
            high_watermark: Offset(0),
        });
        reign.high_watermark = reign.high_watermark.max(log.high_watermark());
        if let Err(detail) = agreement::check_leader(reign, epoch, host, log) {
            let detail = format!("{}: {detail}", chronicle.name);
            self.blame(Checker::Agreement, detail);
        }
        Some(epoch)
    }

    pub(super) fn observe_append(&mut self, attempt: usize, epoch: LeaderEpoch, at: Appended) {
        let attempt = &mut self.history.attempts[attempt];
        attempt.first = Some(at.first);
        let chronicle = self.history.partitions.get_mut(&attempt.batch.partition);
        if at.duplicate.is_some() {
            self.history.count("deduplicated retries", 1);
        } else if let Some(reign) = chronicle.and_then(|known| known.reigns.get_mut(&epoch)) {
            reign.records.extend(attempt.batch.records.clone());
        }
    }

    /// Call as a voter's process ends.
    pub(super) fn count_decisions(&mut self, host: Host) {
        let Some(counters) = self.voter(host).map(|voter| voter.stats().counters) else {
            return;
        };
        for (event, times) in [
            ("ISR elections", counters.isr_elections),
            ("ELR elections", counters.elr_elections),
            ("preferred elections", counters.preferred_elections),
            ("last-known-leader elections", counters.last_known_elections),
            ("unclean elections", counters.unclean_elections),
            ("brokers fenced as dead", counters.fenced_as_dead),
            ("brokers fenced as silent", counters.fenced_as_silent),
        ] {
            self.history.count(event, times);
        }
    }

    fn observe_metadata(&mut self, host: Host) {
        let Some(shell) = &mut self.machines[host].voter else {
            return;
        };
        let Some(image) = shell.voter.image() else {
            return;
        };
        let revision = image.revision();
        if std::mem::replace(&mut shell.observed, revision) == revision {
            return;
        }
        if let Err(detail) = agreement::check_voter(host, image, &self.image) {
            return self.blame(Checker::Agreement, detail);
        }
        if revision <= self.image.revision() {
            return;
        }
        let before = std::mem::replace(&mut self.image, image.clone());
        let mut changes = Changes::default();
        changes.note_difference(&before, &self.image);
        let starts = |host| self.is_registered(host).then(|| self.machines[host].starts);
        let starts: Vec<_> = (0..self.machines.len()).map(starts).collect();
        for topic in self.image.topics() {
            for (id, state) in topic.iter() {
                let is_rotten = self.rotten_host(id).is_some();
                let chronicle = self.history.partitions.entry(id).or_default();
                if chronicle.name.is_empty() {
                    chronicle.name = format!("{}-{}", topic.name, id.index);
                }
                if topic.config.contains_key("retention.bytes") {
                    chronicle.deletable = Offset::MAX;
                }
                if (self.budget).follow(
                    id,
                    &self.image,
                    |broker| starts[host_of(broker)],
                    is_rotten,
                ) {
                    tracing::info!("{}: this election may lose records", chronicle.name);
                    let next = before.partition(id).map_or(0, |old| old.leader_epoch.0 + 1);
                    chronicle.pardons.push(LeaderEpoch(next));
                }
                let was_faulty = before.partition(id).map_or(0, |old| old.faulty.len());
                let found = state.faulty.len().saturating_sub(was_faulty);
                self.history.count("faulty replicas", found as u64);
                if let Some(moving) = before
                    .partition(id)
                    .and_then(|old| old.reassignment.as_ref())
                    && state.reassignment.is_none()
                {
                    let event = match state.replicas == moving.original {
                        true => "cancelled moves",
                        false => "finished moves",
                    };
                    self.history.count(event, 1);
                }
            }
        }
        (changes.partitions.into_iter()).for_each(|id| self.check_eligible(id));
    }

    fn check_eligible(&mut self, id: PartitionId) {
        let (Some(topic), Some(state)) = (self.image.topic(id.topic), self.image.partition(id))
        else {
            return;
        };
        let mut members = state.isr.iter().chain(&state.elr).copied().map(host_of);
        let is_unverified = |host| state.unverified.contains(&broker_id(host));
        let verdict = members.try_for_each(|host| match self.log(host, id) {
            // Its log is checked before it is elected.
            _ if is_unverified(host) && self.machines[host].was_restored => Ok(()),
            // The controller cannot know what a process has lost until it has registered.
            Some(log) if self.is_registered(host) => {
                let chronicle = &self.history.partitions[&id];
                eligibility::check(chronicle, host, log, topic.has_always_synced)
            }
            _ => Ok(()),
        });
        if let Err(detail) = verdict {
            self.blame(Checker::Eligibility, detail);
        }
    }
}
