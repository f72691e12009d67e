//! One thread's actors, sockets and timer.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, OnceLock};
use std::time::{Duration, Instant};

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token, Waker};
use rustix::time::{
    ClockId, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec,
};

use super::metadata::MetadataPoller;
use super::sockets::{Socket, Sockets, owner};
use crate::load::actor::{Actor, BrokerSlot, Context, Network};
use crate::load::audit::AuditCollector;
use crate::load::audit::AuditReport;
use crate::load::meter::Meter;
use crate::load::run_state::RunState;
use crate::load::schedule::{Backoff, NEVER, Nanos, nanos};
use crate::results::Rate;

const TIMER: Token = Token(usize::MAX);
const WAKER: Token = Token(usize::MAX - 1);
const MAX_EVENTS: usize = 256;
/// Of one socket. It is enough for the largest usual fetch.
const MAX_READS_PER_TURN: usize = 16;
/// Setting a timer and sleeping takes longer than this.
const SHORTEST_SLEEP: Nanos = 5_000;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// What a run's threads share.
pub(in crate::load) struct RunHandle {
    pub shared: Arc<RunState>,
    pub metadata: Arc<MetadataPoller>,
    /// Time zero, fixed once every loop has connected.
    pub origin: OnceLock<Instant>,
    pub collector: Mutex<AuditCollector>,
    /// Signalled when an actor has reported, or the run is abandoned.
    pub reported: Condvar,
    pub is_abandoned: AtomicBool,
}

impl RunHandle {
    #[inline]
    pub fn now(&self) -> Nanos {
        self.origin
            .get()
            .map_or(0, |origin| nanos(origin.elapsed()))
    }

    /// Makes every loop return at once.
    pub fn abandon(&self) {
        self.is_abandoned.store(true, Ordering::Release);
        self.metadata.wake_all();
        let _guard = self.collector.lock();
        self.reported.notify_all();
    }

    fn submit(&self, report: AuditReport) {
        self.collector.lock().expect("no loop panics").add(report);
        self.reported.notify_all();
    }
}

pub(in crate::load) struct EventLoop {
    handle: Arc<RunHandle>,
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
    actors: Vec<Option<ActorSlot>>,
    /// The thread's processor time when the window opened and when it closed.
    cpu_marks: Vec<Nanos>,
}

struct ActorSlot {
    actor: Box<dyn Actor>,
    /// By slot.
    sockets: Vec<Socket>,
    wake: Nanos,
    has_input: bool,
}

impl EventLoop {
    pub fn new(
        handle: Arc<RunHandle>,
        thread: Option<usize>,
        actors: Vec<Box<dyn Actor>>,
    ) -> io::Result<Self> {
        let poll = Poll::new()?;
        let flags = TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC;
        let timer = rustix::time::timerfd_create(TimerfdClockId::Monotonic, flags)?;
        let registry = poll.registry();
        registry.register(&mut SourceFd(&timer.as_raw_fd()), TIMER, Interest::READABLE)?;
        handle
            .metadata
            .subscribe(Arc::new(Waker::new(registry, WAKER)?));
        let entry = |actor| {
            Some(ActorSlot {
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
            context: Context::new(handle.shared.clone(), handle.metadata.routes()),
            routes_version: 0,
            actors: actors.into_iter().map(entry).collect(),
            cpu_marks: Vec::with_capacity(2),
            handle,
        };
        this.reroute();
        Ok(this)
    }

    /// Dials each actor's leaders, so that connecting is not part of the first records' latency.
    pub fn connect(&mut self) -> io::Result<()> {
        let started = Instant::now();
        for index in 0..self.actors.len() {
            let entry = self.actors[index].as_mut().expect("nobody is done yet");
            let routes = &self.context.routes;
            let mut sockets = Sockets::new(
                &mut entry.sockets,
                index,
                self.poll.registry(),
                routes,
                &self.handle.metadata.dialler,
                0,
            );
            for leader in entry
                .actor
                .partitions()
                .into_iter()
                .filter_map(|p| routes.leaders[p])
            {
                sockets.output(leader);
            }
            sockets.fatal.map_or(Ok(()), Err)?;
            // One actor at a time, since a broker's queue of connections to accept may be short.
            let is_dialling = |entry: &ActorSlot| entry.sockets.iter().any(Socket::is_dialling);
            while self.actors[index].as_ref().is_some_and(is_dialling)
                && started.elapsed() < CONNECT_TIMEOUT
            {
                self.wait(Some(CONNECT_TIMEOUT / 10))?;
            }
        }
        Ok(())
    }

    /// Runs until every actor is done, or the run is abandoned.
    pub fn run(mut self) -> io::Result<Meter> {
        while !self.handle.is_abandoned.load(Ordering::Acquire) {
            self.context.window = self.handle.shared.window();
            if self.handle.metadata.version() != self.routes_version {
                self.reroute();
            }
            // All replies are timed before any request is written.
            for entry in self
                .actors
                .iter_mut()
                .flatten()
                .filter(|entry| entry.has_input)
            {
                entry.read(&self.handle, &mut self.context);
            }
            self.context.now = self.handle.now();
            let mut wake = self.watch_cpu();
            let mut is_anyone_left = false;
            for index in 0..self.actors.len() {
                if self.actors[index]
                    .as_ref()
                    .is_some_and(|entry| entry.wake <= self.context.now)
                {
                    self.take_turn(index)?;
                    self.context.now = self.handle.now();
                }
                if let Some(entry) = &self.actors[index] {
                    wake = wake.min(if entry.has_input { 0 } else { entry.wake });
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
        self.routes_version = self.handle.metadata.version();
        self.context.routes = self.handle.metadata.routes();
        let workload = &self.handle.shared.layout.workload;
        let backoff = Backoff::new(workload.reconnect_backoff, workload.reconnect_backoff_max);
        for entry in self.actors.iter_mut().flatten() {
            entry
                .sockets
                .resize_with(self.context.routes.brokers.len(), || Socket::new(backoff));
            entry.actor.reroute(&mut self.context);
            entry.wake = 0;
        }
    }

    fn take_turn(&mut self, index: usize) -> io::Result<()> {
        let (context, entry) = (
            &mut self.context,
            self.actors[index].as_mut().expect("it has a turn"),
        );
        let routes = context.routes.clone();
        let mut sockets = Sockets::new(
            &mut entry.sockets,
            index,
            self.poll.registry(),
            &routes,
            &self.handle.metadata.dialler,
            context.now,
        );
        entry.wake = entry
            .actor
            .advance(&mut sockets, context)
            .min(sockets.redial_at);
        context.needs_metadata |= sockets.has_failed_to_dial;
        let was_full = sockets.was_full;
        sockets.fatal.map_or(Ok(()), Err)?;

        for (slot, socket) in entry.sockets.iter_mut().enumerate() {
            if let Some(connection) = socket.open()
                && !connection.output.is_empty()
            {
                if connection.flush().is_err() {
                    // Replies that arrived before the break are still to be read.
                    entry.has_input = true;
                    if !connection.is_readable() {
                        socket.fail(context.now);
                        entry.actor.disconnected(BrokerSlot(slot), context);
                    }
                } else if was_full && connection.output.is_empty() {
                    entry.wake = 0;
                }
            }
        }
        if let Some(report) = entry.actor.take_report() {
            self.actors[index] = None;
            self.report();
            self.handle.submit(report);
        }
        Ok(())
    }

    /// Tells the other threads what this turn changed.
    fn report(&mut self) {
        if let Some(thread) = self.thread {
            self.handle
                .shared
                .publish(thread, self.context.meter.counts);
            if self.handle.shared.supervise(self.context.now) {
                self.handle.metadata.wake_all();
            }
        }
        if let Some(recent) = &self.handle.shared.recent_acks {
            let steps = self.context.meter.steps.iter_mut();
            for step in steps.filter(|step| !step.ack.is_empty()) {
                recent.lock().expect("no loop panics").merge(&step.ack);
                step.ack.clear();
            }
        }
        if std::mem::take(&mut self.context.needs_metadata) {
            self.handle.metadata.request_refresh();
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
                    .actors
                    .iter_mut()
                    .flatten()
                    .for_each(|entry| entry.wake = 0),
                token => {
                    let (index, BrokerSlot(slot)) = owner(token);
                    if let Some(entry) = &mut self.actors[index] {
                        entry.sockets[slot].notice(event);
                        (entry.has_input, entry.wake) = (true, 0);
                    }
                }
            }
        }
        Ok(())
    }
}

impl ActorSlot {
    fn read(&mut self, handle: &RunHandle, context: &mut Context) {
        // On a schedule, a long reply must not keep the producers waiting. Flat out it must, or
        // they would write faster than the consumers beside them read.
        let is_flat_out = handle.shared.layout.workload.rate == Rate::Max;
        let reads = if is_flat_out { MAX_READS_PER_TURN } else { 1 };
        (self.has_input, self.wake) = (false, 0);
        for (slot, socket) in self.sockets.iter_mut().enumerate() {
            let from = BrokerSlot(slot);
            let read = |_| {
                socket.read(
                    context,
                    |context| context.now = handle.now(),
                    |frame, context| self.actor.receive(from, frame, context).ok(),
                )
            };
            if (0..reads).try_for_each(read).is_some() {
                self.has_input |= socket.open().is_some_and(|open| open.is_readable());
            } else {
                socket.fail(context.now);
                self.actor.disconnected(from, context);
            }
        }
    }
}
