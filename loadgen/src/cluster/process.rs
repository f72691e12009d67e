//! Child processes that cannot outlive this one.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;

use rustix::fs::{CWD, OFlags};
use rustix::io::FdFlags;
use rustix::mount::{self, MountPropagationFlags, MoveMountFlags};
use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions};
use rustix::thread::{self, CpuSet, UnshareFlags};

use super::error::{Context, Error};

/// How often a wait looks at its condition again.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// From `<fcntl.h>`. The libc crate lacks it.
const F_SETSIG: libc::c_int = 10;

/// A detached mount, and where the child alone will see it.
pub(super) struct PrivateMount {
    pub mount: OwnedFd,
    pub at: CString,
}

/// The leader of a process group, which is killed when this is dropped.
///
/// It is reaped only then, so its id cannot pass to another process while we may still signal it.
pub(super) struct Process {
    child: Child,
    reaped: Option<ExitStatus>,
    /// See [`kill_group_when_closed`].
    _lifeline: PipeWriter,
}

impl Process {
    pub fn spawn(
        mut command: Command,
        cpus: Option<CpuSet>,
        private: Option<PrivateMount>,
    ) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        // A group of its own keeps the terminal's Ctrl-C away: the owner decides how nodes end.
        command.process_group(0);
        let prepare = move || {
            kill_group_when_closed(&reader)?;
            if let Some(cpus) = &cpus {
                thread::sched_setaffinity(None, cpus)?;
            }
            private.as_ref().map_or(Ok(()), enter_private_mount)
        };
        // SAFETY: between fork and exec the closure makes only system calls, on values that were
        // built before the fork. It neither allocates nor takes a lock.
        unsafe { command.pre_exec(prepare) };
        Ok(Self {
            child: command.spawn()?,
            reaped: None,
            _lifeline: writer,
        })
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn has_exited(&self) -> bool {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        !matches!(
            process::waitid(WaitId::Pid(Pid::from_child(&self.child)), options),
            Ok(None)
        )
    }

    /// Signals the whole group, since `java` may be a script that starts the node.
    pub fn signal(&self, signal: Signal) -> io::Result<()> {
        Ok(process::kill_process_group(
            Pid::from_child(&self.child),
            signal,
        )?)
    }

    /// Waits until every thread has stopped after SIGSTOP, or the process has ended.
    pub fn wait_stopped(&self) -> io::Result<()> {
        let options = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        let id = Pid::from_child(&self.child);
        rustix::io::retry_on_intr(|| process::waitid(WaitId::Pid(id), options))?;
        Ok(())
    }

    /// Kills whatever is left of the group, and gives the leader's exit status.
    pub fn kill(&mut self) -> Option<ExitStatus> {
        if self.reaped.is_none() {
            // It fails only if the group is already empty.
            let _ = self.signal(Signal::KILL);
            self.reaped = self.child.wait().ok();
        }
        self.reaped
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Says why these CPUs cannot be pinned to.
pub(crate) fn check_cpus(cpus: &[usize]) -> Result<(), Error> {
    cpu_set(cpus).map(drop)
}

/// The set of these CPUs, or none for an empty list.
pub(super) fn cpu_set(cpus: &[usize]) -> Result<Option<CpuSet>, Error> {
    let allowed = thread::sched_getaffinity(None).context("read the CPU affinity")?;
    let mut set = CpuSet::new();
    for &cpu in cpus {
        if cpu >= CpuSet::MAX_CPU || !allowed.is_set(cpu) {
            let usable: Vec<_> = (0..CpuSet::MAX_CPU)
                .filter(|&cpu| allowed.is_set(cpu))
                .collect();
            return Err(Error::Invalid(format!(
                "cannot pin to CPU {cpu}; choose from {usable:?}"
            )));
        }
        set.set(cpu);
    }
    Ok((!cpus.is_empty()).then_some(set))
}

fn enter_private_mount(private: &PrivateMount) -> io::Result<()> {
    // SAFETY: only unsharing the descriptor table is hazardous, and this leaves it alone.
    unsafe { thread::unshare_unsafe(UnshareFlags::NEWNS) }?;
    mount::mount_change(
        c"/",
        MountPropagationFlags::PRIVATE | MountPropagationFlags::REC,
    )?;
    let from_descriptor = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH;
    Ok(mount::move_mount(
        &private.mount,
        c"",
        CWD,
        private.at.as_c_str(),
        from_descriptor,
    )?)
}

/// Has the kernel send SIGKILL to this process group once the pipe's other end closes, which it
/// does however the parent ends. A parent-death signal would miss a JVM that a script started.
fn kill_group_when_closed(pipe: &PipeReader) -> io::Result<()> {
    let group = -process::getpid().as_raw_pid();
    for (request, value) in [(libc::F_SETOWN, group), (F_SETSIG, libc::SIGKILL)] {
        // SAFETY: both requests take an integer, and touch no memory.
        if unsafe { libc::fcntl(pipe.as_raw_fd(), request, value) } < 0 {
            return Err(io::Error::last_os_error());
        }
    }
    rustix::fs::fcntl_setfl(pipe, OFlags::ASYNC)?;
    // The group must keep its end open across exec.
    Ok(rustix::io::fcntl_setfd(pipe, FdFlags::empty())?)
}
