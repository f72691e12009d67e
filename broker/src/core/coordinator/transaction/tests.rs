//! The transaction coordinator, on a rig. The test plays the partitions' leaders.

use std::time::Duration;

use acklog_engine::batch::{Marker, Outcome};
use acklog_engine::{LeaderEpoch, Offset, ProducerId, ProducerIdAndEpoch, Timestamp};
use acklog_replication::metadata::Record;
use acklog_replication::replica::LoopId;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::{
    AddPartitionsToTxnRequest, DescribeTransactionsRequest, EndTxnRequest, InitProducerIdRequest,
};

use super::state::{Command, Step, Transaction};
use super::{TransactionShard, from_call, record, route};
use crate::core::coordinator::rpc::{Answer, Call, CallId, CallResult, Responder, TopicPartition};
use crate::core::coordinator::runtime::rig;
use crate::core::handlers::tests::{Fixture, topic};
use crate::core::internal_topics::OFFSETS_TOPIC;
use crate::core::reply::text;

type Rig = rig::Rig<TransactionShard>;

const ID: ProducerId = ProducerId(9);
const TIMEOUT: Duration = Duration::from_secs(60);
const FENCED: i16 = 90;
const WRITTEN: CallResult = Ok(Answer::MarkerWritten(Some(Offset(5))));

fn at(epoch: i16) -> ProducerIdAndEpoch {
    ProducerIdAndEpoch { id: ID, epoch }
}

fn init() -> InitProducerIdRequest {
    let request = InitProducerIdRequest::default().with_transactional_id(Some(text("x").into()));
    request.with_transaction_timeout_ms(TIMEOUT.as_millis() as i32)
}

fn add(epoch: i16, name: &str, partitions: &[i32]) -> AddPartitionsToTxnRequest {
    let topic = AddPartitionsToTxnTopic::default().with_name(topic(name));
    AddPartitionsToTxnRequest::default()
        .with_v3_and_below_transactional_id(text("x").into())
        .with_v3_and_below_producer_id(ID.0.into())
        .with_v3_and_below_producer_epoch(epoch)
        .with_v3_and_below_topics(vec![topic.with_partitions(partitions.into())])
}

fn end(epoch: i16, commits: bool) -> EndTxnRequest {
    let request = EndTxnRequest::default().with_transactional_id(text("x").into());
    request
        .with_producer_id(ID.0.into())
        .with_producer_epoch(epoch)
        .with_committed(commits)
}

impl Rig {
    /// The id `x` is at epoch 0, and has both partitions of `t` in its transaction.
    fn ongoing() -> Self {
        Self::ongoing_at(0)
    }

    fn ongoing_at(epoch: i16) -> Self {
        let mut cluster = Fixture::new(&[]);
        cluster.create("t", 2);
        let mut settings = cluster.settings.transactions.clone();
        settings.first_epoch = epoch;
        let mut rig = Self::start(cluster, settings, |request, settings, _, router| {
            route(request, settings, router)
        });
        let sent = rig.send(&init(), 4);
        rig.answer(Ok(Answer::ProducerId(ID)));
        assert_eq!(rig.reply(&sent).unwrap().producer_epoch, epoch);
        assert_eq!(rig.add(&add(epoch, "t", &[0, 1])), 0);
        rig
    }

    fn add(&mut self, request: &AddPartitionsToTxnRequest) -> i16 {
        self.ask(request, 3).results_by_topic_v3_and_below[0].results_by_partition[0]
            .partition_error_code
    }

    fn state(&mut self) -> String {
        let request =
            DescribeTransactionsRequest::default().with_transactional_ids(vec![text("x").into()]);
        self.ask(&request, 0).transaction_states[0]
            .transaction_state
            .to_string()
    }

    /// Answers every call, and returns the markers that they asked for.
    fn write_markers(&mut self) -> Vec<Marker> {
        let markers = (0..self.calls.len()).map(|_| match self.answer(WRITTEN).1 {
            Call::WriteMarker { marker, .. } => marker,
            other => panic!("{other:?}"),
        });
        markers.collect()
    }

    fn call(&mut self, call: Call) -> Option<CallResult> {
        self.submit((
            0,
            from_call(call, Responder::Local(LoopId::FIRST, CallId(0))).unwrap(),
        ));
        self.answers.pop_front()
    }

    fn resolve(&mut self, producer: ProducerIdAndEpoch, first: i64) -> Option<CallResult> {
        self.call(Call::Resolve {
            producer,
            partition: TopicPartition::new("t", 0),
            first: Offset(first),
        })
    }
}

fn markers(epoch: i16, coordinator_epoch: i32, outcome: Outcome) -> [Marker; 2] {
    [Marker {
        producer: at(epoch),
        coordinator_epoch: LeaderEpoch(coordinator_epoch),
        outcome,
    }; 2]
}

#[test]
fn nobody_hears_of_a_decision_before_it_has_committed_and_then_it_stands() {
    let mut rig = Rig::ongoing();
    rig.followers_keep_up = false;
    let commit = rig.send(&end(0, true), 4);
    rig.wait(TIMEOUT * 2);
    assert_eq!(rig.reply(&commit).unwrap().error_code, 15);
    assert!(rig.calls.is_empty());
    // Neither the timeout nor the producer may now abort, nor be told that the abort failed.
    let abort = rig.send(&end(0, false), 4);
    assert!(rig.reply(&abort).is_none());
    rig.replicate_one();
    assert_eq!(rig.reply(&abort).unwrap().error_code, 48);
    assert_eq!(rig.write_markers(), markers(0, 0, Outcome::Commit));
}

#[test]
fn a_new_coordinator_sends_the_markers_again_and_answers_the_retry() {
    for (version, epoch) in [(4, 0), (5, 1)] {
        let mut rig = Rig::ongoing();
        rig.ask(&end(0, true), version);
        rig.answer(WRITTEN);
        rig.calls.clear();
        rig.fail_over();
        assert_eq!(rig.ask(&end(0, true), version).error_code, 0);
        assert_eq!(rig.write_markers(), markers(epoch, 1, Outcome::Commit));
        rig.fail_over();
        assert_eq!(rig.ask(&end(0, true), version).error_code, 0);
        assert_eq!(
            (rig.state().as_str(), rig.calls.len()),
            ("CompleteCommit", 0)
        );
    }
}

#[test]
fn a_marker_is_sent_until_it_is_written_or_its_topic_is_gone() {
    let mut rig = Rig::ongoing();
    rig.ask(&end(0, true), 4);
    rig.answer(WRITTEN);
    for _ in 0..20 {
        assert_eq!(rig.answer(Err(ResponseError::NotEnoughReplicas)).0.index, 1);
        rig.wait(Duration::from_millis(200));
    }
    assert_eq!(rig.state(), "PrepareCommit");
    let id = rig.log.cluster.image.topic_named("t").unwrap().id;
    rig.log.cluster.apply(Record::DeleteTopic(id));
    rig.answer(Err(ResponseError::UnknownTopicOrPartition));
    rig.wait(Duration::from_millis(200));
    assert_eq!(rig.state(), "CompleteCommit");
}

#[test]
fn the_next_transaction_waits_a_while_for_the_markers() {
    let mut rig = Rig::ongoing();
    rig.ask(&end(0, true), 4);
    let early = rig.send(&add(0, "t", &[0]), 3);
    rig.wait(Duration::from_secs(1));
    let late = rig.send(&add(0, "t", &[0]), 3);
    rig.write_markers();
    let codes = [early, late].map(|sent| {
        rig.reply(&sent).unwrap().results_by_topic_v3_and_below[0].results_by_partition[0]
            .partition_error_code
    });
    assert_eq!((codes, rig.state().as_str()), ([51, 0], "Ongoing"));
}

#[test]
fn a_second_instance_aborts_the_first_ones_transaction_and_fences_it() {
    let mut rig = Rig::ongoing();
    let second = rig.send(&init(), 4);
    assert!(rig.reply(&second).is_none());
    assert_eq!(rig.write_markers(), markers(1, 0, Outcome::Abort));
    assert_eq!(rig.reply(&second).unwrap().producer_epoch, 2);
    assert_eq!(rig.add(&add(0, "t", &[0])), FENCED);
    assert_eq!(rig.ask(&end(0, true), 5).error_code, FENCED);
    let recovery = init().with_producer_id(ID.0.into()).with_producer_epoch(0);
    assert_eq!(rig.ask(&recovery, 4).error_code, FENCED);
}

#[test]
fn a_transaction_times_out_from_its_start_under_any_coordinator() {
    let mut rig = Rig::ongoing();
    rig.wait(TIMEOUT / 2);
    rig.fail_over();
    rig.add(&add(0, "t", &[0]));
    rig.wait(TIMEOUT * 2 / 5);
    assert_eq!(rig.state(), "Ongoing");
    rig.wait(TIMEOUT / 5);
    assert_eq!(rig.write_markers(), markers(1, 1, Outcome::Abort));
    assert_eq!(rig.ask(&end(0, true), 4).error_code, FENCED);
    rig.fail_over();
    let recovery = init().with_producer_id(ID.0.into()).with_producer_epoch(0);
    assert_eq!(rig.ask(&recovery, 4).producer_epoch, 1);
}

#[test]
fn a_late_end_leaves_the_next_transaction_alone() {
    let mut rig = Rig::ongoing();
    assert_eq!(rig.ask(&end(0, false), 5).producer_epoch, 1);
    rig.write_markers();
    let verify = |producer, add| Call::Verify {
        transactional_id: "x".into(),
        producer,
        partition: TopicPartition::new("t", 0),
        add,
    };
    assert_eq!(
        rig.call(verify(at(0), true)),
        Some(Err(ResponseError::ProducerFenced))
    );
    assert_eq!(
        rig.call(verify(at(1), false)),
        Some(Err(ResponseError::TransactionAbortable))
    );
    assert_eq!(rig.call(verify(at(1), true)), Some(Ok(Answer::Verified)));
    assert_eq!(rig.ask(&end(0, false), 5).error_code, FENCED);
    assert_eq!(rig.state(), "Ongoing");
}

#[test]
fn an_idle_id_expires_for_good() {
    let mut rig = Rig::ongoing();
    rig.ask(&end(0, true), 4);
    rig.write_markers();
    rig.wait(Duration::from_hours(7 * 24 - 1));
    assert_eq!(rig.state(), "CompleteCommit");
    rig.wait(Duration::from_hours(2));
    rig.fail_over();
    assert_eq!(rig.add(&add(0, "t", &[0])), 49);
}

#[test]
fn a_partition_that_lost_its_marker_learns_the_outcome_from_the_true_coordinator() {
    let mut rig = Rig::ongoing();
    assert_eq!(rig.resolve(at(0), 5), Some(Ok(Answer::InProgress)));
    rig.ask(&end(0, true), 5);
    rig.write_markers();
    rig.fail_over();
    rig.add(&add(1, "t", &[0]));
    assert_eq!(
        rig.resolve(at(0), 5),
        Some(Ok(Answer::Ended(Outcome::Commit)))
    );
    assert_eq!(
        rig.resolve(at(0), 3),
        Some(Ok(Answer::Ended(Outcome::Abort)))
    );
    let stranger = ProducerIdAndEpoch {
        id: ProducerId(1),
        epoch: 0,
    };
    assert_eq!(rig.resolve(stranger, 5), Some(Ok(Answer::UnknownProducer)));
    rig.followers_keep_up = false;
    assert_eq!(rig.resolve(stranger, 5), None);
}

#[test]
fn a_topic_that_syncs_has_its_transactions_state_and_markers_synced() {
    let mut rig = Rig::ongoing();
    assert!(!rig.log.parsed().any(|batch| batch.requests_sync()));
    rig.log
        .cluster
        .create_with("safe", 1, [("flush.messages".into(), "1".into())].into());
    let before = rig.log.batches.len();
    rig.add(&add(0, "safe", &[0]));
    rig.ask(&end(0, true), 4);
    assert_eq!(
        Vec::from_iter(rig.log.parsed().skip(before).map(|it| it.requests_sync())),
        [true; 2]
    );
    let is_synced = |call: &Call| matches!(call, Call::WriteMarker { sync: true, .. });
    assert_eq!(
        Vec::from_iter(rig.calls.iter().map(|(.., call)| is_synced(call))),
        [true; 3]
    );
}

#[test]
fn offsets_that_come_before_any_topic_are_added_with_a_sync_where_any_topic_syncs() {
    let mut rig = Rig::ongoing();
    rig.log.cluster.create(OFFSETS_TOPIC, 1);
    let is_synced = |rig: &mut Rig| {
        rig.ask(&end(0, true), 4);
        rig.write_markers();
        let added = rig.call(Call::Verify {
            transactional_id: "x".into(),
            producer: at(0),
            partition: TopicPartition::new(OFFSETS_TOPIC, 0),
            add: true,
        });
        assert_eq!(added, Some(Ok(Answer::Verified)));
        rig.log.parsed().next_back().unwrap().requests_sync()
    };
    assert!(!is_synced(&mut rig));
    (rig.log.cluster).create_with("safe", 1, [("flush.messages".into(), "1".into())].into());
    rig.notice_metadata();
    assert!(is_synced(&mut rig));
}

/// Each step is stored and read back, as if the coordinator had moved.
#[test]
fn the_last_epoch_leads_to_a_new_producer_id_however_it_ends() {
    let (last, next) = (
        at(i16::MAX - 1),
        ProducerIdAndEpoch {
            id: ProducerId(10),
            epoch: 0,
        },
    );
    let now = Timestamp(1);
    let recover = Command::Init {
        timeout_ms: 1,
        expected: Some(last),
    };
    let commit = Command::End {
        producer: last,
        outcome: Outcome::Commit,
        raises_epoch: true,
    };
    let reload = |transaction: &Transaction| {
        let stored = record::encode("x", Some(transaction));
        let (_, read) =
            record::decode(stored.key.as_deref().unwrap(), stored.value.as_deref()).unwrap();
        assert_eq!(read.as_ref(), Some(transaction));
        read.unwrap()
    };
    for (is_open, command, retry) in [
        (false, &recover, &recover),
        (true, &recover, &recover),
        (true, &commit, &commit),
        (true, &Command::TimeOut, &recover),
    ] {
        let mut transaction = Transaction::new(last, 1, now);
        if is_open {
            let add = Command::Add(last, vec![TopicPartition::new("t", 0)]);
            transaction.apply(&add, None, Timestamp(0)).unwrap();
        }
        assert_eq!(
            transaction.apply(command, None, now),
            Ok(Step::NeedsProducerId)
        );
        transaction.apply(command, Some(next.id), now).unwrap();
        transaction = reload(&transaction);
        if let super::state::State::Prepare(outcome) = transaction.state {
            assert_eq!(transaction.producer, at(i16::MAX));
            transaction.complete(outcome, vec![(TopicPartition::new("t", 0), Offset(5))], now);
            transaction = reload(&transaction);
        }
        transaction.apply(retry, None, now).unwrap();
        assert_eq!(transaction.next_producer(), next);
        assert_eq!(transaction.previous_id, Some(ID));
    }
}

#[test]
fn a_timeout_at_the_last_epoch_asks_for_one_producer_id_at_a_time() {
    let mut rig = Rig::ongoing_at(i16::MAX - 1);
    rig.wait(TIMEOUT);
    (0..10).for_each(|_| rig.wait(Duration::from_secs(1)));
    assert_eq!(rig.calls.len(), 1);

    rig.answer(Err(ResponseError::CoordinatorLoadInProgress));
    rig.wait(Duration::from_millis(10));
    assert!(rig.calls.is_empty());
    rig.wait(Duration::from_secs(1));
    rig.answer(Ok(Answer::ProducerId(ProducerId(10))));
    assert_eq!(rig.write_markers(), markers(i16::MAX, 0, Outcome::Abort));
}
