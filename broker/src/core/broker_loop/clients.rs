//! A client connection's life: accepted, served, flushed, moved between loops, and closed.

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use acklog_replication::replica::LoopId;

use super::requests::Exit;
use super::{BrokerLoop, SWEEP_INTERVAL};
use crate::core::close::{Close, OverLimit};
use crate::core::connection::socket::Socket;
use crate::core::connection::{Connection, Reservation};
use crate::core::context::RequestContext;
use crate::core::effect::Effect;
use crate::core::handlers::fetch;
use crate::core::ids::ConnectionId;
use crate::core::limits::MAX_CONNECTIONS_OVER_LIMIT;
use crate::core::purgatory::Waiter;
use crate::core::state::LoopState;

/// A misbehaving client may reconnect thousands of times a second.
const MAX_WARNINGS_PER_SWEEP: usize = 10;
/// How long the sender of a large request may hold its room while another waits for some.
const LARGE_REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

impl BrokerLoop {
    /// Takes a new connection, a client's or a follower's. `listener` is a place in `listeners`.
    pub fn accept(&mut self, socket: Box<dyn Socket>, address: SocketAddr, listener: usize) {
        self.note_input();
        let state = &mut self.state;
        let open = state.shared.connections.load(Relaxed);
        let excesses = [
            (
                OverLimit::Connections,
                (open + 1).saturating_sub(state.settings.max_connections),
            ),
            (OverLimit::Address, count_address(state, address, 1)),
            (OverLimit::Descriptors, socket.excess_descriptors()),
        ];
        let beyond = |slack: usize| excesses.iter().find(|it| it.1 > slack).map(|it| it.0);
        if let Some(limit) = beyond(MAX_CONNECTIONS_OVER_LIMIT) {
            count_address(state, address, -1);
            return self.warn_of_close(address, &Close::OverLimit(limit));
        }
        state.shared.connections.fetch_add(1, Relaxed);
        let id = ConnectionId {
            event_loop: state.id,
            slot: 0,
            serial: state.shared.next_connection_serial(),
        };
        let mut context = RequestContext::new(id, address, listener, state.now.instant);
        context.principal = socket.principal().map(Into::into);
        let mut connection = Box::new(Connection::new(socket, context));
        connection.over_limit = beyond(0);
        attach(state, connection);
    }

    /// The socket in that slot may be readable, writable or closed, and will be looked at in this
    /// turn. It is returned so that its event can be noted.
    #[inline]
    pub fn socket_ready(&mut self, slot: u32) -> Option<&mut dyn Socket> {
        self.note_input();
        let connection = self.state.connections.in_slot(slot)?;
        (self.state.purgatory).wake(Waiter::Connection(connection.id()));
        Some(&mut *connection.socket)
    }

    pub(super) fn serve_connection(&mut self, id: ConnectionId) {
        let Some(mut connection) = self.state.connections.take(id) else {
            return;
        };
        if let Err(exit) = self.serve_requests(&mut connection) {
            return self.exit(connection, exit);
        }
        (self.state.budget).update(&mut connection, self.state.now.instant);
        self.state.connections.put_back(connection);
        if self.state.budget.is_exceeded() {
            self.flush_connections();
        }
    }

    /// What the sockets do not take is held to the budget.
    pub(super) fn flush_connections(&mut self) {
        let now = self.state.now.instant;
        self.state.connections.take_unflushed(&mut self.flushing);
        for index in 0..self.flushing.len() {
            let (id, state) = (self.flushing[index], &mut self.state);
            let Some(connection) = state.connections.get(id) else {
                continue;
            };
            connection.needs_flush = false;
            let (limit, before) = (
                state.limits.max_unsent_bytes,
                connection.socket.buffers().1.len(),
            );
            if let Err(error) = connection.socket.flush() {
                self.close_connection(id, error.into());
                continue;
            }
            state.budget.update(connection, now);
            if before >= limit && connection.socket.buffers().1.len() < limit {
                state.wake(id);
            }
        }
        self.flushing.clear();
        let state = &mut self.state;
        state.meters.replies_sent(|| state.host.now());
        if state.budget.is_exceeded() {
            for id in state.budget.reclaim(state.connections.iter_mut(), now) {
                self.close_connection(id, Close::OverBudget);
            }
        }
    }

    /// Closes the connections that have overstayed, and drops what has expired.
    pub(super) fn sweep(&mut self) {
        self.warnings_since_sweep = 0;
        let (now, state) = (self.state.now.instant, &mut self.state);
        let is_memory_wanted = state.shared.memory_waiters.load(SeqCst) > 0;
        let overdue = state.connections.iter_mut().filter_map(|connection| {
            connection.unknown_topic_holds.expire(now);
            let silence = now - connection.last_active;
            let reason = match (connection.reservation, connection.over_limit) {
                (Reservation::Held { since, .. }, _)
                    if is_memory_wanted
                        && connection.produce.is_none()
                        && now - since > LARGE_REQUEST_TIMEOUT =>
                {
                    Close::SlowLargeRequest
                }
                _ if connection.pending.is_some() || !connection.pipeline.is_empty() => {
                    return None;
                }
                (_, Some(limit)) if silence > SWEEP_INTERVAL => Close::OverLimit(limit),
                _ if connection.socket.is_handshake_overdue(now) => Close::HandshakeTimeout,
                _ if state.settings.max_idle.is_some_and(|it| silence > it) => Close::Idle,
                _ => return None,
            };
            Some((connection.id(), reason))
        });
        for (id, reason) in overdue.collect::<Vec<_>>() {
            self.close_connection(id, reason);
        }
        self.state.purgatory.purge();
        self.state.appender.expire_holds(now);
        self.state.shared.quota_accounts.expire(now);
    }

    fn close_connection(&mut self, id: ConnectionId, reason: Close) {
        if let Some(connection) = self.state.connections.take(id) {
            self.exit(connection, Exit::Close(reason));
        }
    }

    fn exit(&mut self, mut connection: Box<Connection>, exit: Exit) {
        match exit {
            Exit::Move(to) => self.send_away(connection, to),
            // It keeps its place while other loops hold its batches, and may still get their answers.
            Exit::Close(reason) if connection.pipeline.forwarded_bytes() > 0 => {
                connection.closing.get_or_insert(reason);
                self.state.connections.put_back(connection);
            }
            Exit::Close(reason) => {
                // The requests before the bad one still get their answers, if the socket has room.
                self.state.release_replies(&mut connection);
                let _ = connection.socket.flush();
                self.warn_of_close(connection.context.address, &reason);
                self.remove(&mut connection);
            }
            Exit::Peer(peer) => {
                self.remove(&mut connection);
                (self.effects).push_back(Effect::Adopt(peer, connection.socket));
            }
        }
    }

    /// The flush leaves no view of a log in the output.
    fn send_away(&mut self, mut connection: Box<Connection>, to: LoopId) {
        if let Err(error) = (connection.socket.flush()).and_then(|()| connection.socket.detach()) {
            return self.exit(connection, error.into());
        }
        self.detach(&mut connection);
        self.state.submit(to, |state| attach(state, connection));
    }

    fn remove(&mut self, connection: &mut Connection) {
        self.detach(connection);
        self.release_reservation(connection);
        self.state.shared.connections.fetch_sub(1, Relaxed);
        count_address(&self.state, connection.context.address, -1);
    }

    /// Frees all that the connection has under its present id.
    fn detach(&mut self, connection: &mut Connection) {
        let (state, id) = (&mut self.state, connection.id());
        fetch::cancel(state, connection);
        state.gathers.cancel(id);
        state.purgatory.remove(Waiter::Connection(id));
        state.budget.release(connection);
        state.connections.free_slot(id);
        connection.needs_flush = false;
    }

    fn warn_of_close(&mut self, address: SocketAddr, reason: &Close) {
        if !reason.is_routine() {
            self.warnings_since_sweep += 1;
            if self.warnings_since_sweep <= MAX_WARNINGS_PER_SWEEP {
                tracing::warn!("closing {address}: {reason}");
            }
        }
    }
}

/// Counts a connection in or out, and says by how many its address is then over its limit.
fn count_address(state: &LoopState, address: SocketAddr, change: isize) -> usize {
    let address = address.ip().to_canonical();
    state
        .settings
        .address_limits
        .of(address)
        .map_or(0, |limit| {
            (state.shared.count_connections_from(address, change)).saturating_sub(limit)
        })
}

/// Gives a connection that is new or has moved an id on this loop.
fn attach(state: &mut LoopState, mut connection: Box<Connection>) {
    let id = ConnectionId {
        event_loop: state.id,
        slot: state.connections.reserve_slot(),
        ..connection.id()
    };
    connection.context.connection = id;
    if let Err(error) = connection.socket.attach(id) {
        connection.closing = Some(io::Error::other(error).into());
    }
    state.connections.put_back(connection);
    state.purgatory.add(Waiter::Connection(id));
    state.wake(id);
}
