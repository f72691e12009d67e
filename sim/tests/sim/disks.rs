//! Power cuts, and disks that hang, fail or fill up.

use crate::failover::short_lag_time;
use crate::stage::*;

#[test]
fn a_power_cut_on_the_leader_while_the_others_are_paused_loses_nothing() {
    let mut stage = Stage::new(&[]);
    stage.commit(3);
    stage.set_paused(2, true);
    stage.set_paused(3, true);
    stage.drop_unsynced(1);
    stage.bring_back(1);
    stage.run_for(10 * SECOND);
    assert_eq!((stage.end(1), stage.leader()), (0, None));
    stage.finish();
}

pub fn cut_all_power_right_after_an_ack(stage: &mut Stage) {
    (1..=3).for_each(|host| stage.set_disk_lag(host, 20 * MILLISECOND));
    stage.commit(1);
    stage.run_for(SECOND);
    stage.commit(2);
    (1..=3).for_each(|host| stage.drop_unsynced(host));
}

#[test]
fn a_power_cut_on_every_node_loses_nothing_that_was_synced_before_the_ack() {
    let mut stage = Stage::on(combined(), &[SYNC]);
    cut_all_power_right_after_an_ack(&mut stage);
    stage.finish();
}

#[test]
fn a_power_cut_on_every_node_loses_all_that_was_never_synced() {
    let mut stage = Stage::on(combined(), &[]);
    cut_all_power_right_after_an_ack(&mut stage);
    stage.finish_losing(3);
}

#[test]
fn a_flush_interval_alone_syncs_an_idle_log_in_time() {
    let mut stage = Stage::on(combined(), &[("flush.ms", "500")]);
    cut_all_power_right_after_an_ack(&mut stage);
    stage.finish_losing(2);
}

#[test]
fn one_sync_covers_all_waiting_writes_and_the_high_watermark_waits_for_it() {
    let mut stage = Stage::new(&[SYNC]);
    stage.commit(1);
    stage.run_for(SECOND);
    (1..=3).for_each(|host| stage.set_disk_lag(host, SECOND));
    let start = stage.elapsed();
    let attempts: Vec<_> = (0..10).map(|_| stage.send(1, Acks::All)).collect();
    stage.run_for(SECOND / 2);
    assert_eq!((stage.high_watermark(1), stage.end(2)), (1, 11));
    assert_eq!(stage.answer(attempts[9]), Ok(Offset(10)));
    assert!(stage.elapsed() - start < 3 * SECOND);
    stage.finish();
}

#[test]
fn bytes_that_outlive_a_kill_in_the_page_cache_are_synced_before_they_count() {
    let mut stage = Stage::new(&[SYNC]);
    stage.commit(1);
    stage.set_disk_hung(2, true);
    let attempt = stage.send(1, Acks::All);
    stage.run_for(50 * MILLISECOND);
    assert_eq!(stage.end(2), 2);
    stage.kill_in_turn(&[2]);
    stage.answer(attempt).unwrap();
    stage.start(2);
    assert_eq!(stage.log(2, stage.id).unwrap().synced_offset(), Offset(2));
    stage.drop_unsynced(2);
    stage.start(2);
    assert_eq!(stage.end(2), 2);
    stage.finish();
}

#[test]
fn a_follower_whose_disk_hangs_leaves_the_isr_though_it_heartbeats() {
    let mut stage = Stage::on(short_lag_time(), &[SYNC]);
    stage.commit(1);
    stage.set_disk_hung(3, true);
    let start = stage.elapsed();
    stage.commit(1);
    assert!(stage.elapsed() - start < SECOND * 11 / 10);
    stage.run_for(5 * SECOND);
    assert_eq!((stage.isr(), stage.end(3)), (vec![1, 2], 2));
    assert!(stage.is_active(3));
    stage.finish();
}

#[test]
fn a_leader_whose_disk_hangs_resigns() {
    let mut stage = Stage::on(short_lag_time(), &[SYNC]);
    stage.commit(1);
    stage.set_disk_hung(1, true);
    assert_eq!(stage.write(1, Acks::All), Err(NotLeaderOrFollower));
    assert_eq!(stage.await_leader(), 2);
    stage.commit(1);
    assert!(stage.is_active(1));
    stage.finish();
}

#[test]
fn a_failed_sync_is_not_acknowledged_and_takes_the_replica_offline() {
    let mut stage = Stage::new(&[SYNC]);
    stage.commit(1);
    stage.run_for(SECOND);
    stage.fail_sync(1);
    assert_eq!(stage.write(1, Acks::All), Err(KafkaStorageError));
    stage.await_isr(&[2, 3]);
    stage.commit(1);
    stage.run_for(5 * SECOND);
    assert_eq!(hosts(&stage.state(stage.id).faulty), [1]);
    stage.finish();
}

#[test]
fn a_full_disk_refuses_writes_until_there_is_space() {
    let mut stage = Stage::new(&[]);
    stage.commit(1);
    stage.set_disk_full(1, true);
    let refusal = (0..100).find_map(|_| stage.write(1, Acks::All).err());
    assert_eq!(refusal, Some(KafkaStorageError));
    stage.set_disk_full(1, false);
    stage.run_for(SECOND);
    stage.commit(1);
    stage.finish();
}

#[test]
fn a_replica_whose_tail_may_be_torn_or_damaged_does_not_lead_before_its_peers_are_heard() {
    let mut stage = Stage::new(&[SYNC]);
    let id = stage.id;
    stage.commit(3);
    stage.kill_in_turn(&[3, 2, 1]);
    (0..10)
        .find_map(|_| stage.corrupt(2, id, Corruption::Bit))
        .unwrap();
    stage.bring_back(2);
    stage.run_for(5 * SECOND);
    assert!(stage.log(2, id).unwrap().is_suspect());
    assert_eq!((stage.leader(), stage.elr()), (None, vec![1]));
    stage.finish();
}

#[test]
fn a_reader_of_a_restarted_leader_gets_its_records_through_the_disk() {
    let mut stage = Stage::new(&[MIN_ISR_1]);
    let id = stage.id;
    stage.commit(70);
    stage.kill_in_turn(&[3, 2]);
    stage.stop_cleanly(1);
    stage.bring_back(1);
    stage.add_consumer(id);
    let is_read = |world: &World| world.history.partitions[&id].reads.len() >= 70;
    stage.run_until(is_read);
    stage.finish();
}

#[test]
fn a_leader_whose_disk_stays_full_resigns() {
    let mut stage = Stage::on(short_lag_time(), &[]);
    stage.set_disk_full(1, true);
    stage.add_load(Acks::All, true);
    let id = stage.id;
    stage.run_until(|world| world.leader(id) == Some(2));
    stage.commit(1);
    stage.finish();
}

#[test]
fn a_leader_that_cannot_create_its_log_resigns() {
    for fault in [World::set_disk_hung, World::set_disk_full] {
        let mut stage = Stage::on(short_lag_time(), &[]);
        fault(&mut stage, 1, true);
        stage.create_topic(2, "new", &[vec![1, 2, 3]], &[]);
        stage.run_until(|world| world.partition_named("new", 0).is_some());
        let id = stage.partition_named("new", 0).unwrap();
        assert!(stage.run_until(|world| world.leader(id) == Some(2)) < 2 * SECOND);
        stage.finish();
    }
}

#[test]
fn a_truncation_that_meets_a_full_disk_is_finished_when_there_is_space() {
    let mut stage = Stage::new(&[]);
    stage.commit(1);
    stage.isolate(1);
    stage.write(1, Acks::Leader).unwrap();
    stage.await_isr(&[2, 3]);
    stage.commit(1);
    stage.set_disk_full(1, true);
    stage.mend_network();
    let id = stage.id;
    stage.run_until(|world| !world.state(id).faulty.is_empty());
    stage.run_for(3 * SECOND);
    stage.set_disk_full(1, false);
    assert!(stage.await_isr(&[1, 2, 3]) < 2 * SECOND);
    stage.finish();
}

#[test]
fn a_failed_sync_of_a_batch_that_straddles_a_rebuilt_log_s_start_is_not_trusted() {
    let mut stage = Stage::new(&[("flush.ms", "500")]);
    let id = stage.id;
    stage.kill_in_turn(&[3]);
    let batch = stage.world.history.new_batch(id, 3, None);
    stage.write_batch(1, &batch).unwrap();
    assert_eq!(stage.delete_records(id, 1), Some(Offset(2)));
    stage.bring_back(3);
    stage.await_isr(&[1, 2, 3]);
    stage.run_for(100 * MILLISECOND);
    stage.fail_sync(3);
    stage.await_isr(&[1, 2]);
    stage.finish();
}

#[test]
fn replicas_that_all_restart_with_torn_tails_on_full_disks_come_back_when_there_is_space() {
    let mut stage = Stage::new(&[SYNC]);
    let id = stage.id;
    stage.commit(3);
    stage.kill_in_turn(&[3, 2, 1]);
    for host in 1..=3 {
        stage.tear(host, id).unwrap();
        stage.set_disk_full(host, true);
        stage.bring_back(host);
    }
    stage.run_for(3 * SECOND);
    assert_eq!(hosts(&stage.state(id).faulty), [1, 2, 3]);
    (1..=3).for_each(|host| stage.set_disk_full(host, false));
    assert!(stage.await_isr(&[1, 2, 3]) < 4 * SECOND);
    stage.finish();
}

#[test]
fn a_follower_whose_disk_hangs_does_not_pass_deleted_records_off_as_synced() {
    let mut stage = Stage::on(short_lag_time(), &[SYNC]);
    let id = stage.id;
    stage.commit(1);
    stage.run_for(SECOND);
    stage.set_disk_hung(3, true);
    stage.commit(1);
    assert_eq!(stage.delete_records(id, 0), Some(Offset(2)));
    stage.run_for(SECOND);
    assert_eq!(stage.isr(), [1, 2]);
    stage.finish();
}

#[test]
fn a_write_commits_when_its_leader_is_the_last_to_hear_that_the_topic_no_longer_syncs() {
    let mut stage = Stage::new(&[SYNC]);
    let id = stage.id;
    stage.separate(1, [CONTROLLER]);
    stage.configure(2, id, SYNC.0, "1000");
    stage.run_for(100 * MILLISECOND);
    stage.send(1, Acks::Leader);
    stage.run_for(100 * MILLISECOND);
    assert_eq!(stage.high_watermark(1), 0);
    stage.mend_network();
    stage.run_for(2 * SECOND);
    assert_eq!((stage.high_watermark(1), stage.isr()), (1, vec![1, 2, 3]));
    stage.finish();
}
