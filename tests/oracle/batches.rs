//! Makes record batches, sound and broken.

use acklog_protocol::Timestamp;
use acklog_protocol::batch::{self, BatchBuilder, Codec, HEADER_BYTES, Producer};

pub use crate::fetched::{ATTRIBUTES, MAGIC};
use crate::probe::Probe;

pub const BASE_OFFSET: usize = 0;
pub const LENGTH: usize = 8;
pub const LEADER_EPOCH: usize = 12;
pub const LAST_OFFSET_DELTA: usize = 23;
pub const MAX_TIMESTAMP: usize = 35;
pub const RECORD_COUNT: usize = 57;

/// `count` small records, stamped `T`, `T+1` and so on.
pub fn plain(probe: &Probe, count: i64) -> Vec<u8> {
    compressed(probe, count, Codec::None)
}

pub fn compressed(probe: &Probe, count: i64, codec: Codec) -> Vec<u8> {
    let times: Vec<_> = (0..count).map(|delta| probe.time(delta)).collect();
    build(&times, b"value", codec)
}

pub fn build(timestamps: &[i64], value: &[u8], codec: Codec) -> Vec<u8> {
    let mut builder = BatchBuilder::new();
    for &timestamp in timestamps {
        builder.push(Timestamp(timestamp), None, Some(value));
    }
    builder.finish(codec, None).to_vec()
}

/// One record, in a batch of exactly `size` bytes.
pub fn sized(probe: &Probe, size: usize) -> Vec<u8> {
    let with_value = |len| build(&[probe.time(0)], &vec![b'x'; len], Codec::None);
    // The lengths inside are varints, so the overhead depends on the size.
    let mut candidates = (size - 76..size).map(with_value);
    candidates.find(|batch| batch.len() == size).unwrap()
}

pub fn from_producer(mut batch: Vec<u8>, id: i64, epoch: i16, base_sequence: i32) -> Vec<u8> {
    batch::set_producer(
        &mut batch,
        Some(Producer {
            id: acklog_protocol::ProducerId(id),
            epoch,
            base_sequence,
        }),
    );
    batch
}

/// Overwrites some bytes of a batch without a producer, and corrects its CRC.
pub fn patched(mut batch: Vec<u8>, at: usize, bytes: &[u8]) -> Vec<u8> {
    batch[at..at + bytes.len()].copy_from_slice(bytes);
    batch::set_producer(&mut batch, None);
    batch
}

/// A sound header for `count` records under `codec`, followed by whatever `body` is.
pub fn around(probe: &Probe, count: i64, codec: Codec, body: &[u8]) -> Vec<u8> {
    let header = &build(&vec![probe.time(0); count as usize], b"", codec)[..HEADER_BYTES];
    let batch = [header, body].concat();
    let length = batch.len() as i32 - 12;
    patched(batch, LENGTH, &length.to_be_bytes())
}
