//! Writes that have been appended and wait for their answer.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use acklog_engine::Offset;

use super::effect::{CompletedWrite, Effect};
use super::error::PartitionError;

/// Deadlines are checked at most this often, since each check walks every queue.
const EXPIRY_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acks {
    /// `acks=0`.
    None,
    /// `acks=1`.
    Leader,
    All,
}

pub(super) struct Waiter<T> {
    pub ticket: T,
    /// The offset that must be reached.
    pub end: Offset,
    pub acks: Acks,
    pub deadline: Instant,
    /// When the leader had the write as durable as its topic asks.
    pub stored_at: Instant,
}

/// Each queue is sorted by offset.
pub(super) struct Waiters<T> {
    unsynced: VecDeque<Waiter<T>>,
    unreplicated: VecDeque<Waiter<T>>,
    /// Deletions of records, which wait for the followers' log starts.
    untrimmed: VecDeque<Waiter<T>>,
    /// When to look for expired waiters. It is not moved when a waiter is answered.
    next_deadline: Option<Instant>,
}

type Effects<T> = VecDeque<Effect<T>>;

impl<T> Waiters<T> {
    pub fn new() -> Self {
        Self {
            unsynced: VecDeque::new(),
            unreplicated: VecDeque::new(),
            untrimmed: VecDeque::new(),
            next_deadline: None,
        }
    }

    pub fn len(&self) -> usize {
        self.unsynced.len() + self.unreplicated.len() + self.untrimmed.len()
    }

    pub fn add_write(&mut self, waiter: Waiter<T>) {
        self.arm(waiter.deadline);
        insert(&mut self.unsynced, waiter);
    }

    pub fn add_trim(&mut self, waiter: Waiter<T>) {
        self.arm(waiter.deadline);
        insert(&mut self.untrimmed, waiter);
    }

    /// The leader has stored everything before `stored`.
    pub fn stored(&mut self, stored: Offset, now: Instant, effects: &mut Effects<T>) {
        while let Some(mut waiter) = self.unsynced.pop_front_if(|waiter| waiter.end <= stored) {
            waiter.stored_at = now;
            match waiter.acks {
                Acks::All => insert(&mut self.unreplicated, waiter),
                Acks::None | Acks::Leader => effects.push_back(waiter.complete(Ok(()))),
            }
        }
    }

    pub fn committed(&mut self, high_watermark: Offset, effects: &mut Effects<T>) {
        release(&mut self.unreplicated, high_watermark, effects);
    }

    /// Every member of the ISR starts at `start` or later.
    pub fn trimmed(&mut self, start: Offset, effects: &mut Effects<T>) {
        release(&mut self.untrimmed, start, effects);
    }

    pub fn refuse_acks_all(&mut self, refusal: &PartitionError, effects: &mut Effects<T>) {
        self.refuse(|waiter| waiter.acks == Acks::All, refusal, effects);
    }

    pub fn refuse_everything(&mut self, refusal: &PartitionError, effects: &mut Effects<T>) {
        self.refuse(|_| true, refusal, effects);
    }

    pub fn expire(&mut self, now: Instant, effects: &mut Effects<T>) {
        if self.next_deadline.is_some_and(|deadline| deadline <= now) {
            self.refuse(
                |waiter| waiter.deadline <= now,
                &PartitionError::TimedOut,
                effects,
            );
            let queues = [&self.unsynced, &self.unreplicated, &self.untrimmed];
            let waiters = queues.into_iter().flatten();
            let first = waiters.map(|waiter| waiter.deadline).min();
            self.next_deadline = first.map(|at| at.max(now + EXPIRY_INTERVAL));
        }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.next_deadline
    }

    fn arm(&mut self, deadline: Instant) {
        self.next_deadline = Some(self.next_deadline.map_or(deadline, |at| at.min(deadline)));
    }

    fn refuse(
        &mut self,
        applies: impl Fn(&Waiter<T>) -> bool,
        refusal: &PartitionError,
        effects: &mut Effects<T>,
    ) {
        for queue in [
            &mut self.unreplicated,
            &mut self.unsynced,
            &mut self.untrimmed,
        ] {
            for waiter in std::mem::take(queue) {
                if applies(&waiter) {
                    effects.push_back(waiter.complete(Err(refusal.clone())));
                } else {
                    queue.push_back(waiter);
                }
            }
        }
    }
}

impl<T> Waiter<T> {
    fn complete(self, outcome: Result<(), PartitionError>) -> Effect<T> {
        Effect::WriteCompleted(CompletedWrite {
            ticket: self.ticket,
            outcome,
            stored_at: self.stored_at,
        })
    }
}

/// Only the retry of an earlier batch belongs anywhere but at the back.
fn insert<T>(queue: &mut VecDeque<Waiter<T>>, waiter: Waiter<T>) {
    if queue.back().is_none_or(|last| last.end <= waiter.end) {
        queue.push_back(waiter);
    } else {
        let place = queue.partition_point(|other| other.end <= waiter.end);
        queue.insert(place, waiter);
    }
}

fn release<T>(queue: &mut VecDeque<Waiter<T>>, reached: Offset, effects: &mut Effects<T>) {
    while let Some(waiter) = queue.pop_front_if(|waiter| waiter.end <= reached) {
        effects.push_back(waiter.complete(Ok(())));
    }
}
