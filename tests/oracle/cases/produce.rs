//! Produce requests: acks, addressing, topic settings and the order of checks.

use std::time::Duration;

use acklog_protocol::batch::Codec;
use kafka_protocol::messages::*;
use uuid::Uuid;

use super::Cases;
use crate::batches::{self, build, compressed, patched, plain, sized};
use crate::probe::Probe;
use crate::requests::*;

pub(super) fn add(cases: &mut Cases) {
    cases.add_versions("produce", ApiKey::Produce, 3..=13, |probe, version| {
        probe.create(1, &[]);
        for count in [3, 2] {
            let request = produce(probe, [(0, plain(probe, count)), (9, plain(probe, 1))]);
            probe.ask(&request, version);
        }
        probe.show_log();
    });
    add_acks(cases);
    add_addressing(cases);
    add_limits(cases);
    add_timestamps(cases);
}

fn add_acks(cases: &mut Cases) {
    for (name, acks) in [("one", 1), ("two", 2), ("minus-two", -2)] {
        cases.add(&format!("produce-acks-{name}"), move |probe| {
            probe.create(1, &[]);
            let request = produce(probe, [(0, plain(probe, 2))]).with_acks(acks);
            probe.ask(&request, 9);
            probe.show_log();
        });
    }
    cases.add("produce-acks-zero-is-not-answered", |probe| {
        probe.create(1, &[]);
        let request = produce(probe, [(0, plain(probe, 2))]).with_acks(0);
        probe.client().send(&request, 9).unwrap();
        probe.check_connection();
        probe.show_log();
    });
    cases.add("produce-acks-zero-failure-closes", |probe| {
        probe.create(1, &[]);
        let request = produce(probe, [(0, plain(probe, 2)), (5, plain(probe, 1))]).with_acks(0);
        probe.client().send(&request, 9).unwrap();
        probe.check_connection();
        probe.show_log();
    });
    cases.add("produce-bad-acks-among-other-faults", |probe| {
        probe.create(3, &[]);
        let mut bad_crc = plain(probe, 1);
        bad_crc[20] ^= 1;
        let batches = [(0, bad_crc), (1, vec![0; 5]), (7, plain(probe, 1))];
        let request = produce(probe, batches).with_acks(5);
        probe.ask(&request, 9);
    });
    cases.add("produce-timeout-zero", |probe| {
        probe.create(1, &[]);
        let request = produce(probe, [(0, plain(probe, 1))]).with_timeout_ms(0);
        probe.ask(&request, 9);
    });
    cases.add("produce-pipelined-replies-keep-order", |probe| {
        probe.create(1, &[]);
        let ids = [(-1, 0), (1, 0), (-1, 4), (1, 0), (-1, 0)].map(|(acks, partition)| {
            let request = produce(probe, [(partition, plain(probe, 2))]).with_acks(acks);
            probe.client().send(&request, 9).unwrap()
        });
        for id in ids {
            let outcome = probe.client().receive::<ProduceRequest>(id, 9);
            probe.observe::<ProduceRequest>(outcome, 9);
        }
    });
    cases.add("produce-min-isr-above-replicas", |probe| {
        probe.create(1, &[("min.insync.replicas", "2")]);
        probe.produce(plain(probe, 1));
        probe.show_log();
    });
    cases.add("produce-acks-one-ignores-min-isr", |probe| {
        probe.create(1, &[("min.insync.replicas", "2")]);
        let request = produce(probe, [(0, plain(probe, 1))]).with_acks(1);
        probe.ask(&request, 9);
        probe.show_log();
    });
    cases.add("produce-synced-before-the-ack", |probe| {
        probe.create(1, &[("flush.messages", "1")]);
        probe.produce(plain(probe, 2));
        probe.show_log();
    });
}

fn add_addressing(cases: &mut Cases) {
    cases.add("produce-unknown-topic-is-not-created", |probe| {
        probe.produce(plain(probe, 1));
        let request = metadata(&[probe.topic()], false);
        probe.ask(&request, 12);
    });
    cases.add("produce-negative-partition", |probe| {
        probe.create(1, &[]);
        let request = produce(probe, [(-5, plain(probe, 1))]);
        probe.ask(&request, 9);
    });
    cases.add_versions(
        "produce-unknown-topic-id",
        ApiKey::Produce,
        13..=13,
        |probe, version| {
            probe.topic_id = Uuid::from_u128(0x5151);
            let request = produce(probe, [(0, plain(probe, 1))]);
            probe.ask(&request, version);
        },
    );
    cases.add("produce-invalid-topic-name", |probe| {
        produce_to(probe, "no/such name")
    });
    cases.add("produce-internal-topic", |probe| {
        super::groups::wait_for_coordinator(probe);
        produce_to(probe, "__consumer_offsets");
    });
    cases.add("produce-no-topics", |probe| {
        probe.ask(
            &ProduceRequest::default()
                .with_acks(-1)
                .with_timeout_ms(TIMEOUT_MS),
            9,
        );
    });
    cases.add("produce-no-partitions", |probe| {
        probe.create(1, &[]);
        let request = produce(probe, []);
        probe.ask_with(&request, 9, |reply| {
            reply
                .responses
                .retain(|topic| !topic.partition_responses.is_empty())
        });
    });
    cases.add("produce-null-records", |probe| {
        probe.create(1, &[]);
        let mut request = produce(probe, [(0, Vec::new())]);
        request.topic_data[0].partition_data[0].records = None;
        // Kafka never answers this.
        let outcome = probe
            .connect_waiting(Duration::from_secs(5))
            .call_version(&request, 9);
        probe.observe::<ProduceRequest>(outcome, 9);
    });
    cases.add("produce-partitions-fail-alone", |probe| {
        probe.create(3, &[]);
        let bad_count = patched(plain(probe, 1), batches::RECORD_COUNT, &[0; 4]);
        let request = produce(
            probe,
            [(0, plain(probe, 1)), (1, bad_count), (2, plain(probe, 2))],
        );
        probe.ask(&request, 9);
        let request = list_offsets(probe, &[(0, LATEST), (1, LATEST), (2, LATEST)]);
        probe.ask(&request, 7);
    });
    cases.add("produce-partition-twice", |probe| {
        probe.create(1, &[]);
        let request = produce(probe, [(0, plain(probe, 1)), (0, plain(probe, 2))]);
        probe.ask(&request, 9);
        probe.show_log();
    });
    cases.add("produce-after-delete-records", |probe| {
        probe.create(1, &[]);
        probe.store(0, plain(probe, 3));
        let request = delete_records(probe, 0, 2);
        probe.prepare(&request, 2);
        probe.produce(plain(probe, 1));
    });
    cases.add("produce-zstd-too-early", |probe| {
        probe.create(1, &[]);
        for version in [6, 7] {
            let request = produce(probe, [(0, compressed(probe, 2, Codec::Zstd))]);
            probe.ask(&request, version);
        }
    });
}

fn add_limits(cases: &mut Cases) {
    cases.add("produce-at-and-over-max-message-bytes", |probe| {
        probe.create(1, &[("max.message.bytes", "1000")]);
        probe.produce(sized(probe, 1000));
        probe.produce(sized(probe, 1001));
        probe.show_log();
    });
    cases.add("produce-default-max-message-bytes", |probe| {
        probe.create(1, &[]);
        probe.produce(sized(probe, 1_048_588));
        probe.produce(sized(probe, 1_048_589));
    });
    cases.add("produce-limit-counts-compressed-bytes", |probe| {
        probe.create(1, &[("max.message.bytes", "1000")]);
        probe.produce(build(&[probe.time(0)], &[b'x'; 50_000], Codec::Zstd));
        probe.show_log();
    });
    cases.add("produce-too-large-and-corrupt", |probe| {
        probe.create(1, &[("max.message.bytes", "1000")]);
        let mut batch = sized(probe, 2000);
        batch[1500] ^= 1;
        probe.produce(batch);
    });
    cases.add("produce-larger-than-a-segment", |probe| {
        probe.create(
            1,
            &[
                ("max.message.bytes", "2000000"),
                ("segment.bytes", "1048576"),
            ],
        );
        probe.produce(sized(probe, 1_048_577));
        probe.produce(sized(probe, 1_048_576));
    });
}

fn add_timestamps(cases: &mut Cases) {
    const HOUR_MS: i64 = 3_600_000;
    const LOG_APPEND_TIME: (&str, &str) = ("message.timestamp.type", "LogAppendTime");

    cases.add("produce-timestamp-too-late", |probe| {
        probe.create(1, &[]);
        probe.produce(build(
            &[probe.time(0), probe.time(3 * HOUR_MS)],
            b"v",
            Codec::None,
        ));
        probe.show_log();
    });
    cases.add("produce-timestamps-too-late", |probe| {
        probe.create(1, &[]);
        probe.produce(build(
            &[
                probe.time(3 * HOUR_MS),
                probe.time(0),
                probe.time(4 * HOUR_MS),
            ],
            b"v",
            Codec::Lz4,
        ));
    });
    cases.add("produce-timestamp-too-early", |probe| {
        probe.create(1, &[("message.timestamp.before.max.ms", "1000")]);
        probe.produce(plain(probe, 1));
        probe.produce(build(&[-1], b"v", Codec::None));
        probe.show_log();
    });
    for codec in [Codec::None, Codec::Gzip] {
        let name = codec.name();
        cases.add(&format!("produce-log-append-time-{name}"), move |probe| {
            probe.create(1, &[LOG_APPEND_TIME]);
            probe.produce(build(
                &[probe.time(0), probe.time(9 * HOUR_MS)],
                b"v",
                codec,
            ));
            probe.show_log();
        });
        cases.add(
            &format!("produce-wrong-max-timestamp-{name}"),
            move |probe| {
                probe.create(1, &[]);
                probe.produce(patched(
                    compressed(probe, 3, codec),
                    batches::MAX_TIMESTAMP,
                    &probe.time(500).to_be_bytes(),
                ));
                probe.show_log();
            },
        );
    }
    for (name, settings) in [
        ("create-time", &[][..]),
        ("log-append-time", &[LOG_APPEND_TIME]),
    ] {
        cases.add(
            &format!("produce-client-claims-append-time-on-{name}"),
            move |probe| {
                probe.create(1, settings);
                probe.produce(patched(plain(probe, 1), batches::ATTRIBUTES, &[0, 8]));
                probe.show_log();
            },
        );
    }
}

fn produce_to(probe: &mut Probe, topic: &str) {
    let mut request = produce(probe, [(0, plain(probe, 1))]);
    request.topic_data[0].name = TopicName(text(topic));
    probe.ask(&request, 9);
}
