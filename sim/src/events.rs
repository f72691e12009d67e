//! The simulated clock, and what is due when.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use acklog_engine::{Now, Timestamp};

use crate::ids::{Host, Socket, Thread, Time};

const WALL_ORIGIN: Timestamp = Timestamp(1_700_000_000_000);

#[derive(Clone, Copy, Debug, Hash)]
pub enum Event {
    /// Packets reach this end of a link.
    Arrival(Socket),
    Wake(Host, Thread),
    /// A disk carries out the numbered job or task.
    Work(Host, u64),
    Client(usize),
}

pub struct EventQueue {
    pub time: Time,
    origin: Now,
    /// By time, and then in the order of scheduling.
    events: BTreeMap<u128, Event>,
    scheduled: u64,
}

impl EventQueue {
    pub fn new() -> Self {
        Self {
            time: 0,
            origin: Now {
                instant: Instant::now(),
                wall: WALL_ORIGIN,
            },
            events: BTreeMap::new(),
            scheduled: 0,
        }
    }

    pub fn origin(&self) -> Instant {
        self.origin.instant
    }

    pub fn elapsed(&self) -> Duration {
        Duration::from_micros(self.time)
    }

    pub fn now(&self) -> Now {
        self.origin + self.elapsed()
    }

    /// The first time that is not before `instant`.
    pub fn time_of(&self, instant: Instant) -> Time {
        let since = instant.saturating_duration_since(self.origin.instant);
        since.as_secs() * 1_000_000 + u64::from(since.subsec_nanos().div_ceil(1_000))
    }

    pub fn at(&mut self, time: Time, event: Event) {
        self.scheduled += 1;
        let key = u128::from(time.max(self.time)) << 64 | u128::from(self.scheduled);
        self.events.insert(key, event);
    }

    pub fn after(&mut self, delay: Time, event: Event) {
        self.at(self.time + delay, event);
    }

    /// Moves the clock to the next event, or to `limit` if that comes first.
    pub fn next(&mut self, limit: Time) -> Option<Event> {
        let first = self.events.first_entry();
        let Some(due) = first.filter(|first| (*first.key() >> 64) as Time <= limit) else {
            self.time = limit;
            return None;
        };
        self.time = (*due.key() >> 64) as Time;
        Some(due.remove())
    }
}
