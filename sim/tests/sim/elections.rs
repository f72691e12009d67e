//! Who may lead when the ISR is gone.

use crate::stage::*;

/// Leaves broker 2 stopped cleanly in the ELR, and broker 1 as the last in the ISR.
fn shrink_to_the_leader(stage: &mut Stage) {
    stage.commit(1);
    stage.kill_in_turn(&[3]);
    stage.commit(2);
    stage.stop_cleanly(2);
}

pub fn restart_the_last_leader_without_its_tail(stage: &mut Stage) {
    shrink_to_the_leader(stage);
    stage.drop_unsynced(1);
    stage.bring_back(1);
    stage.run_for(5 * SECOND);
}

#[test]
fn the_last_isr_member_that_lost_its_tail_is_not_elected_over_a_fuller_replica() {
    let mut stage = Stage::new(&[]);
    restart_the_last_leader_without_its_tail(&mut stage);
    assert_eq!(
        (stage.end(1), stage.leader(), stage.elr()),
        (0, None, vec![2])
    );
    stage.bring_back(2);
    assert_eq!(stage.leader(), Some(2));
    assert_eq!(stage.finish().tally["ELR elections"], 1);
}

pub fn bring_back_only_a_stale_replica(stage: &mut Stage) {
    shrink_to_the_leader(stage);
    stage.kill_in_turn(&[1]);
    stage.bring_back(3);
    stage.run_for(5 * SECOND);
}

#[test]
fn a_stale_replica_is_not_elected() {
    let mut stage = Stage::new(&[]);
    bring_back_only_a_stale_replica(&mut stage);
    assert_eq!((stage.leader(), stage.elr()), (None, vec![1, 2]));
    stage.finish();
}

#[test]
fn an_unclean_election_loses_what_the_stale_replica_lacks() {
    let mut stage = Stage::new(&[UNCLEAN]);
    bring_back_only_a_stale_replica(&mut stage);
    assert_eq!(stage.leader(), Some(3));
    assert_eq!(stage.finish_losing(2).tally["unclean elections"], 1);
}

#[test]
fn an_unclean_election_takes_the_best_running_log() {
    for is_automatic in [false, true] {
        let mut stage = Stage::new(&[MIN_ISR_1]);
        for host in [2, 3, 1] {
            stage.commit(1);
            stage.stop_cleanly(host);
        }
        stage.bring_back(2);
        stage.bring_back(3);
        stage.run_for(SECOND);
        let id = stage.id;
        match is_automatic {
            true => stage.configure(2, id, UNCLEAN.0, UNCLEAN.1),
            false => stage.elect(2, id, acklog_replication::metadata::ElectionType::Unclean),
        };
        assert_eq!((stage.await_leader(), stage.end(3)), (3, 2));
    }
}

pub fn let_a_lone_leader_be_read_and_die(stage: &mut Stage) {
    shrink_to_the_leader(stage);
    let id = stage.id;
    stage.add_consumer(id);
    stage.write(1, Acks::Leader).unwrap();
    stage.run_for(2 * SECOND);
    stage.kill_in_turn(&[1]);
    stage.bring_back(2);
    stage.await_leader();
}

#[test]
fn an_elr_member_holds_all_that_readers_saw_of_a_lone_leader() {
    let mut stage = Stage::new(&[]);
    let_a_lone_leader_be_read_and_die(&mut stage);
    assert_eq!((stage.leader(), stage.end(2)), (Some(2), 3));
    assert_eq!(stage.finish().lost(Acks::Leader), 1);
}

/// Empties the ISR and the ELR: the last leader has lost its tail, and broker 2 was only killed.
fn leave_no_safe_replica(stage: &mut Stage) {
    stage.commit(3);
    stage.kill_in_turn(&[3, 2]);
    stage.drop_unsynced(1);
    stage.bring_back(2);
    stage.kill(2);
    stage.bring_back(1);
    assert!(stage.state(stage.id).has_no_safe_replica());
}

#[test]
fn with_no_safe_replica_one_that_is_back_in_time_with_more_than_the_last_leader_is_elected() {
    let mut stage = Stage::new(&[]);
    leave_no_safe_replica(&mut stage);
    stage.run_for(SECOND);
    stage.start(2);
    assert_eq!(stage.await_leader(), 2);
    assert_eq!(stage.finish().tally["last-known-leader elections"], 1);
}

#[test]
fn with_no_safe_replica_the_last_leader_is_elected_after_a_short_wait_and_records_are_lost() {
    let mut stage = Stage::new(&[]);
    leave_no_safe_replica(&mut stage);
    assert_eq!(stage.await_leader(), 1);
    assert_eq!(
        stage.finish_losing(3).tally["last-known-leader elections"],
        1
    );
}

#[test]
fn a_wiped_last_leader_never_wins_by_waiting() {
    let mut stage = Stage::new(&[MIN_ISR_1]);
    stage.commit(3);
    stage.kill_in_turn(&[3, 2]);
    stage.wipe(1);
    stage.bring_back(1);
    stage.run_for(20 * SECOND);
    assert_eq!(stage.leader(), None);
    stage.bring_back(2);
    stage.run_for(20 * SECOND);
    assert_eq!(stage.leader(), None, "its volume may yet return");
    let id = stage.id;
    stage.elect(2, id, acklog_replication::metadata::ElectionType::Unclean);
    assert_eq!(stage.await_leader(), 2);
    stage.finish();
}

#[test]
fn a_crashed_replica_stays_eligible_only_if_its_topic_syncs_before_the_ack() {
    for (settings, leader) in [(&[SYNC][..], Some(2)), (&[], None)] {
        let mut stage = Stage::new(settings);
        stage.commit(3);
        stage.kill_in_turn(&[3, 2]);
        stage.run_for(100 * MILLISECOND);
        stage.kill_in_turn(&[1]);
        stage.bring_back(2);
        stage.run_for(5 * SECOND);
        assert_eq!(stage.leader(), leader);
        stage.finish();
    }
}

/// Ends with the leader dead, and broker 3 the only one that runs.
pub fn wipe_a_replica_while_its_admission_is_in_flight(stage: &mut Stage) {
    // It is wiped twice, as the first time changes the partition, which voids any proposal.
    stage.wipe(3);
    stage.await_isr(&[1, 2]);
    stage.commit(3);
    stage.set_cut(1, CONTROLLER, true);
    stage.bring_back(3);
    stage.run_for(100 * MILLISECOND);
    assert_eq!((stage.end(3), stage.isr()), (3, vec![1, 2]));
    stage.wipe(3);
    stage.separate(3, [1, 2]);
    stage.bring_back(3);
    let (id, before) = (stage.id, stage.state(stage.id).partition_epoch);
    stage.set_cut(1, CONTROLLER, false);
    stage.run_until(|world| world.state(id).partition_epoch > before);
    stage.kill_in_turn(&[2, 1]);
    stage.run_for(SECOND);
}

#[test]
fn a_replica_that_is_wiped_while_its_admission_is_in_flight_is_refused() {
    let mut stage = Stage::new(&[]);
    wipe_a_replica_while_its_admission_is_in_flight(&mut stage);
    assert_eq!((stage.leader(), stage.elr()), (None, vec![1, 2]));
    stage.finish();
}
