//! How long a broker stays after it has handed its partitions over. Scenarios write with a version
//! of Produce that has no leader hints.

use crate::stage::*;

const DRAIN_TIME: Duration = Duration::from_secs(9);
const SINCE_HANDOVER: Duration = Duration::from_millis(10);

/// Broker 1 has taken a write, and has just been told to stop.
fn stopping() -> Stage {
    let setup = Setup {
        drain_time: DRAIN_TIME,
        ..Setup::default()
    };
    let mut stage = Stage::on(setup, &[]);
    stage.commit(1);
    stage.stop(1);
    let id = stage.id;
    stage.run_until(|world| world.leader(id) == Some(2));
    stage.run_for(SINCE_HANDOVER);
    stage
}

#[test]
fn ten_attempts_with_kafka_gos_backoffs_outlast_two_of_its_refreshes() {
    for first_after in [0, 500, 1_000, 4_000, 5_500].map(Duration::from_millis) {
        let mut stage = stopping();
        let handover = stage.elapsed() - SINCE_HANDOVER;
        stage.run_for(first_after);
        for attempt in 1..10 {
            if stage.is_running(1) {
                let refusal = stage.write(1, Acks::All).unwrap_err();
                assert!(matches!(refusal, NotLeaderOrFollower | NetworkException));
            }
            stage.run_for((attempt * attempt * 100 * MILLISECOND).min(SECOND));
        }
        let last_attempt = stage.elapsed() - handover;
        assert!(
            last_attempt >= 12 * SECOND,
            "{first_after:?}: {last_attempt:?}"
        );
        assert!(!stage.is_running(1));
        stage.finish();
    }
}

#[test]
fn the_first_refusals_come_at_once_and_the_stay_has_a_limit() {
    let mut stage = stopping();
    let handover = stage.elapsed();
    assert_eq!(stage.write(1, Acks::All), Err(NotLeaderOrFollower));
    assert!(stage.elapsed() - handover < 100 * MILLISECOND);
    while stage.write(1, Acks::All) == Err(NotLeaderOrFollower) {
        stage.run_for(100 * MILLISECOND);
    }
    assert!((stage.elapsed() - handover).abs_diff(DRAIN_TIME) < SECOND / 2);
    stage.finish();
}

#[test]
fn a_broker_does_not_stay_without_a_producer_or_without_a_successor() {
    let mut stage = stopping();
    for hosts in [&[3][..], &[2, 1]] {
        stage.stop(hosts[0]);
        let waited = stage.run_until(|world| hosts.iter().all(|&host| !world.is_running(host)));
        assert!(waited < SECOND, "{hosts:?}: {waited:?}");
    }
    stage.finish();
}
