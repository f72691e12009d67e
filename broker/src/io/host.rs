//! The real clock, wakers and disk behind the core, and the signal on which all loops end.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use acklog_replication::replica::LoopId;
use mio::Waker;

use crate::core::{DiskSpace, Host};

pub(super) struct OsHost {
    wakers: Vec<Arc<Waker>>,
    data_dir: PathBuf,
    halt: OnceLock<Halt>,
}

/// How all the loops end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Halt {
    /// Sync and close the logs.
    Close,
    /// A loop has failed: leave the logs as a crash would.
    Abandon,
}

impl OsHost {
    /// Takes a waker for each loop.
    pub(super) fn new(wakers: Vec<Arc<Waker>>, data_dir: PathBuf) -> Self {
        Self {
            wakers,
            data_dir,
            halt: OnceLock::new(),
        }
    }

    /// The first call decides.
    pub(super) fn halt(&self, how: Halt) {
        self.halt.get_or_init(|| how);
        (0..self.wakers.len() as u16).for_each(|id| self.wake(LoopId(id)));
    }

    pub(super) fn halted(&self) -> Option<Halt> {
        self.halt.get().copied()
    }
}

impl Host for OsHost {
    #[inline]
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn wake(&self, id: LoopId) {
        // An eventfd fails only when its counter is full, and then it is readable anyway.
        let _ = self.wakers[usize::from(id.0)].wake();
    }

    fn disk_space(&self) -> Option<DiskSpace> {
        let space = rustix::fs::statvfs(&self.data_dir).ok()?;
        Some(DiskSpace {
            total_bytes: space.f_blocks * space.f_frsize,
            usable_bytes: space.f_bavail * space.f_frsize,
        })
    }
}
