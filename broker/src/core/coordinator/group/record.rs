//! The records in `__consumer_offsets`.
//!
//! A record has no key. Its value is one byte, [`FORMAT_VERSION`], and then a [`Record`] in
//! postcard. Every record sets or removes state outright, so applying one twice changes nothing.

use acklog_engine::{LeaderEpoch, Offset, Timestamp};
use acklog_replication::metadata::PartitionId;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

const FORMAT_VERSION: u8 = 1;

/// Postcard numbers variants and fields by position: append, and never reorder.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Record {
    Commit {
        group: String,
        offsets: Vec<(PartitionId, Committed)>,
    },
    ForgetOffsets {
        group: String,
        partitions: Vec<PartitionId>,
    },
    Roster {
        group: String,
        roster: Roster,
    },
    ForgetGroup {
        group: String,
    },
    /// The log from `start` on is enough to rebuild the state.
    SnapshotEnd {
        start: Offset,
    },
}

/// Where a group stands in one partition.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Committed {
    pub(super) offset: Offset,
    pub(super) leader_epoch: LeaderEpoch,
    pub(super) metadata: String,
    pub(super) at: Timestamp,
    /// Old clients may choose their own retention.
    pub(super) expires: Option<Timestamp>,
}

/// A settled generation of a group: what a new coordinator needs to spare it a rebalance.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Roster {
    pub(super) generation: i32,
    pub(super) protocol_type: String,
    pub(super) protocol: Option<String>,
    pub(super) leader: Option<String>,
    pub(super) members: Vec<(String, Profile)>,
    pub(super) emptied_at: Timestamp,
}

/// What a member said when it joined, and what it was assigned.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Profile {
    pub(super) instance_id: Option<String>,
    pub(super) client_id: String,
    pub(super) client_host: String,
    pub(super) session_timeout_ms: u32,
    pub(super) rebalance_timeout_ms: u32,
    /// Each protocol's name and metadata, the preferred one first.
    pub(super) protocols: Vec<(String, Bytes)>,
    pub(super) assignment: Bytes,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum UnreadableRecord {
    #[error("a record has format version {0}, which needs a newer acklog")]
    Version(u8),
    #[error("a record is not one that acklog writes")]
    Malformed,
}

/// What an entry in a map costs beyond its text, roughly. Sizes only enforce limits.
pub(super) const ENTRY_BYTES: usize = 128;

impl Record {
    pub(super) fn encode(&self) -> Vec<u8> {
        postcard::to_extend(self, vec![FORMAT_VERSION]).expect("a Vec never runs out of room")
    }

    pub(super) fn decode(value: &[u8]) -> Result<Self, UnreadableRecord> {
        match value {
            [FORMAT_VERSION, rest @ ..] => {
                postcard::from_bytes(rest).map_err(|_| UnreadableRecord::Malformed)
            }
            [version, ..] => Err(UnreadableRecord::Version(*version)),
            [] => Err(UnreadableRecord::Malformed),
        }
    }

    pub(super) fn group(&self) -> Option<&str> {
        match self {
            Self::Commit { group, .. }
            | Self::ForgetOffsets { group, .. }
            | Self::Roster { group, .. }
            | Self::ForgetGroup { group } => Some(group),
            Self::SnapshotEnd { .. } => None,
        }
    }
}

impl Committed {
    pub(super) fn size(&self) -> usize {
        ENTRY_BYTES + self.metadata.len()
    }
}

impl Roster {
    pub(super) fn size(&self) -> usize {
        let members = self.members.iter().map(|(id, p)| id.len() + p.size());
        self.protocol_type.len() + members.sum::<usize>()
    }
}

impl Profile {
    pub(super) fn size(&self) -> usize {
        let protocols = (self.protocols.iter()).map(|(name, data)| name.len() + data.len());
        ENTRY_BYTES * (1 + self.protocols.len())
            + self.instance_id.as_ref().map_or(0, String::len)
            + self.client_id.len()
            + self.assignment.len()
            + protocols.sum::<usize>()
    }

    pub(super) fn metadata(&self, protocol: &str) -> Option<&Bytes> {
        let found = self.protocols.iter().find(|(name, _)| name == protocol);
        found.map(|(_, metadata)| metadata)
    }
}
