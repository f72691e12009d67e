//! The sockets, threads and clock around the actors.

mod dialler;
mod discovery;
mod event_loop;
mod groups;
mod identities;
mod leaders;
mod metadata;
mod sockets;

pub(super) use discovery::{Discovery, SETUP_TIMEOUT, discover, with_retries};
pub(super) use event_loop::{EventLoop, RunHandle};
pub(super) use groups::Groups;
pub(super) use metadata::MetadataPoller;
