//! Keeps the routes up to date, off the threads that keep time.
//!
//! Brokers are asked in turn, since one that is cut off gives stale answers for ever, and an
//! answer counts only if its leader epoch is not older than the one known. A few threads share
//! the asking, so that a frozen broker holds up only one of them.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use acklog_protocol::client::Client;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{MetadataRequest, MetadataResponse, TopicName};
use mio::Waker;

use super::Discovery;
use super::dialler::Dialler;
use crate::load::actor::{BrokerSlot, Routes};
use crate::load::layout::Topic;

const POLLER_THREADS: usize = 3;
/// At most this is added to an outage by not knowing that it is over.
const ASK_INTERVAL: Duration = Duration::from_millis(10);
const ASK_TIMEOUT: Duration = Duration::from_secs(2);
/// A restarted broker may come back at a new address, any number of times.
const MAX_BROKERS: usize = 4096;

pub(in crate::load) struct MetadataPoller {
    pub(super) dialler: Dialler,
    topics: Vec<Topic>,
    state: Mutex<State>,
    changed: Condvar,
    is_wanted: AtomicBool,
    version: AtomicU64,
}

struct State {
    routes: Arc<Routes>,
    /// By partition.
    epochs: Vec<i32>,
    has_epoch_changed: bool,
    /// The brokers that nobody is asking now, the next in turn first.
    idle: VecDeque<(SocketAddr, Option<Client>)>,
    next_ask: Instant,
    /// When the latest question that has been answered was put.
    fresh_as_of: Instant,
    wakers: Vec<Arc<Waker>>,
    is_closed: bool,
}

impl MetadataPoller {
    /// Starts the threads that ask. They run until [`close`](Self::close).
    pub fn open(discovery: &Discovery) -> io::Result<Arc<Self>> {
        let partitions = discovery
            .described
            .iter()
            .flat_map(|topic| &topic.partitions);
        let mut routes = Routes::default();
        let mut slots = Vec::new();
        let dialler = Dialler::new(discovery.security.clone());
        for broker in &discovery.brokers {
            let address = dialler.resolve(&broker.address);
            slots.extend(
                address
                    .and_then(|address| slot_of(&mut routes, address))
                    .map(|slot| (broker.id, slot)),
            );
        }
        routes.leaders = partitions
            .clone()
            .map(|partition| find(&slots, partition.leader?))
            .collect();
        let metadata = Arc::new(Self {
            dialler,
            topics: discovery.topics.clone(),
            is_wanted: routes.leaders.contains(&None).into(),
            state: Mutex::new(State {
                epochs: partitions.map(|partition| partition.leader_epoch).collect(),
                has_epoch_changed: false,
                idle: routes
                    .brokers
                    .iter()
                    .map(|&address| (address, None))
                    .collect(),
                routes: Arc::new(routes),
                next_ask: Instant::now(),
                fresh_as_of: Instant::now(),
                wakers: Vec::new(),
                is_closed: false,
            }),
            changed: Condvar::new(),
            version: 0.into(),
        });
        for _ in 0..POLLER_THREADS {
            let shared = metadata.clone();
            let thread = std::thread::Builder::new().name("load-routes".into());
            thread
                .spawn(move || shared.poller())
                .inspect_err(|_| metadata.close())?;
        }
        Ok(metadata)
    }

    /// Rises whenever the routes change.
    pub fn version(&self) -> u64 {
        self.version.load(Ordering::Acquire)
    }

    pub fn routes(&self) -> Arc<Routes> {
        self.lock().routes.clone()
    }

    /// Has `waker` woken on each change, and by [`wake_all`](Self::wake_all).
    pub fn subscribe(&self, waker: Arc<Waker>) {
        self.lock().wakers.push(waker);
    }

    pub fn wake_all(&self) {
        self.lock().wake_all();
    }

    /// Has a broker asked soon.
    pub fn request_refresh(&self) {
        if !self.is_wanted.swap(true, Ordering::AcqRel) {
            let _guard = self.lock();
            self.changed.notify_all();
        }
    }

    /// Asks once more, and says whether every partition has had one leader epoch all along.
    pub fn leaders_never_changed(&self) -> bool {
        let asked = Instant::now();
        self.request_refresh();
        let is_stale = |state: &mut State| state.fresh_as_of < asked;
        let waited = self
            .changed
            .wait_timeout_while(self.lock(), ASK_TIMEOUT, is_stale);
        let (state, timeout) = waited.expect("no panic holds the lock");
        !state.has_epoch_changed && !timeout.timed_out()
    }

    pub fn close(&self) {
        self.lock().is_closed = true;
        self.changed.notify_all();
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no panic holds the lock")
    }

    fn poller(&self) {
        while let Some((address, mut client)) = self.next_to_ask() {
            let asked = Instant::now();
            let reply = self.ask(address, &mut client);
            // Names are resolved before the lock is taken, as that may block.
            let brokers = reply.iter().flat_map(|reply| &reply.brokers);
            let addresses: Vec<_> = brokers
                .filter_map(|b| {
                    Some((
                        b.node_id.0,
                        self.dialler
                            .resolve_host(&b.host, b.port.try_into().ok()?)?,
                    ))
                })
                .collect();

            let mut state = self.lock();
            state.idle.push_back((address, client));
            if let Some(reply) = &reply {
                state.fresh_as_of = state.fresh_as_of.max(asked);
                if state.learn(&self.topics, &addresses, reply) {
                    self.version.fetch_add(1, Ordering::Release);
                    state.wake_all();
                }
            } else {
                // A dead broker refuses at once. The next need not wait out the interval.
                state.next_ask = state.next_ask.min(Instant::now() + ASK_INTERVAL / 10);
            }
            if reply.is_none() || state.routes.leaders.contains(&None) {
                self.is_wanted.store(true, Ordering::Release);
            }
            self.changed.notify_all();
        }
    }

    fn next_to_ask(&self) -> Option<(SocketAddr, Option<Client>)> {
        let mut state = self.lock();
        while !state.is_closed {
            let pause = state.next_ask.saturating_duration_since(Instant::now());
            if !self.is_wanted.load(Ordering::Acquire) || state.idle.is_empty() {
                state = self.changed.wait(state).expect("no panic holds the lock");
            } else if !pause.is_zero() {
                state = self
                    .changed
                    .wait_timeout(state, pause)
                    .expect("no panic holds the lock")
                    .0;
            } else {
                self.is_wanted.store(false, Ordering::Release);
                state.next_ask = Instant::now() + ASK_INTERVAL;
                return state.idle.pop_front();
            }
        }
        None
    }

    fn ask(&self, address: SocketAddr, kept: &mut Option<Client>) -> Option<MetadataResponse> {
        let connect = || self.dialler.client(address, ASK_TIMEOUT);
        let mut client = kept.take().or_else(connect)?;
        let named = |topic: &Topic| {
            MetadataRequestTopic::default().with_name(Some(TopicName(topic.name.clone().into())))
        };
        let request = MetadataRequest::default()
            .with_topics(Some(self.topics.iter().map(named).collect()))
            .with_allow_auto_topic_creation(false);
        let reply = client.call_within(&request, 4..=i16::MAX).ok()?;
        *kept = Some(client);
        Some(reply)
    }
}

impl State {
    /// Says whether the routes changed.
    fn learn(
        &mut self,
        topics: &[Topic],
        addresses: &[(i32, SocketAddr)],
        reply: &MetadataResponse,
    ) -> bool {
        let mut routes = Routes::clone(&self.routes);
        let slots: Vec<_> = addresses
            .iter()
            .filter_map(|&(id, address)| Some((id, slot_of(&mut routes, address)?)))
            .collect();
        let newcomers = &routes.brokers[self.routes.brokers.len()..];
        self.idle
            .extend(newcomers.iter().map(|&address| (address, None)));

        for described in &reply.topics {
            let name = described.name.as_ref().map(|name| name.as_str());
            let Some(topic) = topics
                .iter()
                .find(|topic| Some(topic.name.as_str()) == name)
            else {
                continue;
            };
            for partition in &described.partitions {
                let number = topic
                    .partitions
                    .clone()
                    .nth(partition.partition_index as usize);
                if let Some(number) = number.filter(|&n| partition.leader_epoch >= self.epochs[n]) {
                    self.has_epoch_changed |= partition.leader_epoch > self.epochs[number];
                    self.epochs[number] = partition.leader_epoch;
                    routes.leaders[number] = find(&slots, partition.leader_id.0);
                }
            }
        }
        let has_changed = routes != *self.routes;
        if has_changed {
            self.routes = Arc::new(routes);
        }
        has_changed
    }

    fn wake_all(&self) {
        for waker in &self.wakers {
            // A loop that misses this finds out at its next timeout check.
            let _ = waker.wake();
        }
    }
}

fn slot_of(routes: &mut Routes, address: SocketAddr) -> Option<BrokerSlot> {
    if !routes.brokers.contains(&address) && routes.brokers.len() < MAX_BROKERS {
        routes.brokers.push(address);
    }
    routes
        .brokers
        .iter()
        .position(|&known| known == address)
        .map(BrokerSlot)
}

fn find(slots: &[(i32, BrokerSlot)], broker: i32) -> Option<BrokerSlot> {
    slots
        .iter()
        .find(|(id, _)| *id == broker)
        .map(|&(_, slot)| slot)
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::metadata_response::{
        MetadataResponsePartition, MetadataResponseTopic,
    };

    use super::*;

    #[test]
    fn a_stale_broker_does_not_bring_back_a_deposed_leader() {
        let mut state = State {
            routes: Arc::new(Routes {
                brokers: Vec::new(),
                leaders: vec![None],
            }),
            epochs: vec![4],
            has_epoch_changed: false,
            idle: VecDeque::new(),
            next_ask: Instant::now(),
            fresh_as_of: Instant::now(),
            wakers: Vec::new(),
            is_closed: false,
        };
        let topics = [Topic {
            name: "t".into(),
            partitions: 0..1,
        }];
        let brokers = [1, 2].map(|id| (id, SocketAddr::from(([127, 0, 0, id as u8], 0))));
        let mut hear = |index, leader: i32, epoch| {
            let partition = MetadataResponsePartition::default()
                .with_partition_index(index)
                .with_leader_id(leader.into())
                .with_leader_epoch(epoch);
            let topic = MetadataResponseTopic::default()
                .with_name(Some(TopicName("t".into())))
                .with_partitions(vec![partition]);
            state.learn(
                &topics,
                &brokers,
                &MetadataResponse::default().with_topics(vec![topic]),
            );
            (state.routes.leaders[0], state.has_epoch_changed)
        };
        assert_eq!(hear(0, 1, 4), (Some(BrokerSlot(0)), false));
        for unknown_partition in [-1, 1] {
            assert_eq!(hear(unknown_partition, 2, 9), (Some(BrokerSlot(0)), false));
        }
        assert_eq!(hear(0, 2, 5), (Some(BrokerSlot(1)), true));
        assert_eq!(hear(0, 1, 4), (Some(BrokerSlot(1)), true));
        assert_eq!(hear(0, -1, 6), (None, true));
    }
}
