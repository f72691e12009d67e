//! A segmented, memory-mapped log of Kafka record batches.

pub mod batch;
pub mod disk;
mod ids;
pub mod small_file;

pub use disk::{Disk, OsDisk};
pub use ids::{LeaderEpoch, Now, Offset, ProducerId, Timestamp};
