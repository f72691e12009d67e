//! The acklog server. [`core`] decides, without a socket, a clock or a thread. [`Server`] runs it
//! on the real ones.

pub mod core;
mod io;
mod metrics;
pub mod settings;

pub use io::{Server, ServerError, Stopper};
