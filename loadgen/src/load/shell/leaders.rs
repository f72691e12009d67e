//! Who leads each partition, put together from the answers of several brokers.

use std::sync::Arc;

use acklog_protocol::client;

use crate::load::actor::{BrokerSlot, Endpoint, Routes};
use crate::load::layout::Topic;

/// A restarted broker may come back at a new address, any number of times.
const MAX_BROKERS: usize = 4096;

pub(super) struct Leaders {
    pub routes: Arc<Routes>,
    pub has_epoch_changed: bool,
    /// By partition, once it is known.
    epochs: Vec<Option<i32>>,
}

impl Leaders {
    pub fn new(partitions: usize) -> Self {
        let routes = Routes {
            leaders: vec![None; partitions],
            ..Routes::default()
        };
        Self {
            routes: Arc::new(routes),
            has_epoch_changed: false,
            epochs: vec![None; partitions],
        }
    }

    /// Takes one broker's answer, and says whether the routes changed. A broker that is cut off
    /// gives stale answers for ever, so a leader counts only if its epoch is not an older one.
    pub fn learn(
        &mut self,
        brokers: &[(i32, Endpoint)],
        partitions: impl Iterator<Item = (usize, Option<i32>, i32)>,
    ) -> bool {
        let mut routes = Routes::clone(&self.routes);
        let slot = |(id, endpoint): &(i32, Endpoint)| Some((*id, slot_of(&mut routes, endpoint)?));
        let slots: Vec<_> = brokers.iter().filter_map(slot).collect();
        routes.slots.extend(slots.iter().copied());
        for (partition, leader, epoch) in partitions {
            let known = self.epochs[partition].get_or_insert(epoch);
            if epoch >= *known {
                self.has_epoch_changed |= epoch > *known;
                *known = epoch;
                let found = slots.iter().find(|(id, _)| Some(*id) == leader);
                routes.leaders[partition] = found.map(|&(_, slot)| slot);
            }
        }
        let has_changed = routes != *self.routes;
        if has_changed {
            self.routes = Arc::new(routes);
        }
        has_changed
    }
}

/// Each of the run's partitions that is described, with its leader and its leader epoch.
pub(super) fn described_partitions<'a>(
    topics: &'a [Topic],
    described: &'a [client::Topic],
) -> impl Iterator<Item = (usize, Option<i32>, i32)> + 'a {
    let by_name: std::collections::BTreeMap<_, _> =
        described.iter().map(|t| (&t.name, t)).collect();
    topics.iter().flat_map(move |topic| {
        let found = by_name.get(&topic.name).map_or(&[][..], |t| &t.partitions);
        found.iter().filter_map(|partition| {
            let number = (topic.partitions.clone()).nth(partition.index.try_into().ok()?)?;
            Some((number, partition.leader, partition.leader_epoch))
        })
    })
}

fn slot_of(routes: &mut Routes, endpoint: &Endpoint) -> Option<BrokerSlot> {
    if !routes.brokers.contains(endpoint) && routes.brokers.len() < MAX_BROKERS {
        routes.brokers.push(endpoint.clone());
    }
    let found = routes.brokers.iter().position(|known| known == endpoint);
    found.map(BrokerSlot)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two brokers behind one address, as a proxy that routes by the TLS server name has them.
    fn brokers() -> [(i32, Endpoint); 2] {
        [1, 2].map(|id| {
            let (name, address) = (format!("b{id}:9092"), ([127, 0, 0, 1], 9092).into());
            (id, Endpoint { name, address })
        })
    }

    #[test]
    fn brokers_that_share_an_address_stay_apart() {
        let mut leaders = Leaders::new(2);
        leaders.learn(&brokers(), [(0, Some(1), 0), (1, Some(2), 0)].into_iter());
        let Routes {
            brokers, leaders, ..
        } = &*leaders.routes;
        let name = |partition: usize| &brokers[leaders[partition].unwrap().0].name;
        assert_eq!([name(0), name(1)], ["b1:9092", "b2:9092"]);
    }

    #[test]
    fn a_stale_broker_does_not_bring_back_a_deposed_leader() {
        let mut leaders = Leaders::new(1);
        let mut hear = |leader, epoch| {
            leaders.learn(&brokers(), [(0, leader, epoch)].into_iter());
            (leaders.routes.leaders[0], leaders.has_epoch_changed)
        };
        assert_eq!(hear(Some(1), 4), (Some(BrokerSlot(0)), false));
        assert_eq!(hear(Some(2), 5), (Some(BrokerSlot(1)), true));
        assert_eq!(hear(Some(1), 4), (Some(BrokerSlot(1)), true));
        assert_eq!(hear(None, 6), (None, true));
    }
}
