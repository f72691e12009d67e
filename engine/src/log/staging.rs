//! Group commit's other half: small batches that wait for the same sync share one write too.
//!
//! Only records that nobody may acknowledge before a sync are held back, so the death of the
//! process loses nothing more. They are written before anything reads or syncs them.

use std::io;
use std::sync::Arc;

use super::Log;
use super::space::Room;
use crate::Fault;
use crate::disk::DiskFile;

/// Copying a larger batch costs more than a system call of its own.
const MAX_BATCH_BYTES: usize = 8 << 10;
const MAX_STAGED_BYTES: usize = 128 << 10;

#[derive(Debug, Default)]
pub(super) struct Staging {
    /// The file and position that `bytes` belong at. `None` while there are none.
    place: Option<(Arc<dyn DiskFile>, u64)>,
    bytes: Vec<u8>,
}

impl Staging {
    /// Holds the bytes back, or writes them after those that were. The space must be allocated, so
    /// that only a failing disk can refuse them later.
    pub(super) fn add(&mut self, room: &Room, position: u64, bytes: &[u8]) -> io::Result<()> {
        let is_small = bytes.len() <= MAX_BATCH_BYTES;
        // Position 0 is the start of another segment.
        if !is_small || position == 0 || self.bytes.len() + bytes.len() > MAX_STAGED_BYTES {
            self.write()?;
        }
        if !is_small {
            return room.file.write_at(position, bytes);
        }
        self.place
            .get_or_insert_with(|| (room.file.clone(), position));
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }

    /// For an idle log.
    pub(super) fn shrink(&mut self) {
        self.bytes.shrink_to_fit();
    }

    #[inline]
    fn write(&mut self) -> io::Result<()> {
        if let Some((file, position)) = &self.place {
            file.write_at(*position, &self.bytes)?;
            self.place = None;
            self.bytes.clear();
        }
        Ok(())
    }
}

impl Log {
    /// The log already counts these records as its own, so a failure takes it offline.
    #[inline]
    pub(super) fn write_staged(&mut self) {
        if self.failure.is_none()
            && let Err(error) = self.staging.write()
        {
            self.failure = Some(Fault::sync(&self.folder.dir)(error));
        }
    }
}
