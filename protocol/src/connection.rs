//! A non-blocking TCP connection that carries length-prefixed frames.

mod secured;

use std::collections::VecDeque;
use std::io::{self, IoSlice, Write};
use std::net::SocketAddr;
use std::ops::Range;

use bytes::{Buf, Bytes};
use mio::event::Event;
use mio::net::TcpStream;
use mio::{Interest, Registry, Token};

use crate::security::Renewal;
use secured::Secured;

const LENGTH_BYTES: usize = 4;
/// A new connection's read buffer. It doubles whenever a read fills it.
const MIN_READ_BUFFER: usize = 4 << 10;
/// The buffer grows past this only for one larger frame, so that a read stays in the CPU's cache.
const MAX_READ_AHEAD: usize = 256 << 10;
/// An empty buffer above this size is given back.
const MAX_IDLE_BUFFER: usize = 4 << 20;
/// Copying a payload below this size is cheaper than a slot of its own in `writev`.
const MIN_SHARED_PAYLOAD: usize = 2 << 10;
const MAX_WRITE_SLICES: usize = 64;

/// The peer announced a frame that is negative in length or above the connection's limit.
#[derive(Debug, thiserror::Error)]
#[error("a frame of {length} bytes is outside the limit of {limit} bytes")]
pub struct FrameTooLarge {
    pub length: i32,
    pub limit: usize,
}

/// Frames in and bytes out, for an edge-triggered `mio` loop.
///
/// Pass each event to [`notice`](Self::notice). While [`is_readable`](Self::is_readable), call
/// [`fill`](Self::fill) and take frames from `input`. Queue bytes in `output`, then
/// [`flush`](Self::flush); flush again after each later event until `output` is empty.
#[derive(Debug)]
pub struct Connection {
    stream: TcpStream,
    pub input: Input,
    pub output: Output,
    /// Set on a dialled connection whose SASL login expires.
    pub renewal: Option<Box<Renewal>>,
    readable: bool,
    hung_up: bool,
    writable: bool,
    /// `None` in plain text, which includes SASL without TLS once the login is over.
    secured: Option<Box<Secured>>,
    principal: Option<String>,
}

impl Connection {
    /// Wraps an accepted socket.
    pub fn new(stream: TcpStream, max_frame_bytes: usize) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        Ok(Self {
            stream,
            input: Input::new(max_frame_bytes),
            output: Output::default(),
            renewal: None,
            readable: false,
            hung_up: false,
            writable: true,
            secured: None,
            principal: None,
        })
    }

    /// Starts to connect. Output may be queued at once, and a failure surfaces in `fill`.
    pub fn dial(address: SocketAddr, max_frame_bytes: usize) -> io::Result<Self> {
        let mut connection = Self::new(TcpStream::connect(address)?, max_frame_bytes)?;
        connection.writable = false;
        Ok(connection)
    }

    pub fn register(&mut self, registry: &Registry, token: Token) -> io::Result<()> {
        let interest = Interest::READABLE | Interest::WRITABLE;
        registry.register(&mut self.stream, token, interest)
    }

    pub fn stream(&self) -> &TcpStream {
        &self.stream
    }

    /// Moves a registered connection to another token, which repeats its pending events.
    pub fn reregister(&mut self, registry: &Registry, token: Token) -> io::Result<()> {
        let interest = Interest::READABLE | Interest::WRITABLE;
        registry.reregister(&mut self.stream, token, interest)
    }

    /// Takes it out of a loop, so that another may register it.
    pub fn deregister(&mut self, registry: &Registry) -> io::Result<()> {
        registry.deregister(&mut self.stream)
    }

    #[inline]
    pub fn notice(&mut self, event: &Event) {
        self.hung_up |= event.is_read_closed() || event.is_error();
        self.readable |= event.is_readable() || self.hung_up;
        self.writable |= event.is_writable();
        if let Some(secured) = &mut self.secured {
            secured.is_socket_readable |= event.is_readable() || self.hung_up;
            // A handshake writes too, and only `fill` moves it on.
            self.readable |= !self.is_established();
        }
    }

    /// Whether `fill` has something to report. No further event comes until it has.
    #[inline]
    pub fn is_readable(&self) -> bool {
        self.readable
    }

    /// Whether the peer has closed its side. Its last frames may still be unread.
    pub fn has_hung_up(&self) -> bool {
        self.hung_up
    }

    /// Reads once, if the socket is readable. The end of the stream is `UnexpectedEof`.
    pub fn fill(&mut self) -> io::Result<()> {
        if !self.readable {
            return Ok(());
        }
        if self.secured.is_some() {
            return self.fill_secured();
        }
        match self.input.fill_from(&mut self.stream) {
            // A short read drained the socket, which saves the call that would say so.
            Ok(may_have_more) => self.readable = may_have_more || self.hung_up,
            Err(error) => return self.read_failed(error),
        }
        Ok(())
    }

    /// Writes what the socket takes. No shared payload is held afterwards: what is left of them
    /// is copied, so a slow reader pins no segment and never sees bytes that were truncated since.
    pub fn flush(&mut self) -> io::Result<()> {
        self.output.close_piece();
        if self.secured.is_some() {
            self.write_secured()?;
        } else {
            self.write_plainly()?;
        }
        self.output.settle();
        Ok(())
    }

    #[inline]
    fn read_failed(&mut self, error: io::Error) -> io::Result<()> {
        match error.kind() {
            io::ErrorKind::WouldBlock => self.readable = false,
            io::ErrorKind::Interrupted => {}
            _ => return Err(error),
        }
        Ok(())
    }

    #[inline]
    fn write_plainly(&mut self) -> io::Result<()> {
        while self.writable && self.output.unsent > 0 {
            match self.output.write_to(&mut self.stream) {
                Ok(()) => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => self.writable = false,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

/// Bytes received and not yet consumed. Memory follows what arrived, not what a length claims.
#[derive(Debug)]
pub struct Input {
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    was_filled: bool,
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

    fn make_room(&mut self) -> &mut [u8] {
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

/// Bytes waiting for the socket: a buffer of our own, with shared payloads spliced in.
#[derive(Debug, Default)]
pub struct Output {
    /// What precedes `own`, in order.
    pieces: VecDeque<Piece>,
    own: Vec<u8>,
    /// Where the part of `own` that is in no piece begins.
    open: usize,
    /// Bytes in `pieces`.
    unsent: usize,
    /// Bytes that left `pieces` to be encrypted, and wait for the socket.
    sealed: usize,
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
    fn close_piece(&mut self) {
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

    fn write_to(&mut self, socket: &mut impl Write) -> io::Result<()> {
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
    fn settle(&mut self) {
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

#[cfg(test)]
mod tests {
    use super::*;
    use mio::{Events, Poll};

    fn pair(poll: &Poll, limit: usize) -> [Connection; 2] {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let dialled = Connection::dial(listener.local_addr().unwrap(), limit).unwrap();
        let (socket, _) = listener.accept().unwrap();
        socket.set_nonblocking(true).unwrap();
        let accepted = Connection::new(TcpStream::from_std(socket), limit).unwrap();
        let mut ends = [dialled, accepted];
        for (index, end) in ends.iter_mut().enumerate() {
            end.register(poll.registry(), Token(index)).unwrap();
        }
        ends
    }

    fn wait(poll: &mut Poll, ends: &mut [Connection]) {
        let mut events = Events::with_capacity(4);
        let patience = std::time::Duration::from_secs(30);
        poll.poll(&mut events, Some(patience)).unwrap();
        assert!(!events.is_empty(), "the connection is stuck");
        for event in &events {
            ends[event.token().0].notice(event);
        }
    }

    #[test]
    fn frames_of_any_size_arrive_whole_and_in_order() {
        let seed = 7;
        println!("seed {seed}");
        let mut random = fastrand::Rng::with_seed(seed);
        let mut poll = Poll::new().unwrap();
        let mut ends = pair(&poll, 8 << 20);
        let mut expected = VecDeque::new();
        for index in 0..300u32 {
            let bits = random.u32(0..22);
            let payload = Bytes::from(vec![index as u8; random.usize(..1 << bits)]);
            let output = &mut ends[0].output;
            let frame = output.begin_frame();
            output.buffer().extend_from_slice(&index.to_be_bytes());
            output.share(payload.clone());
            output.end_frame(frame);
            if random.bool() {
                ends[0].flush().unwrap();
                assert!(payload.is_empty() || payload.is_unique(), "a flush unpins");
            }
            expected.push_back([&index.to_be_bytes()[..], &payload].concat());
        }
        while !expected.is_empty() {
            wait(&mut poll, &mut ends);
            ends[0].flush().unwrap();
            while ends[1].is_readable() {
                ends[1].fill().unwrap();
                while let Some(frame) = ends[1].input.frame().unwrap() {
                    assert!(*frame == *expected.pop_front().unwrap());
                    ends[1].input.consume();
                }
                if random.u8(..8) == 0 {
                    ends[1].input.trim();
                }
            }
        }
    }

    #[test]
    fn a_claimed_length_reserves_no_memory_and_has_a_limit() {
        let mut poll = Poll::new().unwrap();
        let mut ends = pair(&poll, 100 << 20);
        let claim = 100i32 << 20;
        ends[0].output.buffer().extend(claim.to_be_bytes());
        while ends[1].input.buffered() == 0 {
            wait(&mut poll, &mut ends);
            ends[0].flush().unwrap();
            ends[1].fill().unwrap();
        }
        assert!(ends[1].input.frame().unwrap().is_none());
        assert_eq!(ends[1].input.make_room().len(), MIN_READ_BUFFER - 4);
        ends[1].input.set_max_frame_bytes(1 << 20);
        assert_eq!(ends[1].input.frame().unwrap_err().length, claim);
    }
}
