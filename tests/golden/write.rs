//! Writes a release's golden files with that release's binary.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use acklog_engine::Now;
use acklog_protocol::client::NewTopic;
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    DeleteRecordsRequest, FindCoordinatorRequest, InitProducerIdRequest, ProduceRequest, TopicName,
};

use crate::content::{self, BATCHES, DELETED, Facts, ORDERS, SYNCED};
use crate::nodes::{Nodes, run};
use crate::offsets;

const TIMEOUT_MS: i32 = 30_000;

#[test]
#[ignore = "writes new golden files: see README.md"]
fn write_golden_files() {
    let path = |name| {
        PathBuf::from(env::var_os(name).expect(name))
            .canonicalize()
            .unwrap()
    };
    let (binary, out) = (path("GOLDEN_BINARY"), path("GOLDEN_OUT"));
    for name in ["stopped", "killed", "lab"] {
        let dir = tempfile::tempdir().unwrap();
        match name {
            "stopped" => fill(&binary, dir.path()).stop(),
            "killed" => drop(fill(&binary, dir.path())),
            _ => run_lab(&binary, dir.path()),
        }
        run(Command::new("tar")
            .args([
                "--sparse",
                "--owner=0",
                "--group=0",
                "--numeric-owner",
                "--sort=name",
                "-czf",
            ])
            .arg(out.join(format!("{name}.tar.gz")))
            .arg(".")
            .current_dir(&dir));
    }
}

fn run_lab(binary: &Path, dir: &Path) {
    let flags = "lab --acks 1,all --fault none,isolate-leader --rate 500 --duration 2s --repeats 2";
    run(Command::new(binary)
        .args(flags.split(' '))
        .arg("--out")
        .arg(dir));
}

fn fill(binary: &Path, dir: &Path) -> Nodes {
    let mut nodes = Nodes::start(binary, dir);
    let mut cluster = nodes.connect();
    for name in [ORDERS, SYNCED, DELETED] {
        let topic = NewTopic::new(name).assign(&[1, 2, 3]);
        let topic = (content::SETTINGS.iter()).fold(topic, |it, (k, v)| it.config(k, v));
        cluster.create_topic(&topic).unwrap();
    }
    cluster.delete_topic(DELETED).unwrap();
    let (name, value) = content::ALTERED;
    (cluster.alter_topic_settings(SYNCED, &[(name, Some(value))])).unwrap();
    let find = FindCoordinatorRequest::default().with_key(content::group(0).0);
    nodes.ask_until(&find, 3, |reply| reply.error_code == 0);

    let init = InitProducerIdRequest::default().with_transactional_id(None);
    let ids = [(); 2].map(|()| {
        nodes
            .ask_until(&init, 4, |it| it.error_code == 0)
            .producer_id
            .0
    });
    assert_eq!(ids[0] + 1, ids[1]);
    for index in 0..BATCHES {
        if index == BATCHES / 2 {
            nodes.restart(1);
            nodes.wait_until_in_sync();
        }
        for topic in [ORDERS, SYNCED] {
            produce(
                &nodes,
                topic,
                content::batch(topic, index, ids[1], Now::read().wall),
            );
        }
    }
    [ORDERS, SYNCED]
        .iter()
        .for_each(|it| delete_records(&nodes, it));
    for number in 0..content::COMMITS {
        (0..content::GROUPS).for_each(|group| offsets::commit(&nodes, group, number));
    }
    let facts = Facts {
        cluster_id: nodes
            .wait_until_in_sync()
            .metadata()
            .unwrap()
            .cluster_id
            .unwrap(),
        producer_id: ids[1],
        written_at: Now::read().wall.0,
    };
    facts.write(dir);
    nodes
}

fn produce(nodes: &Nodes, topic: &'static str, batch: Vec<u8>) {
    let partition = PartitionProduceData::default().with_records(Some(batch.into()));
    let topic = TopicProduceData::default()
        .with_name(TopicName(topic.into()))
        .with_partition_data(vec![partition]);
    let request = ProduceRequest::default()
        .with_acks(-1)
        .with_timeout_ms(TIMEOUT_MS)
        .with_topic_data(vec![topic]);
    nodes.ask_until(&request, 9, |it| {
        it.responses[0].partition_responses[0].error_code == 0
    });
}

fn delete_records(nodes: &Nodes, topic: &'static str) {
    let partition = DeleteRecordsPartition::default().with_offset(content::FIRST_KEPT);
    let topic = DeleteRecordsTopic::default()
        .with_name(TopicName(topic.into()))
        .with_partitions(vec![partition]);
    let request = DeleteRecordsRequest::default()
        .with_timeout_ms(TIMEOUT_MS)
        .with_topics(vec![topic]);
    nodes.ask_until(&request, 2, |it| it.topics[0].partitions[0].error_code == 0);
}
