//! The end of a run: faults stop, the cluster must heal, its files are read, and all is judged.

use std::hash::Hasher;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use acklog_engine::{Log, LogConfig, Offset};

use super::broker::DATA_DIR;
use super::clients::decode;
use super::{Host, World, host_of};
use crate::metadata::{ConfigScope, ElectionType, PartitionId};
use crate::replica::Acks;
use crate::sim::checks::{self, Checker, Violations, healing};
use crate::sim::history::{History, Remains};

/// How often the operator looks at the cluster while it heals.
const ROUND: Duration = Duration::from_millis(250);
/// How long the operator waits before giving up on an only copy that is damaged or gone.
const RESTRAINT: Duration = Duration::from_secs(8);

pub struct Report {
    pub violations: Violations,
    pub history: History,
    /// Of every event and its time.
    pub fingerprint: u64,
    pub elapsed: Duration,
}

impl World {
    pub fn finish(mut self) -> Report {
        let healed = self.heal();
        let is_healed = healed.is_ok();
        let healed = healed.map_err(|why| format!("{why}\n{}", self.describe()));
        self.violations.note(Checker::Healing, healed);
        for host in self.setup.hosts() {
            let broker = self.machines[host].broker.take();
            self.end_process(host);
            if let Some(broker) = broker.filter(|_| is_healed) {
                let closed = broker.node.close().map_err(|error| error.to_string());
                self.violations.note(Checker::Healing, closed);
                self.machines[host].disk.lose_unsynced();
                self.read_files(host);
            }
        }
        checks::judge(&self.history, &mut self.violations);
        Report {
            elapsed: self.elapsed(),
            violations: self.violations,
            history: self.history,
            fingerprint: self.fingerprint.finish(),
        }
    }

    fn heal(&mut self) -> Result<(), String> {
        self.mend_network();
        for host in self.setup.hosts() {
            self.remount(host);
            self.set_paused(host, false);
            self.set_voter_disk_full(host, false);
            self.machines[host].voter_disk.fail_syncs(0);
            self.set_disk_lag(host, Duration::ZERO);
            self.set_disk_hung(host, false);
            self.set_disk_full(host, false);
            self.machines[host].disk.fail_syncs(0);
        }
        self.producers.iter_mut().for_each(|p| p.is_stopped = true);
        let (start, mut probes) = (self.elapsed(), Vec::new());
        loop {
            self.tend(self.elapsed() - start);
            self.run_for(ROUND);
            let verdict = healing::check(self).and_then(|()| self.probe(&mut probes));
            if verdict.is_ok() || self.elapsed() > start + healing::LIMIT {
                return verdict;
            }
        }
    }

    /// Does only what the manual asks of an operator.
    fn tend(&mut self, waited: Duration) {
        let ids: Vec<_> = self.image.partitions().map(|(id, _)| id).collect();
        for host in self.setup.hosts() {
            let is_offline = self.node(host).is_some_and(|node| {
                let damaged = node.logs().filter(|(_, log)| log.failure().is_none());
                node.health().faulty > damaged.filter(|(_, log)| log.damage().is_some()).count()
            });
            if is_offline {
                self.stop(host);
            }
            self.start(host);
        }
        let throttles: Vec<_> = self.image.cluster_config().keys().cloned().collect();
        for rate in throttles
            .iter()
            .filter(|key| key.ends_with("throttled.rate"))
        {
            self.set(1, ConfigScope::Cluster, rate, None);
        }
        for id in ids {
            let state = self.state(id);
            let is_stuck =
                state.awaits_volume() || (state.leader.is_none() && !state.faulty.is_empty());
            if is_stuck && waited > RESTRAINT && self.budget.is_spent(id) {
                self.elect(1, id, ElectionType::Unclean);
            }
            // A minimum that was raised during a move can end up above the factor.
            let topic = self.image.topic(id.topic).expect("it was listed");
            let factor = topic.replication_factor();
            if waited > RESTRAINT && self.image.durability(topic).min_isr > factor {
                self.configure(1, id, "min.insync.replicas", &factor.to_string());
            }
        }
    }

    /// Succeeds once every client is answered, and a new write to each partition too.
    fn probe(&mut self, probes: &mut Vec<usize>) -> Result<(), String> {
        if self.producers.iter().any(|p| !p.unanswered.is_empty()) {
            return Err("a producer is still retrying".to_owned());
        }
        let is_granted = |&probe: &usize| self.history.attempts[probe].answer == Some(Ok(()));
        let ids: Vec<_> = self.image.partitions().map(|(id, _)| id).collect();
        if probes.len() == ids.len() && probes.iter().all(is_granted) {
            return Ok(());
        }
        probes.clear();
        for id in ids {
            let topic = self.image.topic(id.topic).expect("it was listed");
            let is_writable = self.image.durability(topic).min_isr <= topic.replication_factor();
            let acks = if is_writable { Acks::All } else { Acks::Leader };
            let (leader, batch) = (self.leader(id), self.batch(id, 1, None));
            probes.extend(leader.map(|leader| self.offer(leader, &batch, acks)));
        }
        Err("a new write is not acknowledged".to_owned())
    }

    fn read_files(&mut self, host: Host) {
        let partitions = self.image.partitions();
        let held =
            partitions.filter(|(_, state)| state.replicas.iter().any(|&b| host_of(b) == host));
        for id in held.map(|(id, _)| id).collect::<Vec<_>>() {
            match self.read_log(host, id) {
                Ok(remains) => {
                    let chronicle = self.history.partitions.entry(id).or_default();
                    chronicle.remains.push(remains);
                }
                // The background check has not come round to it yet.
                Err(_) if self.rotten_host(id) == Some(host) => {}
                Err(error) => self.blame(Checker::Agreement, format!("broker {host}: {error}")),
            }
        }
    }

    fn read_log(&self, host: Host, id: PartitionId) -> Result<Remains, Box<dyn std::error::Error>> {
        let path = Path::new(DATA_DIR).join(&self.history.partitions[&id].name);
        let (disk, now) = (
            Arc::new(self.machines[host].disk.clone()),
            self.agenda.now(),
        );
        let (mut log, _) = Log::open(disk, &path, LogConfig::default(), now)?;
        let (start, mut entries) = (log.start_offset(), Vec::new());
        while start + (entries.len() as i64) < log.end_offset() {
            let next = start + entries.len() as i64;
            let chunk = log.read_blocking(next, Offset::MAX, usize::MAX, now)?;
            for (offset, entry) in decode(&chunk.bytes, next) {
                entries.push(entry.ok_or_else(|| format!("{path:?} has bad bytes at {offset}"))?);
            }
        }
        Ok(Remains {
            host,
            start,
            entries,
        })
    }
}
