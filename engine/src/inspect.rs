//! Looking at a log's files from outside, and the one repair that an operator may ask for.

use std::ops::{ControlFlow, Range};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::batch::Batch;
use crate::checkpoint::{Checkpoint, reserve};
use crate::disk::{Disk, DiskFile, parent};
use crate::epochs::check_order;
use crate::log::journal::Contents;
use crate::segment::{
    Folder, IndexEntry, ListedWrites, Name, ProducerFile, Scanner, end_of_appends, index,
    read_producers,
};
use crate::small_file::SmallFileError;
use crate::{
    Damage, DataDir, DataDirError, Fault, Flaw, LeaderEpoch, Log, LogConfig, Now, Offset, OpenError,
};

/// What a walk over a log comes across, in order.
#[derive(Debug)]
#[non_exhaustive]
pub enum Seen<'a> {
    Checkpoint {
        start: Offset,
        recovery_point: Offset,
        synced: Offset,
        high_watermark: Offset,
    },
    /// The batches that follow are in this file.
    Segment(&'a Path),
    Batch {
        position: u64,
        batch: Batch<'a>,
    },
    Damage(Damage),
    /// Bytes above the synced mark that are no batch. The next open sets them aside.
    TornTail(Damage),
    /// A damaged checkpoint, index or producer snapshot. The log rebuilds these from its segments.
    Rebuildable(PathBuf),
}

/// Why a path could not be inspected or repaired.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum InspectError {
    #[error(
        "{} is not a log; give a partition's folder, such as orders-0, or a .log file in it",
        .0.display()
    )]
    NotALog(PathBuf),
    #[error(transparent)]
    Disk(#[from] Fault),
    #[error(transparent)]
    Open(#[from] OpenError),
    #[error(transparent)]
    DataDir(#[from] DataDirError),
}

/// What [`cut_at_damage`] did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Cut {
    pub damage: Damage,
    /// The offsets whose records were given up. It is empty if the batch could be mended.
    pub removed: Range<Offset>,
    /// The files that now hold their bytes.
    pub set_aside: Vec<PathBuf>,
}

/// The journal of a data directory. After a crash it holds records that [`walk`] does not see, until
/// the next open of their log writes them back.
#[derive(Debug)]
pub struct Journal(Contents);

/// What a log that relies on the journal has in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Journaled {
    /// The offset after its last record there.
    pub end: Option<Offset>,
    /// The journal is torn, damaged or missing, so the log may lack records that were acknowledged.
    pub is_incomplete: bool,
}

impl Journal {
    pub fn read(disk: &dyn Disk, data_dir: &Path) -> Result<Self, InspectError> {
        Ok(Self(Contents::read(disk, data_dir)?))
    }

    /// `None` unless the log in `dir` relies on the journal.
    pub fn describe(&self, disk: Arc<dyn Disk>, dir: &Path) -> Option<Journaled> {
        let folder = Folder::new(disk, dir);
        let from = Checkpoint::read(&folder).ok()??.journal_from?;
        let replay = self.0.describe(&folder.name(), from);
        Some(Journaled {
            end: replay.end,
            is_incomplete: replay.is_incomplete,
        })
    }
}

/// Whether the folder holds any of a log's files.
pub fn is_log(disk: &dyn Disk, dir: &Path) -> bool {
    let is_own = |name: &String| Name::parse(name).is_some();
    disk.list(dir).is_ok_and(|names| names.iter().any(is_own))
}

/// Reads and checks every batch of a log's folder, or of one segment file, and changes nothing.
///
/// It takes no lock, so on a log that is being written it may report a change as a flaw.
pub fn walk(
    disk: Arc<dyn Disk>,
    path: &Path,
    mut visit: impl FnMut(Seen<'_>) -> ControlFlow<()>,
) -> Result<(), InspectError> {
    if !is_log(&*disk, path) {
        return walk_file(&*disk, path, &mut visit);
    }
    let folder = Folder::new(disk, path);
    let checkpoint = match Checkpoint::read(&folder) {
        Ok(checkpoint) => checkpoint,
        Err(SmallFileError::Damaged { .. }) => None,
        Err(error) => return Err(OpenError::Checkpoint(error).into()),
    };
    let names = folder.list()?;
    let (recorded, _) = reserve::recorded_start(&folder, &names)?;
    let checkpoint = checkpoint.map(|mut checkpoint| {
        checkpoint.settle_replacement(&names);
        let start = recorded.map_or(Offset(0), |snapshot| snapshot.start);
        checkpoint.marks.start = checkpoint.marks.start.max(start);
        checkpoint
    });
    let segments = folder.segments_among(&names);
    let mut walker = Walker::new(checkpoint.as_ref(), &mut visit);
    match walker.folder(&folder, segments) {
        ControlFlow::Break(Some(fault)) => Err(fault.into()),
        _ => Ok(()),
    }
}

/// Checks a whole log and, if it is damaged, cuts out the first damaged range. That range becomes
/// a gap, so every other record keeps its offset, and its bytes stay in the folder in an `*.aside`
/// file. `None` if the log is not damaged; call it until then.
///
/// This gives records up, so it is for a log that has no intact replica. It fails while a broker
/// uses the data directory, and makes that broker's next start count as an unclean one.
pub fn cut_at_damage(
    disk: Arc<dyn Disk>,
    dir: &Path,
    now: Now,
) -> Result<Option<Cut>, InspectError> {
    if !is_log(&*disk, dir) {
        return Err(InspectError::NotALog(dir.into()));
    }
    let data_dir = match dir.file_name() {
        Some(_) => parent(dir).to_owned(),
        None => dir.join(".."),
    };
    let lock = DataDir::lock_for_repair(&*disk, &data_dir)?;
    let (mut log, _) = Log::open(disk.clone(), dir, LogConfig::default(), now)?;
    let damage = match log.verify(now) {
        Ok(()) => return Ok(log.close(now).map(|()| None)?),
        Err(Fault::Damaged(damage)) => damage,
        Err(fault) => return Err(fault.into()),
    };
    if lock.is_some() {
        DataDir::forget_clean_stop(&*disk, &data_dir)?;
    }
    let missing = log.begin_repair(now)?;
    let (damage, removed, set_aside) = match (missing, log.damage().cloned()) {
        (Some(missing), Some(damage)) => (damage, missing, log.fill_with_gap(now)?),
        _ => (damage.clone(), damage.offset..damage.offset, None),
    };
    let set_aside = set_aside.into_iter().collect();
    log.close(now)?;
    Ok(Some(Cut {
        damage,
        removed,
        set_aside,
    }))
}

type Visit<'a> = &'a mut dyn FnMut(Seen<'_>) -> ControlFlow<()>;
/// Breaks with `None` when the visitor has had enough.
type Flow<T = ()> = ControlFlow<Option<Fault>, T>;

fn walk_file(disk: &dyn Disk, path: &Path, visit: Visit<'_>) -> Result<(), InspectError> {
    let not_a_log = || InspectError::NotALog(path.into());
    if disk.list(path).is_ok() {
        return Err(not_a_log());
    }
    let file = disk.open_read_only(path).map_err(Fault::io(path))?;
    let named = path
        .file_name()
        .and_then(|name| Name::parse(name.to_str()?));
    let base = match (named, Scanner::first_batch(&*file)) {
        (Some(Name::Log(base)), _) => base,
        (_, Some(first)) => first.start,
        (Some(Name::Spare(_)), None) => Offset(0),
        _ => return Err(not_a_log()),
    };
    // Its folder's checkpoint is not consulted, so any flaw counts as damage.
    match Walker::new(None, visit).segment(disk, path, &*file, base) {
        ControlFlow::Break(Some(fault)) => Err(fault.into()),
        _ => Ok(()),
    }
}

struct Walker<'a> {
    checkpoint: Option<&'a Checkpoint>,
    visit: Visit<'a>,
    last_epoch: Option<LeaderEpoch>,
}

impl<'a> Walker<'a> {
    fn new(checkpoint: Option<&'a Checkpoint>, visit: Visit<'a>) -> Self {
        Self {
            checkpoint,
            visit,
            last_epoch: None,
        }
    }

    fn folder(&mut self, folder: &Folder, segments: Vec<(Offset, Name)>) -> Flow {
        let marks = self.checkpoint.map(|checkpoint| checkpoint.marks);
        self.show(
            marks.map_or(Seen::Rebuildable(folder.path(Name::Checkpoint)), |marks| {
                Seen::Checkpoint {
                    start: marks.start,
                    recovery_point: marks.recovery_point,
                    synced: marks.synced,
                    high_watermark: marks.high_watermark,
                }
            }),
        )?;
        let vouched = self
            .checkpoint
            .map_or(&[][..], |checkpoint| &checkpoint.segments);
        let start = marks.map(|marks| marks.start);
        // Where the next batch should be. Unknown after a flaw, which was shown already.
        let mut next = start.map(|start| folder.damage(Name::Log(start), 0, start, Flaw::Missing));
        for (base, name) in segments {
            // The cleaner has merged it into an earlier one, and not yet removed it.
            if vouched.iter().any(|it| it.base < base && base < it.end) {
                continue;
            }
            let gap = next
                .take()
                .filter(|next| next.offset < base && Some(base) > start);
            gap.map_or(Flow::Continue(()), |gap| self.show_flaw(gap))?;
            let path = folder.path(name);
            let file = attempt(folder.disk.open_read_only(&path), &path)?;
            let end = self.segment(&*folder.disk, &path, &*file, base)?;
            next = end.map(|end| folder.damage(name, end.position, end.offset, Flaw::EndsEarly));

            let summary = vouched.iter().find(|summary| summary.base == base);
            if let Some(summary) =
                summary.filter(|summary| end.is_some_and(|end| end.offset == summary.end))
            {
                if index::read(folder, summary).is_none() {
                    self.show(Seen::Rebuildable(folder.path(Name::Index(base))))?;
                }
                if summary.producers == ProducerFile::Saved
                    && read_producers(folder, summary).is_none()
                {
                    self.show(Seen::Rebuildable(folder.path(Name::Producers(base))))?;
                }
            }
        }
        let is_owed = |next: &Damage| marks.is_some_and(|m| next.offset.max(m.start) < m.synced);
        next.filter(is_owed).map_or(Flow::Continue(()), |missing| {
            self.show(Seen::Damage(missing))
        })
    }

    /// Returns the end of the batches, unless something other than zeros follows them.
    fn segment(
        &mut self,
        disk: &dyn Disk,
        path: &Path,
        file: &dyn DiskFile,
        base: Offset,
    ) -> Flow<Option<IndexEntry>> {
        self.show(Seen::Segment(path))?;
        let size = attempt(file.size(), path)?;
        let listed = attempt(ListedWrites::read(disk, parent(path), file), path)?;
        let limit = listed.as_ref().map_or(size, ListedWrites::end);
        let mut scanner = Scanner::new(file, IndexEntry::first(base), limit);
        let mut unconfirmed = listed.as_ref();
        loop {
            let at = scanner.mark();
            let history = self
                .checkpoint
                .filter(|checkpoint| at.offset < checkpoint.marks.synced);
            if let Some(listed) = unconfirmed.take_if(|_| history.is_none()) {
                let limit = attempt(listed.confirmed_end(file, at.position), path)?;
                scanner = Scanner::new(file, at, limit);
            }
            let next = scanner.next(|batch| match history {
                Some(checkpoint) => checkpoint.epochs.confirm(batch.leader_epoch(), at.offset),
                None => check_order(self.last_epoch, batch.leader_epoch()),
            });
            match next {
                Ok(Some((_, batch))) => {
                    self.last_epoch = Some(batch.leader_epoch());
                    self.show(Seen::Batch {
                        position: at.position,
                        batch,
                    })?;
                }
                stop if end_of_appends(listed.as_ref(), file, at.position..size) > at.position => {
                    let flaw = stop.err().unwrap_or(Flaw::Unlisted);
                    self.show_flaw(Damage {
                        file: path.into(),
                        position: at.position,
                        offset: at.offset,
                        flaw,
                    })?;
                    return Flow::Continue(None);
                }
                Ok(None) | Err(_) => return Flow::Continue(Some(at)),
            }
        }
    }

    fn show_flaw(&mut self, flaw: Damage) -> Flow {
        let is_torn = self
            .checkpoint
            .is_some_and(|checkpoint| flaw.offset >= checkpoint.marks.synced);
        self.show(if is_torn {
            Seen::TornTail(flaw)
        } else {
            Seen::Damage(flaw)
        })
    }

    fn show(&mut self, seen: Seen<'_>) -> Flow {
        (self.visit)(seen).map_break(|()| None)
    }
}

fn attempt<T>(result: std::io::Result<T>, path: &Path) -> Flow<T> {
    result.map_or_else(
        |error| Flow::Break(Some(Fault::io(path)(error))),
        Flow::Continue,
    )
}
