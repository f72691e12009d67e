//! Kafka's keys: an i16 type, the group's id, and what else the type needs.

use acklog_protocol::wire::Reader;

use crate::core::coordinator::runtime::{UnreadableRecord, encode_versioned};

/// What an entry in a map costs beyond its text, roughly. Sizes only enforce limits.
pub(crate) const ENTRY_BYTES: usize = 128;

const OFFSET: i16 = 1;
const CLASSIC_GROUP: i16 = 2;
const GROUP_EPOCH: i16 = 3;
const MEMBER_METADATA: i16 = 5;
const ASSIGNMENT_EPOCH: i16 = 6;
const TARGET_ASSIGNMENT: i16 = 7;
const CURRENT_ASSIGNMENT: i16 = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Key<'a> {
    Offset { topic: &'a str, index: i32 },
    Membership(MembershipKey),
}

/// A classic group has one record. A group on the newer protocol has the other kinds, of which
/// the last three name a member.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum MembershipKey {
    ClassicGroup,
    GroupEpoch,
    AssignmentEpoch,
    MemberMetadata(String),
    TargetAssignment(String),
    CurrentAssignment(String),
}

impl<'a> Key<'a> {
    pub(crate) fn encode(&self, group: &str) -> Vec<u8> {
        match self {
            Self::Membership(key) => key.encode(group),
            &Self::Offset { topic, index } => encode_versioned(OFFSET, false, |writer| {
                writer.string(group);
                writer.string(topic);
                writer.i32(index);
            }),
        }
    }

    /// With the group's id.
    pub(crate) fn decode(bytes: &'a [u8]) -> Result<(&'a str, Self), UnreadableRecord> {
        let mut reader = Reader::new(bytes, false);
        let (kind, group) = (reader.i16()?, reader.string()?);
        let key = match kind {
            OFFSET => {
                let (topic, index) = (reader.string()?, reader.i32()?);
                return Ok((group, Self::Offset { topic, index }));
            }
            CLASSIC_GROUP => MembershipKey::ClassicGroup,
            GROUP_EPOCH => MembershipKey::GroupEpoch,
            ASSIGNMENT_EPOCH => MembershipKey::AssignmentEpoch,
            MEMBER_METADATA => MembershipKey::MemberMetadata(reader.string()?.into()),
            TARGET_ASSIGNMENT => MembershipKey::TargetAssignment(reader.string()?.into()),
            CURRENT_ASSIGNMENT => MembershipKey::CurrentAssignment(reader.string()?.into()),
            other => return Err(UnreadableRecord::Version(other)),
        };
        Ok((group, Self::Membership(key)))
    }
}

impl MembershipKey {
    pub(crate) fn encode(&self, group: &str) -> Vec<u8> {
        let (kind, member) = match self {
            Self::ClassicGroup => (CLASSIC_GROUP, None),
            Self::GroupEpoch => (GROUP_EPOCH, None),
            Self::AssignmentEpoch => (ASSIGNMENT_EPOCH, None),
            Self::MemberMetadata(member) => (MEMBER_METADATA, Some(member)),
            Self::TargetAssignment(member) => (TARGET_ASSIGNMENT, Some(member)),
            Self::CurrentAssignment(member) => (CURRENT_ASSIGNMENT, Some(member)),
        };
        encode_versioned(kind, false, |writer| {
            writer.string(group);
            member.inspect(|member| writer.string(member));
        })
    }
}
