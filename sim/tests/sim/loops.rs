//! Requests that span event loops, loops that hang, and limits that are reached.

use crate::stage::*;

pub fn small_limits() -> Setup {
    let mut setup = Setup::default().with_small_limits(&mut fastrand::Rng::with_seed(0));
    setup.limits.connection_time_slice = setup.clock_tick;
    setup.limits.turn_time_slice = setup.clock_tick;
    setup.limits.max_pipelined_requests = 1;
    setup.limits.max_fetch_reply_bytes = 500;
    setup.segment_bytes = 1 << 20;
    (setup.loops, setup.socket_bytes) = (1..=1, 64);
    setup
}

fn with_loops(loops: u16) -> Setup {
    Setup {
        loops: loops..=loops,
        ..Setup::default()
    }
}

/// Adds a topic whose four partitions broker 1 leads.
fn add_wide_topic(stage: &mut Stage) -> PartitionId {
    stage.create_topic(1, "wide", &vec![vec![1, 2, 3]; 4], &[]);
    stage.run_for(100 * MILLISECOND);
    stage.partition_named("wide", 0).unwrap()
}

/// The producers ask for metadata on connections that have writes in flight.
pub fn pipeline_across_a_failover(stage: &mut Stage) {
    stage.create_topic(
        1,
        "split",
        &[vec![1, 3], vec![2, 3], vec![3, 1]],
        &[MIN_ISR_1],
    );
    stage.run_for(100 * MILLISECOND);
    stage.id = stage.partition_named("split", 0).unwrap();
    (0..4).for_each(|_| stage.add_load(Acks::All, true));
    stage.run_for(SECOND / 2);
    stage.set_network_lag(3, 100 * MILLISECOND);
    stage.set_network_lag(1, 100 * MILLISECOND);
    stage.kill(2);
    stage.run_for(SECOND);
}

#[test]
fn replies_keep_their_order_when_metadata_is_asked_for_between_writes() {
    let mut stage = Stage::new(&[]);
    pipeline_across_a_failover(&mut stage);
    stage.finish();
}

#[test]
fn writes_and_sessions_that_span_loops_survive_restarts_with_other_numbers_of_loops() {
    let mut stage = Stage::on(with_loops(4), &[]);
    stage.id = add_wide_topic(&mut stage);
    stage.add_load(Acks::All, true);
    for (host, loops) in [(1, 2), (2, 1), (3, 3)] {
        stage.run_for(SECOND / 2);
        stage.stop_cleanly(host);
        stage.setup.loops = loops..=loops;
        stage.bring_back(host);
        stage.await_isr(&[1, 2, 3]);
    }
    let history = stage.finish();
    assert!(history.tally["fetches in a session"] > 0);
    let logs = history.partitions.values();
    let stored: usize = logs.map(|log| log.last_log().count()).sum();
    assert_eq!(stored, history.authors.len());
}

#[test]
fn no_loop_acknowledges_for_a_broker_that_was_fenced_while_its_first_loop_hung() {
    let mut stage = Stage::on(with_loops(2), &[]);
    let first = add_wide_topic(&mut stage);
    let owner = |id| {
        stage
            .loops(1)
            .position(|core| core.replicas().log(id).is_some())
    };
    let ids = (0..4).map(|index| PartitionId { index, ..first });
    stage.id = ids.into_iter().find(|&id| owner(id) == Some(1)).unwrap();
    stage.commit(20);
    stage.set_loop_hung(1, 0, true);
    stage.await_isr(&[2, 3]);
    let attempt = stage.send(1, Acks::Leader);
    stage.run_for(SECOND);
    assert_eq!(stage.history.attempts[attempt].answer, None);
    stage.set_loop_hung(1, 0, false);
    stage.finish();
}

#[test]
fn a_broker_with_a_hung_loop_is_fenced_so_that_its_partitions_move() {
    let mut stage = Stage::on(with_loops(3), &[]);
    stage.set_loop_hung(1, 2, true);
    assert!(stage.await_isr(&[2, 3]) < 2 * stage.setup.session_timeout);
    stage.finish();
}

pub fn read_a_backlog(stage: &mut Stage) {
    let leader = stage.await_leader();
    for _ in 0..60 {
        let batch = stage.world.history.new_batch(stage.id, 60, None);
        stage.write_batch(leader, &batch).unwrap();
    }
    (0..8).for_each(|_| stage.world.add_consumer(stage.id));
}

#[test]
fn slow_readers_of_a_backlog_get_it_all_within_the_limits() {
    let mut stage = Stage::on(small_limits(), &[]);
    read_a_backlog(&mut stage);
    let history = stage.finish();
    assert!(history.tally["full sockets"] > 0);
    assert_eq!(history.tally.get("consumers disconnected"), None);
}

pub fn flood_one_connection(stage: &mut Stage) {
    stage.commit(1);
    stage.set_paused(1, true);
    for _ in 0..300 {
        stage.send(1, Acks::None);
    }
    stage.run_for(10 * MILLISECOND);
    stage.set_paused(1, false);
    stage.run_for(SECOND);
}

#[test]
fn a_flood_of_requests_is_served_over_many_turns() {
    let mut stage = Stage::on(small_limits(), &[]);
    flood_one_connection(&mut stage);
    stage.finish();
}
