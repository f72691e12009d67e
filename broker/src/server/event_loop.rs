//! The one thread that owns every partition and every client.
//!
//! A turn takes all the input that is there, lets the state machines draw the consequences, and
//! writes to each socket once. So the busier the broker, the more each system call carries.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use acklog_engine::{DataDir, Finished, Job, LogConfig, Now, Workers};
use acklog_protocol::connection::Connection;
use acklog_replication::membership::{self, MembershipConfig};
use acklog_replication::metadata::{Endpoint, PartitionId};
use acklog_replication::replica::{Effect, NodeConfig, Settled, Storage, TaskDone, wire};
use bytes::Bytes;
use crossbeam::channel::Receiver;
use mio::net::TcpListener;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};

use super::clients::{Clients, Parked};
use super::coordination::Coordination;
use super::peers::{Peer, Peers};
use super::requests::{End, MAX_UNSENT_BYTES, Service};
use super::{Command, ServerError};
use crate::admin::{Close, offsets_topic};
use crate::api::{ClientId, Node, Ticket};
use crate::metrics::Page;
use crate::settings::Settings;

pub(super) const COMMANDS: Token = Token(0);
const WORKERS: Token = Token(1);
const FIRST_LISTENER: usize = 2;
const FIRST_CLIENT: usize = 1 << 10;
const FIRST_LINK: usize = 1 << 30;
const MAX_EVENTS: usize = 1_024;
/// How often idle clients are looked for, and a failed `accept` is tried again.
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// A misbehaving client may reconnect thousands of times a second.
const MAX_COMPLAINTS_PER_SWEEP: usize = 10;
/// How long a stopping broker waits for tasks that hold a log.
const TASK_PATIENCE: Duration = Duration::from_secs(10);

/// What comes back from the workers.
enum Errand {
    Job(PartitionId),
    Task(TaskDone),
    Resolved(Peer, Vec<SocketAddr>),
}

pub(super) struct EventLoop {
    poll: Poll,
    listeners: Vec<TcpListener>,
    service: Service,
    clients: Clients,
    peers: Peers,
    workers: Workers<Errand>,
    dir: Arc<DataDir>,
    now: Now,
    /// Submitted after this turn's sockets are written, so that followers sync while we do.
    jobs: Vec<(PartitionId, Job)>,
    tasks_out: usize,
    finished: Vec<Finished<Errand>>,
    flushing: Vec<ClientId>,
    next_sweep: Instant,
    complaints: usize,
    is_announced: bool,
    phase: Phase,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Running,
    HandingOver,
    Stopped,
}

impl EventLoop {
    pub(super) fn new(
        settings: Settings,
        dir: Arc<DataDir>,
        poll: Poll,
        sockets: Vec<std::net::TcpListener>,
    ) -> Result<Self, ServerError> {
        let (registry, workers) = (poll.registry(), Workers::new()?);
        registry.register(
            &mut SourceFd(&workers.as_raw_fd()),
            WORKERS,
            Interest::READABLE,
        )?;
        let mut listeners = Vec::new();
        for (index, socket) in sockets.into_iter().enumerate() {
            socket.set_nonblocking(true)?;
            let mut listener = TcpListener::from_std(socket);
            registry.register(
                &mut listener,
                Token(FIRST_LISTENER + index),
                Interest::READABLE,
            )?;
            listeners.push(listener);
        }
        let storage = Storage::open(dir.clone(), Now::read())?;
        let (id, path, syncs) = (settings.node_id, dir.path().display(), workers.backend());
        tracing::info!("broker {id} has opened {path} with syncs={syncs}; joining the cluster");
        let (seed, other_seed) = uuid::Uuid::new_v4().as_u64_pair();
        let now = Now::read();
        let node = Node::new(node_config(&settings), storage, seed, now);
        let groups = Coordination::new(&settings.groups, other_seed);
        Ok(Self {
            peers: Peers::new(id, registry, Token(FIRST_LINK))?,
            poll,
            listeners,
            service: Service::new(settings, node, groups),
            clients: Clients::default(),
            workers,
            dir,
            now,
            jobs: Vec::new(),
            tasks_out: 0,
            finished: Vec::new(),
            flushing: Vec::new(),
            next_sweep: now.instant,
            complaints: 0,
            is_announced: false,
            phase: Phase::Running,
        })
    }

    pub(super) fn run(
        mut self,
        commands: &Receiver<Command>,
        voter_page: impl Fn() -> Page,
    ) -> Result<(), ServerError> {
        let mut events = Events::with_capacity(MAX_EVENTS);
        while self.phase != Phase::Stopped {
            let timeout = self.timeout();
            match self.poll.poll(&mut events, Some(timeout)) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                outcome => outcome?,
            }
            self.now = Now::read();
            self.service.node.set_time(self.now);
            for event in &events {
                match event.token() {
                    COMMANDS => commands.try_iter().for_each(|c| self.obey(c, &voter_page)),
                    WORKERS => self.collect(),
                    Token(FIRST_LINK..) => self.peers.links.notice(event),
                    Token(at @ FIRST_CLIENT..) => self.clients.notice(at - FIRST_CLIENT, event),
                    Token(_) => self.accept(),
                }
            }
            self.turn()?;
        }
        self.close()
    }

    fn timeout(&self) -> Duration {
        if self.clients.waits.ready_count() > 0 || self.peers.links.has_work() {
            return Duration::ZERO;
        }
        let now = self.now.instant;
        let deadlines = [
            self.service.node.next_deadline(),
            self.service.groups.next_deadline(now),
            self.clients.waits.next_deadline(),
        ];
        let first = deadlines
            .into_iter()
            .flatten()
            .fold(self.next_sweep, Ord::min);
        first.saturating_duration_since(now)
    }

    fn turn(&mut self) -> Result<(), ServerError> {
        let now = self.now.instant;
        // Input comes before timers, so that a pause of our own is not blamed on a peer.
        self.peers.receive(&mut self.service.node, now);
        if self
            .service
            .node
            .next_deadline()
            .is_some_and(|at| at <= now)
        {
            self.service.node.handle_timeout();
        }
        self.clients.handle_timeout(now);
        if self.next_sweep <= now {
            self.sweep();
        }
        self.carry_out_effects()?;
        for _ in 0..self.clients.waits.ready_count() {
            if let Some(id) = self.clients.next_ready() {
                self.serve(id);
            }
        }
        self.service
            .groups
            .advance(&mut self.service.node, self.now);
        self.carry_out_effects()?;
        self.flush_clients();
        self.peers.links.flush();
        for (partition, job) in self.jobs.drain(..) {
            self.workers.submit(Errand::Job(partition), job);
        }
        Ok(())
    }

    fn carry_out_effects(&mut self) -> Result<(), ServerError> {
        loop {
            let Service { node, groups, .. } = &mut self.service;
            if let Some((client, frame)) = groups.poll_reply(node, self.now) {
                self.deliver(client, frame);
            } else if let Some(effect) = node.poll_effect() {
                self.carry_out(effect)?;
            } else {
                return Ok(());
            }
        }
    }

    fn carry_out(&mut self, effect: Effect<Ticket>) -> Result<(), ServerError> {
        match effect {
            Effect::ToFollower(follower, message, payload) => {
                if let Some(output) = self.peers.output(Peer::Follower(follower)) {
                    wire::write(&message, payload, output);
                }
            }
            Effect::ToLeader(leader, message) => {
                if let Some(output) = self.peers.output(Peer::Leader(leader)) {
                    wire::write(&message, Bytes::new(), output);
                }
            }
            Effect::Settled(settled) => self.settle(settled),
            Effect::Readable(partition) => {
                self.clients.wake_readers(partition);
                self.service.groups.notice(partition);
            }
            Effect::Job(partition, job) => self.jobs.push((partition, job)),
            Effect::Task(task) => {
                self.tasks_out += 1;
                self.workers.spawn(|| Errand::Task(task.run()));
            }
            Effect::DialLeader(leader) => {
                if let Some(broker) = self.service.node.image().broker(leader) {
                    let endpoint = broker.registration.inter_broker.clone();
                    self.dial(Peer::Leader(leader), endpoint);
                }
            }
            Effect::CloseLeader(leader) => self.peers.close(Peer::Leader(leader)),
            Effect::Membership(effect) => self.carry_out_for_membership(effect)?,
        }
        Ok(())
    }

    fn carry_out_for_membership(&mut self, effect: membership::Effect) -> Result<(), ServerError> {
        use membership::Effect;
        match effect {
            Effect::Dial(voter) => {
                let endpoint = self.service.settings.network.voters[&voter].endpoint();
                self.dial(Peer::Voter(voter), endpoint);
            }
            Effect::Close(voter) => self.peers.close(Peer::Voter(voter)),
            Effect::Send(voter, frame) => self.peers.send_to_voter(voter, &frame),
            // It blocks, but only once, and before anybody is served.
            Effect::Registered { cluster_id, .. } => {
                self.dir.join_cluster(&cluster_id.to_string())?;
            }
            Effect::Changed(_) => {
                self.service.groups.notice_all();
                self.clients.wake_for_disk();
                self.announce();
            }
            Effect::Reply(ticket, reply) => {
                if let Some((client, frame)) = self.service.finish_forwarded(ticket, reply) {
                    self.deliver(client, frame);
                }
            }
            Effect::ReportLog(_) => {}
            Effect::MayStop => self.phase = Phase::Stopped,
            Effect::Fatal(fatal) => return Err(fatal.into()),
        }
        Ok(())
    }

    fn settle(&mut self, settled: Settled<Ticket>) {
        match settled.ticket {
            Ticket::Produce(id, place) => {
                if let Some((client, waits)) = self.clients.get(id) {
                    let (pipeline, connection) = (&mut client.pipeline, &mut client.connection);
                    pipeline.settle(place, &settled, self.now.instant);
                    pipeline.release(&mut connection.output, &mut self.service.meters);
                    if connection.is_readable() || connection.input.buffered() > 0 {
                        waits.wake(client);
                    }
                    waits.flush_later(client);
                }
            }
            Ticket::Deletion(id, topic, place) => {
                if let Some((client, waits)) = self.clients.get(id)
                    && let Some(Parked::Deletion(_, deletion)) = &mut client.parked
                {
                    deletion.settle(topic, place, &settled.outcome);
                    waits.wake(client);
                }
            }
            Ticket::GroupAppend(id, offset) => {
                let offset = settled.outcome.ok().map(|()| offset);
                self.service.groups.settle(id, offset, self.now);
            }
            Ticket::Nobody => {}
        }
    }

    /// Answers a request that was parked elsewhere.
    fn deliver(&mut self, id: ClientId, frame: Result<Bytes, Close>) {
        match (frame, self.clients.get(id)) {
            (Ok(frame), Some((client, waits))) => {
                client.connection.output.share(frame);
                client.last_active = self.now.instant;
                waits.unpark(client);
                waits.flush_later(client);
                waits.wake(client);
            }
            (Ok(_), None) => {}
            (Err(close), _) => self.end(id, close.into()),
        }
    }

    fn serve(&mut self, id: ClientId) {
        if let Some((client, waits)) = self.clients.get(id)
            && let Err(end) = self.service.serve(client, waits, self.now)
        {
            self.end(id, end);
        }
    }

    fn flush_clients(&mut self) {
        self.clients.take_unflushed(&mut self.flushing);
        for index in 0..self.flushing.len() {
            let id = self.flushing[index];
            let Some((client, waits)) = self.clients.get(id) else {
                continue;
            };
            let before = client.connection.output.len();
            if let Err(error) = client.connection.flush() {
                self.end(id, error.into());
            } else if before >= MAX_UNSENT_BYTES
                && client.connection.output.len() < MAX_UNSENT_BYTES
            {
                waits.wake(client);
            }
        }
        self.flushing.clear();
        self.service.meters.replies_sent(Instant::now);
    }

    fn end(&mut self, id: ClientId, end: End) {
        let Some(mut client) = self.clients.remove(id) else {
            return;
        };
        let end = match end {
            End::Follower(hello) => {
                let adopted = (self.peers).adopt(client.connection, hello, &mut self.service.node);
                match adopted {
                    Ok(()) => return,
                    Err(error) => End::Io(error),
                }
            }
            end => {
                // The requests before the bad one still get their answers, if the socket has room.
                (client.pipeline).release(&mut client.connection.output, &mut self.service.meters);
                let _ = client.connection.flush();
                end
            }
        };
        if !matches!(&end, End::Io(error) if error.kind() != io::ErrorKind::Other) {
            self.complain(format_args!("closing {}: {end}", client.address));
        }
    }

    /// Until the broker is in the cluster, clients wait in the listeners' queues.
    fn accept(&mut self) {
        for listener in (0..self.listeners.len())
            .filter(|_| self.is_announced)
            .collect::<Vec<_>>()
        {
            loop {
                match self.accept_one(listener) {
                    Ok(()) => {}
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                    Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                    Err(error) => break self.complain(format_args!("cannot accept: {error}")),
                }
            }
        }
    }

    fn accept_one(&mut self, listener: usize) -> io::Result<()> {
        let (stream, address) = self.listeners[listener].accept()?;
        let settings = &self.service.settings;
        // Followers may come beyond the limit, so that clients cannot stop replication.
        let brokers = self.service.node.image().brokers().len();
        let is_for_followers = settings.network.listeners.len() > 1
            && settings.network.listeners[listener].name == settings.network.inter_broker_listener;
        let limit = settings.max_connections;
        if self.clients.len() >= limit.saturating_add(usize::from(is_for_followers) * brokers) {
            self.complain(format_args!(
                "refusing {address}: max.connections is {limit}"
            ));
            return Ok(());
        }
        let mut connection = Connection::new(stream, settings.max_request_bytes)?;
        let token = Token(FIRST_CLIENT + self.clients.next_slot());
        connection.register(self.poll.registry(), token)?;
        (self.clients).insert(connection, address, listener, self.now.instant);
        Ok(())
    }

    fn announce(&mut self) {
        if !self.is_announced && self.service.node.membership().is_active() {
            self.is_announced = true;
            let settings = &self.service.settings;
            let listeners = settings.network.listeners.iter();
            let addresses: Vec<String> = listeners.map(|l| l.advertised.to_string()).collect();
            tracing::info!(
                "broker {} is ready on {}",
                settings.node_id,
                addresses.join(", ")
            );
            self.accept();
        }
    }

    fn dial(&mut self, peer: Peer, endpoint: Endpoint) {
        let (node, now) = (&mut self.service.node, self.now.instant);
        if let Some(Endpoint { host, port }) = self.peers.dial(peer, endpoint, node, now) {
            self.workers.spawn(move || {
                let addresses = (host, port).to_socket_addrs();
                Errand::Resolved(peer, addresses.into_iter().flatten().collect())
            });
        }
    }

    fn collect(&mut self) {
        self.workers.drain(&mut self.finished);
        let Service { node, groups, .. } = &mut self.service;
        for finished in self.finished.drain(..) {
            match finished {
                Finished::Job(Errand::Job(partition), done) => node.handle_job(partition, done),
                Finished::Task(Errand::Task(done)) => {
                    self.tasks_out -= 1;
                    node.handle_task(done);
                    groups.notice_all();
                }
                Finished::Task(Errand::Resolved(peer, addresses)) => {
                    self.peers
                        .resolved(peer, &addresses, node, self.now.instant);
                }
                _ => unreachable!("an errand comes back the way it went"),
            }
        }
        self.clients.wake_for_disk();
    }

    fn obey(&mut self, command: Command, voter_page: impl Fn() -> Page) {
        let Service {
            node,
            settings,
            meters,
            ..
        } = &mut self.service;
        match command {
            Command::Stop if self.phase == Phase::Running && settings.controlled_shutdown => {
                tracing::info!("handing leadership over before stopping");
                self.phase = Phase::HandingOver;
                node.membership().begin_shutdown(self.now.instant);
            }
            Command::Stop | Command::VoterFailed => self.phase = Phase::Stopped,
            Command::Scrape(answer) => {
                let mut page = voter_page();
                page.is_ready = node.membership().is_active();
                page.add_broker(meters, node.health(), self.clients.len());
                let _ = answer.send(page);
            }
        }
    }

    fn sweep(&mut self) {
        self.next_sweep = self.now.instant + SWEEP_INTERVAL;
        self.complaints = 0;
        if let Some(limit) = self.service.settings.max_idle {
            for id in self.clients.idle(limit, self.now.instant) {
                self.clients.remove(id);
            }
        }
        self.clients.waits.tidy();
        self.accept();
    }

    fn complain(&mut self, complaint: std::fmt::Arguments<'_>) {
        self.complaints += 1;
        if self.complaints <= MAX_COMPLAINTS_PER_SWEEP {
            tracing::warn!("{complaint}");
        }
    }

    fn close(mut self) -> Result<(), ServerError> {
        let deadline = Instant::now() + TASK_PATIENCE;
        while self.tasks_out > 0
            && let Some(left) = deadline.checked_duration_since(Instant::now())
        {
            self.workers.wait(Some(left));
            self.collect();
        }
        // Clients look for the new leaders, and the controller fences us, while the logs are synced.
        drop((self.clients, self.listeners, self.peers));
        self.service.node.close().map_err(ServerError::Stop)?;
        tracing::info!("stopped");
        Ok(())
    }
}

fn node_config(settings: &Settings) -> NodeConfig {
    let producer_expiry = settings.producer_id_expiration;
    NodeConfig {
        membership: MembershipConfig {
            id: settings.node_id,
            voters: settings.network.voters.keys().copied().collect(),
            registration: settings.registration(),
            heartbeat_interval: settings.heartbeat_interval,
        },
        topic_defaults: settings.topic_defaults.clone(),
        adjust_log: Arc::new(move |log: &mut LogConfig| log.producer_expiry = producer_expiry),
        lag_time_max: settings.replica_lag_time_max,
        clamp_min_isr: settings.clamp_min_isr,
        internal_topics: vec![offsets_topic::NAME.to_owned()],
    }
}
