//! Writing the journal: a ring of files, each reused once no log needs its commits.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock, RwLockReadGuard};

use super::commit::{self, Commit, Entry, Sequence};
use super::contents::{Contents, file_path};
use crate::disk::{Disk, DiskFile, is_shortage, write_zeros};
use crate::{Fault, Offset};

/// A sync that only overwrites blocks is the cheapest, so files are small, and soon reused.
const FILE_BYTES: u64 = 4 << 20;
/// A new file is filled with zeros ahead of its commits, so that few of its syncs have to extend it.
const MAX_ZEROS_AHEAD_BYTES: u64 = 256 << 10;
const FIRST_ZEROS_BYTES: u64 = 512;
/// When all are needed, logs sync their own files.
const MAX_FILES: usize = 64;
/// Roughly what a commit or an entry takes beside its batches and its log's name.
const ENTRY_OVERHEAD_BYTES: usize = 32;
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
    bytes_written: AtomicU64,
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
    /// It becomes active after the commit that names it.
    successor: Option<Active>,
    next: Sequence,
    /// As the last commit has it. Recovery would miss any commit from here on that was overwritten.
    needed_from: Sequence,
}

#[derive(Debug)]
struct Active {
    number: u32,
    file: Arc<dyn DiskFile>,
    salt: u64,
    /// Of its commits, and of the file.
    size: u64,
    length: u64,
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
                successor: None,
                next: contents.next.max(Sequence(1)),
                needed_from: contents.needed_from,
            }),
            recovered: RwLock::new(contents),
            holds: Mutex::new(holds),
            next: AtomicU64::new(0),
            bytes_written: AtomicU64::new(0),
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

    /// About how much this process has committed.
    #[inline]
    pub(crate) fn bytes_written(&self) -> u64 {
        self.bytes_written.load(Ordering::Relaxed)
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
        let mut commit = Commit {
            needed_from: oldest_held
                .unwrap_or(ring.next)
                .clamp(ring.needed_from, ring.next),
            next_file: None,
            entries,
        };
        let synced = match ring.write(&*self.disk, &mut commit, &data) {
            Err(error) if is_shortage(&error) => return false,
            written => written.and_then(|file| file.sync()),
        };
        if let Err(error) = synced {
            let dir = ring.dir.display();
            tracing::error!("cannot write {dir}: {error}; each log now syncs its own files");
            self.has_failed.store(true, Ordering::Relaxed);
            return false;
        }
        ring.advance(&commit);
        let names: usize = commit.entries.iter().map(|entry| entry.log.len()).sum();
        let bytes = data.len() + names + ENTRY_OVERHEAD_BYTES * (1 + commit.entries.len());
        self.bytes_written
            .fetch_add(bytes as u64, Ordering::Relaxed);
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
        commit: &mut Commit,
        data: &[u8],
    ) -> io::Result<Arc<dyn DiskFile>> {
        let is_free =
            |needed_from| (self.closed.front()).is_some_and(|&(_, end)| end <= needed_from);
        let may_switch = is_free(self.needed_from) || self.closed.len() + 1 < MAX_FILES;
        match &self.active {
            None => self.active = Some(self.open_next(disk)?),
            Some(active) if active.size < FILE_BYTES || self.successor.is_some() => {}
            Some(_) if may_switch => self.successor = Some(self.open_next(disk)?),
            // This commit frees a file for the next one.
            Some(_) if is_free(commit.needed_from) => {}
            Some(_) => return Err(io::ErrorKind::StorageFull.into()),
        }
        commit.next_file = self.successor.as_ref().map(|next| next.number);
        let active = self.active.as_mut().expect("a file was opened");
        let bytes = commit::encode(commit::prefix(active.salt, self.next), commit, data);
        if let Err(error) = active.file.write_at(active.size, &bytes) {
            // Recovery would take what is left of it for a torn commit.
            let _ = active.file.set_size(active.size);
            active.length = active.size;
            return Err(error);
        }
        active.size += bytes.len() as u64;
        if active.size > active.length && active.size < FILE_BYTES {
            active.length = active.size + active.size.min(MAX_ZEROS_AHEAD_BYTES);
            // They only make later syncs faster, and this sync reports a failing disk.
            let _ = write_zeros(&*active.file, active.size..active.length);
        }
        Ok(active.file.clone())
    }

    /// After a commit was synced.
    fn advance(&mut self, commit: &Commit) {
        (self.next, self.needed_from) = (self.next.next(), commit.needed_from);
        if let Some(rolled) = (self.successor.take()).and_then(|next| self.active.replace(next)) {
            self.closed.push_back((rolled.number, self.next));
        }
    }

    /// The oldest file if no log needs it, or else a new one. It is durably there, and not empty.
    #[allow(
        clippy::disallowed_methods,
        reason = "no client may guess a salt, and nothing else depends on it"
    )]
    fn open_next(&mut self, disk: &dyn Disk) -> io::Result<Active> {
        let free = (self.closed.front()).filter(|&&(_, end)| end <= self.needed_from);
        let free = free.map(|&(number, _)| number);
        let numbers = self.closed.iter().map(|&(number, _)| number);
        let last = numbers
            .chain(self.active.as_ref().map(|it| it.number))
            .max();
        let number = free.unwrap_or(last.map_or(0, |last| last + 1));
        // An earlier process may have died before it synced the file or its name.
        let has_commits = free.is_some() && self.closed[0].1 > Sequence::default();
        let may_be_unsynced = !has_commits || self.active.is_none();
        if may_be_unsynced {
            disk.create_dir(&self.dir)?;
        }
        let path = file_path(&self.dir, number);
        let file = match free {
            Some(_) => disk.open(&path)?,
            None => disk.create(&path)?,
        };
        if may_be_unsynced {
            if file.size()? == 0 {
                write_zeros(&*file, 0..FIRST_ZEROS_BYTES)?;
            }
            file.sync()?;
            disk.sync_dir(&self.dir)?;
        }
        let length = file.size()?;
        if free.is_some() {
            self.closed.pop_front();
        }
        Ok(Active {
            number,
            file,
            salt: fastrand::u64(1..),
            size: 0,
            length,
        })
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
