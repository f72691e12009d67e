//! A group's offsets in a transaction.

use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::*;

use super::producer::Producer;
use crate::cases::{Cases, groups};
use crate::probe::Probe;
use crate::requests::*;

pub(super) fn add(cases: &mut Cases) {
    cases.add_versions(
        "txn-add-offsets",
        ApiKey::AddOffsetsToTxn,
        0..=4,
        |probe, version| {
            let producer = Producer::start(probe);
            probe.ask(&add_offsets(probe, &producer), version);
            probe.ask(&add_offsets(probe, &producer.at_epoch(1)), version);
            probe.ask(&producer.describe(), 0);
        },
    );
    cases.add_versions(
        "txn-offset-commit",
        ApiKey::TxnOffsetCommit,
        0..=5,
        |probe, version| {
            let producer = Producer::start(probe);
            let mut request = commit(probe, &producer, 7);
            probe.ask(&request, version);
            probe.prepare(&add_offsets(probe, &producer), 3);
            let missing = TxnOffsetCommitRequestPartition::default().with_partition_index(9);
            request.topics[0].partitions.push(missing);
            probe.ask(&request, version);
            probe.ask(&request.with_producer_epoch(1), version);
            read(probe, true);
            read(probe, false);
            producer.finish(probe, true);
            read(probe, true);
        },
    );
    cases.add("txn-offset-commit-aborted", |probe| {
        let producer = Producer::start(probe);
        for (offset, commits) in [(7, true), (8, false)] {
            probe.prepare(&add_offsets(probe, &producer), 3);
            let request = commit(probe, &producer, offset);
            probe.prepare(&request, 3);
            producer.finish(probe, commits);
        }
        read(probe, true);
    });
    cases.add("txn-offset-commit-of-a-member", |probe| {
        let producer = Producer::start(probe);
        probe.prepare(&add_offsets(probe, &producer), 3);
        let request = commit(probe, &producer, 7);
        probe.ask(
            &request
                .clone()
                .with_member_id(text("x"))
                .with_generation_id(1),
            3,
        );
        let member = groups::form(probe);
        for (member, generation) in [
            (member.clone(), 1),
            (member, 2),
            (text("x"), 1),
            (text(""), -1),
        ] {
            probe.ask(
                &request
                    .clone()
                    .with_member_id(member)
                    .with_generation_id(generation),
                3,
            );
        }
    });
}

fn add_offsets(probe: &Probe, producer: &Producer) -> AddOffsetsToTxnRequest {
    AddOffsetsToTxnRequest::default()
        .with_transactional_id(producer.name.clone())
        .with_producer_id(producer.id)
        .with_producer_epoch(producer.epoch)
        .with_group_id(probe.group())
}

fn commit(probe: &mut Probe, producer: &Producer, offset: i64) -> TxnOffsetCommitRequest {
    let partition = TxnOffsetCommitRequestPartition::default().with_committed_offset(offset);
    let topic = TxnOffsetCommitRequestTopic::default().with_name(probe.topic());
    TxnOffsetCommitRequest::default()
        .with_transactional_id(producer.name.clone())
        .with_producer_id(producer.id)
        .with_producer_epoch(producer.epoch)
        .with_group_id(probe.group())
        .with_topics(vec![topic.with_partitions(vec![partition])])
}

fn read(probe: &mut Probe, require_stable: bool) {
    let topic = OffsetFetchRequestTopic::default()
        .with_name(probe.topic())
        .with_partition_indexes(vec![0, 1]);
    let request = OffsetFetchRequest::default()
        .with_group_id(probe.group())
        .with_topics(Some(vec![topic]));
    probe.ask(&request.with_require_stable(require_stable), 7);
}
