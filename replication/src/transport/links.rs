//! Framed TCP links between nodes, dialled or accepted, inside somebody's `mio` loop.

use std::io;
use std::net::SocketAddr;

use acklog_protocol::connection::{Connection, Output};
use acklog_protocol::security::{Acceptor, Connector};
use mio::event::Event;
use mio::{Registry, Token};
use slab::Slab;

/// Reads from one link in one turn of the loop, so that a busy peer cannot starve the others.
const READS_PER_TURN: usize = 8;

/// Names a link while it is open. The number is used again after it has closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LinkId(usize);

/// What [`Links::receive`] found on a link.
pub enum Arrival<'a> {
    /// A dialled link was accepted by the other side, and its handshake is over.
    Connected,
    Frame(&'a [u8]),
    /// The link is gone. `ConnectionRefused` means that nobody listens at a dialled address.
    Closed(io::Error),
}

/// A set of links, each with a `T` that says who is at the other end.
///
/// Each turn of the loop: [`notice`](Self::notice) the events, [`receive`](Self::receive), write
/// to [`output`](Self::output), then [`flush`](Self::flush). Do not sleep while
/// [`has_work`](Self::has_work).
pub struct Links<T> {
    links: Slab<Link<T>>,
    registry: Registry,
    first_token: usize,
    max_frame_bytes: usize,
    max_unsent_bytes: usize,
    to_receive: Vec<usize>,
    to_flush: Vec<usize>,
}

struct Link<T> {
    connection: Connection,
    peer: T,
    is_dialling: bool,
    failure: Option<io::Error>,
}

impl<T> Links<T> {
    /// Links take the tokens from `first_token` up. One that holds more than `max_unsent_bytes`
    /// for a peer that does not read is closed.
    pub fn new(
        registry: &Registry,
        first_token: Token,
        max_frame_bytes: usize,
        max_unsent_bytes: usize,
    ) -> io::Result<Self> {
        Ok(Self {
            links: Slab::new(),
            registry: registry.try_clone()?,
            first_token: first_token.0,
            max_frame_bytes,
            max_unsent_bytes,
            to_receive: Vec::new(),
            to_flush: Vec::new(),
        })
    }

    /// Starts to connect. The outcome arrives as `Connected` or `Closed`.
    ///
    /// `host` is the name that `address` came from, which a certificate must hold.
    pub fn dial(
        &mut self,
        address: SocketAddr,
        host: &str,
        security: &Connector,
        peer: T,
    ) -> io::Result<LinkId> {
        let mut connection = Connection::dial(address, self.max_frame_bytes)?;
        connection.secure_as_client(security, host)?;
        connection.register(&self.registry, self.next_token())?;
        Ok(self.insert(connection, peer, true))
    }

    pub fn accept(
        &mut self,
        stream: mio::net::TcpStream,
        security: &Acceptor,
        peer: T,
    ) -> io::Result<LinkId> {
        let mut connection = Connection::new(stream, self.max_frame_bytes)?;
        connection.secure_as_server(security, Vec::new)?;
        connection.register(&self.registry, self.next_token())?;
        Ok(self.insert(connection, peer, false))
    }

    /// Takes over a connection that is registered in the same loop, with its unread frames.
    pub fn adopt(&mut self, mut connection: Connection, peer: T) -> io::Result<LinkId> {
        connection.reregister(&self.registry, self.next_token())?;
        connection.input.set_max_frame_bytes(self.max_frame_bytes);
        let link = self.insert(connection, peer, false);
        mark(&mut self.to_receive, link.0);
        Ok(link)
    }

    /// Closes a link without a `Closed` arrival.
    pub fn close(&mut self, link: LinkId) -> Option<T> {
        self.links.try_remove(link.0).map(|link| link.peer)
    }

    /// Whether the link is open and has yet to finish its TLS handshake or its login.
    pub(super) fn is_shaking_hands(&self, link: LinkId) -> bool {
        (self.links.get(link.0)).is_some_and(|link| !link.connection.is_established())
    }

    pub fn len(&self) -> usize {
        self.links.len()
    }

    pub fn is_empty(&self) -> bool {
        self.links.is_empty()
    }

    /// Takes an event whose token is one of this set's.
    pub fn notice(&mut self, event: &Event) {
        let index = event.token().0 - self.first_token;
        let Some(link) = self.links.get_mut(index) else {
            return;
        };
        link.connection.notice(event);
        if link.is_dialling || link.connection.is_readable() {
            mark(&mut self.to_receive, index);
        }
        if !link.connection.output.is_empty() {
            mark(&mut self.to_flush, index);
        }
    }

    /// Hands over what has arrived. An error from `handle` closes that link, and comes back to
    /// `handle` as `Closed`.
    pub fn receive(
        &mut self,
        mut handle: impl FnMut(LinkId, &mut T, Arrival<'_>) -> io::Result<()>,
    ) {
        self.to_receive.retain(|&index| {
            let Some(link) = self.links.get_mut(index) else {
                return false;
            };
            let Err(error) = link.receive(|peer, arrival| handle(LinkId(index), peer, arrival))
            else {
                return link.connection.is_readable();
            };
            let mut peer = self.links.remove(index).peer;
            // The link is gone already, so there is nothing left for an error to close.
            let _ = handle(LinkId(index), &mut peer, Arrival::Closed(error));
            false
        });
    }

    /// Where to queue frames for a link, if it is open.
    pub fn output(&mut self, link: LinkId) -> Option<&mut Output> {
        let output = &mut self.links.get_mut(link.0)?.connection.output;
        mark(&mut self.to_flush, link.0);
        Some(output)
    }

    /// Queues one frame. It is dropped if the link is closed.
    pub fn send(&mut self, link: LinkId, body: &[u8]) {
        if let Some(output) = self.output(link) {
            let frame = output.begin_frame();
            output.buffer().extend_from_slice(body);
            output.end_frame(frame);
        }
    }

    /// Writes queued output. A failure arrives as `Closed` in the next `receive`.
    pub fn flush(&mut self) {
        for index in self.to_flush.drain(..) {
            let Some(link) = self.links.get_mut(index) else {
                continue;
            };
            let mut outcome = link.connection.flush();
            if link.connection.output.len() > self.max_unsent_bytes {
                outcome = Err(io::Error::other("the peer has stopped reading"));
            }
            if let Err(error) = outcome {
                link.failure.get_or_insert(error);
                mark(&mut self.to_receive, index);
            }
        }
    }

    pub fn has_work(&self) -> bool {
        !self.to_receive.is_empty() || !self.to_flush.is_empty()
    }

    fn next_token(&self) -> Token {
        Token(self.first_token + self.links.vacant_key())
    }

    fn insert(&mut self, connection: Connection, peer: T, is_dialling: bool) -> LinkId {
        LinkId(self.links.insert(Link {
            connection,
            peer,
            is_dialling,
            failure: None,
        }))
    }
}

impl<T> Link<T> {
    fn receive(
        &mut self,
        mut handle: impl FnMut(&mut T, Arrival<'_>) -> io::Result<()>,
    ) -> io::Result<()> {
        if let Some(failure) = self.failure.take() {
            return Err(failure);
        }
        if self.is_dialling {
            let stream = self.connection.stream();
            if let Some(error) = stream.take_error()? {
                return Err(error);
            }
            if stream.peer_addr().is_err() {
                return self.connection.fill();
            }
            // A dial to a free local port can be given that very port, and so answer itself.
            if stream.peer_addr()? == stream.local_addr()? {
                return Err(io::ErrorKind::ConnectionRefused.into());
            }
            if !self.connection.is_established() {
                self.connection.fill()?;
                if !self.connection.is_established() {
                    return Ok(());
                }
            }
            self.is_dialling = false;
            handle(&mut self.peer, Arrival::Connected)?;
        }
        for _ in 0..READS_PER_TURN {
            let filled = self.connection.fill();
            while let Some(frame) = self.connection.input.frame().map_err(io::Error::other)? {
                handle(&mut self.peer, Arrival::Frame(frame))?;
                self.connection.input.consume();
            }
            filled?;
            if !self.connection.is_readable() {
                break;
            }
        }
        Ok(())
    }
}

/// A node has few links, so a list is the cheapest set.
fn mark(set: &mut Vec<usize>, index: usize) {
    if !set.contains(&index) {
        set.push(index);
    }
}
