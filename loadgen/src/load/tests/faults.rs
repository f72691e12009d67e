//! What the audit makes of a cluster that misbehaves.

use acklog_protocol::Timestamp;
use acklog_protocol::batch::{BatchBuilder, Codec};
use kafka_protocol::ResponseError::{MessageTooLarge, NotEnoughReplicas};

use super::harness::Harness;
use super::*;
use crate::load::actor::BrokerSlot;
use crate::results::{Acks, Measurement};

fn errors(result: &Measurement) -> Vec<&str> {
    result.errors.keys().map(String::as_str).collect()
}

#[test]
fn a_lost_a_doubled_a_reordered_and_a_damaged_record_are_each_counted() {
    type Plant = fn(&mut std::collections::VecDeque<Vec<u8>>);
    let gone = Audit {
        read: 499,
        lost: 1,
        ..clean(500)
    };
    let plants: [(Plant, Audit); 5] = [
        (|log| _ = log.remove(250), gone),
        (|log| _ = log.pop_back(), gone),
        (
            |log| log.push_back(log[250].clone()),
            Audit {
                duplicated: 1,
                ..clean(500)
            },
        ),
        (
            |log| log.swap(250, 251),
            Audit {
                reordered: 1,
                ..clean(500)
            },
        ),
        (|log| log[250][95] ^= 1, Audit { corrupt: 1, ..gone }),
    ];
    // A live consumer has seen the log as it was, and must not vouch for it.
    for (consumers, (plant, expected)) in [0, 1].into_iter().flat_map(|n| plants.map(|p| (n, p))) {
        let mut harness = Harness::new(
            Workload {
                consumers,
                ..steady()
            },
            1,
        );
        harness.run_until(510);
        harness.brokers.logs[0].rewrite(plant);
        assert_eq!(harness.finish(consumers > 0).audit, expected);
        assert!(
            harness.millisecond() < 600,
            "a loss is proved, not waited out"
        );
    }
}

#[test]
fn a_truncation_under_the_reader_is_noticed_without_being_told() {
    let mut harness = Harness::new(
        Workload {
            acks: Acks::One,
            ..steady()
        },
        1,
    );
    harness.run_until(300);
    harness.brokers.logs[0].batches.truncate(200);
    assert_eq!(
        harness.finish(false).audit,
        Audit {
            read: 400,
            lost: 100,
            ..clean(500)
        }
    );
}

#[test]
fn a_run_says_whether_it_was_disturbed() {
    assert!(!Harness::new(steady(), 1).finish(false).disturbed);
    let mut harness = Harness::new(steady(), 1);
    harness.run_until(200);
    harness.disconnect(BrokerSlot(0));
    assert!(harness.finish(false).disturbed);
}

#[test]
fn without_acks_an_emptied_log_is_read_again_from_its_start() {
    // The run begins at offset 1000. What lay below that excuses no loss.
    for restart_at in [0, 900, 1000] {
        let workload = Workload {
            acks: Acks::Zero,
            ..steady()
        };
        let mut harness = Harness::starting_at(1000, workload, 1);
        harness.run_until(200);
        let log = &mut harness.brokers.logs[0];
        let lost = (log.end() - 1000) as u64;
        log.batches.clear();
        log.start = restart_at;
        let expected = Audit {
            acked: 0,
            read: 500 - lost,
            lost,
            ..clean(500)
        };
        assert!(lost > 0);
        assert_eq!(harness.finish(true).audit, expected, "from {restart_at}");
    }
}

#[test]
fn other_peoples_records_are_ignored() {
    let mut harness = Harness::new(steady(), 1);
    for (millisecond, value) in [
        (100, None),
        (200, Some(&b"short"[..])),
        (300, Some(&[0; 32])),
    ] {
        harness.run_until(millisecond);
        let mut builder = BatchBuilder::new();
        builder.push(Timestamp(0), None, value);
        harness.brokers.logs[0].append(builder.finish(Codec::Gzip, None).to_vec());
    }
    assert_eq!(harness.finish(true).audit, clean(500));
}

#[test]
fn a_run_that_is_refused_from_the_start_ends_early_with_no_latency() {
    for (refusal, name) in [
        (NotEnoughReplicas, "NOT_ENOUGH_REPLICAS"),
        (MessageTooLarge, "MESSAGE_TOO_LARGE"),
    ] {
        let mut harness = Harness::new(
            Workload {
                duration: ms(50_000),
                give_up_after: ms(100),
                ..steady()
            },
            1,
        );
        harness.brokers.logs[0].refusal = Some(refusal);
        let result = harness.finish(false);
        let sent = result.audit.sent;
        assert!(
            (100..=101).contains(&sent) && harness.millisecond() < 130,
            "{sent}"
        );
        assert_eq!(
            result.audit,
            Audit {
                sent,
                refused: sent,
                ..Audit::default()
            }
        );
        assert_eq!((errors(&result), result.ack.count()), (vec![name], 0));
    }
}

#[test]
fn a_refusal_after_a_timeout_leaves_the_record_unknown() {
    let mut harness = Harness::new(
        Workload {
            request_timeout: ms(100),
            in_flight: 1,
            ..steady()
        },
        1,
    );
    harness.run_until(200);
    harness.drops_acks = true;
    harness.run_until(250);
    (harness.drops_acks, harness.brokers.logs[0].refusal) = (false, Some(NotEnoughReplicas));
    let result = harness.finish(false);
    let expected = Audit {
        acked: 200,
        unknown: 1,
        refused: 299,
        read: 201,
        ..clean(500)
    };
    assert_eq!(
        (result.audit, errors(&result)),
        (expected, vec!["NOT_ENOUGH_REPLICAS", "TIMEOUT"])
    );
    assert_eq!(result.outage_ms, 300.0);
}

#[test]
fn lost_acks_double_records_unless_the_producer_is_idempotent_or_does_not_retry() {
    let run = |idempotence, retries| {
        let mut harness = Harness::new(
            Workload {
                idempotence,
                retries,
                ..steady()
            },
            1,
        );
        harness.run_until(200);
        harness.drops_acks = true;
        harness.run_until(250);
        harness.drops_acks = false;
        harness.disconnect(BrokerSlot(0));
        let result = harness.finish(false);
        (result.audit, result.retries)
    };
    assert_eq!(
        run(false, 9),
        (
            Audit {
                duplicated: 5,
                ..clean(500)
            },
            5
        )
    );
    assert_eq!(run(true, 9), (clean(500), 5));
    assert_eq!(
        run(false, 0),
        (
            Audit {
                acked: 495,
                unknown: 5,
                ..clean(500)
            },
            0
        )
    );
}

#[test]
fn records_that_are_lost_at_acks_0_do_not_hide_the_outage() {
    let workload = Workload {
        acks: Acks::Zero,
        ..steady()
    };
    let mut harness = Harness::new(workload, 1);
    harness.run_until(100);
    harness.frozen[0] = true;
    harness.run_until(300);
    harness.brokers.logs[0].leader = Some(BrokerSlot(1));
    let result = harness.finish(false);
    assert!(result.audit.lost > 0, "{:?}", result.audit);
    assert!(result.outage_ms >= 200.0, "{}", result.outage_ms);
}

#[test]
fn a_frozen_leader_is_left_as_soon_as_another_is_named() {
    let mut harness = Harness::new(steady(), 1);
    harness.run_until(100);
    harness.frozen[0] = true;
    harness.brokers.logs[0].leader = Some(BrokerSlot(1));
    let result = harness.finish(false);
    assert_eq!(
        (result.audit, errors(&result)),
        (clean(500), vec!["LEADER_MOVED"])
    );
    assert!(
        (200.0..270.0).contains(&result.outage_ms),
        "{}",
        result.outage_ms
    );
}

#[test]
fn records_on_an_offline_partition_are_unavailable() {
    let mut harness = Harness::new(
        Workload {
            batch_bytes: 0,
            ..steady()
        },
        2,
    );
    harness.run_until(510);
    harness.brokers.logs[1].leader = None;
    assert_eq!(
        harness.finish(true).audit,
        Audit {
            read: 250,
            unavailable: 250,
            ..clean(500)
        }
    );
}

#[test]
fn records_above_a_held_high_watermark_are_charted_and_are_not_lost() {
    let mut harness = Harness::new(
        Workload {
            acks: Acks::One,
            ..steady()
        },
        1,
    );
    harness.brokers.logs[0].committed_up_to = Some(400);
    let result = harness.finish(false);
    assert_eq!(
        result.audit,
        Audit {
            read: 400,
            unavailable: 100,
            ..clean(500)
        }
    );
    let unreplicated = &result.timeline.unreplicated;
    assert_eq!((unreplicated[79], unreplicated[99]), (0, 98));
}

#[test]
fn records_that_retention_removed_unread_have_expired() {
    for (consumers, expired) in [(0, 300), (1, 0)] {
        let mut harness = Harness::new(
            Workload {
                consumers,
                producers: 3,
                ..steady()
            },
            1,
        );
        harness.run_until(400);
        harness.brokers.logs[0].retain_from(300);
        assert_eq!(
            harness.finish(true).audit,
            Audit {
                read: 500 - expired,
                expired,
                ..clean(500)
            }
        );
    }
}

/// While followers lag by more than the log retains, a segment goes as soon as it is committed.
/// That can fall between any two requests of the drain.
#[test]
fn retention_that_overtakes_the_drain_is_not_the_end_of_the_log() {
    for acks in [Acks::Zero, Acks::One] {
        for millisecond in 520..526 {
            let mut harness = Harness::new(Workload { acks, ..steady() }, 1);
            harness.brokers.logs[0].committed_up_to = Some(400);
            harness.planned = Some((millisecond, |brokers| {
                brokers.logs[0].committed_up_to = None;
                brokers.logs[0].retain_from(450);
            }));
            let audit = harness.finish(false).audit;
            assert_eq!(
                (audit.read, audit.expired, audit.lost, audit.unavailable),
                (450, 50, 0, 0),
                "{acks:?}, at {millisecond} ms"
            );
        }
    }
}

/// None of these faults loses what was appended, so the audit must find no loss, and under
/// idempotence nothing doubled or reordered.
#[test]
fn outcomes_stay_true_under_random_faults() {
    let (mut doubled, mut reordered, mut refused, mut unknown) = (0, 0, 0, 0);
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let idempotence = seed % 2 == 0;
        let workload = Workload {
            idempotence,
            retries: [1, 2, u32::MAX][random.usize(..3)],
            retry_backoff: ms(random.u64(..5)),
            request_timeout: ms(30),
            duration: ms(300),
            give_up_after: ms(0),
            batch_bytes: 150,
            producers: 2,
            ..steady()
        };
        let mut harness = Harness::new(workload, 2);
        harness.speed = 1;
        while harness.millisecond() < 290 {
            let (log, slot) = (
                &mut harness.brokers.logs[random.usize(..2)],
                BrokerSlot(random.usize(..2)),
            );
            match random.u8(..8) {
                0 => log.refusal = Some(NotEnoughReplicas),
                1 => log.leader = Some(slot).filter(|_| random.u8(..4) > 0),
                2 => {
                    harness.drops_acks = true;
                    harness.run_until(harness.millisecond() + 3);
                    harness.drops_acks = false;
                    (0..2).for_each(|slot| harness.disconnect(BrokerSlot(slot)));
                }
                3 => harness.disconnect(slot),
                4 => log.retain_from(log.end() - 30),
                _ => log.refusal = None,
            }
            harness.run_until(harness.millisecond() + random.u64(..6));
        }
        for log in &mut harness.brokers.logs {
            (log.refusal, log.leader) = (None, log.leader.or(Some(BrokerSlot(0))));
        }
        let audit = harness.finish(true).audit;
        let story = format!("seed {seed}: {audit:?}");
        assert_eq!(audit.acked + audit.refused + audit.unknown, 300, "{story}");
        assert_eq!(
            audit.lost + audit.unavailable + audit.phantom + audit.corrupt,
            0,
            "{story}"
        );
        assert!(audit.read + audit.expired >= audit.acked, "{story}");
        assert!(
            !idempotence || audit.duplicated + audit.reordered == 0,
            "{story}"
        );
        doubled += audit.duplicated;
        reordered += audit.reordered;
        refused += audit.refused;
        unknown += audit.unknown;
    }
    assert!(
        [doubled, reordered, refused, unknown]
            .iter()
            .all(|&count| count > 0)
    );
}
