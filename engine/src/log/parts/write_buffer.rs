//! Group commit's other half: small batches that wait for the same sync share one write too.
//!
//! Only records that nobody may acknowledge before a sync are held back, so the death of the
//! process loses nothing more. They are written before anything reads or syncs them.

use std::io;
use std::sync::Arc;

use crate::disk::DiskFile;

/// Copying a larger batch costs more than a system call of its own.
const MAX_BATCH_BYTES: usize = 8 << 10;
const MAX_BUFFERED_BYTES: usize = 128 << 10;

#[derive(Debug, Default)]
pub struct WriteBuffer {
    /// The file and position that `bytes` belong at. `None` while there are none.
    place: Option<(Arc<dyn DiskFile>, u64)>,
    bytes: Vec<u8>,
}

impl WriteBuffer {
    /// Holds the bytes back, or writes them after those that were. The space must be allocated, so
    /// that only a failing disk can refuse them later.
    pub fn add(&mut self, file: &Arc<dyn DiskFile>, position: u64, bytes: &[u8]) -> io::Result<()> {
        let is_small = bytes.len() <= MAX_BATCH_BYTES;
        // Position 0 is the start of another segment.
        if !is_small || position == 0 || self.bytes.len() + bytes.len() > MAX_BUFFERED_BYTES {
            self.flush()?;
        }
        if !is_small {
            return file.write_at(position, bytes);
        }
        self.place.get_or_insert_with(|| (file.clone(), position));
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }

    /// For an idle log.
    pub fn shrink(&mut self) {
        self.bytes.shrink_to_fit();
    }

    #[inline]
    pub fn flush(&mut self) -> io::Result<()> {
        if let Some((file, position)) = &self.place {
            file.write_at(*position, &self.bytes)?;
            self.place = None;
            self.bytes.clear();
        }
        Ok(())
    }
}
