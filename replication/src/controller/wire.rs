//! Messages between brokers and voters, and among voters.
//!
//! A frame is one version byte and then a `postcard` value. Enums only ever grow at their end.

use std::sync::Arc;
use std::time::Duration;

use acklog_engine::ProducerId;
use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::consensus::{Founding, RaftId, RaftMessage};
use crate::metadata::{
    AdminReply, AdminRequest, AlterIsr, BrokerEpoch, BrokerId, ClusterId, Endpoint, Image,
    Incarnation, LogReport, Record, Registration, Resign, Revision, VoterId,
};

/// Holds the image of a cluster with the most partitions allowed, even at one per topic.
pub const MAX_FRAME_BYTES: usize = 256 << 20;
const VERSION: u8 = 1;

/// A frame that the link's owner should answer by closing the link.
#[derive(Debug, thiserror::Error)]
pub enum WireError {
    #[error("the peer does not speak version {VERSION} of acklog's controller protocol")]
    Version,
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
    Introduce(Introduction),
    Raft(RaftMessage),
    /// Opens a broker's link, and goes to every voter, so that each knows who is alive.
    Heartbeat(Heartbeat),
    Request(Request),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Introduction {
    pub raft_id: RaftId,
    /// The sender's `controller.quorum.voters`.
    pub voters: Vec<VoterId>,
    pub founding: Option<Founding>,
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
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Register {
    /// The registration in the sender's image, so that a late request cannot undo a newer one.
    pub replaces: Option<BrokerEpoch>,
    pub clean_epoch: Option<BrokerEpoch>,
    pub registration: Registration,
    pub logs: Vec<LogReport>,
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

impl Introduction {
    pub fn cluster_id(&self) -> Option<ClusterId> {
        Some(self.founding.as_ref()?.cluster_id)
    }
}

pub(crate) fn encode(message: &impl Serialize) -> Bytes {
    let frame = postcard::to_extend(message, vec![VERSION]);
    frame.expect("a vector has room").into()
}

pub(crate) fn decode<T: DeserializeOwned>(frame: &[u8]) -> Result<T, WireError> {
    match frame.split_first() {
        Some((&VERSION, body)) => Ok(postcard::from_bytes(body)?),
        _ => Err(WireError::Version),
    }
}
