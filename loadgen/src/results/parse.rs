//! Settings that are typed and stored as words.

use std::fmt;
use std::str::FromStr;

/// A word that is not a value of its setting.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{found:?} is not a valid {setting}: use {expected}")]
pub struct ParseSettingError {
    setting: &'static str,
    found: String,
    expected: String,
}

pub(super) fn invalid(setting: &'static str, found: &str, expected: &str) -> ParseSettingError {
    ParseSettingError {
        setting,
        found: found.into(),
        expected: expected.into(),
    }
}

/// Reads a setting from a string or an integer, since plans say both `acks = 1` and `acks = "all"`.
pub(super) struct WordVisitor<T>(pub std::marker::PhantomData<T>);

impl<T: FromStr<Err = ParseSettingError>> serde::de::Visitor<'_> for WordVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a word or a whole number")
    }

    fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_i64<E: serde::de::Error>(self, number: i64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_u64<E: serde::de::Error>(self, number: u64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }
}

macro_rules! stored_as_words {
    ($($setting:ty),*) => {$(
        impl serde::Serialize for $setting {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $setting {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_any(super::parse::WordVisitor(std::marker::PhantomData))
            }
        }
    )*};
}

pub(super) use stored_as_words;
