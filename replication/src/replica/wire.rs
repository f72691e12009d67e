//! What followers and leaders say to each other.
//!
//! A follower dials the leader's inter-broker listener and opens with a [`Hello`]. A link joins one
//! event loop of each, and carries all the partitions that both own. It delivers in order until it
//! breaks. Each frame is one message in postcard's encoding, followed by its payload. Variants are
//! only ever added.

use std::io;

use acklog_engine::{LeaderEpoch, Offset};
use acklog_protocol::connection::Output;
use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::loops::LoopId;
use crate::metadata::{BrokerEpoch, BrokerId, ClusterId, PartitionId};

/// Above the largest batch that a broker accepts, and the largest producer snapshot.
pub const MAX_FRAME_BYTES: usize = 1 << 30;
/// Stands where a Kafka request has its API key, and is none.
const HELLO_MAGIC: [u8; 2] = *b"ak";
/// The same for a link that carries transactions' calls, which only feature level 2 has.
const CALLER_MAGIC: [u8; 2] = *b"ac";
const VERSION: u8 = 1;

/// The first frame on a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hello {
    pub cluster: ClusterId,
    pub follower: BrokerId,
    pub follower_loop: LoopId,
    pub leader: BrokerId,
    pub leader_loop: LoopId,
}

/// One attempt to follow one partition. Messages of an earlier attempt are ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StreamId {
    pub(super) partition: PartitionId,
    pub(super) attempt: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ToLeader {
    Ping,
    Follow(StreamId, Follow),
    Position(StreamId, Position),
}

/// Where a follower's log ends, for the leader to compare with its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Follow {
    pub(super) leader_epoch: LeaderEpoch,
    pub(super) broker_epoch: BrokerEpoch,
    /// Of the last record, even if that has been deleted.
    pub(super) last_epoch: Option<LeaderEpoch>,
    pub(super) start: Offset,
    pub(super) end: Offset,
}

/// How far a follower has come. Sent only on a stream that the leader has accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// The log start that a crash would come back with.
    pub(super) start: Offset,
    /// The synced offset if the follower syncs before the ack, else its log end.
    pub(super) stored: Offset,
    pub(super) synced: Offset,
    /// Payload appended since the stream began. It renews the leader's credit.
    pub(super) taken_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ToFollower {
    Pong,
    Stream(StreamId, Push),
}

/// Every answer but `Batches` ends the stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Push {
    /// The payload is whole batches, or nothing. The first one accepts the stream.
    Batches {
        high_watermark: Offset,
        start: Offset,
    },
    /// The leader's latest epoch that is not after the follower's ends here.
    Diverged { epoch: LeaderEpoch, end: Offset },
    /// Start over at the leader's log start. The payload is the log's snapshot, in postcard.
    Rebuild,
    /// The two do not agree on the metadata yet.
    Retry,
}

impl Hello {
    /// Whether a connection's first frame comes from a broker, not from a Kafka client.
    pub fn is_in(frame: &[u8]) -> bool {
        frame.starts_with(&HELLO_MAGIC) || Self::is_for_calls(frame)
    }

    pub fn is_for_calls(frame: &[u8]) -> bool {
        frame.starts_with(&CALLER_MAGIC)
    }

    /// The caller takes the follower's place.
    pub fn write_for_calls(&self, output: &mut Output) {
        write(&(CALLER_MAGIC, VERSION, self), Bytes::new(), output);
    }

    pub fn write(&self, output: &mut Output) {
        write(&(HELLO_MAGIC, VERSION, self), Bytes::new(), output);
    }

    pub fn read(frame: &[u8]) -> io::Result<Self> {
        match read::<([u8; 2], u8)>(frame)? {
            ((HELLO_MAGIC | CALLER_MAGIC, VERSION), rest) => Ok(read(rest)?.0),
            ((_, version), _) => Err(io::Error::other(format!(
                "the peer speaks replication version {version}, and this broker {VERSION}"
            ))),
        }
    }
}

/// Queues one frame.
pub fn write(message: &impl Serialize, payload: Bytes, output: &mut Output) {
    let frame = output.begin_frame();
    postcard::to_io(message, output.buffer()).expect("a vector takes any message");
    output.share(payload);
    output.end_frame(frame);
}

/// Splits a frame into its message and its payload.
pub fn read<M: DeserializeOwned>(frame: &[u8]) -> io::Result<(M, &[u8])> {
    postcard::take_from_bytes(frame)
        .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}
