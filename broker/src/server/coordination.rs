//! Connects the group coordinator to the partitions of the offsets topic.
//!
//! The first loop owns those, so only its coordinator ever has groups.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use acklog_engine::{LeaderEpoch, Now, Offset};
use acklog_protocol::wire::RequestHeader;
use acklog_replication::metadata::{Image, PartitionId};
use acklog_replication::replica::{Acks, LeaderPartition, LoopId, PartitionError, Write};
use bytes::Bytes;

use crate::admin::{Close, offsets_topic};
use crate::api::{ClientId, ReplicaManager, Ticket};
use crate::groups::{self, AppendId, Coordinator, Effect, ReplyToken};
use crate::settings::GroupSettings;

/// Loaded for one partition in one turn of the loop, so that clients are served meanwhile.
const LOAD_BYTES_PER_TURN: usize = 256 << 10;

pub(super) struct Coordination {
    coordinator: Coordinator,
    commit_timeout: Duration,
    shards: BTreeMap<i32, Shard>,
    /// Something has happened to the offsets topic, or a load is under way.
    is_stale: bool,
    requests: u64,
}

/// A partition of the offsets topic that this broker leads.
struct Shard {
    id: PartitionId,
    epoch: LeaderEpoch,
    /// The next offset to load, until all is loaded.
    loading: Option<Offset>,
    /// Appends that wait for the disk. The coordinator bounds how many it has out.
    queued: VecDeque<(AppendId, Vec<u8>, Instant)>,
}

impl Coordination {
    pub(super) fn new(settings: &GroupSettings, seed: u64) -> Self {
        Self {
            coordinator: Coordinator::new(settings.clone(), seed),
            commit_timeout: settings.commit_timeout,
            shards: BTreeMap::new(),
            is_stale: false,
            requests: 0,
        }
    }

    pub(super) fn handle(
        &mut self,
        (client, peer): (ClientId, IpAddr),
        header: RequestHeader<'_>,
        body: Bytes,
        image: &Image,
        now: Now,
    ) -> Result<(), Close> {
        self.requests += 1;
        let token = ReplyToken {
            connection: u64::from(client.slot) << 32 | u64::from(client.serial),
            request: self.requests,
        };
        let request = groups::Request {
            token,
            header,
            body,
            peer,
        };
        self.coordinator.handle(request, image, now)
    }

    /// A partition's role, high watermark or disk has moved on.
    pub(super) fn notice(&mut self, partition: PartitionId) {
        let shard = self.shards.get(&partition.index);
        self.is_stale |= shard.is_some_and(|shard| shard.id == partition);
    }

    /// The metadata has changed, or a log has been opened.
    pub(super) fn notice_all(&mut self) {
        self.is_stale = true;
    }

    pub(super) fn settle(&mut self, id: AppendId, first_offset: Option<Offset>, now: Now) {
        self.coordinator.settle(id, first_offset, now);
    }

    pub(super) fn next_deadline(&self, now: Instant) -> Option<Instant> {
        let fronts = self
            .shards
            .values()
            .filter_map(|shard| shard.queued.front());
        let deadlines = fronts.map(|&(_, _, deadline)| deadline);
        let deadlines = deadlines.chain(self.is_stale.then_some(now));
        deadlines.chain(self.coordinator.next_deadline()).min()
    }

    /// Does the work that is due, once in each turn of the loop.
    pub(super) fn advance(&mut self, node: &mut ReplicaManager, now: Now) {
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
    pub(super) fn poll_reply(
        &mut self,
        node: &mut ReplicaManager,
        now: Now,
    ) -> Option<(ClientId, Result<Bytes, Close>)> {
        let deadline = now.instant + self.commit_timeout;
        loop {
            match self.coordinator.poll_effect()? {
                Effect::Reply { token, frame } => {
                    let (slot, serial) = ((token.connection >> 32) as u32, token.connection as u32);
                    return Some((
                        ClientId {
                            event_loop: LoopId::FIRST,
                            slot,
                            serial,
                        },
                        frame,
                    ));
                }
                Effect::Append {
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
                Effect::DeleteBefore { partition, offset } => {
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
                    ticket: Ticket::GroupAppend(id, leader.end_offset()),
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
