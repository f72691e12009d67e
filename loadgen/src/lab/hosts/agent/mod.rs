//! The process that the lab runs on a host. It owns everything that it starts, and lives as long as its input.

mod generator;

use std::collections::BTreeMap;
use std::io::{self, BufReader, Write};
use std::net::{IpAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use acklog_protocol::client::ConfigFile;
use acklog_protocol::security::Connector;
use crossbeam::channel::{self, RecvTimeoutError};
use serde_json::Value;
use tempfile::TempDir;

use super::wire::{
    self, AgentConfig, DIAL_TIMEOUT, Failure, HostInfo, Reply, Request, RunnerId, RunnerRequest,
    SILENCE_TIMEOUT, reply,
};
use crate::cluster::{self, LocalRunner, Runner};
use crate::lab::storage::{Scratch, Storage};
use crate::results::{self, Floors, Machine};
use generator::Generator;

const INTERRUPT_INTERVAL: Duration = Duration::from_millis(200);

/// Serves a lab on standard input and output, until the lab goes or `interrupt` is set. It then
/// ends every process that it started, and removes its files.
pub fn serve_as_agent(interrupt: &AtomicBool) -> io::Result<()> {
    let (inbox, lines) = channel::bounded(1);
    thread::spawn(move || wire::forward_lines(BufReader::new(io::stdin()), &inbox));
    let mut output = io::stdout().lock();
    writeln!(output, "{}", wire::greeting())?;

    let (mut agent, mut heard) = (None, Instant::now());
    while !interrupt.load(Ordering::Relaxed) {
        let line = match lines.recv_timeout(INTERRUPT_INTERVAL) {
            Ok(line) => line?,
            Err(RecvTimeoutError::Timeout) if heard.elapsed() < SILENCE_TIMEOUT => continue,
            Err(RecvTimeoutError::Timeout) => {
                let silent = format!("the lab was silent for {SILENCE_TIMEOUT:?}");
                return Err(io::Error::other(silent));
            }
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        };
        if !line.is_empty() {
            let reply: Reply = answer(&mut agent, &line).map_err(|why| why.to_string());
            output.write_all(&wire::encode(&reply)?)?;
        }
        heard = Instant::now();
    }
    Err(io::Error::other("the agent was told to end by a signal"))
}

fn answer(agent: &mut Option<Agent>, line: &[u8]) -> Result<Value, Failure> {
    match (serde_json::from_slice(line)?, agent) {
        (request, Some(agent)) => agent.handle(request),
        (Request::Configure(config), agent) => {
            let (configured, info) = Agent::configure(&config)?;
            *agent = Some(configured);
            reply(info)
        }
        _ => Err("the agent is not configured".into()),
    }
}

struct Agent {
    // Fields drop in this order: processes must be gone before their folders are removed.
    runners: BTreeMap<RunnerId, (LocalRunner, TempDir)>,
    scratch: Scratch,
    storage: Storage,
    /// Where nodes listen, if any run here.
    ip: Option<IpAddr>,
    listener: Option<TcpListener>,
    runners_opened: u64,
    generator: Generator,
    security: Connector,
    started: Instant,
}

impl Agent {
    fn configure(config: &AgentConfig) -> Result<(Self, HostInfo), Failure> {
        let has_nodes = config.has_nodes;
        let ip = has_nodes.then(|| own_ip(config)).transpose()?;
        let security = match &config.command_config {
            Some(path) => ConfigFile::read(path)
                .map(|file| file.security)
                .map_err(|why| format!("cannot use its `command_config`: {why}"))?,
            None => Connector::default(),
        };
        let storage = Storage::choose(Some(&config.dir), None)?;
        let scratch = storage.scratch()?;
        let mut acklog = env::current_exe()?;
        if config.is_copy {
            // There the next lab finds it, should this host crash.
            let kept = scratch.path().join("acklog");
            fs::rename(&acklog, &kept)?;
            acklog = kept;
        }
        let info = HostInfo {
            acklog,
            build: (!config.is_copy).then(results::build),
            machine: Machine::read(has_nodes.then(|| storage.dir())),
            boot_id: wire::boot_id(),
            loop_disks: cluster::loop_disks_available(),
        };
        let agent = Self {
            runners: BTreeMap::new(),
            scratch,
            storage,
            ip,
            listener: None,
            runners_opened: 0,
            generator: Generator::default(),
            security,
            started: Instant::now(),
        };
        Ok((agent, info))
    }

    fn handle(&mut self, request: Request) -> Result<Value, Failure> {
        let ip = self.ip.ok_or("no node runs on this host");
        match request {
            Request::Configure(_) => return Err("the agent is configured already".into()),
            Request::Clock => return reply(self.started.elapsed()),
            Request::MeasureFloors => {
                return reply(Floors::measure(self.ip.map(|_| self.storage.dir())));
            }
            Request::Listen => {
                let ip = ip?;
                let listener = TcpListener::bind((ip, 0)).map_err(|error| {
                    format!("cannot listen on {ip}: {error}; `address` must be the host's own")
                })?;
                return reply(self.listener.insert(listener).local_addr()?);
            }
            Request::StopListening => self.listener = None,
            Request::Dial(address) => drop(TcpStream::connect_timeout(&address, DIAL_TIMEOUT)?),
            Request::CheckCpus(cpus) => cluster::check_cpus(&cpus)?,
            Request::CheckTarget(target) => {
                target.program().check()?;
                return reply(target.program().describe());
            }
            Request::CheckDisk { syncs, bytes } => {
                if syncs {
                    self.storage.check_syncs()?;
                }
                self.storage.check_room(bytes)?;
            }
            Request::CheckNotFull => self.storage.check_not_full()?,
            Request::Open(spec) => {
                let dir = tempfile::tempdir_in(self.scratch.path())?;
                let runner = LocalRunner::open(spec, dir.path(), ip?)?;
                self.runners_opened += 1;
                let (id, layout) = (RunnerId(self.runners_opened), runner.layout().clone());
                self.runners.insert(id, (runner, dir));
                return reply((id, layout));
            }
            Request::Close(id) => drop(self.runners.remove(&id)),
            Request::Runner(id, request) => {
                let (runner, _) = self.runners.get_mut(&id).ok_or("there is no such node")?;
                return serve_runner(runner, request);
            }
            Request::Load(request) => {
                return self.generator.handle(request, self.started, &self.security);
            }
        }
        reply(())
    }
}

fn serve_runner(runner: &mut LocalRunner, request: RunnerRequest) -> Result<Value, Failure> {
    match request {
        RunnerRequest::Start(launch) => reply(runner.start(launch)?),
        RunnerRequest::Pid => reply(runner.pid()),
        RunnerRequest::Act(action) => runner.act(action).map(reply)?,
        RunnerRequest::Kill => reply(runner.kill()?.map(ExitStatusExt::into_raw)),
        RunnerRequest::Usage => reply(runner.usage()),
        RunnerRequest::JitCompilerTime => reply(runner.jit_compiler_time()),
        RunnerRequest::LogTail => reply(runner.log_tail()),
        RunnerRequest::List(folder) => reply(runner.list(&folder)),
    }
}

fn own_ip(config: &AgentConfig) -> Result<IpAddr, Failure> {
    let Some(address) = &config.address else {
        // The client's address and port, then the server's.
        let connection = env::var("SSH_CONNECTION").unwrap_or_default();
        let server = connection.split(' ').nth(2).and_then(|ip| ip.parse().ok());
        return Ok(server.ok_or("ssh does not tell its address; give the host an `address`")?);
    };
    let found = (address.as_str(), 0).to_socket_addrs().ok();
    let mut found = found.into_iter().flatten().map(|socket| socket.ip());
    match found
        .next()
        .ok_or("its `address` cannot be resolved there")?
    {
        ip if ip.is_unspecified() => Err("its `address` must be one that others can dial".into()),
        ip => Ok(ip),
    }
}
