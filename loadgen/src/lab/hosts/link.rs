//! The lab's end of one `ssh` process, and of the agent behind it.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, ChildStderr, ChildStdin, Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam::channel::{self, Receiver, RecvTimeoutError, Sender};
use serde::de::DeserializeOwned;

use super::wire::{self, GREETING_PREFIX, HEARTBEAT_INTERVAL, Reply, Request, SILENCE_TIMEOUT};

/// The only command that a host's shell ever gets. It reads a folder, a program and a size as three
/// lines, so that no word of a plan is parsed by a shell. Without a program, that many bytes of one
/// follow. Any login shell passes it on unchanged, as it has no quote, backslash or `!` inside.
const BOOTSTRAP: &str = concat!(
    r#"exec sh -c 'IFS= read -r dir && IFS= read -r program && read -r size || exit 1; "#,
    r#"if [ -n "$program" ]; then exec "$program" lab --agent; fi; "#,
    r#"mkdir -p "$dir" && copy=$(mktemp "$dir/acklog-agent-XXXXXX") || exit 1; "#,
    r#"tidy() { rm -f "$copy"; }; trap tidy EXIT; trap exit HUP PIPE TERM; "#,
    r#"head -c "$size" >"$copy" && [ $(wc -c <"$copy") -eq "$size" ] && chmod 700 "$copy" "#,
    r#"&& "$copy" lab --agent; exit'"#,
);

/// They make ssh fail where it would ask or hang, and forward nothing. Which keys are trusted is
/// left to the user's configuration.
const SSH_OPTIONS: [&str; 9] = [
    "BatchMode=yes",
    "ConnectTimeout=10",
    "ServerAliveInterval=5",
    "ServerAliveCountMax=4",
    "RequestTTY=no",
    "RemoteCommand=none",
    "ClearAllForwardings=yes",
    "ForwardAgent=no",
    "ForwardX11=no",
];
/// The status with which ssh reports a failure of its own.
const SSH_FAILED: i32 = 255;
/// Of what a login script prints before the agent's greeting.
const BANNER_LINES_MAX: usize = 1000;
const STDERR_BYTES_KEPT: usize = 2048;
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// For an agent to remove gigabytes of logs.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(30);
const STDERR_TIMEOUT: Duration = Duration::from_secs(2);

/// How to get an agent running on a host.
pub(super) struct Route<'a> {
    pub destination: &'a str,
    pub ssh_config: Option<&'a Path>,
    pub dir: &'a str,
    /// The host's own acklog. Without one, `binary` is copied into `dir`.
    pub program: Option<&'a str>,
    pub binary: &'a Path,
}

/// Its text may be published, so it names the host only by its number.
#[derive(Debug, thiserror::Error)]
pub(in crate::lab) enum CallError {
    #[error("the connection to host {0} was lost")]
    Lost(usize),
    #[error("host {0}: {1}")]
    Refused(usize, String),
}

/// Dropping it ends the agent, and waits until the host is clean.
#[derive(Debug)]
pub(super) struct Link {
    number: usize,
    session: Mutex<Session>,
}

#[derive(Debug)]
struct Session {
    ssh: Child,
    /// Closed once the link is lost, which also tells the agent to go.
    requests: Option<Sender<Vec<u8>>>,
    lines: Receiver<io::Result<Vec<u8>>>,
    stderr: Receiver<Vec<u8>>,
    /// Why the link was lost. It may name the host.
    failure: Option<String>,
}

impl Link {
    pub fn open(number: usize, route: &Route, interrupt: &AtomicBool) -> Result<Self, String> {
        let upload = upload(route)?;
        let mut ssh = ssh_command(route).spawn().map_err(|error| {
            format!("cannot run ssh: {error}; a plan with hosts needs OpenSSH's client")
        })?;
        let pipes = (ssh.stdin.take(), ssh.stdout.take(), ssh.stderr.take());
        let (Some(stdin), Some(stdout), Some(stderr)) = pipes else {
            unreachable!("all three are piped")
        };
        let (requests, outbox) = channel::bounded(1);
        let (inbox, lines) = channel::bounded(1);
        let (stderr_tail, kept) = channel::bounded(1);
        let uploaded = Arc::new(AtomicU64::new(0));
        let progress = uploaded.clone();
        thread::spawn(move || write_all(stdin, upload, &progress, &outbox));
        thread::spawn(move || wire::forward_lines(BufReader::new(stdout), &inbox));
        thread::spawn(move || stderr_tail.send(tail(stderr)));
        let mut session = Session {
            ssh,
            requests: Some(requests),
            lines,
            stderr: kept,
            failure: None,
        };
        match session.await_greeting(&uploaded, interrupt) {
            Ok(()) => Ok(Self {
                number,
                session: Mutex::new(session),
            }),
            Err(Some(cause)) => Err(session.give_up(&cause)),
            Err(None) => Err(session.explain_failed_start(route)),
        }
    }

    pub fn call<T: DeserializeOwned>(&self, request: Request) -> Result<T, CallError> {
        self.call_within(SILENCE_TIMEOUT, request)
    }

    pub fn call_within<T: DeserializeOwned>(
        &self,
        timeout: Duration,
        request: Request,
    ) -> Result<T, CallError> {
        let refused = |why: String| CallError::Refused(self.number, why);
        let line = wire::encode(&request).map_err(|error| refused(error.to_string()))?;
        let mut session = self.session();
        let reply = session.exchange(line, timeout).map_err(|cause| {
            session.give_up(&cause);
            CallError::Lost(self.number)
        })?;
        serde_json::from_value(reply.map_err(refused)?)
            .map_err(|error| refused(format!("its agent's reply makes no sense: {error}")))
    }

    /// Why the link was lost, if it was. The text may name the host.
    pub fn failure(&self) -> Option<String> {
        self.session().failure.clone()
    }

    fn session(&self) -> MutexGuard<'_, Session> {
        self.session.lock().unwrap_or_else(|held| held.into_inner())
    }
}

impl Session {
    /// Fails without a cause if ssh has ended.
    fn await_greeting(
        &self,
        uploaded: &AtomicU64,
        interrupt: &AtomicBool,
    ) -> Result<(), Option<String>> {
        let (mut progress, mut banner_lines) = ((0, Instant::now()), 0);
        while banner_lines < BANNER_LINES_MAX && progress.1.elapsed() < SILENCE_TIMEOUT {
            if interrupt.load(Relaxed) {
                return Err(Some("interrupted".into()));
            }
            if uploaded.load(Relaxed) > progress.0 {
                progress = (uploaded.load(Relaxed), Instant::now());
            }
            let line = match self.lines.recv_timeout(POLL_INTERVAL) {
                Ok(line) => line.map_err(|error| Some(error.to_string()))?,
                Err(RecvTimeoutError::Timeout) => continue,
                Err(RecvTimeoutError::Disconnected) => return Err(None),
            };
            let (line, ours) = (String::from_utf8_lossy(&line), wire::greeting());
            match line.find(GREETING_PREFIX).map(|start| &line[start..]) {
                Some(theirs) if theirs == ours => return Ok(()),
                Some(theirs) => {
                    return Err(Some(format!(
                        "it runs {theirs:?}, and the lab needs {ours:?}; install this version \
                         there, or remove the host's `acklog` key to have it copied"
                    )));
                }
                None => banner_lines += 1,
            }
        }
        Err(Some("no agent answered".into()))
    }

    fn explain_failed_start(&mut self, route: &Route) -> String {
        let status = self.hang_up(STDERR_TIMEOUT);
        let said = self.stderr_tail().unwrap_or_else(|| "ssh ended".into());
        let advice = match (status, route.program) {
            (Some(SSH_FAILED), _) => format!(
                "`ssh {} true` must work without a question or a password",
                route.destination
            ),
            (_, Some(_)) => "the host's `acklog` key must name this version of acklog".into(),
            (_, None) => "the lab could not run a copy of itself there; choose another `dir`, or \
                          install acklog and name it with the host's `acklog` key"
                .into(),
        };
        format!("{said}\n{advice}")
    }

    fn exchange(&mut self, line: Vec<u8>, timeout: Duration) -> Result<Reply, String> {
        const CLOSED: &str = "the connection closed";
        let requests = self.requests.as_ref().ok_or(CLOSED)?;
        requests.send_timeout(line, timeout).map_err(|_| CLOSED)?;
        let line = self
            .lines
            .recv_timeout(timeout)
            .map_err(|error| match error {
                RecvTimeoutError::Timeout => format!("its agent was silent for {timeout:?}"),
                RecvTimeoutError::Disconnected => CLOSED.to_owned(),
            })?;
        let reply = line.and_then(|line| Ok(serde_json::from_slice(&line)?));
        reply.map_err(|error| format!("cannot read its agent's reply: {error}"))
    }

    /// Gives the link up, and says why. The first cause stays.
    fn give_up(&mut self, cause: &str) -> String {
        if self.failure.is_none() {
            self.hang_up(STDERR_TIMEOUT);
            self.failure = Some(match self.stderr_tail() {
                Some(said) => format!("{cause}: {said}"),
                None => cause.to_owned(),
            });
        }
        self.failure.clone().unwrap_or_default()
    }

    /// Closes the agent's input and waits for ssh to end. Gives its status if it ended by itself.
    fn hang_up(&mut self, timeout: Duration) -> Option<i32> {
        self.requests = None;
        let deadline = Instant::now() + timeout;
        while matches!(self.ssh.try_wait(), Ok(None)) && Instant::now() < deadline {
            thread::sleep(POLL_INTERVAL);
        }
        // It does nothing to a process that has ended.
        let _ = self.ssh.kill();
        self.ssh.wait().ok()?.code()
    }

    /// The wait is bounded because a shared ssh connection keeps the pipe open.
    fn stderr_tail(&self) -> Option<String> {
        let bytes = self.stderr.recv_timeout(STDERR_TIMEOUT).ok()?;
        let mut text = String::from_utf8_lossy(&bytes).trim().to_owned();
        text.retain(|c| c == '\n' || !c.is_control());
        Some(text).filter(|text| !text.is_empty())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.hang_up(CLEANUP_TIMEOUT);
    }
}

fn ssh_command(route: &Route) -> Command {
    let mut command = Command::new("ssh");
    if let Some(config) = route.ssh_config {
        command.arg("-F").arg(config);
    }
    command.args(SSH_OPTIONS.iter().flat_map(|option| ["-o", option]));
    command.args(["--", route.destination, BOOTSTRAP]);
    // A group of its own keeps Ctrl-C away, so that the lab can still tidy up through it.
    command.process_group(0);
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

/// What [`BOOTSTRAP`] reads.
fn upload(route: &Route) -> Result<Box<dyn Read + Send>, String> {
    let (dir, program) = (route.dir, route.program.unwrap_or_default());
    if dir.contains('\n') || program.contains('\n') {
        return Err("a path on a host cannot hold a line break".into());
    }
    let head = |size: u64| io::Cursor::new(format!("{dir}\n{program}\n{size}\n"));
    if route.program.is_some() {
        return Ok(Box::new(head(0)));
    }
    let opened = File::open(route.binary).and_then(|file| Ok((file.metadata()?.len(), file)));
    let (size, file) =
        opened.map_err(|error| format!("cannot read {}: {error}", route.binary.display()))?;
    Ok(Box::new(head(size).chain(file.take(size))))
}

/// Its end closes the pipe, and the reading side then reports whatever went wrong.
fn write_all(
    mut pipe: ChildStdin,
    mut upload: impl Read,
    uploaded: &AtomicU64,
    outbox: &Receiver<Vec<u8>>,
) -> io::Result<()> {
    const CHUNK_BYTES: u64 = 64 << 10;
    while let copied @ 1.. = io::copy(&mut upload.by_ref().take(CHUNK_BYTES), &mut pipe)? {
        uploaded.fetch_add(copied, Relaxed);
    }
    loop {
        match outbox.recv_timeout(HEARTBEAT_INTERVAL) {
            Ok(line) => pipe.write_all(&line)?,
            Err(RecvTimeoutError::Timeout) => pipe.write_all(b"\n")?,
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        }
    }
}

/// Reads to the end, and keeps only the last bytes.
fn tail(mut pipe: ChildStderr) -> Vec<u8> {
    let (mut kept, mut chunk) = (Vec::new(), [0; STDERR_BYTES_KEPT]);
    while let Ok(length @ 1..) = pipe.read(&mut chunk) {
        kept.extend(&chunk[..length]);
        kept.drain(..kept.len().saturating_sub(STDERR_BYTES_KEPT));
    }
    kept
}
