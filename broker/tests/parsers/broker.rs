//! Request frames as a running broker takes them, through the parsers that ship: those of Produce
//! and Fetch are written by hand. Frames follow each other, each after a 16-bit length.

use std::cell::RefCell;

use acklog_protocol::guard::{Api, decode_response, encode_request};
use acklog_protocol::wire::RequestHeader;
use bytes::Bytes;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{ApiKey, FetchRequest, ProduceRequest};

use crate::support::{Node, batch, topic_name};

const TOPIC: &str = "t";
const PARTITIONS: i32 = 3;
/// A node is replaced after this many inputs, so that its disk in memory stays small.
const INPUTS_PER_NODE: usize = 2_000;

thread_local! {
    static NODE: RefCell<Option<(Node, usize)>> = const { RefCell::new(None) };
}

pub fn samples() -> Vec<Vec<u8>> {
    // Seeds are fixed, so every node gives the topic the same id.
    let node = new_node();
    let id = node.loops[0]
        .replicas()
        .image()
        .topic_named(TOPIC)
        .unwrap()
        .id
        .0;
    let produce = |version: i16| {
        let partitions = (0..PARTITIONS).map(|index| {
            let records = Some(batch(b"value", None).into());
            (PartitionProduceData::default().with_index(index)).with_records(records)
        });
        let topic = TopicProduceData::default().with_partition_data(partitions.collect());
        let topic = match version {
            13.. => topic.with_topic_id(id),
            _ => topic.with_name(topic_name(TOPIC)),
        };
        let request = ProduceRequest::default()
            .with_acks(-1)
            .with_timeout_ms(1_000);
        frame(&request.with_topic_data(vec![topic]), version)
    };
    let fetch = |version: i16, session_epoch: i32| {
        let partitions = (0..PARTITIONS).map(|index| {
            (FetchPartition::default().with_partition(index)).with_partition_max_bytes(200)
        });
        let topic = FetchTopic::default().with_partitions(partitions.collect());
        let forgotten = ForgottenTopic::default().with_partitions(vec![1]);
        let (topic, forgotten) = match version {
            13.. => (topic.with_topic_id(id), forgotten.with_topic_id(id)),
            _ => (
                topic.with_topic(topic_name(TOPIC)),
                forgotten.with_topic(topic_name(TOPIC)),
            ),
        };
        let mut request = FetchRequest::default().with_topics(vec![topic]);
        if version >= 7 {
            request.session_epoch = session_epoch;
            request.forgotten_topics_data = vec![forgotten];
        }
        frame(&request, version)
    };
    let produces = (3..=13).map(|version| [produce(version), produce(version)].concat());
    let fetches =
        (4..=16).map(|version| [produce(9), fetch(version, 0), fetch(version, 1)].concat());
    produces.chain(fetches).collect()
}

/// Every reply is sound and comes in its request's place, and a closed connection leaves nothing.
pub fn check(mut input: &[u8]) -> bool {
    let (mut node, used) = NODE
        .take()
        .filter(|it| it.1 < INPUTS_PER_NODE)
        .unwrap_or_else(|| (new_node(), 0));
    let (mut client, mut session_id) = (node.connect(), 0);
    while let Some((length, rest)) = input.split_first_chunk() {
        let frame;
        (frame, input) = rest.split_at(rest.len().min(u16::from_be_bytes(*length).into()));
        let mut frame = frame.to_vec();
        let header =
            RequestHeader::parse(&frame).map(|(it, body)| (it.response(), body.position()));
        match header {
            // Other requests could delete the topic, and with it what there is to find.
            Ok((it, _)) if !matches!(it.api_key, ApiKey::Produce | ApiKey::Fetch) => continue,
            Ok((it, body_at)) if it.api_key == ApiKey::Fetch && it.version >= 7 => {
                // No mutation would guess the id of the session that an earlier frame opened.
                let at = body_at + if it.version < 15 { 17 } else { 13 };
                if let Some(id) = frame.get_mut(at..at + 4).filter(|id| **id == [0; 4]) {
                    id.copy_from_slice(&i32::to_be_bytes(session_id));
                }
            }
            _ => {}
        }
        node.send_bytes(
            &client,
            &[&(frame.len() as u32).to_be_bytes()[..], &frame].concat(),
        );
        let Some(reply) = node.receive_frame(&mut client).map(Bytes::from) else {
            // It is closed, waits for records, or had acks=0.
            break;
        };
        let (header, _) = header.expect("a request without a header has no reply");
        let correlation_id = if header.api_key == ApiKey::Produce {
            decode_response::<ProduceRequest>(reply, header.version)
                .unwrap()
                .0
        } else {
            let (id, response) = decode_response::<FetchRequest>(reply, header.version).unwrap();
            session_id = response.session_id;
            id
        };
        assert_eq!(correlation_id, header.correlation_id);
    }
    let is_accepted = !client.socket.is_closed();
    node.close(&client);
    node.settle();
    assert_eq!(node.watches(), 0);
    for stats in node.loops.iter().map(|it| it.stats()) {
        assert_eq!(
            (stats.connections, stats.buffered_bytes, stats.session_bytes),
            (0, 0, 0)
        );
    }
    NODE.set(Some((node, used + 1)));
    is_accepted
}

fn new_node() -> Node {
    let mut node = Node::start(2, &[]);
    node.create_topic(TOPIC, PARTITIONS, &[]);
    node
}

fn frame<R: Api>(request: &R, version: i16) -> Vec<u8> {
    encode_request(request, version, 1, "c").unwrap()[2..].to_vec()
}
