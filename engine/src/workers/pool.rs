//! The threads that jobs run on: a few for each kind of work, shared by all event loops.

use std::io;
use std::num::NonZero;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crossbeam::channel::{Receiver, Sender, unbounded};

use super::priority::Priority::{self, Background, Prompt};
use crate::log::Urgency;

type Task = Box<dyn FnOnce() + Send>;

#[derive(Debug)]
pub(super) struct Pools {
    syncs: Pool,
    journal: Pool,
    writes: Pool,
    allocations: Pool,
    reads: Pool,
    deletions: Pool,
    checkpoints: Pool,
    cleaner: Pool,
    bulk: Pool,
    pub(super) tasks: Pool,
}

impl Pools {
    pub(super) fn new() -> io::Result<Self> {
        // Populating pages and verifying them keep a processor busy; the rest waits for the disk.
        let busy = std::thread::available_parallelism()
            .map_or(1, NonZero::get)
            .max(8);
        Ok(Self {
            // Disks reward many syncs at once, and one that hangs must not hold up the others.
            syncs: Pool::new("log-sync", 64, Prompt)?,
            journal: Pool::new("log-journal", 1, Prompt)?,
            writes: Pool::new("log-write", busy, Background)?,
            allocations: Pool::new("log-allocate", busy, Background)?,
            reads: Pool::new("log-read", busy, Background)?,
            deletions: Pool::new("log-delete", 8, Background)?,
            checkpoints: Pool::new("log-checkpoint", 8, Background)?,
            cleaner: Pool::new("log-cleaner", 2, Background)?,
            bulk: Pool::new("log-bulk", 4, Background)?,
            tasks: Pool::new("log-task", 16, Prompt)?,
        })
    }

    pub(super) fn for_urgency(&self, urgency: Urgency) -> &Pool {
        match urgency {
            Urgency::Ack => &self.syncs,
            Urgency::Journal => &self.journal,
            Urgency::Write => &self.writes,
            Urgency::Append => &self.allocations,
            Urgency::Read => &self.reads,
            Urgency::Free => &self.deletions,
            Urgency::Checkpoint => &self.checkpoints,
            Urgency::Clean => &self.cleaner,
            Urgency::Bulk => &self.bulk,
        }
    }
}

/// A few threads behind one queue.
#[derive(Debug)]
pub(super) struct Pool {
    name: &'static str,
    priority: Priority,
    sender: Sender<Task>,
    receiver: Receiver<Task>,
    /// Tasks that are queued or running.
    unfinished: Arc<AtomicUsize>,
    /// It counts threads that failed to start too, so that a failure is not repeated for ever.
    threads: AtomicUsize,
    max_threads: usize,
}

impl Pool {
    /// Starts one thread at once, so that a later failure to start another only slows things down.
    fn new(name: &'static str, max_threads: usize, priority: Priority) -> io::Result<Self> {
        let (sender, receiver) = unbounded();
        let pool = Self {
            name,
            priority,
            sender,
            receiver,
            unfinished: Arc::default(),
            threads: AtomicUsize::new(1),
            max_threads,
        };
        pool.start_thread()?;
        Ok(pool)
    }

    pub(super) fn run(&self, task: impl FnOnce() + Send + 'static) {
        let busy = self.unfinished.fetch_add(1, Ordering::Relaxed);
        (self.sender.send(Box::new(task))).expect("the pool holds a receiver");
        let one_more =
            |threads| (busy >= threads && threads < self.max_threads).then_some(threads + 1);
        if (self
            .threads
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, one_more))
        .is_ok()
            && let Err(error) = self.start_thread()
        {
            tracing::warn!("cannot start another {} thread: {error}", self.name);
        }
    }

    fn start_thread(&self) -> io::Result<()> {
        let (tasks, unfinished) = (self.receiver.clone(), self.unfinished.clone());
        let (builder, priority) = (std::thread::Builder::new(), self.priority);
        builder.name(self.name.into()).spawn(move || {
            priority.apply_to_this_thread();
            for task in tasks {
                task();
                unfinished.fetch_sub(1, Ordering::Relaxed);
            }
        })?;
        Ok(())
    }
}
