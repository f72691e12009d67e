//! `commit.rule=min-isr`: a write waits for the fastest replicas only, and none is lost for it.

use acklog_replication::metadata::ElectionType;

use crate::stage::*;

pub const MIN_ISR_RULE: Setting = ("commit.rule", "min-isr");

impl Stage {
    /// Commits three records that `slow` does not get. It stays in the ISR.
    fn commit_without(&mut self, slow: Host) {
        self.commit(1);
        let leader = self.await_leader();
        self.separate(leader, [slow]);
        self.commit(3);
        assert_eq!((self.isr(), self.end(slow)), (vec![1, 2, 3], 1));
    }

    fn join(&mut self, a: Host, b: Host) {
        self.set_cut(a, b, false);
        self.set_cut(b, a, false);
    }

    #[track_caller]
    fn await_election_of(&mut self, host: Host) {
        let id = self.id;
        self.run_until(|world| world.leader(id) == Some(host));
        self.await_leader();
    }
}

#[track_caller]
fn expect_leader(script: fn(&mut Stage), leader: Option<Host>) {
    for sync in [&[][..], &[SYNC]] {
        let mut stage = Stage::new(&[&[MIN_ISR_RULE], sync].concat());
        script(&mut stage);
        assert_eq!(stage.leader(), leader);
        stage.finish();
    }
}

#[test]
fn a_frozen_follower_delays_no_write_before_or_after_it_is_fenced() {
    let mut stage = Stage::new(&[MIN_ISR_RULE]);
    stage.commit(1);
    stage.set_paused(3, true);
    for _ in 0..100 {
        let start = stage.elapsed();
        stage.commit(1);
        assert!(stage.elapsed() - start < 50 * MILLISECOND);
        stage.run_for(50 * MILLISECOND);
    }
    assert_eq!((stage.isr(), stage.elr()), (vec![1, 2], vec![]));
    stage.finish();
}

pub fn kill_the_leader(stage: &mut Stage) {
    stage.commit_without(2);
    kill_and_wait(stage);
}

#[test]
fn the_best_log_of_enough_members_leads() {
    expect_leader(kill_the_leader, Some(3));
}

/// Broker 1 spreads a record of its first epoch, which 2 can still overwrite with a later one.
pub fn figure_8(stage: &mut Stage) {
    stage.commit(1);
    stage.isolate(1);
    stage.separate(2, [3]);
    stage.write(1, Acks::Leader).unwrap();
    stage.await_election_of(2);
    stage.write(2, Acks::Leader).unwrap();
    stage.separate(2, [CONTROLLER]);
    stage.join(1, CONTROLLER);
    stage.await_election_of(1);
    stage.run_for(100 * MILLISECOND);
    stage.separate(1, [CONTROLLER]);
    stage.join(1, 3);
    let id = stage.id;
    stage.run_until(|world| {
        world
            .log(3, id)
            .is_some_and(|log| log.end_offset() == Offset(2))
    });
    stage.run_for(100 * MILLISECOND);
    stage.join(2, CONTROLLER);
    stage.await_election_of(2);
}

#[test]
fn a_new_leader_commits_no_earlier_epochs_record_by_counting_copies() {
    expect_leader(figure_8, Some(2));
}

/// Broker 3 hears that the partition has no leader, and never who was elected.
pub fn write_to_the_deposed_leader(stage: &mut Stage) {
    stage.commit(1);
    stage.separate(1, [2, CONTROLLER]);
    let id = stage.id;
    stage.run_until(|world| world.leader(id) == Some(2));
    stage.separate(3, [CONTROLLER]);
    stage.send(1, Acks::All);
    stage.run_for(SECOND);
}

#[test]
fn a_replica_that_has_reported_its_log_acknowledges_nothing_more() {
    expect_leader(write_to_the_deposed_leader, Some(2));
}

pub fn kill_the_fast_follower_and_the_leader(stage: &mut Stage) {
    stage.commit_without(2);
    stage.kill_in_turn(&[3]);
    stage.kill(1);
    stage.run_for(10 * SECOND);
}

#[test]
fn a_fenced_member_counts_until_the_rest_have_caught_up() {
    expect_leader(kill_the_fast_follower_and_the_leader, None);
    let catch_up_first = |stage: &mut Stage| {
        stage.commit_without(2);
        stage.kill_in_turn(&[3]);
        stage.mend_network();
        stage.run_for(SECOND);
        stage.kill(1);
        stage.run_for(SECOND);
    };
    expect_leader(catch_up_first, Some(2));
}

pub fn wipe_the_fast_follower_and_kill_the_leader(stage: &mut Stage) {
    stage.commit_without(2);
    stage.wipe(3);
    stage.kill(1);
    stage.bring_back(3);
    stage.run_for(10 * SECOND);
}

#[test]
fn a_replica_that_lost_data_is_no_witness() {
    expect_leader(wipe_the_fast_follower_and_kill_the_leader, None);
}

pub fn prefer_a_replica_that_lags(stage: &mut Stage) {
    stage.stop_cleanly(1);
    stage.bring_back(1);
    stage.await_isr(&[1, 2, 3]);
    stage.commit_without(1);
    let id = stage.id;
    stage.elect(3, id, ElectionType::Preferred);
    stage.run_for(SECOND);
}

#[test]
fn a_preferred_replica_leads_only_once_it_has_caught_up() {
    expect_leader(prefer_a_replica_that_lags, Some(2));
    let ask_again = |stage: &mut Stage| {
        prefer_a_replica_that_lags(stage);
        stage.mend_network();
        stage.await_isr(&[1, 2, 3]);
        stage.add_load(Acks::All, true);
        let id = stage.id;
        stage.elect(3, id, ElectionType::Preferred);
        stage.run_for(SECOND);
    };
    expect_leader(ask_again, Some(1));
}

#[test]
fn a_leader_that_stops_hands_over_to_a_follower_that_keeps_up() {
    let stop_beside_a_frozen_follower = |stage: &mut Stage| {
        stage.commit_without(2);
        stage.set_paused(2, true);
        stage.stop(1);
        stage.run_for(SECOND / 2);
    };
    expect_leader(stop_beside_a_frozen_follower, Some(3));
}

pub fn change_the_rule_and_kill_the_leader(stage: &mut Stage) {
    stage.commit_without(2);
    let id = stage.id;
    stage.configure(3, id, "commit.rule", "isr");
    stage.run_for(100 * MILLISECOND);
    kill_and_wait(stage);
}

#[test]
fn a_change_of_the_rule_or_the_minimum_keeps_the_promise_for_old_records() {
    expect_leader(change_the_rule_and_kill_the_leader, Some(3));
    let raise_the_minimum = |stage: &mut Stage| {
        stage.commit_without(2);
        let id = stage.id;
        stage.configure(3, id, "min.insync.replicas", "3");
        stage.run_for(100 * MILLISECOND);
        kill_and_wait(stage);
    };
    expect_leader(raise_the_minimum, Some(3));
    let drop_the_fast_follower = |stage: &mut Stage| {
        stage.commit_without(2);
        let id = stage.id;
        stage.reassign(3, id, Some(&[2, 1]));
        stage.run_for(100 * MILLISECOND);
        kill_and_wait(stage);
    };
    expect_leader(drop_the_fast_follower, Some(3));
}

fn kill_and_wait(stage: &mut Stage) {
    stage.kill(1);
    stage.run_for(SECOND);
}

pub fn ask_for_the_rule_and_lose_the_leaders_disk(stage: &mut Stage) {
    let id = stage.id;
    stage.configure(1, id, "commit.rule", "min-isr");
    stage.run_for(100 * MILLISECOND);
    stage.separate(1, [2, 3]);
    stage.send(1, Acks::All);
    stage.run_for(100 * MILLISECOND);
    stage.wipe(1);
    stage.run_for(10 * SECOND);
}

#[test]
fn the_rule_is_refused_with_a_minimum_of_one() {
    let mut stage = Stage::new(&[MIN_ISR_1]);
    ask_for_the_rule_and_lose_the_leaders_disk(&mut stage);
    let topic = stage.image.topic(stage.id.topic).unwrap();
    assert!(!topic.config.contains_key("commit.rule"));
    stage.finish();
}
