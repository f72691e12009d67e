//! Logs that differ, and followers that must cut or rebuild theirs.

use crate::stage::*;

/// KIP-101.
pub fn restart_a_follower_and_kill_the_leader(stage: &mut Stage) {
    stage.kill_in_turn(&[2]);
    stage.commit(3);
    stage.stop_cleanly(3);
    stage.separate(3, [1]);
    stage.bring_back(3);
    stage.run_for(SECOND);
    stage.kill(1);
    let id = stage.id;
    stage.run_until(|world| world.leader(id) == Some(3));
    stage.await_leader();
}

#[test]
fn a_follower_that_restarts_with_a_stale_high_watermark_keeps_its_log() {
    let mut stage = Stage::new(&[SYNC]);
    restart_a_follower_and_kill_the_leader(&mut stage);
    assert_eq!((stage.high_watermark(3), stage.end(3)), (2, 3));
    stage.finish();
}

/// KIP-279: the leader has never heard of the epoch that a follower's log ends in.
pub fn change_leaders_twice(stage: &mut Stage) {
    // A lone batch of an epoch would be compared by its checksum as well.
    let write_two = |stage: &mut Stage, leader| {
        stage.write(leader, Acks::Leader).unwrap();
        stage.write(leader, Acks::Leader).unwrap();
    };
    stage.commit(1);
    stage.separate(2, [1, 3]);
    write_two(stage, 1);
    stage.run_for(50 * MILLISECOND);
    for (leader, successor) in [(1, 2), (2, 3)] {
        stage.kill_in_turn(&[leader]);
        write_two(stage, successor);
    }
}

#[test]
fn logs_end_identical_after_two_quick_leader_changes() {
    let mut stage = Stage::new(&[]);
    change_leaders_twice(&mut stage);
    let history = stage.finish();
    assert_eq!(history.lost(Acks::Leader), 2);
    assert!(history.tally["truncations"] >= 1);
}

#[test]
fn a_leader_that_loses_what_it_pushed_leads_again_only_in_a_new_epoch() {
    let mut stage = Stage::new(&[SYNC]);
    stage.commit(1);
    stage.set_disk_hung(1, true);
    stage.send(1, Acks::All);
    stage.run_for(50 * MILLISECOND);
    assert_eq!(stage.end(2), 2);
    let epoch = stage.state(stage.id).leader_epoch;
    stage.kill_in_turn(&[3, 2]);
    stage.drop_unsynced(1);
    stage.set_disk_hung(1, false);
    stage.bring_back(1);
    assert_eq!(stage.await_leader(), 1);
    assert!(stage.state(stage.id).leader_epoch > epoch);
    assert_eq!(stage.write(1, Acks::Leader), Ok(Offset(1)));
    assert_eq!(stage.finish().tally["truncations"], 2);
}

#[test]
fn a_follower_behind_the_log_start_or_with_an_empty_disk_rebuilds_itself() {
    let mut stage = Stage::new(&[("retention.bytes", "1")]);
    stage.kill_in_turn(&[3]);
    stage.commit(70);
    stage.bring_back(3);
    stage.await_isr(&[1, 2, 3]);
    stage.wipe(2);
    assert_eq!(stage.finish().tally["rebuilds"], 2);
}

#[test]
fn a_follower_that_diverges_below_its_own_log_start_rebuilds_itself() {
    let mut stage = Stage::new(&[UNCLEAN]);
    let id = stage.id;
    stage.kill_in_turn(&[3]);
    stage.commit(3);
    assert_eq!(stage.delete_records(id, 0), Some(Offset(3)));
    stage.run_for(SECOND);
    stage.kill_in_turn(&[2, 1]);
    stage.bring_back(3);
    for _ in 0..2 {
        let batch = stage.world.history.new_batch(id, 2, None);
        let attempt = stage.offer(3, &batch, Acks::Leader);
        stage.answer(attempt).unwrap();
    }
    assert_eq!(stage.finish_losing(3).tally["rebuilds"], 2);
}

#[test]
fn a_topic_that_was_recreated_while_a_broker_was_down_starts_empty_there() {
    let mut stage = Stage::new(&[]);
    stage.commit(3);
    stage.kill_in_turn(&[3]);
    let old = stage.id;
    stage.delete_topic(1, "t");
    stage.create_topic(1, "t", &[vec![1, 2, 3]], &[]);
    stage.run_until(|world| world.partition_named("t", 0).is_some_and(|id| id != old));
    stage.id = stage.partition_named("t", 0).unwrap();
    stage.bring_back(3);
    stage.await_isr(&[1, 2, 3]);
    assert_eq!(stage.end(3), 0);
    stage.finish();
}
