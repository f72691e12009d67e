//! What `kafka-transactions` sends.

use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::write_txn_markers_request::{
    WritableTxnMarker, WritableTxnMarkerTopic,
};
use kafka_protocol::messages::*;

use super::producer::Producer;
use crate::cases::Cases;
use crate::probe::Probe;
use crate::requests::*;

pub(super) fn add(cases: &mut Cases) {
    cases.add("txn-describe", |probe| {
        let producer = Producer::start(probe);
        probe.ask(&producer.describe(), 0);
        producer.write(probe, 0);
        probe.ask(&producer.describe(), 0);
        producer.finish(probe, true);
        probe.ask(&producer.describe(), 0);
        let ids = ["", "nobody"].map(|id| TransactionalId(text(id)));
        probe.ask(&producer.describe().with_transactional_ids(ids.into()), 0);
    });
    cases.add_versions(
        "txn-list",
        ApiKey::ListTransactions,
        0..=2,
        |probe, version| {
            let producer = Producer::start(probe);
            producer.write(probe, 0);
            let own =
                ListTransactionsRequest::default().with_producer_id_filters(vec![producer.id]);
            let mut requests = vec![own.clone()];
            requests.extend(
                [["Ongoing", "Odd"], ["Empty", "Dead"]]
                    .map(|states| own.clone().with_state_filters(states.map(text).into())),
            );
            if version >= 1 {
                requests.push(own.clone().with_duration_filter(3_600_000));
            }
            if version >= 2 {
                requests.extend(
                    ["txn-list.*", "txn-list", "("]
                        .map(|it| own.clone().with_transactional_id_pattern(Some(text(it)))),
                );
            }
            for request in requests {
                probe.ask(&request, version);
            }
        },
    );
    cases.add("txn-describe-producers", |probe| {
        let producer = Producer::start(probe);
        producer.write(probe, 0);
        describe_producers(probe);
        producer.finish(probe, true);
        describe_producers(probe);
    });
    cases.add("txn-abort-by-hand", |probe| {
        let producer = Producer::start(probe);
        producer.write(probe, 0);
        for (epoch, coordinator_epoch, index) in
            [(0, 5, 0), (0, 4, 0), (1, 5, 0), (0, 5, 0), (0, 5, 9)]
        {
            let topic = WritableTxnMarkerTopic::default()
                .with_name(probe.topic())
                .with_partition_indexes(vec![index]);
            let marker = WritableTxnMarker::default()
                .with_producer_id(producer.id)
                .with_producer_epoch(epoch);
            let marker = marker
                .with_coordinator_epoch(coordinator_epoch)
                .with_topics(vec![topic]);
            probe.ask(
                &WriteTxnMarkersRequest::default().with_markers(vec![marker]),
                1,
            );
        }
        probe.show_log();
    });
}

fn describe_producers(probe: &mut Probe) {
    let topic = TopicRequest::default()
        .with_name(probe.topic())
        .with_partition_indexes(vec![0, 1, 9]);
    probe.ask(
        &DescribeProducersRequest::default().with_topics(vec![topic]),
        0,
    );
}
