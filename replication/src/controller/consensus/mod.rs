//! The replicated metadata log.

mod messages;

pub(crate) use messages::{Founding, RaftId, RaftMessage};
