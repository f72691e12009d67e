//! The table of client connections, and what each one waits for.

use std::collections::{BTreeSet, VecDeque};
use std::mem;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use acklog_protocol::connection::Connection;
use acklog_protocol::wire::ResponseHeader;
use acklog_replication::metadata::PartitionId;
use acklog_replication::replica::LoopId;
use bytes::Bytes;
use rustc_hash::FxHashMap;
use slab::Slab;

use super::buffers::{Budget, Held};
use super::commons::Commons;
use super::home::Home;
use super::requests::{End, Surplus};
use crate::api::ClientId;
use crate::api::fetch::{Fetch, Session};
use crate::api::notes::{Note, Notes};
use crate::api::offsets::{Deletion, EpochEnds, Lookup};
use crate::api::pipeline::Pipeline;
use crate::api::produce::Progress;

/// A request above this size is read only while `queued.max.request.bytes` has room for it.
/// Smaller ones are never held up by large ones.
const LARGE_REQUEST_BYTES: usize = 256 << 10;
/// How long the sender of a large request may hold its room while another waits for some.
const CLAIM_PATIENCE: Duration = Duration::from_secs(10);

/// Produce requests overlap. Any other request starts once those before it are answered, and is
/// answered before the next one starts, as in Kafka.
pub(super) struct Client {
    pub(super) id: ClientId,
    pub(super) connection: Connection,
    pub(super) address: SocketAddr,
    /// Its place in the settings' listeners.
    pub(super) listener: usize,
    pub(super) pipeline: Pipeline,
    /// Set while the first unconsumed frame is a Produce request that has begun.
    pub(super) progress: Option<Progress>,
    pub(super) parked: Option<Parked>,
    pub(super) session: Option<Box<Session>>,
    pub(super) home: Home,
    /// Why it closes once other loops have appended what it lent them.
    pub(super) ending: Option<End>,
    pub(super) last_active: Instant,
    pub(super) held: Held,
    /// Set if it came beyond a limit, so that it must be a follower's or go.
    pub(super) surplus: Option<Surplus>,
    /// Room for its next request, and since when.
    claim: Option<(usize, Instant)>,
    timer: Option<Instant>,
    is_ready: bool,
    is_unflushed: bool,
}

pub(super) enum Parked {
    Fetch(Fetch),
    Lookup(ResponseHeader, Lookup),
    EpochEnds(ResponseHeader, EpochEnds),
    LogDirs(ResponseHeader, LogDirs),
    Deletion(ResponseHeader, Deletion),
    /// With the controller or the group coordinator, which will send the whole reply.
    Elsewhere,
}

/// A DescribeLogDirs request, which gathers sizes from each loop in turn.
pub(super) struct LogDirs {
    pub(super) body: Bytes,
    pub(super) unvisited: Vec<LoopId>,
    pub(super) sizes: Vec<(PartitionId, u64)>,
}

pub(super) struct Clients {
    event_loop: LoopId,
    table: Slab<Client>,
    serials: u32,
    pub(super) waits: Waits,
}

/// Who is to be served or flushed, and when.
pub(super) struct Waits {
    /// They leave at the end of the turn.
    pub(super) notes: Notes,
    pub(super) budget: Budget,
    ready: VecDeque<ClientId>,
    unflushed: Vec<ClientId>,
    readers: FxHashMap<PartitionId, Vec<ClientId>>,
    for_disk: BTreeSet<ClientId>,
    for_memory: BTreeSet<ClientId>,
    timers: BTreeSet<(Instant, ClientId)>,
    commons: Arc<Commons>,
}

impl Client {
    pub(super) fn is_reading_large_request(&self) -> bool {
        self.claim.is_some()
    }
}

impl Clients {
    pub(super) fn new(
        event_loop: LoopId,
        commons: Arc<Commons>,
        max_buffered_bytes: usize,
    ) -> Self {
        Self {
            event_loop,
            table: Slab::new(),
            serials: 0,
            waits: Waits {
                notes: Notes::new(),
                budget: Budget::new(commons.clone(), max_buffered_bytes),
                ready: VecDeque::new(),
                unflushed: Vec::new(),
                readers: FxHashMap::default(),
                for_disk: BTreeSet::new(),
                for_memory: BTreeSet::new(),
                timers: BTreeSet::new(),
                commons,
            },
        }
    }

    pub(super) fn len(&self) -> usize {
        self.table.len()
    }

    pub(super) fn next_slot(&self) -> usize {
        self.table.vacant_key()
    }

    pub(super) fn insert(
        &mut self,
        connection: Connection,
        address: SocketAddr,
        listener: usize,
        now: Instant,
    ) -> &mut Client {
        self.waits.commons.connections.fetch_add(1, Relaxed);
        let id = self.next_id();
        self.table.vacant_entry().insert(Client {
            id,
            connection,
            address,
            listener,
            pipeline: Pipeline::default(),
            progress: None,
            parked: None,
            session: None,
            home: Home::default(),
            ending: None,
            last_active: now,
            held: Held::default(),
            surplus: None,
            claim: None,
            timer: None,
            is_ready: false,
            is_unflushed: false,
        })
    }

    pub(super) fn remove(&mut self, id: ClientId) -> Option<Client> {
        let mut client = self.detach(id)?;
        self.waits.unpark(&mut client);
        self.waits.release_memory(&mut client);
        self.waits.commons.connections.fetch_sub(1, Relaxed);
        Some(client)
    }

    /// Takes out a client that moves, with its parked request and its claim on memory.
    pub(super) fn detach(&mut self, id: ClientId) -> Option<Client> {
        self.get(id)?;
        let mut client = self.table.remove(id.slot as usize);
        self.waits.set_timer(&mut client, None);
        if let Some(session) = &mut client.session {
            session.unsubscribe(&mut self.waits.notes);
        }
        self.waits.for_disk.remove(&id);
        self.waits.stop_claiming(id);
        self.waits.budget.release(&mut client);
        (client.is_ready, client.is_unflushed) = (false, false);
        Some(client)
    }

    /// Takes in a client that has moved, under a new id.
    pub(super) fn attach(&mut self, mut client: Client) -> (&mut Client, &mut Waits) {
        client.id = self.next_id();
        (self.table.vacant_entry().insert(client), &mut self.waits)
    }

    fn next_id(&mut self) -> ClientId {
        self.serials = self.serials.wrapping_add(1);
        ClientId {
            event_loop: self.event_loop,
            slot: self.next_slot() as u32,
            serial: self.serials,
        }
    }

    /// `None` if that connection has closed.
    #[inline]
    pub(super) fn get(&mut self, id: ClientId) -> Option<(&mut Client, &mut Waits)> {
        let client = self.table.get_mut(id.slot as usize)?;
        (client.id == id).then_some((client, &mut self.waits))
    }

    pub(super) fn notice(&mut self, slot: usize, event: &mio::event::Event) {
        if let Some(client) = self.table.get_mut(slot) {
            client.connection.notice(event);
            self.waits.wake(client);
        }
    }

    pub(super) fn wake_readers(&mut self, partition: PartitionId) {
        for &id in self.waits.readers.get(&partition).into_iter().flatten() {
            let client = &mut self.table[id.slot as usize];
            if !mem::replace(&mut client.is_ready, true) {
                self.waits.ready.push_back(id);
            }
        }
    }

    /// Tells a fetch session, on whichever loop, that one of its partitions may have news.
    pub(super) fn touch(&mut self, id: ClientId, place: usize) {
        if id.event_loop != self.event_loop {
            self.waits
                .notes
                .push((id.event_loop, Note::Touch(id, place)));
        } else if let Some((client, waits)) = self.get(id)
            && (client.session.as_mut()).is_some_and(|session| session.touch(place))
            && client.parked.is_some()
        {
            waits.wake(client);
        }
    }

    /// Some job or task has finished, or the metadata has changed.
    pub(super) fn wake_for_disk(&mut self) {
        self.waits.ready.extend(mem::take(&mut self.waits.for_disk));
    }

    /// Some loop may have released memory. The smallest requests get the first try.
    pub(super) fn wake_for_memory(&mut self) {
        let mut claimants: Vec<_> = self.waits.for_memory.iter().collect();
        let input = |id: &ClientId| &self.table[id.slot as usize].connection.input;
        claimants.sort_by_key(|id| input(id).announced_bytes());
        for id in claimants {
            if !mem::replace(&mut self.table[id.slot as usize].is_ready, true) {
                self.waits.ready.push_back(*id);
            }
        }
    }

    pub(super) fn handle_timeout(&mut self, now: Instant) {
        while let Some(&(at, id)) = self.waits.timers.first()
            && at <= now
        {
            self.waits.timers.pop_first();
            if let Some((client, waits)) = self.get(id) {
                client.timer = None;
                waits.wake(client);
            }
        }
    }

    /// Those that have been silent beyond their `patience`, and wait for no answer.
    pub(super) fn idle(
        &self,
        patience: impl Fn(&Client) -> Option<Duration>,
        now: Instant,
    ) -> Vec<ClientId> {
        let is_idle = |client: &&Client| {
            let is_silent = patience(client).is_some_and(|limit| now - client.last_active > limit);
            (is_silent || client.connection.is_overdue(now))
                && client.parked.is_none()
                && client.pipeline.is_empty()
        };
        let clients = self.table.iter().map(|(_, client)| client);
        clients.filter(is_idle).map(|client| client.id).collect()
    }

    /// Those whose unfinished large requests have kept others waiting for too long.
    pub(super) fn hoarders(&self, now: Instant) -> Vec<ClientId> {
        let is_hoarding = |client: &&Client| {
            self.waits.commons.claimants.load(SeqCst) > 0
                && client.progress.is_none()
                && (client.claim).is_some_and(|(_, since)| now - since > CLAIM_PATIENCE)
        };
        let clients = self.table.iter().map(|(_, client)| client);
        clients
            .filter(is_hoarding)
            .map(|client| client.id)
            .collect()
    }

    /// Gives spare memory back, and names those that must go for the budget to hold.
    pub(super) fn relieve(&mut self, now: Instant) -> Vec<ClientId> {
        let clients = self.table.iter_mut().map(|(_, client)| client);
        self.waits.budget.relieve(clients, now)
    }

    pub(super) fn next_ready(&mut self) -> Option<ClientId> {
        let id = self.waits.ready.pop_front()?;
        if let Some((client, _)) = self.get(id) {
            client.is_ready = false;
        }
        Some(id)
    }

    /// Swaps the list of those with output for `spare`, which must be empty.
    pub(super) fn take_unflushed(&mut self, spare: &mut Vec<ClientId>) {
        mem::swap(&mut self.waits.unflushed, spare);
        for &id in spare.iter() {
            if let Some((client, _)) = self.get(id) {
                client.is_unflushed = false;
            }
        }
    }
}

impl Waits {
    pub(super) fn has_work(&self) -> bool {
        !self.ready.is_empty() || !self.notes.is_empty()
    }

    pub(super) fn ready_count(&self) -> usize {
        self.ready.len()
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.timers.first().map(|&(at, _)| at)
    }

    #[inline]
    pub(super) fn wake(&mut self, client: &mut Client) {
        if !mem::replace(&mut client.is_ready, true) {
            self.ready.push_back(client.id);
        }
    }

    /// Makes sure that its output leaves at the end of this turn.
    #[inline]
    pub(super) fn flush_later(&mut self, client: &mut Client) {
        if !client.connection.output.is_empty() && !mem::replace(&mut client.is_unflushed, true) {
            self.unflushed.push(client.id);
        }
    }

    pub(super) fn park(&mut self, client: &mut Client, parked: Parked) {
        if let Parked::Fetch(fetch) = &parked {
            for partition in fetch.partitions_on(client.id.event_loop) {
                self.readers.entry(partition).or_default().push(client.id);
            }
        }
        client.parked = Some(parked);
    }

    pub(super) fn unpark(&mut self, client: &mut Client) -> Option<Parked> {
        if let Some(Parked::Fetch(fetch)) = &client.parked {
            fetch.end_watches(client.id, &mut self.notes);
            for partition in fetch.partitions_on(client.id.event_loop) {
                if let Some(readers) = self.readers.get_mut(&partition) {
                    readers.retain(|&id| id != client.id);
                }
            }
        }
        self.set_timer(client, None);
        client.parked.take()
    }

    /// Drops the lists of readers that are empty, which are otherwise kept for reuse.
    pub(super) fn tidy(&mut self) {
        self.readers.retain(|_, readers| !readers.is_empty());
    }

    pub(super) fn wait_for_disk(&mut self, client: &mut Client, until: Instant) {
        self.for_disk.insert(client.id);
        self.set_timer(client, Some(until));
    }

    pub(super) fn wait_for_metadata(&mut self, client: &Client) {
        self.for_disk.insert(client.id);
    }

    pub(super) fn set_timer(&mut self, client: &mut Client, at: Option<Instant>) {
        if client.timer != at {
            if let Some(old) = mem::replace(&mut client.timer, at) {
                self.timers.remove(&(old, client.id));
            }
            self.timers.extend(at.map(|at| (at, client.id)));
        }
    }

    /// Whether the rest of the client's next request may be read. If not, it is woken later.
    #[inline]
    pub(super) fn claim_memory(&mut self, client: &mut Client, limit: usize, now: Instant) -> bool {
        let wanted = client.connection.input.announced_bytes().unwrap_or(0);
        if wanted <= LARGE_REQUEST_BYTES || client.claim.is_some() {
            return true;
        }
        if !self.commons.claim_bytes(wanted, limit) {
            if self.for_memory.insert(client.id) {
                self.commons.claimants.fetch_add(1, SeqCst);
                // A release just before that has woken nobody.
                self.wake(client);
            }
            return false;
        }
        self.stop_claiming(client.id);
        client.claim = Some((wanted, now));
        true
    }

    fn stop_claiming(&mut self, id: ClientId) {
        if self.for_memory.remove(&id) {
            self.commons.claimants.fetch_sub(1, SeqCst);
        }
    }

    #[inline]
    pub(super) fn release_memory(&mut self, client: &mut Client) {
        if let Some((bytes, _)) = client.claim.take() {
            self.commons.release_bytes(bytes);
        }
    }
}
