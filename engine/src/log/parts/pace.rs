//! How far the writer works ahead of the appends.
//!
//! Space is added a step at a time. The step follows the log's rate, so an idle log holds 16 KiB
//! ahead and a busy one up to 64 MiB. A long step whose pages are populated is taken in strides.

use std::time::{Duration, Instant};

const MIN_STEP_BYTES: u64 = 2 << 10;
/// Allocation is cheap, and the steps in hand are what rides out a slow file system.
const STEPS_ALLOCATED: u64 = 8;
/// Populated pages are dirty, and may be written back before they are used.
const STRIDES_POPULATED: u64 = 2;
/// The replicas of a partition populate at the same moment. With longer strides, those that share
/// a host take all its processors for tens of milliseconds.
const MAX_POPULATED_STRIDE_BYTES: u64 = 512 << 10;
/// Space that is only allocated costs no memory, and each extension costs a commit of the file
/// system's journal. With thousands of slow logs, shorter strides would keep the disk busy.
const MIN_ALLOCATED_STRIDE_BYTES: u64 = 64 << 10;
/// What an idle log keeps.
pub const IDLE_LEAD_BYTES: u64 = MIN_STEP_BYTES * STEPS_ALLOCATED;

/// How allocated space is made ready for appends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fill {
    Nothing,
    /// Its pages are faulted in before an append needs them.
    Pages,
    /// It is written once, so that a sync has only data to write.
    Zeros,
}

impl Fill {
    /// The greatest step, and how long a step should last at least.
    fn step_limits(self) -> (u64, Duration) {
        match self {
            Self::Nothing | Self::Pages => (8 << 20, Duration::from_millis(50)),
            // Each step holds up one acknowledgement, so they should be both rare and short.
            Self::Zeros => (512 << 10, Duration::from_millis(400)),
        }
    }
}

#[derive(Debug, Default)]
pub struct Pace {
    step: u64,
    /// When the rate was last measured, and the bytes appended since.
    adapted: Option<Instant>,
    appended: u64,
}

impl Pace {
    /// How far past the appends space is allocated.
    pub fn lead(&self) -> u64 {
        self.step.max(MIN_STEP_BYTES) * STEPS_ALLOCATED
    }

    /// How far past the appends pages are populated.
    pub fn populated_lead(&self) -> u64 {
        self.stride(Fill::Pages) * STRIDES_POPULATED
    }

    /// How far appends go before the next extension.
    pub fn stride(&self, fill: Fill) -> u64 {
        match fill {
            Fill::Pages => self.step.min(MAX_POPULATED_STRIDE_BYTES),
            Fill::Nothing => self.step.max(MIN_ALLOCATED_STRIDE_BYTES),
            Fill::Zeros => self.step,
        }
    }

    #[inline]
    pub fn note_append(&mut self, bytes: u64) {
        self.appended += bytes;
    }

    /// Call it before each extension and each spare. `wanted` is the size of a batch that found no
    /// space. Only a whole stride of appends shows the rate: frequent rolls say nothing about it.
    pub fn adapt(&mut self, fill: Fill, wanted: u64, now: Instant) {
        let (max_step, span) = fill.step_limits();
        let mut step_lasts = None;
        if self.appended >= self.stride(fill) {
            let steps = std::mem::take(&mut self.appended) as f64 / self.step.max(1) as f64;
            let elapsed = self.adapted.replace(now).map(|then| now - then);
            step_lasts = elapsed.map(|elapsed| elapsed.div_f64(steps));
        }
        let step = match step_lasts {
            Some(lasts) if lasts < span / 8 => self.step * 4,
            Some(lasts) if lasts < span => self.step * 2,
            Some(lasts) if lasts > span * 8 => self.step / 2,
            _ => self.step,
        };
        let min_step = match fill {
            Fill::Nothing => 2 * MIN_ALLOCATED_STRIDE_BYTES / STEPS_ALLOCATED,
            Fill::Pages | Fill::Zeros => MIN_STEP_BYTES,
        };
        self.step = step.max(wanted).clamp(min_step, max_step);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn follow(pace: &mut Pace, bytes_per_second: f64) {
        let mut now = pace.adapted.unwrap_or_else(Instant::now);
        for _ in 0..50 {
            now += Duration::from_secs_f64(pace.stride(Fill::Pages) as f64 / bytes_per_second);
            pace.note_append(pace.stride(Fill::Pages));
            pace.adapt(Fill::Pages, 0, now);
        }
    }

    #[test]
    fn a_busy_log_allocates_far_ahead_and_populates_little() {
        let mut pace = Pace::default();
        follow(&mut pace, 300e6);
        assert_eq!((pace.lead(), pace.populated_lead()), (64 << 20, 1 << 20));
    }

    #[test]
    fn the_lead_follows_the_rate_up_and_down() {
        let mut pace = Pace::default();
        follow(&mut pace, 15e6);
        assert_eq!(pace.lead(), 8 << 20);
        follow(&mut pace, 1e3);
        assert_eq!(pace.lead(), IDLE_LEAD_BYTES);
    }
}
