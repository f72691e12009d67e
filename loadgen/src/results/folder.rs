//! A run's raw data on disk: one file of JSON lines, appended to as the run goes.
//!
//! The first line holds the format version, the circumstances and every planned cell. Each later
//! line holds one repeat, skip or failure, and is synced before the run goes on. A crash can
//! therefore cost only an unfinished last line, which reading ignores and resuming cuts off.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::about::About;
use super::cell::{Cell, Run};
use super::privacy::scrub;
use super::repeat::Repeat;
use super::setup::Setup;

/// Version 2 adds rounds, zones, client profiles and composed faults. Every field that it adds has
/// a default that holds for version 1, so one reader serves both.
const FORMAT_VERSION: u32 = 2;

const RAW_FILE: &str = "raw.jsonl";
/// The raw data of a published run, which is read but never added to.
const COMPRESSED_FILE: &str = "raw.jsonl.zst";
const COMPRESSION_LEVEL: i32 = 19;

/// The whole file is read into memory. This is room for about 50,000 repeats.
const MAX_RAW_BYTES: u64 = 256 << 20;

/// A slice takes about 2 kB, so this keeps those of a run of any size under a megabyte.
const SLICES_PER_RUN: usize = 400;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FolderError {
    #[error("{} already holds a run: choose another folder", .0.display())]
    Occupied(PathBuf),
    #[error("{} holds no run: there is no {RAW_FILE} in it", .0.display())]
    NoRun(PathBuf),
    #[error("{} holds a published run, which cannot be resumed: run its plan into another folder", .0.display())]
    Published(PathBuf),
    #[error("another process is writing the run in {}: wait for it to end", .0.display())]
    Busy(PathBuf),
    #[error("{} has format version {found}, and this acklog reads up to version {FORMAT_VERSION}: use a newer acklog", path.display())]
    Version { path: PathBuf, found: u32 },
    #[error("{} is larger than the limit of {} MiB", .0.display(), MAX_RAW_BYTES >> 20)]
    TooLarge(PathBuf),
    #[error("line {line} of {} is damaged: {cause}", path.display())]
    Damaged {
        path: PathBuf,
        line: usize,
        cause: String,
    },
    #[error("cannot use {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
}

#[derive(Serialize, Deserialize)]
struct Header {
    version: u32,
    about: About,
    cells: Vec<Setup>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    /// An index into the header's cells.
    cell: usize,
    #[serde(flatten)]
    change: Change,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Change {
    Repeat(Box<Repeat>),
    Skipped(String),
    Failed(String),
    /// How the cell's target was started, which is known only once it runs.
    Target(String),
}

/// A run that is being written. Only one process at a time can hold it.
#[derive(Debug)]
pub struct RunFolder {
    path: PathBuf,
    file: File,
    /// Up to the end of the last whole line.
    length: u64,
    run: Run,
}

impl RunFolder {
    /// Whether `dir` holds a run's raw data or published figures.
    pub fn holds_run(dir: &Path) -> bool {
        [RAW_FILE, COMPRESSED_FILE, "results.json"]
            .iter()
            .any(|name| dir.join(name).exists())
    }

    /// Starts a run of `cells` in `dir`, which is made if missing and must not hold a run.
    pub fn create(dir: &Path, about: About, cells: Vec<Setup>) -> Result<Self, FolderError> {
        if Self::holds_run(dir) {
            return Err(FolderError::Occupied(dir.into()));
        }
        Self::overwrite(dir, about, cells)
    }

    /// Like [`create`](Self::create), but discards the raw data of a run that is there.
    pub fn overwrite(dir: &Path, about: About, cells: Vec<Setup>) -> Result<Self, FolderError> {
        fs::create_dir_all(dir).map_err(io_error(dir))?;
        let path = dir.join(RAW_FILE);
        let file = File::options().append(true).create(true).open(&path);
        let file = lock(file.map_err(io_error(&path))?, dir)?;
        let header = Header {
            version: FORMAT_VERSION,
            about,
            cells,
        };
        let mut folder = Self {
            path,
            file,
            length: 0,
            run: Run::default(),
        };
        folder.append(&header)?;
        let compressed = dir.join(COMPRESSED_FILE);
        if compressed.exists() {
            fs::remove_file(&compressed).map_err(io_error(&compressed))?;
        }
        File::open(dir)
            .and_then(|dir| dir.sync_all())
            .map_err(io_error(dir))?;
        folder.run = header.into();
        Ok(folder)
    }

    /// Opens an interrupted run to go on with it. [`run`](Self::run) tells what is done.
    pub(crate) fn resume(dir: &Path) -> Result<Self, FolderError> {
        if is_published(dir) {
            return Err(FolderError::Published(dir.into()));
        }
        let (path, file) = open(dir, RAW_FILE, true)?;
        let file = lock(file, dir)?;
        let (run, length) = parse(&file, &path)?;
        Ok(Self {
            path,
            file,
            length,
            run,
        })
    }

    /// Reads a run, finished or not, and changes nothing.
    pub fn read(dir: &Path) -> Result<Run, FolderError> {
        if is_published(dir) {
            let (path, file) = open(dir, COMPRESSED_FILE, false)?;
            let text = zstd::Decoder::new(file).map_err(io_error(&path))?;
            return Ok(parse(text, &path)?.0);
        }
        let (path, file) = open(dir, RAW_FILE, false)?;
        Ok(parse(file, &path)?.0)
    }

    /// Writes `run` compressed into `dir`, which must exist and hold no run but a published one.
    ///
    /// Slices are left out where no figure depends on them, so the interval logs of such a cell
    /// have one interval for each repeat.
    pub fn publish(dir: &Path, run: &Run) -> Result<(), FolderError> {
        if dir.join(RAW_FILE).exists() {
            return Err(FolderError::Occupied(dir.into()));
        }
        let mut text = line(&Header {
            version: FORMAT_VERSION,
            about: run.about.clone(),
            cells: run.cells.iter().map(|cell| cell.setup.clone()).collect(),
        });
        for (index, cell) in run.cells.iter().enumerate() {
            let repeats = cell.repeats.iter().cloned().map(|mut repeat| {
                if cell.repeats.len() > 1 || !cell.setup.fault.is_steady() {
                    repeat.load.slices.clear();
                }
                Change::Repeat(Box::new(repeat))
            });
            let failures = cell.failures.iter().cloned().map(Change::Failed);
            let skip = cell.skipped.clone().map(Change::Skipped);
            for change in repeats.chain(failures).chain(skip) {
                text += &line(&Entry {
                    cell: index,
                    change,
                });
            }
        }
        let path = dir.join(COMPRESSED_FILE);
        let compress = || {
            let mut encoder = zstd::Encoder::new(Vec::new(), COMPRESSION_LEVEL)?;
            encoder.include_checksum(true)?;
            encoder.set_pledged_src_size(Some(text.len() as u64))?;
            encoder.write_all(text.as_bytes())?;
            fs::write(&path, encoder.finish()?)
        };
        compress().map_err(io_error(&path))
    }

    pub fn run(&self) -> &Run {
        &self.run
    }

    /// Stores a repeat of the cell with this index, durably. A cell skipped before is no longer so.
    pub fn add(&mut self, cell: usize, mut repeat: Repeat) -> Result<(), FolderError> {
        let planned = self.run.cells.len() * self.run.about.repeats.max(1) as usize;
        repeat.load.limit_slices(SLICES_PER_RUN / planned.max(1));
        repeat.notes.iter_mut().for_each(|note| *note = scrub(note));
        self.record(cell, Change::Repeat(Box::new(repeat)))
    }

    /// Stores why a cell cannot run here.
    pub fn skip(&mut self, cell: usize, reason: &str) -> Result<(), FolderError> {
        self.record(cell, Change::Skipped(scrub(reason)))
    }

    /// Stores why an attempt at a cell gave no measurement.
    pub fn fail(&mut self, cell: usize, reason: &str) -> Result<(), FolderError> {
        self.record(cell, Change::Failed(scrub(reason)))
    }

    /// Sets the entry of [`About::targets`] for this cell's target.
    pub(crate) fn describe_target(&mut self, cell: usize, text: &str) -> Result<(), FolderError> {
        let text = scrub(text);
        let target = &self.run.cells[cell].setup.target;
        if self
            .run
            .about
            .targets
            .get(target)
            .is_some_and(|known| *known == text)
        {
            return Ok(());
        }
        self.record(cell, Change::Target(text))
    }

    fn record(&mut self, cell: usize, change: Change) -> Result<(), FolderError> {
        assert!(
            cell < self.run.cells.len(),
            "cell {cell} is not in the plan"
        );
        let entry = Entry { cell, change };
        self.append(&entry)?;
        apply(&mut self.run, entry);
        Ok(())
    }

    fn append(&mut self, value: &impl Serialize) -> Result<(), FolderError> {
        let line = line(value);
        // Cuts off what a crash or a failed write left of a line.
        self.file
            .set_len(self.length)
            .and_then(|()| self.file.write_all(line.as_bytes()))
            .and_then(|()| self.file.sync_data())
            .map_err(io_error(&self.path))?;
        self.length += line.len() as u64;
        Ok(())
    }
}

fn line(value: &impl Serialize) -> String {
    let mut json = serde_json::to_value(value).expect("results have only string keys");
    compact(&mut json);
    format!("{json}\n")
}

/// Drops null fields, which read back as their defaults. JSON writes a NaN as null too, and
/// one of those must not make the whole run unreadable.
fn compact(value: &mut serde_json::Value) {
    match value {
        serde_json::Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(compact);
        }
        serde_json::Value::Array(items) => items.iter_mut().for_each(compact),
        _ => {}
    }
}

impl From<Header> for Run {
    fn from(header: Header) -> Self {
        Self {
            about: header.about,
            cells: header.cells.into_iter().map(Cell::new).collect(),
        }
    }
}

fn apply(run: &mut Run, entry: Entry) {
    let cell = &mut run.cells[entry.cell];
    match entry.change {
        Change::Repeat(repeat) => {
            cell.skipped = None;
            cell.repeats.push(*repeat);
        }
        Change::Skipped(reason) => cell.skipped = Some(reason),
        Change::Failed(reason) => cell.failures.push(reason),
        Change::Target(text) => drop(run.about.targets.insert(cell.setup.target.clone(), text)),
    }
}

fn is_published(dir: &Path) -> bool {
    !dir.join(RAW_FILE).exists() && dir.join(COMPRESSED_FILE).exists()
}

fn open(dir: &Path, name: &str, append: bool) -> Result<(PathBuf, File), FolderError> {
    let path = dir.join(name);
    match File::options().read(true).append(append).open(&path) {
        Ok(file) => Ok((path, file)),
        Err(cause) => Err(match cause.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => {
                FolderError::NoRun(dir.into())
            }
            _ => FolderError::Io { path, cause },
        }),
    }
}

fn lock(file: File, dir: &Path) -> Result<File, FolderError> {
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(FolderError::Busy(dir.into())),
        Err(TryLockError::Error(cause)) => Err(io_error(dir)(cause)),
    }
}

/// Returns the run, and the length of the whole lines that it came from.
fn parse(file: impl Read, path: &Path) -> Result<(Run, u64), FolderError> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }

    let mut bytes = Vec::new();
    file.take(MAX_RAW_BYTES + 1)
        .read_to_end(&mut bytes)
        .map_err(io_error(path))?;
    if bytes.len() as u64 > MAX_RAW_BYTES {
        return Err(FolderError::TooLarge(path.into()));
    }
    let damaged = |line, cause: &dyn ToString| FolderError::Damaged {
        path: path.into(),
        line,
        cause: cause.to_string(),
    };
    let mut lines = bytes
        .split_inclusive(|&byte| byte == b'\n')
        .filter(|l| l.ends_with(b"\n"));

    let first = lines
        .next()
        .ok_or_else(|| damaged(1, &"it is unfinished"))?;
    let Versioned { version } = serde_json::from_slice(first).map_err(|e| damaged(1, &e))?;
    if !(1..=FORMAT_VERSION).contains(&version) {
        return Err(FolderError::Version {
            path: path.into(),
            found: version,
        });
    }
    let mut run: Run = serde_json::from_slice::<Header>(first)
        .map_err(|e| damaged(1, &e))?
        .into();
    let mut length = first.len() as u64;

    for (number, line) in (2..).zip(lines) {
        let entry: Entry = serde_json::from_slice(line).map_err(|e| damaged(number, &e))?;
        if entry.cell >= run.cells.len() {
            return Err(damaged(
                number,
                &format!("cell {} is not in the plan", entry.cell),
            ));
        }
        apply(&mut run, entry);
        length += line.len() as u64;
    }
    Ok((run, length))
}

fn io_error(path: &Path) -> impl Fn(io::Error) -> FolderError {
    move |cause| FolderError::Io {
        path: path.into(),
        cause,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::Slice;

    fn repeat(acked: u64) -> Repeat {
        let mut repeat = Repeat::default();
        repeat.load.acked = acked;
        repeat.load.ack.record_ns(250_000, acked);
        repeat
    }

    fn two_cells(dir: &Path) -> RunFolder {
        RunFolder::create(dir, About::default(), vec![Setup::default(); 2]).unwrap()
    }

    #[test]
    fn a_run_cut_off_within_a_line_resumes_after_the_last_whole_one() {
        let dir = tempfile::tempdir().unwrap();
        let mut folder = two_cells(dir.path());
        folder.add(1, repeat(7)).unwrap();
        folder.skip(0, "needs root").unwrap();
        let (before, whole) = (folder.run().clone(), folder.length);
        folder.add(1, repeat(8)).unwrap();
        folder.file.set_len(whole + 40).unwrap();
        drop(folder);
        assert_eq!(RunFolder::read(dir.path()).unwrap(), before);

        let mut folder = RunFolder::resume(dir.path()).unwrap();
        folder.add(0, repeat(9)).unwrap();
        let run = RunFolder::read(dir.path()).unwrap();
        assert_eq!(&run, folder.run());
        assert_eq!(
            (&run.cells[0].skipped, &run.cells[0].repeats),
            (&None, &vec![repeat(9)])
        );
        assert_eq!(run.cells[1].repeats, [repeat(7)]);
    }

    #[test]
    fn fractions_are_read_back_to_the_last_digit() {
        let dir = tempfile::tempdir().unwrap();
        let mut folder = two_cells(dir.path());
        for ticks in 1..100 {
            let mut repeat = repeat(1);
            repeat.load.generator.steal = f64::from(ticks) / 6609.0;
            folder.add(0, repeat).unwrap();
        }
        let steal = |run: &Run| -> Vec<f64> {
            let repeats = run.cells[0].repeats.iter();
            repeats.map(|repeat| repeat.load.generator.steal).collect()
        };
        let stored = RunFolder::read(dir.path()).unwrap();
        assert_eq!(steal(&stored), steal(folder.run()));
    }

    #[test]
    fn a_run_is_neither_overwritten_unasked_nor_written_twice_at_once() {
        let dir = tempfile::tempdir().unwrap();
        let _writer = two_cells(dir.path());
        let again = RunFolder::create(dir.path(), About::default(), vec![]);
        assert!(matches!(again, Err(FolderError::Occupied(_))));
        let forced = RunFolder::overwrite(dir.path(), About::default(), vec![]);
        assert!(matches!(forced, Err(FolderError::Busy(_))));
        assert_eq!(RunFolder::read(dir.path()).unwrap().cells.len(), 2);
    }

    #[test]
    fn a_figure_that_is_not_a_number_does_not_spoil_the_run() {
        let dir = tempfile::tempdir().unwrap();
        let mut odd = repeat(3);
        odd.load.generator.steal = f64::NAN;
        two_cells(dir.path()).add(0, odd).unwrap();
        assert_eq!(
            RunFolder::read(dir.path()).unwrap().cells[0].repeats,
            [repeat(3)]
        );
    }

    #[test]
    fn a_large_plan_keeps_fewer_slices_and_every_sample() {
        let dir = tempfile::tempdir().unwrap();
        let mut sliced = repeat(0);
        for start_ms in (0..10_000).step_by(1000) {
            let ack = repeat(5).load.ack;
            sliced.load.slices.push(Slice {
                start_ms,
                length_ms: 1000,
                ack,
                ..Slice::default()
            });
        }
        let cells = vec![Setup::default(); SLICES_PER_RUN / 3];
        let mut folder = RunFolder::create(dir.path(), About::default(), cells).unwrap();
        folder.add(0, sliced).unwrap();
        let slices = &folder.run().cells[0].repeats[0].load.slices;
        let kept: Vec<_> = slices
            .iter()
            .map(|s| (s.start_ms, s.length_ms, s.ack.count()))
            .collect();
        assert_eq!(kept, [(0, 4000, 20), (4000, 4000, 20), (8000, 2000, 10)]);
    }

    #[test]
    fn damage_and_newer_formats_are_named() {
        let dir = tempfile::tempdir().unwrap();
        let error = |text: &str| {
            fs::write(dir.path().join(RAW_FILE), text).unwrap();
            RunFolder::read(dir.path()).unwrap_err().to_string()
        };
        let header = "{\"version\":1,\"about\":{},\"cells\":[{}]}\n";
        assert!(error("{\"version\":3}\n").contains("has format version 3"));
        assert!(error(&format!("{header}nonsense\n")).starts_with("line 2 of"));
        assert!(error(&format!("{header}{{\"cell\":1,\"failed\":\"\"}}\n")).contains("cell 1"));
    }
}
