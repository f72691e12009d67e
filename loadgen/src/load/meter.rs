//! One thread's counts and histograms. All are allocated before the run, and none grows with it.

use std::collections::BTreeMap;
use std::mem::take;

use super::failure::Failure;
use super::layout::Layout;
use super::schedule::{MILLISECOND, Nanos, Window, nanos};
use crate::results::{Latencies, Transactions};

/// Unless told otherwise, a timeline has up to this many steps, each a multiple of `ROUND_STEP`.
const USUAL_STEPS: u64 = 100;
const ROUND_STEP: Nanos = 100 * MILLISECOND;
/// Each takes 70 KB. A timeline that would have more doubles its step.
const MAX_STEPS: u64 = 200;

/// Records since the start, the warm-up included.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct RecordCounts {
    pub sent: u64,
    pub acked: u64,
    /// In failed attempts.
    pub failed: u64,
    /// In attempts that failed for a reason that a new leader would not change.
    pub refused: u64,
    /// By the first subscription.
    pub read: u64,
}

/// What happened in one step of the timeline. A latency belongs to the step in which it ended,
/// or to the last step if it ended after the window.
#[derive(Clone, Debug, Default)]
pub(super) struct Step {
    pub acked: u64,
    pub failed: u64,
    pub delivered: u64,
    pub unreplicated: u64,
    pub ack: Latencies,
    pub end_to_end: Latencies,
}

impl Step {
    /// Empties `other` into this one. `join` says how their peaks combine.
    pub fn absorb(&mut self, other: &mut Self, join: fn(u64, u64) -> u64) {
        self.acked += take(&mut other.acked);
        self.failed += take(&mut other.failed);
        self.delivered += take(&mut other.delivered);
        self.unreplicated = join(self.unreplicated, take(&mut other.unreplicated));
        self.ack.merge(&other.ack);
        self.end_to_end.merge(&other.end_to_end);
        other.ack.clear();
        other.end_to_end.clear();
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Meter {
    pub counts: RecordCounts,
    pub step_length: Nanos,
    pub steps: Vec<Step>,
    pub send_delay: Latencies,
    /// Of the wake-ups that producers asked for.
    pub lateness: Latencies,
    pub errors: BTreeMap<Failure, u64>,
    pub transactions: Transactions,
    pub offered: u64,
    pub unsent: u64,
    pub retries: u64,
    pub batches: u64,
    pub batch_records: u64,
    pub batch_bytes: u64,
    pub outage: Nanos,
    /// How long brokers told connections to pause, over all connections.
    pub throttled: Nanos,
    /// Records now known to be acknowledged and above the high watermark.
    pub unreplicated: u64,
    /// At acks=0: when the brokers had taken in all of the warm-up, and all of the run.
    pub warmup_arrived_at: Nanos,
    pub all_arrived_at: Nanos,
    /// When the last consumer reached the end of a backlog.
    pub caught_up_at: Nanos,
    /// The thread's processor time in the window.
    pub cpu: Nanos,
}

impl Meter {
    pub fn new(layout: &Layout) -> Self {
        let duration = nanos(layout.workload.duration);
        let step_length = match layout.timeline_step {
            Some(step) => nanos(step).clamp(1, duration).next_multiple_of(MILLISECOND),
            None => duration.div_ceil(USUAL_STEPS).next_multiple_of(ROUND_STEP),
        };
        // Cloning writes every page, so that none is first touched while the clock runs.
        let count = duration.div_ceil(step_length).min(MAX_STEPS);
        let steps = vec![Step::default(); count as usize];
        Self {
            step_length,
            steps,
            ..Self::default()
        }
    }

    #[inline]
    pub fn step(&mut self, now: Nanos, window: &Window) -> &mut Step {
        let inside = now.min(window.closes.saturating_sub(1));
        let elapsed = inside.saturating_sub(window.opens);
        while elapsed / self.step_length >= self.steps.len() as u64 {
            self.double_step();
        }
        &mut self.steps[(elapsed / self.step_length) as usize]
    }

    #[cold]
    fn double_step(&mut self) {
        self.step_length *= 2;
        for index in 1..self.steps.len() {
            let (earlier, later) = self.steps.split_at_mut(index);
            earlier[index / 2].absorb(&mut later[0], u64::max);
        }
    }

    pub fn acked(
        &mut self,
        dues: impl ExactSizeIterator<Item = Nanos>,
        now: Nanos,
        window: &Window,
    ) {
        let records = dues.len() as u64;
        self.counts.acked += records;
        let step = self.step(now, window);
        step.acked += if window.contains(now) { records } else { 0 };
        record_all(&mut step.ack, dues, now, window);
    }

    /// Notes a commit that was called at `since`.
    pub fn committed(&mut self, since: Nanos, now: Nanos, window: &Window) {
        self.transactions.committed += 1;
        self.transactions.committed_in_window += u64::from(window.contains(now));
        if since >= window.opens {
            self.transactions.commit.record_ns(now - since, 1);
        }
        self.waited(since, now, window);
    }

    /// Notes a batch's first attempt.
    pub fn sent(
        &mut self,
        dues: impl ExactSizeIterator<Item = Nanos>,
        bytes: usize,
        now: Nanos,
        window: &Window,
    ) {
        let records = dues.len() as u64;
        self.counts.sent += records;
        if window.contains(now) {
            self.batches += 1;
            self.batch_records += records;
            self.batch_bytes += bytes as u64;
        }
        record_all(&mut self.send_delay, dues, now, window);
    }

    pub fn failed(&mut self, failure: Failure, records: u64, now: Nanos, window: &Window) {
        self.counts.failed += records;
        self.counts.refused += if failure.is_refusal() { records } else { 0 };
        *self.errors.entry(failure).or_default() += records;
        self.step(now, window).failed += if window.contains(now) { records } else { 0 };
    }

    /// Notes that a partition's records waited from `since` until `now`, and none got through.
    #[inline]
    pub fn waited(&mut self, since: Nanos, now: Nanos, window: &Window) {
        let inside = now
            .min(window.closes)
            .saturating_sub(since.max(window.opens));
        self.outage = self.outage.max(inside);
    }

    /// Extends a connection's pause to `throttle_time` from now.
    pub fn throttle(&mut self, until: &mut Nanos, throttle_time: Nanos, now: Nanos) {
        if throttle_time > 0 && now + throttle_time > *until {
            self.throttled += now + throttle_time - now.max(*until);
            *until = now + throttle_time;
        }
    }

    /// Adds what another thread measured.
    pub fn merge(&mut self, mut other: Self) {
        while self.step_length != other.step_length {
            match self.step_length < other.step_length {
                true => self.double_step(),
                false => other.double_step(),
            }
        }
        for (step, other) in self.steps.iter_mut().zip(&mut other.steps) {
            step.absorb(other, u64::saturating_add);
        }
        self.send_delay.merge(&other.send_delay);
        self.lateness.merge(&other.lateness);
        for (&failure, records) in &other.errors {
            *self.errors.entry(failure).or_default() += records;
        }
        self.transactions.merge(&other.transactions);
        self.offered += other.offered;
        self.unsent += other.unsent;
        self.retries += other.retries;
        self.batches += other.batches;
        self.batch_records += other.batch_records;
        self.batch_bytes += other.batch_bytes;
        self.throttled += other.throttled;
        self.cpu += other.cpu;
        self.outage = self.outage.max(other.outage);
        self.warmup_arrived_at = self.warmup_arrived_at.max(other.warmup_arrived_at);
        self.all_arrived_at = self.all_arrived_at.max(other.all_arrived_at);
        self.caught_up_at = self.caught_up_at.max(other.caught_up_at);
    }
}

#[inline]
fn record_all(
    latencies: &mut Latencies,
    dues: impl Iterator<Item = Nanos>,
    now: Nanos,
    window: &Window,
) {
    let mut samples = Samples::new(latencies, now, window);
    dues.for_each(|due| samples.add(due));
}

/// Times records that end together. Those due in the warm-up are left out, and those due at the
/// same moment, as a whole batch is when flat out, cost one update.
pub(super) struct Samples<'a> {
    latencies: &'a mut Latencies,
    now: Nanos,
    opens: Nanos,
    due: Nanos,
    count: u64,
}

impl<'a> Samples<'a> {
    #[inline]
    pub fn new(latencies: &'a mut Latencies, now: Nanos, window: &Window) -> Self {
        Self {
            latencies,
            now,
            opens: window.opens,
            due: 0,
            count: 0,
        }
    }

    #[inline]
    pub fn add(&mut self, due: Nanos) {
        if due != self.due {
            self.flush();
            self.due = due;
        }
        self.count += 1;
    }

    #[inline]
    fn flush(&mut self) {
        let count = take(&mut self.count);
        if self.due >= self.opens {
            self.latencies
                .record_ns(self.now.saturating_sub(self.due), count);
        }
    }
}

impl Drop for Samples<'_> {
    #[inline]
    fn drop(&mut self) {
        self.flush();
    }
}
