//! A disk in memory for tests and simulations. It forgets what was not synced.

mod content;
mod file;
mod state;
mod tree;

use std::any::Any;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use crate::disk::{Disk, DiskFile};
use content::{Content, Survival};
use file::MemFile;
use state::{State, lock};
use tree::Tree;

/// A [`Disk`] in memory. Clones share it. Given the same calls and seeds, it does the same.
///
/// It is as hostile as the contract of [`Disk`] allows: a power cut keeps any subset of the
/// unsynced sectors and directory changes, and a failed sync leaves the cache ahead of the disk.
#[derive(Clone, Debug, Default)]
pub struct MemDisk {
    state: Arc<Mutex<State>>,
}

impl MemDisk {
    pub fn new() -> Self {
        Self::default()
    }

    /// Cuts the power and restores it. The seed decides which unsynced changes survive: none, all,
    /// or a scattering. Open files and locks are void, and injected failures end.
    pub fn power_cut(&self, seed: u64) {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut pick = || match random.u8(..4) {
            0 => Survival::Nothing,
            1 => Survival::Everything,
            _ => Survival::Some,
        };
        let (names, bytes) = (pick(), pick());
        self.reboot(names, bytes, &mut random);
    }

    /// A power cut that nothing unsynced survives.
    pub fn lose_unsynced(&self) {
        let mut unused = fastrand::Rng::with_seed(0);
        self.reboot(Survival::Nothing, Survival::Nothing, &mut unused);
    }

    /// How many changing operations (writes, syncs, renames and so on) have been asked for.
    pub fn steps(&self) -> u64 {
        self.state().steps
    }

    /// Lets `steps` more changing operations through, then fails all until the next power cut.
    pub fn die_after(&self, steps: u64) {
        let mut state = self.state();
        state.dead_from_step = Some(state.steps + steps);
    }

    /// Lets `steps` more changing operations through, then fails one.
    pub fn fail_once_after(&self, steps: u64) {
        let mut state = self.state();
        state.failing_step = Some(state.steps + steps);
    }

    /// Fails the next `count` file syncs. As on Linux, their pages are then clean but unwritten.
    pub fn fail_syncs(&self, count: u32) {
        self.state().failing_syncs = count;
    }

    /// While the disk is full, no file can grow.
    pub fn set_full(&self, full: bool) {
        self.state().full = full;
    }

    /// Like [`set_full`](Self::set_full), and no file can be made or renamed either, as on XFS.
    pub fn set_exhausted(&self, exhausted: bool) {
        let mut state = self.state();
        (state.full, state.names_need_space) = (exhausted, exhausted);
    }

    /// Flips one bit of a file, on the disk and in the cache.
    pub fn flip_bit(&self, path: &Path, position: u64, bit: u8) -> io::Result<()> {
        let content = self.state().tree.file(path)?;
        lock(&content).flip_bit(position as usize, bit)
    }

    /// Fails the reads of a file that reach past `position`, or with `None` lets them work again.
    pub fn fail_reads(&self, path: &Path, position: Option<u64>) -> io::Result<()> {
        let content = self.state().tree.file(path)?;
        lock(&content).unreadable_from = position;
        Ok(())
    }

    fn reboot(&self, names: Survival, bytes: Survival, random: &mut fastrand::Rng) {
        let mut state = self.state();
        for content in state.tree.power_cut(names, random) {
            lock(&content).power_cut(bytes, random);
        }
        state.boot += 1;
        state.locks.clear();
        (
            state.dead_from_step,
            state.failing_step,
            state.failing_syncs,
        ) = (None, None, 0);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    fn change<T>(&self, change: impl FnOnce(&mut Tree) -> io::Result<T>) -> io::Result<T> {
        let mut state = self.state();
        state.step()?;
        change(&mut state.tree)
    }

    fn add_name<T>(&self, change: impl FnOnce(&mut Tree) -> io::Result<T>) -> io::Result<T> {
        if self.state().names_need_space {
            return Err(ErrorKind::StorageFull.into());
        }
        self.change(change)
    }

    fn handle(&self, content: Arc<Mutex<Content>>) -> Arc<dyn DiskFile> {
        Arc::new(MemFile::new(self.state.clone(), content))
    }
}

impl Disk for MemDisk {
    fn create(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        let content = self.add_name(|tree| tree.file_or_new(path))?;
        lock(&content).resize(0);
        Ok(self.handle(content))
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        let content = self.state().tree.file(path)?;
        Ok(self.handle(content))
    }

    fn open_read_only(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        self.open(path)
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.change(|tree| tree.create_dir(path))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        self.state().tree.list(dir)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.add_name(|tree| tree.rename(from, to))
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.change(|tree| tree.file(path).and_then(|_| tree.remove(path)))
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        self.change(|tree| tree.list(path).and_then(|_| tree.remove(path)))
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        self.change(|tree| tree.sync_dir(dir))
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Any + Send + Sync>> {
        let mut state = self.state();
        if state.tree.list(path).is_err() {
            state.tree.file_or_new(path)?;
        }
        if !state.locks.insert(path.to_owned()) {
            return Err(ErrorKind::WouldBlock.into());
        }
        Ok(Box::new(Lock {
            disk: self.clone(),
            path: path.to_owned(),
            boot: state.boot,
        }))
    }
}

struct Lock {
    disk: MemDisk,
    path: PathBuf,
    boot: u64,
}

impl Drop for Lock {
    fn drop(&mut self) {
        let mut state = self.disk.state();
        if state.boot == self.boot {
            state.locks.remove(&self.path);
        }
    }
}
