//! The main loop. It plays the kernel: it delivers packets, runs threads and finishes disk work.
//!
//! A thread's turn runs without interruption. The seed decides how long each turn and each wake-up
//! takes, and so how the threads of a broker interleave.

use std::hash::{Hash, Hasher};
use std::time::Duration;

use super::state::World;
use crate::events::Event;
use crate::ids::{CLIENTS, Host, Socket, Thread, Time, micros};
use crate::machine::{Input, Work};
use crate::net::{Holder, Packet, Port};
use crate::setup::Setup;
use crate::trace;

/// How long a script waits for a condition.
const CONDITION_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a turn usually takes, at most. Input gathers meanwhile.
const TURN: Time = 40;
const SYNC: Time = 2_000;
const OTHER_WORK: Time = 500;
/// A busy second has a few thousand events.
const MAX_EVENTS_PER_SECOND: u64 = 1_000_000;

impl World {
    /// Starts every node, and waits until the brokers are active.
    pub fn formed(setup: Setup, seed: u64) -> Self {
        let mut world = Self::new(setup, seed);
        world.setup.hosts().for_each(|host| world.start(host));
        world.run_until(|world| world.setup.broker_hosts().all(|host| world.is_active(host)));
        world
    }

    pub fn run_for(&mut self, span: Duration) {
        self.run_within(span, |_| false);
    }

    /// Returns how long it took.
    #[track_caller]
    pub fn run_until(&mut self, is_done: impl Fn(&Self) -> bool) -> Duration {
        let start = self.elapsed();
        let held = self.run_within(CONDITION_TIMEOUT, is_done);
        assert!(held, "the condition never held\n{}", self.describe());
        self.elapsed() - start
    }

    /// Stops at the very event that makes the condition hold. Returns whether one did.
    pub fn run_within(&mut self, span: Duration, is_done: impl Fn(&Self) -> bool) -> bool {
        let limit = self.events.time + micros(span);
        let mut held = is_done(self);
        while !held && let Some(event) = self.events.next(limit) {
            self.note_event(event);
            match event {
                Event::Arrival(socket) => self.deliver(socket),
                Event::Wake(host, thread) => self.wake(host, thread),
                Event::Work(host, number) => self.finish_work(host, number),
                Event::Client(task) => self.wake_client(task),
            }
            held = is_done(self);
        }
        trace::enter(self.elapsed(), CLIENTS);
        held
    }

    fn note_event(&mut self, event: Event) {
        self.fingerprint.write_u64(self.events.time);
        event.hash(&mut self.fingerprint);
        let (second, count) = &mut self.recent_events;
        if std::mem::replace(second, self.events.time / 1_000_000) != *second {
            *count = 0;
        }
        *count += 1;
        assert!(*count < MAX_EVENTS_PER_SECOND, "livelock at {event:?}");
    }

    fn deliver(&mut self, socket: Socket) {
        let host = self.net.host(socket);
        while let Some(packet) = self.net.receive(socket, self.events.time) {
            match (packet, self.net.holder(socket)) {
                (Packet::Dial(port), _) if self.machines[host].listens_on(port) => {
                    self.net.hold(socket, Holder::Accepted(port));
                    self.send(socket, Packet::Connected);
                    match port {
                        Port::Broker => self.accept(host, socket),
                        Port::Voter => {
                            self.post(
                                host,
                                Thread::Voter,
                                Input::Packet(socket, Packet::Dial(port)),
                            );
                        }
                    }
                }
                (Packet::Dial(_), _) => self.send(socket, Packet::Refused),
                (Packet::Closed | Packet::Refused, None) => {}
                (_, None) => self.send(socket, Packet::Closed),
                (packet, Some(&Holder::Client(id))) => self.tell_client(id, packet),
                (packet, Some(Holder::Accepted(Port::Broker))) => {
                    self.tell_broker(host, socket, packet);
                }
                (packet, Some(&Holder::Loop(index, _))) => {
                    self.post(host, Thread::Loop(index), Input::Packet(socket, packet));
                }
                (packet, Some(_)) => self.post(host, Thread::Voter, Input::Packet(socket, packet)),
            }
        }
    }

    pub(super) fn send(&mut self, socket: Socket, packet: Packet) {
        self.net.send(socket, packet, &mut self.events);
    }

    pub(super) fn close(&mut self, socket: Socket) {
        self.net.close(socket, &mut self.events);
    }

    /// Mostly short, and now and then far longer.
    pub(super) fn jitter(&mut self, usual: Time) -> Time {
        let longest = if self.random.u8(..16) == 0 {
            usual * 20
        } else {
            usual
        };
        self.random.u64(..=longest)
    }

    /// The thread gets the input as soon as it is free.
    pub(super) fn post(&mut self, host: Host, thread: Thread, input: Input) {
        if let Some(state) = self.machines[host].threads.get_mut(&thread) {
            state.inbox.push_back(input);
            self.wake_by(host, thread, self.events.time);
        }
    }

    pub(super) fn wake_by(&mut self, host: Host, thread: Thread, time: Time) {
        if let Some(state) = self.machines[host].threads.get_mut(&thread) {
            let time = time.max(self.events.time).max(state.busy_until);
            if state.wake_at.is_none_or(|at| time < at) {
                state.wake_at = Some(time);
                self.events.at(time, Event::Wake(host, thread));
            }
        }
    }

    pub(super) fn wake_all(&mut self, host: Host) {
        for thread in self.machines[host]
            .threads
            .keys()
            .copied()
            .collect::<Vec<_>>()
        {
            self.wake_by(host, thread, self.events.time);
        }
    }

    fn wake(&mut self, host: Host, thread: Thread) {
        let (machine, time) = (&mut self.machines[host], self.events.time);
        let Some(state) = machine.threads.get_mut(&thread) else {
            return;
        };
        if state.wake_at.take_if(|at| *at == time).is_none() || machine.is_paused || state.is_hung {
            return;
        }
        trace::enter(self.events.elapsed(), host);
        let inputs = std::mem::take(&mut state.inbox);
        let busy_until = time + 1 + self.jitter(TURN);
        (self.machines[host].threads.entry(thread)).and_modify(|t| t.busy_until = busy_until);
        let deadline = match thread {
            Thread::Voter => self.voter_turn(host, inputs),
            Thread::Loop(index) => self.loop_turn(host, index, inputs),
        };
        if let Some(deadline) = deadline {
            self.wake_by(host, thread, self.events.time_of(deadline));
        }
    }

    pub(super) fn submit(&mut self, host: Host, thread: Thread, work: Work) {
        let is_sync = matches!(&work, Work::Job(_, job) if job.is_sync());
        let delay = self.jitter(if is_sync { SYNC } else { OTHER_WORK });
        let machine = &mut self.machines[host];
        machine.next_work += 1;
        machine.work.insert(machine.next_work, (thread, work));
        let event = Event::Work(host, machine.next_work);
        self.events.after(delay + machine.disk_lag, event);
    }

    fn finish_work(&mut self, host: Host, number: u64) {
        let machine = &mut self.machines[host];
        if !machine.is_disk_hung
            && let Some((thread, work)) = machine.work.remove(&number)
        {
            trace::enter(self.events.elapsed(), host);
            self.post(host, thread, work.run());
        }
    }
}
