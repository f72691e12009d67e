//! What a consumer gets from a compacted log. The batches around the records may differ.

use acklog_protocol::Timestamp;
use acklog_protocol::batch::{BatchBuilder, Batches, Codec};
use kafka_protocol::messages::ApiKey;

use super::Cases;
use crate::batches::plain;
use crate::probe::Probe;
use crate::requests::*;

const SEGMENT_BYTES: usize = 1 << 20;
const COMPACTED: [(&str, &str); 3] = [
    ("cleanup.policy", "compact"),
    ("min.cleanable.dirty.ratio", "0"),
    ("segment.bytes", "1048576"),
];
/// Of the record that rolls the segment, and so is never compacted.
const LAST_OFFSET: i64 = 9;

type KeyValue<'a> = (&'a str, Option<&'a str>);

pub(super) fn add(cases: &mut Cases) {
    cases.add("compacted-keyless", |probe| {
        probe.create(1, &COMPACTED);
        probe.produce(plain(probe, 1));
        probe.show_log();
    });
    cases.add_versions(
        "compacted-fetch",
        ApiKey::Fetch,
        4..=16,
        |probe, version| {
            compact(probe, Codec::None);
            show_from(probe, 0, version);
        },
    );
    for codec in [
        Codec::None,
        Codec::Gzip,
        Codec::Snappy,
        Codec::Lz4,
        Codec::Zstd,
    ] {
        let name = format!("compacted-every-offset-{codec:?}").to_lowercase();
        cases.add(&name, move |probe| {
            compact(probe, codec);
            (0..=LAST_OFFSET).for_each(|offset| show_from(probe, offset, 12));
        });
    }
    cases.add("compacted-list-offsets", |probe| {
        compact(probe, Codec::None);
        for time in [EARLIEST, LATEST, MAX_TIMESTAMP] {
            probe.offset(time);
        }
        (0..=LAST_OFFSET).for_each(|delta| probe.offset(probe.time(delta)));
    });
    cases.add("compacted-delete-records", |probe| {
        compact(probe, Codec::None);
        let request = delete_records(probe, 0, 1);
        probe.ask(&request, 2);
    });
}

/// One batch loses all its records, and others their first, a middle one and their last.
fn compact(probe: &mut Probe, codec: Codec) {
    probe.create(1, &COMPACTED);
    let filler = "x".repeat(SEGMENT_BYTES - 100);
    let batches: [(&[KeyValue], Codec); 5] = [
        (&[("a", Some("1"))], codec),
        (
            &[("b", Some("1")), ("c", Some("1")), ("a", Some("2"))],
            codec,
        ),
        (&[("d", Some("1")), ("e", Some("1")), ("b", None)], codec),
        (&[("e", Some("2")), ("a", Some("3"))], codec),
        (&[("c", Some(&filler))], Codec::None),
    ];
    let mut deltas = 0..;
    for (records, codec) in batches {
        let mut builder = BatchBuilder::new();
        for (&(key, value), delta) in records.iter().zip(&mut deltas) {
            let time = Timestamp(probe.time(delta));
            builder.push(time, Some(key.as_bytes()), value.map(str::as_bytes));
        }
        probe.store(0, builder.finish(codec, None).to_vec());
    }
    probe.wait_until("compaction", |probe| {
        !consume(probe, 0, 12)[0].starts_with("0@")
    });
}

fn show_from(probe: &mut Probe, offset: i64, version: i16) {
    let records = consume(probe, offset, version).join(" ");
    probe.note(format!("from {offset}: {records}"));
}

/// Reads to the end as a client does, and describes each record.
fn consume(probe: &mut Probe, mut position: i64, version: i16) -> Vec<String> {
    let (mut described, mut scratch) = (Vec::new(), Vec::new());
    while position <= LAST_OFFSET {
        let (from, request) = (position, fetch(probe, &[(0, position)]));
        let data = probe.prepare(&request, version).responses[0]
            .partitions
            .remove(0);
        for batch in Batches::new(&data.records.unwrap()).map_while(Result::ok) {
            batch.verify_crc().unwrap();
            let records = batch.records(&mut scratch).unwrap().map(Result::unwrap);
            described.extend(records.filter(|it| it.offset.0 >= from).map(|record| {
                let key = String::from_utf8_lossy(record.key.unwrap());
                let value = record.value.map(|it| char::from(it[0]));
                let time = record.timestamp.0 - probe.time(0);
                format!("{}@T+{time}:{key}={value:?}", record.offset)
            }));
            position = batch.end_offset().0;
        }
        assert!(position > from, "the fetch at {from} gave nothing");
    }
    described
}
