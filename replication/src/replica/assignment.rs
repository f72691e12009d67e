//! Creates, updates and deletes replicas as the metadata changes.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;

use acklog_engine::Log;

use super::context::{Context, PartitionMetadata, TopicMetadata};
use super::manager::{ReplicaManager, mark};
use super::partition::{LogSlot, Replica};
use super::storage::PartitionFolder;
use crate::metadata::{Changes, PartitionId, TopicId};

impl<T> ReplicaManager<T> {
    pub(super) fn follow_image(&mut self, changes: &Changes) {
        let is_first = !mem::replace(&mut self.has_seen_image, true);
        let candidates: Vec<_> = match is_first {
            true => self.ids.iter().copied().collect(),
            false => (self.replicas_of(&changes.deleted))
                .chain(changes.partitions.iter().copied())
                .collect(),
        };
        for id in candidates {
            if !self.keep_or_delete(id, is_first) {
                self.replicas.remove(&id);
                self.ids.remove(&id);
            }
        }
        let context = &mut self.context;
        for &id in changes.brokers.iter().filter(|&&id| id != context.me) {
            let (image, now) = (context.membership.image(), context.now.instant);
            (context.leaders).follow_image(
                (id, context.event_loop),
                image,
                now,
                &mut context.effects,
            );
        }
        let mut topics = BTreeMap::new();
        for &id in &changes.partitions {
            self.assign(id, &mut topics);
        }
        // A broker's state bears on admission to the ISR, and its defaults on every topic.
        let mut others: Vec<_> = match changes.brokers.is_empty() {
            true => self.replicas_of(&changes.configs).collect(),
            false => self.ids.iter().copied().collect(),
        };
        others.retain(|id| !changes.partitions.contains(id));
        for id in others {
            self.assign(id, &mut topics);
        }
    }

    pub(super) fn assign(
        &mut self,
        id: PartitionId,
        topics: &mut BTreeMap<(TopicId, usize), Arc<TopicMetadata>>,
    ) {
        let context = &mut self.context;
        let image = context.membership.image();
        let (Some(topic), Some(state)) = (image.topic(id.topic), image.partition(id)) else {
            return;
        };
        if context.config.owner(&topic.name, id.index) != context.event_loop {
            return;
        }
        let is_going = self.replicas.get(&id).is_some_and(|old| old.is_deleted);
        if is_going || !state.replicas.contains(&context.me) {
            return;
        }
        let remote = |broker| context.config.remote(image, broker, &topic.name, id.index);
        for &broker in state.replicas.iter().filter(|&&id| id != context.me) {
            (context.leaders).want(remote(broker), image, context.now.instant);
        }
        let factor = state.replication_factor();
        let resolve = || {
            Arc::new(TopicMetadata::resolve(
                topic,
                factor,
                image,
                &context.config,
            ))
        };
        let metadata = PartitionMetadata {
            id,
            state: state.clone(),
            leader: state.leader.map(remote),
            topic: topics
                .entry((id.topic, factor))
                .or_insert_with(resolve)
                .clone(),
        };
        let replica = self.replicas.entry(id).or_insert_with(|| {
            self.ids.insert(id);
            let topic = topic.name.clone();
            Replica::new(
                PartitionFolder { id, topic },
                LogSlot::Absent { retry_at: None },
            )
        });
        if let Some(before) = &replica.metadata {
            (self.isr_changes).note(&before.state, &metadata.state, context.me);
        }
        replica.set_metadata(metadata, context);
        mark(&mut self.dirty, replica);
    }

    fn replicas_of(&self, topics: &BTreeSet<TopicId>) -> impl Iterator<Item = PartitionId> {
        let ranges = topics.iter().flat_map(|&topic| {
            let [first, last] = [0, i32::MAX].map(|index| PartitionId { topic, index });
            self.ids.range(first..=last)
        });
        ranges.copied()
    }

    /// Starts to delete a replica that is no longer assigned here. Returns whether to go on
    /// tracking it. Files found at start go only if the metadata proves their deletion or move.
    fn keep_or_delete(&mut self, id: PartitionId, is_first: bool) -> bool {
        let Some(replica) = self.replicas.get_mut(&id) else {
            return true;
        };
        let image = self.context.membership.image();
        let has_left = is_elsewhere(id, &self.context);
        if replica.is_deleted || (image.topic(id.topic).is_some() && !has_left) {
            return true;
        }
        let name = (replica.folder.topic.clone(), id.index);
        let (topic, index) = &name;
        // A move raises the leader epoch. If the log has that epoch, the metadata is from a backup.
        let written_in = replica.log().and_then(Log::last_epoch);
        let is_older = written_in < image.partition(id).map(|state| state.leader_epoch);
        if is_first && !is_older && !image.was_deleted(id.topic) {
            tracing::warn!(
                "keeping the folder {topic}-{index}, which the metadata does not account for; \
                     a new topic of that name would rename it to end in .stray"
            );
            return false;
        }
        if has_left {
            tracing::info!("{topic}-{index}: moved to other brokers; deleting it here");
        }
        replica.delete(&mut self.context);
        if matches!(replica.store, LogSlot::Absent { .. }) {
            return false;
        }
        self.deleting.insert(name);
        mark(&mut self.dirty, replica);
        true
    }
}

fn is_elsewhere<T>(id: PartitionId, context: &Context<T>) -> bool {
    let state = context.membership.image().partition(id);
    state.is_some_and(|state| !state.replicas.contains(&context.me))
}
