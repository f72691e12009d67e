//! `acklog load` as a user runs it.

use std::process::Stdio;

use acklog_protocol::client::{self, Position};
use serde_json::json;

use super::*;

/// Long patience, since only counts are checked and the machine may be busy.
const BRIEF: &str = "--json --warmup 0s --duration 200ms --grace 60s";

fn assert_all_read_once(cell: &Value) {
    let audit = &cell["audit"];
    assert!(audit["sent"].as_u64() > Some(0), "{audit}");
    assert_eq!(audit["read"], audit["sent"], "{audit}");
    for count in [
        "refused",
        "unknown",
        "lost",
        "duplicated",
        "reordered",
        "corrupt",
    ] {
        assert_eq!(audit[count], 0, "{audit}");
    }
}

#[test]
fn each_acks_level_prints_one_cell_and_ignores_earlier_runs_records() {
    let cluster = cluster(3);
    for acks in ["0", "1", "all"] {
        let args = format!("{BRIEF} --topic shared --rate 500 --acks {acks}");
        let cell = cell(&load(&cluster.bootstrap(), &args).output().unwrap());
        let settings = ["acks", "replication_factor", "min_isr", "fsync", "fault"];
        assert_eq!(
            json!(settings.map(|name| &cell[name])),
            json!([acks, 3, 2, "never", "none"])
        );
        assert_all_read_once(&cell);
        assert_eq!(cell["audit"]["sent"], 100);
        assert_eq!(cell["end_to_end_latency_us"]["count"], 100);
        if acks == "0" {
            assert!(cell["ack_latency_us"].is_null());
        } else {
            assert_eq!(cell["ack_latency_us"]["count"], 100);
            assert_eq!(cell["audit"]["acked"], 100);
        }
    }
}

#[test]
fn other_shapes_of_load_are_read_back_whole() {
    let cluster = cluster(3);
    for args in [
        "--topic a --rate serial --fsync always --replication-factor 1",
        "--topic b --rate max --acks 0 --consumers 0 --record-size 24",
        "--topic c --rate max --record-size 100KiB --batch-size 512KiB --threads 2",
        "--topic d,e --partitions 4 --producers 3 --consumers 2 --subscriptions 2 --threads 3 \
         --keys random --compression lz4 --arrivals poisson --linger 2ms --idempotence",
        "--topic f --backlog 50KiB --cpus 0",
    ] {
        println!("{args}");
        let args = format!("{BRIEF} {args}");
        assert_all_read_once(&cell(&load(&cluster.bootstrap(), &args).output().unwrap()));
    }
}

#[test]
fn the_cell_holds_what_the_broker_says_and_a_run_is_not_overwritten_unasked() {
    let (cluster, folder) = (cluster(1), tempfile::tempdir().unwrap());
    let run = |args: &str| {
        let mut command = load(&cluster.bootstrap(), &format!("{BRIEF} --topic t {args}"));
        command.arg("--out").arg(folder.path()).output().unwrap()
    };
    let printed = cell(&run("--fsync 100ms --partitions 2"));
    let written = std::fs::read(folder.path().join("results.json")).unwrap();
    let written: Value = serde_json::from_slice(&written).unwrap();
    assert_eq!(written["cells"][0]["audit"], printed["audit"]);
    for name in ["report.html", "report.md"] {
        assert!(folder.path().join(name).exists(), "{name}");
    }

    let refused = run("");
    assert!(!refused.status.success() && stderr(&refused).contains("--force"));
    let again = run("--force --fsync always --min-isr 2");
    assert!(
        stderr(&again).contains("min ISR 1, not 2"),
        "{}",
        stderr(&again)
    );
    let cell = cell(&again);
    let found = [
        &cell["fsync"],
        &cell["min_isr"],
        &cell["workload"]["partitions"],
    ];
    assert_eq!(json!(found), json!(["100ms", 1, 2]));
}

#[test]
fn a_refused_run_ends_long_before_its_duration_with_its_error_and_no_latency() {
    let cluster = cluster(1);
    let args = "--json --topic t --min-isr 2 --duration 10m --warmup 0s --give-up-after 200ms";
    let cell = cell(&load(&cluster.bootstrap(), args).output().unwrap());
    assert_eq!(cell["verdict"], "refused");
    assert!(cell["errors"]["NOT_ENOUGH_REPLICAS"].as_u64() > Some(0));
    assert!(cell["ack_latency_us"].is_null() && cell["end_to_end_latency_us"].is_null());
    assert_eq!(cell["audit"]["refused"], cell["audit"]["sent"]);
}

#[test]
fn ctrl_c_ends_the_measurement_and_keeps_its_result() {
    let cluster = cluster(1);
    let mut command = load(
        &cluster.bootstrap(),
        "--json --topic t --warmup 0s --duration 2m",
    );
    let child = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut client = client::Cluster::connect(&cluster.bootstrap()).unwrap();
    wait_for("records to arrive", || {
        client
            .offset("t", 0, Position::Latest)
            .is_ok_and(|end| end.0 >= 100)
    });
    let kill = Command::new("sh")
        .args(["-c", "kill -INT $0", &child.id().to_string()])
        .status();
    let cell = cell(&child.wait_with_output().unwrap());
    assert!(kill.unwrap().success());
    assert!(cell["seconds"].as_f64() < Some(120.0));
    assert_all_read_once(&cell);
}

#[test]
fn bad_arguments_are_named_and_make_no_topic() {
    let cluster = cluster(1);
    for (args, expected) in [
        ("", "--topic"),
        ("--topic t --acks 2", "use 0, 1 or all"),
        ("--topic t --rate 0", "max, serial"),
        ("--topic t --duration 10", "write it with a unit"),
        ("--topic t --duration 0s", "duration must be from 1ms"),
        ("--topic t --record-size 8", "from 24"),
        ("--topic t --record-size 5GiB", "too large"),
        ("--topic t --producers 0", "must be at least 1"),
        (
            "--topic t --compression brotli",
            "none, gzip, snappy, lz4, zstd",
        ),
        ("--topic t --acks 1 --idempotence", "needs acks=all"),
        (
            "--topic t --replication-factor 3",
            "INVALID_REPLICATION_FACTOR",
        ),
        ("--topic t --config retention", "KEY=VALUE"),
        ("--topic t --config no.such=1", "no.such"),
        ("--topic t --out /dev/null/run", "cannot make /dev/null/run"),
        ("--topic a/b", "ASCII letters"),
    ] {
        let output = load(&cluster.bootstrap(), args).output().unwrap();
        assert!(
            !output.status.success() && output.stdout.is_empty(),
            "{args}"
        );
        assert!(
            stderr(&output).contains(expected),
            "{args}: {}",
            stderr(&output)
        );
    }
    let mut client = client::Cluster::connect(&cluster.bootstrap()).unwrap();
    assert_eq!(client.metadata().unwrap().topics, []);
}

#[test]
fn a_clients_file_applies_under_the_flags_and_over_the_profile() {
    let (cluster, file) = (cluster(1), tempfile::NamedTempFile::new().unwrap());
    let settings = "linger.ms=30\nbatch.size=4000\nacks=1\nmax.block.ms=9";
    let text = format!(
        "bootstrap.servers=plaintext://{}/\n{settings}",
        cluster.bootstrap()
    );
    std::fs::write(file.path(), text).unwrap();
    let mut command = Command::new(ACKLOG);
    let args = "--topic t --rate 10 --client-profile java --batch-size 8000 --repeats 2";
    command.args(format!("load {BRIEF} {args} --command-config").split(' '));
    let output = command.arg(file.path()).output().unwrap();
    let cell = cell(&output);
    let workload = &cell["workload"];
    assert_eq!(
        json!([
            workload["client_profile"],
            workload["batch_bytes"],
            cell["acks"],
            cell["idempotence"]
        ]),
        json!(["java", 8000, "1", false])
    );
    assert!(
        cell["ack_latency_us"]["p50"].as_f64() >= Some(29_000.0),
        "{cell}"
    );
    assert_eq!(cell["audit"]["read"], 4);
    assert!(stderr(&output).contains("no effect: max.block.ms, batch.size (overridden)."));
}

#[test]
fn a_broken_limit_fails_the_command() {
    let cluster = cluster(1);
    for (limits, status) in [("--max-p99 1us", 1), ("--max-p99 2m --max-lost 0", 0)] {
        let args = format!("{BRIEF} --topic t --rate 5000 {limits}");
        let output = load(&cluster.bootstrap(), &args).output().unwrap();
        assert_eq!(output.status.code(), Some(status), "{}", stderr(&output));
    }
}

#[test]
fn consumers_in_a_group_commit_what_they_have_read() {
    use kafka_protocol::messages::{ListGroupsRequest, OffsetFetchRequest};

    let spec = ClusterSpec::new(Target::acklog(ACKLOG)).brokers(1);
    let cluster = Cluster::launch(spec.set("group.initial.rebalance.delay.ms", 0)).unwrap();
    let args = format!("{BRIEF} --topic t --partitions 3 --keys random --consumers 2 --group team");
    assert_all_read_once(&cell(&load(&cluster.bootstrap(), &args).output().unwrap()));

    let mut broker = client::Client::connect(&cluster.bootstrap()).unwrap();
    let groups = broker.call(&ListGroupsRequest::default()).unwrap().groups;
    assert!(
        groups.len() == 1 && groups[0].group_id.starts_with("team-"),
        "{groups:?}"
    );
    let request = OffsetFetchRequest::default()
        .with_group_id(groups[0].group_id.clone())
        .with_topics(None);
    wait_for("the last commits", || {
        let topics = broker.call_version(&request, 7).unwrap().topics;
        let partitions = topics.iter().flat_map(|topic| &topic.partitions);
        partitions.map(|it| it.committed_offset).sum::<i64>() == 200
    });
}

#[test]
fn a_broker_that_is_down_is_named() {
    let mut cluster = cluster(1);
    let address = cluster.bootstrap();
    cluster.kill(1).unwrap();
    let error = stderr(&load(&address, "--topic t").output().unwrap());
    assert!(
        error.contains(&format!("cannot connect to {address}")),
        "{error}"
    );
}
