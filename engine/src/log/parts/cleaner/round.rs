//! One round of cleaning. It travels with the job that takes its next step.

use std::ops::{ControlFlow, Range};

use super::filter::{Filter, Seen, Verdict};
use super::output::{Output, Replacement};
use crate::batch::{Batch, BatchError};
use crate::epochs::Epochs;
use crate::limits::CleaningPermit;
use crate::segment::{Folder, IndexEntry, Name, Scanner, Summary};
use crate::{Fault, LogConfig, Offset};

/// What a step reads. A truncation waits for the step that is running.
const STEP_BYTES: u64 = 1 << 20;

#[derive(Debug)]
pub struct Round {
    _permit: CleaningPermit,
    config: LogConfig,
    /// From the log's start to the end of the dirty records.
    segments: Vec<Summary>,
    epochs: Epochs,
    /// It ends early if the keys fill their memory.
    dirty: Range<Offset>,
    filter: Filter,
    phase: Phase,
    /// The places of the segments that are being merged.
    group: Range<usize>,
    /// The segment that is being read, and where.
    place: usize,
    at: IndexEntry,
}

#[derive(Debug)]
enum Phase {
    Mapping,
    /// Reading a lone segment, which is left as it is unless something goes. With what had been
    /// seen before it.
    Probing(Seen),
    Writing(Box<Output>),
}

#[derive(Debug)]
pub enum Step {
    /// With the bytes that it read and wrote, and a segment if it finished one.
    Took(Box<Round>, u64, Option<Replacement>),
    Finished {
        cleaned: Offset,
        first_tombstone: Option<Offset>,
        ended_below: Offset,
    },
    /// The records of the batch at this offset cannot be decoded.
    Undecodable(Offset, BatchError),
    /// The files of an abandoned round are gone.
    Tidied,
}

impl Round {
    pub fn new(
        permit: CleaningPermit,
        config: LogConfig,
        segments: Vec<Summary>,
        epochs: Epochs,
        dirty: Range<Offset>,
        filter: Filter,
    ) -> Box<Self> {
        let place = segments.partition_point(|segment| segment.end <= dirty.start);
        let mut round = Box::new(Self {
            _permit: permit,
            config,
            segments,
            epochs,
            dirty,
            filter,
            phase: Phase::Mapping,
            group: 0..0,
            place,
            at: IndexEntry::first(Offset(0)),
        });
        round.go_to(place);
        round
    }

    /// The round has no more use for the segments before this.
    pub fn first_needed(&self) -> Offset {
        (self.segments.get(self.group.start)).map_or(Offset::MAX, |first| first.base)
    }

    pub fn step(mut self: Box<Self>, folder: &Folder) -> Result<Step, Fault> {
        let is_mapping = matches!(self.phase, Phase::Mapping);
        let Some(&segment) = (self.segments.get(self.place)).filter(|it| it.base < self.dirty.end)
        else {
            if is_mapping {
                self.begin_group(0, folder)?;
                return Ok(Step::Took(self, 0, None));
            }
            return Ok(Step::Finished {
                cleaned: self.dirty.end,
                first_tombstone: self.filter.seen.first_tombstone,
                ended_below: self.filter.ended_below(self.dirty.end),
            });
        };

        let file = folder.open_segment(segment.base)?;
        let mut scanner = Scanner::new(&*file, self.at, segment.size);
        let (from, mut flow) = (self.at.position, ControlFlow::Continue(()));
        while flow.is_continue() && self.at.position < segment.size.min(from + STEP_BYTES) {
            let IndexEntry {
                position, offset, ..
            } = self.at;
            let next = scanner.next(|batch| self.epochs.confirm(batch.leader_epoch(), offset));
            let next =
                next.map_err(|flaw| folder.damage(Name::Log(segment.base), position, offset, flaw));
            let (_, batch) = next?.expect("the position lies inside the segment");
            flow = match self.visit(&batch) {
                Ok(flow) => flow,
                Err(error) => return Ok(Step::Undecodable(offset, error)),
            };
            self.at = scanner.mark();
        }
        let mut bytes = self.at.position - from;
        if let Phase::Writing(output) = &mut self.phase {
            bytes += output.flush(folder)?;
        }
        let replacement = self.move_on(segment, flow.is_break(), folder)?;
        Ok(Step::Took(self, bytes, replacement))
    }

    /// Breaks when the keys fill their memory, or a probe finds something to remove.
    fn visit(&mut self, batch: &Batch<'_>) -> Result<ControlFlow<()>, BatchError> {
        let is_in_range = batch.base_offset() < self.dirty.end;
        let breaks = match &mut self.phase {
            Phase::Mapping if batch.end_offset() <= self.dirty.start => false,
            Phase::Mapping => {
                let limit = self.config.compaction.map_or(0, |it| it.key_memory_bytes);
                self.filter.map_keys(batch)? >= limit
            }
            Phase::Probing(_) => is_in_range && !matches!(self.filter.judge(batch)?, Verdict::Keep),
            Phase::Writing(output) => {
                match is_in_range.then(|| self.filter.judge(batch)).transpose()? {
                    None | Some(Verdict::Keep) => output.push(batch),
                    Some(Verdict::Replace(bytes)) => output.push(&Batch::parse(bytes)?),
                    Some(Verdict::Remove) => output.skip(batch),
                }
                false
            }
        };
        Ok(if breaks {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        })
    }

    fn move_on(
        &mut self,
        segment: Summary,
        broke: bool,
        folder: &Folder,
    ) -> Result<Option<Replacement>, Fault> {
        let next = self.place + 1;
        match &mut self.phase {
            Phase::Mapping if broke => {
                self.dirty.end = self.at.offset;
                self.begin_group(0, folder)?;
            }
            Phase::Probing(before) if broke => {
                self.filter.seen = std::mem::take(before);
                self.phase = Phase::Writing(Output::create(folder, segment, segment)?.into());
                self.go_to(self.place);
            }
            _ if self.at.position < segment.size => {}
            Phase::Probing(_) => self.begin_group(next, folder)?,
            Phase::Writing(_) if next == self.group.end => {
                let Phase::Writing(output) = std::mem::replace(&mut self.phase, Phase::Mapping)
                else {
                    unreachable!("it was matched just now");
                };
                let replacement = output.finish(folder)?;
                self.begin_group(next, folder)?;
                return Ok(Some(replacement));
            }
            Phase::Mapping | Phase::Writing(_) => self.go_to(next),
        }
        Ok(None)
    }

    fn begin_group(&mut self, first: usize, folder: &Folder) -> Result<(), Fault> {
        let rest = &self.segments[first..];
        let in_range = rest.partition_point(|segment| segment.base < self.dirty.end);
        let count = group_size(&rest[..in_range], &self.config);
        self.phase = match count {
            1 => Phase::Probing(self.filter.seen.clone()),
            _ => Phase::Writing(Output::create(folder, rest[0], rest[count - 1])?.into()),
        };
        self.group = first..first + count;
        self.go_to(first);
        Ok(())
    }

    fn go_to(&mut self, place: usize) {
        self.place = place;
        if let Some(segment) = self.segments.get(place) {
            self.at = IndexEntry::first(segment.base);
        }
    }
}

/// How many of these, from the first on, a round merges into one segment. It is at least 1.
pub fn group_size(segments: &[Summary], config: &LogConfig) -> usize {
    let mut size = 0;
    let fits = |segment: &&Summary| {
        size += segment.size;
        // A segment expires with its newest record, which must not hold much older ones back.
        let is_near = config.retention_age.is_none()
            || segment.written <= segments[0].created + config.segment_age;
        size <= config.segment_limit() && is_near
    };
    segments.iter().take_while(fits).count().max(1)
}
