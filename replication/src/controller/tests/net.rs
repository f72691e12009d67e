//! Voters and brokers on an in-memory network that delivers at once, under a simulated clock.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use acklog_engine::sim::MemDisk;
use bytes::Bytes;

use crate::controller::{self, Link, Voter, VoterConfig, VoterError};
use crate::membership::{self, Membership, MembershipConfig, Startup};
use crate::metadata::{BrokerId, Endpoint, Registration, VoterId};

pub const DIR: &str = "/controller";
const TIMEOUT: Duration = Duration::from_secs(30);

/// A voter by its id, or a broker by its port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Node {
    Voter(i32),
    Broker(u16),
}

pub struct Broker {
    pub membership: Membership,
    /// The effects that are not about links.
    pub told: Vec<membership::Effect>,
}

enum Delivery {
    Frame(Bytes),
    Closed,
}

pub struct Net {
    pub now: Instant,
    pub disks: BTreeMap<i32, MemDisk>,
    pub voters: BTreeMap<i32, Voter>,
    pub brokers: BTreeMap<u16, Broker>,
    pub failures: Vec<VoterError>,
    /// These neither run nor read, but their sockets stay open.
    pub frozen: BTreeSet<Node>,
    /// These speak as the first release does, and hang up on a frame of a later version.
    pub outdated: BTreeSet<Node>,
    /// Who dialled whom.
    links: BTreeMap<u64, (Node, i32)>,
    inboxes: BTreeMap<Node, VecDeque<(Link, Delivery)>>,
    next_link: u64,
    random: fastrand::Rng,
}

impl Net {
    /// Voters 1, 2 and so on, none of them started.
    pub fn new(voters: i32, seed: u64) -> Self {
        println!("seed {seed}");
        Self {
            now: Instant::now(),
            disks: (1..=voters).map(|id| (id, MemDisk::new())).collect(),
            voters: BTreeMap::new(),
            brokers: BTreeMap::new(),
            failures: Vec::new(),
            frozen: BTreeSet::new(),
            outdated: BTreeSet::new(),
            links: BTreeMap::new(),
            inboxes: BTreeMap::new(),
            next_link: 0,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn config(&self, id: i32) -> VoterConfig {
        let voters = self.disks.keys().copied().map(VoterId).collect();
        VoterConfig {
            compact_after_bytes: 1 << 10,
            ..VoterConfig::new(VoterId(id), voters)
        }
    }

    pub fn open(&mut self, disk: i32, config: VoterConfig) -> Result<Voter, VoterError> {
        let disk = Arc::new(self.disks[&disk].clone());
        Voter::open(disk, Path::new(DIR), config, self.random.u64(..), self.now)
    }

    pub fn start_voter(&mut self, id: i32) {
        let voter = self.open(id, self.config(id)).unwrap();
        self.voters.insert(id, voter);
    }

    pub fn start_broker(&mut self, port: u16, id: i32, startup: Startup) {
        let host = "broker".to_owned();
        let config = MembershipConfig {
            id: BrokerId(id),
            voters: self.config(1).voters,
            registration: Registration {
                inter_broker: Endpoint { host, port },
                ..Registration::default()
            },
            heartbeat_interval: controller::DEFAULT_HEARTBEAT_INTERVAL,
        };
        let membership = Membership::new(config, startup, self.random.u64(..), self.now);
        let told = Vec::new();
        self.brokers.insert(port, Broker { membership, told });
    }

    /// A voter loses its power too.
    pub fn kill(&mut self, node: Node) {
        match node {
            Node::Broker(port) => drop(self.brokers.remove(&port)),
            Node::Voter(id) => {
                self.voters.remove(&id);
                self.disks[&id].power_cut(self.random.u64(..));
            }
        }
        self.cut_links(node);
        self.drop_unread(node);
        self.frozen.remove(&node);
    }

    pub fn drop_unread(&mut self, node: Node) {
        self.inboxes.remove(&node);
    }

    pub fn cut_links(&mut self, node: Node) {
        for (link, (dialler, voter)) in self.links.clone() {
            if node == dialler || node == Node::Voter(voter) {
                self.links.remove(&link);
                self.post(dialler, Link::Dialled(VoterId(voter)), Delivery::Closed);
                self.post(Node::Voter(voter), Link::Accepted(link), Delivery::Closed);
            }
        }
    }

    /// Returns the simulated time that it took.
    #[track_caller]
    pub fn run_until(&mut self, is_done: impl Fn(&Self) -> bool) -> Duration {
        let start = self.now;
        loop {
            while self.turn() {}
            if is_done(self) {
                return self.now - start;
            }
            let runs = |node| !self.frozen.contains(&node);
            let voters = self.voters.iter().filter(|(id, _)| runs(Node::Voter(**id)));
            let brokers = self.brokers.iter().filter(|(p, _)| runs(Node::Broker(**p)));
            let brokers = brokers.filter_map(|(_, broker)| broker.membership.next_deadline());
            let next = voters.map(|(_, v)| v.next_deadline()).chain(brokers).min();
            let next = next.unwrap_or(self.now + Duration::from_secs(1));
            assert!(next > self.now, "a deadline has passed unhandled");
            assert!(next < start + TIMEOUT, "the condition never held");
            self.now = next;
        }
    }

    pub fn run_for(&mut self, duration: Duration) {
        let end = self.now + duration;
        self.run_until(|net| net.now >= end);
    }

    /// Lets every node run once. Returns whether anything happened.
    fn turn(&mut self) -> bool {
        let voters = self.voters.keys().map(|&id| Node::Voter(id));
        let brokers = self.brokers.keys().map(|&port| Node::Broker(port));
        let nodes = voters.chain(brokers).filter(|n| !self.frozen.contains(n));
        let mut is_busy = false;
        for node in nodes.collect::<Vec<_>>() {
            let inbox = self.inboxes.remove(&node).unwrap_or_default();
            is_busy |= match node {
                Node::Voter(id) => self.run_voter(id, inbox),
                Node::Broker(port) => self.run_broker(port, inbox),
            };
        }
        is_busy
    }

    fn run_voter(&mut self, id: i32, inbox: VecDeque<(Link, Delivery)>) -> bool {
        let (node, now) = (Node::Voter(id), self.now);
        let mut voter = self.voters.remove(&id).unwrap();
        for (link, delivery) in inbox {
            match delivery {
                Delivery::Frame(frame) => voter.handle_frame(link, &frame, now).unwrap(),
                Delivery::Closed => voter.handle_closed(link, false, now),
            }
        }
        if let Err(error) = voter.advance(now) {
            self.failures.push(error);
            self.kill(node);
            return true;
        }
        let mut is_busy = false;
        while let Some(effect) = voter.poll_effect() {
            is_busy = true;
            match effect {
                controller::Effect::Dial(to) => match self.dial(node, to) {
                    true => voter.handle_connected(to, now),
                    false => voter.handle_closed(Link::Dialled(to), true, now),
                },
                controller::Effect::Close(link) => self.pass(node, link, Delivery::Closed),
                controller::Effect::Send(link, frame) => {
                    self.pass(node, link, Delivery::Frame(frame))
                }
                controller::Effect::Probe(probe) => {
                    if !self.brokers.contains_key(&probe.address.port) {
                        voter.handle_probe_refused(&probe);
                    }
                }
            }
        }
        self.voters.insert(id, voter);
        is_busy
    }

    fn run_broker(&mut self, port: u16, inbox: VecDeque<(Link, Delivery)>) -> bool {
        let (node, now) = (Node::Broker(port), self.now);
        let mut broker = self.brokers.remove(&port).unwrap();
        let membership = &mut broker.membership;
        for (link, delivery) in inbox {
            let Link::Dialled(voter) = link else {
                unreachable!("brokers accept no links");
            };
            match delivery {
                Delivery::Frame(frame) => membership.handle_frame(voter, &frame, now).unwrap(),
                Delivery::Closed => membership.handle_closed(voter, now),
            }
        }
        membership.handle_timeout(now);
        let mut is_busy = false;
        while let Some(effect) = membership.poll_effect() {
            is_busy = true;
            match effect {
                membership::Effect::Dial(to) => match self.dial(node, to) {
                    true => membership.handle_connected(to, now),
                    false => membership.handle_closed(to, now),
                },
                membership::Effect::Close(to) => {
                    self.pass(node, Link::Dialled(to), Delivery::Closed)
                }
                membership::Effect::Send(to, frame) => {
                    self.pass(node, Link::Dialled(to), Delivery::Frame(frame));
                }
                other => broker.told.push(other),
            }
        }
        self.brokers.insert(port, broker);
        is_busy
    }

    fn dial(&mut self, from: Node, to: VoterId) -> bool {
        let Some(voter) = self.voters.get_mut(&to.0) else {
            return false;
        };
        self.next_link += 1;
        voter.handle_accepted(self.next_link, self.now);
        self.links.insert(self.next_link, (from, to.0));
        true
    }

    /// Delivers to the other end of a link, if it is open.
    fn pass(&mut self, from: Node, link: Link, mut delivery: Delivery) {
        let found = self.links.iter().find_map(|(&number, &(dialler, voter))| {
            let dialling_end = (dialler, Link::Dialled(VoterId(voter)));
            let accepting_end = (Node::Voter(voter), Link::Accepted(number));
            match (from, link) {
                end if end == dialling_end => Some((number, accepting_end)),
                end if end == accepting_end => Some((number, dialling_end)),
                _ => None,
            }
        });
        if let Some((number, (to, link))) = found {
            match &mut delivery {
                Delivery::Frame(frame) if self.outdated.contains(&from) => {
                    frame.truncate(frame.len() - 1);
                }
                Delivery::Frame(frame) if self.outdated.contains(&to) && frame[0] != 1 => {
                    return self.cut_links(to);
                }
                Delivery::Frame(_) => {}
                Delivery::Closed => drop(self.links.remove(&number)),
            }
            self.post(to, link, delivery);
        }
    }

    fn post(&mut self, to: Node, link: Link, delivery: Delivery) {
        let inbox = self.inboxes.entry(to).or_default();
        inbox.push_back((link, delivery));
    }
}
