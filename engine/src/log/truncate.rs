//! Cutting a log's tail off, and emptying it.
//!
//! The checkpoint stops vouching for the tail first, and the files are cut second. A crash between
//! the two leaves a longer prefix of the old log, never something that looks like damage. Nothing
//! is appended until the cut is durable, so old and new batches cannot mix.

use std::path::PathBuf;
use std::sync::Arc;

use super::{Log, Segment};
use crate::checkpoint::{Checkpoint, Snapshot};
use crate::disk::DiskFile;
use crate::producers::Producers;
use crate::segment::{
    BadSectors, Mark, Name, Scanner, Summary, end_of_data, index, read_producers, write_companions,
};
use crate::{Fault, Flaw, Now, Offset};

/// Kept after the last non-zero byte of a damaged tail, whose true length is unknown.
const ZERO_MARGIN_BYTES: u64 = 4096;

/// The segment that will be the last, as it will be.
struct Stump {
    place: usize,
    summary: Summary,
    marks: Vec<Mark>,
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
        self.recall_jobs(now)?;
        match self.damage() {
            Some(damage) if damage.offset < offset => return Err(damage.clone().into()),
            None if offset >= self.end => return Ok(Vec::new()),
            _ => {}
        }
        self.guarded(|log| {
            log.name_here(now)?;
            let offset = offset.max(Offset(0));
            let stump = if offset > log.start {
                log.find_stump(offset)?
            } else {
                None
            };
            match stump {
                Some(stump) if stump.summary.end > log.start => log.cut(stump, now),
                _ => {
                    let base = log
                        .segments
                        .front()
                        .map_or(offset, |first| first.summary.base);
                    let whole = if offset > log.start { base } else { offset };
                    let start = stump.map_or(whole, |stump| stump.summary.end);
                    log.empty(log.snapshot_at(start), now)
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
        self.guarded(|log| log.empty(snapshot, now))
    }

    /// `None` if not one batch would remain.
    fn find_stump(&self, offset: Offset) -> Result<Option<Stump>, Fault> {
        let place = self.find(offset - 1);
        let segment = &self.segments[place];
        let (file, mut marks) = self.open_for_cut(segment)?;
        let from = index::floor(&marks, |mark| mark.offset <= offset);
        let from = from.unwrap_or(Mark::first(segment.summary.base));
        let mut scanner = Scanner::new(&*file, from, segment.summary.size);
        let mut cut = from;
        while cut.offset < offset {
            let scanned = scanner
                .next(|_| Ok(()))
                .and_then(|next| next.ok_or(Flaw::EndsEarly));
            scanned.map_err(|flaw| {
                self.folder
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
                self.find_stump(cut.offset)
            };
        }
        marks.retain(|mark| mark.position < cut.position);
        Ok(Some(Stump {
            place,
            summary: segment.summary.up_to(cut),
            marks,
            file,
        }))
    }

    fn open_for_cut(&self, segment: &Segment) -> Result<(Arc<dyn DiskFile>, Vec<Mark>), Fault> {
        if let Some(live) = &segment.live {
            return Ok((live.room.file.clone(), live.room.index.marks().to_vec()));
        }
        let file = self.folder.open_segment(segment.summary.base)?;
        // Damage below the cut is met by the scan from the last mark.
        let (marks, _) = index::load(&self.folder, &segment.summary, &*file);
        Ok((file, marks))
    }

    fn cut(&mut self, stump: Stump, now: Now) -> Result<Vec<PathBuf>, Fault> {
        let (end, name) = (stump.summary.end, Name::Log(stump.summary.base));
        let producers = self.producers_at(&stump)?;
        let size_before = self.segments[stump.place].summary.size;
        let keeps_files = !self.damage.is_empty();

        self.remove_spare()?;
        self.segments.truncate(stump.place + 1);
        self.sealed = self.sealed.min(self.segments.len());
        self.sync_here(now)?;
        while self.sealed < stump.place {
            self.run_here(self.plan_seal(&self.segments[self.sealed]), now)?;
        }
        let live = self.segments[stump.place].live.take();
        let at_base = live
            .filter(|live| live.resumed.is_none())
            .map(|live| live.producers_before);
        self.segments[stump.place].summary = stump.summary;
        self.producers = producers;
        self.epochs.truncate(end);
        self.restart_at(end);

        self.folder.remove(Name::Index(stump.summary.base))?;
        self.folder.sync()?;
        self.save_here(now)?;
        let mut aside = self.clear_files(Some(stump.summary.base), keeps_files)?;
        if keeps_files {
            let size = stump
                .file
                .size()
                .map_err(Fault::io(&self.folder.path(name)))?;
            // A batch may end in zeros, so only those beyond all known batches are left out.
            let end = end_of_data(&*stump.file, stump.summary.size..size);
            let padded = if end > stump.summary.size {
                end + ZERO_MARGIN_BYTES
            } else {
                end
            };
            let tail = stump.summary.size..size.min(padded.max(size_before));
            if !tail.is_empty() {
                aside.insert(
                    0,
                    self.folder
                        .copy_aside(name, &*stump.file, tail, BadSectors::Skip)?,
                );
            }
        }
        self.folder.trim(name, &*stump.file, stump.summary.size)?;
        write_companions(
            &self.folder,
            &stump.summary,
            &stump.marks,
            at_base.as_deref(),
        )?;
        self.make_room_here(now)?;
        Ok(aside)
    }

    pub(super) fn empty(&mut self, snapshot: Snapshot, now: Now) -> Result<Vec<PathBuf>, Fault> {
        let keeps_files = !self.damage.is_empty();
        self.remove_spare()?;
        self.segments.clear();
        (self.start, self.high_watermark) = (snapshot.start, snapshot.start);
        (self.epochs, self.producers) = (snapshot.epochs, snapshot.producers);
        self.restart_at(snapshot.start);
        self.upkeep.doomed.clear();
        self.expired.clear();

        // Files that are to be kept must be out of the way before a crash could get them deleted.
        // Until the checkpoint is replaced, the log then still counts as damaged.
        let aside = if keeps_files {
            self.clear_files(None, true)?
        } else {
            Vec::new()
        };
        let emptying = Checkpoint {
            emptying: true,
            ..self.checkpoint()
        };
        emptying.write(&self.folder)?;
        self.clear_files(None, false)?;
        self.save_here(now)?;
        self.make_room_here(now)?;
        Ok(aside)
    }

    /// Brings the rest of the state in line with segments that are all synced and sealed.
    fn restart_at(&mut self, end: Offset) {
        for segment in &mut self.segments {
            segment.live = None;
        }
        self.sealed = self.segments.len();
        self.size = self
            .segments
            .iter()
            .map(|segment| segment.summary.size)
            .sum();
        self.end = end;
        self.high_watermark = self.high_watermark.min(end);
        (self.sync, self.cold, self.cooling) = Default::default();
        self.sync.synced = end;
        (self.space.torn, self.space.in_use) = (false, false);
        self.damage.clear();
        self.cut_at = None;
        (self.upkeep.owed, self.upkeep.must_save) = (Offset(0), true);
    }

    /// Durably clears away the files of all segments after the one at `last`, newest first.
    fn clear_files(&self, last: Option<Offset>, keep: bool) -> Result<Vec<PathBuf>, Fault> {
        let (mut aside, mut changed) = (Vec::new(), false);
        for name in self.folder.list()?.into_iter().rev() {
            match name {
                Name::Checkpoint => continue,
                Name::Log(base) | Name::Index(base) | Name::Producers(base) | Name::Start(base)
                    if Some(base) <= last =>
                {
                    continue;
                }
                Name::Log(_) | Name::Spare(_) if keep => aside.push(self.folder.move_aside(name)?),
                _ => self.folder.remove(name)?,
            }
            changed = true;
        }
        if changed || last.is_none() {
            self.folder.sync()?;
        }
        aside.reverse();
        Ok(aside)
    }

    /// The producer state at the stump's end: from memory if that reaches back far enough, and
    /// otherwise replayed from the nearest segment whose snapshot is intact.
    fn producers_at(&self, stump: &Stump) -> Result<Producers, Fault> {
        let end = stump.summary.end;
        if self.producers.reaches_back_to(end) {
            return Ok(self.producers.before(end));
        }
        let snapshot_of = |place: usize| {
            let segment = &self.segments[place];
            let held = segment
                .live
                .as_deref()
                .filter(|live| live.resumed.is_none());
            let held = held.map(|live| Producers::clone(&live.producers_before));
            Some((
                place,
                held.or_else(|| read_producers(&self.folder, &segment.summary))?,
            ))
        };
        let (first, mut producers) = (0..=stump.place)
            .rev()
            .find_map(snapshot_of)
            .unwrap_or_else(|| (0, self.producers.before(self.segments[0].summary.base)));

        for Segment { summary, name, .. } in self.segments.range(first..=stump.place) {
            let file = self.folder.open_segment(summary.base)?;
            let mut scanner = Scanner::new(&*file, Mark::first(summary.base), summary.size);
            while scanner.mark().offset < end.min(summary.end) {
                let at = scanner.mark();
                let next = scanner
                    .next(|_| Ok(()))
                    .and_then(|next| next.ok_or(Flaw::EndsEarly));
                let (_, batch) =
                    next.map_err(|flaw| self.folder.damage(*name, at.position, at.offset, flaw))?;
                producers.record(&batch, summary.written);
            }
        }
        Ok(producers)
    }
}
