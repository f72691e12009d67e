//! The acklog server process: event loop, Kafka's API, consumer groups and settings.

#[allow(dead_code)]
mod admin;
#[allow(dead_code)]
mod groups;
pub mod settings;
