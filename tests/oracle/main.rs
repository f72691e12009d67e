//! Sends the same requests, good and bad, to acklog and to Apache Kafka, and compares the replies.
//!
//! Each case yields a transcript. Kafka's transcripts are kept in `answers/kafka.txt`, so acklog is
//! held to them without Java; with `KAFKA_HOME` set, a real Kafka is held to them too. A case may
//! differ only if `docs/run/compatibility.md` names it, and then acklog is held to `answers/acklog.txt`.
//!
//! `ORACLE_RECORD=1` rewrites both files, and `ORACLE_CASE=text` runs the cases named like that.

mod acls;
mod answers;
mod batches;
mod cases;
mod commands;
#[path = "../common/mod.rs"]
mod common;
mod fetched;
mod manual;
mod probe;
mod render;
mod requests;
mod runner;

use std::collections::BTreeSet;
use std::env;

use acklog_loadgen::cluster::{Cluster, ClusterSpec, Controllers, Target};
use acklog_protocol::client::Client;
use kafka_protocol::messages::ApiKey;

use answers::Answers;
use common::ACKLOG;

#[test]
fn acklog_answers_as_kafka_does_at_every_advertised_version() {
    compare_with_kafkas_answers(1);
}

#[test]
fn acklog_answers_the_same_with_several_event_loops() {
    if !is_recording() {
        compare_with_kafkas_answers(4);
    }
}

fn compare_with_kafkas_answers(loops: usize) {
    let spec = single_node(Target::acklog(ACKLOG)).set("num.network.threads", loops);
    let cluster = Cluster::launch(spec).unwrap();
    let run = runner::run(&cluster.bootstrap());
    let deliberate = manual::deliberate_cases();
    if is_recording() {
        run.answers
            .only(|name| deliberate.contains(name))
            .save("acklog");
    }

    let mut expected = Answers::load("kafka");
    for (name, transcript) in Answers::load("acklog").0 {
        assert!(
            deliberate.contains(&name),
            "the manual does not explain why {name} differs"
        );
        let kafkas = expected.0.insert(name.clone(), transcript.clone());
        assert_ne!(
            kafkas,
            Some(transcript),
            "{name} no longer differs: take it out of the manual"
        );
    }
    let recorded = Answers::load("acklog")
        .0
        .into_keys()
        .collect::<BTreeSet<_>>();
    assert_eq!(
        deliberate, recorded,
        "the manual names a case that has no answer of its own"
    );
    run.answers.assert_matches(&expected, "acklog");

    if runner::filter().is_none() {
        let client = Client::connect(&cluster.bootstrap()).unwrap();
        let advertised = ApiKey::iter().flat_map(|key| {
            client
                .advertised(key)
                .into_iter()
                .flatten()
                .map(move |v| (key, v))
        });
        let untried: Vec<_> = advertised
            .filter(|&(key, version)| !run.sent.contains(&(key as i16, version)))
            .collect();
        assert!(untried.is_empty(), "no case sends {untried:?}");
    }
}

#[test]
fn the_recorded_answers_are_those_of_a_real_kafka() {
    let Some(home) = env::var_os("KAFKA_HOME") else {
        return common::skip("set KAFKA_HOME=$(scripts/fetch-kafka) to run the cases on Kafka");
    };
    let spec = single_node(Target::kafka(home))
        .set(
            "transaction.abort.timed.out.transaction.cleanup.interval.ms",
            100,
        )
        .set("log.cleaner.backoff.ms", 100)
        .set("log.cleaner.dedupe.buffer.size", 2 << 20)
        .env("_JAVA_OPTIONS", "-Xms384m -Xmx384m -XX:TieredStopAtLevel=1");
    let cluster = Cluster::launch(spec).unwrap();
    let run = runner::run(&cluster.bootstrap());
    if is_recording() {
        run.answers.save("kafka");
    }
    let recorded = Answers::load("kafka");
    run.answers.assert_matches(&recorded, "Kafka");
    if runner::filter().is_none() {
        assert_eq!(
            run.answers.0.len(),
            recorded.0.len(),
            "a recorded case no longer exists"
        );
    }
}

#[test]
fn no_api_serves_a_principal_without_rights_and_acls_work_as_kafkas() {
    if is_recording() {
        return;
    }
    let spec = single_node(Target::acklog(ACKLOG)).set("num.network.threads", 2);
    let (answers, sent) = acls::run(spec);
    answers.assert_matches(&Answers::load("kafka-acls"), "acklog");
    for (name, key, versions) in manual::api_table() {
        let api = ApiKey::try_from(key).unwrap();
        for version in versions.filter(|&it| it >= api.valid_versions().min) {
            let start = format!("{name} v{version} ");
            let is_refusal =
                |it: &String| it.starts_with(&start) && it.contains("AUTHORIZATION_FAILED");
            let is_refused =
                sent.contains(&(key, version)) && answers.0["acl-no-rights"].iter().any(is_refusal);
            assert!(
                is_refused || !acls::is_refused(api, version),
                "{start}was not refused"
            );
        }
    }
}

#[test]
fn the_recorded_answers_about_acls_are_those_of_a_real_kafka() {
    let Some(home) = env::var_os("KAFKA_HOME") else {
        return common::skip("set KAFKA_HOME=$(scripts/fetch-kafka) to run the cases on Kafka");
    };
    let spec = single_node(Target::kafka(home))
        .set("log.cleaner.dedupe.buffer.size", 2 << 20)
        .env("_JAVA_OPTIONS", "-Xms384m -Xmx384m -XX:TieredStopAtLevel=1");
    let (answers, _) = acls::run(spec);
    if is_recording() {
        answers.save("kafka-acls");
    }
    answers.assert_matches(&Answers::load("kafka-acls"), "Kafka");
}

#[test]
fn the_manual_lists_the_advertised_versions() {
    let cluster = Cluster::launch(single_node(Target::acklog(ACKLOG))).unwrap();
    let client = Client::connect(&cluster.bootstrap()).unwrap();
    let advertised = ApiKey::iter()
        .filter_map(|key| Some((format!("{key:?}"), key as i16, client.advertised(key)?)));
    assert_eq!(manual::api_table(), advertised.collect::<Vec<_>>());
}

fn single_node(target: Target) -> ClusterSpec {
    ClusterSpec::new(target)
        .brokers(1)
        .controllers(Controllers::Combined(1))
        .set("group.initial.rebalance.delay.ms", 0)
        .set("offsets.topic.num.partitions", 2)
        .set("transaction.state.log.num.partitions", 2)
        .set("log.segment.bytes", 4 << 20)
}

fn is_recording() -> bool {
    let is_recording = env::var_os("ORACLE_RECORD").is_some();
    assert!(
        !is_recording || runner::filter().is_none(),
        "a recording must run every case"
    );
    is_recording
}
