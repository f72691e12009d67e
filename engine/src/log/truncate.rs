//! Cutting a log's tail off, and emptying it.
//!
//! The checkpoint stops vouching for the tail first, and the files are cut second. A crash between
//! the two leaves a longer prefix of the old log, never something that looks like damage. Nothing
//! is appended until the cut is durable, so old and new batches cannot mix.

use std::path::PathBuf;
use std::sync::Arc;

use super::parts::segments::Segment;
use super::parts::syncer::Syncer;
use super::state::Log;
use crate::checkpoint::{Checkpoint, Snapshot};
use crate::disk::DiskFile;
use crate::producers::Producers;
use crate::segment::{
    BadSectors, Folder, IndexEntry, Keep, Name, Scanner, Summary, end_of_appends, index,
    read_producers, write_companions,
};
use crate::{Fault, Flaw, Now, Offset};

/// Kept after the last non-zero byte of a damaged tail, whose true length is unknown.
const ZERO_MARGIN_BYTES: u64 = 4096;

/// The segment that will be the last, as it will be.
struct TruncatedSegment {
    place: usize,
    summary: Summary,
    marks: Vec<IndexEntry>,
    file: Arc<dyn DiskFile>,
}

impl Log {
    /// **Blocks.** Durably removes the batch that holds `offset` and all after it. At or below the
    /// start, the log is emptied and goes on from `offset`. What remains is synced.
    ///
    /// A damaged log must be cut at or below its damage, which repairs it. The bytes that go are
    /// then kept in files named `*.aside`, whose paths are returned. Damage that is met on the way
    /// is returned as a fault with nothing changed: cut again, at its offset.
    pub fn truncate(&mut self, offset: Offset, now: Now) -> Result<Vec<PathBuf>, Fault> {
        self.truncate_and_keep(offset, None, now)
    }

    /// **Blocks.** [`truncate`](Self::truncate), for records that may have been committed. The
    /// bytes that go are always kept, in files named `*.committed.aside`.
    pub fn truncate_keeping(&mut self, offset: Offset, now: Now) -> Result<Vec<PathBuf>, Fault> {
        self.truncate_and_keep(offset, Some(Keep::Forever), now)
    }

    fn truncate_and_keep(
        &mut self,
        offset: Offset,
        keep: Option<Keep>,
        now: Now,
    ) -> Result<Vec<PathBuf>, Fault> {
        self.recall_jobs(now)?;
        let keep = keep.or(self.damage().map(|_| Keep::Bounded));
        match self.damage() {
            Some(damage) if damage.offset < offset => return Err(damage.clone().into()),
            None if offset >= self.segments.end => return Ok(Vec::new()),
            _ => {}
        }
        self.guarded(|log| {
            log.name_here(now)?;
            let offset = offset.max(Offset(0));
            let last = if offset > log.segments.start {
                log.find_cut(offset)?
            } else {
                None
            };
            match last {
                Some(last) if last.summary.end > log.segments.start => log.cut(last, keep, now),
                _ => {
                    let base = log
                        .segments
                        .list
                        .front()
                        .map_or(offset, |first| first.summary.base);
                    let whole = if offset > log.segments.start {
                        base
                    } else {
                        offset
                    };
                    let start = last.map_or(whole, |last| last.summary.end);
                    log.empty(log.segments.snapshot_at(start), keep, now)
                }
            }
        })
        .map_err(|fault| match (fault, self.damage()) {
            (Fault::Damaged(_), Some(lowest)) => lowest.clone().into(),
            (fault, _) => fault,
        })
    }

    /// **Blocks.** Durably empties the log, which goes on from the snapshot's start with its epoch
    /// and producers. A damaged log's segments are kept aside, as by [`truncate`](Self::truncate).
    pub fn reset(&mut self, snapshot: Snapshot, now: Now) -> Result<Vec<PathBuf>, Fault> {
        self.recall_jobs(now)?;
        let keep = self.damage().map(|_| Keep::Bounded);
        self.guarded(|log| log.empty(snapshot, keep, now))
    }

    /// `None` if not one batch would remain.
    fn find_cut(&self, offset: Offset) -> Result<Option<TruncatedSegment>, Fault> {
        let place = self.segments.find(offset - 1);
        let segment = &self.segments.list[place];
        let (file, mut marks) = self.open_for_cut(segment)?;
        let from = index::floor(&marks, |mark| mark.offset <= offset);
        let from = from.unwrap_or(IndexEntry::first(segment.summary.base));
        let mut scanner = Scanner::new(&*file, from, segment.summary.size);
        let mut cut = from;
        while cut.offset < offset {
            let scanned = scanner
                .next(|_| Ok(()))
                .and_then(|next| next.ok_or(Flaw::EndsEarly));
            scanned.map_err(|flaw| {
                self.context
                    .folder
                    .damage(segment.name, cut.position, cut.offset, flaw)
            })?;
            if scanner.mark().offset > offset {
                break;
            }
            cut = scanner.mark();
        }
        if cut.position == 0 {
            return if place == 0 {
                Ok(None)
            } else {
                self.find_cut(cut.offset)
            };
        }
        marks.retain(|mark| mark.position < cut.position);
        Ok(Some(TruncatedSegment {
            place,
            summary: segment.summary.up_to(cut),
            marks,
            file,
        }))
    }

    fn open_for_cut(
        &self,
        segment: &Segment,
    ) -> Result<(Arc<dyn DiskFile>, Vec<IndexEntry>), Fault> {
        if let Some(open) = &segment.open {
            return Ok((open.file.file.clone(), open.file.index.marks().to_vec()));
        }
        let file = self.context.folder.open_segment(segment.summary.base)?;
        // Damage below the cut is met by the scan from the last mark.
        let (marks, _) = index::load(&self.context.folder, &segment.summary, &*file);
        Ok((file, marks))
    }

    fn cut(
        &mut self,
        last: TruncatedSegment,
        keep: Option<Keep>,
        now: Now,
    ) -> Result<Vec<PathBuf>, Fault> {
        let (folder, base, end) = (
            self.context.folder.clone(),
            last.summary.base,
            last.summary.end,
        );
        let producers = self.producers_at(&last)?;
        let size_before = self.segments.list[last.place].summary.size;

        self.writer.remove_spare(&folder)?;
        self.segments.list.truncate(last.place + 1);
        self.segments.sealed = self.segments.sealed.min(last.place + 1);
        self.sync_here(now)?;
        self.seal_here(last.place, now)?;
        let segment = &mut self.segments.list[last.place];
        let at_base = segment.producers_at_base().cloned();
        segment.summary = last.summary;
        self.segments.producers = producers;
        self.segments.epochs.truncate(end);
        self.restart_at(end);

        folder.remove(Name::Index(base))?;
        folder.sync()?;
        self.save_here(now)?;
        let mut aside = clear_files(&folder, Some(base), keep)?;
        if let Some(keep) = keep {
            aside.splice(..0, copy_tail_aside(&folder, &last, size_before, keep)?);
        }
        folder.trim(Name::Log(base), &*last.file, last.summary.size)?;
        write_companions(&folder, &last.summary, &last.marks, at_base.as_ref())?;
        self.finish_cut(aside, now)
    }

    pub(super) fn empty(
        &mut self,
        snapshot: Snapshot,
        keep: Option<Keep>,
        now: Now,
    ) -> Result<Vec<PathBuf>, Fault> {
        let folder = self.context.folder.clone();
        self.writer.remove_spare(&folder)?;
        let segments = &mut self.segments;
        segments.list.clear();
        (segments.start, segments.high_watermark) = (snapshot.start, snapshot.start);
        (segments.epochs, segments.producers) = (snapshot.epochs, snapshot.producers);
        self.restart_at(snapshot.start);
        self.checkpointer.forget_obsolete();
        self.retention.reset();

        let emptying = Checkpoint {
            emptying: true,
            keeps_emptied_files: keep,
            ..self.checkpointer.checkpoint(self.view())
        };
        emptying.write(&folder)?;
        let aside = clear_files(&folder, None, keep)?;
        self.save_here(now)?;
        self.finish_cut(aside, now)
    }

    /// Brings the rest of the state in line with segments that are all synced and sealed.
    fn restart_at(&mut self, end: Offset) {
        self.segments.end = end;
        self.segments.close_all();
        self.segments.compaction.truncate(end);
        self.segments.sync_requests.clear();
        self.syncer = Syncer::starting_at(end);
        self.writer.restart();
        // Its file is cleared away with the others.
        self.recycler = Default::default();
        self.checkpointer.leave_journal();
        (self.reader, self.context.releaser) = Default::default();
        (self.scheduler.last_sweep, self.patch) = (None, None);
        self.damage.clear();
        self.checkpointer.cut_at = None;
        self.checkpointer.mark_changed();
    }

    fn finish_cut(&mut self, aside: Vec<PathBuf>, now: Now) -> Result<Vec<PathBuf>, Fault> {
        if !aside.is_empty() {
            self.prune_aside(u64::MAX)?;
        }
        self.allocate_here(now)?;
        Ok(aside)
    }

    /// The producer state at the cut: from memory if that reaches back far enough, and
    /// otherwise replayed from the nearest segment whose snapshot is intact.
    fn producers_at(&self, last: &TruncatedSegment) -> Result<Producers, Fault> {
        let end = last.summary.end;
        if self.segments.producers.reaches_back_to(end) {
            return Ok(self.segments.producers.before(end));
        }
        let snapshot_of = |place: usize| {
            let segment = &self.segments.list[place];
            let held = segment.producers_at_base().cloned();
            Some((
                place,
                held.or_else(|| read_producers(&self.context.folder, &segment.summary))?,
            ))
        };
        let (first, mut producers) =
            (0..=last.place)
                .rev()
                .find_map(snapshot_of)
                .unwrap_or_else(|| {
                    (
                        0,
                        self.segments
                            .producers
                            .before(self.segments.list[0].summary.base),
                    )
                });

        for Segment { summary, name, .. } in self.segments.list.range(first..=last.place) {
            let file = self.context.folder.open_segment(summary.base)?;
            let mut scanner = Scanner::new(&*file, IndexEntry::first(summary.base), summary.size);
            while scanner.mark().offset < end.min(summary.end) {
                let at = scanner.mark();
                let next = scanner
                    .next(|_| Ok(()))
                    .and_then(|next| next.ok_or(Flaw::EndsEarly));
                let (_, batch) = next.map_err(|flaw| {
                    self.context
                        .folder
                        .damage(*name, at.position, at.offset, flaw)
                })?;
                producers.record(&batch, summary.written);
            }
        }
        producers.inherit_aborted(&self.segments.producers, end);
        Ok(producers)
    }
}

/// Durably clears away the files of all segments after the one at `last`, newest first.
fn clear_files(
    folder: &Folder,
    last: Option<Offset>,
    keep: Option<Keep>,
) -> Result<Vec<PathBuf>, Fault> {
    let (mut aside, mut changed) = (Vec::new(), false);
    for name in folder.list()?.into_iter().rev() {
        match (name, keep) {
            (Name::Checkpoint, _) => continue,
            (Name::Reserve, _) if last.is_some() => continue,
            (Name::Log(at) | Name::Index(at) | Name::Producers(at), _) if Some(at) <= last => {
                continue;
            }
            (Name::Start(at) | Name::StartSnapshot(at), _) if Some(at) <= last => continue,
            (Name::Log(_) | Name::Spare(_), Some(keep)) => {
                aside.push(folder.move_aside(name, keep)?)
            }
            _ => folder.remove(name)?,
        }
        changed = true;
    }
    if changed || last.is_none() {
        folder.sync()?;
    }
    aside.reverse();
    Ok(aside)
}

/// Keeps what follows the cut. `size_before` is where the segment's known batches ended.
fn copy_tail_aside(
    folder: &Folder,
    last: &TruncatedSegment,
    size_before: u64,
    keep: Keep,
) -> Result<Option<PathBuf>, Fault> {
    let (name, cut) = (Name::Log(last.summary.base), last.summary.size);
    let size = last.file.size().map_err(Fault::io(&folder.path(name)))?;
    // A batch may end in zeros, so only those beyond all known batches are left out.
    let listed = folder.listed_writes(name, &*last.file)?;
    let end = match end_of_appends(listed.as_ref(), &*last.file, cut..size) {
        end if end > size_before => end + ZERO_MARGIN_BYTES,
        _ => size_before,
    };
    let tail = cut..size.min(end);
    (!tail.is_empty())
        .then(|| folder.copy_aside(name, &*last.file, tail, BadSectors::Skip, keep))
        .transpose()
}
