//! The thread around one loop of the core: it waits for events, and carries out effects.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use acklog_engine::{Finished, Job, Now, Workers};
use acklog_replication::metadata::{Endpoint, PartitionId};
use acklog_replication::replica::{LogTaskDone, LoopId};
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};

use super::command::Command;
use super::error::ServerError;
use super::host::{Halt, OsHost};
use super::listeners::Listeners;
use super::peers::Peers;
use super::socket::{FIRST_CLIENT_TOKEN, TcpSocket};
use crate::core::{BrokerLoop, Effect, Peer};
use crate::metrics::Page;
use crate::settings::Settings;

/// For commands, and for whatever other loops have sent.
pub(super) const WAKER_TOKEN: Token = Token(0);
const WORKERS_TOKEN: Token = Token(1);
pub(super) const LISTENER_TOKEN: Token = Token(2);
const FIRST_LINK_TOKEN: usize = 1 << 30;
const MAX_EVENTS: usize = 1_024;
/// How long a stopping broker waits for tasks that hold a log.
const TASK_TIMEOUT: Duration = Duration::from_secs(10);

/// What comes back from the workers.
pub(super) enum WorkerResult {
    /// A sync carries the time at which it was submitted.
    Job(PartitionId, Option<Instant>),
    Task(LogTaskDone),
    Resolved(Peer, Vec<SocketAddr>),
}

/// What a loop is made of. It is put together on its own thread, which its io_uring then serves.
pub(super) struct LoopParts {
    pub(super) core: BrokerLoop,
    pub(super) settings: Arc<Settings>,
    pub(super) host: Arc<OsHost>,
    pub(super) poll: Poll,
    pub(super) listeners: Option<Listeners>,
    /// Each loop makes a sibling of these, so that all share their threads.
    pub(super) workers: Arc<Workers<WorkerResult>>,
}

pub(super) struct EventLoop {
    core: BrokerLoop,
    settings: Arc<Settings>,
    host: Arc<OsHost>,
    poll: Poll,
    listeners: Option<Listeners>,
    peers: Peers,
    workers: Workers<WorkerResult>,
    /// Submitted after this turn's links are written, so that followers sync while we do.
    jobs: Vec<(PartitionId, Job)>,
    tasks_out: usize,
    finished: Vec<Finished<WorkerResult>>,
    is_stopping: bool,
}

impl EventLoop {
    pub(super) fn new(parts: LoopParts) -> Result<Self, ServerError> {
        let (registry, workers) = (parts.poll.registry(), parts.workers.sibling()?);
        let signal = workers.as_raw_fd();
        registry.register(&mut SourceFd(&signal), WORKERS_TOKEN, Interest::READABLE)?;
        let settings = parts.settings;
        if parts.core.id() == LoopId::FIRST {
            let (id, path) = (settings.node_id, settings.data_dir.display());
            let (loops, syncs) = (settings.event_loops, workers.backend());
            tracing::info!(
                "broker {id} has opened {path} with loops={loops} and syncs={syncs}; joining the cluster"
            );
        }
        Ok(Self {
            peers: Peers::new(&settings.network, registry, Token(FIRST_LINK_TOKEN))?,
            core: parts.core,
            settings,
            host: parts.host,
            poll: parts.poll,
            listeners: parts.listeners,
            workers,
            jobs: Vec::new(),
            tasks_out: 0,
            finished: Vec::new(),
            is_stopping: false,
        })
    }

    /// Turns until the loops halt. `on_wake` is called whenever there may be commands.
    pub(super) fn run(&mut self, on_wake: impl Fn(&mut Self)) -> Result<Halt, ServerError> {
        let mut events = Events::with_capacity(MAX_EVENTS);
        let mut now = Now::read();
        loop {
            let timeout = match self.peers.links.has_work() {
                true => Duration::ZERO,
                false => (self.core.next_deadline()).saturating_duration_since(now.instant),
            };
            match self.poll.poll(&mut events, Some(timeout)) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => events.clear(),
                outcome => outcome?,
            }
            // Read first, so that the last turn has all that was sent before the halt.
            let halt = self.host.halted();
            now = Now::read();
            self.core.begin_turn(now);
            let mut may_accept =
                (self.listeners.as_ref()).is_some_and(|it| it.is_retry_due(now.instant));
            for event in &events {
                match event.token() {
                    WAKER_TOKEN => on_wake(self),
                    WORKERS_TOKEN => self.collect(now.instant),
                    Token(FIRST_LINK_TOKEN..) => self.peers.links.notice(event),
                    Token(at @ FIRST_CLIENT_TOKEN..) => {
                        if let Some(socket) =
                            self.core.socket_ready((at - FIRST_CLIENT_TOKEN) as u32)
                        {
                            TcpSocket::notice(socket, event);
                        }
                    }
                    Token(_) => may_accept = true,
                }
            }
            if let (true, Some(listeners)) = (may_accept, &mut self.listeners) {
                listeners.accept(&mut self.core, &self.settings);
            }
            self.peers.receive(&mut self.core);
            self.core.turn()?;
            self.carry_out_effects();
            if let Some(halt) = halt {
                return Ok(halt);
            }
        }
    }

    pub(super) fn handle_command(&mut self, command: Command, voter_page: impl Fn() -> Page) {
        match command {
            Command::Stop if !self.is_stopping && self.settings.controlled_shutdown => {
                tracing::info!("handing leadership over before stopping");
                self.is_stopping = true;
                self.core.begin_shutdown();
            }
            Command::Stop | Command::VoterFailed => self.host.halt(Halt::Close),
            Command::Scrape(depth, answer) => {
                let answer = Box::new(move |page| drop(answer.send(page)));
                self.core.scrape(depth, voter_page(), answer);
            }
        }
    }

    /// Says whether the logs, and those of the `others`, were all closed whole.
    pub(super) fn close(mut self, others: impl FnOnce() -> bool) -> Result<bool, ServerError> {
        let deadline = Instant::now() + TASK_TIMEOUT;
        while self.tasks_out > 0
            && let Some(left) = deadline.checked_duration_since(Instant::now())
        {
            self.workers.wait(Some(left));
            self.collect(Instant::now());
        }
        // The controller fences us while the logs are synced.
        drop((self.listeners, self.peers));
        self.core.close(others).map_err(ServerError::Stop)
    }

    fn carry_out_effects(&mut self) {
        while let Some(effect) = self.core.poll_effect() {
            match effect {
                Effect::Send(peer, message) => self.peers.send(peer, message),
                Effect::Job(partition, job) => self.jobs.push((partition, job)),
                Effect::Task(task) => {
                    self.tasks_out += 1;
                    self.workers.spawn(|| WorkerResult::Task(task.run()));
                }
                Effect::Dial(peer, endpoint) => self.dial(peer, endpoint),
                Effect::Close(peer) => self.peers.close(peer),
                Effect::Adopt(peer, socket) => {
                    let connection = TcpSocket::into_connection(socket);
                    (self.peers).adopt(peer, connection, &mut self.core);
                }
                Effect::Ready => {
                    if let Some(listeners) = &mut self.listeners {
                        listeners.open(&mut self.core, &self.settings);
                    }
                }
                Effect::Stop => self.host.halt(Halt::Close),
            }
        }
        self.peers.links.flush();
        for (partition, job) in self.jobs.drain(..) {
            let sync_began = job.is_sync().then(Instant::now);
            (self.workers).submit(WorkerResult::Job(partition, sync_began), job);
        }
    }

    fn dial(&mut self, peer: Peer, endpoint: Endpoint) {
        if let Some(Endpoint { host, port }) = self.peers.dial(peer, endpoint, &mut self.core) {
            self.workers.spawn(move || {
                let addresses = (host, port).to_socket_addrs();
                WorkerResult::Resolved(peer, addresses.into_iter().flatten().collect())
            });
        }
    }

    fn collect(&mut self, now: Instant) {
        self.workers.drain(&mut self.finished);
        for finished in self.finished.drain(..) {
            match finished {
                Finished::Job(WorkerResult::Job(partition, sync_began), done) => {
                    if let Some(began) = sync_began {
                        self.core.record_sync(now - began);
                    }
                    self.core.handle_job(partition, done);
                }
                Finished::Task(WorkerResult::Task(done)) => {
                    self.tasks_out -= 1;
                    self.core.handle_task(done);
                }
                Finished::Task(WorkerResult::Resolved(peer, addresses)) => {
                    self.peers.resolved(peer, &addresses, &mut self.core);
                }
                _ => unreachable!("a job comes back as a job, and a task as a task"),
            }
        }
    }
}
