//! The sockets, threads and clock around the actors.

mod dialler;
mod directory;
mod event_loop;
mod sockets;
mod survey;

pub(super) use directory::Directory;
pub(super) use event_loop::{EventLoop, Hub};
pub(super) use survey::{PATIENCE, Survey, patiently, survey};
