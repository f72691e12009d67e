//! The coordinators of consumer groups and of transactions, and a partition leader's part in the
//! latter. Each event loop has its own, for the partitions that it owns.

mod calls;
mod coordinators;
mod group;
mod participant;
mod pattern;
mod request;
mod rpc;
mod runtime;
mod topics;
mod transaction;

pub(crate) use calls::LinkAction;
pub(crate) use coordinators::{Coordinators, Effect};
pub(crate) use participant::{Admission, TransactionalBatch};
pub(crate) use request::Request;
