//! Keeps the routes up to date, off the threads that keep time.
//!
//! Brokers are asked in turn, since one that is cut off gives stale answers. A few threads share
//! the asking, so that a frozen broker holds up only one of them.

use std::collections::VecDeque;
use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use acklog_protocol::client::{self, Client, Metadata};
use mio::Waker;

use super::dialler::{Dialler, resolve};
use super::discovery::Discovery;
use super::leaders::{Leaders, described_partitions};
use crate::load::actor::{Endpoint, Routes};
use crate::load::layout::Topic;
use crate::load::schedule::{Backoff, nanos};
use crate::load::workload::MetadataRefresh;

const POLLER_THREADS: usize = 3;
/// At most this is added to an outage by not knowing that it is over.
const EAGER_INTERVAL: Duration = Duration::from_millis(10);
const ASK_TIMEOUT: Duration = Duration::from_secs(2);
const UNPOISONED: &str = "no panic holds the lock";

pub(in crate::load) struct MetadataPoller {
    pub(super) dialler: Dialler,
    topics: Vec<Topic>,
    state: Mutex<State>,
    changed: Condvar,
    is_wanted: AtomicBool,
    version: AtomicU64,
}

struct State {
    leaders: Leaders,
    /// The brokers that nobody is asking now, the next in turn first.
    idle: VecDeque<(Endpoint, Option<Client>)>,
    refresh: MetadataRefresh,
    /// Questions in a row that brought no news.
    fruitless: u32,
    next_ask: Instant,
    /// When the latest question that has been answered was put.
    fresh_as_of: Instant,
    wakers: Vec<Arc<Waker>>,
    is_closed: bool,
}

impl MetadataPoller {
    /// Starts the threads that ask. They run until [`close`](Self::close).
    pub fn open(discovery: &Discovery, refresh: MetadataRefresh) -> io::Result<Arc<Self>> {
        let mut state = State {
            leaders: Leaders::new(discovery.start_offsets.len()),
            idle: VecDeque::new(),
            refresh,
            fruitless: 0,
            next_ask: Instant::now(),
            fresh_as_of: Instant::now(),
            wakers: Vec::new(),
            is_closed: false,
        };
        let brokers = endpoints(&discovery.brokers);
        state.learn(&discovery.topics, &brokers, &discovery.described);
        let dialler = Dialler(discovery.client_options.clone());
        if refresh != MetadataRefresh::Eager {
            // A stock client is connected already, so its first question may beat the election.
            for (endpoint, client) in &mut state.idle {
                *client = dialler.client(endpoint, ASK_TIMEOUT);
            }
        }
        let poller = Arc::new(Self {
            dialler,
            topics: discovery.topics.clone(),
            is_wanted: state.leaders.routes.leaders.contains(&None).into(),
            state: Mutex::new(state),
            changed: Condvar::new(),
            version: 0.into(),
        });
        for _ in 0..POLLER_THREADS {
            let shared = poller.clone();
            let thread = std::thread::Builder::new().name("load-routes".into());
            (thread.spawn(move || shared.poll())).inspect_err(|_| poller.close())?;
        }
        Ok(poller)
    }

    /// Rises whenever the routes change.
    pub fn version(&self) -> u64 {
        self.version.load(Ordering::Acquire)
    }

    pub fn routes(&self) -> Arc<Routes> {
        self.lock().leaders.routes.clone()
    }

    /// Has `waker` woken on each change, and by [`wake_all`](Self::wake_all).
    pub fn subscribe(&self, waker: Arc<Waker>) {
        self.lock().wakers.push(waker);
    }

    pub fn wake_all(&self) {
        self.lock().wake_all();
    }

    /// Has a broker asked, as soon as the client's habits allow.
    pub fn request_refresh(&self) {
        if !self.is_wanted.swap(true, Ordering::AcqRel) {
            // Under the lock, so that no thread is between its check and its wait.
            let _guard = self.lock();
            self.changed.notify_all();
        }
    }

    /// Drops a stock client's pauses, which the audit need not imitate.
    pub fn become_eager(&self) {
        let mut state = self.lock();
        (state.refresh, state.next_ask) = (MetadataRefresh::Eager, Instant::now());
        self.changed.notify_all();
    }

    /// Asks once more, and says whether every partition has had one leader epoch all along.
    pub fn leaders_never_changed(&self) -> bool {
        let asked = Instant::now();
        self.request_refresh();
        let is_stale = |state: &mut State| state.fresh_as_of < asked;
        let waited = (self.changed).wait_timeout_while(self.lock(), ASK_TIMEOUT, is_stale);
        let (state, timeout) = waited.expect(UNPOISONED);
        !state.leaders.has_epoch_changed && !timeout.timed_out()
    }

    pub fn close(&self) {
        self.lock().is_closed = true;
        self.changed.notify_all();
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect(UNPOISONED)
    }

    fn poll(&self) {
        while let Some((endpoint, mut client)) = self.next_to_ask() {
            let asked = Instant::now();
            let reply = self.ask(&endpoint, &mut client);
            // Names are resolved before the lock is taken, as that may block.
            let reply = reply.map(|reply| (endpoints(&reply.brokers), reply.topics));

            let mut state = self.lock();
            state.idle.push_back((endpoint, client));
            if let Some((brokers, described)) = &reply {
                state.fresh_as_of = state.fresh_as_of.max(asked);
                if state.learn(&self.topics, brokers, described) {
                    self.version.fetch_add(1, Ordering::Release);
                    state.wake_all();
                }
            } else {
                // A dead broker refuses at once, and a client then turns to another.
                state.next_ask = state.next_ask.min(Instant::now() + EAGER_INTERVAL / 10);
                state.fruitless = state.fruitless.saturating_sub(1);
            }
            if reply.is_none() || state.leaders.routes.leaders.contains(&None) {
                self.is_wanted.store(true, Ordering::Release);
            }
            self.changed.notify_all();
        }
    }

    fn next_to_ask(&self) -> Option<(Endpoint, Option<Client>)> {
        let mut state = self.lock();
        while !state.is_closed {
            if !self.is_wanted.load(Ordering::Acquire) || state.idle.is_empty() {
                state = self.changed.wait(state).expect(UNPOISONED);
            } else if let Some(pause) = state.take_turn(Instant::now()) {
                state = self.changed.wait_timeout(state, pause).expect(UNPOISONED).0;
            } else {
                self.is_wanted.store(false, Ordering::Release);
                return state.idle.pop_front();
            }
        }
        None
    }

    fn ask(&self, endpoint: &Endpoint, kept: &mut Option<Client>) -> Option<Metadata> {
        let connect = || self.dialler.client(endpoint, ASK_TIMEOUT);
        let mut client = kept.take().or_else(connect)?;
        let names: Vec<_> = self.topics.iter().map(|topic| &*topic.name).collect();
        let reply = client.metadata(&names).ok()?;
        *kept = Some(client);
        Some(reply)
    }
}

impl State {
    /// Says whether the routes changed.
    fn learn(
        &mut self,
        topics: &[Topic],
        brokers: &[(i32, Endpoint)],
        described: &[client::Topic],
    ) -> bool {
        let known = self.leaders.routes.brokers.len();
        let has_changed = (self.leaders).learn(brokers, described_partitions(topics, described));
        let newcomers = self.leaders.routes.brokers[known..].iter();
        self.idle.extend(newcomers.map(|new| (new.clone(), None)));
        if has_changed {
            self.fruitless = 0;
        }
        has_changed
    }

    /// How long it is until the next question. If that is now, this schedules the one after.
    fn take_turn(&mut self, now: Instant) -> Option<Duration> {
        let idle_for = now.saturating_duration_since(self.next_ask);
        match self.refresh {
            MetadataRefresh::Backoff(_, longest) | MetadataRefresh::Scan(longest)
                if idle_for > 2 * longest =>
            {
                self.fruitless = 0
            }
            // The refreshes that nobody waited for are not made, but the next keeps its time.
            MetadataRefresh::Periodic(longest) if idle_for > 5 * EAGER_INTERVAL => {
                while self.next_ask < now {
                    self.next_ask += longest.mul_f64(fastrand::f64());
                }
            }
            _ => {}
        }
        if now < self.next_ask {
            return Some(self.next_ask - now);
        }
        self.fruitless += 1;
        self.next_ask = now
            + match self.refresh {
                MetadataRefresh::Eager => EAGER_INTERVAL,
                MetadataRefresh::Periodic(longest) => longest.mul_f64(fastrand::f64()),
                MetadataRefresh::Scan(interval) if self.fruitless == 1 => {
                    interval.mul_f64(2.0 * fastrand::f64())
                }
                MetadataRefresh::Scan(interval) => interval,
                MetadataRefresh::Backoff(first, longest) => {
                    let backoff = Backoff::new(first.max(EAGER_INTERVAL), longest);
                    let seed = nanos(now - self.fresh_as_of);
                    Duration::from_nanos(backoff.after(self.fruitless, seed))
                }
            };
        None
    }

    fn wake_all(&self) {
        for waker in &self.wakers {
            // A loop that misses this finds out at its next timeout check.
            let _ = waker.wake();
        }
    }
}

fn endpoints(brokers: &[client::Broker]) -> Vec<(i32, Endpoint)> {
    let endpoint = |broker: &client::Broker| Some((broker.id, resolve(&broker.address)?));
    brokers.iter().filter_map(endpoint).collect()
}
