//! Kafka's broker settings that acklog does not act on.

/// Why starting would be unsafe if `name` were set to `value` and ignored.
pub(super) fn refusal(name: &str, value: &str) -> Option<&'static str> {
    match name {
        _ if value.is_empty() => None,
        "create.topic.policy.class.name" | "alter.config.policy.class.name" => {
            Some("acklog cannot load Java classes, so the policy would not be enforced")
        }
        _ if name.ends_with("sasl.server.callback.handler.class") => {
            Some("acklog cannot load Java classes, so logins would be checked differently")
        }
        "zookeeper.connect" => Some(
            "acklog cannot join a ZooKeeper cluster and would start a separate one; \
             name its controllers in controller.quorum.voters",
        ),
        _ => None,
    }
}

/// Whether `name` is a Kafka setting that is safe to ignore.
pub(super) fn is_inapplicable(name: &str) -> bool {
    NAMES.contains(&name) || FAMILIES.iter().any(|family| name.starts_with(family))
}

/// Prefixes of features that acklog lacks, or tunes itself.
const FAMILIES: &[&str] = &[
    "alter.log.dirs.",
    "client.quota.",
    "config.providers.",
    "confluent.",
    "controller.quorum.append.",
    "controller.quorum.auto.",
    "controller.quorum.election.",
    "controller.quorum.fetch.",
    "controller.quorum.request.",
    "controller.quorum.retry.",
    "controller.quota.",
    "delegation.token.",
    "group.consumer.",
    "group.coordinator.",
    "group.share.",
    "group.streams.",
    "kafka.metrics.",
    "listener.name.",
    "log.cleaner.",
    "metadata.",
    "quota.",
    "remote.",
    "replica.fetch.",
    "replica.socket.",
    "replication.quota.",
    "sasl.",
    "share.",
    "socket.connection.",
    "ssl.",
    "transaction.",
    "transactional.",
    "zookeeper.",
];

pub(super) const NAMES: &[&str] = &[
    "acks",
    "alter.config.policy.class.name",
    "background.threads",
    "broker.id.generation.enable",
    "cluster.id",
    "connection.failed.authentication.delay.ms",
    "connections.max.reauth.ms",
    "controlled.shutdown.max.retries",
    "controlled.shutdown.retry.backoff.ms",
    "controller.socket.timeout.ms",
    "create.topic.policy.class.name",
    "delete.records.purgatory.purge.interval.requests",
    "early.start.listeners",
    "fetch.purgatory.purge.interval.requests",
    "initial.broker.registration.timeout.ms",
    "inter.broker.protocol.version",
    "leader.imbalance.per.broker.percentage",
    "log.dir.failure.timeout.ms",
    "log.flush.offset.checkpoint.interval.ms",
    "log.flush.scheduler.interval.ms",
    "log.flush.start.offset.checkpoint.interval.ms",
    "log.initial.task.delay.ms",
    "log.message.downconversion.enable",
    "log.message.format.version",
    "log.retention.check.interval.ms",
    "max.connection.creation.rate",
    "max.incremental.fetch.session.cache.slots",
    "max.request.partition.size.limit",
    "metric.reporters",
    "metrics.num.samples",
    "metrics.recording.level",
    "metrics.sample.window.ms",
    "num.io.threads",
    "num.recovery.threads.per.data.dir",
    "num.replica.alter.log.dirs.threads",
    "num.replica.fetchers",
    "offsets.commit.required.acks",
    "offsets.load.buffer.size",
    "offsets.topic.compression.codec",
    "principal.builder.class",
    "producer.id.expiration.check.interval.ms",
    "producer.purgatory.purge.interval.requests",
    "queued.max.requests",
    "replica.high.watermark.checkpoint.interval.ms",
    "request.timeout.ms",
    "reserved.broker.max.id",
    "security.providers",
    "socket.listen.backlog.size",
    "socket.receive.buffer.bytes",
    "socket.send.buffer.bytes",
    "telemetry.max.bytes",
    "unclean.leader.election.interval.ms",
    "unstable.api.versions.enable",
];
