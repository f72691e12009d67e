//! The settings of one topic as typed values.

use std::str::FromStr;
use std::time::Duration;

use acklog_engine::batch::{Rules, TimestampType};
use acklog_engine::{FlushPolicy, LogConfig};

use super::{ConfigMap, Layers, TopicSetting};
use crate::metadata::{Durability, Image, Topic};

/// What applies to one topic on one broker.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicConfig {
    pub durability: Durability,
    /// `producer_expiry` is no topic setting, and has its default here.
    pub log: LogConfig,
    pub rules: Rules,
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
        config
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
        Self {
            durability: Durability {
                min_isr: value(layers, "min.insync.replicas"),
                unclean: value(layers, "unclean.leader.election.enable"),
                sync_before_ack: flush == FlushPolicy::BeforeAck,
            },
            log: LogConfig {
                segment_bytes: value(layers, "segment.bytes"),
                segment_age: Duration::from_millis(value(layers, "segment.ms")),
                retention_bytes: limit("retention.bytes"),
                retention_age: limit("retention.ms").map(Duration::from_millis),
                flush,
                ..LogConfig::default()
            },
            rules: Rules {
                max_batch_bytes: value(layers, "max.message.bytes"),
                timestamp_type,
                timestamp_before_max_ms: value(layers, "message.timestamp.before.max.ms"),
                timestamp_after_max_ms: value(layers, "message.timestamp.after.max.ms"),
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
