//! Changes to the metadata, and how they are applied.

use std::collections::BTreeSet;
use std::sync::Arc;

use acklog_engine::ProducerId;
use serde::{Deserialize, Serialize};

use super::{
    AccessChange, AdminReply, Broker, BrokerEpoch, BrokerId, BrokerState, Config, ControllerTerm,
    FeatureLevel, Image, Incarnation, Partition, PartitionId, Registration, Topic, TopicId,
};

const OFFSETS_TOPIC: &str = "__consumer_offsets";
/// A broker asks for the next block when half of one is used.
pub(crate) const PRODUCER_IDS_PER_BLOCK: i64 = 1_000;
/// A broker that was away for more deletions than this keeps the older topics' files.
const MAX_REMEMBERED_DELETIONS: usize = 10_000;
/// A request is sent again within seconds, so few others can have come between.
const MAX_REMEMBERED_ANSWERS: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Record {
    /// The broker starts fenced, with a new epoch and a block of producer ids.
    RegisterBroker {
        id: BrokerId,
        incarnation: Incarnation,
        registration: Registration,
    },
    SetBrokerState {
        id: BrokerId,
        state: BrokerState,
    },
    GrantProducerIds(BrokerId),
    CreateTopic {
        id: TopicId,
        name: String,
        config: Config,
        partitions: Vec<Partition>,
    },
    AddPartitions {
        topic: TopicId,
        partitions: Vec<Partition>,
    },
    ChangePartition {
        id: PartitionId,
        partition: Partition,
    },
    DeleteTopic(TopicId),
    SetTopicConfig {
        topic: TopicId,
        config: Config,
    },
    SetClusterConfig(Config),
    Answer {
        request: u64,
        reply: AdminReply,
    },
    SetBrokerConfig {
        id: BrokerId,
        config: Config,
    },
    UnregisterBroker(BrokerId),
    /// Every later batch is encoded at the new level. The variants below need level 2.
    SetFeatureLevel(FeatureLevel),
    /// A controller's first record.
    BeginTerm(ControllerTerm),
    SetDirectoryEpoch {
        id: BrokerId,
        epoch: BrokerEpoch,
    },
    /// Adds what a registration at an earlier feature level had to leave out.
    UpdateRegistration {
        id: BrokerId,
        registration: Registration,
    },
    ChangeAccess(AccessChange),
}

/// What differs between two images. Look the present values up in the later one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Changes {
    /// Gone. Handle these first: a new topic may have taken the name of one.
    pub deleted: BTreeSet<TopicId>,
    /// New or changed, on any broker.
    pub partitions: BTreeSet<PartitionId>,
    /// Topics whose settings may resolve differently.
    pub configs: BTreeSet<TopicId>,
    /// Registered anew, gone, in another state or with other settings.
    pub brokers: BTreeSet<BrokerId>,
}

impl Image {
    /// Applies one committed batch, and adds what it touched to `changes`.
    pub fn apply(&mut self, records: &[Record], changes: &mut Changes) {
        self.revision.0 += 1;
        for record in records {
            self.apply_record(record);
            changes.note(record, self);
        }
    }

    pub(crate) fn apply_record(&mut self, record: &Record) {
        self.apply_as_written(record);
        if let Record::SetFeatureLevel(_)
        | Record::CreateTopic { .. }
        | Record::SetTopicConfig { .. } = record
        {
            self.compact_offsets_topic();
        }
    }

    /// From level 2 on nothing else bounds that topic. It may have been created or altered by a
    /// broker that had not heard of the level yet.
    fn compact_offsets_topic(&mut self) {
        let id = self
            .topic_named(OFFSETS_TOPIC)
            .filter(|_| self.feature_level >= FeatureLevel::V2)
            .map(|topic| topic.id);
        if let Some(topic) = id.and_then(|id| self.topic_mut(id)) {
            topic
                .config
                .insert("cleanup.policy".into(), "compact".into());
        }
    }

    fn apply_as_written(&mut self, record: &Record) {
        match record.clone() {
            Record::RegisterBroker {
                id,
                incarnation,
                registration,
            } => {
                self.last_broker_epoch.0 += 1;
                let broker = Broker {
                    epoch: self.last_broker_epoch,
                    incarnation,
                    state: BrokerState::Fenced,
                    registration,
                    producer_ids: self.take_producer_ids(),
                    directory_epoch: None,
                };
                self.brokers.insert(id, broker);
                self.note_sync_policies();
            }
            Record::SetBrokerState { id, state } => {
                if let Some(broker) = self.brokers.get_mut(&id) {
                    broker.state = state;
                }
            }
            Record::GrantProducerIds(id) => {
                let block = self.take_producer_ids();
                if let Some(broker) = self.brokers.get_mut(&id) {
                    broker.producer_ids = block;
                }
            }
            Record::CreateTopic {
                id,
                name,
                config,
                partitions,
            } => {
                Arc::make_mut(&mut self.names).insert(name.as_str().into(), id);
                let topic = Topic {
                    id,
                    name,
                    has_always_synced: self.durability_of(&config).sync_before_ack,
                    config,
                    partitions,
                };
                self.topics.insert(id, Arc::new(topic));
            }
            Record::AddPartitions { topic, partitions } => {
                if let Some(topic) = self.topic_mut(topic) {
                    topic.partitions.extend(partitions);
                }
            }
            Record::ChangePartition { id, partition } => {
                if let Some(topic) = self.topic_mut(id.topic)
                    && let Some(slot) = topic.partitions.get_mut(id.index as usize)
                {
                    *slot = partition;
                }
            }
            Record::DeleteTopic(id) => {
                if let Some(topic) = self.topics.remove(&id) {
                    Arc::make_mut(&mut self.names).remove(topic.name.as_str());
                    self.deleted.push_front(id);
                    self.deleted.truncate(MAX_REMEMBERED_DELETIONS);
                }
            }
            Record::SetTopicConfig { topic, config } => {
                let syncs = self.durability_of(&config).sync_before_ack;
                if let Some(topic) = self.topic_mut(topic) {
                    topic.config = config;
                    topic.has_always_synced &= syncs;
                }
            }
            Record::ChangeAccess(change) => Arc::make_mut(&mut self.access).apply(change),
            Record::SetClusterConfig(config) => {
                self.cluster_config = config;
                self.note_sync_policies();
            }
            Record::Answer { request, reply } => {
                self.answers.push_front((request, Arc::new(reply)));
                self.answers.truncate(MAX_REMEMBERED_ANSWERS);
            }
            Record::SetBrokerConfig { id, config } => {
                self.broker_configs.insert(id, config);
            }
            Record::UnregisterBroker(id) => {
                self.brokers.remove(&id);
                self.broker_configs.remove(&id);
                self.note_sync_policies();
            }
            Record::SetFeatureLevel(level) => self.feature_level = level,
            Record::BeginTerm(term) => self.lineage.begin_term(term, self.revision),
            Record::SetDirectoryEpoch { id, epoch } => {
                if let Some(broker) = self.brokers.get_mut(&id) {
                    broker.directory_epoch = Some(epoch);
                }
            }
            Record::UpdateRegistration { id, registration } => {
                if let Some(broker) = self.brokers.get_mut(&id) {
                    broker.registration = registration;
                }
            }
        }
    }

    fn topic_mut(&mut self, id: TopicId) -> Option<&mut Topic> {
        self.topics.get_mut(&id).map(Arc::make_mut)
    }

    fn take_producer_ids(&mut self) -> ProducerId {
        let first = ProducerId(self.next_producer_id);
        self.next_producer_id += PRODUCER_IDS_PER_BLOCK;
        first
    }

    fn note_sync_policies(&mut self) {
        let lapsed: Vec<TopicId> = self
            .topics()
            .filter(|topic| topic.has_always_synced && !self.durability(topic).sync_before_ack)
            .map(|topic| topic.id)
            .collect();
        for id in lapsed {
            if let Some(topic) = self.topic_mut(id) {
                topic.has_always_synced = false;
            }
        }
    }
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Adds the differences between two images.
    pub fn note_difference(&mut self, old: &Image, new: &Image) {
        for &id in old.topics.keys() {
            if new.topic(id).is_none() {
                self.note_deletion(id);
            }
        }
        for (id, partition) in new.partitions() {
            if old.partition(id) != Some(partition) {
                self.partitions.insert(id);
            }
        }
        self.configs.extend(new.topics.keys());
        for &id in old.brokers.keys().chain(new.brokers.keys()) {
            if old.broker(id) != new.broker(id) || old.broker_config(id) != new.broker_config(id) {
                self.brokers.insert(id);
            }
        }
    }

    fn note(&mut self, record: &Record, after: &Image) {
        match record {
            Record::RegisterBroker { id, .. } | Record::UnregisterBroker(id) => {
                self.brokers.insert(*id);
                self.configs.extend(after.topics.keys());
            }
            Record::SetBrokerState { id, .. }
            | Record::SetBrokerConfig { id, .. }
            | Record::UpdateRegistration { id, .. } => {
                self.brokers.insert(*id);
            }
            Record::CreateTopic { id, partitions, .. }
            | Record::AddPartitions {
                topic: id,
                partitions,
            } => {
                if let Some(topic) = after.topic(*id) {
                    let added = topic.iter().skip(topic.partitions.len() - partitions.len());
                    self.partitions.extend(added.map(|(id, _)| id));
                    self.configs.insert(*id);
                }
            }
            Record::ChangePartition { id, .. } => {
                self.partitions.insert(*id);
            }
            Record::DeleteTopic(id) => self.note_deletion(*id),
            Record::SetTopicConfig { topic, .. } => {
                self.configs.insert(*topic);
            }
            Record::SetClusterConfig(_) => self.configs.extend(after.topics.keys()),
            Record::SetFeatureLevel(_) => {
                self.brokers.extend(after.brokers.keys());
                self.configs.extend(after.topics.keys());
                // The level decides whether their replicas report their logs.
                let offline = after.partitions().filter(|(_, it)| it.leader.is_none());
                self.partitions.extend(offline.map(|(id, _)| id));
            }
            Record::GrantProducerIds(_)
            | Record::Answer { .. }
            | Record::BeginTerm(_)
            | Record::ChangeAccess(_)
            | Record::SetDirectoryEpoch { .. } => {}
        }
    }

    fn note_deletion(&mut self, topic: TopicId) {
        self.deleted.insert(topic);
        self.configs.remove(&topic);
        self.partitions.retain(|id| id.topic != topic);
    }
}
