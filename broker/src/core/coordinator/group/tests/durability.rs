use acklog_engine::Timestamp;
use acklog_engine::batch::{BatchBuilder, Codec};
use acklog_replication::metadata::{FeatureLevel, Record};
use acklog_replication::replica::PartitionError;

use super::*;

const LOADING: i16 = 14;
const NOT_AVAILABLE: i16 = 15;
const NOT_COORDINATOR: i16 = 16;
const COMMIT_TIMEOUT: Duration = Duration::from_secs(5);

fn error_of(rig: &mut Rig, sent: &Sent<OffsetCommitRequest>) -> Option<i16> {
    Some(rig.reply(sent)?.topics[0].partitions[0].error_code)
}

/// The key and value of every record in the log.
fn records(rig: &Rig) -> Vec<[Option<Vec<u8>>; 2]> {
    let mut all = Vec::new();
    for batch in rig.log.parsed() {
        let mut scratch = Vec::new();
        let records = batch.records(&mut scratch).unwrap().flatten();
        all.extend(records.map(|it| [it.key, it.value].map(|field| field.map(<[u8]>::to_vec))));
    }
    all
}

#[test]
fn a_commit_is_answered_and_visible_only_once_replicated() {
    let mut rig = Rig::new(&[]);
    rig.followers_keep_up = false;
    let [first, second] = [1, 2].map(|offset| rig.send(&commit("t", 0, offset), 8));
    assert_eq!(error_of(&mut rig, &first), None);
    assert_eq!(rig.fetch("t", 0, 7), Ok(-1));
    rig.replicate_one();
    rig.wait(COMMIT_TIMEOUT);
    assert_eq!(error_of(&mut rig, &first), Some(0));
    assert_eq!(error_of(&mut rig, &second), Some(NOT_AVAILABLE));
    assert_eq!(rig.fetch("t", 0, 7), Ok(1));
    // It reads the same here as it would under the next coordinator.
    rig.replicate_one();
    assert_eq!(rig.fetch("t", 0, 7), Ok(2));
}

#[test]
fn under_the_minimum_isr_commits_are_refused_and_members_carry_on() {
    let mut rig = Rig::new(&[]);
    let member = rig.form(&[consumer()]).remove(0);
    rig.commit(&commit_as(&member, "t", 1));
    (rig.followers_keep_up, rig.log.has_min_isr) = (false, false);
    assert_eq!(rig.commit(&commit_as(&member, "t", 2)), NOT_AVAILABLE);
    assert_eq!((rig.heartbeat(&member), rig.fetch("t", 0, 7)), (0, Ok(1)));
    assert_eq!(rig.uncommitted(), 0);
}

#[test]
fn a_write_waits_for_a_slow_disk_and_a_failed_one_reloads_the_partition() {
    let mut rig = Rig::new(&[]);
    rig.log.failure = Some(PartitionError::NotYet);
    let slow = rig.send(&commit("t", 0, 1), 8);
    assert_eq!(error_of(&mut rig, &slow), None);
    rig.log.failure = None;
    assert_eq!(error_of(&mut rig, &slow), Some(0));
    rig.log.failure = Some(PartitionError::Offline);
    assert_eq!(rig.commit(&commit("t", 0, 2)), NOT_COORDINATOR);
    assert_eq!(rig.fetch("t", 0, 7), Ok(1));
}

#[test]
fn an_assignment_that_is_not_replicated_is_not_handed_out() {
    let mut rig = Rig::new(&[]);
    let member = rig.ask(&consumer(), 3);
    rig.followers_keep_up = false;
    let sent = rig.send(&sync(&member), 3);
    assert!(rig.reply(&sent).is_none());
    rig.wait(COMMIT_TIMEOUT);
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
fn a_new_coordinator_knows_the_protocols_that_were_not_chosen() {
    let mut rig = Rig::new(&[]);
    let member = rig.form(&[join(&["a", "b"])]).remove(0);
    rig.fail_over();
    let newcomer = rig.send(&join(&["b"]), 3);
    rig.send(&join(&["a", "b"]).with_member_id(member.member_id), 3);
    assert_eq!(
        rig.reply(&newcomer).unwrap().protocol_name.as_deref(),
        Some("b")
    );
}

#[test]
fn resigning_answers_everybody_who_waits_and_loading_serves_no_offsets() {
    let mut rig = Rig::new(&[]);
    let member = rig.form(&[consumer()]).remove(0);
    rig.followers_keep_up = false;
    let committing = rig.send(&commit_as(&member, "t", 1), 8);
    let joining = rig.send(&consumer(), 3);
    rig.log.is_leader = false;
    assert_eq!(rig.reply(&joining).unwrap().error_code, NOT_COORDINATOR);
    assert_eq!(error_of(&mut rig, &committing), Some(NOT_COORDINATOR));
    assert_eq!(rig.heartbeat(&member), NOT_COORDINATOR);

    rig.log.is_leader = true;
    rig.notice_metadata();
    for version in versions::<OffsetFetchRequest>() {
        assert_eq!(rig.fetch("t", 0, version), Err(LOADING));
    }
    assert_eq!(rig.heartbeat(&member), 0);
    rig.replicate_one();
    assert_eq!(rig.fetch("t", 0, 7), Ok(1));
}

#[test]
fn a_record_from_a_newer_release_stops_the_groups_instead_of_being_skipped() {
    let offset_key = b"\0\x01\0\x01g\0\x01t\0\0\0\0";
    let keys: [Option<&[u8]>; 3] = [None, Some(b"\0\x63\0\x01g"), Some(offset_key)];
    for key in keys {
        let mut rig = Rig::new(&[]);
        rig.commit(&commit("t", 0, 1));
        let mut builder = BatchBuilder::new();
        builder.push(Timestamp(0), key, Some(&[2, 0, 0]));
        rig.append(builder.finish(Codec::None, None).to_vec());
        rig.fail_over();
        assert_eq!(rig.fetch("t", 0, 7), Err(NOT_AVAILABLE));
    }
}

fn commit_of_one_offset(rig: &mut Rig) -> [u8; 16] {
    rig.now.wall = Timestamp(4);
    let mut request = with_metadata(commit("t", 1, 2), 1);
    request.topics[0].partitions[0].committed_leader_epoch = 3;
    rig.commit(&request);
    rig.log
        .cluster
        .image
        .topic_named("t")
        .unwrap()
        .id
        .0
        .into_bytes()
}

#[test]
fn a_commit_is_stored_with_kafkas_key_and_value() {
    let mut rig = Rig::new(&[]);
    let topic_id = commit_of_one_offset(&mut rig);
    let key = b"\0\x01\0\x01g\0\x01t\0\0\0\x01".to_vec();
    let value = [
        &b"\0\x04\0\0\0\0\0\0\0\x02\0\0\0\x03\x02m\0\0\0\0\0\0\0\x04\x01\0\x10"[..],
        &topic_id,
    ];
    assert_eq!(records(&rig), [[Some(key), Some(value.concat())]]);
}

#[test]
fn level_1_writes_its_own_records_and_level_2_replaces_them() {
    let mut cluster = Fixture::new(&["group.initial.rebalance.delay.ms=0"]);
    cluster.apply(Record::SetFeatureLevel(FeatureLevel::V1));
    let mut rig = Rig::in_cluster(cluster);
    let topic_id = commit_of_one_offset(&mut rig);
    let value = [
        &b"\x01\0\x01g\x01\x10"[..],
        &topic_id,
        b"\x02\x04\x06\x01m\x08\0",
    ];
    assert_eq!(records(&rig), [[None, Some(value.concat())]]);
    let member = rig.form(&[consumer()]).remove(0);

    // The level rises with a commit in flight, and the coordinator dies within the rewrite.
    rig.followers_keep_up = false;
    rig.send(&commit_as(&member, "u", 8), 8);
    rig.log
        .cluster
        .apply(Record::SetFeatureLevel(FeatureLevel::V2));
    rig.notice_metadata();
    rig.replicate_one();
    assert!(rig.log.parsed().next_back().unwrap().requests_sync());
    assert_eq!(records(&rig)[0][0], None);
    let config = &rig
        .log
        .cluster
        .image
        .topic_named("__consumer_offsets")
        .unwrap()
        .config;
    assert_eq!(config["cleanup.policy"], "compact");
    rig.fail_over_losing(1);
    (rig.followers_keep_up, rig.log.has_full_isr) = (true, false);
    rig.run();
    assert_eq!((rig.uncommitted(), &records(&rig)[0][0]), (0, &None));
    rig.log.has_full_isr = true;
    rig.notice_metadata();

    assert_eq!(
        Vec::from_iter(
            records(&rig)
                .iter()
                .map(|[key, _]| key.as_ref().unwrap()[1])
        ),
        [2, 1, 1]
    );
    rig.fail_over();
    assert_eq!((rig.fetch("t", 1, 7), rig.fetch("u", 0, 7)), (Ok(2), Ok(8)));
    assert_eq!(rig.heartbeat(&member), 0);
}

/// Commits race with the migration, and with failovers that keep any part of the unreplicated tail.
/// Offsets only rise, so a read below an acknowledged one is a lost commit.
#[test]
fn no_acknowledged_commit_is_lost_while_the_level_rises() {
    const PARTITIONS: i32 = 100;
    for seed in 0..12 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut cluster = Fixture::new(&["offset.metadata.max.bytes=30000"]);
        cluster.apply(Record::SetFeatureLevel(FeatureLevel::V1));
        let mut rig = Rig::in_cluster(cluster);
        // Written once, so only the migration can carry it through.
        rig.commit(&commit("u", 0, 77));
        rig.followers_keep_up = false;
        let mut acknowledged = [-1; PARTITIONS as usize];
        let mut waiting = Vec::new();
        for offset in 0..120 {
            if offset == 70 {
                (rig.log.cluster).apply(Record::SetFeatureLevel(FeatureLevel::V2));
                rig.notice_metadata();
            }
            let index = rng.i32(0..PARTITIONS);
            let request = with_metadata(commit("t", index, offset), 30_000);
            waiting.push((rig.send(&request, 8), index, offset));
            for _ in 0..rng.usize(0..4) {
                rig.replicate_one();
            }
            let is_migrating = rig.log.batches.back().unwrap().len() > 40_000;
            let fails_over = rng.usize(0..if is_migrating { 2 } else { 30 }) == 0 || offset == 119;
            if fails_over {
                rig.fail_over_losing(rng.usize(0..=rig.uncommitted()));
            }
            waiting.retain(|(sent, index, offset)| {
                let error = error_of(&mut rig, sent);
                if error == Some(0) {
                    acknowledged[*index as usize] = *offset;
                }
                error.is_none()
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
        rig.followers_keep_up = true;
        rig.run();
        assert!(
            records(&rig).iter().all(|[key, _]| key.is_some()),
            "seed {seed}"
        );
    }
}
