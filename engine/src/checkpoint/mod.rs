//! What the disk says about a log besides its batches.

mod compaction;
mod file;
pub(crate) mod reserve;
mod snapshot;

pub(crate) use compaction::CompactionProgress;
pub(crate) use file::{Checkpoint, Marks};
pub use snapshot::Snapshot;
