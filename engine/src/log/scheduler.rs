//! Which kinds of disk work a log may hand out now.

use std::time::{Duration, Instant};

use super::job::{Lane, Lanes};
use super::parts::context::Timer;
use crate::{Now, Offset, Timestamp};

/// How long a lane rests after it ran out of space, memory or descriptors.
const SHORTAGE_PAUSE: Duration = Duration::from_millis(250);

#[derive(Debug, Default)]
pub(super) struct Scheduler {
    pub(super) lanes: Lanes,
    paused_until: [Option<Instant>; Lane::ALL.len()],
    /// When the last sweep was, and where the log ended then.
    pub(super) last_sweep: Option<(Instant, Offset)>,
    pub(super) next_producer_expiry: Option<Timestamp>,
}

impl Scheduler {
    pub(super) fn pause(&mut self, lane: Lane, now: Now) {
        self.paused_until[lane as usize] = Some(now.instant + SHORTAGE_PAUSE);
    }

    /// Whether the lane's last job ran into a shortage a moment ago.
    #[inline]
    pub(super) fn is_paused(&self, lane: Lane) -> bool {
        self.paused_until[lane as usize].is_some()
    }

    #[inline]
    pub(super) fn may_work(&mut self, lane: Lane, timer: &mut Timer, now: Now) -> bool {
        if let Some(until) = self.paused_until[lane as usize] {
            if !timer.is_over(until.saturating_duration_since(now.instant), now) {
                return false;
            }
            self.paused_until[lane as usize] = None;
        }
        self.lanes.is_free(lane)
    }
}
