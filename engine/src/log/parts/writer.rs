//! The writer stores batches, and prepares space ahead of them, so that an append never waits and
//! never meets a full disk through a mapping.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::context::{Context, Task};
use super::pace::{Fill, IDLE_LEAD_BYTES, Pace};
use super::recycler::{Recycled, Recycler};
use super::segment_file::{Extension, Goal, SegmentFile};
use super::segments::{Segment, Segments};
use super::spare::{make_spare, reuse_as_spare};
use super::write_buffer::WriteBuffer;
use super::write_queue::WriteQueue;
use crate::batch::Batches;
use crate::disk::Mapping;
use crate::segment::{Folder, Index, Name, Summary, index};
use crate::{AppendError, Fault, FlushPolicy, Now, Offset};

/// Zeros written ahead spare each sync a journal commit, but double the bytes written. Above this
/// many bytes per sync, that is a loss.
const MAX_BYTES_PER_SYNC_WITH_ZEROS: u64 = 32 << 10;
/// Each holds a descriptor. With this many, a segment rolls only when it is full.
const MAX_UNSEALED_FOR_AGE_ROLL: usize = 16;
/// A log in use gets its spare this long before its segment is too old, so that no append waits.
const SPARE_LEAD_TIME: Duration = Duration::from_secs(1);
/// A log whose lead is no longer than this maps only its tail, and not a whole segment.
const SLOW_LEAD_BYTES: u64 = 128 << 10;
/// How far past the space that is ready such a mapping goes.
const SLOW_MAPPING_BYTES: u64 = 1 << 20;
/// A log counts as taking large appends until this many small ones have come in a row.
const BULK_STREAK: u64 = 256;
/// A reused file gets its successor this many writes before it must roll.
const SPARE_LEAD_WRITES: u64 = 32;

#[derive(Debug, Default)]
pub struct Writer {
    pub queue: WriteQueue,
    /// How many more small appends it takes to end a run of large ones.
    bulk_left: u64,
    spare: Option<SegmentFile>,
    buffer: WriteBuffer,
    pace: Pace,
    /// Whether there were appends lately. Nothing is prepared for a log without them.
    in_use: bool,
    /// The log has fallen idle, and still holds more than an idle one should.
    has_surplus: bool,
    /// A failed write may have left bytes past the end.
    torn: bool,
    full: bool,
    write_lacks_space: bool,
    /// The last attempt to make a spare failed or was put off.
    lacks_spare: bool,
    /// The number of the file that a task is changing.
    working_on: Option<u64>,
    /// The size of a batch that was refused.
    wanted: u64,
    /// Starts above the number of any spare that an earlier run left.
    last_number: u64,
}

/// What the rest of the log allows, and what its syncs are like.
#[derive(Clone, Copy)]
pub struct Conditions {
    pub may_append: bool,
    pub may_add_segment: bool,
    pub bytes_per_sync: u64,
    /// Its syncs are seldom of its own file.
    pub uses_journal: bool,
}

/// Where an append goes.
#[derive(Clone, Copy)]
pub enum Target {
    Active,
    /// The log rolls into it.
    Spare,
}

pub enum WriteError {
    Refused(AppendError),
    Failed(Fault),
}

#[derive(Debug)]
pub enum Prepared {
    Spare(Box<SegmentFile>),
    Resumed(Summary, Box<SegmentFile>),
    Extended(Extension),
    /// The segments with these base offsets, and what stopped the others.
    Named(Vec<Offset>, Option<Fault>),
    Shrunk {
        untorn: bool,
        /// A file's number, and its new mapping with where that ends.
        remapped: Option<(u64, Arc<dyn Mapping>, u64)>,
    },
}

impl Prepared {
    /// Whether zeros were written, which the next sync would have to flush.
    pub fn wrote_zeros(&self) -> bool {
        matches!(self, Self::Extended(it) if it.fill == Fill::Zeros && !it.allocate.is_empty())
    }
}

impl Writer {
    pub fn is_in_use(&self) -> bool {
        self.in_use
    }

    /// Whether an expired segment is worth keeping, to be written over.
    #[inline]
    pub fn wants_reuse(&self, context: &Context) -> bool {
        self.bulk_left > 0 && self.in_use && !self.full && Recycler::suits(&context.config)
    }

    pub fn fall_idle(&mut self) {
        (self.in_use, self.has_surplus, self.bulk_left) = (false, true, 0);
        self.buffer.shrink();
    }

    /// After a truncation has closed every file.
    pub fn restart(&mut self) {
        (self.torn, self.in_use) = (false, false);
    }

    /// After a task was handed out and never run.
    pub fn cancel(&mut self) {
        self.working_on = None;
    }

    /// Asks for space for a batch of this size.
    pub fn want(&mut self, size: u64) {
        self.wanted = self.wanted.max(size);
    }

    pub fn number_spares_above(&mut self, number: u64) {
        self.last_number = self.last_number.max(number);
    }

    pub fn remove_spare(&mut self, folder: &Folder) -> Result<(), Fault> {
        (self.spare.take()).map_or(Ok(()), |spare| folder.remove(Name::Spare(spare.number)))
    }

    /// Whether no task of the writer's will touch the segment's file, unless it is appended to.
    #[inline]
    pub fn is_done_with(&self, segment: &Segment) -> bool {
        let number = segment.open.as_deref().map(|open| open.file.number);
        segment.is_named() && (number.is_none() || number != self.working_on)
    }

    #[inline]
    pub fn flush_buffer(&mut self) -> io::Result<()> {
        self.buffer.flush()
    }

    /// Where `size` bytes can go now, and how many would fit there.
    #[inline]
    pub fn find_space(
        &mut self,
        size: u64,
        segments: &Segments,
        context: &Context,
        now: Now,
    ) -> Result<(Target, u64), AppendError> {
        let config = &context.config;
        let limit = config.segment_limit();
        let spare = self.spare.as_ref().filter(|spare| spare.ready >= size);
        // A follower's batch may exceed the limit; it then has a segment to itself.
        let in_spare = spare.map(|spare| (Target::Spare, spare.ready.min(limit)));
        let found = match segments.active() {
            _ if self.torn || self.write_lacks_space || self.queue.is_full(context) => None,
            Some(active) if active.summary.size + size <= active.open().file.limit(limit) => {
                let free = active.open().file.ready.min(limit) - active.summary.size;
                let in_active = (free >= size).then_some((Target::Active, free));
                let must_roll = active.summary.created + config.roll_age() <= now.wall
                    && segments.unsealed().len() < MAX_UNSEALED_FOR_AGE_ROLL;
                match must_roll {
                    false => in_active,
                    // An old segment goes on taking appends while it can have no successor.
                    true => in_spare.or(in_active.filter(|_| self.lacks_spare)),
                }
            }
            _ => in_spare,
        };
        found.ok_or_else(|| self.refuse(size))
    }

    /// Writes whole stamped batches where [`find_space`](Self::find_space) said, and only then
    /// changes the segments.
    #[inline]
    pub fn write(
        &mut self,
        target: Target,
        bytes: &[u8],
        segments: &mut Segments,
        context: &Context,
        now: Now,
    ) -> Result<(), WriteError> {
        let (to, position) = match (target, segments.active(), &self.spare) {
            (Target::Active, Some(active), _) => (&active.open().file, active.summary.size),
            (Target::Spare, _, Some(spare)) => (spare, 0),
            _ => unreachable!("`find_space` chose the target"),
        };
        let failed = |error| WriteError::Failed(Fault::io(&context.folder.dir)(error));
        let is_large = bytes.len() >= context.config.large_append_bytes;
        let is_queued = is_large || !self.queue.is_empty() || to.table.is_some();
        // A page that is dirtied through a mapping is slow to sync, and faults again afterwards.
        match (context.config.flush, to.writes_in_place) {
            _ if is_queued => self.buffer.flush().map_err(failed)?,
            (FlushPolicy::Never, true) if self.bulk_left == 0 => {
                to.map.write(position, bytes);
                to.map.check().map_err(failed)?;
            }
            (FlushPolicy::BeforeAck, true) => {
                self.buffer.add(&to.file, position, bytes).map_err(failed)?;
            }
            _ => match to.file.write_at(position, bytes) {
                // A copy-on-write file system can run out of space inside an allocated range.
                Err(error) if crate::disk::is_full(&error) => {
                    (self.torn, self.full) = (true, true);
                    return Err(WriteError::Refused(self.refuse(bytes.len() as u64)));
                }
                other => other.map_err(failed)?,
            },
        }

        let mut batches = Batches::new(bytes).flatten().peekable();
        if let (Target::Spare, Some(first)) = (target, batches.peek()) {
            let spare = self.spare.take().expect("a spare is ready");
            segments.roll(spare, first.base_offset(), now.wall);
        }
        if is_queued {
            self.queue.push(bytes, segments, context);
        }
        segments.record(batches, now.wall);
        if is_queued || self.bulk_left > 0 {
            self.note_size(is_large, segments);
        }
        self.pace.note_append(bytes.len() as u64);
        self.in_use = true;
        Ok(())
    }

    #[inline]
    pub fn plan(
        &mut self,
        segments: &mut Segments,
        recycler: &mut Recycler,
        conditions: Conditions,
        context: &mut Context,
        now: Now,
    ) -> Option<Task<Prepared>> {
        if segments.list.back().is_some_and(|last| !last.is_named()) {
            return plan_naming(segments, context);
        }
        if self.torn || self.has_surplus {
            return Some(self.plan_shrink(segments, context));
        }
        if !conditions.may_append || !(self.in_use || self.wanted > 0) {
            return None;
        }
        let fill = match context.config.flush {
            FlushPolicy::Never if self.bulk_left > 0 => Fill::Nothing,
            FlushPolicy::Never => Fill::Pages,
            FlushPolicy::BeforeAck
                if !conditions.uses_journal
                    && conditions.bytes_per_sync <= MAX_BYTES_PER_SYNC_WITH_ZEROS =>
            {
                Fill::Zeros
            }
            FlushPolicy::BeforeAck | FlushPolicy::Periodic { .. } => Fill::Nothing,
        };
        let (limit, age) = (context.config.segment_limit(), context.config.roll_age());
        let has_space = |summary: &Summary, limit| summary.size + self.wanted.max(1) <= limit;
        let needs_spare = match (segments.active(), segments.list.back()) {
            (Some(active), _) if has_space(&active.summary, active.open().file.limit(limit)) => {
                let (summary, file) = (active.summary, &active.open().file);
                let unfinished = file.ready < limit || file.populated < limit;
                if summary.size + self.wanted > file.ready
                    || (summary.size >= file.extend_at && unfinished)
                {
                    return Some(self.plan_step(segments, fill, context, now));
                }
                let spare_due = summary.created + (age - SPARE_LEAD_TIME.min(age / 4));
                // An expired segment may yet become the spare, and that takes no time.
                let lead = match self.bulk_left > 0 && Recycler::suits(&context.config) {
                    true => self.pace.lead().min(limit / 4),
                    false => self.pace.lead(),
                };
                let writes_left = file.table.map(|it| it.free_entries().min(self.bulk_left));
                summary.size + lead > file.limit(limit)
                    || writes_left.is_some_and(|left| left < SPARE_LEAD_WRITES)
                    || context.timer.has_come(spare_due, now)
            }
            (None, Some(last))
                if has_space(&last.summary, limit)
                    && now.wall < last.summary.created + age
                    && self.spare.is_none() =>
            {
                return Some(self.plan_resume(last.summary, context));
            }
            _ => true,
        };
        match &self.spare {
            None if needs_spare && !conditions.may_add_segment => {
                self.lacks_spare = true;
                None
            }
            None if needs_spare => {
                let recycled = self
                    .wants_reuse(context)
                    .then(|| recycler.take(self.wanted));
                Some(self.plan_spare(segments, fill, recycled.flatten(), context, now))
            }
            Some(spare) if needs_spare && spare.ready < self.wanted && spare.table.is_some() => {
                Some(self.plan_shrink(segments, context))
            }
            Some(spare) if needs_spare && spare.ready < self.wanted => {
                let extension = spare.extension(0, self.goal(0..0, fill, limit));
                Some(self.plan_extension(extension, context))
            }
            _ => {
                self.wanted = 0;
                None
            }
        }
    }

    pub fn on_prepared(
        &mut self,
        result: Result<Prepared, Fault>,
        segments: &mut Segments,
        context: &mut Context,
    ) -> Result<(), Fault> {
        self.working_on = None;
        let prepared = result.inspect_err(|fault| {
            self.lacks_spare = true;
            self.note_full(fault.is_full(), context);
        })?;
        match prepared {
            Prepared::Spare(file) => {
                self.note_full(false, context);
                (self.spare, self.lacks_spare) = (Some(*file), false);
            }
            Prepared::Resumed(summary, file) => {
                segments.resume(summary, *file, &mut context.releaser);
            }
            Prepared::Extended(extension) => {
                if !extension.allocate.is_empty() {
                    self.note_full(false, context);
                }
                let file = self.file_numbered(extension.number, segments);
                if let Some(old) = file.and_then(|file| file.extend(extension)) {
                    context.releaser.discard(old);
                }
            }
            Prepared::Named(bases, fault) => {
                for base in bases {
                    let place = segments.place_of(base).expect("retention waits for it");
                    segments.list[place].name = Name::Log(base);
                }
                trim_rolled(segments, context);
                return fault.map_or(Ok(()), Err);
            }
            Prepared::Shrunk { untorn, remapped } => {
                self.torn &= !untorn;
                if let Some((number, map, end)) = remapped
                    && let Some(file) = self.file_numbered(number, segments)
                {
                    context.releaser.discard(file.replace_map(map, end));
                }
            }
        }
        Ok(())
    }

    /// Takes in the outcome of the [`queue`](Self::queue)'s task.
    pub fn on_written(
        &mut self,
        result: Result<usize, Fault>,
        segments: &mut Segments,
        context: &Context,
    ) -> Result<(), Fault> {
        // A copy-on-write file system can run out of space inside an allocated range.
        let is_full = result.as_ref().is_err_and(Fault::is_full);
        if std::mem::replace(&mut self.write_lacks_space, is_full) != is_full {
            self.note_full(is_full, context);
        }
        result.map(|count| self.queue.on_written(count, segments))
    }

    /// Follows the change between large and small appends, after one of them.
    fn note_size(&mut self, is_large: bool, segments: &mut Segments) {
        self.bulk_left = match is_large {
            true => BULK_STREAK,
            false => self.bulk_left.saturating_sub(1),
        };
        let (summary, open) = (segments.unsealed_mut().next_back()).expect("a segment is active");
        match open.file.table {
            // The next append rolls, to a file that suits it.
            Some(table) if self.bulk_left == 0 || table.free_entries() == 0 => {
                open.file.ready = summary.size;
            }
            // Small appends go through the mapping again, whose pages are not populated.
            None if self.bulk_left == 0 => open.file.extend_at = summary.size,
            _ => {}
        }
    }

    #[cold]
    fn refuse(&mut self, size: u64) -> AppendError {
        self.want(size);
        match self.full {
            true => AppendError::Full,
            false => AppendError::NotReady,
        }
    }

    fn file_numbered<'a>(
        &'a mut self,
        number: u64,
        segments: &'a mut Segments,
    ) -> Option<&'a mut SegmentFile> {
        let files = segments.unsealed_mut().map(|(_, open)| &mut open.file);
        (files.chain(&mut self.spare)).find(|file| file.number == number)
    }

    /// For a segment whose batches end with these hot bytes.
    fn goal(&self, hot: Range<u64>, fill: Fill, limit: u64) -> Goal {
        let at_least = hot.end + self.wanted;
        let ready = (hot.end + self.pace.lead()).min(limit).max(at_least);
        let mapped = match self.pace.lead() {
            ..=SLOW_LEAD_BYTES => ready + SLOW_MAPPING_BYTES,
            _ => ready.max(limit),
        };
        Goal {
            fill,
            ready,
            at_least,
            populated: hot.end + self.pace.populated_lead(),
            mapped: hot.start..mapped,
        }
    }

    /// The active segment's next extension.
    fn plan_step(
        &mut self,
        segments: &mut Segments,
        fill: Fill,
        context: &mut Context,
        now: Now,
    ) -> Task<Prepared> {
        self.pace.adapt(fill, self.wanted, now.instant);
        segments.cool(!self.in_use, false, &mut context.releaser);
        let (summary, open) = (segments.unsealed_mut().next_back()).expect("a segment is active");
        let limit = context.config.segment_limit();
        let goal = self.goal(open.hot_from..summary.size, fill, limit);
        open.file.extend_at = summary.size + self.pace.stride(fill);
        self.plan_extension(open.file.extension(summary.size, goal), context)
    }

    fn plan_extension(&mut self, mut extension: Extension, context: &Context) -> Task<Prepared> {
        self.working_on = Some(extension.number);
        context.task(move |folder| {
            extension.run().map_err(Fault::io(&folder.dir))?;
            Ok(Prepared::Extended(extension))
        })
    }

    fn plan_spare(
        &mut self,
        segments: &mut Segments,
        fill: Fill,
        recycled: Option<Recycled>,
        context: &mut Context,
        now: Now,
    ) -> Task<Prepared> {
        self.pace.adapt(fill, self.wanted, now.instant);
        segments.cool(!self.in_use, false, &mut context.releaser);
        self.last_number += 1;
        let (number, stride) = (self.last_number, self.pace.stride(fill));
        let goal = self.goal(0..0, fill, context.config.segment_limit());
        let durable = context.config.flush == FlushPolicy::BeforeAck;
        context.task(move |folder| {
            let made = match recycled {
                Some(recycled) => reuse_as_spare(folder, number, recycled, durable),
                None => make_spare(folder, number, goal, stride, durable),
            };
            let spare = made.inspect_err(|_| drop(folder.remove(Name::Spare(number))))?;
            Ok(Prepared::Spare(Box::new(spare)))
        })
    }

    /// Reopens the last segment for appends, after a restart or a truncation.
    fn plan_resume(&mut self, summary: Summary, context: &Context) -> Task<Prepared> {
        self.last_number += 1;
        let number = self.last_number;
        context.task(move |folder| {
            let file = folder.open_segment(summary.base)?;
            let (marks, damage) = index::load(folder, &summary, &*file);
            damage.map_or(Ok(()), Err)?;
            // The first append shares a page with the last one, and must not have to read it.
            let path = folder.path(Name::Log(summary.base));
            (file.read_at(summary.size - 1, &mut [0])).map_err(Fault::io(&path))?;
            // Recovery leaves the files of a damaged log as they are.
            if (folder.listed_writes(Name::Log(summary.base), &*file)?).is_some() {
                file.set_size(summary.size).map_err(Fault::io(&path))?;
            }
            // A process that died while truncating may have left the cut in the cache only.
            file.sync().map_err(Fault::sync(&path))?;
            folder.sync()?;
            let mapped = summary.size..summary.size + SLOW_MAPPING_BYTES;
            let mut file =
                SegmentFile::new(number, file, summary.size, mapped).map_err(Fault::io(&path))?;
            (file.index, file.name_is_durable) = (Index::with_marks(marks), true);
            Ok(Prepared::Resumed(summary, Box::new(file)))
        })
    }

    /// Gives back the space ahead: all of it after a torn write, and most of it when idle.
    fn plan_shrink(&mut self, segments: &mut Segments, context: &Context) -> Task<Prepared> {
        let untorn = self.torn;
        let keep = if untorn { 0 } else { IDLE_LEAD_BYTES };
        (self.has_surplus, self.pace) = (false, Pace::default());
        let spare = self.spare.take();
        let active = segments.unsealed_mut().next_back().map(|(summary, open)| {
            let file = &mut open.file;
            file.ready = file.ready.min(summary.size + keep);
            // A reused file keeps its length, and rolls once this space is used up.
            let size = file.table.is_none().then_some(file.ready);
            if size.is_some() {
                (file.populated, file.extend_at) = (summary.size, summary.size + 1);
            }
            self.working_on = Some(file.number);
            let tail = open.hot_from..file.ready + SLOW_MAPPING_BYTES;
            (file.number, file.file.clone(), size, tail)
        });
        context.task(move |folder| {
            let mut remapped = None;
            if let Some((number, file, size, tail)) = active {
                let cut = size.map_or(Ok(()), |size| file.set_size(size));
                cut.map_err(Fault::io(&folder.dir))?;
                // The old mapping will do, if there is no memory for this one.
                remapped = (file.map(tail.clone()).ok()).map(|map| (number, map, tail.end));
            }
            if let Some(spare) = spare {
                folder.remove(Name::Spare(spare.number))?;
            }
            Ok(Prepared::Shrunk { untorn, remapped })
        })
    }

    fn note_full(&mut self, full: bool, context: &Context) {
        let dir = context.folder.dir.display();
        match (std::mem::replace(&mut self.full, full), full) {
            (false, true) => {
                tracing::warn!("the disk under {dir} is full; free space to go on writing")
            }
            (true, false) => tracing::info!("the disk under {dir} has space again"),
            _ => {}
        }
    }
}

/// Gives the spares that the log has rolled into their real names.
pub fn plan_naming(segments: &Segments, context: &Context) -> Option<Task<Prepared>> {
    let unnamed = segments.unsealed().filter(|segment| !segment.is_named());
    let renames: Vec<_> = unnamed.map(|s| (s.name, s.summary.base)).collect();
    (!renames.is_empty()).then(|| {
        context.task(move |folder| {
            let mut named = Vec::new();
            let renamed = renames.into_iter().try_for_each(|(spare, base)| {
                (folder.rename(spare, Name::Log(base))).map(|()| named.push(base))
            });
            Ok(Prepared::Named(named, renamed.err()))
        })
    })
}

/// A segment that rolls by age leaves its whole lead unused. Call it while no task extends one.
fn trim_rolled(segments: &mut Segments, context: &mut Context) {
    for (summary, open) in segments.unsealed_mut().rev().skip(1) {
        if open.file.table.is_none() && open.file.ready > summary.size + SLOW_LEAD_BYTES {
            open.file.ready = summary.size;
            context.releaser.trim(open.file.file.clone(), summary.size);
        }
    }
}
