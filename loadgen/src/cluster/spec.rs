//! What to start.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::disk::FileSystem;
use super::error::Error;
use super::process::check_cpus;
use super::role::{FIRST_CONTROLLER_ID, NodeId, Roles};
use super::runner::RemoteHost;
use super::target::Target;

/// The settings that the cluster writes for each node.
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
const BROKERS_MAX: usize = FIRST_CONTROLLER_ID as usize - 1;

/// Where the controller quorum runs, and with how many voters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Controllers {
    /// Processes of their own, so that stopping brokers does not stop them.
    Dedicated(usize),
    /// Inside the first brokers.
    Combined(usize),
}

/// The description of a cluster. By default: three brokers and one dedicated controller, on free
/// ports, in a temporary folder, with no proxy and no loop disk.
#[derive(Clone, Debug)]
#[must_use]
pub struct ClusterSpec {
    pub(super) target: Target,
    pub(super) brokers: usize,
    pub(super) controllers: Controllers,
    pub(super) zones: usize,
    pub(super) first_port: Option<u16>,
    pub(super) dir: Option<PathBuf>,
    pub(super) temporary_parent: PathBuf,
    pub(super) settings: BTreeMap<String, String>,
    pub(super) env: BTreeMap<String, String>,
    pub(super) cpus: Vec<usize>,
    pub(super) peer_proxies: bool,
    pub(super) client_proxies: bool,
    pub(super) loop_disk_bytes: Option<u64>,
    pub(super) file_system: FileSystem,
    pub(super) interrupt: Arc<AtomicBool>,
    /// Empty if the nodes run on this machine.
    pub(super) hosts: BTreeMap<NodeId, Arc<dyn RemoteHost>>,
}

impl ClusterSpec {
    pub fn new(target: Target) -> Self {
        Self {
            target,
            brokers: 3,
            controllers: Controllers::Dedicated(1),
            zones: 0,
            first_port: None,
            dir: None,
            temporary_parent: std::env::temp_dir(),
            settings: BTreeMap::new(),
            env: BTreeMap::new(),
            cpus: Vec::new(),
            peer_proxies: false,
            client_proxies: false,
            loop_disk_bytes: None,
            file_system: FileSystem::default(),
            interrupt: Arc::default(),
            hosts: BTreeMap::new(),
        }
    }

    pub fn brokers(mut self, count: usize) -> Self {
        self.brokers = count;
        self
    }

    pub fn controllers(mut self, controllers: Controllers) -> Self {
        self.controllers = controllers;
        self
    }

    /// Deals the brokers, and the dedicated controllers, to this many zones. Each is a rack.
    pub fn zones(mut self, count: usize) -> Self {
        self.zones = count;
        self
    }

    /// Broker 1 takes clients on this port, broker 2 on the next, and so on.
    pub fn first_port(mut self, port: u16) -> Self {
        self.first_port = Some(port);
        self
    }

    /// Keeps the cluster in this folder, which outlives it and can be used again.
    pub fn dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.dir = Some(dir.into());
        self
    }

    /// Chooses the disk of the temporary folder, which is removed with the cluster.
    pub fn temporary_in(mut self, parent: impl Into<PathBuf>) -> Self {
        self.temporary_parent = parent.into();
        self
    }

    /// A line of every node's `server.properties`.
    pub fn set(mut self, key: impl Into<String>, value: impl ToString) -> Self {
        self.settings.insert(key.into(), value.to_string());
        self
    }

    /// An environment variable of every node.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env.insert(name.into(), value.into());
        self
    }

    /// Confines every node to these CPUs.
    pub(crate) fn pin(mut self, cpus: &[usize]) -> Self {
        self.cpus = cpus.to_vec();
        self
    }

    /// Passes all traffic between nodes through proxies that can delay and cut it.
    pub fn fault_network(mut self) -> Self {
        self.peer_proxies = true;
        self
    }

    /// Passes client traffic through proxies that can drop acknowledgements.
    pub fn client_proxies(mut self) -> Self {
        self.client_proxies = true;
        self
    }

    /// Gives each node a disk of this size, whose power can be cut. Needs root.
    pub fn loop_disks(mut self, bytes: u64) -> Self {
        self.loop_disk_bytes = Some(bytes);
        self
    }

    /// Of the loop disks. By default ext4.
    pub fn file_system(mut self, file_system: FileSystem) -> Self {
        self.file_system = file_system;
        self
    }

    /// Waits end with [`Error::Interrupted`] once this flag is set.
    pub fn interrupt(mut self, flag: Arc<AtomicBool>) -> Self {
        self.interrupt = flag;
        self
    }

    /// Runs the nodes on other machines, whose traffic passes no proxy. Every node needs one.
    pub(crate) fn hosts(mut self, hosts: BTreeMap<NodeId, Arc<dyn RemoteHost>>) -> Self {
        self.hosts = hosts;
        self
    }

    /// Says why this cluster cannot be built, without starting anything.
    pub(crate) fn check(&self) -> Result<(), Error> {
        self.check_shape()?;
        if !self.hosts.is_empty() {
            // Each host checks what it is asked to run.
            return Ok(());
        }
        check_cpus(&self.cpus)?;
        self.target.program().check()
    }

    /// Says why this cluster cannot be built on any machine.
    pub(crate) fn check_shape(&self) -> Result<(), Error> {
        let invalid = |message: String| Err(Error::Invalid(message));
        let brokers = self.brokers;
        if !(1..=BROKERS_MAX).contains(&brokers) {
            return invalid(format!(
                "a cluster has 1 to {BROKERS_MAX} brokers, not {brokers}"
            ));
        }
        let (Controllers::Dedicated(voters) | Controllers::Combined(voters)) = self.controllers;
        if ![1, 3, 5].contains(&voters) {
            return invalid(format!(
                "a controller quorum has 1, 3 or 5 voters, not {voters}"
            ));
        }
        if matches!(self.controllers, Controllers::Combined(_)) && voters > brokers {
            return invalid(format!(
                "{voters} combined voters need {voters} brokers, not {brokers}"
            ));
        }
        if let Some(port) = self.first_port
            && (port == 0 || usize::from(port) + brokers - 1 > usize::from(u16::MAX))
        {
            return invalid(format!(
                "{brokers} brokers do not fit on the ports from {port}; ports run from 1 to 65535"
            ));
        }
        if let Some(key) = self.settings.keys().find(|key| {
            GENERATED.contains(&key.as_str()) || (self.zones > 0 && *key == "broker.rack")
        }) {
            return invalid(format!(
                "`{key}` differs from node to node and is set by the cluster itself; remove it"
            ));
        }
        Ok(())
    }

    pub(super) fn roles(&self) -> impl Iterator<Item = (NodeId, Roles)> {
        let (dedicated, combined) = match self.controllers {
            Controllers::Dedicated(voters) => (voters, 0),
            Controllers::Combined(voters) => (0, voters),
        };
        let brokers = (0..self.brokers).map(move |index| Roles {
            broker: true,
            controller: index < combined,
        });
        let controllers = (0..dedicated).map(|_| Roles {
            broker: false,
            controller: true,
        });
        (1..)
            .zip(brokers)
            .chain((FIRST_CONTROLLER_ID..).zip(controllers))
    }
}
