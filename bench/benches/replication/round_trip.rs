//! One 1 KiB record at a time through three broker processes, beside the floor.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::time::{Duration, Instant};

use acklog_broker::Server;
use acklog_broker::settings::Settings;
use acklog_loadgen::cluster::{Cluster, ClusterSpec, Target};
use acklog_protocol::Now;
use acklog_protocol::batch::{BatchBuilder, Codec};
use acklog_protocol::client::{self, NewTopic};
use acklog_protocol::wire::Writer;
use criterion::Criterion;

use crate::floor::Floor;

pub const RECORD_BYTES: usize = 1_024;
const TOPIC: &str = "bench";
const DIR: &str = env!("CARGO_TARGET_TMPDIR");
const PRODUCE: [i16; 2] = [0, 3];
const API_VERSIONS: [i16; 2] = [18, 0];
/// In a Produce reply: the correlation id, two array lengths, the topic and a partition index.
const ERROR_CODE_AT: usize = 18 + TOPIC.len();
const IDLE_TIME: Duration = Duration::from_secs(5);
const INTERLEAVED_ROUNDS: usize = 10;
const WRITES_PER_ROUND: usize = 500;

/// The cluster's processes are this program, started as `broker --config FILE`.
pub fn run_as_broker_if_asked() -> bool {
    let words: Vec<String> = std::env::args().skip(1).collect();
    let [command, _, config] = words.as_slice() else {
        return false;
    };
    if command == "broker" {
        let settings = Settings::load(Some(Path::new(config)), &[""; 0]).expect("valid settings");
        Server::start(settings)
            .and_then(Server::run)
            .expect("the broker runs");
    }
    command == "broker"
}

pub fn bench(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("round_trip");
    for (fsync, syncs) in [("never", false), ("always", true)] {
        let mut floor = Floor::start(Path::new(DIR), syncs).expect("the floor starts");
        let mut producer = Producer::start(syncs);
        if !syncs {
            report_idle(&producer.cluster);
        }
        for (name, acks) in [("0", 0), ("1", 1), ("all", -1)] {
            let request = produce_request(acks);
            group.bench_function(format!("acks={name}/fsync={fsync}"), |bencher| {
                bencher.iter(|| producer.write(&request, acks));
            });
        }
        let mut has_run = false;
        group.bench_function(format!("floor/fsync={fsync}"), |bencher| {
            has_run = true;
            bencher.iter(|| floor.write().expect("the floor runs"));
        });
        if has_run {
            compare(fsync, &mut producer, &mut floor);
        }
    }
    group.finish();
}

fn report_idle(cluster: &Cluster) {
    let before = cluster.node(1).usage();
    std::thread::sleep(IDLE_TIME);
    let after = cluster.node(1).usage();
    let share = (after.cpu - before.cpu).div_duration_f64(IDLE_TIME) * 100.0;
    let megabytes = after.resident_bytes as f64 / 1e6;
    println!("an idle leader: {megabytes:.1} MB resident, {share:.2}% of a core\n");
}

/// Criterion runs one thing after another, so a ratio needs rounds of its own.
fn compare(fsync: &str, producer: &mut Producer, floor: &mut Floor) {
    let request = produce_request(-1);
    let (mut ours, mut least) = (Vec::new(), Vec::new());
    let time = |samples: &mut Vec<Duration>, write: &mut dyn FnMut()| {
        for _ in 0..WRITES_PER_ROUND {
            let start = Instant::now();
            write();
            samples.push(start.elapsed());
        }
    };
    for _ in 0..INTERLEAVED_ROUNDS {
        time(&mut ours, &mut || producer.write(&request, -1));
        time(&mut least, &mut || floor.write().expect("the floor runs"));
    }
    let [ours, least] = [ours, least].map(|mut samples| {
        samples.sort();
        samples[samples.len() / 2]
    });
    let ratio = ours.div_duration_f64(least);
    println!(
        "interleaved p50, acks=all, fsync {fsync}: {ours:.1?}, {ratio:.2} x the floor's {least:.1?}\n"
    );
}

struct Producer {
    leader: TcpStream,
    reply: Vec<u8>,
    cluster: Cluster,
}

impl Producer {
    fn start(syncs: bool) -> Self {
        let program = std::env::current_exe().expect("this program has a path");
        let spec = ClusterSpec::new(Target::acklog(program)).temporary_in(DIR);
        let cluster = Cluster::launch(spec).expect("the cluster starts");
        let mut topic = NewTopic::new(TOPIC).assign(&[1, 2, 3]);
        if syncs {
            topic = topic.config("flush.messages", 1);
        }
        let mut admin = client::Cluster::connect(&cluster.bootstrap()).expect("a broker answers");
        admin.create_topic(&topic).expect("the topic is made");
        let ready = admin.offset(TOPIC, 0, client::Position::Latest);
        ready.expect("the leader serves");
        let leader = TcpStream::connect(cluster.node(1).address()).expect("the leader listens");
        leader.set_nodelay(true).expect("a TCP socket");
        Self {
            leader,
            reply: Vec::new(),
            cluster,
        }
    }

    fn write(&mut self, request: &[u8], acks: i16) {
        self.leader.write_all(request).expect("the leader reads");
        self.reply.resize(4 << 10, 0);
        let mut length = 0;
        let frame_end = |reply: &[u8]| {
            reply
                .first_chunk()
                .map(|size| 4 + u32::from_be_bytes(*size) as usize)
        };
        while frame_end(&self.reply[..length]).is_none_or(|end| length < end) {
            let count = self
                .leader
                .read(&mut self.reply[length..])
                .expect("the leader answers");
            assert!(count > 0, "the leader closed the connection");
            length += count;
        }
        assert!(
            acks == 0 || self.reply[4 + ERROR_CODE_AT..][..2] == [0, 0],
            "the write was refused"
        );
    }
}

/// acks=0 has no reply, so an ApiVersions request follows it, whose reply shows the append.
fn produce_request(acks: i16) -> Vec<u8> {
    let mut batch = BatchBuilder::new();
    batch.push(Now::read().wall, None, Some(&[7; RECORD_BYTES]));
    let mut bytes = Vec::new();
    write_request(&mut bytes, PRODUCE, |writer| {
        writer.nullable_string(None);
        writer.i16(acks);
        writer.i32(30_000);
        writer.array_len(1);
        writer.string(TOPIC);
        writer.array_len(1);
        writer.i32(0);
        writer.bytes(batch.finish(Codec::None, None));
    });
    if acks == 0 {
        write_request(&mut bytes, API_VERSIONS, |_| {});
    }
    bytes
}

fn write_request(
    bytes: &mut Vec<u8>,
    [api, version]: [i16; 2],
    body: impl FnOnce(&mut Writer<'_>),
) {
    let mut writer = Writer::new(bytes, false);
    let frame = writer.begin_frame();
    writer.i16(api);
    writer.i16(version);
    writer.i32(0);
    writer.string("bench");
    body(&mut writer);
    writer.end_frame(frame, 0);
}
