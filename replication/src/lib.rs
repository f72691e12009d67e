//! ISR replication and the Raft controller as state machines, with their TCP transport.
//!
//! Only [`transport`] opens sockets, reads the clock or keeps threads. Everything else takes the
//! time and messages as arguments and returns effects, so the simulator runs the production code.
//! The one exception is a broker's start, which recovers its logs on several threads.

pub mod config;
pub mod controller;
pub mod membership;
pub mod metadata;
#[doc(hidden)]
pub mod planted;
pub mod replica;
pub mod transport;
