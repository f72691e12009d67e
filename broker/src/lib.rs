//! The acklog server process: event loops, Kafka's API, consumer groups and settings.

mod admin;
mod api;
mod core;
mod metrics;
mod server;
pub mod settings;

pub use server::{Server, ServerError, Stopper};
