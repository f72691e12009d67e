//! A voter's disk: power cuts, damage, failures and mix-ups.

use std::path::{Path, PathBuf};

use acklog_engine::Disk;

use super::net::DIR;
use super::*;
use crate::controller::VoterConfig;

fn journal() -> PathBuf {
    Path::new(DIR).join("metadata.raft")
}

#[test]
fn a_power_cut_at_any_step_loses_no_topic_that_was_reported_created() {
    for steps in 0..80 {
        let mut net = Net::running(1, steps);
        net.disks[&1].die_after(steps);
        let mut created = 0;
        while net.failures.is_empty() {
            let ticket = net.request_topic(&format!("t{created}"), 3);
            net.run_until(|net| net.reply(ticket).is_some() || !net.failures.is_empty());
            created += usize::from(net.reply(ticket).is_some());
        }
        net.brokers.clear();
        net.start_voter(1);
        net.run_until(|net| net.controller().is_some());
        let topics = net.voters[&1].image().unwrap().topics().count();
        assert!(topics == created || topics == created + 1);
    }
}

#[test]
fn a_flipped_bit_anywhere_is_either_harmless_or_refused() {
    let mut net = Net::running(1, 1);
    net.create("t", 1);
    let image = net.broker(1).image().clone();
    net.voters.clear();
    let original = net.disks[&1].read(&journal()).unwrap();
    let used = original.iter().rposition(|&byte| byte != 0).unwrap();
    let mut refused = 0;
    for position in 0..=used {
        let mut bytes = original.clone();
        bytes[position] ^= 1 << (position % 8);
        let file = net.disks[&1].create(&journal()).unwrap();
        file.write_at(0, &bytes).unwrap();
        file.sync().unwrap();
        match net.open(1, net.config(1)) {
            Ok(mut voter) => {
                voter.advance(net.now).unwrap();
                let found = voter.image().unwrap();
                assert!(found.descends_from(image.position()), "byte {position}");
                assert!(found.topics().eq(image.topics()), "byte {position}");
            }
            Err(VoterError::Damaged { .. } | VoterError::Version { .. }) => refused += 1,
            Err(other) => panic!("byte {position}: {other}"),
        }
    }
    assert_eq!(used + 1 - refused, 24, "only the two marks are expendable");
}

#[test]
fn compaction_bounds_the_file() {
    let mut net = Net::running(1, 2);
    for _ in 0..200 {
        net.kill(Node::Broker(2));
        net.start_broker(2, 2, Startup::default());
        net.run_until(|net| net.broker(2).is_active());
    }
    assert!(net.disks[&1].read(&journal()).unwrap().len() < 3 << 10);
}

#[test]
fn a_full_disk_pauses_a_voter_and_a_failed_sync_stops_it() {
    let mut net = Net::running(1, 3);
    net.disks[&1].set_full(true);
    let ticket = net.request_topic("t", 1_000);
    net.run_for(2 * SESSION);
    assert_eq!(net.reply(ticket), None);
    net.disks[&1].set_full(false);
    assert_eq!(net.await_reply(ticket), Ok(()));
    assert_eq!(net.fencings(), 0);

    net.disks[&1].fail_syncs(1);
    let ticket = net.request_topic("u", 1);
    assert_eq!(net.await_reply(ticket), Err(RefusalKind::RequestTimedOut));
    assert!(matches!(net.failures[..], [VoterError::Disk { .. }]));
}

#[test]
fn a_directory_serves_one_process_of_one_node_in_one_quorum() {
    let mut net = Net::running(3, 4);
    let second = net.open(1, net.config(1));
    assert!(matches!(second, Err(VoterError::Locked { .. })));
    net.kill(Node::Voter(1));
    let as_other_node = net.open(1, net.config(2));
    assert!(matches!(as_other_node, Err(VoterError::OtherNode { .. })));
    let alone = net.open(1, VoterConfig::new(VoterId(1), vec![VoterId(1)]));
    assert!(matches!(alone, Err(VoterError::OtherVoters { .. })));
}
