//! A cluster to break by hand: its replicas and a producer's fate, live on a terminal.
//!
//! The `model` is a state machine over the `messages`: keys and observations go in, effects come
//! out. `draw` and the `guide` only read it. The `shell` has the threads and the terminal.

mod audit;
mod draw;
mod guide;
mod messages;
mod model;
mod shell;
#[cfg(test)]
mod tests;

pub use shell::{Error, has_terminal, run};

/// The view writes to this topic's first partition, and shows its replicas.
const TOPIC: &str = "acklog-live";
/// Slow enough for the eye to follow the offsets, and to be left running.
const RECORDS_PER_SECOND: u64 = 20;
