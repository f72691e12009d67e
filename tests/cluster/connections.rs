//! Bad input costs its sender the request or the connection, and nobody else anything.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::process::Command;

use acklog_protocol::Now;
use acklog_protocol::batch::{BatchBuilder, Codec};
use acklog_protocol::client::Client;
use acklog_protocol::guard::encode_request;
use kafka_protocol::ResponseError::{CorruptMessage, MessageTooLarge};

use crate::support::*;

fn frame(body: &[u8]) -> Vec<u8> {
    [&(body.len() as i32).to_be_bytes(), body].concat()
}

#[test]
fn a_corrupt_or_oversized_batch_is_refused_and_changes_nothing() {
    let rig = Rig::new(spec().brokers(1), &[("max.message.bytes", "1000")]);
    let mut client = rig.connect(1);
    let mut corrupt = batch("corrupt");
    *corrupt.last_mut().unwrap() ^= 1;
    assert_eq!(client.write_batch(ALL, corrupt), Err(CorruptMessage));
    assert_eq!(client.write(ALL, &value(0, 1000)), Err(MessageTooLarge));
    assert_eq!(client.write(ALL, "good"), Ok(0));
    client.expect(&["good"]);
}

#[test]
fn a_malformed_frame_closes_that_connection_only() {
    let rig = Rig::new(spec().brokers(1), &[]);
    let mut bystander = rig.connect(1);
    let whole = encode_request(&request(1, batch("cut short")), 7, 1, "test").unwrap();
    let metadata_header = [0, 3, 0, 1, 0, 0, 0, 1, 0, 0];
    let attempts = [
        ("a negative length", (-5i32).to_be_bytes().to_vec()),
        ("a length past the limit", i32::MAX.to_be_bytes().to_vec()),
        ("HTTP", b"GET / HTTP/1.1\r\n\r\n".to_vec()),
        ("an empty frame", frame(&[])),
        ("an unknown API", frame(&[127, 0, 0, 0, 0, 0, 0, 1, 0, 0])),
        ("half a greeting of a follower's", frame(b"ak\x01\x10")),
        ("a Produce cut short", frame(&whole[4..whole.len() - 3])),
        (
            "an array that claims two billion topics",
            frame(&[&metadata_header[..], &i32::MAX.to_be_bytes()].concat()),
        ),
    ];
    for (offset, (what, bytes)) in (0..).zip(attempts) {
        let mut stream = TcpStream::connect(rig.cluster.node(1).address()).unwrap();
        stream.set_read_timeout(Some(WAIT_LIMIT)).unwrap();
        stream.write_all(&bytes).unwrap();
        let ended = stream.read(&mut [0]).map_err(|error| error.kind());
        assert!(
            matches!(ended, Ok(0) | Err(ErrorKind::ConnectionReset)),
            "{what}: {ended:?}"
        );
        assert_eq!(bystander.write(ALL, what), Ok(offset));
    }
}

#[test]
fn a_large_request_waits_for_memory_while_small_ones_pass() {
    let spec = (spec().brokers(1).set(LOOPS, 1))
        .set("socket.request.max.bytes", 1 << 20)
        .set("queued.max.request.bytes", 1 << 20);
    let rig = Rig::new(spec, &[]);
    let (mut trickler, mut large, mut small) = (rig.connect(1), rig.connect(1), rig.connect(1));
    let first = encode_request(&request(1, batch(&value(1, 700_000))), 9, 77, "test").unwrap();
    trickler.send_bytes(&first[..100_000]).unwrap();
    // Each answer is a turn of the loop, and so a read from the trickler.
    for _ in 0..20 {
        small.fetch(0).unwrap();
    }
    std::thread::scope(|scope| {
        let second = scope.spawn(|| large.write(1, &value(2, 700_000)));
        for offset in 0..50 {
            assert_eq!(small.write(1, "small"), Ok(offset));
        }
        trickler.send_bytes(&first[100_000..]).unwrap();
        assert_eq!(trickler.finish_write(77), Ok(50));
        assert_eq!(second.join().unwrap(), Ok(51));
    });

    // A sender that never finishes loses its place.
    trickler.send_bytes(&first[..400_000]).unwrap();
    for _ in 0..20 {
        small.fetch(52).unwrap();
    }
    assert_eq!(large.write(1, &value(3, 700_000)), Ok(52));
    rig.wait_for_log(1, "others wait for queued.max.request.bytes");
    assert!(trickler.receive_frame().is_err());
}

#[test]
fn a_data_directory_serves_one_process_and_one_node() {
    let mut rig = Rig::new(spec().brokers(1), &[]);
    let data = rig.cluster.node(1).data_dir();
    let start_as = |id: i32| {
        let output = Command::new(ACKLOG)
            .args(["broker", "--set", "listeners=PLAINTEXT://127.0.0.1:0"])
            .args(["--set", &format!("node.id={id}"), "--set"])
            .arg(format!("log.dirs={}", data.display()))
            .output()
            .unwrap();
        assert!(!output.status.success());
        String::from_utf8(output.stderr).unwrap()
    };
    assert!(start_as(1).contains("in use by another process"));
    rig.cluster.kill(1).unwrap();
    assert!(start_as(2).contains("belongs to node 1, not to node 2"));
    // With its own controller, this node is a new cluster.
    assert!(start_as(1).contains("belongs to cluster"));
}

#[test]
fn clients_beyond_the_limit_are_turned_away_but_a_follower_is_not() {
    let mut rig = Rig::new(spec().set("max.connections", 8), &[]);
    rig.cluster.kill(3).unwrap();
    rig.wait_for_isr(&[1, 2]);
    let address = rig.cluster.node(1).address().to_string();
    let mut crowd = Vec::new();
    wait_for("the limit to be reached", || {
        crowd.extend(Client::connect(&address));
        crowd.len() == 8
    });
    assert!(Client::connect(&address).is_err());
    rig.wait_for_log(1, "raise max.connections");

    let mut trickler = TcpStream::connect(&address).unwrap();
    trickler.write_all(&200_000i32.to_be_bytes()).unwrap();
    wait_for("a trickler to lose a follower's place", || {
        trickler.write_all(&[0]).is_err()
    });

    rig.cluster.start(3).unwrap();
    assert_eq!(crowd[0].write(ALL, "served"), Ok(0));
    let other = rig.cluster.node(2).address().to_string();
    wait_for("broker 3 to catch up", || {
        describe(&other).is_some_and(|partition| partition.isr.len() == 3)
    });
}

#[test]
fn more_requests_than_the_pipeline_holds_are_all_answered() {
    const REQUESTS: usize = 30_000;
    let rig = Rig::new(spec().brokers(1), &[]);
    let empty = request(1, Vec::new()).with_topic_data(Vec::new());
    let frames = encode_request(&empty, 3, 1, "").unwrap().repeat(REQUESTS);
    let mut stream = TcpStream::connect(rig.cluster.node(1).address()).unwrap();
    stream.set_read_timeout(Some(WAIT_LIMIT)).unwrap();
    let mut writer = stream.try_clone().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| writer.write_all(&frames).unwrap());
        // A length, a correlation id, no topics and a throttle time.
        stream.read_exact(&mut vec![0; 16 * REQUESTS]).unwrap();
    });
}

#[test]
fn a_request_that_is_slow_to_inflate_lets_others_in_between_its_batches() {
    let rig = Rig::new(spec().brokers(1), &[]);
    let mut builder = BatchBuilder::new();
    builder.push(Now::read().wall, None, Some(&vec![0; 32 << 20]));
    let mut heavy = request(1, builder.finish(Codec::Gzip, None).to_vec());
    let partitions = &mut heavy.topic_data[0].partition_data;
    *partitions = vec![partitions[0].clone(); 40];
    let (mut hog, mut other) = (rig.connect(1), rig.connect(1));
    hog.send(&heavy, PRODUCE_VERSION).unwrap();
    wait_for("the first batch", || other.fetch(1).is_ok());
    assert!(other.write(1, "in between").unwrap() < 40);
}
