//! What the core needs from the process around it.

use std::time::Instant;

use acklog_replication::replica::LoopId;

/// One for each broker, shared by its event loops. No method blocks for long.
pub trait Host: Send + Sync {
    /// The time within a turn, for time slices and latency metrics. Timeouts use the time that was
    /// given at the start of the turn.
    fn now(&self) -> Instant;

    /// Another loop has sent this one something, so it must run a turn soon.
    fn wake(&self, event_loop: LoopId);

    /// Of the volume that holds the logs.
    fn disk_space(&self) -> Option<DiskSpace>;
}

#[derive(Clone, Copy, Debug)]
pub struct DiskSpace {
    pub total_bytes: u64,
    pub usable_bytes: u64,
}
