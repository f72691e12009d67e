//! The cluster's metadata at one revision.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::lineage::{Lineage, Position};
use super::{
    AccessControl, AdminReply, Broker, BrokerEpoch, BrokerId, BrokerState, ClusterId, Config,
    Durability, FeatureLevel, Partition, PartitionId, Refusal, RefusalKind, Revision, Topic,
    TopicId, since_v2,
};

/// The length of the cluster id, with which an image of level 1 begins. No level has this number.
const FIRST_BYTE_AT_LEVEL_1: u8 = 16;

/// Changed only by [`Image::apply`]. A clone shares its topics until they change.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Image {
    pub(super) cluster_id: ClusterId,
    pub(super) revision: Revision,
    pub(super) brokers: BTreeMap<BrokerId, Broker>,
    pub(super) topics: BTreeMap<TopicId, Arc<Topic>>,
    /// Shared too, since most changes leave it alone.
    pub(super) names: Arc<BTreeMap<Arc<str>, TopicId>>,
    pub(super) cluster_config: Config,
    pub(super) broker_configs: BTreeMap<BrokerId, Config>,
    /// Outlives the broker that had it, so that no epoch is given out twice.
    pub(super) last_broker_epoch: BrokerEpoch,
    pub(super) deleted: VecDeque<TopicId>,
    pub(super) next_producer_id: i64,
    /// Replies to the latest admin requests, so that one sent twice is carried out once.
    pub(super) answers: VecDeque<(u64, Arc<AdminReply>)>,
    #[serde(with = "since_v2")]
    pub(super) feature_level: FeatureLevel,
    #[serde(with = "since_v2")]
    pub(super) lineage: Lineage,
    #[serde(with = "since_v2")]
    pub(super) access: Arc<AccessControl>,
}

impl Image {
    /// The image of a cluster that this release has just formed.
    pub fn new(cluster_id: ClusterId) -> Self {
        Self::at_level(cluster_id, FeatureLevel::LATEST)
    }

    /// The image of a cluster that has just formed, with voters that support `feature_level`.
    pub fn at_level(cluster_id: ClusterId, feature_level: FeatureLevel) -> Self {
        Self {
            cluster_id,
            revision: Revision(1),
            feature_level,
            ..Self::default()
        }
    }

    /// The image at its own level, after a byte that names any level but the first.
    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        match self.feature_level {
            FeatureLevel::V1 => FeatureLevel::V1.encode(self, Vec::new()),
            level => level.encode(self, vec![level.0]),
        }
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (level, body) = match bytes.split_first()? {
            (&FIRST_BYTE_AT_LEVEL_1, _) => (FeatureLevel::V1, bytes),
            (&level, body) => (FeatureLevel(level), body),
        };
        let decoded = level.is_supported().then(|| level.decode(body))?;
        Some(decoded.ok()?.0)
    }

    /// Nothing that a later level introduced may be sent to a peer or written to replicated state.
    pub fn feature_level(&self) -> FeatureLevel {
        self.feature_level
    }

    /// Refuses `feature`, named as a user knows it, while the cluster is below `level`.
    pub fn require_level(&self, level: FeatureLevel, feature: &str) -> Result<(), Refusal> {
        if self.feature_level >= level {
            return Ok(());
        }
        Err(RefusalKind::InvalidRequest.because(format!(
            "{feature} needs feature level {level}, and the cluster is at level {}. The level \
             rises once every voter and registered broker is running this release.",
            self.feature_level
        )))
    }

    /// The ACLs, SCRAM users and quotas. A change to them replaces the `Arc` if it is shared.
    pub fn access(&self) -> &Arc<AccessControl> {
        &self.access
    }

    pub fn cluster_id(&self) -> ClusterId {
        self.cluster_id
    }

    /// Zero for the default image, which belongs to no cluster.
    pub fn revision(&self) -> Revision {
        self.revision
    }

    pub(crate) fn position(&self) -> Position {
        self.lineage.position(self.revision)
    }

    /// Whether this image is the one at `earlier`, or has come from it.
    pub(crate) fn descends_from(&self, earlier: Position) -> bool {
        self.lineage.includes(earlier, self.revision)
    }

    pub fn brokers(&self) -> &BTreeMap<BrokerId, Broker> {
        &self.brokers
    }

    pub fn broker(&self, id: BrokerId) -> Option<&Broker> {
        self.brokers.get(&id)
    }

    pub fn is_active(&self, id: BrokerId) -> bool {
        self.broker(id)
            .is_some_and(|broker| broker.state == BrokerState::Active)
    }

    /// Whether clients should be told about this broker.
    pub fn is_live(&self, id: BrokerId) -> bool {
        self.broker(id).is_some_and(|broker| broker.state.is_live())
    }

    /// In order of name.
    pub fn topics(&self) -> impl Iterator<Item = &Topic> {
        self.names.values().filter_map(|&id| self.topic(id))
    }

    pub fn topic(&self, id: TopicId) -> Option<&Topic> {
        self.topics.get(&id).map(Arc::as_ref)
    }

    /// The name of a topic that differs from `name` at most in '.' and '_'. Metric names treat those
    /// alike, so Kafka allows no two such topics.
    pub(crate) fn name_like<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        let fold = |name: &'a str| name.bytes().map(|it| if it == b'.' { b'_' } else { it });
        let Some(first) = name.find(['.', '_']) else {
            return self.names.get_key_value(name).map(|(name, _)| &**name);
        };
        let stem = &name[..first];
        let later = self
            .names
            .range::<str, _>((Bound::Included(stem), Bound::Unbounded));
        let mut candidates = later
            .map(|(it, _)| &**it)
            .take_while(|it| it.starts_with(stem));
        candidates.find(|it| it.len() == name.len() && fold(it).eq(fold(name)))
    }

    pub fn topic_named(&self, name: &str) -> Option<&Topic> {
        self.topic(*self.names.get(name)?)
    }

    pub fn partition(&self, id: PartitionId) -> Option<&Partition> {
        self.topic(id.topic)?.partition(id.index)
    }

    pub fn partitions(&self) -> impl Iterator<Item = (PartitionId, &Partition)> {
        self.topics.values().flat_map(|topic| topic.iter())
    }

    /// Defaults set at run time for the whole cluster.
    pub fn cluster_config(&self) -> &Config {
        &self.cluster_config
    }

    /// What was set at run time for one broker.
    pub fn broker_config(&self, id: BrokerId) -> &Config {
        static NONE: Config = Config::new();
        self.broker_configs.get(&id).unwrap_or(&NONE)
    }

    /// Proof that a topic's files may go. Only the latest deletions are remembered.
    pub fn was_deleted(&self, id: TopicId) -> bool {
        self.deleted.contains(&id)
    }

    /// Each value comes from the topic, else from the cluster's defaults, else it is the safest
    /// one in the settings of any registered broker.
    pub fn durability(&self, topic: &Topic) -> Durability {
        self.durability_of(&topic.config)
    }

    /// The durability of a topic with these overrides.
    pub fn durability_of(&self, overrides: &Config) -> Durability {
        let setting = |topic_name: &str, broker_name: &str| {
            let value = overrides.get(topic_name);
            let value = value.or_else(|| self.cluster_config.get(broker_name));
            value.map(|value| value.trim())
        };
        let brokers = self.brokers.values();
        let safest = brokers
            .map(|broker| broker.registration.defaults)
            .reduce(|a, b| Durability {
                min_isr: a.min_isr.max(b.min_isr),
                unclean: a.unclean && b.unclean,
                sync_before_ack: a.sync_before_ack || b.sync_before_ack,
            })
            .unwrap_or_default();
        let (min_isr, unclean) = ("min.insync.replicas", "unclean.leader.election.enable");
        let flush_messages = setting("flush.messages", "log.flush.interval.messages");
        let flush_ms = setting("flush.ms", "log.flush.interval.ms");
        Durability {
            min_isr: setting(min_isr, min_isr)
                .and_then(|value| value.parse().ok())
                .unwrap_or(safest.min_isr),
            unclean: setting(unclean, unclean)
                .map_or(safest.unclean, |value| value.eq_ignore_ascii_case("true")),
            sync_before_ack: flush_ms.is_some_and(|value| value.parse() == Ok(0u64))
                || flush_messages.map_or(safest.sync_before_ack, |value| value.parse() == Ok(1u64)),
        }
    }

    pub(crate) fn answer_to(&self, request: u64) -> Option<&AdminReply> {
        let (_, reply) = self.answers.iter().find(|(id, _)| *id == request)?;
        Some(reply)
    }
}
