//! A map by producer id whose clones share all that neither has changed.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::ser::SerializeSeq;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::ProducerId;

/// A clone copies a pointer for each shard, and the first change to a shard then copies a pointer
/// for each of its producers. With the most producers that a log keeps, both are a few hundred.
const SHARDS: i64 = 251;

type Shard<T> = BTreeMap<ProducerId, Arc<T>>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct ProducerMap<T> {
    /// None is empty.
    shards: BTreeMap<u8, Arc<Shard<T>>>,
    len: usize,
}

impl<T: Clone + Default> ProducerMap<T> {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(super) fn get(&self, id: ProducerId) -> Option<&T> {
        Some(self.shards.get(&shard_of(id))?.get(&id)?)
    }

    #[inline]
    pub(super) fn get_or_default(&mut self, id: ProducerId) -> &mut T {
        let shard = Arc::make_mut(self.shards.entry(shard_of(id)).or_default());
        Arc::make_mut(shard.entry(id).or_insert_with(|| {
            self.len += 1;
            Arc::default()
        }))
    }

    /// In an order that depends on the ids alone.
    pub(super) fn iter(&self) -> impl Iterator<Item = (ProducerId, &T)> {
        let entries = self.shards.values().flat_map(|shard| shard.iter());
        entries.map(|(&id, value)| (id, &**value))
    }

    pub(super) fn retain(&mut self, keeps: impl Fn(ProducerId, &T) -> bool) {
        self.shards.retain(|_, shard| {
            if !shard.iter().all(|(&id, value)| keeps(id, value)) {
                Arc::make_mut(shard).retain(|&id, value| keeps(id, value));
            }
            !shard.is_empty()
        });
        self.len = self.shards.values().map(|shard| shard.len()).sum();
    }
}

impl<T: Clone + Default> FromIterator<(ProducerId, T)> for ProducerMap<T> {
    fn from_iter<I: IntoIterator<Item = (ProducerId, T)>>(entries: I) -> Self {
        let mut map = Self::default();
        for (id, value) in entries {
            *map.get_or_default(id) = value;
        }
        map
    }
}

/// A list of ids and values, so the number of shards is no part of the format.
impl<T: Clone + Default + Serialize> Serialize for ProducerMap<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut list = serializer.serialize_seq(Some(self.len))?;
        self.iter()
            .try_for_each(|entry| list.serialize_element(&entry))?;
        list.end()
    }
}

impl<'de, T: Clone + Default + Deserialize<'de>> Deserialize<'de> for ProducerMap<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Vec::deserialize(deserializer).map(Self::from_iter)
    }
}

#[inline]
fn shard_of(id: ProducerId) -> u8 {
    id.0.rem_euclid(SHARDS) as u8
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clone_shares_every_producer_that_has_not_changed() {
        let mut map: ProducerMap<i64> = (0..1000).map(|id| (ProducerId(id), id)).collect();
        let clone = map.clone();
        *map.get_or_default(ProducerId(7)) = -1;
        map.retain(|id, _| id != ProducerId(8));

        let is_shared = |&(id, value): &(_, &i64)| std::ptr::eq(value, clone.get(id).unwrap());
        assert_eq!(
            (map.len(), map.iter().filter(is_shared).count()),
            (999, 998)
        );
        assert_eq!((clone.len(), clone.get(ProducerId(7))), (1000, Some(&7)));
    }
}
