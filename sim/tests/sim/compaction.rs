//! Compaction beside absent replicas, transactions, producers and power cuts.

use acklog_engine::batch::Outcome::{Abort, Commit};
use acklog_sim::Protocol::Newer;
use acklog_sim::Step::{End, Prepare, Send};
use acklog_sim::{is_tombstone, key_of};

use crate::stage::*;
use crate::transactions;

pub const COMPACTED: [Setting; 3] = [
    ("cleanup.policy", "compact"),
    ("min.cleanable.dirty.ratio", "0.01"),
    ("delete.retention.ms", "100"),
];

fn put(stage: &mut Stage, key: u32, deletes: bool) {
    let fits = |batch: &Batch| {
        (
            key_of(batch.records.start),
            is_tombstone(batch.records.start),
        ) == (key, deletes)
    };
    let batch = std::iter::repeat_with(|| stage.record())
        .find(fits)
        .unwrap();
    let leader = stage.await_leader();
    stage.write_batch(leader, &batch).unwrap();
}

/// Writes only key 0, until all that came before has been through several rounds.
fn compact(stage: &mut Stage) {
    for _ in 0..4 {
        (0..30).for_each(|_| put(stage, 0, false));
        stage.run_for(16 * SECOND);
    }
    let leader = stage.await_leader();
    assert!(stage.log(leader, stage.id).unwrap().cleaned_offset().0 > 0);
}

/// Brings a replica back, and stops the others in turn until it has led.
fn let_lead(stage: &mut Stage, host: Host) {
    stage.bring_back(host);
    stage.await_isr(&[1, 2, 3]);
    let others: Vec<_> = (1..=3).filter(|&other| other != host).collect();
    others.iter().for_each(|&other| stage.stop_cleanly(other));
    assert_eq!(stage.await_leader(), host);
    others.iter().for_each(|&other| stage.bring_back(other));
    stage.await_isr(&[1, 2, 3]);
}

pub fn delete_a_key_while_a_replica_is_away(stage: &mut Stage) {
    put(stage, 2, false);
    (0..30).for_each(|_| put(stage, 0, false));
    stage.stop_cleanly(3);
    put(stage, 2, true);
    compact(stage);
    let_lead(stage, 3);
}

#[test]
fn a_replica_that_was_away_does_not_bring_a_deleted_key_back() {
    let mut stage = Stage::new(&COMPACTED);
    delete_a_key_while_a_replica_is_away(&mut stage);
    compact(&mut stage);
    let id = stage.id;
    let history = stage.finish();
    for log in &history.partitions[&id].final_logs {
        // The last is the write that shows the cluster to be whole.
        assert!(
            log.records
                .iter()
                .rev()
                .skip(1)
                .all(|it| key_of(it.record) == 0)
        );
    }
}

#[test]
fn a_replica_that_was_away_learns_how_a_transaction_ended() {
    for outcome in [Abort, Commit] {
        let mut stage = transactions::stage();
        let mut fixture = stage.fixture(Newer, &COMPACTED);
        (0..4).for_each(|_| stage.write_to_both(&mut fixture.session));
        stage.stop_cleanly(fixture.leaders[1]);
        stage.steps(&mut fixture.session, &[End(outcome)]);
        compact(&mut stage);
        let_lead(&mut stage, fixture.leaders[1]);
        stage.read_from_every_offset();
        stage.finish();
    }
}

#[test]
fn a_key_keeps_its_value_on_every_replica_when_an_unclean_election_loses_a_later_one() {
    let mut stage = Stage::new(&[&COMPACTED[..], &[UNCLEAN]].concat());
    put(&mut stage, 2, false);
    stage.stop_cleanly(3);
    put(&mut stage, 2, false);
    compact(&mut stage);
    [2, 1].into_iter().for_each(|host| stage.stop_cleanly(host));
    stage.bring_back(3);
    assert_eq!(stage.await_leader(), 3);
    let id = stage.id;
    let history = stage.finish_losing(121);
    for log in &history.partitions[&id].final_logs {
        assert_eq!(log.records[0].offset, Offset(0), "broker {}", log.host);
    }
}

#[test]
fn a_compacted_replica_keeps_its_log_when_an_election_loses_only_the_active_segments_tail() {
    let mut stage = Stage::new(&[&COMPACTED[..], &[UNCLEAN]].concat());
    compact(&mut stage);
    stage.stop_cleanly(3);
    put(&mut stage, 2, false);
    [2, 1].into_iter().for_each(|host| stage.stop_cleanly(host));
    stage.bring_back(3);
    stage.bring_back(1);
    stage.await_isr(&[1, 3]);
    let mut aside = stage.files(1, stage.id);
    aside.retain(|name| name.ends_with(".committed.aside"));
    assert_eq!(aside.len(), 1, "{aside:?}");
    stage.finish_losing(1);
}

#[test]
fn a_transaction_ends_everywhere_when_a_partial_copy_of_a_compacted_log_is_elected() {
    let mut stage = transactions::stage_with_small_windows();
    let settings = [&COMPACTED[..], &[MIN_ISR_1, UNCLEAN]].concat();
    let mut fixture = stage.fixture(Newer, &settings);
    let (id, [leader, away], copy) = (stage.id, fixture.leaders, fixture.coordinator);
    stage.steps(&mut fixture.session, &[Prepare(0), Send]);
    (0..12).for_each(|_| put(&mut stage, 0, false));
    stage.stop_cleanly(away);
    (0..60).for_each(|key| put(&mut stage, key % 5, false));
    let marker = stage.end(leader);
    stage.steps(&mut fixture.session, &[End(Abort)]);
    // The headers of a producer's last five batches are kept anyway.
    (0..5).for_each(|_| stage.transact(&mut fixture.session, Commit));
    compact(&mut stage);

    // The copy gets as far as the gap where the aborted batch was, and not as far as its marker.
    stage.copy_slowly(copy, Offset(1));
    stage.kill(leader);
    stage.run_until(|world| world.leader(id) == Some(copy));
    assert!(stage.end(copy) <= marker);
    stage.bring_back(away);
    let violations = stage.world.finish().violations;
    assert!(violations.is_empty(), "{violations}");
}

#[test]
fn a_compacted_log_shows_a_transactions_start_while_its_marker_could_be_lost() {
    let mut stage = transactions::stage_with_small_windows();
    let mut fixture = stage.fixture(Newer, &COMPACTED);
    let (id, [leader, second], third) = (stage.id, fixture.leaders, fixture.coordinator);
    stage.steps(&mut fixture.session, &[Prepare(0), Send]);
    put(&mut stage, 2, true);
    let rolled = |stage: &Stage| {
        stage
            .files(leader, id)
            .iter()
            .filter(|it| it.ends_with(".log"))
            .count()
    };
    while rolled(&stage) < 2 {
        put(&mut stage, 0, false);
    }
    stage.run_for(SECOND);
    stage.steps(&mut fixture.session, &[End(Abort)]);
    // The tombstone's expiry brings a round after every replica has had its first.
    stage.run_for(3 * SECOND);
    assert!(stage.log(second, id).unwrap().cleaned_offset().0 > 0);

    // A replica that is built from the compacted log sees what a cut before the marker leaves.
    let marker = stage.end(leader) - 1;
    stage.copy_slowly(third, Offset(1));
    let copy = stage.log(third, id).unwrap();
    assert!(copy.end_offset().0 <= marker);
    assert_eq!(copy.open_transactions().count(), 1);
    stage.set_network_lag(third, Duration::ZERO);
    stage.finish();
}

#[test]
fn an_aborted_or_open_write_supersedes_no_committed_value() {
    let mut stage = transactions::stage();
    let mut session = stage.fixture(Newer, &COMPACTED).session;
    (1..5).for_each(|key| put(&mut stage, key, false));
    (0..6).for_each(|_| stage.transact(&mut session, Abort));
    (0..6).for_each(|_| stage.write_to_both(&mut session));
    compact(&mut stage);
    stage.finish();
}

#[test]
fn a_rebuilt_replica_knows_a_producer_whose_records_are_all_gone() {
    let mut stage = Stage::new(&COMPACTED);
    let mut producer = stage.new_identity(1).unwrap();
    let mut next =
        |stage: &mut Stage| (stage.world.history).new_batch(stage.id, 1, Some(&mut producer));
    let first = next(&mut stage);
    stage.write_batch(1, &first).unwrap();
    put(&mut stage, key_of(first.records.start), true);
    compact(&mut stage);
    stage.wipe(3);
    let_lead(&mut stage, 3);
    assert_eq!(stage.write_batch(3, &first), Ok(Offset(0)));
    let second = next(&mut stage);
    stage.write_batch(3, &second).unwrap();
    stage.world.add_consumer(stage.id);
    stage.finish();
}

/// The active segment is never compacted, so the log's tail is at least a marker.
#[test]
fn a_rebuilt_log_that_ends_in_a_gap_and_a_marker_serves_readers_and_its_producer() {
    transactions::for_both_protocols_with(&COMPACTED, |stage, mut fixture| {
        let (id, rebuilt) = (stage.id, fixture.coordinator);
        put(stage, 2, false);
        let mut abort_and_compact_all = |stage: &mut Stage| {
            stage.transact(&mut fixture.session, Abort);
            stage.run_for(2 * SECOND);
            let log = stage.log(fixture.leaders[0], id).unwrap();
            log.cleaned_offset().0 + 1 == log.end_offset().0
        };
        assert!((0..60).any(|round| abort_and_compact_all(stage) && round > 5));
        stage.wipe(rebuilt);
        let_lead(stage, rebuilt);
        stage.read_from_every_offset();
        stage.transact(&mut fixture.session, Commit);
    });
}

#[test]
fn power_cuts_during_rounds_change_no_value() {
    let mut stage = Stage::new(&[&COMPACTED[..], &[SYNC]].concat());
    stage.add_load(Acks::All, true);
    let id = stage.id;
    for step in 0..12 {
        let host = step as usize % 3 + 1;
        stage.set_disk_lag(host, 2 * MILLISECOND);
        let is_rewriting = |name: &String| name.ends_with(".rewrite");
        stage.run_until(|world| world.files(host, id).iter().any(is_rewriting));
        stage.run_for(step * MILLISECOND);
        stage.cut_power(host);
        stage.set_disk_lag(host, Duration::ZERO);
        stage.bring_back(host);
        stage.await_isr(&[1, 2, 3]);
    }
    stage.finish();
}
