//! What a cluster says about itself.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use kafka_protocol::messages::describe_topic_partitions_response::DescribeTopicPartitionsResponsePartition;
use kafka_protocol::messages::metadata_response::{MetadataResponseBroker, MetadataResponseTopic};
use kafka_protocol::messages::{BrokerId, MetadataResponse};
use uuid::Uuid;

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metadata {
    pub cluster_id: Option<String>,
    /// The live brokers, by id.
    pub brokers: Vec<Broker>,
    /// By name.
    pub topics: Vec<Topic>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Broker {
    pub id: i32,
    /// `HOST:PORT`.
    pub address: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Topic {
    pub name: String,
    /// Nil if the broker is too old to have topic ids.
    pub id: Uuid,
    pub is_internal: bool,
    /// By index.
    pub partitions: Vec<Partition>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Partition {
    pub index: i32,
    pub leader: Option<i32>,
    pub leader_epoch: i32,
    pub replicas: Vec<i32>,
    pub isr: Vec<i32>,
    pub offline: Vec<i32>,
    /// Known only from [`describe_topic`](super::Cluster::describe_topic), if the broker tells.
    pub elr: Option<Vec<i32>>,
    /// As `elr`.
    pub last_known_elr: Option<Vec<i32>>,
    /// Those of `replicas` that a move is adding. Known only from `describe_topic`.
    pub adding: Vec<i32>,
    /// As `adding`.
    pub removing: Vec<i32>,
}

impl Metadata {
    pub(super) fn from_reply(reply: MetadataResponse) -> Self {
        let mut metadata = Self {
            cluster_id: reply.cluster_id.map(|id| id.to_string()),
            brokers: reply.brokers.iter().map(Broker::from_metadata).collect(),
            topics: reply.topics.into_iter().map(Topic::from_metadata).collect(),
        };
        metadata.brokers.sort_by_key(|broker| broker.id);
        metadata.topics.sort_by(|a, b| a.name.cmp(&b.name));
        metadata
    }
}

impl Topic {
    /// The id as Kafka's tools print it.
    pub fn id_text(&self) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(self.id)
    }

    pub fn partition(&self, index: i32) -> Option<&Partition> {
        let at = self
            .partitions
            .binary_search_by_key(&index, |partition| partition.index)
            .ok()?;
        Some(&self.partitions[at])
    }

    /// The first partition's count of replicas, less any that are being added, as Kafka's tools report it.
    pub fn replication_factor(&self) -> usize {
        self.partitions.first().map_or(0, |first| {
            first.replicas.len().saturating_sub(first.adding.len())
        })
    }

    /// Whether every partition has a leader and all its replicas in sync.
    pub fn is_healthy(&self) -> bool {
        let healthy = |p: &Partition| p.leader.is_some() && p.isr.len() == p.replicas.len();
        !self.partitions.is_empty() && self.partitions.iter().all(healthy)
    }

    pub(super) fn from_metadata(topic: MetadataResponseTopic) -> Self {
        let partitions = topic.partitions.iter().map(|partition| Partition {
            index: partition.partition_index,
            leader: leader(partition.leader_id),
            leader_epoch: partition.leader_epoch,
            replicas: ids(&partition.replica_nodes),
            isr: ids(&partition.isr_nodes),
            offline: ids(&partition.offline_replicas),
            elr: None,
            last_known_elr: None,
            adding: Vec::new(),
            removing: Vec::new(),
        });
        let mut partitions: Vec<_> = partitions.collect();
        partitions.sort_by_key(|partition| partition.index);
        let name = topic.name.unwrap_or_default().to_string();
        Self {
            name,
            id: topic.topic_id,
            is_internal: topic.is_internal,
            partitions,
        }
    }
}

impl Partition {
    pub(super) fn from_description(partition: &DescribeTopicPartitionsResponsePartition) -> Self {
        Self {
            index: partition.partition_index,
            leader: leader(partition.leader_id),
            leader_epoch: partition.leader_epoch,
            replicas: ids(&partition.replica_nodes),
            isr: ids(&partition.isr_nodes),
            offline: ids(&partition.offline_replicas),
            elr: partition.eligible_leader_replicas.as_deref().map(ids),
            last_known_elr: partition.last_known_elr.as_deref().map(ids),
            adding: Vec::new(),
            removing: Vec::new(),
        }
    }
}

impl Broker {
    pub(super) fn from_metadata(broker: &MetadataResponseBroker) -> Self {
        let (host, port) = (&broker.host, broker.port);
        let is_bare_ipv6 = host.contains(':') && !host.starts_with('[');
        let address = if is_bare_ipv6 {
            format!("[{host}]:{port}")
        } else {
            format!("{host}:{port}")
        };
        Self {
            id: broker.node_id.0,
            address,
        }
    }
}

fn leader(BrokerId(id): BrokerId) -> Option<i32> {
    (id >= 0).then_some(id)
}

pub(super) fn ids(brokers: &[BrokerId]) -> Vec<i32> {
    brokers.iter().map(|id| id.0).collect()
}
