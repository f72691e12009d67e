use std::fs;
use std::os::unix::fs::PermissionsExt;

use acklog_loadgen::cluster::{Cluster, ClusterSpec, Target};
use acklog_loadgen::results::RunFolder;
use acklog_protocol::client::{self, NewTopic};
use serde_json::json;

use crate::support::{ACKLOG, Background, Sandbox, audit, entries, wait_for};

const BRIEF: &str = "--dir data --fsync never --rate 500 --warmup 50ms";

#[test]
fn a_run_measures_each_acks_level_and_shows_where_min_isr_matters() {
    let sandbox = Sandbox::new();
    let command = format!("lab --quick --out run --min-isr 2 --duration 300ms {BRIEF}");
    let table = sandbox.succeed(&command);
    assert!(table.contains("NOT_ENOUGH_REPLICAS"), "{table}");

    let cells = sandbox.cells("run");
    let [healthy @ .., one_down, two_down] = &cells[..] else {
        panic!("{cells:#?}")
    };
    assert_eq!(
        healthy.iter().map(|cell| &cell["acks"]).collect::<Vec<_>>(),
        ["0", "1", "all"]
    );
    for cell in healthy.iter().chain([one_down]) {
        assert_eq!(
            (&cell["replication_factor"], &cell["min_isr"]),
            (&3.into(), &2.into())
        );
        assert!(
            audit(cell, "sent") > 0 && audit(cell, "read") == audit(cell, "sent"),
            "{cell:#}"
        );
        assert_eq!(
            cell["ack_latency_us"].is_null(),
            cell["acks"] == "0",
            "{cell:#}"
        );
        assert!(
            cell["brokers"]["resident_bytes"].as_u64() > Some(0),
            "{cell:#}"
        );
    }
    assert!(
        healthy[2]["stages"]["replication_us"].as_f64() > Some(0.0),
        "{:#}",
        healthy[2]
    );
    assert!(
        audit(two_down, "refused") > 0 && audit(two_down, "read") == 0,
        "{two_down:#}"
    );
    assert!(two_down["ack_latency_us"].is_null());

    assert!(
        ["report.html", "report.md"]
            .iter()
            .all(|name| sandbox.path("run").join(name).exists())
    );
    assert_eq!(
        (entries(&sandbox.path("data")), sandbox.nodes_running()),
        (0, 0)
    );

    assert!(sandbox.fail(&command).contains("already holds a run"));
    assert_eq!(sandbox.cells("run"), cells);
    sandbox.succeed(&format!("{command} --acks 1 --overwrite"));
    assert_eq!(sandbox.cells("run").len(), 1);
}

#[test]
fn a_breach_of_a_limit_fails_the_run() {
    let sandbox = Sandbox::new();
    let lab = format!("lab --quick --brokers 1 --acks 1 --duration 100ms --max-lost 0 {BRIEF}");
    sandbox.succeed(&format!("{lab} --max-p99 1m"));
    assert!(
        sandbox
            .fail(&format!("{lab} --max-p99 1us"))
            .contains("p99")
    );
}

#[test]
fn a_killed_lab_leaves_no_broker_and_the_next_run_clears_its_data() {
    let sandbox = Sandbox::new();
    let one_cell = format!("lab --quick --acks 1 --min-isr 2 {BRIEF}");
    let lab = sandbox.spawn(&format!("{one_cell} --duration 10m"));
    wait_for("three brokers and a controller", || {
        sandbox.nodes_running() == 4
    });
    drop(lab);
    wait_for("the nodes to die", || sandbox.nodes_running() == 0);

    assert_eq!(entries(&sandbox.path("data")), 1);
    sandbox.succeed(&format!("{one_cell} --duration 100ms"));
    assert_eq!(entries(&sandbox.path("data")), 0);
    assert_eq!(entries(&sandbox.path("acklog-runs")), 2);
}

#[test]
fn a_killed_lab_takes_along_a_jvm_that_a_script_started_and_passes_on_no_kafka_variable() {
    let sandbox = Sandbox::new();
    for folder in ["kafka/libs", "java/bin"] {
        fs::create_dir_all(sandbox.path(folder)).unwrap();
    }
    fs::write(sandbox.path("kafka/libs/kafka_2.13-4.1.0.jar"), "").unwrap();
    // Its child stands for the JVM, and has the node's files on its command line as a JVM has.
    let script = r#"#!/bin/sh
        [ "$1" = --version ] && exit
        env > environment
        sh -c 'touch started; sleep 600; :' jvm "$@" &
        wait"#;
    let java = sandbox.path("java/bin/java");
    fs::write(&java, script).unwrap();
    fs::set_permissions(&java, fs::Permissions::from_mode(0o755)).unwrap();

    let lab = sandbox
        .command(&format!("lab --target kafka --kafka-home kafka {BRIEF}"))
        .env("JAVA_HOME", sandbox.path("java"))
        .envs([("KAFKA_NODE_ID", "9"), ("CLUSTER_ID", "theirs")])
        .spawn();
    let lab = Background(lab.unwrap());
    wait_for("the JVM", || sandbox.path("started").exists());
    assert!(sandbox.nodes_running() >= 2);
    drop(lab);
    wait_for("the JVM to die", || sandbox.nodes_running() == 0);

    let inherited = fs::read_to_string(sandbox.path("environment")).unwrap();
    let has = |prefix| inherited.lines().any(|line| line.starts_with(prefix));
    assert!(has("JAVA_HOME=") && !has("KAFKA_") && !has("CLUSTER_ID="));
}

#[test]
fn an_interrupted_run_resumes_where_it_stopped() {
    let sandbox = Sandbox::new();
    let repeats = || match RunFolder::read(&sandbox.path("run")) {
        Ok(run) => run.cells.into_iter().map(|cell| cell.repeats).collect(),
        Err(_) => Vec::new(),
    };
    let mut lab = sandbox.spawn(&format!(
        "lab --out run --acks 0,1 --min-isr 2 --repeats 2 --duration 500ms {BRIEF}"
    ));
    wait_for("the first measurement", || !repeats().concat().is_empty());
    assert_eq!(lab.interrupt(), Some(130));
    assert_eq!(
        (entries(&sandbox.path("data")), sandbox.nodes_running()),
        (0, 0)
    );
    assert!(sandbox.path("run/report.html").exists());
    let before = repeats();
    assert!(before.concat().len() < 4);

    assert!(
        sandbox
            .fail("lab --resume run --dir data --acks 1")
            .contains("a run of other cells")
    );
    sandbox.succeed("lab --resume run --dir data");
    for (now, before) in repeats().iter().zip(&before) {
        assert!(now.len() == 2 && now.starts_with(before));
    }
}

#[test]
fn an_existing_cluster_keeps_its_own_topics_and_none_of_the_labs() {
    let sandbox = Sandbox::new();
    let cluster = Cluster::launch(ClusterSpec::new(Target::acklog(ACKLOG)).brokers(1)).unwrap();
    let mut admin = client::Cluster::connect(&cluster.bootstrap()).unwrap();
    admin
        .create_topic(&NewTopic::new("acklog-lab-theirs"))
        .unwrap();

    let lab = format!(
        "lab --quick --out run --acks all --fsync never --rate 500 --bootstrap-server {}",
        cluster.bootstrap()
    );
    assert!(sandbox.fail(&lab).contains("add --replication-factor 1"));
    assert!(
        sandbox
            .fail(&format!("{lab} --fault kill-leader"))
            .contains("a cluster that the lab starts itself")
    );
    sandbox.succeed(&format!("{lab} --replication-factor 1"));

    let cells = sandbox.cells("run");
    assert!(
        cells.len() == 1 && audit(&cells[0], "read") > 0,
        "{cells:#?}"
    );
    let topics: Vec<_> = admin
        .metadata()
        .unwrap()
        .topics
        .into_iter()
        .map(|topic| topic.name)
        .collect();
    assert_eq!(topics, ["acklog-lab-theirs"]);
    assert!(
        !fs::read_to_string(sandbox.path("run/plan.json"))
            .unwrap()
            .contains(&cluster.bootstrap())
    );
}

#[test]
fn retention_holds_the_logs_within_the_disk_budget() {
    let sandbox = Sandbox::new();
    let plan =
        "disk_budget = '16MiB'\nrate = 400\nrecord_size = '16KiB'\nwarmup = 0\nduration = '2s'
        topic.segment.bytes = 1048576";
    let cells = sandbox.lab(plan);
    assert_eq!(cells[0]["brokers"]["retention_ran"], true, "{:#}", cells[0]);
    assert_eq!(audit(&cells[0], "lost"), 0);
}

#[test]
fn private_settings_stay_out_of_the_folder_and_a_resumed_run_names_its_build() {
    let sandbox = Sandbox::new();
    sandbox.lab(
        "brokers = 1\nrate = 100\nwarmup = 0\nduration = '100ms'
        [broker.kafka]
        ssl.key.password = 'hunter2'
        ssl.truststore.location = '/home/ann/trust'
        num.io.threads = 4",
    );
    let read = |name: &str| fs::read_to_string(sandbox.path("run").join(name)).unwrap();
    let saved = read("plan.json");
    assert!(
        saved.contains(r#""num.io.threads": "4""#)
            && !saved.contains("hunter2")
            && !saved.contains("/home/ann"),
        "{saved}"
    );

    // As if an older build had been interrupted before its first measurement.
    let raw = read("raw.jsonl");
    let header = raw
        .lines()
        .next()
        .unwrap()
        .replace(r#""build":""#, r#""build":"older "#);
    fs::write(sandbox.path("run/raw.jsonl"), header + "\n").unwrap();
    let refusal = sandbox.fail("lab --resume run --dir data");
    assert!(
        refusal.contains("does not record `ssl.key.password`"),
        "{refusal}"
    );
    sandbox.succeed("lab plan.toml --resume run --dir data");
    assert_eq!(sandbox.cells("run")[0]["repeats"], 1);
    assert!(read("report.md").contains("measured by another build"));
}

#[test]
fn compare_finds_an_added_delay() {
    let sandbox = Sandbox::new();
    let lab = "lab --dir data --acks all --min-isr 2 --fsync never --fault none --rate 100 \
               --repeats 1 --warmup 0 --duration 500ms";
    sandbox.succeed(&format!("{lab} --out near"));
    // Every ack then takes 400 ms, and one in the baseline under a tenth of that is enough.
    sandbox.succeed(&format!("{lab} --out far --delay 200ms"));

    let output = sandbox.command("compare near far").output().unwrap();
    let table = String::from_utf8(output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(1), "{table}");
    let is_found = |line: &str| line.starts_with("ack p50") && line.ends_with("worse");
    assert!(table.lines().any(is_found), "{table}");
    assert!(
        table.contains("The candidate has: 200 ms between brokers."),
        "{table}"
    );
}

#[test]
fn a_search_reports_its_steps_and_the_highest_rate_that_held() {
    let sandbox = Sandbox::new();
    let cells = sandbox.lab("brokers = 1\nrate = 'p99=1s'\nwarmup = 0\nduration = '150ms'");
    let cell = &cells[0];
    assert_eq!(cell["rate"], "p99<1000ms");
    let steps = cell["search_steps"][0].as_array().unwrap();
    let held = || steps.iter().filter(|step| step["held"] == true);
    assert!(
        !steps.is_empty() && held().all(|step| step["p99_us"].as_f64().unwrap() <= 1e6),
        "{cell:#}"
    );
    let highest = held()
        .map(|step| step["offered"].as_f64().unwrap())
        .fold(0.0, f64::max);
    assert_eq!(
        cell["intervals"]["rate_found"]["median"], highest,
        "{cell:#}"
    );
    assert_eq!(audit(cell, "lost"), 0);
}

#[test]
fn openmessaging_benchmark_files_run_as_they_are() {
    let sandbox = Sandbox::new();
    let workload = "name: orders\ntopics: 2\npartitionsPerTopic: 3\nmessageSize: 100\n\
        payloadFile: absent.data\nsubscriptionsPerTopic: 1\nconsumerPerSubscription: 1\n\
        producersPerTopic: 1\nproducerRate: 50000\ntestDurationMinutes: 1\n";
    let driver = "name: Kafka\n\
        driverClass: io.openmessaging.benchmark.driver.kafka.KafkaBenchmarkDriver\n\
        replicationFactor: 3\ntopicConfig: min.insync.replicas=2\nproducerConfig: linger.ms=1\n";
    fs::write(sandbox.path("workload.yaml"), workload).unwrap();
    fs::write(sandbox.path("driver.yaml"), driver).unwrap();
    sandbox.succeed("lab workload.yaml driver.yaml --dir data --out run --scale-rate 0.01 --scale-duration 0.005");

    let cells = sandbox.cells("run");
    let [cell] = &cells[..] else {
        panic!("{cells:#?}")
    };
    for (path, expected) in [
        ("/extra/name", json!("orders")),
        ("/rate", json!("500")),
        ("/min_isr", json!(2)),
        ("/idempotence", json!(true)),
        ("/workload/topics", json!(2)),
        ("/workload/partitions", json!(3)),
        ("/workload/linger_us", json!(1000)),
        ("/workload/duration_ms", json!(300)),
    ] {
        assert_eq!(cell.pointer(path), Some(&expected), "{path}");
    }
    assert!(
        audit(cell, "acked") > 0 && audit(cell, "read") == audit(cell, "sent"),
        "{cell:#}"
    );
}
