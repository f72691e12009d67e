//! A Kafka driver file: the replication factor, and four blocks of Java properties.

use std::collections::BTreeMap;
use std::str::FromStr;

use acklog_protocol::properties;

use super::{Document, Part, unknown_key};
use crate::load::Compression;
use crate::results::Acks;

/// `reset` is from Confluent's and Redpanda's forks.
pub(super) const KEYS: &[&str] = &[
    "name",
    "driverClass",
    "replicationFactor",
    "topicConfig",
    "commonConfig",
    "producerConfig",
    "consumerConfig",
    "reset",
];

/// The producer's settings that carry over: Java's name, the plan's key, its unit, and the default
/// of the 3.x client that the benchmark uses.
const PRODUCER: [(&str, &str, &str, u32); 6] = [
    ("linger.ms", "linger", "ms", 0),
    ("batch.size", "batch_size", "", 16_384),
    ("max.in.flight.requests.per.connection", "in_flight", "", 5),
    ("retries", "retries", "", i32::MAX as u32),
    ("request.timeout.ms", "request_timeout", "ms", 30_000),
    ("delivery.timeout.ms", "delivery_timeout", "ms", 120_000),
];
const FETCH_SIZE: &str = "max.partition.fetch.bytes";
const ALSO_USED: [&str; 5] = [
    "acks",
    "compression.type",
    "enable.idempotence",
    "security.protocol",
    FETCH_SIZE,
];

/// Settings of the Java clients that mean nothing to the generator.
const WITHOUT_EFFECT: &str = "auto.commit.interval.ms auto.offset.reset bootstrap.servers \
    buffer.memory check.crcs client.dns.lookup client.id client.rack connections.max.idle.ms \
    default.api.timeout.ms enable.auto.commit fetch.max.bytes fetch.max.wait.ms fetch.min.bytes \
    group.id group.protocol heartbeat.interval.ms isolation.level key.deserializer key.serializer \
    max.block.ms max.poll.interval.ms max.poll.records max.request.size metadata.max.age.ms \
    partition.assignment.strategy partitioner.class receive.buffer.bytes reconnect.backoff.max.ms \
    reconnect.backoff.ms retry.backoff.ms send.buffer.bytes session.timeout.ms value.deserializer \
    value.serializer";

/// One block's properties, over those of the block that it overrides.
struct Config {
    block: &'static str,
    values: BTreeMap<String, String>,
}

impl Config {
    fn read(file: &Document, block: &'static str, base: Option<&Self>) -> Result<Self, String> {
        let text = file.text(block)?.unwrap_or_default();
        let mut values = base.map(|base| base.values.clone()).unwrap_or_default();
        for property in properties::parse(&text).map_err(|error| format!("`{block}`: {error}"))? {
            let value = property.value.trim();
            // Without the `|`, YAML folds the lines into one, and all but the first would be lost.
            if value
                .split_whitespace()
                .skip(1)
                .any(|word| word.contains('='))
                && !property.key.contains("jaas")
            {
                return Err(format!(
                    "`{block}` has several settings on one line: write `{block}: |` and one on each line below it"
                ));
            }
            values.insert(property.key, value.into());
        }
        Ok(Self { block, values })
    }

    /// Removes the setting and parses it.
    fn take<T: FromStr>(&mut self, name: &str, kind: &str) -> Result<Option<T>, String> {
        let parse = |text: String| {
            let parsed = text.to_lowercase().parse();
            parsed.map_err(|_| format!("`{name}` in `{}` must be {kind}, not {text:?}", self.block))
        };
        self.values.remove(name).map(parse).transpose()
    }
}

/// Also returns the replication factor.
pub(super) fn read(file: &Document) -> Result<(Part, u16), String> {
    file.allow_only(KEYS)?;
    let speaks_kafka = |class: &String| {
        ["kafka", "redpanda"]
            .iter()
            .any(|name| class.to_lowercase().contains(name))
    };
    match file.text("driverClass")? {
        Some(class) if !speaks_kafka(&class) => {
            return Err(format!("`driverClass` {class} is not a Kafka driver"));
        }
        Some(class) if class.contains("Transaction") => {
            return Err(format!(
                "`driverClass` {class} needs transactions, which the generator lacks"
            ));
        }
        _ => {}
    }
    let copies = u16::try_from(file.required("replicationFactor")?)
        .map_err(|_| "`replicationFactor` is too large")?;
    let mut part = Part::default();
    part.set("replication_factor", copies);
    topic(Config::read(file, "topicConfig", None)?, &mut part)?;

    let common = Config::read(file, "commonConfig", None)?;
    let mut producer = Config::read(file, "producerConfig", Some(&common))?;
    let mut consumer = Config::read(file, "consumerConfig", Some(&common))?;
    let idle = without_effect([&common, &producer, &consumer])?;
    produce(&mut producer, &mut part)?;
    if let Some(bytes) = consumer.take::<u32>(FETCH_SIZE, "a number of bytes")? {
        part.set("fetch_size", bytes);
    }
    if !idle.is_empty() {
        part.notes.push(format!(
            "These have no effect: {}. The generator finds its own brokers, and its consumers read \
             assigned partitions from the start, without groups or commits.",
            idle.join(", ")
        ));
    }
    Ok((part, copies))
}

fn topic(mut config: Config, part: &mut Part) -> Result<(), String> {
    const WHOLE: &str = "a whole number";
    const TWO_POLICIES: &str = "`topicConfig` has both flush.messages and flush.ms, and a cell has \
        one fsync policy: keep one";
    part.set(
        "min_isr",
        config
            .take::<u16>("min.insync.replicas", WHOLE)?
            .unwrap_or(1),
    );
    let unclean = config.take("unclean.leader.election.enable", "true or false")?;
    part.set("unclean_election", unclean.unwrap_or(false));
    let mut flush = |name| {
        Ok::<_, String>(
            config
                .take::<u64>(name, WHOLE)?
                .filter(|&n| n < i64::MAX as u64),
        )
    };
    part.set(
        "fsync",
        match (flush("flush.messages")?, flush("flush.ms")?) {
            (Some(0 | 1), _) | (_, Some(0)) => "always".into(),
            (None, None) => "never".into(),
            (Some(records), None) => format!("{records}records"),
            (None, Some(ms)) => format!("{ms}ms"),
            (Some(_), Some(_)) => return Err(TWO_POLICIES.into()),
        },
    );
    for (name, value) in config.values {
        if let Some(meant) = ["min.insync.replicas", "flush.messages", "flush.ms"]
            .iter()
            .find(|known| strsim::damerau_levenshtein(&name, known) <= 2)
        {
            return Err(format!("`topicConfig`: {}", unknown_key(&name, &[meant])));
        }
        part.set(&format!("topic.{name}"), value);
    }
    Ok(())
}

fn produce(config: &mut Config, part: &mut Part) -> Result<(), String> {
    let acks = config
        .take::<Acks>("acks", "0, 1 or all")?
        .unwrap_or(Acks::All);
    part.set("acks", acks);
    let codec =
        config.take::<Compression>("compression.type", "none, gzip, snappy, lz4 or zstd")?;
    part.set("compression", codec.unwrap_or(Compression::None));

    // Java's producer is idempotent unless told otherwise or kept from it by another setting.
    let mut idempotence_fits = acks == Acks::All;
    for (name, key, unit, default) in PRODUCER {
        let value = config.take(name, "a whole number")?.unwrap_or(default);
        idempotence_fits &= !matches!((key, value), ("retries", 0) | ("in_flight", 6..));
        match (key, value) {
            ("retries", value) if value >= i32::MAX as u32 => part.set(key, "unlimited"),
            _ => part.set(key, format!("{value}{unit}")),
        }
    }
    let idempotence = config
        .take("enable.idempotence", "true or false")?
        .unwrap_or(idempotence_fits);
    if idempotence && !idempotence_fits {
        return Err(
            "enable.idempotence=true needs acks=all, retries, and at most 5 requests in flight"
                .into(),
        );
    }
    part.set("idempotence", idempotence);
    Ok(())
}

/// Checks every name in the clients' blocks, and returns those that change nothing here.
fn without_effect(configs: [&Config; 3]) -> Result<Vec<String>, String> {
    let used = PRODUCER.iter().map(|(name, ..)| *name).chain(ALSO_USED);
    let known: Vec<&str> = used.chain(WITHOUT_EFFECT.split(' ')).collect();
    let mut idle = Vec::new();
    for Config { block, values } in configs {
        for (name, value) in values {
            let secured = name.starts_with("sasl.")
                || name.starts_with("ssl.")
                || (name == "security.protocol" && !value.eq_ignore_ascii_case("PLAINTEXT"));
            if secured || name.starts_with("transaction") {
                return Err(format!(
                    "`{name}` in `{block}` is not supported: the generator has no transactions, and takes TLS and SASL settings from --command-config"
                ));
            }
            if !known.contains(&name.as_str()) {
                return Err(format!("`{block}`: {}", unknown_key(name, &known)));
            }
            if WITHOUT_EFFECT.split(' ').any(|other| other == name) && !idle.contains(name) {
                idle.push(name.clone());
            }
        }
    }
    Ok(idle)
}
