//! A few threads behind one queue.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crossbeam::channel::{Receiver, Sender, unbounded};

use super::priority::Priority;

type Task = Box<dyn FnOnce() + Send>;

#[derive(Debug)]
pub(super) struct Pool {
    name: &'static str,
    priority: Priority,
    sender: Sender<Task>,
    receiver: Receiver<Task>,
    /// Tasks that are queued or running.
    unfinished: Arc<AtomicUsize>,
    threads: usize,
    max_threads: usize,
}

impl Pool {
    /// Starts one thread at once, so that a later failure to start another only slows things down.
    pub(super) fn new(
        name: &'static str,
        max_threads: usize,
        priority: Priority,
    ) -> io::Result<Self> {
        let (sender, receiver) = unbounded();
        let mut pool = Self {
            name,
            priority,
            sender,
            receiver,
            unfinished: Arc::default(),
            threads: 0,
            max_threads,
        };
        pool.add_thread()?;
        Ok(pool)
    }

    pub(super) fn run(&mut self, task: impl FnOnce() + Send + 'static) {
        let busy = self.unfinished.fetch_add(1, Ordering::Relaxed);
        self.sender
            .send(Box::new(task))
            .expect("the pool holds a receiver");
        if busy >= self.threads
            && self.threads < self.max_threads
            && let Err(error) = self.add_thread()
        {
            tracing::warn!("cannot start another {} thread: {error}", self.name);
            self.max_threads = self.threads;
        }
    }

    fn add_thread(&mut self) -> io::Result<()> {
        let (tasks, unfinished) = (self.receiver.clone(), self.unfinished.clone());
        let priority = self.priority;
        std::thread::Builder::new()
            .name(self.name.into())
            .spawn(move || {
                priority.apply_to_this_thread();
                for task in tasks {
                    task();
                    unfinished.fetch_sub(1, Ordering::Relaxed);
                }
            })?;
        self.threads += 1;
        Ok(())
    }
}
