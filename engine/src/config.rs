//! A log's settings.

use std::time::Duration;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// When appended bytes are synced to the disk. A rolled segment is synced under every policy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FlushPolicy {
    /// Leave it to the kernel.
    #[default]
    Never,
    /// In the background, once a record has waited for `every` or `messages` records are waiting.
    Periodic {
        every: Option<Duration>,
        messages: Option<u64>,
    },
    /// At once. One sync covers all that is waiting; acknowledge only what is synced.
    BeforeAck,
}

impl FlushPolicy {
    /// The policy that Kafka's `flush.messages` and `flush.ms` spell; `None` is "unset".
    pub fn from_settings(messages: Option<u64>, every: Option<Duration>) -> Self {
        match (messages, every) {
            (Some(0 | 1), _) => Self::BeforeAck,
            (None, None) => Self::Never,
            _ => Self::Periodic { every, messages },
        }
    }
}

/// How a log keeps only the last record of each key. Build one with `..Compaction::default()`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Compaction {
    /// `min.cleanable.dirty.ratio`, in millionths: a half. A round begins once more than this share
    /// of the bytes that can be compacted has not been.
    pub min_dirty_ppm: u32,
    /// `min.compaction.lag.ms`: none. A segment is left alone until its newest record is this old.
    pub min_lag: Duration,
    /// `max.compaction.lag.ms`: no limit. A segment this old rolls at its next append, and is then
    /// compacted whatever the ratio.
    pub max_lag: Duration,
    /// `delete.retention.ms`: 1 day. A tombstone stays this long after it has removed its key's
    /// older records, for readers that have seen those.
    pub tombstone_retention: Duration,
    /// Whether tombstones also stay until [every replica](crate::Log::set_cleaned_by_all) has
    /// applied them: no.
    pub waits_for_replicas: bool,
    /// `log.cleaner.dedupe.buffer.size`: 128 MiB. A round ends where its keys fill this.
    pub key_memory_bytes: u64,
    /// `log.cleaner.io.max.bytes.per.second`, read and written: 100 MiB.
    pub bytes_per_second: u64,
}

impl Default for Compaction {
    fn default() -> Self {
        Self {
            min_dirty_ppm: 500_000,
            min_lag: Duration::ZERO,
            max_lag: Duration::MAX,
            tombstone_retention: DAY,
            waits_for_replicas: false,
            key_memory_bytes: 128 << 20,
            bytes_per_second: 100 << 20,
        }
    }
}

/// A log's settings. Build one with `..LogConfig::default()`. The defaults are Kafka's, except that
/// no record is ever deleted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogConfig {
    /// `segment.bytes`: 1 GiB. At most [`LogConfig::MAX_SEGMENT_BYTES`]; tests may use a few KiB.
    pub segment_bytes: u64,
    /// `segment.ms`: 7 days. An append to a segment this old rolls it.
    pub segment_age: Duration,
    /// `retention.bytes`: no limit. The oldest segment goes if the rest still hold this much.
    pub retention_bytes: Option<u64>,
    /// `retention.ms`: no limit. It counts from a segment's greatest timestamp.
    pub retention_age: Option<Duration>,
    /// `log.retention.check.interval.ms`: 5 minutes. Records that arrive with timestamps already
    /// past `retention_age` are kept this long, or for `retention_age` if that is less.
    pub retention_grace: Duration,
    /// `cleanup.policy=compact`: no. Retention applies beside it.
    pub compaction: Option<Compaction>,
    /// `flush.messages` and `flush.ms`: never.
    pub flush: FlushPolicy,
    /// `producer.id.expiration.ms`: 1 day, from the producer's last append by this log's clock.
    pub producer_expiry: Duration,
    /// How long the saved synced mark may trail the real one: 5 s. Only below the saved mark can
    /// damage be told from a torn tail.
    pub checkpoint_interval: Duration,
    /// An append of this many bytes is written by a job, and not by the caller: 32 KiB.
    pub large_append_bytes: usize,
}

impl LogConfig {
    /// Kafka's limit. Greater values of `segment_bytes` count as this.
    pub const MAX_SEGMENT_BYTES: u64 = i32::MAX as u64;

    /// The age at which an append rolls a segment.
    #[inline]
    pub(crate) fn roll_age(&self) -> Duration {
        (self.compaction).map_or(self.segment_age, |it| it.max_lag.min(self.segment_age))
    }

    pub(crate) fn segment_limit(&self) -> u64 {
        self.segment_bytes.min(Self::MAX_SEGMENT_BYTES)
    }
}

impl Default for LogConfig {
    fn default() -> Self {
        Self {
            segment_bytes: 1 << 30,
            segment_age: 7 * DAY,
            retention_bytes: None,
            retention_age: None,
            retention_grace: Duration::from_secs(5 * 60),
            compaction: None,
            flush: FlushPolicy::Never,
            producer_expiry: DAY,
            checkpoint_interval: Duration::from_secs(5),
            large_append_bytes: 32 << 10,
        }
    }
}
