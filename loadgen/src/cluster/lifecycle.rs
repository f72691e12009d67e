//! A cluster's nodes, and starting and stopping them.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use base64::Engine;
use tempfile::TempDir;

use super::error::{Context, Error};
use super::network::{Change, Network};
use super::node::Node;
use super::process::POLL_INTERVAL;
use super::properties;
use super::role::NodeId;
use super::runner::Operation;
use super::spec::ClusterSpec;

/// How long a node may take to leave after SIGTERM: it hands over leadership and flushes its logs.
const STOP_TIMEOUT: Duration = Duration::from_secs(60);

/// Running nodes. Brokers are numbered from 1, dedicated controllers from 101.
pub struct Cluster {
    // Fields drop in this order: processes must be gone before their folder is removed.
    pub(super) nodes: Vec<Node>,
    pub(super) network: Option<Network>,
    pub(super) spec: ClusterSpec,
    id: String,
    dir: PathBuf,
    _temporary: Option<TempDir>,
}

impl Cluster {
    /// Starts every node and waits until the cluster is ready.
    pub fn launch(spec: ClusterSpec) -> Result<Self, Error> {
        let mut cluster = Self::prepare(spec)?;
        cluster.start_stopped()?;
        cluster.wait_ready()?;
        Ok(cluster)
    }

    /// Takes ports, folders and disks, but starts no node.
    pub fn prepare(spec: ClusterSpec) -> Result<Self, Error> {
        spec.check()?;
        let (dir, temporary) = make_folder(&spec)?;
        let nodes = spec
            .roles()
            .map(|(id, roles)| Node::new(&spec, &dir, id, roles))
            .collect::<Result<Vec<_>, _>>()?;
        let zones = nodes.iter().filter_map(|n| Some((n.id(), n.zone()?)));
        let routes = Vec::from_iter(nodes.iter().flat_map(Node::routes));
        let network = (!routes.is_empty()).then(|| Network::start(routes, zones.collect()));
        let network = network.transpose().context("start the fault network")?;
        let id = cluster_id(&dir)?;
        Ok(Self {
            nodes,
            network,
            spec,
            id,
            dir,
            _temporary: temporary,
        })
    }

    /// Every broker's client address, as `host:port,host:port`.
    pub fn bootstrap(&self) -> String {
        let addresses: Vec<_> = self.addresses().iter().map(ToString::to_string).collect();
        addresses.join(",")
    }

    /// Every broker's client address, in the order of their ids.
    pub fn addresses(&self) -> Vec<SocketAddr> {
        self.brokers().map(Node::address).collect()
    }

    /// The folder that holds a folder for each node.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter()
    }

    pub fn brokers(&self) -> impl Iterator<Item = &Node> {
        self.nodes().filter(|node| node.is_broker())
    }

    /// The voters of the controller quorum, dedicated or combined.
    pub fn controllers(&self) -> impl Iterator<Item = &Node> {
        self.nodes().filter(|node| node.is_controller())
    }

    /// # Panics
    /// If the cluster has no such node.
    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[self.position(id).unwrap_or_else(|error| panic!("{error}"))]
    }

    /// For changing a node's settings before its next start.
    ///
    /// # Panics
    /// If the cluster has no such node.
    pub fn node_mut(&mut self, id: NodeId) -> &mut Node {
        self.find(id).unwrap_or_else(|error| panic!("{error}"))
    }

    /// Starts a stopped node on its old ports and data. It does not wait: see [`Self::wait_ready`].
    pub fn start(&mut self, id: NodeId) -> Result<(), Error> {
        let index = self.position(id)?;
        if self.nodes[index].is_running() {
            return Err(Error::AlreadyRunning(id));
        }
        if self.nodes[index].powered_off {
            self.kill(id)?;
        }
        let properties = properties::render(&self.spec, &self.nodes, &self.nodes[index]);
        let pid = self.nodes[index].start(&self.spec, properties, &self.id)?;
        self.change_network(Change::Started(id, pid))
    }

    /// Starts every node that is not running, controllers first.
    pub fn start_stopped(&mut self) -> Result<(), Error> {
        let mut stopped: Vec<_> = self.nodes().filter(|node| !node.is_running()).collect();
        stopped.sort_by_key(|node| !node.is_controller());
        let ids: Vec<_> = stopped.into_iter().map(Node::id).collect();
        ids.into_iter().try_for_each(|id| self.start(id))
    }

    /// Sends SIGKILL and waits until the process is gone. The page cache survives this.
    /// Killing a stopped node does nothing. A node without power gets its disk back.
    pub fn kill(&mut self, id: NodeId) -> Result<(), Error> {
        self.position(id)?;
        self.change_network(Change::Dying(id))?;
        self.find(id)?.kill().map(drop)
    }

    /// Sends SIGTERM and waits for the node's controlled shutdown.
    pub fn stop(&mut self, id: NodeId) -> Result<ExitStatus, Error> {
        self.terminate(id)?;
        self.wait_exit(id, STOP_TIMEOUT)
    }

    /// Sends SIGTERM without waiting.
    pub fn terminate(&mut self, id: NodeId) -> Result<(), Error> {
        self.thaw(id)?;
        let node = self.find(id)?;
        node.stopping = true;
        node.act(Operation::Terminate)
    }

    /// Waits for a node to end by itself, or after [`Self::terminate`].
    pub fn wait_exit(&mut self, id: NodeId, timeout: Duration) -> Result<ExitStatus, Error> {
        let node = self.find(id)?;
        let deadline = Instant::now() + timeout;
        while node.is_running() {
            if Instant::now() >= deadline {
                let waiting_for = format!("node {id} to exit");
                return Err(Error::Timeout {
                    waiting_for,
                    timeout,
                    log: node.log_tail(),
                });
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        node.kill()?.ok_or(Error::NotRunning(id))
    }

    /// A controlled shutdown, a start, and a wait until the cluster is ready.
    pub fn restart(&mut self, id: NodeId) -> Result<(), Error> {
        self.stop(id)?;
        self.start(id)?;
        self.wait_ready()
    }

    /// Does nothing in a cluster without proxies.
    pub(super) fn change_network(&self, change: Change) -> Result<(), Error> {
        let applied = self.network.as_ref().map(|network| network.apply(change));
        applied
            .unwrap_or(Ok(()))
            .context("change the fault network")
    }

    pub(super) fn find(&mut self, id: NodeId) -> Result<&mut Node, Error> {
        let index = self.position(id)?;
        Ok(&mut self.nodes[index])
    }

    pub(super) fn position(&self, id: NodeId) -> Result<usize, Error> {
        self.nodes()
            .position(|node| node.id() == id)
            .ok_or_else(|| Error::NoSuchNode {
                id,
                known: self.nodes().map(Node::id).collect(),
            })
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // A failed test is about to lose the only evidence of why it failed.
        if std::thread::panicking() {
            for node in &self.nodes {
                eprintln!(
                    "--- the end of node {}'s log\n{}",
                    node.id(),
                    node.log_tail()
                );
            }
        }
    }
}

fn make_folder(spec: &ClusterSpec) -> Result<(PathBuf, Option<TempDir>), Error> {
    let make = |dir: &Path| {
        fs::create_dir_all(dir)
            .and_then(|()| dir.canonicalize())
            .context(format!("create {}", dir.display()))
    };
    if let Some(dir) = &spec.dir {
        return Ok((make(dir)?, None));
    }
    let parent = make(&spec.temporary_parent)?;
    let temporary = tempfile::Builder::new()
        .prefix("acklog-cluster-")
        .tempdir_in(&parent)
        .context(format!("create a folder in {}", parent.display()))?;
    Ok((temporary.path().to_owned(), Some(temporary)))
}

/// The id that Kafka's storage is formatted with, kept so that a folder can be used again.
fn cluster_id(dir: &Path) -> Result<String, Error> {
    let path = dir.join("cluster.id");
    if let Ok(id) = fs::read_to_string(&path) {
        return Ok(id.trim().to_owned());
    }
    let mut bytes = *uuid::Uuid::new_v4().as_bytes();
    // Keeps the first character a letter: a leading dash would read as a flag.
    bytes[0] &= 0x3f;
    let id = base64::engine::general_purpose::URL_SAFE_NO_PAD.encode(bytes);
    fs::write(&path, &id).context(format!("write {}", path.display()))?;
    Ok(id)
}
