//! The records of feature level 1, which are read at any level.
//!
//! A record has no key. Its value is one byte, [`FORMAT_VERSION`], and then a [`LegacyRecord`] in
//! postcard, which numbers variants and fields by position.

use acklog_engine::{LeaderEpoch, Offset, Timestamp};
use acklog_replication::metadata::{PartitionId, TopicId};
use serde::{Deserialize, Serialize};

use super::classic::GroupGeneration;
use super::offset::CommittedOffset;
use crate::core::coordinator::runtime::UnreadableRecord;

const FORMAT_VERSION: u8 = 1;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum LegacyRecord {
    Commit {
        group: String,
        offsets: Vec<(PartitionId, LegacyOffset)>,
    },
    DeleteOffsets {
        group: String,
        partitions: Vec<PartitionId>,
    },
    Generation {
        group: String,
        generation: GroupGeneration,
    },
    DeleteGroup {
        group: String,
    },
    /// Changes no state.
    SnapshotEnd {
        start: Offset,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LegacyOffset {
    offset: Offset,
    leader_epoch: LeaderEpoch,
    metadata: String,
    committed_at: Timestamp,
    expires_at: Option<Timestamp>,
}

impl LegacyRecord {
    pub(crate) fn encode(&self) -> Vec<u8> {
        postcard::to_extend(self, vec![FORMAT_VERSION]).expect("a vector has room")
    }

    pub(crate) fn decode(value: &[u8]) -> Result<Self, UnreadableRecord> {
        match value {
            [FORMAT_VERSION, rest @ ..] => {
                postcard::from_bytes(rest).map_err(|_| UnreadableRecord::Malformed)
            }
            &[version, ..] => Err(UnreadableRecord::Version(version.into())),
            [] => Err(UnreadableRecord::Malformed),
        }
    }
}

impl LegacyOffset {
    pub(crate) fn upgrade(self, topic_id: TopicId) -> CommittedOffset {
        CommittedOffset {
            topic_id,
            offset: self.offset,
            leader_epoch: self.leader_epoch,
            metadata: self.metadata,
            committed_at: self.committed_at,
            expires_at: self.expires_at,
        }
    }
}

impl From<CommittedOffset> for LegacyOffset {
    fn from(value: CommittedOffset) -> Self {
        Self {
            offset: value.offset,
            leader_epoch: value.leader_epoch,
            metadata: value.metadata,
            committed_at: value.committed_at,
            expires_at: value.expires_at,
        }
    }
}
