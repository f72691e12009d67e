//! What coordinators and partition leaders ask of each other, on one broker or between two.
//!
//! Only a cluster at feature level 2 has transactions, so level 1 never sends any of this.
//! Postcard is positional: add a variant at the end, or raise [`WIRE_VERSION`].

use acklog_engine::batch::{Marker, Outcome};
use acklog_engine::{Offset, ProducerId, ProducerIdAndEpoch};
use acklog_replication::metadata::{Image, PartitionId};
use acklog_replication::replica::{LoopId, PeerLoop};
use bytes::Bytes;
use kafka_protocol::ResponseError;
use serde::{Deserialize, Serialize};

const WIRE_VERSION: u8 = 1;

/// A partition as Kafka's records name it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct TopicPartition {
    pub(crate) topic: String,
    pub(crate) index: i32,
}

/// Names a call among those of one loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct CallId(pub(super) u64);

/// A call goes to the leader of a partition.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Call {
    /// To a transaction coordinator: may this producer write to `partition`?
    Verify {
        transactional_id: String,
        producer: ProducerIdAndEpoch,
        partition: TopicPartition,
        /// The newer protocol adds the partition. The older one only asks.
        add: bool,
    },
    /// To every transaction coordinator: what became of the transaction that is open at `first`?
    Resolve {
        producer: ProducerIdAndEpoch,
        partition: TopicPartition,
        first: Offset,
    },
    /// To any partition. Answered once the marker has committed.
    WriteMarker {
        marker: Marker,
        /// Ending the transaction raised the producer's epoch.
        has_new_epoch: bool,
        sync: bool,
    },
    /// To this broker's first loop, whatever the partition.
    NextProducerId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Answer {
    Verified,
    /// The coordinator does not know the producer.
    UnknownProducer,
    /// The transaction goes on, or its marker is on the way.
    InProgress,
    /// The transaction is over, so its marker was lost.
    Ended(Outcome),
    /// With the first offset of the transaction that the marker closed, or that it commits again.
    MarkerWritten(Option<Offset>),
    ProducerId(ProducerId),
}

pub(crate) type CallResult = Result<Answer, ResponseError>;

/// Where a call's answer goes.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Responder {
    Local(LoopId, CallId),
    Remote(PeerLoop, CallId),
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Frame {
    Call(CallId, TopicPartition, Call),
    /// An error is one of Kafka's codes.
    Answer(CallId, Result<Answer, i16>),
}

#[derive(Debug, thiserror::Error)]
#[error("a coordinator's message is malformed, or from a newer acklog")]
pub(crate) struct UnreadableFrame;

impl TopicPartition {
    pub(super) fn new(topic: &str, index: i32) -> Self {
        let topic = topic.to_owned();
        Self { topic, index }
    }

    pub(super) fn id(&self, image: &Image) -> Option<PartitionId> {
        partition_id(image, &self.topic, self.index)
    }
}

pub(super) fn partition_id(image: &Image, topic: &str, index: i32) -> Option<PartitionId> {
    let topic = image.topic_named(topic)?;
    topic.partition(index)?;
    Some(PartitionId {
        topic: topic.id,
        index,
    })
}

impl Frame {
    pub(super) fn encode(&self) -> Bytes {
        let bytes = postcard::to_extend(self, vec![WIRE_VERSION]);
        bytes.expect("a vector has room").into()
    }

    pub(super) fn decode(bytes: &[u8]) -> Result<Self, UnreadableFrame> {
        let body = bytes.strip_prefix(&[WIRE_VERSION]).ok_or(UnreadableFrame)?;
        postcard::from_bytes(body).map_err(|_| UnreadableFrame)
    }
}
