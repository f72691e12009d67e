//! The replicated metadata log: the `raft` crate, its storage, and the image that it builds.

mod error;
mod journal;
mod messages;
mod node;
mod store;
#[cfg(test)]
mod tests;

pub use self::error::VoterError;
pub(crate) use self::messages::{Bootstrap, QuorumId, RaftId, RaftMessage};
pub(super) use self::node::{Consensus, Progress, TICK};
pub use self::store::install_recovered;
pub(super) use self::store::{Opened, UnformattedStore, open};
