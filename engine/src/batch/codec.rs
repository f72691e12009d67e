//! Kafka's four compression codecs, with a cap on what they may inflate to.

use std::fmt;
use std::io::{self, Read, Write};
use std::str::FromStr;

use super::BatchError;

/// The most that one batch's records may inflate to. A kilobyte of zstd can claim gigabytes; this
/// is 64 times Kafka's default limit on a batch as sent.
pub const MAX_INFLATED_BYTES: usize = 64 << 20;

/// Java's snappy framing: this magic, two version numbers, then length-prefixed raw blocks.
const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
const XERIAL_VERSIONS: [u8; 8] = [0, 0, 0, 1, 0, 0, 0, 1];
const XERIAL_BLOCK_BYTES: usize = 32 << 10;
/// Kafka's default `compression.zstd.level`.
const ZSTD_LEVEL: i32 = 3;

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
    pub(super) fn compress(self, plain: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        match self {
            Self::None => out.extend_from_slice(plain),
            Self::Gzip => {
                let mut encoder =
                    flate2::write::GzEncoder::new(out, flate2::Compression::default());
                encoder.write_all(plain)?;
                encoder.finish()?;
            }
            Self::Snappy => {
                out.extend_from_slice(XERIAL_MAGIC);
                out.extend_from_slice(&XERIAL_VERSIONS);
                let mut encoder = snap::raw::Encoder::new();
                for block in plain.chunks(XERIAL_BLOCK_BYTES) {
                    let packed = encoder.compress_vec(block)?;
                    out.extend_from_slice(&(packed.len() as u32).to_be_bytes());
                    out.extend_from_slice(&packed);
                }
            }
            Self::Lz4 => {
                // Java reads only independent blocks, which is this encoder's default.
                let frame = lz4_flex::frame::FrameInfo::new()
                    .block_size(lz4_flex::frame::BlockSize::Max64KB);
                let mut encoder = lz4_flex::frame::FrameEncoder::with_frame_info(frame, out);
                encoder.write_all(plain)?;
                encoder.finish()?;
            }
            Self::Zstd => out.extend_from_slice(&zstd::bulk::compress(plain, ZSTD_LEVEL)?),
        }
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
        let fits = match self {
            Self::None => return Ok(stored),
            Self::Gzip => drain(flate2::bufread::MultiGzDecoder::new(stored), scratch, limit),
            Self::Snappy => inflate_snappy(stored, scratch, limit),
            Self::Lz4 => inflate_lz4(stored, scratch, limit),
            Self::Zstd => zstd::Decoder::with_buffer(stored).and_then(|z| drain(z, scratch, limit)),
        };
        match fits {
            Ok(true) => Ok(scratch),
            Ok(false) => Err(BatchError::InflatesTooFar { limit }),
            Err(_) => Err(BatchError::Undecodable(self)),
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

/// Each of these says whether the output stayed within `limit`.
fn drain(decoder: impl Read, out: &mut Vec<u8>, limit: usize) -> io::Result<bool> {
    decoder.take(limit as u64 + 1).read_to_end(out)?;
    Ok(out.len() <= limit)
}

fn inflate_lz4(mut stored: &[u8], out: &mut Vec<u8>, limit: usize) -> io::Result<bool> {
    let fits = drain(lz4_flex::frame::FrameDecoder::new(&mut stored), out, limit)?;
    // Clients disagree about bytes after the first frame, so none may be stored.
    if fits && !stored.is_empty() {
        return Err(io::ErrorKind::InvalidData.into());
    }
    Ok(fits)
}

fn inflate_snappy(stored: &[u8], out: &mut Vec<u8>, limit: usize) -> io::Result<bool> {
    let Some(framed) = stored.strip_prefix(XERIAL_MAGIC) else {
        return inflate_snappy_block(stored, out, limit);
    };
    let cut_short = io::ErrorKind::UnexpectedEof;
    let mut blocks = framed.get(XERIAL_VERSIONS.len()..).ok_or(cut_short)?;
    while !blocks.is_empty() {
        let (length, rest) = blocks.split_first_chunk().ok_or(cut_short)?;
        let length = u32::from_be_bytes(*length) as usize;
        let (block, rest) = rest.split_at_checked(length).ok_or(cut_short)?;
        if !inflate_snappy_block(block, out, limit)? {
            return Ok(false);
        }
        blocks = rest;
    }
    Ok(true)
}

fn inflate_snappy_block(block: &[u8], out: &mut Vec<u8>, limit: usize) -> io::Result<bool> {
    /// Snappy's densest element turns 3 bytes into 64.
    const MAX_RATIO: usize = 22;
    let (start, claimed) = (out.len(), snap::raw::decompress_len(block)?);
    if claimed > block.len() * MAX_RATIO {
        return Err(io::ErrorKind::InvalidData.into());
    }
    if claimed > limit - start {
        return Ok(false);
    }
    out.resize(start + claimed, 0);
    snap::raw::Decoder::new().decompress(block, &mut out[start..])?;
    Ok(true)
}
