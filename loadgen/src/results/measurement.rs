//! What the load generator saw in one measured run.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use super::Latencies;

/// One run of the load generator.
///
/// Rates and latencies cover the measured window, which starts when the warm-up ends. The audit
/// and the errors cover every record, those of the warm-up too.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Measurement {
    /// When the window opened, in milliseconds since 1970.
    pub started_unix_ms: u64,
    /// The window's length.
    pub seconds: f64,
    /// Records that fell due in the window. Without a schedule, those that were sent.
    pub offered: u64,
    /// Those of them that were never sent, because the broker did not keep up.
    pub unsent: u64,
    /// Acks that arrived in the window. Zero at acks=0.
    pub acked: u64,
    /// Distinct records that reached a consumer in the window. At acks=0 this is the throughput.
    pub delivered: u64,
    /// From when a record was due until its ack. Empty at acks=0.
    pub ack: Latencies,
    /// From when a record was due until a consumer had it.
    pub end_to_end: Latencies,
    /// From when a record was due until it was first sent. Both other latencies include it.
    pub send_delay: Latencies,
    /// The window in consecutive parts, for interval logs. Their samples add up to `ack` and
    /// `end_to_end`. Empty if the window is not divided.
    pub slices: Vec<Slice>,
    pub audit: Audit,
    /// Records in failed attempts, by Kafka's error name (`NOT_ENOUGH_REPLICAS`) or by the
    /// client's own (`TIMEOUT`, `DISCONNECTED`).
    pub errors: BTreeMap<String, u64>,
    /// Records sent again.
    pub retries: u64,
    /// Batches first sent in the window, the records in them, and their size after compression.
    pub batches: u64,
    pub batch_records: u64,
    pub batch_bytes: u64,
    /// The longest time in the window for which records waited and none was acknowledged (at
    /// acks=0, delivered), on the worst partition.
    pub outage_ms: f64,
    /// How long brokers told the clients to pause for a quota, summed over all connections.
    pub throttled_ms: f64,
    /// Offset commits of the consumers' groups.
    pub commits: u64,
    pub failed_commits: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transactions: Option<Transactions>,
    /// Whether a fault was injected or suspected: a leader changed, a connection broke, or a
    /// request failed in a way that a healthy cluster does not explain.
    pub disturbed: bool,
    /// How the consumers caught up, if the workload has a backlog.
    pub drain: Option<Drain>,
    pub timeline: Timeline,
    pub generator: Generator,
}

impl Measurement {
    /// Joins neighbouring slices until at most `limit` are left.
    pub(super) fn limit_slices(&mut self, limit: usize) {
        let per_slice = self.slices.len().div_ceil(limit.max(1)).max(1);
        let joined = self.slices.chunks(per_slice).map(|parts| {
            parts[1..].iter().fold(parts[0].clone(), |mut whole, part| {
                whole.length_ms += part.length_ms;
                whole.ack.merge(&part.ack);
                whole.end_to_end.merge(&part.end_to_end);
                whole
            })
        });
        self.slices = joined.collect();
        if self.slices.len() == 1 {
            self.slices.clear();
        }
    }
}

/// What became of a run's transactions, those of the warm-up too.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Transactions {
    pub committed: u64,
    /// On purpose.
    pub aborted: u64,
    /// Given up before their commit.
    pub failed: u64,
    /// Their commit was sent, and never confirmed.
    pub in_doubt: u64,
    pub committed_in_window: u64,
    /// From the call to commit, which first waits for the records' acks, until its answer.
    pub commit: Latencies,
}

impl Transactions {
    pub(crate) fn merge(&mut self, other: &Self) {
        self.committed += other.committed;
        self.aborted += other.aborted;
        self.failed += other.failed;
        self.in_doubt += other.in_doubt;
        self.committed_in_window += other.committed_in_window;
        self.commit.merge(&other.commit);
    }
}

/// The latencies of one part of the window.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Slice {
    /// Since the window opened.
    pub start_ms: u64,
    pub length_ms: u64,
    pub ack: Latencies,
    pub end_to_end: Latencies,
}

/// The fate of every record, established after the cluster has healed and drained.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Audit {
    pub sent: u64,
    pub acked: u64,
    /// Every attempt was refused before the append, or their transaction was aborted.
    pub refused: u64,
    /// Some attempt may have been appended, but none was acknowledged.
    pub unknown: u64,
    /// Distinct records read back.
    pub read: u64,
    /// Acknowledged (at acks=0, sent) and gone.
    pub lost: u64,
    /// Copies beyond the first.
    pub duplicated: u64,
    /// Read after a later record of the same producer and partition.
    pub reordered: u64,
    /// On a partition that is still offline.
    pub unavailable: u64,
    /// Removed by retention before they were read.
    pub expired: u64,
    /// Removed by compaction, in favour of a later record with the same key.
    pub compacted: u64,
    /// Read back with other bytes than were sent.
    pub corrupt: u64,
    /// Refused, or of an aborted transaction, and yet read.
    pub phantom: u64,
    /// Transactions of which some records were read, and others are not in the log.
    pub torn: u64,
}

impl Audit {
    /// Records whose fate could not be established.
    pub(crate) fn unread(&self) -> u64 {
        self.unavailable + self.expired
    }
}

impl AddAssign for Audit {
    fn add_assign(&mut self, other: Self) {
        self.sent += other.sent;
        self.acked += other.acked;
        self.refused += other.refused;
        self.unknown += other.unknown;
        self.read += other.read;
        self.lost += other.lost;
        self.duplicated += other.duplicated;
        self.reordered += other.reordered;
        self.unavailable += other.unavailable;
        self.expired += other.expired;
        self.compacted += other.compacted;
        self.corrupt += other.corrupt;
        self.phantom += other.phantom;
        self.torn += other.torn;
    }
}

/// A backlog, and the time that the consumers took to read it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Drain {
    pub bytes: u64,
    pub seconds: f64,
}

/// The window in equal steps, one column for each figure. A column may be empty.
///
/// The recorder chooses the step: at most about 100 steps keep the raw data small.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Timeline {
    pub step_ms: u32,
    /// Acks that arrived in each step.
    pub acked: Vec<u32>,
    /// Records in attempts that failed in each step.
    pub failed: Vec<u32>,
    pub delivered: Vec<u32>,
    /// Of the acks that arrived in each step (at acks=0, of the deliveries). Zero if none did.
    pub p50_us: Vec<u32>,
    pub p99_us: Vec<u32>,
    /// The most records in each step that were acknowledged but above the high watermark.
    pub unreplicated: Vec<u32>,
}

impl Timeline {
    /// The time that the steps cover.
    pub(crate) fn seconds(&self) -> f64 {
        let steps = self
            .acked
            .len()
            .max(self.delivered.len())
            .max(self.p99_us.len());
        steps as f64 * f64::from(self.step_ms) / 1e3
    }
}

/// Whether the generator and the machine kept up, so that the figures describe the broker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Generator {
    /// Processor time of all its threads in the window, without time spent spinning for a deadline.
    pub cpu_seconds: f64,
    /// The share of the window (0 to 1) in which its busiest thread had work.
    pub busiest_thread: f64,
    /// How late it noticed due records. Unlike the send delay, this excludes back-pressure.
    pub lateness_p50_us: f64,
    pub lateness_p99_us: f64,
    /// The share of the machine's processor time (0 to 1) that the hypervisor took away.
    pub steal: f64,
}

impl Generator {
    /// The processor time of both, and the worse of each other figure.
    pub(crate) fn join(self, other: Self) -> Self {
        Self {
            cpu_seconds: self.cpu_seconds + other.cpu_seconds,
            busiest_thread: self.busiest_thread.max(other.busiest_thread),
            lateness_p50_us: self.lateness_p50_us.max(other.lateness_p50_us),
            lateness_p99_us: self.lateness_p99_us.max(other.lateness_p99_us),
            steal: self.steal.max(other.steal),
        }
    }
}
