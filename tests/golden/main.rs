//! Data that a released binary wrote opens whole in this build. `README.md` describes the files.

#[path = "../common/mod.rs"]
mod common;
mod content;
mod nodes;
mod offsets;
mod upgrade;
mod write;

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use acklog_engine::{LeaderEpoch, Log, LogConfig, Now, Offset, OsDisk, Timestamp};
use kafka_protocol::messages::InitProducerIdRequest;
use serde_json::Value;

use common::{ACKLOG, wait_for};
use content::{BATCHES, Facts, ORDERS, RECORDS_PER_BATCH, SYNCED};
use nodes::{Nodes, run, unpack};

/// The folder of each release's files.
const VERSIONS: [&str; 1] = ["v1"];

#[test]
fn a_cluster_that_stopped_cleanly_opens_whole() {
    VERSIONS.iter().for_each(|it| check_cluster(it, "stopped"));
}

#[test]
fn a_cluster_that_was_killed_opens_whole() {
    VERSIONS.iter().for_each(|it| check_cluster(it, "killed"));
}

fn check_cluster(version: &str, name: &str) {
    let dir = unpack(version, name);
    let facts = Facts::read(dir.path());
    // The second start reads whatever the first one migrated.
    for round in 0..2 {
        let nodes = Nodes::start(Path::new(ACKLOG), dir.path());
        let mut cluster = nodes.wait_until_in_sync();
        let cluster_id = cluster.metadata().unwrap().cluster_id;
        assert_eq!(cluster_id.as_ref(), Some(&facts.cluster_id));
        assert!(cluster.describe_topic(content::DELETED).is_err());
        let settings = cluster.topic_settings(SYNCED).unwrap();
        for (name, value) in content::SETTINGS.iter().chain(&[content::ALTERED]) {
            assert_eq!(settings[*name].value.as_deref(), Some(*value), "{name}");
        }
        check_records(&nodes, round);
        offsets::check(&nodes, content::COMMITS - 1);
        offsets::wait_until_migrated(&nodes);
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        wait_for("a producer id", || {
            let reply = cluster.call(&request).unwrap();
            assert!(reply.error_code != 0 || reply.producer_id.0 > facts.producer_id);
            reply.error_code == 0
        });
        nodes.produce(SYNCED, "new\n");
        nodes.stop();
    }
    for node in fs::read_dir(dir.path()).unwrap() {
        let node = node.unwrap().path();
        if node.is_dir() {
            run(Command::new(ACKLOG)
                .args(["dump", "--verify"])
                .arg(node.join(format!("{ORDERS}-0"))));
        }
    }
}

fn check_records(nodes: &Nodes, added: usize) {
    for topic in [ORDERS, SYNCED] {
        let numbers = content::FIRST_KEPT..BATCHES * RECORDS_PER_BATCH;
        let mut expected: Vec<String> = numbers.map(content::value).collect();
        expected.extend((0..added).filter(|_| topic == SYNCED).map(|_| "new".into()));
        wait_for(&format!("all of {topic}"), || {
            let read = nodes.consume(topic);
            assert!(expected.starts_with(&read), "{topic} holds other records");
            read.len() == expected.len()
        });
    }
}

/// Producer state expires by the clock, so this opens the logs at the time they were written.
#[test]
fn a_retry_from_before_the_upgrade_is_recognised() {
    for (version, name) in VERSIONS
        .iter()
        .flat_map(|it| [(it, "stopped"), (it, "killed")])
    {
        let dir = unpack(version, name);
        let facts = Facts::read(dir.path());
        let mut now = Now::read();
        now.wall = Timestamp(facts.written_at);
        let folder = dir.path().join(format!("node-1/{ORDERS}-0"));
        let opened = Log::open(Arc::new(OsDisk), &folder, LogConfig::default(), now);
        let (mut log, recovery) = opened.unwrap();
        assert_eq!((recovery.clean, recovery.damage), (name == "stopped", None));
        assert!(!recovery.checkpoint_rebuilt && log.segment_count() > 2);
        assert!(log.last_epoch() > Some(LeaderEpoch(0)));
        // The first producer wrote only to a segment that is sealed, so no scan can find it.
        for batch in [content::BATCHES_OF_FIRST_PRODUCER - 1, BATCHES - 1] {
            let mut bytes = content::batch(ORDERS, batch, facts.producer_id, now.wall);
            let appended = log.append_blocking(&mut bytes, log.last_epoch().unwrap(), now);
            let appended = appended.unwrap();
            assert!(appended.duplicate.is_some(), "{name}: batch {batch}");
            assert_eq!(appended.first, Offset(batch * RECORDS_PER_BATCH));
        }
    }
}

#[test]
fn a_lab_run_gives_the_same_figures() {
    for version in VERSIONS {
        let dir = unpack(version, "lab");
        let results = || -> Value {
            serde_json::from_slice(&fs::read(dir.path().join("results.json")).unwrap()).unwrap()
        };
        let before = results();
        fs::remove_file(dir.path().join("results.json")).unwrap();
        run(Command::new(ACKLOG).arg("report").arg(dir.path()));
        let after = results();
        let cells = |results: &Value| results["cells"].as_array().unwrap().clone();
        assert_eq!(cells(&before).len(), cells(&after).len());
        for figure in [
            "/acks",
            "/min_isr",
            "/fsync",
            "/fault",
            "/records_per_second",
            "/ack_latency_us/count",
            "/ack_latency_us/p50",
            "/ack_latency_us/p99",
            "/end_to_end_latency_us/max",
            "/audit/acked",
            "/audit/lost",
        ] {
            let all = |results| {
                cells(results)
                    .into_iter()
                    .map(|it| it.pointer(figure).cloned())
            };
            assert!(all(&before).any(|it| it.is_some()), "no {figure}");
            assert!(all(&before).eq(all(&after)), "{figure}");
        }
    }
}
