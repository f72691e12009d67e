//! A client's record batch. Its length and CRC are put right, so that damage gets past them.

use acklog_engine::batch::{
    Batch, BatchBuilder, Codec, HEADER_BYTES, Header, PREFIX_BYTES, Producer, Rules, Validator,
};
use acklog_engine::{Offset, ProducerId, Timestamp};

const NOW: Timestamp = Timestamp(1_700_000_000_000);

pub fn samples() -> Vec<Vec<u8>> {
    let producer = Producer {
        id: ProducerId(7),
        epoch: 0,
        base_sequence: 0,
    };
    let header = Header {
        key: b"trace",
        value: Some(b"1"),
    };
    let mut builder = BatchBuilder::new();
    let sample = |codec| {
        builder.push(NOW, None, Some(&[b'v'; 40]));
        builder.push_with_headers(NOW, Some(b"key"), None, &[header]);
        builder.finish(codec, Some(producer)).to_vec()
    };
    Codec::ALL.map(sample).into()
}

pub fn check(input: &[u8]) -> bool {
    check_as_it_is(input.to_vec());
    input.len() >= HEADER_BYTES && check_as_it_is(sealed(input.to_vec()))
}

fn sealed(mut bytes: Vec<u8>) -> Vec<u8> {
    let length = (bytes.len() - PREFIX_BYTES) as u32;
    bytes[8..12].copy_from_slice(&length.to_be_bytes());
    let crc = crc_fast::crc32_iscsi(&bytes[21..]);
    bytes[17..21].copy_from_slice(&crc.to_be_bytes());
    bytes
}

/// A refused batch is left as it came, and every consumer can read an accepted one.
fn check_as_it_is(sent: Vec<u8>) -> bool {
    let mut bytes = sent.clone();
    let Ok(accepted) = Validator::new().accept(&mut bytes, &Rules::default(), NOW) else {
        assert_eq!(bytes, sent);
        return false;
    };
    let (batch, mut scratch) = (Batch::parse(&bytes).unwrap(), Vec::new());
    batch.verify_crc().unwrap();
    let mut next = Offset(0);
    for record in batch.records(&mut scratch).unwrap() {
        let record = record.unwrap();
        assert_eq!(record.offset, next);
        assert!(record.timestamp <= batch.max_timestamp());
        record.headers.for_each(drop);
        next += 1;
    }
    assert_eq!(next, batch.end_offset());
    assert_eq!(next.0, i64::from(accepted.records));
    true
}
