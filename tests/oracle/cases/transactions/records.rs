//! Writing in a transaction, and reading only what has committed.

use kafka_protocol::messages::*;

use super::producer::Producer;
use crate::batches::{from_producer, plain};
use crate::cases::Cases;
use crate::probe::Probe;
use crate::requests::*;

pub(super) fn add(cases: &mut Cases) {
    cases.add_versions("txn-produce", ApiKey::Produce, 3..=13, |probe, version| {
        let producer = Producer::start(probe);
        let (add, first) = (producer.add(probe, &[0]), producer.produce(probe, 0));
        probe.ask(&first, version);
        probe.prepare(&add, 3);
        probe.ask(&first, version);
        let second = producer.produce(probe, 1);
        probe.ask(&second, version);
    });
    cases.add("txn-produce-refused", |probe| {
        let producer = Producer::start(probe);
        let stranger = Producer {
            id: ProducerId(i64::MAX),
            ..producer.clone()
        };
        let mut requests = vec![producer.produce(probe, 0).with_transactional_id(None)];
        requests.extend([stranger, producer.at_epoch(1)].map(|it| it.produce(probe, 0)));
        for request in requests {
            probe.ask(&request, 11);
        }
        producer.write(probe, 0);
        probe.produce(from_producer(plain(probe, 1), producer.id.0, 0, 1));
    });
    for (name, version, end_version) in [("older", 11, 4), ("newer", 12, 5)] {
        cases.add(&format!("txn-produce-after-abort-{name}"), move |probe| {
            let producer = Producer::start(probe);
            producer.write(probe, 0);
            probe.prepare(&producer.end(false), end_version);
            producer.wait_until_complete(probe);
            let late = producer.produce(probe, 1);
            probe.ask(&late, version);
            read_committed(probe, 0, 12);
        });
    }
    cases.add_versions("txn-fetch", ApiKey::Fetch, 4..=16, |probe, version| {
        let producer = Producer::start(probe);
        producer.write(probe, 0);
        producer.finish(probe, false);
        producer.write(probe, 1);
        read_committed(probe, 0, version);
    });
    cases.add("txn-fetch-from-every-offset", |probe| {
        let (one, other) = (
            Producer::start(probe),
            Producer::named(probe, "-other", 60_000),
        );
        other.write(probe, 0);
        for (sequence, commits) in [(0, false), (1, true), (2, false)] {
            one.write(probe, sequence);
            one.finish(probe, commits);
        }
        read_committed(probe, 0, 12);
        let request = fetch(probe, &[(0, 6)]);
        probe.fetch(&request, 12);
        other.finish(probe, false);
        for offset in 0..=8 {
            read_committed(probe, offset, 12);
        }
    });
    cases.add_versions(
        "txn-list-offsets",
        ApiKey::ListOffsets,
        2..=7,
        |probe, version| {
            let producer = Producer::start(probe);
            producer.write(probe, 0);
            for (time, level) in [(LATEST, 0), (LATEST, 1), (0, 0), (0, 1)] {
                let request = list_offsets(probe, &[(0, time)]);
                probe.ask(&request.with_isolation_level(level), version);
            }
        },
    );
}

fn read_committed(probe: &mut Probe, offset: i64, version: i16) {
    let request = fetch(probe, &[(0, offset)]).with_isolation_level(1);
    probe.fetch(&request, version);
}
