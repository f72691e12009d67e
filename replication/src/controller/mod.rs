//! The controller: a Raft quorum of voters that decides who leads and who is in sync.
//!
//! A [`Voter`] joins four parts. `peers` and `sessions` track its links to the other voters and
//! to the brokers, `consensus` keeps the replicated log, and on the one voter that leads, `active`
//! turns requests and missed heartbeats into records through the pure functions in `decisions`.
#![cfg_attr(not(test), deny(clippy::disallowed_methods, clippy::disallowed_types))]

mod active;
mod config;
mod consensus;
mod decisions;
mod effect;
mod peers;
mod quorum;
pub(crate) mod redial;
mod sessions;
mod stats;
#[cfg(test)]
mod tests;
mod voter;
pub(crate) mod wire;

#[cfg(test)]
pub(crate) use config::DEFAULT_HEARTBEAT_INTERVAL;
pub use config::DEFAULT_SESSION_TIMEOUT;
pub use config::VoterConfig;
pub use consensus::{VoterError, install_recovered};
pub use effect::{Effect, Link, Probe};
pub use stats::{Counters, VoterStats};
pub use voter::Voter;
pub use wire::{MAX_FRAME_BYTES, WireError};
