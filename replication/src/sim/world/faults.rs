//! Starting and stopping processes, and everything that can go wrong with a machine.

use std::path::{Path, PathBuf};
use std::time::Duration;

use acklog_engine::batch::Batches;
use acklog_engine::sim::MemDisk;
use acklog_engine::{Disk, Offset};

use super::agenda::{Event, micros};
use super::broker::{BrokerShell, DATA_DIR, Exit};
use super::machine::Input;
use super::voter::VoterShell;
use super::{Host, World};
use crate::metadata::PartitionId;
use crate::sim::budget::Harm;

/// More disk operations than any run makes.
const FOREVER: u64 = u64::MAX / 2;
/// A batch's CRC leaves out its leader epoch, which nothing vouches for until the next checkpoint.
const EPOCH_BYTES: std::ops::Range<usize> = 12..16;

/// A flipped bit, known by the bytes of its file up to it.
pub struct Flip {
    host: Host,
    path: PathBuf,
    front: Vec<u8>,
}

impl World {
    /// Does nothing if the process runs. On a failing disk it may end at once.
    pub fn start(&mut self, host: Host) {
        if self.is_running(host) {
            return;
        }
        tracing::info!("FAULT start {host}");
        self.net.power_on(host, &mut self.agenda);
        self.machines[host].starts += 1;
        self.machines[host].is_synced = false;
        if self.setup.broker_hosts().contains(&host) {
            self.note_start_markers(host);
            match BrokerShell::open(host, self) {
                Ok(broker) => self.machines[host].broker = Some(Box::new(broker)),
                Err(error) => {
                    tracing::error!("broker {host} cannot start: {error}");
                    return self.charge(host, Harm::Crash, None);
                }
            }
        }
        if self.setup.voter_hosts().contains(&host) {
            match VoterShell::open(host, self) {
                Ok(voter) => self.machines[host].voter = Some(Box::new(voter)),
                Err(error) => {
                    self.note_voter_error(host, &error);
                    return self.kill(host);
                }
            }
        }
        self.note_emptied_logs(host);
        self.wake_by(host, self.agenda.time);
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
            self.call(host, |node, now| node.membership().begin_shutdown(now));
        } else {
            self.kill(host);
        }
    }

    /// `kill -9`. The page cache survives.
    pub fn kill(&mut self, host: Host) {
        tracing::info!("FAULT kill {host}");
        self.net.close_all(host, &mut self.agenda);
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
        self.charge(host, Harm::Wipe, None);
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
        self.wake_by(host, self.agenda.time);
    }

    /// Stalls, or frees, all that `from` sends to `to`.
    pub fn set_cut(&mut self, from: Host, to: Host, is_cut: bool) {
        tracing::info!("FAULT cut {from} to {to}: {is_cut}");
        if is_cut {
            self.net.cut(from, to);
        } else {
            self.net.mend(from, to, &mut self.agenda);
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
        self.net.mend_all(&mut self.agenda);
    }

    pub fn reset_links(&mut self, a: Host, b: Host) {
        tracing::info!("FAULT reset links of {a} and {b}");
        self.net.reset(a, b, &mut self.agenda);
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
            self.agenda.after(delay, Event::Work(host, number));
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
            self.charge(host, Harm::FailedSync, None);
        }
    }

    /// Flips a bit in a batch of the oldest segment, while the process is down.
    /// A partition gets one at most, as it could not heal with every copy damaged.
    pub fn rot(&mut self, host: Host, id: PartitionId) -> Option<()> {
        self.rot_at(host, id, None)
    }

    /// `aim` is the byte of the batch, if it is not to be left to chance.
    pub fn rot_at(&mut self, host: Host, id: PartitionId, aim: Option<usize>) -> Option<()> {
        if self.is_running(host) || self.flips.contains_key(&id) || self.has_spare_disks() {
            return None;
        }
        let disk = self.machines[host].disk.clone();
        let folder = Path::new(DATA_DIR).join(&self.history.partitions.get(&id)?.name);
        let names = disk.list(&folder).ok()?;
        let path = folder.join(names.iter().filter(|name| name.ends_with(".log")).min()?);
        let bytes = disk.read(&path).ok()?;
        let batches = Batches::new(&bytes).map_while(Result::ok);
        let sizes: Vec<_> = batches.map(|batch| batch.size()).collect();
        let index = self.random.choice(0..sizes.len())?;
        let (within, bit) = (self.random.usize(..sizes[index]), self.random.u8(..8));
        if aim.is_none() && EPOCH_BYTES.contains(&within) && !self.machines[host].is_synced {
            return None;
        }
        let position = sizes[..index].iter().sum::<usize>() + aim.unwrap_or(within);
        tracing::info!("FAULT flip bit {bit} at {position} of {path:?} on {host}");
        disk.flip_bit(&path, position as u64, bit).ok()?;
        let front = disk.read(&path).ok()?[..=position].to_vec();
        self.flips.insert(id, Flip { host, path, front });
        self.charge(host, Harm::Rot, Some(id));
        Some(())
    }

    /// Leaves what looks like a piece of an unfinished write in the log's first segment.
    pub fn tear(&mut self, host: Host, id: PartitionId) -> std::io::Result<()> {
        let folder = Path::new(DATA_DIR).join(&self.history.partitions[&id].name);
        let file = (self.machines[host].disk).open(&folder.join(format!("{:020}.log", 0)))?;
        file.write_at(file.size()?, b"torn")
    }

    pub fn has_had_any_rot(&self) -> bool {
        !self.flips.is_empty()
    }

    pub fn has_had_rot(&self, id: PartitionId) -> bool {
        self.flips.contains_key(&id)
    }

    /// The broker whose files still hold the partition's flipped bit.
    pub(super) fn rotten_host(&self, id: PartitionId) -> Option<Host> {
        let flip = self.flips.get(&id)?;
        let bytes = self.machines[flip.host].disk.read(&flip.path).ok()?;
        bytes.starts_with(&flip.front).then_some(flip.host)
    }

    /// The process ends by itself.
    pub(super) fn exit(&mut self, host: Host, exit: Exit) {
        let machine = &mut self.machines[host];
        if exit == Exit::Failed || machine.is_disk_hung {
            return self.kill(host);
        }
        let mut broker = machine.broker.take().expect("only a broker exits");
        for work in std::mem::take(&mut machine.work).into_values() {
            if let Input::LogTaskDone(done) = work.run() {
                broker.node.handle_task(done);
            }
        }
        let is_whole = broker.epoch.is_some() && broker.node.health().faulty == 0;
        if broker.node.close().is_ok() && is_whole {
            self.machines[host].is_synced = true;
            self.history.count("clean stops", 1);
        } else {
            self.charge(host, Harm::Crash, None);
        }
        self.net.close_all(host, &mut self.agenda);
        self.end_process(host);
    }

    fn power_off(&mut self, host: Host, cut: impl Fn(&MemDisk)) {
        tracing::info!("FAULT power cut {host}");
        self.net.power_off(host);
        self.crash(host);
        let machine = &self.machines[host];
        cut(&machine.disk);
        cut(&machine.voter_disk);
        if !machine.is_synced {
            self.machines[host].has_lost_power = true;
            self.charge(host, Harm::PowerCut, None);
        }
    }

    /// Work that was handed to the disk gets part of the way.
    fn crash(&mut self, host: Host) {
        let machine = &mut self.machines[host];
        if machine.broker.is_some() {
            if !machine.is_disk_hung {
                machine.disk.die_after(self.random.u64(..8));
                for work in std::mem::take(&mut machine.work).into_values() {
                    drop(work.run());
                }
                machine.disk.die_after(FOREVER);
            }
            self.charge(host, Harm::Crash, None);
        }
        self.end_process(host);
    }

    pub(super) fn end_process(&mut self, host: Host) {
        self.count_decisions(host);
        let machine = &mut self.machines[host];
        (machine.broker, machine.voter, machine.is_paused) = (None, None, false);
        machine.work.clear();
        machine.inbox.clear();
        machine.disk.fail_syncs(0);
    }

    /// Retention leaves such a file when the disk has no room for a checkpoint.
    fn note_start_markers(&mut self, host: Host) {
        for chronicle in self.history.partitions.values_mut() {
            let folder = Path::new(DATA_DIR).join(&chronicle.name);
            for name in self.machines[host].disk.list(&folder).unwrap_or_default() {
                if let Some(Ok(start)) = name.strip_suffix(".start").map(str::parse) {
                    chronicle.forgotten = chronicle.forgotten.max(Offset(start));
                }
            }
        }
    }

    /// A power cut may keep a new log start, and take the unsynced records before it.
    fn note_emptied_logs(&mut self, host: Host) {
        let machine = &self.machines[host];
        let brokers = machine.broker.iter().filter(|_| machine.has_lost_power);
        for (id, log) in brokers.flat_map(|broker| broker.node.logs()) {
            if log.start_offset() == log.end_offset()
                && let Some(chronicle) = self.history.partitions.get_mut(&id)
            {
                chronicle.forgotten = chronicle.forgotten.max(log.end_offset());
            }
        }
    }

    pub(super) fn charge(&mut self, host: Host, harm: Harm, only: Option<PartitionId>) {
        let starts = self.machines[host].starts;
        self.budget.charge(host, starts, harm, only);
    }
}
