//! The one thread that owns every partition and every client.
//!
//! A turn takes all the input that is there, lets the state machines draw the consequences, and
//! writes to each socket once. So the busier the broker, the more each system call carries.

mod connections;
mod effects;

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use acklog_engine::{DataDir, Finished, Job, LogConfig, Now, Workers};
use acklog_replication::membership::MembershipConfig;
use acklog_replication::metadata::PartitionId;
use acklog_replication::replica::{NodeConfig, Storage, TaskDone};
use crossbeam::channel::Receiver;
use mio::net::TcpListener;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};

use super::clients::Clients;
use super::coordination::Coordination;
use super::peers::{Peer, Peers};
use super::requests::Service;
use super::{Command, ServerError};
use crate::admin::offsets_topic;
use crate::api::{ClientId, Node};
use crate::metrics::{Depth, Page};
use crate::settings::Settings;

pub(super) const COMMANDS: Token = Token(0);
const WORKERS: Token = Token(1);
const FIRST_LISTENER: usize = 2;
const FIRST_CLIENT: usize = 1 << 10;
const FIRST_LINK: usize = 1 << 30;
const MAX_EVENTS: usize = 1_024;
/// How long a stopping broker waits for tasks that hold a log.
const TASK_PATIENCE: Duration = Duration::from_secs(10);

/// What comes back from the workers.
enum Errand {
    /// A sync carries the time at which it was submitted.
    Job(PartitionId, Option<Instant>),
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
            peers: Peers::new(id, &settings.network, registry, Token(FIRST_LINK))?,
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
            let sync_began = job.is_sync().then(Instant::now);
            self.workers.submit(Errand::Job(partition, sync_began), job);
        }
        Ok(())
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
            Command::Scrape(depth, answer) => {
                let mut page = voter_page();
                page.is_ready = node.membership().is_active();
                if depth == Depth::Metrics {
                    page.shares.push(meters.share(node, self.clients.len()));
                }
                let _ = answer.send(page);
            }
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
