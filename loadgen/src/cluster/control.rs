//! Lets another process of the same user break and heal the nodes of a running cluster.
//!
//! The cluster listens on an abstract Unix socket named after its first client port. Such a socket
//! vanishes with its process, so a cluster that was killed leaves nothing stale to find.

use std::fs::{self, File, TryLockError};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::error::{Context, Error};
use super::faults::NodeFault;
use super::lifecycle::Cluster;
use super::node::Node;
use super::role::NodeId;

/// Holds the port, and is locked for as long as the cluster runs.
const PORT_FILE: &str = "cluster.port";
/// Enough for a reply that quotes a log.
const LINE_BYTES_MAX: u64 = 64 << 10;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Request {
    Kill(NodeId),
    Stop(NodeId),
    Start(NodeId),
    Status,
    Freeze(NodeId),
    Thaw(NodeId),
    Isolate(NodeId),
    Reconnect(NodeId),
    /// By this much each way. Zero ends it.
    Slow(NodeId, Duration),
    Wipe(NodeId),
    /// Of one node, or of every broker.
    PowerCut(Option<NodeId>),
    DropAcks,
    /// One node, or all.
    Heal(Option<NodeId>),
}

type Reply = Result<String, String>;

/// The cluster's side.
pub struct Server {
    listener: UnixListener,
    _lock: File,
}

impl Server {
    /// Claims the cluster's folder and port. Call it before starting nodes.
    pub fn bind(cluster: &Cluster) -> Result<Self, Error> {
        let port = cluster.addresses()[0].port();
        let path = cluster.dir().join(PORT_FILE);
        let writing = || format!("write {}", path.display());
        let mut lock = File::options()
            .create(true)
            .append(true)
            .open(&path)
            .context(writing())?;
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            return Err(Error::Invalid(format!(
                "a cluster is already running in {}; stop it, or choose another folder",
                cluster.dir().display()
            )));
        }
        let listener = match address(port).and_then(|name| UnixListener::bind_addr(&name)) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => Err(Error::PortInUse(port)),
            outcome => outcome.context("open the control socket"),
        }?;
        listener
            .set_nonblocking(true)
            .context("open the control socket")?;
        lock.set_len(0)
            .and_then(|()| writeln!(lock, "{port}"))
            .context(writing())?;
        Ok(Self {
            listener,
            _lock: lock,
        })
    }

    /// Carries out one waiting request, if there is one, and says what it changed.
    pub fn poll(&self, cluster: &mut Cluster) -> Option<(Request, String)> {
        let (mut stream, _) = self
            .listener
            .accept()
            .ok()
            .filter(|(stream, _)| is_ours(stream))?;
        stream.set_read_timeout(Some(REQUEST_TIMEOUT)).ok()?;
        let request = read_line(&stream).ok()?;
        let reply: Reply = carry_out_and_wait(request, cluster).map_err(|error| error.to_string());
        // The change stands whether or not the asker waited for the answer.
        let _ = write_line(&mut stream, &reply);
        Some((request, reply.ok()?)).filter(|_| request != Request::Status)
    }
}

/// Asks the cluster whose first broker is on `port`, and gives its answer.
pub fn send(port: u16, request: Request) -> Result<String, Error> {
    let stream = address(port).and_then(|name| UnixStream::connect_addr(&name));
    let mut stream = stream.ok().filter(is_ours).ok_or_else(|| {
        Error::Invalid(format!(
            "no cluster of yours is running on port {port}; start one with `acklog cluster`, \
             or name another with --port or --dir"
        ))
    })?;
    let reply: Reply = write_line(&mut stream, &request)
        .and_then(|()| read_line(&stream))
        .context("talk to the cluster")?;
    reply.map_err(Error::Invalid)
}

/// The first client port of the cluster that is running in `dir`.
pub fn port_of(dir: &Path) -> Result<u16, Error> {
    let held = |file: &File| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
    File::open(dir.join(PORT_FILE))
        .ok()
        .filter(held)
        .and_then(|file| io::read_to_string(file).ok()?.trim().parse().ok())
        .ok_or_else(|| Error::Invalid(format!("no cluster is running in {}", dir.display())))
}

/// The first client ports of this user's running clusters.
pub fn running_ports() -> Vec<u16> {
    let sockets = fs::read_to_string("/proc/net/unix").unwrap_or_default();
    let prefix = format!("@{}", name_prefix());
    let mut ports: Vec<u16> = sockets
        .lines()
        .filter_map(|line| line.split_once(&prefix)?.1.parse().ok())
        .collect();
    ports.sort_unstable();
    ports.dedup();
    ports
}

/// A line for each node.
pub fn status(cluster: &Cluster) -> String {
    let lines = cluster.nodes().map(|node| {
        let (role, address) = match node.controller_address() {
            Some(address) if !node.is_broker() => ("controller", address),
            _ => ("broker", node.address()),
        };
        let state = match node.pid() {
            _ if node.is_powered_off() => "no power".to_owned(),
            None => "down".to_owned(),
            Some(pid) => format!("pid {pid}"),
        };
        let faults = [
            (node.is_frozen(), "  (frozen)"),
            (node.is_isolated(), "  (isolated)"),
            (node.is_slow(), "  (slow)"),
        ];
        let faults: String = faults.iter().filter(|f| f.0).map(|f| f.1).collect();
        let (id, address, log) = (node.id(), address.to_string(), node.log_file());
        format!(
            "{role:<10} {id:<3} {address:<16} {state:<12} {}{faults}",
            log.display()
        )
    });
    lines.collect::<Vec<_>>().join("\n")
}

/// Does what was asked, and says what that was. It does not wait for the cluster to notice.
pub(crate) fn carry_out(request: Request, cluster: &mut Cluster) -> Result<String, Error> {
    check_equipment(request, cluster)?;
    let mut inject = |fault, id, done: &str| {
        let node = cluster.find(id)?;
        if fault == NodeFault::Kill && !node.is_running() {
            return Err(Error::NotRunning(id));
        }
        cluster
            .inject(fault, &[id])
            .map(|()| format!("{done} node {id}"))
    };
    match request {
        Request::Kill(id) => inject(NodeFault::Kill, id, "killed"),
        Request::Stop(id) => inject(NodeFault::Stop, id, "sent SIGTERM to"),
        Request::Freeze(id) => inject(NodeFault::Freeze, id, "froze"),
        Request::Isolate(id) => inject(NodeFault::Isolate, id, "isolated"),
        Request::Wipe(id) => inject(NodeFault::Wipe, id, "killed and wiped"),
        Request::PowerCut(Some(id)) => inject(NodeFault::PowerCut, id, "cut the power of"),
        Request::Slow(id, Duration::ZERO) => inject(NodeFault::Slow(Duration::ZERO), id, "sped up"),
        Request::Slow(id, one_way) => inject(NodeFault::Slow(one_way), id, "slowed")
            .map(|done| format!("{done} by {one_way:?} each way")),
        Request::PowerCut(None) => {
            let brokers = Vec::from_iter(cluster.brokers().map(Node::id));
            cluster.inject(NodeFault::PowerCut, &brokers)?;
            Ok("cut the power of every broker".into())
        }
        Request::Start(id) => cluster.start(id).map(|()| format!("started node {id}")),
        Request::Thaw(id) => cluster.thaw(id).map(|()| format!("thawed node {id}")),
        Request::Reconnect(id) => cluster
            .reconnect(id)
            .map(|()| format!("reconnected node {id}")),
        Request::DropAcks => cluster
            .drop_acks()
            .map(|()| "dropped each producer's next ack".into()),
        Request::Heal(Some(id)) => cluster.heal_node(id).map(|()| format!("healed node {id}")),
        Request::Heal(None) => {
            let ids = Vec::from_iter(cluster.nodes().map(Node::id));
            // Dedicated controllers are the last nodes, and start first.
            ids.iter().rev().try_for_each(|&id| cluster.heal_node(id))?;
            Ok("healed every node".into())
        }
        Request::Status => Ok(status(cluster)),
    }
}

/// A script's next command must find the node stopped, or ready.
fn carry_out_and_wait(request: Request, cluster: &mut Cluster) -> Result<String, Error> {
    if let Request::Stop(id) = request {
        return cluster.stop(id).map(|_| format!("stopped node {id}"));
    }
    let done = carry_out(request, cluster)?;
    if let Request::Start(_) | Request::Heal(_) = request {
        let reachable = cluster.controllers().filter(|node| node.is_reachable());
        if 2 * reachable.count() <= cluster.controllers().count() {
            return Ok(format!(
                "{done}; it waits for a majority of the controllers"
            ));
        }
        cluster.wait_ready()?;
    }
    Ok(done)
}

/// Says how to start a cluster that can have this fault, if this one cannot.
fn check_equipment(request: Request, cluster: &Cluster) -> Result<(), Error> {
    let spec = &cluster.spec;
    Err(Error::Invalid(
        match request {
            Request::Isolate(_) | Request::Slow(..) if !spec.peer_proxies => {
                "network faults need proxies: start the cluster with --no-view in place of --plain"
            }
            Request::DropAcks if !spec.client_proxies => {
                "dropping acks needs the live view, or a cluster started with --no-view"
            }
            Request::PowerCut(_) if spec.loop_disk_bytes.is_none() => {
                "power cuts need a cluster started as root, without --dir or --plain"
            }
            _ => return Ok(()),
        }
        .into(),
    ))
}

fn name_prefix() -> String {
    format!("acklog-cluster-v1/{}/", rustix::process::geteuid().as_raw())
}

fn address(port: u16) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("{}{port}", name_prefix()))
}

/// Abstract sockets have no permissions, so both ends check who is at the other.
fn is_ours(stream: &UnixStream) -> bool {
    rustix::net::sockopt::socket_peercred(stream)
        .is_ok_and(|peer| peer.uid == rustix::process::geteuid())
}

fn read_line<T: serde::de::DeserializeOwned>(stream: &UnixStream) -> io::Result<T> {
    let mut line = String::new();
    BufReader::new(stream.take(LINE_BYTES_MAX)).read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}

fn write_line(stream: &mut UnixStream, message: &impl Serialize) -> io::Result<()> {
    writeln!(stream, "{}", serde_json::to_string(message)?)
}
