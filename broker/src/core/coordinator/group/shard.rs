//! The groups of one `__consumer_offsets` partition, during one leadership.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use acklog_engine::{Now, Offset};
use acklog_replication::metadata::Image;
use kafka_protocol::ResponseError;

use super::classic::Group;
use super::effect::{AppendId, Outbox};
use super::expiry::expired;
use super::journal::{Journal, WriteError};
use super::record::{ENTRY_BYTES, Record};
use super::store::StoredGroup;
use super::waiter::Waiter;
use crate::core::offsets_topic;
use crate::settings::GroupSettings;

/// Many groups may expire together. They go in steps, so that commits are not crowded out.
const MAX_EXPIRIES_PER_SWEEP: usize = 1_000;
const PAUSE_BETWEEN_FULL_SWEEPS: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Shard {
    partition: i32,
    settings: GroupSettings,
    state: State,
    journal: Journal<Waiter>,
    /// The groups that have or had members. One that only commits offsets is in the journal alone.
    live: BTreeMap<String, Live>,
    live_bytes: usize,
    /// Since the last sweep. Refused clients retry, and must not fill the log.
    has_warned: Cell<bool>,
    /// Heartbeats only move deadlines later, so they leave these alone and some fire early.
    timers: BTreeSet<(Instant, String)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    Loading,
    Open {
        next_sweep: Instant,
    },
    /// Serving would hand out old offsets, and a snapshot would delete the newer ones.
    Unreadable,
}

#[derive(Debug, Default)]
struct Live {
    group: Group,
    timer: Option<Instant>,
    bytes: usize,
}

impl Shard {
    pub(super) fn new(partition: i32, settings: GroupSettings) -> Self {
        Self {
            partition,
            journal: Journal::new(partition, settings.topic_segment_bytes),
            settings,
            state: State::Loading,
            live: BTreeMap::new(),
            live_bytes: 0,
            has_warned: Cell::new(false),
            timers: BTreeSet::new(),
        }
    }

    pub(super) fn load(&mut self, batches: &[u8]) {
        if self.state == State::Loading
            && let Err(error) = self.journal.load(batches)
        {
            let (topic, partition) = (offsets_topic::NAME, self.partition);
            tracing::error!("the groups in {topic}-{partition} are unavailable: {error}");
            self.state = State::Unreadable;
        }
    }

    pub(super) fn open(&mut self, now: Now, out: &mut Outbox) {
        if self.state != State::Loading {
            return;
        }
        let next_sweep = now.instant + self.settings.retention_check_interval;
        self.state = State::Open { next_sweep };
        let stored = self.journal.store().groups();
        let rosters = stored.filter_map(|(id, group)| Some((id.clone(), group.roster.clone()?)));
        for (id, roster) in rosters.collect::<Vec<_>>() {
            self.update(&id, now, out, |group, _| {
                *group = Group::restore(roster, now.instant);
            });
        }
    }

    pub(super) fn check_open(&self) -> Result<(), ResponseError> {
        match self.state {
            State::Open { .. } => Ok(()),
            State::Loading => Err(ResponseError::CoordinatorLoadInProgress),
            State::Unreadable => Err(ResponseError::CoordinatorNotAvailable),
        }
    }

    pub(super) fn abandon(self, out: &mut Outbox) {
        for waiter in self.journal.into_waiters() {
            waiter.finish(Err(ResponseError::NotCoordinator), out);
        }
        for live in self.live.into_values() {
            live.group.abandon(out);
        }
    }

    pub(super) fn group(&self, id: &str) -> Option<&Group> {
        self.live.get(id).map(|live| &live.group)
    }

    /// Only for heartbeats and the like. Other changes go through [`Self::update`].
    pub(super) fn group_mut(&mut self, id: &str) -> Option<&mut Group> {
        self.live.get_mut(id).map(|live| &mut live.group)
    }

    pub(super) fn stored(&self, id: &str) -> Option<&StoredGroup> {
        self.journal.store().group(id)
    }

    pub(super) fn contains(&self, id: &str) -> bool {
        self.group(id).is_some() || self.stored(id).is_some()
    }

    pub(super) fn group_ids(&self) -> BTreeSet<&String> {
        let stored = self.journal.store().groups().map(|(id, _)| id);
        stored.chain(self.live.keys()).collect()
    }

    /// Whether the group may be created if need be, and grow by `bytes`. Logs the reason if not.
    pub(super) fn has_room(&self, id: &str, bytes: usize) -> bool {
        let store = self.journal.store();
        let groups = self.live.len().max(store.groups().len());
        let limit = if groups >= self.settings.max_groups && !self.contains(id) {
            "group.max.count"
        } else if bytes > 0
            && self.live_bytes + store.bytes() + bytes > self.settings.max_state_bytes
        {
            "group.state.max.bytes"
        } else {
            return true;
        };
        if !self.has_warned.replace(true) {
            tracing::warn!(
                group = ?id,
                "refused: {limit} is reached; delete unused groups or raise it"
            );
        }
        false
    }

    /// Changes a group's membership, creating the group if need be, and then keeps its timer, its
    /// size and its stored roster up to date.
    pub(super) fn update<T>(
        &mut self,
        id: &str,
        now: Now,
        out: &mut Outbox,
        change: impl FnOnce(&mut Group, &mut Outbox) -> T,
    ) -> T {
        let _span = tracing::info_span!("group", ?id).entered();
        let mut group = self.remove(id).unwrap_or_default();
        let result = change(&mut group, out);
        let unsaved = group.take_unsaved();
        let never_had_members = group.is_vacant() && group.protocol_type().is_empty();
        if !never_had_members {
            self.insert(id, group);
        }
        if let Some((roster, save)) = unsaved {
            let group = id.to_owned();
            let record = Record::Roster {
                group: group.clone(),
                roster,
            };
            self.write(record, Some(Waiter::Roster { group, save }), now, out);
        }
        result
    }

    pub(super) fn write(
        &mut self,
        record: Record,
        waiter: Option<Waiter>,
        now: Now,
        out: &mut Outbox,
    ) {
        if let Err((Some(waiter), error)) = self.journal.write(record, waiter, now.wall, out) {
            self.finish(waiter, Err(error), now, out);
        }
    }

    pub(super) fn settle(
        &mut self,
        id: AppendId,
        first: Option<Offset>,
        now: Now,
        out: &mut Outbox,
    ) {
        self.journal.settle(id, first, now.wall, out);
        while let Some(settled) = self.journal.next_settled() {
            // Somebody may have joined since the group's deletion was written.
            if let Some(id) = settled.forgotten_group
                && self.group(&id).is_some_and(Group::is_vacant)
            {
                self.remove(&id);
            }
            if let Some(waiter) = settled.waiter {
                self.finish(waiter, settled.outcome, now, out);
            }
        }
    }

    pub(super) fn tick(&mut self, image: &Image, now: Now, out: &mut Outbox) {
        while let Some((_, id)) = self.timers.first().filter(|(at, _)| *at <= now.instant) {
            self.update(&id.clone(), now, out, |group, out| group.tick(now, out));
        }
        if matches!(self.state, State::Open { next_sweep } if next_sweep <= now.instant) {
            self.sweep(image, now, out);
        }
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        let State::Open { next_sweep } = self.state else {
            return None;
        };
        let timer = self.timers.first().map(|&(at, _)| at);
        Some(timer.map_or(next_sweep, |at| at.min(next_sweep)))
    }

    fn finish(
        &mut self,
        waiter: Waiter,
        outcome: Result<(), WriteError>,
        now: Now,
        out: &mut Outbox,
    ) {
        let outcome = outcome.map_err(|error| match (error, &waiter) {
            (WriteError::NotReplicated, _) => ResponseError::CoordinatorNotAvailable,
            (WriteError::TooLarge, Waiter::Commit(..)) => ResponseError::InvalidCommitOffsetSize,
            (WriteError::TooLarge, _) => {
                tracing::warn!("a group's state does not fit in offsets.topic.segment.bytes");
                ResponseError::UnknownServerError
            }
        });
        match waiter {
            Waiter::Roster { group: id, save } if self.live.contains_key(&id) => {
                self.update(&id, now, out, |group, out| {
                    group.saved(save, outcome, now, out);
                });
            }
            waiter => waiter.finish(outcome, out),
        }
    }

    fn sweep(&mut self, image: &Image, now: Now, out: &mut Outbox) {
        self.has_warned.set(false);
        // A commit in flight is newer than the store, and a removal written now would undo it.
        let busy: BTreeSet<&str> = self.journal.groups_being_written().collect();
        let (retention, nothing) = (self.settings.offsets_retention, StoredGroup::default());
        let idle = (self.group_ids().into_iter()).filter(|id| !busy.contains(id.as_str()));
        let removals = idle.filter_map(|id| {
            let stored = self.stored(id).unwrap_or(&nothing);
            expired(id, stored, self.group(id), image, retention, now.wall)
        });
        let removals: Vec<Record> = removals.take(MAX_EXPIRIES_PER_SWEEP).collect();
        let pause = match removals.len() {
            MAX_EXPIRIES_PER_SWEEP => PAUSE_BETWEEN_FULL_SWEEPS,
            _ => self.settings.retention_check_interval,
        };
        let next_sweep = now.instant + pause;
        self.state = State::Open { next_sweep };
        for record in removals {
            self.write(record, None, now, out);
        }
    }

    fn insert(&mut self, id: &str, group: Group) {
        let (timer, bytes) = (group.next_deadline(), ENTRY_BYTES + id.len() + group.size());
        self.timers.extend(timer.map(|at| (at, id.to_owned())));
        self.live_bytes += bytes;
        let live = Live {
            group,
            timer,
            bytes,
        };
        self.live.insert(id.to_owned(), live);
    }

    fn remove(&mut self, id: &str) -> Option<Group> {
        let (id, live) = self.live.remove_entry(id)?;
        if let Some(at) = live.timer {
            self.timers.remove(&(at, id));
        }
        self.live_bytes -= live.bytes;
        Some(live.group)
    }
}
