//! What the benchmarks share: ways to append that can be raced against one another.
//!
//! Files go under `ACKLOG_BENCH_DIR`, or else `/var/tmp`, which unlike `/tmp` is rarely a tmpfs.

mod contenders;
mod data;
mod driver;
pub mod floor;
#[cfg(feature = "peers")]
mod peers;
mod serial;
mod timing;

pub use contenders::{Contender, WRITERS, synced, unsynced, waiting_writers};
pub use data::{batch, payload, scratch};
pub use driver::{Driver, open};
pub use serial::SerialProducer;
