//! The process around the core: sockets, TLS, threads, the clock and HTTP. It decides nothing.

mod command;
mod error;
mod event_loop;
mod host;
mod http;
mod listeners;
mod peers;
mod server;
mod socket;
mod threads;

pub use error::ServerError;
pub use server::{Server, Stopper};
