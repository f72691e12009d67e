//! Retention: which segments have expired, and giving their space back.
//!
//! A segment may leave the disk only once the disk says that the log starts after it. Retention
//! matters most when the disk is seconds behind or full, so there are three ways to say that:
//!
//! | When | The start is recorded | It takes |
//! |---|---|---|
//! | normally | in the checkpoint | free space, and two syncs |
//! | expired segments pile up | in the name that the segment is given, `<start>.start` | free space |
//! | the disk is full | in the reserve file, in place | a sync |
//!
//! Whichever renames survive a crash, a segment is gone only if a marker says why.

use std::ops::Range;
use std::sync::Arc;

use super::context::{Context, Task};
use super::segments::{Segment, Segments};
use crate::checkpoint::{Marks, Snapshot, reserve};
use crate::disk::if_present;
use crate::segment::{Folder, Name, Summary};
use crate::{Fault, FlushPolicy, LogConfig, Now, Offset, Timestamp};

/// More expired segments than this do not wait for a checkpoint.
const MAX_AWAITING_CHECKPOINT: usize = 1;
/// With more than this still on the disk, no new segment is made, so that appends cannot outrun
/// deletion.
const MAX_UNDELETED: usize = 4;

#[derive(Debug, Default)]
pub struct Retention {
    /// Segments that have left the log, but not yet the disk. Oldest first.
    expired: Vec<Expired>,
    pub has_reserve: bool,
}

#[derive(Clone, Debug)]
struct Expired {
    offsets: Range<Offset>,
    /// The state at its end, if recovery would have needed its batches to find that out.
    snapshot: Option<Snapshot>,
    /// It was sealed and large, and no job was reading it.
    is_reusable: bool,
}

#[derive(Debug)]
pub enum Deleted {
    /// The oldest `count` expired segments. The markers go after the next checkpoint.
    Segments {
        count: usize,
        markers: Vec<Name>,
        /// The base of one that was kept for reuse.
        kept: Option<Offset>,
    },
    /// Nothing, but the reserve file was made.
    Prepared,
}

impl Retention {
    /// Whether the oldest segment is due to go.
    #[inline]
    pub fn is_due(segments: &Segments, context: &mut Context, now: Now) -> bool {
        let Some(Segment { summary, .. }) = segments.list.front() else {
            return false;
        };
        let (config, rest) = (&context.config, segments.size - summary.size);
        summary.end <= segments.high_watermark
            && (summary.end <= segments.start
                || (config.retention_bytes).is_some_and(|kept| rest >= kept.max(1))
                || expires_at(summary, config).is_some_and(|at| context.timer.has_come(at, now)))
    }

    /// Takes the oldest segment out of the log, and returns its offsets.
    pub fn expire_oldest(
        &mut self,
        segments: &mut Segments,
        saved: Marks,
        context: &mut Context,
    ) -> Option<Range<Offset>> {
        let is_sealed = segments.sealed > 0;
        let oldest = segments.pop_oldest()?;
        let is_reusable = is_sealed
            && oldest.summary.size >= context.config.segment_limit() / 2
            && Arc::weak_count(&oldest.presence) == 0;
        let offsets = oldest.summary.offsets();
        let snapshot = (offsets.end > saved.recovery_point).then(|| {
            let producers = match segments.list.front().map(Segment::producers_at_base) {
                None => segments.producers.clone(),
                Some(Some(at_base)) => at_base.clone(),
                Some(None) => segments.producers.before(offsets.end),
            };
            segments.snapshot_with(offsets.end, producers)
        });
        if oldest.open.is_some() {
            context.releaser.discard(oldest);
        }
        self.expired.push(Expired {
            offsets: offsets.clone(),
            snapshot,
            is_reusable,
        });
        Some(offsets)
    }

    #[inline]
    pub fn is_behind(&self) -> bool {
        self.expired.len() > MAX_UNDELETED
    }

    /// After every file of the log was cleared away.
    pub fn reset(&mut self) {
        *self = Self::default();
    }

    /// `cannot_save` says that the last checkpoint ran into a shortage, and `keeps_one` that a file
    /// is wanted for reuse.
    #[inline]
    pub fn plan_deletion(
        &self,
        saved: Marks,
        cannot_save: bool,
        keeps_one: bool,
        context: &Context,
    ) -> Option<Task<Deleted>> {
        let saved_start = saved.recovery_point.min(saved.start);
        let covered = (self.expired).partition_point(|it| it.offsets.end <= saved_start);
        let is_pressed = cannot_save || self.expired.len() - covered > MAX_AWAITING_CHECKPOINT;
        let due = if is_pressed {
            &self.expired[..]
        } else {
            &self.expired[..covered]
        };
        if due.is_empty() {
            return None;
        }
        // The state of producers is as durable as their records.
        let (due, syncs) = (due.to_vec(), context.config.flush != FlushPolicy::Never);
        let keeps_one = keeps_one && !is_pressed;
        Some(context.task(move |folder| match due.split_last() {
            Some((last, rest)) if keeps_one && last.is_reusable => keep_last(folder, rest, last),
            _ => delete(folder, &due, covered, syncs),
        }))
    }

    /// A log gets its reserve file along with its first records.
    #[inline]
    pub fn plan_reserve(&self, segments: &Segments, context: &Context) -> Option<Task<Deleted>> {
        (!self.has_reserve && !segments.list.is_empty())
            .then(|| context.task(|folder| reserve::create(folder).map(|()| Deleted::Prepared)))
    }

    /// Returns the markers that were left.
    pub fn on_deleted(&mut self, deleted: Deleted) -> Vec<Name> {
        match deleted {
            Deleted::Segments { count, markers, .. } => {
                self.expired.drain(..count);
                markers
            }
            Deleted::Prepared => {
                self.has_reserve = true;
                Vec::new()
            }
        }
    }
}

#[inline]
fn expires_at(summary: &Summary, config: &LogConfig) -> Option<Timestamp> {
    let age = config.retention_age?;
    let earliest = summary.written + age.min(config.retention_grace);
    Some((summary.newest_timestamp() + age).max(earliest))
}

/// The first `covered` segments lie below the saved start.
fn delete(
    folder: &Folder,
    segments: &[Expired],
    covered: usize,
    syncs: bool,
) -> Result<Deleted, Fault> {
    let (mut count, mut markers) = (covered, Vec::new());
    (segments[..covered].iter()).try_for_each(|segment| unlink(folder, segment))?;
    while let Some(segment) = segments.get(count) {
        let end = segment.offsets.end;
        markers.extend([Name::Start(end), Name::StartSnapshot(end)]);
        let deleted = match rename_to_marker(folder, segment, syncs) {
            Err(fault) if fault.is_full() => reserve::save(folder, end, segment.snapshot.as_ref())
                .and_then(|()| unlink(folder, segment)),
            other => other,
        };
        match deleted {
            Ok(()) => count += 1,
            // Trying these again could move the start in the reserve back.
            Err(fault) if fault.is_shortage() && count > 0 => break,
            Err(fault) => return Err(fault),
        }
    }
    Ok(Deleted::Segments {
        count,
        markers,
        kept: None,
    })
}

/// For segments that all lie below the saved start.
fn keep_last(folder: &Folder, rest: &[Expired], last: &Expired) -> Result<Deleted, Fault> {
    rest.iter()
        .try_for_each(|segment| unlink(folder, segment))?;
    let base = last.offsets.start;
    let kept = match folder.rename(Name::Log(base), Name::Expired(base)) {
        Ok(()) => Some(base),
        // The disk may be too full for a new name.
        Err(_) => unlink(folder, last).map(|()| None)?,
    };
    let (count, markers) = (rest.len() + 1, Vec::new());
    Ok(Deleted::Segments {
        count,
        markers,
        kept,
    })
}

fn unlink(folder: &Folder, segment: &Expired) -> Result<(), Fault> {
    folder.remove(Name::Log(segment.offsets.start))?;
    // An attempt that ran into a shortage may have left the records under this name.
    folder.remove(Name::Start(segment.offsets.end))
}

fn rename_to_marker(folder: &Folder, segment: &Expired, syncs: bool) -> Result<(), Fault> {
    let end = segment.offsets.end;
    if let Some(snapshot) = &segment.snapshot {
        let name = Name::StartSnapshot(end);
        let (file, path) = (folder.create(name)?, folder.path(name));
        (file.write_at(0, &snapshot.encode())).map_err(Fault::io(&path))?;
        if syncs && !snapshot.producers.is_empty() {
            file.sync().map_err(Fault::io(&path))?;
            folder.sync()?;
        }
    }
    let (path, marker) = (
        folder.path(Name::Log(segment.offsets.start)),
        Name::Start(end),
    );
    if_present(folder.disk.rename(&path, &folder.path(marker))).map_err(Fault::io(&path))?;
    // Cutting the file instead could reach the disk before its rename does.
    folder.create(Name::EMPTY)?;
    folder.rename(Name::EMPTY, marker)
}
