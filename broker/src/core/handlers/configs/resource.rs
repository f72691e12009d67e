//! What has settings, and the checks that both creating and altering a topic make.

use acklog_replication::config::TopicConfig;
use acklog_replication::metadata::{CommitRule, Config, FeatureLevel};
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

use crate::core::cluster_view::ClusterView;
use crate::core::internal_topics::is_internal;
use crate::core::reply::Failure;

/// What a request's `resource_type` and `resource_name` stand for.
pub(super) enum Resource<'a> {
    Topic(&'a str),
    /// The defaults that all brokers share.
    Cluster,
    ThisBroker,
}

impl<'a> Resource<'a> {
    pub(super) fn parse(
        cluster: &ClusterView<'_>,
        kind: i8,
        name: &'a str,
    ) -> Result<Self, Failure> {
        const TOPIC: i8 = 2;
        const BROKER: i8 = 4;
        let own_id = cluster.settings.node_id;
        match kind {
            TOPIC => Ok(Self::Topic(name)),
            BROKER if name.is_empty() => Ok(Self::Cluster),
            BROKER if name == own_id.to_string() => Ok(Self::ThisBroker),
            BROKER => Err(Failure::invalid_request(format!(
                "This is broker {own_id}. Send a request about another broker to that one."
            ))),
            _ => Err(Failure::invalid_request(format!(
                "Only topics and brokers have settings, not resources of type {kind}."
            ))),
        }
    }
}

/// Logs and returns a warning if the topic can never accept acks=all. It travels as the message of
/// a reply without an error, which other clients than ours ignore.
pub(crate) fn min_isr_warning(
    cluster: &ClusterView<'_>,
    topic: &str,
    config: &Config,
    replicas: usize,
) -> Option<StrBytes> {
    let min_isr = cluster.image.durability_of(config).min_isr;
    if min_isr <= replicas || cluster.settings.clamp_min_isr || is_internal(topic) {
        return None;
    }
    let warning = format!(
        "Topic {topic} has min.insync.replicas={min_isr} but replication factor {replicas}, so \
         every acks=all write will get NOT_ENOUGH_REPLICAS. Lower min.insync.replicas, or start \
         the brokers with min.insync.replicas.clamp=true."
    );
    tracing::warn!("{warning}");
    Some(warning.into())
}

/// Checks the settings of a topic together, given the cluster's `defaults`.
pub(crate) fn check_together(
    cluster: &ClusterView<'_>,
    topic: &Config,
    defaults: &Config,
) -> Result<(), Failure> {
    let config = TopicConfig::resolve(topic, defaults, &cluster.settings.topic_defaults);
    if TopicConfig::resolve(topic, defaults, &Config::new()).is_compacted() {
        cluster
            .image
            .require_level(FeatureLevel::V2, "Compaction")?;
    }
    // A controller of the first release would store it, and no leader would go by it.
    if topic.contains_key(CommitRule::SETTING) {
        (cluster.image).require_level(FeatureLevel::V2, CommitRule::SETTING)?;
    }
    (config.conflict()).map_or(Ok(()), |why| {
        Err(Failure::new(ResponseError::InvalidConfig, why))
    })
}
