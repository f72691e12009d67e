//! A voter's one file: a base frame and then appended frames, each synced before it counts.
//!
//! Layout, big-endian: the magic `ACKLRAFT` and a `u32` feature level; two marks, each a CRC-32C and a
//! `u64` length that is known to be synced; then frames, each a CRC-32C of the rest, a `u32`
//! length and a body; then zeros. A bad frame below the higher mark is damage, and one above it is
//! a torn write. The marks are written in turn, so that a power cut spoils at most one.

use std::any::Any;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use acklog_engine::Disk;
use acklog_engine::disk::{DiskFile, is_full};
use crc_fast::CrcAlgorithm::Crc32Iscsi;

use super::VoterError;
use crate::metadata::FeatureLevel;

const FILE_NAME: &str = "metadata.raft";
const REPLACEMENT_NAME: &str = "metadata.raft.tmp";
/// The file as it was when the voter last gave it up. Nothing reads it.
const FORMER_NAME: &str = "metadata.raft.old";
const LOCK_NAME: &str = ".lock";
const MAGIC: &[u8; 8] = b"ACKLRAFT";
const MARKS_AT: [usize; 2] = [12, 24];
const FRAMES_AT: usize = 36;
/// Space held ahead, so that the controller can still move leaders off a disk that has filled.
const MAX_RESERVE_BYTES: u64 = 1 << 20;

pub(super) struct Journal {
    disk: Arc<dyn Disk>,
    dir: PathBuf,
    /// `None` until the first `replace`.
    file: Option<Arc<dyn DiskFile>>,
    /// How the frames' bodies are encoded.
    level: FeatureLevel,
    base_bytes: u64,
    end: u64,
    reserved_to: u64,
    next_mark: usize,
    compact_after_bytes: u64,
    _lock: Box<dyn Any + Send + Sync>,
}

/// After `Full` the journal is as it was, and the write may be tried again.
#[derive(Debug)]
pub(super) enum WriteError {
    Full(io::Error),
    Failed(io::Error),
}

impl Journal {
    /// Locks the directory. Go on with `load` or `set_aside`.
    pub fn lock(
        disk: Arc<dyn Disk>,
        dir: &Path,
        compact_after_bytes: u64,
    ) -> Result<Self, VoterError> {
        let failed = |error: io::Error| match error.kind() {
            io::ErrorKind::WouldBlock => VoterError::Locked { dir: dir.into() },
            _ => VoterError::Disk {
                path: dir.into(),
                error,
            },
        };
        disk.create_dir(dir).map_err(failed)?;
        Ok(Self {
            _lock: disk.lock(&dir.join(LOCK_NAME)).map_err(failed)?,
            disk,
            dir: dir.into(),
            file: None,
            level: FeatureLevel::V1,
            base_bytes: 0,
            end: 0,
            reserved_to: 0,
            next_mark: 0,
            compact_after_bytes,
        })
    }

    /// Returns the frames' bodies, of which a new directory has none.
    pub fn load(&mut self) -> Result<Vec<Vec<u8>>, VoterError> {
        let dir = self.dir.clone();
        let failed = |error| VoterError::Disk {
            path: dir.clone(),
            error,
        };
        let file = match self.disk.open(&self.path()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            other => other.map_err(failed)?,
        };
        let bytes = read_from_disk(&*file).map_err(failed)?;
        let (frames, synced) = self.parse(&bytes)?;
        // Eviction is only advice. If a sync failed, the next one writes only what is dirty again.
        if synced < self.end {
            let unproven = &bytes[synced as usize..self.end as usize];
            file.write_at(synced, unproven).map_err(failed)?;
        }
        // A torn frame must not join a later one.
        if bytes[self.end as usize..].iter().any(|&byte| byte != 0) {
            file.set_size(self.end).map_err(failed)?;
        }
        file.sync().map_err(failed)?;
        self.disk.sync_dir(&dir).map_err(failed)?;
        self.file = Some(file);
        self.write_mark();
        Ok(frames)
    }

    /// Moves the file out of the way, if there is one. Go on with `replace`.
    pub fn set_aside(&mut self) -> Result<(), WriteError> {
        self.file = None;
        match self.disk.rename(&self.path(), &self.dir.join(FORMER_NAME)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
            _ => Ok(()),
        }
    }

    pub fn path(&self) -> PathBuf {
        self.dir.join(FILE_NAME)
    }

    pub fn level(&self) -> FeatureLevel {
        self.level
    }

    /// Durable on return.
    pub fn append(&mut self, body: &[u8]) -> Result<(), WriteError> {
        let file = self.file.clone().expect("a base frame comes first");
        let frame = frame(body);
        let end = self.end + frame.len() as u64;
        let reserve = self.compact_after_bytes.min(MAX_RESERVE_BYTES);
        if end + reserve / 2 > self.reserved_to && file.allocate(self.end..end + reserve).is_ok() {
            self.reserved_to = end + reserve;
        }
        file.write_at(self.end, &frame).map_err(WriteError::from)?;
        file.sync().map_err(WriteError::Failed)?;
        self.end = end;
        self.write_mark();
        Ok(())
    }

    /// Atomically makes `body` the only frame.
    pub fn replace(&mut self, body: &[u8], level: FeatureLevel) -> Result<(), WriteError> {
        let frame = frame(body);
        let end = (FRAMES_AT + frame.len()) as u64;
        let version = u32::from(level.0).to_be_bytes();
        let bytes = [&MAGIC[..], &version, &mark(end), &mark(end), &frame].concat();
        let replacement = self.dir.join(REPLACEMENT_NAME);
        let file = self.disk.create(&replacement)?;
        file.write_at(0, &bytes)?;
        file.sync()?;
        self.disk.rename(&replacement, &self.path())?;
        self.disk.sync_dir(&self.dir).map_err(WriteError::Failed)?;
        (self.file, self.level) = (Some(file), level);
        (self.base_bytes, self.end, self.reserved_to) = (end, end, end);
        Ok(())
    }

    /// Waiting for as many bytes as the base holds keeps the cost of compaction linear.
    pub fn wants_compaction(&self) -> bool {
        self.end - self.base_bytes > self.compact_after_bytes.max(self.base_bytes)
    }

    /// The next sync makes the mark durable. A mark that is lost only proves less.
    fn write_mark(&mut self) {
        if let Some(file) = &self.file
            && (file.write_at(MARKS_AT[self.next_mark] as u64, &mark(self.end))).is_ok()
        {
            self.next_mark ^= 1;
        }
    }

    /// Returns the frames' bodies, and the length that is known to be synced.
    fn parse(&mut self, bytes: &[u8]) -> Result<(Vec<Vec<u8>>, u64), VoterError> {
        let path = self.path();
        let damaged = |position: usize| VoterError::Damaged {
            path: path.clone(),
            position: position as u64,
        };
        if bytes.len() < FRAMES_AT || !bytes.starts_with(MAGIC) {
            return Err(damaged(0));
        }
        let found = u32::from_be_bytes(*bytes[MAGIC.len()..].first_chunk().expect("a header"));
        match u8::try_from(found).map(FeatureLevel) {
            Ok(level) if level.is_supported() => self.level = level,
            _ => return Err(VoterError::Version { path, found }),
        }
        let marks = MARKS_AT.map(|at| read_mark(&bytes[at..]));
        let synced = marks[0].max(marks[1]).ok_or_else(|| damaged(MARKS_AT[0]))?;
        self.next_mark = usize::from(marks[0] > marks[1]);
        let (mut frames, mut end) = (Vec::new(), FRAMES_AT);
        while let Some(body) = read_frame(&bytes[end..]) {
            end += 8 + body.len();
            if frames.is_empty() {
                self.base_bytes = end as u64;
            }
            frames.push(body.to_vec());
        }
        if (end as u64) < synced || frames.is_empty() {
            return Err(damaged(end));
        }
        self.end = end as u64;
        Ok((frames, synced))
    }
}

impl From<io::Error> for WriteError {
    fn from(error: io::Error) -> Self {
        match is_full(&error) {
            true => Self::Full(error),
            false => Self::Failed(error),
        }
    }
}

/// After a failed sync, the cache may show bytes that the disk never got.
fn read_from_disk(file: &dyn DiskFile) -> io::Result<Vec<u8>> {
    let size = file.size()?;
    file.evict(0..size)?;
    let mut bytes = vec![0; size as usize];
    file.read_at(0, &mut bytes)?;
    Ok(bytes)
}

fn frame(body: &[u8]) -> Vec<u8> {
    let length = u32::try_from(body.len()).expect("a frame under 4 GiB");
    sealed([&[0; 4], &length.to_be_bytes(), body].concat())
}

fn read_frame(bytes: &[u8]) -> Option<&[u8]> {
    let length = u32::from_be_bytes(*bytes.get(4..)?.first_chunk()?);
    Some(&unsealed(bytes.get(..8 + length as usize)?)?[4..])
}

fn mark(synced: u64) -> Vec<u8> {
    sealed([&[0; 4][..], &synced.to_be_bytes()].concat())
}

fn read_mark(bytes: &[u8]) -> Option<u64> {
    Some(u64::from_be_bytes(*unsealed(&bytes[..12])?.first_chunk()?))
}

/// Fills the first four bytes with the checksum of the rest.
fn sealed(mut bytes: Vec<u8>) -> Vec<u8> {
    let crc = crc_fast::checksum(Crc32Iscsi, &bytes[4..]) as u32;
    bytes[..4].copy_from_slice(&crc.to_be_bytes());
    bytes
}

fn unsealed(bytes: &[u8]) -> Option<&[u8]> {
    let (crc, rest) = bytes.split_first_chunk()?;
    (u32::from_be_bytes(*crc) == crc_fast::checksum(Crc32Iscsi, rest) as u32).then_some(rest)
}

#[cfg(test)]
mod tests {
    use acklog_engine::sim::MemDisk;

    use super::*;

    #[test]
    fn a_frame_whose_sync_failed_leaves_no_hole_under_later_ones() {
        let disk = MemDisk::new();
        let open = || Journal::lock(Arc::new(disk.clone()), Path::new("/c"), 1 << 10).unwrap();
        let mut journal = open();
        journal.replace(b"base", FeatureLevel::V1).unwrap();
        disk.fail_syncs(1);
        journal.append(b"failed").unwrap_err();
        drop(journal);

        let mut journal = open();
        let mut frames = journal.load().unwrap();
        journal.append(b"later").unwrap();
        frames.push(b"later".to_vec());
        drop(journal);
        disk.lose_unsynced();
        assert_eq!(open().load().unwrap(), frames);
    }
}
