//! Clients that speak Kafka's frames. Each is an async function, run by [`runtime`].

pub mod committed_reader;
mod connection;
pub mod consumer;
pub mod group;
pub mod incremental_member;
pub mod io;
mod membership;
pub mod metadata;
pub mod processor;
mod produce;
pub mod producer;
pub mod router;
pub mod runtime;
pub mod script;
pub mod transaction;
