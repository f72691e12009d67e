//! The space lane: it stays ahead of the appends, so that they never wait and never hit a full disk
//! through a mapping.

use std::ops::Range;
use std::sync::Arc;

use super::job::{Outcome, Work};
use super::pace::{Fill, IDLE_LEAD_BYTES, Pace};
use super::{Live, Log};
use crate::disk::{DiskFile, Mapping, is_full, write_zeros};
use crate::segment::{Folder, Index, Name, Summary, index};
use crate::{AppendError, Fault, FlushPolicy, Now, Offset};

/// Zeros written ahead spare each sync a journal commit, but double the bytes written. Above this
/// many bytes per sync, that is a loss.
const MAX_BYTES_PER_SYNC_WITH_ZEROS: u64 = 32 << 10;

/// An open, mapped segment file with space ahead.
#[derive(Debug)]
pub(super) struct Room {
    /// Unique in this log since it was opened. A spare is named after it.
    pub(super) number: u64,
    pub(super) file: Arc<dyn DiskFile>,
    pub(super) map: Arc<dyn Mapping>,
    pub(super) index: Index,
    pub(super) writes_in_place: bool,
    pub(super) name_is_durable: bool,
    /// Appends may go up to here. Only the space lane touches the file beyond it.
    pub(super) ready: u64,
    mapped: u64,
    populated: u64,
    /// The segment size at which the next step is due.
    next_step_at: u64,
}

#[derive(Debug, Default)]
pub(super) struct Space {
    pub(super) spare: Option<Room>,
    /// Whether there were appends lately. Nothing is prepared for a log without them.
    pub(super) in_use: bool,
    /// The log has fallen idle, and still holds more than an idle one should.
    pub(super) has_surplus: bool,
    /// A failed write may have left bytes past the end.
    pub(super) torn: bool,
    pub(super) full: bool,
    /// The room that a job is changing.
    pub(super) working_on: Option<u64>,
    /// The size of a batch that was refused.
    wanted: u64,
    pace: Pace,
    /// Starts above the number of any spare that an earlier run left.
    pub(super) rooms_made: u64,
}

impl Space {
    /// Notes that `size` bytes found no room.
    #[cold]
    pub(super) fn refuse(&mut self, size: u64) -> AppendError {
        self.want(size);
        if self.full {
            AppendError::Full
        } else {
            AppendError::NotReady
        }
    }

    pub(super) fn want(&mut self, size: u64) {
        self.wanted = self.wanted.max(size);
    }

    fn next_number(&mut self) -> u64 {
        self.rooms_made += 1;
        self.rooms_made
    }
}

#[derive(Debug)]
pub(super) enum Prepared {
    Spare(Box<Room>),
    Resumed(Summary, Box<Room>),
    Grown(Growth),
    /// The segments with these base offsets, and what stopped the others.
    Named(Vec<Offset>, Option<Fault>),
    Shrunk {
        untorn: bool,
    },
}

/// An order to extend a room, which comes back with what was achieved.
#[derive(Debug)]
pub(super) struct Growth {
    number: u64,
    file: Arc<dyn DiskFile>,
    map: Arc<dyn Mapping>,
    mapped: u64,
    fill: Fill,
    allocate: Range<u64>,
    /// Will do if the disk is too full for more.
    at_least: u64,
    populate: Range<u64>,
}

impl Growth {
    fn run(&mut self, segment_limit: u64) -> std::io::Result<()> {
        if self.allocate.end > self.mapped {
            self.mapped = self.allocate.end.max(segment_limit);
            self.map = self.file.map(0..self.mapped)?;
        }
        match self.extend() {
            Err(error) if is_full(&error) && self.at_least > self.allocate.start => {
                self.allocate.end = self.at_least;
                self.extend()?;
            }
            other => other?,
        }
        self.populate.end = self.populate.end.min(self.allocate.end);
        if !self.populate.is_empty() {
            self.map.populate_for_write(self.populate.clone())?;
        }
        Ok(())
    }

    fn extend(&self) -> std::io::Result<()> {
        let range = self.allocate.clone();
        let extended = self
            .file
            .allocate(range.clone())
            .and_then(|()| match self.fill {
                Fill::Zeros => write_zeros(&*self.file, range.clone()),
                Fill::Nothing | Fill::Pages => Ok(()),
            });
        if extended.as_ref().is_err_and(is_full) {
            // A failed allocation keeps what it got, which the checkpoint and other logs need.
            self.file.set_size(range.start)?;
        }
        extended
    }
}

/// How far to prepare a room.
#[derive(Clone, Copy)]
struct Reach {
    fill: Fill,
    ready: u64,
    at_least: u64,
    populated: u64,
    segment_limit: u64,
}

impl Room {
    fn new(number: u64, file: Arc<dyn DiskFile>, size: u64, mapped: u64) -> std::io::Result<Self> {
        Ok(Self {
            number,
            map: file.map(0..mapped)?,
            writes_in_place: file.writes_in_place(),
            file,
            index: Index::default(),
            name_is_durable: false,
            ready: size,
            mapped,
            populated: size,
            next_step_at: size,
        })
    }

    fn growth(&self, size: u64, reach: Reach) -> Growth {
        let from = self.populated.max(size);
        let populates = reach.fill == Fill::Pages && self.writes_in_place;
        Growth {
            number: self.number,
            file: self.file.clone(),
            map: self.map.clone(),
            mapped: self.mapped,
            fill: reach.fill,
            allocate: self.ready..reach.ready.max(self.ready),
            at_least: reach.at_least,
            populate: from..if populates {
                reach.populated.max(from)
            } else {
                from
            },
        }
    }

    /// Returns the mapping that it no longer needs.
    fn grow(&mut self, growth: Growth) -> Arc<dyn Mapping> {
        (self.ready, self.populated) = (growth.allocate.end, growth.populate.end);
        self.mapped = growth.mapped;
        self.index.reserve(self.ready);
        std::mem::replace(&mut self.map, growth.map)
    }
}

impl Log {
    #[inline]
    pub(super) fn plan_space(&mut self, now: Now) -> Option<Work> {
        if self.segments.back().is_some_and(|last| !last.is_named()) {
            return self.plan_naming();
        }
        if self.space.torn || self.space.has_surplus {
            return Some(self.plan_shrink());
        }
        if !self.damage.is_empty() || !(self.space.in_use || self.space.wanted > 0) {
            return None;
        }
        let (limit, wanted) = (self.config.segment_limit(), self.space.wanted);
        let has_room = |summary: &Summary| summary.size + wanted.max(1) <= limit;
        let needs_spare = match (self.active(), self.segments.back()) {
            (Some(active), _) if has_room(&active.summary) => {
                let (summary, room) = (active.summary, &active.live().room);
                let unfinished = room.ready < limit || room.populated < limit;
                if summary.size + wanted > room.ready
                    || (summary.size >= room.next_step_at && unfinished)
                {
                    return Some(self.plan_step(summary.size, now));
                }
                self.space.wanted = 0;
                summary.size + self.space.pace.lead() > limit || self.is_aged(&summary, now)
            }
            (None, Some(last))
                if has_room(&last.summary)
                    && !self.is_aged(&last.summary, now)
                    && self.space.spare.is_none() =>
            {
                return Some(self.plan_resume(last.summary));
            }
            _ => true,
        };
        match &self.space.spare {
            None if self.is_purge_behind() => None,
            None if needs_spare => Some(self.plan_spare(now)),
            Some(spare) if spare.ready < self.space.wanted => {
                let growth = spare.growth(0, self.reach(0));
                Some(self.plan_growth(growth))
            }
            _ => {
                self.space.wanted = 0;
                None
            }
        }
    }

    pub(super) fn on_prepared(&mut self, result: Result<Prepared, Fault>) -> Result<(), Fault> {
        self.space.working_on = None;
        let prepared = result.inspect_err(|fault| self.note_full(fault.is_full()))?;
        match prepared {
            Prepared::Spare(room) => {
                self.note_full(false);
                self.space.spare = Some(*room);
            }
            Prepared::Resumed(summary, room) => self.resume(summary, *room),
            Prepared::Grown(growth) => {
                if !growth.allocate.is_empty() {
                    self.note_full(false);
                    self.sync.has_zeros |= growth.fill == Fill::Zeros;
                }
                self.apply_growth(growth);
            }
            Prepared::Named(bases, fault) => {
                for base in bases {
                    let place = self.place_of(base).expect("retention waits for the name");
                    self.segments[place].name = Name::Log(base);
                }
                return fault.map_or(Ok(()), Err);
            }
            Prepared::Shrunk { untorn } => self.space.torn &= !untorn,
        }
        Ok(())
    }

    /// Gives the rolled-into spares their real names.
    pub(super) fn plan_naming(&mut self) -> Option<Work> {
        let unnamed = self.unsealed().filter(|segment| !segment.is_named());
        let renames: Vec<_> = unnamed.map(|s| (s.name, s.summary.base)).collect();
        let folder = (!renames.is_empty()).then(|| self.folder.clone())?;
        Some(Work::new(move || {
            let mut named = Vec::new();
            let renamed = renames.into_iter().try_for_each(|(spare, base)| {
                folder
                    .rename(spare, Name::Log(base))
                    .map(|()| named.push(base))
            });
            Outcome::Prepared(Ok(Prepared::Named(named, renamed.err())))
        }))
    }

    fn fill(&self) -> Fill {
        match self.config.flush {
            FlushPolicy::Never => Fill::Pages,
            FlushPolicy::BeforeAck if self.sync.bytes_per_sync <= MAX_BYTES_PER_SYNC_WITH_ZEROS => {
                Fill::Zeros
            }
            FlushPolicy::BeforeAck | FlushPolicy::Periodic { .. } => Fill::Nothing,
        }
    }

    fn adapt_pace(&mut self, now: Now) {
        let fill = self.fill();
        self.space.pace.adapt(fill, self.space.wanted, now.instant);
    }

    fn stride(&self) -> u64 {
        self.space.pace.stride(self.fill())
    }

    /// For a segment that holds `size` bytes.
    fn reach(&self, size: u64) -> Reach {
        let (segment_limit, at_least) = (self.config.segment_limit(), size + self.space.wanted);
        Reach {
            fill: self.fill(),
            ready: (size + self.space.pace.lead())
                .min(segment_limit)
                .max(at_least),
            at_least,
            populated: size + self.space.pace.populated_lead(),
            segment_limit,
        }
    }

    /// The active segment's next step.
    fn plan_step(&mut self, size: u64, now: Now) -> Work {
        self.adapt_pace(now);
        self.cool_by_size();
        let (reach, stride) = (self.reach(size), self.stride());
        let live = self.segments.back_mut().and_then(|s| s.live.as_deref_mut());
        let room = &mut live.expect("a segment is active").room;
        room.next_step_at = size + stride;
        let growth = room.growth(size, reach);
        self.plan_growth(growth)
    }

    fn plan_growth(&mut self, mut growth: Growth) -> Work {
        self.space.working_on = Some(growth.number);
        let (folder, limit) = (self.folder.clone(), self.config.segment_limit());
        Work::new(move || {
            let grown = growth.run(limit).map_err(Fault::io(&folder.dir));
            Outcome::Prepared(grown.map(|()| Prepared::Grown(growth)))
        })
    }

    fn apply_growth(&mut self, growth: Growth) {
        let lives = self
            .segments
            .range_mut(self.sealed..)
            .filter_map(|s| s.live.as_deref_mut());
        let mut rooms = lives
            .map(|live| &mut live.room)
            .chain(&mut self.space.spare);
        if let Some(room) = rooms.find(|room| room.number == growth.number) {
            let replaced = room.mapped != growth.mapped;
            let old = room.grow(growth);
            if replaced {
                self.cooling.discard(old);
            }
        }
    }

    fn plan_spare(&mut self, now: Now) -> Work {
        self.adapt_pace(now);
        self.cool_by_size();
        let (folder, number, reach) =
            (self.folder.clone(), self.space.next_number(), self.reach(0));
        let (durable, stride) = (self.config.flush == FlushPolicy::BeforeAck, self.stride());
        Work::new(move || {
            let made = make_spare(&folder, number, reach, durable);
            if made.is_err() {
                let _ = folder.remove(Name::Spare(number));
            }
            Outcome::Prepared(made.map(|mut room| {
                room.next_step_at = stride;
                Prepared::Spare(Box::new(room))
            }))
        })
    }

    /// Reopens the last segment for appends, after a restart or a truncation.
    fn plan_resume(&mut self, summary: Summary) -> Work {
        let (folder, number) = (self.folder.clone(), self.space.next_number());
        let limit = self.config.segment_limit();
        let reopen = move || {
            let file = folder.open_segment(summary.base)?;
            let (marks, damage) = index::load(&folder, &summary, &*file);
            damage.map_or(Ok(()), Err)?;
            // The first append shares a page with the last one, and must not have to read it.
            let path = folder.path(Name::Log(summary.base));
            file.read_at(summary.size - 1, &mut [0])
                .map_err(Fault::io(&path))?;
            // A process that died while truncating may have left the cut in the cache only.
            file.sync().map_err(Fault::sync(&path))?;
            folder.sync()?;
            let mut room =
                Room::new(number, file, summary.size, limit).map_err(Fault::io(&path))?;
            (room.index, room.name_is_durable) = (Index::with_marks(marks), true);
            Ok(Prepared::Resumed(summary, Box::new(room)))
        };
        Work::new(move || Outcome::Prepared(reopen()))
    }

    fn resume(&mut self, summary: Summary, room: Room) {
        let Some(last) = self
            .segments
            .back_mut()
            .filter(|last| last.summary == summary)
        else {
            return self.cooling.discard(room);
        };
        last.live = Some(Box::new(Live {
            room,
            resumed: Some(summary),
            producers_before: Arc::new(self.producers.clone()),
            hot_from: summary.size,
            size_at_last_sweep: summary.size,
        }));
        self.sealed -= 1;
    }

    /// Gives back the space ahead: all of it after a torn write, and most of it when idle.
    fn plan_shrink(&mut self) -> Work {
        let untorn = self.space.torn;
        let keep = if untorn { 0 } else { IDLE_LEAD_BYTES };
        (self.space.has_surplus, self.space.pace) = (false, Pace::default());
        let spare = self.space.spare.take();
        let active = self.segments.range_mut(self.sealed..).next_back();
        let cut = active.and_then(|segment| {
            let room = &mut segment.live.as_deref_mut()?.room;
            room.ready = room.ready.min(segment.summary.size + keep);
            (room.populated, room.next_step_at) = (segment.summary.size, segment.summary.size + 1);
            self.space.working_on = Some(room.number);
            Some((room.file.clone(), room.ready))
        });
        let folder = self.folder.clone();
        let shrink = move || {
            if let Some((file, size)) = cut {
                file.set_size(size).map_err(Fault::io(&folder.dir))?;
            }
            if let Some(spare) = spare {
                folder.remove(Name::Spare(spare.number))?;
            }
            Ok(Prepared::Shrunk { untorn })
        };
        Work::new(move || Outcome::Prepared(shrink()))
    }

    fn note_full(&mut self, full: bool) {
        let dir = self.folder.dir.display();
        match (std::mem::replace(&mut self.space.full, full), full) {
            (false, true) => {
                tracing::warn!("the disk under {dir} is full; free space to go on writing")
            }
            (true, false) => tracing::info!("the disk under {dir} has space again"),
            _ => {}
        }
    }
}

/// A `durable` spare lets the first sync after the roll be like any other.
fn make_spare(folder: &Folder, number: u64, reach: Reach, durable: bool) -> Result<Room, Fault> {
    let path = folder.path(Name::Spare(number));
    let file = folder.create(Name::Spare(number))?;
    let mapped = reach.segment_limit.max(reach.ready).max(1);
    let mut room = Room::new(number, file, 0, mapped).map_err(Fault::io(&path))?;
    let mut growth = room.growth(0, reach);
    growth.run(reach.segment_limit).map_err(Fault::io(&path))?;
    room.grow(growth);
    if durable {
        room.file.sync().map_err(Fault::io(&path))?;
        folder.sync()?;
        room.name_is_durable = true;
    }
    Ok(room)
}
