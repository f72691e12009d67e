//! A partition leader's part in transactions.

mod admin;
mod markers;
mod orphans;
mod verification;

pub(super) use admin::{DescribeProducers, MarkerRequests, describe_producers};
pub(super) use markers::{MarkerWrite, MarkerWrites};
pub(super) use orphans::Orphans;
pub(super) use verification::Verifications;
pub(crate) use verification::{Admission, TransactionalBatch};
