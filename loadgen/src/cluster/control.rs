//! Lets another process of the same user kill and start the nodes of a running cluster.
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
use super::{Cluster, NodeId};

/// Holds the port, and is locked for as long as the cluster runs.
const PORT_FILE: &str = "cluster.port";
/// Enough for a reply that quotes a log.
const LINE_BYTES_MAX: u64 = 64 << 10;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Request {
    Kill(NodeId),
    Stop(NodeId),
    Start(NodeId),
    Status,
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
    pub fn poll(&self, cluster: &mut Cluster) -> Option<String> {
        let (mut stream, _) = self
            .listener
            .accept()
            .ok()
            .filter(|(stream, _)| is_ours(stream))?;
        stream.set_read_timeout(Some(REQUEST_TIMEOUT)).ok()?;
        let request = read_line(&stream).ok()?;
        let reply: Reply = carry_out(request, cluster).map_err(|error| error.to_string());
        // The change stands whether or not the asker waited for the answer.
        let _ = write_line(&mut stream, &reply);
        reply.ok().filter(|_| !matches!(request, Request::Status))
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
        let state = node
            .pid()
            .map_or("down".to_owned(), |pid| format!("pid {pid}"));
        let (id, address, log) = (node.id(), address.to_string(), node.log_file());
        format!(
            "{role:<10} {id:<3} {address:<16} {state:<12} {}",
            log.display()
        )
    });
    lines.collect::<Vec<_>>().join("\n")
}

fn carry_out(request: Request, cluster: &mut Cluster) -> Result<String, Error> {
    match request {
        Request::Kill(id) => {
            if !cluster.find(id)?.is_running() {
                return Err(Error::NotRunning(id));
            }
            cluster.kill(id).map(|()| format!("killed node {id}"))
        }
        Request::Stop(id) => cluster.stop(id).map(|_| format!("stopped node {id}")),
        Request::Start(id) => {
            cluster.start(id)?;
            let up = cluster
                .controllers()
                .filter(|node| node.is_running())
                .count();
            if 2 * up <= cluster.controllers().count() {
                return Ok(format!(
                    "started node {id}; it waits for a majority of the controllers"
                ));
            }
            cluster.wait_ready().map(|()| format!("started node {id}"))
        }
        Request::Status => Ok(status(cluster)),
    }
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
