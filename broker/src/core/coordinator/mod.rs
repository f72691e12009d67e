//! Connects the group coordinator to the partitions of the offsets topic.
//!
//! The first loop owns those, so only its coordinator ever has groups.

mod group;

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use acklog_engine::{LeaderEpoch, Now, Offset};
use acklog_protocol::wire::{RequestHeader, ResponseHeader};
use acklog_replication::metadata::PartitionId;
use acklog_replication::replica::{Acks, LeaderPartition, LoopId, PartitionError, Write};
use bytes::Bytes;

use crate::core::close::Close;
use crate::core::ids::ConnectionId;
use crate::core::offsets_topic;
use crate::core::ticket::{ReplicaManager, Ticket};
use crate::settings::Settings;
use group::Coordinator;

/// Names a request to the event loop that has its connection.
pub(crate) type ReplyToken = ConnectionId;

pub(crate) struct Request<'a> {
    pub(crate) token: ReplyToken,
    pub(crate) header: RequestHeader<'a>,
    pub(crate) body: Bytes,
    pub(crate) peer: IpAddr,
}

pub(crate) enum Effect {
    /// Send this whole frame, or close the connection.
    Reply {
        token: ReplyToken,
        frame: Result<Bytes, Close>,
    },
    /// Pass this to [`Coordinators::receive`] on that loop.
    ToLoop(LoopId, Message),
}

pub(crate) enum Message {
    Request {
        token: ReplyToken,
        header: ResponseHeader,
        client_id: String,
        body: Bytes,
        peer: IpAddr,
    },
    Reply {
        token: ReplyToken,
        frame: Result<Bytes, Close>,
    },
}

/// Names an append until it is settled, with the offset that its batch was given.
#[derive(Clone, Copy, Debug)]
pub struct AppendId(group::AppendId, Offset);

/// Loaded for one partition in one turn of the loop, so that clients are served meanwhile.
const LOAD_BYTES_PER_TURN: usize = 256 << 10;

pub(crate) struct Coordinators {
    coordinator: Coordinator,
    commit_timeout: Duration,
    shards: BTreeMap<i32, Shard>,
    /// Something has happened to the offsets topic, or a load is under way.
    is_stale: bool,
    requests: u64,
    callers: BTreeMap<u64, ReplyToken>,
    settled: VecDeque<(group::AppendId, Option<Offset>)>,
    effects: VecDeque<Effect>,
}

/// A partition of the offsets topic that this broker leads.
struct Shard {
    id: PartitionId,
    epoch: LeaderEpoch,
    /// The next offset to load, until all is loaded.
    loading: Option<Offset>,
    /// Appends that wait for the disk. The coordinator bounds how many it has out.
    queued: VecDeque<(group::AppendId, Vec<u8>, Instant)>,
}

impl Coordinators {
    pub(crate) fn new(settings: &Settings, seed: u64) -> Self {
        let settings = &settings.groups;
        Self {
            coordinator: Coordinator::new(settings.clone(), seed),
            commit_timeout: settings.commit_timeout,
            shards: BTreeMap::new(),
            is_stale: false,
            requests: 0,
            callers: BTreeMap::new(),
            settled: VecDeque::new(),
            effects: VecDeque::new(),
        }
    }

    /// Unless this fails, one [`Effect::Reply`] follows on this loop: for a join, perhaps minutes
    /// later.
    pub(crate) fn handle(
        &mut self,
        request: Request<'_>,
        node: &mut ReplicaManager,
        now: Now,
    ) -> Result<(), Close> {
        if node.event_loop() != LoopId::FIRST {
            let message = Message::Request {
                token: request.token,
                header: request.header.response(),
                client_id: request.header.client_id.to_owned(),
                body: request.body,
                peer: request.peer,
            };
            self.effects
                .push_back(Effect::ToLoop(LoopId::FIRST, message));
            return Ok(());
        }
        self.requests += 1;
        let token = group::ReplyToken {
            connection: 0,
            request: self.requests,
        };
        let Request {
            header, body, peer, ..
        } = request;
        let taken = group::Request {
            token,
            header,
            body,
            peer,
        };
        self.coordinator.handle(taken, node.image(), now)?;
        self.callers.insert(self.requests, request.token);
        Ok(())
    }

    /// Takes what the coordinators of another loop have sent.
    pub(crate) fn receive(&mut self, message: Message, node: &mut ReplicaManager, now: Now) {
        match message {
            Message::Request {
                token,
                header,
                client_id,
                body,
                peer,
            } => {
                let header = RequestHeader {
                    api_key: header.api_key,
                    version: header.version,
                    correlation_id: header.correlation_id,
                    client_id: &client_id,
                };
                if let Err(close) = self.handle(
                    Request {
                        token,
                        header,
                        body,
                        peer,
                    },
                    node,
                    now,
                ) {
                    self.effects.push_back(reply(token, Err(close), node));
                }
            }
            Message::Reply { token, frame } => self.effects.push_back(reply(token, frame, node)),
        }
    }

    /// A partition's role, high watermark or disk has moved on.
    pub(crate) fn notice(&mut self, partition: PartitionId) {
        let shard = self.shards.get(&partition.index);
        self.is_stale |= shard.is_some_and(|shard| shard.id == partition);
    }

    /// The metadata has changed, or a log has been opened.
    pub(crate) fn notice_all(&mut self) {
        self.is_stale = true;
    }

    pub(crate) fn settle(&mut self, id: AppendId, outcome: Result<(), PartitionError>) {
        self.settled.push_back((id.0, outcome.ok().map(|()| id.1)));
    }

    pub(crate) fn next_deadline(&self, now: Instant) -> Option<Instant> {
        let fronts = self
            .shards
            .values()
            .filter_map(|shard| shard.queued.front());
        let deadlines = fronts.map(|&(_, _, deadline)| deadline);
        let deadlines = deadlines.chain(self.is_stale.then_some(now));
        deadlines.chain(self.coordinator.next_deadline()).min()
    }

    /// Does the work that is due, once in each turn of the loop.
    pub(crate) fn advance(&mut self, node: &mut ReplicaManager, now: Now) {
        let is_due = |deadline: Instant| deadline <= now.instant;
        if !self.next_deadline(now.instant).is_some_and(is_due) {
            return;
        }
        self.is_stale = false;
        self.follow_leadership(node);
        for (&index, shard) in &mut self.shards {
            self.is_stale |= shard.load(index, &mut self.coordinator, node, now);
            shard.append_queued(&mut self.coordinator, node, now);
        }
        if self.coordinator.next_deadline().is_some_and(is_due) {
            self.coordinator.tick(node.image(), now);
        }
    }

    /// Carries out the coordinator's effects, up to its next reply.
    pub(crate) fn poll_effect(&mut self, node: &mut ReplicaManager, now: Now) -> Option<Effect> {
        if let Some(effect) = self.effects.pop_front() {
            return Some(effect);
        }
        while let Some((id, first_offset)) = self.settled.pop_front() {
            self.coordinator.settle(id, first_offset, now);
        }
        let deadline = now.instant + self.commit_timeout;
        loop {
            match self.coordinator.poll_effect()? {
                group::Effect::Reply { token, frame } => {
                    let token = self.callers.remove(&token.request)?;
                    return Some(reply(token, frame, node));
                }
                group::Effect::Append {
                    id,
                    partition,
                    batch,
                } => match self.shards.get_mut(&partition) {
                    Some(shard) => {
                        shard.queued.push_back((id, batch, deadline));
                        shard.append_queued(&mut self.coordinator, node, now);
                    }
                    None => self.coordinator.settle(id, None, now),
                },
                group::Effect::DeleteBefore { partition, offset } => {
                    if let Some(shard) = self.shards.get(&partition) {
                        // If this fails, the deletion after the next snapshot makes up for it.
                        let _ = node.on_leader(shard.id, Some(shard.epoch), |leader| {
                            leader.delete_before(offset, deadline, Ticket::Nobody)
                        });
                    }
                }
            }
        }
    }

    fn follow_leadership(&mut self, node: &ReplicaManager) {
        self.shards.retain(|&index, shard| {
            let is_kept = node
                .leadership(shard.id)
                .is_some_and(|(epoch, _)| epoch == shard.epoch);
            if !is_kept {
                self.coordinator.resign(index);
            }
            is_kept
        });
        let topic = node.image().topic_named(offsets_topic::NAME);
        for (id, _) in topic.into_iter().flat_map(|topic| topic.iter()) {
            if let Some((epoch, start)) = node.leadership(id)
                && let Entry::Vacant(vacancy) = self.shards.entry(id.index)
            {
                self.coordinator.lead(id.index);
                vacancy.insert(Shard {
                    id,
                    epoch,
                    loading: Some(start),
                    queued: VecDeque::new(),
                });
            }
        }
    }
}

impl Shard {
    /// Feeds the coordinator the next committed piece, and says whether more can be read at once.
    fn load(
        &mut self,
        index: i32,
        coordinator: &mut Coordinator,
        node: &mut ReplicaManager,
        now: Now,
    ) -> bool {
        let Some(next) = self.loading else {
            return false;
        };
        let read = node.on_leader(self.id, Some(self.epoch), |leader| {
            let chunk = leader.read(next.max(leader.start_offset()), LOAD_BYTES_PER_TURN)?;
            Ok((chunk, leader.epoch_start()))
        });
        let Ok((chunk, end)) = read else {
            return false;
        };
        coordinator.load(index, &chunk.bytes);
        self.loading = Some(chunk.next).filter(|&next| next < end);
        if self.loading.is_none() {
            coordinator.loaded(index, now);
        }
        self.loading.is_some() && !chunk.bytes.is_empty()
    }

    fn append_queued(
        &mut self,
        coordinator: &mut Coordinator,
        node: &mut ReplicaManager,
        now: Now,
    ) {
        while let Some(&mut (id, ref mut batch, deadline)) = self.queued.front_mut() {
            let append = |leader: &mut LeaderPartition<'_, Ticket>| {
                let write = Write {
                    acks: Acks::All,
                    deadline,
                    ticket: Ticket::Coordinator(AppendId(id, leader.end_offset())),
                };
                leader.produce(batch, write)
            };
            match node.on_leader(self.id, Some(self.epoch), append) {
                Err(PartitionError::NotYet) if now.instant < deadline => return,
                Err(_) => coordinator.settle(id, None, now),
                Ok(_) => {}
            }
            self.queued.pop_front();
        }
    }
}

fn reply(token: ReplyToken, frame: Result<Bytes, Close>, node: &ReplicaManager) -> Effect {
    match token.event_loop == node.event_loop() {
        true => Effect::Reply { token, frame },
        false => Effect::ToLoop(token.event_loop, Message::Reply { token, frame }),
    }
}
