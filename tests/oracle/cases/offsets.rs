//! ListOffsets, OffsetForLeaderEpoch and DeleteRecords.

use acklog_protocol::batch::Codec;
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::*;

use super::Cases;
use crate::batches::build;
use crate::probe::Probe;
use crate::requests::*;

pub(super) fn add(cases: &mut Cases) {
    add_list_offsets(cases);
    add_epochs(cases);
    add_delete_records(cases);
}

fn add_list_offsets(cases: &mut Cases) {
    cases.add_versions(
        "list-offsets",
        ApiKey::ListOffsets,
        1..=10,
        |probe, version| {
            fill(probe, Codec::None);
            for time in [EARLIEST, LATEST, probe.time(15), MAX_TIMESTAMP, -4] {
                let request = list_offsets(probe, &[(0, time)]);
                probe.ask(&request, version);
            }
        },
    );
    for codec in [Codec::None, Codec::Lz4] {
        cases.add(
            &format!("list-offsets-by-time-{}", codec.name()),
            move |probe| {
                fill(probe, codec);
                probe.offset(0);
                for delta in [10, 11, 30, 31, 50, 51] {
                    probe.offset(probe.time(delta));
                }
                probe.offset(MAX_TIMESTAMP);
            },
        );
    }
    cases.add("list-offsets-empty-log", |probe| {
        probe.create(1, &[]);
        [EARLIEST, LATEST, 0, MAX_TIMESTAMP]
            .into_iter()
            .for_each(|time| probe.offset(time));
    });
    cases.add("list-offsets-log-append-time", |probe| {
        probe.create(1, &[("message.timestamp.type", "LogAppendTime")]);
        probe.store(0, build(&[probe.time(0), probe.time(5)], b"v", Codec::None));
        probe.offset(probe.time(100));
        probe.offset(MAX_TIMESTAMP);
    });
    cases.add("list-offsets-unknown-topic", |probe| probe.offset(LATEST));
    cases.add("list-offsets-unknown-sentinel", |probe| {
        fill(probe, Codec::None);
        probe.offset(-99);
    });
    cases.add("list-offsets-unknown-and-repeated-partitions", |probe| {
        probe.create(2, &[]);
        let request = list_offsets(
            probe,
            &[(0, LATEST), (0, EARLIEST), (1, LATEST), (9, LATEST)],
        );
        probe.ask(&request, 7);
    });
    cases.add("list-offsets-read-committed", |probe| {
        fill(probe, Codec::None);
        let request = list_offsets(probe, &[(0, LATEST)]).with_isolation_level(1);
        probe.ask(&request, 7);
    });
    cases.add("list-offsets-leader-epochs", |probe| {
        fill(probe, Codec::None);
        for epoch in [0, 5] {
            let mut request = list_offsets(probe, &[(0, LATEST)]);
            request.topics[0].partitions[0].current_leader_epoch = epoch;
            probe.ask(&request, 7);
        }
    });
}

fn add_epochs(cases: &mut Cases) {
    cases.add_versions(
        "epoch-end",
        ApiKey::OffsetForLeaderEpoch,
        2..=4,
        |probe, version| {
            fill(probe, Codec::None);
            end_of_epoch(probe, 0, 0, version);
        },
    );
    for (name, current, wanted) in [
        ("unfenced", -1, 0),
        ("future", 0, 5),
        ("undefined", 0, -1),
        ("future-leader", 5, 0),
    ] {
        cases.add(&format!("epoch-end-{name}"), move |probe| {
            fill(probe, Codec::None);
            end_of_epoch(probe, current, wanted, 4);
        });
    }
    cases.add("epoch-end-empty-log", |probe| {
        probe.create(1, &[]);
        end_of_epoch(probe, 0, 0, 4);
    });
    cases.add("epoch-end-unknown-topic", |probe| {
        end_of_epoch(probe, 0, 0, 4)
    });
}

fn add_delete_records(cases: &mut Cases) {
    cases.add_versions(
        "delete-records",
        ApiKey::DeleteRecords,
        0..=2,
        |probe, version| {
            fill(probe, Codec::None);
            let request = delete_records(probe, 0, 2);
            probe.ask(&request, version);
            probe.offset(EARLIEST);
            probe.offset(0);
        },
    );
    let scripts: [(&str, &[i64]); 4] = [
        ("all", &[-1]),
        ("past-the-end", &[7]),
        ("negative", &[-2]),
        ("backwards", &[4, 1]),
    ];
    for (name, offsets) in scripts {
        cases.add(&format!("delete-records-{name}"), move |probe| {
            fill(probe, Codec::None);
            for &offset in offsets {
                let request = delete_records(probe, 0, offset);
                probe.ask(&request, 2);
            }
            probe.offset(EARLIEST);
        });
    }
    cases.add("delete-records-unknown-topic", |probe| {
        let request = delete_records(probe, 0, 0);
        probe.ask(&request, 2);
    });
}

/// Six records in two batches, whose times are not in order.
fn fill(probe: &mut Probe, codec: Codec) {
    probe.create(1, &[]);
    for deltas in [[10, 30, 20], [25, 50, 40]] {
        probe.store(
            0,
            build(&deltas.map(|delta| probe.time(delta)), b"v", codec),
        );
    }
}

fn end_of_epoch(probe: &mut Probe, current: i32, wanted: i32, version: i16) {
    let partition = OffsetForLeaderPartition::default()
        .with_current_leader_epoch(current)
        .with_leader_epoch(wanted);
    let topic = OffsetForLeaderTopic::default()
        .with_topic(probe.topic())
        .with_partitions(vec![partition]);
    probe.ask(
        &OffsetForLeaderEpochRequest::default()
            .with_replica_id((-1).into())
            .with_topics(vec![topic]),
        version,
    );
}
