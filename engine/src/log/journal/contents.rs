//! Reading the journal at a start, and writing its entries back into a log.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::commit::{self, Entry, Parsed, Sequence};
use crate::disk::Disk;
use crate::segment::{BadSectors, Folder, copy_bytes};
use crate::{Fault, Offset};

const FOLDER: &str = "journal";

/// What the journal of a data directory holds.
#[derive(Debug, Default)]
pub(crate) struct Contents {
    pub(super) dir: PathBuf,
    /// Each file's number and the sequence after its last commit, oldest first.
    pub(super) files: Vec<(u32, Sequence)>,
    /// After the last commit, or 0 if there is none.
    pub(super) next: Sequence,
    pub(super) needed_from: Sequence,
    /// By the name of their log.
    pub(super) entries: BTreeMap<String, Vec<Located>>,
    /// A commit is missing, damaged or torn. The entries end before it.
    is_damaged: bool,
}

#[derive(Debug)]
pub(super) struct Located {
    pub(super) sequence: Sequence,
    entry: Entry,
    file: u32,
    position: u64,
}

/// What the journal has for one log.
#[derive(Debug, Default)]
pub(crate) struct Replay {
    /// The offset after the last of its entries.
    pub(crate) end: Option<Offset>,
    /// The log may have acknowledged records that the journal no longer has.
    pub(crate) is_incomplete: bool,
}

/// The commits at the front of one file.
#[derive(Default)]
struct Scanned {
    number: u32,
    sequences: std::ops::Range<Sequence>,
    needed_from: Sequence,
    next_file: Option<u32>,
    is_empty: bool,
    entries: Vec<Located>,
    /// The bytes of a later commit follow them, so the next one was torn or is damaged.
    has_remains: bool,
}

impl Contents {
    pub(crate) fn read(disk: &dyn Disk, data_dir: &Path) -> Result<Self, Fault> {
        let dir = data_dir.join(FOLDER);
        let names = match disk.list(&dir) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            other => other.map_err(Fault::io(&dir))?,
        };
        let mut files = Vec::new();
        for number in names.iter().filter_map(|name| name.parse().ok()) {
            let path = file_path(&dir, number);
            let scanned = disk.read(&path).and_then(|bytes| scan(number, &bytes));
            files.push(scanned.map_err(Fault::io(&path))?);
        }
        files.sort_by_key(|file| (file.sequences.end, file.number));

        let last = files.iter().rfind(|file| !file.sequences.is_empty());
        let (next, needed_from) =
            last.map_or_else(Default::default, |it| (it.sequences.end, it.needed_from));
        let mut has_remains = last.is_some_and(|last| last.has_remains);
        let is_missing = |number| !files.iter().any(|it| it.number == number && !it.is_empty);
        let lacks_last_file = last.and_then(|last| last.next_file).is_some_and(is_missing);
        let (mut reached, mut entries) = (needed_from, BTreeMap::<_, Vec<_>>::new());
        let end_of = |file: &Scanned| match file.sequences.is_empty() {
            true => Sequence::default(),
            false => file.sequences.end,
        };
        let mut numbers: Vec<_> = files
            .iter()
            .map(|file| (file.number, end_of(file)))
            .collect();
        numbers.sort_by_key(|&(_, end)| end);
        for file in files {
            // The bad commit may be the first of its file.
            has_remains |= file.sequences.is_empty() && file.has_remains;
            if file.sequences.contains(&reached) {
                for located in file.entries.into_iter().filter(|it| it.sequence >= reached) {
                    entries
                        .entry(located.entry.log.clone())
                        .or_default()
                        .push(located);
                }
                reached = file.sequences.end;
            }
        }
        Ok(Self {
            dir,
            files: numbers,
            next,
            needed_from,
            entries,
            is_damaged: reached < next || has_remains || lacks_last_file,
        })
    }

    /// For a log whose checkpoint has it use the journal from the commit `from` on.
    pub(crate) fn describe(&self, log: &str, from: Sequence) -> Replay {
        Replay {
            end: self.entries_of(log, from).last().map(|last| last.entry.end),
            is_incomplete: self.next < from || self.is_damaged,
        }
    }

    /// Writes such a log's entries beyond its recovery point to its segments, and syncs them.
    pub(crate) fn replay(
        &self,
        folder: &Folder,
        from: Sequence,
        recovery_point: Offset,
    ) -> Result<Replay, Fault> {
        let (log, segments) = (folder.name(), folder.segments()?);
        let mut written = BTreeMap::new();
        for located in self
            .entries_of(&log, from)
            .filter(|it| it.entry.end > recovery_point)
        {
            let Located {
                entry,
                file,
                position,
                ..
            } = located;
            // Retention may have deleted it. If it is lost, recovery says so.
            let Some(&(_, name)) = segments.iter().find(|(base, _)| *base == entry.base) else {
                continue;
            };
            let (path, segment) = (file_path(&self.dir, *file), folder.open(name)?);
            let source = folder
                .disk
                .open_read_only(&path)
                .map_err(Fault::io(&path))?;
            let range = *position..position + u64::from(entry.length);
            let copied = copy_bytes(&*source, range, &*segment, entry.position, BadSectors::Fail);
            copied.map_err(Fault::io(&folder.path(name)))?;
            // The first handle is the one that hears of every failed write.
            written.entry(name).or_insert(segment);
        }
        for (name, segment) in written {
            segment.sync().map_err(Fault::sync(&folder.path(name)))?;
        }
        Ok(self.describe(&log, from))
    }

    fn entries_of(&self, log: &str, from: Sequence) -> impl Iterator<Item = &Located> {
        let all = self.entries.get(log).into_iter().flatten();
        all.filter(move |located| located.sequence >= from)
    }
}

pub(super) fn file_path(dir: &Path, number: u32) -> PathBuf {
    dir.join(number.to_string())
}

fn scan(number: u32, bytes: &[u8]) -> io::Result<Scanned> {
    let mut scanned = Scanned {
        number,
        is_empty: bytes.is_empty(),
        ..Scanned::default()
    };
    let Some((salt, first)) = commit::read_prefix(bytes).filter(|&(salt, _)| salt != 0) else {
        return Ok(scanned);
    };
    let (mut sequence, mut at) = (first, 0);
    while bytes[at..].starts_with(&commit::prefix(salt, sequence)) {
        let (commit, mut data, size) = match commit::parse(&bytes[at..]) {
            Parsed::Commit(commit, data, size) => (commit, data as u64, size),
            Parsed::Version(found) => {
                let message =
                    format!("it has format version {found}; run the release that wrote it");
                return Err(io::Error::new(ErrorKind::Unsupported, message));
            }
            Parsed::Invalid => break,
        };
        scanned.next_file = commit.next_file;
        for entry in commit.entries {
            let position = at as u64 + data;
            data += u64::from(entry.length);
            scanned.entries.push(Located {
                sequence,
                entry,
                file: number,
                position,
            });
        }
        (scanned.needed_from, sequence, at) = (commit.needed_from, sequence.next(), at + size);
    }
    let rest = &bytes[at..];
    scanned.has_remains = commit::read_prefix(rest).is_some_and(|(_, found)| found == sequence)
        || rest.array_windows().any(|it| *it == salt.to_be_bytes());
    scanned.sequences = first..sequence;
    Ok(scanned)
}
