//! What an event loop counts.

use std::time::{Duration, Instant};

use super::histogram::Histogram;

/// The parts of an acknowledged Produce request's time in the broker.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Stage {
    /// From the wake-up that found it until its turn came.
    Queue,
    /// Validation and the append.
    Append,
    /// Until the leader's own sync, on a topic that syncs before the ack.
    Fsync,
    /// From then until the last member of the ISR had it.
    Replication,
    /// From then until the reply had been handed to the socket.
    Reply,
}

pub(super) const STAGE_NAMES: [&str; 5] = ["queue", "append", "fsync", "replication", "reply"];
pub(super) const ACKS: [i16; 3] = [0, 1, -1];

/// One event loop's counts.
#[derive(Debug, Default)]
pub(crate) struct Meters {
    pub(super) totals: Totals,
    /// When the replies that are not yet written became ready.
    unsent: Vec<Instant>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Totals {
    pub(super) stages: [Histogram; STAGE_NAMES.len()],
    pub(super) syncs: Histogram,
    pub(super) produce_requests: [u64; ACKS.len()],
}

impl Meters {
    #[inline]
    pub(crate) fn add(&mut self, stage: Stage, time: Duration) {
        self.totals.stages[stage as usize].add(time);
    }

    /// One sync of a log, from its submission until the loop had the result.
    pub(crate) fn add_sync(&mut self, time: Duration) {
        self.totals.syncs.add(time);
    }

    pub(crate) fn count_produce(&mut self, acks: i16) {
        if let Some(level) = ACKS.iter().position(|&level| level == acks) {
            self.totals.produce_requests[level] += 1;
        }
    }

    pub(crate) fn reply_ready(&mut self, at: Instant) {
        self.unsent.push(at);
    }

    pub(crate) fn replies_sent(&mut self, clock: impl FnOnce() -> Instant) {
        if !self.unsent.is_empty() {
            let now = clock();
            while let Some(ready_at) = self.unsent.pop() {
                self.add(Stage::Reply, now - ready_at);
            }
        }
    }
}

impl Totals {
    pub(super) fn merge(&mut self, other: &Self) {
        for (stage, more) in self.stages.iter_mut().zip(&other.stages) {
            stage.merge(more);
        }
        self.syncs.merge(&other.syncs);
        for (count, more) in self.produce_requests.iter_mut().zip(other.produce_requests) {
            *count += more;
        }
    }
}
