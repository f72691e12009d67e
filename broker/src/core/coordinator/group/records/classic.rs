//! Kafka's GroupMetadataValue, version 3.
//!
//! That holds only the protocol in use. Each member's whole list follows the message, where
//! Kafka's readers do not look, so that a new coordinator still admits whom the old one would.

use std::collections::BTreeSet;

use acklog_engine::Timestamp;
use acklog_protocol::wire::Reader;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::key::ENTRY_BYTES;
use crate::core::coordinator::runtime::{ReadExt, UnreadableRecord, WriteExt, encode_versioned};

const VERSION: i16 = 3;

/// A settled generation of a classic group: what a new coordinator needs to spare it a rebalance.
///
/// Level 1 stores this type and [`ClassicMetadata`] in postcard, so their fields must not change.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct GroupGeneration {
    pub(crate) generation: i32,
    pub(crate) protocol_type: String,
    pub(crate) protocol: Option<String>,
    pub(crate) leader: Option<String>,
    pub(crate) members: Vec<(String, ClassicMetadata)>,
    pub(crate) emptied_at: Timestamp,
}

/// What a member said when it joined, and what it was assigned.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ClassicMetadata {
    pub(crate) instance_id: Option<String>,
    pub(crate) client_id: String,
    pub(crate) client_host: String,
    pub(crate) session_timeout_ms: u32,
    pub(crate) rebalance_timeout_ms: u32,
    /// Each protocol's name and subscription, the preferred one first.
    pub(crate) protocols: Vec<(String, Bytes)>,
    pub(crate) assignment: Bytes,
}

impl GroupGeneration {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let protocol = self.protocol.as_deref();
        encode_versioned(VERSION, false, |writer| {
            writer.string(&self.protocol_type);
            writer.i32(self.generation);
            writer.nullable_string(protocol);
            writer.nullable_string(self.leader.as_deref());
            writer.i64(self.emptied_at.0);
            writer.array(&self.members, |writer, (id, member)| {
                writer.string(id);
                writer.nullable_string(member.instance_id.as_deref());
                writer.string(&member.client_id);
                writer.string(&member.client_host);
                writer.i32(member.rebalance_timeout_ms.cast_signed());
                writer.i32(member.session_timeout_ms.cast_signed());
                let subscription = protocol.and_then(|name| member.subscription(name));
                writer.bytes(subscription.map_or(&[], |bytes| bytes));
                writer.bytes(&member.assignment);
            });
            for (_, member) in &self.members {
                writer.array(&member.protocols, |writer, (name, subscription)| {
                    writer.string(name);
                    writer.bytes(if protocol == Some(name) {
                        &[]
                    } else {
                        subscription
                    });
                });
            }
        })
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, UnreadableRecord> {
        let mut reader = Reader::versioned(bytes, VERSION, false)?;
        let (protocol_type, generation) = (reader.text()?, reader.i32()?);
        let (protocol, leader) = (reader.nullable_text()?, reader.nullable_text()?);
        let emptied_at = Timestamp(reader.i64()?);
        let mut members: Vec<_> = reader.array(|reader| {
            let id = reader.text()?;
            let member = ClassicMetadata {
                instance_id: reader.nullable_text()?,
                client_id: reader.text()?,
                client_host: reader.text()?,
                rebalance_timeout_ms: reader.i32()?.cast_unsigned(),
                session_timeout_ms: reader.i32()?.cast_unsigned(),
                protocols: vec![(
                    protocol.clone().unwrap_or_default(),
                    Bytes::copy_from_slice(reader.bytes()?),
                )],
                assignment: Bytes::copy_from_slice(reader.bytes()?),
            };
            Ok((id, member))
        })?;
        for (_, member) in &mut members {
            let (used, subscription) = member.protocols.remove(0);
            member.protocols = reader.array(|reader| {
                let (name, other) = (reader.text()?, Bytes::copy_from_slice(reader.bytes()?));
                let is_used = name == used && other.is_empty();
                Ok((name, if is_used { subscription.clone() } else { other }))
            })?;
        }
        Ok(Self {
            generation,
            protocol_type,
            protocol,
            leader,
            members,
            emptied_at,
        })
    }
}

/// Each name once.
pub(crate) fn protocol_names(protocols: &[(String, Bytes)]) -> BTreeSet<&str> {
    protocols.iter().map(|(name, _)| name.as_str()).collect()
}

impl ClassicMetadata {
    pub(crate) fn size(&self) -> usize {
        let protocols = (self.protocols.iter()).map(|(name, data)| name.len() + data.len());
        ENTRY_BYTES * (1 + self.protocols.len())
            + self.instance_id.as_ref().map_or(0, String::len)
            + self.client_id.len()
            + self.assignment.len()
            + protocols.sum::<usize>()
    }

    pub(crate) fn subscription(&self, protocol: &str) -> Option<&Bytes> {
        let found = self.protocols.iter().find(|(name, _)| name == protocol);
        found.map(|(_, subscription)| subscription)
    }
}
