//! Bytes from a socket, cut into frames.

use std::io;

use super::{LENGTH_BYTES, MAX_IDLE_BUFFER};

/// A new connection's read buffer. It doubles whenever a read fills it.
pub(super) const MIN_READ_BUFFER: usize = 4 << 10;
/// The buffer grows past this only for one larger frame, so that a read stays in the CPU's cache.
const MAX_READ_AHEAD: usize = 256 << 10;

/// The peer announced a frame that is negative in length or above the connection's limit.
#[derive(Debug, thiserror::Error)]
#[error("a frame of {length} bytes is outside the limit of {limit} bytes")]
pub struct FrameTooLarge {
    pub length: i32,
    pub limit: usize,
}

/// Bytes received and not yet consumed. Memory follows what arrived, not what a length claims.
#[derive(Debug)]
pub struct Input {
    buffer: Vec<u8>,
    start: usize,
    pub(super) end: usize,
    pub(super) was_filled: bool,
    max_frame_bytes: usize,
}

impl Input {
    pub fn new(max_frame_bytes: usize) -> Self {
        Self {
            buffer: Vec::new(),
            start: 0,
            end: 0,
            was_filled: false,
            max_frame_bytes,
        }
    }

    pub fn set_max_frame_bytes(&mut self, max_frame_bytes: usize) {
        self.max_frame_bytes = max_frame_bytes;
    }

    /// Reads once, and says whether the source may have more. Its end is `UnexpectedEof`.
    #[inline]
    pub fn fill_from(&mut self, source: &mut impl io::Read) -> io::Result<bool> {
        let room = self.make_room();
        let offered = room.len();
        if offered == 0 {
            return Ok(true);
        }
        match source.read(room)? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            count => {
                (self.end, self.was_filled) = (self.end + count, count == offered);
                Ok(self.was_filled)
            }
        }
    }

    /// The first whole frame, without its length. It stays first until it is consumed.
    #[inline]
    pub fn frame(&mut self) -> Result<Option<&mut [u8]>, FrameTooLarge> {
        let Some(length) = self.next_length()? else {
            return Ok(None);
        };
        let body = self.start + LENGTH_BYTES;
        Ok(self.buffer[..self.end].get_mut(body..body + length))
    }

    /// Drops the frame that [`frame`](Self::frame) returned.
    #[inline]
    pub fn consume(&mut self) {
        self.start += LENGTH_BYTES + self.announced_bytes().expect("a frame to consume");
        assert!(self.start <= self.end, "the frame is whole");
        if self.start == self.end {
            (self.start, self.end) = (0, 0);
            if self.buffer.len() > MAX_IDLE_BUFFER {
                self.buffer = Vec::new();
            }
        }
    }

    /// The size of the first frame, once its length has arrived and if it is within the limit.
    #[inline]
    pub fn announced_bytes(&self) -> Option<usize> {
        self.next_length().ok().flatten()
    }

    /// Bytes received and not yet consumed.
    pub fn buffered(&self) -> usize {
        self.end - self.start
    }

    /// The memory that it holds.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.buffer.capacity()
    }

    /// Gives back all the memory that holds nothing.
    pub fn trim(&mut self) {
        if self.buffered() < self.capacity() {
            self.buffer = self.buffer[self.start..self.end].to_vec();
            (self.start, self.end, self.was_filled) = (0, self.buffer.len(), false);
        }
    }

    #[inline]
    fn next_length(&self) -> Result<Option<usize>, FrameTooLarge> {
        let Some(prefix) = self.buffer[self.start..self.end].first_chunk() else {
            return Ok(None);
        };
        let (length, limit) = (i32::from_be_bytes(*prefix), self.max_frame_bytes);
        match usize::try_from(length) {
            Ok(length) if length <= limit => Ok(Some(length)),
            _ => Err(FrameTooLarge { length, limit }),
        }
    }

    pub(super) fn make_room(&mut self) -> &mut [u8] {
        let frame = LENGTH_BYTES + self.announced_bytes().unwrap_or(0);
        let is_cramped = self.start + frame > self.buffer.len() || self.end == self.buffer.len();
        if self.start > 0 && (is_cramped || self.buffered() <= MIN_READ_BUFFER) {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.buffered());
        }
        let wanted = frame.max(MAX_READ_AHEAD);
        if (self.was_filled || self.end == self.buffer.len()) && self.buffer.len() < wanted {
            let grown = (self.buffer.len() * 2).clamp(MIN_READ_BUFFER, wanted);
            self.buffer.resize(grown, 0);
        }
        // Stopping at the end of a large frame leaves nothing to move before the next one.
        let stop = (self.start + wanted).clamp(self.end, self.buffer.len());
        &mut self.buffer[self.end..stop]
    }
}
