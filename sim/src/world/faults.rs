//! Starting and stopping processes, and everything that can go wrong with a machine.

use std::time::Duration;

use acklog_engine::sim::MemDisk;

use super::state::World;
use crate::budget::Impairment;
use crate::events::Event;
use crate::ids::{Host, Thread, micros};
use crate::machine::{BrokerProcess, Input};
use acklog_replication::metadata::PartitionId;

/// More disk operations than any run makes.
const FOREVER: u64 = u64::MAX / 2;

impl World {
    /// Does nothing if the process runs. On a failing disk it may end at once.
    pub fn start(&mut self, host: Host) {
        if self.is_running(host) {
            return;
        }
        tracing::info!("FAULT start {host}");
        self.net.power_on(host, &mut self.events);
        self.machines[host].starts += 1;
        self.machines[host].is_synced = false;
        if self.setup.broker_hosts().contains(&host)
            && let Err(error) = self.open_broker(host)
        {
            tracing::error!("broker {host} cannot start: {error}");
            return self.charge(host, Impairment::Crash, None);
        }
        if self.setup.voter_hosts().contains(&host)
            && let Err(error) = self.open_voter(host)
        {
            self.note_voter_error(host, &error);
            return self.kill(host);
        }
        self.wake_all(host);
    }

    /// Starts the process, and kills it part of the way through its recovery.
    pub fn start_and_die(&mut self, host: Host) {
        if !self.is_running(host) {
            self.machines[host].disk.die_after(self.random.u64(..24));
            self.start(host);
            self.kill(host);
            self.machines[host].disk.die_after(FOREVER);
        }
    }

    /// SIGTERM. The process ends when it has handed over.
    pub fn stop(&mut self, host: Host) {
        tracing::info!("FAULT stop {host}");
        if self.machines[host].broker.is_some() {
            self.post(host, Thread::Loop(0), Input::Sigterm);
        } else {
            self.kill(host);
        }
    }

    /// `kill -9`. The page cache survives.
    pub fn kill(&mut self, host: Host) {
        tracing::info!("FAULT kill {host}");
        self.net.close_all(host, &mut self.events);
        self.crash(host);
    }

    /// Any part of what was not synced may be gone.
    pub fn cut_power(&mut self, host: Host) {
        let seed = self.random.u64(..);
        self.power_off(host, |disk| disk.power_cut(seed));
    }

    /// A power cut that nothing unsynced survives.
    pub fn drop_unsynced(&mut self, host: Host) {
        self.machines[host].work.clear();
        self.power_off(host, MemDisk::lose_unsynced);
    }

    /// Kills the process, and empties the broker's disk.
    pub fn wipe(&mut self, host: Host) {
        self.kill(host);
        tracing::info!("FAULT wipe {host}");
        self.machines[host].disk = MemDisk::new();
        self.charge(host, Impairment::Wipe, None);
    }

    pub fn wipe_voter(&mut self, host: Host) {
        self.kill(host);
        tracing::info!("FAULT wipe voter {host}");
        self.machines[host].voter_disk = MemDisk::new();
    }

    /// SIGSTOP and SIGCONT. The kernel goes on accepting connections and bytes.
    pub fn set_paused(&mut self, host: Host, is_paused: bool) {
        tracing::info!("FAULT paused {host}: {is_paused}");
        self.machines[host].is_paused = is_paused && self.is_running(host);
        self.wake_all(host);
    }

    /// One event loop stands still, as on a page fault that the disk does not answer.
    pub fn set_loop_hung(&mut self, host: Host, index: usize, is_hung: bool) {
        if let Some(thread) = self.machines[host].threads.get_mut(&Thread::Loop(index)) {
            tracing::info!("FAULT loop {index} of {host} hung: {is_hung}");
            thread.is_hung = is_hung;
            self.wake_all(host);
        }
    }

    /// Stalls, or frees, all that `from` sends to `to`.
    pub fn set_cut(&mut self, from: Host, to: Host, is_cut: bool) {
        tracing::info!("FAULT cut {from} to {to}: {is_cut}");
        if is_cut {
            self.net.cut(from, to);
        } else {
            self.net.mend(from, to, &mut self.events);
        }
    }

    /// Cuts both directions between `host` and each of `others`.
    pub fn separate(&mut self, host: Host, others: impl IntoIterator<Item = Host>) {
        for other in others.into_iter().filter(|&other| other != host) {
            self.set_cut(host, other, true);
            self.set_cut(other, host, true);
        }
    }

    /// Clients still reach it.
    pub fn isolate(&mut self, host: Host) {
        self.separate(host, self.setup.hosts());
    }

    pub fn mend_network(&mut self) {
        tracing::info!("FAULT the network is mended");
        self.net.mend_all(&mut self.events);
    }

    pub fn reset_links(&mut self, a: Host, b: Host) {
        tracing::info!("FAULT reset links of {a} and {b}");
        self.net.reset(a, b, &mut self.events);
    }

    pub fn set_network_lag(&mut self, host: Host, lag: Duration) {
        tracing::info!("FAULT network lag of {host}: {lag:?}");
        self.net.lag[host] = micros(lag);
    }

    pub fn set_packet_loss(&mut self, per_thousand: u32) {
        tracing::info!("FAULT packet loss: {per_thousand} in 1000");
        self.net.losses = per_thousand;
    }

    pub fn set_disk_lag(&mut self, host: Host, lag: Duration) {
        tracing::info!("FAULT disk lag of {host}: {lag:?}");
        self.machines[host].disk_lag = micros(lag);
    }

    /// No job or task finishes, while the event loop goes on.
    pub fn set_disk_hung(&mut self, host: Host, is_hung: bool) {
        tracing::info!("FAULT disk of {host} hung: {is_hung}");
        self.machines[host].is_disk_hung = is_hung;
        for &number in self.machines[host].work.keys().filter(|_| !is_hung) {
            let delay = self.random.u64(..1_000);
            self.events.after(delay, Event::Work(host, number));
        }
    }

    pub fn set_disk_full(&mut self, host: Host, is_full: bool) {
        tracing::info!("FAULT disk of {host} full: {is_full}");
        self.machines[host].disk.set_full(is_full);
    }

    /// Fails the next sync of this process.
    pub fn fail_sync(&mut self, host: Host) {
        if self.machines[host].broker.is_some() {
            tracing::info!("FAULT the next sync of {host} fails");
            self.machines[host].disk.fail_syncs(1);
            self.charge(host, Impairment::FailedSync, None);
        }
    }

    /// The end of a controlled shutdown.
    pub(super) fn exit_in_order(&mut self, host: Host) {
        let machine = &mut self.machines[host];
        if machine.is_disk_hung || machine.threads.values().any(|thread| thread.is_hung) {
            return self.kill(host);
        }
        let broker = machine.broker.take().expect("only a broker exits");
        if self.close_broker(host, *broker) == Ok(true) {
            self.machines[host].is_synced = true;
            self.history.count("clean stops", 1);
        } else {
            self.charge(host, Impairment::Crash, None);
        }
        self.net.close_all(host, &mut self.events);
        self.end_process(host);
    }

    /// Finishes its tasks and closes its logs. Says whether the stop is marked as clean.
    pub(super) fn close_broker(
        &mut self,
        host: Host,
        broker: BrokerProcess,
    ) -> Result<bool, String> {
        let mut cores: Vec<_> = broker.loops.into_iter().map(|own| own.core).collect();
        let machine = &mut self.machines[host];
        let threads = machine.threads.iter_mut();
        let queued = threads.flat_map(|(&id, thread)| thread.inbox.drain(..).map(move |i| (id, i)));
        let work = std::mem::take(&mut machine.work).into_values();
        for finished in queued.chain(work.map(|(thread, work)| (thread, work.run()))) {
            if let (Thread::Loop(index), Input::TaskDone(done)) = finished {
                cores[index].handle_task(done);
            }
        }
        let first = cores.remove(0);
        let is_registered = first.replicas().broker_epoch().is_some();
        let others: Vec<_> = cores.into_iter().map(|core| core.close(|| true)).collect();
        let own = first.close(|| others.iter().all(|closed| matches!(closed, Ok(true))));
        let mut outcomes = others.into_iter().chain([own]);
        let is_clean = outcomes.try_fold(is_registered, |all, closed| closed.map(|is| all && is));
        is_clean.map_err(|error| error.to_string())
    }

    fn power_off(&mut self, host: Host, cut: impl Fn(&MemDisk)) {
        tracing::info!("FAULT power cut {host}");
        self.net.power_off(host);
        self.crash(host);
        let machine = &self.machines[host];
        cut(&machine.disk);
        cut(&machine.voter_disk);
        if !machine.is_synced {
            self.charge(host, Impairment::PowerCut, None);
        }
    }

    /// Work that was handed to the disk gets part of the way.
    fn crash(&mut self, host: Host) {
        let machine = &mut self.machines[host];
        if machine.broker.is_some() {
            if !machine.is_disk_hung {
                machine.disk.die_after(self.random.u64(..8));
                for (_, work) in std::mem::take(&mut machine.work).into_values() {
                    drop(work.run());
                }
                machine.disk.die_after(FOREVER);
            }
            self.charge(host, Impairment::Crash, None);
        }
        self.end_process(host);
    }

    pub(super) fn end_process(&mut self, host: Host) {
        self.count_decisions(host);
        let machine = &mut self.machines[host];
        (machine.broker, machine.voter, machine.is_paused) = (None, None, false);
        machine.work.clear();
        machine.threads.clear();
        machine.disk.fail_syncs(0);
        self.clients.script.disconnect(host, &mut self.history);
        self.obey_clients();
    }

    pub(super) fn charge(&mut self, host: Host, cause: Impairment, only: Option<PartitionId>) {
        let starts = self.machines[host].starts;
        self.history.has_lost_synced_bytes |=
            !matches!(cause, Impairment::Crash | Impairment::PowerCut);
        self.budget.charge(host, starts, cause, only);
    }
}
