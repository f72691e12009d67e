//! What the generator records when a real broker misbehaves.

use acklog_loadgen::load::{Load, Options, TopicSpec, Workload};
use acklog_loadgen::results::{Acks, Audit, Rate};
use acklog_protocol::batch::Codec;
use acklog_protocol::client::{self, Consumer, Event, Position, Producer, Start};

use super::*;

const TOPIC: &str = "t";

fn connect(cluster: &Cluster) -> client::Cluster {
    client::Cluster::connect(&cluster.bootstrap()).unwrap()
}

/// A thousand records a second, until it is stopped.
fn open_ended() -> Workload {
    Workload {
        rate: Rate::Fixed(1000),
        warmup: Duration::ZERO,
        duration: WAIT_LIMIT * 5,
        record_bytes: 100,
        request_timeout: WAIT_LIMIT,
        grace: WAIT_LIMIT,
        ..Workload::default()
    }
}

fn start(cluster: &Cluster, workload: &Workload) -> Load {
    TopicSpec::default()
        .ensure(&mut connect(cluster), TOPIC)
        .unwrap();
    let options = Options {
        bootstrap: vec![cluster.bootstrap()],
        topics: vec![TOPIC.into()],
        ..Options::default()
    };
    Load::start(&options, workload).unwrap()
}

fn wait_for_acks(load: &Load, more: u64) {
    let target = load.progress().acked + more;
    wait_for("writes to be acknowledged", || {
        load.progress().acked >= target
    });
}

fn leader(cluster: &Cluster) -> i32 {
    let topic = connect(cluster).wait_for_topic(TOPIC, WAIT_LIMIT, client::Topic::is_healthy);
    topic.unwrap().partitions[0].leader.unwrap()
}

fn clean(records: u64) -> Audit {
    Audit {
        sent: records,
        acked: records,
        read: records,
        ..Audit::default()
    }
}

#[test]
fn a_one_second_freeze_shows_in_the_tail() {
    let mut cluster = cluster(1);
    let load = start(&cluster, &open_ended());
    wait_for_acks(&load, 100);
    cluster.freeze(1).unwrap();
    // The sleep is the fault. Its extra tenth covers the signal's way to the process.
    std::thread::sleep(Duration::from_millis(1100));
    load.stop();
    cluster.thaw(1).unwrap();
    let result = load.finish(false).unwrap();

    assert_eq!(result.audit, clean(result.offered));
    assert!(result.outage_ms >= 1000.0, "{}", result.outage_ms);
    for latencies in [&result.ack, &result.end_to_end] {
        assert_eq!(latencies.count(), result.offered);
        // Timing from the send would give five slow samples. Every record that fell due has one.
        let slowest = |count: f64| latencies.quantile_us(1.0 - count / result.offered as f64);
        assert!(
            latencies.max_us() >= 1e6 && slowest(490.0) >= 0.5e6,
            "{latencies:?}"
        );
    }
}

#[test]
fn a_lost_a_doubled_and_a_reordered_record_planted_in_a_real_log_are_each_counted() {
    let cluster = cluster(1);
    let load = start(
        &cluster,
        &Workload {
            duration: Duration::from_millis(100),
            ..open_ended()
        },
    );
    wait_for("every record to be read once", || {
        load.progress().read == 100
    });

    let mut values = Vec::new();
    let from = Start::At(Position::Earliest);
    let mut consumer = Consumer::new(connect(&cluster), TOPIC, &[], from).unwrap();
    while values.len() < 100 {
        let mut keep = |event: Event<'_>| {
            if let Event::Record { record, .. } = event {
                values.push(record.value.unwrap().to_vec());
            }
        };
        consumer.poll(&mut keep).unwrap();
    }
    values.swap(70, 71);
    values[20] = values[19].clone();

    let mut admin = connect(&cluster);
    admin.delete_topic(TOPIC).unwrap();
    TopicSpec::default().ensure(&mut admin, TOPIC).unwrap();
    leader(&cluster);
    let mut producer = Producer::new(admin, TOPIC, client::Acks::All, Codec::None).unwrap();
    for value in &values {
        producer.push(None, None, Some(value), &[]).unwrap();
    }
    producer.flush().unwrap();

    let expected = Audit {
        read: 99,
        lost: 1,
        duplicated: 1,
        reordered: 1,
        ..clean(100)
    };
    assert_eq!(load.finish(true).unwrap().audit, expected);
}

#[test]
fn an_idempotent_producer_follows_a_killed_leader_and_nothing_is_lost_or_doubled() {
    let mut cluster = cluster(3);
    let load = start(
        &cluster,
        &Workload {
            idempotence: true,
            ..open_ended()
        },
    );
    for _ in 0..2 {
        wait_for_acks(&load, 100);
        let leader = leader(&cluster);
        cluster.freeze(leader).unwrap();
        wait_for("a write to be in flight", || {
            let progress = load.progress();
            progress.sent > progress.acked
        });
        cluster.kill(leader).unwrap();
        wait_for_acks(&load, 100);
        cluster.start(leader).unwrap();
    }
    load.stop();
    let result = load.finish(false).unwrap();
    assert_eq!(result.audit, clean(result.offered));
    assert!(result.retries > 0 && result.errors.contains_key("DISCONNECTED"));
    assert!(result.disturbed);
}

#[test]
fn writes_under_the_minimum_are_unavailable_until_the_followers_return() {
    let mut cluster = cluster(3);
    let workload = Workload {
        acks: Acks::One,
        ..open_ended()
    };
    let impatient = Workload {
        drain_timeout: Duration::from_millis(300),
        ..workload.clone()
    };
    let loads = [start(&cluster, &impatient), start(&cluster, &workload)];
    let leader = leader(&cluster);
    let followers = (1..=3).filter(|&id| id != leader);
    followers.clone().for_each(|id| cluster.kill(id).unwrap());
    for load in &loads {
        wait_for_acks(load, 100);
        load.stop();
    }

    let [unhealed, healed] = loads;
    let audit = unhealed.finish(false).unwrap().audit;
    assert!(audit.unavailable >= 50 && audit.lost == 0, "{audit:?}");
    assert_eq!(audit.read + audit.unavailable, audit.acked);

    followers.for_each(|id| cluster.start(id).unwrap());
    let result = healed.finish(true).unwrap();
    assert_eq!(result.audit, clean(result.offered));
    assert!(
        result
            .timeline
            .unreplicated
            .iter()
            .any(|&records| records > 0)
    );
}

#[test]
fn records_deleted_from_a_topic_that_keeps_everything_are_lost() {
    use kafka_protocol::messages::delete_records_request::{
        DeleteRecordsPartition, DeleteRecordsTopic,
    };
    use kafka_protocol::messages::{DeleteRecordsRequest, TopicName};

    let cluster = cluster(1);
    let load = start(&cluster, &open_ended());
    wait_for("records to be read", || load.progress().read >= 100);
    let topic = DeleteRecordsTopic::default()
        .with_name(TopicName(TOPIC.into()))
        .with_partitions(vec![DeleteRecordsPartition::default().with_offset(100)]);
    let request = DeleteRecordsRequest::default()
        .with_topics(vec![topic])
        .with_timeout_ms(60_000);
    connect(&cluster).call(&request).unwrap();
    let sent = load.progress().sent;
    wait_for("a later fetch", || load.progress().read > sent + 1);
    load.stop();
    let audit = load.finish(false).unwrap().audit;
    assert_eq!((audit.lost, audit.expired), (100, 0), "{audit:?}");
}
