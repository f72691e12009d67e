//! Measures lag in time rather than in records.

use std::time::{Duration, Instant};

use acklog_engine::Offset;

/// Times each catch-up: from when a replica is seen behind the log end, until it reaches the offset
/// where the log ended then. So a follower that keeps pace with a busy log never counts as lagging.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct LagTracker {
    running: Option<(Offset, Instant)>,
    last: Option<Duration>,
}

impl LagTracker {
    pub fn track(&mut self, reached: Option<Offset>, end: Offset, now: Instant) {
        if let Some((goal, since)) = self.running
            && reached >= Some(goal)
        {
            (self.running, self.last) = (None, Some(now - since));
        }
        if self.running.is_none() && reached < Some(end) {
            self.running = Some((end, now));
        }
    }

    /// When the running catch-up will have taken `limit`.
    pub fn due(&self, limit: Duration) -> Option<Instant> {
        self.running.and_then(|(_, since)| since.checked_add(limit))
    }

    pub fn is_overdue(&self, limit: Duration, now: Instant) -> bool {
        self.due(limit).is_some_and(|due| due <= now)
    }

    /// Whether the last catch-up, and the running one so far, took less than `limit`.
    pub fn keeps_within(&self, limit: Duration, now: Instant) -> bool {
        self.last.is_some_and(|last| last < limit) && !self.is_overdue(limit, now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn a_follower_that_trails_a_busy_log_steadily_is_never_overdue() {
        let (start, mut lag) = (Instant::now(), LagTracker::default());
        for step in 1..100 {
            let now = start + SECOND * step;
            let end = Offset(i64::from(step) * 10);
            lag.track(Some(end - 10), end, now);
            assert!(!lag.is_overdue(2 * SECOND, now));
        }
    }

    #[test]
    fn a_silent_follower_is_overdue_only_once_it_lacks_something() {
        let (start, mut lag) = (Instant::now(), LagTracker::default());
        lag.track(Some(Offset(5)), Offset(5), start);
        assert_eq!(lag.due(SECOND), None);
        lag.track(Some(Offset(5)), Offset(6), start + 60 * SECOND);
        lag.track(Some(Offset(5)), Offset(9), start + 61 * SECOND);
        assert_eq!(lag.due(2 * SECOND), Some(start + 62 * SECOND));
    }
}
