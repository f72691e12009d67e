//! One simulated file's bytes: what the cache shows, and what the disk holds.

use std::ops::Range;
use std::{fmt, io};

/// Far smaller than a real sector, so that batches of a few dozen bytes get torn too.
const SECTOR_BYTES: usize = 64;

/// What a power cut does to changes that were not synced.
#[derive(Clone, Copy, Debug)]
pub(super) enum Survival {
    Nothing,
    Everything,
    Some,
}

impl Survival {
    pub(super) fn keeps(self, random: &mut fastrand::Rng) -> bool {
        match self {
            Self::Nothing => false,
            Self::Everything => true,
            Self::Some => random.u8(..4) > 0,
        }
    }
}

#[derive(Default)]
pub(super) struct Content {
    cached: Vec<u8>,
    durable: Vec<u8>,
    /// Reads that reach past this position fail.
    pub(super) unreadable_from: Option<u64>,
    /// Where the cache has changed since the last sync. May reach past its end.
    dirty: Vec<Range<usize>>,
}

impl Content {
    pub(super) fn bytes(&self) -> &[u8] {
        &self.cached
    }

    pub(super) fn write(&mut self, at: usize, bytes: &[u8]) {
        let range = at..at + bytes.len();
        if range.end > self.cached.len() {
            self.resize(range.end);
        }
        self.cached[range.clone()].copy_from_slice(bytes);
        self.mark_dirty(range);
    }

    pub(super) fn resize(&mut self, size: usize) {
        if size < self.cached.len() {
            self.mark_dirty(size..self.cached.len());
        }
        resize(&mut self.cached, size);
    }

    pub(super) fn sync(&mut self) {
        resize(&mut self.durable, self.cached.len());
        for range in self.dirty.drain(..) {
            let range = range.start.min(self.cached.len())..range.end.min(self.cached.len());
            self.durable[range.clone()].copy_from_slice(&self.cached[range]);
        }
    }

    pub(super) fn fail_sync(&mut self) {
        self.dirty.clear();
    }

    pub(super) fn evict(&mut self, range: Range<usize>) {
        if self.dirty.is_empty() && self.durable.len() == self.cached.len() {
            let range = range.start.min(self.cached.len())..range.end.min(self.cached.len());
            self.cached[range.clone()].copy_from_slice(&self.durable[range]);
        }
    }

    pub(super) fn flip_bit(&mut self, at: usize, bit: u8) -> io::Result<()> {
        *self
            .cached
            .get_mut(at)
            .ok_or(io::ErrorKind::UnexpectedEof)? ^= 1 << bit;
        if let Some(byte) = self.durable.get_mut(at) {
            *byte ^= 1 << bit;
        }
        Ok(())
    }

    pub(super) fn power_cut(&mut self, survival: Survival, random: &mut fastrand::Rng) {
        if self.durable.len() != self.cached.len() && survival.keeps(random) {
            resize(&mut self.durable, self.cached.len());
        }
        let both = self.durable.len().min(self.cached.len());
        for range in self.dirty.drain(..) {
            let (mut at, end) = (range.start, range.end.min(both));
            while at < end {
                let stop = (at + 1).next_multiple_of(SECTOR_BYTES).min(end);
                if survival.keeps(random) {
                    self.durable[at..stop].copy_from_slice(&self.cached[at..stop]);
                }
                at = stop;
            }
        }
        self.cached.clone_from(&self.durable);
    }

    fn mark_dirty(&mut self, range: Range<usize>) {
        match self.dirty.last_mut() {
            Some(last) if last.end == range.start => last.end = range.end,
            _ => self.dirty.push(range),
        }
    }
}

impl fmt::Debug for Content {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes, dirty at {:?}", self.cached.len(), self.dirty)
    }
}

/// `Vec::resize` goes byte by byte in a debug build, where simulations spend their time.
fn resize(bytes: &mut Vec<u8>, size: usize) {
    match size.checked_sub(bytes.len()) {
        Some(more) => bytes.extend_from_slice(&vec![0; more]),
        None => bytes.truncate(size),
    }
}
