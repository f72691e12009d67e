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

use super::{Connection, Pending, Usage};
use crate::core::ids::ConnectionId;
use crate::core::limits::Limits;
use crate::core::shared::SharedCounters;

/// Counting in whole steps leaves the shared total alone for most requests.
const STEP_BYTES: usize = 4 << 10;

/// One event loop's part of the budget.
pub(crate) struct BufferBudget {
    shared: Arc<SharedCounters>,
    limit: usize,
    fair_share: usize,
    /// What this loop's connections hold.
    pub(crate) bytes: usize,
    /// The part of that which is unread replies.
    pub(crate) unsent_bytes: usize,
    /// The part of it which is batches on their way to other loops.
    pub(crate) forwarded_bytes: usize,
}

impl BufferBudget {
    pub(crate) fn new(shared: Arc<SharedCounters>, limit: usize) -> Self {
        Self {
            fair_share: limit / shared.loops().len(),
            shared,
            limit,
            bytes: 0,
            unsent_bytes: 0,
            forwarded_bytes: 0,
        }
    }

    /// Charges a connection for what it holds now.
    #[inline]
    pub(crate) fn update(&mut self, connection: &mut Connection, now: Instant) {
        let is_reading_large = connection.is_reading_large_request();
        let (socket, usage) = (&mut connection.socket, &mut connection.usage);
        let is_established = socket.is_established();
        let handshake = if is_established {
            0
        } else {
            socket.handshake_bytes()
        };
        let (input, output) = socket.buffers();
        let unsent = match output.len() {
            0 => 0,
            unsent => unsent.max(usage.peak_unsent_bytes),
        };
        self.unsent_bytes -= mem::replace(&mut usage.peak_unsent_bytes, unsent);
        self.unsent_bytes += unsent;
        let forwarded = connection.pipeline.forwarded_bytes();
        self.forwarded_bytes -= mem::replace(&mut usage.forwarded_bytes, forwarded);
        self.forwarded_bytes += forwarded;
        let pending = match &connection.pending {
            Some(Pending::Fetch(fetch)) => fetch.held_bytes(),
            Some(Pending::Reply { request_bytes, .. }) => *request_bytes,
            None => 0,
        };
        let is_idle = input.buffered() == 0 && output.is_empty() && connection.pending.is_none();
        usage.busy_since = match is_idle && is_established {
            true => None,
            false => usage.busy_since.or(Some(now)),
        };
        // A large request counts against `queued.max.request.bytes` instead.
        let reading = if is_reading_large {
            0
        } else {
            input.capacity()
        };
        let writing = output.capacity().max(unsent) + connection.pipeline.held_bytes();
        let holds = connection.unknown_topic_holds.held_bytes();
        let bytes = reading + writing + pending + handshake + holds;
        self.charge(usage, bytes.next_multiple_of(STEP_BYTES));
    }

    /// The connection leaves this loop.
    pub(crate) fn release(&mut self, connection: &mut Connection) {
        let usage = &mut connection.usage;
        self.unsent_bytes -= mem::take(&mut usage.peak_unsent_bytes);
        self.forwarded_bytes -= mem::take(&mut usage.forwarded_bytes);
        self.charge(usage, 0);
    }

    /// A loop within its fair share is left alone, so that the loop with the large holders pays.
    #[inline]
    pub(crate) fn is_exceeded(&self) -> bool {
        self.bytes > self.fair_share && self.total() > self.limit
    }

    /// The most that a Fetch reply may hold if it is written now.
    pub(crate) fn max_fetch_reply_bytes(&self, limits: &Limits) -> usize {
        match self.unsent_bytes > self.fair_share / 2 && self.total() > self.limit / 2 {
            true => limits.low_memory_fetch_reply_bytes,
            false => limits.max_fetch_reply_bytes,
        }
    }

    /// How much a connection may have forwarded before its Produce request waits. A slow loop must
    /// hold producers back long before their batches get them closed.
    #[inline]
    pub(crate) fn max_forwarded_bytes(&self, limits: &Limits) -> usize {
        match self.forwarded_bytes > self.fair_share / 4 {
            true => limits.low_memory_forwarded_bytes,
            false => limits.max_forwarded_bytes,
        }
    }

    /// Trims every buffer, and names the connections that must go. It frees an eighth more than it
    /// must, so that this walk is rare.
    pub(crate) fn reclaim<'a>(
        &mut self,
        connections: impl Iterator<Item = &'a mut Connection>,
        now: Instant,
    ) -> Vec<ConnectionId> {
        let mut holders = Vec::new();
        for connection in connections {
            let is_reading_large = connection.is_reading_large_request();
            let (input, output) = connection.socket.buffers();
            output.trim();
            if !is_reading_large {
                input.trim();
            }
            connection.pipeline.trim();
            self.update(connection, now);
            let (bytes, since) = (connection.usage.bytes, connection.usage.busy_since);
            let age = since.map_or(0, |since| (now - since).as_millis());
            holders.push((Reverse(bytes as u128 * (age + 1)), bytes, connection.id()));
        }
        let elsewhere = self.total().saturating_sub(self.bytes);
        let room = self.limit.saturating_sub(elsewhere).max(self.fair_share);
        let mut excess = self.bytes.saturating_sub(room - room / 8);
        holders.sort_unstable();
        let victims = holders.into_iter().map_while(|(_, bytes, id)| {
            let must_go = excess > 0;
            excess = excess.saturating_sub(bytes);
            must_go.then_some(id)
        });
        victims.collect()
    }

    #[inline]
    fn charge(&mut self, usage: &mut Usage, bytes: usize) {
        if usage.bytes != bytes {
            let change = bytes.wrapping_sub(usage.bytes);
            self.shared.buffered_bytes.fetch_add(change, Relaxed);
            (self.bytes, usage.bytes) = (self.bytes.wrapping_add(change), bytes);
        }
    }

    fn total(&self) -> usize {
        self.shared.buffered_bytes.load(Relaxed)
    }
}
