#![doc = include_str!("../README.md")]

pub mod batch;
mod buffers;
mod checkpoint;
mod config;
mod data_dir;
pub mod disk;
mod epochs;
mod error;
mod ids;
pub mod inspect;
mod limits;
mod log;
mod producers;
mod segment;
mod shared;
pub mod sim;
mod small_file;
mod workers;

pub use checkpoint::Snapshot;
pub use config::{Compaction, FlushPolicy, LogConfig};
pub use data_dir::{DataDir, DataDirError, LogEnd, PartitionDir};
pub use disk::{Disk, OsDisk};
pub use error::{
    AppendError, Damage, Fault, Flaw, OpenError, ReadError, RepairError, SequenceError,
};
pub use ids::{LeaderEpoch, Now, Offset, ProducerId, ProducerIdAndEpoch, Timestamp};
pub use log::{Appended, Chunk, Job, JobDone, Log, Recovery, TimeMatch};
pub use producers::{AbortedTransaction, OpenTransaction, ProducerState};
pub use segment::MAX_BATCH_BYTES;
pub use shared::{Entry, Reader, RecordError, SharedLog};
pub use small_file::SmallFileError;
pub use workers::{Finished, SyncBackend, Workers};
