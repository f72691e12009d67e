//! One sync for many logs.
//!
//! When several logs of a data directory sync before the ack, their new bytes are also written to
//! one journal, and only that is synced. Each log syncs its own file now and then, which frees
//! its entries. Recovery first writes the journal's entries back to where they belong.
//!
//! An entry counts only while the log's checkpoint says that the log uses the journal, and from
//! which commit on. A truncation saves a checkpoint that does not, and so does a new log. So no
//! entry outlives a truncation, or a deleted topic of the same name.

mod commit;
mod contents;
mod recovery;
mod writer;

pub(crate) use commit::Sequence;
pub(crate) use contents::{Contents, Replay};
pub(crate) use recovery::recover;
pub(crate) use writer::{Journal, JournalWrite};
