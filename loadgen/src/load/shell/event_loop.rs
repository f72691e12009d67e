//! One thread's actors, sockets and timer.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, OnceLock};
use std::time::{Duration, Instant};

use acklog_protocol::connection::Connection;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token, Waker};
use rustix::time::{
    ClockId, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec,
};

use super::Directory;
use super::sockets::{Socket, Sockets, owner};
use crate::load::actor::{Actor, Context, Network, Slot, Testimony};
use crate::load::board::Board;
use crate::load::evidence::Evidence;
use crate::load::meter::Meter;
use crate::load::schedule::{NEVER, Nanos, nanos};
use crate::results::Rate;

const TIMER: Token = Token(usize::MAX);
const WAKER: Token = Token(usize::MAX - 1);
const MAX_EVENTS: usize = 256;
/// Of one socket. It is enough for the largest usual fetch.
const MAX_READS_PER_TURN: usize = 16;
/// Setting a timer and sleeping takes longer than this.
const SHORTEST_SLEEP: Nanos = 5_000;
const CONNECT_PATIENCE: Duration = Duration::from_secs(5);

/// What a run's threads share.
pub(in crate::load) struct Hub {
    pub board: Arc<Board>,
    pub directory: Arc<Directory>,
    /// Time zero, fixed once every loop has connected.
    pub origin: OnceLock<Instant>,
    pub evidence: Mutex<Evidence>,
    /// Signalled when there is more evidence, or the run is abandoned.
    pub testified: Condvar,
    pub is_abandoned: AtomicBool,
}

impl Hub {
    #[inline]
    pub fn now(&self) -> Nanos {
        self.origin
            .get()
            .map_or(0, |origin| nanos(origin.elapsed()))
    }

    /// Makes every loop return at once.
    pub fn abandon(&self) {
        self.is_abandoned.store(true, Ordering::Release);
        self.directory.wake_all();
        let _no_waiter_misses_it = self.evidence.lock();
        self.testified.notify_all();
    }

    fn testify(&self, testimony: Testimony) {
        self.evidence.lock().expect("no loop panics").add(testimony);
        self.testified.notify_all();
    }
}

pub(in crate::load) struct EventLoop {
    hub: Arc<Hub>,
    /// Its place among the run's threads, if its counts are part of the run's progress.
    thread: Option<usize>,
    poll: Poll,
    events: Events,
    /// Fires to the microsecond, where `epoll_wait` counts milliseconds, and has no timer slack.
    timer: OwnedFd,
    armed_for: Nanos,
    context: Context,
    routes_version: u64,
    /// `None` once an actor is done.
    seats: Vec<Option<Seat>>,
    /// The thread's processor time when the window opened and when it closed.
    cpu_marks: Vec<Nanos>,
}

struct Seat {
    actor: Box<dyn Actor>,
    /// By slot.
    sockets: Vec<Socket>,
    wake: Nanos,
    has_input: bool,
}

impl EventLoop {
    pub fn new(
        hub: Arc<Hub>,
        thread: Option<usize>,
        actors: Vec<Box<dyn Actor>>,
    ) -> io::Result<Self> {
        let poll = Poll::new()?;
        let flags = TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC;
        let timer = rustix::time::timerfd_create(TimerfdClockId::Monotonic, flags)?;
        let registry = poll.registry();
        registry.register(&mut SourceFd(&timer.as_raw_fd()), TIMER, Interest::READABLE)?;
        hub.directory
            .subscribe(Arc::new(Waker::new(registry, WAKER)?));
        let seat = |actor| {
            Some(Seat {
                actor,
                sockets: Vec::new(),
                wake: 0,
                has_input: false,
            })
        };
        let mut this = Self {
            thread,
            poll,
            events: Events::with_capacity(MAX_EVENTS),
            timer,
            armed_for: 0,
            context: Context::new(hub.board.clone(), hub.directory.routes()),
            routes_version: 0,
            seats: actors.into_iter().map(seat).collect(),
            cpu_marks: Vec::with_capacity(2),
            hub,
        };
        this.reroute();
        Ok(this)
    }

    /// Dials each actor's leaders, so that connecting is not part of the first records' latency.
    pub fn connect(&mut self) -> io::Result<()> {
        let started = Instant::now();
        for index in 0..self.seats.len() {
            let seat = self.seats[index].as_mut().expect("nobody is done yet");
            let routes = &self.context.routes;
            let mut sockets = Sockets::new(
                &mut seat.sockets,
                index,
                self.poll.registry(),
                routes,
                &self.hub.directory.dialler,
                0,
            );
            for leader in seat
                .actor
                .partitions()
                .into_iter()
                .filter_map(|p| routes.leaders[p])
            {
                sockets.output(leader);
            }
            sockets.fatal.map_or(Ok(()), Err)?;
            // One actor at a time, since a broker's queue of connections to accept may be short.
            let is_dialling = |seat: &Seat| {
                seat.sockets
                    .iter()
                    .any(|s| matches!(s, Socket::Dialling { .. }))
            };
            while self.seats[index].as_ref().is_some_and(is_dialling)
                && started.elapsed() < CONNECT_PATIENCE
            {
                self.wait(Some(CONNECT_PATIENCE / 10))?;
            }
        }
        Ok(())
    }

    /// Runs until every actor is done, or the run is abandoned.
    pub fn run(mut self) -> io::Result<Meter> {
        while !self.hub.is_abandoned.load(Ordering::Acquire) {
            self.context.window = self.hub.board.window();
            if self.hub.directory.version() != self.routes_version {
                self.reroute();
            }
            // All replies are timed before any request is written.
            for seat in self
                .seats
                .iter_mut()
                .flatten()
                .filter(|seat| seat.has_input)
            {
                seat.read(&self.hub, &mut self.context);
            }
            self.context.now = self.hub.now();
            let mut wake = self.watch_cpu();
            let mut is_anyone_left = false;
            for index in 0..self.seats.len() {
                if self.seats[index]
                    .as_ref()
                    .is_some_and(|seat| seat.wake <= self.context.now)
                {
                    self.take_turn(index)?;
                    self.context.now = self.hub.now();
                }
                if let Some(seat) = &self.seats[index] {
                    wake = wake.min(if seat.has_input { 0 } else { seat.wake });
                    is_anyone_left = true;
                }
            }
            self.report();
            if !is_anyone_left {
                break;
            }
            self.sleep_until(wake)?;
        }
        self.watch_cpu();
        if let [opened, closed] = self.cpu_marks[..] {
            self.context.meter.cpu = closed - opened;
        }
        Ok(self.context.meter)
    }

    fn reroute(&mut self) {
        self.routes_version = self.hub.directory.version();
        self.context.routes = self.hub.directory.routes();
        for seat in self.seats.iter_mut().flatten() {
            seat.sockets
                .resize_with(self.context.routes.brokers.len(), Socket::default);
            seat.actor.reroute(&mut self.context);
            seat.wake = 0;
        }
    }

    fn take_turn(&mut self, index: usize) -> io::Result<()> {
        let (context, seat) = (
            &mut self.context,
            self.seats[index].as_mut().expect("it has a turn"),
        );
        let routes = context.routes.clone();
        let mut sockets = Sockets::new(
            &mut seat.sockets,
            index,
            self.poll.registry(),
            &routes,
            &self.hub.directory.dialler,
            context.now,
        );
        seat.wake = seat
            .actor
            .advance(&mut sockets, context)
            .min(sockets.redial_at);
        context.wants_routes |= sockets.has_failed_to_dial;
        let was_full = sockets.was_full;
        sockets.fatal.map_or(Ok(()), Err)?;

        for (slot, socket) in seat.sockets.iter_mut().enumerate() {
            if let Socket::Open(connection) = socket
                && !connection.output.is_empty()
            {
                if connection.flush().is_err() {
                    // Replies that arrived before the break are still to be read.
                    seat.has_input = true;
                    if !connection.is_readable() {
                        socket.close(context.now);
                        seat.actor.disconnected(Slot(slot), context);
                    }
                } else if was_full && connection.output.is_empty() {
                    seat.wake = 0;
                }
            }
        }
        if let Some(testimony) = seat.actor.take_testimony() {
            self.seats[index] = None;
            self.report();
            self.hub.testify(testimony);
        }
        Ok(())
    }

    /// Tells the other threads what this turn changed.
    fn report(&mut self) {
        if let Some(thread) = self.thread {
            self.hub.board.publish(thread, self.context.meter.tally);
            if self.hub.board.supervise(self.context.now) {
                self.hub.directory.wake_all();
            }
        }
        if std::mem::take(&mut self.context.wants_routes) {
            self.hub.directory.doubt();
        }
    }

    /// Notes the processor time at the window's edges, and returns the next edge.
    fn watch_cpu(&mut self) -> Nanos {
        let window = self.context.window;
        for edge in [window.opens, window.closes]
            .into_iter()
            .skip(self.cpu_marks.len())
        {
            if self.context.now < edge {
                return edge;
            }
            let used = rustix::time::clock_gettime(ClockId::ThreadCPUTime);
            self.cpu_marks.push(used.try_into().map_or(0, nanos));
        }
        NEVER
    }

    fn sleep_until(&mut self, wake: Nanos) -> io::Result<()> {
        let now = self.context.now;
        if wake <= now + SHORTEST_SLEEP {
            return self.wait(Some(Duration::ZERO));
        }
        // A timer that is set too early only causes an idle turn, and saves a system call.
        if wake < self.armed_for || self.armed_for <= now {
            let time = Itimerspec {
                it_value: Duration::from_nanos(wake - now)
                    .try_into()
                    .map_err(io::Error::other)?,
                it_interval: Timespec::default(),
            };
            rustix::time::timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &time)?;
            self.armed_for = wake;
        }
        self.wait(None)
    }

    fn wait(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        match self.poll.poll(&mut self.events, timeout) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(()),
            outcome => outcome?,
        }
        for event in &self.events {
            match event.token() {
                TIMER => self.armed_for = 0,
                WAKER => self
                    .seats
                    .iter_mut()
                    .flatten()
                    .for_each(|seat| seat.wake = 0),
                token => {
                    let (index, Slot(slot)) = owner(token);
                    if let Some(seat) = &mut self.seats[index] {
                        seat.sockets[slot].notice(event);
                        (seat.has_input, seat.wake) = (true, 0);
                    }
                }
            }
        }
        Ok(())
    }
}

impl Seat {
    fn read(&mut self, hub: &Hub, context: &mut Context) {
        // On a schedule, a long reply must not keep the producers waiting. Flat out it must, or
        // they would write faster than the consumers beside them read.
        let is_flat_out = hub.board.script.workload.rate == Rate::Max;
        let reads = if is_flat_out { MAX_READS_PER_TURN } else { 1 };
        (self.has_input, self.wake) = (false, 0);
        for (slot, socket) in self.sockets.iter_mut().enumerate() {
            let Socket::Open(connection) = socket else {
                continue;
            };
            let read = |_| read_once(connection, Slot(slot), &mut *self.actor, hub, context);
            if (0..reads).try_for_each(read).is_some() {
                self.has_input |= connection.is_readable();
            } else {
                socket.close(context.now);
                self.actor.disconnected(Slot(slot), context);
            }
        }
    }
}

/// `None` if the connection is broken, or the broker makes no sense.
fn read_once(
    connection: &mut Connection,
    from: Slot,
    actor: &mut dyn Actor,
    hub: &Hub,
    context: &mut Context,
) -> Option<()> {
    if connection.is_readable() {
        let filled = connection.fill();
        context.now = hub.now();
        filled.ok()?;
        while let Some(frame) = connection.input.frame().ok()? {
            actor.receive(from, frame, context).ok()?;
            connection.input.consume();
        }
    }
    Some(())
}
