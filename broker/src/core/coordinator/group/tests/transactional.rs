use acklog_engine::batch::{Marker, Outcome};
use acklog_engine::{LeaderEpoch, ProducerId, ProducerIdAndEpoch};
use acklog_replication::metadata::{FeatureLevel, Record};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::TxnOffsetCommitRequest;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};

use super::*;
use crate::core::coordinator::rpc::{Answer, CallResult};
use crate::core::internal_topics::TRANSACTIONS_TOPIC;

const PRODUCER: ProducerIdAndEpoch = ProducerIdAndEpoch {
    id: ProducerId(9),
    epoch: 0,
};
const UNSTABLE: i16 = 88;

fn rig(pairs: &[&str]) -> Rig {
    let mut rig = Rig::new(pairs);
    rig.log.cluster.create(TRANSACTIONS_TOPIC, 1);
    rig
}

fn in_transaction(offset: i64) -> TxnOffsetCommitRequest {
    let partition = TxnOffsetCommitRequestPartition::default().with_committed_offset(offset);
    let topic = TxnOffsetCommitRequestTopic::default().with_name(topic("t"));
    TxnOffsetCommitRequest::default()
        .with_group_id(text(GROUP).into())
        .with_producer_id(PRODUCER.id.0.into())
        .with_topics(vec![topic.with_partitions(vec![partition])])
}

impl Rig {
    fn commit_verified(&mut self, request: &TxnOffsetCommitRequest, verdict: CallResult) -> i16 {
        let sent = self.send(request, 3);
        self.answer(verdict);
        self.reply(&sent).unwrap().topics[0].partitions[0].error_code
    }

    fn mark(&mut self, outcome: Outcome) {
        let marker = Marker {
            producer: PRODUCER,
            coordinator_epoch: LeaderEpoch(0),
            outcome,
        };
        self.append(marker.to_batch(self.now.wall));
    }

    fn fetch_stable(&mut self) -> Result<i64, i16> {
        let asked = OffsetFetchRequestTopic::default()
            .with_name(topic("t"))
            .with_partition_indexes(vec![0]);
        let request = OffsetFetchRequest::default()
            .with_group_id(text(GROUP).into())
            .with_topics(Some(vec![asked]));
        let found = &self.ask(&request.with_require_stable(true), 7).topics[0].partitions[0];
        (found.error_code == 0)
            .then_some(found.committed_offset)
            .ok_or(found.error_code)
    }
}

#[test]
fn offsets_count_only_once_their_transaction_commits_even_under_a_new_coordinator() {
    for (outcome, expected) in [(Outcome::Commit, 2), (Outcome::Abort, 1)] {
        let mut rig = rig(&[]);
        rig.commit(&commit("t", 0, 1));
        assert_eq!(
            rig.commit_verified(&in_transaction(2), Ok(Answer::Verified)),
            0
        );
        rig.fail_over();
        assert_eq!(
            (rig.fetch_stable(), rig.fetch("t", 0, 7)),
            (Err(UNSTABLE), Ok(1))
        );
        rig.mark(outcome);
        assert_eq!(rig.fetch_stable(), Ok(expected));
        rig.fail_over();
        assert_eq!(rig.fetch_stable(), Ok(expected));
    }
}

#[test]
fn a_later_plain_commit_wins_over_a_transaction() {
    let mut rig = rig(&[]);
    rig.commit_verified(&in_transaction(2), Ok(Answer::Verified));
    rig.commit(&commit("t", 0, 3));
    rig.mark(Outcome::Commit);
    assert_eq!(rig.fetch_stable(), Ok(3));
}

#[test]
fn nothing_is_stored_unless_the_transaction_is_still_open() {
    let mut rig = rig(&[]);
    assert_eq!(
        rig.commit_verified(&in_transaction(2), Err(ResponseError::ProducerFenced)),
        47
    );
    assert_eq!(
        rig.commit_verified(&in_transaction(2), Err(ResponseError::TransactionAbortable)),
        48
    );
    let overtaken = rig.send(&in_transaction(2), 3);
    rig.mark(Outcome::Abort);
    rig.answer(Ok(Answer::Verified));
    assert_eq!(
        rig.reply(&overtaken).unwrap().topics[0].partitions[0].error_code,
        15
    );
    assert_eq!(rig.fetch_stable(), Ok(-1));
    assert_eq!(rig.commit(&commit("t", 0, 3)), 0);
}

#[test]
fn a_member_that_lost_its_partitions_while_it_was_verified_commits_nothing() {
    let mut rig = rig(&[]);
    let member = rig.form(&[consumer()]).remove(0);
    let request = in_transaction(2).with_member_id(member.member_id.clone());
    let sent = rig.send(&request.with_generation_id(member.generation_id), 3);
    rig.leave(&member);
    rig.answer(Ok(Answer::Verified));
    assert_eq!(
        rig.reply(&sent).unwrap().topics[0].partitions[0].error_code,
        25
    );
}

#[test]
fn an_open_transaction_outlives_the_retention_and_a_migration() {
    for (outcome, expected) in [(Outcome::Commit, 2), (Outcome::Abort, 1)] {
        let mut rig = rig(&["offsets.retention.minutes=1"]);
        rig.commit(&commit("t", 0, 1));
        rig.commit_verified(&in_transaction(2), Ok(Answer::Verified));
        // This leaves a record without a key, as if it had been in flight when the level rose.
        (rig.log.cluster).apply(Record::SetFeatureLevel(FeatureLevel::V1));
        rig.commit(&commit("u", 0, 1));
        (rig.log.cluster).apply(Record::SetFeatureLevel(FeatureLevel::V2));
        rig.notice_metadata();
        rig.wait(Duration::from_mins(11));
        assert!(rig.log.parsed().any(|batch| batch.requests_sync()));
        rig.mark(outcome);
        rig.fail_over();
        assert_eq!(rig.fetch_stable(), Ok(expected));
    }
}

#[test]
fn a_transactions_offsets_are_synced_where_any_topic_syncs() {
    for (pairs, is_synced) in [(&[][..], false), (&["log.flush.interval.messages=1"], true)] {
        let mut rig = rig(pairs);
        rig.commit_verified(&in_transaction(2), Ok(Answer::Verified));
        assert_eq!(
            rig.log.parsed().next_back().unwrap().requests_sync(),
            is_synced
        );
    }
}
