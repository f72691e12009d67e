//! One node: its place in the cluster, and the faults that it is under.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::Duration;

use super::error::Error;
use super::local::LocalRunner;
use super::network::{Route, Traffic};
use super::procfs::Usage;
use super::role::{NodeId, Roles, zone_of};
use super::runner::{Endpoint, Launch, Layout, NodeSpec, Operation, Runner};
use super::spec::ClusterSpec;

pub struct Node {
    id: NodeId,
    runner: Box<dyn Runner>,
    settings: BTreeMap<String, String>,
    zone: Option<usize>,
    pub(super) frozen: bool,
    pub(super) isolated: bool,
    pub(super) slow: bool,
    /// Its process is kept frozen, so that its sockets stay open and silent.
    pub(super) powered_off: bool,
    /// It has been sent SIGTERM, so its end is no surprise.
    pub(super) stopping: bool,
}

impl Node {
    pub fn id(&self) -> NodeId {
        self.id
    }

    pub fn is_broker(&self) -> bool {
        self.layout().client.is_some()
    }

    pub fn is_controller(&self) -> bool {
        self.layout().controller.is_some()
    }

    /// Counted from 0, in a cluster that has zones.
    pub fn zone(&self) -> Option<usize> {
        self.zone
    }

    pub fn is_frozen(&self) -> bool {
        self.frozen
    }

    pub fn is_isolated(&self) -> bool {
        self.isolated
    }

    pub fn is_slow(&self) -> bool {
        self.slow
    }

    pub fn is_powered_off(&self) -> bool {
        self.powered_off
    }

    /// A frozen node is running, and one without power is not.
    pub fn is_running(&self) -> bool {
        self.pid().is_some()
    }

    pub fn pid(&self) -> Option<u32> {
        self.runner.pid().filter(|_| !self.powered_off)
    }

    /// Where clients connect.
    ///
    /// # Panics
    /// On a dedicated controller, which takes no clients.
    pub fn address(&self) -> SocketAddr {
        self.layout()
            .client
            .as_ref()
            .expect("a dedicated controller takes no clients")
            .advertised()
    }

    /// Where other nodes reach this one's controller, if it is a voter.
    pub(crate) fn controller_address(&self) -> Option<SocketAddr> {
        self.layout().controller.as_ref().map(Endpoint::advertised)
    }

    /// Where an acklog node serves `GET /metrics`.
    pub fn metrics_address(&self) -> Option<SocketAddr> {
        self.layout().metrics
    }

    /// Its `log.dirs`. On a loop disk this is a path through `/proc` that holds until the next
    /// power cut, and the folder above it is the disk's root.
    pub fn data_dir(&self) -> PathBuf {
        self.runner.data_dir()
    }

    /// Its standard output and error, across restarts.
    pub fn log_file(&self) -> PathBuf {
        self.layout().log_file()
    }

    pub fn log_tail(&self) -> String {
        self.runner.log_tail()
    }

    pub fn usage(&self) -> Usage {
        self.runner.usage()
    }

    /// A line of this node's `server.properties`, from its next start on.
    pub fn set(&mut self, key: impl Into<String>, value: impl ToString) -> &mut Self {
        self.settings.insert(key.into(), value.to_string());
        self
    }

    /// Running, and neither frozen nor isolated.
    pub(crate) fn is_reachable(&self) -> bool {
        !self.frozen && !self.isolated && self.is_running()
    }

    /// The processor time of its JVM's compiler threads.
    pub fn jit_compiler_time(&self) -> Duration {
        self.runner.jit_compiler_time()
    }

    /// The names in a folder of its `log.dirs`, if that folder is there.
    pub(crate) fn list(&self, folder: &str) -> Option<Vec<String>> {
        self.runner.list(folder)
    }

    pub(super) fn new(
        spec: &ClusterSpec,
        cluster_dir: &Path,
        id: NodeId,
        roles: Roles,
    ) -> Result<Self, Error> {
        let first_port = spec.first_port.filter(|_| roles.broker);
        let wanted = NodeSpec {
            id,
            roles,
            target: spec.target.clone(),
            client_port: first_port.map(|first| first + (id - 1) as u16),
            client_proxy: spec.client_proxies,
            peer_proxies: spec.peer_proxies,
            loop_disk_bytes: spec.loop_disk_bytes,
            file_system: spec.file_system,
            cpus: spec.cpus.clone(),
        };
        let loopback = Ipv4Addr::LOCALHOST.into();
        Ok(Self {
            id,
            runner: match spec.hosts.get(&id) {
                Some(host) => host.runner(wanted)?,
                None => Box::new(LocalRunner::open(wanted, cluster_dir, loopback)?),
            },
            settings: BTreeMap::new(),
            zone: (spec.zones > 0).then(|| zone_of(id, spec.zones)),
            frozen: false,
            isolated: false,
            slow: false,
            powered_off: false,
            stopping: false,
        })
    }

    pub(super) fn layout(&self) -> &Layout {
        self.runner.layout()
    }

    pub(super) fn settings(&self) -> &BTreeMap<String, String> {
        &self.settings
    }

    pub(super) fn listeners(&self) -> impl Iterator<Item = (&'static str, Endpoint)> {
        ["PLAINTEXT", "INTERNAL", "CONTROLLER"]
            .into_iter()
            .zip(self.endpoints())
            .filter_map(|(name, endpoint)| Some((name, endpoint?)))
    }

    pub(super) fn routes(&self) -> impl Iterator<Item = Route> {
        [Traffic::Client, Traffic::Replication, Traffic::Controller]
            .into_iter()
            .zip(self.endpoints())
            .filter_map(|(traffic, endpoint)| {
                let Endpoint { listens, proxy } = endpoint?;
                Some(Route {
                    node: self.id,
                    traffic,
                    front: proxy?,
                    back: listens,
                })
            })
    }

    pub(super) fn start(
        &mut self,
        spec: &ClusterSpec,
        properties: String,
        cluster_id: &str,
    ) -> Result<u32, Error> {
        (self.frozen, self.stopping) = (false, false);
        self.runner.start(Launch {
            properties,
            cluster_id: cluster_id.to_owned(),
            env: spec.env.clone(),
            jvm_options: spec.target.program().jvm_options().unwrap_or_default(),
        })
    }

    pub(super) fn act(&mut self, action: Operation) -> Result<(), Error> {
        self.runner.act(action)
    }

    /// The process must be frozen, or gone.
    pub(super) fn cut_power(&mut self) -> Result<(), Error> {
        self.runner.act(Operation::CutPower)?;
        (self.powered_off, self.frozen) = (true, false);
        Ok(())
    }

    /// Ends and reaps the process. Gives its exit status, if there was one.
    pub(super) fn kill(&mut self) -> Result<Option<ExitStatus>, Error> {
        (self.frozen, self.stopping) = (false, false);
        let status = self.runner.kill()?;
        if self.powered_off {
            self.runner.act(Operation::RestorePower)?;
            self.powered_off = false;
        }
        Ok(status)
    }

    /// An error if the process has ended without having been asked to.
    pub(super) fn check_alive(&mut self) -> Result<(), Error> {
        if self.stopping || self.powered_off || self.is_running() {
            return Ok(());
        }
        match self.kill()? {
            Some(status) => Err(Error::Exited {
                id: self.id,
                status,
                log: self.log_tail(),
            }),
            None => Ok(()),
        }
    }

    fn endpoints(&self) -> [Option<Endpoint>; 3] {
        let layout = self.layout();
        [layout.client, layout.internal, layout.controller]
    }
}
