//! Every broker setting that has an effect. The defaults for topics are in
//! [`acklog_replication::config::TOPIC_SETTINGS`], under their broker-level names.

use acklog_protocol::security::Protocol;
use acklog_replication::config::Kind;

/// One setting of a node. Parsing, DescribeConfigs and `docs/run/settings.md` all come from these.
#[derive(Debug)]
pub(crate) struct NodeSetting {
    pub(crate) name: &'static str,
    pub(crate) kind: Kind,
    /// `None` if it is optional, or follows from other settings as `doc` says.
    pub(crate) default: Option<&'static str>,
    pub(crate) doc: &'static str,
}

/// Settings that are documented under one heading.
#[derive(Debug)]
pub(super) struct Section {
    #[cfg_attr(not(test), expect(dead_code, reason = "only the reference shows it"))]
    pub(super) title: &'static str,
    pub(super) settings: &'static [NodeSetting],
}

impl NodeSetting {
    pub(crate) fn all() -> impl Iterator<Item = &'static Self> {
        SECTIONS.iter().flat_map(|section| section.settings)
    }

    pub(crate) fn named(name: &str) -> Option<&'static Self> {
        Self::all().find(|setting| setting.name == name)
    }

    /// Whether it is about TLS or SASL, and so may also be given for one listener.
    pub(super) fn is_security(&self) -> bool {
        self.name.starts_with("ssl.") || self.name.starts_with("sasl.")
    }

    /// Whether its value is never shown. Certificates count, since a key is easily pasted with them.
    pub(crate) fn is_secret(&self) -> bool {
        let ends = [".jaas.config", ".key", ".chain", ".certificates"];
        self.is_security() && ends.iter().any(|end| self.name.ends_with(end))
    }
}

const fn with_default(
    name: &'static str,
    kind: Kind,
    default: &'static str,
    doc: &'static str,
) -> NodeSetting {
    NodeSetting {
        default: Some(default),
        ..optional(name, kind, doc)
    }
}

const fn optional(name: &'static str, kind: Kind, doc: &'static str) -> NodeSetting {
    NodeSetting {
        name,
        kind,
        default: None,
        doc,
    }
}

/// Each loop has links to every other broker, and threads of its own for the disk.
pub(super) const MAX_LOOPS: u16 = 256;
const POSITIVE: Kind = Kind::int(1);
const REPLICAS: Kind = Kind::Int {
    min: 1,
    max: i16::MAX as i32,
};

#[rustfmt::skip]
pub(super) static SECTIONS: &[Section] = &[
    Section { title: "Node", settings: &[
        with_default("node.id", Kind::int(0), "1",
            "This node's id, unique in the cluster. `broker.id` is another name for it."),
        with_default("process.roles", Kind::Choices(&["broker", "controller"]), "broker,controller",
            "Whether this node holds partitions, votes in the controller quorum, or both."),
        with_default("log.dirs", Kind::List, "./acklog-data",
            "The one data directory. Unset, `log.dir` names it."),
        optional("broker.rack", Kind::Text,
            "Replicas of a partition are spread over racks."),
        optional("num.network.threads", Kind::Int { min: 1, max: MAX_LOOPS as i32 },
            "Event loops, each a thread with its share of the partitions and connections. Unset, one for each core that the process may use, up to 256."),
        optional("metrics.listener", Kind::Text,
            "`host:port` at which metrics are served over HTTP. Unset, none are."),
    ]},
    Section { title: "Listeners", settings: &[
        optional("listeners", Kind::List,
            "`NAME://host:port` addresses to bind. An empty host means every interface, and port 0 a free port. Unset, a broker binds `PLAINTEXT://127.0.0.1:9092`. A voter with no controller listener here binds its address in the quorum; a lone one takes a free loopback port."),
        optional("advertised.listeners", Kind::List,
            "The addresses that clients and peers are told. Unset, those of `listeners`, with this machine's name in place of an empty host."),
        with_default("controller.listener.names", Kind::List, "CONTROLLER",
            "The listeners for controller traffic, which clients cannot use. A node uses the first of them that it has."),
        optional("inter.broker.listener.name", Kind::Text,
            "The listener that followers dial. Unset, `PLAINTEXT` if there is one, or else the first."),
        optional("security.inter.broker.protocol", Kind::Choice(&Protocol::NAMES),
            "Stands in for `inter.broker.listener.name` where listeners are named after their protocols."),
        optional("listener.security.protocol.map", Kind::List,
            "`NAME:PROTOCOL` pairs. A protocol is `PLAINTEXT`, `SSL`, `SASL_PLAINTEXT` or `SASL_SSL`, and a listener named after one needs no entry."),
        optional("controller.quorum.voters", Kind::List,
            "`id@host:port` of every voter, the same on all nodes. Unset, this node is the only voter."),
        optional("controller.quorum.bootstrap.servers", Kind::List,
            "`host:port` of every voter, for a broker or a lone voter. A quorum of several needs `controller.quorum.voters`."),
    ]},
    Section { title: "Security", settings: &[
        optional("ssl.keystore.location", Kind::Text,
            "A PEM file with this node's unencrypted private key, its certificate, and then any intermediate ones."),
        optional("ssl.keystore.key", Kind::Text,
            "The key as PEM text, in place of the file."),
        optional("ssl.keystore.certificate.chain", Kind::Text,
            "The certificates as PEM text, in place of the file."),
        with_default("ssl.keystore.type", Kind::Text, "PEM",
            "No other type is read."),
        optional("ssl.truststore.location", Kind::Text,
            "A PEM file with the authorities whose certificates are trusted, in clients and in other nodes."),
        optional("ssl.truststore.certificates", Kind::Text,
            "The authorities as PEM text, in place of the file."),
        with_default("ssl.truststore.type", Kind::Text, "PEM",
            "No other type is read."),
        with_default("ssl.client.auth", Kind::Choice(&["none", "requested", "required"]), "none",
            "Whether an `SSL` listener asks for a certificate. A `SASL_SSL` listener heeds it only with its own prefix."),
        with_default("ssl.endpoint.identification.algorithm", Kind::Text, "https",
            "A node that is dialled must have that host in its certificate. Empty, any host passes."),
        with_default("ssl.enabled.protocols", Kind::List, "TLSv1.2,TLSv1.3",
            "The versions of TLS. Older ones are never spoken."),
        optional("ssl.cipher.suites", Kind::List,
            "The cipher suites, by their standard names. Unset, all with forward secrecy and AES-GCM or ChaCha20."),
        optional("sasl.enabled.mechanisms", Kind::List,
            "Of `PLAIN`, `SCRAM-SHA-256` and `SCRAM-SHA-512`. Unset, those for which the listener has a JAAS string of their own."),
        optional("sasl.jaas.config", Kind::Text,
            "A JAAS string. Its `user_NAME` options are the users, and its `username` and `password` are what this node logs in to others with. Usually given as `listener.name.NAME.MECHANISM.sasl.jaas.config`."),
        optional("sasl.mechanism.inter.broker.protocol", Kind::Text,
            "The mechanism that followers log in with. Unset, the listener's first."),
        optional("sasl.mechanism.controller.protocol", Kind::Text,
            "The mechanism that nodes log in to voters with. Unset, the listener's first."),
        optional("super.users", Kind::Text,
            "`User:NAME;User:NAME`: who needs no ACLs, and who may act as a node besides whoever has this node's own user name or certificate subject."),
        optional("authorizer.class.name", Kind::Text,
            "`org.apache.kafka.metadata.authorizer.StandardAuthorizer` makes the broker check [ACLs](access.md)."),
        with_default("allow.everyone.if.no.acl.found", Kind::Bool, "false",
            "Lets anybody use a resource that no ACL at all covers."),
    ]},
    Section { title: "Topics", settings: &[
        with_default("num.partitions", POSITIVE, "1",
            "Partitions of a topic that is created without a count."),
        with_default("default.replication.factor", REPLICAS, "1",
            "Replicas of a topic that is created without a factor."),
        with_default("auto.create.topics.enable", Kind::Bool, "true",
            "Create a missing topic when a client that allows it asks for its metadata."),
        with_default("delete.topic.enable", Kind::Bool, "true",
            "Whether this broker accepts DeleteTopics."),
        with_default("producer.id.expiration.ms", POSITIVE, "86400000",
            "A partition forgets an idempotent producer that has been silent this long."),
    ]},
    Section { title: "Compaction", settings: &[
        with_default("log.cleaner.dedupe.buffer.size", Kind::Long { min: 1 << 20 }, "134217728",
            "Memory for the keys of one round. A log with more keys takes more rounds."),
        with_default("log.cleaner.io.max.bytes.per.second", Kind::Text, "104857600",
            "What the cleaner reads and writes, over all logs."),
    ]},
    Section { title: "Replication", settings: &[
        with_default("min.insync.replicas.clamp", Kind::Bool, "false",
            "Lower a `min.insync.replicas` that exceeds the replication factor, as Kafka 3.7 and later do. Otherwise such a topic refuses acks=all."),
        with_default("replica.lag.time.max.ms", POSITIVE, "30000",
            "A follower that has not caught up for this long leaves the ISR."),
        with_default("broker.session.timeout.ms", POSITIVE, "3000",
            "The controller fences a broker that is silent for this long. A dead process is noticed sooner, when its connections close."),
        with_default("broker.heartbeat.interval.ms", POSITIVE, "500",
            "Time between heartbeats. Lowered to a third of the session timeout if it is more."),
        with_default("controlled.shutdown.enable", Kind::Bool, "true",
            "On SIGTERM, hand leadership over before stopping."),
        with_default("controlled.shutdown.drain.ms", Kind::int(0), "9000",
            "After that, the longest that a broker stays to send its producers on to the new leaders. It goes as soon as they have left."),
        with_default("unclean.recovery.timeout.ms", Kind::Long { min: 0 }, "300000",
            "How long a replica that stopped uncleanly waits to lead, while a replica that its log must be compared with is absent."),
        with_default("auto.leader.rebalance.enable", Kind::Bool, "true",
            "Move leadership back to each partition's first replica once it is in sync."),
        with_default("leader.imbalance.check.interval.seconds", POSITIVE, "300",
            "Time between those moves."),
    ]},
    Section { title: "Connections", settings: &[
        with_default("socket.request.max.bytes", POSITIVE, "104857600",
            "A larger request closes its connection."),
        with_default("queued.max.request.bytes", Kind::Long { min: -1 }, "268435456",
            "Bytes of requests over 256 KiB being read over all connections, past which reading pauses. Raised to `socket.request.max.bytes` if it is less. -1 sets no limit."),
        with_default("connections.max.buffered.bytes", Kind::Long { min: 16 << 20 }, "134217728",
            "What all client connections may hold in unread replies, waiting fetches and requests up to 256 KiB. Past it, those that have held the most for the longest are closed."),
        with_default("max.connections", POSITIVE, "10000",
            "Further client connections are closed at once."),
        optional("max.connections.per.ip", Kind::int(0),
            "The same for the connections from one address. Unset, there is no limit."),
        optional("max.connections.per.ip.overrides", Kind::Text,
            "`IP:COUNT,IP:COUNT`: other limits for these addresses."),
        with_default("connections.max.idle.ms", Kind::Long { min: -1 }, "600000",
            "Close a client connection that is idle for this long. -1 or 0 never does."),
        optional("replica.selector.class", Kind::Choice(&["org.apache.kafka.common.replica.RackAwareReplicaSelector"]),
            "`org.apache.kafka.common.replica.RackAwareReplicaSelector` sends a consumer to [a follower in its `client.rack`](operations.md#reading-in-the-consumers-zone)."),
        with_default("fetch.max.bytes", Kind::int(1024), "57671680",
            "The most record bytes in one Fetch reply, beyond its first batch."),
    ]},
    Section { title: "Consumer groups", settings: &[
        with_default("group.initial.rebalance.delay.ms", Kind::int(0), "3000",
            "How long an empty group waits for more members before its first assignment."),
        with_default("group.min.session.timeout.ms", Kind::int(0), "6000",
            "The shortest session timeout that a member may ask for."),
        with_default("group.max.session.timeout.ms", POSITIVE, "1800000",
            "The longest session timeout that a member may ask for."),
        with_default("group.consumer.session.timeout.ms", POSITIVE, "45000",
            "With `group.protocol=consumer`, a member that is silent for this long is removed."),
        with_default("group.consumer.heartbeat.interval.ms", POSITIVE, "5000",
            "How often such a member sends a heartbeat, and so how soon it hears of a change."),
        with_default("group.max.size", POSITIVE, "10000",
            "Members in one group."),
        with_default("group.max.count", POSITIVE, "100000",
            "Groups in one partition of `__consumer_offsets`."),
        with_default("group.state.max.bytes", Kind::Long { min: 1 }, "67108864",
            "Member metadata, assignments and offsets held for one partition of `__consumer_offsets`."),
        with_default("offset.metadata.max.bytes", Kind::Int { min: 0, max: i16::MAX as i32 }, "4096",
            "The longest text that may be committed with an offset."),
        with_default("offsets.commit.timeout.ms", POSITIVE, "5000",
            "How long a commit waits to be replicated."),
        with_default("offsets.retention.minutes", POSITIVE, "10080",
            "Offsets that no member uses expire after this long."),
        with_default("offsets.retention.check.interval.ms", POSITIVE, "600000",
            "Time between looks for expired offsets and empty groups."),
        with_default("offsets.topic.num.partitions", POSITIVE, "4",
            "Partitions of `__consumer_offsets`, fixed when it is created."),
        optional("offsets.topic.replication.factor", REPLICAS,
            "Its replicas. Unset, it starts with one on each registered broker, and grows to 3 as more join."),
        with_default("offsets.topic.segment.bytes", Kind::int(1 << 20), "4194304",
            "Its segment size. The newest segment is never compacted."),
    ]},
    Section { title: "Transactions", settings: &[
        with_default("transaction.max.timeout.ms", POSITIVE, "900000",
            "The longest `transaction.timeout.ms` that a producer may ask for."),
        with_default("transactional.id.expiration.ms", POSITIVE, "604800000",
            "A transactional id that is unused for this long is forgotten."),
        with_default("transaction.state.log.num.partitions", POSITIVE, "6",
            "Partitions of `__transaction_state`, fixed when it is created."),
        optional("transaction.state.log.replication.factor", REPLICAS,
            "Its replicas. Unset, it grows to 3 as brokers join."),
        with_default("transaction.state.log.min.isr", POSITIVE, "2",
            "Its `min.insync.replicas` when it is created. Lowered to its replication factor."),
        with_default("transaction.state.log.segment.bytes", Kind::int(1 << 20), "4194304",
            "Its segment size."),
    ]},
];
