//! What a simulated disk and its open files share.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::tree::Tree;

#[derive(Debug, Default)]
pub(super) struct State {
    pub(super) tree: Tree,
    pub(super) locks: BTreeSet<PathBuf>,
    /// Counts power cuts. Handles from an earlier boot are dead.
    pub(super) boot: u64,
    pub(super) steps: u64,
    pub(super) dead_from_step: Option<u64>,
    pub(super) failing_step: Option<u64>,
    pub(super) failing_syncs: u32,
    pub(super) full: bool,
    /// A full disk refuses new names too.
    pub(super) names_need_space: bool,
}

impl State {
    /// Counts one operation that changes the disk, and fails it if that was asked for.
    pub(super) fn step(&mut self) -> io::Result<()> {
        let step = self.steps;
        self.steps += 1;
        if self.failing_step == Some(step) || self.dead_from_step.is_some_and(|dead| step >= dead) {
            return Err(injected());
        }
        Ok(())
    }
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn injected() -> io::Error {
    io::Error::from_raw_os_error(libc::EIO)
}
