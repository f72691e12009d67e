//! A segmented, memory-mapped log of Kafka record batches.

pub mod batch;
mod config;
mod data_dir;
pub mod disk;
mod ids;
pub mod sim;
pub mod small_file;

pub use config::{FlushPolicy, LogConfig};
pub use data_dir::{DataDir, DataDirError, PartitionDir};
pub use disk::{Disk, OsDisk};
pub use ids::{LeaderEpoch, Now, Offset, ProducerId, Timestamp};
