//! A thread that owns some of a broker's partitions and some of its connections.
//!
//! A turn takes all the input that is there, lets the state machines draw the consequences, and
//! writes to each socket once. So the busier the broker, the more each system call carries.

mod connections;
mod effects;
mod messages;

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use acklog_engine::{DataDir, Finished, Job, Now, Workers};
use acklog_replication::metadata::PartitionId;
use acklog_replication::replica::{LogTaskDone, LoopId};
use mio::net::TcpListener;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};

use super::clients::Clients;
use super::commons::{Commons, Halt};
use super::peers::{Peer, Peers};
use super::post::Post;
use super::requests::Service;
use super::{Command, ServerError};
use crate::api::fetch::{Subscriptions, Watches};
use crate::api::produce::Guests;
use crate::api::{ClientId, ReplicaManager};
use crate::core::coordinator::Coordinators;
use crate::metrics::Page;
use crate::settings::Settings;
use messages::{Message, RETRY_INTERVAL};

/// For commands, and for whatever other loops have to say.
pub(super) const WAKER: Token = Token(0);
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
    Task(LogTaskDone),
    Resolved(Peer, Vec<SocketAddr>),
}

/// What a loop is made of.
pub(super) struct Parts {
    pub(super) settings: Settings,
    pub(super) dir: Arc<DataDir>,
    pub(super) commons: Arc<Commons>,
    pub(super) listeners: Vec<std::net::TcpListener>,
    pub(super) poll: Poll,
    pub(super) post: Post<Message>,
    pub(super) node: ReplicaManager,
}

pub(super) struct EventLoop {
    poll: Poll,
    listeners: Vec<TcpListener>,
    service: Service,
    clients: Clients,
    peers: Peers,
    post: Post<Message>,
    inbox: VecDeque<Message>,
    guests: Guests,
    watches: Watches,
    subscriptions: Subscriptions,
    scratch: Vec<u8>,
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
    /// Another loop is stuck.
    is_silent: bool,
    phase: Phase,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Running,
    HandingOver,
    Stopped,
}

impl EventLoop {
    pub(super) fn new(parts: Parts) -> Result<Self, ServerError> {
        let Parts {
            settings,
            dir,
            commons,
            listeners: sockets,
            poll,
            post,
            node,
        } = parts;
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
        let (id, path, syncs) = (settings.node_id, dir.path().display(), workers.backend());
        let (own, loops) = (node.event_loop(), settings.event_loops);
        if own == LoopId::FIRST {
            tracing::info!(
                "broker {id} has opened {path} with loops={loops} and syncs={syncs}; joining the cluster"
            );
        }
        let (now, (seed, _)) = (Now::read(), uuid::Uuid::new_v4().as_u64_pair());
        let groups = Coordinators::new(&settings, seed);
        Ok(Self {
            peers: Peers::new(id, &settings.network, registry, Token(FIRST_LINK))?,
            poll,
            listeners,
            clients: Clients::new(own, commons.clone(), settings.max_buffered_bytes),
            service: Service::new(settings, node, groups, commons),
            post,
            inbox: VecDeque::new(),
            guests: Guests::default(),
            watches: Watches::default(),
            subscriptions: Subscriptions::default(),
            scratch: Vec::new(),
            workers,
            dir,
            now,
            jobs: Vec::new(),
            tasks_out: 0,
            finished: Vec::new(),
            flushing: Vec::new(),
            next_sweep: now.instant,
            complaints: 0,
            is_announced: own != LoopId::FIRST,
            is_silent: false,
            phase: Phase::Running,
        })
    }

    /// Turns until the loops halt. `obey` is called whenever there may be commands.
    pub(super) fn run(&mut self, obey: impl Fn(&mut Self)) -> Result<Halt, ServerError> {
        let (own, commons) = (self.service.node.event_loop(), self.service.commons.clone());
        let mut halt = None;
        let mut events = Events::with_capacity(MAX_EVENTS);
        loop {
            let timeout = self.timeout();
            match self.poll.poll(&mut events, Some(timeout)) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                outcome => outcome?,
            }
            self.now = Now::read();
            self.service.node.set_time(self.now);
            if own != LoopId::FIRST {
                commons.note_turn(own, Some(self.now.instant));
            }
            for event in &events {
                match event.token() {
                    WAKER => {
                        // Read first, so that the last turn has all that was sent before the halt.
                        halt = commons.halted();
                        obey(self);
                        self.post.collect(&mut self.inbox);
                        self.clients.wake_for_memory();
                    }
                    WORKERS => self.collect(),
                    Token(FIRST_LINK..) => self.peers.links.notice(event),
                    Token(at @ FIRST_CLIENT..) => self.clients.notice(at - FIRST_CLIENT, event),
                    Token(_) => self.accept(),
                }
            }
            self.turn()?;
            commons.note_turn(own, None);
            if self.phase == Phase::Stopped {
                commons.halt(Halt::Close);
                halt = commons.halted();
            }
            if let Some(halt) = halt {
                return Ok(halt);
            }
        }
    }

    fn timeout(&self) -> Duration {
        if self.clients.waits.has_work() || self.peers.links.has_work() || self.watches.has_work() {
            return Duration::ZERO;
        }
        let now = self.now.instant;
        let deadlines = [
            self.service.node.next_deadline(),
            self.service.groups.next_deadline(now),
            self.clients.waits.next_deadline(),
            self.guests.next_deadline(),
            (self.is_silent || self.post.is_held_up()).then(|| now + RETRY_INTERVAL),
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
        if !self.inbox.is_empty() {
            self.read_messages()?;
        }
        self.peers.receive(&mut self.service.node, now);
        let is_due = (self.service.node.next_deadline()).is_some_and(|at| at <= now);
        if (is_due || self.is_silent) && self.service.node.event_loop() == LoopId::FIRST {
            self.watch_other_loops();
        }
        if is_due {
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
        let (node, notes) = (&mut self.service.node, &mut self.clients.waits.notes);
        self.guests.serve(node, notes, self.now);
        self.watches.serve(node, notes);
        self.service.groups.advance(node, self.now);
        self.carry_out_effects()?;
        self.send_messages();
        self.flush_clients();
        self.peers.links.flush();
        for (partition, job) in self.jobs.drain(..) {
            let sync_began = job.is_sync().then(Instant::now);
            self.workers.submit(Errand::Job(partition, sync_began), job);
        }
        Ok(())
    }

    pub(super) fn obey(&mut self, command: Command, voter_page: impl Fn() -> Page) {
        let Service { node, settings, .. } = &mut self.service;
        match command {
            Command::Stop if self.phase == Phase::Running && settings.controlled_shutdown => {
                tracing::info!("handing leadership over before stopping");
                self.phase = Phase::HandingOver;
                node.membership().begin_shutdown(self.now.instant);
            }
            Command::Stop | Command::VoterFailed => self.phase = Phase::Stopped,
            Command::Scrape(depth, answer) => {
                let mut page = voter_page();
                page.is_ready = self.phase == Phase::Running && node.membership().is_active();
                self.scrape(depth, page, answer);
            }
        }
    }

    /// Says whether the logs, and those of the `others`, were all closed whole.
    pub(super) fn close(mut self, others: impl FnOnce() -> bool) -> Result<bool, ServerError> {
        let deadline = Instant::now() + TASK_PATIENCE;
        while self.tasks_out > 0
            && let Some(left) = deadline.checked_duration_since(Instant::now())
        {
            self.workers.wait(Some(left));
            self.collect();
        }
        // Clients look for the new leaders, and the controller fences us, while the logs are synced.
        drop((self.clients, self.listeners, self.peers));
        (self.service.node.close_with(others)).map_err(ServerError::Stop)
    }
}
