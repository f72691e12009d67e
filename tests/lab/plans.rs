use std::fs;

use crate::support::{Sandbox, entries};

#[test]
fn a_dry_run_lists_cells_time_and_disk_and_writes_nothing() {
    let sandbox = Sandbox::new();
    let listing = sandbox.succeed(
        "lab --dry-run --dir data --acks 1,all --min-isr 2 --fsync never --rate 1k --fault none",
    );
    let lines: Vec<_> = listing.lines().collect();
    assert_eq!(lines.len(), 4, "{listing}");
    assert!(
        lines[3].starts_with("2 cells, up to 3 repeats: about ")
            && lines[3].ends_with("MiB of disk."),
        "{listing}"
    );
    assert_eq!(entries(&sandbox.path("")), 0);
}

#[test]
fn a_dry_run_says_what_an_external_cluster_would_be_sent() {
    let listing = Sandbox::new().succeed(
        "lab --dry-run --bootstrap-server 127.0.0.1:1 --acks 1 --min-isr 2 --fsync never \
         --rate 1024,max --record-size 944 --warmup 1s --duration 9s --repeats 2",
    );
    let expected =
        "about 60.00 MiB at fixed rates, replicas included, and as much as it takes for 20.0 s";
    assert!(listing.contains(expected), "{listing}");
}

#[test]
fn mistakes_are_named_before_anything_starts() {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("plan.toml"), "min_irs = 2").unwrap();
    for (flags, expected) in [
        (
            "plan.toml",
            "plan.toml: unknown key `min_irs`; did you mean `min_isr`?",
        ),
        ("missing.toml", "missing.toml: cannot read it"),
        ("--fault kill-everything", "use one of none,"),
        ("--acks 1 --idempotence", "idempotence needs acks=all"),
        (
            "--target kafka --kafka-home .",
            "is not a Kafka installation",
        ),
        ("--set node.id=4", "is set by the cluster itself"),
        ("--broker-cpus 1000", "cannot pin to CPU 1000"),
        ("--dir /dev/shm", "fsync cells are refused"),
        ("--resume nowhere", "nowhere holds no run"),
    ] {
        let error = sandbox.fail(&format!("lab {flags}"));
        assert!(error.contains(expected), "{flags}: {error}");
    }
    assert_eq!(entries(&sandbox.path("")), 1);
}

#[test]
fn every_published_plan_is_valid() {
    let results = concat!(env!("CARGO_MANIFEST_DIR"), "/results");
    let plans = fs::read_dir(results)
        .unwrap()
        .flatten()
        .map(|folder| folder.path().join("plan.toml"));
    let plans: Vec<_> = plans.filter(|plan| plan.exists()).collect();
    assert!(!plans.is_empty());
    for plan in plans {
        let expansion = acklog_loadgen::lab::Plan::load(&plan).and_then(|plan| plan.expand());
        assert!(
            !expansion.unwrap().setups().is_empty(),
            "{}",
            plan.display()
        );
    }
}

#[test]
fn a_bad_topic_setting_fails_a_dry_run() {
    let sandbox = Sandbox::new();
    let workload = "topics: 1\npartitionsPerTopic: 1\nproducersPerTopic: 1\nmessageSize: 100\n\
                    producerRate: 10\ntestDurationMinutes: 1";
    fs::write(sandbox.path("workload.yaml"), workload).unwrap();
    for (setting, expected) in [
        ("retention.ms=soon", "invalid value \"soon\""),
        ("segment.byte=2000000", "did you mean segment.bytes?"),
    ] {
        let driver = format!("replicationFactor: 1\ntopicConfig: {setting}");
        fs::write(sandbox.path("driver.yaml"), driver).unwrap();
        let error = sandbox.fail("lab --dry-run workload.yaml driver.yaml");
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_clients_file_applies_where_the_plan_is_silent() {
    let sandbox = Sandbox::new();
    let settings = "linger.ms=20\nacks=all\nenable.idempotence=true";
    fs::write(sandbox.path("client.properties"), settings).unwrap();
    let listing = sandbox.succeed(
        "lab --dry-run --dir data --command-config client.properties --acks 1,all --min-isr 2 \
         --fsync never --rate 1k --fault none",
    );
    for expected in ["2 cells", "linger 20ms", "idempotent", "acks (overridden)"] {
        assert!(listing.contains(expected), "{listing}");
    }
}
