//! Proof that the checkers can fail: a script that passes elsewhere runs with a bug planted.

use acklog_replication::planted::{Bug, PLANTED};
use acklog_sim::Checker::{self, *};
use acklog_sim::Protocol;

use crate::stage::*;
use crate::{
    commit_rule, compaction, disks, divergence, elections, failover, groups, loops, producers,
    reassignment, restores, transactional_offsets, transactions,
};

#[track_caller]
fn assert_caught<R>(
    bug: Bug,
    mut stage: Stage,
    script: impl FnOnce(&mut Stage) -> R,
    checkers: &[Checker],
) {
    PLANTED.set(Some(bug));
    script(&mut stage);
    let violations = stage.world.finish().violations;
    PLANTED.set(None);
    for &checker in checkers {
        assert!(
            violations.has(checker),
            "{checker:?} missed it\n{violations}"
        );
    }
}

#[test]
fn truncating_to_the_high_watermark_is_caught() {
    let script = divergence::restart_a_follower_and_kill_the_leader;
    let (bug, stage) = (Bug::TruncateToHighWatermark, Stage::new(&[SYNC]));
    assert_caught(bug, stage, script, &[Durability, Eligibility]);
}

#[test]
fn skipping_epoch_reconciliation_is_caught() {
    let script = divergence::change_leaders_twice;
    let (bug, stage) = (Bug::SkipEpochReconciliation, Stage::new(&[]));
    assert_caught(bug, stage, script, &[Agreement]);
}

#[test]
fn moving_the_high_watermark_under_the_minimum_isr_is_caught() {
    let script = elections::let_a_lone_leader_be_read_and_die;
    let (bug, stage) = (Bug::HighWatermarkUnderMinIsr, Stage::new(&[]));
    assert_caught(bug, stage, script, &[Readers, Agreement]);
}

#[test]
fn shrinking_the_isr_alone_is_caught() {
    let script = failover::cut_off_the_leader;
    let stage = Stage::on(failover::short_lag_time(), &[MIN_ISR_1]);
    assert_caught(
        Bug::ShrinkIsrAlone,
        stage,
        script,
        &[Durability, Eligibility],
    );
}

#[test]
fn reporting_unsynced_bytes_is_caught() {
    let script = disks::cut_all_power_right_after_an_ack;
    let (bug, stage) = (Bug::ReportUnsynced, Stage::on(combined(), &[SYNC]));
    assert_caught(bug, stage, script, &[Durability, Eligibility]);
}

#[test]
fn forgetting_sequences_is_caught() {
    let script = |stage: &mut Stage| {
        let [batch] = producers::idempotent(stage);
        producers::retry_at_a_new_leader(stage, &batch)
    };
    assert_caught(
        Bug::ForgetSequences,
        Stage::new(&[]),
        script,
        &[Idempotence],
    );
}

#[test]
fn keeping_a_crashed_replica_eligible_is_caught() {
    let script = elections::restart_the_last_leader_without_its_tail;
    let (bug, stage) = (Bug::KeepElrAfterCrash, Stage::new(&[]));
    assert_caught(bug, stage, script, &[Durability, Eligibility]);
}

#[test]
fn admitting_a_stale_broker_epoch_is_caught() {
    let script = elections::wipe_a_replica_while_its_admission_is_in_flight;
    let (bug, stage) = (Bug::AdmitStaleBrokerEpoch, Stage::new(&[]));
    assert_caught(bug, stage, script, &[Durability, Eligibility]);
}

#[test]
fn electing_any_replica_is_caught() {
    let script = elections::bring_back_only_a_stale_replica;
    let (bug, stage) = (Bug::ElectAnyReplica, Stage::new(&[]));
    assert_caught(bug, stage, script, &[Durability, Eligibility]);
}

#[test]
fn finishing_a_move_early_is_caught() {
    let script = reassignment::move_to_three_other_brokers;
    let stage = Stage::on(reassignment::six_brokers(), &[]);
    assert_caught(Bug::FinishMoveEarly, stage, script, &[Healing]);
}

#[test]
fn trusting_a_replica_after_an_unclean_stop_is_caught() {
    let script = restores::restore_a_snapshot_of_a_running_follower;
    let (bug, stage) = (Bug::TrustAfterUncleanStop, Stage::new(&[SYNC]));
    assert_caught(bug, stage, script, &[Durability, Eligibility]);
}

#[test]
fn taking_a_missing_volume_for_a_wiped_one_is_caught() {
    let script = restores::start_the_only_copy_without_its_volume;
    let (bug, stage) = (Bug::TrustAnyDirectory, Stage::new(&[MIN_ISR_1]));
    assert_caught(bug, stage, script, &[Durability]);
}

#[test]
fn a_cluster_that_cannot_heal_is_caught() {
    let mut stage = Stage::on(combined(), &[]);
    stage.wipe_voter(1);
    stage.wipe_voter(2);
    assert!(stage.world.finish().violations.has(Healing));
}

#[test]
fn answering_ahead_of_earlier_writes_is_caught() {
    let (bug, stage) = (Bug::ReplyAheadOfProduce, Stage::new(&[]));
    assert_caught(bug, stage, loops::pipeline_across_a_failover, &[ReplyOrder]);
}

#[test]
fn ignoring_the_limit_on_fetch_replies_is_caught() {
    let (bug, stage) = (
        Bug::IgnoreFetchReplyLimit,
        Stage::on(loops::small_limits(), &[]),
    );
    assert_caught(bug, stage, loops::read_a_backlog, &[Memory]);
}

#[test]
fn ignoring_the_time_slice_is_caught() {
    let (bug, stage) = (Bug::IgnoreTimeSlice, Stage::on(loops::small_limits(), &[]));
    assert_caught(bug, stage, loops::flood_one_connection, &[BoundedWork]);
}

#[test]
fn losing_offsets_in_a_replay_is_caught() {
    let (bug, stage) = (Bug::ForgetCommittedOffsets, Stage::new(&[]));
    assert_caught(
        bug,
        stage,
        groups::kill_the_coordinator,
        &[CommittedOffsets],
    );
}

#[test]
fn taking_a_commit_from_an_old_generation_is_caught() {
    let (bug, stage) = (Bug::AcceptStaleCommit, Stage::new(&[]));
    assert_caught(bug, stage, groups::let_members_come_and_go, &[Ownership]);
}

#[test]
fn each_trap_of_committing_at_the_minimum_is_caught() {
    use commit_rule::*;
    type Scenario = fn(&mut Stage);
    let traps: [(Bug, Scenario, Checker); 7] = [
        (Bug::ElectWithoutComparing, kill_the_leader, Durability),
        (Bug::CommitEarlierEpochsByQuorum, figure_8, Agreement),
        (
            Bug::ReportWhileFollowing,
            write_to_the_deposed_leader,
            Durability,
        ),
        (
            Bug::ForgetFencedWitness,
            kill_the_fast_follower_and_the_leader,
            Durability,
        ),
        (
            Bug::KeepElrAfterCrash,
            wipe_the_fast_follower_and_kill_the_leader,
            Durability,
        ),
        (Bug::HandOverAtOnce, prefer_a_replica_that_lags, Durability),
        (
            Bug::ChangeRuleAtOnce,
            change_the_rule_and_kill_the_leader,
            Durability,
        ),
    ];
    for (bug, script, checker) in traps {
        println!("{bug:?}");
        assert_caught(bug, Stage::new(&[MIN_ISR_RULE]), script, &[checker]);
    }
}

#[test]
fn committing_alone_at_a_minimum_of_one_is_caught() {
    PLANTED.set(Some(Bug::CommitAloneAtMinIsr1));
    let mut stage = Stage::new(&[MIN_ISR_1]);
    commit_rule::ask_for_the_rule_and_lose_the_leaders_disk(&mut stage);
    let history = stage.world.finish().history;
    PLANTED.set(None);
    assert_eq!(history.lost(Acks::All), 1);
}

fn with_cast<R>(
    scenario: fn(&mut Stage, transactions::TransactionFixture) -> R,
) -> impl FnOnce(&mut Stage) -> R {
    move |stage| {
        let fixture = stage.fixture(Protocol::Older, &[]);
        scenario(stage, fixture)
    }
}

#[test]
fn aborting_a_commit_that_was_decided_is_caught() {
    let script = with_cast(transactions::kill_the_coordinator_between_markers);
    let (bug, stage) = (Bug::AbortPreparedCommit, transactions::stage());
    assert_caught(bug, stage, script, &[Atomicity, LostWrites]);
}

#[test]
fn committing_the_offsets_of_an_aborted_transaction_is_caught() {
    let script = with_cast(transactional_offsets::process_across_coordinators);
    let (bug, stage) = (Bug::CommitAbortedOffsets, transactions::stage());
    assert_caught(bug, stage, script, &[Atomicity]);
}

#[test]
fn omitting_the_aborted_list_is_caught() {
    let script = with_cast(transactions::interleave_and_read);
    let (bug, stage) = (Bug::OmitAbortedList, transactions::stage());
    assert_caught(bug, stage, script, &[AbortedReads]);
}

#[test]
fn appending_without_verification_is_caught() {
    let script = with_cast(transactions::write_after_the_abort);
    let (bug, stage) = (Bug::SkipVerification, transactions::stage());
    assert_caught(bug, stage, script, &[HangingTransactions]);
}

#[test]
fn dropping_a_tombstone_that_a_replica_lacks_is_caught() {
    let script = compaction::delete_a_key_while_a_replica_is_away;
    let (bug, stage) = (Bug::DropTombstonesAlone, Stage::new(&compaction::COMPACTED));
    assert_caught(bug, stage, script, &[Compaction]);
}

#[test]
fn assigning_a_partition_before_it_is_revoked_is_caught() {
    let script = groups::move_the_coordinator_of_incremental_members;
    let (bug, stage) = (Bug::AssignBeforeRevocation, Stage::new(&[]));
    assert_caught(bug, stage, script, &[Ownership]);
}
