//! An open, mapped segment file, and the work of extending it ahead of the appends.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::pace::Fill;
use crate::disk::{DiskFile, Mapping, is_full, write_zeros};
use crate::segment::{Index, WriteTable};

#[derive(Debug)]
pub struct SegmentFile {
    /// Unique in this log since it was opened. A spare is named after it.
    pub number: u64,
    pub file: Arc<dyn DiskFile>,
    /// It covers at least the hot bytes and the space that is ready.
    pub map: Arc<dyn Mapping>,
    pub index: Index,
    pub writes_in_place: bool,
    pub name_is_durable: bool,
    /// Appends may go up to here. Only the writer's tasks touch the file beyond it.
    pub ready: u64,
    pub populated: u64,
    /// The segment size at which the next extension is due.
    pub extend_at: u64,
    /// Where the mapping ends.
    pub mapped: u64,
    /// If the file is a reused one. That is never extended, and is cut only once it is synced.
    pub table: Option<WriteTable>,
}

/// How far to prepare a file.
#[derive(Clone, Debug)]
pub struct Goal {
    pub fill: Fill,
    pub ready: u64,
    /// Will do if the disk is too full for more.
    pub at_least: u64,
    pub populated: u64,
    /// What to map, if the present mapping is too short.
    pub mapped: Range<u64>,
}

/// An order to extend a file, which comes back with what was achieved.
#[derive(Debug)]
pub struct Extension {
    pub number: u64,
    pub fill: Fill,
    pub allocate: Range<u64>,
    file: Arc<dyn DiskFile>,
    map: Arc<dyn Mapping>,
    remap: Option<Range<u64>>,
    at_least: u64,
    populate: Range<u64>,
}

impl SegmentFile {
    /// For a file that holds `size` bytes of batches.
    pub fn new(
        number: u64,
        file: Arc<dyn DiskFile>,
        size: u64,
        mapped: Range<u64>,
    ) -> io::Result<Self> {
        Ok(Self {
            number,
            map: file.map(mapped.clone())?,
            writes_in_place: file.writes_in_place(),
            file,
            index: Index::default(),
            name_is_durable: false,
            ready: size,
            populated: size,
            extend_at: size,
            mapped: mapped.end,
            table: None,
        })
    }

    pub fn reused(number: u64, file: Arc<dyn DiskFile>, table: WriteTable) -> io::Result<Self> {
        let mut reused = Self::new(number, file, table.capacity, 0..table.capacity)?;
        (reused.table, reused.extend_at) = (Some(table), u64::MAX);
        reused.index.reserve(table.capacity);
        Ok(reused)
    }

    /// The size at which its segment rolls.
    #[inline]
    pub fn limit(&self, configured: u64) -> u64 {
        (self.table).map_or(configured, |_| self.ready.min(configured))
    }

    /// For a segment that holds `size` bytes.
    pub fn extension(&self, size: u64, goal: Goal) -> Extension {
        let remap = (goal.ready > self.mapped).then_some(goal.mapped);
        // A new mapping has none of the old one's pages.
        let from = match remap {
            Some(_) => size,
            None => self.populated.max(size),
        };
        let populates = goal.fill == Fill::Pages && self.writes_in_place;
        let to = if populates { goal.populated } else { from };
        Extension {
            number: self.number,
            fill: goal.fill,
            allocate: self.ready..goal.ready.max(self.ready),
            file: self.file.clone(),
            map: self.map.clone(),
            remap,
            at_least: goal.at_least,
            populate: from..to.max(from),
        }
    }

    /// Takes in a finished extension. Returns the mapping that it replaces, if any.
    pub fn extend(&mut self, extension: Extension) -> Option<Arc<dyn Mapping>> {
        (self.ready, self.populated) = (extension.allocate.end, extension.populate.end);
        self.index.reserve(self.ready);
        let mapped = extension.remap?;
        Some(self.replace_map(extension.map, mapped.end))
    }

    pub fn replace_map(&mut self, map: Arc<dyn Mapping>, end: u64) -> Arc<dyn Mapping> {
        self.mapped = end;
        std::mem::replace(&mut self.map, map)
    }
}

impl Extension {
    pub fn run(&mut self) -> io::Result<()> {
        if let Some(range) = &self.remap {
            self.map = self.file.map(range.clone())?;
        }
        match self.allocate() {
            Err(error) if is_full(&error) && self.at_least > self.allocate.start => {
                self.allocate.end = self.at_least;
                self.allocate()?;
            }
            other => other?,
        }
        self.populate.end = self.populate.end.min(self.allocate.end);
        if !self.populate.is_empty() {
            self.map.populate_for_write(self.populate.clone())?;
        }
        Ok(())
    }

    fn allocate(&self) -> io::Result<()> {
        let range = self.allocate.clone();
        let allocated = (self.file.allocate(range.clone())).and_then(|()| match self.fill {
            Fill::Zeros => write_zeros(&*self.file, range.clone()),
            Fill::Nothing | Fill::Pages => Ok(()),
        });
        if allocated.as_ref().is_err_and(is_full) {
            // A failed allocation keeps what it got, which the checkpoint and other logs need.
            self.file.set_size(range.start)?;
        }
        allocated
    }
}
