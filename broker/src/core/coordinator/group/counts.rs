//! How many members name each topic, protocol or pattern.

use std::collections::BTreeMap;

#[derive(Debug, Default)]
pub(super) struct Counts(BTreeMap<String, usize>);

impl Counts {
    pub(super) fn of(&self, name: &str) -> usize {
        self.0.get(name).copied().unwrap_or(0)
    }

    pub(super) fn names(&self) -> impl ExactSizeIterator<Item = &String> {
        self.0.keys()
    }

    /// Says whether the name is new.
    pub(super) fn add(&mut self, name: &str) -> bool {
        match self.0.get_mut(name) {
            Some(count) => *count += 1,
            None => return self.0.insert(name.to_owned(), 1).is_none(),
        }
        false
    }

    /// Says whether that was the last.
    pub(super) fn remove(&mut self, name: &str) -> bool {
        match self.0.get_mut(name) {
            Some(count @ 2..) => *count -= 1,
            _ => return self.0.remove(name).is_some(),
        }
        false
    }
}
