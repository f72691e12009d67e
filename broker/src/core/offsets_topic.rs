//! The topic that holds groups and their offsets.

use acklog_replication::metadata::{Config, Image, NewTopic, Placement};

use super::cluster_view::ClusterView;

pub(crate) const NAME: &str = "__consumer_offsets";

const PREFERRED_REPLICATION_FACTOR: usize = 3;

pub(crate) fn is_internal(topic: &str) -> bool {
    topic == NAME
}

/// The partition whose leader coordinates a group, by Kafka's rule. `None` until the topic exists.
pub(crate) fn partition_for(image: &Image, group: &str) -> Option<i32> {
    let partitions = image.topic_named(NAME)?.partitions.len() as i32;
    let step = |hash: i32, unit: u16| hash.wrapping_mul(31).wrapping_add(unit.into());
    let java_hash = group.encode_utf16().fold(0, step);
    java_hash.checked_abs().unwrap_or(0).checked_rem(partitions)
}

/// The settings that the coordinator relies on. It trims the topic itself, after snapshots.
pub(crate) fn fixed_config(cluster: &ClusterView<'_>) -> Config {
    let segment_bytes = cluster.settings.groups.topic_segment_bytes.to_string();
    let pairs = [
        ("retention.ms", "-1"),
        ("retention.bytes", "-1"),
        ("segment.bytes", &segment_bytes),
        ("max.message.bytes", &segment_bytes),
    ];
    (pairs.map(|(name, value)| (name.to_owned(), value.to_owned()))).into()
}

pub(crate) fn new_topic(cluster: &ClusterView<'_>) -> NewTopic {
    let settings = &cluster.settings.groups;
    let fitting = (cluster.image.brokers().len()).clamp(1, PREFERRED_REPLICATION_FACTOR) as i16;
    NewTopic {
        name: NAME.to_owned(),
        placement: Placement::Even {
            partitions: settings.topic_partitions,
            replication_factor: settings.topic_replication_factor.unwrap_or(fitting),
        },
        config: fixed_config(cluster),
    }
}
