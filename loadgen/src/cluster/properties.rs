//! The KRaft `server.properties` that both targets start from.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use acklog_protocol::properties::format_line;

use super::node::Node;
use super::runner::Endpoint;
use super::spec::ClusterSpec;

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

    let min_isr = if replicas == 3 { "2" } else { "1" };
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
            "transaction.state.log.replication.factor",
            replicas.to_string(),
        ),
        ("transaction.state.log.min.isr", min_isr.to_owned()),
        ("min.insync.replicas", min_isr.to_owned()),
    ]);
    if let Some(address) = node.metrics_address() {
        lines.insert("metrics.listener", address.to_string());
    }
    if node.is_broker() {
        lines.insert("inter.broker.listener.name", "INTERNAL".to_owned());
        lines.extend(
            node.zone()
                .map(|zone| ("broker.rack", super::role::rack_of(zone))),
        );
        // The brokers share this machine's cores.
        let cores = match spec.cpus.len() {
            0 => std::thread::available_parallelism().map_or(1, usize::from),
            pinned => pinned,
        };
        lines.extend(spec.target.program().sized_for(cores / spec.brokers));
    }
    for (key, value) in spec.settings.iter().chain(node.settings()) {
        // An empty value leaves one of the settings above to the broker's own default.
        if lines.remove(key.as_str()).is_none() || !value.is_empty() {
            lines.insert(key, value.clone());
        }
    }
    lines
        .iter()
        .map(|(key, value)| format_line(key, value))
        .collect()
}
