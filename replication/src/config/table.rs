//! Every topic setting, under Kafka's names.

use super::Kind;

/// One topic setting.
#[derive(Debug)]
#[non_exhaustive]
pub struct TopicSetting {
    pub name: &'static str,
    /// The broker settings that supply its default, in order of precedence.
    pub synonyms: &'static [Synonym],
    pub kind: Kind,
    pub default: &'static str,
    /// What it does. `None` marks a Kafka setting that is stored and shown but has no effect.
    pub doc: Option<&'static str>,
    pub(super) only: Option<DefaultOnly>,
}

/// The broker-level name of a topic setting.
#[derive(Debug)]
#[non_exhaustive]
pub struct Synonym {
    pub name: &'static str,
    /// How many of the topic setting's units one of this setting's units is.
    pub scale: i64,
}

/// Narrows a setting to its default, because Kafka's other values ask for a missing feature.
#[derive(Debug, Clone, Copy)]
pub(super) struct DefaultOnly {
    pub(super) because: &'static str,
}

const NEVER: &str = "9223372036854775807";
const WEEK_MS: &str = "604800000";
const MINUTE_MS: i64 = 60_000;
const HOUR_MS: i64 = 60 * MINUTE_MS;

/// Declares a setting as `name, [synonym * scale, ..], kind, default`.
macro_rules! setting {
    ($name:literal, [$($synonym:literal $(* $scale:ident)?),*], $kind:expr, $default:expr) => {
        TopicSetting {
            name: $name,
            synonyms: &[$(Synonym { name: $synonym, scale: [$($scale,)? 1][0] }),*],
            kind: $kind,
            default: $default,
            doc: None,
            only: None,
        }
    };
}

impl TopicSetting {
    const fn does(mut self, doc: &'static str) -> Self {
        self.doc = Some(doc);
        self
    }

    const fn only_default(mut self, because: &'static str) -> Self {
        self.only = Some(DefaultOnly { because });
        self
    }
}

/// All topic settings: those with an effect first, then those accepted for compatibility.
#[rustfmt::skip]
pub static TOPIC_SETTINGS: &[TopicSetting] = &[
    setting!("min.insync.replicas", ["min.insync.replicas"], Kind::int(1), "1")
        .does("The fewest in-sync replicas, the leader included, with which acks=all is accepted and the high watermark moves."),
    setting!("commit.rule", [], Kind::Choice(&["isr", "min-isr"]), "isr")
        .does("When a record is committed: `isr` once every in-sync replica has it, `min-isr` once `min.insync.replicas` of them do, which must be 2 or more."),
    setting!("unclean.leader.election.enable", ["unclean.leader.election.enable"], Kind::Bool, "false")
        .does("Lets a replica that may lack committed records lead when no safe one is alive."),
    setting!("flush.messages", ["log.flush.interval.messages"], Kind::Long { min: 1 }, NEVER)
        .does("Sync after this many records. 1 syncs before the ack, with one fsync for all that is waiting."),
    setting!("flush.ms", ["log.flush.interval.ms"], Kind::Long { min: 0 }, NEVER)
        .does("Sync within this time of an append, on an idle log too. 0 syncs before the ack."),
    setting!("retention.ms", ["log.retention.ms", "log.retention.minutes" * MINUTE_MS, "log.retention.hours" * HOUR_MS], Kind::Long { min: -1 }, WEEK_MS)
        .does("Delete a segment once its newest record is this old. -1 keeps records of any age."),
    setting!("retention.bytes", ["log.retention.bytes"], Kind::Long { min: -1 }, "-1")
        .does("Delete a partition's oldest segments while at least this much remains. -1 sets no limit."),
    setting!("segment.bytes", ["log.segment.bytes"], Kind::int(1 << 20), "1073741824")
        .does("Start a new segment file at this size."),
    setting!("segment.ms", ["log.roll.ms", "log.roll.hours" * HOUR_MS], Kind::Long { min: 1 }, WEEK_MS)
        .does("Start a new segment file at this age."),
    setting!("max.message.bytes", ["message.max.bytes"], Kind::int(0), "1048588")
        .does("The largest record batch accepted, as sent."),
    setting!("message.timestamp.type", ["log.message.timestamp.type"], Kind::Choice(&["CreateTime", "LogAppendTime"]), "CreateTime")
        .does("Whether records carry the producer's time or the leader's."),
    setting!("message.timestamp.before.max.ms", ["log.message.timestamp.before.max.ms"], Kind::Long { min: 0 }, NEVER)
        .does("Refuse a CreateTime this far behind the leader's clock."),
    setting!("message.timestamp.after.max.ms", ["log.message.timestamp.after.max.ms"], Kind::Long { min: 0 }, "3600000")
        .does("Refuse a CreateTime this far ahead of the leader's clock."),
    setting!("leader.replication.throttled.replicas", [], Kind::Replicas, "")
        .does("The replicas, as `PARTITION:BROKER` pairs or `*`, that keep to their broker's `leader.replication.throttled.rate` when they feed a follower outside the ISR."),
    setting!("follower.replication.throttled.replicas", [], Kind::Replicas, "")
        .does("The replicas that keep to their broker's `follower.replication.throttled.rate` while they are outside the ISR."),
    setting!("cleanup.policy", ["log.cleanup.policy"], Kind::Choices(&["delete", "compact"]), "delete")
        .does("`delete` applies the retention, and `compact` keeps the last record of each key. `compact,delete` does both."),
    setting!("min.cleanable.dirty.ratio", ["log.cleaner.min.cleanable.ratio"], Kind::Ratio, "0.5")
        .does("Compact a log once more than this share of its rolled segments is not compacted yet."),
    setting!("min.compaction.lag.ms", ["log.cleaner.min.compaction.lag.ms"], Kind::Long { min: 0 }, "0")
        .does("Compact no segment before its newest record is this old."),
    setting!("max.compaction.lag.ms", ["log.cleaner.max.compaction.lag.ms"], Kind::Long { min: 1 }, NEVER)
        .does("Roll a segment of a compacted topic at this age, and compact it whatever the ratio."),
    setting!("delete.retention.ms", ["log.cleaner.delete.retention.ms"], Kind::Long { min: 0 }, "86400000")
        .does("Keep a tombstone this long after it was first compacted, and until every replica has applied it."),
    setting!("compression.type", ["compression.type"], Kind::Choice(&["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"]), "producer")
        .does("`producer` stores batches as sent. With `uncompressed`, `gzip`, `snappy`, `lz4` or `zstd`, the leader converts those that come in another form."),
    setting!("remote.storage.enable", [], Kind::Bool, "false")
        .does("Only `false`: there is no tiered storage.")
        .only_default("acklog has no tiered storage"),

    setting!("compression.gzip.level", ["compression.gzip.level"], Kind::Int { min: -1, max: 9 }, "-1"),
    setting!("compression.lz4.level", ["compression.lz4.level"], Kind::Int { min: 1, max: 17 }, "9"),
    setting!("compression.zstd.level", ["compression.zstd.level"], Kind::Int { min: -131_072, max: 22 }, "3"),
    setting!("file.delete.delay.ms", ["log.segment.delete.delay.ms"], Kind::Long { min: 0 }, "60000"),
    setting!("index.interval.bytes", ["log.index.interval.bytes"], Kind::int(0), "4096"),
    setting!("local.retention.bytes", ["log.local.retention.bytes"], Kind::Long { min: -2 }, "-2"),
    setting!("local.retention.ms", ["log.local.retention.ms"], Kind::Long { min: -2 }, "-2"),
    setting!("preallocate", ["log.preallocate"], Kind::Bool, "false"),
    setting!("remote.log.copy.disable", [], Kind::Bool, "false"),
    setting!("remote.log.delete.on.disable", [], Kind::Bool, "false"),
    setting!("segment.index.bytes", ["log.index.size.max.bytes"], Kind::int(4), "10485760"),
    setting!("segment.jitter.ms", ["log.roll.jitter.ms", "log.roll.jitter.hours" * HOUR_MS], Kind::Long { min: 0 }, "0"),
];
