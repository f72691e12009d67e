//! A group's offsets in a transaction, across rebalances and changes of coordinator.

use acklog_engine::batch::Outcome::{Abort, Commit};
use acklog_sim::Protocol::Newer;
use acklog_sim::Step::*;
use acklog_sim::{OFFSETS_TOPIC, Session};

use crate::stage::*;
use crate::transactions::{TransactionFixture, for_both_protocols, stage};

/// Processes three inputs, and aborts once in between. Returns the position after each.
pub fn process_across_coordinators(stage: &mut Stage, mut fixture: TransactionFixture) -> Vec<i64> {
    let process = |outcome| {
        stage.steps(&mut fixture.session, &[ReadPosition, Advance]);
        stage.write_to_both(&mut fixture.session);
        let coordinator = stage.coordinator(OFFSETS_TOPIC);
        stage.kill(coordinator);
        stage.run_for(SECOND);
        stage.bring_back(coordinator);
        let mut rival = Session::new("p", Newer);
        assert_eq!(
            stage.step(&mut rival, ReadPosition),
            Err(UnstableOffsetCommit)
        );
        stage.steps(&mut fixture.session, &[End(outcome), ReadPosition]);
        fixture.session.position
    };
    [Commit, Abort, Commit].map(process).to_vec()
}

#[test]
fn offsets_wait_for_their_transaction_under_any_coordinator() {
    for_both_protocols(|stage, fixture| {
        assert_eq!(process_across_coordinators(stage, fixture), [1, 1, 2]);
    });
}

#[test]
fn a_deposed_coordinator_gives_no_stale_position() {
    let mut stage = stage();
    let mut session = stage.fixture(Newer, &[]).session;
    stage.steps(
        &mut session,
        &[ReadPosition, Advance, End(Commit), ReadPosition],
    );
    let deposed = stage.coordinator(OFFSETS_TOPIC);
    stage.separate(deposed, (1..=CONTROLLER).filter(|&host| host != deposed));
    stage.run_until(|world| !world.is_active(deposed));
    session.patience = 60_000_000;
    stage.steps(&mut session, &[Advance, End(Commit)]);
    // Each asks any broker for the coordinator.
    for _ in 0..12 {
        stage.steps(&mut session, &[ReadPosition]);
        assert_eq!(session.position, 2);
    }
}

#[test]
fn a_new_owner_waits_for_the_old_ones_transaction_and_the_old_one_commits_no_more() {
    for (outcome, position) in [(Commit, 2), (Abort, 1)] {
        for_both_protocols(|stage, mut fixture| {
            let old = &mut fixture.session;
            stage.steps(old, &[Join, Advance, End(Commit), ReadPosition, Advance]);
            let mut new = Session::new("p", Newer);
            stage.steps(&mut new, &[Join]);
            assert_eq!(
                stage.step(&mut new, ReadPosition),
                Err(UnstableOffsetCommit)
            );

            stage.steps(old, &[End(outcome), ReadPosition]);
            assert_eq!(stage.step(old, Advance), Err(UnknownMemberId));
            stage.steps(old, &[End(Abort)]);
            stage.steps(&mut new, &[ReadPosition]);
            assert_eq!(new.position, position);
        });
    }
}
