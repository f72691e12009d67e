//! Kafka's OffsetCommitValue, version 4.

use acklog_engine::{LeaderEpoch, Offset, Timestamp};
use acklog_protocol::wire::{Reader, WireError};
use acklog_replication::metadata::TopicId;

use super::key::ENTRY_BYTES;
use crate::core::coordinator::runtime::{ReadExt, UnreadableRecord, encode_versioned};

const VERSION: i16 = 4;
const TOPIC_ID_TAG: u32 = 0;
/// acklog's own. Kafka's readers skip a tag that they do not know.
const EXPIRY_TAG: u32 = 10_000;

/// Where a group stands in one partition.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct CommittedOffset {
    /// The offset of a deleted topic never applies to its namesake.
    pub(crate) topic_id: TopicId,
    pub(crate) offset: Offset,
    pub(crate) leader_epoch: LeaderEpoch,
    pub(crate) metadata: String,
    pub(crate) committed_at: Timestamp,
    /// Old clients may choose their own retention.
    pub(crate) expires_at: Option<Timestamp>,
}

impl CommittedOffset {
    /// Its record repeats the group's id and the topic's name, so those count too.
    pub(crate) fn size(&self, group: &str, topic: &str) -> usize {
        ENTRY_BYTES + group.len() + topic.len() + self.metadata.len()
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        encode_versioned(VERSION, true, |writer| {
            writer.i64(self.offset.0);
            writer.i32(self.leader_epoch.0);
            writer.string(&self.metadata);
            writer.i64(self.committed_at.0);
            writer.tag_count(1 + u32::from(self.expires_at.is_some()));
            writer.tag(TOPIC_ID_TAG, |writer| writer.uuid(self.topic_id.0));
            if let Some(at) = self.expires_at {
                writer.tag(EXPIRY_TAG, |writer| writer.i64(at.0));
            }
        })
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, UnreadableRecord> {
        let mut reader = Reader::versioned(bytes, VERSION, true)?;
        let mut value = Self {
            topic_id: TopicId(uuid::Uuid::nil()),
            offset: Offset(reader.i64()?),
            leader_epoch: LeaderEpoch(reader.i32()?),
            metadata: reader.text()?,
            committed_at: Timestamp(reader.i64()?),
            expires_at: None,
        };
        reader.tags(|tag, mut field| {
            match tag {
                TOPIC_ID_TAG => value.topic_id = TopicId(field.uuid()?),
                EXPIRY_TAG => value.expires_at = Some(Timestamp(field.i64()?)),
                _ => {}
            }
            Ok::<_, WireError>(())
        })?;
        Ok(value)
    }
}
