//! What is written, and where.

use acklog_engine::Now;
use acklog_engine::batch::{BatchBuilder, Codec};
use tempfile::TempDir;

pub(crate) const RECORD_BYTES: usize = 1_024;

/// A folder on the disk under test, removed when dropped.
pub fn scratch() -> TempDir {
    let parent = std::env::var_os("ACKLOG_BENCH_DIR").unwrap_or("/var/tmp".into());
    TempDir::with_prefix_in("acklog-bench-", parent).expect("the benchmark folder is writable")
}

/// Random letters, which compress a little.
pub fn payload(bytes: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(bytes as u64);
    (0..bytes).map(|_| random.u8(b'a'..=b'p')).collect()
}

/// A batch as a producer sends it.
pub fn batch(records: usize, record_bytes: usize, codec: Codec) -> Vec<u8> {
    let (mut builder, now) = (BatchBuilder::new(), Now::read());
    for value in payload(records * record_bytes).chunks(record_bytes) {
        builder.push(now.wall, None, Some(value));
    }
    builder.finish(codec, None).to_vec()
}
