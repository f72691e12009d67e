//! Deciding that a cluster is up, by asking it as a client would.

use std::net::SocketAddr;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use acklog_protocol::client::{self, Client};

use super::error::Error;
use super::lifecycle::Cluster;
use super::node::Node;
use super::process::POLL_INTERVAL;
use super::role::NodeId;

/// A starting broker may accept long before it answers. Giving up soon keeps the wait watching
/// for dead nodes and for Ctrl-C.
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);

impl Cluster {
    /// Waits until every broker that is running, and neither frozen nor isolated, lists all such
    /// brokers in its metadata. Fails at once if a node has died by itself.
    pub fn wait_ready(&mut self) -> Result<(), Error> {
        let timeout = self.spec.target.program().timing().start_timeout;
        let deadline = Instant::now() + timeout;
        loop {
            self.check_alive()?;
            let Some((node, reason)) = self.first_unready() else {
                return Ok(());
            };
            if self.spec.interrupt.load(Ordering::Relaxed) {
                return Err(Error::Interrupted);
            }
            if Instant::now() >= deadline {
                let waiting_for = format!("broker {} to be ready ({reason})", node.id());
                return Err(Error::Timeout {
                    waiting_for,
                    timeout,
                    log: node.log_tail(),
                });
            }
            std::thread::sleep(2 * POLL_INTERVAL);
        }
    }

    /// Fails, with its log, if a node has ended without being asked to. Each end is reported once.
    pub fn check_alive(&mut self) -> Result<(), Error> {
        self.nodes.iter_mut().try_for_each(Node::check_alive)
    }

    fn first_unready(&self) -> Option<(&Node, String)> {
        let expected: Vec<_> = self.brokers().filter(|node| node.is_reachable()).collect();
        expected
            .iter()
            .find_map(|&node| match listed_brokers(node.address()) {
                Ok(listed) if expected.iter().all(|peer| listed.contains(&peer.id())) => None,
                Ok(listed) => Some((node, format!("it knows only the brokers {listed:?}"))),
                Err(reason) => Some((node, reason.to_string())),
            })
    }
}

fn listed_brokers(address: SocketAddr) -> Result<Vec<NodeId>, client::Error> {
    let options = client::Options::default().with_timeout(PROBE_TIMEOUT);
    let metadata = Client::connect_with(&address.to_string(), &options)?.metadata(&[])?;
    Ok(metadata.brokers.iter().map(|broker| broker.id).collect())
}
