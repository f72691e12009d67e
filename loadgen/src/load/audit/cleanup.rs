//! What a topic's settings allow a broker to remove.

use std::time::Duration;

use super::seen::SeenSequences;

/// Retention compares the producer's timestamps with the broker's clock.
const CLOCK_SKEW: Duration = Duration::from_secs(60);

/// A topic's `cleanup.policy`, and the limits of its retention.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Cleanup {
    pub compacts: bool,
    pub retention_time: Option<Duration>,
    /// What the log holds at least, once retention has removed something for its size.
    pub retained_bytes: Option<u64>,
}

/// Which kinds of removal can account for records that one pass did not find.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Allowed {
    pub retention: bool,
    pub compaction: bool,
}

impl Cleanup {
    /// `None` if the broker does not say.
    pub fn from_settings<'a>(setting: impl Fn(&str) -> Option<&'a str>) -> Option<Self> {
        let number = |name| setting(name)?.parse::<i64>().ok();
        let policy = setting("cleanup.policy")?;
        let limit = |name| {
            let limit = u64::try_from(number(name)?).ok();
            Some(limit.filter(|_| policy.contains("delete")))
        };
        // Some brokers remove the segment that crosses the limit, where Kafka keeps it.
        let segment_bytes = number("segment.bytes").unwrap_or(i64::MAX) as u64;
        Some(Self {
            compacts: policy.contains("compact"),
            retention_time: limit("retention.ms")?.map(Duration::from_millis),
            retained_bytes: limit("retention.bytes")?.map(|it| it.saturating_sub(segment_bytes)),
        })
    }

    /// `age` is that of the run's oldest record, and `unseen_bytes` the most that records which
    /// the pass cannot place may once have taken in the log.
    pub fn allows(&self, seen: &SeenSequences, age: Duration, unseen_bytes: u64) -> Allowed {
        let is_old = |limit| age + CLOCK_SKEW >= limit;
        let is_large = |limit| !seen.reached_end || seen.retained_bytes + unseen_bytes >= limit;
        Allowed {
            retention: self.retention_time.is_some_and(is_old)
                || self.retained_bytes.is_some_and(is_large),
            compaction: self.compacts,
        }
    }
}
