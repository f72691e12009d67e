//! Beginning, ending, fencing and timing out.

use kafka_protocol::messages::*;

use super::producer::{Producer, init_when_ready, wait_for_coordinators};
use crate::cases::Cases;
use crate::requests::*;

pub(super) fn add(cases: &mut Cases) {
    add_init(cases);
    add_partitions(cases);
    add_end(cases);
}

fn add_init(cases: &mut Cases) {
    cases.add("txn-find-coordinator", |probe| {
        wait_for_coordinators(probe);
        probe.ask(
            &FindCoordinatorRequest::default()
                .with_key(text("x"))
                .with_key_type(1),
            3,
        );
        let names = [TopicName(text("__transaction_state"))];
        probe.ask_with(&metadata(&names, false), 9, |reply| {
            reply.topics[0].partitions.clear()
        });
    });
    cases.add_versions(
        "txn-init",
        ApiKey::InitProducerId,
        0..=5,
        |probe, version| {
            let producer = Producer::named(probe, "", 60_000);
            probe.ask(&producer.init(), version);
            for timeout_ms in [0, 900_001] {
                probe.ask(
                    &producer.init().with_transaction_timeout_ms(timeout_ms),
                    version,
                );
            }
            if version >= 3 {
                for epoch in [0, 1, 1, 0, 5] {
                    probe.ask(&producer.at_epoch(epoch).recover(), version);
                }
                probe.ask(
                    &producer
                        .at_epoch(2)
                        .recover()
                        .with_producer_id(i64::MAX.into()),
                    version,
                );
            }
        },
    );
    cases.add("txn-second-instance", |probe| {
        let old = Producer::start(probe);
        old.write(probe, 0);
        let reply = init_when_ready(probe, &old.init());
        probe.observe::<InitProducerIdRequest>(Ok(reply), 4);
        let (add, produce) = (old.add(probe, &[1]), old.produce(probe, 1));
        probe.ask(&produce, 11);
        probe.ask(&add, 3);
        probe.ask(&old.end(true), 4);
        probe.ask(&old.end(true), 5);
        probe.ask(&old.recover(), 4);
        probe.show_log();
    });
    cases.add("txn-second-instance-first-reply", |probe| {
        let old = Producer::start(probe);
        old.write(probe, 0);
        probe.ask(&old.init(), 4);
        // A marker whose topic is deleted under it holds up all of Kafka's others.
        init_when_ready(probe, &old.init());
    });
    cases.add("txn-timeout", |probe| {
        probe.create(2, &[]);
        let producer = Producer::named(probe, "", 100);
        let add = producer.add(probe, &[0]);
        probe.prepare(&add, 3);
        producer.wait_until_complete(probe);
        probe.show_log();
        probe.ask(&producer.end(true), 4);
        probe.ask(&producer.end(true), 5);
        probe.ask(&producer.end(false), 5);
        probe.ask(&producer.recover(), 5);
    });
}

fn add_partitions(cases: &mut Cases) {
    cases.add_versions(
        "txn-add-partitions",
        ApiKey::AddPartitionsToTxn,
        0..=3,
        |probe, version| {
            let producer = Producer::start(probe);
            let stranger = Producer {
                id: ProducerId(i64::MAX),
                ..producer.clone()
            };
            let nameless = Producer {
                name: TransactionalId(text("")),
                ..producer.clone()
            };
            let unknown = Producer {
                name: TransactionalId(text("nobody")),
                ..producer.clone()
            };
            let mut internal = producer.add(probe, &[0]);
            internal.v3_and_below_topics[0].name = TopicName(text("__consumer_offsets"));
            let mut requests = vec![
                producer.add(probe, &[0, 1]),
                producer.add(probe, &[0]),
                producer.add(probe, &[0, 2]),
                internal,
            ];
            requests.extend(
                [producer.at_epoch(1), stranger, nameless, unknown].map(|it| it.add(probe, &[0])),
            );
            for request in requests {
                probe.ask(&request, version);
            }
        },
    );
}

fn add_end(cases: &mut Cases) {
    cases.add_versions("txn-end", ApiKey::EndTxn, 0..=5, |probe, version| {
        let producer = Producer::start(probe);
        probe.ask(&producer.end(true), version);
        producer.write(probe, 0);
        probe.ask(&producer.at_epoch(5).end(true), version);
        probe.ask(
            &producer.end(true).with_producer_id(i64::MAX.into()),
            version,
        );
        probe.ask(&producer.end(true), version);
        producer.wait_until_complete(probe);
        probe.ask(&producer.end(true), version);
        probe.ask(&producer.end(false), version);
        probe.show_log();
    });
    cases.add("txn-end-of-nothing", |probe| {
        let producer = Producer::start(probe);
        probe.ask(&producer.end(false), 4);
        probe.ask(&producer.end(false), 5);
    });
    cases.add("txn-end-arrives-late", |probe| {
        let first = Producer::start(probe);
        let (second, request) = (first.at_epoch(1), first.produce(probe, 0));
        probe.ask(&request, 12);
        probe.ask(&first.end(true), 5);
        first.wait_until_complete(probe);
        let request = second.produce(probe, 0);
        probe.ask(&request, 12);
        probe.ask(&first.end(true), 5);
        probe.ask(&first.end(false), 5);
        probe.ask(&second.describe(), 0);
    });
}
