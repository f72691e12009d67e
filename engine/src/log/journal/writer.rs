//! Writing the journal: a ring of files, each reused once no log needs its commits.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock, RwLockReadGuard};

use super::commit::{self, Commit, Entry, Sequence};
use super::contents::{Contents, file_path};
use crate::disk::{Disk, DiskFile, is_shortage};
use crate::{Fault, Offset};

/// A sync that only overwrites blocks is the cheapest, so files are small, and soon reused.
const FILE_BYTES: u64 = 4 << 20;
/// When all are needed, logs sync their own files.
const MAX_FILES: usize = 64;
/// Fewer logs than this are served as fast by syncs of their own, which run side by side.
const MIN_BUSY_LOGS: usize = 4;

#[derive(Debug)]
pub(crate) struct Journal {
    disk: Arc<dyn Disk>,
    /// What was there at the start, for the logs that have not been opened yet.
    recovered: RwLock<Contents>,
    /// Held across a commit.
    ring: Mutex<Ring>,
    /// Never held across disk work, since event loops take it.
    holds: Mutex<Holds>,
    /// The next commit, or 0 until this process has made one.
    next: AtomicU64,
    has_failed: AtomicBool,
    busy_logs: AtomicUsize,
}

/// New bytes of a log's active segment, to be made durable.
#[derive(Debug)]
pub(crate) struct JournalWrite {
    pub(crate) log: String,
    pub(crate) base: Offset,
    pub(crate) end: Offset,
    pub(crate) file: Arc<dyn DiskFile>,
    pub(crate) range: Range<u64>,
}

/// The first commit that each log still needs.
#[derive(Debug, Default)]
struct Holds {
    by_log: BTreeMap<String, Sequence>,
    by_age: BTreeSet<(Sequence, String)>,
}

#[derive(Debug)]
struct Ring {
    dir: std::path::PathBuf,
    /// Each file's number and the sequence after its last commit, oldest first.
    closed: VecDeque<(u32, Sequence)>,
    active: Option<Active>,
    next: Sequence,
    /// As the last commit has it. Recovery would miss any commit from here on that was overwritten.
    needed_from: Sequence,
}

#[derive(Debug)]
struct Active {
    number: u32,
    file: Arc<dyn DiskFile>,
    salt: u64,
    size: u64,
}

impl Journal {
    /// It writes nothing until it is first used.
    pub(crate) fn open(disk: Arc<dyn Disk>, data_dir: &Path) -> Result<Self, Fault> {
        let mut contents = Contents::read(&*disk, data_dir)?;
        let folders = disk.list(data_dir).map_err(Fault::io(data_dir))?;
        (contents.entries).retain(|log, _| folders.binary_search(log).is_ok());
        let mut holds = Holds::default();
        for (log, entries) in &contents.entries {
            holds.add(log, entries[0].sequence);
        }
        Ok(Self {
            disk,
            ring: Mutex::new(Ring {
                dir: contents.dir.clone(),
                closed: contents.files.iter().copied().collect(),
                active: None,
                next: contents.next.max(Sequence(1)),
                needed_from: contents.needed_from,
            }),
            recovered: RwLock::new(contents),
            holds: Mutex::new(holds),
            next: AtomicU64::new(0),
            has_failed: AtomicBool::new(false),
            busy_logs: AtomicUsize::new(0),
        })
    }

    pub(crate) fn recovered(&self) -> RwLockReadGuard<'_, Contents> {
        self.recovered
            .read()
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// After a log has been opened, or made anew.
    pub(crate) fn forget_recovered(&self, log: &str) {
        self.release(log);
        let mut recovered = self
            .recovered
            .write()
            .unwrap_or_else(PoisonError::into_inner);
        recovered.entries.remove(log);
    }

    /// Counts a log that has begun or ceased to sync before its acks.
    pub(crate) fn count_busy(&self, is_busy: bool) {
        match is_busy {
            true => self.busy_logs.fetch_add(1, Ordering::Relaxed),
            false => self.busy_logs.fetch_sub(1, Ordering::Relaxed),
        };
    }

    #[inline]
    pub(crate) fn is_worthwhile(&self) -> bool {
        self.busy_logs.load(Ordering::Relaxed) >= MIN_BUSY_LOGS
            && !self.has_failed.load(Ordering::Relaxed)
    }

    /// At most the number of any commit that has not begun, and above that of every finished one.
    /// `None` until this process has made a commit, which shows recovery that there is a journal.
    pub(crate) fn next_sequence(&self) -> Option<Sequence> {
        Some(Sequence(self.next.load(Ordering::Acquire))).filter(|next| next.0 > 0)
    }

    /// Keeps every commit from `from` on, until the log [releases](Self::release) them.
    pub(crate) fn hold(&self, log: &str, from: Sequence) {
        lock(&self.holds).add(log, from);
    }

    pub(crate) fn release(&self, log: &str) {
        let mut holds = lock(&self.holds);
        if let Some((log, from)) = holds.by_log.remove_entry(log) {
            holds.by_age.remove(&(from, log));
        }
    }

    /// **Blocks.** Makes the writes durable with one sync. If it says no, their logs must sync
    /// their own files, which hold the same bytes. After a failed write or sync it always says no.
    pub(crate) fn commit(&self, writes: &[&JournalWrite]) -> bool {
        let mut ring = lock(&self.ring);
        if self.has_failed.load(Ordering::Relaxed) {
            return false;
        }
        let Ok((entries, data)) = read_entries(writes) else {
            return false;
        };
        let oldest_held = lock(&self.holds).by_age.first().map(|&(from, _)| from);
        let commit = Commit {
            needed_from: oldest_held
                .unwrap_or(ring.next)
                .clamp(ring.needed_from, ring.next),
            entries,
        };
        let synced = match ring.write(&*self.disk, &commit, &data) {
            Err(error) if is_shortage(&error) => return false,
            written => written.and_then(|file| file.sync()),
        };
        if let Err(error) = synced {
            let dir = ring.dir.display();
            tracing::error!("cannot write {dir}: {error}; each log now syncs its own files");
            self.has_failed.store(true, Ordering::Relaxed);
            return false;
        }
        (ring.next, ring.needed_from) = (ring.next.next(), commit.needed_from);
        self.next.store(ring.next.0, Ordering::Release);
        true
    }
}

impl Holds {
    fn add(&mut self, log: &str, from: Sequence) {
        if !self.by_log.contains_key(log) {
            self.by_log.insert(log.to_owned(), from);
            self.by_age.insert((from, log.to_owned()));
        }
    }
}

impl Ring {
    /// Returns the file to sync.
    fn write(
        &mut self,
        disk: &dyn Disk,
        commit: &Commit,
        data: &[u8],
    ) -> io::Result<Arc<dyn DiskFile>> {
        let has_space = (self.active.as_ref()).is_some_and(|active| active.size < FILE_BYTES);
        let is_free = |needed_from| {
            self.closed
                .front()
                .is_some_and(|&(_, end)| end <= needed_from)
        };
        let may_switch =
            is_free(self.needed_from) || self.closed.len() + 1 < MAX_FILES || self.active.is_none();
        match (has_space, may_switch) {
            (true, _) => {}
            (false, true) => self.switch_file(disk)?,
            // This commit frees a file for the next one.
            (false, false) if is_free(commit.needed_from) => {}
            (false, false) => return Err(io::ErrorKind::StorageFull.into()),
        }
        let active = self.active.as_mut().expect("a file was opened");
        let bytes = commit::encode(commit::prefix(active.salt, self.next), commit, data);
        if let Err(error) = active.file.write_at(active.size, &bytes) {
            // Recovery would take what is left of it for a torn commit.
            let _ = active.file.set_size(active.size);
            return Err(error);
        }
        active.size += bytes.len() as u64;
        Ok(active.file.clone())
    }

    fn switch_file(&mut self, disk: &dyn Disk) -> io::Result<()> {
        let (number, file) = match self.closed.front() {
            Some(&(number, end)) if end <= self.needed_from => {
                let file = disk.open(&file_path(&self.dir, number))?;
                // An earlier process may have died before it synced the name.
                if self.active.is_none() {
                    disk.create_dir(&self.dir)?;
                    disk.sync_dir(&self.dir)?;
                }
                self.closed.pop_front();
                (number, file)
            }
            _ => {
                let numbers = self.closed.iter().map(|&(number, _)| number);
                let last = numbers
                    .chain(self.active.as_ref().map(|it| it.number))
                    .max();
                let number = last.map_or(0, |last| last + 1);
                disk.create_dir(&self.dir)?;
                let file = disk.create(&file_path(&self.dir, number))?;
                disk.sync_dir(&self.dir)?;
                (number, file)
            }
        };
        let salt = fastrand::u64(1..);
        let rolled = self.active.replace(Active {
            number,
            file,
            salt,
            size: 0,
        });
        self.closed
            .extend(rolled.map(|rolled| (rolled.number, self.next)));
        Ok(())
    }
}

fn read_entries(writes: &[&JournalWrite]) -> io::Result<(Vec<Entry>, Vec<u8>)> {
    let (mut entries, mut data) = (Vec::new(), Vec::new());
    for write in writes {
        let (at, length) = (data.len(), (write.range.end - write.range.start) as u32);
        data.resize(at + length as usize, 0);
        write.file.read_at(write.range.start, &mut data[at..])?;
        entries.push(Entry {
            log: write.log.clone(),
            base: write.base,
            position: write.range.start,
            length,
            end: write.end,
        });
    }
    Ok((entries, data))
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
