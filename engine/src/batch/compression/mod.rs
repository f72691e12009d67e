//! Kafka's four compression codecs, with a cap on what they may inflate to.

mod library;

use super::codec::Codec;
use super::error::BatchError;
use library::Implementation;

/// The most that one batch's records may inflate to. A kilobyte of zstd can claim gigabytes; this
/// is 64 times Kafka's default limit on a batch as sent.
pub const MAX_INFLATED_BYTES: usize = 64 << 20;

impl Codec {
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
