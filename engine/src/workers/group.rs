//! The journal jobs of all event loops that wait for the next commit.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::outbox::{Finished, Outbox};
use crate::Job;

type Waiting<Tag> = Vec<(Job, (Tag, Outbox<Tag>))>;

#[derive(Debug)]
pub(super) struct CommitGroup<Tag>(Mutex<Waiting<Tag>>);

impl<Tag> Default for CommitGroup<Tag> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<Tag> CommitGroup<Tag> {
    /// Says whether it is the first to wait. Then the caller must have [`run`](Self::run) called.
    pub(super) fn join(&self, tag: Tag, job: Job, outbox: Outbox<Tag>) -> bool {
        let mut waiting = self.waiting();
        waiting.push((job, (tag, outbox)));
        waiting.len() == 1
    }

    pub(super) fn run(&self) {
        let waiting = std::mem::take(&mut *self.waiting());
        let (jobs, senders): (_, Vec<_>) = waiting.into_iter().unzip();
        let mut outboxes: Vec<Outbox<Tag>> = Vec::new();
        for (done, (tag, outbox)) in Job::run_together(jobs).into_iter().zip(senders) {
            outbox.queue(Finished::Job(tag, done));
            if !outboxes.iter().any(|known| known.is_same(&outbox)) {
                outboxes.push(outbox);
            }
        }
        // Each loop wakes once, to all its results.
        outboxes.iter().for_each(Outbox::wake);
    }

    fn waiting(&self) -> MutexGuard<'_, Waiting<Tag>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
