//! Nodes that die, freeze or are cut off, and how long writes pause.

use std::collections::BTreeSet;

use crate::stage::*;
use acklog_replication::metadata::ElectionType;

#[test]
fn concurrent_producers_have_each_record_read_once_at_its_acknowledged_offset() {
    let mut stage = Stage::on(combined(), &[]);
    for acks in [Acks::All, Acks::All, Acks::Leader] {
        stage.add_load(acks, acks == Acks::All);
    }
    stage.run_for(5 * SECOND);
    let id = stage.id;
    let history = stage.finish();
    let stored: Vec<_> = history.partitions[&id].last_log().collect();
    let distinct: BTreeSet<_> = stored.iter().map(|&(_, record)| record).collect();
    assert!(stored.len() > 500 && history.partitions[&id].reads.len() > 500);
    assert_eq!(stored.len(), history.authors.len());
    assert_eq!(distinct.len(), stored.len());
}

#[test]
fn killing_any_or_all_nodes_while_topics_are_created_loses_no_record_and_no_topic() {
    let mut stage = Stage::on(combined(), &[]);
    stage.add_load(Acks::All, true);
    let mut created = Vec::new();
    for round in 0..12 {
        let (name, via) = (format!("topic{round}"), round % 3 + 1);
        let ticket = stage.create_topic(via, &name, &[vec![1, 2, 3]], &[]);
        stage.run_for(MILLISECOND * round as u32 / 2);
        if ticket.get() == Some(Ok(())) {
            created.push(name);
        }
        let victims = if round % 2 == 0 { 1..4 } else { via..via + 1 };
        victims.clone().for_each(|host| stage.kill(host));
        victims.for_each(|host| stage.start(host));
        stage.run_until(|world| (1..=3).all(|host| world.is_active(host)));
        stage.await_isr(&[1, 2, 3]);
    }
    assert!((1..12).contains(&created.len()), "{created:?}");
    assert!(
        created
            .iter()
            .all(|name| stage.partition_named(name, 0).is_some())
    );
    stage.finish();
}

/// Returns the answer to a write that the old leader took.
pub fn cut_off_the_leader(stage: &mut Stage) -> Result<Offset, ResponseError> {
    stage.commit(1);
    stage.isolate(1);
    let answer = stage.write(1, Acks::All);
    stage.await_isr(&[2, 3]);
    stage.commit(1);
    answer
}

pub fn short_lag_time() -> Setup {
    Setup {
        lag_time_max: SECOND,
        ..Setup::default()
    }
}

#[test]
fn a_cut_off_leader_stops_acknowledging_and_never_shrinks_the_isr_alone() {
    let mut stage = Stage::on(short_lag_time(), &[MIN_ISR_1]);
    assert_eq!(cut_off_the_leader(&mut stage), Err(RequestTimedOut));
    assert!(
        stage.knows(1, |image| hosts(&image.partition(stage.id).unwrap().isr)
            == [1, 2, 3])
    );
    assert_eq!(stage.high_watermark(1), 1);
    stage.finish();
}

#[test]
fn a_paused_leader_that_wakes_after_being_replaced_is_fenced() {
    let mut stage = Stage::new(&[]);
    stage.commit(1);
    stage.set_paused(1, true);
    stage.await_isr(&[2, 3]);
    stage.commit(1);
    stage.reset_links(1, CONTROLLER);
    let stale = stage.send(1, Acks::All);
    stage.set_paused(1, false);
    assert_eq!(stage.answer(stale), Err(NotLeaderOrFollower));
    stage.finish();
}

#[test]
fn a_write_whose_leader_steps_down_after_the_append_fails_and_may_yet_survive() {
    let mut stage = Stage::new(&[]);
    stage.commit(1);
    stage.set_cut(3, 1, true);
    let attempt = stage.send(1, Acks::All);
    stage.run_for(50 * MILLISECOND);
    stage.stop(1);
    assert_eq!(stage.answer(attempt), Err(NotLeaderOrFollower));
    assert_eq!(stage.await_leader(), 2);
    assert_eq!(stage.write(2, Acks::All), Ok(Offset(2)));
    stage.finish();
}

#[test]
fn an_acks_1_write_dies_with_its_leader_and_no_reader_has_seen_it() {
    let mut stage = Stage::new(&[]);
    let id = stage.id;
    stage.add_consumer(id);
    stage.commit(1);
    stage.separate(1, [2, 3]);
    assert_eq!(stage.write(1, Acks::Leader), Ok(Offset(1)));
    stage.run_for(2 * SECOND);
    let seen = &stage.history.partitions[&id].reads;
    assert_eq!(seen.iter().map(|seen| seen.offset).max(), Some(Offset(0)));
    stage.kill_in_turn(&[1]);
    assert_eq!(stage.finish().lost(Acks::Leader), 1);
}

#[test]
fn a_slow_follower_leaves_the_isr_within_the_lag_time() {
    let mut stage = Stage::on(short_lag_time(), &[]);
    stage.commit(1);
    stage.set_network_lag(3, 1_200 * MILLISECOND);
    let start = stage.elapsed();
    stage.commit(1);
    assert!((SECOND..SECOND * 11 / 10).contains(&(stage.elapsed() - start)));
    assert_eq!(stage.isr(), [1, 2]);
    assert!(stage.is_active(3));
    stage.finish();
}

/// From the fault on a node that leads both the partition and the voters, to the next ack.
fn pause_after(fault: fn(&mut World, Host)) -> Duration {
    let mut stage = Stage::on(combined(), &[]);
    stage.commit(1);
    assert_eq!(stage.controller(), Some(1));
    let start = stage.elapsed();
    fault(&mut stage, 1);
    stage.await_isr(&[2, 3]);
    stage.commit(1);
    let pause = stage.elapsed() - start;
    stage.finish();
    pause
}

#[test]
fn writes_pause_for_under_a_second_when_a_leader_that_is_also_the_controller_dies() {
    let pause = pause_after(World::kill);
    assert!(pause < SECOND, "{pause:?}");
}

#[test]
fn writes_pause_for_a_session_and_at_most_a_second_more_when_it_falls_silent() {
    let pause = pause_after(World::cut_power);
    assert!((2 * SECOND..4 * SECOND).contains(&pause), "{pause:?}");
}

#[test]
fn a_broken_connection_fences_nobody_and_a_refused_probe_does_at_once() {
    let mut stage = Stage::new(&[]);
    let revision = stage.image.revision();
    stage.reset_links(3, CONTROLLER);
    stage.run_for(5 * SECOND);
    assert_eq!(stage.image.revision(), revision);
    stage.kill(3);
    assert!(stage.await_isr(&[1, 2]) < 20 * MILLISECOND);
    stage.finish();
}

#[test]
fn records_flow_while_there_is_no_controller() {
    let mut stage = Stage::new(&[]);
    stage.kill(CONTROLLER);
    stage.run_for(10 * SECOND);
    stage.commit(3);
    stage.finish();
}

#[test]
fn a_rolling_restart_hands_over_first_and_the_preferred_leader_can_return() {
    let mut stage = Stage::on(combined(), &[]);
    stage.add_load(Acks::All, true);
    for host in 1..=3 {
        stage.stop_cleanly(host);
        assert!(stage.leader().is_some_and(|leader| leader != host));
        stage.bring_back(host);
        stage.await_isr(&[1, 2, 3]);
        stage.run_for(SECOND);
    }
    stage.kill_in_turn(&[1]);
    stage.bring_back(1);
    stage.await_isr(&[1, 2, 3]);
    let id = stage.id;
    stage.elect(3, id, ElectionType::Preferred);
    stage.run_until(|world| world.leader(id) == Some(1));
    assert_eq!(stage.finish().tally["clean stops"], 3);
}

#[test]
fn a_cluster_forms_only_when_every_voter_is_present() {
    let mut world = World::new(combined(), 0);
    world.start(1);
    world.start(2);
    world.run_for(10 * SECOND);
    assert_eq!(world.voter(1).unwrap().stats().cluster_id, None);
    world.start(3);
    world.run_until(|world| world.is_active(1));
    assert!(world.finish().violations.is_empty());
}

#[test]
fn a_wiped_voter_does_not_help_a_stale_one_to_lead() {
    let mut stage = Stage::on(combined(), &[]);
    stage.kill_in_turn(&[3]);
    stage.create_topic(1, "unknown-to-3", &[vec![1, 2]], &[]);
    stage.run_until(|world| world.partition_named("unknown-to-3", 0).is_some());
    stage.kill(1);
    stage.wipe_voter(2);
    stage.start(2);
    stage.start(3);
    stage.run_for(10 * SECOND);
    assert_eq!(stage.controller(), None);
    stage.start(1);
    stage.run_until(|world| world.voter(2).unwrap().stats().is_voting);
    let image = stage.voter(2).unwrap().image().unwrap();
    assert!(image.topic_named("unknown-to-3").is_some());
    stage.finish();
}

#[test]
fn a_follower_that_lags_or_is_cut_off_serves_only_what_is_committed() {
    let setup = Setup {
        has_racks: true,
        ..Setup::default()
    };
    let mut stage = Stage::on(setup, &[]);
    stage.add_load(Acks::Leader, false);
    (0..8).for_each(|_| stage.world.add_consumer(stage.id));
    stage.set_network_lag(3, 200 * MILLISECOND);
    stage.run_for(5 * SECOND);
    let id = stage.id;
    let reads = &stage.history.partitions[&id].reads;
    assert!(reads.iter().any(|read| read.host != 1));
    // Broker 2 gets records that are never committed, and must cut them later.
    stage.separate(3, [1, 2]);
    stage.run_for(SECOND);
    (1..=2).for_each(|host| stage.separate(host, [3, CONTROLLER]));
    stage.run_until(|world| world.leader(id) == Some(3));
    stage.run_for(SECOND);
    assert!(stage.finish().tally["truncations"] >= 2);
}
