//! The state that the records of one `__consumer_offsets` partition add up to.

use std::collections::BTreeMap;

use acklog_replication::metadata::PartitionId;

use super::record::{Committed, ENTRY_BYTES, Record, Roster};

/// Keeps a snapshot's records well under the smallest segment, however many offsets a group has.
const SNAPSHOT_RECORD_BYTES: usize = 128 * 1024;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Store {
    groups: BTreeMap<String, StoredGroup>,
    bytes: usize,
}

/// Offsets are keyed by topic id, so those of a deleted topic never apply to its namesake.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct StoredGroup {
    /// `None` for a group that only commits offsets.
    pub(super) roster: Option<Roster>,
    pub(super) offsets: BTreeMap<PartitionId, Committed>,
}

impl Store {
    pub(super) fn group(&self, id: &str) -> Option<&StoredGroup> {
        self.groups.get(id)
    }

    pub(super) fn groups(&self) -> impl ExactSizeIterator<Item = (&String, &StoredGroup)> {
        self.groups.iter()
    }

    /// Roughly what the state takes in memory, and more than it takes in a snapshot.
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn apply(&mut self, record: Record) {
        match record {
            Record::Commit { group, offsets } => {
                let (stored, bytes) = self.entry(group);
                for (partition, committed) in offsets {
                    *bytes += committed.size();
                    let old = stored.offsets.insert(partition, committed);
                    *bytes -= old.as_ref().map_or(0, Committed::size);
                }
            }
            Record::Roster { group, roster } => {
                let (stored, bytes) = self.entry(group);
                *bytes += roster.size();
                *bytes -= stored
                    .roster
                    .replace(roster)
                    .as_ref()
                    .map_or(0, Roster::size);
            }
            Record::ForgetOffsets { group, partitions } => {
                let Some(stored) = self.groups.get_mut(&group) else {
                    return;
                };
                let removed = partitions.iter().filter_map(|p| stored.offsets.remove(p));
                self.bytes -= removed.map(|old| old.size()).sum::<usize>();
                // No snapshot record could bring back a group that holds nothing.
                if stored.offsets.is_empty() && stored.roster.is_none() {
                    self.apply(Record::ForgetGroup { group });
                }
            }
            Record::ForgetGroup { group } => {
                if let Some(stored) = self.groups.remove(&group) {
                    self.bytes -= ENTRY_BYTES + group.len();
                    self.bytes -= stored.roster.as_ref().map_or(0, Roster::size);
                    self.bytes -= stored.offsets.values().map(Committed::size).sum::<usize>();
                }
            }
            Record::SnapshotEnd { .. } => {}
        }
    }

    /// Records that rebuild this state from nothing, and leave it as it is if applied to it.
    pub(super) fn into_records(self) -> Vec<Record> {
        let mut records = Vec::new();
        for (group, stored) in self.groups {
            let (mut offsets, mut bytes) = (Vec::new(), 0);
            let mut rest = stored.offsets.into_iter().peekable();
            while let Some((partition, committed)) = rest.next() {
                bytes += committed.size();
                offsets.push((partition, committed));
                if bytes >= SNAPSHOT_RECORD_BYTES || rest.peek().is_none() {
                    records.push(Record::Commit {
                        group: group.clone(),
                        offsets: std::mem::take(&mut offsets),
                    });
                    bytes = 0;
                }
            }
            records.extend(stored.roster.map(|roster| Record::Roster { group, roster }));
        }
        records
    }

    fn entry(&mut self, group: String) -> (&mut StoredGroup, &mut usize) {
        let stored = self.groups.entry(group).or_insert_with_key(|id| {
            self.bytes += ENTRY_BYTES + id.len();
            StoredGroup::default()
        });
        (stored, &mut self.bytes)
    }
}
