//! Disks that went back in time, or are not there.

use crate::stage::*;
use acklog_replication::metadata::ElectionType;

/// Broker 2 is left with 10 of 100 committed records, and starts first.
pub fn restore_a_snapshot_of_a_running_follower(stage: &mut Stage) {
    stage.commit(10);
    stage.back_up(2);
    stage.commit(90);
    stage.kill_in_turn(&[3, 2]);
    stage.run_for(100 * MILLISECOND);
    stage.kill_in_turn(&[1]);
    stage.restore(2);
    stage.bring_back(2);
    stage.run_for(10 * SECOND);
}

#[test]
fn a_snapshot_that_lacks_the_final_high_watermark_leaves_the_elr() {
    let mut stage = Stage::new(&[SYNC]);
    restore_a_snapshot_of_a_running_follower(&mut stage);
    assert_eq!((stage.leader(), stage.elr()), (None, vec![1]));
    stage.finish();
}

#[test]
fn a_crashed_replica_that_shows_the_final_high_watermark_leads_at_once() {
    let mut stage = Stage::new(&[SYNC]);
    stage.commit(10);
    stage.kill_in_turn(&[3, 2]);
    stage.run_for(100 * MILLISECOND);
    stage.kill_in_turn(&[1]);
    stage.start(2);
    assert!(stage.await_isr(&[2]) < SECOND / 2);
    stage.finish();
}

/// The three die together, so no leader says where the high watermark stood.
fn kill_all_and_restore_one(stage: &mut Stage) {
    stage.commit(10);
    stage.back_up(2);
    stage.commit(10);
    stage.set_paused(CONTROLLER, true);
    (1..=3).for_each(|host| stage.set_paused(host, true));
    stage.kill(CONTROLLER);
    stage.start(CONTROLLER);
    stage.await_isr(&[]);
    (1..=3).for_each(|host| stage.kill(host));
    stage.restore(2);
    stage.bring_back(2);
}

#[test]
fn without_a_final_high_watermark_two_logs_are_compared() {
    let mut stage = Stage::new(&[SYNC]);
    kill_all_and_restore_one(&mut stage);
    stage.run_for(10 * SECOND);
    assert_eq!(stage.leader(), None);
    stage.start(3);
    assert_eq!(stage.await_leader(), 3);
    stage.finish();
}

#[test]
fn a_directory_from_before_the_last_registration_is_no_witness() {
    for settings in [&[SYNC][..], &[]] {
        let mut stage = Stage::new(settings);
        stage.commit(10);
        stage.stop_cleanly(1);
        stage.back_up(1);
        stage.bring_back(1);
        stage.await_isr(&[1, 2, 3]);
        let id = stage.id;
        stage.elect(1, id, ElectionType::Preferred);
        stage.run_until(|world| world.leader(id) == Some(1));
        stage.commit(10);
        stage.kill_in_turn(&[3, 2, 1]);
        stage.restore(1);
        stage.bring_back(1);
        stage.run_for(10 * SECOND);
        assert_eq!((stage.leader(), stage.elr()), (None, vec![2]));
        stage.finish();
    }
}

/// Broker 1 has the only complete copy, and starts twice without its volume.
pub fn start_the_only_copy_without_its_volume(stage: &mut Stage) {
    stage.kill_in_turn(&[3, 2]);
    stage.commit(10);
    stage.unmount(1);
    (1..=3).for_each(|host| stage.bring_back(host));
    stage.kill(1);
    stage.bring_back(1);
    stage.run_for(10 * SECOND);
}

#[test]
fn the_only_copy_stays_offline_until_its_volume_returns() {
    let mut stage = Stage::new(&[MIN_ISR_1, SYNC]);
    start_the_only_copy_without_its_volume(&mut stage);
    assert_eq!(stage.leader(), None);
    stage.remount(1);
    stage.start(1);
    assert_eq!(stage.await_leader(), 1);
    let history = stage.finish();
    assert_eq!(history.tally["last-known-leader elections"], 0);
}

#[test]
fn a_restored_voter_rejoins_as_a_wiped_one_does() {
    let mut stage = Stage::on(combined(), &[]);
    let host = stage.controller().unwrap() % 3 + 1;
    stage.back_up_voter(host);
    for name in ["u", "v"] {
        stage.create_topic(1, name, &[vec![1, 2, 3]], &[]);
        stage.run_for(SECOND);
    }
    stage.restore_voter(host);
    stage.start(host);
    stage.finish();
}

#[test]
fn a_restored_replica_does_not_lead_with_records_that_it_has_copied_and_not_synced() {
    let mut stage = Stage::new(&[SYNC, ("min.insync.replicas", "3")]);
    stage.commit(1);
    stage.back_up(3);
    stage.commit(2);
    stage.stop_cleanly(2);
    stage.run_for(SECOND);
    stage.kill_in_turn(&[3, 1]);
    stage.restore(3);
    stage.bring_back(2);
    stage.set_disk_lag(3, 100 * MILLISECOND);
    stage.start(3);
    let id = stage.id;
    stage.run_until(|world| world.log(3, id).is_some_and(|log| log.end_offset().0 == 3));
    stage.kill(2);
    stage.run_until(|world| world.leader(id) == Some(3));
    assert_eq!(stage.log(3, id).unwrap().synced_offset(), Offset(3));
    stage.finish();
}
