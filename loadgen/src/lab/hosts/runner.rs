//! Runs a node on a host. Each method is a request to that host's agent.

use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;

use super::link::{CallError, Link};
use super::wire::{Request, RunnerId, RunnerRequest};
use crate::cluster::{
    Error, Launch, Layout, NodeSpec, Operation, RemoteHost, Runner, Target, Usage,
};

/// A fault asks far more often whether a node runs than a host should be bothered.
const PID_LIFETIME: Duration = Duration::from_millis(100);
/// Formatting Kafka's storage starts a JVM.
const START_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Debug)]
pub(super) struct SshHost {
    pub link: Arc<Link>,
    pub acklog: PathBuf,
    pub kafka_home: Option<PathBuf>,
}

impl SshHost {
    /// The host's own copy of `target`.
    pub fn own(&self, target: &Target) -> Target {
        target.relocated(&self.acklog, self.kafka_home.as_deref())
    }
}

impl RemoteHost for SshHost {
    fn runner(&self, mut spec: NodeSpec) -> Result<Box<dyn Runner>, Error> {
        spec.target = self.own(&spec.target);
        let (id, layout) = self.link.call(Request::Open(spec)).map_err(remote)?;
        Ok(Box::new(RemoteRunner {
            link: self.link.clone(),
            id,
            layout,
            seen: Mutex::new(None),
        }))
    }
}

struct RemoteRunner {
    link: Arc<Link>,
    id: RunnerId,
    layout: Layout,
    /// The process, and when it was last known to exist.
    seen: Mutex<Option<(u32, Instant)>>,
}

impl RemoteRunner {
    fn ask<T: DeserializeOwned>(&self, request: RunnerRequest) -> Result<T, Error> {
        let request = Request::Runner(self.id, request);
        self.link.call(request).map_err(remote)
    }
}

impl Runner for RemoteRunner {
    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn data_dir(&self) -> PathBuf {
        self.layout.log_dirs.clone()
    }

    fn start(&mut self, launch: Launch) -> Result<u32, Error> {
        let request = Request::Runner(self.id, RunnerRequest::Start(launch));
        let started = self.link.call_within(START_TIMEOUT, request);
        let pid = started.map_err(remote)?;
        self.seen = Mutex::new(Some((pid, Instant::now())));
        Ok(pid)
    }

    fn pid(&self) -> Option<u32> {
        let mut seen = self.seen.lock().ok()?;
        if seen.is_some_and(|(_, when)| when.elapsed() >= PID_LIFETIME) {
            let pid: Option<u32> = self.ask(RunnerRequest::Pid).unwrap_or_default();
            *seen = pid.map(|pid| (pid, Instant::now()));
        }
        seen.map(|(pid, _)| pid)
    }

    fn act(&mut self, action: Operation) -> Result<(), Error> {
        self.ask(RunnerRequest::Act(action))
    }

    fn kill(&mut self) -> Result<Option<ExitStatus>, Error> {
        self.seen = Mutex::new(None);
        let status: Option<i32> = self.ask(RunnerRequest::Kill)?;
        Ok(status.map(ExitStatus::from_raw))
    }

    fn usage(&self) -> Usage {
        self.ask(RunnerRequest::Usage).unwrap_or_default()
    }

    fn jit_compiler_time(&self) -> Duration {
        self.ask(RunnerRequest::JitCompilerTime).unwrap_or_default()
    }

    fn log_tail(&self) -> String {
        self.ask(RunnerRequest::LogTail)
            .unwrap_or_else(|error| format!("(cannot read it: {error})"))
    }

    fn list(&self, folder: &str) -> Option<Vec<String>> {
        self.ask(RunnerRequest::List(folder.to_owned())).ok()?
    }
}

impl Drop for RemoteRunner {
    fn drop(&mut self) {
        // An agent that cannot be reached closes its runners by itself.
        let _ = self.link.call::<()>(Request::Close(self.id));
    }
}

fn remote(error: CallError) -> Error {
    Error::Remote(error.to_string())
}
