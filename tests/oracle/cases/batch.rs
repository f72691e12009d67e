//! One batch, sound or broken: what the broker answers, and what it then holds.

use acklog_protocol::Timestamp;
use acklog_protocol::batch::{BatchBuilder, Codec, HEADER_BYTES, Header};

use super::Cases;
use crate::batches::*;
use crate::probe::Probe;

/// Length 7; no attributes; time and offset deltas 0; null key; value "v"; no headers.
const RECORD: [u8; 8] = [14, 0, 0, 0, 1, 2, b'v', 0];

pub(super) fn add(cases: &mut Cases) {
    add_framing(cases);
    add_header(cases);
    add_records(cases);
    add_codecs(cases);
}

fn batch(cases: &mut Cases, name: &str, make: impl Fn(&Probe) -> Vec<u8> + Sync + 'static) {
    cases.add(&format!("batch-{name}"), move |probe| {
        probe.create(1, &[]);
        probe.produce(make(probe));
        probe.show_log();
    });
}

fn add_framing(cases: &mut Cases) {
    batch(cases, "empty", |_| Vec::new());
    batch(cases, "cut-in-the-prefix", |p| plain(p, 1)[..11].to_vec());
    batch(cases, "cut-in-the-header", |p| plain(p, 1)[..40].to_vec());
    batch(cases, "cut-in-the-records", |p| plain(p, 2)[..70].to_vec());
    batch(cases, "twice", |p| plain(p, 1).repeat(2));
    batch(cases, "then-part-of-another", |p| {
        [&plain(p, 1), &plain(p, 1)[..30]].concat()
    });
    batch(cases, "then-three-bytes", |p| {
        [plain(p, 1), vec![0; 3]].concat()
    });
    batch(cases, "then-zeros", |p| [plain(p, 1), vec![0; 40]].concat());
    for (name, length) in [("negative", -1), ("zero", 0), ("huge", i32::MAX)] {
        batch(cases, &format!("length-{name}"), move |p| {
            patched(plain(p, 1), LENGTH, &length.to_be_bytes())
        });
    }
    batch(cases, "shorter-than-a-header", |p| {
        patched(plain(p, 1), LENGTH, &28i32.to_be_bytes())[..40].to_vec()
    });
    for magic in [0, 1, 3, 255] {
        batch(cases, &format!("magic-{magic}"), move |p| {
            patched(plain(p, 1), MAGIC, &[magic])
        });
    }
}

fn add_header(cases: &mut Cases) {
    let fields: [(&str, usize, &[u8]); 13] = [
        ("base-offset-five", BASE_OFFSET, &[0, 0, 0, 0, 0, 0, 0, 5]),
        ("base-offset-negative", BASE_OFFSET, &[0xff; 8]),
        ("leader-epoch-is-overwritten", LEADER_EPOCH, &[0, 0, 0, 9]),
        ("count-zero", RECORD_COUNT, &[0; 4]),
        ("count-negative", RECORD_COUNT, &[0xff; 4]),
        ("count-huge", RECORD_COUNT, &[0x7f, 0xff, 0xff, 0xff]),
        ("last-delta-wrong", LAST_OFFSET_DELTA, &[0, 0, 0, 5]),
        ("last-delta-negative", LAST_OFFSET_DELTA, &[0xff; 4]),
        ("control", ATTRIBUTES, &[0, 0x20]),
        ("transactional", ATTRIBUTES, &[0, 0x10]),
        ("unused-attribute", ATTRIBUTES, &[0x40, 0]),
        ("sync-attribute", ATTRIBUTES, &[0x20, 0]),
        ("unknown-codec", ATTRIBUTES, &[0, 5]),
    ];
    for (name, at, bytes) in fields {
        batch(cases, name, move |p| patched(plain(p, 2), at, bytes));
    }
    batch(cases, "bad-crc", |p| {
        let mut bytes = plain(p, 2);
        bytes[HEADER_BYTES + 7] ^= 1;
        bytes
    });
    batch(cases, "negative-sequence", |p| {
        from_producer(plain(p, 1), 7, 0, -1)
    });
    batch(cases, "negative-producer-epoch", |p| {
        from_producer(plain(p, 1), 7, -1, 0)
    });
}

fn add_records(cases: &mut Cases) {
    batch(cases, "keys-headers-and-nulls", |p| {
        let time = Timestamp(p.time(0));
        let headers = [
            Header {
                key: b"a",
                value: None,
            },
            Header {
                key: b"a",
                value: Some(b"1"),
            },
            Header {
                key: b"",
                value: Some(b""),
            },
        ];
        let mut builder = BatchBuilder::new();
        builder.push_with_headers(time, Some(b"key"), None, &headers);
        builder.push(time, None, None);
        builder.push(time, Some(b""), Some(b""));
        builder.finish(Codec::None, None).to_vec()
    });
    batch(cases, "many-records", |p| plain(p, 5000));
    batch(cases, "times-out-of-order", |p| {
        build(&[p.time(5), p.time(9), p.time(-3)], b"v", Codec::None)
    });

    let bodies: [(&str, i64, Vec<u8>); 14] = [
        ("written-by-hand", 1, RECORD.into()),
        ("records-missing", 1, Vec::new()),
        ("records-too-few", 2, RECORD.into()),
        ("records-too-many", 1, RECORD.repeat(2)),
        ("records-leftover-byte", 1, [&RECORD[..], &[0]].concat()),
        ("record-offsets-repeat", 2, RECORD.repeat(2)),
        (
            "record-longer-than-its-fields",
            1,
            vec![16, 0, 0, 0, 1, 2, b'v', 0, 0],
        ),
        ("record-length-negative", 1, vec![1, 0, 0, 0, 1, 2, b'v', 0]),
        (
            "record-value-overruns",
            1,
            vec![14, 0, 0, 0, 1, 40, b'v', 0],
        ),
        (
            "record-key-length-minus-two",
            1,
            vec![14, 0, 0, 0, 3, 2, b'v', 0],
        ),
        (
            "record-header-count-negative",
            1,
            vec![14, 0, 0, 0, 1, 2, b'v', 1],
        ),
        (
            "record-header-key-null",
            1,
            vec![18, 0, 0, 0, 1, 2, b'v', 2, 1, 1],
        ),
        (
            "record-attributes-set",
            1,
            vec![14, 0x55, 0, 0, 1, 2, b'v', 0],
        ),
        ("record-varint-endless", 1, vec![0xff; 12]),
    ];
    for (name, count, body) in bodies {
        batch(cases, name, move |p| around(p, count, Codec::None, &body));
    }
}

fn add_codecs(cases: &mut Cases) {
    for stored in ["uncompressed", "gzip", "snappy", "lz4", "zstd"] {
        cases.add(&format!("batch-is-converted-to-{stored}"), move |probe| {
            probe.create(1, &[("compression.type", stored)]);
            // The batches differ, so that a converted one cannot equal another that was sent.
            for (count, sent) in (1..).zip(Codec::ALL) {
                probe.produce(compressed(probe, count, sent));
            }
            probe.show_log();
        });
    }
    cases.add("batch-too-large-once-converted", |probe| {
        probe.create(
            1,
            &[
                ("compression.type", "uncompressed"),
                ("max.message.bytes", "2000"),
            ],
        );
        probe.produce(build(&[probe.time(0)], &[b'x'; 5_000], Codec::Gzip));
    });
    for codec in [Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd] {
        let name = codec.name();
        let body = move |p: &Probe, count| compressed(p, count, codec)[HEADER_BYTES..].to_vec();
        batch(cases, &format!("{name}-is-stored-as-sent"), move |p| {
            compressed(p, 50, codec)
        });
        batch(cases, &format!("{name}-several-blocks"), move |p| {
            build(&[p.time(0); 3], &[b'x'; 50_000], codec)
        });
        batch(cases, &format!("{name}-garbage"), move |p| {
            around(p, 1, codec, &[0x55; 40])
        });
        batch(cases, &format!("{name}-cut-short"), move |p| {
            around(p, 50, codec, &body(p, 50)[..40])
        });
        batch(cases, &format!("{name}-records-too-few"), move |p| {
            around(p, 3, codec, &body(p, 2))
        });
        batch(cases, &format!("{name}-records-too-many"), move |p| {
            around(p, 2, codec, &body(p, 3))
        });
    }
    // Snappy without the Java library's framing, as librdkafka and franz-go send it.
    let raw_snappy =
        |plain: &[u8]| [&[plain.len() as u8, (plain.len() as u8 - 1) << 2], plain].concat();
    batch(cases, "snappy-raw", move |p| {
        around(p, 1, Codec::Snappy, &raw_snappy(&RECORD))
    });
    batch(cases, "snappy-record-offsets-repeat", move |p| {
        around(p, 2, Codec::Snappy, &raw_snappy(&RECORD.repeat(2)))
    });
}
