use std::collections::VecDeque;

use bytes::Bytes;
use mio::net::TcpStream;
use mio::{Events, Poll, Token};

use super::input::MIN_READ_BUFFER;
use super::*;

fn pair(poll: &Poll, limit: usize) -> [Connection; 2] {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let dialled = Connection::dial(listener.local_addr().unwrap(), limit).unwrap();
    let (socket, _) = listener.accept().unwrap();
    socket.set_nonblocking(true).unwrap();
    let accepted = Connection::new(TcpStream::from_std(socket), limit).unwrap();
    let mut ends = [dialled, accepted];
    for (index, end) in ends.iter_mut().enumerate() {
        end.register(poll.registry(), Token(index)).unwrap();
    }
    ends
}

fn wait(poll: &mut Poll, ends: &mut [Connection]) {
    let mut events = Events::with_capacity(4);
    let timeout = std::time::Duration::from_secs(30);
    poll.poll(&mut events, Some(timeout)).unwrap();
    assert!(!events.is_empty(), "the connection is stuck");
    for event in &events {
        ends[event.token().0].notice(event);
    }
}

#[test]
fn frames_of_any_size_arrive_whole_and_in_order() {
    let seed = 7;
    println!("seed {seed}");
    let mut random = fastrand::Rng::with_seed(seed);
    let mut poll = Poll::new().unwrap();
    let mut ends = pair(&poll, 8 << 20);
    let mut expected = VecDeque::new();
    for index in 0..300u32 {
        let bits = random.u32(0..22);
        let payload = Bytes::from(vec![index as u8; random.usize(..1 << bits)]);
        let output = &mut ends[0].output;
        let frame = output.begin_frame();
        output.buffer().extend_from_slice(&index.to_be_bytes());
        output.share(payload.clone());
        output.end_frame(frame);
        if random.bool() {
            ends[0].flush().unwrap();
            assert!(payload.is_empty() || payload.is_unique(), "a flush unpins");
        }
        expected.push_back([&index.to_be_bytes()[..], &payload].concat());
    }
    while !expected.is_empty() {
        wait(&mut poll, &mut ends);
        ends[0].flush().unwrap();
        while ends[1].is_readable() {
            ends[1].fill().unwrap();
            while let Some(frame) = ends[1].input.frame().unwrap() {
                assert!(*frame == *expected.pop_front().unwrap());
                ends[1].input.consume();
            }
            if random.u8(..8) == 0 {
                ends[1].input.trim();
            }
        }
    }
}

#[test]
fn a_claimed_length_reserves_no_memory_and_has_a_limit() {
    let mut poll = Poll::new().unwrap();
    let mut ends = pair(&poll, 100 << 20);
    let claim = 100i32 << 20;
    ends[0].output.buffer().extend(claim.to_be_bytes());
    while ends[1].input.buffered() == 0 {
        wait(&mut poll, &mut ends);
        ends[0].flush().unwrap();
        ends[1].fill().unwrap();
    }
    assert!(ends[1].input.frame().unwrap().is_none());
    assert_eq!(ends[1].input.make_room().len(), MIN_READ_BUFFER - 4);
    ends[1].input.set_max_frame_bytes(1 << 20);
    assert_eq!(ends[1].input.frame().unwrap_err().length, claim);
}
