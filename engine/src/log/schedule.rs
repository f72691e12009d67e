//! Handing jobs out and taking their outcomes back.

use std::time::{Duration, Instant};

use super::Log;
use super::job::{Job, JobDone, Lane, Lanes, Outcome};
use crate::{Fault, Now, Timestamp};

/// How long a lane rests after it ran out of space, memory or descriptors.
const SHORTAGE_PAUSE: Duration = Duration::from_millis(250);
/// A deadline further off than this is checked again then, so a clock that was set is noticed.
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Debug, Default)]
pub(super) struct Schedule {
    pub(super) lanes: Lanes,
    paused_until: [Option<Instant>; Lane::ALL.len()],
    deadline: Option<Instant>,
}

impl Schedule {
    /// Whether `span` has passed since `since`. If not, the log asks to be polled when it has.
    #[inline]
    pub(super) fn has_passed(&mut self, span: Duration, since: Instant, now: Now) -> bool {
        let left = span.saturating_sub(now.instant.saturating_duration_since(since));
        self.is_over(left, now)
    }

    /// Likewise for a time on the wall clock.
    #[inline]
    pub(super) fn has_come(&mut self, time: Timestamp, now: Now) -> bool {
        self.is_over(now.wall.until(time), now)
    }

    /// Whether the lane's last job ran into a shortage a moment ago.
    #[inline]
    pub(super) fn is_paused(&self, lane: Lane) -> bool {
        self.paused_until[lane as usize].is_some()
    }

    #[inline]
    fn is_over(&mut self, left: Duration, now: Now) -> bool {
        if !left.is_zero() {
            let due = now.instant + left.min(LONGEST_WAIT);
            self.deadline = Some(self.deadline.map_or(due, |earlier| earlier.min(due)));
        }
        left.is_zero()
    }

    #[inline]
    fn may_work(&mut self, lane: Lane, now: Now) -> bool {
        if let Some(until) = self.paused_until[lane as usize] {
            if !self.is_over(until.saturating_duration_since(now.instant), now) {
                return false;
            }
            self.paused_until[lane as usize] = None;
        }
        self.lanes.is_free(lane)
    }
}

impl Log {
    /// The next piece of disk work, the most urgent first. Call it until it returns `None`.
    pub fn poll_job(&mut self, now: Now) -> Option<Job> {
        self.schedule.deadline = None;
        if self.failure.is_some() {
            return None;
        }
        self.sweep(now);
        self.apply_retention(now);
        self.expire_producers(now);
        Lane::ALL.into_iter().find_map(|lane| {
            if !self.schedule.may_work(lane, now) {
                return None;
            }
            let work = match lane {
                Lane::Sync => self.plan_sync(now),
                Lane::Space => self.plan_space(now),
                Lane::Read => self.plan_fetch(),
                Lane::Purge => self.plan_purge(),
                Lane::Upkeep => self.plan_upkeep(now),
                Lane::Scrub => self.plan_scrub(),
                Lane::Tidy => self.plan_tidy(),
            };
            Some(self.schedule.lanes.hand_out(lane, work?))
        })
    }

    /// When to poll if nothing else happens first, as of the last poll that returned `None`.
    /// It is `None` for an idle log with no records to age out and no producers to expire.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.schedule.deadline
    }

    /// Takes in a job's outcome. Afterwards, poll for jobs and retry what was `NotReady` or `Cold`.
    /// The result of another log's job, or of one that a blocking method overtook, is ignored.
    pub fn complete(&mut self, done: JobDone, now: Now) -> Result<(), Fault> {
        match self.schedule.lanes.take_back(&done) {
            Some(outcome) if self.failure.is_none() => self.apply(outcome, now),
            Some(Outcome::Synced(Err(fault))) => Err(fault),
            _ => Ok(()),
        }
    }

    pub(super) fn apply(&mut self, outcome: Outcome, now: Now) -> Result<(), Fault> {
        let (lane, result) = match outcome {
            Outcome::Synced(result) => (Lane::Sync, self.on_synced(result)),
            Outcome::Prepared(result) => (Lane::Space, self.on_prepared(result)),
            Outcome::Fetched(result) => (Lane::Read, self.on_fetched(result)),
            Outcome::Purged(result) => (Lane::Purge, self.on_purged(result)),
            Outcome::Kept(result) => (Lane::Upkeep, self.on_kept(result)),
            Outcome::Scrubbed(result) => (Lane::Scrub, self.on_scrubbed(result)),
            Outcome::Tidied => return Ok(()),
        };
        match result {
            Ok(()) => Ok(()),
            Err(fault) if fault.is_shortage() => {
                if !fault.is_full() {
                    tracing::warn!("{fault}; trying again shortly");
                }
                self.schedule.paused_until[lane as usize] = Some(now.instant + SHORTAGE_PAUSE);
                Ok(())
            }
            Err(fault) => self.suffer(fault),
        }
    }
}
