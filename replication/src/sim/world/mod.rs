//! The machines, the network and the clients, and the loop that runs them.

mod agenda;
mod broker;
mod clients;
mod ending;
mod faults;
mod machine;
mod net;
mod observe;
mod operator;
mod volumes;
mod voter;

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::time::Duration;

use rustc_hash::FxHasher;

use self::agenda::{Agenda, Event, Time, micros};
pub use self::clients::ProducerPlan;
use self::clients::{Producer, Reader};
pub use self::ending::Report;
use self::faults::Flip;
use self::machine::{Input, Machine};
use self::net::{Holder, Net, Packet, Socket};
use super::budget::Budget;
use super::checks::Violations;
use super::history::History;
use super::trace;
use crate::controller::{DEFAULT_SESSION_TIMEOUT, Voter};
use crate::metadata::{BrokerId, Image, PartitionId};
use crate::replica::ReplicaManager;

/// A machine, and the `node.id` of its process.
pub type Host = usize;
/// Where the clients run.
pub const CLIENTS: Host = 0;
/// How long a script waits for a condition.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub struct Setup {
    /// They are hosts 1, 2 and so on.
    pub brokers: usize,
    pub voters: usize,
    /// Whether the voters start at host 1 too, or after the brokers.
    pub is_combined: bool,
    pub session_timeout: Duration,
    pub lag_time_max: Duration,
    pub rebalance_interval: Option<Duration>,
    pub segment_bytes: u64,
    pub checkpoint_interval: Duration,
    pub clamp_min_isr: bool,
}

pub struct World {
    pub setup: Setup,
    pub history: History,
    pub random: fastrand::Rng,
    /// The latest that any voter has applied.
    pub image: Image,
    agenda: Agenda,
    net: Net,
    machines: Vec<Machine>,
    producers: Vec<Producer>,
    readers: Vec<Reader>,
    budget: Budget,
    flips: BTreeMap<PartitionId, Flip>,
    violations: Violations,
    fingerprint: FxHasher,
    _trace: Option<tracing::subscriber::DefaultGuard>,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            brokers: 3,
            voters: 1,
            is_combined: false,
            session_timeout: DEFAULT_SESSION_TIMEOUT,
            lag_time_max: Duration::from_secs(10),
            rebalance_interval: None,
            segment_bytes: 2 << 10,
            checkpoint_interval: Duration::from_secs(5),
            clamp_min_isr: false,
        }
    }
}

impl Setup {
    pub fn hosts(&self) -> std::ops::Range<Host> {
        1..self.voter_hosts().end.max(self.brokers + 1)
    }

    pub fn broker_hosts(&self) -> std::ops::Range<Host> {
        1..self.brokers + 1
    }

    pub fn voter_hosts(&self) -> std::ops::Range<Host> {
        let first = if self.is_combined {
            1
        } else {
            self.brokers + 1
        };
        first..first + self.voters
    }
}

impl World {
    /// Nothing runs yet.
    pub fn new(setup: Setup, seed: u64) -> Self {
        let (mut random, hosts) = (fastrand::Rng::with_seed(seed), setup.hosts().end);
        Self {
            setup,
            history: History::default(),
            image: Image::default(),
            agenda: Agenda::new(),
            net: Net::new(hosts, random.u64(..)),
            machines: (0..hosts).map(|_| Machine::default()).collect(),
            producers: Vec::new(),
            readers: Vec::new(),
            budget: Budget::default(),
            flips: BTreeMap::new(),
            violations: Violations::default(),
            fingerprint: FxHasher::default(),
            random,
            _trace: trace::start(),
        }
    }

    /// Starts every node, and waits until the brokers are active.
    pub fn formed(setup: Setup, seed: u64) -> Self {
        let mut world = Self::new(setup, seed);
        world.setup.hosts().for_each(|host| world.start(host));
        world.run_until(|world| world.setup.broker_hosts().all(|host| world.is_active(host)));
        world
    }

    pub fn elapsed(&self) -> Duration {
        self.agenda.elapsed()
    }

    pub fn node(&self, host: Host) -> Option<&ReplicaManager<usize>> {
        Some(&self.machines[host].broker.as_ref()?.node)
    }

    pub fn voter(&self, host: Host) -> Option<&Voter> {
        Some(&self.machines[host].voter.as_ref()?.voter)
    }

    /// The active controller with the latest term.
    pub fn controller(&self) -> Option<Host> {
        let stats = |host| Some((self.voter(host)?.stats(), host));
        let voters = self.setup.voter_hosts().filter_map(stats);
        let active = voters.filter(|(stats, _)| stats.is_active);
        Some(active.max_by_key(|(stats, _)| stats.term)?.1)
    }

    pub fn is_running(&self, host: Host) -> bool {
        self.machines[host].is_running()
    }

    /// Whether the broker's running process is the one that the controller has on record.
    pub fn is_registered(&self, host: Host) -> bool {
        let epoch = (self.machines[host].broker.as_ref()).and_then(|broker| broker.epoch);
        let known = self.image.broker(broker_id(host));
        known.is_some_and(|known| Some(known.epoch) == epoch)
    }

    /// Whether it is unfenced too, and knows it.
    pub fn is_active(&self, host: Host) -> bool {
        let knows = |node: &ReplicaManager<usize>| node.image().is_active(broker_id(host));
        self.is_registered(host)
            && self.image.is_active(broker_id(host))
            && self.node(host).is_some_and(knows)
    }

    pub fn run_for(&mut self, span: Duration) {
        self.run_within(span, |_| false);
    }

    /// Returns how long it took.
    #[track_caller]
    pub fn run_until(&mut self, is_done: impl Fn(&Self) -> bool) -> Duration {
        let start = self.elapsed();
        let held = self.run_within(PATIENCE, is_done);
        assert!(held, "the condition never held\n{}", self.describe());
        self.elapsed() - start
    }

    /// Stops at the very event that makes the condition hold. Returns whether one did.
    pub fn run_within(&mut self, span: Duration, is_done: impl Fn(&Self) -> bool) -> bool {
        let limit = self.agenda.time + micros(span);
        let mut held = is_done(self);
        while !held && let Some(event) = self.agenda.next(limit) {
            self.fingerprint.write_u64(self.agenda.time);
            event.hash(&mut self.fingerprint);
            match event {
                Event::Arrival(socket) => self.deliver(socket),
                Event::Wake(host) => self.wake(host),
                Event::Work(host, number) => self.work(host, number),
                Event::Producer(index) => self.tick_producer(index),
                Event::Reader(index) => self.tick_reader(index),
            }
            held = is_done(self);
        }
        trace::enter(self.elapsed(), CLIENTS);
        held
    }

    /// Does a kernel's part: accepts, refuses or resets, and queues the rest for the process.
    fn deliver(&mut self, socket: Socket) {
        let host = self.net.host(socket);
        while let Some(packet) = self.net.receive(socket, self.agenda.time) {
            match (packet, self.net.holder(socket)) {
                (Packet::Dial(port), _) if self.machines[host].listens_on(port) => {
                    self.net.hold(socket, Holder::Accepted(port));
                    self.send(socket, Packet::Connected);
                    let input = Input::Packet(socket, Packet::Dial(port));
                    self.machines[host].inbox.push_back(input);
                }
                (Packet::Dial(_), _) => self.send(socket, Packet::Refused),
                (Packet::Closed | Packet::Refused, None) => {}
                (_, None) => self.send(socket, Packet::Closed),
                (packet, Some(&Holder::Producer(index))) => self.tell_producer(index, packet),
                (packet, Some(_)) => {
                    let input = Input::Packet(socket, packet);
                    self.machines[host].inbox.push_back(input);
                }
            }
        }
        self.attend(host);
    }

    fn send(&mut self, socket: Socket, packet: Packet) {
        self.net.send(socket, packet, &mut self.agenda);
    }

    fn close(&mut self, socket: Socket) {
        self.net.close(socket, &mut self.agenda);
    }

    /// Mostly short, and now and then far longer.
    fn jitter(&mut self, usual: Time) -> Time {
        let longest = if self.random.u8(..16) == 0 {
            usual * 20
        } else {
            usual
        };
        self.random.u64(..=longest)
    }
}

pub fn broker_id(host: Host) -> BrokerId {
    BrokerId(host as i32)
}

pub fn host_of(broker: BrokerId) -> Host {
    broker.0 as Host
}
