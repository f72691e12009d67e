//! What nodes say to each other. The first byte picks the receiver, and frames follow it, each
//! after a 16-bit length.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use acklog_engine::batch::{self, BatchBuilder, Codec};
use acklog_engine::sim::MemDisk;
use acklog_engine::{LeaderEpoch, Log, LogConfig, Now, Offset, Snapshot};
use acklog_replication::controller::{self, Link, Voter, VoterConfig};
use acklog_replication::membership::{self, Membership, MembershipConfig, Startup};
use acklog_replication::metadata::{
    AdminRequest, BrokerId, NewTopic, Placement, Registration, VoterId,
};
use acklog_replication::replica::wire::{self, Hello, Push, ToFollower, ToLeader};

const TO_VOTER: u8 = 0;
const TO_BROKER: u8 = 1;
const TO_FOLLOWER: u8 = 2;
const VOTER: VoterId = VoterId(9);
const STEP: Duration = Duration::from_millis(100);

pub fn samples() -> Vec<Vec<u8>> {
    let (to_voter, to_broker) = record_conversation();
    vec![to_voter, to_broker, pushes()]
}

pub fn check(input: &[u8]) -> bool {
    let Some((receiver, mut rest)) = input.split_first() else {
        return false;
    };
    let mut frames = std::iter::from_fn(|| {
        let (length, more) = rest.split_first_chunk()?;
        let frame;
        (frame, rest) = more.split_at(more.len().min(u16::from_be_bytes(*length).into()));
        Some(frame)
    });
    let now = Instant::now();
    match receiver % 3 {
        TO_VOTER => {
            let (mut voter, now) = active_voter(now);
            frames.all(|frame| {
                let outcome = voter.handle_frame(Link::Accepted(1), frame, now);
                let is_well = outcome.is_ok() && voter.advance(now).is_ok();
                while voter.poll_effect().is_some() {}
                is_well
            })
        }
        TO_BROKER => {
            let mut broker = connected_broker(now);
            frames.all(|frame| {
                let outcome = broker.handle_frame(VOTER, frame, now);
                broker.handle_timeout(now);
                while broker.poll_effect().is_some() {}
                outcome.is_ok()
            })
        }
        _ => follow(frames),
    }
}

/// Whatever a leader pushes, the follower's log stays one that verifies.
fn follow<'a>(mut frames: impl Iterator<Item = &'a [u8]>) -> bool {
    let now = Now::read();
    let config = LogConfig {
        segment_bytes: 512,
        ..LogConfig::default()
    };
    let (mut log, _) = Log::open(Arc::new(MemDisk::new()), Path::new("/t-0"), config, now).unwrap();
    let is_accepted = frames.all(|frame| {
        let _ = (Hello::read(frame), wire::read::<ToLeader>(frame));
        match wire::read(frame) {
            Ok((ToFollower::Stream(_, Push::Batches { .. }), batches)) => {
                // The first offer may only make the log prepare space.
                (0..2).any(|_| {
                    log.run_jobs(now).unwrap();
                    log.append_replicated(batches, now).is_ok()
                })
            }
            Ok((ToFollower::Stream(_, Push::Rebuild), snapshot)) => {
                Snapshot::decode(snapshot).is_ok_and(|s| log.reset(s, now).is_ok())
            }
            outcome => outcome.is_ok(),
        }
    });
    log.verify(now).unwrap();
    is_accepted
}

fn pushes() -> Vec<u8> {
    let mut stream = vec![TO_FOLLOWER];
    let mut push = |message: Push, payload: &[u8]| {
        // `ToFollower::Stream`, with a stream id that only a follower can make.
        let head = (1u8, uuid::Uuid::nil(), 0i32, 1u64, message);
        let head = postcard::to_stdvec(&head).unwrap();
        add_frame(&mut stream, &[&head, payload].concat());
    };
    let (start, mut builder) = (Offset(5), BatchBuilder::new());
    let snapshot = Snapshot::blank(start).encode_v1();
    push(Push::Rebuild, &snapshot);
    for number in 0..3 {
        builder.push(Now::read().wall, None, Some(b"value"));
        let (bytes, high_watermark) = (builder.finish(Codec::None, None), start + number);
        batch::stamp(bytes, high_watermark, LeaderEpoch(number as i32));
        let message = Push::Batches {
            high_watermark,
            start,
        };
        push(message, bytes);
    }
    stream
}

/// A broker registers and creates a topic. Seeds are fixed, so either half can be played again.
fn record_conversation() -> (Vec<u8>, Vec<u8>) {
    let (mut voter, now) = active_voter(Instant::now());
    let mut broker = connected_broker(now);
    let (mut to_voter, mut to_broker) = (vec![TO_VOTER], vec![TO_BROKER]);
    for round in 0..20 {
        if round == 10 {
            broker.forward(create_topic(), now + STEP);
        }
        while let Some(effect) = broker.poll_effect() {
            if let membership::Effect::Send(_, frame) = effect {
                add_frame(&mut to_voter, &frame);
                voter.handle_frame(Link::Accepted(1), &frame, now).unwrap();
            }
        }
        voter.advance(now).unwrap();
        while let Some(effect) = voter.poll_effect() {
            if let controller::Effect::Send(_, frame) = effect {
                add_frame(&mut to_broker, &frame);
                broker.handle_frame(VOTER, &frame, now).unwrap();
            }
        }
    }
    assert!(broker.image().topic_named("t").is_some());
    (to_voter, to_broker)
}

fn create_topic() -> AdminRequest {
    let topic = NewTopic {
        name: "t".into(),
        placement: Placement::Even {
            partitions: 2,
            replication_factor: 1,
        },
        config: [("min.insync.replicas".into(), "1".into())].into(),
    };
    AdminRequest::CreateTopics {
        topics: vec![topic],
        validate_only: false,
    }
}

fn active_voter(mut now: Instant) -> (Voter, Instant) {
    let (disk, config) = (MemDisk::new(), VoterConfig::new(VOTER, vec![VOTER]));
    let mut voter = Voter::open(Arc::new(disk), Path::new("/voter"), config, 1, now).unwrap();
    while !voter.stats().is_active {
        now += STEP;
        voter.advance(now).unwrap();
    }
    voter.handle_accepted(1, now);
    (voter, now)
}

fn connected_broker(now: Instant) -> Membership {
    let config = MembershipConfig {
        id: BrokerId(1),
        voters: vec![VOTER],
        registration: Registration::default(),
        heartbeat_interval: STEP,
    };
    let mut broker = Membership::new(config, Startup::default(), 2, now);
    broker.handle_timeout(now);
    broker.handle_connected(VOTER, now);
    broker
}

fn add_frame(stream: &mut Vec<u8>, frame: &[u8]) {
    stream.extend((frame.len() as u16).to_be_bytes());
    stream.extend(frame);
}
