//! A transactional id whose epochs run out gets a new producer id, however the last one ends.
//! So does one whose latest epochs a power cut may have taken.

use acklog_engine::batch::Outcome::{Abort, Commit};
use acklog_sim::Protocol::{self, Newer, Older};
use acklog_sim::Step::*;
use acklog_sim::{Session, TRANSACTIONS_TOPIC};

use crate::stage::*;
use crate::transactions::{self, TransactionFixture, is_open};

const LAST_EPOCH: i16 = 32_766;

fn at_the_last_epoch(protocol: Protocol, settings: &[Setting]) -> (Stage, TransactionFixture) {
    let setup = Setup {
        first_transaction_epoch: LAST_EPOCH - 1,
        ..transactions::setup()
    };
    let mut stage = Stage::on(setup, &[]);
    let mut fixture = stage.fixture(protocol, settings);
    stage.steps(&mut fixture.session, &[Init]);
    assert_eq!(fixture.session.producer.epoch, LAST_EPOCH);
    (stage, fixture)
}

/// The new id works, and the old one is refused.
fn finish(mut stage: Stage, mut old: Session, mut new: Session) {
    assert_ne!(new.producer.id, old.producer.id);
    assert!((0..3).contains(&new.producer.epoch), "{:?}", new.producer);
    stage.transact(&mut new, Commit);
    stage.steps(&mut old, &[Prepare(0)]);
    let error = stage.step(&mut old, Send).unwrap_err();
    assert!(!error.is_retriable(), "{error:?}");
    stage.read_from_every_offset();
    stage.finish();
}

#[test]
fn by_an_init_whose_reply_is_lost() {
    for (protocol, has_written) in [(Older, false), (Older, true), (Newer, false), (Newer, true)] {
        let (mut stage, mut fixture) = at_the_last_epoch(protocol, &[]);
        if has_written {
            stage.write_to_both(&mut fixture.session);
        }
        let mut next = fixture.session.clone();
        stage.steps(&mut next.clone(), &[Init]);
        stage.kill(fixture.coordinator);
        stage.steps(&mut next, &[Init]);
        finish(stage, fixture.session, next);
    }
}

#[test]
fn by_a_commit_whose_reply_is_lost() {
    let (mut stage, mut fixture) = at_the_last_epoch(Newer, &[]);
    stage.write_to_both(&mut fixture.session);
    let (mut first, mut retry) = (fixture.session.clone(), fixture.session.clone());
    stage.steps(&mut first, &[End(Commit)]);
    stage.kill(fixture.coordinator);
    stage.steps(&mut retry, &[End(Commit)]);
    assert_eq!(retry.producer, first.producer);
    first.producer = fixture.session.producer;
    finish(stage, first, retry);
}

#[test]
fn by_a_timeout() {
    for protocol in [Older, Newer] {
        let (mut stage, mut fixture) = at_the_last_epoch(protocol, &[]);
        stage.write_to_both(&mut fixture.session);
        stage.run_for(Duration::from_micros(fixture.session.timeout) + SECOND);
        assert!(!fixture.partitions.iter().any(|&id| is_open(&stage, id)));
        stage.kill(fixture.coordinator);
        let mut next = fixture.session.clone();
        stage.steps(&mut next, &[Init]);
        finish(stage, fixture.session, next);
    }
}

#[test]
fn a_lost_marker_of_the_old_id_is_written_again_as_a_commit() {
    for protocol in [Older, Newer] {
        let (mut stage, mut fixture) = at_the_last_epoch(protocol, &[MIN_ISR_1, UNCLEAN]);
        stage.steps(&mut fixture.session, &[Add(0), Prepare(0), Send]);
        stage.stop_cleanly(fixture.leaders[1]);
        stage.steps(&mut fixture.session, &[End(Commit), Init]);
        stage.lose_the_marker(&fixture);
        stage.finish();
    }
}

/// Takes all that the brokers have not synced.
fn cut_all_power(stage: &mut Stage) {
    (1..=3).for_each(|host| stage.drop_unsynced(host));
    (1..=3).for_each(|host| stage.bring_back(host));
    stage.await_isr(&[1, 2, 3]);
}

#[test]
fn an_epoch_whose_record_a_power_cut_took_is_not_given_out_again() {
    for (protocol, step) in [(Older, Init), (Newer, Init), (Newer, End(Abort))] {
        let mut stage = transactions::stage();
        let mut first = stage.fixture(protocol, &[SYNC]).session;
        stage.transact(&mut first, Commit);
        stage.steps(&mut first, &[step]);
        cut_all_power(&mut stage);
        let mut second = first.clone();
        stage.steps(&mut second, &[Init]);
        assert_ne!(second.producer, first.producer, "{protocol:?} {step:?}");
        stage.transact(&mut second, Commit);
        stage.finish();
    }
}

#[test]
fn a_producer_whose_successor_was_forgotten_does_not_reach_its_epoch_under_a_later_coordinator() {
    let mut stage = transactions::stage();
    let mut first = stage.fixture(Newer, &[SYNC]).session;
    stage.transact(&mut first, Commit);
    let mut second = first.clone();
    stage.steps(&mut second, &[Init]);
    cut_all_power(&mut stage);
    stage.write_to_both(&mut first);
    let coordinator = stage.coordinator(TRANSACTIONS_TOPIC);
    stage.stop_cleanly(coordinator);
    stage.steps(&mut first, &[End(Commit)]);
    assert_ne!(first.producer, second.producer);
    stage.finish();
}
