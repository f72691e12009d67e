//! What followers and leaders say to each other.
//!
//! A follower dials the leader's inter-broker listener and opens with a [`Hello`]. A link joins one
//! event loop of each, and carries all the partitions that both own. It delivers in order until it
//! breaks. Each frame is one message in postcard's encoding, followed by its payload. A released
//! variant never changes: its number is its version. A new one goes at the end, and is sent only
//! from the feature level that its comment names.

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
/// Of the framing and the `Hello`.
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
    /// Level 2. Asks any replica for the batches between two offsets, to repair damage.
    FetchRange(StreamId, Offset, Offset),
    /// Level 2. The follower has compacted its log this far.
    Cleaned(StreamId, Offset),
    /// Level 2. `Follow`, from a log whose last batch the leader must compare with its own.
    FollowAfter(StreamId, Follow, LastBatch),
}

/// What tells a batch from another with the same offset and leader epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LastBatch {
    pub(super) base: Offset,
    pub(super) crc: u32,
    /// Of the record before it.
    pub(super) previous_epoch: Option<LeaderEpoch>,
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
    /// Level 2.
    Range(StreamId, RangeReply),
}

/// The one answer to a `FetchRange`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RangeReply {
    /// The payload is the first of them, or all.
    Batches,
    /// They are being read from the disk.
    Retry,
    /// The range begins before this replica's log start.
    Deleted { start: Offset },
    /// This replica has no such batches, or cannot read them.
    Absent,
}

/// Every answer but `Batches` and `CleanedByAll` ends the stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Push {
    /// The payload is whole batches, or nothing. The first one accepts the stream.
    Batches {
        high_watermark: Offset,
        start: Offset,
    },
    /// The leader's latest epoch that is not after the follower's ends here.
    Diverged { epoch: LeaderEpoch, end: Offset },
    /// Start over at the leader's log start. The payload is the log's snapshot with its producer
    /// state: bare version 1 at level 1, and from level 2 on with a version and a checksum.
    Rebuild,
    /// The two do not agree on the metadata yet.
    Retry,
    /// Level 2. Every replica has compacted this far, so tombstones below it may be dropped. It
    /// comes before any batches that may lack them.
    CleanedByAll(Offset),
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metadata::TopicId;

    fn tail(message: &impl Serialize) -> Vec<u8> {
        let mut bytes = postcard::to_stdvec(message).unwrap();
        // The topic id with its length, the partition and the attempt.
        assert_eq!(
            bytes.drain(1..20).collect::<Vec<_>>(),
            [&[16][..], &[0; 16], &[6, 9]].concat()
        );
        bytes
    }

    #[test]
    fn released_messages_keep_their_bytes() {
        let (topic, epoch) = (TopicId(uuid::Uuid::nil()), LeaderEpoch(1));
        let id = StreamId {
            partition: PartitionId { topic, index: 3 },
            attempt: 9,
        };
        let (start, end) = (Offset(2), Offset(5));
        let follow = Follow {
            leader_epoch: LeaderEpoch(4),
            broker_epoch: BrokerEpoch::default(),
            last_epoch: Some(epoch),
            start,
            end,
        };
        let position = Position {
            start,
            stored: end,
            synced: Offset(3),
            taken_bytes: 7,
        };
        assert_eq!(tail(&ToLeader::Follow(id, follow)), [1, 8, 0, 1, 2, 4, 10]);
        assert_eq!(tail(&ToLeader::Position(id, position)), [2, 4, 10, 6, 7]);
        for (push, bytes) in [
            (
                Push::Batches {
                    high_watermark: end,
                    start,
                },
                &[1, 0, 10, 4][..],
            ),
            (Push::Diverged { epoch, end }, &[1, 1, 2, 10]),
            (Push::Rebuild, &[1, 2]),
            (Push::Retry, &[1, 3]),
        ] {
            assert_eq!(tail(&ToFollower::Stream(id, push)), bytes);
        }
    }
}
