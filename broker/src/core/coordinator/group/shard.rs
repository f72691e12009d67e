//! The groups of one `__consumer_offsets` partition, during one leadership.
//!
//! Membership changes at once, and members hear of it when its records have committed. Offsets
//! change only as their records commit, so none is read back that a failover could undo.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use acklog_engine::Offset;
use acklog_engine::batch::Batch;
use acklog_replication::metadata::Image;
use acklog_replication::planted::{self, Bug};
use kafka_protocol::ResponseError;

use super::classic::{ClassicGroup, Unsaved};
use super::consumer::Environment;
use super::conversion::downgrade;
use super::expiry::{Expired, expired};
use super::live::Group;
use super::records::{Change, ENTRY_BYTES, GroupGeneration, MembershipKey};
use super::store::{Store, StoredGroup};
use crate::core::coordinator::runtime::{
    self, Deadlines, Migration, Outbox, StateMachine, UnreadableRecord, Write, WriteId,
};
use crate::core::coordinator::topics::TopicsSummary;
use crate::core::internal_topics::OFFSETS_TOPIC;
use crate::settings::GroupSettings;

/// A sweep for expired offsets goes in steps of about this many, so that requests are served.
const SWEEP_STEP: usize = 2_000;
const SWEEP_STEP_PAUSE: Duration = Duration::from_millis(50);

pub(super) type Context<'a> = runtime::Context<'a, GroupShard>;

pub(crate) struct GroupShard {
    pub(super) settings: GroupSettings,
    /// Draws member ids.
    pub(super) rng: fastrand::Rng,
    store: Store,
    /// A group that only commits offsets is in the store alone.
    live: BTreeMap<String, Live>,
    live_bytes: usize,
    deadlines: Deadlines,
    /// The writes that may not have committed, each with its group.
    writes: VecDeque<(WriteId, String)>,
    topics: TopicsSummary,
    next_sweep: Option<Instant>,
    swept_until: Option<String>,
    /// Since the last sweep. Refused clients retry, and must not fill the log.
    has_warned: bool,
}

#[derive(Default)]
struct Live {
    group: Group,
    bytes: usize,
    last_write: WriteId,
}

impl StateMachine for GroupShard {
    const TOPIC: &str = OFFSETS_TOPIC;
    type Settings = GroupSettings;

    fn new(settings: &GroupSettings, seed: u64) -> Self {
        Self {
            settings: settings.clone(),
            rng: fastrand::Rng::with_seed(seed),
            store: Store::default(),
            live: BTreeMap::new(),
            live_bytes: 0,
            deadlines: Deadlines::default(),
            writes: VecDeque::new(),
            topics: TopicsSummary::default(),
            next_sweep: None,
            swept_until: None,
            has_warned: false,
        }
    }

    fn replay(&mut self, batch: &Batch<'_>, image: &Image) -> Result<(), UnreadableRecord> {
        self.store.replay(batch, image)
    }

    fn open(&mut self, context: &mut Context<'_>) -> Result<(), UnreadableRecord> {
        if planted::is_on(Bug::ForgetCommittedOffsets) {
            for id in Vec::from_iter(self.group_ids().into_iter().cloned()) {
                self.store.delete_offsets(&id, |_, _| true);
            }
        }
        self.next_sweep = Some(context.now.instant + self.settings.retention_check_interval);
        let topics_fingerprint = self.topics(context).fingerprint;
        let env = Environment {
            image: context.image,
            topics_fingerprint,
            settings: &self.settings,
            now: context.now,
        };
        let mut restored = Vec::new();
        for (id, stored) in self
            .store
            .groups_after(None)
            .filter(|(_, it)| !it.membership.is_empty())
        {
            let group = Group::restore(&stored.membership, env, context.out)?;
            // A write that a failover cut short may have left keys that the group does not own.
            let keys = BTreeSet::from_iter(group.keys());
            let strays = stored.membership.keys().filter(|key| !keys.contains(key));
            restored.push((id.clone(), group, Vec::from_iter(strays.cloned())));
        }
        for (id, group, strays) in restored {
            self.delete_keys(&id, strays, context);
            self.update(&id, context, |live, _, _| *live = group);
        }
        Ok(())
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.deadlines
            .next()
            .into_iter()
            .chain(self.next_sweep)
            .min()
    }

    fn tick(&mut self, context: &mut Context<'_>) {
        while let Some(id) = self.deadlines.pop_due(context.now.instant) {
            self.update(&id, context, |group, env, out| group.tick(env.now, out));
        }
        if self.next_sweep <= Some(context.now.instant) {
            self.sweep(context);
        }
    }

    fn needs_migration(&self, start: Offset) -> bool {
        self.store.has_legacy_records_from(start)
    }

    fn migration(&self) -> Migration {
        self.store.migration()
    }

    fn close(self, out: &mut Outbox) {
        for live in self.live.into_values() {
            live.group.close(ResponseError::NotCoordinator, out);
        }
    }
}

impl GroupShard {
    pub(super) fn group(&self, id: &str) -> Option<&Group> {
        self.live.get(id).map(|live| &live.group)
    }

    /// Only to note a heartbeat. Other changes go through [`Self::update`].
    pub(super) fn group_mut(&mut self, id: &str) -> Option<&mut Group> {
        self.live.get_mut(id).map(|live| &mut live.group)
    }

    pub(super) fn stored(&self, id: &str) -> Option<&StoredGroup> {
        self.store.group(id)
    }

    pub(super) fn contains(&self, id: &str) -> bool {
        self.group(id).is_some() || self.stored(id).is_some()
    }

    pub(super) fn group_ids(&self) -> BTreeSet<&String> {
        let stored = self.store.groups_after(None).map(|(id, _)| id);
        stored.chain(self.live.keys()).collect()
    }

    pub(super) fn topics(&mut self, context: &Context<'_>) -> TopicsSummary {
        self.topics.refresh(context.image, context.image_version)
    }

    /// The write that a member's reply must wait for.
    pub(super) fn last_membership_write(&self, id: &str) -> WriteId {
        self.live
            .get(id)
            .map(|live| live.last_write)
            .unwrap_or_default()
    }

    /// Whether the group may be created if need be, and grow by `bytes`. Logs the reason if not.
    pub(super) fn has_room(&mut self, id: &str, bytes: usize) -> bool {
        let groups = self.live.len().max(self.store.group_count());
        let limit = if groups >= self.settings.max_groups && !self.contains(id) {
            "group.max.count"
        } else if bytes > 0
            && self.live_bytes + self.store.bytes() + bytes > self.settings.max_state_bytes
        {
            "group.state.max.bytes"
        } else {
            return true;
        };
        if !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!(group = ?id, "refused: {limit} is reached; delete unused groups or raise it");
        }
        false
    }

    /// Changes a group's membership, creating the group if need be. Then writes what must be
    /// written, and keeps the group's deadline and size up to date.
    pub(super) fn update<T>(
        &mut self,
        id: &str,
        context: &mut Context<'_>,
        change: impl FnOnce(&mut Group, Environment<'_>, &mut Outbox) -> T,
    ) -> T {
        let _span = tracing::info_span!("group", ?id).entered();
        let topics_fingerprint = self.topics(context).fingerprint;
        let (key, mut live) =
            (self.live.remove_entry(id)).unwrap_or_else(|| (id.to_owned(), Live::default()));
        self.live_bytes -= live.bytes;
        let env = Environment {
            image: context.image,
            topics_fingerprint,
            settings: &self.settings,
            now: context.now,
        };
        let result = change(&mut live.group, env, context.out);
        self.save(id, &mut live, context);
        self.deadlines.set(id, live.group.next_deadline());
        let never_had_members = live.group.is_unused() && live.group.protocol_type().is_empty();
        if !never_had_members {
            live.bytes = ENTRY_BYTES + id.len() + live.group.size();
            self.live_bytes += live.bytes;
            self.live.insert(key, live);
        }
        result
    }

    /// Fails only if a record does not fit in a segment.
    pub(super) fn write(
        &mut self,
        id: &str,
        change: Change,
        context: &mut Context<'_>,
    ) -> Result<WriteId, ResponseError> {
        let records = change.into_records(id, context.has_keyed_records());
        self.write_records(
            id,
            Write {
                records,
                ..Write::default()
            },
            context,
        )
    }

    pub(super) fn write_records(
        &mut self,
        id: &str,
        write: Write,
        context: &mut Context<'_>,
    ) -> Result<WriteId, ResponseError> {
        while (self
            .writes
            .pop_front_if(|(write, _)| context.has_committed(*write)))
        .is_some()
        {}
        let write = context.write(write).map_err(|_| {
            tracing::warn!(group = ?id, "a group's state does not fit in offsets.topic.segment.bytes");
            ResponseError::UnknownServerError
        })?;
        self.writes.push_back((write, id.to_owned()));
        Ok(write)
    }

    pub(super) fn delete_keys(
        &mut self,
        id: &str,
        keys: Vec<MembershipKey>,
        context: &mut Context<'_>,
    ) {
        if !keys.is_empty() {
            let tombstones = keys.into_iter().map(|key| (key, None)).collect();
            let _ = self.write(id, Change::Membership(tombstones), context);
        }
    }

    /// Deletes an empty group, with the offsets that have committed by now.
    pub(super) fn delete_group(
        &mut self,
        id: &str,
        context: &mut Context<'_>,
    ) -> Result<WriteId, ResponseError> {
        let offsets = self.stored(id).map(|stored| stored.entries(|_, _| true));
        let group = self.update(id, context, |group, _, _| std::mem::take(group));
        self.write(
            id,
            Change::DeleteGroup(offsets.unwrap_or_default(), group.keys()),
            context,
        )
    }

    fn save(&mut self, id: &str, live: &mut Live, context: &mut Context<'_>) {
        match &mut live.group {
            Group::Classic(group) => {
                if let Some(unsaved) = group.take_unsaved() {
                    self.save_generation(id, group.to_generation(), unsaved, context);
                }
            }
            Group::Consumer(group) => {
                let values = group.take_unsaved();
                if !values.is_empty() {
                    live.last_write = self
                        .write(id, Change::Membership(values), context)
                        .unwrap_or(live.last_write);
                }
                // If the classic record would not fit, the group serves its members as it is.
                if group.has_only_classic_members()
                    && let generation = downgrade(group, context.image)
                    && self
                        .write(id, Change::Generation(generation.clone()), context)
                        .is_ok()
                {
                    self.delete_keys(id, group.keys(), context);
                    live.group = Group::Classic(ClassicGroup::restore(
                        generation,
                        context.now.instant,
                        context.out,
                    ));
                }
            }
        }
    }

    fn save_generation(
        &mut self,
        id: &str,
        generation: GroupGeneration,
        unsaved: Unsaved,
        context: &mut Context<'_>,
    ) {
        let written = (context.check_writable())
            .or_else(|error| {
                if matches!(unsaved, Unsaved::Emptied) {
                    Ok(())
                } else {
                    Err(error)
                }
            })
            .and_then(|()| self.write(id, Change::Generation(generation), context));
        let id = id.to_owned();
        context.await_commit(
            written.unwrap_or_default(),
            move |shard, outcome, context| {
                let outcome = written.and(outcome);
                if let Some(generation) = unsaved.finish(outcome, context.out) {
                    shard.update(&id, context, |group, env, out| {
                        if let Group::Classic(group) = group {
                            group.hand_out_assignments(generation, outcome, env.now.instant, out);
                        }
                    });
                }
            },
        );
    }

    fn sweep(&mut self, context: &mut Context<'_>) {
        self.has_warned = false;
        // A commit in flight is newer than the store, and a deletion written now would undo it.
        let in_flight = self
            .writes
            .iter()
            .filter(|(write, _)| !context.has_committed(*write));
        let busy: BTreeSet<&String> = in_flight.map(|(_, id)| id).collect();
        let (mut work, mut found, from) = (0, Vec::new(), self.swept_until.take());
        for (id, stored) in self
            .store
            .groups_after(from.as_deref())
            .filter(|(id, _)| !busy.contains(id))
        {
            let (retention, now) = (self.settings.offsets_retention, context.now.wall);
            let expired = expired(stored, self.group(id), context.image, retention, now);
            found.extend(expired.map(|expired| (id.clone(), expired)));
            work += 1 + stored.offsets().len();
            if work >= SWEEP_STEP {
                self.swept_until = Some(id.clone());
                break;
            }
        }
        let pause = self
            .swept_until
            .as_ref()
            .map_or(self.settings.retention_check_interval, |_| SWEEP_STEP_PAUSE);
        self.next_sweep = Some(context.now.instant + pause);
        if context.check_writable().is_err() {
            return;
        }
        for (id, expired) in found {
            let _ = match expired {
                Expired::Group => self.delete_group(&id, context),
                Expired::Offsets(offsets) => {
                    self.write(&id, Change::DeleteOffsets(offsets), context)
                }
            };
        }
    }
}
