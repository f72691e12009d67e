//! Kafka's four compression codecs, with a cap on what they may inflate to.

mod library;

use std::fmt;
use std::str::FromStr;

use super::BatchError;
use library::Implementation;

/// The most that one batch's records may inflate to. A kilobyte of zstd can claim gigabytes; this
/// is 64 times Kafka's default limit on a batch as sent.
pub const MAX_INFLATED_BYTES: usize = 64 << 20;

/// How a batch's records are compressed.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize,
)]
#[serde(rename_all = "lowercase")]
pub enum Codec {
    #[default]
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

impl Codec {
    /// Every codec, in the order of their ids.
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    /// The name in Kafka's `compression.type`.
    pub fn name(self) -> &'static str {
        ["none", "gzip", "snappy", "lz4", "zstd"][self as usize]
    }

    #[inline]
    pub(super) fn from_id(id: u8) -> Result<Self, BatchError> {
        let known = Self::ALL.get(usize::from(id));
        known.copied().ok_or(BatchError::UnknownCodec(id))
    }

    /// Appends the compressed form of `plain` to `out`.
    pub(super) fn compress(self, plain: &[u8], out: &mut Vec<u8>) -> Result<(), BatchError> {
        if self == Self::None {
            out.extend_from_slice(plain);
            return Ok(());
        }
        let compress = self.implementation()?.compress;
        compress(plain, out).expect("compressing into memory cannot fail");
        Ok(())
    }

    /// The plain records: `stored` itself, or at most `limit` bytes in `scratch`.
    #[inline]
    pub(super) fn inflate<'a>(
        self,
        stored: &'a [u8],
        scratch: &'a mut Vec<u8>,
        limit: usize,
    ) -> Result<&'a [u8], BatchError> {
        scratch.clear();
        if self == Self::None {
            return Ok(stored);
        }
        match (self.implementation()?.inflate)(stored, scratch, limit) {
            Ok(true) => Ok(scratch),
            Ok(false) => Err(BatchError::InflatesTooFar { limit }),
            Err(_) => Err(BatchError::Undecodable(self)),
        }
    }

    fn implementation(self) -> Result<Implementation, BatchError> {
        match self {
            #[cfg(feature = "gzip")]
            Self::Gzip => Ok(library::GZIP),
            #[cfg(feature = "snappy")]
            Self::Snappy => Ok(library::SNAPPY),
            #[cfg(feature = "lz4")]
            Self::Lz4 => Ok(library::LZ4),
            #[cfg(feature = "zstd")]
            Self::Zstd => Ok(library::ZSTD),
            _ => Err(BatchError::CodecNotBuilt(self)),
        }
    }
}

impl fmt::Display for Codec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Codec {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let named = |codec: &Self| codec.name().eq_ignore_ascii_case(name);
        Self::ALL.into_iter().find(named).ok_or_else(|| {
            format!("{name:?} is no compression codec; use none, gzip, snappy, lz4 or zstd")
        })
    }
}
