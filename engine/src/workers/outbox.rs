//! How finished work reaches the event loop that submitted it.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use crossbeam::channel::{Receiver, Sender, unbounded};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec};

use crate::JobDone;

/// Something that [`Workers`](crate::Workers) have finished.
#[derive(Debug)]
pub enum Finished<Tag> {
    /// Give the result to [`Log::complete`](crate::Log::complete).
    Job(Tag, JobDone),
    /// What a task returned.
    Task(Tag),
}

/// The workers' descriptor, for a thread that does not hold them.
#[derive(Debug)]
pub(crate) struct Signal(pub(super) Arc<OwnedFd>);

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
pub(super) struct Outbox<Tag> {
    sender: Sender<Finished<Tag>>,
    pub(super) signal: Arc<OwnedFd>,
}

impl<Tag> Outbox<Tag> {
    pub(super) fn new() -> io::Result<(Self, Receiver<Finished<Tag>>)> {
        let (sender, finished) = unbounded();
        let signal = rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let signal = Arc::new(signal);
        Ok((Self { sender, signal }, finished))
    }

    pub(super) fn send(&self, finished: Finished<Tag>) {
        self.queue(finished);
        self.wake();
    }

    pub(super) fn queue(&self, finished: Finished<Tag>) {
        // The loop may have ended.
        let _ = self.sender.send(finished);
    }

    pub(super) fn wake(&self) {
        raise(&self.signal);
    }

    pub(super) fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.signal, &other.signal)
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
