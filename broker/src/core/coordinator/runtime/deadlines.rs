//! At most one deadline for each key, in the order in which they pass.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

#[derive(Debug, Default)]
pub(crate) struct Deadlines {
    by_key: BTreeMap<String, Instant>,
    by_time: BTreeSet<(Instant, String)>,
}

impl Deadlines {
    /// Sets, moves or removes the key's deadline. Returns whether it had one.
    pub(crate) fn set(&mut self, key: &str, deadline: Option<Instant>) -> bool {
        if self.by_key.get(key).copied() == deadline {
            return deadline.is_some();
        }
        let old = self.by_key.remove_entry(key);
        let had_one = old.is_some_and(|(key, at)| self.by_time.remove(&(at, key)));
        if let Some(at) = deadline {
            self.by_key.insert(key.to_owned(), at);
            self.by_time.insert((at, key.to_owned()));
        }
        had_one
    }

    pub(crate) fn contains(&self, key: &str) -> bool {
        self.by_key.contains_key(key)
    }

    pub(crate) fn len(&self) -> usize {
        self.by_key.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.by_key.is_empty()
    }

    pub(crate) fn next(&self) -> Option<Instant> {
        self.by_time.first().map(|&(at, _)| at)
    }

    /// Removes and returns a key whose deadline has passed.
    pub(crate) fn pop_due(&mut self, now: Instant) -> Option<String> {
        self.next().filter(|&at| at <= now)?;
        self.pop_first()
    }

    pub(crate) fn pop_first(&mut self) -> Option<String> {
        let (_, key) = self.by_time.pop_first()?;
        self.by_key.remove(&key);
        Some(key)
    }
}
