use proptest::prelude::*;

use super::header::{at, put, update_crc};
use super::*;
use crate::{LeaderEpoch, Offset, ProducerId, Timestamp};

const NOW: Timestamp = Timestamp(1_700_000_000_000);

fn two_records(codec: Codec) -> Vec<u8> {
    let mut builder = BatchBuilder::new();
    let header = Header {
        key: b"trace",
        value: None,
    };
    builder.push_with_headers(NOW, Some(b"key"), None, &[header]);
    builder.push(Timestamp(NOW.0 - 5), None, Some(&[7; 40_000]));
    builder.finish(codec, None).to_vec()
}

fn accept(bytes: &mut [u8]) -> Result<Accepted, BatchError> {
    Validator::new().accept(bytes, &Rules::default(), NOW)
}

/// A header for one record, over these stored bytes.
fn wrapping(codec: Codec, stored: &[u8]) -> Vec<u8> {
    let mut builder = BatchBuilder::new();
    builder.push(NOW, None, None);
    let mut bytes = [&builder.finish(codec, None)[..HEADER_BYTES], stored].concat();
    let length = (bytes.len() - PREFIX_BYTES) as i32;
    put(&mut bytes, at::LENGTH, length.to_be_bytes());
    update_crc(&mut bytes);
    bytes
}

#[test]
fn a_batch_has_the_bytes_of_kafkas_format() {
    let mut builder = BatchBuilder::new();
    builder.push(Timestamp(0x0102), Some(b"k"), None);
    let producer = Producer {
        id: ProducerId(3),
        epoch: 4,
        base_sequence: 5,
    };
    let bytes = builder.finish(Codec::None, Some(producer));
    assert_eq!(
        bytes[..17],
        [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 57, 255, 255, 255, 255, 2]
    );
    let time = [0, 0, 0, 0, 0, 0, 1, 2];
    let producer = [0, 0, 0, 0, 0, 0, 0, 3, 0, 4, 0, 0, 0, 5];
    let record = [14, 0, 0, 0, 2, b'k', 1, 0];
    assert_eq!(
        bytes[21..],
        [&[0; 6][..], &time, &time, &producer, &[0, 0, 0, 1], &record].concat()
    );
    assert_eq!(crc32c(b"123456789"), 0xE306_9283);
}

#[test]
fn every_codec_is_accepted_unchanged_and_reads_back() {
    for codec in Codec::ALL {
        let (sent, mut scratch) = (two_records(codec), Vec::new());
        let mut stored = sent.clone();
        assert_eq!(accept(&mut stored).unwrap().records, 2);
        assert_eq!(stored, sent);
        assert_eq!(stored.len() < 4000, codec != Codec::None);

        stamp(&mut stored, Offset(10), LeaderEpoch(3));
        let batch = Batch::parse(&stored).unwrap();
        batch.verify_crc().unwrap();
        let records: Vec<_> = batch
            .records(&mut scratch)
            .unwrap()
            .map(Result::unwrap)
            .collect();
        assert_eq!(
            (records[0].key, records[0].value),
            (Some(&b"key"[..]), None)
        );
        assert!(records[0].headers.clone().eq([Header {
            key: b"trace",
            value: None
        }]));
        assert_eq!(
            (records[1].offset, records[1].timestamp),
            (Offset(11), Timestamp(NOW.0 - 5))
        );
        assert_eq!(records[1].value, Some(&[7; 40_000][..]));
    }
}

#[test]
fn snappy_is_read_without_javas_framing_too() {
    let raw = snap::raw::Encoder::new()
        .compress_vec(&[12, 0, 0, 0, 1, 1, 0])
        .unwrap();
    assert_eq!(
        accept(&mut wrapping(Codec::Snappy, &raw)).unwrap().records,
        1
    );
}

#[test]
fn each_broken_rule_has_its_own_error() {
    use BatchError::*;
    let count = |count| BadCount {
        count,
        last_offset_delta: 1,
    };
    let cases: [(usize, &[u8], BatchError); 12] = [
        (at::LENGTH, &[0, 0, 0, 13], BadLength(13)),
        (at::LENGTH, &[0, 1, 0, 0], Incomplete),
        (at::MAGIC, &[1], OldMagic(1)),
        (at::MAGIC, &[3], UnknownMagic(3)),
        (at::BASE_OFFSET + 7, &[9], BaseOffsetNotZero(Offset(9))),
        (at::RECORD_COUNT, &[0, 0, 0, 0], count(0)),
        (at::RECORD_COUNT, &[0, 0, 0, 3], count(3)),
        (at::ATTRIBUTES, &[0, 32], Control),
        (at::ATTRIBUTES, &[0, 16], Transactional),
        (at::ATTRIBUTES, &[0, 5], UnknownCodec(5)),
        (at::PRODUCER_ID, &[0; 8], NegativeSequence(-1)),
        (
            HEADER_BYTES + 3,
            &[2],
            BadOffsetDelta { index: 0, delta: 1 },
        ),
    ];
    for (at, patch, expected) in cases {
        let mut bytes = two_records(Codec::None);
        bytes[at..at + patch.len()].copy_from_slice(patch);
        update_crc(&mut bytes);
        assert_eq!(accept(&mut bytes), Err(expected));
    }

    let good = two_records(Codec::None);
    assert_eq!(accept(&mut good.repeat(2)), Err(MoreThanOneBatch));
    let mut flipped = good.clone();
    flipped[1000] ^= 1;
    assert!(matches!(accept(&mut flipped), Err(CrcMismatch { .. })));
    let rules = Rules {
        max_batch_bytes: good.len() - 1,
        ..Rules::default()
    };
    assert!(matches!(
        Validator::new().accept(&mut flipped, &rules, NOW),
        Err(TooLarge { .. })
    ));
    assert_eq!(
        accept(&mut wrapping(Codec::None, &[12, 0, 0, 0, 1, 1, 0, 0])),
        Err(LeftoverBytes)
    );
    assert_eq!(
        accept(&mut wrapping(Codec::None, &[12, 0, 0, 0, 1, 4, 0])),
        Err(MalformedRecord { index: 0 })
    );
    for codec in &Codec::ALL[1..] {
        assert_eq!(
            accept(&mut wrapping(*codec, b"not compressed")),
            Err(Undecodable(*codec))
        );
    }
}

#[test]
fn timestamps_are_checked_corrected_or_replaced() {
    let mut bytes = two_records(Codec::Lz4);
    put(&mut bytes, at::MAX_TIMESTAMP, 0i64.to_be_bytes());
    update_crc(&mut bytes);
    accept(&mut bytes).unwrap();
    assert_eq!(bytes, two_records(Codec::Lz4));

    let mut rules = Rules {
        timestamp_before_max_ms: 4,
        ..Rules::default()
    };
    let refusal = Validator::new().accept(&mut bytes, &rules, NOW);
    assert!(matches!(
        refusal,
        Err(BatchError::TimestampOutOfRange { index: 1, .. })
    ));

    (rules.timestamp_type, rules.timestamp_before_max_ms) = (TimestampType::LogAppendTime, 0);
    let later = Timestamp(NOW.0 + 9);
    let accepted = Validator::new().accept(&mut bytes, &rules, later).unwrap();
    assert_eq!(accepted.log_append_time, Some(later));
    let batch = Batch::parse(&bytes).unwrap();
    batch.verify_crc().unwrap();
    assert!(
        batch
            .records(&mut Vec::new())
            .unwrap()
            .all(|record| record.unwrap().timestamp == later)
    );
    assert_eq!(
        Validator::new().accept(&mut bytes, &rules, later),
        Err(BatchError::ClientLogAppendTime)
    );
}

#[test]
fn inflation_stops_at_its_limit() {
    let limit = 100_000;
    for codec in &Codec::ALL[1..] {
        for (size, expected) in [
            (limit, Ok(limit)),
            (limit + 1, Err(BatchError::InflatesTooFar { limit })),
        ] {
            let (mut stored, mut scratch) = (Vec::new(), Vec::new());
            codec.compress(&vec![0; size], &mut stored).unwrap();
            assert_eq!(
                codec.inflate(&stored, &mut scratch, limit).map(<[u8]>::len),
                expected
            );
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn whatever_is_accepted_can_be_read(codec in 0..5usize, edits in prop::collection::vec((0..110usize, any::<u8>()), 1..4)) {
        let mut bytes = two_records(Codec::ALL[codec]);
        for (at, byte) in edits {
            let at = at % bytes.len();
            bytes[at] = byte;
        }
        update_crc(&mut bytes);
        if let Ok(accepted) = accept(&mut bytes) {
            let readable = Batch::parse(&bytes).unwrap().records(&mut Vec::new()).unwrap().map(Result::unwrap).count();
            prop_assert_eq!(readable as i32, accepted.records);
        }
    }

    #[test]
    fn varints_round_trip(bits: i64, shift in 0..64) {
        let (value, mut bytes) = (bits >> shift, Vec::new());
        varint::put(&mut bytes, value);
        prop_assert_eq!(bytes.len(), varint::size(value));
        prop_assert_eq!(varint::take_i64(&mut &bytes[..]), Some(value));
    }
}
