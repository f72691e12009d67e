//! Consumer groups on Kafka's classic protocol, and their committed offsets.
//!
//! A group's coordinator is the leader of its partition of `__consumer_offsets`. Commits and
//! settled assignments are records in that partition, so the next leader carries on from them.

mod api;
mod classic;
mod effect;
mod expiry;
mod journal;
mod record;
mod shard;
mod store;
#[cfg(test)]
mod tests;
mod waiter;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Instant;

use acklog_engine::{Now, Offset};
use acklog_protocol::wire::RequestHeader;
use acklog_replication::metadata::Image;
use bytes::Bytes;

use crate::core::close::Close;
use crate::settings::GroupSettings;
use effect::Outbox;
pub(crate) use effect::{AppendId, Effect, ReplyToken};
use shard::Shard;

/// The groups of every `__consumer_offsets` partition that this broker leads.
///
/// On each new leader epoch of such a partition call [`lead`](Self::lead), feed its log to
/// [`load`](Self::load), then call [`loaded`](Self::loaded). After any call, drain
/// [`poll_effect`](Self::poll_effect), and call [`tick`](Self::tick) by
/// [`next_deadline`](Self::next_deadline).
#[derive(Debug)]
pub(crate) struct Coordinator {
    settings: GroupSettings,
    shards: BTreeMap<i32, Shard>,
    out: Outbox,
    /// Draws member ids.
    rng: fastrand::Rng,
}

/// A request of one of the group APIs.
#[derive(Debug)]
pub(crate) struct Request<'a> {
    pub(crate) token: ReplyToken,
    pub(crate) header: RequestHeader<'a>,
    pub(crate) body: Bytes,
    pub(crate) peer: IpAddr,
}

impl Coordinator {
    /// `seed` must differ between runs, or member ids repeat.
    pub(crate) fn new(settings: GroupSettings, seed: u64) -> Self {
        Self {
            settings,
            shards: BTreeMap::new(),
            out: Outbox::default(),
            rng: fastrand::Rng::with_seed(seed),
        }
    }

    /// Unless this fails, one [`Effect::Reply`] follows: for a join, perhaps minutes later.
    pub(crate) fn handle(
        &mut self,
        request: Request<'_>,
        image: &Image,
        now: Now,
    ) -> Result<(), Close> {
        api::dispatch(self, request, image, now)
    }

    /// Starts a leadership of `partition`, and forgets any earlier one.
    pub(crate) fn lead(&mut self, partition: i32) {
        self.resign(partition);
        let shard = Shard::new(partition, self.settings.clone());
        self.shards.insert(partition, shard);
    }

    /// Takes the next whole batches of the log, from its start. They must be committed.
    pub(crate) fn load(&mut self, partition: i32, batches: &[u8]) {
        if let Some(shard) = self.shards.get_mut(&partition) {
            shard.load(batches);
        }
    }

    /// All that the log held when this leadership began has been loaded.
    pub(crate) fn loaded(&mut self, partition: i32, now: Now) {
        if let Some(shard) = self.shards.get_mut(&partition) {
            shard.open(now, &mut self.out);
        }
    }

    /// Ends a leadership. Whoever waits is sent to look for the new coordinator.
    pub(crate) fn resign(&mut self, partition: i32) {
        if let Some(shard) = self.shards.remove(&partition) {
            shard.abandon(&mut self.out);
        }
    }

    /// Takes the outcome of an [`Effect::Append`]: the batch's offset once it is replicated, or
    /// `None` after any error.
    pub(crate) fn settle(&mut self, id: AppendId, first_offset: Option<Offset>, now: Now) {
        if let Some(shard) = self.shards.get_mut(&id.partition) {
            shard.settle(id, first_offset, now, &mut self.out);
        }
    }

    pub(crate) fn tick(&mut self, image: &Image, now: Now) {
        for shard in self.shards.values_mut() {
            shard.tick(image, now, &mut self.out);
        }
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.shards.values().filter_map(Shard::next_deadline).min()
    }

    pub(crate) fn poll_effect(&mut self) -> Option<Effect> {
        self.out.effects.pop_front()
    }
}
