//! Runs a node on this machine.

use std::ffi::{CString, OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::net::IpAddr;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::disk::LoopDisk;
use super::error::{Context, Error};
use super::port::Port;
use super::process::{self, POLL_INTERVAL, PrivateMount, Process};
use super::procfs::{self, Usage};
use super::runner::{Endpoint, Launch, Layout, NodeSpec, Operation, Runner};
use super::target::NodeFiles;

/// As much of a log as an error message can carry.
const LOG_TAIL_BYTES: u64 = 4096;
const DATA_FOLDER: &str = "data";
const MOUNT_POINT: &str = "disk";

pub(crate) struct LocalRunner {
    // Dropped first, so that the process is gone before its disk and ports.
    process: Option<Process>,
    disk: Option<LoopDisk>,
    _ports: Vec<Port>,
    spec: NodeSpec,
    layout: Layout,
    cpu_of_earlier_runs: Duration,
}

impl LocalRunner {
    /// Takes a folder in `parent`, and ports at `ip`.
    pub fn open(spec: NodeSpec, parent: &Path, ip: IpAddr) -> Result<Self, Error> {
        let roles = spec.roles;
        let kind = if roles.broker { "broker" } else { "controller" };
        let dir = parent.join(format!("{kind}-{}", spec.id));
        fs::create_dir_all(&dir).context(format!("create {}", dir.display()))?;
        let disk = spec
            .loop_disk_bytes
            .map(|bytes| LoopDisk::create(&dir, bytes, spec.file_system))
            .transpose()?;
        let mut ports = Vec::new();
        let mut take = |number| {
            ports.push(Port::reserve(ip, number)?);
            Ok::<_, Error>(ports[ports.len() - 1].address())
        };
        // `number` is that of the port which others dial, if it must be a certain one.
        let mut endpoint = |is_wanted: bool, number, is_proxied: bool| {
            let Some(front) = is_wanted.then(|| take(number)).transpose()? else {
                return Ok::<_, Error>(None);
            };
            let listens = if is_proxied { take(None)? } else { front };
            let proxy = is_proxied.then_some(front);
            Ok(Some(Endpoint { listens, proxy }))
        };
        let has_metrics = spec.target.program().serves_metrics();
        let layout = Layout {
            client: endpoint(roles.broker, spec.client_port, spec.client_proxy)?,
            internal: endpoint(roles.broker, None, spec.peer_proxies)?,
            controller: endpoint(roles.controller, None, spec.peer_proxies)?,
            metrics: endpoint(has_metrics, None, false)?.map(|endpoint| endpoint.listens),
            log_dirs: match disk {
                Some(_) => dir.join(MOUNT_POINT).join(DATA_FOLDER),
                None => dir.join(DATA_FOLDER),
            },
            dir,
        };
        Ok(Self {
            process: None,
            disk,
            _ports: ports,
            spec,
            layout,
            cpu_of_earlier_runs: Duration::ZERO,
        })
    }

    fn running(&self) -> Result<&Process, Error> {
        self.process
            .as_ref()
            .filter(|process| !process.has_exited())
            .ok_or(Error::NotRunning(self.spec.id))
    }

    fn signal(&self, signal: Signal) -> Result<(), Error> {
        self.running()?
            .signal(signal)
            .context(format!("signal node {}", self.spec.id))
    }

    fn loop_disk(&mut self) -> Result<&mut LoopDisk, Error> {
        self.disk
            .as_mut()
            .ok_or(Error::started_without("loop disks"))
    }

    fn wipe(&self) -> Result<(), Error> {
        let data = self.data_dir();
        match fs::remove_dir_all(&data) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            outcome => outcome.context(format!("remove {}", data.display()))?,
        }
        self.disk.as_ref().map_or(Ok(()), LoopDisk::sync)
    }

    fn spawn(&self, words: Vec<OsString>, launch: &Launch) -> Result<Process, Error> {
        let log = || {
            let path = self.layout.log_file();
            let file = File::options().create(true).append(true).open(&path);
            file.context(format!("open {}", path.display()))
        };
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]);
        for (name, _) in std::env::vars_os().filter(|(name, _)| is_broker_setting(name)) {
            command.env_remove(name);
        }
        command.envs(&launch.env);
        command.stdin(Stdio::null()).stdout(log()?).stderr(log()?);
        let private = self.disk.as_ref().map(|disk| {
            let mount_point = self.layout.dir.join(MOUNT_POINT);
            fs::create_dir_all(&mount_point).context("create a mount point")?;
            let at = CString::new(mount_point.into_os_string().into_vec());
            Ok(PrivateMount {
                mount: disk.mount()?,
                at: at.context("name a mount point")?,
            })
        });
        let cpus = process::cpu_set(&self.spec.cpus)?;
        Process::spawn(command, cpus, private.transpose()?)
            .context(format!("run {}", words[0].display()))
    }

    fn run_to_end(&self, words: Vec<OsString>, launch: &Launch) -> Result<(), Error> {
        let mut tool = self.spawn(words, launch)?;
        let deadline = Instant::now() + self.spec.target.program().timing().start_timeout;
        while !tool.has_exited() && Instant::now() < deadline {
            std::thread::sleep(POLL_INTERVAL);
        }
        if let Some(status) = tool.kill().filter(|status| !status.success()) {
            let (id, log) = (self.spec.id, self.log_tail());
            return Err(Error::Exited { id, status, log });
        }
        self.disk.as_ref().map_or(Ok(()), LoopDisk::sync)
    }
}

/// A broker reads settings from these variables, and they would change what is measured unseen.
fn is_broker_setting(variable: &OsStr) -> bool {
    variable == "CLUSTER_ID" || variable.as_encoded_bytes().starts_with(b"KAFKA_")
}

impl Runner for LocalRunner {
    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn data_dir(&self) -> PathBuf {
        self.disk
            .as_ref()
            .map_or_else(|| self.layout.dir.clone(), LoopDisk::path)
            .join(DATA_FOLDER)
    }

    fn start(&mut self, launch: Launch) -> Result<u32, Error> {
        self.kill()?;
        let config = self.layout.config_file();
        fs::write(&config, &launch.properties).context(format!("write {}", config.display()))?;
        let program = self.spec.target.program();
        let files = NodeFiles {
            id: self.spec.id,
            is_controller: self.spec.roles.controller,
            cluster_id: &launch.cluster_id,
            config: &config,
            data_dir: &self.data_dir(),
            jvm_options: &launch.jvm_options,
        };
        if let Some(tool) = program.format(&files)? {
            self.run_to_end(tool, &launch)?;
        }
        let process = self.spawn(program.server_command(&files)?, &launch)?;
        Ok(self.process.insert(process).pid())
    }

    fn pid(&self) -> Option<u32> {
        self.running().ok().map(Process::pid)
    }

    fn act(&mut self, action: Operation) -> Result<(), Error> {
        match action {
            Operation::Terminate => self.signal(Signal::TERM),
            Operation::Freeze => self.signal(Signal::STOP),
            Operation::AwaitFreeze => self
                .running()?
                .wait_stopped()
                .context(format!("wait for node {} to freeze", self.spec.id)),
            Operation::Thaw => self.signal(Signal::CONT),
            Operation::Wipe => self.wipe(),
            Operation::CutPower => self.loop_disk()?.cut_power(),
            Operation::RestorePower => self.loop_disk()?.restore_power(),
            Operation::FailDisk => self.loop_disk()?.fail(),
        }
    }

    fn kill(&mut self) -> Result<Option<ExitStatus>, Error> {
        self.cpu_of_earlier_runs = self.usage().cpu;
        Ok(self.process.take().and_then(|mut process| process.kill()))
    }

    fn usage(&self) -> Usage {
        let mut usage = self
            .process
            .as_ref()
            .map(|process| procfs::usage(process.pid()))
            .unwrap_or_default();
        usage.cpu += self.cpu_of_earlier_runs;
        usage
    }

    fn jit_compiler_time(&self) -> Duration {
        self.pid()
            .map(|pid| procfs::thread_cpu(pid, "CompilerThre"))
            .unwrap_or_default()
    }

    fn log_tail(&self) -> String {
        let mut tail = Vec::new();
        let read = File::open(self.layout.log_file()).and_then(|mut file| {
            let start = file.metadata()?.len().saturating_sub(LOG_TAIL_BYTES);
            file.seek(SeekFrom::Start(start))?;
            file.take(LOG_TAIL_BYTES).read_to_end(&mut tail)
        });
        match read {
            Ok(_) => String::from_utf8_lossy(&tail).trim_end().to_owned(),
            Err(error) => format!("(cannot read it: {error})"),
        }
    }

    fn list(&self, folder: &str) -> Option<Vec<String>> {
        let entries = fs::read_dir(self.data_dir().join(folder)).ok()?.flatten();
        let names = entries.flat_map(|entry| entry.file_name().into_string());
        Some(names.collect())
    }
}
