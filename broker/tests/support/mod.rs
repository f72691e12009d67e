//! One node in memory: a broker's loops and its voter, on a clock that moves only when told to.
#![allow(dead_code, reason = "each suite uses a part")]

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use acklog_broker::core::{
    BrokerConfig, BrokerLoop, DiskSpace, Effect, Host, MemoryClient, MemorySocket, Peer,
    PeerMessage,
};
use acklog_broker::settings::Settings;
use acklog_engine::batch::{BatchBuilder, Codec, Producer};
use acklog_engine::sim::MemDisk;
use acklog_engine::{DataDir, Now, Timestamp};
use acklog_protocol::guard::{Api, decode_response, encode_request};
use acklog_replication::controller::{self, Link, Voter, VoterConfig};
use acklog_replication::metadata::VoterId;
use acklog_replication::replica::LoopId;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::{CreateTopicsRequest, TopicName};

const VOTER: VoterId = VoterId(1);
const LINK: Link = Link::Accepted(1);
const TICK: Duration = Duration::from_millis(50);
/// About what a TCP socket takes before the client reads.
const SOCKET_BYTES: usize = 128 << 10;

pub struct Node {
    pub loops: Vec<BrokerLoop>,
    /// These get no turn, as if they hung.
    pub paused: BTreeSet<LoopId>,
    /// What all turns so far have worked on.
    pub steps: usize,
    /// The most that the connections of all loops have held after any turn.
    pub peak_buffered_bytes: usize,
    voter: Voter,
    host: Arc<TestHost>,
    now: Now,
    is_ready: bool,
    clients: u16,
}

pub struct Client {
    pub socket: MemoryClient,
    received: Vec<u8>,
}

struct TestHost {
    now: Mutex<Instant>,
    woken: Mutex<BTreeSet<LoopId>>,
}

impl Node {
    /// Takes settings as `KEY=VALUE`.
    pub fn start(loops: u16, pairs: &[&str]) -> Self {
        let loops = format!("num.network.threads={loops}");
        let settings = Settings::load(None, &[&[loops.as_str()], pairs].concat()).unwrap();
        let (disk, now) = (Arc::new(MemDisk::new()), Now::read());
        let config = VoterConfig::new(VOTER, vec![VOTER]);
        let voter = Voter::open(disk.clone(), Path::new("/voter"), config, 1, now.instant).unwrap();
        let dir = Arc::new(DataDir::open(disk, Path::new("/data"), 1).unwrap());
        let host = Arc::new(TestHost {
            now: now.instant.into(),
            woken: Mutex::default(),
        });
        let mut node = Self {
            loops: BrokerLoop::open(BrokerConfig::new(settings), host.clone(), dir, 2, now)
                .unwrap(),
            paused: BTreeSet::new(),
            steps: 0,
            peak_buffered_bytes: 0,
            voter,
            host,
            now,
            is_ready: false,
            clients: 0,
        };
        while !node.is_ready {
            node.advance(TICK);
        }
        node
    }

    pub fn now(&self) -> Instant {
        self.now.instant
    }

    /// Lets time pass, in ticks.
    pub fn advance(&mut self, time: Duration) {
        for _ in 0..time.as_millis().div_ceil(TICK.as_millis()) {
            self.now.instant += TICK;
            self.now.wall = Timestamp(self.now.wall.0 + TICK.as_millis() as i64);
            *self.host.now.lock().unwrap() = self.now.instant;
            self.settle();
        }
    }

    /// Runs turns until nothing more happens at this time.
    pub fn settle(&mut self) {
        for _ in 0..100_000 {
            let mut is_busy = self.run_voter();
            for index in 0..self.loops.len() {
                let id = self.loops[index].id();
                let is_due = self.loops[index].next_deadline() <= self.now.instant;
                if !self.paused.contains(&id)
                    && (self.host.woken.lock().unwrap().remove(&id) || is_due)
                {
                    self.turn(index);
                    is_busy = true;
                }
            }
            if !is_busy {
                return;
            }
        }
        panic!("a loop spins");
    }

    pub fn connect(&mut self) -> Client {
        self.connect_as(None)
    }

    pub fn connect_as(&mut self, user: Option<&str>) -> Client {
        self.connect_from([127, 0, 0, 1], user)
    }

    pub fn connect_from(&mut self, ip: [u8; 4], user: Option<&str>) -> Client {
        let (mut socket, client) = MemorySocket::pair(SOCKET_BYTES, 100 << 20);
        user.inspect(|user| socket.set_principal(user));
        self.clients = self.clients.wrapping_add(1);
        self.loops[0].accept(Box::new(socket), (ip, self.clients).into(), 0);
        Client {
            socket: client,
            received: Vec::new(),
        }
    }

    /// The broker sees it at the next `settle`.
    pub fn send_bytes(&mut self, client: &Client, bytes: &[u8]) {
        client.socket.send(bytes);
        self.notify(client);
    }

    pub fn send<R: Api>(&mut self, client: &Client, request: &R, version: i16) {
        self.send_bytes(
            client,
            &encode_request(request, version, 0, "test").unwrap(),
        );
    }

    pub fn close(&mut self, client: &Client) {
        client.socket.close();
        self.notify(client);
    }

    /// The next reply without its length, if it comes without time passing.
    pub fn receive_frame(&mut self, client: &mut Client) -> Option<Vec<u8>> {
        loop {
            if let Some((length, rest)) = client.received.split_first_chunk()
                && let Some(frame) = rest.get(..u32::from_be_bytes(*length) as usize)
            {
                let frame = frame.to_vec();
                client.received.drain(..4 + frame.len());
                return Some(frame);
            }
            self.settle();
            let more = client.socket.receive(usize::MAX);
            if more.is_empty() {
                return None;
            }
            client.received.extend(more);
            self.notify(client);
        }
    }

    pub fn try_receive<R: Api>(
        &mut self,
        client: &mut Client,
        version: i16,
    ) -> Option<R::Response> {
        let frame = self.receive_frame(client)?;
        Some(decode_response::<R>(frame.into(), version).unwrap().1)
    }

    /// Lets time pass until the reply comes.
    pub fn receive<R: Api>(&mut self, client: &mut Client, version: i16) -> R::Response {
        for _ in 0..2_000 {
            if let Some(response) = self.try_receive::<R>(client, version) {
                return response;
            }
            assert!(
                !client.socket.is_closed(),
                "the broker closed the connection"
            );
            self.advance(TICK);
        }
        panic!("no reply to {:?}", R::api_key());
    }

    pub fn call<R: Api>(&mut self, client: &mut Client, request: &R, version: i16) -> R::Response {
        self.send(client, request, version);
        self.receive::<R>(client, version)
    }

    /// As the super user `admin`, if there are ACLs.
    pub fn create_topic(&mut self, name: &str, partitions: i32, settings: &[(&str, &str)]) {
        let configs = settings.iter().map(|(name, value)| {
            CreatableTopicConfig::default()
                .with_name(name.to_string().into())
                .with_value(Some(value.to_string().into()))
        });
        let topic = CreatableTopic::default()
            .with_name(topic_name(name))
            .with_num_partitions(partitions)
            .with_replication_factor(1)
            .with_configs(configs.collect());
        let request = CreateTopicsRequest::default().with_topics(vec![topic]);
        let mut client = self.connect_as(Some("admin"));
        assert_eq!(self.call(&mut client, &request, 7).topics[0].error_code, 0);
        self.close(&client);
        self.settle();
    }

    /// How many partitions fetches and sessions wait on, over all loops.
    pub fn watches(&self) -> usize {
        self.loops.iter().map(|it| it.stats().watches).sum()
    }

    fn notify(&mut self, client: &Client) {
        if let Some(id) = client.socket.connection() {
            self.loops[usize::from(id.event_loop.0)].socket_ready(id.slot);
        }
    }

    fn turn(&mut self, index: usize) {
        let (core, now) = (&mut self.loops[index], self.now);
        core.begin_turn(now);
        core.turn().unwrap();
        self.steps += core.stats().steps;
        while let Some(effect) = core.poll_effect() {
            match effect {
                Effect::Ready => self.is_ready = true,
                Effect::Dial(peer, _) => {
                    self.voter.handle_accepted(1, now.instant);
                    core.handle_peer_connected(peer);
                }
                Effect::Send(_, PeerMessage::ToVoter(frame)) => {
                    self.voter.handle_frame(LINK, &frame, now.instant).unwrap();
                }
                Effect::Job(partition, job) => core.handle_job(partition, job.run()),
                Effect::Task(task) => core.handle_task(task.run()),
                _ => {}
            }
        }
        let buffered = self.loops.iter().map(|it| it.stats().buffered_bytes).sum();
        self.peak_buffered_bytes = self.peak_buffered_bytes.max(buffered);
    }

    /// Says whether the voter has sent anything. It hangs together with the first loop.
    fn run_voter(&mut self) -> bool {
        if self.paused.contains(&LoopId::FIRST) {
            return false;
        }
        self.voter.advance(self.now.instant).unwrap();
        let mut has_sent = false;
        while let Some(effect) = self.voter.poll_effect() {
            if let controller::Effect::Send(_, frame) = effect {
                (self.loops[0].handle_peer_frame(Peer::Voter(VOTER), &frame)).unwrap();
                has_sent = true;
            }
        }
        has_sent
    }
}

impl Host for TestHost {
    fn now(&self) -> Instant {
        *self.now.lock().unwrap()
    }

    fn wake(&self, event_loop: LoopId) {
        self.woken.lock().unwrap().insert(event_loop);
    }

    fn disk_space(&self) -> Option<DiskSpace> {
        None
    }
}

pub fn topic_name(name: &str) -> TopicName {
    TopicName(name.to_owned().into())
}

/// A batch of one record.
pub fn batch(value: &[u8], producer: Option<Producer>) -> Vec<u8> {
    let mut builder = BatchBuilder::new();
    builder.push(Now::read().wall, None, Some(value));
    builder.finish(Codec::None, producer).to_vec()
}
