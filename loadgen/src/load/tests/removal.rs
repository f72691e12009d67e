//! Records that are gone from the start of the log, or from its middle.

use super::harness::Harness;
use super::*;
use crate::load::Keys;
use crate::load::actor::BrokerSlot;
use crate::load::audit::Cleanup;
use crate::results::Acks;

/// Kafka's defaults, but for `changes`.
fn topic(changes: &[(&str, &'static str)]) -> Option<Cleanup> {
    let defaults = [
        ("cleanup.policy", "delete"),
        ("retention.ms", "604800000"),
        ("retention.bytes", "-1"),
        ("segment.bytes", "1000"),
    ];
    let all = || changes.iter().chain(&defaults);
    Cleanup::from_settings(|name| Some(all().find(|(known, _)| *known == name)?.1))
}

#[test]
fn a_log_start_that_the_settings_do_not_explain_is_a_loss() {
    // Each record takes 100 bytes, so 20,000 are left. The figures are read, lost and expired.
    for (cleanup, expected) in [
        (topic(&[("retention.ms", "-1")]), [200, 300, 0]),
        (topic(&[]), [200, 300, 0]),
        (topic(&[("retention.bytes", "40000")]), [200, 300, 0]),
        (topic(&[("retention.bytes", "20000")]), [500, 0, 0]),
        (topic(&[("retention.ms", "100")]), [500, 0, 0]),
        (
            topic(&[("retention.ms", "100"), ("cleanup.policy", "compact")]),
            [200, 300, 0],
        ),
        (None, [200, 0, 300]),
    ] {
        for after_faults in [false, true] {
            let mut harness = Harness::new(steady(), 1);
            harness.cleanup = cleanup;
            harness.run_until(400);
            harness.brokers.logs[0].retain_from(300);
            let audit = harness.finish(after_faults).audit;
            let found = [audit.read, audit.lost, audit.expired];
            assert_eq!(found, expected, "{cleanup:?}, {after_faults}");
        }
    }
}

#[test]
fn expired_duplicates_do_not_hide_the_losses_beside_them() {
    let workload = Workload {
        acks: Acks::One,
        consumers: 0,
        ..steady()
    };
    let mut harness = Harness::new(workload, 1);
    harness.run_until(100);
    harness.drops_acks = true;
    harness.run_until(110);
    harness.drops_acks = false;
    harness.disconnect(BrokerSlot(0));
    harness.run_until(200);
    let log = &mut harness.brokers.logs[0];
    assert_eq!(log.end(), 205, "five are there twice");
    log.batches.truncate(log.batches.len() - 3);
    harness.run_until(400);
    harness.brokers.logs[0].retain_from(300);
    let audit = harness.finish(true).audit;
    assert_eq!((audit.lost, audit.expired, audit.read), (3, 295, 202));
}

#[test]
fn compaction_accounts_for_superseded_records_only() {
    // 12,000 records in batches of ten, of which the first 2,000 are superseded.
    let run = |policy, removed: std::ops::Range<usize>| {
        let workload = Workload {
            keys: Keys::RoundRobin,
            rate: Rate::Fixed(40_000),
            duration: ms(300),
            linger: ms(100),
            batch_records: 10,
            consumers: 0,
            ..steady()
        };
        let mut harness = Harness::new(workload, 1);
        harness.cleanup = topic(&[("cleanup.policy", policy)]);
        harness.run_until_sent();
        harness.brokers.logs[0].batches.drain(removed);
        let audit = harness.finish(false).audit;
        (audit.read, audit.compacted, audit.lost, audit.expired)
    };
    assert_eq!(run("compact", 0..200), (10_000, 2000, 0, 0));
    assert_eq!(run("compact,delete", 50..203), (10_470, 1500, 30, 0));
    assert_eq!(run("delete", 50..200), (10_500, 0, 1500, 0));
}
