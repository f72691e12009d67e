//! Each unsafe setting must do its damage, so that the zero beside it means something.

use acklog_loadgen::cluster::loop_disks_available;
use acklog_loadgen::results::{EventKind, RunFolder};
use serde_json::Value;

use crate::support::{Sandbox, audit, has};

const BRIEF: &str = "rate = 500\nrecord_size = 100\nwarmup = '100ms'\nduration = '1200ms'
    broker.acklog.broker.session.timeout.ms = 1000\nbroker.all.broker.heartbeat.interval.ms = 100
    broker.kafka.broker.session.timeout.ms = 3000\njvm_warmup = 0\n";

fn assert_unharmed(cell: &Value) {
    assert!(audit(cell, "acked") > 0, "{cell:#}");
    assert!(
        !cell["notes"].to_string().contains("The partition"),
        "it did not recover by itself: {cell:#}"
    );
    for harm in ["lost", "unavailable", "corrupt", "phantom"] {
        assert_eq!(audit(cell, harm), 0, "{cell:#}");
    }
}

/// The plan lists the unsafe setting first.
fn assert_pair(plan: &str, damage: &str) {
    assert_pair_in(&format!("{BRIEF}{plan}"), damage);
}

fn assert_pair_in(whole_plan: &str, damage: &str) {
    let cells = Sandbox::new().lab(whole_plan);
    let [unsafe_cell, safe_cell] = &cells[..] else {
        panic!("{cells:#?}")
    };
    assert!(audit(unsafe_cell, damage) > 0, "{unsafe_cell:#}");
    assert_eq!(audit(safe_cell, damage), 0, "{safe_cell:#}");
    assert_unharmed(safe_cell);
}

#[test]
fn an_isolated_leader_loses_records_at_acks_1_and_none_at_acks_all() {
    assert_pair("fault = 'isolate-leader'\nacks = [1, 'all']", "lost");
}

#[test]
fn a_lone_leader_loses_records_at_min_isr_1_and_none_at_2() {
    assert_pair(
        "fault = 'shrink-isr-then-lose-leader'\nmin_isr = [1, 2]",
        "lost",
    );
}

#[test]
fn a_stale_replica_loses_records_only_by_an_unclean_election() {
    assert_pair(
        "fault = 'stale-replica-returns'\nunclean_election = [true, false]",
        "lost",
    );
}

#[test]
fn dropped_acks_double_records_only_without_idempotence() {
    assert_pair(
        "fault = 'drop-acks'\nidempotence = [false, true]",
        "duplicated",
    );
}

#[test]
fn the_other_faults_lose_nothing_at_min_isr_2_and_show_on_the_timeline() {
    let sandbox = Sandbox::new();
    let faults =
        "idempotence = true\nfault = ['kill-leader', 'kill-follower', 'kill-two-followers',
        'freeze-follower', 'rolling-restart', 'lose-leader-disk']";
    for cell in sandbox.lab(&format!("{BRIEF}{faults}")) {
        assert_unharmed(&cell);
        assert_eq!(
            (audit(&cell, "duplicated"), audit(&cell, "reordered")),
            (0, 0),
            "{cell:#}"
        );
    }
    for cell in RunFolder::read(&sandbox.path("run")).unwrap().cells {
        let events = &cell.repeats[0].events;
        assert!(
            events
                .iter()
                .any(|event| event.kind == EventKind::Fault && event.at_ms > 0),
            "{events:?}"
        );
        let last_isr = events.iter().rfind(|event| event.kind == EventKind::Isr);
        assert_eq!(
            last_isr.map(|event| event.text.as_str()),
            Some("ISR 1,2,3"),
            "{events:?}"
        );
    }
}

#[test]
fn acks_all_waits_for_a_delayed_or_slow_follower() {
    let cells = Sandbox::new().lab(&format!(
        "{BRIEF}[[cells]]\ndelay = '20ms'\n[[cells]]\nfault = 'slow-follower'"
    ));
    assert!(
        cells[0]["ack_latency_us"]["p50"].as_f64() >= Some(40_000.0),
        "{:#}",
        cells[0]
    );
    assert!(
        cells[1]["ack_latency_us"]["max"].as_f64() >= Some(100_000.0),
        "{:#}",
        cells[1]
    );
    cells.iter().for_each(assert_unharmed);
}

#[test]
fn a_frozen_follower_stalls_acks_all_only_under_kafkas_commit_rule() {
    let cells = Sandbox::new().lab(&format!(
        "{BRIEF}fault = 'freeze-follower'\ncommit_rule = ['isr', 'min-isr']\nshare_faults = true"
    ));
    cells.iter().for_each(assert_unharmed);
    assert_eq!(cells[1]["settings"]["commit.rule"], "min-isr");
    let outage_ms = |cell: usize| cells[cell]["intervals"]["outage_ms"]["median"].as_f64();
    assert!(
        outage_ms(0) >= Some(500.0) && outage_ms(1) < outage_ms(0),
        "{cells:#?}"
    );
}

#[test]
fn with_root_a_power_cut_of_all_brokers_loses_records_only_without_fsync() {
    if has(loop_disks_available()) {
        assert_pair(
            "fault = 'power-cut-all'\nfsync = ['never', 'always']",
            "lost",
        );
    }
}

#[test]
fn with_root_a_leader_without_power_is_silent_until_its_session_ends() {
    if has(loop_disks_available()) {
        let cells = Sandbox::new().lab(&format!("{BRIEF}fault = 'power-cut-leader'"));
        assert_unharmed(&cells[0]);
        // The session is 1000 ms, counted from a heartbeat that came up to 100 ms earlier.
        let outage_ms = cells[0]["intervals"]["outage_ms"]["median"].as_f64();
        assert!(outage_ms >= Some(500.0), "{:#}", cells[0]);
    }
}

#[test]
fn settings_share_a_composed_fault_in_zones_and_each_gets_its_own_audit() {
    // No node falls silent here, and a short session would only fence one that a busy host delays.
    let brief = BRIEF.replace("session.timeout.ms = 1000", "session.timeout.ms = 8000");
    let plan = "zones = 3\nzone_rtt = '1ms'\npartitions = 3\nshare_faults = true\nmin_isr = [1, 2]
        fault = 'two-followers-down+wait+wipe:leader-zone'";
    assert_pair_in(&format!("{brief}{plan}"), "lost");
}

#[test]
fn with_kafka_an_isolated_leader_loses_records_at_acks_1_and_none_at_acks_all() {
    let kafka = std::env::var("KAFKA_HOME").map(drop);
    if has(kafka.map_err(|_| "this needs KAFKA_HOME, from scripts/fetch-kafka".to_owned())) {
        assert_pair(
            "target = 'kafka'\nfault = 'isolate-leader'\nacks = [1, 'all']",
            "lost",
        );
    }
}

#[test]
fn transactions_stay_whole_while_leaders_and_coordinators_are_killed() {
    let plan = "fault = 'kill-leader'\ntransaction = '10records'\nabort_every = 4
        partitions = 3\nproducers = 4\nkeys = 'random'";
    let cell = &Sandbox::new().lab(&format!("{BRIEF}{plan}"))[0];
    assert_unharmed(cell);
    assert_eq!(
        audit(cell, "torn") + audit(cell, "duplicated"),
        0,
        "{cell:#}"
    );
    for outcome in ["committed", "aborted"] {
        assert!(cell["transactions"][outcome].as_u64() > Some(0), "{cell:#}");
    }
}
