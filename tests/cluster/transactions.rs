//! Transactions whose nodes lose power, or a marker.

use std::fs;
use std::process::Command;

use acklog_engine::ProducerId;
use acklog_engine::batch::{self, Producer};
use acklog_loadgen::cluster::Controllers;
use acklog_protocol::client::Client;
use acklog_protocol::guard::Api;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::*;

use crate::support::*;

/// Its transactional id, and also its group.
const NAME: &str = "transfers";

/// A producer on the newer protocol.
struct TransferClient {
    id: i64,
    epoch: i16,
}

/// Tries every running broker in turn until one answers without an error.
fn ask<R: Api>(
    rig: &Rig,
    request: &R,
    version: i16,
    error: impl Fn(&R::Response) -> i16,
) -> R::Response {
    let mut answer = None;
    wait_for(&format!("{:?} to succeed", R::api_key()), || {
        let brokers = rig.cluster.brokers().filter(|node| node.is_running());
        let clients = brokers.filter_map(|node| Client::connect(&node.address().to_string()).ok());
        let mut replies =
            clients.filter_map(|mut client| client.call_version(request, version).ok());
        answer = replies.find(|reply| error(reply) == 0);
        answer.is_some()
    });
    answer.unwrap()
}

impl TransferClient {
    fn start(rig: &Rig) -> Self {
        let find = FindCoordinatorRequest::default()
            .with_key(NAME.into())
            .with_key_type(1);
        ask(rig, &find, 3, |reply| reply.error_code);
        let init = InitProducerIdRequest::default()
            .with_transactional_id(Some(TransactionalId(NAME.into())));
        let reply = ask(
            rig,
            &init.with_transaction_timeout_ms(600_000),
            5,
            |reply| reply.error_code,
        );
        Self {
            id: reply.producer_id.0,
            epoch: reply.producer_epoch,
        }
    }

    fn commit_offset(&self, rig: &Rig, offset: i64) {
        let partition = TxnOffsetCommitRequestPartition::default().with_committed_offset(offset);
        let topic = TxnOffsetCommitRequestTopic::default().with_name(TopicName(TOPIC.into()));
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(TransactionalId(NAME.into()))
            .with_group_id(GroupId(NAME.into()))
            .with_producer_id(self.id.into())
            .with_producer_epoch(self.epoch)
            .with_topics(vec![topic.with_partitions(vec![partition])]);
        ask(rig, &request, 5, |reply| {
            reply.topics[0].partitions[0].error_code
        });
    }

    /// The first record of a transaction.
    fn write(&self, rig: &Rig) {
        let mut bytes = batch("value");
        batch::set_producer(
            &mut bytes,
            Some(Producer {
                id: ProducerId(self.id),
                epoch: self.epoch,
                base_sequence: 0,
            }),
        );
        batch::set_transactional(&mut bytes);
        let request = request(ALL, bytes).with_transactional_id(Some(TransactionalId(NAME.into())));
        ask(rig, &request, 12, |reply| {
            reply.responses[0].partition_responses[0].error_code
        });
    }

    fn commit(&mut self, rig: &Rig) {
        let request = EndTxnRequest::default()
            .with_transactional_id(TransactionalId(NAME.into()))
            .with_producer_id(self.id.into())
            .with_producer_epoch(self.epoch)
            .with_committed(true);
        let reply = ask(rig, &request, 5, |reply| reply.error_code);
        (self.id, self.epoch) = (reply.producer_id.0, reply.producer_epoch);
    }
}

/// Waits until at least `least` offsets are stable, and checks that none of them was aborted.
fn expect_committed(rig: &Rig, least: i64) {
    let partition = FetchPartition::default().with_partition_max_bytes(1 << 20);
    let topic = FetchTopic::default()
        .with_topic(TopicName(TOPIC.into()))
        .with_partitions(vec![partition]);
    let request = FetchRequest::default()
        .with_isolation_level(1)
        .with_topics(vec![topic]);
    let reply = ask(rig, &request, 12, |reply| {
        let data = &reply.responses[0].partitions[0];
        i16::from(data.last_stable_offset < least.max(data.high_watermark))
    });
    assert_eq!(
        reply.responses[0].partitions[0].aborted_transactions,
        Some(Vec::new())
    );
}

fn stable_offset(rig: &Rig) -> i64 {
    let topic = OffsetFetchRequestTopic::default()
        .with_name(TopicName(TOPIC.into()))
        .with_partition_indexes(vec![0]);
    let request = OffsetFetchRequest::default()
        .with_group_id(GroupId(NAME.into()))
        .with_topics(Some(vec![topic]));
    let reply = ask(rig, &request.with_require_stable(true), 7, |reply| {
        reply
            .topics
            .first()
            .map_or(reply.error_code, |it| it.partitions[0].error_code)
    });
    reply.topics[0].partitions[0].committed_offset
}

#[test]
fn over_a_topic_that_syncs_a_transaction_survives_a_cut_of_all_nodes_at_any_step() {
    if !has_loop_disks() {
        return;
    }
    let spec = (spec().controllers(Controllers::Combined(3))).loop_disks(512 << 20);
    let mut rig = Rig::new(spec, &[SYNCED]);
    let cut = |rig: &mut Rig| {
        rig.cluster.power_cut(&[1, 2, 3]).unwrap();
        rig.cluster.heal().unwrap();
    };
    let mut client = TransferClient::start(&rig);
    // The offsets come first, when the transaction has no topic that syncs yet.
    client.commit_offset(&rig, 1);
    cut(&mut rig);
    client.write(&rig);
    cut(&mut rig);
    client.commit(&rig);
    expect_committed(&rig, 2);
    assert_eq!(stable_offset(&rig), 1);

    client.commit_offset(&rig, 2);
    client.write(&rig);
    client.commit(&rig);
    cut(&mut rig);
    expect_committed(&rig, 4);
    assert_eq!(stable_offset(&rig), 2);
}

#[test]
fn a_marker_that_a_partition_has_lost_is_written_again() {
    let mut rig = Rig::new(spec().brokers(1), &[]);
    let mut client = TransferClient::start(&rig);
    client.write(&rig);
    let (folder, copy) = (
        rig.folder(1),
        rig.cluster.node(1).log_file().with_extension("copy"),
    );
    rig.cluster.stop(1).unwrap();
    assert!(
        Command::new("cp")
            .arg("-a")
            .args([&folder, &copy])
            .status()
            .unwrap()
            .success()
    );
    rig.cluster.start(1).unwrap();
    client.commit(&rig);
    expect_committed(&rig, 2);
    // The coordinator has completed the transaction by the time it answers this.
    client.commit_offset(&rig, 1);

    rig.cluster.stop(1).unwrap();
    fs::remove_dir_all(&folder).unwrap();
    fs::rename(&copy, &folder).unwrap();
    rig.cluster.start(1).unwrap();
    expect_committed(&rig, 2);
    rig.wait_for_log(1, "had lost its marker; wrote Commit");
}

#[test]
fn consume_at_read_committed_prints_no_aborted_or_open_transaction() {
    let rig = Rig::new(spec().brokers(1), &[]);
    let address = rig.cluster.node(1).address().to_string();
    let offsets = |flags: &[&str]| {
        let mut consume = Command::new(env!("CARGO_BIN_EXE_acklog"));
        consume.args(["consume", "--exit", "--json", "-b", &address, "-t", TOPIC]);
        let output = consume.args(flags).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        let records = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
        let offset = |record: serde_json::Value| record["offset"].as_i64().unwrap();
        Vec::from_iter(records.map(Result::unwrap).map(offset))
    };
    // One producer id aborts, commits, and leaves a transaction open. Each marker takes an offset.
    TransferClient::start(&rig).write(&rig);
    let mut client = TransferClient::start(&rig);
    client.write(&rig);
    client.commit(&rig);
    client.write(&rig);

    assert_eq!(offsets(&[]), [0, 2, 4]);
    assert_eq!(offsets(&["--isolation-level", "read_committed"]), [2]);
    let file = rig.cluster.node(1).log_file().with_extension("client");
    fs::write(&file, "isolation.level=read_committed\n").unwrap();
    assert_eq!(offsets(&["--command-config", file.to_str().unwrap()]), [2]);
}
