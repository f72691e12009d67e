//! What the lab and an agent say to each other: a line of JSON for each request and each reply.
//!
//! The agent speaks first, with its [`greeting`]. It then answers each request in turn. An empty
//! line from the lab is a heartbeat.

use std::io::{self, BufRead, Read};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use acklog_protocol::security::Connector;
use crossbeam::channel::Sender;
use serde::{Deserialize, Serialize};

use crate::cluster::{Launch, NodeSpec, Operation, Target};
use crate::load::{self, Load, Stage, Workload};
use crate::results::Machine;

const PROTOCOL_VERSION: u32 = 2;
pub(super) const GREETING_PREFIX: &str = "acklog agent ";
/// The largest message is a measurement, with some hundred histograms of a few kilobytes.
const LINE_BYTES_MAX: u64 = 16 << 20;
pub(super) const DIAL_TIMEOUT: Duration = Duration::from_secs(5);
pub(super) const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(2);
/// After this long without a word, each side takes the other for dead.
pub(super) const SILENCE_TIMEOUT: Duration = Duration::from_secs(60);

/// Both sides must have the same.
pub(super) fn greeting() -> String {
    let version = env!("CARGO_PKG_VERSION");
    format!("{GREETING_PREFIX}{version}, protocol {PROTOCOL_VERSION}")
}

pub(super) type Reply = Result<serde_json::Value, String>;

/// Only its text goes to the lab.
pub(super) type Failure = Box<dyn std::error::Error>;

pub(super) fn reply(value: impl Serialize) -> Result<serde_json::Value, Failure> {
    Ok(serde_json::to_value(value)?)
}

/// Each says what its reply holds, if anything.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Request {
    /// Always first. Gives [`HostInfo`].
    Configure(AgentConfig),
    /// Gives the time since the agent started, on its monotonic clock. Other times count from there.
    Clock,
    /// Gives `Floors`.
    MeasureFloors,
    /// Opens a port for others to [`Self::Dial`], and gives its address.
    Listen,
    StopListening,
    Dial(SocketAddr),
    CheckCpus(Vec<usize>),
    /// Gives the target's description.
    CheckTarget(Target),
    CheckDisk {
        syncs: bool,
        bytes: u64,
    },
    CheckNotFull,
    /// Gives a [`RunnerId`] and a `Layout`.
    Open(NodeSpec),
    Close(RunnerId),
    Runner(RunnerId, RunnerRequest),
    Load(LoadRequest),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct RunnerId(pub u64);

/// The methods of a `Runner`, with their results. An exit status travels as its number.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum RunnerRequest {
    Start(Launch),
    Pid,
    Act(Operation),
    Kill,
    Usage,
    JitCompilerTime,
    LogTail,
    List(String),
}

/// None of these waits for the load, so the agent always notices when the lab has gone.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum LoadRequest {
    Connect(Box<LoadSpec>),
    /// Gives whether it can begin.
    IsConnected,
    /// Starts at this time, or else as soon as it can. Gives the time when it does.
    Begin(Duration),
    /// Gives a [`LoadCounts`].
    LoadCounts,
    /// Closes the window this long after the start.
    Stop(Duration),
    Finish {
        after_faults: bool,
    },
    /// Gives the `PartialMeasurement`, once there is one.
    Collect,
    Abandon,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::lab) struct LoadSpec {
    pub bootstrap: Vec<String>,
    pub topics: Vec<String>,
    pub cpus: Vec<usize>,
    pub timeline_step: Option<Duration>,
    pub workload: Workload,
}

impl LoadSpec {
    pub fn options(&self, security: Connector) -> load::Options {
        load::Options {
            bootstrap: self.bootstrap.clone(),
            topics: self.topics.clone(),
            cpus: self.cpus.clone(),
            timeline_step: self.timeline_step,
            security,
            ..load::Options::default()
        }
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(in crate::lab) struct LoadCounts {
    pub sent: u64,
    pub acked: u64,
    /// Whether some record still lacks its outcome.
    pub is_sending: bool,
}

impl LoadCounts {
    pub fn of(load: &Load) -> Self {
        let progress = load.progress();
        Self {
            sent: progress.sent,
            acked: progress.acked,
            is_sending: progress.stage != Stage::Sent,
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct AgentConfig {
    pub dir: PathBuf,
    /// By default, the address at which ssh reached the host.
    pub address: Option<String>,
    /// A client properties file on the host, for its generator.
    pub command_config: Option<PathBuf>,
    pub has_nodes: bool,
    /// Whether the agent runs from a copy, which it must then remove.
    pub is_copy: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct HostInfo {
    pub acklog: PathBuf,
    /// None for a copy, whose new date would pass it off as built from any checkout on the host.
    pub build: Option<String>,
    pub machine: Machine,
    /// Shows which hosts are one machine. It is never published.
    pub boot_id: Option<String>,
    pub loop_disks: Result<(), String>,
}

pub(super) fn boot_id() -> Option<String> {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()
}

pub(super) fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}

/// Goes on until either end closes, or after the first error.
pub(super) fn forward_lines(mut input: impl BufRead, inbox: &Sender<io::Result<Vec<u8>>>) {
    while let Some(line) = read_line(&mut input).transpose() {
        let is_last = line.is_err();
        if inbox.send(line).is_err() || is_last {
            return;
        }
    }
}

/// The next whole line without its end, or none once the other side has closed.
fn read_line(input: &mut impl BufRead) -> io::Result<Option<Vec<u8>>> {
    let mut line = Vec::new();
    let length = input.take(LINE_BYTES_MAX).read_until(b'\n', &mut line)?;
    match line.pop() {
        Some(b'\n') => Ok(Some(line)),
        _ if (length as u64) < LINE_BYTES_MAX => Ok(None),
        _ => Err(io::Error::other(format!(
            "a message is longer than {LINE_BYTES_MAX} bytes"
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_line_is_no_message_and_an_endless_one_is_refused() {
        let mut input = &b"one\n\ncut"[..];
        let lines = [(); 3].map(|()| read_line(&mut input).unwrap());
        assert_eq!(lines, [Some(b"one".to_vec()), Some(Vec::new()), None]);
        let error = read_line(&mut io::BufReader::new(io::repeat(b'x'))).unwrap_err();
        assert!(error.to_string().contains("longer than"), "{error}");
    }
}
