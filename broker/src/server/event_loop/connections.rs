//! A client connection's life: accepted, served, flushed, moved between loops, and closed.

use std::io;
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use acklog_protocol::connection::Connection;
use acklog_replication::replica::LoopId;
use bytes::Bytes;
use mio::Token;
use rustix::process::{Resource, getrlimit};

use super::messages::Message;
use super::{EventLoop, FIRST_CLIENT};
use crate::admin::Close;
use crate::api::ClientId;
use crate::server::clients::Client;
use crate::server::requests::{End, MAX_UNSENT_BYTES, Surplus};

/// How often idle clients are looked for, and a failed `accept` is tried again.
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// A misbehaving client may reconnect thousands of times a second.
const MAX_COMPLAINTS_PER_SWEEP: usize = 10;
/// Taken beyond `max.connections` and kept only if they prove to be followers', so that a crowd of
/// clients cannot stop replication.
const MAX_SURPLUS_CONNECTIONS: usize = 64;
/// Clients leave this many descriptors to logs and peers, or an eighth if that is more.
const MIN_RESERVED_DESCRIPTORS: usize = 2 * MAX_SURPLUS_CONNECTIONS;

impl EventLoop {
    /// Answers a request that was parked elsewhere.
    pub(super) fn deliver(&mut self, id: ClientId, frame: Result<Bytes, Close>) {
        match (frame, self.clients.get(id)) {
            (Ok(frame), Some((client, waits))) => {
                client.connection.output.share(frame);
                client.last_active = self.now.instant;
                waits.unpark(client);
                waits.flush_later(client);
                waits.wake(client);
            }
            (Ok(_), None) => {}
            (Err(close), _) => self.end(id, close.into()),
        }
    }

    pub(super) fn serve(&mut self, id: ClientId) {
        let Some((client, waits)) = self.clients.get(id) else {
            return;
        };
        if let Err(end) = self.service.serve(client, waits, self.now) {
            return self.end(id, end);
        }
        waits.budget.count(client, self.now.instant);
        if waits.budget.is_exceeded() {
            self.flush_clients();
        }
    }

    /// What the sockets do not take is held to the budget.
    pub(super) fn flush_clients(&mut self) {
        self.clients.take_unflushed(&mut self.flushing);
        for index in 0..self.flushing.len() {
            let id = self.flushing[index];
            let Some((client, waits)) = self.clients.get(id) else {
                continue;
            };
            let before = client.connection.output.len();
            if let Err(error) = client.connection.flush() {
                self.end(id, error.into());
                continue;
            }
            waits.budget.count(client, self.now.instant);
            if before >= MAX_UNSENT_BYTES && client.connection.output.len() < MAX_UNSENT_BYTES {
                waits.wake(client);
            }
        }
        self.flushing.clear();
        self.service.meters.replies_sent(Instant::now);
        if self.clients.waits.budget.is_exceeded() {
            for id in self.clients.relieve(self.now.instant) {
                self.end(id, End::OverBudget);
            }
        }
    }

    /// Takes in a connection that another loop has sent.
    pub(super) fn welcome(&mut self, client: Client) {
        let token = Token(FIRST_CLIENT + self.clients.next_slot());
        let (client, waits) = self.clients.attach(client);
        waits.wake(client);
        if let Err(error) = client.connection.register(self.poll.registry(), token) {
            let id = client.id;
            self.end(id, io::Error::other(error).into());
        }
    }

    /// The flush leaves no view of this loop's logs in the output.
    fn send_away(&mut self, id: ClientId, to: LoopId) -> io::Result<()> {
        if let Some((client, _)) = self.clients.get(id) {
            client.connection.flush()?;
            client.connection.deregister(self.poll.registry())?;
        }
        if let Some(client) = self.clients.detach(id) {
            self.post.send(to, Message::Client(Box::new(client)));
        }
        Ok(())
    }

    pub(super) fn end(&mut self, id: ClientId, end: End) {
        if let End::Moves(to) = end {
            return (self.send_away(id, to)).unwrap_or_else(|error| self.end(id, error.into()));
        }
        // It keeps its place while other loops hold its batches, and may still get their answers.
        if let Some((client, _)) = self.clients.get(id)
            && client.pipeline.has_lent()
        {
            client.ending.get_or_insert(end);
            return;
        }
        let Some(mut client) = self.clients.remove(id) else {
            return;
        };
        let end = match end {
            End::Follower(hello) => {
                let adopted = (self.peers).adopt(client.connection, hello, &mut self.service.node);
                match adopted {
                    Ok(()) => return,
                    Err(error) => End::Io(error),
                }
            }
            end => {
                // The requests before the bad one still get their answers, if the socket has room.
                (client.pipeline).release(&mut client.connection.output, &mut self.service.meters);
                let _ = client.connection.flush();
                end
            }
        };
        if !matches!(&end, End::Io(error) if error.kind() != io::ErrorKind::Other) {
            self.complain(format_args!("closing {}: {end}", client.address));
        }
    }

    /// Until the broker is in the cluster, clients wait in the listeners' queues.
    pub(super) fn accept(&mut self) {
        if !self.is_announced {
            return;
        }
        for listener in 0..self.listeners.len() {
            loop {
                match self.accept_one(listener) {
                    Ok(()) => {}
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                    Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                    Err(error) => break self.complain(format_args!("cannot accept: {error}")),
                }
            }
        }
    }

    fn accept_one(&mut self, listener: usize) -> io::Result<()> {
        let (stream, address) = self.listeners[listener].accept()?;
        let settings = &self.service.settings;
        let open = self.service.commons.connections.load(Relaxed);
        // A new descriptor is the lowest that is free, so its number tells how many are taken.
        let (taken, allowed) = (stream.as_raw_fd() as usize, descriptors_for_clients());
        let beyond = |slack: usize| match () {
            () if open >= settings.max_connections + slack => Some(Surplus::Connections),
            () if taken.saturating_sub(slack) >= allowed => Some(Surplus::Descriptors),
            () => None,
        };
        if let Some(surplus) = beyond(MAX_SURPLUS_CONNECTIONS) {
            self.complain(format_args!("closing {address}: {surplus}"));
            return Ok(());
        }
        let surplus = beyond(0);
        let mut connection = Connection::new(stream, settings.max_request_bytes)?;
        let security = &settings.network.listeners[listener].security;
        connection.secure_as_server(security, crate::admin::served_apis)?;
        let token = Token(FIRST_CLIENT + self.clients.next_slot());
        connection.register(self.poll.registry(), token)?;
        let client = (self.clients).insert(connection, address, listener, self.now.instant);
        client.surplus = surplus;
        Ok(())
    }

    pub(super) fn announce(&mut self) {
        if !self.is_announced && self.service.node.membership().is_active() {
            self.is_announced = true;
            let settings = &self.service.settings;
            let listeners = settings.network.listeners.iter();
            let addresses: Vec<String> = listeners.map(|l| l.advertised.to_string()).collect();
            tracing::info!(
                "broker {} is ready on {}",
                settings.node_id,
                addresses.join(", ")
            );
            // Testcontainers waits for these words of Kafka's.
            tracing::info!("Transitioning from RECOVERY to RUNNING");
            self.accept();
        }
    }

    pub(super) fn sweep(&mut self) {
        self.next_sweep = self.now.instant + SWEEP_INTERVAL;
        self.complaints = 0;
        let max_idle = self.service.settings.max_idle;
        let patience = |client: &Client| match client.surplus {
            Some(_) => Some(SWEEP_INTERVAL),
            None => max_idle,
        };
        for id in self.clients.idle(patience, self.now.instant) {
            let reason = self.clients.get(id).and_then(|(client, _)| {
                let is_overdue = client.connection.is_overdue(self.now.instant);
                (client.surplus.map(End::Surplus)).or(is_overdue.then_some(End::Overdue))
            });
            match reason {
                Some(end) => self.end(id, end),
                None => drop(self.clients.remove(id)),
            }
        }
        for id in self.clients.hoarders(self.now.instant) {
            self.end(id, End::Hoarding);
        }
        self.clients.waits.tidy();
        self.watches.tidy();
        self.accept();
    }

    fn complain(&mut self, complaint: std::fmt::Arguments<'_>) {
        self.complaints += 1;
        if self.complaints <= MAX_COMPLAINTS_PER_SWEEP {
            tracing::warn!("{complaint}");
        }
    }
}

/// Read anew each time, so that `prlimit` helps a running broker.
fn descriptors_for_clients() -> usize {
    let limit = getrlimit(Resource::Nofile).current;
    let limit = limit.map_or(usize::MAX, |limit| limit as usize);
    limit - (limit / 8).max(MIN_RESERVED_DESCRIPTORS).min(limit / 2)
}
