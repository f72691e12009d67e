//! The shell that runs jobs off an event loop, and reports them through one descriptor.

mod group;
mod outbox;
mod pool;
mod priority;
#[cfg_attr(not(feature = "io-uring"), path = "no_ring.rs")]
mod ring;

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use crossbeam::channel::Receiver;

use crate::Job;
use crate::log::Urgency;
use group::CommitGroup;
pub use outbox::Finished;
use outbox::Outbox;
pub(crate) use outbox::Signal;
use pool::Pools;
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

/// Runs [`Job`]s and other blocking tasks. Threads start as they are needed.
///
/// Each kind of work has threads of its own, so that a sync never queues behind housekeeping. The
/// queues are bounded by their users: a log has at most one job of each kind out.
///
/// Dropping it waits for nothing; work that was submitted still runs. With io_uring, the submitting
/// thread's `epoll_wait` may return `EINTR`.
#[derive(Debug)]
pub struct Workers<Tag> {
    outbox: Outbox<Tag>,
    finished: Receiver<Finished<Tag>>,
    ring: Option<Arc<Ring<Tag>>>,
    pools: Arc<Pools>,
    group: Arc<CommitGroup<Tag>>,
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
    /// Fails on a kernel that is [too old](crate::disk::check_kernel).
    pub fn with_backend(preferred: SyncBackend) -> io::Result<Self> {
        crate::disk::check_kernel()?;
        Self::with_pools(preferred, Arc::new(Pools::new()?), Arc::default())
    }

    /// Workers for another event loop. They share these threads, and have a descriptor of their own.
    pub fn sibling(&self) -> io::Result<Self> {
        Self::with_pools(self.backend(), self.pools.clone(), self.group.clone())
    }

    fn with_pools(
        preferred: SyncBackend,
        pools: Arc<Pools>,
        group: Arc<CommitGroup<Tag>>,
    ) -> io::Result<Self> {
        let (outbox, finished) = Outbox::new()?;
        let ring =
            (preferred == SyncBackend::IoUring).then(|| Ring::new(outbox.clone(), pools.clone()));
        let explain = |error: &io::Error| tracing::info!("io_uring is not available: {error}");
        Ok(Self {
            ring: ring.and_then(|ring| ring.inspect_err(explain).ok()),
            outbox,
            finished,
            pools,
            group,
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
            Some(ring) => match ring.submit(tag, job) {
                Some(declined) => declined,
                None => return,
            },
            None => (tag, job),
        };
        let pool = self.pools.for_urgency(job.urgency());
        let outbox = self.outbox.clone();
        if job.urgency() != Urgency::Journal {
            pool.run(move || outbox.send(Finished::Job(tag, job.run())));
        } else if self.group.join(tag, job, outbox) {
            let group = self.group.clone();
            pool.run(move || group.run());
        }
    }

    /// Starts a task, such as a log's blocking method. Its value comes back as [`Finished::Task`].
    /// Tasks may run at the same time and finish in any order.
    pub fn spawn(&mut self, task: impl FnOnce() -> Tag + Send + 'static) {
        let outbox = self.outbox.clone();
        self.pools
            .tasks
            .run(move || outbox.send(Finished::Task(task())));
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
