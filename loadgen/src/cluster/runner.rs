//! What runs a node on some machine, and owns its ports, its folder and its process there.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::disk::FileSystem;
use super::error::Error;
use super::procfs::Usage;
use super::role::{NodeId, Roles};
use super::target::Target;

/// Another machine on which nodes can run.
pub(crate) trait RemoteHost: Debug + Send + Sync {
    /// The host uses its own copy of the target.
    fn runner(&self, spec: NodeSpec) -> Result<Box<dyn Runner>, Error>;
}

/// Dropping it ends the process. If its machine is lost, its process counts as ended, and whatever
/// can fail does.
pub(crate) trait Runner: Send + Sync {
    fn layout(&self) -> &Layout;

    /// The node's `log.dirs`, as other processes of its machine reach it.
    fn data_dir(&self) -> PathBuf;

    /// Gives the id of the process.
    fn start(&mut self, launch: Launch) -> Result<u32, Error>;

    /// Only while the process exists.
    fn pid(&self) -> Option<u32>;

    fn act(&mut self, action: Operation) -> Result<(), Error>;

    /// Ends and reaps the process. Gives its exit status, if there was one.
    fn kill(&mut self) -> Result<Option<ExitStatus>, Error>;

    fn usage(&self) -> Usage;

    /// The processor time of a JVM's compiler threads.
    fn jit_compiler_time(&self) -> Duration;

    fn log_tail(&self) -> String;

    /// The names in a folder below [`Self::data_dir`], if it is there.
    fn list(&self, folder: &str) -> Option<Vec<String>>;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct NodeSpec {
    pub(super) id: NodeId,
    pub target: Target,
    pub(super) roles: Roles,
    pub(super) client_port: Option<u16>,
    pub(super) client_proxy: bool,
    pub(super) peer_proxies: bool,
    pub(super) loop_disk_bytes: Option<u64>,
    pub(super) file_system: FileSystem,
    pub(super) cpus: Vec<usize>,
}

/// What stays the same while the process comes and goes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Layout {
    pub(super) dir: PathBuf,
    /// As the node itself sees it.
    pub log_dirs: PathBuf,
    pub(super) client: Option<Endpoint>,
    pub(super) internal: Option<Endpoint>,
    pub(super) controller: Option<Endpoint>,
    pub(super) metrics: Option<SocketAddr>,
}

impl Layout {
    pub(super) fn config_file(&self) -> PathBuf {
        self.dir.join("server.properties")
    }

    pub(super) fn log_file(&self) -> PathBuf {
        self.dir.join("server.log")
    }
}

/// Where a node listens, and the proxy in front of it if there is one.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Endpoint {
    pub listens: SocketAddr,
    pub proxy: Option<SocketAddr>,
}

impl Endpoint {
    /// What others dial.
    pub fn advertised(&self) -> SocketAddr {
        self.proxy.unwrap_or(self.listens)
    }
}

/// How to start the process.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Launch {
    pub(super) properties: String,
    pub(super) cluster_id: String,
    pub(super) env: BTreeMap<String, String>,
    pub(super) jvm_options: Vec<String>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Operation {
    Terminate,
    Freeze,
    /// Waits until every thread has stopped.
    AwaitFreeze,
    Thaw,
    /// Removes the data of a node that is not running.
    Wipe,
    CutPower,
    RestorePower,
    FailDisk,
}
