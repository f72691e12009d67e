use std::fs;

use acklog_protocol::client::{self, NewTopic, Topic};

use crate::support::{Background, Sandbox, has, wait_for};

/// Gives the bootstrap address too.
fn start(sandbox: &Sandbox, flags: &str) -> (Background, String) {
    let cluster = sandbox.spawn(&format!("cluster --port 0 {flags}"));
    let printed = || fs::read_to_string(sandbox.path("stdout")).unwrap();
    wait_for("the cluster to be ready", || printed().contains("Ctrl-C"));
    let bootstrap = printed()
        .split("--bootstrap-server ")
        .nth(1)
        .unwrap()
        .lines()
        .next()
        .unwrap()
        .to_owned();
    (cluster, bootstrap)
}

#[test]
fn brokers_are_killed_and_started_from_another_process_and_the_data_outlives_the_cluster() {
    let sandbox = Sandbox::new();
    let (mut cluster, bootstrap) = start(&sandbox, "--dir data");
    let port = bootstrap.split([':', ',']).nth(1).unwrap();
    let mut admin = client::Cluster::connect(&bootstrap).unwrap();
    admin.create_topic(&NewTopic::new("kept")).unwrap();
    assert!(
        sandbox
            .fail("cluster --port 0 --dir data")
            .contains("already running in")
    );

    sandbox.succeed("cluster kill 2 --dir data");
    assert_eq!(sandbox.nodes_running(), 3);
    wait_for("broker 2 to leave the ISR", || {
        admin
            .topic("kept")
            .is_ok_and(|topic| topic.partitions[0].isr.len() == 2)
    });
    assert!(
        sandbox
            .fail("cluster kill 2 --dir data")
            .contains("node 2 is not running")
    );
    assert!(
        sandbox
            .fail("cluster start 7 --dir data")
            .contains("there is no node 7")
    );
    sandbox.succeed(&format!("cluster start 2 --port {port}"));
    wait_for("broker 2 to return", || {
        admin.topic("kept").is_ok_and(|topic| topic.is_healthy())
    });

    assert_eq!(cluster.interrupt(), Some(0));
    assert_eq!(sandbox.nodes_running(), 0);
    assert!(
        sandbox
            .fail("cluster kill 1 --dir data")
            .contains("no cluster is running in")
    );

    let (_cluster, bootstrap) = start(&sandbox, "--dir data");
    let mut admin = client::Cluster::connect(&bootstrap).unwrap();
    wait_for("the topic to return", || {
        admin.topic("kept").as_ref().is_ok_and(Topic::is_healthy)
    });
}

#[test]
fn every_fault_can_be_scripted_and_healed() {
    let sandbox = Sandbox::new();
    let (_cluster, bootstrap) = start(&sandbox, "--no-view");
    let port = bootstrap.split([':', ',']).nth(1).unwrap();
    let cluster = |words: &str| sandbox.succeed(&format!("cluster {words} --port {port}"));
    let mut admin = client::Cluster::connect(&bootstrap).unwrap();
    admin.create_topic(&NewTopic::new("t")).unwrap();
    let mut heal = || {
        assert_eq!(cluster("heal"), "healed every node\n");
        wait_for("the ISR", || {
            admin.topic("t").is_ok_and(|topic| topic.is_healthy())
        });
        assert!(!cluster("status").contains(['(', ')']));
    };
    for fault in ["drop-acks", "isolate 1", "freeze 2", "slow 3 --delay 50ms"] {
        cluster(fault);
    }
    let status = cluster("status");
    for (line, fault) in status.lines().zip(["(isolated)", "(frozen)", "(slow)"]) {
        assert!(line.ends_with(fault), "{status}");
    }
    heal();
    assert_eq!(cluster("wipe 3"), "killed and wiped node 3\n");
    heal();
    if has(acklog_loadgen::cluster::loop_disks_available()) {
        cluster("power-cut");
        assert_eq!(cluster("status").matches("no power").count(), 3);
        heal();
    }
}

#[test]
fn a_fault_that_a_plain_cluster_cannot_have_names_the_fix() {
    let sandbox = Sandbox::new();
    let _cluster = start(&sandbox, "--plain --brokers 1 --dir data");
    for (fault, fix) in [
        ("isolate 1", "--no-view"),
        ("power-cut", "as root, without --dir"),
    ] {
        let error = sandbox.fail(&format!("cluster {fault} --dir data"));
        assert!(error.contains(fix), "{error}");
    }
}

#[test]
fn a_cluster_that_cannot_start_says_why() {
    let sandbox = Sandbox::new();
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    assert!(
        sandbox
            .fail(&format!("cluster --dir data --port {port}"))
            .contains(&format!("port {port} is in use"))
    );
    let error = sandbox.fail("cluster --dir data --port 0 --set replica.lag.time.max.ms=soon");
    assert!(error.contains("replica.lag.time.max.ms"), "{error}");
    assert_eq!(sandbox.nodes_running(), 0);
}
