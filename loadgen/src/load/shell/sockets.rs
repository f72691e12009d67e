//! One actor's connections.

use std::io;

use acklog_protocol::connection::Connection;
use mio::event::Event;
use mio::{Registry, Token};
use rustix::io::Errno;

use super::dialler::Dialler;
use crate::load::actor::{BrokerSlot, Network, Routes};
use crate::load::schedule::{MILLISECOND, NEVER, Nanos};

/// No request is begun behind this many unwritten bytes. It is what one write takes at most,
/// unless a single request is larger, and it stays in the processor's cache.
const MAX_UNWRITTEN_BYTES: usize = 256 << 10;
const REDIAL_PAUSE: Nanos = 10 * MILLISECOND;
const DIAL_TIMEOUT: Nanos = 5000 * MILLISECOND;
const SLOT_BITS: u32 = 16;

pub(super) enum Socket {
    Closed {
        redial_at: Nanos,
    },
    /// Nothing is queued until the handshake is over, so a failed dial is not a failed attempt.
    Dialling {
        connection: Connection,
        since: Nanos,
    },
    Open(Connection),
}

impl Default for Socket {
    fn default() -> Self {
        Self::Closed { redial_at: 0 }
    }
}

impl Socket {
    pub fn notice(&mut self, event: &Event) {
        if let Self::Open(connection) = self {
            return connection.notice(event);
        }
        let Self::Dialling { connection, .. } = self else {
            return;
        };
        connection.notice(event);
        // An open socket's next read reports a failure once more.
        let is_over = match connection.is_established() {
            true => event.is_writable() || event.is_error(),
            false => connection.fill().is_err() || connection.is_established(),
        };
        if is_over && let Self::Dialling { connection, .. } = std::mem::take(self) {
            *self = Self::Open(connection);
        }
    }

    pub fn close(&mut self, now: Nanos) {
        *self = Self::Closed {
            redial_at: now + REDIAL_PAUSE,
        };
    }
}

/// The actor and the slot that an event is for.
pub(super) fn owner(Token(token): Token) -> (usize, BrokerSlot) {
    (
        token >> SLOT_BITS,
        BrokerSlot(token & ((1 << SLOT_BITS) - 1)),
    )
}

/// The network as an actor sees it for one turn.
pub(super) struct Sockets<'a> {
    sockets: &'a mut [Socket],
    actor: usize,
    registry: &'a Registry,
    routes: &'a Routes,
    dialler: &'a Dialler,
    now: Nanos,
    /// When a connection that was asked for can be dialled again.
    pub redial_at: Nanos,
    pub has_failed_to_dial: bool,
    /// Whether a request was held back for want of a write.
    pub was_full: bool,
    /// A failure of this machine, which no retry mends.
    pub fatal: Option<io::Error>,
}

impl<'a> Sockets<'a> {
    pub fn new(
        sockets: &'a mut [Socket],
        actor: usize,
        registry: &'a Registry,
        routes: &'a Routes,
        dialler: &'a Dialler,
        now: Nanos,
    ) -> Self {
        Self {
            sockets,
            actor,
            registry,
            routes,
            dialler,
            now,
            redial_at: NEVER,
            has_failed_to_dial: false,
            was_full: false,
            fatal: None,
        }
    }

    #[cold]
    fn dial(&mut self, BrokerSlot(slot): BrokerSlot) {
        let dialled = self.dialler.connection(self.routes.brokers[slot]);
        let registered = dialled.and_then(|mut connection| {
            connection.register(self.registry, Token(self.actor << SLOT_BITS | slot))?;
            Ok(connection)
        });
        match registered {
            Ok(connection) => {
                self.sockets[slot] = Socket::Dialling {
                    connection,
                    since: self.now,
                }
            }
            Err(error)
                if matches!(
                    Errno::from_io_error(&error),
                    Some(Errno::MFILE | Errno::NFILE)
                ) =>
            {
                self.fatal = Some(error)
            }
            Err(_) => {
                self.has_failed_to_dial = true;
                self.sockets[slot].close(self.now);
            }
        }
    }
}

impl Network for Sockets<'_> {
    fn output(&mut self, to: BrokerSlot) -> Option<&mut Vec<u8>> {
        match self.sockets[to.0] {
            Socket::Closed { redial_at } if self.now >= redial_at => self.dial(to),
            Socket::Dialling { since, .. } if self.now >= since + DIAL_TIMEOUT => self.dial(to),
            _ => {}
        }
        match &mut self.sockets[to.0] {
            Socket::Open(connection) => {
                let is_full = connection.output.len() >= MAX_UNWRITTEN_BYTES;
                self.was_full |= is_full;
                (!is_full).then(|| connection.output.buffer())
            }
            Socket::Closed { redial_at } => {
                self.redial_at = self.redial_at.min(*redial_at);
                None
            }
            Socket::Dialling { .. } => None,
        }
    }

    fn close(&mut self, to: BrokerSlot) {
        self.sockets[to.0] = Socket::default();
    }
}
