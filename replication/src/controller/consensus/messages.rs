//! Our own encoding of Raft's types, so that no stored or received byte reaches `protobuf`.

use bytes::Bytes;
use raft::eraftpb::{self, ConfState, EntryType, MessageType};
use serde::{Deserialize, Serialize};

use crate::metadata::{ClusterId, FeatureLevel, VoterId, since_v2};

/// Names one disk of one voter. A voter that loses its disk draws a new id, so nobody counts on
/// votes and entries that it has forgotten.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct RaftId(pub u64);

/// The cluster id and the first voters. Every voter starts its log from this.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Bootstrap {
    pub cluster_id: ClusterId,
    pub initial_voters: Vec<RaftId>,
    /// The highest level that all the founders supported.
    #[serde(with = "since_v2")]
    pub level: FeatureLevel,
    /// Above zero if an operator began this log with recovered metadata.
    #[serde(with = "since_v2")]
    pub recoveries: u32,
}

/// Voters share one Raft log exactly if they share this. Of one cluster's, the greatest counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct QuorumId {
    pub cluster_id: ClusterId,
    pub recoveries: u32,
    /// Tells two recoveries from the same metadata apart.
    first_voter: Option<RaftId>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct RaftMessage {
    kind: Kind,
    pub from: RaftId,
    pub to: RaftId,
    term: u64,
    log_term: u64,
    index: u64,
    commit: u64,
    commit_term: u64,
    reject: bool,
    reject_hint: u64,
    context: Bytes,
    entries: Vec<Entry>,
    snapshot: Option<Snapshot>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
enum Kind {
    Append,
    AppendResponse,
    Vote,
    VoteResponse,
    PreVote,
    PreVoteResponse,
    Heartbeat,
    HeartbeatResponse,
    Snapshot,
}

/// In the order of `Kind`.
const KINDS: [(Kind, MessageType); 9] = [
    (Kind::Append, MessageType::MsgAppend),
    (Kind::AppendResponse, MessageType::MsgAppendResponse),
    (Kind::Vote, MessageType::MsgRequestVote),
    (Kind::VoteResponse, MessageType::MsgRequestVoteResponse),
    (Kind::PreVote, MessageType::MsgRequestPreVote),
    (
        Kind::PreVoteResponse,
        MessageType::MsgRequestPreVoteResponse,
    ),
    (Kind::Heartbeat, MessageType::MsgHeartbeat),
    (Kind::HeartbeatResponse, MessageType::MsgHeartbeatResponse),
    (Kind::Snapshot, MessageType::MsgSnapshot),
];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Entry {
    pub term: u64,
    pub index: u64,
    pub changes_members: bool,
    /// Records, or a change of members, or nothing at the start of a term.
    pub payload: Bytes,
}

/// The state after the entry at `index`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Snapshot {
    pub term: u64,
    pub index: u64,
    pub voters: Vec<u64>,
    pub learners: Vec<u64>,
    pub image: Bytes,
}

impl RaftId {
    pub fn draw(voter: VoterId, random: &mut fastrand::Rng) -> Self {
        Self(u64::from(random.u32(1..)) << 32 | u64::from(voter.0.cast_unsigned()))
    }

    pub fn voter(self) -> VoterId {
        VoterId((self.0 as u32).cast_signed())
    }
}

impl RaftMessage {
    pub fn is_campaign(&self) -> bool {
        matches!(self.kind, Kind::PreVote)
    }

    /// `None` for the kinds that this controller has no use for.
    pub(super) fn from_raft(message: eraftpb::Message) -> Option<Self> {
        let (kind, _) = KINDS.iter().find(|(_, raft)| *raft == message.msg_type)?;
        Some(Self {
            kind: *kind,
            from: RaftId(message.from),
            to: RaftId(message.to),
            term: message.term,
            log_term: message.log_term,
            index: message.index,
            commit: message.commit,
            commit_term: message.commit_term,
            reject: message.reject,
            reject_hint: message.reject_hint,
            entries: message.entries.iter().map(Entry::from_raft).collect(),
            snapshot: message.snapshot.as_ref().map(Snapshot::from_raft),
            context: message.context,
        })
    }

    pub(super) fn into_raft(self) -> eraftpb::Message {
        eraftpb::Message {
            msg_type: KINDS[self.kind as usize].1,
            from: self.from.0,
            to: self.to.0,
            term: self.term,
            log_term: self.log_term,
            index: self.index,
            commit: self.commit,
            commit_term: self.commit_term,
            reject: self.reject,
            reject_hint: self.reject_hint,
            context: self.context,
            entries: self.entries.iter().map(Entry::to_raft).collect(),
            snapshot: self.snapshot.as_ref().map(Snapshot::to_raft).into(),
            ..Default::default()
        }
    }
}

impl Entry {
    /// The payload travels as the entry's context, which Raft never parses. Its data stays empty.
    pub fn from_raft(entry: &eraftpb::Entry) -> Self {
        Self {
            term: entry.term,
            index: entry.index,
            changes_members: entry.entry_type == EntryType::EntryConfChange,
            payload: entry.context.clone(),
        }
    }

    pub fn to_raft(&self) -> eraftpb::Entry {
        eraftpb::Entry {
            entry_type: match self.changes_members {
                true => EntryType::EntryConfChange,
                false => EntryType::EntryNormal,
            },
            term: self.term,
            index: self.index,
            context: self.payload.clone(),
            ..Default::default()
        }
    }
}

impl Snapshot {
    pub fn from_raft(snapshot: &eraftpb::Snapshot) -> Self {
        let metadata = snapshot.get_metadata();
        Self {
            term: metadata.term,
            index: metadata.index,
            voters: metadata.get_conf_state().voters.clone(),
            learners: metadata.get_conf_state().learners.clone(),
            image: snapshot.data.clone(),
        }
    }

    pub fn to_raft(&self) -> eraftpb::Snapshot {
        let mut snapshot = eraftpb::Snapshot {
            data: self.image.clone(),
            ..Default::default()
        };
        let metadata = snapshot.mut_metadata();
        (metadata.term, metadata.index) = (self.term, self.index);
        metadata.set_conf_state(self.members());
        snapshot
    }

    pub fn members(&self) -> ConfState {
        ConfState::from((self.voters.clone(), self.learners.clone()))
    }
}

impl Bootstrap {
    pub fn quorum(&self) -> QuorumId {
        QuorumId {
            cluster_id: self.cluster_id,
            recoveries: self.recoveries,
            first_voter: self.initial_voters.first().copied(),
        }
    }

    /// In order.
    pub fn voters(&self) -> Vec<VoterId> {
        let mut voters: Vec<_> = self.initial_voters.iter().map(|id| id.voter()).collect();
        voters.sort_unstable();
        voters
    }
}
