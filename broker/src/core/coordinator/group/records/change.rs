//! From a change of one group to the records that the cluster's feature level allows.

use acklog_replication::metadata::PartitionId;

use super::classic::GroupGeneration;
use super::key::{Key, MembershipKey};
use super::legacy::LegacyRecord;
use super::offset::CommittedOffset;
use crate::core::coordinator::runtime::Record;

#[derive(Clone, Debug)]
pub(crate) struct OffsetEntry {
    pub(crate) topic: String,
    pub(crate) index: i32,
    pub(crate) value: CommittedOffset,
}

#[derive(Debug)]
pub(crate) enum Change {
    Commit(Vec<OffsetEntry>),
    DeleteOffsets(Vec<OffsetEntry>),
    Generation(GroupGeneration),
    /// With all the keys that the group has.
    DeleteGroup(Vec<OffsetEntry>, Vec<MembershipKey>),
    /// Never at level 1. `None` deletes a key.
    Membership(Vec<(MembershipKey, Option<Vec<u8>>)>),
}

impl OffsetEntry {
    fn id(&self) -> PartitionId {
        PartitionId {
            topic: self.value.topic_id,
            index: self.index,
        }
    }

    fn key(&self, group: &str) -> Vec<u8> {
        Key::Offset {
            topic: &self.topic,
            index: self.index,
        }
        .encode(group)
    }
}

impl Change {
    pub(crate) fn into_records(self, group: &str, has_keys: bool) -> Vec<Record> {
        match has_keys {
            true => self.into_keyed(group),
            false => {
                let value = Some(self.into_legacy(group.to_owned()).encode());
                vec![Record { key: None, value }]
            }
        }
    }

    fn into_keyed(self, group: &str) -> Vec<Record> {
        let record = |key, value| Record {
            key: Some(key),
            value,
        };
        let tombstone = |entry: &OffsetEntry| record(entry.key(group), None);
        match self {
            Self::Commit(offsets) => {
                let commit =
                    |entry: &OffsetEntry| record(entry.key(group), Some(entry.value.encode()));
                offsets.iter().map(commit).collect()
            }
            Self::DeleteOffsets(offsets) => offsets.iter().map(tombstone).collect(),
            Self::Generation(generation) => {
                vec![record(
                    MembershipKey::ClassicGroup.encode(group),
                    Some(generation.encode()),
                )]
            }
            Self::DeleteGroup(offsets, keys) => {
                let keys = keys.iter().map(|key| record(key.encode(group), None));
                offsets.iter().map(tombstone).chain(keys).collect()
            }
            Self::Membership(values) => values
                .into_iter()
                .map(|(key, value)| record(key.encode(group), value))
                .collect(),
        }
    }

    fn into_legacy(self, group: String) -> LegacyRecord {
        match self {
            Self::Commit(offsets) => {
                let offsets = offsets
                    .into_iter()
                    .map(|entry| (entry.id(), entry.value.into()))
                    .collect();
                LegacyRecord::Commit { group, offsets }
            }
            Self::DeleteOffsets(offsets) => {
                let partitions = offsets.iter().map(OffsetEntry::id).collect();
                LegacyRecord::DeleteOffsets { group, partitions }
            }
            Self::Generation(generation) => LegacyRecord::Generation { group, generation },
            Self::DeleteGroup(..) => LegacyRecord::DeleteGroup { group },
            Self::Membership(_) => unreachable!("the newer protocol is refused at level 1"),
        }
    }
}
