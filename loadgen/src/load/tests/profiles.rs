//! The habits of stock clients: buffers, backoffs and quotas.

use kafka_protocol::ResponseError::NotEnoughReplicas;

use super::harness::Harness;
use super::*;
use crate::load::ClientProfile;
use crate::load::actor::BrokerSlot;

fn like(profile: ClientProfile) -> Workload {
    let mut workload = steady();
    workload.use_profile(profile);
    workload
}

#[test]
fn every_profile_lingers_as_its_client_does_and_reads_back_whole() {
    use ClientProfile::*;
    // kafka-go's batch of 100 records is full long before its second is over.
    for (profile, linger_us) in [
        (Java, 5e3),
        (Librdkafka, 5e3),
        (FranzGo, 10e3),
        (KafkaGo, 99e3),
    ] {
        let result = Harness::new(like(profile), 1).finish(false);
        assert_eq!(result.audit, clean(500), "{profile}");
        assert_eq!(result.send_delay.max_us(), linger_us, "{profile}");
        assert_eq!(
            Harness::new(like(profile), 4).finish(false).audit,
            clean(500)
        );
    }
}

#[test]
fn a_stock_client_waits_out_its_timeout_on_a_silent_leader() {
    let workload = Workload {
        request_timeout: ms(1500),
        duration: ms(2000),
        consumers: 0,
        ..like(ClientProfile::Java)
    };
    let mut harness = Harness::new(workload, 1);
    harness.run_until(100);
    harness.frozen[0] = true;
    harness.brokers.logs[0].leader = Some(BrokerSlot(1));
    let result = harness.finish(false);
    assert_eq!(result.audit, clean(2000));
    assert!(
        (1500.0..1600.0).contains(&result.outage_ms),
        "{}",
        result.outage_ms
    );
}

#[test]
fn a_retry_that_goes_to_the_silent_leader_again_costs_no_second_timeout() {
    let workload = Workload {
        request_timeout: ms(1500),
        duration: ms(4000),
        consumers: 0,
        ..like(ClientProfile::Java)
    };
    let mut harness = Harness::new(workload, 1);
    harness.run_until(100);
    harness.frozen[0] = true;
    harness.run_until(2100);
    harness.brokers.logs[0].leader = Some(BrokerSlot(1));
    let outage = harness.finish(false).outage_ms;
    assert!((2000.0..2100.0).contains(&outage), "{outage}");
}

#[test]
fn a_backoff_doubles_up_to_its_maximum() {
    let workload = Workload {
        duration: ms(5000),
        rate: Rate::Serial,
        give_up_after: ms(0),
        ..like(ClientProfile::Java)
    };
    let mut harness = Harness::new(workload, 1);
    harness.brokers.logs[0].refusal = Some(NotEnoughReplicas);
    // After 0.1, 0.3, 0.7, 1.5, 2.5, 3.5, 4.5 and 5.5 s, each pause give or take a fifth.
    let retries = harness.finish(false).retries;
    assert!((8..=9).contains(&retries), "{retries}");
}

#[test]
fn flat_out_the_wait_in_a_full_buffer_is_part_of_the_latency() {
    let workload = Workload {
        rate: Rate::Max,
        warmup: ms(100),
        duration: ms(200),
        batch_records: 10,
        buffer_records: 1000,
        ..steady()
    };
    // Five batches go each millisecond, so a record is in the buffer for twenty.
    let result = Harness::new(workload, 1).finish(false);
    assert_eq!((result.acked, result.ack.max_us()), (10_000, 20_000.0));
}

#[test]
fn a_throttled_client_pauses_and_reports_it() {
    let workload = Workload {
        rate: Rate::Serial,
        ..steady()
    };
    let mut harness = Harness::new(workload, 1);
    harness.brokers.throttle_time_ms = 49;
    let result = harness.finish(false);
    assert_eq!((result.acked, result.audit.lost), (10, 0));
    assert!(
        result.throttled_ms >= 2.0 * 490.0,
        "{}",
        result.throttled_ms
    );
}

#[test]
fn the_time_after_a_drain_begins_when_the_backlog_is_gone() {
    let workload = Workload {
        backlog_bytes: 32 * 200,
        after_drain: ms(100),
        ..steady()
    };
    let result = Harness::new(workload, 1).finish(false);
    assert_eq!(
        (result.drain.unwrap().seconds, result.seconds),
        (0.012, 0.312)
    );
}

#[test]
fn a_consumer_with_a_rack_reads_from_the_follower_until_that_fails() {
    let workload = Workload {
        client_rack: Some("near".into()),
        ..steady()
    };
    let mut harness = Harness::new(workload, 1);
    harness.brokers.logs[0].follower = Some(crate::load::actor::BrokerSlot(1));
    harness.run_until(250);
    let [from_leader, from_follower] = harness.brokers.fetched;
    assert!(from_leader == 0 && from_follower > 0);
    harness.brokers.logs[0].follower = None;
    let result = harness.finish(false);
    assert_eq!((result.audit, result.disturbed), (clean(500), false));
    assert!(result.end_to_end.max_us() < 10e3);
}
