//! Syncs through io_uring: many in flight, with no thread of ours for each.
#![allow(unsafe_code)]

use std::os::fd::AsRawFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fmt, io};

use io_uring::types::{Fd, FsyncFlags};
use io_uring::{IoUring, Probe, opcode};
use rustc_hash::FxHashMap;

use super::outbox::{Finished, Outbox};
use super::pool::Pools;
use crate::Job;
use crate::log::{Reap, Started, Urgency};

/// Each entry is submitted at once, so the submission queue can be short.
const SUBMISSION_ENTRIES: u32 = 64;
/// The size of the completion queue. Syncs beyond it go to threads.
const MAX_IN_FLIGHT: u32 = 1024;
/// The kernel runs each sync on a worker of its own, and by default allows four for each processor.
const KERNEL_WORKERS: u32 = 64;

pub(super) struct Ring<Tag> {
    state: Mutex<State<Tag>>,
    outbox: Outbox<Tag>,
    pools: Arc<Pools>,
}

struct State<Tag> {
    ring: IoUring,
    in_flight: FxHashMap<u64, (Tag, Started)>,
    submitted: u64,
    /// A submission failed. Its entry is still queued, so nothing may be submitted again.
    broken: bool,
}

impl<Tag: Send + 'static> Ring<Tag> {
    pub(super) fn new(outbox: Outbox<Tag>, pools: Arc<Pools>) -> io::Result<Arc<Self>> {
        let ring = IoUring::builder()
            .setup_cqsize(MAX_IN_FLIGHT)
            .build(SUBMISSION_ENTRIES)?;
        let (submitter, mut probe) = (ring.submitter(), Probe::new());
        submitter.register_probe(&mut probe)?;
        if !probe.is_supported(opcode::Fsync::CODE) {
            return Err(io::ErrorKind::Unsupported.into());
        }
        submitter.register_eventfd(outbox.signal.as_raw_fd())?;
        // Kernels before 5.15 keep their default.
        let _ = submitter.register_iowq_max_workers(&mut [KERNEL_WORKERS, 0]);
        let state = Mutex::new(State {
            ring,
            in_flight: FxHashMap::default(),
            submitted: 0,
            broken: false,
        });
        Ok(Arc::new(Self {
            state,
            outbox,
            pools,
        }))
    }

    pub(super) fn is_working(&self) -> bool {
        !self.state().broken
    }

    /// Gives the job back unless it is a lone sync and there is room for it.
    pub(super) fn submit(self: &Arc<Self>, tag: Tag, job: Job) -> Option<(Tag, Job)> {
        let Some(descriptor) = job.lone_sync().map(|fd| fd.as_raw_fd()) else {
            return Some((tag, job));
        };
        let mut state = self.state();
        if state.broken || state.in_flight.len() >= MAX_IN_FLIGHT as usize {
            return Some((tag, job));
        }
        let started = match job.start(Some(self.clone())) {
            Ok(started) => started,
            Err(void) => {
                self.outbox.send(Finished::Job(tag, void));
                return None;
            }
        };
        state.submitted += 1;
        let id = state.submitted;
        let entry = opcode::Fsync::new(Fd(descriptor))
            .flags(FsyncFlags::DATASYNC)
            .build()
            .user_data(id);
        // SAFETY: the entry points at no memory, and `started` keeps its descriptor open until the
        // completion is collected.
        let pushed = unsafe { state.ring.submission().push(&entry) };
        match pushed
            .map_err(io::Error::other)
            .and_then(|()| enter(&state.ring))
        {
            Ok(()) => drop(state.in_flight.insert(id, (tag, started))),
            Err(error) => {
                tracing::warn!("io_uring refused a sync, so threads take over: {error}");
                state.broken = true;
                self.run_on_thread(tag, started);
            }
        }
        None
    }

    pub(super) fn collect(&self, mut deliver: impl FnMut(Finished<Tag>)) {
        let state = &mut *self.state();
        for completion in state.ring.completion() {
            if let Some((tag, started)) = state.in_flight.remove(&completion.user_data())
                && let Some(finished) = self.conclude(tag, started, completion.result())
            {
                deliver(finished);
            }
        }
    }

    /// `None` if the kernel never ran the sync, and a thread now does.
    fn conclude(&self, tag: Tag, started: Started, code: i32) -> Option<Finished<Tag>> {
        let result = match -code {
            // The kernel cancels what it has not begun when it cannot start a worker, or when the
            // submitting thread ends. That says nothing about the disk.
            libc::ECANCELED => {
                self.run_on_thread(tag, started);
                return None;
            }
            errno @ 1.. => Err(io::Error::from_raw_os_error(errno)),
            _ => Ok(()),
        };
        Some(Finished::Job(tag, started.synced(result)))
    }

    fn run_on_thread(&self, tag: Tag, started: Started) {
        let (outbox, pool) = (self.outbox.clone(), self.pools.for_urgency(Urgency::Ack));
        pool.run(move || outbox.send(Finished::Job(tag, started.run())));
    }

    fn state(&self) -> MutexGuard<'_, State<Tag>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<Tag: Send + 'static> Reap for Ring<Tag> {
    fn reap(&self) {
        self.collect(|finished| self.outbox.send(finished));
    }
}

impl<Tag> fmt::Debug for Ring<Tag> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ring").finish_non_exhaustive()
    }
}

fn enter(ring: &IoUring) -> io::Result<()> {
    loop {
        match ring.submit() {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(_) => return Ok(()),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::batch::{BatchBuilder, Codec};
    use crate::sim::MemDisk;
    use crate::{LeaderEpoch, Log, LogConfig, Now, Offset};

    #[test]
    fn a_cancelled_sync_is_run_again_and_a_failed_one_is_not() {
        let (outbox, finished) = Outbox::new().unwrap();
        let Ok(ring) = Ring::new(outbox, Arc::new(Pools::new().unwrap())) else {
            assert!(std::env::var_os("CI").is_none(), "CI must allow io_uring");
            return println!("skipped: the kernel refuses io_uring");
        };
        for (errno, synced) in [(libc::ECANCELED, 1), (libc::EIO, 0)] {
            let (disk, now) = (Arc::new(MemDisk::new()), Now::read());
            let (mut log, _) = Log::open(disk, Path::new("/t"), LogConfig::default(), now).unwrap();
            let mut builder = BatchBuilder::new();
            builder.push(now.wall, None, None);
            log.append(builder.finish(Codec::None, None), LeaderEpoch(0), now)
                .unwrap();
            log.request_sync();

            let started = log.poll_job(now).unwrap().start(None).unwrap();
            let concluded = ring.conclude((), started, -errno);
            let Finished::Job((), done) = concluded.unwrap_or_else(|| finished.recv().unwrap())
            else {
                panic!("no task was started");
            };
            assert_eq!(log.complete(done, now).is_ok(), synced == 1);
            assert_eq!(log.synced_offset(), Offset(synced));
        }
    }
}
