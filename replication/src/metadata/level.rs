//! The cluster's feature level, which is also the version of all that the controller stores and sends.
//!
//! Postcard is positional, so a reader must know which fields the writer had. A field that was
//! added at level 2 is marked `#[serde(with = "since_v2")]`: at level 1 it takes no bytes and reads
//! as its default. A new enum variant goes at the end, and is not used below its level.

use std::cell::Cell;
use std::fmt;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// What every node of a cluster understands. It only rises.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FeatureLevel(pub u8);

thread_local! {
    /// Serde passes no context to a field, so `encode` and `decode` leave the level here.
    static CODING_AT: Cell<FeatureLevel> = const { Cell::new(FeatureLevel::LATEST) };
}

impl FeatureLevel {
    /// The first release, which knew of no levels.
    pub const V1: Self = Self(1);
    pub const V2: Self = Self(2);
    /// The highest that this release supports.
    pub const LATEST: Self = Self::V2;

    pub(crate) fn is_supported(self) -> bool {
        (Self::V1..=Self::LATEST).contains(&self)
    }

    /// Appends `value` to `bytes`, without the fields of later levels.
    pub(crate) fn encode(self, value: &impl Serialize, bytes: Vec<u8>) -> Vec<u8> {
        self.scope(|| postcard::to_extend(value, bytes).expect("a vector has room"))
    }

    /// Returns the value, and the bytes that follow it.
    pub(crate) fn decode<T: DeserializeOwned>(self, bytes: &[u8]) -> postcard::Result<(T, &[u8])> {
        self.scope(|| postcard::take_from_bytes(bytes))
    }

    fn scope<T>(self, code: impl FnOnce() -> T) -> T {
        let outer = CODING_AT.replace(self);
        let outcome = code();
        CODING_AT.set(outer);
        outcome
    }
}

impl Default for FeatureLevel {
    fn default() -> Self {
        Self::V1
    }
}

impl fmt::Display for FeatureLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// For `#[serde(with)]`, on a field that level 1 does not have.
pub(crate) mod since_v2 {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::{CODING_AT, FeatureLevel};

    pub fn serialize<T: Serialize, S: Serializer>(value: &T, to: S) -> Result<S::Ok, S::Error> {
        match CODING_AT.get() >= FeatureLevel::V2 {
            true => value.serialize(to),
            false => to.serialize_unit(),
        }
    }

    pub fn deserialize<'de, T, D>(from: D) -> Result<T, D::Error>
    where
        T: Deserialize<'de> + Default,
        D: Deserializer<'de>,
    {
        match CODING_AT.get() >= FeatureLevel::V2 {
            true => T::deserialize(from),
            false => Ok(T::default()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Sample(u8, #[serde(with = "since_v2")] u8, u8);

    #[test]
    fn a_later_field_takes_no_bytes_at_an_earlier_level() {
        let (v1, v2) = (FeatureLevel::V1, FeatureLevel::V2);
        assert_eq!(v1.encode(&Sample(7, 8, 9), Vec::new()), [7, 9]);
        assert_eq!(v2.encode(&Sample(7, 8, 9), Vec::new()), [7, 8, 9]);
        assert_eq!(v1.decode(&[7, 9]), Ok((Sample(7, 0, 9), &[][..])));
        assert_eq!(v2.decode(&[7, 8, 9]), Ok((Sample(7, 8, 9), &[][..])));
    }
}
