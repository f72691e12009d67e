//! The part of the broker that decides: bytes and time in, bytes and effects out.
//!
//! It opens no socket, reads no clock and starts no thread, and the same inputs give the same
//! outputs. So a simulation runs the code that ships. [`BrokerLoop`] is the way in.
#![cfg_attr(not(test), deny(clippy::disallowed_methods, clippy::disallowed_types))]

mod broker_loop;
mod close;
mod cluster_view;
mod connection;
mod context;
mod coordinator;
mod dispatch;
mod drain;
mod effect;
mod error_codes;
mod fetch;
mod forward;
mod gather;
mod handlers;
mod host;
mod ids;
mod internal_topics;
mod limits;
mod partitions;
mod produce;
mod purgatory;
mod reply;
mod router;
mod security;
mod shared;
mod state;
mod ticket;

pub use broker_loop::{BrokerConfig, BrokerError, BrokerLoop, LoopStats};
pub use connection::memory::{MemoryClient, MemorySocket};
pub use connection::socket::Socket;
pub use dispatch::served_apis;
pub use effect::{Effect, Peer, PeerMessage};
pub use host::{DiskSpace, Host};
pub use ids::ConnectionId;
pub use limits::Limits;
pub(crate) use limits::MAX_CONNECTIONS_OVER_LIMIT;
pub use ticket::Ticket;
