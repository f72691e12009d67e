//! The records in `__consumer_offsets`.
//!
//! From feature level 2 on they have Kafka's keys and values. Level 1 has records without keys.

mod change;
mod classic;
mod consumer;
mod key;
mod legacy;
mod offset;

pub(super) use change::{Change, OffsetEntry};
pub(super) use classic::{ClassicMetadata, GroupGeneration, protocol_names};
pub(super) use consumer::{
    Assignment, ClassicProtocols, CurrentAssignment, GroupEpoch, MemberMetadata, MemberState,
    by_topic, decode_assignment_epoch, decode_target, encode_assignment_epoch, encode_target,
};
pub(super) use key::{ENTRY_BYTES, Key, MembershipKey};
pub(super) use legacy::LegacyRecord;
pub(super) use offset::CommittedOffset;
