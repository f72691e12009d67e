//! Letting go of what a log no longer uses.
//!
//! Bytes count as hot while they are both near the tail and recent, since only then can the page
//! cache be trusted to hold them. Unmapping and the last close of a file can take long, so the tidy
//! lane does both.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Log;
use super::job::{Outcome, Work};
use crate::disk::Mapping;
use crate::{Now, Offset};

/// A reader further behind than this goes through page-in jobs.
const HOT_BYTES: u64 = 64 << 20;
/// Each costs a descriptor and a mapping.
const HOT_SEGMENTS: usize = 8;
/// Bytes stay hot, and unused windows mapped, for one to two of these. A log that sees no append
/// for a whole one is idle.
const SWEEP_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub(super) struct Cooling {
    /// When the last sweep was, and where the log ended then.
    swept: Option<(Instant, Offset)>,
    released: Vec<(Arc<dyn Mapping>, Range<u64>)>,
    discarded: Vec<Box<dyn Any + Send>>,
}

impl Cooling {
    /// Drops a value off the owner's thread.
    pub(super) fn discard(&mut self, value: impl Any + Send) {
        self.discarded.push(Box::new(value));
    }
}

impl Log {
    #[inline]
    pub(super) fn sweep(&mut self, now: Now) {
        if let Some((since, end)) = self.cooling.swept {
            if !self.schedule.has_passed(SWEEP_INTERVAL, since, now) {
                return;
            }
            self.cooling.swept = None;
            let idle = self.space.in_use && end == self.end;
            if idle {
                (self.space.in_use, self.space.has_surplus) = (false, true);
                self.staging.shrink();
            }
            self.cool(if idle { 0 } else { HOT_BYTES }, true);
            self.sweep_windows();
        }
        if self.space.in_use || self.cold.has_windows() {
            self.cooling.swept = Some((now.instant, self.end));
            self.schedule.has_passed(SWEEP_INTERVAL, now.instant, now);
        }
    }

    pub(super) fn cool_by_size(&mut self) {
        self.cool(if self.space.in_use { HOT_BYTES } else { 0 }, false);
    }

    fn cool(&mut self, mut hot_bytes: u64, by_age: bool) {
        for (rank, (place, segment)) in self.segments.iter_mut().enumerate().rev().enumerate() {
            // Segments cool oldest first, so the live ones are the last.
            let Some(live) = segment.live.as_deref_mut() else {
                break;
            };
            let size = segment.summary.size;
            let kept = if rank < HOT_SEGMENTS {
                hot_bytes.min(size)
            } else {
                0
            };
            hot_bytes -= kept;
            let mut hot_from = live.hot_from.max(size - kept);
            if by_age {
                hot_from = hot_from.max(std::mem::replace(&mut live.size_at_last_sweep, size));
            }
            if hot_from == size && place < self.sealed {
                self.cooling.discard(segment.live.take());
            } else if hot_from > live.hot_from {
                self.cooling
                    .released
                    .push((live.room.map.clone(), live.hot_from..hot_from));
                live.hot_from = hot_from;
            }
        }
    }

    #[inline]
    pub(super) fn plan_tidy(&mut self) -> Option<Work> {
        if self.cooling.released.is_empty() && self.cooling.discarded.is_empty() {
            return None;
        }
        let released = std::mem::take(&mut self.cooling.released);
        let discarded = std::mem::take(&mut self.cooling.discarded);
        Some(Work::new(move || {
            for (map, range) in released {
                map.release(range);
            }
            drop(discarded);
            Outcome::Tidied
        }))
    }
}
