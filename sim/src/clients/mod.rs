//! Clients that speak Kafka's frames. Each is an async function, run by [`runtime`].

mod connection;
pub mod consumer;
pub mod group;
pub mod io;
pub mod metadata;
mod produce;
pub mod producer;
pub mod runtime;
pub mod script;
