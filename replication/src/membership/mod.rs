//! A broker's life in the cluster: it registers, heartbeats, follows the metadata, passes requests
//! to the active controller, and leaves in order.
#![cfg_attr(not(test), deny(clippy::disallowed_methods, clippy::disallowed_types))]

mod checkpoint;
mod config;
mod effect;
mod lifecycle;
mod mirror;
mod outbox;
mod producer_ids;
mod quorum;
mod shutdown;

pub(crate) use self::checkpoint::Checkpoint;
pub use self::config::{MembershipConfig, Startup};
pub use self::effect::{Effect, Fatal, Ticket};
pub use self::lifecycle::Membership;
pub use self::mirror::{MetadataUpdate, Relay};
pub use crate::controller::wire::{MAX_FRAME_BYTES, WireError};
