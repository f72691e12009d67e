//! A client's TCP connection, with its TLS and its login, as the core's [`Socket`].

use std::any::Any;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Instant;

use acklog_protocol::connection::{Connection, Input, Output};
use acklog_protocol::security::Acceptor;
use mio::event::Event;
use mio::net::TcpStream;
use mio::{Registry, Token};
use rustix::process::{Resource, getrlimit};

use crate::core::{ConnectionId, MAX_CONNECTIONS_OVER_LIMIT, Socket, served_apis};

/// A connection's token is this plus its slot.
pub(super) const FIRST_CLIENT_TOKEN: usize = 1 << 10;
/// Clients leave this many descriptors to logs and peers, or an eighth if that is more.
const MIN_RESERVED_DESCRIPTORS: usize = 2 * MAX_CONNECTIONS_OVER_LIMIT;

pub(super) struct TcpSocket {
    connection: Connection,
    /// Of every loop.
    registries: Arc<[Registry]>,
    registered_with: usize,
}

impl TcpSocket {
    pub(super) fn accept(
        stream: TcpStream,
        security: &Acceptor,
        max_frame_bytes: usize,
        registries: Arc<[Registry]>,
    ) -> io::Result<Self> {
        let mut connection = Connection::new(stream, max_frame_bytes)?;
        connection.secure_as_server(security, served_apis)?;
        Ok(Self {
            connection,
            registries,
            registered_with: 0,
        })
    }

    #[inline]
    pub(super) fn notice(socket: &mut dyn Socket, event: &Event) {
        let socket: &mut Self = (socket as &mut dyn Any).downcast_mut().expect("we made it");
        socket.connection.notice(event);
    }

    /// It is still registered with its loop.
    pub(super) fn into_connection(socket: Box<dyn Socket>) -> Connection {
        let socket: Box<Self> = (socket as Box<dyn Any>).downcast().expect("we made it");
        socket.connection
    }
}

impl Socket for TcpSocket {
    fn buffers(&mut self) -> (&mut Input, &mut Output) {
        (&mut self.connection.input, &mut self.connection.output)
    }

    fn is_readable(&self) -> bool {
        self.connection.is_readable()
    }

    fn has_hung_up(&self) -> bool {
        self.connection.has_hung_up()
    }

    fn fill(&mut self) -> io::Result<()> {
        self.connection.fill()
    }

    fn flush(&mut self) -> io::Result<()> {
        self.connection.flush()
    }

    fn attach(&mut self, id: ConnectionId) -> io::Result<()> {
        self.registered_with = id.event_loop.0.into();
        let token = Token(FIRST_CLIENT_TOKEN + id.slot as usize);
        (self.connection).register(&self.registries[self.registered_with], token)
    }

    fn detach(&mut self) -> io::Result<()> {
        (self.connection).deregister(&self.registries[self.registered_with])
    }

    fn is_established(&self) -> bool {
        self.connection.is_established()
    }

    fn is_handshake_overdue(&self, now: Instant) -> bool {
        self.connection.is_overdue(now)
    }

    fn handshake_bytes(&self) -> usize {
        self.connection.handshake_bytes()
    }

    fn principal(&self) -> Option<&str> {
        self.connection.principal()
    }

    /// A new descriptor is the lowest that is free, so its number tells how many are taken. The
    /// limit is read anew each time, so that `prlimit` helps a running broker.
    fn excess_descriptors(&self) -> usize {
        let limit = getrlimit(Resource::Nofile).current;
        let limit = limit.map_or(usize::MAX, |limit| limit as usize);
        let allowed = limit - (limit / 8).max(MIN_RESERVED_DESCRIPTORS).min(limit / 2);
        (self.connection.stream().as_raw_fd() as usize + 1).saturating_sub(allowed)
    }
}
