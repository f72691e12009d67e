//! What the view is told, and what it asks for.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use acklog_protocol::Offset;

use crate::cluster::control::Request;
use crate::cluster::{NodeId, Partition};
use crate::load::RunningCounts;
use crate::results::Acks;

/// The view writes to this topic's first partition, and shows its replicas.
pub(super) const TOPIC: &str = "acklog-live";
/// Enough for a p99 every few seconds, and little enough to be left running.
pub(super) const RECORDS_PER_SECOND: u64 = 100;
pub(super) const ACKS_LEVELS: [Acks; 3] = [Acks::Zero, Acks::One, Acks::All];
/// The `replica.lag.time.max.ms` that the view is made for. Nobody would wait for the usual 30 s.
pub const REPLICA_LAG_TIME: Duration = Duration::from_secs(3);
/// The steps of a slow node's delay, each way. The second outlasts the lag time in a round trip.
pub(super) const DELAYS: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(2)];

#[derive(Debug)]
pub(super) enum Input {
    Key(Key),
    Nodes(Vec<NodeState>),
    /// Of the brokers that answered.
    Gauges(BTreeMap<NodeId, Gauges>),
    /// With its sorted ELR.
    Partition(Partition, Vec<NodeId>),
    Settings(Settings),
    /// Why a change of settings failed.
    NotChanged(String),
    /// For each of [`ACKS_LEVELS`], and the latest error.
    Counts(Box<[RunningCounts; 3]>, Option<String>),
    Latency(Acks, Option<Latency>),
    Transfers(Transfers),
    /// Why nothing is being produced.
    ProducerWaits(String),
    /// What was done to the cluster, by a key or from another terminal, and that in words.
    Done(Request, String),
    /// Something else that happened, in words.
    Note(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Key {
    Up,
    Down,
    /// Ctrl-C.
    Interrupt,
    Char(char),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Effect {
    Do(Request),
    /// Shuts the node down if it runs, and starts it.
    Restart(NodeId),
    Change(Change),
    Produce(Producer),
    Transfer(TransferStep),
    Quit,
}

/// A new value for one of the [`Settings`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Change {
    MinIsr(usize),
    UncleanElection(bool),
    SyncBeforeAck(bool),
    CommitAtMinIsr(bool),
}

/// Of the topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Settings {
    pub min_isr: usize,
    pub unclean_election: bool,
    pub sync_before_ack: bool,
    /// `commit.rule=min-isr`.
    pub commits_at_min_isr: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Producer {
    pub acks: Acks,
    /// Only at acks=all.
    pub idempotence: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TransferStep {
    /// Begins a transaction with a debit, or ends one with its credit.
    Next,
    RestartProducer,
}

/// How many debits and credits a reader sees at each isolation level.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Transfers {
    pub read_uncommitted: [u64; 2],
    pub read_committed: [u64; 2],
    /// Transactions.
    pub aborted: usize,
}

/// Of the acks of the last few seconds, in microseconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Latency {
    pub p50: f64,
    pub p99: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct NodeState {
    pub id: NodeId,
    /// Where clients connect, if it is a broker.
    pub address: Option<SocketAddr>,
    pub is_voter: bool,
    pub process: Process,
    pub is_isolated: bool,
    pub is_slow: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Process {
    Up,
    Frozen,
    Stopping,
    Down,
    PoweredOff,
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
