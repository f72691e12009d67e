//! Kafka's values for a group on the newer protocol. All are at version 0, and flexible.

use std::collections::BTreeSet;

use acklog_engine::Timestamp;
use acklog_protocol::wire::{Reader, WireError, Writer};
use acklog_replication::metadata::{PartitionId, TopicId};
use bytes::Bytes;

use super::key::ENTRY_BYTES;
use crate::core::coordinator::runtime::{ReadExt, UnreadableRecord, WriteExt, encode_versioned};

const METADATA_HASH_TAG: u32 = 0;
const CLASSIC_MEMBER_TAG: u32 = 0;
/// acklog's own. Kafka's readers skip a tag that they do not know.
const EMPTIED_AT_TAG: u32 = 10_000;

pub(crate) type Assignment = BTreeSet<PartitionId>;

/// ConsumerGroupMetadataValue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct GroupEpoch {
    pub(crate) epoch: i32,
    /// Of the subscribed topics' ids and sizes.
    pub(crate) metadata_hash: i64,
    pub(crate) emptied_at: Timestamp,
}

/// ConsumerGroupMemberMetadataValue.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct MemberMetadata {
    pub(crate) instance_id: Option<String>,
    pub(crate) rack_id: Option<String>,
    pub(crate) client_id: String,
    pub(crate) client_host: String,
    pub(crate) topics: BTreeSet<String>,
    /// Empty if there is none.
    pub(crate) regex: String,
    pub(crate) rebalance_timeout_ms: u32,
    pub(crate) assignor: Option<String>,
    /// Set for a member that speaks the classic protocol.
    pub(crate) classic: Option<ClassicProtocols>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ClassicProtocols {
    pub(crate) session_timeout_ms: u32,
    /// Each protocol's name and subscription. Never empty.
    pub(crate) protocols: Vec<(String, Bytes)>,
}

/// ConsumerGroupCurrentMemberAssignmentValue.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct CurrentAssignment {
    pub(crate) epoch: i32,
    pub(crate) previous_epoch: i32,
    pub(crate) state: MemberState,
    pub(crate) assigned: Assignment,
    pub(crate) revoking: Assignment,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum MemberState {
    #[default]
    Stable = 0,
    /// It must give partitions up before it moves to the next epoch.
    UnrevokedPartitions = 1,
    /// It waits for partitions that others have yet to give up.
    UnreleasedPartitions = 2,
}

impl GroupEpoch {
    pub(crate) fn encode(&self) -> Vec<u8> {
        encode_versioned(0, true, |writer| {
            writer.i32(self.epoch);
            writer.tag_count(2);
            writer.tag(METADATA_HASH_TAG, |writer| writer.i64(self.metadata_hash));
            writer.tag(EMPTIED_AT_TAG, |writer| writer.i64(self.emptied_at.0));
        })
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, UnreadableRecord> {
        let mut reader = Reader::versioned(bytes, 0, true)?;
        let mut value = Self {
            epoch: reader.i32()?,
            ..Self::default()
        };
        reader.tags(|tag, mut field| {
            match tag {
                METADATA_HASH_TAG => value.metadata_hash = field.i64()?,
                EMPTIED_AT_TAG => value.emptied_at = Timestamp(field.i64()?),
                _ => {}
            }
            Ok::<_, WireError>(())
        })?;
        Ok(value)
    }
}

impl MemberMetadata {
    pub(crate) fn size(&self) -> usize {
        let optional = [&self.instance_id, &self.rack_id].into_iter().flatten();
        let texts = optional
            .chain([&self.client_id, &self.regex])
            .chain(&self.topics);
        let protocols = self.classic.iter().flat_map(|classic| &classic.protocols);
        let protocols = protocols.map(|(name, subscription)| name.len() + subscription.len());
        let sizes = texts.map(String::len).chain(protocols);
        sizes.map(|size| size + ENTRY_BYTES / 4).sum::<usize>() + ENTRY_BYTES
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        encode_versioned(0, true, |writer| {
            writer.nullable_string(self.instance_id.as_deref());
            writer.nullable_string(self.rack_id.as_deref());
            writer.string(&self.client_id);
            writer.string(&self.client_host);
            writer.array(&self.topics, |writer, topic| writer.string(topic));
            writer.string(&self.regex);
            writer.i32(self.rebalance_timeout_ms.cast_signed());
            writer.nullable_string(self.assignor.as_deref());
            // Kafka takes a missing tag for an empty struct, so "none" must be written too.
            writer.tag_count(1);
            writer.tag(CLASSIC_MEMBER_TAG, |writer| {
                writer.bool(self.classic.is_some());
                self.classic
                    .iter()
                    .for_each(|classic| classic.write(writer));
            });
        })
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, UnreadableRecord> {
        let mut reader = Reader::versioned(bytes, 0, true)?;
        let mut value = Self {
            instance_id: reader.nullable_text()?,
            rack_id: reader.nullable_text()?,
            client_id: reader.text()?,
            client_host: reader.text()?,
            topics: reader.array(Reader::text)?,
            regex: reader.nullable_text()?.unwrap_or_default(),
            rebalance_timeout_ms: reader.i32()?.cast_unsigned(),
            assignor: reader.nullable_text()?,
            classic: None,
        };
        reader.tags(|tag, mut field| {
            if tag == CLASSIC_MEMBER_TAG && field.bool()? {
                value.classic = Some(ClassicProtocols::read(&mut field)?);
            }
            Ok::<_, WireError>(())
        })?;
        Ok(value)
    }
}

impl ClassicProtocols {
    fn write(&self, writer: &mut Writer<'_>) {
        writer.i32(self.session_timeout_ms.cast_signed());
        writer.array(&self.protocols, |writer, (name, subscription)| {
            writer.string(name);
            writer.bytes(subscription);
            writer.no_tags();
        });
        writer.no_tags();
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, WireError> {
        Ok(Self {
            session_timeout_ms: reader.i32()?.cast_unsigned(),
            protocols: reader.array(|reader| {
                let protocol = (reader.text()?, Bytes::copy_from_slice(reader.bytes()?));
                reader.skip_tags().map(|()| protocol)
            })?,
        })
    }
}

impl CurrentAssignment {
    pub(crate) fn encode(&self) -> Vec<u8> {
        encode_versioned(0, true, |writer| {
            writer.i32(self.epoch);
            writer.i32(self.previous_epoch);
            writer.i8(self.state as i8);
            write_assignment(writer, &self.assigned);
            write_assignment(writer, &self.revoking);
            writer.no_tags();
        })
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, UnreadableRecord> {
        let mut reader = Reader::versioned(bytes, 0, true)?;
        Ok(Self {
            epoch: reader.i32()?,
            previous_epoch: reader.i32()?,
            state: match reader.i8()? {
                0 => MemberState::Stable,
                1 => MemberState::UnrevokedPartitions,
                2 => MemberState::UnreleasedPartitions,
                _ => return Err(UnreadableRecord::Malformed),
            },
            assigned: read_assignment(&mut reader)?,
            revoking: read_assignment(&mut reader)?,
        })
    }
}

/// ConsumerGroupTargetAssignmentMetadataValue.
pub(crate) fn encode_assignment_epoch(epoch: i32) -> Vec<u8> {
    encode_versioned(0, true, |writer| {
        writer.i32(epoch);
        writer.no_tags();
    })
}

pub(crate) fn decode_assignment_epoch(bytes: &[u8]) -> Result<i32, UnreadableRecord> {
    Ok(Reader::versioned(bytes, 0, true)?.i32()?)
}

/// ConsumerGroupTargetAssignmentMemberValue.
pub(crate) fn encode_target(target: &Assignment) -> Vec<u8> {
    encode_versioned(0, true, |writer| {
        write_assignment(writer, target);
        writer.no_tags();
    })
}

pub(crate) fn decode_target(bytes: &[u8]) -> Result<Assignment, UnreadableRecord> {
    Ok(read_assignment(&mut Reader::versioned(bytes, 0, true)?)?)
}

pub(crate) fn by_topic(assignment: &Assignment) -> Vec<(TopicId, Vec<i32>)> {
    let mut topics: Vec<(TopicId, Vec<i32>)> = Vec::new();
    for partition in assignment {
        match topics.last_mut() {
            Some((topic, indexes)) if *topic == partition.topic => indexes.push(partition.index),
            _ => topics.push((partition.topic, vec![partition.index])),
        }
    }
    topics
}

fn write_assignment(writer: &mut Writer<'_>, assignment: &Assignment) {
    writer.array(by_topic(assignment), |writer, (topic, indexes)| {
        writer.uuid(topic.0);
        writer.array(indexes, Writer::i32);
        writer.no_tags();
    });
}

fn read_assignment(reader: &mut Reader<'_>) -> Result<Assignment, WireError> {
    let topics: Vec<Vec<_>> = reader.array(|reader| {
        let topic = TopicId(reader.uuid()?);
        let partitions = reader.array(|reader| {
            Ok(PartitionId {
                topic,
                index: reader.i32()?,
            })
        })?;
        reader.skip_tags().map(|()| partitions)
    })?;
    Ok(topics.into_iter().flatten().collect())
}
