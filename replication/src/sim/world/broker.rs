//! Drives a [`ReplicaManager`] as a broker's event loop does.

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use acklog_engine::{DataDir, DataDirError, LogConfig, Now, Offset};

use super::clients::encode;
use super::machine::{Input, Work};
use super::net::{Holder, Packet, Peer, Port, Socket};
use super::{Host, World, broker_id, host_of};
use crate::controller::DEFAULT_HEARTBEAT_INTERVAL;
use crate::membership::{self, MembershipConfig, Ticket};
use crate::metadata::{AdminReply, BrokerEpoch, Endpoint, PartitionId, Registration};
use crate::replica::wire::{Push, ToFollower};
use crate::replica::{Effect, PartitionError, ReplicaConfig, ReplicaManager, Storage, Write};
use crate::sim::checks::Checker;

pub const DATA_DIR: &str = "/data";
/// A produce request's `timeout_ms`.
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);
/// The ticket of a write that nobody waits for.
pub const NOBODY: usize = usize::MAX;

pub struct BrokerShell {
    /// A ticket is the number of an attempt in the history.
    pub node: ReplicaManager<usize>,
    pub epoch: Option<BrokerEpoch>,
    pub replies: BTreeMap<Ticket, AdminReply>,
    /// Each log's high watermark, as the checkers last saw it.
    pub observed: BTreeMap<PartitionId, Offset>,
    pub exit: Option<Exit>,
    host: Host,
    dir: Arc<DataDir>,
    sockets: BTreeMap<Peer, Socket>,
    /// Until the broker is in the cluster, its callers wait in the listener's queue.
    backlog: Option<Vec<(Socket, Packet)>>,
    /// Writes that have not been appended yet, in order.
    requests: VecDeque<(Option<Socket>, usize)>,
    callers: BTreeMap<usize, Socket>,
    reads: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Orderly,
    Failed,
}

impl BrokerShell {
    pub fn open(host: Host, world: &mut World) -> Result<Self, DataDirError> {
        let disk = Arc::new(world.machines[host].disk.clone());
        let dir = Arc::new(DataDir::open(disk, Path::new(DATA_DIR), host as i32)?);
        let now = world.agenda.now();
        let storage = Storage::open(dir.clone(), now)?;
        Ok(Self {
            node: ReplicaManager::new(config(host, world), storage, world.random.u64(..), now),
            epoch: None,
            replies: BTreeMap::new(),
            observed: BTreeMap::new(),
            exit: None,
            host,
            dir,
            sockets: BTreeMap::new(),
            backlog: Some(Vec::new()),
            requests: VecDeque::new(),
            callers: BTreeMap::new(),
            reads: Vec::new(),
        })
    }

    pub fn take(&mut self, input: Input, now: Now, world: &mut World) {
        match input {
            Input::Packet(socket, packet) => match world.net.holder(socket) {
                Some(&Holder::Broker(peer)) => self.hear_peer(peer, packet, now.instant, world),
                Some(_) => self.hear_caller(socket, packet, world),
                None => {}
            },
            Input::JobDone(partition, done) => self.node.handle_job(partition, done),
            Input::LogTaskDone(done) => self.node.handle_task(done),
            Input::Produce(attempt) => self.requests.push_back((None, attempt)),
            Input::Read(reader) => self.reads.push(reader),
            Input::Nudge => {}
        }
    }

    /// Returns the next deadline.
    pub fn advance(&mut self, now: Now, world: &mut World) -> Option<Instant> {
        if (self.node.next_deadline()).is_some_and(|at| at <= now.instant) {
            self.node.handle_timeout();
        }
        self.carry_out_effects(world);
        if self.backlog.is_some() && self.node.membership().is_active() {
            for (socket, packet) in self.backlog.take().into_iter().flatten() {
                self.take(Input::Packet(socket, packet), now, world);
            }
            self.carry_out_effects(world);
        }
        if self.backlog.is_none() && !(self.requests.is_empty() && self.reads.is_empty()) {
            self.serve_writes(now, world);
            for reader in self.reads.drain(..) {
                world.read(reader, &mut self.node);
            }
            self.carry_out_effects(world);
        }
        self.node.next_deadline()
    }

    fn hear_peer(&mut self, peer: Peer, packet: Packet, now: Instant, world: &mut World) {
        let node = &mut self.node;
        match (packet, peer) {
            (Packet::ToLeader(message), Peer::Follower(id)) => {
                node.handle_from_follower(id.into(), message)
            }
            (Packet::ToFollower(message, payload), Peer::Leader(id)) => {
                match message {
                    ToFollower::Stream(_, Push::Diverged { .. }) => {
                        world.history.count("truncations", 1);
                    }
                    ToFollower::Stream(_, Push::Rebuild) => world.history.count("rebuilds", 1),
                    _ => {}
                }
                node.handle_from_leader(id.into(), message, &payload);
            }
            (Packet::Frame(frame), Peer::Voter(id)) => {
                if node.membership().handle_frame(id, &frame, now).is_err() {
                    node.membership().handle_closed(id, now);
                    self.close(peer, world);
                }
            }
            (Packet::Connected, Peer::Voter(id)) => node.membership().handle_connected(id, now),
            (Packet::Connected, Peer::Leader(id)) => {
                node.handle_leader_connected(id.into());
                self.send(peer, Packet::Hello(broker_id(self.host)), world);
            }
            (Packet::Closed | Packet::Refused, _) => {
                match peer {
                    Peer::Voter(id) => node.membership().handle_closed(id, now),
                    Peer::Leader(id) => node.handle_leader_closed(id.into()),
                    Peer::Follower(id) => node.handle_follower_closed(id.into()),
                }
                let socket = self.sockets.remove(&peer).expect("it was open");
                world.net.release(socket);
            }
            (packet, _) => unreachable!("{packet:?} from {peer:?}"),
        }
    }

    fn hear_caller(&mut self, socket: Socket, packet: Packet, world: &mut World) {
        if let Some(backlog) = &mut self.backlog {
            return backlog.push((socket, packet));
        }
        match packet {
            Packet::Dial(_) => {}
            Packet::Produce(attempt) => self.requests.push_back((Some(socket), attempt)),
            Packet::Hello(id) if self.node.image().broker(id).is_some() => {
                self.close(Peer::Follower(id), world);
                self.sockets.insert(Peer::Follower(id), socket);
                world.net.hold(socket, Holder::Broker(Peer::Follower(id)));
                self.node.handle_follower_connected(id.into());
            }
            _ => world.close(socket),
        }
    }

    /// A write that must wait for the disk holds up the later ones of its connection.
    fn serve_writes(&mut self, now: Now, world: &mut World) {
        let mut parked = Vec::new();
        for (caller, attempt) in std::mem::take(&mut self.requests) {
            if parked.contains(&caller) || !self.produce(caller, attempt, now, world) {
                parked.push(caller);
                if caller.is_none_or(|socket| world.net.holder(socket).is_some()) {
                    self.requests.push_back((caller, attempt));
                }
            }
        }
    }

    /// Returns whether the node has dealt with it.
    fn produce(
        &mut self,
        caller: Option<Socket>,
        ticket: usize,
        now: Now,
        world: &mut World,
    ) -> bool {
        let attempt = &world.history.attempts[ticket];
        let (id, mut bytes) = (attempt.batch.partition, encode(&attempt.batch, now.wall));
        let write = Write {
            acks: attempt.acks,
            deadline: now.instant + WRITE_TIMEOUT,
            ticket,
        };
        let epoch = world.observe_leader(self.host, id, &self.node);
        let outcome = (self.node).on_leader(id, None, |leader| leader.produce(&mut bytes, write));
        if outcome == Err(PartitionError::NotYet) {
            return false;
        }
        world.history.attempts[ticket].epoch = epoch;
        self.callers.extend(caller.map(|socket| (ticket, socket)));
        if let (Ok(produced), Some(epoch)) = (&outcome, epoch) {
            world.observe_append(ticket, epoch, produced.appended);
        }
        if !outcome.as_ref().is_ok_and(|produced| produced.must_wait) {
            self.answer(ticket, outcome.map(drop), world);
        }
        true
    }

    fn answer(&mut self, ticket: usize, outcome: Result<(), PartitionError>, world: &mut World) {
        let Some(attempt) = world.history.attempts.get_mut(ticket) else {
            return;
        };
        // A write may outlive its epoch, when the same broker leads the next one too.
        let leadership = self.node.leadership(attempt.batch.partition);
        attempt.epoch = leadership.map(|(epoch, _)| epoch).or(attempt.epoch);
        let (records, first) = (&attempt.batch.records, attempt.first);
        tracing::debug!("records {records:?} at {first:?}: {outcome:?}");
        attempt.answer = Some(outcome);
        if let Some(socket) = self.callers.remove(&ticket) {
            world.send(socket, Packet::Answer(ticket));
        }
    }

    fn carry_out_effects(&mut self, world: &mut World) {
        while self.exit != Some(Exit::Failed)
            && let Some(effect) = self.node.poll_effect()
        {
            match effect {
                Effect::DialLeader(to) => self.dial(Peer::Leader(to.broker), world),
                Effect::CloseLeader(to) => self.close(Peer::Leader(to.broker), world),
                Effect::ToLeader(to, message) => {
                    self.send(Peer::Leader(to.broker), Packet::ToLeader(message), world);
                }
                Effect::ToFollower(to, message, payload) => {
                    let packet = Packet::ToFollower(message, payload);
                    self.send(Peer::Follower(to.broker), packet, world);
                }
                Effect::Job(partition, job) => world.submit(self.host, Work::Job(partition, job)),
                Effect::Task(task) => world.submit(self.host, Work::Task(task)),
                Effect::WriteCompleted(settled) => {
                    self.answer(settled.ticket, settled.outcome, world)
                }
                Effect::Readable(_) => {}
                Effect::Membership(effect) => self.carry_out_for_membership(effect, world),
            }
        }
    }

    fn carry_out_for_membership(&mut self, effect: membership::Effect, world: &mut World) {
        use membership::Effect;
        match effect {
            Effect::Dial(id) => self.dial(Peer::Voter(id), world),
            Effect::Close(id) => self.close(Peer::Voter(id), world),
            Effect::Send(id, frame) => self.send(Peer::Voter(id), Packet::Frame(frame), world),
            Effect::Registered { cluster_id, epoch } => {
                self.epoch = Some(epoch);
                if self.dir.join_cluster(&cluster_id.to_string()).is_err() {
                    self.exit = Some(Exit::Failed);
                }
            }
            Effect::Reply(ticket, reply) => drop(self.replies.insert(ticket, reply)),
            Effect::Changed(_) | Effect::ReportLog(_) => {}
            Effect::MayStop => self.exit = Some(Exit::Orderly),
            Effect::Fatal(fatal) => {
                if !matches!(fatal, membership::Fatal::Unregistered { .. }) {
                    world.blame(Checker::Healing, format!("broker {}: {fatal}", self.host));
                }
                self.exit = Some(Exit::Failed);
            }
        }
    }

    fn dial(&mut self, peer: Peer, world: &mut World) {
        self.close(peer, world);
        let to = match peer {
            Peer::Voter(id) => (id.0 as Host, Port::Voter),
            Peer::Leader(id) | Peer::Follower(id) => (host_of(id), Port::Broker),
        };
        let from = (self.host, Holder::Broker(peer));
        let socket = world.net.dial(from, to, &mut world.agenda);
        self.sockets.insert(peer, socket);
    }

    fn send(&self, peer: Peer, packet: Packet, world: &mut World) {
        if let Some(&socket) = self.sockets.get(&peer) {
            world.send(socket, packet);
        }
    }

    fn close(&mut self, peer: Peer, world: &mut World) {
        if let Some(socket) = self.sockets.remove(&peer) {
            world.close(socket);
        }
    }
}

fn config(host: Host, world: &World) -> ReplicaConfig {
    let setup = world.setup.clone();
    let inter_broker = Endpoint {
        host: "broker".to_owned(),
        port: host as u16,
    };
    ReplicaConfig {
        membership: MembershipConfig {
            id: broker_id(host),
            voters: world.voter_ids(),
            registration: Registration {
                inter_broker,
                ..Registration::default()
            },
            heartbeat_interval: DEFAULT_HEARTBEAT_INTERVAL,
        },
        topic_defaults: Default::default(),
        lag_time_max: setup.lag_time_max,
        clamp_min_isr: setup.clamp_min_isr,
        internal_topics: Vec::new(),
        windows: Default::default(),
        observer: None,
        adjust_log: Arc::new(move |log: &mut LogConfig| {
            log.segment_bytes = setup.segment_bytes;
            log.checkpoint_interval = setup.checkpoint_interval;
        }),
    }
}
