//! Lists of values, by key.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Keys with their values. Every combination of the values is a cell.
///
/// The keys are those of a plan file, such as `acks`, `rate` or `topic.segment.bytes`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Matrix {
    pub(super) axes: BTreeMap<String, Vec<String>>,
    /// Its values give way to what was asked for: it is no error if one of them fits no cell.
    pub(super) yields: bool,
    /// The one key that does not give way.
    pub(super) insists_on: Option<String>,
}

impl Matrix {
    /// One whose values give way to what was asked for.
    pub(super) fn yielding() -> Self {
        Self {
            yields: true,
            ..Self::default()
        }
    }

    pub(super) fn insist_on(&mut self, key: &str) {
        self.insists_on = Some(key.to_owned());
    }

    pub(super) fn remove(&mut self, key: &str) -> Option<Vec<String>> {
        self.axes.remove(key)
    }

    pub fn set(&mut self, key: &str, value: impl ToString) -> &mut Self {
        self.vary(key, [value])
    }

    pub fn vary<T: ToString>(
        &mut self,
        key: &str,
        values: impl IntoIterator<Item = T>,
    ) -> &mut Self {
        let words = values
            .into_iter()
            .map(|value| value.to_string().trim().to_owned());
        self.axes.insert(key.to_owned(), words.collect());
        self
    }

    pub fn get(&self, key: &str) -> Option<&[String]> {
        self.axes.get(key).map(Vec::as_slice)
    }

    pub fn is_empty(&self) -> bool {
        self.axes.is_empty()
    }
}
