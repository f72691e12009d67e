//! What is sent when, and how it is timed.

use super::harness::Harness;
use super::*;
use crate::load::{Arrivals, Compression, Keys};
use crate::results::Acks;

#[test]
fn the_warm_up_is_audited_but_not_timed() {
    let mut harness = Harness::new(
        Workload {
            warmup: ms(100),
            ..steady()
        },
        1,
    );
    let result = harness.finish(false);
    assert_eq!(result.audit, clean(600));
    assert_eq!((result.offered, result.acked, result.unsent), (500, 500, 0));
    assert_eq!((result.ack.count(), result.end_to_end.count()), (500, 500));
    assert_eq!(
        (result.ack.max_us(), result.send_delay.max_us()),
        (1000.0, 0.0)
    );
    assert_eq!(result.timeline.acked, [5; 100]);
    assert_eq!(result.timeline.unreplicated, [0; 100]);
    assert!(harness.millisecond() < 605, "nothing is left to wait for");
}

#[test]
fn a_freeze_is_charged_to_every_record_that_fell_due_in_it() {
    let mut harness = Harness::new(
        Workload {
            duration: ms(2000),
            ..steady()
        },
        1,
    );
    harness.run_until(500);
    harness.frozen[0] = true;
    harness.run_until(1500);
    harness.frozen[0] = false;
    let result = harness.finish(false);
    assert_eq!((result.audit, result.ack.count()), (clean(2000), 2000));
    assert_eq!(
        (result.ack.max_us(), result.outage_ms),
        (1_001_000.0, 1001.0)
    );
    // Half of all records waited, evenly from nothing to a second.
    let p75 = result.ack.quantile_us(0.75);
    assert!((495_000.0..510_000.0).contains(&p75), "{p75}");
    // The timeline outgrew its 200 steps, and lost nothing in doubling them.
    assert_eq!(
        (result.timeline.step_ms, result.timeline.acked.len()),
        (10, 200)
    );
    assert_eq!(result.timeline.acked[51..150], [0; 99]);
    let sliced: Vec<_> = result
        .slices
        .iter()
        .map(|slice| slice.ack.count())
        .collect();
    assert_eq!(sliced, [500, 1500]);
}

#[test]
fn an_overloaded_run_ends_and_counts_what_it_never_sent() {
    let workload = Workload {
        rate: Rate::Fixed(100_000_000),
        batch_bytes: 0,
        grace: ms(100),
        ..steady()
    };
    let mut harness = Harness::new(workload, 1);
    harness.speed = 1;
    let result = harness.finish(false);
    assert_eq!(result.audit, clean(605));
    assert_eq!(
        (result.offered, result.unsent),
        (50_000_000, 50_000_000 - 605)
    );
    assert!(result.ack.max_us() > 600_000.0);
}

#[test]
fn a_stopped_run_covers_the_window_that_it_had() {
    let mut harness = Harness::new(
        Workload {
            duration: ms(600_000),
            ..steady()
        },
        1,
    );
    harness.run_until(250);
    harness.stop();
    let result = harness.finish(false);
    assert_eq!(
        (result.seconds, result.offered, result.audit),
        (0.25, 250, clean(250))
    );
    assert_eq!(result.timeline.acked.len(), 50);
}

#[test]
fn serial_keeps_one_record_in_flight_at_every_acks_level() {
    for acks in [Acks::Zero, Acks::One, Acks::All] {
        let result = Harness::new(
            Workload {
                rate: Rate::Serial,
                acks,
                ..steady()
            },
            1,
        )
        .finish(false);
        assert_eq!(
            (result.audit.sent, result.audit.read, result.batches),
            (500, 500, 500),
            "{acks}"
        );
    }
}

#[test]
fn flat_out_fills_every_batch_and_the_window() {
    let workload = Workload {
        rate: Rate::Max,
        duration: ms(50),
        batch_bytes: 1000,
        ..steady()
    };
    let result = Harness::new(workload, 1).finish(false);
    assert_eq!((result.batches, result.batch_bytes), (50 * 5, 50 * 5 * 997));
    assert_eq!((result.audit, result.unsent), (clean(50 * 5 * 24), 0));
}

#[test]
fn a_batch_goes_when_it_is_full_or_has_lingered() {
    let lingering = Workload {
        linger: ms(9),
        ..steady()
    };
    let result = Harness::new(lingering.clone(), 1).finish(false);
    assert_eq!((result.batches, result.send_delay.max_us()), (50, 9000.0));
    let result = Harness::new(
        Workload {
            batch_bytes: 220,
            ..lingering
        },
        1,
    )
    .finish(false);
    assert_eq!((result.batches, result.send_delay.max_us()), (125, 3000.0));
}

#[test]
fn without_acks_throughput_is_what_the_broker_took_in() {
    let workload = Workload {
        acks: Acks::Zero,
        rate: Rate::Max,
        batch_bytes: 0,
        consumers: 0,
        warmup: ms(100),
        ..steady()
    };
    let mut harness = Harness::new(workload, 1);
    harness.speed = 1;
    let result = harness.finish(false);
    assert!(result.audit.sent > 690, "the socket holds a hundred more");
    assert_eq!(
        (result.audit.read, result.audit.lost),
        (result.audit.sent, 0)
    );
    assert!(
        (495..=500).contains(&result.delivered),
        "{}",
        result.delivered
    );
    assert!(result.ack.is_empty() && result.end_to_end.is_empty());
}

#[test]
fn every_shape_of_workload_reads_back_whole() {
    use Compression::*;
    let keys = [Keys::None, Keys::RoundRobin, Keys::Random]
        .into_iter()
        .cycle();
    for (compression, keys) in [None, Gzip, Snappy, Lz4, Zstd].into_iter().zip(keys) {
        let workload = Workload {
            compression,
            keys,
            arrivals: Arrivals::Poisson,
            rate: Rate::Fixed(10_000),
            duration: ms(50),
            linger: ms(20),
            record_bytes: 300,
            batch_bytes: 4000,
            random_percent: 10,
            producers: 3,
            subscriptions: 2,
            consumers: 2,
            ..steady()
        };
        let mut harness = Harness::new(workload, 5);
        let result = harness.finish(false);
        assert_eq!(result.audit, clean(result.offered), "{compression}");
        assert_eq!(result.end_to_end.count(), 2 * result.offered);
        assert!(harness.brokers.logs.iter().all(|log| log.end() > 0));
        let has_shrunk = result.batch_bytes < 200 * result.batch_records;
        assert_eq!(has_shrunk, compression != None, "{compression}");
    }
}

#[test]
fn a_fetch_session_names_only_what_moved_and_survives_eviction() {
    let mut harness = Harness::new(steady(), 20);
    harness.run_until(250);
    harness.brokers.sessions.clear();
    let result = harness.finish(false);
    assert_eq!((result.audit, result.end_to_end.count()), (clean(500), 500));
    assert_eq!(harness.brokers.widest_incremental_fetch, Some(1));
    assert_eq!(
        harness.brokers.sessions.len(),
        2,
        "each broker has a new one"
    );
}

#[test]
fn a_backlog_piles_up_and_its_drain_is_timed() {
    let result = Harness::new(
        Workload {
            backlog_bytes: 32 * 200,
            ..steady()
        },
        1,
    )
    .finish(false);
    assert_eq!(result.timeline.delivered[..40], [0; 40]);
    // Each fetch takes a millisecond, and gains 19 records on the producer.
    let drain = result.drain.unwrap();
    assert_eq!(
        (drain.bytes, drain.seconds, result.audit),
        (6400, 0.012, clean(500))
    );
}
