//! The name of a client connection.

use acklog_replication::replica::LoopId;

/// Names a client connection while one event loop has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ConnectionId {
    pub event_loop: LoopId,
    /// Its place in that loop's table. Places are reused.
    pub slot: u32,
    /// Unique in the process, and kept when the connection moves to another loop.
    pub serial: u32,
}

impl std::hash::Hash for ConnectionId {
    #[inline]
    fn hash<H: std::hash::Hasher>(&self, hasher: &mut H) {
        hasher.write_u32(self.serial);
    }
}
