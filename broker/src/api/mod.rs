//! Kafka's APIs that touch a log. Produce and Fetch are coded by hand, so that records are neither
//! copied nor allocated for.

pub(crate) mod fetch;
pub(crate) mod notes;
pub(crate) mod offsets;
pub(crate) mod pipeline;
pub(crate) mod produce;
mod status;

use acklog_engine::{LeaderEpoch, Offset};
use acklog_protocol::wire::{Reader, WireError, Writer};
use acklog_replication::metadata::{Image, PartitionId, Topic, TopicId};
use acklog_replication::replica::LoopId;
use kafka_protocol::ResponseError;
use uuid::Uuid;

use crate::core::coordinator::AppendId;

pub(crate) type ReplicaManager = acklog_replication::replica::ReplicaManager<Ticket>;

/// From this version on, Produce and Fetch name topics by id.
const FIRST_VERSION_WITH_TOPIC_IDS: i16 = 13;
/// What replies carry for an offset, a time or an epoch that is not known.
const UNKNOWN: i64 = -1;

/// Names a client connection while one loop has it. The serial tells it from an earlier one in the same slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ClientId {
    pub(crate) event_loop: LoopId,
    pub(crate) slot: u32,
    pub(crate) serial: u32,
}

/// Who waits for a write to settle.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Ticket {
    Produce(ClientId, pipeline::Place),
    /// A partition of a DeleteRecords request, by its topic's place there and its own.
    Deletion(ClientId, usize, usize),
    Coordinator(AppendId),
    Nobody,
}

/// A partition that exists, and the loop to ask about it.
#[derive(Clone, Copy, Debug)]
struct Target {
    partition: PartitionId,
    owner: LoopId,
}

/// A topic as a request names it.
#[derive(Clone, Copy, Debug)]
enum TopicRef<'a> {
    Name(&'a str),
    Id(Uuid),
}

impl<'a> TopicRef<'a> {
    fn read(reader: &mut Reader<'a>, version: i16) -> Result<Self, WireError> {
        if version >= FIRST_VERSION_WITH_TOPIC_IDS {
            reader.uuid().map(Self::Id)
        } else {
            reader.string().map(Self::Name)
        }
    }

    fn write(self, writer: &mut Writer<'_>) {
        match self {
            Self::Name(name) => writer.string(name),
            Self::Id(id) => writer.uuid(id),
        }
    }

    fn find(self, image: &Image) -> Result<&Topic, ResponseError> {
        match self {
            Self::Name(name) => image
                .topic_named(name)
                .ok_or(ResponseError::UnknownTopicOrPartition),
            Self::Id(id) => image
                .topic(TopicId(id))
                .ok_or(ResponseError::UnknownTopicId),
        }
    }
}

#[inline]
fn target_in(topic: &Topic, index: i32, node: &ReplicaManager) -> Result<Target, ResponseError> {
    let found = topic.partition(index).map(|_| Target {
        partition: PartitionId {
            topic: topic.id,
            index,
        },
        owner: node.owner(&topic.name, index),
    });
    found.ok_or(ResponseError::UnknownTopicOrPartition)
}

/// Clients send -1 for "none".
fn epoch_given(epoch: i32) -> Option<LeaderEpoch> {
    (epoch >= 0).then_some(LeaderEpoch(epoch))
}

fn offset_or_unknown(offset: Option<Offset>) -> i64 {
    offset.map_or(UNKNOWN, |offset| offset.0)
}
