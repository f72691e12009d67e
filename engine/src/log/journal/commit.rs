//! The journal's format. A file is commits back to back, and then whatever it held before.

use serde::{Deserialize, Serialize};

use crate::Offset;
use crate::batch::crc32c;

const VERSION: u16 = 1;
/// The salt, the sequence, the version, the length of the rest, and a checksum of all else.
const HEADER_BYTES: usize = 26;
const CRC_AT: usize = 22;

/// Counts the commits of a journal, from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Sequence(pub(super) u64);

impl Sequence {
    pub(super) fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

/// What one sync made durable. The bytes of its entries follow it, in their order.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Commit {
    /// The logs have synced their own files past all earlier commits.
    pub(super) needed_from: Sequence,
    /// In the last commit of a file: the one that follows, so that its loss is noticed.
    pub(super) next_file: Option<u32>,
    pub(super) entries: Vec<Entry>,
}

/// Whole batches that were appended to a segment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Entry {
    /// The name of the log's folder.
    pub(super) log: String,
    pub(super) base: Offset,
    pub(super) position: u64,
    pub(super) length: u32,
    /// The offset after the batches.
    pub(super) end: Offset,
}

pub(super) enum Parsed {
    /// With where its entries' bytes begin, and its whole size.
    Commit(Commit, usize, usize),
    /// Another release wrote it.
    Version(u16),
    Invalid,
}

/// What each commit of a file begins with. The salt is random and changes whenever a file is
/// reused, so neither an old commit nor a record's value can pass for a commit.
pub(super) fn prefix(salt: u64, sequence: Sequence) -> [u8; 16] {
    (u128::from(salt) << 64 | u128::from(sequence.0)).to_be_bytes()
}

pub(super) fn read_prefix(bytes: &[u8]) -> Option<(u64, Sequence)> {
    let both = u128::from_be_bytes(*bytes.first_chunk()?);
    Some(((both >> 64) as u64, Sequence(both as u64)))
}

pub(super) fn encode(prefix: [u8; 16], commit: &Commit, data: &[u8]) -> Vec<u8> {
    let header = [&prefix[..], &VERSION.to_be_bytes(), &[0; 8]].concat();
    let mut bytes = postcard::to_extend(commit, header).expect("a vector takes any commit");
    bytes.extend_from_slice(data);
    let length = (bytes.len() - HEADER_BYTES) as u32;
    bytes[CRC_AT - 4..CRC_AT].copy_from_slice(&length.to_be_bytes());
    let crc = checksum(&bytes);
    bytes[CRC_AT..HEADER_BYTES].copy_from_slice(&crc.to_be_bytes());
    bytes
}

/// The commit at the front of `bytes`.
pub(super) fn parse(bytes: &[u8]) -> Parsed {
    let field = |at: usize| Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?));
    let whole = field(CRC_AT - 4).and_then(|length| bytes.get(..HEADER_BYTES + length as usize));
    let Some(whole) = whole.filter(|whole| Some(checksum(whole)) == field(CRC_AT)) else {
        return Parsed::Invalid;
    };
    match u16::from_be_bytes([whole[16], whole[17]]) {
        VERSION => postcard::take_from_bytes(&whole[HEADER_BYTES..])
            .map_or(Parsed::Invalid, |(commit, data)| {
                Parsed::Commit(commit, whole.len() - data.len(), whole.len())
            }),
        // Zeros have no version, whatever their checksum.
        0 => Parsed::Invalid,
        other => Parsed::Version(other),
    }
}

fn checksum(whole: &[u8]) -> u32 {
    crc32c(&whole[..CRC_AT]) ^ crc32c(&whole[HEADER_BYTES..])
}
