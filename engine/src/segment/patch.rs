//! Finding how far a segment's damage reaches, and writing the segment anew without it.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use super::folder::{BadSectors, Folder, Keep, Name, copy_bytes, read_around_bad_sectors};
use super::index;
use super::scan::{MAX_BATCH_BYTES, Scanner, check_batch, end_of_data};
use super::summary::{IndexEntry, Summary};
use super::write_table::ListedWrites;
use crate::batch::{self, Batch, EXTENT_BYTES};
use crate::disk::DiskFile;
use crate::epochs::Epochs;
use crate::{Fault, Offset, Timestamp};

const SEARCH_BYTES: u64 = 1 << 20;

/// The segment that holds the damage.
#[derive(Debug)]
pub(crate) enum PatchTarget {
    /// One that the checkpoint lists, as far as the damage and beyond.
    Listed(Summary),
    /// The one at which recovery stopped. It should hold at least these offsets.
    Tail(Range<Offset>),
}

/// A segment's first damaged range, and the copy of the segment in which it is replaced.
#[derive(Debug)]
pub(crate) struct Patch {
    base: Offset,
    summary: Option<Summary>,
    /// `None` if the file is missing.
    source: Option<Arc<dyn DiskFile>>,
    /// If the source is a reused file, whose old bytes must stay out of the copy.
    listed: Option<ListedWrites>,
    offsets: Range<Offset>,
    /// In the source. It may reach past the end of a file that is too short.
    bad: Range<u64>,
    copy: Option<Arc<dyn DiskFile>>,
    /// Where the next batch goes in the copy.
    next: IndexEntry,
    has_gaps: bool,
}

impl Patch {
    /// `None` if the segment is sound.
    pub(crate) fn locate(
        folder: &Folder,
        target: PatchTarget,
        epochs: &Epochs,
    ) -> Result<Option<Self>, Fault> {
        let (offsets, summary) = match target {
            PatchTarget::Listed(summary) => (summary.offsets(), Some(summary)),
            PatchTarget::Tail(offsets) => (offsets, None),
        };
        let source = match folder.open_segment(offsets.start) {
            Err(Fault::Damaged(_)) => None,
            other => Some(other?),
        };
        let file_size = source.as_ref().map_or(Ok(0), |file| file.size());
        let file_size = file_size.map_err(Fault::io(&folder.dir))?;
        let listed = match (&source, summary) {
            (Some(file), None) => folder.listed_writes(Name::Log(offsets.start), &**file)?,
            _ => None,
        };
        let file_size = (listed.as_ref()).map_or(file_size, |it| it.end().min(file_size));
        let size = summary.map_or(file_size, |summary| summary.size);
        let (mut first, mut after) = (IndexEntry::first(offsets.start), (offsets.end, size));
        if let Some(file) = &source {
            let search = Search {
                file: &**file,
                size: size.min(file_size),
                end: offsets.end,
                marks: (summary.and_then(|it| index::read(folder, &it))).unwrap_or_default(),
                epochs,
            };
            first = search.scan(first, |_| false);
            if first.offset >= offsets.end {
                return Ok(None);
            }
            after = search.next_sound_batch(first).unwrap_or(after);
        }
        Ok(Some(Self {
            base: offsets.start,
            summary,
            source,
            listed,
            offsets: first.offset..after.0,
            bad: first.position..after.1,
            copy: None,
            next: first,
            has_gaps: false,
        }))
    }

    pub(crate) fn offsets(&self) -> Range<Offset> {
        self.offsets.clone()
    }

    pub(crate) fn missing(&self) -> Range<Offset> {
        self.next.offset..self.offsets.end
    }

    /// The bytes of the copy so far.
    pub(crate) fn size(&self) -> u64 {
        self.next.position
    }

    /// The damaged batch put right, if the flaw is only in the fields that its CRC leaves out.
    pub(crate) fn restamped(&self, epochs: &Epochs) -> Option<Vec<u8>> {
        let file = self.source.as_ref()?;
        let size = declared_size(&**file, self.bad.start)?;
        let mut bytes = vec![0; size as usize];
        file.read_at(self.bad.start, &mut bytes).ok()?;
        let (found, base) = (Batch::parse(&bytes).ok()?.base_offset(), self.offsets.start);
        // An offset that is wrong in several bytes may be that of a batch in the wrong place.
        let wrong_bytes = (found.0 ^ base.0)
            .to_be_bytes()
            .into_iter()
            .filter(|&it| it != 0);
        batch::stamp(&mut bytes, base, epochs.at(base)?);
        let fits = check_batch(&bytes, Some(base)).ok()?.end_offset() == self.offsets.end;
        (fits && wrong_bytes.count() <= 1).then_some(bytes)
    }

    /// Adds the next of the missing batches, given both as bytes and parsed.
    pub(crate) fn append(
        &mut self,
        folder: &Folder,
        bytes: &[u8],
        batches: &[Batch<'_>],
    ) -> Result<(), Fault> {
        let copy = match self.copy.take() {
            Some(copy) => copy,
            None => {
                let copy = folder.create(Name::Rewrite(self.base))?;
                self.copy_source(folder, 0..self.bad.start, &*copy, 0, BadSectors::Fail)?;
                copy
            }
        };
        let written = copy.write_at(self.next.position, bytes);
        written.map_err(Fault::io(&folder.path(Name::Rewrite(self.base))))?;
        for batch in batches {
            self.next = self.next.after(batch);
            self.has_gaps |= batch.record_count() == 0;
        }
        self.copy = Some(copy);
        Ok(())
    }

    /// Completes and syncs the copy, and sets the bad bytes aside. Returns the segment's base, its
    /// new summary if it is listed, and the file with the bad bytes unless they were all zeros.
    pub(crate) fn finish(
        self,
        folder: &Folder,
        keep: Keep,
    ) -> Result<(Offset, Option<Summary>, Option<PathBuf>), Fault> {
        let copy = self
            .copy
            .as_deref()
            .expect("the missing batches were appended");
        let mut aside = None;
        if let Some(file) = self.source.as_deref() {
            let size = file.size().map_err(Fault::io(&folder.dir))?;
            let mut rest = self.bad.end.min(size)..size;
            if let Some(listed) = &self.listed {
                let confirmed = listed.confirmed_end(file, rest.start);
                rest.end = confirmed.map_err(Fault::io(&folder.dir))?;
                let cut = rest.end..listed.end().min(size);
                if !cut.is_empty() {
                    folder.copy_aside(Name::Log(self.base), file, cut, BadSectors::Skip, keep)?;
                }
            }
            // A bad sector in the rest is found as zeros, and gets a patch of its own.
            self.copy_source(
                folder,
                rest.clone(),
                copy,
                self.next.position,
                BadSectors::Skip,
            )?;
            let data_end = end_of_data(file, self.bad.start..rest.start);
            if data_end > self.bad.start {
                // A tail may end in megabytes of unused space.
                let bad = self.bad.start..rest.start.min(data_end + SEARCH_BYTES);
                let name = Name::Log(self.base);
                aside = Some(folder.copy_aside(name, file, bad, BadSectors::Skip, keep)?);
            }
        }
        let path = folder.path(Name::Rewrite(self.base));
        copy.sync().map_err(Fault::io(&path))?;
        // A checkpoint that names a replacement takes the absence of this name for its rename.
        folder.sync()?;
        let summary = self.summary.map(|old| Summary {
            size: self.next.position + old.size - self.bad.end,
            max_timestamp: match self.bad.end == old.size {
                true => self.next.max_timestamp_before,
                false => old.max_timestamp.max(self.next.max_timestamp_before),
            }
            .max(Timestamp::NONE),
            has_gaps: old.has_gaps || self.has_gaps,
            ..old
        });
        Ok((self.base, summary, aside))
    }

    fn copy_source(
        &self,
        folder: &Folder,
        range: Range<u64>,
        to: &dyn DiskFile,
        position: u64,
        bad_sectors: BadSectors,
    ) -> Result<(), Fault> {
        let copied =
            (self.source.as_deref()).map(|file| copy_bytes(file, range, to, position, bad_sectors));
        (copied.unwrap_or(Ok(()))).map_err(Fault::io(&folder.path(Name::Rewrite(self.base))))
    }
}

/// A look for sound batches in a damaged file.
struct Search<'a> {
    file: &'a dyn DiskFile,
    size: u64,
    end: Offset,
    /// From the index, if that is intact.
    marks: Vec<IndexEntry>,
    epochs: &'a Epochs,
}

impl Search<'_> {
    /// Where the sound batches from `from` on end, or first reach a mark that `stops`.
    fn scan(&self, from: IndexEntry, stops: impl Fn(IndexEntry) -> bool) -> IndexEntry {
        let mut scanner = Scanner::new(self.file, from, self.size);
        let confirm = |batch: &Batch<'_>| {
            self.epochs
                .confirm(batch.leader_epoch(), batch.base_offset())
        };
        while scanner.mark().offset < self.end
            && !stops(scanner.mark())
            && matches!(scanner.next(confirm), Ok(Some(_)))
        {}
        scanner.mark()
    }

    /// The offset and position of the first sound batch after the flaw.
    fn next_sound_batch(&self, flaw: IndexEntry) -> Option<(Offset, u64)> {
        let is_later = |offset| flaw.offset < offset && offset < self.end;
        // Most damage leaves the length of its batch alone.
        if let Some(size) = declared_size(self.file, flaw.position)
            && let Ok(next) = Scanner::batch_at(self.file, flaw.position + size)
            && next.start > flaw.offset
            && self.is_boundary(flaw, flaw.position + size, next.start)
        {
            return is_later(next.start).then_some((next.start, flaw.position + size));
        }
        let mut from = flaw.position + 1;
        while from + EXTENT_BYTES as u64 <= self.size {
            let mut bytes = vec![0; SEARCH_BYTES.min(self.size - from) as usize];
            read_around_bad_sectors(self.file, from, &mut bytes);
            let mut resume = from + (bytes.len() - EXTENT_BYTES + 1) as u64;
            for (position, front) in (from..).zip(bytes.array_windows()) {
                let Some((offset, ..)) = batch::extent(front).filter(|it| is_later(it.0)) else {
                    continue;
                };
                let reached = self.scan(
                    IndexEntry {
                        position,
                        ..IndexEntry::first(offset)
                    },
                    |at| self.is_indexed(at),
                );
                // A record's value may hold batches too, but those lead to no known place.
                if reached.offset >= self.end || self.is_indexed(reached) {
                    return Some((offset, position));
                }
                if reached.position > position {
                    resume = reached.position;
                    break;
                }
            }
            from = resume;
        }
        None
    }

    /// Whether the sound batch at `position` is the very next after the flawed one. A length that
    /// is itself damaged might lead to a later one, or into a record's value.
    fn is_boundary(&self, flaw: IndexEntry, position: u64, offset: Offset) -> bool {
        let mut front = [0; EXTENT_BYTES];
        read_around_bad_sectors(self.file, flaw.position, &mut front);
        let span = batch::extent(&front).map(|(base, end, _)| end.0.wrapping_sub(base.0));
        position <= self.size && span == Some(offset - flaw.offset)
    }

    fn is_indexed(&self, at: IndexEntry) -> bool {
        let found = self
            .marks
            .binary_search_by_key(&at.position, |mark| mark.position);
        found.is_ok_and(|place| self.marks[place].offset == at.offset)
    }
}

fn declared_size(file: &dyn DiskFile, position: u64) -> Option<u64> {
    let mut prefix = [0; batch::PREFIX_BYTES];
    file.read_at(position, &mut prefix).ok()?;
    Some(batch::declared_size(&prefix).ok()? as u64).filter(|&size| size <= MAX_BATCH_BYTES)
}
