//! Which replicas a node has, and on what metadata, as the metadata changes.

use std::collections::BTreeMap;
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
        let has_left = |id| self.replicas.contains_key(id) && is_elsewhere(*id, &self.context);
        if is_first || !changes.deleted.is_empty() || changes.partitions.iter().any(has_left) {
            self.drop_unassigned(is_first);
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
        let affected = |id: &PartitionId| {
            !changes.partitions.contains(id)
                && (!changes.brokers.is_empty() || changes.configs.contains(&id.topic))
        };
        let others: Vec<_> = self.replicas.keys().copied().filter(affected).collect();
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

    /// Files found at start go only if the metadata proves that they were deleted or moved.
    fn drop_unassigned(&mut self, is_first: bool) {
        self.replicas.retain(|id, replica| {
            let image = self.context.membership.image();
            let has_left = is_elsewhere(*id, &self.context);
            if replica.is_deleted || (image.topic(id.topic).is_some() && !has_left) {
                return true;
            }
            let name = (replica.folder.topic.clone(), id.index);
            let (topic, index) = &name;
            // A move ends an epoch. A log that is not older outdates metadata from a backup.
            let written_in = replica.log().and_then(Log::last_epoch);
            let is_older = written_in < image.partition(*id).map(|state| state.leader_epoch);
            if is_first && !is_older && !image.was_deleted(id.topic) {
                tracing::warn!(
                    "keeping the folder {topic}-{index}, which the metadata does not account for"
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
        });
    }
}

fn is_elsewhere<T>(id: PartitionId, context: &Context<T>) -> bool {
    let state = context.membership.image().partition(id);
    state.is_some_and(|state| !state.replicas.contains(&context.me))
}
