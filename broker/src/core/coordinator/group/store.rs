//! The state that the committed records of one `__consumer_offsets` partition add up to.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use acklog_engine::batch::{Batch, Outcome};
use acklog_engine::{Offset, ProducerId};
use acklog_replication::metadata::Image;
use acklog_replication::planted::{self, Bug};

use super::records::{CommittedOffset, ENTRY_BYTES, Key, LegacyRecord, MembershipKey, OffsetEntry};
use crate::core::coordinator::rpc::TopicPartition;
use crate::core::coordinator::runtime::{Migration, Record, UnreadableRecord};

#[derive(Debug, Default)]
pub(super) struct Store {
    groups: BTreeMap<String, StoredGroup>,
    /// The groups in which each producer's open transaction has offsets.
    transactions: BTreeMap<ProducerId, BTreeSet<String>>,
    bytes: usize,
    last_legacy_record: Option<Offset>,
}

#[derive(Debug, Default)]
pub(super) struct StoredGroup {
    /// Values as they are in the log. They are decoded when the partition opens.
    pub(super) membership: BTreeMap<MembershipKey, Vec<u8>>,
    offsets: Offsets,
    /// Offsets that count once their transaction commits.
    pending: BTreeMap<ProducerId, Offsets>,
}

type Offsets = BTreeMap<TopicPartition, StoredOffset>;

#[derive(Debug)]
struct StoredOffset {
    value: CommittedOffset,
    /// Of its record. Between a commit and a transaction's, the later record wins.
    position: Offset,
}

impl StoredGroup {
    pub(super) fn offset(&self, partition: &TopicPartition) -> Option<&CommittedOffset> {
        self.offsets.get(partition).map(|stored| &stored.value)
    }

    pub(super) fn offsets(
        &self,
    ) -> impl ExactSizeIterator<Item = (&TopicPartition, &CommittedOffset)> {
        (self.offsets.iter()).map(|(partition, stored)| (partition, &stored.value))
    }

    pub(super) fn is_pending(&self, partition: &TopicPartition) -> bool {
        (self.pending.values()).any(|offsets| offsets.contains_key(partition))
    }

    pub(super) fn has_pending(&self) -> bool {
        !self.pending.is_empty()
    }

    /// The committed and pending offsets that pass the test.
    pub(super) fn entries(
        &self,
        test: impl Fn(&TopicPartition, &CommittedOffset) -> bool,
    ) -> Vec<OffsetEntry> {
        let all = self.offsets.iter().chain(self.pending.values().flatten());
        let passed = all.filter(|(partition, stored)| test(partition, &stored.value));
        let entry = |(partition, stored): (&TopicPartition, &StoredOffset)| OffsetEntry {
            topic: partition.topic.clone(),
            index: partition.index,
            value: stored.value.clone(),
        };
        passed.map(entry).collect()
    }

    fn is_empty(&self) -> bool {
        self.membership.is_empty() && self.offsets.is_empty() && self.pending.is_empty()
    }
}

impl Store {
    pub(super) fn group(&self, id: &str) -> Option<&StoredGroup> {
        self.groups.get(id)
    }

    pub(super) fn group_count(&self) -> usize {
        self.groups.len()
    }

    /// In the order of their ids.
    pub(super) fn groups_after(
        &self,
        id: Option<&str>,
    ) -> impl Iterator<Item = (&String, &StoredGroup)> {
        let from = id.map_or(Bound::Unbounded, Bound::Excluded);
        self.groups.range::<str, _>((from, Bound::Unbounded))
    }

    /// Roughly what the state takes in memory, and more than it takes as records.
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn has_legacy_records_from(&self, start: Offset) -> bool {
        self.last_legacy_record >= Some(start)
    }

    pub(super) fn replay(
        &mut self,
        batch: &Batch<'_>,
        image: &Image,
    ) -> Result<(), UnreadableRecord> {
        if batch.is_control() {
            if let Some(marker) = batch.marker() {
                self.end_transaction(marker.producer.id, marker.outcome);
            }
            return Ok(());
        }
        let producer = batch
            .producer()
            .filter(|_| batch.is_transactional())
            .map(|producer| producer.id);
        for record in batch.records(&mut Vec::new())? {
            let record = record?;
            let position = record.offset;
            match (record.key.map(Key::decode).transpose()?, record.value) {
                (Some((group, Key::Offset { topic, index })), Some(value)) => {
                    let value = CommittedOffset::decode(value)?;
                    let partition = TopicPartition::new(topic, index);
                    self.set_offset(group, producer, partition, StoredOffset { value, position });
                }
                (Some((group, Key::Offset { topic, index })), None) => {
                    self.delete_offset(group, &TopicPartition::new(topic, index));
                }
                (Some((group, Key::Membership(key))), value) => {
                    self.set_membership(group, key, value.map(<[u8]>::to_vec));
                }
                (None, value) => {
                    self.replay_legacy(
                        LegacyRecord::decode(value.unwrap_or_default())?,
                        position,
                        image,
                    );
                }
            }
        }
        Ok(())
    }

    /// The whole state with Kafka's keys.
    ///
    /// An offset that a transaction is about to replace stays where it is: a copy would lie later
    /// in the log than the transaction's record, and so win over it.
    pub(super) fn migration(&self) -> Migration {
        let (mut records, mut keep_from) = (Vec::new(), Offset::MAX);
        let mut push = |key, value| {
            records.push(Record {
                key: Some(key),
                value: Some(value),
            })
        };
        for (id, group) in &self.groups {
            for (key, value) in &group.membership {
                push(key.encode(id), value.clone());
            }
            for (partition, stored) in &group.offsets {
                let key = Key::Offset {
                    topic: &partition.topic,
                    index: partition.index,
                };
                match group.is_pending(partition) {
                    true => keep_from = keep_from.min(stored.position),
                    false => push(key.encode(id), stored.value.encode()),
                }
            }
            let pending = group.pending.values().flat_map(Offsets::values);
            keep_from = pending
                .map(|stored| stored.position)
                .fold(keep_from, Ord::min);
        }
        Migration { records, keep_from }
    }

    fn replay_legacy(&mut self, record: LegacyRecord, position: Offset, image: &Image) {
        self.last_legacy_record = Some(position);
        match record {
            LegacyRecord::Commit { group, offsets } => {
                for (id, value) in offsets {
                    let Some(topic) = image.topic(id.topic) else {
                        continue;
                    };
                    let (partition, value) = (
                        TopicPartition::new(&topic.name, id.index),
                        value.upgrade(id.topic),
                    );
                    self.set_offset(&group, None, partition, StoredOffset { value, position });
                }
            }
            LegacyRecord::DeleteOffsets { group, partitions } => {
                let ids = BTreeSet::from_iter(partitions.iter().map(|id| (id.topic, id.index)));
                self.delete_offsets(&group, |partition, value| {
                    ids.contains(&(value.topic_id, partition.index))
                });
            }
            LegacyRecord::Generation { group, generation } => {
                self.set_membership(
                    &group,
                    MembershipKey::ClassicGroup,
                    Some(generation.encode()),
                );
            }
            LegacyRecord::DeleteGroup { group } => {
                self.delete_offsets(&group, |_, _| true);
                self.set_membership(&group, MembershipKey::ClassicGroup, None);
            }
            LegacyRecord::SnapshotEnd { .. } => {}
        }
    }

    fn set_offset(
        &mut self,
        id: &str,
        producer: Option<ProducerId>,
        partition: TopicPartition,
        new: StoredOffset,
    ) {
        if let Some(producer) = producer {
            self.transactions
                .entry(producer)
                .or_default()
                .insert(id.to_owned());
        }
        self.change(id, |group, bytes| {
            let offsets = match producer {
                Some(producer) => group.pending.entry(producer).or_default(),
                None => &mut group.offsets,
            };
            let size = |stored: &StoredOffset| stored.value.size(id, &partition.topic);
            *bytes += size(&new);
            *bytes -= offsets.get(&partition).map_or(0, size);
            offsets.insert(partition, new);
        });
    }

    fn delete_offset(&mut self, id: &str, partition: &TopicPartition) {
        self.change(id, |group, bytes| {
            for offsets in group.pending.values_mut().chain([&mut group.offsets]) {
                let old = offsets.remove(partition);
                *bytes -= old.map_or(0, |old| old.value.size(id, &partition.topic));
            }
            group.pending.retain(|_, offsets| !offsets.is_empty());
        });
    }

    pub(super) fn delete_offsets(
        &mut self,
        id: &str,
        test: impl Fn(&TopicPartition, &CommittedOffset) -> bool,
    ) {
        let entries = self.group(id).map(|group| group.entries(test));
        for OffsetEntry { topic, index, .. } in entries.unwrap_or_default() {
            self.delete_offset(id, &TopicPartition { topic, index });
        }
    }

    fn set_membership(&mut self, id: &str, key: MembershipKey, value: Option<Vec<u8>>) {
        let size = |value: &Vec<u8>| ENTRY_BYTES + id.len() + value.len();
        self.change(id, |group, bytes| {
            *bytes += value.as_ref().map_or(0, size);
            let old = match value {
                Some(value) => group.membership.insert(key, value),
                None => group.membership.remove(&key),
            };
            *bytes -= old.as_ref().map_or(0, size);
        });
    }

    fn end_transaction(&mut self, producer: ProducerId, outcome: Outcome) {
        for id in self.transactions.remove(&producer).unwrap_or_default() {
            self.change(&id, |group, bytes| {
                for (partition, new) in group.pending.remove(&producer).unwrap_or_default() {
                    let old = group.offsets.get(&partition);
                    let wins = (outcome == Outcome::Commit
                        || planted::is_on(Bug::CommitAbortedOffsets))
                        && old.is_none_or(|old| old.position < new.position);
                    let loser = if wins { old } else { Some(&new) };
                    *bytes -= loser.map_or(0, |loser| loser.value.size(&id, &partition.topic));
                    if wins {
                        group.offsets.insert(partition, new);
                    }
                }
            });
        }
    }

    /// A group exists for as long as it holds anything.
    fn change(&mut self, id: &str, change: impl FnOnce(&mut StoredGroup, &mut usize)) {
        if !self.groups.contains_key(id) {
            self.groups.insert(id.to_owned(), StoredGroup::default());
            self.bytes += ENTRY_BYTES + id.len();
        }
        let group = self.groups.get_mut(id).expect("it was just added");
        change(group, &mut self.bytes);
        if group.is_empty() {
            self.groups.remove(id);
            self.bytes -= ENTRY_BYTES + id.len();
        }
    }
}
