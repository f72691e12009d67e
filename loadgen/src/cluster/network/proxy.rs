//! The proxy thread's event loop.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crossbeam::channel::{Receiver, Sender};
use mio::net::{TcpListener, TcpStream};
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token, Waker};
use rustix::process::{Pid, PidfdFlags};
use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags};

use super::link::{Dialler, Link, Route, Traffic};
use super::socket_diag;
use crate::cluster::procfs;
use crate::cluster::role::NodeId;
use crate::results::ZoneTraffic;

const READ_BYTES: usize = 256 << 10;
const EVENTS_MAX: usize = 256;

pub(in crate::cluster) enum Change {
    /// Opens the node's proxies, until this process ends.
    Started(NodeId, u32),
    /// Closes the node's proxies ahead of its death. A peer that sees its connection close and
    /// dials again must be refused, as it would be without a proxy.
    Dying(NodeId),
    Isolated(NodeId, bool),
    Delay(Duration),
    Slow(NodeId, Duration),
    DropAcks,
    Stop,
}

pub(super) type Request = (Change, Sender<io::Result<()>>);

/// What an event is about, packed into its token.
#[derive(Clone, Copy)]
enum Source {
    Wake,
    Listener(usize),
    Exit(usize),
    Front(usize),
    Back(usize),
}

impl From<Source> for Token {
    fn from(source: Source) -> Self {
        Token(match source {
            Source::Wake => 0,
            Source::Listener(route) => route << 3 | 1,
            Source::Exit(node) => node << 3 | 2,
            Source::Front(link) => link << 3 | 3,
            Source::Back(link) => link << 3 | 4,
        })
    }
}

impl From<Token> for Source {
    fn from(Token(token): Token) -> Self {
        match token & 7 {
            1 => Self::Listener(token >> 3),
            2 => Self::Exit(token >> 3),
            3 => Self::Front(token >> 3),
            4 => Self::Back(token >> 3),
            _ => Self::Wake,
        }
    }
}

/// The faults in force.
#[derive(Default)]
struct Conditions {
    isolated: BTreeSet<NodeId>,
    /// Between zones, or without zones between brokers.
    delay: Duration,
    zones: BTreeMap<NodeId, usize>,
    slow: BTreeMap<NodeId, Duration>,
}

impl Conditions {
    fn cuts(&self, link: &Link) -> bool {
        // A combined node still reaches its own controller.
        let to_itself = matches!(link.dialler, Dialler::Node(node) if node == link.route.node);
        link.route.traffic != Traffic::Client
            && !to_itself
            && link.ends().any(|node| self.isolated.contains(&node))
    }

    fn is_far(&self, link: &Link) -> bool {
        match (self.zones.get(&link.route.node), &link.dialler) {
            (None, _) => link.route.traffic == Traffic::Replication,
            (Some(zone), Dialler::Node(node)) => self.zones.get(node) != Some(zone),
            // Clients are in the first zone.
            (Some(&zone), _) => zone != 0,
        }
    }

    fn delay_of(&self, link: &Link) -> Duration {
        let replicates = link.route.traffic == Traffic::Replication;
        let ends = link.ends().filter(|_| replicates);
        let slowness: Duration = ends.filter_map(|node| self.slow.get(&node)).sum();
        slowness + self.delay * u32::from(self.is_far(link))
    }

    fn depend_on_dialler(&self) -> bool {
        !(self.isolated.is_empty() && self.slow.is_empty() && self.zones.is_empty())
    }
}

struct Running {
    pid: u32,
    /// Becomes readable when the process ends.
    _exit: OwnedFd,
}

pub(super) struct Proxy {
    poll: Poll,
    /// Poll's own timeout has whole milliseconds, too coarse for a delay of one.
    timer: OwnedFd,
    inbox: Receiver<Request>,
    routes: Vec<(Route, Option<TcpListener>)>,
    running: BTreeMap<NodeId, Running>,
    links: BTreeMap<usize, Link>,
    links_made: usize,
    conditions: Conditions,
    /// What has crossed a link that gets the delay.
    pub far_bytes: Arc<Mutex<ZoneTraffic<u64>>>,
}

impl Proxy {
    pub fn new(
        routes: Vec<Route>,
        zones: BTreeMap<NodeId, usize>,
        inbox: Receiver<Request>,
    ) -> io::Result<(Self, Waker)> {
        socket_diag::check()?;
        let poll = Poll::new()?;
        let waker = Waker::new(poll.registry(), Source::Wake.into())?;
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        let proxy = Self {
            poll,
            timer: time::timerfd_create(TimerfdClockId::Monotonic, flags)?,
            inbox,
            routes: routes.into_iter().map(|route| (route, None)).collect(),
            running: BTreeMap::new(),
            links: BTreeMap::new(),
            links_made: 0,
            far_bytes: Arc::default(),
            conditions: Conditions {
                zones,
                ..Conditions::default()
            },
        };
        proxy.watch(&proxy.timer, Source::Wake)?;
        Ok((proxy, waker))
    }

    pub fn run(mut self) {
        let mut events = Events::with_capacity(EVENTS_MAX);
        let mut scratch = vec![0; READ_BYTES];
        loop {
            if let Err(error) = self.poll.poll(&mut events, None) {
                assert_eq!(
                    error.kind(),
                    io::ErrorKind::Interrupted,
                    "poll failed: {error}"
                );
            }
            for event in &events {
                self.handle_event(event.token().into());
            }
            let request = self.inbox.try_recv().ok();
            let stop = matches!(request, Some((Change::Stop, _)));
            let answer = request.map(|(change, reply)| (self.apply(change), reply));
            self.look_up_diallers();
            if let Some((outcome, reply)) = answer {
                let _ = reply.send(outcome);
            }
            if stop {
                return;
            }
            self.pump(&mut scratch);
        }
    }

    fn handle_event(&mut self, source: Source) {
        match source {
            Source::Wake => {}
            Source::Listener(route) => self.accept(route),
            Source::Exit(node) => self.close_node(node as NodeId),
            Source::Front(link) | Source::Back(link) => {
                if let Some(link) = self.links.get_mut(&link) {
                    link.mark_readable(matches!(source, Source::Front(_)));
                }
            }
        }
    }

    fn apply(&mut self, change: Change) -> io::Result<()> {
        match change {
            Change::Started(node, pid) => return self.open_node(node, pid),
            Change::Dying(node) => self.close_node(node),
            Change::Isolated(node, true) => drop(self.conditions.isolated.insert(node)),
            Change::Isolated(node, false) => drop(self.conditions.isolated.remove(&node)),
            Change::Delay(one_way) => self.conditions.delay = one_way,
            Change::Slow(node, Duration::ZERO) => drop(self.conditions.slow.remove(&node)),
            Change::Slow(node, one_way) => drop(self.conditions.slow.insert(node, one_way)),
            Change::DropAcks => self.links.values_mut().for_each(Link::drop_next_ack),
            Change::Stop => {}
        }
        Ok(())
    }

    fn open_node(&mut self, node: NodeId, pid: u32) -> io::Result<()> {
        let process = Pid::from_raw(pid.cast_signed()).ok_or(io::ErrorKind::InvalidInput)?;
        let exit = rustix::process::pidfd_open(process, PidfdFlags::empty())?;
        self.watch(&exit, Source::Exit(node as usize))?;
        self.running.insert(node, Running { pid, _exit: exit });
        for (index, (route, listener)) in self.routes.iter_mut().enumerate() {
            if route.node == node && listener.is_none() {
                let opened = listener.insert(TcpListener::bind(route.front)?);
                let token = Source::Listener(index).into();
                self.poll
                    .registry()
                    .register(opened, token, Interest::READABLE)?;
            }
        }
        Ok(())
    }

    fn close_node(&mut self, node: NodeId) {
        self.running.remove(&node);
        for (_, listener) in self
            .routes
            .iter_mut()
            .filter(|(route, _)| route.node == node)
        {
            // Closing is not enough while a child that is between fork and exec holds a copy.
            if let Some(listener) = listener.take() {
                let _ = rustix::net::shutdown(&listener, rustix::net::Shutdown::Read);
            }
        }
        for link in self.links.values_mut() {
            link.severed |= self.conditions.cuts(link) && link.ends().any(|end| end == node);
        }
    }

    fn accept(&mut self, index: usize) {
        while let (route, Some(listener)) = &self.routes[index]
            && let Ok((front, dialler)) = listener.accept()
        {
            // If the node is not listening yet, the dialler sees its connection close, and retries.
            if let Ok(link) = self.join(*route, front, dialler) {
                self.links.insert(self.links_made, link);
            }
            self.links_made += 1;
        }
    }

    fn join(&self, route: Route, front: TcpStream, dialled_from: SocketAddr) -> io::Result<Link> {
        let mut link = Link::new(route, dialled_from, front, TcpStream::connect(route.back)?);
        let sources = [
            Source::Front(self.links_made),
            Source::Back(self.links_made),
        ];
        for (socket, source) in [&mut link.front, &mut link.back].into_iter().zip(sources) {
            socket.set_nodelay(true)?;
            let interest = Interest::READABLE | Interest::WRITABLE;
            self.poll
                .registry()
                .register(socket, source.into(), interest)?;
        }
        Ok(link)
    }

    /// This reads every descriptor of every node, so it is done only while it matters.
    fn look_up_diallers(&mut self) {
        let pending = |link: &Link| {
            link.route.traffic != Traffic::Client && matches!(link.dialler, Dialler::NotLookedUp)
        };
        if !self.conditions.depend_on_dialler() || !self.links.values().any(pending) {
            return;
        }
        let held: Vec<_> = self
            .running
            .iter()
            .map(|(&id, node)| (id, procfs::socket_inodes(node.pid)))
            .collect();
        for link in self.links.values_mut().filter(|link| pending(link)) {
            // A dialler that has gone is nobody's.
            let inode = socket_diag::inode(link.dialled_from, link.route.front).ok();
            let owner = inode.and_then(|inode| held.iter().find(|(_, it)| it.contains(&inode)));
            link.dialler = owner.map_or(Dialler::Outsider, |(node, _)| Dialler::Node(*node));
        }
    }

    fn pump(&mut self, scratch: &mut [u8]) {
        let conditions = &self.conditions;
        self.links.retain(|_, link| {
            conditions.cuts(link)
                || (!link.severed && link.pump(conditions.delay_of(link), scratch))
        });
        let mut far_bytes = self.far_bytes.lock().expect("no panic holds the lock");
        for link in self
            .links
            .values_mut()
            .filter(|link| conditions.is_far(link))
        {
            let [inbound, outbound] = link.take_counts();
            if link.route.traffic == Traffic::Client {
                far_bytes.from_clients += inbound;
                far_bytes.to_clients += outbound;
            } else {
                far_bytes.between_nodes += inbound + outbound;
            }
        }
        drop(far_bytes);
        let moving = self.links.values().filter(|link| !conditions.cuts(link));
        if let Some(due) = moving.filter_map(Link::next_due).min() {
            // Zero would disarm the timer.
            let wait = due
                .saturating_duration_since(Instant::now())
                .max(Duration::from_nanos(1));
            let once = Itimerspec {
                it_interval: time::Timespec::default(),
                it_value: wait.try_into().expect("a delay fits a timespec"),
            };
            time::timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once)
                .expect("a valid timer takes a valid time");
        }
    }

    fn watch(&self, descriptor: &OwnedFd, source: Source) -> io::Result<()> {
        let descriptor = &mut SourceFd(&descriptor.as_raw_fd());
        self.poll
            .registry()
            .register(descriptor, source.into(), Interest::READABLE)
    }
}
