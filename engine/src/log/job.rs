//! Disk work that a log hands out, and the gate that keeps late work harmless.
//!
//! A job leaves its outcome at the log's gate; the [`JobDone`] only says so. A blocking method
//! shuts the gate: jobs that have not started never will, those that have are waited for, and their
//! outcomes are applied on the spot. So the log always knows what is on its disk, and a failed sync
//! is never overlooked.

use std::os::fd::BorrowedFd;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{fmt, io};

use super::parts::checkpointer::Checkpointed;
use super::parts::cleaner::Step;
use super::parts::context::Task;
use super::parts::journal_client::JournalTask;
use super::parts::recycler::Recycler;
use super::parts::retention::Deleted;
use super::parts::segment_reader::Fetched;
use super::parts::syncer::SyncTask;
use super::parts::writer::Prepared;
use crate::segment::Summary;
use crate::{Fault, Offset};

/// How often a waiter looks for a completion that the kernel has posted and nobody has collected.
const REAP_INTERVAL: Duration = Duration::from_micros(500);

/// A log has at most one job out in each lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Lane {
    Write,
    Sync,
    Allocate,
    Read,
    Delete,
    Checkpoint,
    Scrub,
    Clean,
    Release,
    Recycle,
}

impl Lane {
    pub(super) const ALL: [Self; 10] = [
        Self::Write,
        Self::Sync,
        Self::Allocate,
        Self::Read,
        Self::Delete,
        Self::Checkpoint,
        Self::Scrub,
        Self::Clean,
        Self::Release,
        Self::Recycle,
    ];
}

/// Who waits for a job. Jobs of different urgency never queue behind one another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Urgency {
    /// An acknowledgement.
    Ack,
    /// Acknowledgements that share one sync.
    Journal,
    /// The acknowledgement of a large append.
    Write,
    /// An append, soon.
    Append,
    Read,
    /// Whoever needs the disk space. It includes no sync.
    Free,
    /// At most a request to delete records.
    Checkpoint,
    /// Nobody but the next log to be compacted.
    Clean,
    /// Nobody, and it may take seconds.
    Bulk,
}

pub(super) enum Work {
    Sync(SyncTask),
    Journal(JournalTask),
    Other(Box<dyn FnOnce() -> Outcome + Send>),
}

impl Work {
    pub(super) fn of<T: 'static>(task: Task<T>, wrap: fn(Result<T, Fault>) -> Outcome) -> Self {
        Self::Other(Box::new(move || wrap(task())))
    }

    pub(super) fn run(self) -> Outcome {
        match self {
            Self::Sync(sync) => Outcome::Synced(sync.run()),
            Self::Journal(task) => Outcome::Journaled(JournalTask::run_together(&[&task])[0]),
            Self::Other(work) => work(),
        }
    }
}

#[derive(Debug)]
pub(super) enum Outcome {
    Written(Result<usize, Fault>),
    Synced(Result<Offset, Fault>),
    Journaled(Option<Offset>),
    Prepared(Result<Prepared, Fault>),
    Fetched(Result<Fetched, Fault>),
    Deleted(Result<Deleted, Fault>),
    Checkpointed(Result<Checkpointed, Fault>),
    Scrubbed(Result<Offset, Fault>),
    Cleaned(Result<Step, Fault>),
    Installed(Result<Summary, Fault>),
    Released,
    Recycled(Result<Recycler, Fault>),
}

/// Disk work for one log. Every job must be run, and its result given to
/// [`Log::complete`](crate::Log::complete), for that kind of work to go on.
///
/// It may run on any thread and at any time. One that starts after its log was truncated, reset,
/// closed or dropped does nothing.
#[must_use]
pub struct Job {
    ticket: JobDone,
    work: Work,
}

/// Says that a job has run.
#[must_use]
#[derive(Debug)]
pub struct JobDone {
    gate: Arc<Gate>,
    generation: u64,
    lane: Lane,
}

impl JobDone {
    /// See [`Job::is_write`].
    pub fn is_write(&self) -> bool {
        self.lane == Lane::Write
    }

    pub(super) fn lane(&self) -> Lane {
        self.lane
    }
}

impl Job {
    /// **Blocks.**
    pub fn run(self) -> JobDone {
        match self.start(None) {
            Ok(started) => started.run(),
            Err(void) => void,
        }
    }

    /// **Blocks.** Runs them all, and returns their results in the same order. Syncs that go through
    /// a data directory's journal share one write and one sync of it.
    pub fn run_together(jobs: Vec<Self>) -> Vec<JobDone> {
        let started = jobs.into_iter().map(|job| match job.work {
            Work::Journal(_) => job.start(None),
            _ => Err(job.run()),
        });
        let started: Vec<_> = started.collect();
        let tasks = started
            .iter()
            .flatten()
            .filter_map(|started| match &started.work {
                Work::Journal(task) => Some(task),
                _ => None,
            });
        let mut reached = JournalTask::run_together(&tasks.collect::<Vec<_>>()).into_iter();
        let finish = |job: Result<Started, JobDone>| match job {
            Ok(started) => started
                .running
                .finish(Outcome::Journaled(reached.next().flatten())),
            Err(done) => done,
        };
        started.into_iter().map(finish).collect()
    }

    /// Whether it syncs records.
    pub fn is_sync(&self) -> bool {
        self.ticket.lane == Lane::Sync
    }

    /// Whether it puts large appends into the page cache.
    pub fn is_write(&self) -> bool {
        self.ticket.is_write()
    }

    pub(crate) fn urgency(&self) -> Urgency {
        match (&self.work, self.ticket.lane) {
            (Work::Sync(sync), _) if sync.is_awaited => Urgency::Ack,
            (Work::Journal(_), _) => Urgency::Journal,
            (_, Lane::Sync | Lane::Scrub) => Urgency::Bulk,
            (_, Lane::Write) => Urgency::Write,
            (_, Lane::Allocate) => Urgency::Append,
            (_, Lane::Clean) => Urgency::Clean,
            (_, Lane::Read) => Urgency::Read,
            (_, Lane::Delete | Lane::Release) => Urgency::Free,
            (_, Lane::Checkpoint | Lane::Recycle) => Urgency::Checkpoint,
        }
    }

    /// The descriptor to sync, if that is all there is to the job.
    #[cfg_attr(not(feature = "io-uring"), expect(dead_code))]
    pub(crate) fn lone_sync(&self) -> Option<BorrowedFd<'_>> {
        match &self.work {
            Work::Sync(sync) => sync.lone_descriptor(),
            Work::Journal(_) | Work::Other(_) => None,
        }
    }

    /// Passes the gate. `reaper` collects the job's completion if the kernel is to run it.
    pub(crate) fn start(self, reaper: Option<Arc<dyn Reap>>) -> Result<Started, JobDone> {
        let mut state = self.ticket.gate.state();
        if state.generation != self.ticket.generation {
            drop(state);
            return Err(self.ticket);
        }
        state.lanes[self.ticket.lane as usize] = Slot::Running(reaper);
        drop(state);
        Ok(Started {
            running: Running(Some(self.ticket)),
            work: self.work,
        })
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Job").field(&self.ticket.lane).finish()
    }
}

/// Collects the completions that the kernel has posted.
pub(crate) trait Reap: fmt::Debug + Send + Sync {
    fn reap(&self);
}

/// A job that has passed the gate.
pub(crate) struct Started {
    running: Running,
    work: Work,
}

impl Started {
    pub(crate) fn run(self) -> JobDone {
        self.running.finish(self.work.run())
    }

    /// Ends a [`Job::lone_sync`] that the kernel ran.
    #[cfg_attr(not(feature = "io-uring"), expect(dead_code))]
    pub(crate) fn synced(self, result: io::Result<()>) -> JobDone {
        let Work::Sync(sync) = self.work else {
            unreachable!("only a sync is given to the kernel");
        };
        self.running.finish(Outcome::Synced(sync.conclude(result)))
    }
}

/// Frees its lane at the gate even if the work panics.
struct Running(Option<JobDone>);

impl Running {
    fn finish(mut self, outcome: Outcome) -> JobDone {
        let ticket = self.0.take().expect("a job finishes once");
        ticket.gate.leave(ticket.lane, Slot::Finished(outcome));
        ticket
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(ticket) = &self.0 {
            ticket.gate.leave(ticket.lane, Slot::Empty);
        }
    }
}

#[derive(Debug, Default)]
enum Slot {
    #[default]
    Empty,
    Running(Option<Arc<dyn Reap>>),
    Finished(Outcome),
}

#[derive(Debug, Default)]
struct GateState {
    generation: u64,
    lanes: [Slot; Lane::ALL.len()],
    has_waiter: bool,
}

/// Its lock is never held across disk work.
#[derive(Debug, Default)]
struct Gate {
    state: Mutex<GateState>,
    left: Condvar,
}

impl Gate {
    fn state(&self) -> MutexGuard<'_, GateState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn leave(&self, lane: Lane, slot: Slot) {
        let mut state = self.state();
        state.lanes[lane as usize] = slot;
        if state.has_waiter {
            self.left.notify_one();
        }
    }
}

/// The log's side of the gate.
#[derive(Debug, Default)]
pub(super) struct Lanes {
    gate: Arc<Gate>,
    generation: u64,
    out: [bool; Lane::ALL.len()],
}

impl Lanes {
    #[inline]
    pub(super) fn is_free(&self, lane: Lane) -> bool {
        !self.out[lane as usize]
    }

    pub(super) fn hand_out(&mut self, lane: Lane, work: Work) -> Job {
        self.out[lane as usize] = true;
        let ticket = JobDone {
            gate: self.gate.clone(),
            generation: self.generation,
            lane,
        };
        Job { ticket, work }
    }

    /// `None` if the job is another log's, or from before the gate was last shut.
    pub(super) fn take_back(&mut self, done: &JobDone) -> Option<Outcome> {
        if !Arc::ptr_eq(&done.gate, &self.gate) || done.generation != self.generation {
            return None;
        }
        self.out[done.lane as usize] = false;
        match std::mem::take(&mut self.gate.state().lanes[done.lane as usize]) {
            Slot::Finished(outcome) => Some(outcome),
            Slot::Empty | Slot::Running(_) => None,
        }
    }

    /// Voids the jobs that have not started, waits for the others, and returns their outcomes.
    pub(super) fn recall(&mut self) -> Vec<(Lane, Outcome)> {
        self.generation += 1;
        self.out = Default::default();
        let mut state = self.gate.state();
        (state.generation, state.has_waiter) = (self.generation, true);
        let mut outcomes = Vec::new();
        for lane in Lane::ALL {
            while let Slot::Running(reaper) = &state.lanes[lane as usize] {
                // The thread that would collect a sync from the kernel may be this one.
                if let Some(reaper) = reaper.clone() {
                    drop(state);
                    reaper.reap();
                    state = self.gate.state();
                }
                if matches!(state.lanes[lane as usize], Slot::Running(_)) {
                    let waited = self.gate.left.wait_timeout(state, REAP_INTERVAL);
                    state = waited.unwrap_or_else(PoisonError::into_inner).0;
                }
            }
            if let Slot::Finished(outcome) = std::mem::take(&mut state.lanes[lane as usize]) {
                outcomes.push((lane, outcome));
            }
        }
        state.has_waiter = false;
        outcomes
    }
}

impl Drop for Lanes {
    /// Does not wait, since the disk may hang.
    fn drop(&mut self) {
        self.gate.state().generation += 1;
    }
}
