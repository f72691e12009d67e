//! Holds the buffers of all client connections to `connections.max.buffered.bytes`.
//!
//! Each connection has limits of its own, but thousands of them together have none. As unread replies
//! pile up, new ones get smaller, and as batches for other loops do, producers are read more slowly.
//! Past the budget, spare room in buffers is given back, and only if that is not enough are
//! connections closed: those that have held the most for the longest.

use std::cmp::Reverse;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::clients::{Client, Parked};
use super::commons::Commons;
use crate::api::ClientId;

/// Counting in whole steps leaves the shared total alone for most requests.
const STEP_BYTES: usize = 4 << 10;
/// A Fetch reply while memory is short. A socket takes this much, so nothing is left to hold.
const LEAN_FETCH_BYTES: usize = 64 << 10;
/// What a connection may have copied for other loops that they have not appended yet.
const MAX_LENT_BYTES: usize = 4 << 20;
/// The same, once many have. Those loops still have plenty to do.
const LEAN_LENT_BYTES: usize = 16 << 10;

/// One event loop's part of the budget.
pub(super) struct Budget {
    commons: Arc<Commons>,
    limit: usize,
    even_share: usize,
    /// What this loop's connections hold.
    here: usize,
    /// The part of that which is unread replies.
    unsent: usize,
    /// The part of it which is lent to other loops.
    lent: usize,
}

/// What one connection holds, as last counted.
#[derive(Default)]
pub(super) struct Held {
    bytes: usize,
    /// A reply that is partly sent still takes all its memory.
    most_unsent: usize,
    lent: usize,
    /// The size of the request that it last parked, which its decoded form keeps alive.
    pub(super) parked_bytes: usize,
    /// Since when its present request, or its reply, has been under way.
    pub(super) since: Option<Instant>,
}

impl Budget {
    pub(super) fn new(commons: Arc<Commons>, limit: usize) -> Self {
        Self {
            even_share: limit / commons.loops().len(),
            commons,
            limit,
            here: 0,
            unsent: 0,
            lent: 0,
        }
    }

    #[inline]
    pub(super) fn count(&mut self, client: &mut Client, now: Instant) {
        let (input, output) = (&client.connection.input, &client.connection.output);
        let is_reading_large = client.is_reading_large_request();
        let held = &mut client.held;
        let unsent = match output.len() {
            0 => 0,
            unsent => unsent.max(held.most_unsent),
        };
        self.unsent = self.unsent - mem::replace(&mut held.most_unsent, unsent) + unsent;
        let lent = client.pipeline.lent_bytes();
        self.lent = self.lent - mem::replace(&mut held.lent, lent) + lent;
        let parked = match &client.parked {
            Some(Parked::Fetch(fetch)) => fetch.held_bytes(),
            Some(_) => held.parked_bytes,
            None => 0,
        };
        let is_idle = input.buffered() == 0 && output.is_empty() && client.parked.is_none();
        let is_idle = is_idle && client.connection.is_established();
        held.since = held.since.or(Some(now)).filter(|_| !is_idle);
        // A large request counts against `queued.max.request.bytes` instead.
        let reading = if is_reading_large {
            0
        } else {
            input.capacity()
        };
        let writing = output.capacity().max(unsent) + client.pipeline.held_bytes();
        let handshake = client.connection.handshake_bytes();
        self.set(
            held,
            (reading + writing + parked + handshake).next_multiple_of(STEP_BYTES),
        );
    }

    /// The client leaves this loop.
    pub(super) fn release(&mut self, client: &mut Client) {
        self.unsent -= mem::take(&mut client.held.most_unsent);
        self.lent -= mem::take(&mut client.held.lent);
        self.set(&mut client.held, 0);
    }

    /// A loop within its even share is left alone, so that the loop with the hoarders pays.
    #[inline]
    pub(super) fn is_exceeded(&self) -> bool {
        self.here > self.even_share && self.total() > self.limit
    }

    /// The most that a new Fetch may ask for.
    pub(super) fn fetch_limit(&self, usual: usize) -> usize {
        match self.unsent > self.even_share / 2 && self.total() > self.limit / 2 {
            true => usual.min(LEAN_FETCH_BYTES),
            false => usual,
        }
    }

    /// How much a connection may have lent before its Produce request waits. A slow loop must hold
    /// producers back long before their batches get them closed.
    #[inline]
    pub(super) fn lend_limit(&self) -> usize {
        match self.lent > self.even_share / 4 {
            true => LEAN_LENT_BYTES,
            false => MAX_LENT_BYTES,
        }
    }

    /// Trims every buffer, and names the connections that must go. It frees an eighth more than it
    /// must, so that this walk is rare.
    pub(super) fn relieve<'a>(
        &mut self,
        clients: impl Iterator<Item = &'a mut Client>,
        now: Instant,
    ) -> Vec<ClientId> {
        let mut holders = Vec::new();
        for client in clients {
            client.connection.output.trim();
            client.pipeline.trim();
            if !client.is_reading_large_request() {
                client.connection.input.trim();
            }
            self.count(client, now);
            let Held { bytes, since, .. } = client.held;
            let age = since.map_or(0, |since| (now - since).as_millis());
            holders.push((Reverse(bytes as u128 * (age + 1)), bytes, client.id));
        }
        let elsewhere = self.total().saturating_sub(self.here);
        let room = self.limit.saturating_sub(elsewhere).max(self.even_share);
        let mut excess = self.here.saturating_sub(room - room / 8);
        holders.sort_unstable();
        let victims = holders.into_iter().map_while(|(_, bytes, id)| {
            let must_go = excess > 0;
            excess = excess.saturating_sub(bytes);
            must_go.then_some(id)
        });
        victims.collect()
    }

    #[inline]
    fn set(&mut self, held: &mut Held, bytes: usize) {
        if held.bytes != bytes {
            let change = bytes.wrapping_sub(held.bytes);
            self.commons.buffered_bytes.fetch_add(change, Relaxed);
            (self.here, held.bytes) = (self.here.wrapping_add(change), bytes);
        }
    }

    fn total(&self) -> usize {
        self.commons.buffered_bytes.load(Relaxed)
    }
}
