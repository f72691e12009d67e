//! A cluster to break by hand: its replicas and a producer's fate, live on a terminal.
//!
//! The `app` is a state machine over the `messages`: keys and observations go in, effects come
//! out. Its `model` is what is known, which `draw`, the `guide` and the `lessons` only read. The
//! `shell` has the threads and the terminal.

mod app;
mod draw;
mod guide;
mod lessons;
mod messages;
mod model;
mod shell;
#[cfg(test)]
mod tests;

pub use lessons::{LESSONS, Lesson};
pub use messages::REPLICA_LAG_TIME;
pub use shell::{Error, has_terminal, run};
