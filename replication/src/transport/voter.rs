//! The thread that runs a [`Voter`] on real sockets, a real disk and the real clock.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use acklog_engine::OsDisk;
use acklog_protocol::security::{Acceptor, Connector, SecurityError};
use crossbeam::channel::{Receiver, Sender, unbounded};
use mio::net::TcpListener;
use mio::{Events, Interest, Poll, Token, Waker};

use super::links::{Arrival, LinkId, Links};
use crate::controller::{
    Effect, Link, MAX_FRAME_BYTES, Probe, Voter, VoterConfig, VoterError, VoterStats,
};
use crate::metadata::{BrokerId, Endpoint, VoterId};

const LISTENER: Token = Token(0);
const WAKER: Token = Token(1);
const FIRST_LINK: Token = Token(2);
/// Each broker needs one link and each voter two.
const MAX_LINKS: usize = 4_096;
/// Accepted links that have not authenticated. The oldest makes way for a new one, so that
/// outsiders can neither keep nodes out by waiting nor take the descriptors that logs need.
const MAX_UNAUTHENTICATED: usize = 64;
/// An image, and the commits that follow it while the broker reads it.
const MAX_UNSENT_BYTES: usize = 2 * MAX_FRAME_BYTES;
/// A refusal takes one round trip. A probe that takes longer has met silence.
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);
/// A misconfigured peer redials several times a second.
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// A running voter. Dropping the handle stops it.
pub struct VoterHandle {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<Result<(), VoterError>>>,
}

struct Shared {
    waker: Waker,
    should_stop: AtomicBool,
    stats: Mutex<VoterStats>,
}

#[derive(Clone)]
enum Peer {
    Link(Link),
    Probe(Probe),
}

/// Whom a name is being looked up for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Target {
    Voter(VoterId),
    Broker(BrokerId),
}

type Lookup = (Target, io::Result<Vec<SocketAddr>>);

struct Shell {
    voter: Voter,
    addresses: BTreeMap<VoterId, Endpoint>,
    poll: Poll,
    listener: TcpListener,
    acceptor: Acceptor,
    connector: Connector,
    links: Links<Peer>,
    open: BTreeMap<Link, LinkId>,
    probes: BTreeMap<BrokerId, (LinkId, Instant)>,
    next_accepted: u64,
    /// Oldest first. Some may have authenticated or closed since.
    unauthenticated: VecDeque<Link>,
    /// One lookup at a time for each target, and the dial that waits for it, if still wanted.
    resolving: BTreeMap<Target, Option<Peer>>,
    lookups: (Sender<Lookup>, Receiver<Lookup>),
    /// Moves on after each failed dial, so that every address of a name gets its turn.
    address_turn: BTreeMap<VoterId, usize>,
    next_warning: Instant,
    shared: Arc<Shared>,
}

impl VoterHandle {
    /// Opens or formats `dir`, and starts the thread. `addresses` holds every other voter's.
    /// `security` is for the listener, and for dialling them.
    ///
    /// `on_failure` runs on that thread if the voter fails; [`stop`](Self::stop) then says why.
    pub fn start(
        config: VoterConfig,
        addresses: BTreeMap<VoterId, Endpoint>,
        listener: std::net::TcpListener,
        security: (Acceptor, Connector),
        dir: &Path,
        on_failure: impl FnOnce() + Send + 'static,
    ) -> Result<Self, VoterError> {
        let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
        let seed = high ^ low;
        let voter = Voter::open(Arc::new(OsDisk), dir, config, seed, Instant::now())?;
        let mut shell =
            Shell::new(voter, addresses, listener, security).map_err(VoterError::Network)?;
        let shared = Arc::clone(&shell.shared);
        let run = move || {
            let mut guard = FailureGuard(Some(on_failure));
            shell.run().inspect(|()| guard.0 = None)
        };
        let thread = thread::Builder::new().name("voter".into()).spawn(run);
        let thread = Some(thread.map_err(VoterError::Network)?);
        Ok(Self { shared, thread })
    }

    pub fn stats(&self) -> VoterStats {
        *self.shared.stats.lock().expect("no panic holds the lock")
    }

    /// Closes the listener and the links, which makes the other voters elect at once.
    pub fn stop(mut self) -> Result<(), VoterError> {
        let outcome = self.join().expect("the thread is joined once");
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    fn join(&mut self) -> Option<thread::Result<Result<(), VoterError>>> {
        self.shared.should_stop.store(true, Ordering::Relaxed);
        // The next tick would see the flag anyway.
        let _ = self.shared.waker.wake();
        self.thread.take().map(JoinHandle::join)
    }
}

impl Drop for VoterHandle {
    fn drop(&mut self) {
        self.join();
    }
}

/// Calls its function when dropped, so after an error and after a panic alike.
struct FailureGuard<F: FnOnce()>(Option<F>);

impl<F: FnOnce()> Drop for FailureGuard<F> {
    fn drop(&mut self) {
        if let Some(on_failure) = self.0.take() {
            on_failure();
        }
    }
}

impl Shell {
    fn new(
        voter: Voter,
        addresses: BTreeMap<VoterId, Endpoint>,
        listener: std::net::TcpListener,
        (acceptor, connector): (Acceptor, Connector),
    ) -> io::Result<Self> {
        let poll = Poll::new()?;
        let registry = poll.registry();
        listener.set_nonblocking(true)?;
        let mut listener = TcpListener::from_std(listener);
        registry.register(&mut listener, LISTENER, Interest::READABLE)?;
        Ok(Self {
            shared: Arc::new(Shared {
                waker: Waker::new(registry, WAKER)?,
                should_stop: AtomicBool::new(false),
                stats: Mutex::new(voter.stats()),
            }),
            links: Links::new(registry, FIRST_LINK, MAX_FRAME_BYTES, MAX_UNSENT_BYTES)?,
            voter,
            addresses,
            poll,
            listener,
            acceptor,
            connector,
            open: BTreeMap::new(),
            probes: BTreeMap::new(),
            next_accepted: 0,
            unauthenticated: VecDeque::new(),
            resolving: BTreeMap::new(),
            lookups: unbounded(),
            address_turn: BTreeMap::new(),
            next_warning: Instant::now(),
        })
    }

    fn run(&mut self) -> Result<(), VoterError> {
        let mut events = Events::with_capacity(64);
        let mut may_accept = false;
        while !self.shared.should_stop.load(Ordering::Relaxed) {
            let timeout = match self.links.has_work() {
                true => Duration::ZERO,
                false => (self.voter.next_deadline()).saturating_duration_since(Instant::now()),
            };
            match self.poll.poll(&mut events, Some(timeout)) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                other => other.map_err(VoterError::Network)?,
            }
            for event in &events {
                match event.token() {
                    LISTENER => may_accept = true,
                    WAKER => {}
                    _ => self.links.notice(event),
                }
            }
            let now = Instant::now();
            may_accept = may_accept && !self.accept_all(now);
            self.receive(now);
            while let Ok((target, addresses)) = self.lookups.1.try_recv() {
                if let Some(Some(peer)) = self.resolving.remove(&target) {
                    self.dial(peer, addresses, now);
                }
            }
            self.voter.advance(now)?;
            while let Some(effect) = self.voter.poll_effect() {
                self.perform(effect, now);
            }
            self.links.flush();
            *self.shared.stats.lock().expect("no panic holds the lock") = self.voter.stats();
        }
        Ok(())
    }

    /// Returns whether the backlog is empty. If not, as when descriptors run out, try again later.
    fn accept_all(&mut self, now: Instant) -> bool {
        loop {
            let stream = match self.listener.accept() {
                Ok((stream, _)) => stream,
                Err(error) => return error.kind() == io::ErrorKind::WouldBlock,
            };
            let link = Link::Accepted(self.next_accepted);
            if self.links.len() < MAX_LINKS
                && let Ok(id) = self.links.accept(stream, &self.acceptor, Peer::Link(link))
            {
                self.open.insert(link, id);
                self.voter.handle_accepted(self.next_accepted, now);
                self.next_accepted += 1;
                self.unauthenticated.push_back(link);
                self.limit_unauthenticated(now);
            }
        }
    }

    fn limit_unauthenticated(&mut self, now: Instant) {
        let (open, links) = (&self.open, &self.links);
        (self.unauthenticated)
            .retain(|it| open.get(it).is_some_and(|&id| links.is_shaking_hands(id)));
        if self.unauthenticated.len() > MAX_UNAUTHENTICATED
            && let Some(oldest) = self.unauthenticated.pop_front()
        {
            self.perform(Effect::Close(oldest), now);
            self.voter.handle_closed(oldest, false, now);
            let why = format_args!("over {MAX_UNAUTHENTICATED} have not authenticated");
            self.warn(format_args!("closed a controller link: {why}"), now);
        }
    }

    fn receive(&mut self, now: Instant) {
        let (voter, mut closed) = (&mut self.voter, Vec::new());
        let mut warning = None;
        self.links.receive(|_, peer, arrival| {
            match (&*peer, arrival) {
                (_, Arrival::Closed(error)) => closed.push((peer.clone(), error)),
                (Peer::Probe(_), _) => return Err(io::Error::other("the probe was accepted")),
                (&Peer::Link(Link::Dialled(id)), Arrival::Connected) => {
                    voter.handle_connected(id, now);
                }
                (Peer::Link(_), Arrival::Connected) => {}
                (&Peer::Link(link), Arrival::Frame(frame)) => {
                    let outcome = voter.handle_frame(link, frame, now);
                    let outcome = outcome.inspect_err(|error| warning = Some(error.to_string()));
                    return outcome.map_err(io::Error::other);
                }
            }
            Ok(())
        });
        for (peer, error) in closed {
            if error.get_ref().is_some_and(|it| it.is::<SecurityError>()) {
                warning = Some(error.to_string());
            }
            self.report_closed(peer, &error, now);
        }
        if let Some(warning) = warning {
            self.warn(format_args!("closed a controller link: {warning}"), now);
        }
    }

    fn perform(&mut self, effect: Effect, now: Instant) {
        match effect {
            Effect::Send(link, frame) => {
                if let Some(&id) = self.open.get(&link) {
                    self.links.send(id, &frame);
                }
            }
            Effect::Close(link) => {
                if let Some(id) = self.open.remove(&link) {
                    self.links.close(id);
                } else if let Link::Dialled(id) = link {
                    let lookup = self.resolving.entry(Target::Voter(id));
                    lookup.and_modify(|waiting| *waiting = None);
                }
            }
            Effect::Dial(id) => {
                let endpoint = self.addresses.get(&id).cloned().unwrap_or_default();
                let peer = Peer::Link(Link::Dialled(id));
                self.resolve(Target::Voter(id), endpoint, peer, now);
            }
            Effect::Probe(probe) => {
                if let Some(&(id, since)) = self.probes.get(&probe.broker) {
                    if now < since + PROBE_TIMEOUT {
                        return;
                    }
                    self.links.close(id);
                    self.probes.remove(&probe.broker);
                }
                let (target, endpoint) = (Target::Broker(probe.broker), probe.address.clone());
                self.resolve(target, endpoint, Peer::Probe(probe), now);
            }
        }
    }

    /// A name is looked up on a thread of its own, since a resolver can hang for seconds.
    fn resolve(&mut self, target: Target, endpoint: Endpoint, peer: Peer, now: Instant) {
        if let Ok(ip) = endpoint.host.parse::<IpAddr>() {
            return self.dial(peer, Ok(vec![SocketAddr::new(ip, endpoint.port)]), now);
        }
        if self.resolving.insert(target, Some(peer)).is_some() {
            return;
        }
        let (results, shared) = (self.lookups.0.clone(), Arc::clone(&self.shared));
        let look_up = move || {
            let found = (endpoint.host.as_str(), endpoint.port).to_socket_addrs();
            let found = found.map_err(|error| io::Error::other(format!("{endpoint}: {error}")));
            // Either fails only when the voter has stopped.
            let _ = results.send((target, found.map(Iterator::collect)));
            let _ = shared.waker.wake();
        };
        if let Err(error) = thread::Builder::new()
            .name("resolver".into())
            .spawn(look_up)
        {
            let _ = self.lookups.0.send((target, Err(error)));
        }
    }

    fn dial(&mut self, peer: Peer, addresses: io::Result<Vec<SocketAddr>>, now: Instant) {
        let turn = match &peer {
            Peer::Link(Link::Dialled(id)) => self.address_turn.get(id).copied().unwrap_or(0),
            _ => 0,
        };
        if let Err(error) = &addresses {
            self.warn(format_args!("cannot look up {error}"), now);
        }
        let dialled = addresses.and_then(|mut addresses| {
            // `localhost` also names ::1, which would refuse a probe of a live IPv4 listener.
            addresses.sort_by_key(SocketAddr::is_ipv6);
            let address = addresses.get(turn % addresses.len().max(1));
            let address = address.ok_or(io::ErrorKind::AddrNotAvailable)?;
            match &peer {
                Peer::Link(Link::Dialled(id)) => {
                    let host = self.addresses.get(id).map_or("", |known| &known.host);
                    (self.links).dial(*address, host, &self.connector, peer.clone())
                }
                // A probe asks only whether the port refuses: it sends and believes nothing.
                _ => (self.links).dial(*address, "", &Connector::default(), peer.clone()),
            }
        });
        match (dialled, peer) {
            (Ok(id), Peer::Link(link)) => {
                self.open.insert(link, id);
            }
            (Ok(id), Peer::Probe(probe)) => {
                self.probes.insert(probe.broker, (id, now));
            }
            (Err(error), peer) => self.report_closed(peer, &error, now),
        }
    }

    fn report_closed(&mut self, peer: Peer, error: &io::Error, now: Instant) {
        let was_refused = error.kind() == io::ErrorKind::ConnectionRefused;
        match peer {
            Peer::Probe(probe) => {
                self.probes.remove(&probe.broker);
                if was_refused {
                    self.voter.handle_probe_refused(&probe);
                }
            }
            Peer::Link(link) => {
                self.open.remove(&link);
                if let Link::Dialled(id) = link
                    && !matches!(
                        error.kind(),
                        io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset
                    )
                {
                    *self.address_turn.entry(id).or_default() += 1;
                }
                self.voter.handle_closed(link, was_refused, now);
            }
        }
    }

    fn warn(&mut self, warning: std::fmt::Arguments, now: Instant) {
        if now >= self.next_warning {
            self.next_warning = now + WARNING_INTERVAL;
            tracing::warn!("{warning}");
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::{TcpListener, TcpStream};

    use super::*;

    fn await_controller(voters: &[VoterHandle], after_term: u64) -> usize {
        let deadline = Instant::now() + Duration::from_secs(60);
        loop {
            let mut stats = voters.iter().map(VoterHandle::stats);
            if let Some(index) = stats.position(|s| s.is_active && s.term > after_term) {
                return index;
            }
            assert!(Instant::now() < deadline, "no voter became active");
            thread::sleep(Duration::from_millis(5));
        }
    }

    #[test]
    fn voters_form_a_cluster_over_tcp_shrug_off_a_stray_client_and_fail_over() {
        let dir = tempfile::tempdir().unwrap();
        let ids = [1, 2, 3].map(VoterId);
        let listeners = ids.map(|_| TcpListener::bind("127.0.0.1:0").unwrap());
        let endpoint = |(listener, host): (&TcpListener, &str)| Endpoint {
            host: host.to_owned(),
            port: listener.local_addr().unwrap().port(),
        };
        let endpoints = listeners
            .iter()
            .zip(["127.0.0.1", "localhost", "127.0.0.1"]);
        let addresses: BTreeMap<_, _> = ids.into_iter().zip(endpoints.map(endpoint)).collect();
        let security = Acceptor::private();
        let start = |(id, listener): (VoterId, _)| {
            let (config, dir) = (
                VoterConfig::new(id, ids.to_vec()),
                dir.path().join(id.to_string()),
            );
            VoterHandle::start(
                config,
                addresses.clone(),
                listener,
                security.clone(),
                &dir,
                || (),
            )
            .unwrap()
        };
        let mut voters: Vec<_> = ids.into_iter().zip(listeners).map(start).collect();
        let first = await_controller(&voters, 0);

        let kafka_request = [0, 0, 0, 10, 0, 3, 0, 0, 0, 0, 0, 1, 0, 0];
        let mut client = TcpStream::connect(("127.0.0.1", addresses[&ids[first]].port)).unwrap();
        client.write_all(&kafka_request).unwrap();
        assert_eq!(client.read(&mut [0]).unwrap(), 0, "the link is closed");

        let before = voters[first].stats();
        voters.remove(first).stop().unwrap();
        let second = await_controller(&voters, before.term);
        assert_eq!(voters[second].stats().cluster_id, before.cluster_id);
    }
}
