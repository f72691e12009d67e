//! What a voter asks of the thread that runs it.

use bytes::Bytes;

use crate::metadata::{BrokerEpoch, BrokerId, Endpoint, VoterId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Link {
    Dialled(VoterId),
    /// The shell numbers these, and never uses a number twice.
    Accepted(u64),
}

/// Asks whether anything still listens where a broker did.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Probe {
    pub broker: BrokerId,
    pub epoch: BrokerEpoch,
    pub address: Endpoint,
}

#[derive(Debug)]
pub enum Effect {
    /// Answer with `handle_connected` or `handle_closed`.
    Dial(VoterId),
    /// Close the link or the attempt, without calling `handle_closed`.
    Close(Link),
    /// Drop it if the link has closed.
    Send(Link, Bytes),
    /// Connect and close. Call `handle_probe_refused` if the connection is refused, and nothing
    /// on any other outcome.
    Probe(Probe),
}
