//! The controller: a Raft quorum of voters that decides who leads and who is in sync.
//!
//! A [`Voter`] joins four parts. `peers` and `sessions` track its links to the other voters and
//! to the brokers, `consensus` keeps the replicated log, and on the one voter that leads, `active`
//! turns requests and silences into records through the pure functions in `decisions`.

use std::time::Duration;

mod active;
mod consensus;
mod decisions;
pub(crate) mod dialler;
mod peers;
mod sessions;
mod stats;
#[cfg(test)]
mod tests;
mod voter;
pub(crate) mod wire;

pub use consensus::VoterError;
pub use stats::{Counters, VoterStats};
pub use voter::{Effect, Link, Probe, Voter, VoterConfig};
pub use wire::{MAX_FRAME_BYTES, WireError};

/// The default of `broker.session.timeout.ms`.
pub(crate) const DEFAULT_SESSION_TIMEOUT: Duration = Duration::from_secs(3);
/// The default of `broker.heartbeat.interval.ms`.
#[cfg(test)]
pub(crate) const DEFAULT_HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);
