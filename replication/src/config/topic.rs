//! The settings of one topic as typed values.

use std::str::FromStr;
use std::time::Duration;

use super::{ConfigMap, Layers, TopicSetting};

/// What applies to one topic on one broker. Limits that are switched off are `None`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicConfig {
    /// As set, so possibly above the replication factor.
    pub min_insync_replicas: usize,
    pub unclean_leader_election: bool,
    /// `flush.messages=1` or `flush.ms=0`.
    pub sync_before_ack: bool,
    pub flush_messages: Option<u64>,
    pub flush_interval: Option<Duration>,
    pub retention_time: Option<Duration>,
    pub retention_bytes: Option<u64>,
    pub segment_bytes: u64,
    pub segment_time: Duration,
    pub max_message_bytes: usize,
    /// Whether the leader's clock replaces the producer's timestamps.
    pub log_append_time: bool,
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
}

impl TopicConfig {
    /// Combines a topic's overrides with the cluster's defaults and the broker's own. The last
    /// two are keyed by broker-level names such as `log.retention.ms`.
    pub fn resolve(topic: &ConfigMap, cluster: &ConfigMap, broker: &ConfigMap) -> Self {
        let layers = Layers {
            topic,
            cluster,
            broker,
        };
        let limit = |name| {
            let number: i64 = value(layers, name);
            u64::try_from(number).ok().filter(|_| number != i64::MAX)
        };
        let flush_messages = limit("flush.messages");
        let flush_interval = limit("flush.ms").map(Duration::from_millis);
        Self {
            min_insync_replicas: value(layers, "min.insync.replicas"),
            unclean_leader_election: value(layers, "unclean.leader.election.enable"),
            sync_before_ack: flush_messages == Some(1) || flush_interval == Some(Duration::ZERO),
            flush_messages,
            flush_interval,
            retention_time: limit("retention.ms").map(Duration::from_millis),
            retention_bytes: limit("retention.bytes"),
            segment_bytes: value(layers, "segment.bytes"),
            segment_time: Duration::from_millis(value(layers, "segment.ms")),
            max_message_bytes: value(layers, "max.message.bytes"),
            log_append_time: value::<String>(layers, "message.timestamp.type") == "LogAppendTime",
            timestamp_before_max_ms: value(layers, "message.timestamp.before.max.ms"),
            timestamp_after_max_ms: value(layers, "message.timestamp.after.max.ms"),
        }
    }
}

impl Default for TopicConfig {
    fn default() -> Self {
        let none = ConfigMap::new();
        Self::resolve(&none, &none, &none)
    }
}

fn value<T: FromStr>(layers: Layers<'_>, name: &str) -> T {
    let setting = TopicSetting::named(name).expect("the name is in the table");
    let text = setting.kind.normalise(&setting.effective(layers).scaled());
    text.and_then(|text| text.parse().ok())
        .expect("a candidate is of its setting's kind")
}
