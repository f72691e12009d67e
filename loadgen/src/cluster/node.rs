//! One node: its ports, its folder, and the process that currently runs it.

use std::collections::BTreeMap;
use std::ffi::{CString, OsString};
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::net::SocketAddr;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::disk::LoopDisk;
use super::error::{Context, Error};
use super::network::{Route, Traffic};
use super::port::{Endpoint, Port};
use super::process::{self, PrivateMount, Process};
use super::spec::Roles;
use super::{ClusterSpec, NodeId, POLL_INTERVAL, Target, Usage, procfs, target};

/// As much of a log as an error message can carry.
const LOG_TAIL_BYTES: u64 = 4096;

pub struct Node {
    // Dropped first, so that the process is gone before its disk and ports.
    process: Option<Process>,
    id: NodeId,
    dir: PathBuf,
    client: Option<Endpoint>,
    internal: Option<Endpoint>,
    controller: Option<Endpoint>,
    metrics: Option<Port>,
    pub(super) disk: Option<LoopDisk>,
    settings: BTreeMap<String, String>,
    env: BTreeMap<String, String>,
    wrapper: Vec<OsString>,
    cpus: Vec<usize>,
    cpu_of_earlier_runs: Duration,
    pub(super) frozen: bool,
    pub(super) isolated: bool,
    /// It has been sent SIGTERM, so its end is no surprise.
    pub(super) stopping: bool,
}

impl Node {
    pub fn id(&self) -> NodeId {
        self.id
    }

    pub fn is_broker(&self) -> bool {
        self.client.is_some()
    }

    pub fn is_controller(&self) -> bool {
        self.controller.is_some()
    }

    /// Whether its process exists. A frozen node is running.
    pub fn is_running(&self) -> bool {
        self.process
            .as_ref()
            .is_some_and(|process| !process.has_exited())
    }

    /// The id of its process, or of the wrapper around it.
    pub fn pid(&self) -> Option<u32> {
        self.process
            .as_ref()
            .filter(|_| self.is_running())
            .map(Process::pid)
    }

    /// Where clients connect.
    ///
    /// # Panics
    /// On a dedicated controller, which takes no clients.
    pub fn address(&self) -> SocketAddr {
        self.client
            .as_ref()
            .expect("a dedicated controller takes no clients")
            .advertised()
    }

    /// Where other nodes reach this one's controller, if it is a voter.
    pub fn controller_address(&self) -> Option<SocketAddr> {
        self.controller.as_ref().map(Endpoint::advertised)
    }

    /// Where an acklog node serves `GET /metrics`.
    pub fn metrics_address(&self) -> Option<SocketAddr> {
        self.metrics.as_ref().map(Port::address)
    }

    /// Its `log.dirs`. On a loop disk this is a path through `/proc` that holds until the next
    /// power cut, and the folder above it is the disk's root.
    pub fn data_dir(&self) -> PathBuf {
        self.disk
            .as_ref()
            .map_or_else(|| self.dir.clone(), LoopDisk::path)
            .join("data")
    }

    /// Its generated `server.properties`, written at each start.
    pub fn config_file(&self) -> PathBuf {
        self.dir.join("server.properties")
    }

    /// Its standard output and error, across restarts.
    pub fn log_file(&self) -> PathBuf {
        self.dir.join("server.log")
    }

    pub fn log_tail(&self) -> String {
        let mut tail = Vec::new();
        let read = File::open(self.log_file()).and_then(|mut file| {
            let start = file.metadata()?.len().saturating_sub(LOG_TAIL_BYTES);
            file.seek(SeekFrom::Start(start))?;
            file.take(LOG_TAIL_BYTES).read_to_end(&mut tail)
        });
        match read {
            Ok(_) => String::from_utf8_lossy(&tail).trim_end().to_owned(),
            Err(error) => format!("(cannot read it: {error})"),
        }
    }

    pub fn usage(&self) -> Usage {
        let mut usage = self
            .process
            .as_ref()
            .map(|process| procfs::usage(process.pid()))
            .unwrap_or_default();
        usage.cpu += self.cpu_of_earlier_runs;
        usage
    }

    /// A line of this node's `server.properties`, from its next start on.
    pub fn set(&mut self, key: impl Into<String>, value: impl ToString) -> &mut Self {
        self.settings.insert(key.into(), value.to_string());
        self
    }

    /// An environment variable, from its next start on.
    pub fn env(&mut self, name: impl Into<String>, value: impl Into<String>) -> &mut Self {
        self.env.insert(name.into(), value.into());
        self
    }

    /// A command to run the node under, such as `strace -f`, from its next start on; empty for none.
    /// Only the wrapper itself is sure to die if this process is killed, so prefer one that execs.
    pub fn wrap<S: Into<OsString>>(&mut self, command: impl IntoIterator<Item = S>) -> &mut Self {
        self.wrapper = command.into_iter().map(Into::into).collect();
        self
    }

    /// Running, and neither frozen nor isolated.
    pub(crate) fn is_reachable(&self) -> bool {
        self.is_running() && !self.frozen && !self.isolated
    }

    /// The processor time of its JVM's compiler threads.
    pub(crate) fn jit_compiler_time(&self) -> Duration {
        self.pid()
            .map(|pid| procfs::thread_cpu(pid, "CompilerThre"))
            .unwrap_or_default()
    }

    pub(super) fn new(
        spec: &ClusterSpec,
        cluster_dir: &Path,
        id: NodeId,
        roles: Roles,
    ) -> Result<Self, Error> {
        let kind = if roles.broker { "broker" } else { "controller" };
        let dir = cluster_dir.join(format!("{kind}-{id}"));
        fs::create_dir_all(&dir).context(format!("create {}", dir.display()))?;
        let peer = || Endpoint::new(Port::free()?, spec.peer_proxies);
        let client = || {
            let given = spec.first_port.map(|first| first + (id - 1) as u16);
            Endpoint::new(
                given.map_or_else(Port::free, Port::exactly)?,
                spec.client_proxies,
            )
        };
        let has_metrics = matches!(spec.target, Target::Acklog { .. });
        Ok(Self {
            process: None,
            id,
            client: roles.broker.then(client).transpose()?,
            internal: roles.broker.then(peer).transpose()?,
            controller: roles.controller.then(peer).transpose()?,
            metrics: has_metrics.then(Port::free).transpose()?,
            disk: spec
                .loop_disk_bytes
                .map(|bytes| LoopDisk::create(&dir, bytes))
                .transpose()?,
            dir,
            settings: BTreeMap::new(),
            env: spec.env.clone(),
            wrapper: Vec::new(),
            cpus: spec.cpus.clone(),
            cpu_of_earlier_runs: Duration::ZERO,
            frozen: false,
            isolated: false,
            stopping: false,
        })
    }

    pub(super) fn settings(&self) -> &BTreeMap<String, String> {
        &self.settings
    }

    pub(super) fn listeners(&self) -> impl Iterator<Item = (&'static str, &Endpoint)> {
        ["PLAINTEXT", "INTERNAL", "CONTROLLER"]
            .into_iter()
            .zip([&self.client, &self.internal, &self.controller])
            .filter_map(|(name, endpoint)| Some((name, endpoint.as_ref()?)))
    }

    pub(super) fn routes(&self) -> impl Iterator<Item = Route> {
        [Traffic::Client, Traffic::Replication, Traffic::Controller]
            .into_iter()
            .zip([&self.client, &self.internal, &self.controller])
            .filter_map(|(traffic, endpoint)| {
                let Endpoint { listens, proxy } = endpoint.as_ref()?;
                let (front, back) = (proxy.as_ref()?.address(), listens.address());
                Some(Route {
                    node: self.id,
                    traffic,
                    front,
                    back,
                })
            })
    }

    pub(super) fn data_dir_as_the_node_sees_it(&self) -> PathBuf {
        if self.disk.is_some() {
            self.mount_point()
        } else {
            self.dir.clone()
        }
        .join("data")
    }

    pub(super) fn start(
        &mut self,
        target: &Target,
        properties: &str,
        cluster_id: &str,
    ) -> Result<u32, Error> {
        self.kill();
        let config = self.config_file();
        fs::write(&config, properties).context(format!("write {}", config.display()))?;
        if let Target::Kafka { home } = target {
            self.format_for_kafka(home, cluster_id, target.start_timeout())?;
        }
        let process =
            self.spawn([self.wrapper.clone(), target.server_command(&config)?].concat())?;
        Ok(self.process.insert(process).pid())
    }

    pub(super) fn signal(&self, signal: Signal) -> Result<(), Error> {
        self.running()?
            .signal(signal)
            .context(format!("signal node {}", self.id))
    }

    pub(super) fn wait_stopped(&self) -> Result<(), Error> {
        self.running()?
            .wait_stopped()
            .context(format!("wait for node {} to freeze", self.id))
    }

    /// Ends and reaps the process. Gives its exit status, if there was one.
    pub(super) fn kill(&mut self) -> Option<ExitStatus> {
        self.cpu_of_earlier_runs = self.usage().cpu;
        (self.frozen, self.stopping) = (false, false);
        self.process.take()?.kill()
    }

    /// An error if the process has ended without having been asked to.
    pub(super) fn check_alive(&mut self) -> Result<(), Error> {
        if self.is_running() || self.stopping {
            return Ok(());
        }
        match self.kill() {
            Some(status) => Err(Error::Exited {
                id: self.id,
                status,
                log: self.log_tail(),
            }),
            None => Ok(()),
        }
    }

    fn running(&self) -> Result<&Process, Error> {
        self.process
            .as_ref()
            .filter(|_| self.is_running())
            .ok_or(Error::NotRunning(self.id))
    }

    fn mount_point(&self) -> PathBuf {
        self.dir.join("disk")
    }

    fn spawn(&self, words: Vec<OsString>) -> Result<Process, Error> {
        let log = || {
            let file = File::options()
                .create(true)
                .append(true)
                .open(self.log_file());
            file.context(format!("open {}", self.log_file().display()))
        };
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).envs(&self.env);
        command.stdin(Stdio::null()).stdout(log()?).stderr(log()?);
        let private = self.disk.as_ref().map(|disk| {
            fs::create_dir_all(self.mount_point()).context("create a mount point")?;
            let at = CString::new(self.mount_point().into_os_string().into_vec());
            Ok(PrivateMount {
                mount: disk.mount()?,
                at: at.context("name a mount point")?,
            })
        });
        Process::spawn(command, process::cpu_set(&self.cpus)?, private.transpose()?)
            .context(format!("run {}", words[0].display()))
    }

    fn format_for_kafka(
        &self,
        home: &Path,
        cluster_id: &str,
        timeout: Duration,
    ) -> Result<(), Error> {
        let identity = self.data_dir().join("meta.properties");
        if identity.exists() {
            return Ok(());
        }
        if self.is_controller() {
            let words = target::kafka_format_command(home, &self.config_file(), cluster_id);
            let mut tool = self.spawn(words)?;
            let deadline = Instant::now() + timeout;
            while !tool.has_exited() && Instant::now() < deadline {
                std::thread::sleep(POLL_INTERVAL);
            }
            if let Some(status) = tool.kill().filter(|status| !status.success()) {
                return Err(Error::Exited {
                    id: self.id,
                    status,
                    log: self.log_tail(),
                });
            }
        } else {
            // This is all that a broker reads of the format step's output, and it spares a JVM.
            let text = format!("version=1\ncluster.id={cluster_id}\nnode.id={}\n", self.id);
            fs::create_dir_all(self.data_dir())
                .and_then(|()| fs::write(&identity, text))
                .context(format!("write {}", identity.display()))?;
        }
        self.disk.as_ref().map_or(Ok(()), LoopDisk::sync)
    }
}
