//! Reads and writes of a [`Connection`] that has TLS, or is still logging in.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::time::{Duration, Instant};

use mio::net::TcpStream;

use super::Connection;
use crate::security::{Acceptor, Connector, ServedApis, Session, Stream};

/// For TLS and SASL together, however the bytes trickle.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(super) struct Secured {
    session: Session,
    began: Instant,
    /// The connection may be readable without this, for what was read and not yet decrypted.
    pub is_socket_readable: bool,
}

impl Connection {
    /// Makes an accepted connection meet the listener's demands. Call it before anything else.
    pub fn secure_as_server(&mut self, acceptor: &Acceptor, apis: ServedApis) -> io::Result<()> {
        self.secured = acceptor.session(apis)?.map(Secured::new);
        Ok(())
    }

    /// The same for a dialled connection. `host` is what the server's certificate must name.
    pub fn secure_as_client(&mut self, connector: &Connector, host: &str) -> io::Result<()> {
        self.secured = connector.session(host)?.map(Secured::new);
        Ok(())
    }

    /// Whether the handshake has succeeded, or there is none. Until then `fill` works on it and
    /// gives no input, and output is held back.
    #[inline]
    pub fn is_established(&self) -> bool {
        (self.secured.as_ref()).is_none_or(|secured| secured.session.is_established())
    }

    /// Whether the handshake has taken so long that the connection should be closed.
    pub fn is_overdue(&self, now: Instant) -> bool {
        let is_late = |secured: &Secured| now > secured.began + HANDSHAKE_TIMEOUT;
        !self.is_established() && self.secured.as_deref().is_some_and(is_late)
    }

    /// An estimate of the memory that an unfinished handshake holds.
    #[inline]
    pub fn handshake_bytes(&self) -> usize {
        (self.secured.as_ref()).map_or(0, |secured| secured.session.handshake_bytes())
    }

    /// Who the other end has proved to be: its SASL user, or else its certificate's subject.
    pub fn principal(&self) -> Option<&str> {
        self.principal.as_deref()
    }

    #[inline(never)]
    pub(super) fn fill_secured(&mut self) -> io::Result<()> {
        let secured = self.secured.as_deref_mut().expect("the caller checked");
        let socket = Polled {
            stream: &self.stream,
            is_readable: &mut secured.is_socket_readable,
            has_hung_up: self.hung_up,
        };
        if !secured.session.is_established() {
            return match secured.session.establish(socket) {
                Ok(principal) => {
                    self.principal = principal;
                    self.renewal = secured.session.renewal.take();
                    self.secured.take_if(|secured| !secured.session.has_tls());
                    self.flush()
                }
                Err(error) => self.read_failed(error),
            };
        }
        let room = self.input.make_room();
        let offered = room.len();
        if offered == 0 {
            return Ok(());
        }
        match Stream::new(Some(&mut secured.session), socket).read(room) {
            Ok(0) => Err(ErrorKind::UnexpectedEof.into()),
            Ok(count) => {
                self.input.end += count;
                self.input.was_filled = count == offered;
                self.readable = count == offered || secured.is_socket_readable;
                Ok(())
            }
            Err(error) => self.read_failed(error),
        }
    }

    #[inline(never)]
    pub(super) fn write_secured(&mut self) -> io::Result<()> {
        let session = &mut self.secured.as_mut().expect("the caller checked").session;
        if !self.writable || !session.is_established() {
            return Ok(());
        }
        let mut stream = Stream::new(Some(session), &self.stream);
        let mut outcome = Ok(());
        while outcome.is_ok() && self.output.unsent > 0 {
            outcome = self.output.write_to(&mut stream);
        }
        let outcome = outcome.and_then(|()| stream.flush());
        self.output.sealed = session.sealed_bytes();
        match outcome {
            Err(error) if error.kind() == ErrorKind::WouldBlock => self.writable = false,
            outcome => outcome?,
        }
        Ok(())
    }
}

impl Secured {
    fn new(session: Session) -> Box<Self> {
        Box::new(Self {
            session,
            began: Instant::now(),
            is_socket_readable: false,
        })
    }
}

/// A socket that is read only while its events say that there is something to read.
struct Polled<'a> {
    stream: &'a TcpStream,
    is_readable: &'a mut bool,
    has_hung_up: bool,
}

impl Read for Polled<'_> {
    fn read(&mut self, room: &mut [u8]) -> io::Result<usize> {
        if !*self.is_readable {
            return Err(ErrorKind::WouldBlock.into());
        }
        let outcome = self.stream.read(room);
        *self.is_readable = match &outcome {
            Ok(count) => *count == room.len() || self.has_hung_up,
            Err(error) => error.kind() != ErrorKind::WouldBlock,
        };
        outcome
    }
}

impl Write for Polled<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream.write(bytes)
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.stream.write_vectored(slices)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
