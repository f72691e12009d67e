//! Known ways to tear a transaction, to leave it hanging, or to show its aborted records.

use acklog_engine::batch::Outcome::{self, Abort, Commit};
use acklog_sim::Protocol::{self, Newer, Older};
use acklog_sim::Step::{self, *};
use acklog_sim::{Session, TRANSACTIONS_TOPIC};

use crate::stage::*;

const PROTOCOLS: [Protocol; 2] = [Older, Newer];

/// A producer, and a topic of two partitions. Their leaders and its coordinator are three brokers.
pub struct TransactionFixture {
    pub session: Session,
    pub partitions: [PartitionId; 2],
    pub leaders: [Host; 2],
    pub coordinator: Host,
}

pub fn setup() -> Setup {
    Setup {
        lag_time_max: 500 * MILLISECOND,
        segment_bytes: 512,
        ..Setup::default()
    }
}

pub fn stage() -> Stage {
    Stage::on(setup(), &[])
}

/// Leaders push one batch at a time.
pub fn stage_with_small_windows() -> Stage {
    let mut setup = setup();
    (setup.windows.push_bytes, setup.windows.stream_bytes) = (1, 1);
    Stage::on(setup, &[])
}

impl Stage {
    /// Afterwards the stage's partition is the first of the two.
    pub fn fixture(&mut self, protocol: Protocol, settings: &[Setting]) -> TransactionFixture {
        let mut session = Session::new("p", protocol);
        (session.timeout, session.patience) = (20_000_000, 10_000_000);
        self.step(&mut session, Init).unwrap();
        let coordinator = self.coordinator(TRANSACTIONS_TOPIC);
        let [a, b] = [coordinator % 3 + 1, (coordinator + 1) % 3 + 1];
        let placement = [vec![a, b, coordinator], vec![b, a, coordinator]];
        self.create_topic(1, "x", &placement, settings);
        self.run_for(100 * MILLISECOND);
        let partitions = [0, 1].map(|index| self.partition_named("x", index).unwrap());
        self.id = partitions[0];
        TransactionFixture {
            session,
            partitions,
            leaders: [a, b],
            coordinator,
        }
    }

    /// The leader of the one partition of an internal topic that has records.
    pub fn coordinator(&self, topic: &str) -> Host {
        let ids = (0..2).filter_map(|index| self.partition_named(topic, index));
        let mut led = ids.filter_map(|id| Some((self.world.leader(id)?, id)));
        let is_used = |&(host, id): &_| self.log(host, id).unwrap().end_offset().0 > 0;
        led.find(is_used).unwrap().0
    }

    #[track_caller]
    pub fn step(&mut self, session: &mut Session, step: Step) -> Result<(), ResponseError> {
        let done = self.world.begin_step(self.id, session.clone(), step);
        self.run_until(|_| done.get().is_some());
        let (after, outcome) = done.get().unwrap().clone();
        *session = after;
        outcome
    }

    #[track_caller]
    pub fn steps(&mut self, session: &mut Session, steps: &[Step]) {
        for &step in steps {
            assert_eq!(self.step(session, step), Ok(()), "{step:?}");
        }
    }

    #[track_caller]
    pub fn write_to_both(&mut self, session: &mut Session) {
        self.steps(
            session,
            &[Add(0), Prepare(0), Send, Add(1), Prepare(1), Send],
        );
    }

    #[track_caller]
    pub fn transact(&mut self, session: &mut Session, outcome: Outcome) {
        self.write_to_both(session);
        self.steps(session, &[End(outcome)]);
    }

    /// Elects the second leader, which stopped before the first partition got its commit marker.
    /// Demands that the marker is written again.
    pub fn lose_the_marker(&mut self, fixture: &TransactionFixture) {
        let (id, [leader, behind]) = (self.id, fixture.leaders);
        self.stop_cleanly(fixture.coordinator);
        self.stop_cleanly(leader);
        self.bring_back(behind);
        assert_eq!(self.await_leader(), behind);
        assert!(self.is_open(id));
        self.bring_back(leader);
        self.bring_back(fixture.coordinator);
        self.run_until(|world| !is_open(world, id));
        let log = self.log(behind, id).unwrap();
        assert_eq!(log.aborted_in(Offset(0)..log.end_offset()).count(), 0);
    }

    /// Whether the partition's leader has an open transaction.
    fn is_open(&self, id: PartitionId) -> bool {
        is_open(self, id)
    }

    pub fn read_from_every_offset(&mut self) {
        let leader = self.await_leader();
        self.run_for(100 * MILLISECOND);
        for host in self.isr() {
            for from in (0..self.high_watermark(leader)).map(Offset) {
                let next = self.world.read_committed(host, self.id, from);
                assert!(
                    next.is_ok_and(|next| next > from),
                    "{next:?} from {from} on {host}"
                );
            }
        }
    }
}

pub fn is_open(world: &World, id: PartitionId) -> bool {
    let log = world.leader(id).and_then(|host| world.log(host, id));
    log.is_none_or(|log| log.open_transactions().next().is_some())
}

pub fn for_both_protocols(scenario: impl Fn(&mut Stage, TransactionFixture)) {
    for_both_protocols_with(&[], scenario);
}

pub fn for_both_protocols_with(
    settings: &[Setting],
    scenario: impl Fn(&mut Stage, TransactionFixture),
) {
    for protocol in PROTOCOLS {
        let mut stage = stage();
        let fixture = stage.fixture(protocol, settings);
        scenario(&mut stage, fixture);
        stage.finish();
    }
}

pub fn write_after_the_abort(
    stage: &mut Stage,
    mut fixture: TransactionFixture,
) -> Result<(), ResponseError> {
    stage.steps(&mut fixture.session, &[Add(0), Prepare(0)]);
    let mut late = fixture.session.clone();
    stage.steps(&mut fixture.session, &[End(Abort)]);
    stage.run_for(100 * MILLISECOND);
    stage.step(&mut late, Send)
}

#[test]
fn a_write_that_arrives_after_its_abort_is_refused() {
    for_both_protocols(|stage, fixture| {
        let refusal = match fixture.session.protocol {
            Older => TransactionAbortable,
            Newer => InvalidProducerEpoch,
        };
        assert_eq!(write_after_the_abort(stage, fixture), Err(refusal));
    });
}

#[test]
fn a_marker_that_races_a_verification_leaves_nothing_open() {
    for_both_protocols(|stage, mut fixture| {
        let mut outcomes = Vec::new();
        for lead in (0..40).map(|step| Duration::from_micros(step * step)) {
            stage.steps(&mut fixture.session, &[Init, Add(0), Prepare(0)]);
            let abort = (stage.world).begin_step(stage.id, fixture.session.clone(), End(Abort));
            stage.run_for(lead);
            outcomes.push(stage.step(&mut fixture.session, Send).is_ok());
            stage.run_until(|_| abort.get().is_some());
            stage.run_for(100 * MILLISECOND);
            assert!(!stage.is_open(stage.id), "{lead:?}");
        }
        assert!(outcomes.contains(&true) && outcomes.contains(&false));
    });
}

#[test]
fn the_newer_protocol_keeps_a_late_write_and_a_late_end_out_of_the_next_transaction() {
    let mut stage = stage();
    let mut session = stage.fixture(Newer, &[]).session;
    stage.steps(&mut session, &[Prepare(0), Send, Prepare(0)]);
    let mut late = session.clone();
    stage.steps(&mut session, &[End(Abort), Prepare(0), Send]);
    assert_eq!(stage.step(&mut late, Send), Err(InvalidProducerEpoch));
    assert_eq!(stage.step(&mut late, End(Abort)), Err(ProducerFenced));
    assert!(stage.is_open(stage.id));
    stage.steps(&mut session, &[End(Commit)]);
    stage.finish();
}

#[test]
fn a_commit_whose_reply_was_lost_succeeds_again_at_the_next_coordinator() {
    for_both_protocols(|stage, mut fixture| {
        stage.write_to_both(&mut fixture.session);
        let mut retry = fixture.session.clone();
        stage.steps(&mut fixture.session, &[End(Commit)]);
        stage.kill(fixture.coordinator);
        stage.steps(&mut retry, &[End(Commit)]);
        assert_eq!(retry.producer, fixture.session.producer);
    });
}

/// Afterwards the first partition has its marker, and the second has not.
fn commit_in_part(stage: &mut Stage, fixture: &mut TransactionFixture) {
    stage.write_to_both(&mut fixture.session);
    stage.separate(fixture.coordinator, [fixture.leaders[1]]);
    stage.steps(&mut fixture.session, &[End(Commit)]);
    stage.run_until(|world| !is_open(world, fixture.partitions[0]));
    assert!(stage.is_open(fixture.partitions[1]));
}

pub fn kill_the_coordinator_between_markers(stage: &mut Stage, mut fixture: TransactionFixture) {
    commit_in_part(stage, &mut fixture);
    stage.kill(fixture.coordinator);
    stage.mend_network();
    stage.run_until(|world| !is_open(world, fixture.partitions[1]));
}

#[test]
fn the_next_coordinator_writes_the_markers_that_are_missing() {
    for_both_protocols(kill_the_coordinator_between_markers);
}

#[test]
fn the_marker_of_a_paused_coordinator_leaves_the_next_transaction_open() {
    for_both_protocols(|stage, mut fixture| {
        commit_in_part(stage, &mut fixture);
        stage.set_paused(fixture.coordinator, true);
        stage.run_until(|world| !is_open(world, fixture.partitions[1]));
        stage.write_to_both(&mut fixture.session);
        stage.mend_network();
        stage.set_paused(fixture.coordinator, false);
        stage.run_for(3 * SECOND);
        assert!(fixture.partitions.iter().all(|&id| stage.is_open(id)));
        stage.steps(&mut fixture.session, &[End(Abort)]);
    });
}

#[test]
fn a_commit_that_timed_out_has_one_result_although_its_producer_then_aborts() {
    for_both_protocols(|stage, mut fixture| {
        stage.write_to_both(&mut fixture.session);
        stage.separate(fixture.coordinator, fixture.leaders);
        let mut impatient = fixture.session.clone();
        impatient.patience = 0;
        let error = stage.step(&mut impatient, End(Commit)).unwrap_err();
        assert!(error.is_retriable(), "{error:?}");
        stage.mend_network();
        assert_eq!(
            stage.step(&mut fixture.session, End(Abort)),
            Err(InvalidTxnState)
        );
    });
}

#[test]
fn a_second_instance_aborts_the_first_ones_transaction_and_fences_it() {
    for_both_protocols(|stage, mut fixture| {
        stage.write_to_both(&mut fixture.session);
        stage.steps(&mut fixture.session.clone(), &[Init]);
        stage.steps(&mut fixture.session, &[Prepare(0)]);
        for step in [Send, Advance, End(Commit)] {
            let error = stage.step(&mut fixture.session, step).unwrap_err();
            assert!(!error.is_retriable(), "{step:?}: {error:?}");
        }
        stage.read_from_every_offset();
    });
}

#[test]
fn activity_does_not_extend_a_timeout_and_a_commit_may_race_it() {
    for_both_protocols(|stage, mut fixture| {
        fixture.session.timeout = 1_000_000;
        let mut outcomes = Vec::new();
        for commit_after in (990..1_010).map(Duration::from_millis) {
            stage.steps(&mut fixture.session, &[Init]);
            let began = stage.elapsed();
            for _ in 0..3 {
                stage.write_to_both(&mut fixture.session);
                stage.run_for(200 * MILLISECOND);
            }
            let rest = (began + commit_after).saturating_sub(stage.elapsed());
            stage.run_for(rest);
            outcomes.push(stage.step(&mut fixture.session, End(Commit)).is_ok());
        }
        assert_eq!((outcomes[0], outcomes[19]), (true, false));
    });
}

#[test]
fn a_marker_that_dies_with_its_leader_shows_nothing_and_is_sent_again() {
    for_both_protocols(|stage, mut fixture| {
        stage.write_to_both(&mut fixture.session);
        let (leader, id) = (fixture.leaders[0], stage.id);
        stage.set_network_lag(leader, 100 * MILLISECOND);
        stage.begin_step(id, fixture.session, End(Commit));
        let end = stage.end(leader);
        stage.run_until(|world| world.log(leader, id).unwrap().end_offset().0 > end);
        stage.isolate(leader);
        stage.set_network_lag(leader, Duration::ZERO);
        assert_eq!(stage.log(leader, id).unwrap().last_stable_offset().0, 0);
        stage.cut_power(leader);
        stage.run_until(|world| world.leader(id) != Some(leader) && !is_open(world, id));
        stage.read_from_every_offset();
    });
}

#[test]
fn a_commit_marker_that_was_sent_twice_and_then_lost_is_written_again_as_a_commit() {
    for protocol in PROTOCOLS {
        let mut stage = stage();
        let mut fixture = stage.fixture(protocol, &[MIN_ISR_1, UNCLEAN]);
        let (id, leader) = (stage.id, fixture.leaders[0]);
        stage.steps(&mut fixture.session, &[Add(0), Prepare(0), Send]);
        stage.stop_cleanly(fixture.leaders[1]);
        let end = stage.end(leader);
        stage.begin_step(id, fixture.session.clone(), End(Commit));
        stage.run_until(|world| !is_open(world, id));
        stage.kill(fixture.coordinator);
        stage.bring_back(fixture.coordinator);
        stage.steps(&mut fixture.session, &[Init]);
        assert_eq!(stage.end(leader), end + 2);
        stage.lose_the_marker(&fixture);
        stage.finish();
    }
}

pub fn interleave_and_read(stage: &mut Stage, mut fixture: TransactionFixture) {
    let mut other = Session::new("q", Newer);
    stage.steps(&mut other, &[Init]);
    for outcome in [Abort, Commit, Abort, Abort, Commit] {
        stage.write_to_both(&mut other);
        stage.transact(&mut fixture.session, outcome);
        stage.commit(1);
        stage.write_to_both(&mut fixture.session);
        stage.transact(&mut other, [Commit, Abort][outcome as usize]);
    }
    stage.steps(&mut fixture.session, &[End(Commit)]);
    stage.read_from_every_offset();
}

#[test]
fn every_offset_gives_just_the_committed_records_on_every_replica() {
    for_both_protocols(|stage, fixture| {
        let mut hosts = [fixture.leaders[0], fixture.leaders[1], fixture.coordinator];
        interleave_and_read(stage, fixture);
        hosts.sort_unstable();
        for _ in hosts {
            let leader = stage.await_leader();
            stage.kill(leader);
            stage.run_for(SECOND);
            stage.read_from_every_offset();
            stage.bring_back(leader);
            stage.await_isr(&hosts);
        }
    });
}

#[test]
fn a_transaction_ends_without_a_topic_that_was_deleted() {
    let mut stage = stage();
    let mut session = stage.fixture(Older, &[]).session;
    stage.steps(&mut session, &[Add(0), Add(1)]);
    stage.delete_topic(1, "x");
    stage.run_until(|world| world.partition_named("x", 0).is_none());
    stage.id = stage.partition_named("t", 0).unwrap();
    stage.steps(
        &mut session,
        &[End(Commit), Add(0), Prepare(0), Send, End(Commit)],
    );
    stage.finish();
}

#[test]
fn a_marker_waits_for_the_minimum_isr_and_outlives_its_transactions_first_records() {
    for protocol in PROTOCOLS {
        let mut stage = stage();
        let mut fixture = stage.fixture(protocol, &[("min.insync.replicas", "3")]);
        (0..3).for_each(|_| stage.write_to_both(&mut fixture.session));
        let (id, leader) = (stage.id, fixture.leaders[0]);
        let start = stage.delete_records(id, 1).unwrap();
        stage.run_for(SECOND);
        assert_eq!(stage.log(leader, id).unwrap().last_stable_offset(), start);
        stage.kill_in_turn(&[fixture.leaders[1]]);
        stage.steps(&mut fixture.session, &[End(Commit)]);
        stage.run_for(3 * SECOND);
        assert!(stage.is_open(id));
        stage.finish();
    }
}

#[test]
fn a_batch_that_is_sent_again_to_the_next_leader_is_stored_once() {
    for_both_protocols(|stage, mut fixture| {
        stage.steps(&mut fixture.session, &[Add(0), Prepare(0), Send]);
        stage.kill(fixture.leaders[0]);
        stage.steps(&mut fixture.session, &[Send, Prepare(0), Send, End(Commit)]);
        assert_eq!(stage.history.tally["deduplicated retries"], 1);
    });
}

#[test]
fn a_second_batch_does_not_overtake_a_first_that_was_refused() {
    for protocol in PROTOCOLS {
        let mut stage = stage();
        let mut fixture = stage.fixture(protocol, &[("min.insync.replicas", "3")]);
        stage.steps(&mut fixture.session, &[Add(0), Prepare(0)]);
        let mut first = fixture.session.clone();
        first.patience = 0;
        stage.steps(&mut fixture.session, &[Prepare(0)]);
        stage.stop_cleanly(fixture.leaders[1]);
        // It may ask the stopped broker for the leader.
        assert!((0..20).any(|_| stage.step(&mut first, Send) == Err(NotEnoughReplicas)));
        stage.bring_back(fixture.leaders[1]);
        stage.await_isr(&[1, 2, 3]);
        let overtaking = stage.step(&mut fixture.session, Send);
        assert_eq!(overtaking, Err(OutOfOrderSequenceNumber));
        stage.steps(&mut first, &[Send]);
        stage.steps(&mut fixture.session, &[Send, End(Commit)]);
        stage.finish();
    }
}

#[test]
fn a_follower_forgets_a_deleted_transaction_that_its_new_leader_never_saw() {
    let mut stage = stage_with_small_windows();
    let mut fixture = stage.fixture(Newer, &[MIN_ISR_1, UNCLEAN]);
    let (id, [leader, away], copy) = (stage.id, fixture.leaders, fixture.coordinator);
    stage.steps(&mut fixture.session, &[Prepare(0), Send]);
    stage.commit(8);
    stage.stop_cleanly(away);
    stage.steps(&mut fixture.session, &[End(Commit), Init]);
    let start = stage.delete_records(id, 4).unwrap();
    stage.run_for(SECOND);
    stage.copy_slowly(copy, start);
    stage.kill(leader);
    stage.run_until(|world| world.leader(id) == Some(copy));
    stage.bring_back(away);
    let violations = stage.world.finish().violations;
    assert!(violations.is_empty(), "{violations}");
}
