//! Opening a log: trust the checkpoint up to its recovery point, and scan the rest.
//!
//! | The sound batches end | Beyond them | Verdict |
//! |---|---|---|
//! | at or above the synced mark | nothing, or zeros | intact |
//! | at or above the synced mark | other bytes | torn: set aside, cut, suspect |
//! | below the synced mark | anything | damaged: no byte is changed |
//!
//! In a reused file, bytes that its write table does not list count as zeros.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::parts::journal_client::JournalClient;
use super::parts::segments::Segment;
use super::parts::syncer::Syncer;
use super::state::Log;
use crate::checkpoint::{Checkpoint, reserve};
use crate::disk::DiskFile;
use crate::epochs::{Epochs, check_order};
use crate::limits::SharedLimits;
use crate::log::journal::{self, Journal, Replay};
use crate::segment::{
    BadSectors, Folder, Index, Keep, ListedWrites, Name, Scanner, Summary, end_of_appends, index,
    write_companions,
};
use crate::small_file::SmallFileError;
use crate::{Damage, Fault, Flaw, LogConfig, Now, Offset, OpenError, Timestamp};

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
        folder: Arc<Folder>,
        config: LogConfig,
        limits: Arc<SharedLimits>,
        journal: Option<Arc<Journal>>,
        now: Now,
    ) -> Result<(Self, Recovery), OpenError> {
        let names = folder.list()?;
        let (mut checkpoint, checkpoint_rebuilt) = match Checkpoint::read(&folder) {
            Ok(Some(checkpoint)) => (checkpoint, false),
            Ok(None) if names.is_empty() => (Checkpoint::default(), false),
            Ok(None) | Err(SmallFileError::Damaged { .. }) => {
                (Checkpoint::guess(&folder, &names), true)
            }
            Err(error) => return Err(OpenError::Checkpoint(error)),
        };
        let replay = journal::recover(
            journal.as_deref(),
            &folder,
            checkpoint.journal_from,
            checkpoint.marks.recovery_point,
            checkpoint_rebuilt,
        )?;
        let was_replacing = checkpoint.settle_replacement(&names);

        let mut log = Self::from_checkpoint(folder, config, limits, &checkpoint);
        // A new log is saved before it holds anything, so a missing checkpoint is always a lost one.
        if checkpoint_rebuilt || was_replacing || names.is_empty() {
            log.checkpointer.mark_changed();
        }
        let mut recovery = Recovery {
            checkpoint_rebuilt,
            ..Recovery::default()
        };
        if checkpoint.emptying {
            let keep = checkpoint.keeps_emptied_files;
            recovery.set_aside = log.empty(log.snapshot(), keep, now)?;
        } else {
            log.recover(&checkpoint, &names, replay, &mut recovery, now)?;
        }
        if !names.is_empty() {
            log.prune_aside(u64::MAX)?;
        }
        (recovery.suspect, recovery.damage) = (log.is_suspect(), log.damage().cloned());
        log.journal = journal.map(|it| JournalClient::new(it, log.context.folder.name()));
        recovery.report(log.dir(), log.segments.end);
        Ok((log, recovery))
    }

    fn recover(
        &mut self,
        checkpoint: &Checkpoint,
        names: &[Name],
        replay: Replay,
        recovery: &mut Recovery,
        now: Now,
    ) -> Result<(), Fault> {
        self.obey_start_markers(names)?;
        let overhang = self.check_listed_segments(checkpoint)?;
        let mut unlisted = self.find_unlisted(names)?;
        recovery.clean = !overhang && unlisted.is_empty() && !self.checkpointer.has_changes();
        if !recovery.clean {
            // A process that died may have left names, the checkpoint's too, in the cache only.
            self.context.folder.sync()?;
        }

        let mut scan = Scan {
            history: &checkpoint.epochs,
            synced: checkpoint.marks.synced,
            stop: None,
            bytes: 0,
            now,
        };
        if let Some(last) = self.segments.list.pop_back_if(|_| overhang) {
            self.scan_file(last.name, Some(last.summary), &mut scan)?;
        }
        unlisted.reverse();
        while let Some(next) = unlisted.pop_if(|next| self.is_continued_by(next)) {
            // What follows the batches of a segment that has a successor is unused space.
            self.trim_stop(&mut scan)?;
            self.segments.end = next.base.unwrap_or(self.segments.end);
            self.scan_file(next.name, None, &mut scan)?;
            // A segment that the cleaner had merged into this one, and not yet removed.
            let end = self.segments.end;
            while let Some(merged) = unlisted.pop_if(|file| {
                recovery.checkpoint_rebuilt && matches!(file.name, Name::Log(base) if base < end)
            }) {
                self.checkpointer.remove_later([merged.name]);
            }
        }
        unlisted.reverse();
        recovery.scanned_bytes = scan.bytes;

        if self.segments.end < scan.synced && self.segments.start < scan.synced {
            self.note_early_end(&scan);
        } else {
            recovery.set_aside = self.cut_torn_tail(&mut scan, &unlisted)?;
        }
        self.settle(checkpoint, names)?;
        if replay.is_incomplete || replay.end > Some(self.segments.end) {
            let (dir, end) = (self.dir().display(), self.segments.end);
            tracing::warn!(
                "the journal is torn, damaged or missing, so {dir} may have lost records from offset {end} on"
            );
            self.checkpointer.cut_at = Some(end);
            self.checkpointer.mark_changed();
        }
        if !recovery.clean {
            self.context.folder.sync()?;
        }
        match self.save_here(now) {
            Err(fault) if fault.is_full() => {
                // These are below the start that the disk already knows, and may be what fills it.
                let is_segment = |name: &&Name| matches!(name, Name::Log(_) | Name::Spare(_));
                for &name in self.checkpointer.obsolete().iter().filter(is_segment) {
                    self.context.folder.remove(name)?;
                }
            }
            other => other?,
        }
        if self.segments.end == Offset(0) {
            self.allocate_here(now)?;
        }
        Ok(())
    }

    /// Retention may have moved the start without a checkpoint.
    fn obey_start_markers(&mut self, names: &[Name]) -> Result<(), Fault> {
        let is_marker = |name: &Name| matches!(name, Name::Start(_) | Name::StartSnapshot(_));
        (self.checkpointer).remove_later(names.iter().copied().filter(is_marker));
        let (recorded, has_reserve) = reserve::recorded_start(&self.context.folder, names)?;
        self.retention.has_reserve = has_reserve;
        let (Some(snapshot), segments) = (recorded, &mut self.segments) else {
            return Ok(());
        };
        segments.start = segments.start.max(snapshot.start);
        (segments.list).retain(|segment| segment.summary.end > snapshot.start);
        if segments.list.is_empty() && segments.end < snapshot.start {
            (segments.end, segments.producers) = (snapshot.start, snapshot.producers);
            if snapshot.epochs.last().is_some() {
                segments.epochs = snapshot.epochs;
            }
        }
        Ok(())
    }

    /// Looks for segments that are gone, short or known to be damaged. Says whether the last one's
    /// file goes on past what the checkpoint vouches for.
    fn check_listed_segments(&mut self, checkpoint: &Checkpoint) -> Result<bool, Fault> {
        let mut overhang = false;
        for place in 0..self.segments.list.len() {
            let summary = self.segments.list[place].summary;
            let checked = self
                .context
                .folder
                .open_segment(summary.base)
                .and_then(|file| {
                    let size = file.size().map_err(Fault::io(&self.context.folder.dir))?;
                    if size < summary.size || checkpoint.damaged.contains(&summary.base) {
                        index::verify(
                            &self.context.folder,
                            &summary,
                            &*file,
                            &self.segments.epochs,
                        )?;
                    }
                    Ok(size > summary.size)
                });
            overhang = match checked {
                Err(damage @ Fault::Damaged(_)) => {
                    let _ = self.record_fault(damage);
                    false
                }
                other => other?,
            };
        }
        if self.damage.segments(&self.segments) == checkpoint.damaged {
            self.checkpointer.mark_damage_saved(&self.damage);
        } else {
            self.checkpointer.mark_changed();
        }
        Ok(overhang)
    }

    /// The segment files beyond the recovery point, in order. Those that retention had already
    /// given up, or the cleaner merged into others, are to be removed.
    fn find_unlisted(&mut self, names: &[Name]) -> Result<Vec<Unlisted>, Fault> {
        let floor = self.segments.first_base();
        let mut found = Vec::new();
        for &name in names {
            let named = match name {
                Name::Log(base) if self.segments.place_of(base).is_some() => continue,
                Name::Log(base) if self.segments.holding(base).is_some() => {
                    self.checkpointer.remove_later([name]);
                    continue;
                }
                Name::Log(base) => Some(base),
                Name::Spare(number) => {
                    self.writer.number_spares_above(number);
                    None
                }
                _ => continue,
            };
            let first = Scanner::try_first_batch(&*self.context.folder.open(name)?);
            if let Err(flaw) = &first {
                self.require_readable(name, flaw)?;
            }
            let first = first.ok();
            let base = named.or(first.as_ref().map(|first| first.start));
            // A rebuilt replica's first batch may begin below its start.
            let straddles = first.is_some_and(|first| first.contains(&floor));
            if base.is_some_and(|base| base < floor) && !straddles {
                self.checkpointer.remove_later([name]);
            } else {
                found.push(Unlisted { name, base });
            }
        }
        found.sort_by_key(|file| file.base.unwrap_or(Offset::MAX));
        Ok(found)
    }

    fn is_continued_by(&self, file: &Unlisted) -> bool {
        file.base.is_some_and(|base| {
            base == self.segments.end || (self.segments.list.is_empty() && base < self.segments.end)
        })
    }

    /// Adds a file's sound batches to the log, after those that `vouched` covers.
    fn scan_file(
        &mut self,
        mut name: Name,
        vouched: Option<Summary>,
        scan: &mut Scan<'_>,
    ) -> Result<(), Fault> {
        let (file, path) = (
            self.context.folder.open(name)?,
            self.context.folder.path(name),
        );
        let size = file.size().map_err(Fault::io(&path))?;
        // What is found may be only in the cache. And after a failed sync the cache holds bytes that
        // the disk never got, so all above the synced mark is read from the disk itself.
        file.sync().map_err(Fault::sync(&path))?;
        let at_base = vouched.is_none().then(|| self.segments.producers.clone());
        let mut summary = vouched.unwrap_or(Summary::new(
            self.segments.end,
            &self.segments.producers,
            scan.now.wall,
        ));
        let (marks, old_damage) = vouched
            .map(|old| index::load(&self.context.folder, &old, &*file))
            .unwrap_or_default();
        let mut index = Index::with_marks(marks);

        let mut listed = self.context.folder.listed_writes(name, &*file)?;
        let limit = listed.as_ref().map_or(size, ListedWrites::end);
        let mut scanner = Scanner::new(&*file, summary.end_mark(), limit);
        let mut trusts_cache = true;
        let flaw = loop {
            // The first batch may begin below the start, where the mark vouches for nothing.
            if trusts_cache && summary.end.max(self.segments.start) >= scan.synced {
                let from = summary.size - summary.size % MAX_FOLIO_BYTES;
                file.evict(from..size.next_multiple_of(MAX_FOLIO_BYTES))
                    .map_err(Fault::io(&path))?;
                listed = self.context.folder.listed_writes(name, &*file)?;
                let confirmed = |it: &ListedWrites| it.confirmed_end(&*file, summary.size);
                let limit = listed.as_ref().map_or(Ok(size), confirmed);
                let limit = limit.map_err(Fault::io(&path))?;
                (scanner, trusts_cache) = (Scanner::new(&*file, summary.end_mark(), limit), false);
            }
            let next = scanner.next(|batch| {
                if trusts_cache {
                    scan.history
                        .confirm(batch.leader_epoch(), batch.base_offset())?;
                }
                check_order(self.segments.epochs.last(), batch.leader_epoch())
            });
            let (mark, batch) = match next {
                Ok(Some(next)) => next,
                Ok(None) => break Flaw::EndsEarly,
                Err(flaw) => break flaw,
            };
            if mark.position == 0 && batch.max_timestamp() > Timestamp::NONE {
                // A restart must not make the segment young again.
                summary.created = summary.created.min(batch.max_timestamp());
            }
            index.add(mark);
            summary.add(&batch);
            summary.written = scan.now.wall;
            scan.bytes += batch.size() as u64;
            self.segments
                .epochs
                .record(batch.leader_epoch(), batch.base_offset());
            self.segments.producers.record(&batch, scan.now.wall);
        };

        if summary.end.max(self.segments.start) >= scan.synced {
            self.require_readable(name, &flaw)?;
        }
        self.segments.end = summary.end;
        if summary.size > 0 {
            if name != Name::Log(summary.base) {
                self.context.folder.rename(name, Name::Log(summary.base))?;
                name = Name::Log(summary.base);
            }
            self.segments.list.push_back(Segment::sealed(summary));
            match old_damage {
                Some(damage) => drop(self.record_fault(damage.into())),
                None => write_companions(
                    &self.context.folder,
                    &summary,
                    index.marks(),
                    at_base.as_ref(),
                )?,
            }
        }
        scan.stop = Some(Stop {
            name,
            file,
            listed,
            unused: summary.size..size,
            flaw,
        });
        Ok(())
    }

    /// Bytes that cannot be read may be sound, so they are never judged to be a torn tail.
    fn require_readable(&self, name: Name, flaw: &Flaw) -> Result<(), Fault> {
        match flaw {
            Flaw::Unreadable(cause) => Err(Fault::io(&self.context.folder.path(name))(
                std::io::Error::other(cause.clone()),
            )),
            _ => Ok(()),
        }
    }

    fn note_early_end(&mut self, scan: &Scan<'_>) {
        let offset = self.segments.end.max(self.segments.start);
        let damage = match &scan.stop {
            Some(stop) => {
                self.context
                    .folder
                    .damage(stop.name, stop.unused.start, offset, stop.flaw.clone())
            }
            None => {
                self.context
                    .folder
                    .damage(Name::Log(self.segments.end), 0, offset, Flaw::Missing)
            }
        };
        // A checkpoint that was guessed has no history.
        let epochs = match scan.history.last() {
            Some(_) => scan.history,
            None => &self.segments.epochs,
        };
        self.damage.add_early_end(damage, scan.synced, epochs);
    }

    /// Returns the files that hold what was cut.
    fn cut_torn_tail(
        &mut self,
        scan: &mut Scan<'_>,
        rest: &[Unlisted],
    ) -> Result<Vec<PathBuf>, Fault> {
        let tail = scan.stop.as_ref().and_then(|stop| {
            let end = end_of_appends(stop.listed.as_ref(), &*stop.file, stop.unused.clone());
            let torn = stop.unused.start..end;
            (!torn.is_empty()).then_some((stop, torn))
        });
        let mut holding_data = Vec::new();
        for file in rest {
            let open = self.context.folder.open(file.name)?;
            let listed = self.context.folder.listed_writes(file.name, &*open)?;
            match end_of_appends(
                listed.as_ref(),
                &*open,
                0..open.size().map_err(Fault::io(&self.context.folder.dir))?,
            ) {
                0 => self.context.folder.remove(file.name)?,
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
            // The log must stay suspect once the tail is gone, so that is saved first.
            self.checkpointer.cut_at = Some(self.segments.end.max(self.segments.start));
            let mut suspect = Checkpoint::read(&self.context.folder)
                .ok()
                .flatten()
                .unwrap_or_else(|| {
                    self.segments.sealed = self.segments.list.len();
                    self.checkpointer.checkpoint(self.view())
                });
            // Other records will take the places that the journal has entries for.
            suspect.journal_from = None;
            suspect.cut_at = self.checkpointer.cut_at;
            suspect.write(&self.context.folder)?;
            self.checkpointer.mark_changed();
        }
        if let Some((stop, torn)) = tail {
            aside.push(self.context.folder.copy_aside(
                stop.name,
                &*stop.file,
                torn,
                BadSectors::Fail,
                Keep::Bounded,
            )?);
        }
        for name in holding_data {
            aside.push(self.context.folder.move_aside(name, Keep::Bounded)?);
        }
        self.trim_stop(scan)?;
        Ok(aside)
    }

    fn trim_stop(&self, scan: &mut Scan<'_>) -> Result<(), Fault> {
        match scan.stop.take() {
            Some(stop) if stop.unused.start == 0 => self.context.folder.remove(stop.name),
            Some(stop) if !stop.unused.is_empty() => {
                self.context
                    .folder
                    .trim(stop.name, &*stop.file, stop.unused.start)
            }
            _ => Ok(()),
        }
    }

    /// Derives the rest of the state from the segments that were found.
    fn settle(&mut self, checkpoint: &Checkpoint, names: &[Name]) -> Result<(), Fault> {
        let (segments, folder) = (&mut self.segments, &self.context.folder);
        if segments.end < segments.start {
            // Records were deleted up to a point that the scan never reached.
            for Segment { name, .. } in segments.list.drain(..) {
                match self.damage.is_empty() {
                    true => self.checkpointer.remove_later([name]),
                    false => drop(folder.move_aside(name, Keep::Bounded)?),
                }
            }
            segments.end = segments.start;
            segments.epochs = checkpoint.epochs.before(segments.start);
            segments.producers = Default::default();
        }
        for &name in names {
            match name {
                // One at the end is left: the next segment will have its name, and replace it.
                Name::Index(base) | Name::Producers(base)
                    if base < segments.end && segments.place_of(base).is_none() =>
                {
                    self.checkpointer.remove_later([name]);
                }
                // The checkpoint on disk may take its absence for a finished replacement.
                Name::Rewrite(_) if checkpoint.replacement.is_some() => {
                    self.checkpointer.remove_later([name]);
                }
                Name::Rewrite(_) | Name::Expired(_) => folder.remove(name)?,
                _ => {}
            }
        }
        segments.close_all();
        self.syncer = Syncer::starting_at(segments.end);
        Ok(())
    }
}

/// A segment file that the checkpoint does not list.
struct Unlisted {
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
    listed: Option<ListedWrites>,
    unused: std::ops::Range<u64>,
    flaw: Flaw,
}
