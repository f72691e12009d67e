//! All the replicas of one event loop, and the routing of inputs to them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use acklog_engine::{DataDir, JobDone, Log, LogEnd, Now};
use bytes::Bytes;
use rustc_hash::FxHashMap;

use super::config::ReplicaConfig;
use super::context::Context;
use super::effect::Effect;
use super::loops::{LoopId, PeerLoop};
use super::partition::{LogSlot, Replica, Role};
use super::peers::FollowerLinks;
use super::status::{Health, IsrChanges, ReplicaStatus};
use super::storage::{PartitionFolder, RecoveredLog, Storage, StorageError};
use super::task::{Task, TaskDone, TaskKind, TaskOutcome};
use super::throttle::{SharedQuota, Throttle};
use super::wire::{Follow, LastBatch, Push, StreamId, ToFollower, ToLeader};
use super::{follower_state, repair};
use crate::membership::{self, Membership};
use crate::metadata::{BrokerEpoch, Image, LogReport, PartitionId};

/// A deadline that has passed without anything to do must not spin the loop.
const MIN_TIMER: Duration = Duration::from_micros(100);

/// The background check reads a megabyte this often on a broker, from each log in turn.
const SCRUB_INTERVAL: Duration = Duration::from_millis(500);

/// One event loop of a broker, without its sockets, threads and clock.
///
/// Each turn: [`set_time`](Self::set_time), pass the inputs, [`handle_timeout`](Self::handle_timeout)
/// if [`next_deadline`](Self::next_deadline) has passed, then take effects from
/// [`poll_effect`](Self::poll_effect) until there are none.
pub struct ReplicaManager<T> {
    pub(super) context: Context<T>,
    pub(super) replicas: FxHashMap<PartitionId, Replica<T>>,
    /// Replicas that have had an input since they were last advanced.
    pub(super) dirty: VecDeque<PartitionId>,
    pub(super) isr_changes: IsrChanges,
    /// The keys of `replicas` in order, to find those of one topic.
    pub(super) ids: BTreeSet<PartitionId>,
    /// At most one for each replica. It may be early, but never late.
    timers: BTreeSet<(Instant, PartitionId)>,
    /// Folders of deleted replicas that are still on disk, and so not free for a new topic.
    pub(super) deleting: BTreeSet<(String, i32)>,
    dir: Arc<DataDir>,
    pub(super) has_seen_image: bool,
    to_scrub: Vec<PartitionId>,
    next_scrub: Instant,
}

impl<T> ReplicaManager<T> {
    /// A broker with one loop. `seed` must differ between any two processes.
    pub fn new(config: ReplicaConfig, storage: Storage, seed: u64, now: Now) -> Self {
        assert!(config.membership.registration.loops <= 1);
        Self::for_each_loop(config, storage, seed, now).remove(0)
    }

    /// As many managers as the registration has loops, each with its share of the logs. The first has
    /// the broker's membership, and the others have mirrors of it.
    pub fn for_each_loop(
        config: ReplicaConfig,
        storage: Storage,
        seed: u64,
        now: Now,
    ) -> Vec<Self> {
        let Storage {
            dir,
            startup,
            mut logs,
        } = storage;
        let loops = config.membership.registration.loops;
        let first = Membership::new(config.membership.clone(), startup, seed, now.instant);
        let mirrors: Vec<_> = (1..loops).map(|_| first.mirror(now.instant)).collect();
        let quota = SharedQuota::default();
        let memberships = [first].into_iter().chain(mirrors).zip((0..).map(LoopId));
        let managers = memberships.map(|(membership, id)| {
            let is_own =
                |log: &mut RecoveredLog| config.owner(&log.folder.topic, log.folder.id.index) == id;
            let logs = logs.extract_if(.., is_own).collect();
            Self::assemble(
                id,
                config.clone(),
                membership,
                quota.clone(),
                dir.clone(),
                logs,
                now,
            )
        });
        managers.collect()
    }

    fn assemble(
        event_loop: LoopId,
        config: ReplicaConfig,
        membership: Membership,
        quota: SharedQuota,
        dir: Arc<DataDir>,
        logs: Vec<RecoveredLog>,
        now: Now,
    ) -> Self {
        let mut replicas = FxHashMap::default();
        for stored in logs {
            let store = match stored.log {
                Ok(log) => LogSlot::Open(Box::new(log)),
                Err(error) => {
                    tracing::error!("a log is offline: {error}");
                    let is_shortage = error.is_shortage();
                    LogSlot::Failed { is_shortage }
                }
            };
            replicas.insert(stored.folder.id, Replica::new(stored.folder, store));
        }
        let followers = FollowerLinks::new(config.windows.link_bytes);
        Self {
            context: Context {
                me: config.membership.id,
                event_loop,
                membership,
                config,
                now,
                has_quorum: false,
                leaders: Default::default(),
                followers,
                throttle: Throttle::new(quota),
                effects: VecDeque::new(),
                attempts: 0,
                committed_records_cut: 0,
            },
            ids: replicas.keys().copied().collect(),
            replicas,
            dirty: VecDeque::new(),
            isr_changes: IsrChanges::default(),
            timers: BTreeSet::new(),
            deleting: BTreeSet::new(),
            dir,
            has_seen_image: false,
            to_scrub: Vec::new(),
            next_scrub: now.instant + SCRUB_INTERVAL,
        }
    }

    pub fn set_time(&mut self, now: Now) {
        self.context.now = now;
    }

    pub fn image(&self) -> &Image {
        self.context.membership.image()
    }

    /// `None` until this process has registered.
    pub fn broker_epoch(&self) -> Option<BrokerEpoch> {
        self.context.membership.epoch()
    }

    pub fn event_loop(&self) -> LoopId {
        self.context.event_loop
    }

    /// The loop that this broker has, or would have, a partition on.
    #[inline]
    pub fn owner(&self, topic: &str, index: i32) -> LoopId {
        self.context.config.owner(topic, index)
    }

    /// For links to voters, admin requests, producer ids and shutdown. Its timeouts and effects
    /// go through the manager.
    pub fn membership(&mut self) -> &mut Membership {
        &mut self.context.membership
    }

    /// A replica's log, unless it is away with a task.
    pub fn log(&self, partition: PartitionId) -> Option<&Log> {
        self.replicas.get(&partition)?.log()
    }

    pub fn logs(&self) -> impl Iterator<Item = (PartitionId, &Log)> {
        let replicas = self.replicas.iter();
        replicas.filter_map(|(&id, replica)| Some((id, replica.log()?)))
    }

    pub fn health(&self) -> Health {
        let mut health = Health {
            committed_records_cut: self.context.committed_records_cut,
            ..Health::default()
        };
        (self.replicas.values()).for_each(|replica| health.count(replica));
        health
    }

    /// The replicas whose logs are open, in no order.
    pub fn statuses(&self) -> impl Iterator<Item = ReplicaStatus> {
        self.replicas.values().filter_map(Replica::status)
    }

    pub fn isr_changes(&self) -> IsrChanges {
        self.isr_changes
    }

    pub fn handle_leader_connected(&mut self, leader: PeerLoop) {
        self.context.leaders.connected(leader);
        for replica in self.replicas.values_mut() {
            if let Role::Follower(follower) = &mut replica.role
                && follower.leader == leader
            {
                follower.restart(self.context.now.instant);
            }
            mark(&mut self.dirty, replica);
        }
    }

    /// The link to a leader closed, or the attempt to open it failed.
    pub fn handle_leader_closed(&mut self, leader: PeerLoop) {
        let context = &mut self.context;
        context.leaders.closed(leader, context.now.instant);
    }

    pub fn handle_from_leader(&mut self, leader: PeerLoop, message: ToFollower, payload: &[u8]) {
        self.context.leaders.heard(leader);
        let (ToFollower::Stream(id, _) | ToFollower::Range(id, _)) = message else {
            return;
        };
        let Some(replica) = self.replicas.get_mut(&id.partition) else {
            return;
        };
        match message {
            ToFollower::Stream(_, push) => {
                replica.handle_push(leader, id, (push, payload), &self.context)
            }
            ToFollower::Range(_, reply) => {
                replica.handle_range((leader, id), (reply, payload), self.context.now.instant)
            }
            ToFollower::Pong => {}
        }
        mark(&mut self.dirty, replica);
    }

    /// A new link from a follower replaces its old one, which the caller closes.
    pub fn handle_follower_connected(&mut self, follower: PeerLoop) {
        self.handle_follower_closed(follower);
        self.context.followers.connected(follower);
    }

    pub fn handle_follower_closed(&mut self, follower: PeerLoop) {
        for replica in self.replicas.values_mut() {
            if let Role::Leader(leader) = &mut replica.role
                && let Some(state) = leader.follower_on(follower)
            {
                state.close(&mut self.context);
                mark(&mut self.dirty, replica);
            }
        }
        self.context.followers.closed(follower);
    }

    pub fn handle_from_follower(&mut self, follower: PeerLoop, message: ToLeader) {
        let context = &mut self.context;
        match message {
            ToLeader::Ping => {
                let pong = Effect::ToFollower(follower, ToFollower::Pong, Bytes::new());
                context.effects.push_back(pong);
            }
            ToLeader::Follow(id, follow) => self.handle_follow(follower, id, (follow, None)),
            ToLeader::FollowAfter(id, follow, last) => {
                self.handle_follow(follower, id, (follow, Some(last)));
            }
            ToLeader::FetchRange(id, start, end) => {
                let log = self.replicas.get_mut(&id.partition).and_then(|replica| {
                    mark(&mut self.dirty, replica);
                    replica.log_mut()
                });
                repair::serve_range((follower, id), start..end, log, context);
            }
            ToLeader::Cleaned(id, cleaned) => {
                if let Some(replica) = self.replicas.get_mut(&id.partition)
                    && let Role::Leader(leader) = &mut replica.role
                    && let Some(state) = leader.follower_on(follower)
                {
                    state.handle_cleaned(id, cleaned);
                    mark(&mut self.dirty, replica);
                }
            }
            ToLeader::Position(id, position) => {
                if let Some(replica) = self.replicas.get_mut(&id.partition)
                    && let (Role::Leader(leader), Some(metadata)) =
                        (&mut replica.role, &replica.metadata)
                    && let Some(state) = leader.follower_on(follower)
                {
                    state.handle_position(id, position, metadata, context);
                    mark(&mut self.dirty, replica);
                }
            }
        }
    }

    fn handle_follow(&mut self, from: PeerLoop, id: StreamId, ask: (Follow, Option<LastBatch>)) {
        let context = &mut self.context;
        match self.replicas.get_mut(&id.partition) {
            Some(replica) => {
                replica.handle_follow(from, id, ask, context);
                mark(&mut self.dirty, replica);
            }
            None => follower_state::send(from, id, Push::Retry, Bytes::new(), context),
        }
    }

    pub fn handle_job(&mut self, partition: PartitionId, done: JobDone) {
        if let Some(replica) = self.replicas.get_mut(&partition) {
            replica.handle_job(done, &mut self.context);
            mark(&mut self.dirty, replica);
        }
    }

    pub fn handle_task(&mut self, done: TaskDone) {
        let done = match done.0 {
            TaskOutcome::Log(done) => done,
            TaskOutcome::SaveMetadata(outcome) => {
                let now = self.context.now.instant;
                return self.context.membership.handle_checkpoint(outcome, now);
            }
        };
        if let Some(replica) = self.replicas.get_mut(&done.partition) {
            replica.handle_task(done, &mut self.context);
            mark(&mut self.dirty, replica);
        }
    }

    pub fn handle_timeout(&mut self) {
        let (membership, now) = (&mut self.context.membership, self.context.now.instant);
        if membership.next_deadline().is_some_and(|at| at <= now) {
            membership.handle_timeout(now);
        }
        if self.next_scrub <= now {
            let loops = self.context.config.membership.registration.loops.max(1);
            self.next_scrub = now + SCRUB_INTERVAL * loops.into();
            self.scrub();
        }
        (self.context.leaders).handle_timeout(now, &mut self.context.effects);
        while let Some(&(at, id)) = self.timers.first()
            && at <= now
        {
            self.timers.pop_first();
            if let Some(replica) = self.replicas.get_mut(&id) {
                replica.timer = None;
                mark(&mut self.dirty, replica);
            }
        }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        let deadlines = [
            self.timers.first().map(|&(at, _)| at),
            self.context.membership.next_deadline(),
            self.context.leaders.next_deadline(),
            Some(self.next_scrub),
        ];
        deadlines.into_iter().flatten().min()
    }

    /// Carry out a `Membership(Registered)` before polling again.
    pub fn poll_effect(&mut self) -> Option<Effect<T>> {
        loop {
            if let Some(effect) = self.context.effects.pop_front() {
                return Some(effect);
            }
            let now = self.context.now.instant;
            if let Some(checkpoint) = self.context.membership.poll_checkpoint(now) {
                let save = TaskKind::SaveMetadata(self.dir.clone(), checkpoint);
                return Some(Effect::Task(Task(save)));
            }
            // The image is ahead of the replicas until its changes are taken, so those come first.
            if let Some(effect) = self.context.membership.poll_effect() {
                self.follow_membership(effect);
                continue;
            }
            self.follow_quorum();
            if self.dirty.is_empty() {
                let unblocked = self.context.followers.next_unblocked()?;
                self.wake(unblocked);
            }
            while let Some(id) = self.dirty.pop_front() {
                self.advance(id);
            }
        }
    }

    /// Blocks to close every log and to mark the stop as clean. Finish all tasks first.
    pub fn close(self) -> Result<(), StorageError> {
        self.close_with(|| true).map(drop)
    }

    /// [`close`](Self::close) for one of several loops. Says whether its logs and the `others'`
    /// were all whole, which the first loop needs to know before it marks the stop as clean.
    pub fn close_with(mut self, others: impl FnOnce() -> bool) -> Result<bool, StorageError> {
        let mut outcome = Ok(());
        let (mut is_whole, mut ends) = (true, Vec::new());
        for replica in self.replicas.into_values() {
            is_whole &= !replica.is_faulty() && !matches!(replica.store, LogSlot::WithTask(_));
            // Closing a damaged log saves what is known of its damage.
            if let LogSlot::Open(log) = replica.store
                && log.failure().is_none()
            {
                ends.extend(log.damage().is_none().then(|| LogEnd {
                    topic_id: replica.folder.id.topic.0.as_u128(),
                    index: replica.folder.id.index,
                    end: log.end_offset(),
                }));
                outcome = outcome.and(log.close(self.context.now));
            }
        }
        let (membership, now) = (&mut self.context.membership, self.context.now.instant);
        if let Some(checkpoint) = membership.final_checkpoint() {
            membership.handle_checkpoint(checkpoint.write(&self.dir), now);
        }
        if let Some(epoch) = membership.epoch().filter(|_| !ends.is_empty()) {
            let marked = self
                .dir
                .mark_log_ends(self.context.event_loop.0, epoch.0, ends);
            if let Err(error) = marked {
                tracing::warn!("cannot record where the logs end: {error}");
            }
        }
        is_whole &= others();
        outcome?;
        if let (true, Some(epoch)) = (is_whole, self.context.membership.marker_epoch()) {
            self.dir.mark_clean_stop(epoch.0)?;
        }
        Ok(is_whole)
    }

    fn scrub(&mut self) {
        if self.to_scrub.is_empty() {
            let filled = self.logs().filter(|(_, log)| log.size_bytes() > 0);
            self.to_scrub = filled.map(|(id, _)| id).collect();
        }
        if let Some(replica) = (self.to_scrub.pop()).and_then(|id| self.replicas.get_mut(&id))
            && let LogSlot::Open(log) = &mut replica.store
            && log.request_scrub()
        {
            mark(&mut self.dirty, replica);
        }
    }

    fn wake(&mut self, id: PartitionId) {
        if let Some(replica) = self.replicas.get_mut(&id) {
            mark(&mut self.dirty, replica);
        }
    }

    fn advance(&mut self, id: PartitionId) {
        let Some(replica) = self.replicas.get_mut(&id) else {
            return;
        };
        replica.is_dirty = false;
        let name = |folder: &PartitionFolder| (folder.topic.clone(), id.index);
        let is_folder_free =
            self.deleting.is_empty() || !self.deleting.contains(&name(&replica.folder));
        replica.advance(&self.dir, is_folder_free, &mut self.context);
        if replica.is_deleted && matches!(replica.store, LogSlot::Absent { .. }) {
            return self.forget(id);
        }
        if let Some(at) = replica.next_deadline(&self.context)
            && replica.timer.is_none_or(|armed| at < armed)
        {
            let at = at.max(self.context.now.instant + MIN_TIMER);
            if let Some(armed) = replica.timer.replace(at) {
                self.timers.remove(&(armed, id));
            }
            self.timers.insert((at, id));
        }
    }

    /// Drops a replica whose files are gone, and lets a new topic of that name have the folder.
    fn forget(&mut self, id: PartitionId) {
        let Some(replica) = self.replicas.remove(&id) else {
            return;
        };
        if let Some(armed) = replica.timer {
            self.timers.remove(&(armed, id));
        }
        self.ids.remove(&id);
        let name = replica.folder.topic;
        let successor = self.image().topic_named(&name).map(|topic| topic.id);
        self.deleting.remove(&(name, id.index));
        if let Some(topic) = successor {
            self.wake(PartitionId { topic, ..id });
        }
        // The partition may have been moved back here meanwhile.
        self.assign(id, &mut BTreeMap::new());
    }

    fn follow_quorum(&mut self) {
        let has_quorum = (self.context.membership).has_quorum(self.context.now.instant);
        if mem::replace(&mut self.context.has_quorum, has_quorum) != has_quorum {
            for replica in self.replicas.values_mut() {
                mark(&mut self.dirty, replica);
            }
        }
    }

    fn follow_membership(&mut self, effect: membership::Effect) {
        match &effect {
            membership::Effect::Changed(changes) => self.follow_image(changes),
            &membership::Effect::ReportLog(id) => {
                let topic = self.image().topic(id.topic);
                if topic.is_some_and(|topic| self.owner(&topic.name, id.index) != self.event_loop())
                {
                    return;
                }
                return match self.replicas.get_mut(&id) {
                    Some(replica) => {
                        replica.owes_report = true;
                        mark(&mut self.dirty, replica);
                    }
                    None => self.context.membership.report_log(LogReport::empty(id)),
                };
            }
            _ => {}
        }
        self.context.effects.push_back(Effect::Membership(effect));
    }
}

pub(super) fn mark<T>(dirty: &mut VecDeque<PartitionId>, replica: &mut Replica<T>) {
    if !mem::replace(&mut replica.is_dirty, true) {
        dirty.push_back(replica.folder.id);
    }
}
