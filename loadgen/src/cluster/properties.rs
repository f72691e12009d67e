//! The KRaft `server.properties` that both targets start from.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use acklog_protocol::properties::format_line;

use super::seat::Endpoint;
use super::{ClusterSpec, Node, Target};

/// The most that acklog takes for `num.network.threads`.
const MAX_LOOPS: usize = 256;

const GENERATED: [&str; 12] = [
    "advertised.listeners",
    "broker.id",
    "controller.listener.names",
    "controller.quorum.voters",
    "inter.broker.listener.name",
    "listener.security.protocol.map",
    "listeners",
    "log.dir",
    "log.dirs",
    "metrics.listener",
    "node.id",
    "process.roles",
];

pub(super) fn is_generated(key: &str) -> bool {
    GENERATED.contains(&key)
}

pub(super) fn render(spec: &ClusterSpec, nodes: &[Node], node: &Node) -> String {
    let listeners = |address: fn(&Endpoint) -> SocketAddr| {
        let each = node
            .listeners()
            .map(|(name, end)| format!("{name}://{}", address(&end)));
        each.collect::<Vec<_>>().join(",")
    };
    let voters: Vec<_> = nodes
        .iter()
        .filter_map(|voter| Some(format!("{}@{}", voter.id(), voter.controller_address()?)))
        .collect();
    let roles = match (node.is_broker(), node.is_controller()) {
        (true, true) => "broker,controller",
        (true, false) => "broker",
        (false, _) => "controller",
    };
    let replicas = spec.brokers.min(3);
    let protocols = "PLAINTEXT:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT";

    let mut lines = BTreeMap::from([
        ("node.id", node.id().to_string()),
        ("process.roles", roles.to_owned()),
        ("listeners", listeners(|end| end.listens)),
        ("advertised.listeners", listeners(Endpoint::advertised)),
        ("listener.security.protocol.map", protocols.to_owned()),
        ("controller.listener.names", "CONTROLLER".to_owned()),
        ("controller.quorum.voters", voters.join(",")),
        ("log.dirs", node.layout().log_dirs.display().to_string()),
        ("default.replication.factor", replicas.to_string()),
        ("offsets.topic.replication.factor", replicas.to_string()),
        (
            "min.insync.replicas",
            if replicas == 3 { "2" } else { "1" }.to_owned(),
        ),
    ]);
    if node.is_broker() {
        lines.insert("inter.broker.listener.name", "INTERNAL".to_owned());
    }
    if let (Target::Acklog { .. }, Some(address)) = (&spec.target, node.metrics_address()) {
        lines.insert("metrics.listener", address.to_string());
    }
    if matches!(spec.target, Target::Acklog { .. }) && node.is_broker() {
        // The brokers share this machine's cores.
        let cores = match spec.cpus.len() {
            0 => std::thread::available_parallelism().map_or(1, usize::from),
            pinned => pinned,
        };
        let loops = (cores / spec.brokers).clamp(1, MAX_LOOPS);
        lines.insert("num.network.threads", loops.to_string());
    }
    for (key, value) in spec.settings.iter().chain(node.settings()) {
        lines.insert(key, value.clone());
    }
    lines
        .iter()
        .map(|(key, value)| format_line(key, value))
        .collect()
}
