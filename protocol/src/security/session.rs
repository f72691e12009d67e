//! One connection's TLS handshake, and then its SASL exchange.

use std::fmt;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::sync::Arc;

use bytes::Bytes;

use super::mechanism::Credentials;
use super::sasl::{self, Progress};
use super::tls::Tls;
use super::{Peers, Renewal, SecurityError};

const LENGTH_BYTES: usize = 4;
/// Ample for a name and a password, or a list of APIs.
const SASL_FRAME_BYTES_MAX: usize = 16 << 10;
/// All that the other end may send before it is trusted. A long chain of certificates is 10 KiB.
const HANDSHAKE_BYTES_MAX: usize = 128 << 10;
/// A handshake keeps what it receives several times over: SCRAM repeats a nonce in its reply and
/// twice in its transcript, and TLS has two buffers that grow by doubling.
const COPIES_HELD: usize = 4;

pub(crate) struct Session {
    tls: Option<Tls>,
    stage: Stage,
    /// Once established: set if this is a client whose login expires.
    pub renewal: Option<Box<Renewal>>,
}

enum Stage {
    Handshaking(Box<Handshake>),
    Established,
    Failed,
}

#[derive(Default)]
struct Handshake {
    exchange: Option<Exchange>,
    user: Option<String>,
    renewal: Option<Box<Renewal>>,
    /// Set if nobody else may connect.
    only: Option<Peers>,
    /// The part of a frame that has arrived.
    inbox: Vec<u8>,
    outbox: Vec<u8>,
    received_bytes: usize,
}

enum Exchange {
    Server(sasl::Server),
    Client(sasl::Client),
}

/// A socket, through TLS if the session has it. Writes need a `flush`.
pub(crate) struct Stream<'a, S> {
    tls: Option<&'a mut Tls>,
    socket: S,
}

impl Session {
    pub(super) fn server(
        tls: Option<Tls>,
        sasl: Option<sasl::Server>,
        only: Option<Peers>,
    ) -> Self {
        let stage = Stage::Handshaking(Box::new(Handshake {
            exchange: sasl.map(Exchange::Server),
            only,
            ..Handshake::default()
        }));
        Self {
            tls,
            stage,
            renewal: None,
        }
    }

    pub(super) fn client(tls: Option<Tls>, credentials: Option<Arc<Credentials>>) -> Self {
        let mut handshake = Box::<Handshake>::default();
        let client = credentials.map(|own| sasl::Client::new(own, &mut handshake.outbox));
        handshake.exchange = client.map(Exchange::Client);
        let stage = Stage::Handshaking(handshake);
        Self {
            tls,
            stage,
            renewal: None,
        }
    }

    /// Shakes hands as far as the socket allows, and gives the other end's name if it has one.
    /// After `WouldBlock` or `Interrupted`, call again. Any other error is final.
    pub fn establish(&mut self, socket: impl Read + Write) -> io::Result<Option<String>> {
        let Stage::Handshaking(handshake) = &mut self.stage else {
            return Err(ErrorKind::NotConnected.into());
        };
        let mut socket = ByteLimited {
            socket,
            received_bytes: handshake.received_bytes,
        };
        let outcome = handshake.advance(self.tls.as_mut(), &mut socket);
        handshake.received_bytes = socket.received_bytes;
        if outcome.is_ok() {
            self.renewal = handshake.renewal.take();
        }
        match outcome.as_ref().map_err(io::Error::kind) {
            Ok(_) => self.stage = Stage::Established,
            Err(ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            Err(_) => self.stage = Stage::Failed,
        }
        outcome
    }

    #[inline]
    pub fn is_established(&self) -> bool {
        matches!(self.stage, Stage::Established)
    }

    #[inline]
    pub fn handshake_bytes(&self) -> usize {
        match &self.stage {
            Stage::Handshaking(handshake) => COPIES_HELD * handshake.received_bytes,
            Stage::Established | Stage::Failed => 0,
        }
    }

    pub fn has_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// Written to a [`Stream`], and not yet taken by the socket.
    pub fn sealed_bytes(&mut self) -> usize {
        self.tls.as_mut().map_or(0, Tls::sealed_bytes)
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").finish_non_exhaustive()
    }
}

impl Handshake {
    fn advance(
        &mut self,
        mut tls: Option<&mut Tls>,
        socket: &mut (impl Read + Write),
    ) -> io::Result<Option<String>> {
        if let Some(tls) = &mut tls {
            tls.shake_hands(socket)?;
        }
        let mut stream = Stream { tls, socket };
        send(&mut self.outbox, &mut stream)?;
        while let Some(exchange) = &mut self.exchange {
            let frame = receive(&mut self.inbox, &mut stream)?;
            let progress = match exchange {
                Exchange::Server(server) => server.handle(frame, &mut self.outbox),
                Exchange::Client(client) => client.handle(frame, &mut self.outbox),
            };
            if let Ok(Progress::Succeeded(user)) = &progress {
                if let Exchange::Client(client) = exchange {
                    let renewal = |lifetime| Renewal::new(client.credentials.clone(), lifetime);
                    self.renewal = client.lifetime.map(renewal).map(Box::new);
                }
                (self.exchange, self.user) = (None, user.clone());
            }
            // A refusal is sent too, if the socket has room for it.
            let sent = send(&mut self.outbox, &mut stream);
            progress?;
            sent?;
        }
        let principal = self.user.take().or_else(|| stream.tls?.subject());
        if let Some(peers) = &self.only {
            peers.check(principal.as_deref())?;
        }
        Ok(principal)
    }
}

fn send(outbox: &mut Vec<u8>, stream: &mut impl Write) -> io::Result<()> {
    while !outbox.is_empty() {
        let count = stream.write(outbox)?;
        outbox.drain(..count);
    }
    stream.flush()
}

/// Reads no further than the frame's end, since what follows may be the caller's.
fn receive(inbox: &mut Vec<u8>, stream: &mut impl Read) -> io::Result<Bytes> {
    loop {
        let length = inbox.first_chunk().map(|it| u32::from_be_bytes(*it));
        let length = length.unwrap_or(0) as usize;
        if length > SASL_FRAME_BYTES_MAX {
            return Err(SecurityError::sasl(format!(
                "a frame of {length} bytes came before the login, above the limit of \
                 {SASL_FRAME_BYTES_MAX}; check that both ends have the same security.protocol"
            ))
            .into());
        }
        let missing = LENGTH_BYTES + length - inbox.len();
        if missing == 0 {
            return Ok(Bytes::from(std::mem::take(inbox)).split_off(LENGTH_BYTES));
        }
        let mut room = [0; 1 << 10];
        match stream.read(&mut room[..missing.min(1 << 10)])? {
            0 => return Err(ErrorKind::UnexpectedEof.into()),
            count => inbox.extend_from_slice(&room[..count]),
        }
    }
}

/// Bounds the work that a connection can cause before it has logged in.
struct ByteLimited<S> {
    socket: S,
    received_bytes: usize,
}

impl<S: Read> Read for ByteLimited<S> {
    fn read(&mut self, room: &mut [u8]) -> io::Result<usize> {
        if self.received_bytes > HANDSHAKE_BYTES_MAX {
            let reason = format!("the handshake is longer than {HANDSHAKE_BYTES_MAX} bytes");
            return Err(SecurityError::Tls(reason).into());
        }
        (self.socket.read(room)).inspect(|count| self.received_bytes += count)
    }
}

impl<S: Write> Write for ByteLimited<S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.socket.write(bytes)
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.socket.write_vectored(slices)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<'a, S> Stream<'a, S> {
    pub fn new(session: Option<&'a mut Session>, socket: S) -> Self {
        assert!(session.as_ref().is_none_or(|it| it.is_established()));
        let tls = session.and_then(|session| session.tls.as_mut());
        Self { tls, socket }
    }
}

impl<S: Read + Write> Read for Stream<'_, S> {
    fn read(&mut self, room: &mut [u8]) -> io::Result<usize> {
        match &mut self.tls {
            Some(tls) => tls.read(&mut self.socket, room),
            None => self.socket.read(room),
        }
    }
}

impl<S: Write> Write for Stream<'_, S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.tls {
            Some(tls) => tls.write(&mut self.socket, &[IoSlice::new(bytes)]),
            None => self.socket.write(bytes),
        }
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        match &mut self.tls {
            Some(tls) => tls.write(&mut self.socket, slices),
            None => self.socket.write_vectored(slices),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        (self.tls.as_mut()).map_or(Ok(()), |tls| tls.flush(&mut self.socket))
    }
}
