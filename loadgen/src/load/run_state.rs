//! The counters and offsets that a run's threads share while it goes on.

use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, OnceLock};

use acklog_protocol::Offset;
use crossbeam::atomic::AtomicCell;
use crossbeam::utils::CachePadded;

use super::audit::Ranges;
use super::failure::Failure;
use super::layout::Layout;
use super::meter::RecordCounts;
use super::schedule::{Nanos, Window, nanos};
use crate::results::{Acks, Latencies};

/// Other writers' records split the acknowledged offsets into runs. Beyond this many in one
/// partition, what lies between them counts as acknowledged too.
const MAX_ACKED_RUNS: usize = 4096;

#[derive(Debug)]
pub(super) struct RunState {
    pub layout: Layout,
    opens: Nanos,
    closes: AtomicU64,
    grace: Nanos,
    /// By thread.
    thread_counts: Vec<CachePadded<[AtomicU64; 5]>>,
    acked: Vec<AckedOffsets>,
    pub last_failure: AtomicCell<Option<Failure>>,
    /// In a run that is watched and never finished, ack latencies go here and not to its result.
    pub recent_acks: Option<Mutex<Latencies>>,
    /// Whether something happened after which a log may have lost its tail.
    disturbed: AtomicBool,
    has_open_transaction: AtomicBool,
    backlog: OnceLock<Backlog>,
    /// Consumers that have yet to catch up with the backlog.
    behind: AtomicUsize,
    /// By subscription, then by partition, if the consumers commit.
    positions: Vec<AtomicI64>,
    /// By partition, once every record has its outcome: how many may be in the log.
    expected: OnceLock<Vec<u64>>,
}

#[derive(Debug)]
struct AckedOffsets {
    lowest: AtomicI64,
    highest_end: AtomicI64,
    /// Falls below `highest_end` when the log is truncated.
    latest_end: AtomicI64,
    /// `None` if some record was promised without an offset.
    all: Mutex<Option<Ranges>>,
}

/// What had piled up when the consumers were let go.
#[derive(Clone, Copy, Debug)]
pub(super) struct Backlog {
    pub released_at: Nanos,
    pub bytes: u64,
}

impl RunState {
    pub fn new(layout: Layout, threads: usize) -> Self {
        let workload = &layout.workload;
        let acked = layout.start_offsets.iter().map(|start| AckedOffsets {
            lowest: start.0.into(),
            highest_end: 0.into(),
            latest_end: 0.into(),
            all: Mutex::new((workload.acks != Acks::Zero).then(Ranges::default)),
        });
        let groups = workload
            .group
            .as_ref()
            .map_or(0, |_| workload.subscriptions);
        let positions = (0..groups).flat_map(|_| &layout.start_offsets);
        Self {
            opens: nanos(workload.warmup),
            closes: nanos(workload.warmup + workload.duration).into(),
            grace: nanos(workload.grace),
            thread_counts: (0..threads).map(|_| CachePadded::default()).collect(),
            acked: acked.collect(),
            last_failure: AtomicCell::new(None),
            recent_acks: None,
            disturbed: false.into(),
            has_open_transaction: false.into(),
            backlog: OnceLock::new(),
            behind: layout.consumer_places().count().into(),
            positions: positions.map(|start| start.0.into()).collect(),
            expected: OnceLock::new(),
            layout,
        }
    }

    pub fn window(&self) -> Window {
        let closes = self.closes.load(Relaxed);
        Window {
            opens: self.opens,
            closes,
            grace_ends: closes + self.grace,
        }
    }

    /// Closes the window.
    pub fn stop(&self, now: Nanos) {
        self.closes.fetch_min(now, Relaxed);
    }

    pub fn publish(&self, thread: usize, counts: RecordCounts) {
        let values = [
            counts.sent,
            counts.acked,
            counts.failed,
            counts.refused,
            counts.read,
        ];
        for (cell, value) in self.thread_counts[thread].iter().zip(values) {
            cell.store(value, Relaxed);
        }
    }

    pub fn counts(&self) -> RecordCounts {
        let sum = |index: usize| {
            self.thread_counts
                .iter()
                .map(|t| t[index].load(Relaxed))
                .sum()
        };
        let [sent, acked, failed, refused, read] = std::array::from_fn(sum);
        RecordCounts {
            sent,
            acked,
            failed,
            refused,
            read,
        }
    }

    /// Takes the decisions that depend on all threads' counts, and says whether it took one.
    pub fn supervise(&self, now: Nanos) -> bool {
        let (workload, window) = (&self.layout.workload, self.window());
        let timeout = nanos(workload.give_up_after);
        if timeout > 0 && (timeout..window.closes).contains(&now) {
            let counts = self.counts();
            if counts.acked == 0 && counts.refused > 0 {
                self.stop(now);
                return true;
            }
        }
        if !self.holds_consumers(now) {
            return false;
        }
        let counts = self.counts();
        let written = if workload.acks == Acks::Zero {
            counts.sent
        } else {
            counts.acked
        };
        let bytes = written.saturating_sub(counts.read) * u64::from(workload.record_bytes);
        let backlog = Backlog {
            released_at: now,
            bytes,
        };
        (bytes >= workload.backlog_bytes || now >= window.closes)
            && self.backlog.set(backlog).is_ok()
    }

    /// Whether the consumers must wait for a backlog to pile up.
    pub fn holds_consumers(&self, now: Nanos) -> bool {
        self.layout.workload.backlog_bytes > 0
            && now >= self.opens
            && self.backlog.get().is_none()
            && self.expected.get().is_none()
    }

    pub fn backlog(&self) -> Option<Backlog> {
        self.backlog.get().copied()
    }

    /// Each consumer calls it once.
    pub fn note_caught_up(&self, now: Nanos) {
        let after_drain = nanos(self.layout.workload.after_drain);
        if self.behind.fetch_sub(1, Relaxed) == 1 && after_drain > 0 {
            self.stop(now + after_drain);
        }
    }

    pub fn note_position(&self, subscription: usize, partition: usize, position: Offset) {
        let index = subscription * self.layout.partitions() + partition;
        if let Some(cell) = self.positions.get(index) {
            cell.store(position.0, Relaxed);
        }
    }

    /// How far a subscription that commits has read.
    pub fn position(&self, subscription: usize, partition: usize) -> Offset {
        Offset(self.positions[subscription * self.layout.partitions() + partition].load(Relaxed))
    }

    /// Every offset at which a record was acknowledged, if that is known.
    pub fn acked_offsets(&self, partition: usize) -> MutexGuard<'_, Option<Ranges>> {
        let offsets = self.acked[partition].all.lock();
        offsets.expect("no panic holds the lock")
    }

    /// `first` is negative if the broker had the batch already, and no longer knows where.
    pub fn note_ack(&self, partition: usize, first: Offset, records: u32) {
        let (acked, end) = (
            &self.acked[partition],
            first.0.saturating_add(records.into()),
        );
        match (&mut *self.acked_offsets(partition), u64::try_from(first.0)) {
            (Some(all), Ok(first)) if all.runs().len() < MAX_ACKED_RUNS => {
                all.insert(first..end as u64)
            }
            (Some(all), Ok(first)) => all.insert(first.min(all.end())..end as u64),
            (None, Ok(_)) => {}
            (all, Err(_)) => return *all = None,
        }
        if first.0 < acked.lowest.load(Relaxed) {
            acked.lowest.fetch_min(first.0, Relaxed);
        }
        acked.highest_end.fetch_max(end, Relaxed);
        acked.latest_end.store(end, Relaxed);
    }

    /// Where the run's records begin: lower than at its start, if older ones were truncated.
    pub fn first_offset(&self, partition: usize) -> Offset {
        Offset(self.acked[partition].lowest.load(Relaxed))
    }

    /// The end of every batch that was ever acknowledged.
    pub fn highest_acked_end(&self, partition: usize) -> Offset {
        Offset(self.acked[partition].highest_end.load(Relaxed))
    }

    /// The end of the batch that was acknowledged last.
    pub fn latest_acked_end(&self, partition: usize) -> Offset {
        Offset(self.acked[partition].latest_end.load(Relaxed))
    }

    pub fn disturb(&self) {
        self.disturbed.store(true, Relaxed);
    }

    pub fn was_disturbed(&self) -> bool {
        self.disturbed.load(Relaxed)
    }

    pub fn note_open_transaction(&self) {
        self.has_open_transaction.store(true, Relaxed);
    }

    /// Whether a producer ended without knowing that its last transaction had.
    pub fn has_open_transaction(&self) -> bool {
        self.has_open_transaction.load(Relaxed)
    }

    /// Tells the consumers what to read before they stop.
    pub fn begin_drain(&self, expected: Vec<u64>) {
        self.expected.set(expected).expect("a run drains once");
    }

    pub fn expected(&self) -> Option<&[u64]> {
        self.expected.get().map(Vec::as_slice)
    }
}
