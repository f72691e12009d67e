//! One 1 KiB record at a time through three broker processes.

use std::io::{Read, Write};
use std::net::TcpStream;

use acklog_loadgen::cluster::{Cluster, ClusterSpec};
use acklog_protocol::Now;
use acklog_protocol::batch::{BatchBuilder, Codec};
use acklog_protocol::client::{self, NewTopic};
use acklog_protocol::wire::Writer;

use crate::data::RECORD_BYTES;

const TOPIC: &str = "bench";
const PRODUCE: [i16; 2] = [0, 3];
const API_VERSIONS: [i16; 2] = [18, 0];
/// In a Produce reply: the correlation id, two array lengths, the topic and a partition index.
const ERROR_CODE_AT: usize = 18 + TOPIC.len();

/// A cluster with one partition, and a blocking client that costs no more than the floor's.
pub struct SerialProducer {
    leader: TcpStream,
    reply: Vec<u8>,
    pub cluster: Cluster,
}

impl SerialProducer {
    pub fn start(spec: ClusterSpec, syncs: bool) -> Self {
        let cluster = Cluster::launch(spec).expect("the cluster starts");
        let mut topic = NewTopic::new(TOPIC)
            .assign(&[1, 2, 3])
            .config("min.insync.replicas", 2);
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

    pub fn write(&mut self, request: &[u8], acks: i16) {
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

    /// acks=0 has no reply, so an ApiVersions request follows it, whose reply shows the append.
    pub fn request(acks: i16) -> Vec<u8> {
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
