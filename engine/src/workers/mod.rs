//! The shell that runs jobs off an event loop, and reports them through one descriptor.

mod pool;
mod priority;
#[cfg_attr(not(feature = "io-uring"), path = "no_ring.rs")]
mod ring;

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use crossbeam::channel::{Receiver, Sender, unbounded};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec};

use crate::log::Urgency;
use crate::{Job, JobDone};
use pool::Pool;
use priority::Priority::{Background, Prompt};
use ring::Ring;

/// Set this to `0` to keep io_uring unused.
const IO_URING_SWITCH: &str = "ACKLOG_IO_URING";

/// How the syncs that acknowledgements wait for are run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SyncBackend {
    IoUring,
    /// `fdatasync` on helper threads.
    Threads,
}

impl std::fmt::Display for SyncBackend {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::IoUring => "io_uring",
            Self::Threads => "threads",
        })
    }
}

/// Something that [`Workers`] have finished.
#[derive(Debug)]
pub enum Finished<Tag> {
    /// Give the result to [`Log::complete`](crate::Log::complete).
    Job(Tag, JobDone),
    /// What a task returned.
    Task(Tag),
}

/// Runs [`Job`]s and other blocking tasks. Threads start as they are needed.
///
/// Each kind of work has threads of its own, so that a sync never queues behind housekeeping. The
/// queues are bounded by their users: a log has at most seven jobs out.
///
/// Dropping it waits for nothing; work that was submitted still runs. With io_uring, the submitting
/// thread's `epoll_wait` may return `EINTR`.
#[derive(Debug)]
pub struct Workers<Tag> {
    outbox: Outbox<Tag>,
    finished: Receiver<Finished<Tag>>,
    ring: Option<Arc<Ring<Tag>>>,
    syncs: Pool,
    space: Pool,
    reads: Pool,
    free: Pool,
    upkeep: Pool,
    bulk: Pool,
    tasks: Pool,
}

impl<Tag: Send + 'static> Workers<Tag> {
    /// Uses io_uring unless the kernel refuses it or `ACKLOG_IO_URING=0` is set.
    pub fn new() -> io::Result<Self> {
        Self::with_backend(match std::env::var_os(IO_URING_SWITCH) {
            Some(value) if value == "0" => SyncBackend::Threads,
            _ => SyncBackend::IoUring,
        })
    }

    /// Falls back to threads if the kernel refuses io_uring, as it does under Docker's defaults.
    pub fn with_backend(preferred: SyncBackend) -> io::Result<Self> {
        let (sender, finished) = unbounded();
        let signal = rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let outbox = Outbox {
            sender,
            signal: Arc::new(signal),
        };
        let ring = (preferred == SyncBackend::IoUring).then(|| Ring::new(outbox.clone()));
        let explain = |error: &io::Error| tracing::info!("io_uring is not available: {error}");
        Ok(Self {
            ring: ring.and_then(|ring| ring.inspect_err(explain).ok()),
            outbox,
            finished,
            // Disks reward many syncs at once, and one that hangs must not hold up the others.
            syncs: Pool::new("log-sync", 32, Prompt)?,
            space: Pool::new("log-space", 4, Background)?,
            reads: Pool::new("log-read", 4, Background)?,
            free: Pool::new("log-free", 4, Background)?,
            upkeep: Pool::new("log-upkeep", 4, Background)?,
            bulk: Pool::new("log-bulk", 2, Background)?,
            tasks: Pool::new("log-task", 8, Prompt)?,
        })
    }

    /// Which way syncs are in fact run.
    pub fn backend(&self) -> SyncBackend {
        match &self.ring {
            Some(ring) if ring.is_working() => SyncBackend::IoUring,
            _ => SyncBackend::Threads,
        }
    }

    /// Starts a job. It comes back as [`Finished::Job`] with `tag`.
    pub fn submit(&mut self, tag: Tag, job: Job) {
        let (tag, job) = match &self.ring {
            Some(ring) => match ring.submit(tag, job, &mut self.syncs) {
                Some(declined) => declined,
                None => return,
            },
            None => (tag, job),
        };
        let pool = match job.urgency() {
            Urgency::Ack => &mut self.syncs,
            Urgency::Append => &mut self.space,
            Urgency::Read => &mut self.reads,
            Urgency::Free => &mut self.free,
            Urgency::Upkeep => &mut self.upkeep,
            Urgency::Bulk => &mut self.bulk,
        };
        let outbox = self.outbox.clone();
        pool.run(move || outbox.send(Finished::Job(tag, job.run())));
    }

    /// Starts a task, such as a log's blocking method. Its value comes back as [`Finished::Task`].
    /// Tasks may run at the same time and finish in any order.
    pub fn spawn(&mut self, task: impl FnOnce() -> Tag + Send + 'static) {
        let outbox = self.outbox.clone();
        self.tasks.run(move || outbox.send(Finished::Task(task())));
    }

    /// Adds all that has finished to `into`. Call it when the descriptor is readable.
    pub fn drain(&mut self, into: &mut Vec<Finished<Tag>>) {
        // First, so that whatever finishes from here on signals anew.
        let _ = rustix::io::read(&*self.outbox.signal, &mut [0; 8]);
        if let Some(ring) = &self.ring {
            ring.collect(|finished| into.push(finished));
        }
        into.extend(self.finished.try_iter());
    }

    /// **Blocks** until the descriptor is readable or the time is up, for callers without a poller.
    pub fn wait(&self, timeout: Option<Duration>) {
        self.signal().wait(timeout);
    }

    pub(crate) fn signal(&self) -> Signal {
        Signal(self.outbox.signal.clone())
    }
}

/// Readable when something may have finished.
impl<Tag> AsFd for Workers<Tag> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.outbox.signal.as_fd()
    }
}

impl<Tag> AsRawFd for Workers<Tag> {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

/// The workers' descriptor, for a thread that does not hold them.
#[derive(Debug)]
pub(crate) struct Signal(Arc<OwnedFd>);

impl Signal {
    pub(crate) fn raise(&self) {
        raise(&self.0);
    }

    pub(crate) fn wait(&self, timeout: Option<Duration>) {
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        // An interruption is an early return, which callers allow for.
        let _ = rustix::event::poll(
            &mut [PollFd::new(&*self.0, PollFlags::IN)],
            timeout.as_ref(),
        );
    }
}

#[derive(Debug)]
struct Outbox<Tag> {
    sender: Sender<Finished<Tag>>,
    signal: Arc<OwnedFd>,
}

impl<Tag> Outbox<Tag> {
    fn send(&self, finished: Finished<Tag>) {
        if self.sender.send(finished).is_ok() {
            raise(&self.signal);
        }
    }
}

impl<Tag> Clone for Outbox<Tag> {
    fn clone(&self) -> Self {
        Self {
            sender: self.sender.clone(),
            signal: self.signal.clone(),
        }
    }
}

fn raise(signal: &OwnedFd) {
    // It fails only when the counter is full, and then it is readable anyway.
    let _ = rustix::io::write(signal, &1u64.to_ne_bytes());
}
