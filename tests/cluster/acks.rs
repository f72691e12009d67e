//! What each acks level waits for, and what the minimum refuses.

use acklog_loadgen::cluster::Controllers;
use kafka_protocol::ResponseError::{NotEnoughReplicas, NotEnoughReplicasAfterAppend};
use kafka_protocol::messages::ApiVersionsRequest;

use crate::support::*;

const NOTHING: [&str; 0] = [];

#[test]
fn only_acks_all_waits_for_a_frozen_follower_and_readers_wait_with_it() {
    let mut rig = Rig::new(spec(), &[]);
    let (mut writer, mut waiter) = (rig.connect(1), rig.connect(1));
    assert_eq!(writer.write(ALL, "before"), Ok(0));
    rig.cluster.freeze(3).unwrap();

    // Had acks=0 been answered, that reply would arrive in place of the next one.
    writer.start_write(0, "zero");
    writer.call(&ApiVersionsRequest::default()).unwrap();
    assert_eq!(writer.write(1, "one"), Ok(2));
    let hurried = request(ALL, batch("hurried")).with_timeout_ms(50);
    let response = writer.call_version(&hurried, PRODUCE_VERSION).unwrap();
    let timed_out = kafka_protocol::ResponseError::RequestTimedOut.code();
    assert_eq!(
        response.responses[0].partition_responses[0].error_code,
        timed_out
    );
    let waiting = waiter.start_write(ALL, "all");
    assert_eq!(writer.read_all().unwrap(), ["before"]);

    rig.cluster.thaw(3).unwrap();
    assert_eq!(waiter.finish_write(waiting), Ok(4));
    writer.expect(&["before", "zero", "one", "hurried", "all"]);
}

#[test]
fn committing_at_the_minimum_waits_for_no_frozen_follower_and_survives_the_leader() {
    let mut rig = Rig::new(spec(), &[("commit.rule", "min-isr")]);
    let controller = rig.cluster.controllers().next().unwrap().id();
    rig.wait_for_log(controller, "how many members hold all that is committed");
    // Broker 2 is the next in line, and is not fenced within this test.
    rig.cluster.freeze(2).unwrap();
    let mut client = rig.connect(1);
    let values = client.fill(0..100, 64 << 10);
    client.expect(&values);

    rig.cluster.kill(1).unwrap();
    rig.cluster.thaw(2).unwrap();
    let leader = rig.wait_for_isr(&[2, 3]);
    rig.connect(leader).expect(&values);
}

#[test]
fn writes_outlive_one_follower_are_refused_without_two_and_all_logs_end_identical() {
    for settings in [&[][..], &[SYNCED]] {
        let mut rig = Rig::new(spec(), settings);
        let mut client = rig.connect(1);
        assert_eq!(client.write(ALL, "three up"), Ok(0));

        rig.cluster.kill(3).unwrap();
        assert_eq!(client.write(ALL, "two up"), Ok(1));

        rig.cluster.kill(2).unwrap();
        rig.wait_for_isr(&[1]);
        assert_eq!(client.write(ALL, "refused"), Err(NotEnoughReplicas));
        assert_eq!(client.write(1, "one up"), Ok(2));
        client.start_write(0, "unanswered");
        assert_eq!(client.read_all().unwrap(), ["three up", "two up"]);

        rig.cluster.heal().unwrap();
        rig.wait_for_isr(&[1, 2, 3]);
        assert_eq!(client.write(ALL, "back"), Ok(4));
        client.expect(&["three up", "two up", "one up", "unanswered", "back"]);
        rig.assert_logs_identical();
    }
}

#[test]
fn a_waiting_write_is_refused_as_soon_as_the_isr_falls_under_the_topics_minimum() {
    // The brokers' own minimum is 2.
    let mut rig = Rig::new(spec(), &[("min.insync.replicas", "3")]);
    let (mut waiter, mut other) = (rig.connect(1), rig.connect(1));
    rig.cluster.freeze(3).unwrap();
    let waiting = waiter.start_write(ALL, "appended");
    // An offset past the log end is out of range, so this shows the append.
    wait_for("the append", || other.fetch(1).is_ok());
    rig.cluster.kill(3).unwrap();

    assert_eq!(
        waiter.finish_write(waiting),
        Err(NotEnoughReplicasAfterAppend)
    );
    assert_eq!(other.read_all().unwrap(), NOTHING);
    rig.cluster.heal().unwrap();
    other.expect(&["appended"]);
}

#[test]
fn a_lagging_follower_leaves_the_isr_and_returns_through_rolled_segments() {
    let spec = spec().set("replica.lag.time.max.ms", 2_000);
    let mut rig = Rig::new(spec, &[SMALL_SEGMENTS, ("min.insync.replicas", "1")]);
    let mut client = rig.connect(1);
    rig.cluster.freeze(3).unwrap();
    let values = client.fill(0..120, 100_000);
    let seen_by_leader = describe(&rig.cluster.node(1).address().to_string());
    assert!(!seen_by_leader.unwrap().isr.contains(&3));

    rig.cluster.thaw(3).unwrap();
    rig.wait_for_isr(&[1, 2, 3]);
    client.expect(&values);
    rig.assert_logs_identical();
}

#[test]
fn a_wiped_follower_is_rebuilt_from_where_retention_has_left_the_log() {
    let mut rig = Rig::new(spec(), &[SMALL_SEGMENTS, ("retention.bytes", "1048576")]);
    let mut client = rig.connect(1);
    rig.cluster.wipe(3).unwrap();
    let values = client.fill(0..50, 100_000);
    wait_for("retention", || client.fetch(0).is_err());

    rig.cluster.heal().unwrap();
    rig.wait_for_isr(&[1, 2, 3]);
    rig.cluster.kill(2).unwrap();
    rig.wait_for_isr(&[1, 3]);
    rig.cluster.kill(1).unwrap();
    rig.wait_for_isr(&[3]);
    rig.cluster.start(2).unwrap();
    rig.wait_for_isr(&[2, 3]);
    let mut client = rig.connect(3);
    assert_eq!(client.write(ALL, "next"), Ok(50));
    let (_, bytes) = client.fetch(49).unwrap();
    assert!(String::from_utf8_lossy(&bytes).contains(&values[49]));
}

#[test]
fn pipelined_writes_keep_their_order_across_acks_levels() {
    let rig = Rig::new(spec().controllers(Controllers::Combined(3)), &[SYNCED]);
    let mut client = rig.connect(1);
    let values: Vec<_> = (0..600).map(|number| value(number, 64)).collect();
    let levels = [ALL, 1, 0].into_iter().cycle();
    let sent: Vec<_> = (values.iter().zip(levels))
        .map(|(value, acks)| (client.start_write(acks, value), acks))
        .collect();
    for (offset, (correlation_id, acks)) in (0..).zip(sent) {
        if acks != 0 {
            assert_eq!(client.finish_write(correlation_id), Ok(offset));
        }
    }
    client.expect(&values);
}
