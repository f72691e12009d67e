//! What the disk says about a log besides its batches.
#![cfg_attr(not(test), deny(clippy::disallowed_methods, clippy::disallowed_types))]

mod compaction;
mod file;
pub(crate) mod reserve;
mod snapshot;

pub(crate) use compaction::CompactionProgress;
pub(crate) use file::{Checkpoint, Marks};
pub use snapshot::Snapshot;
