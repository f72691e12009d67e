//! The part of the broker that decides. It has no socket, clock or thread.

pub(crate) mod coordinator;
