//! The simulation's units.

use std::time::Duration;

use acklog_replication::metadata::BrokerId;

/// A machine, and the `node.id` of its process.
pub type Host = usize;
/// Where the clients run.
pub const CLIENTS: Host = 0;
/// Microseconds since the run began.
pub type Time = u64;
/// Records are numbered as they are made, and carry their number as their value.
pub type RecordId = u32;

pub fn broker_id(host: Host) -> BrokerId {
    BrokerId(host as i32)
}

pub fn host_of(broker: BrokerId) -> Host {
    broker.0 as Host
}

pub fn micros(span: Duration) -> Time {
    span.as_micros() as Time
}

/// One end of a connection. Side 0 dialled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Socket {
    pub link: usize,
    pub side: usize,
}

/// One thread of a node's process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Thread {
    Voter,
    Loop(usize),
}

impl Socket {
    pub fn far_end(self) -> Self {
        let side = 1 - self.side;
        Self { side, ..self }
    }
}
