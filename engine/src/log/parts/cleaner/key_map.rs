//! The last offset of each key. It holds whole keys, so no two can collide.
#![allow(clippy::disallowed_types, reason = "the map's order is never used")]

use std::collections::HashMap;

use crate::Offset;

/// A slot in a table that may be growing, and the allocator's share of a key.
const BYTES_PER_ENTRY: u64 = 112;

#[derive(Debug, Default)]
pub struct KeyMap {
    /// Its hasher is seeded, since clients choose the keys.
    offsets: HashMap<Box<[u8]>, Offset>,
    bytes: u64,
}

impl KeyMap {
    pub fn insert(&mut self, key: &[u8], offset: Offset) {
        if let Some(last) = self.offsets.get_mut(key) {
            *last = offset;
        } else {
            self.offsets.insert(key.into(), offset);
            self.bytes += key.len() as u64 + BYTES_PER_ENTRY;
        }
    }

    pub fn is_superseded(&self, key: &[u8], offset: Offset) -> bool {
        self.offsets.get(key).is_some_and(|&last| last > offset)
    }

    /// The memory that it takes, at most.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }
}
