//! Which brokers the view's own clients can trust. One that is cut off gives stale answers.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use acklog_protocol::client;

use crate::cluster::NodeId;
use crate::live::messages::NodeState;

/// The operator writes it, and the other threads read it.
#[derive(Clone, Default)]
pub(super) struct Brokers(Arc<Mutex<Known>>);

#[derive(Default)]
struct Known {
    /// Running, and in touch with the other nodes.
    reachable: Vec<(NodeId, SocketAddr)>,
    /// With its epoch.
    leader: Option<(NodeId, i32)>,
}

impl Brokers {
    pub fn set_nodes(&self, nodes: &[NodeState]) {
        let well = nodes.iter().filter(|node| node.is_well());
        self.lock().reachable = well
            .filter_map(|node| Some((node.id, node.address?)))
            .collect();
    }

    pub fn set_leader(&self, leader: Option<(NodeId, i32)>) {
        self.lock().leader = leader;
    }

    pub fn reachable(&self) -> Vec<String> {
        let known = self.lock();
        known
            .reachable
            .iter()
            .map(|(_, address)| address.to_string())
            .collect()
    }

    /// The leader's address and epoch, if it is reachable.
    pub fn leader(&self) -> Option<(SocketAddr, i32)> {
        let known = self.lock();
        let (leader, epoch) = known.leader?;
        let (_, address) = known.reachable.iter().find(|(id, _)| *id == leader)?;
        Some((*address, epoch))
    }

    fn lock(&self) -> MutexGuard<'_, Known> {
        self.0.lock().expect("no holder panics")
    }
}

/// A client that fails at once. Its user tries again, with the brokers that are reachable then.
pub(super) fn connect(
    addresses: &str,
    timeout: Duration,
) -> Result<client::Cluster, client::Error> {
    let mut options = client::Options::default();
    (options.connect_timeout, options.request_timeout) = (timeout, timeout);
    options.retry_for = Duration::ZERO;
    client::Cluster::connect_with(addresses, options)
}
