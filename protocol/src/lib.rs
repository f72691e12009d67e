//! What both ends of a Kafka connection share: framing, TLS and SASL, length guards,
//! properties files and a lean client.
//!
//! Hot paths read and write messages in place with [`wire`]. Everything else uses the message
//! types of `kafka-protocol`, decoded only through [`guard`].

pub mod client;
pub mod connection;
pub mod guard;
pub mod properties;
pub mod providers;
pub mod security;
pub mod wire;

pub use acklog_engine::{LeaderEpoch, Now, Offset, ProducerId, Timestamp, batch};
