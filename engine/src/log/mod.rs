//! One replica's log.
//!
//! A [`Log`] is made of the [`parts`], each of which owns its state. The files here hold the log's
//! operations, which combine them:
//!
//! | File | Operations |
//! |---|---|
//! | `state.rs` | the log itself, and what it says about itself |
//! | `open.rs`, `recover.rs` | locking and recovery |
//! | `append.rs`, `read.rs` | the hot paths |
//! | `poll.rs`, `scheduler.rs`, `job.rs` | handing disk work out as jobs, and taking their outcomes back |
//! | `blocking.rs` | the same work on the calling thread |
//! | `compact.rs` | fitting the cleaner in among the other parts |
//! | `truncate.rs`, `repair.rs` | cutting the tail off, and replacing a damaged range |
//!
//! A segment is born as a spare, becomes active at a roll, gets its name, is synced, and is sealed:
//! trimmed and indexed. The next checkpoint then moves the recovery point past it.
#![cfg_attr(not(test), deny(clippy::disallowed_methods, clippy::disallowed_types))]

mod append;
mod blocking;
mod compact;
mod job;
pub(crate) mod journal;
mod open;
mod parts;
mod poll;
mod read;
mod recover;
mod repair;
mod scheduler;
mod state;
mod transactions;
mod truncate;

pub use append::Appended;
pub(crate) use job::Urgency;
pub use job::{Job, JobDone};
#[cfg(feature = "io-uring")]
pub(crate) use job::{Reap, Started};
pub use parts::window::{Chunk, TimeMatch};
pub use recover::Recovery;
pub use state::Log;
