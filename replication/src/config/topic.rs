//! The settings of one topic as typed values.

use std::str::FromStr;
use std::time::Duration;

use acklog_engine::batch::{Codec, Rules, TimestampType};
use acklog_engine::{Compaction, FlushPolicy, LogConfig};

use super::{ConfigMap, Layers, TopicSetting};
use crate::metadata::{Durability, FeatureLevel, Image, Topic};

/// What applies to one topic on one broker.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicConfig {
    pub durability: Durability,
    /// What is no topic setting, such as `producer_expiry`, has its default here.
    pub log: LogConfig,
    pub rules: Rules,
    /// Whether `cleanup.policy` has `delete`.
    pub deletes: bool,
    /// What every batch is stored in. `None` keeps the producer's.
    pub codec: Option<Codec>,
}

impl TopicConfig {
    /// The settings that a replica of `topic` runs with. Durability is the image's, so that brokers
    /// whose files differ still agree with each other and with the controller.
    pub fn of(topic: &Topic, image: &Image, broker: &ConfigMap) -> Self {
        let mut config = Self::resolve(&topic.config, image.cluster_config(), broker);
        let agreed = image.durability(topic);
        let sync_before_ack = agreed.sync_before_ack || config.durability.sync_before_ack;
        config.durability = Durability {
            sync_before_ack,
            ..agreed
        };
        if sync_before_ack {
            config.log.flush = FlushPolicy::BeforeAck;
        }
        // A broker's own file may ask for it while others cannot follow a compacted log yet.
        (config.log.compaction).take_if(|_| image.feature_level() < FeatureLevel::V2);
        config
    }

    /// Whether `cleanup.policy` has `compact`.
    pub fn is_compacted(&self) -> bool {
        self.rules.requires_keys
    }

    /// Settings that contradict each other.
    pub fn conflict(&self) -> Option<&'static str> {
        let compaction = self.log.compaction?;
        (compaction.min_lag > compaction.max_lag).then_some(
            "min.compaction.lag.ms is above max.compaction.lag.ms; lower the one or raise the other",
        )
    }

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
        let flush = match limit("flush.ms").map(Duration::from_millis) {
            Some(Duration::ZERO) => FlushPolicy::BeforeAck,
            every => FlushPolicy::from_settings(limit("flush.messages"), every),
        };
        let timestamp_type = match value::<String>(layers, "message.timestamp.type").as_str() {
            "LogAppendTime" => TimestampType::LogAppendTime,
            _ => TimestampType::CreateTime,
        };
        let policy: String = value(layers, "cleanup.policy");
        let (compacts, deletes) = (policy.contains("compact"), policy.contains("delete"));
        let millis = |name| Duration::from_millis(value(layers, name));
        let compaction = compacts.then(|| Compaction {
            min_dirty_ppm: (value::<f64>(layers, "min.cleanable.dirty.ratio") * 1e6) as u32,
            min_lag: millis("min.compaction.lag.ms"),
            max_lag: millis("max.compaction.lag.ms"),
            tombstone_retention: millis("delete.retention.ms"),
            waits_for_replicas: true,
            ..Compaction::default()
        });
        let retention = |name| limit(name).filter(|_| deletes);
        Self {
            deletes,
            durability: Durability {
                min_isr: value(layers, "min.insync.replicas"),
                unclean: value(layers, "unclean.leader.election.enable"),
                sync_before_ack: flush == FlushPolicy::BeforeAck,
            },
            log: LogConfig {
                segment_bytes: value(layers, "segment.bytes"),
                segment_age: millis("segment.ms"),
                retention_bytes: retention("retention.bytes"),
                retention_age: retention("retention.ms").map(Duration::from_millis),
                compaction,
                flush,
                ..LogConfig::default()
            },
            codec: match value::<String>(layers, "compression.type").as_str() {
                "uncompressed" => Some(Codec::None),
                name => name.parse().ok(),
            },
            rules: Rules {
                max_batch_bytes: value(layers, "max.message.bytes"),
                timestamp_type,
                timestamp_before_max_ms: value(layers, "message.timestamp.before.max.ms"),
                timestamp_after_max_ms: value(layers, "message.timestamp.after.max.ms"),
                requires_keys: compacts,
            },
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
