//! What an operator sees: the metrics, the probes and the logs.

use std::collections::BTreeSet;
use std::net::TcpStream;

use acklog_loadgen::cluster::Controllers;
use rustix::process::{Pid, Signal, kill_process};

use crate::support::*;

#[test]
fn metrics_and_logs_follow_a_partition_through_two_failures() {
    const LAG: &str = r#"acklog_follower_lag_records{topic="t",partition="0",follower="3"}"#;
    let spec = spec().controllers(Controllers::Dedicated(1));
    let mut rig = Rig::new(spec, &[SYNCED, ("min.insync.replicas", "2")]);
    let controller = rig.cluster.controllers().next().unwrap().id();
    rig.connect(1).fill(0..5, 8);
    for broker in 1..=3 {
        for name in ["log_end_offset", "synced_offset", "high_watermark"] {
            wait_for_metric(&rig, broker, &of_replica(name), 5);
        }
        wait_for_metric(&rig, broker, &of_replica("is_leader"), (broker == 1).into());
        assert!(scrape(&rig, broker)["acklog_fsync_seconds_count"] >= 5.0);
    }
    let page = scrape(&rig, 1);
    assert_eq!(page[r#"acklog_stage_seconds_count{stage="fsync"}"#], 5.0);
    assert!(page[r#"acklog_stage_seconds_sum{stage="fsync"}"#] > 0.0);
    assert_eq!(page[r#"acklog_produce_requests_total{acks="-1"}"#], 5.0);

    rig.cluster.kill(3).unwrap();
    rig.connect(1).fill(5..8, 8);
    wait_for_metric(&rig, 1, LAG, 3);
    wait_for_metric(&rig, 1, "acklog_isr_shrinks_total", 1);
    wait_for_metric(&rig, 1, "acklog_under_replicated_partitions", 1);
    let why = "t-0: broker 3 is fenced, as its process has died; ISR 1,2 (was 1,2,3)";
    rig.wait_for_log(controller, why);

    rig.cluster.start(3).unwrap();
    wait_for_metric(&rig, 1, "acklog_isr_expands_total", 1);
    wait_for_metric(&rig, 1, LAG, 0);
    rig.wait_for_log(controller, "t-0: a follower has caught up; ISR 1,2,3");

    rig.cluster.kill(1).unwrap();
    wait_for_metric(&rig, 2, &of_replica("is_leader"), 1);
    wait_for_metric(&rig, controller, r#"acklog_elections_total{kind="isr"}"#, 1);
    let why = "t-0: broker 1 is fenced, as its process has died; ISR 2,3 (was 1,2,3), \
               ELR none, leader 2 in epoch 1, elected from the ISR";
    rig.wait_for_log(controller, why);
    rig.cluster.kill(3).unwrap();
    wait_for_metric(&rig, 2, "acklog_under_min_isr_partitions", 1);
}

#[test]
fn probes_are_answered_beside_a_silent_scraper() {
    let rig = Rig::new(spec().brokers(1), &[]);
    let address = rig.cluster.node(1).metrics_address().unwrap();
    let _silent = TcpStream::connect(address).unwrap();
    for (path, status) in [("/health", 200), ("/ready", 200), ("/other", 404)] {
        let reply = get(&rig, 1, path);
        assert!(reply.starts_with(&format!("HTTP/1.1 {status}")), "{reply}");
    }
}

#[test]
fn a_stopping_broker_is_not_ready_even_if_no_controller_hears_of_it() {
    let mut rig = Rig::new(
        spec().brokers(2).controllers(Controllers::Dedicated(1)),
        &[],
    );
    let controller = rig.cluster.controllers().next().unwrap().id();
    rig.cluster.freeze(controller).unwrap();
    let pid = Pid::from_raw(rig.cluster.node(1).pid().unwrap() as i32).unwrap();
    kill_process(pid, Signal::TERM).unwrap();
    rig.wait_for_log(1, "handing leadership over");
    assert!(get(&rig, 1, "/ready").ends_with("not ready\n"));
}

#[test]
fn the_manual_lists_every_metric_with_its_type_and_labels() {
    let spec = spec().controllers(Controllers::Combined(3));
    let page = get(&Rig::new(spec, &[]), 1, "/metrics");
    let families = page.split("# TYPE ").skip(1).map(|family| {
        let mut lines = family.lines();
        let (name, kind) = lines.next().unwrap().split_once(' ').unwrap();
        let sample = lines.next().unwrap();
        assert!(sample.starts_with(name), "{name} has no sample");
        let labels = sample.split(['{', ',']).skip(1);
        let labels = labels.map(|label| format!("`{}`", label.split_once('=').unwrap().0));
        let labels = labels.collect::<Vec<_>>().join(", ");
        let suffix = if kind == "counter" { "_total" } else { "" };
        format!("| `{name}{suffix}` | {kind} | {labels} |").replace("  ", " ")
    });
    let manual = include_str!("../../docs/run/operations.md");
    let (_, table) = manual.split_once("| Metric |").unwrap();
    let rows = table.lines().skip(2).take_while(|row| !row.is_empty());
    let rows = rows.map(|row| row.split_inclusive('|').take(4).collect::<String>());
    assert_eq!(BTreeSet::from_iter(rows), BTreeSet::from_iter(families));
}
