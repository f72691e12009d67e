//! The topics that hold the coordinators' state.

use acklog_replication::metadata::{
    Config, DEFAULT_INTERNAL_REPLICATION_FACTOR, FeatureLevel, Image, NewTopic, Placement,
};

use super::cluster_view::ClusterView;
use crate::settings::{InternalTopicSettings, Settings};
pub(crate) use crate::settings::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};

pub(crate) fn is_internal(topic: &str) -> bool {
    topic == OFFSETS_TOPIC || topic == TRANSACTIONS_TOPIC
}

/// The partition whose leader coordinates a group or a transactional id, by Kafka's rule. `None`
/// until the topic exists, and for transactions below feature level 2.
pub(crate) fn partition_for(image: &Image, topic: &str, key: &str) -> Option<i32> {
    let is_usable = topic == OFFSETS_TOPIC || image.feature_level() >= FeatureLevel::V2;
    let partitions = image
        .topic_named(topic)
        .filter(|_| is_usable)?
        .partitions
        .len() as i32;
    let step = |hash: i32, unit: u16| hash.wrapping_mul(31).wrapping_add(unit.into());
    let java_hash = key.encode_utf16().fold(0, step);
    java_hash.checked_abs().unwrap_or(0).checked_rem(partitions)
}

/// The settings that a coordinator relies on.
pub(crate) fn fixed_config(cluster: &ClusterView<'_>, topic: &str) -> Config {
    let segment_bytes = settings_of(cluster.settings, topic)
        .segment_bytes
        .to_string();
    let mut pairs = vec![
        ("retention.ms", "-1"),
        ("retention.bytes", "-1"),
        ("segment.bytes", &segment_bytes),
        ("max.message.bytes", &segment_bytes),
    ];
    if cluster.image.feature_level() >= FeatureLevel::V2 {
        pairs.push(("cleanup.policy", "compact"));
    }
    // A decision that an election could undo would leave a transaction half committed.
    if topic == TRANSACTIONS_TOPIC {
        pairs.push(("unclean.leader.election.enable", "false"));
    }
    let owned = |(name, value): (&str, &str)| (name.to_owned(), value.to_owned());
    pairs.into_iter().map(owned).collect()
}

pub(crate) fn new_topic(cluster: &ClusterView<'_>, topic: &str) -> NewTopic {
    let settings = settings_of(cluster.settings, topic);
    let fitting =
        (cluster.image.brokers().len()).clamp(1, DEFAULT_INTERNAL_REPLICATION_FACTOR) as i16;
    let mut config = fixed_config(cluster, topic);
    config.extend(
        settings
            .min_isr
            .map(|count| ("min.insync.replicas".to_owned(), count.to_string())),
    );
    NewTopic {
        name: topic.to_owned(),
        placement: Placement::Even {
            partitions: settings.partitions,
            replication_factor: settings.replication_factor.unwrap_or(fitting),
        },
        config,
    }
}

fn settings_of<'a>(settings: &'a Settings, topic: &str) -> &'a InternalTopicSettings {
    match topic {
        TRANSACTIONS_TOPIC => &settings.transactions.topic,
        _ => &settings.groups.topic,
    }
}
