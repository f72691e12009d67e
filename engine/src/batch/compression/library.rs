//! Each codec's calls into its library. Each is a cargo feature.

use std::io;

pub(super) struct Implementation {
    /// Appends the compressed form of the first argument.
    pub(super) compress: fn(&[u8], &mut Vec<u8>) -> io::Result<()>,
    /// Says whether the output stayed within the limit.
    pub(super) inflate: fn(&[u8], &mut Vec<u8>, usize) -> io::Result<bool>,
}

#[cfg(feature = "gzip")]
pub(super) const GZIP: Implementation = Implementation {
    compress: |plain, out| {
        let mut encoder = flate2::write::GzEncoder::new(out, flate2::Compression::default());
        io::Write::write_all(&mut encoder, plain)?;
        encoder.finish().map(drop)
    },
    inflate: |stored, out, limit| drain(flate2::bufread::MultiGzDecoder::new(stored), out, limit),
};

#[cfg(feature = "lz4")]
pub(super) const LZ4: Implementation = Implementation {
    compress: |plain, out| {
        use lz4_flex::frame::{BlockSize, FrameEncoder, FrameInfo};
        // Java reads only independent blocks, which is this encoder's default.
        let frame = FrameInfo::new().block_size(BlockSize::Max64KB);
        let mut encoder = FrameEncoder::with_frame_info(frame, out);
        io::Write::write_all(&mut encoder, plain)?;
        Ok(encoder.finish().map(drop)?)
    },
    inflate: |mut stored, out, limit| {
        let fits = drain(lz4_flex::frame::FrameDecoder::new(&mut stored), out, limit)?;
        // Clients disagree about bytes after the first frame, so none may be stored.
        if fits && !stored.is_empty() {
            return Err(io::ErrorKind::InvalidData.into());
        }
        Ok(fits)
    },
};

#[cfg(feature = "zstd")]
pub(super) const ZSTD: Implementation = Implementation {
    compress: |plain, out| {
        /// Kafka's default `compression.zstd.level`.
        const LEVEL: i32 = 3;
        out.extend_from_slice(&zstd::bulk::compress(plain, LEVEL)?);
        Ok(())
    },
    inflate: |stored, out, limit| drain(zstd::Decoder::with_buffer(stored)?, out, limit),
};

#[cfg(feature = "snappy")]
pub(super) const SNAPPY: Implementation = Implementation {
    compress: snappy::compress,
    inflate: snappy::inflate,
};

#[cfg(any(feature = "gzip", feature = "lz4", feature = "zstd"))]
fn drain(decoder: impl io::Read, out: &mut Vec<u8>, limit: usize) -> io::Result<bool> {
    io::Read::read_to_end(&mut decoder.take(limit as u64 + 1), out)?;
    Ok(out.len() <= limit)
}

#[cfg(feature = "snappy")]
mod snappy {
    use std::io;

    /// Java's snappy framing: this magic, two version numbers, then length-prefixed raw blocks.
    const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
    const XERIAL_VERSIONS: [u8; 8] = [0, 0, 0, 1, 0, 0, 0, 1];
    const XERIAL_BLOCK_BYTES: usize = 32 << 10;

    pub(super) fn compress(plain: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        out.extend_from_slice(XERIAL_MAGIC);
        out.extend_from_slice(&XERIAL_VERSIONS);
        let mut encoder = snap::raw::Encoder::new();
        for block in plain.chunks(XERIAL_BLOCK_BYTES) {
            let packed = encoder.compress_vec(block)?;
            out.extend_from_slice(&(packed.len() as u32).to_be_bytes());
            out.extend_from_slice(&packed);
        }
        Ok(())
    }

    pub(super) fn inflate(stored: &[u8], out: &mut Vec<u8>, limit: usize) -> io::Result<bool> {
        let Some(framed) = stored.strip_prefix(XERIAL_MAGIC) else {
            return inflate_block(stored, out, limit);
        };
        let cut_short = io::ErrorKind::UnexpectedEof;
        let mut blocks = framed.get(XERIAL_VERSIONS.len()..).ok_or(cut_short)?;
        while !blocks.is_empty() {
            let (length, rest) = blocks.split_first_chunk().ok_or(cut_short)?;
            let length = u32::from_be_bytes(*length) as usize;
            let (block, rest) = rest.split_at_checked(length).ok_or(cut_short)?;
            if !inflate_block(block, out, limit)? {
                return Ok(false);
            }
            blocks = rest;
        }
        Ok(true)
    }

    fn inflate_block(block: &[u8], out: &mut Vec<u8>, limit: usize) -> io::Result<bool> {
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
}
