//! A connection's reads and writes: in plain text, through TLS, or while it logs in.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use mio::event::Event;
use mio::net::TcpStream;
use mio::{Interest, Registry, Token};

use super::input::Input;
use super::output::Output;
use crate::security::{Acceptor, Connector, Renewal, ServedApis, Session, Stream};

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

/// For TLS and SASL together, however the bytes trickle.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug)]
struct Secured {
    session: Session,
    began: Instant,
    /// The connection may be readable without this, for what was read and not yet decrypted.
    is_socket_readable: bool,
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
    fn fill_secured(&mut self) -> io::Result<()> {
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
    fn write_secured(&mut self) -> io::Result<()> {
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
