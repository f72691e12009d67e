//! Fetch: offsets, byte limits, waiting, epochs and sessions.

use std::time::{Duration, Instant};

use acklog_protocol::batch::Codec;
use kafka_protocol::messages::*;
use uuid::Uuid;

use super::{Cases, Variation};
use crate::batches::{compressed, plain, sized};
use crate::probe::Probe;
use crate::requests::*;

/// Longer than a case's patience: a request that waits this out fails the case.
const FOREVER_MS: i32 = 60_000;

pub(super) fn add(cases: &mut Cases) {
    cases.add_versions("fetch", ApiKey::Fetch, 4..=18, |probe, version| {
        fill(probe);
        let request = fetch(probe, &[(0, 0), (1, 0), (9, 0)]);
        probe.fetch(&request, version);
    });
    for (name, offset) in [
        ("inside-a-batch", 4),
        ("at-the-end", 6),
        ("past-the-end", 7),
        ("negative", -1),
    ] {
        cases.add(&format!("fetch-offset-{name}"), move |probe| {
            fill(probe);
            let request = fetch(probe, &[(0, offset)]);
            probe.fetch(&request, 12);
        });
    }
    cases.add("fetch-around-the-log-start", |probe| {
        fill(probe);
        let request = delete_records(probe, 0, 4);
        probe.prepare(&request, 2);
        for offset in [3, 4] {
            let request = fetch(probe, &[(0, offset)]);
            probe.fetch(&request, 12);
        }
    });
    cases.add("fetch-unknown-topic", |probe| {
        let request = fetch(probe, &[(0, 0)]).with_max_wait_ms(FOREVER_MS);
        probe.fetch(&request, 12);
    });
    cases.add_versions(
        "fetch-unknown-topic-id",
        ApiKey::Fetch,
        13..=13,
        |probe, version| {
            probe.topic_id = Uuid::from_u128(0x5151);
            let request = fetch(probe, &[(0, 0)]).with_max_wait_ms(FOREVER_MS);
            probe.fetch(&request, version);
        },
    );
    cases.add("fetch-no-topics", |probe| {
        probe.fetch(
            &FetchRequest::default()
                .with_max_wait_ms(FOREVER_MS)
                .with_min_bytes(1),
            12,
        );
    });
    cases.add("fetch-zstd-at-an-old-version", |probe| {
        probe.create(1, &[]);
        probe.store(0, compressed(probe, 2, Codec::Zstd));
        let request = fetch(probe, &[(0, 0)]);
        probe.fetch(&request, 9);
    });

    let variations: [Variation<FetchRequest>; 9] = [
        ("read-committed", |request| request.isolation_level = 1),
        ("with-a-rack", |request| request.rack_id = text("east")),
        ("current-epoch", |request| {
            request.topics[0].partitions[0].current_leader_epoch = 0
        }),
        ("future-epoch", |request| {
            request.topics[0].partitions[0].current_leader_epoch = 5
        }),
        ("last-fetched-epoch", |request| {
            request.topics[0].partitions[0].last_fetched_epoch = 0
        }),
        ("last-fetched-epoch-unknown", |request| {
            request.topics[0].partitions[0].last_fetched_epoch = 5
        }),
        ("diverged", |request| {
            let partition = &mut request.topics[0].partitions[0];
            (partition.last_fetched_epoch, partition.fetch_offset) = (0, 20);
        }),
        ("session-wanted", |request| request.session_epoch = 0),
        ("session-unknown", |request| {
            (request.session_id, request.session_epoch) = (12345, 1)
        }),
    ];
    for (name, vary) in variations {
        cases.add(&format!("fetch-{name}"), move |probe| {
            fill(probe);
            let mut request = fetch(probe, &[(0, 3)]);
            vary(&mut request);
            let mut outcome = probe.client().call_version(&request, 12);
            // A broker may grant a session or decline it.
            outcome.iter_mut().for_each(|reply| reply.session_id = 0);
            probe.observe_fetch(outcome, 12);
        });
    }
    add_limits(cases);
    add_waiting(cases);
}

fn add_limits(cases: &mut Cases) {
    // Each partition has batches of 200, 300 and 400 bytes.
    for (name, partition_bytes, total_bytes) in [
        ("first-batch-comes-whole", 10, 10),
        ("zero", 0, 0),
        ("per-partition", 500, 10_000),
        ("per-partition-cuts-a-batch", 499, 10_000),
        ("per-partition-below-the-first-batch", 100, 10_000),
        ("shared-in-request-order", 10_000, 1100),
        ("spent-on-the-first-partition", 10_000, 900),
    ] {
        cases.add(&format!("fetch-limit-{name}"), move |probe| {
            probe.create(2, &[]);
            for size in [200, 300, 400] {
                (0..2).for_each(|partition| probe.store(partition, sized(probe, size)));
            }
            let mut request = fetch(probe, &[(1, 0), (0, 0)]).with_max_bytes(total_bytes);
            request.topics[0]
                .partitions
                .iter_mut()
                .for_each(|p| p.partition_max_bytes = partition_bytes);
            probe.fetch(&request, 12);
        });
    }
    cases.add("fetch-limit-first-partition-with-data", |probe| {
        fill(probe);
        let request = fetch(probe, &[(1, 0), (0, 0)]).with_max_bytes(1);
        probe.fetch(&request, 12);
    });
    cases.add("fetch-limit-across-segments", |probe| {
        probe.create(1, &[("segment.bytes", "1048576")]);
        (0..3).for_each(|extra| probe.store(0, sized(probe, 700_000 + extra)));
        for offset in 0..3 {
            let request = fetch(probe, &[(0, offset)]).with_max_bytes(800_000);
            probe.fetch(&request, 12);
        }
    });
}

fn add_waiting(cases: &mut Cases) {
    for (name, offset, min_bytes) in [("for-data", 6, 1), ("for-min-bytes", 0, 100_000)] {
        cases.add(&format!("fetch-waits-{name}"), move |probe| {
            fill(probe);
            let request = fetch(probe, &[(0, offset)])
                .with_min_bytes(min_bytes)
                .with_max_wait_ms(200);
            let started = Instant::now();
            probe.fetch(&request, 12);
            probe.note(format!(
                "waited: {}",
                started.elapsed() >= Duration::from_millis(190)
            ));
        });
    }
    for (name, offset, min_bytes) in [("min-bytes-zero", 6, 0), ("error", 99, 1)] {
        cases.add(&format!("fetch-does-not-wait-on-{name}"), move |probe| {
            fill(probe);
            let request = fetch(probe, &[(0, offset), (1, 0)])
                .with_min_bytes(min_bytes)
                .with_max_wait_ms(FOREVER_MS);
            probe.fetch(&request, 12);
        });
    }
    cases.add("fetch-wakes-at-min-bytes", |probe| {
        probe.create(1, &[]);
        let request = fetch(probe, &[(0, 0)])
            .with_min_bytes(500)
            .with_max_wait_ms(FOREVER_MS);
        let mut reader = probe.connect();
        let id = reader.send(&request, 12).unwrap();
        [200, 300]
            .into_iter()
            .for_each(|size| probe.store(0, sized(probe, size)));
        probe.observe_fetch(reader.receive::<FetchRequest>(id, 12), 12);
    });
    cases.add("fetch-holds-back-later-replies", |probe| {
        probe.create(1, &[]);
        let request = fetch(probe, &[(0, 0)]).with_max_wait_ms(100);
        let first = probe.client().send(&request, 12).unwrap();
        let second = probe.client().send(&metadata(&[], true), 1).unwrap();
        let outcome = probe.client().receive::<FetchRequest>(first, 12);
        probe.observe_fetch(outcome, 12);
        let outcome = probe.client().receive::<MetadataRequest>(second, 1);
        probe.observe::<MetadataRequest>(outcome, 1);
    });
}

/// Partition 0 gets batches at offsets 0, 3 and 5, and ends at 6. Partition 1 stays empty.
fn fill(probe: &mut Probe) {
    probe.create(2, &[]);
    for count in [3, 2, 1] {
        probe.store(0, plain(probe, count));
    }
}
