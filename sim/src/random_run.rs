//! A whole run from one seed: a cluster, its topics and clients, and a series of faults.
//!
//! Each seed uses only some kinds of fault, so that rare combinations come up often. Faults aim at
//! leaders, meet writes in flight, and often follow a change of the metadata at once.

use std::time::Duration;

use acklog_replication::metadata::{ElectionType, PartitionId};

use crate::history::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use crate::ids::{CLIENTS, Host, host_of};
use crate::random_workload::{add_topic, some_brokers};
use crate::report::Report;
use crate::setup::Setup;
use crate::setup::pick;
use crate::world::{Corruption, World};

const FAULTS_PER_RUN: std::ops::Range<usize> = 6..20;

#[derive(Clone, Copy, Debug)]
enum Kind {
    Kill,
    KillAll,
    Stop,
    PowerCut,
    PowerCutAll,
    Wipe,
    WipeVoter,
    Restore,
    RestoreVoter,
    Unmount,
    FullVoterDisk,
    FailedVoterSync,
    Pause,
    HungLoop,
    Isolate,
    Split,
    CutOneWay,
    ResetLinks,
    SlowNetwork,
    PacketLoss,
    SlowDisk,
    HungDisk,
    FullDisk,
    FailedSync,
    Corruption,
    Administer,
    Reassign,
}

/// With how often each comes, in a run that has it.
const KINDS: &[(Kind, usize)] = &[
    (Kind::Kill, 5),
    (Kind::KillAll, 1),
    (Kind::Stop, 3),
    (Kind::PowerCut, 4),
    (Kind::PowerCutAll, 1),
    (Kind::Wipe, 2),
    (Kind::WipeVoter, 1),
    (Kind::Restore, 4),
    (Kind::RestoreVoter, 3),
    (Kind::Unmount, 2),
    (Kind::FullVoterDisk, 1),
    (Kind::FailedVoterSync, 1),
    (Kind::Pause, 3),
    (Kind::HungLoop, 3),
    (Kind::Isolate, 3),
    (Kind::Split, 2),
    (Kind::CutOneWay, 4),
    (Kind::ResetLinks, 2),
    (Kind::SlowNetwork, 2),
    (Kind::PacketLoss, 1),
    (Kind::SlowDisk, 2),
    (Kind::HungDisk, 2),
    (Kind::FullDisk, 1),
    (Kind::FailedSync, 1),
    (Kind::Corruption, 2),
    (Kind::Administer, 4),
    (Kind::Reassign, 10),
];

type Undo = Box<dyn FnOnce(&mut World)>;

struct RandomRun {
    world: World,
    random: fastrand::Rng,
    partitions: Vec<PartitionId>,
    /// What ends each fault, and when.
    undos: Vec<(Duration, Undo)>,
    /// The manual allows one voter at a time to be without its disk.
    wiped_voter: Option<Host>,
    backed_up: Option<Host>,
    backed_up_voter: Option<Host>,
    /// Partitions that were asked to shrink to one replica, from whose damage nothing could heal.
    may_be_alone: Vec<PartitionId>,
}

pub fn random_run(seed: u64) -> Report {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut run = RandomRun {
        world: World::formed(Setup::random(&mut random), random.u64(..)),
        random,
        partitions: Vec::new(),
        undos: Vec::new(),
        wiped_voter: None,
        backed_up: None,
        backed_up_voter: None,
        may_be_alone: Vec::new(),
    };
    tracing::info!("{:?}", run.world.setup);
    for name in ["a", "b"].into_iter().take(run.random.usize(1..=2)) {
        let partitions = add_topic(&mut run.world, &mut run.random, name);
        run.partitions.extend(partitions);
    }
    let mut kinds = Vec::new();
    while kinds.is_empty() {
        for &(kind, weight) in KINDS.iter().filter(|_| run.random.u8(..5) < 2) {
            kinds.extend(std::iter::repeat_n(kind, weight));
        }
    }
    for _ in 0..run.random.usize(FAULTS_PER_RUN) {
        run.wait_for_next_fault();
        let kind = pick(&mut run.random, &kinds);
        run.inject(kind);
    }
    run.wait_for_next_fault();
    run.world.finish()
}

impl RandomRun {
    /// Lets time pass, and ends the faults that are due.
    fn wait_for_next_fault(&mut self) {
        let (revision, follows_a_change) = (self.world.image.revision(), self.random.u8(..3) == 0);
        let until = self.world.elapsed()
            + if follows_a_change {
                self.longest()
            } else {
                self.span()
            };
        loop {
            self.undos.sort_by_key(|&(due, _)| std::cmp::Reverse(due));
            let next = self.undos.last().map_or(until, |&(due, _)| due.min(until));
            let span = next.saturating_sub(self.world.elapsed());
            let has_changed = |world: &World| follows_a_change && world.image.revision() > revision;
            if self.world.run_within(span, has_changed) || next == until {
                break;
            }
            let (_, undo) = self.undos.pop().expect("one was due");
            undo(&mut self.world);
        }
        if self.random.bool() {
            self.world.interrupt_clients();
            let moment = Duration::from_micros(self.random.u64(..1_500));
            self.world.run_for(moment);
        }
    }

    fn inject(&mut self, kind: Kind) {
        let (host, partition) = (self.victim(), pick(&mut self.random, &self.partitions));
        let hosts = self.world.setup.hosts();
        let other = self.random.usize(CLIENTS..hosts.end);
        let voter = self.random.usize(self.world.setup.voter_hosts());
        let (lag, world) = (self.span() / 8, &mut self.world);
        match kind {
            Kind::Kill => self.take_down(host, World::kill),
            Kind::KillAll => hosts.for_each(|host| self.take_down(host, World::kill)),
            Kind::Stop => self.take_down(host, World::stop),
            Kind::PowerCut => self.take_down(host, World::cut_power),
            Kind::PowerCutAll => hosts.for_each(|host| self.take_down(host, World::cut_power)),
            Kind::Wipe => self.take_down(host, World::wipe),
            Kind::WipeVoter => self.wipe_voter(),
            // A disk that comes back would bring back damage that the budget has written off.
            Kind::Restore | Kind::Unmount if world.has_corrupted_any() => {}
            Kind::Restore => self.restore(host),
            Kind::RestoreVoter => self.restore_voter(),
            Kind::Unmount => {
                self.take_down(host, World::unmount);
                let due = self.world.elapsed() + self.longest() + self.span();
                let remount = move |world: &mut World| {
                    world.remount(host);
                    world.start(host);
                };
                self.undos.push((due, Box::new(remount)));
            }
            Kind::FullVoterDisk => self.toggle(move |world, is_on| {
                world.set_voter_disk_full(voter, is_on);
                world.start(voter);
            }),
            Kind::FailedVoterSync => {
                world.fail_voter_sync(voter);
                self.later(move |world| world.start(voter));
            }
            Kind::Pause => self.toggle(move |world, is_on| world.set_paused(host, is_on)),
            Kind::HungLoop => {
                let index = self.random.usize(..world.loops(host).count().max(1));
                self.toggle(move |world, is_on| world.set_loop_hung(host, index, is_on));
            }
            Kind::Isolate => self.partition(&[host]),
            Kind::Split => {
                let side: Vec<_> = hosts.filter(|_| self.random.bool()).collect();
                self.partition(&side);
            }
            Kind::CutOneWay if other != host => {
                let (from, to) = pick(&mut self.random, &[(host, other), (other, host)]);
                self.toggle(move |world, is_on| world.set_cut(from, to, is_on));
            }
            Kind::CutOneWay => self.toggle(move |world, is_on| {
                let senders = hosts.clone().filter(|&from| from != host);
                senders.for_each(|from| world.set_cut(from, host, is_on));
            }),
            Kind::ResetLinks => world.reset_links(host, other),
            Kind::SlowNetwork => {
                self.toggle(move |world, is_on| world.set_network_lag(host, lag * is_on.into()));
            }
            Kind::PacketLoss => {
                self.toggle(|world, is_on| world.set_packet_loss(100 * u32::from(is_on)))
            }
            Kind::SlowDisk => {
                self.toggle(move |world, is_on| world.set_disk_lag(host, lag * is_on.into()));
            }
            Kind::HungDisk => self.toggle(move |world, is_on| world.set_disk_hung(host, is_on)),
            Kind::FullDisk => self.toggle(move |world, is_on| world.set_disk_full(host, is_on)),
            Kind::FailedSync => world.fail_sync(host),
            Kind::Corruption => self.corrupt(partition),
            Kind::Administer => self.administer(partition),
            Kind::Reassign => self.reassign(partition),
        }
    }

    fn take_down(&mut self, host: Host, fault: fn(&mut World, Host)) {
        fault(&mut self.world, host);
        let dies_again = self.random.u8(..8) == 0;
        self.later(move |world| {
            if dies_again {
                world.start_and_die(host);
            }
            world.start(host);
        });
        // A controlled shutdown may still be going on then.
        let due = self.world.elapsed() + self.longest();
        (self.undos).push((due, Box::new(move |world| world.start(host))));
    }

    fn partition(&mut self, side: &[Host]) {
        let (side, hosts) = (side.to_vec(), self.world.setup.hosts());
        self.toggle(move |world, is_on| {
            for &inner in &side {
                for outer in hosts.clone().filter(|host| !side.contains(host)) {
                    world.set_cut(inner, outer, is_on);
                    world.set_cut(outer, inner, is_on);
                }
            }
        });
    }

    fn wipe_voter(&mut self) {
        if self.can_spare_a_voter() {
            let host = self.random.usize(self.world.setup.voter_hosts());
            self.wiped_voter = Some(host);
            self.world.history.count("wiped voters", 1);
            self.world.wipe(host);
            self.take_down(host, World::wipe_voter);
        }
    }

    /// The first time takes the snapshot. The second restores it, often with every node down.
    fn restore(&mut self, host: Host) {
        let Some(host) = self.backed_up.take() else {
            self.backed_up = Some(host);
            return self.world.back_up(host);
        };
        if self.random.bool() {
            self.inject(Kind::KillAll);
        }
        self.take_down(host, World::restore);
    }

    fn restore_voter(&mut self) {
        let host = self.random.usize(self.world.setup.voter_hosts());
        let Some(host) = self.backed_up_voter else {
            self.backed_up_voter = Some(host);
            return self.world.back_up_voter(host);
        };
        // What the voter forgets must be on all the others, or a majority could lack it.
        let mut voters = self.world.setup.voter_hosts();
        if self.can_spare_a_voter() && voters.all(|host| self.is_current(host)) {
            self.wiped_voter = self.backed_up_voter.take();
            self.take_down(host, World::restore_voter);
        }
    }

    fn can_spare_a_voter(&self) -> bool {
        self.world.setup.voters > 1 && self.wiped_voter.is_none_or(|host| self.is_current(host))
    }

    fn is_current(&self, voter: Host) -> bool {
        let stats = self.world.voter(voter).map(|voter| voter.stats());
        stats.is_some_and(|stats| stats.is_voting && stats.revision == self.world.image.revision())
    }

    fn corrupt(&mut self, id: PartitionId) {
        let state = self.world.state(id);
        let replicas = state.replicas.clone();
        if state.replication_factor() > 1 && !self.may_be_alone.contains(&id) {
            let host = host_of(pick(&mut self.random, &replicas));
            if self.random.bool() {
                self.world.stop(host);
                let has_stopped = |world: &World| !world.is_running(host);
                self.world.run_within(Duration::from_secs(1), has_stopped);
            }
            self.take_down(host, World::kill);
            let bit = pick(&mut self.random, &[0, 1, 2, 3, 17, 31]);
            let how = pick(
                &mut self.random,
                &[
                    Corruption::Bit,
                    Corruption::Range,
                    Corruption::LastEpochBit(bit),
                ],
            );
            self.world.corrupt(host, id, how);
        }
    }

    fn administer(&mut self, id: PartitionId) {
        let via = self.random.usize(self.world.setup.broker_hosts());
        let factor = self.world.state(id).replication_factor();
        let (min_isr, replicas) = (self.random.usize(1..=factor), self.some_brokers(3));
        let (world, flush) = (&mut self.world, ["1", "1000"][self.random.usize(..2)]);
        let rule = ["isr", "min-isr"][self.random.usize(..2)];
        match self.random.u8(..10) {
            8 | 9 => drop(world.configure(via, id, "commit.rule", rule)),
            0 | 1 => drop(world.elect(via, id, ElectionType::Preferred)),
            2 | 3 => drop(world.delete_records(id, self.random.i64(0..4))),
            4 => drop(world.configure(via, id, "min.insync.replicas", &min_isr.to_string())),
            5 => drop(world.configure(via, id, "flush.messages", flush)),
            _ => {
                world.delete_topic(via, "scratch");
                world.create_topic(via, "scratch", &[replicas], &[]);
            }
        }
    }

    /// Starts, redirects or cancels a move, often under a throttle so that faults meet it.
    fn reassign(&mut self, id: PartitionId) {
        let via = self.random.usize(self.world.setup.broker_hosts());
        if self.world.state(id).reassignment.is_some() && self.random.bool() {
            self.world.reassign(via, id, None);
            return;
        }
        if self.random.bool() {
            let side = pick(&mut self.random, &["leader", "follower"]);
            let rate = pick(&mut self.random, &[None, Some(0), Some(500), Some(5_000)]);
            self.world.throttle(via, id, side, rate);
        }
        if self.random.u8(..4) == 0 {
            let host = self.random.usize(self.world.setup.broker_hosts());
            self.world.unregister(via, host);
            self.later(move |world| world.start(host));
        }
        let fewest = if self.world.was_corrupted(id) { 2 } else { 1 };
        let factor = pick(&mut self.random, &[fewest, 2, 2, 3, 3, 3, 4]);
        self.may_be_alone.extend((factor == 1).then_some(id));
        let target = self.some_brokers(factor);
        self.world.reassign(via, id, Some(&target));
    }

    /// A leader, a member of an ISR, the controller or anybody.
    fn victim(&mut self) -> Host {
        let coordinators = [OFFSETS_TOPIC, TRANSACTIONS_TOPIC]
            .into_iter()
            .filter_map(|name| self.world.image.topic_named(name));
        let coordinators = coordinators.flat_map(|topic| topic.iter().map(|(id, _)| id));
        let ids: Vec<_> = self
            .partitions
            .iter()
            .copied()
            .chain(coordinators)
            .collect();
        let id = pick(&mut self.random, &ids);
        let aimed = match self.random.u8(..8) {
            0..3 => self.world.leader(id),
            3..5 => self
                .random
                .choice(&self.world.state(id).isr)
                .copied()
                .map(host_of),
            5 => self.world.controller(),
            _ => None,
        };
        aimed.unwrap_or_else(|| self.random.usize(self.world.setup.hosts()))
    }

    fn toggle(&mut self, set: impl Fn(&mut World, bool) + 'static) {
        set(&mut self.world, true);
        self.later(move |world| set(world, false));
    }

    fn later(&mut self, undo: impl FnOnce(&mut World) + 'static) {
        let due = self.world.elapsed() + self.span().max(self.span());
        self.undos.push((due, Box::new(undo)));
    }

    /// On any scale from a round trip to two sessions.
    fn span(&mut self) -> Duration {
        let divisor = pick(&mut self.random, &[1, 2, 4, 16, 100, 2_000]);
        self.longest() / divisor * self.random.u32(1..=100) / 100
    }

    fn longest(&self) -> Duration {
        2 * self.world.setup.session_timeout
    }

    fn some_brokers(&mut self, most: usize) -> Vec<Host> {
        some_brokers(&self.world, &mut self.random, most)
    }
}
