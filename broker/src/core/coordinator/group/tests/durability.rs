use acklog_engine::Timestamp;
use acklog_engine::batch::{BatchBuilder, Codec};
use acklog_replication::metadata::{PartitionId, TopicId};

use super::*;
use crate::core::coordinator::group::record::{Committed, Record};

const LOADING: i16 = 14;
const NOT_AVAILABLE: i16 = 15;
const NOT_COORDINATOR: i16 = 16;

#[test]
fn a_commit_is_answered_and_visible_only_once_replicated() {
    let mut rig = Rig::new(&[]);
    rig.followers_keep_up = false;
    let [first, second] = [1, 2].map(|offset| rig.send(&commit("t", 0, offset), 8));
    assert!(rig.reply(&first).is_none());
    assert_eq!(rig.fetch("t", 0, 7), Ok(-1));
    rig.settle_oldest(true);
    rig.settle_oldest(false);
    let mut error = |sent: &Sent<OffsetCommitRequest>| {
        rig.reply(sent).unwrap().topics[0].partitions[0].error_code
    };
    assert_eq!((error(&first), error(&second)), (0, NOT_AVAILABLE));
    assert_eq!(rig.fetch("t", 0, 7), Ok(1));
}

#[test]
fn an_assignment_that_is_not_replicated_is_not_handed_out() {
    let mut rig = Rig::new(&[]);
    let member = rig.ask(&consumer(), 3);
    rig.followers_keep_up = false;
    let sent = rig.send(&sync(&member), 3);
    assert!(rig.reply(&sent).is_none());
    rig.settle_oldest(false);
    assert_eq!(rig.reply(&sent).unwrap().error_code, NOT_AVAILABLE);
    assert_eq!(rig.state(), state("PreparingRebalance", 1));
}

#[test]
fn members_carry_on_under_a_new_coordinator_without_a_rebalance() {
    let mut rig = Rig::new(&[]);
    let members = rig.form(&[consumer(), consumer()]);
    rig.commit(&commit_as(&members[0], "t", 5));
    rig.wait(SESSION * 9 / 10);
    rig.fail_over();
    rig.wait(SESSION * 9 / 10);
    assert_eq!(rig.fetch("t", 0, 7), Ok(5));
    assert_eq!(rig.commit(&commit_as(&members[1], "t", 6)), 0);
    assert_eq!(rig.state(), state("Stable", 2));
    rig.wait(SESSION / 5);
    assert_eq!(rig.state(), state("PreparingRebalance", 1));
}

#[test]
fn resigning_answers_everybody_who_waits_and_loading_serves_no_offsets() {
    let mut rig = Rig::new(&[]);
    let member = rig.form(&[consumer()]).remove(0);
    rig.followers_keep_up = false;
    let committing = rig.send(&commit_as(&member, "t", 1), 8);
    let joining = rig.send(&consumer(), 3);
    rig.coordinator.resign(0);
    assert_eq!(rig.reply(&joining).unwrap().error_code, NOT_COORDINATOR);
    let reply = rig.reply(&committing).unwrap();
    assert_eq!(reply.topics[0].partitions[0].error_code, NOT_COORDINATOR);
    assert_eq!(rig.heartbeat(&member), NOT_COORDINATOR);

    rig.coordinator.lead(0);
    rig.settle_oldest(true);
    for version in versions::<OffsetFetchRequest>() {
        assert_eq!(rig.fetch("t", 0, version), Err(LOADING));
    }
    assert_eq!(rig.heartbeat(&member), 0);
}

#[test]
fn a_record_from_a_newer_release_stops_the_groups_instead_of_being_skipped() {
    let mut rig = Rig::new(&[]);
    rig.commit(&commit("t", 0, 1));
    let mut builder = BatchBuilder::new();
    builder.push(Timestamp(0), None, Some(&[2, 0, 0]));
    rig.log
        .push_back(builder.finish(Codec::None, None).to_vec());
    rig.fail_over();
    assert_eq!(rig.fetch("t", 0, 7), Err(NOT_AVAILABLE));
}

#[test]
fn the_stored_form_of_a_commit_does_not_change() {
    let partition = PartitionId {
        topic: TopicId(uuid::Uuid::max()),
        index: 1,
    };
    let committed = Committed {
        offset: Offset(2),
        leader_epoch: LeaderEpoch(3),
        metadata: "m".to_owned(),
        at: Timestamp(4),
        expires: None,
    };
    let record = Record::Commit {
        group: GROUP.to_owned(),
        offsets: vec![(partition, committed)],
    };
    let stored = [
        &b"\x01\0\x01g\x01\x10"[..],
        &[0xff; 16],
        b"\x02\x04\x06\x01m\x08\0",
    ]
    .concat();
    assert_eq!(record.encode(), stored);
    assert_eq!(Record::decode(&stored), Ok(record));
}

/// Commits race with snapshots, timeouts, and failovers that keep any part of the unreplicated
/// tail. Offsets only rise, so a read below an acknowledged one is a lost commit.
#[test]
fn no_acknowledged_commit_is_lost_and_the_log_stays_bounded() {
    const PARTITIONS: i32 = 40;
    const SEGMENT_BYTES: usize = 1 << 20;
    for seed in 0..4 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut rig = Rig::new(&[
            "offsets.topic.segment.bytes=1048576",
            "offset.metadata.max.bytes=20000",
        ]);
        // Written once, so only snapshots can carry it through.
        rig.commit(&commit("u", 0, 77));
        rig.followers_keep_up = false;
        let mut acknowledged = [-1; PARTITIONS as usize];
        let mut waiting = Vec::new();
        for offset in 0..1_000 {
            let index = rng.i32(0..PARTITIONS);
            let request = with_metadata(commit("t", index, offset), 16_000);
            waiting.push((rig.send(&request, 8), index, offset));
            for _ in 0..rng.usize(0..4).min(rng.usize(0..8)) {
                rig.settle_oldest(rng.usize(0..40) > 0);
                rig.run_effects();
            }
            let is_snapshotting = rig.log.back().unwrap().len() > 20_000;
            let fails_over = rng.usize(0..if is_snapshotting { 3 } else { 60 }) == 0;
            if fails_over {
                let lost = rng.usize(0..=rig.unreplicated.len());
                rig.log.truncate(rig.log.len() - lost);
                rig.fail_over();
            }
            waiting.retain(|(sent, index, offset)| {
                let reply = rig.reply(sent);
                if (reply.iter()).any(|reply| reply.topics[0].partitions[0].error_code == 0) {
                    acknowledged[*index as usize] = *offset;
                }
                reply.is_none()
            });
            if fails_over {
                assert!(waiting.is_empty(), "seed {seed}: a commit was left waiting");
                assert_eq!(rig.fetch("u", 0, 7), Ok(77), "seed {seed}");
                for (index, &least) in (0..).zip(&acknowledged) {
                    let read = rig.fetch("t", index, 7).unwrap();
                    assert!(
                        read >= least,
                        "seed {seed}: t-{index} is {read}, not {least}"
                    );
                }
            }
        }
        let on_disk: usize = rig.log.iter().map(Vec::len).sum();
        assert!(on_disk < 10 * SEGMENT_BYTES, "seed {seed}: {on_disk} bytes");
    }
}
