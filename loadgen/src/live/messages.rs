//! What the model is told, and what it asks for.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use acklog_protocol::Offset;

use crate::cluster::NodeId;
use crate::results::Acks;

#[derive(Debug)]
pub(super) enum Input {
    Key(Key),
    Nodes(Vec<NodeState>),
    /// Of the brokers that answered.
    Gauges(BTreeMap<NodeId, Gauges>),
    Partition(Partition),
    Settings(Settings),
    /// Why a [`Change`] failed.
    NotChanged(String),
    /// A run of the load generator begins. It follows all earlier ones, and none of them goes on.
    RunStarted(RunId, Acks),
    /// The counts of the latest run.
    Produced {
        promised: u64,
        failed: u64,
        last_error: Option<String>,
    },
    /// Why nothing is being produced.
    ProducerWaits(String),
    /// The next committed records.
    Read(Vec<Sighting>),
    /// What was read from this offset on is no longer in the log.
    Truncated(Offset),
    /// Something that happened, in words.
    Note(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Key {
    Up,
    Down,
    Char(char),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Effect {
    Do(Action, NodeId),
    Change(Change),
    Produce(Acks),
    Quit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    Kill,
    Freeze,
    Thaw,
    Isolate,
    Reconnect,
    /// Shuts the node down first, if it runs.
    Restart,
}

/// A new value for one of the [`Settings`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Change {
    MinIsr(usize),
    UncleanElection(bool),
    SyncBeforeAck(bool),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Settings {
    pub min_isr: usize,
    pub unclean_election: bool,
    pub sync_before_ack: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct NodeState {
    pub id: NodeId,
    /// Where clients connect, if it is a broker.
    pub address: Option<SocketAddr>,
    pub metrics: Option<SocketAddr>,
    pub is_voter: bool,
    pub process: Process,
    pub is_isolated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Process {
    Up,
    Frozen,
    Stopping,
    Down,
}

impl NodeState {
    /// Whether it can hear the other nodes, and so knows what is going on.
    pub fn is_well(&self) -> bool {
        self.process == Process::Up && !self.is_isolated
    }
}

/// A replica as its own broker sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Gauges {
    pub log_end: Offset,
    pub synced: Offset,
    pub high_watermark: Offset,
    pub is_leader: bool,
}

/// The partition as the controller has decided it. The lists are sorted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Partition {
    pub leader: Option<NodeId>,
    pub leader_epoch: i32,
    pub replicas: Vec<NodeId>,
    pub isr: Vec<NodeId>,
    pub elr: Vec<NodeId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct RunId(pub u32);

/// One of the load generator's records, and where it is in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Sighting {
    pub offset: Offset,
    pub run: RunId,
    pub sequence: u64,
}
