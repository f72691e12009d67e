//! A broker that is short of memory or descriptors turns the greedy away and serves the rest.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread;

use acklog_loadgen::cluster::Controllers;
use acklog_protocol::Now;
use acklog_protocol::batch::{BatchBuilder, Codec};
use acklog_protocol::client::Client;
use acklog_protocol::guard::{decode_response, encode_request};
use bytes::Bytes;
use kafka_protocol::ResponseError::{MessageTooLarge, RequestTimedOut};
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::{CreateTopicsRequest, FetchRequest, TopicName};
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit, setrlimit};

use crate::support::*;

/// Counts all the heap and stacks that a process asks for, touched or not. Past it, it aborts.
const MEMORY_CAP: (Resource, u64) = (Resource::Data, 512_000_000);
const OVER_BUDGET: &str = "connections.max.buffered.bytes";

/// One broker with the default limits, and a good client of it.
struct LimitsFixture {
    rig: Rig,
    good: Client,
    written: i64,
}

impl LimitsFixture {
    fn new(topic_settings: &[(&str, &str)]) -> Self {
        let maximum = getrlimit(Resource::Nofile).maximum;
        let current = maximum;
        setrlimit(Resource::Nofile, Rlimit { current, maximum }).unwrap();
        // Each loop has threads of its own, whose stacks count against the cap.
        let spec = spec().brokers(1).set("num.network.threads", 2);
        let rig = Rig::new(spec, topic_settings);
        let fixture = Self {
            good: rig.connect(1),
            rig,
            written: 0,
        };
        fixture.cap(MEMORY_CAP);
        fixture
    }

    /// Only the soft limit is set, so that it can be raised again.
    fn cap(&self, (resource, limit): (Resource, u64)) {
        let pid = Pid::from_raw(self.rig.cluster.node(1).pid().unwrap() as i32);
        let (current, maximum) = (Some(limit), getrlimit(resource).maximum);
        prlimit(pid, resource, Rlimit { current, maximum }).unwrap();
    }

    /// The broker may close the connection before it has taken all of `bytes`.
    fn send(&self, bytes: &[u8]) -> TcpStream {
        let mut stream = TcpStream::connect(self.rig.cluster.node(1).address()).unwrap();
        stream.set_read_timeout(Some(WAIT_LIMIT)).unwrap();
        stream.set_write_timeout(Some(WAIT_LIMIT)).unwrap();
        let _ = stream.write_all(bytes);
        stream
    }

    fn carry_on(&mut self, size: usize) {
        assert_eq!(self.good.write(ALL, &value(0, size)), Ok(self.written));
        self.written += 1;
    }
}

fn fetch_everything() -> Bytes {
    let partition = FetchPartition::default().with_partition_max_bytes(i32::MAX);
    let topic = FetchTopic::default()
        .with_topic(TopicName(TOPIC.into()))
        .with_partitions(vec![partition; 8]);
    encode_request(&FetchRequest::default().with_topics(vec![topic]), 12, 1, "").unwrap()
}

#[test]
fn clients_that_never_read_cannot_exhaust_memory() {
    let mut fixture = LimitsFixture::new(&[]);
    (0..10).for_each(|_| fixture.carry_on(1_000_000));
    let (requests, mut deaf) = (fetch_everything().repeat(20), Vec::new());
    for _ in 0..300 {
        deaf.push(fixture.send(&requests));
        fixture.carry_on(8);
    }
    fixture.rig.wait_for_log(1, OVER_BUDGET);
    assert!(fixture.good.fetch(0).unwrap().1.len() > 1_000_000);
}

#[test]
fn clients_that_never_finish_a_request_cannot_exhaust_memory() {
    let mut fixture = LimitsFixture::new(&[]);
    let frame = encode_request(&request(1, batch(&value(0, 250_000))), 9, 1, "").unwrap();
    let mut tricklers = Vec::new();
    for _ in 0..220 {
        tricklers.extend((0..10).map(|_| fixture.send(&frame[..frame.len() - 1])));
        fixture.carry_on(1_000);
    }
    fixture.rig.wait_for_log(1, OVER_BUDGET);
    fixture.carry_on(1_000_000);
}

#[test]
fn huge_requests_and_a_compression_bomb_are_refused_within_the_memory_cap() {
    let mut fixture = LimitsFixture::new(&[]);
    // A Metadata request of 96 MiB.
    let mut huge = vec![0; 4 + (96 << 20)];
    huge[..8].copy_from_slice(&[6, 0, 0, 0, 0, 3, 0, 1]);
    let mut builder = BatchBuilder::new();
    builder.push(Now::read().wall, None, Some(&vec![0; 65 << 20]));
    let bomb = builder.finish(Codec::Zstd, None).to_vec();
    let mut bomber = fixture.rig.connect(1);
    thread::scope(|scope| {
        for _ in 0..6 {
            let (mut stream, huge) = (fixture.send(&[]), &huge);
            scope.spawn(move || {
                let _ = stream.write_all(huge);
                assert_eq!(stream.read(&mut [0]).unwrap_or(0), 0);
            });
        }
        for _ in 0..6 {
            assert_eq!(bomber.write_batch(1, bomb.clone()), Err(MessageTooLarge));
            fixture.carry_on(1_000);
        }
    });
    fixture.rig.wait_for_log(1, "only Produce may be so large");
    fixture.carry_on(1_000_000);
}

#[test]
fn damaged_produce_and_fetch_requests_harm_nobody_else() {
    let seed = 3;
    println!("seed {seed}");
    let (mut random, mut fixture) = (fastrand::Rng::with_seed(seed), LimitsFixture::new(&[]));
    let produce = |version| encode_request(&request(1, batch("v")), version, 1, "").unwrap();
    let frames = [produce(3), produce(9), fetch_everything()];
    for _ in 0..1_000 {
        let mut frame = random.choice(&frames).unwrap().to_vec();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(6..frame.len());
            let any = random.u8(..);
            frame[at] = random.choice([0, 0x7f, 0xff, any]).unwrap();
        }
        // Damage may leave a request sound, or make it wait.
        let stream = fixture.send(&frame);
        fixture.good.write(ALL, "good").unwrap();
        drop(stream);
    }
    let values = fixture.good.read_all().unwrap();
    assert_eq!(values.iter().filter(|v| *v == "good").count(), 1_000);
    assert!(values.iter().all(|value| value == "good" || value == "v"));
    wait_for_metric(&fixture.rig, 1, "acklog_connections", 1);
}

#[test]
fn a_crowd_leaves_the_logs_some_descriptors_and_having_none_is_survived() {
    let mut fixture = LimitsFixture::new(&[SMALL_SEGMENTS]);
    fixture.cap((Resource::Nofile, 256));
    let crowd: Vec<_> = (0..400).map(|_| fixture.send(&[])).collect();
    fixture.rig.wait_for_log(1, "limit on open files");
    // Each record needs a segment of its own.
    (0..5).for_each(|_| fixture.carry_on(600_000));
    drop(crowd);
    wait_for_metric(&fixture.rig, 1, "acklog_connections", 1);

    fixture.cap((Resource::Nofile, 3));
    let waiting = fixture.send(&[]);
    fixture.rig.wait_for_log(1, "cannot accept");
    let large = value(0, 600_000);
    let sent = [(); 2].map(|()| fixture.good.start_write(ALL, &large));
    fixture.cap((Resource::Nofile, 256));
    drop(waiting);
    for (offset, id) in (5..).zip(sent) {
        assert_eq!(fixture.good.finish_write(id), Ok(offset));
    }
    assert_eq!(fixture.rig.connect(1).read_all().unwrap().len(), 7);
}

#[test]
fn admin_requests_do_not_pile_up_while_the_controller_is_away() {
    let spec = spec().brokers(1).controllers(Controllers::Dedicated(1));
    let mut rig = Rig::new(spec, &[]);
    let topic = CreatableTopic::default()
        .with_name(TopicName("new".into()))
        .with_num_partitions(1)
        .with_replication_factor(1);
    let request = CreateTopicsRequest::default()
        .with_topics(vec![topic])
        .with_timeout_ms(i32::MAX);
    // The topic's name keeps the whole frame alive, with the bytes that follow the message.
    let mut frame = encode_request(&request, 5, 1, "").unwrap().to_vec();
    frame.resize(4 + (24 << 20), 0);
    frame[..4].copy_from_slice(&(24i32 << 20).to_be_bytes());
    let address = rig.cluster.node(1).address().to_string();
    let send = || {
        let mut stream = TcpStream::connect(&address).unwrap();
        stream.set_read_timeout(Some(WAIT_LIMIT)).unwrap();
        stream.write_all(&frame).unwrap();
        stream
    };

    let has_input = |stream: &TcpStream| rustix::io::ioctl_fionread(stream).unwrap() > 0;
    let error_of = |mut stream: TcpStream| {
        let mut size = [0; 4];
        stream.read_exact(&mut size).unwrap();
        let mut reply = vec![0; u32::from_be_bytes(size) as usize];
        stream.read_exact(&mut reply).unwrap();
        let (_, reply) = decode_response::<CreateTopicsRequest>(reply.into(), 5).unwrap();
        reply.topics[0].error_code
    };

    let controller = rig.cluster.controllers().next().unwrap().id();
    rig.cluster.kill(controller).unwrap();
    // Two fit, and outlast their connections. Whichever comes last is refused at once.
    let mut waiting = Vec::from_iter((0..3).map(|_| send()));
    let mut refused = None;
    wait_for("a refusal", || {
        refused = waiting.iter().position(has_input);
        refused.is_some()
    });
    let code = error_of(waiting.remove(refused.unwrap()));
    assert_eq!(code, RequestTimedOut.code());
    drop(waiting);
    rig.cluster.start(controller).unwrap();
    wait_for("room for another", || error_of(send()) != code);
}
