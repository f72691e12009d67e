//! The state of a log's idempotent producers and their transactions, and its stored form.
#![cfg_attr(not(test), deny(clippy::disallowed_methods, clippy::disallowed_types))]

mod format;
mod map;
mod state;
mod transactions;

pub(crate) use format::ProducersV1;
pub use state::ProducerState;
pub(crate) use state::Producers;
pub use transactions::{AbortedTransaction, OpenTransaction};
