//! Limits that all the logs of a data directory share, whichever threads own them.
#![cfg_attr(not(test), deny(clippy::disallowed_methods, clippy::disallowed_types))]

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use crate::buffers::BufferPool;

/// The entries of all logs, at 150 to 450 bytes each.
const MAX_PRODUCERS: usize = 1_000_000;
/// However many logs there are, each may remember this many.
const MIN_PRODUCERS_PER_LOG: usize = 16;

#[derive(Debug, Default)]
pub(crate) struct SharedLimits {
    producers: AtomicUsize,
    logs_with_producers: AtomicUsize,
    is_cleaning: AtomicBool,
    pub(crate) buffers: Arc<BufferPool>,
}

/// The right to run a round of compaction, which one log has at a time.
#[derive(Debug)]
pub(crate) struct CleaningPermit(Arc<SharedLimits>);

impl Drop for CleaningPermit {
    fn drop(&mut self) {
        self.0.is_cleaning.store(false, Relaxed);
    }
}

/// What one log counts against the limits, until it is dropped.
#[derive(Debug)]
pub(crate) struct LimitShare {
    limits: Arc<SharedLimits>,
    producers: usize,
}

impl LimitShare {
    pub(crate) fn new(limits: Arc<SharedLimits>) -> Self {
        Self {
            limits,
            producers: 0,
        }
    }

    pub(crate) fn shared(&self) -> Arc<SharedLimits> {
        self.limits.clone()
    }

    pub(crate) fn begin_cleaning(&self) -> Option<CleaningPermit> {
        (!self.limits.is_cleaning.swap(true, Relaxed)).then(|| CleaningPermit(self.shared()))
    }

    /// Notes how many producers the log has, and says how many it must forget. Past the limit, only
    /// logs with more than an equal share forget any, so one client cannot evict all the others.
    #[inline]
    pub(crate) fn excess_producers(&mut self, count: usize) -> usize {
        if count != self.producers {
            self.count_producers(count);
        }
        if count <= MIN_PRODUCERS_PER_LOG || self.limits.producers.load(Relaxed) <= MAX_PRODUCERS {
            return 0;
        }
        let share = MAX_PRODUCERS / self.limits.logs_with_producers.load(Relaxed).max(1);
        // A tenth at once, since each eviction walks them all.
        if count > share { count / 10 } else { 0 }
    }

    fn count_producers(&mut self, count: usize) {
        let before = std::mem::replace(&mut self.producers, count);
        // Adding a wrapped difference subtracts.
        (self.limits.producers).fetch_add(count.wrapping_sub(before), Relaxed);
        let logs = usize::from(count > 0).wrapping_sub(usize::from(before > 0));
        self.limits.logs_with_producers.fetch_add(logs, Relaxed);
    }
}

impl Drop for LimitShare {
    fn drop(&mut self) {
        self.count_producers(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn past_the_shared_limit_only_logs_with_more_than_their_share_forget_producers() {
        let limits = Arc::<SharedLimits>::default();
        let mut logs: Vec<_> = (0..12).map(|_| LimitShare::new(limits.clone())).collect();
        assert!(
            logs[..10]
                .iter_mut()
                .all(|log| log.excess_producers(100_000) == 0)
        );
        assert_eq!(logs[10].excess_producers(500), 0);
        assert_eq!(logs[11].excess_producers(90_000), 9_000);
        assert_eq!(logs[0].excess_producers(100_000), 10_000);
        logs.remove(1);
        assert_eq!(logs[0].excess_producers(100_000), 0);
    }
}
