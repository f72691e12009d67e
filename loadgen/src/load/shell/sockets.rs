//! One actor's connections.

use std::io;
use std::mem::replace;

use acklog_protocol::connection::Connection;
use mio::event::Event;
use mio::{Registry, Token};
use rustix::io::Errno;

use super::dialler::Dialler;
use crate::load::actor::{BrokerSlot, Network, Routes};
use crate::load::schedule::{Backoff, MILLISECOND, NEVER, Nanos};

/// No request is begun behind this many unwritten bytes. It is what one write takes at most,
/// unless a single request is larger, and it stays in the processor's cache.
const MAX_UNWRITTEN_BYTES: usize = 256 << 10;
const DIAL_TIMEOUT: Nanos = 5000 * MILLISECOND;
const SLOT_BITS: u32 = 16;

pub(super) struct Socket {
    state: State,
    backoff: Backoff,
    /// Connections in a row that ended without a reply.
    failures: u32,
}

enum State {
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

const NEVER_DIALLED: State = State::Closed { redial_at: 0 };

impl Socket {
    pub fn new(backoff: Backoff) -> Self {
        Self {
            state: NEVER_DIALLED,
            backoff,
            failures: 0,
        }
    }

    #[inline]
    pub fn open(&mut self) -> Option<&mut Connection> {
        match &mut self.state {
            State::Open(connection) => Some(connection),
            _ => None,
        }
    }

    pub fn is_dialling(&self) -> bool {
        matches!(self.state, State::Dialling { .. })
    }

    pub fn notice(&mut self, event: &Event) {
        if let State::Open(connection) = &mut self.state {
            return connection.notice(event);
        }
        let State::Dialling { connection, .. } = &mut self.state else {
            return;
        };
        connection.notice(event);
        // An open socket's next read reports a failure once more.
        let is_over = match connection.is_established() {
            true => event.is_writable() || event.is_error(),
            false => connection.fill().is_err() || connection.is_established(),
        };
        if is_over
            && let State::Dialling { connection, .. } = replace(&mut self.state, NEVER_DIALLED)
        {
            self.state = State::Open(connection);
        }
    }

    /// Reads once, calls `has_read`, and hands over each reply. `None` if the connection is broken,
    /// or the broker makes no sense.
    #[inline]
    pub fn read<C>(
        &mut self,
        context: &mut C,
        has_read: impl FnOnce(&mut C),
        mut receive: impl FnMut(&[u8], &mut C) -> Option<()>,
    ) -> Option<()> {
        let State::Open(connection) = &mut self.state else {
            return Some(());
        };
        if !connection.is_readable() {
            return Some(());
        }
        let filled = connection.fill();
        has_read(context);
        filled.ok()?;
        while let Some(frame) = connection.input.frame().ok()? {
            let is_login = match &mut connection.renewal {
                Some(login) => login.takes_reply(frame, connection.output.buffer()).ok()?,
                None => false,
            };
            if !is_login {
                receive(frame, context)?;
            }
            connection.input.consume();
            self.failures = 0;
        }
        Some(())
    }

    pub fn fail(&mut self, now: Nanos) {
        self.failures = self.failures.saturating_add(1);
        let redial_at = now + self.backoff.after(self.failures, now);
        self.state = State::Closed { redial_at };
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
    /// Whether a request was held back because earlier ones were still unwritten.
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
        let dialled = self.dialler.connection(&self.routes.brokers[slot]);
        let registered = dialled.and_then(|mut connection| {
            connection.register(self.registry, Token(self.actor << SLOT_BITS | slot))?;
            Ok(connection)
        });
        match registered {
            Ok(connection) => {
                self.sockets[slot].state = State::Dialling {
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
                self.sockets[slot].fail(self.now);
            }
        }
    }
}

impl Network for Sockets<'_> {
    fn output(&mut self, to: BrokerSlot) -> Option<&mut Vec<u8>> {
        match self.sockets[to.0].state {
            State::Closed { redial_at } if self.now >= redial_at => self.dial(to),
            State::Dialling { since, .. } if self.now >= since + DIAL_TIMEOUT => self.dial(to),
            _ => {}
        }
        match &mut self.sockets[to.0].state {
            State::Open(connection) => {
                if let Some(login) = &mut connection.renewal
                    && login.holds_requests(connection.output.buffer())
                {
                    return None;
                }
                let is_full = connection.output.len() >= MAX_UNWRITTEN_BYTES;
                self.was_full |= is_full;
                (!is_full).then(|| connection.output.buffer())
            }
            State::Closed { redial_at } => {
                self.redial_at = self.redial_at.min(*redial_at);
                None
            }
            State::Dialling { .. } => None,
        }
    }

    fn close(&mut self, to: BrokerSlot) {
        self.sockets[to.0].state = NEVER_DIALLED;
    }
}
