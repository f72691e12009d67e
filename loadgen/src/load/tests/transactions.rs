//! Transactional producers, `read_committed` consumers, and the audit of atomicity.

use acklog_protocol::batch::Outcome;
use kafka_protocol::ResponseError::{CoordinatorLoadInProgress, InvalidTxnState, MessageTooLarge};

use super::harness::Harness;
use super::*;
use crate::load::Keys;
use crate::load::actor::BrokerSlot;

/// Every transaction of ten records writes to both partitions.
fn start(size: &str, abort_every: u32) -> Harness {
    let mut workload = Workload {
        abort_every,
        keys: Keys::RoundRobin,
        ..steady()
    };
    workload.set("transaction", size).unwrap();
    Harness::new(workload, 2)
}

#[test]
fn a_record_is_acknowledged_and_read_only_once_it_is_committed() {
    for (size, commits) in [("10records", 50..=50), ("50ms", 9..=10)] {
        let result = start(size, 0).finish(false);
        let transactions = result.transactions.unwrap();
        assert_eq!(result.audit, clean(500), "{size}");
        assert!(commits.contains(&transactions.committed), "{size}");
        assert_eq!(transactions.commit.count(), transactions.committed);
        let first_waits_us = (500 / commits.end() - 1) as f64 * 1e3;
        assert!(result.ack.max_us() > first_waits_us, "{size}");
        assert!(result.end_to_end.max_us() > first_waits_us, "{size}");
        assert!(transactions.commit.max_us() < 5e3, "{size}");
        assert!(!result.disturbed);
    }
}

#[test]
fn a_commit_does_not_wait_for_the_linger() {
    let mut workload = Workload {
        linger: ms(200),
        ..steady()
    };
    workload.set("transaction", "10records").unwrap();
    let result = Harness::new(workload, 1).finish(false);
    assert!(result.ack.max_us() < 15e3, "{}", result.ack.max_us());
}

#[test]
fn aborted_records_are_not_read_and_are_no_loss() {
    let result = start("10records", 5).finish(true);
    let expected = Audit {
        sent: 500,
        refused: 100,
        ..clean(400)
    };
    assert_eq!((result.audit, result.offered), (expected, 400));
    assert_eq!(result.transactions.unwrap().aborted, 10);
}

#[test]
fn a_transaction_with_different_markers_is_torn() {
    let run = |marker| {
        let mut harness = start("10records", 5);
        harness.brokers.coordinator.forced_marker = Some(marker);
        harness.finish(false).audit
    };
    let audit = run(Outcome::Commit);
    assert!(audit.phantom > 0 && audit.lost == 0, "{audit:?}");
    assert_eq!(audit.torn, 10);
    let audit = run(Outcome::Abort);
    assert!(audit.phantom == 0 && audit.lost > 0, "{audit:?}");
    assert_eq!(audit.torn, 40);
}

#[test]
fn a_commit_in_doubt_may_be_whole_or_absent_but_not_torn() {
    for (forced_marker, torn) in [(None, 0), (Some(Outcome::Commit), 1)] {
        let mut harness = start("10records", 0);
        harness.run_until(105);
        harness.brokers.coordinator.refusal = Some(InvalidTxnState);
        harness.brokers.coordinator.forced_marker = forced_marker;
        harness.run_until(115);
        harness.brokers.coordinator.refusal = None;
        let result = harness.finish(false);
        let Audit { unknown, lost, .. } = result.audit;
        assert_eq!((unknown, lost, result.audit.torn), (10, 0, torn));
        assert_eq!(result.transactions.unwrap().in_doubt, 1);
    }
}

#[test]
fn a_refused_batch_aborts_its_whole_transaction() {
    let mut harness = start("10records", 0);
    harness.run_until(100);
    harness.brokers.logs[1].refusal = Some(MessageTooLarge);
    harness.run_until(150);
    harness.brokers.logs[1].refusal = None;
    let result = harness.finish(false);
    let failed = result.transactions.unwrap().failed;
    let expected = Audit {
        sent: 500,
        refused: 10 * failed,
        ..clean(500 - 10 * failed)
    };
    assert!(failed > 0);
    assert_eq!(result.audit, expected);
}

#[test]
fn a_commit_outlasts_lost_replies_and_a_loading_coordinator() {
    let mut harness = start("10records", 0);
    harness.brokers.coordinator.refusal = Some(CoordinatorLoadInProgress);
    harness.run_until(100);
    harness.brokers.coordinator.refusal = None;
    for millisecond in (100..400).step_by(17) {
        harness.run_until(millisecond);
        harness.disconnect(BrokerSlot(millisecond as usize % 2));
    }
    let result = harness.finish(false);
    assert_eq!(result.audit, clean(500));
    assert!(result.outage_ms >= 90.0, "{}", result.outage_ms);
}
