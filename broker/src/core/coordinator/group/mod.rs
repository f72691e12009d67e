//! Consumer groups on both of Kafka's protocols, and their committed offsets.
//!
//! A group's coordinator is the leader of its partition of `__consumer_offsets`. Offsets and
//! membership are records in that partition, so the next leader carries on from them.

mod api;
mod classic;
mod consumer;
mod conversion;
mod counts;
mod expiry;
mod live;
mod records;
mod shard;
mod store;
#[cfg(test)]
mod tests;

pub(super) use api::route;
pub(super) use shard::GroupShard;
