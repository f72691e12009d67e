//! TLS records over a socket that may or may not block.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::ops::Range;

use super::SecurityError;
use super::certificate::Certificate;

/// rustls reads 4 KiB at a time, so we read for it, with a buffer that doubles when it is filled.
/// A connection keeps it, so it stays small.
const READ_BYTES: Range<usize> = 2 << 10..64 << 10;
/// Encrypted ahead of the socket, and so what one system call can carry.
const SEALED_BYTES_MAX: usize = 256 << 10;

pub(super) struct Tls {
    connection: rustls::Connection,
    inbox: Vec<u8>,
    unread: Range<usize>,
}

impl Tls {
    pub fn new(connection: impl Into<rustls::Connection>) -> Self {
        let mut connection = connection.into();
        connection.set_buffer_limit(Some(SEALED_BYTES_MAX));
        Self {
            connection,
            inbox: Vec::new(),
            unread: 0..0,
        }
    }

    pub fn shake_hands(&mut self, socket: &mut (impl Read + Write)) -> io::Result<()> {
        loop {
            self.flush(socket)?;
            if !self.connection.is_handshaking() {
                return Ok(());
            }
            self.receive(socket)?;
        }
    }

    /// Of the other end's certificate, which the handshake has verified.
    pub fn subject(&self) -> Option<String> {
        Certificate::parse(self.connection.peer_certificates()?.first()?)?.subject()
    }

    /// Fills `room`, or else hands over all that has been taken from the socket.
    pub fn read(&mut self, socket: &mut (impl Read + Write), room: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        while filled < room.len() {
            match self.connection.reader().read(&mut room[filled..]) {
                Ok(0) => break,
                Ok(count) => filled += count,
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
                Err(_) if filled > 0 && self.unread.is_empty() => break,
                Err(_) => self.receive(socket)?,
            }
        }
        Ok(filled)
    }

    /// Encrypts some of `slices`, once the socket has taken what was encrypted before.
    pub fn write(&mut self, socket: &mut impl Write, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.flush(socket)?;
        self.connection.writer().write_vectored(slices)
    }

    pub fn flush(&mut self, socket: &mut impl Write) -> io::Result<()> {
        while self.connection.wants_write() {
            match self.connection.write_tls(socket) {
                Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    /// Encrypted, and not yet taken by the socket.
    pub fn sealed_bytes(&mut self) -> usize {
        if !self.connection.wants_write() {
            return 0;
        }
        let state = self.connection.process_new_packets();
        state.map_or(0, |state| state.tls_bytes_to_write())
    }

    fn receive(&mut self, socket: &mut (impl Read + Write)) -> io::Result<()> {
        if self.unread.is_empty() {
            if self.unread.end == self.inbox.len() {
                let grown = (2 * self.inbox.len()).clamp(READ_BYTES.start, READ_BYTES.end);
                self.inbox.resize(grown, 0);
            }
            self.unread = 0..socket.read(&mut self.inbox)?;
        }
        match (self.connection).read_tls(&mut &self.inbox[self.unread.clone()])? {
            0 => return Err(ErrorKind::UnexpectedEof.into()),
            count => self.unread.start += count,
        }
        self.connection.process_new_packets().map_err(|error| {
            // The alert says why, if the socket has room for it.
            let _ = self.flush(socket);
            SecurityError::tls(&error)
        })?;
        Ok(())
    }
}
