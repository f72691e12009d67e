//! The part of a fetch that concerns another loop's partitions.
//!
//! The owner reads at once, and again whenever there is more, each time from where it left off. It
//! sends copies: a view of a log must not outlive the turn, since the log may be truncated.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use acklog_engine::batch::Batches;
use acklog_protocol::connection::Output;
use acklog_replication::metadata::PartitionId;
use acklog_replication::replica::LoopId;
use bytes::Bytes;
use rustc_hash::FxHashMap;

use super::{Answer, Ask, Fetch, MAX_REPLY_BYTES};
use crate::api::notes::{Note, Notes};
use crate::api::{ClientId, ReplicaManager};

/// What one fetch asks of one loop.
pub(crate) struct Watch {
    client: ClientId,
    serial: u64,
    min_bytes: usize,
    max_bytes: usize,
    /// Each with its place in the fetch, and whether any of its records have been sent.
    asks: Vec<(usize, Ask, bool)>,
    sent_bytes: usize,
    is_new: bool,
}

/// The state of a watch's partitions, with the records that earlier readings lacked.
pub(crate) struct Reading {
    pub(crate) client: ClientId,
    serial: u64,
    is_first: bool,
    answers: Vec<(usize, Answer)>,
}

/// A fetch's side of its watches.
#[derive(Debug, Default)]
pub(super) struct Abroad {
    /// Tells these readings from late ones for the connection's previous fetch.
    serial: u64,
    loops: Vec<LoopId>,
    /// Loops that have not sent their first reading.
    pub(super) awaited: usize,
    /// By the place of the ask. Empty if no other loop is involved.
    pub(super) gathered: Vec<Option<Gathered>>,
}

/// All readings of one partition so far.
#[derive(Debug, Default)]
pub(super) struct Gathered {
    latest: Answer,
    pieces: Vec<Bytes>,
    bytes: usize,
}

/// The watches that other loops keep on this one: at most one for each connection.
#[derive(Default)]
pub(crate) struct Watches {
    all: BTreeMap<ClientId, Watch>,
    by_partition: FxHashMap<PartitionId, Vec<ClientId>>,
    ready: BTreeSet<ClientId>,
}

impl Fetch {
    /// Sends a watch to each other loop that owns some of the partitions.
    pub(crate) fn send_watches(&mut self, client: ClientId, serial: u64, notes: &mut Notes) {
        let mut parts: BTreeMap<LoopId, Vec<_>> = BTreeMap::new();
        for (place, ask) in self.asks.iter().enumerate() {
            if let Ok(target) = ask.target
                && target.owner != client.event_loop
            {
                let part = parts.entry(target.owner).or_default();
                part.push((place, ask.clone(), false));
            }
        }
        if parts.is_empty() {
            return;
        }
        self.abroad = Abroad {
            serial,
            loops: parts.keys().copied().collect(),
            awaited: parts.len(),
            gathered: self.asks.iter().map(|_| None).collect(),
        };
        // None knows what the others find, and what does not fit the reply was copied in vain.
        let max_bytes = self.max_bytes.min(MAX_REPLY_BYTES / (parts.len() + 1));
        for (owner, asks) in parts {
            let watch = Watch {
                client,
                serial,
                min_bytes: self.min_bytes,
                max_bytes,
                asks,
                sent_bytes: 0,
                is_new: true,
            };
            notes.push((owner, Note::Watch(watch)));
        }
    }

    pub(crate) fn has_watches(&self) -> bool {
        !self.abroad.loops.is_empty()
    }

    pub(crate) fn end_watches(&self, client: ClientId, notes: &mut Notes) {
        let loops = self.abroad.loops.iter();
        notes.extend(loops.map(|&owner| (owner, Note::Unwatch(client))));
    }

    /// Poll the fetch afterwards.
    pub(crate) fn take_reading(&mut self, reading: Reading) {
        let abroad = &mut self.abroad;
        if abroad.loops.is_empty() || reading.serial != abroad.serial {
            return;
        }
        abroad.awaited -= usize::from(reading.is_first);
        for (place, mut answer) in reading.answers {
            let gathered = abroad.gathered[place].get_or_insert_default();
            let records = mem::take(&mut answer.records);
            if answer.failure.is_some() {
                *gathered = Gathered::default();
            } else if !records.is_empty() {
                gathered.bytes += records.len();
                gathered.pieces.push(records);
            }
            gathered.latest = answer;
        }
    }
}

impl Abroad {
    pub(super) fn held_bytes(&self) -> usize {
        let records = self
            .gathered
            .iter()
            .flatten()
            .map(|gathered| gathered.bytes);
        records.sum::<usize>() + self.gathered.len() * (size_of::<Gathered>() + size_of::<Ask>())
    }
}

impl Gathered {
    /// Counts the whole batches that fit, by the rule of [`Ask::answer`].
    pub(super) fn answer(&self, budget: usize, is_first: bool) -> Answer {
        let mut answer = self.latest.clone();
        answer.size = self.bytes;
        if self.bytes > budget {
            answer.size = 0;
            let batches = self.pieces.iter().flat_map(|piece| Batches::new(piece));
            for size in batches.flatten().map(|batch| batch.size()) {
                if answer.size + size > budget && !(is_first && answer.size == 0) {
                    break;
                }
                answer.size += size;
            }
            answer.has_more |= answer.size < self.bytes;
        }
        answer
    }

    pub(super) fn write(&self, mut size: usize, output: &mut Output) {
        for piece in &self.pieces {
            let taken = size.min(piece.len());
            output.share(piece.slice(..taken));
            size -= taken;
        }
    }
}

impl Watches {
    pub(crate) fn add(&mut self, watch: Watch) {
        let client = watch.client;
        for partition in watch.partitions() {
            self.by_partition.entry(partition).or_default().push(client);
        }
        self.all.insert(client, watch);
        self.ready.insert(client);
    }

    pub(crate) fn remove(&mut self, client: ClientId) {
        let watch = self.all.remove(&client);
        for partition in watch.iter().flat_map(Watch::partitions) {
            if let Some(clients) = self.by_partition.get_mut(&partition) {
                clients.retain(|&other| other != client);
            }
        }
    }

    /// A partition has become readable.
    #[inline]
    pub(crate) fn notice(&mut self, partition: PartitionId) {
        if let Some(clients) = self.by_partition.get(&partition) {
            self.ready.extend(clients);
        }
    }

    pub(crate) fn has_work(&self) -> bool {
        !self.ready.is_empty()
    }

    pub(crate) fn serve(&mut self, node: &mut ReplicaManager, notes: &mut Notes) {
        while let Some(client) = self.ready.pop_first() {
            if let Some(watch) = self.all.get_mut(&client) {
                let reading = watch.read(node);
                let is_urgent = reading.answers.iter().any(|(_, answer)| answer.is_urgent());
                // Either makes the fetch answer, so more would be copied in vain.
                if is_urgent || watch.sent_bytes >= watch.min_bytes.max(1) {
                    self.remove(client);
                }
                notes.push((client.event_loop, Note::Reading(reading)));
            }
        }
    }

    /// Drops the lists that are empty, which are otherwise kept for reuse.
    pub(crate) fn tidy(&mut self) {
        self.by_partition.retain(|_, clients| !clients.is_empty());
    }
}

impl Watch {
    fn partitions(&self) -> impl Iterator<Item = PartitionId> {
        let targets = self.asks.iter().filter_map(|(_, ask, _)| ask.target.ok());
        targets.map(|target| target.partition)
    }

    fn read(&mut self, node: &mut ReplicaManager) -> Reading {
        let answers = self.asks.iter_mut().map(|(place, ask, has_sent)| {
            let budget = self.max_bytes.saturating_sub(self.sent_bytes);
            let mut answer = ask.answer(node, budget.min(ask.max_bytes), self.sent_bytes == 0);
            if let Some(next) = answer.next {
                answer.records = Bytes::copy_from_slice(&answer.records);
                self.sent_bytes += answer.size;
                ask.max_bytes = ask.max_bytes.saturating_sub(answer.size);
                (ask.offset, ask.last_fetched_epoch, *has_sent) = (next, None, true);
            }
            answer.has_more |= *has_sent && Some(ask.offset) < answer.high_watermark;
            (*place, answer)
        });
        Reading {
            answers: answers.collect(),
            client: self.client,
            serial: self.serial,
            is_first: mem::take(&mut self.is_new),
        }
    }
}
