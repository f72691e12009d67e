//! Producer ids, epochs and sequences.

use kafka_protocol::messages::*;

use super::Cases;
use crate::batches::{from_producer, plain, sized};
use crate::probe::Probe;
use crate::requests::*;

/// A batch's producer epoch, first sequence number and count of records.
type Step = (i16, i32, i64);

pub(super) fn add(cases: &mut Cases) {
    cases.add_versions(
        "init-producer-id",
        ApiKey::InitProducerId,
        0..=5,
        |probe, version| {
            new_id(probe);
            probe.ask(&init(), version);
            probe.ask(&init(), version);
        },
    );
    cases.add("init-producer-id-ignores-an-old-id", |probe| {
        new_id(probe);
        let first = probe.ask(&init(), 4);
        probe.ask(
            &init()
                .with_producer_id(first.producer_id)
                .with_producer_epoch(0),
            4,
        );
    });
    cases.add("init-producer-id-half-an-identity", |probe| {
        new_id(probe);
        probe.ask(&init().with_producer_id(5.into()), 4);
        probe.ask(&init().with_producer_epoch(0), 4);
    });
    cases.add("init-producer-id-empty-transactional-id", |probe| {
        probe.ask(&init().with_transactional_id(Some(text("").into())), 4);
    });

    let scripts: [(&str, &[Step]); 11] = [
        ("in-order", &[(0, 0, 2), (0, 2, 3), (0, 5, 1)]),
        ("retry", &[(0, 0, 2), (0, 2, 3), (0, 2, 3), (0, 0, 2)]),
        (
            "window-of-five",
            &[
                (0, 0, 1),
                (0, 1, 1),
                (0, 2, 1),
                (0, 3, 1),
                (0, 4, 1),
                (0, 0, 1),
                (0, 5, 1),
                (0, 0, 1),
                (0, 1, 1),
            ],
        ),
        ("gap", &[(0, 0, 2), (0, 3, 1), (0, 2, 1)]),
        ("overlap", &[(0, 0, 3), (0, 2, 2)]),
        (
            "same-start-other-length",
            &[(0, 0, 3), (0, 0, 2), (0, 0, 4)],
        ),
        ("new-epoch", &[(0, 0, 2), (1, 0, 1), (1, 1, 1)]),
        (
            "new-epoch-must-start-at-zero",
            &[(0, 0, 2), (1, 2, 1), (0, 2, 1)],
        ),
        ("old-epoch", &[(0, 0, 2), (3, 0, 1), (0, 2, 1), (0, 0, 2)]),
        ("first-epoch-is-any", &[(i16::MAX, 0, 1)]),
        ("first-sequence-not-zero", &[(0, 7, 1)]),
    ];
    for (name, steps) in scripts {
        cases.add(&format!("idempotent-{name}"), move |probe| {
            let id = start(probe, 1, &[]);
            for &(epoch, sequence, count) in steps {
                probe.produce(from_producer(plain(probe, count), id, epoch, sequence));
            }
            probe.show_log();
        });
    }
    cases.add("idempotent-payloads-are-not-compared", |probe| {
        let id = start(probe, 1, &[]);
        probe.produce(from_producer(sized(probe, 200), id, 0, 0));
        probe.produce(from_producer(sized(probe, 300), id, 0, 0));
        probe.show_log();
    });
    cases.add("idempotent-retry-with-log-append-time", |probe| {
        let id = start(probe, 1, &[("message.timestamp.type", "LogAppendTime")]);
        let request = produce(probe, [(0, from_producer(plain(probe, 1), id, 0, 0))]);
        let [first, second] = [(); 2].map(|()| probe.ask(&request, 9));
        probe.note(format!("same time: {}", first == second));
    });
    cases.add("idempotent-retry-at-acks-one", |probe| {
        let id = start(probe, 1, &[]);
        let request = produce(probe, [(0, from_producer(plain(probe, 2), id, 0, 0))]).with_acks(1);
        probe.ask(&request, 9);
        probe.ask(&request, 9);
    });
    cases.add("idempotent-partitions-and-producers-count-apart", |probe| {
        let ids = [start(probe, 2, &[]), new_id(probe)];
        for id in ids {
            let batch = from_producer(plain(probe, 2), id, 0, 0);
            let request = produce(probe, [(0, batch.clone()), (1, batch)]);
            probe.ask(&request, 9);
        }
    });
    cases.add("idempotent-refusal-uses-no-sequence", |probe| {
        let id = start(probe, 1, &[("max.message.bytes", "500")]);
        for (sequence, size) in [(0, 200), (1, 600), (2, 200), (1, 200)] {
            probe.produce(from_producer(sized(probe, size), id, 0, sequence));
        }
    });
    cases.add("idempotent-goes-on-after-delete-records", |probe| {
        let id = start(probe, 1, &[]);
        probe.store(0, from_producer(plain(probe, 3), id, 0, 0));
        let request = delete_records(probe, 0, 3);
        probe.prepare(&request, 2);
        probe.produce(from_producer(plain(probe, 1), id, 0, 3));
    });
}

fn init() -> InitProducerIdRequest {
    InitProducerIdRequest::default()
        .with_transactional_id(None)
        .with_transaction_timeout_ms(60_000)
}

/// Waits out the broker's request for a block of ids.
fn new_id(probe: &mut Probe) -> i64 {
    let mut id = -1;
    probe.wait_until("a producer id", |probe| {
        id = probe.prepare(&init(), 4).producer_id.0;
        id >= 0
    });
    id
}

fn start(probe: &mut Probe, partitions: i32, settings: &[(&str, &str)]) -> i64 {
    probe.create(partitions, settings);
    new_id(probe)
}
