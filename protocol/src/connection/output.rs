//! Frames on their way to a socket.

use std::collections::VecDeque;
use std::io::{self, IoSlice, Write};
use std::ops::Range;

use bytes::{Buf, Bytes};

use super::{LENGTH_BYTES, MAX_IDLE_BUFFER};

/// Copying a payload below this size is cheaper than a slot of its own in `writev`.
const MIN_SHARED_PAYLOAD: usize = 2 << 10;
const MAX_WRITE_SLICES: usize = 64;

/// Bytes waiting for the socket: a buffer of our own, with shared payloads spliced in.
#[derive(Debug, Default)]
pub struct Output {
    /// What precedes `own`, in order.
    pieces: VecDeque<Piece>,
    own: Vec<u8>,
    /// Where the part of `own` that is in no piece begins.
    open: usize,
    /// Bytes in `pieces`.
    pub(super) unsent: usize,
    /// Bytes that left `pieces` to be encrypted, and wait for the socket.
    pub(super) sealed: usize,
}

#[derive(Debug)]
enum Piece {
    Own(Range<usize>),
    Shared(Bytes),
    Copied(Bytes),
}

/// A frame whose length is not written yet.
#[must_use = "pass it to `Output::end_frame`"]
pub struct OpenFrame {
    prefix_at: usize,
    unsent_before: usize,
}

impl Output {
    /// The buffer to append to. Bytes appended before the last `share` must not be removed.
    #[inline]
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        &mut self.own
    }

    /// Queues a payload, without copying it if it is large.
    #[inline]
    pub fn share(&mut self, payload: Bytes) {
        if payload.len() < MIN_SHARED_PAYLOAD {
            self.own.extend_from_slice(&payload);
        } else {
            self.close_piece();
            self.unsent += payload.len();
            self.pieces.push_back(Piece::Shared(payload));
        }
    }

    /// Leaves room for a length. End the frame before the next flush.
    #[inline]
    pub fn begin_frame(&mut self) -> OpenFrame {
        let prefix_at = self.own.len();
        self.own.extend_from_slice(&[0; LENGTH_BYTES]);
        let unsent_before = self.len();
        OpenFrame {
            prefix_at,
            unsent_before,
        }
    }

    #[inline]
    pub fn end_frame(&mut self, frame: OpenFrame) {
        let length = i32::try_from(self.len() - frame.unsent_before).expect("a frame under 2 GiB");
        self.own[frame.prefix_at..][..LENGTH_BYTES].copy_from_slice(&length.to_be_bytes());
    }

    /// Bytes that the socket has not taken yet.
    #[inline]
    pub fn len(&self) -> usize {
        self.sealed + self.unsent + self.own.len() - self.open
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The size of its own buffer, which it keeps while empty.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.own.capacity()
    }

    /// [`Connection::flush`] for a sink that is no socket. It stops at `WouldBlock`.
    pub fn flush_to(&mut self, sink: &mut impl Write) -> io::Result<()> {
        self.close_piece();
        while self.unsent > 0 {
            match self.write_to(sink) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                outcome => outcome?,
            }
        }
        self.settle();
        Ok(())
    }

    /// Gives back the unused part of that buffer.
    pub fn trim(&mut self) {
        self.own.shrink_to_fit();
    }

    #[inline]
    pub(super) fn close_piece(&mut self) {
        if self.open < self.own.len() {
            self.unsent += self.own.len() - self.open;
            self.pieces.push_back(Piece::Own(self.open..self.own.len()));
            self.open = self.own.len();
        }
    }

    fn bytes<'a>(&'a self, piece: &'a Piece) -> &'a [u8] {
        match piece {
            Piece::Own(range) => &self.own[range.clone()],
            Piece::Shared(bytes) | Piece::Copied(bytes) => bytes,
        }
    }

    pub(super) fn write_to(&mut self, socket: &mut impl Write) -> io::Result<()> {
        let mut written = if self.pieces.len() == 1 {
            socket.write(self.bytes(&self.pieces[0]))?
        } else {
            let mut slices = [IoSlice::new(&[]); MAX_WRITE_SLICES];
            for (slice, piece) in slices.iter_mut().zip(&self.pieces) {
                *slice = IoSlice::new(self.bytes(piece));
            }
            socket.write_vectored(&slices[..self.pieces.len().min(MAX_WRITE_SLICES)])?
        };
        self.unsent -= written;
        while written > 0 {
            let length = self.bytes(&self.pieces[0]).len();
            match &mut self.pieces[0] {
                _ if written >= length => drop(self.pieces.pop_front()),
                Piece::Own(range) => range.start += written,
                Piece::Shared(bytes) | Piece::Copied(bytes) => bytes.advance(written),
            }
            written = written.saturating_sub(length);
        }
        Ok(())
    }

    /// Copies out what the socket did not take, which frees both `own` and the shared payloads.
    pub(super) fn settle(&mut self) {
        for index in (0..self.pieces.len()).rev() {
            if matches!(self.pieces[index], Piece::Copied(_)) {
                break;
            }
            let copy = Bytes::copy_from_slice(self.bytes(&self.pieces[index]));
            self.pieces[index] = Piece::Copied(copy);
        }
        self.open = 0;
        self.own.clear();
        if self.own.capacity() > MAX_IDLE_BUFFER {
            self.own = Vec::new();
        }
    }
}
