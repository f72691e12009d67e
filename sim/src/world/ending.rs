//! The end of a run: faults stop, the cluster must heal, its files are read, and all is judged.

use std::error::Error;
use std::hash::Hasher;
use std::sync::Arc;
use std::time::Duration;

use acklog_engine::{Log, LogConfig, Offset};
use acklog_replication::metadata::{ConfigScope, ElectionType, PartitionId};
use acklog_replication::replica::Acks;

use super::state::World;
use crate::checks::violations::Checker;
use crate::checks::{self, hanging, healing};
use crate::clients::io::Phase;
use crate::history::FinalLog;
use crate::ids::{Host, host_of};
use crate::records;
use crate::report::Report;

/// How often the operator looks at the cluster while it heals.
const ROUND: Duration = Duration::from_millis(250);
/// How long the operator waits before giving up on an only copy that is damaged or gone.
const GIVE_UP_AFTER: Duration = Duration::from_secs(8);

impl World {
    pub fn finish(mut self) -> Report {
        let healed = self.heal();
        if healing::check(&self).is_ok() {
            let verdict = hanging::check(&self);
            self.violations.note(Checker::HangingTransactions, verdict);
        }
        let is_healed = healed.is_ok();
        let healed = healed.map_err(|why| format!("{why}\n{}", self.describe()));
        self.violations.note(Checker::Healing, healed);
        for host in self.setup.hosts() {
            let broker = self.machines[host].broker.take();
            if let Some(broker) = broker.filter(|_| is_healed) {
                let closed = self.close_broker(host, *broker).map(drop);
                self.violations.note(Checker::Healing, closed);
                self.machines[host].disk.lose_unsynced();
                self.read_files(host);
            }
            self.end_process(host);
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
            (self.machines[host].threads.values_mut()).for_each(|thread| thread.is_hung = false);
            self.remount(host);
            self.set_paused(host, false);
            self.set_voter_disk_full(host, false);
            self.machines[host].voter_disk.fail_syncs(0);
            self.set_disk_lag(host, Duration::ZERO);
            self.set_disk_hung(host, false);
            self.set_disk_full(host, false);
            self.machines[host].disk.fail_syncs(0);
        }
        self.clients.shared().phase = Phase::Healing;
        let (start, mut probes) = (self.elapsed(), Vec::new());
        loop {
            self.operate(self.elapsed() - start);
            self.run_for(ROUND);
            let verdict = healing::check(self).and_then(|()| self.probe(&mut probes));
            if verdict.is_ok() || self.elapsed() > start + healing::LIMIT {
                return verdict;
            }
        }
    }

    /// Does only what the manual asks of an operator.
    fn operate(&mut self, waited: Duration) {
        let ids: Vec<_> = self.image.partitions().map(|(id, _)| id).collect();
        for host in self.setup.hosts() {
            let is_offline = self.loops(host).any(|core| {
                let replicas = core.replicas();
                let damaged = replicas.logs().filter(|(_, log)| log.failure().is_none());
                replicas.health().faulty > damaged.filter(|(_, log)| log.damage().is_some()).count()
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
            // Every volume is mounted by now. Within the budget, giving up must lose nothing.
            let is_gone = state.awaits_volume() && self.history.has_lost_synced_bytes;
            let is_damaged = state.leader.is_none() && !state.faulty.is_empty();
            if waited > GIVE_UP_AFTER && (is_gone || (is_damaged && self.budget.is_spent(id))) {
                self.elect(1, id, ElectionType::Unclean);
            }
            // A minimum that was raised during a move can end up above the factor.
            let topic = self.image.topic(id.topic).expect("it was listed");
            let factor = self.state(id).replication_factor();
            if waited > GIVE_UP_AFTER && self.image.durability(topic).min_isr > factor {
                self.configure(1, id, "min.insync.replicas", &factor.to_string());
            }
        }
    }

    /// Succeeds once every client is answered, and a new write to each partition too.
    fn probe(&mut self, probes: &mut Vec<usize>) -> Result<(), String> {
        self.clients.shared().phase = Phase::Healed;
        if let Some((_, kind)) = self.clients.running().next() {
            return Err(format!("one {kind} has not caught up"));
        }
        hanging::check(self)?;
        let is_granted =
            |&probe: &usize| matches!(self.history.attempts[probe].answer, Some(Ok(_)));
        let mut ids: Vec<_> = self.image.partitions().map(|(id, _)| id).collect();
        ids.retain(|id| !self.history.partitions[id].is_internal());
        if probes.len() == ids.len() && probes.iter().all(is_granted) {
            return Ok(());
        }
        probes.clear();
        for id in ids {
            let topic = self.image.topic(id.topic).expect("it was listed");
            let is_writable = self.image.durability(topic).min_isr <= topic.replication_factor();
            let acks = if is_writable { Acks::All } else { Acks::Leader };
            let (leader, batch) = (self.leader(id), self.history.new_batch(id, 1, None));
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
                Ok(log) => {
                    let known = self.history.partitions.entry(id).or_default();
                    known.final_logs.push(log);
                }
                // The background check has not come round to it yet.
                Err(_) if self.corrupt_host(id) == Some(host) => {}
                Err(error) => self.blame(Checker::Agreement, format!("broker {host}: {error}")),
            }
        }
    }

    fn read_log(&self, host: Host, id: PartitionId) -> Result<FinalLog, Box<dyn Error>> {
        let (disk, now) = (
            Arc::new(self.machines[host].disk.clone()),
            self.events.now(),
        );
        let (mut log, _) = Log::open(disk, &self.folder(id), LogConfig::default(), now)?;
        let offsets = log.start_offset()..log.end_offset();
        let (mut next, mut found) = (offsets.start, Vec::new());
        while next < offsets.end {
            let chunk = log.read_blocking(next, Offset::MAX, usize::MAX, now)?;
            let stored = records::decode(&chunk.bytes);
            found.extend(stored.ok_or_else(|| format!("{id} has bad bytes after {next}"))?);
            next = chunk.next;
        }
        found.retain(|stored| offsets.contains(&stored.offset));
        Ok(FinalLog {
            host,
            offsets,
            records: found,
        })
    }
}
