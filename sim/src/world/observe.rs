//! Looks at a node after each of its turns, writes the history and calls the running checks.

use acklog_engine::{LeaderEpoch, Offset};
use acklog_replication::metadata::{Changes, PartitionId};

use super::state::World;
use crate::checks::violations::Checker;
use crate::checks::{agreement, eligibility, resources};
use crate::history::{LeaderTerm, LogEnd};
use crate::ids::{Host, broker_id, host_of};
use crate::machine::Observed;

impl World {
    pub(super) fn blame(&mut self, checker: Checker, detail: String) {
        let detail = format!("at {:?}: {detail}", self.elapsed());
        self.violations.note(checker, Err(detail));
    }

    pub(super) fn observe_loop(&mut self, host: Host, index: usize) {
        let mut broker = self.machines[host]
            .broker
            .take()
            .expect("it has had a turn");
        let mut committed = Vec::new();
        for (id, epoch, event) in broker.leader_events.try_iter() {
            committed.extend(matches!(event, Observed::Committed(_)).then_some((id, epoch)));
            self.observe_leader(host, id, epoch, event);
        }
        let own = &mut broker.loops[index];
        let replicas = own.core.replicas();
        (own.high_watermarks).retain(|&id, _| replicas.log(id).is_some());
        for (id, log) in replicas.logs() {
            let mark = log.high_watermark();
            // What a log comes back with was committed in an epoch that is not known here.
            let before = own.high_watermarks.insert(id, mark).unwrap_or(mark);
            // A leader's last turn may both commit and learn of its successor.
            let led = committed.iter().rfind(|&&(other, _)| other == id);
            if mark > before
                && let Some(state) = replicas.image().partition(id)
                && let Some(known) = self.history.partitions.get(&id)
                && let epoch = led.map_or(state.leader_epoch, |&(_, epoch)| epoch)
                && let Err(detail) = agreement::check_replica(known, epoch, host, log, before)
            {
                self.blame(Checker::Agreement, detail);
            }
        }
        self.machines[host].broker = Some(broker);
        committed
            .into_iter()
            .for_each(|(id, _)| self.check_eligible(id));
        let stats: Vec<_> = self.loops(host).map(|core| core.stats()).collect();
        if let Err(detail) = resources::check_memory(&stats, index, &self.setup) {
            self.blame(Checker::Memory, format!("broker {host}: {detail}"));
        }
        let connections: usize = stats.iter().map(|stats| stats.connections).sum();
        let broker = self.machines[host]
            .broker
            .as_mut()
            .expect("it was put back");
        for each in &mut broker.loops {
            each.peak_connections = each.peak_connections.max(connections);
        }
        let peak = std::mem::replace(&mut broker.loops[index].peak_connections, connections);
        if let Err(detail) = resources::check_work(&stats, index, peak, &self.setup) {
            self.blame(Checker::BoundedWork, format!("broker {host}: {detail}"));
        }
    }

    fn observe_leader(&mut self, host: Host, id: PartitionId, epoch: LeaderEpoch, event: Observed) {
        let known = self.history.partitions.entry(id).or_default();
        if let Observed::Elected {
            last_epoch, end, ..
        } = event
        {
            let term = LeaderTerm {
                leader: host,
                base: LogEnd {
                    epoch: known.true_epoch(last_epoch, end - 1),
                    end,
                },
                records: Vec::new(),
                high_watermark: Offset(0),
            };
            known.terms.entry(epoch).or_insert(term);
        }
        let term = known.terms.get_mut(&epoch).expect("it was elected first");
        let verdict = match event {
            Observed::Elected {
                end,
                high_watermark,
                ..
            } => {
                term.high_watermark = term.high_watermark.max(high_watermark);
                agreement::check_leader(term, epoch, host, end)
            }
            Observed::Appended(first, records) => {
                let verdict = agreement::check_leader(term, epoch, host, first);
                term.records.extend(records);
                verdict
            }
            Observed::Committed(mark) => {
                return term.high_watermark = term.high_watermark.max(mark);
            }
            Observed::Deduplicated => return self.history.count("deduplicated retries", 1),
        };
        if let Err(detail) = verdict {
            let detail = format!("{}: {detail}", known.name);
            self.blame(Checker::Agreement, detail);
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

    pub(super) fn observe_metadata(&mut self, host: Host) {
        let Some(own) = &mut self.machines[host].voter else {
            return;
        };
        let Some(image) = own.voter.image() else {
            return;
        };
        let revision = image.revision();
        if std::mem::replace(&mut own.observed, revision) == revision {
            return;
        }
        if let Err(detail) = agreement::check_voter(host, image, &self.image) {
            return self.blame(Checker::Agreement, detail);
        }
        if revision <= self.image.revision() {
            return;
        }
        let before = std::mem::replace(&mut self.image, image.clone());
        let gone = (before.brokers().keys()).filter(|&&id| self.image.broker(id).is_none());
        self.history.unregistered.extend(gone.copied().map(host_of));
        let mut changes = Changes::default();
        changes.note_difference(&before, &self.image);
        let starts = |host| self.is_registered(host).then(|| self.machines[host].starts);
        let starts: Vec<_> = (0..self.machines.len()).map(starts).collect();
        for topic in self.image.topics() {
            for (id, state) in topic.iter() {
                let is_corrupt = self.corrupt_host(id).is_some();
                let known = self.history.partitions.entry(id).or_default();
                if known.name.is_empty() {
                    known.topic = topic.name.clone();
                    known.name = format!("{}-{}", topic.name, id.index);
                }
                known.is_compacted =
                    !known.is_internal() && topic.config.contains_key("cleanup.policy");
                known.has_always_synced = topic.has_always_synced;
                if topic.config.contains_key("retention.bytes") {
                    known.deletable = Offset::MAX;
                }
                if (self.budget).follow(
                    id,
                    &self.image,
                    |broker| starts[host_of(broker)],
                    is_corrupt,
                ) {
                    tracing::info!("{}: this election may lose records", known.name);
                    let next = before.partition(id).map_or(0, |old| old.leader_epoch.0 + 1);
                    known.lossy_elections.push(LeaderEpoch(next));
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
        let members = state.isr.iter().chain(&state.elr).copied().map(host_of);
        let is_unverified = |host| state.unverified.contains(&broker_id(host));
        // After a lossy election, a comparison of logs can bring records back that a member lacks.
        let was_lossy = !self.history.partitions[&id].lossy_elections.is_empty();
        let verdicts = members.map(|host| match self.log(host, id) {
            // Its log is checked before it is elected.
            _ if is_unverified(host) && (was_lossy || self.machines[host].was_restored) => Ok(()),
            // The controller cannot know what a process has lost until it has registered.
            Some(log) if self.is_registered(host) => {
                let known = &self.history.partitions[&id];
                eligibility::check(known, host, log, topic.has_always_synced)
            }
            _ => Ok(()),
        });
        let breach = verdicts.filter_map(Result::err).nth(state.max_incomplete);
        if let Some(detail) = breach {
            self.blame(Checker::Eligibility, detail);
        }
    }
}
