//! Messages between brokers and voters, and among voters.
//!
//! A frame is a version byte, a `postcard` value, and a byte with the highest feature level that
//! the sender supports. The version is the cluster's feature level as far as the sender knows it.
//! The first release neither sends the last byte nor looks at it.

use std::sync::Arc;
use std::time::Duration;

use acklog_engine::ProducerId;
use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::consensus::{Bootstrap, QuorumId, RaftId, RaftMessage};
use crate::metadata::{
    AdminReply, AdminRequest, AlterIsr, BrokerEpoch, BrokerId, ClusterId, Endpoint, FeatureLevel,
    Image, Incarnation, LogReport, Position, Record, Registration, Resign, Revision, VoterId,
    since_v2,
};

/// Holds the image of a cluster with the most partitions allowed, even at one per topic.
pub const MAX_FRAME_BYTES: usize = 256 << 20;

/// A frame that the link's owner should answer by closing the link.
#[derive(Debug, thiserror::Error)]
pub enum WireError {
    #[error("the peer does not speak acklog's controller protocol")]
    OtherProtocol,
    #[error(
        "the cluster is at feature level {0}, and this release supports levels up to {latest}: \
         upgrade this node",
        latest = FeatureLevel::LATEST
    )]
    TooNew(FeatureLevel),
    #[error("malformed controller message: {0}")]
    Malformed(#[from] postcard::Error),
    #[error("unexpected controller message: {0}")]
    Unexpected(&'static str),
    #[error("the peer's node.id or controller.quorum.voters does not match this node's list")]
    OtherVoters,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum ToVoter {
    /// Opens a voter's link, keeps it alive, and is the answer to itself.
    Hello(VoterHello),
    Raft(RaftMessage),
    /// Opens a broker's link, and goes to every voter, so that each knows who is alive.
    Heartbeat(Heartbeat),
    Request(Request),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct VoterHello {
    pub raft_id: RaftId,
    /// The sender's `controller.quorum.voters`.
    pub voters: Vec<VoterId>,
    pub bootstrap: Option<Bootstrap>,
    /// What the sender has applied.
    #[serde(with = "since_v2")]
    pub position: Position,
    /// From the frame's last byte.
    #[serde(skip)]
    pub supports: FeatureLevel,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Heartbeat {
    pub broker: BrokerId,
    pub incarnation: Incarnation,
    pub cluster_id: Option<ClusterId>,
    pub revision: Revision,
    /// The broker has seen its own registration.
    pub is_registered: bool,
    pub wants_to_stop: bool,
    /// The latest metadata that it has seen, in this process or in an earlier one.
    #[serde(with = "since_v2")]
    pub seen: Position,
    /// Its data directory holds this registration.
    #[serde(with = "since_v2")]
    pub has_saved: bool,
    /// From the frame's last byte.
    #[serde(skip)]
    pub supports: FeatureLevel,
}

/// For the active controller. Each is safe to send again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    Register(Register),
    AlterIsr(Vec<AlterIsr>),
    Resign(Vec<Resign>),
    /// Logs of partitions without a safe replica, each as of that leader epoch.
    Logs(Vec<(acklog_engine::LeaderEpoch, LogReport)>),
    ProducerIds {
        after: ProducerId,
    },
    Admin {
        id: u64,
        request: AdminRequest,
    },
    /// Since level 2.
    UpdateRegistration(Registration),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Register {
    /// The registration in the sender's image, so that a late request cannot undo a newer one.
    pub replaces: Option<BrokerEpoch>,
    pub clean_epoch: Option<BrokerEpoch>,
    pub registration: Registration,
    pub logs: Vec<LogReport>,
    /// The registration under which the data directory was last used. Zero if it is new.
    #[serde(with = "since_v2")]
    pub directory_epoch: BrokerEpoch,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum ToBroker {
    /// Answers a heartbeat, and announces each change of role.
    Status(Status),
    Image(Arc<Image>),
    Commit {
        revision: Revision,
        records: Vec<Record>,
    },
    /// Follows the commit that it speaks of.
    AdminReply {
        id: u64,
        reply: AdminReply,
    },
    /// A live process at this address has the node id.
    IdInUse(Endpoint),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Status {
    pub cluster_id: Option<ClusterId>,
    /// The Raft term, if this voter is the active controller.
    pub active_in: Option<u64>,
    pub session_timeout: Duration,
}

impl VoterHello {
    pub fn quorum(&self) -> Option<QuorumId> {
        self.bootstrap.as_ref().map(Bootstrap::quorum)
    }
}

pub(crate) fn encode(message: &impl Serialize, level: FeatureLevel) -> Bytes {
    let mut frame = level.encode(message, vec![level.0]);
    frame.push(FeatureLevel::LATEST.0);
    frame.into()
}

/// Returns the message, and the highest level that its sender supports.
pub(crate) fn decode<T: DeserializeOwned>(frame: &[u8]) -> Result<(T, FeatureLevel), WireError> {
    let (level, body) = match frame.split_first() {
        None | Some((0, _)) => return Err(WireError::OtherProtocol),
        Some((&version, body)) => (FeatureLevel(version), body),
    };
    if !level.is_supported() {
        return Err(WireError::TooNew(level));
    }
    let (message, rest) = level.decode(body)?;
    Ok((message, rest.first().copied().map_or(level, FeatureLevel)))
}

impl ToVoter {
    pub fn decode(frame: &[u8]) -> Result<Self, WireError> {
        let (mut message, level) = decode(frame)?;
        if let Self::Hello(VoterHello { supports, .. })
        | Self::Heartbeat(Heartbeat { supports, .. }) = &mut message
        {
            *supports = level;
        }
        Ok(message)
    }
}
