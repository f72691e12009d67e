//! Consumer groups, across rebalances and changes of coordinator.

use acklog_sim::OFFSETS_TOPIC;

use crate::stage::*;

fn commits(world: &World) -> usize {
    let commits = world
        .history
        .groups
        .values()
        .flat_map(|group| &group.commits);
    commits
        .filter(|commit| commit.acknowledged_at.is_some())
        .count()
}

fn await_commits(stage: &mut Stage, more: usize) {
    let goal = commits(stage) + more;
    stage.run_until(|world| commits(world) >= goal);
}

pub fn kill_the_coordinator(stage: &mut Stage) {
    (0..2).for_each(|_| stage.world.add_group_member(stage.id));
    for index in 0..2 {
        await_commits(stage, 3);
        let id = stage.partition_named(OFFSETS_TOPIC, index).unwrap();
        let coordinator = stage.world.leader(id).unwrap();
        stage.kill(coordinator);
        stage.run_for(SECOND);
        stage.bring_back(coordinator);
    }
    await_commits(stage, 3);
}

#[test]
fn committed_offsets_outlive_their_coordinator() {
    let mut stage = Stage::new(&[]);
    kill_the_coordinator(&mut stage);
    let history = stage.finish();
    assert!(
        history.groups["t"]
            .fetches
            .iter()
            .any(|fetch| fetch.offset >= 0)
    );
}

/// Ends once a member has sent a commit for a generation that had been replaced.
pub fn let_members_come_and_go(stage: &mut Stage) {
    (0..3).for_each(|_| stage.world.add_group_member(stage.id));
    let has_stale_commit = |world: &World| {
        world.history.groups.get("t").is_some_and(|group| {
            let last = group.commits.last().zip(group.assignments.last());
            last.is_some_and(|(commit, assignment)| {
                commit.generation < assignment.generation && assignment.received_at < commit.sent_at
            })
        })
    };
    assert!(stage.run_within(600 * SECOND, has_stale_commit));
}

#[test]
fn a_member_that_has_lost_its_partition_cannot_commit() {
    let mut stage = Stage::new(&[]);
    let_members_come_and_go(&mut stage);
    let stale = stage.history.groups["t"].commits.len() - 1;
    assert_eq!(
        stage.finish().groups["t"].commits[stale].acknowledged_at,
        None
    );
}

/// The members lose replies and are slow to revoke by themselves.
pub fn move_the_coordinator_of_incremental_members(stage: &mut Stage) {
    stage.create_topic(1, "wide", &vec![vec![1, 2, 3]; 6], &[]);
    stage.run_for(100 * MILLISECOND);
    let first = stage.partition_named("wide", 0).unwrap();
    for round in 0..6 {
        stage.add_incremental_member(first);
        await_commits(stage, 2);
        let id = stage.partition_named(OFFSETS_TOPIC, round % 2).unwrap();
        let coordinator = stage.world.leader(id).unwrap();
        stage.kill(coordinator);
        stage.run_for(500 * MILLISECOND);
        stage.bring_back(coordinator);
        await_commits(stage, 20);
    }
}

#[test]
fn under_the_consumer_protocol_no_partition_ever_has_two_owners() {
    let mut stage = Stage::new(&[]);
    move_the_coordinator_of_incremental_members(&mut stage);
    let ownerships = &stage.finish().groups["wide-incremental"].ownerships;
    assert!(ownerships.iter().filter(|it| !it.time.is_empty()).count() > 12);
}
