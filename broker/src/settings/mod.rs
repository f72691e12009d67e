//! A node's settings, read from a Kafka `server.properties`, the environment and the command line.

mod access;
mod address;
mod coordinators;
mod environment;
mod error;
mod foreign;
mod given;
mod network;
mod providers;
#[cfg(test)]
mod reference;
mod security;
mod table;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use acklog_protocol::properties;
use acklog_replication::config::{ConfigMap, TopicConfig};
use acklog_replication::controller::VoterConfig;
use acklog_replication::metadata::{BrokerId, ClusterId, Registration, VoterId};

use access::{AddressLimits, AuthorizerSettings};
pub use address::Address;
pub(crate) use coordinators::{
    GroupSettings, InternalTopicSettings, OFFSETS_TOPIC, TRANSACTIONS_TOPIC, TransactionSettings,
};
pub use environment::Environment;
pub use error::SettingsError;
use given::{ExplicitSettings, Sources};
pub(crate) use network::{Listener, Network};
pub(crate) use table::NodeSetting;

/// Everything that a node is told at start. `docs/run/settings.md` describes each setting.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    pub(crate) node_id: BrokerId,
    /// From `CLUSTER_ID`.
    pub(crate) cluster_id: Option<ClusterId>,
    pub(crate) data_dir: PathBuf,
    pub(crate) rack: Option<String>,
    pub(crate) event_loops: u16,
    pub(crate) network: Network,
    pub(crate) metrics_listener: Option<Address>,

    /// This broker's defaults for topic settings, keyed by broker-level names.
    pub(crate) topic_defaults: ConfigMap,
    pub(crate) default_partitions: i32,
    pub(crate) default_replication_factor: i16,
    pub(crate) auto_create_topics: bool,
    pub(crate) delete_topics: bool,
    pub(crate) producer_id_expiration: Duration,
    pub(crate) cleaner_memory_bytes: u64,
    pub(crate) cleaner_bytes_per_second: u64,

    pub(crate) clamp_min_isr: bool,
    pub(crate) replica_lag_time_max: Duration,
    pub(crate) session_timeout: Duration,
    recovery_timeout: Duration,
    pub(crate) heartbeat_interval: Duration,
    pub(crate) controlled_shutdown: bool,
    pub(crate) drain_time: Duration,
    /// `None` when automatic preferred-leader elections are off.
    pub(crate) leader_rebalance_interval: Option<Duration>,

    pub max_request_bytes: usize,
    /// At least `max_request_bytes`.
    pub max_queued_request_bytes: usize,
    pub(crate) max_buffered_bytes: usize,
    pub(crate) max_connections: usize,
    pub(crate) address_limits: AddressLimits,
    /// `None` if no ACLs are checked.
    pub(crate) authorizer: Option<AuthorizerSettings>,
    pub(crate) max_idle: Option<Duration>,
    pub(crate) max_fetch_bytes: usize,
    pub(crate) redirects_readers: bool,
    /// In upper case, for DescribeQuorum.
    pub(crate) controller_listener_name: String,

    pub(crate) groups: GroupSettings,
    pub(crate) transactions: TransactionSettings,

    /// What the user should be told once at start.
    pub warnings: Vec<String>,
    /// The node settings that were given, for DescribeConfigs. No secret is among them.
    pub(crate) given: ConfigMap,
}

impl Settings {
    /// Reads a properties file, if there is one, and lays `KEY=VALUE` pairs over it. With neither,
    /// the result is a single node on 127.0.0.1:9092.
    pub fn load(file: Option<&Path>, pairs: &[impl AsRef<str>]) -> Result<Self, SettingsError> {
        Self::load_in(&Environment::new(), file, pairs)
    }

    /// Like [`load`](Self::load), with the `KAFKA_*` variables above the file and below the pairs.
    pub fn load_in(
        environment: &Environment,
        file: Option<&Path>,
        pairs: &[impl AsRef<str>],
    ) -> Result<Self, SettingsError> {
        let in_file = file.map(properties::read).transpose()?.unwrap_or_default();
        let in_file = in_file.into_iter().map(|entry| (entry.key, entry.value));
        let on_command_line = pairs.iter().map(|pair| {
            let pair = pair.as_ref();
            match pair.split_once('=') {
                Some((name, value)) => Ok((name.trim().to_owned(), value.to_owned())),
                None => Err(SettingsError::NotAPair(given::leading_name(pair))),
            }
        });
        Self::read(ExplicitSettings::sort(Sources {
            file: in_file.collect(),
            environment,
            command_line: on_command_line.collect::<Result<_, _>>()?,
        })?)
    }

    pub fn is_broker(&self) -> bool {
        !self.network.listeners.is_empty()
    }

    pub fn is_controller(&self) -> bool {
        self.network.controller_listener.is_some()
    }

    /// What this broker tells the controller about itself, once its listeners are bound.
    pub fn registration(&self) -> Registration {
        let listeners = self.network.listeners.iter();
        let listeners: BTreeMap<_, _> = listeners
            .map(|listener| (listener.name.clone(), listener.advertised.endpoint()))
            .collect();
        let inter_broker = listeners.get(&self.network.inter_broker_listener);
        let none = ConfigMap::new();
        Registration {
            inter_broker: inter_broker.cloned().unwrap_or_default(),
            listeners,
            rack: self.rack.clone(),
            loops: self.event_loops,
            growing_topics: [&self.groups.topic, &self.transactions.topic]
                .into_iter()
                .filter(|topic| topic.replication_factor.is_none())
                .map(|topic| topic.name.to_owned())
                .collect(),
            defaults: TopicConfig::resolve(&none, &none, &self.topic_defaults).durability,
        }
    }

    /// For a node with the controller role.
    pub fn voter_config(&self) -> VoterConfig {
        let voters = self.network.voters.keys().copied().collect();
        VoterConfig {
            cluster_id: self.cluster_id,
            session_timeout: self.session_timeout,
            rebalance_interval: self.leader_rebalance_interval,
            recovery_timeout: self.recovery_timeout,
            ..VoterConfig::new(VoterId(self.node_id.0), voters)
        }
    }

    pub fn data_dir(&self) -> &Path {
        &self.data_dir
    }

    /// The folder that holds a voter's Raft log.
    pub fn voter_dir(&self) -> PathBuf {
        self.data_dir.join("controller")
    }

    fn read(mut given: ExplicitSettings) -> Result<Self, SettingsError> {
        let node_id = BrokerId(given.get("node.id"));
        let mut network = Network::read(&given, VoterId(node_id.0))?;
        given.warnings.append(&mut network.warnings);
        let warnings = security::secure(&mut network, &given)?;
        given.warnings.extend(warnings);
        let heartbeat_interval = heartbeat_interval(&mut given);
        let max_request_bytes: usize = given.get("socket.request.max.bytes");
        let metrics_listener = given.text("metrics.listener").map(|text| {
            Address::parse(text)
                .ok_or_else(|| network::invalid("metrics.listener", text, "host:port"))
        });
        let controller_listener_name = (given.list("controller.listener.names").next())
            .map_or("CONTROLLER".to_owned(), str::to_ascii_uppercase);
        Ok(Self {
            node_id,
            cluster_id: given.cluster_id,
            data_dir: data_dir(&given)?,
            rack: given.optional("broker.rack"),
            event_loops: given.optional("num.network.threads").unwrap_or_else(cores),
            network,
            metrics_listener: metrics_listener.transpose()?,
            default_partitions: given.get("num.partitions"),
            default_replication_factor: given.get("default.replication.factor"),
            auto_create_topics: given.get("auto.create.topics.enable"),
            delete_topics: given.get("delete.topic.enable"),
            producer_id_expiration: given.millis("producer.id.expiration.ms"),
            cleaner_memory_bytes: given.get("log.cleaner.dedupe.buffer.size"),
            cleaner_bytes_per_second: rate(&given, "log.cleaner.io.max.bytes.per.second")?,
            clamp_min_isr: given.get("min.insync.replicas.clamp"),
            replica_lag_time_max: given.millis("replica.lag.time.max.ms"),
            session_timeout: given.millis("broker.session.timeout.ms"),
            recovery_timeout: given.millis("unclean.recovery.timeout.ms"),
            heartbeat_interval,
            controlled_shutdown: given.get("controlled.shutdown.enable"),
            drain_time: given.millis("controlled.shutdown.drain.ms"),
            leader_rebalance_interval: (given.get::<bool>("auto.leader.rebalance.enable"))
                .then(|| Duration::from_secs(given.get("leader.imbalance.check.interval.seconds"))),
            max_request_bytes,
            max_queued_request_bytes: (given.optional("queued.max.request.bytes"))
                .unwrap_or(usize::MAX)
                .max(max_request_bytes),
            max_buffered_bytes: given.get("connections.max.buffered.bytes"),
            max_connections: given.get("max.connections"),
            address_limits: AddressLimits::read(&given)?,
            authorizer: AuthorizerSettings::read(&given)?,
            max_idle: (given.optional("connections.max.idle.ms"))
                .map(Duration::from_millis)
                .filter(|idle| !idle.is_zero()),
            max_fetch_bytes: given.get("fetch.max.bytes"),
            redirects_readers: given.text("replica.selector.class").is_some(),
            controller_listener_name,
            groups: GroupSettings::read(&given)?,
            transactions: TransactionSettings::read(&given),
            topic_defaults: given.topic_defaults,
            warnings: given.warnings,
            given: given.node,
        })
    }
}

/// Heeds the affinity mask and the cgroup's quota.
fn cores() -> u16 {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    cores.min(table::MAX_LOOPS.into()) as u16
}

fn data_dir(given: &ExplicitSettings) -> Result<PathBuf, SettingsError> {
    let dirs: String = given.get("log.dirs");
    if dirs.contains(',') {
        let expected = "one directory; to use several disks, run a broker on each";
        return Err(network::invalid("log.dirs", &dirs, expected));
    }
    let dir = PathBuf::from(&dirs);
    if (dirs.starts_with(['~', '$']) || dirs.contains("/$")) && !dir.exists() {
        let expected = "a path, which no shell expands; for a variable write ${env:NAME}";
        return Err(network::invalid("log.dirs", &dirs, expected));
    }
    // Starting empty beside the node's own data would look like the loss of its disk.
    let has_data = |dir: &Path| dir.join("identity").exists();
    match given.other_dirs.iter().find(|other| has_data(other)) {
        Some(other) if !has_data(&dir) => Err(SettingsError::Conflict(format!(
            "the data directory is {dirs}, but this node's data is in {}; \
             move it there, or correct log.dirs",
            other.display()
        ))),
        _ => Ok(dir),
    }
}

/// Kafka's files set 2 s, which suits its 9 s session but would get a broker fenced under ours.
fn heartbeat_interval(given: &mut ExplicitSettings) -> Duration {
    const NAME: &str = "broker.heartbeat.interval.ms";
    let asked = given.millis(NAME);
    let longest = given.millis("broker.session.timeout.ms") / 3;
    if asked > longest && given.node.contains_key(NAME) {
        given.warnings.push(format!(
            "lowering {NAME} to {}, a third of broker.session.timeout.ms",
            longest.as_millis()
        ));
    }
    asked.min(longest)
}

/// Kafka takes a floating-point number here, and spells no limit as the greatest one.
fn rate(given: &ExplicitSettings, name: &'static str) -> Result<u64, SettingsError> {
    let value = given.text(name).unwrap_or_default();
    match value.parse::<f64>() {
        Ok(rate @ 1.0..) => Ok(rate as u64),
        _ => Err(SettingsError::Invalid {
            name,
            value: value.to_owned(),
            expected: "a positive number".to_owned(),
        }),
    }
}
