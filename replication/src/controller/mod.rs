//! The controller: a Raft quorum of voters that decides who leads and who is in sync.

use std::time::Duration;

#[allow(dead_code)]
mod consensus;
#[allow(dead_code)]
pub(crate) mod dialler;
#[allow(dead_code)]
pub(crate) mod wire;

/// The default of `broker.session.timeout.ms`.
pub const DEFAULT_SESSION_TIMEOUT: Duration = Duration::from_secs(3);
/// The default of `broker.heartbeat.interval.ms`.
pub const DEFAULT_HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);
