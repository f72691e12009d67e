//! The state of a log's idempotent producers, and its stored form.

mod format;
mod map;
mod state;

pub(crate) use format::ProducersV1;
pub(crate) use state::Producers;
