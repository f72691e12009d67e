//! What every part of a log works with.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::releaser::Releaser;
use crate::buffers::BufferPool;
use crate::segment::Folder;
use crate::{Fault, LogConfig, Now, Timestamp};

/// A deadline further off than this is checked again then, so a clock that was set is noticed.
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 60 * 60);

/// Disk work that may run on any thread.
pub type Task<T> = Box<dyn FnOnce() -> Result<T, Fault> + Send>;

#[derive(Debug)]
pub struct Context {
    pub folder: Arc<Folder>,
    pub config: LogConfig,
    pub timer: Timer,
    pub releaser: Releaser,
    pub buffers: Arc<BufferPool>,
}

impl Context {
    /// Work in the log's folder.
    pub fn task<T>(
        &self,
        work: impl FnOnce(&Folder) -> Result<T, Fault> + Send + 'static,
    ) -> Task<T> {
        let folder = self.folder.clone();
        Box::new(move || work(&folder))
    }
}

/// The earliest time that a part has asked about and that has not come yet.
#[derive(Debug, Default)]
pub struct Timer {
    pub deadline: Option<Instant>,
}

impl Timer {
    /// Whether `span` has passed since `since`. If not, the log asks to be polled when it has.
    #[inline]
    pub fn has_passed(&mut self, span: Duration, since: Instant, now: Now) -> bool {
        let left = span.saturating_sub(now.instant.saturating_duration_since(since));
        self.is_over(left, now)
    }

    /// Likewise for a time on the wall clock.
    #[inline]
    pub fn has_come(&mut self, time: Timestamp, now: Now) -> bool {
        self.is_over(now.wall.until(time), now)
    }

    /// Likewise for a wait of which `left` remains.
    #[inline]
    pub fn is_over(&mut self, left: Duration, now: Now) -> bool {
        if !left.is_zero() {
            let due = now.instant + left.min(LONGEST_WAIT);
            self.deadline = Some(self.deadline.map_or(due, |earlier| earlier.min(due)));
        }
        left.is_zero()
    }
}
