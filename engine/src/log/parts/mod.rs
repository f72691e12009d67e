//! The parts of a log. Each owns its state, and none knows the [`Log`](crate::Log).
//!
//! The thread that owns a log only ever touches memory. So a part that needs the disk has a `plan`
//! method, which returns the work as a [`Task`](context::Task), and a method that takes its result.
//!
//! | Part | Owns | Its tasks |
//! |---|---|---|
//! | `segments` | the list of segments, with the offsets, epochs and producers in them | |
//! | `damage` | what is known to be damaged | |
//! | `writer` | the space ahead of the appends | allocating, populating, making and naming spares |
//! | `write_queue` | large appends that are not in the page cache yet | writing them |
//! | `syncer` | the synced offset | group commit, and the sync of a rolled segment |
//! | `journal_client` | the log's hold on the shared journal | a sync that other logs share |
//! | `reader` | windows onto cold bytes | paging in, lookups by time, the background check |
//! | `checkpointer` | what the checkpoint says | sealing, and writing the checkpoint |
//! | `retention` | expired segments | deleting them |
//! | `recycler` | one expired segment | making it fit for reuse |
//! | `cleaner` | a round of compaction | mapping keys, and writing segments anew |
//! | `releaser` | what is no longer used | unmapping, trimming and closing |

pub(super) mod checkpointer;
pub(super) mod cleaner;
pub(super) mod context;
pub(super) mod damage;
pub(super) mod journal_client;
mod pace;
pub(super) mod reader;
pub(super) mod recycler;
pub(super) mod releaser;
pub(super) mod retention;
pub(super) mod segment_file;
pub(super) mod segment_reader;
pub(super) mod segments;
mod spare;
pub(super) mod syncer;
pub(super) mod window;
mod write_buffer;
pub(super) mod write_queue;
pub(super) mod writer;
