//! A node: its listeners, its broker, its voter and its metrics endpoint.

use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use acklog_engine::{DataDir, OsDisk};
use acklog_replication::controller::VoterError;
use acklog_replication::metadata::ClusterId;
use acklog_replication::transport::voter::VoterHandle;
use crossbeam::channel::{Receiver, Sender, bounded};
use mio::{Poll, Waker};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::command::Command;
use super::error::ServerError;
use super::event_loop::WAKER_TOKEN;
use super::http::Endpoint;
use super::threads::Broker;
use crate::metrics::{Depth, Page};
use crate::settings::{Address, Settings};

/// Stops and scrapes come one at a time.
const MAX_QUEUED_COMMANDS: usize = 16;
const SCRAPE_TIMEOUT: Duration = Duration::from_secs(5);
const LISTEN_BACKLOG: i32 = 4_096;

/// A node that is a broker, a controller or both.
pub struct Server {
    broker: Option<Broker>,
    voter: Option<VoterHandle>,
    commands: Receiver<Command>,
    stopper: Stopper,
    _endpoint: Option<Endpoint>,
    _lock: Arc<DataDir>,
}

/// Asks a running [`Server`] to stop, from any thread.
#[derive(Clone)]
pub struct Stopper {
    commands: Sender<Command>,
    waker: Arc<Waker>,
}

impl Server {
    /// Binds the listeners, recovers the logs and starts the controller, if the node has one.
    pub fn start(mut settings: Settings) -> Result<Self, ServerError> {
        raise_descriptor_limit();
        let dir = DataDir::open(Arc::new(OsDisk), &settings.data_dir, settings.node_id.0)?;
        if let Some(stored) = dir.cluster_id()?.and_then(|id| id.parse().ok()) {
            ClusterId(stored).check(settings.cluster_id)?;
        }
        let dir = Arc::new(dir);
        let poll = Poll::new()?;
        let (sender, commands) = bounded(MAX_QUEUED_COMMANDS);
        let stopper = Stopper {
            commands: sender,
            waker: Arc::new(Waker::new(poll.registry(), WAKER_TOKEN)?),
        };
        let network = settings.network.clone();
        let mut bind = |listener: &crate::settings::Listener| {
            let socket = listen(&listener.bind, "listeners")?;
            (settings.network).bound(&listener.name, socket.local_addr()?.port());
            Ok::<_, ServerError>(socket)
        };
        let listeners = network.listeners.iter().map(&mut bind);
        let listeners = listeners.collect::<Result<Vec<_>, _>>()?;
        let for_voter = network.controller_listener.as_ref().map(bind).transpose()?;
        let endpoint = settings.metrics_listener.as_ref().map(|address| {
            let (listener, node) = (listen(address, "metrics.listener")?, stopper.clone());
            Ok::<_, ServerError>(Endpoint::start(listener, move |depth| node.scrape(depth))?)
        });
        let endpoint = endpoint.transpose()?;
        let voter = for_voter.map(|listener| start_voter(&settings, listener, stopper.clone()));
        let voter = voter.transpose()?;
        let poller = (poll, stopper.waker.clone());
        let broker =
            (settings.is_broker()).then(|| Broker::open(settings, dir.clone(), poller, listeners));
        Ok(Self {
            broker: broker.transpose()?,
            voter,
            commands,
            stopper,
            _endpoint: endpoint,
            _lock: dir,
        })
    }

    pub fn stopper(&self) -> Stopper {
        self.stopper.clone()
    }

    /// Serves, on this thread and one more for each further event loop, until
    /// a stop has been asked for and carried out.
    pub fn run(self) -> Result<(), ServerError> {
        let voter_page = || Page {
            voter: self.voter.as_ref().map(VoterHandle::stats),
            ..Page::default()
        };
        let outcome = match self.broker {
            Some(broker) => broker.run(&self.commands, voter_page),
            None => {
                while let Ok(Command::Scrape(_, answer)) = self.commands.recv() {
                    let mut page = voter_page();
                    page.is_ready = true;
                    let _ = answer.send(page);
                }
                Ok(())
            }
        };
        self.voter.map(VoterHandle::stop).transpose()?;
        outcome
    }
}

impl Stopper {
    /// Starts a controlled shutdown. A second call skips what is left of the handover.
    pub fn stop(&self) {
        self.send(Command::Stop);
    }

    fn scrape(&self, depth: Depth) -> Option<Page> {
        let (answer, page) = bounded(1);
        self.commands
            .try_send(Command::Scrape(depth, answer))
            .ok()?;
        self.waker.wake().ok()?;
        page.recv_timeout(SCRAPE_TIMEOUT).ok()
    }

    fn send(&self, command: Command) {
        // Either fails only once the server has ended.
        let _ = self.commands.send(command);
        let _ = self.waker.wake();
    }
}

fn listen(address: &Address, setting: &'static str) -> Result<TcpListener, ServerError> {
    let listener = address.resolve().and_then(|resolved| {
        let listener = TcpListener::bind(resolved)?;
        rustix::net::listen(&listener, LISTEN_BACKLOG)?;
        Ok(listener)
    });
    listener.map_err(|error| ServerError::Listen {
        address: address.clone(),
        setting,
        error,
    })
}

fn start_voter(
    settings: &Settings,
    listener: TcpListener,
    node: Stopper,
) -> Result<VoterHandle, VoterError> {
    let voters = &settings.network.voters;
    let addresses = voters.iter().map(|(&id, address)| (id, address.endpoint()));
    let on_failure = move || node.send(Command::VoterFailed);
    let security = settings.network.voter_security();
    VoterHandle::start(
        settings.voter_config(),
        addresses.collect(),
        listener,
        security,
        &settings.voter_dir(),
        on_failure,
    )
}

/// The usual soft limit of 1,024 is for programs that use `select`.
fn raise_descriptor_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let current = maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current, maximum }) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
}
