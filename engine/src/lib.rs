//! A segmented, memory-mapped log of Kafka record batches.
//!
//! After a power cut at any instant, the log is a prefix of what was appended and holds every
//! synced batch. Damage is reported with file and offset, never cut off in silence.
//!
//! There are two ways to use it. [`SharedLog`] has blocking calls for any number of threads:
//!
//! ```
//! use std::sync::Arc;
//!
//! use acklog_engine::batch::{Batch, BatchBuilder, Codec};
//! use acklog_engine::{FlushPolicy, Log, LogConfig, Now, OsDisk, SharedLog};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # let dir = folder.path();
//! let config = LogConfig { flush: FlushPolicy::BeforeAck, ..LogConfig::default() };
//! let (log, recovery) = Log::open(Arc::new(OsDisk), dir, config, Now::read())?;
//! assert_eq!(recovery.damage, None);
//! let log = SharedLog::new(log)?;
//!
//! let mut builder = BatchBuilder::new();
//! builder.push(Now::read().wall, Some(b"order-17"), Some(b"paid"));
//! // Returns once the batch is on the disk. Writers that wait together share one sync.
//! let appended = log.append(builder.finish(Codec::None, None))?;
//!
//! let chunk = log.read(appended.first, 1 << 20)?;
//! let mut scratch = Vec::new();
//! let record = Batch::parse(&chunk.bytes)?.records(&mut scratch)?.next().unwrap()?;
//! assert_eq!(record.value, Some(&b"paid"[..]));
//! log.close()?;
//! # Ok(())
//! # }
//! ```
//!
//! An event loop owns a [`Log`] directly. The log hands its disk work out as [`Job`]s, which
//! [`Workers`] run elsewhere, or a simulation runs when it likes on a [`sim::MemDisk`]:
//!
//! ```
//! # use std::{path::Path, sync::Arc};
//! # use acklog_engine::batch::{BatchBuilder, Codec};
//! # use acklog_engine::{FlushPolicy, LeaderEpoch, Log, LogConfig, Now, sim::MemDisk};
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let config = LogConfig { flush: FlushPolicy::BeforeAck, ..LogConfig::default() };
//! # let (now, mut builder) = (Now::read(), BatchBuilder::new());
//! # builder.push(now.wall, None, Some(b"paid"));
//! let (mut log, _) = Log::open(Arc::new(MemDisk::new()), Path::new("/orders-0"), config, now)?;
//! let appended = log.append(builder.finish(Codec::None, None), LeaderEpoch(0), now)?;
//! assert!(log.ack_offset() < appended.end);
//!
//! while let Some(job) = log.poll_job(now) {
//!     log.complete(job.run(), now)?;
//! }
//! assert_eq!(log.ack_offset(), appended.end);
//! # Ok(())
//! # }
//! ```

pub mod batch;
mod checkpoint;
mod config;
mod data_dir;
pub mod disk;
mod epochs;
mod error;
mod ids;
pub mod inspect;
mod log;
mod producers;
mod segment;
mod shared;
pub mod sim;
mod small_file;
mod workers;

pub use checkpoint::Snapshot;
pub use config::{FlushPolicy, LogConfig};
pub use data_dir::{DataDir, DataDirError, PartitionDir};
pub use disk::{Disk, OsDisk};
pub use error::{AppendError, Damage, Fault, Flaw, OpenError, ReadError, SequenceError};
pub use ids::{LeaderEpoch, Now, Offset, ProducerId, Timestamp};
pub use log::{Appended, Chunk, Job, JobDone, Log, Recovery, TimeMatch};
pub use segment::MAX_BATCH_BYTES;
pub use shared::SharedLog;
pub use workers::{Finished, SyncBackend, Workers};
