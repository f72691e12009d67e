//! Opening a log: trust the checkpoint up to its recovery point, and scan the rest.
//!
//! | The sound batches end | Beyond them | Verdict |
//! |---|---|---|
//! | at or above the synced mark | nothing, or zeros | intact |
//! | at or above the synced mark | other bytes | torn: set aside, cut, suspect |
//! | below the synced mark | anything | damaged: no byte is changed |

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Log, Segment};
use crate::checkpoint::{Checkpoint, Marks, Snapshot};
use crate::disk::{Disk, DiskFile};
use crate::epochs::{Epochs, check_order};
use crate::producers::Producers;
use crate::segment::{
    BadSectors, Folder, Index, Mark, Name, Scanner, Summary, end_of_data, index, write_companions,
};
use crate::small_file::SmallFileError;
use crate::{Damage, Fault, Flaw, LogConfig, Now, Offset, OpenError};

/// The page cache drops only whole folios, which can be this large.
const MAX_FOLIO_BYTES: u64 = 2 << 20;

/// What opening a log found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Recovery {
    /// The files ended exactly where the checkpoint said, as after a clean stop.
    pub clean: bool,
    /// The bytes of the sound batches beyond the recovery point.
    pub scanned_bytes: u64,
    /// See [`Log::is_suspect`].
    pub suspect: bool,
    /// The files that hold what this recovery cut off.
    pub set_aside: Vec<PathBuf>,
    /// See [`Log::damage`].
    pub damage: Option<Damage>,
    /// The checkpoint was damaged or gone, so the whole log was scanned.
    pub checkpoint_rebuilt: bool,
}

impl Recovery {
    fn report(&self, dir: &Path, end: Offset) {
        let dir = dir.display();
        if self.checkpoint_rebuilt {
            tracing::warn!(
                "the checkpoint of {dir} was missing or damaged; a scan found the end at offset {end}"
            );
        }
        for file in &self.set_aside {
            tracing::warn!(
                "cut a torn tail off {dir} at offset {end}; its bytes are kept in {}",
                file.display()
            );
        }
    }
}

impl Log {
    /// The caller holds the lock.
    pub(super) fn open_locked(
        disk: Arc<dyn Disk>,
        dir: &Path,
        config: LogConfig,
        now: Now,
    ) -> Result<(Self, Recovery), OpenError> {
        let folder = Arc::new(Folder {
            disk,
            dir: dir.into(),
        });
        let names = folder.list()?;
        let (checkpoint, checkpoint_rebuilt) = match Checkpoint::read(&folder) {
            Ok(Some(checkpoint)) => (checkpoint, false),
            Ok(None) if names.is_empty() => (Checkpoint::default(), false),
            Ok(None) | Err(SmallFileError::Damaged { .. }) => {
                (guess_checkpoint(&folder, &names), true)
            }
            Err(error) => return Err(OpenError::Checkpoint(error)),
        };

        let mut log = Self::from_checkpoint(folder, config, &checkpoint);
        // A new log is saved before it holds anything, so a missing checkpoint is always a lost one.
        log.upkeep.must_save = checkpoint_rebuilt || names.is_empty();
        let mut recovery = Recovery {
            checkpoint_rebuilt,
            ..Recovery::default()
        };
        if checkpoint.emptying {
            log.empty(log.snapshot(), now)?;
        } else {
            log.recover(&checkpoint, &names, &mut recovery, now)?;
        }
        (recovery.suspect, recovery.damage) = (log.is_suspect(), log.damage().cloned());
        recovery.report(dir, log.end);
        Ok((log, recovery))
    }

    fn from_checkpoint(folder: Arc<Folder>, config: LogConfig, checkpoint: &Checkpoint) -> Self {
        let marks = checkpoint.marks;
        let mut log = Self {
            folder,
            config,
            segments: checkpoint
                .segments
                .iter()
                .copied()
                .map(Segment::sealed)
                .collect(),
            sealed: 0,
            expired: Vec::new(),
            start: marks.start,
            end: marks.recovery_point,
            high_watermark: marks.high_watermark,
            size: 0,
            epochs: checkpoint.epochs.before(marks.recovery_point),
            producers: Producers::clone(&checkpoint.producers),
            cut_at: checkpoint.cut_at,
            damage: Vec::new(),
            failure: None,
            schedule: Default::default(),
            staging: Default::default(),
            sync: Default::default(),
            space: Default::default(),
            cold: Default::default(),
            cooling: Default::default(),
            upkeep: Default::default(),
            locks: Vec::new(),
        };
        log.upkeep.saved = marks;
        log
    }

    fn recover(
        &mut self,
        checkpoint: &Checkpoint,
        names: &[Name],
        recovery: &mut Recovery,
        now: Now,
    ) -> Result<(), Fault> {
        self.obey_start_markers(names);
        let overhang = self.check_vouched_segments(checkpoint)?;
        let mut unvouched = self.find_unvouched(names)?;
        recovery.clean = !overhang && unvouched.is_empty() && !self.upkeep.must_save;
        if !recovery.clean {
            // A process that died may have left names, the checkpoint's too, in the cache only.
            self.folder.sync()?;
        }

        let mut scan = Scan {
            history: &checkpoint.epochs,
            synced: checkpoint.marks.synced,
            stop: None,
            bytes: 0,
            now,
        };
        if let Some(last) = self.segments.pop_back_if(|_| overhang) {
            self.scan_file(last.name, Some(last.summary), &mut scan)?;
        }
        unvouched.reverse();
        while let Some(next) = unvouched.pop_if(|next| self.is_continued_by(next)) {
            // What follows the batches of a segment that has a successor is unused space.
            self.trim_stop(&mut scan)?;
            self.end = next.base.unwrap_or(self.end);
            self.scan_file(next.name, None, &mut scan)?;
        }
        unvouched.reverse();
        recovery.scanned_bytes = scan.bytes;

        if self.end < scan.synced && self.start < scan.synced {
            self.note_early_end(&scan);
        } else {
            recovery.set_aside = self.cut_torn_tail(&mut scan, &unvouched)?;
        }
        self.settle(checkpoint, names);
        if !recovery.clean {
            self.folder.sync()?;
        }
        match self.save_here(now) {
            Err(fault) if fault.is_full() => {
                // These are below the start that the disk already knows, and may be what fills it.
                let is_segment = |name: &&Name| matches!(name, Name::Log(_) | Name::Spare(_));
                for &name in self.upkeep.doomed.iter().filter(is_segment) {
                    self.folder.remove(name)?;
                }
            }
            other => other?,
        }
        if self.end == Offset(0) {
            self.make_room_here(now)?;
        }
        Ok(())
    }

    fn obey_start_markers(&mut self, names: &[Name]) {
        for &name in names {
            let Name::Start(floor) = name else { continue };
            self.upkeep.doomed.push(name);
            self.start = self.start.max(floor);
            self.segments.retain(|segment| segment.summary.end > floor);
            if self.segments.is_empty() && self.end < floor {
                self.end = floor;
                self.producers = Snapshot::blank(floor).producers;
            }
        }
    }

    /// Looks for segments that are gone, short or known to be damaged. Says whether the last one's
    /// file goes on past what the checkpoint vouches for.
    fn check_vouched_segments(&mut self, checkpoint: &Checkpoint) -> Result<bool, Fault> {
        let mut overhang = false;
        for place in 0..self.segments.len() {
            let summary = self.segments[place].summary;
            let checked = self.folder.open_segment(summary.base).and_then(|file| {
                let size = file.size().map_err(Fault::io(&self.folder.dir))?;
                if size < summary.size || checkpoint.damaged.contains(&summary.base) {
                    self.verify_whole(&summary, &*file)?;
                }
                Ok(size > summary.size)
            });
            overhang = match checked {
                Err(damage @ Fault::Damaged(_)) => {
                    let _ = self.suffer(damage);
                    false
                }
                other => other?,
            };
        }
        self.upkeep.must_save |= self.damage.len() != checkpoint.damaged.len();
        Ok(overhang)
    }

    fn verify_whole(&self, summary: &Summary, file: &dyn DiskFile) -> Result<(), Damage> {
        let mut scanner = Scanner::new(file, Mark::first(summary.base), summary.size);
        loop {
            let at = scanner.mark();
            match scanner.next(|batch| {
                self.epochs
                    .confirm(batch.leader_epoch(), batch.base_offset())
            }) {
                Ok(Some(_)) => {}
                Ok(None) => return Ok(()),
                Err(flaw) => {
                    return Err(self.folder.damage(
                        Name::Log(summary.base),
                        at.position,
                        at.offset,
                        flaw,
                    ));
                }
            }
        }
    }

    /// The segment files beyond the recovery point, in order. Those that retention had already
    /// given up are doomed.
    fn find_unvouched(&mut self, names: &[Name]) -> Result<Vec<Unvouched>, Fault> {
        let floor = self
            .segments
            .front()
            .map_or(self.end, |first| first.summary.base);
        let mut found = Vec::new();
        for &name in names {
            let named = match name {
                Name::Log(base) if self.place_of(base).is_some() => continue,
                Name::Log(base) => Some(base),
                Name::Spare(number) => {
                    self.space.rooms_made = self.space.rooms_made.max(number);
                    None
                }
                _ => continue,
            };
            let first = Scanner::try_first_batch(&*self.folder.open(name)?);
            if let Err(flaw) = &first {
                self.require_readable(name, flaw)?;
            }
            let first = first.ok();
            let base = named.or(first.as_ref().map(|first| first.start));
            // A rebuilt replica's first batch may begin below its start.
            let straddles = first.is_some_and(|first| first.contains(&floor));
            if base.is_some_and(|base| base < floor) && !straddles {
                self.upkeep.doomed.push(name);
            } else {
                found.push(Unvouched { name, base });
            }
        }
        found.sort_by_key(|file| file.base.unwrap_or(Offset::MAX));
        Ok(found)
    }

    fn is_continued_by(&self, file: &Unvouched) -> bool {
        file.base
            .is_some_and(|base| base == self.end || (self.segments.is_empty() && base < self.end))
    }

    /// Adds a file's sound batches to the log, after those that `vouched` covers.
    fn scan_file(
        &mut self,
        mut name: Name,
        vouched: Option<Summary>,
        scan: &mut Scan<'_>,
    ) -> Result<(), Fault> {
        let (file, path) = (self.folder.open(name)?, self.folder.path(name));
        let size = file.size().map_err(Fault::io(&path))?;
        // What is found may be only in the cache. And after a failed sync the cache holds bytes that
        // the disk never got, so all above the synced mark is read from the disk itself.
        file.sync().map_err(Fault::sync(&path))?;
        let at_base = vouched.is_none().then(|| self.producers.clone());
        let mut summary = vouched.unwrap_or(Summary::new(self.end, &self.producers, scan.now.wall));
        let (marks, old_damage) = vouched
            .map(|old| index::load(&self.folder, &old, &*file))
            .unwrap_or_default();
        let mut index = Index::with_marks(marks);

        let mut scanner = Scanner::new(&*file, summary.end_mark(), size);
        let mut trusts_cache = true;
        let flaw = loop {
            // The first batch may begin below the start, where the mark vouches for nothing.
            if trusts_cache && summary.end.max(self.start) >= scan.synced {
                let from = summary.size - summary.size % MAX_FOLIO_BYTES;
                file.evict(from..size.next_multiple_of(MAX_FOLIO_BYTES))
                    .map_err(Fault::io(&path))?;
                (scanner, trusts_cache) = (Scanner::new(&*file, summary.end_mark(), size), false);
            }
            let next = scanner.next(|batch| {
                if trusts_cache {
                    scan.history
                        .confirm(batch.leader_epoch(), batch.base_offset())?;
                }
                check_order(self.epochs.last(), batch.leader_epoch())
            });
            let (mark, batch) = match next {
                Ok(Some(next)) => next,
                Ok(None) => break Flaw::EndsEarly,
                Err(flaw) => break flaw,
            };
            index.add(mark);
            summary.add(&batch);
            summary.written = scan.now.wall;
            scan.bytes += batch.size() as u64;
            self.epochs
                .record(batch.leader_epoch(), batch.base_offset());
            self.producers.record(&batch, scan.now.wall);
        };

        if summary.end.max(self.start) >= scan.synced {
            self.require_readable(name, &flaw)?;
        }
        self.end = summary.end;
        if summary.size > 0 {
            if name != Name::Log(summary.base) {
                self.folder.rename(name, Name::Log(summary.base))?;
                name = Name::Log(summary.base);
            }
            self.segments.push_back(Segment::sealed(summary));
            match old_damage {
                Some(damage) => drop(self.suffer(damage.into())),
                None => write_companions(&self.folder, &summary, index.marks(), at_base.as_ref())?,
            }
        }
        scan.stop = Some(Stop {
            name,
            file,
            unused: summary.size..size,
            flaw,
        });
        Ok(())
    }

    /// Bytes that cannot be read may be sound, so they are never judged to be a torn tail.
    fn require_readable(&self, name: Name, flaw: &Flaw) -> Result<(), Fault> {
        match flaw {
            Flaw::Unreadable(cause) => Err(Fault::io(&self.folder.path(name))(
                std::io::Error::other(cause.clone()),
            )),
            _ => Ok(()),
        }
    }

    fn note_early_end(&mut self, scan: &Scan<'_>) {
        let offset = self.end.max(self.start);
        let damage = match &scan.stop {
            Some(stop) => {
                self.folder
                    .damage(stop.name, stop.unused.start, offset, stop.flaw.clone())
            }
            None => self
                .folder
                .damage(Name::Log(self.end), 0, offset, Flaw::Missing),
        };
        self.damage.push(damage);
        self.upkeep.owed = scan.synced;
    }

    /// Returns the files that hold what was cut.
    fn cut_torn_tail(
        &mut self,
        scan: &mut Scan<'_>,
        rest: &[Unvouched],
    ) -> Result<Vec<PathBuf>, Fault> {
        let tail = scan.stop.as_ref().and_then(|stop| {
            let torn = stop.unused.start..end_of_data(&*stop.file, stop.unused.clone());
            (!torn.is_empty()).then_some((stop, torn))
        });
        let mut holding_data = Vec::new();
        for file in rest {
            let open = self.folder.open(file.name)?;
            match end_of_data(&*open, 0..open.size().map_err(Fault::io(&self.folder.dir))?) {
                0 => self.folder.remove(file.name)?,
                _ => holding_data.push(file.name),
            }
        }
        // Beyond damage, what looks torn may only be out of the scan's reach.
        let is_torn = tail.is_some() || !holding_data.is_empty();
        if is_torn && !self.damage.is_empty() {
            return Ok(Vec::new());
        }

        let mut aside = Vec::new();
        if is_torn {
            // The doubt must outlive the evidence, so it is saved first.
            self.cut_at = Some(self.end.max(self.start));
            let mut doubt = Checkpoint::read(&self.folder)
                .ok()
                .flatten()
                .unwrap_or_else(|| {
                    self.sealed = self.segments.len();
                    self.checkpoint()
                });
            doubt.cut_at = self.cut_at;
            doubt.write(&self.folder)?;
            self.upkeep.must_save = true;
        }
        if let Some((stop, torn)) = tail {
            aside.push(
                self.folder
                    .copy_aside(stop.name, &*stop.file, torn, BadSectors::Fail)?,
            );
        }
        for name in holding_data {
            aside.push(self.folder.move_aside(name)?);
        }
        self.trim_stop(scan)?;
        Ok(aside)
    }

    fn trim_stop(&self, scan: &mut Scan<'_>) -> Result<(), Fault> {
        match scan.stop.take() {
            Some(stop) if stop.unused.start == 0 => self.folder.remove(stop.name),
            Some(stop) if !stop.unused.is_empty() => {
                self.folder.trim(stop.name, &*stop.file, stop.unused.start)
            }
            _ => Ok(()),
        }
    }

    /// Derives the rest of the state from the segments that were found.
    fn settle(&mut self, checkpoint: &Checkpoint, names: &[Name]) {
        if self.end < self.start {
            // Records were deleted up to a point that the disk never reached.
            let gone = self.segments.drain(..).map(|segment| segment.name);
            self.upkeep.doomed.extend(gone);
            (self.end, self.epochs) = (self.start, checkpoint.epochs.before(self.start));
            self.producers = Snapshot::blank(self.start).producers;
        }
        let floor = self
            .segments
            .front()
            .map_or(self.end, |first| first.summary.base);
        for &name in names {
            // An orphan at the end is left: the next segment will have its name, and replace it.
            if matches!(name, Name::Index(base) | Name::Producers(base) if base < floor) {
                self.upkeep.doomed.push(name);
            }
        }
        self.sealed = self.segments.len();
        self.size = self
            .segments
            .iter()
            .map(|segment| segment.summary.size)
            .sum();
        self.sync.synced = self.end;
        self.set_high_watermark(self.high_watermark);
    }
}

/// A segment file that the checkpoint does not list.
struct Unvouched {
    name: Name,
    /// Unknown for a spare without a sound first batch.
    base: Option<Offset>,
}

struct Scan<'a> {
    /// The checkpoint's epochs and synced mark.
    history: &'a Epochs,
    synced: Offset,
    stop: Option<Stop>,
    bytes: u64,
    now: Now,
}

/// Where the sound batches of the last scanned file end, and why.
struct Stop {
    name: Name,
    file: Arc<dyn DiskFile>,
    unused: std::ops::Range<u64>,
    flaw: Flaw,
}

/// Stands in for a lost checkpoint: the log starts with its first segment, and was synced at least
/// as far as any index says.
fn guess_checkpoint(folder: &Folder, names: &[Name]) -> Checkpoint {
    let first_batch = |name| Scanner::first_batch(&*folder.open(name).ok()?);
    let bases = names.iter().filter_map(|&name| match name {
        Name::Log(base) => Some(base),
        Name::Spare(_) => first_batch(name).map(|first| first.start),
        _ => None,
    });
    let vouched = names.iter().filter_map(|&name| match name {
        Name::Index(base) => index::vouched_end(folder, base),
        _ => None,
    });
    let first = bases.min();
    let start = first.unwrap_or_default();
    Checkpoint {
        marks: Marks {
            start,
            recovery_point: start,
            synced: vouched.max().unwrap_or(start),
            high_watermark: start,
        },
        producers: Arc::new(Snapshot::blank(start).producers),
        // With no segment either, even the offsets are lost.
        cut_at: first.is_none().then_some(start),
        ..Checkpoint::default()
    }
}
