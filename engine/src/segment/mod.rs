//! A segment's files: their names, the index, the scan that checks batches, and patching.
#![cfg_attr(not(test), deny(clippy::disallowed_methods, clippy::disallowed_types))]

mod companions;
mod folder;
pub(crate) mod index;
mod patch;
mod scan;
mod summary;
mod write_table;

pub(crate) use companions::{read_producers, write_companions};
pub(crate) use folder::{BadSectors, Folder, Keep, Name, copy_bytes};
pub(crate) use index::Index;
pub(crate) use patch::{Patch, PatchTarget};
pub use scan::MAX_BATCH_BYTES;
pub(crate) use scan::{Scanner, check_batch};
pub(crate) use summary::{IndexEntry, ProducerFile, Summary};
pub(crate) use write_table::{EntrySlot, ListedWrites, WriteTable, end_of_appends};
