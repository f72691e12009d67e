//! Blocking calls on one log, with its jobs run in the background.

use std::collections::VecDeque;
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};

use crate::batch::{BatchBuilder, Codec};
use crate::log::Urgency;
use crate::workers::Signal;
use crate::{
    AppendError, Appended, Chunk, Fault, Finished, Job, LeaderEpoch, Log, LogConfig,
    MAX_BATCH_BYTES, Now, Offset, OpenError, OsDisk, ReadError, SyncBackend, TimeMatch, Timestamp,
    Workers,
};

/// A megabyte each time: about 85 GB a day.
const SCRUB_INTERVAL: Duration = Duration::from_secs(1);

/// A [`Log`] that any number of threads may use at once, with its jobs run in the background.
///
/// Every method may block. Under [`FlushPolicy::BeforeAck`](crate::FlushPolicy::BeforeAck), one of
/// the waiting writers syncs for all of them. The high watermark follows the end.
#[derive(Debug)]
pub struct SharedLog {
    shared: Arc<Shared>,
    background: Option<JoinHandle<()>>,
}

#[derive(Debug)]
struct Shared {
    /// `None` once the log is closed.
    state: Mutex<Option<State>>,
    job_done: Condvar,
    /// Notified after any change to the log, if there are watchers.
    changed: Condvar,
    /// Lets a woken writer leave without the lock.
    acknowledged: AtomicI64,
    signal: Signal,
}

#[derive(Debug)]
struct State {
    log: Log,
    workers: Workers<()>,
    /// Parked writers, with the offset that each needs synced, lowest first.
    waiting: VecDeque<(Offset, Thread)>,
    /// Threads that wait on `changed`.
    watchers: usize,
    /// When the background thread will look next.
    wakes_at: Instant,
}

type Guard<'a> = MutexGuard<'a, Option<State>>;

impl SharedLog {
    /// Opens the log in `dir` on the real disk, creating it if need be. To see what recovery found,
    /// call [`Log::open`] and [`new`](Self::new) instead.
    pub fn open(dir: impl AsRef<Path>, config: LogConfig) -> Result<Self, OpenError> {
        let dir = dir.as_ref();
        let (log, _) = Log::open(Arc::new(OsDisk), dir, config, Now::read())?;
        Ok(Self::new(log).map_err(Fault::io(dir))?)
    }

    /// Fails if threads cannot be started.
    pub fn new(mut log: Log) -> io::Result<Self> {
        log.set_high_watermark(log.end_offset());
        // Its writers may wait for the disk, so no job needs to write for them.
        let large_append_bytes = usize::MAX;
        log.set_config(LogConfig {
            large_append_bytes,
            ..log.config().clone()
        });
        // Writers run their own syncs, so a ring would stand idle.
        let workers = Workers::with_backend(SyncBackend::Threads)?;
        let shared = Arc::new(Shared {
            job_done: Condvar::new(),
            changed: Condvar::new(),
            acknowledged: AtomicI64::new(log.ack_offset().0),
            signal: workers.signal(),
            state: Mutex::new(Some(State {
                log,
                workers,
                waiting: VecDeque::new(),
                watchers: 0,
                wakes_at: Instant::now(),
            })),
        });
        let theirs = shared.clone();
        let background = thread::Builder::new()
            .name("log".into())
            .spawn(move || theirs.run())?;
        Ok(Self {
            shared,
            background: Some(background),
        })
    }

    /// Appends one batch under the log's last epoch, and returns once the flush policy is met.
    /// It never fails with [`AppendError::NotReady`].
    pub fn append(&self, batch: &mut [u8]) -> Result<Appended, AppendError> {
        let (guard, now, appended) = self.retry(AppendError::NotReady, |log, now| {
            let appended = log.append(batch, log.last_epoch().unwrap_or(LeaderEpoch(0)), now)?;
            log.set_high_watermark(log.end_offset());
            Ok(appended)
        });
        match appended {
            Ok(appended) => self.await_ack(guard, appended.end, now).map(|()| appended),
            refused => self.leave(guard, now, refused),
        }
    }

    /// Appends one record without a key, and returns its offset once the flush policy is met.
    pub fn append_payload(&self, payload: impl AsRef<[u8]>) -> Result<Offset, AppendError> {
        self.append_record(None, Some(payload.as_ref()))
    }

    /// Like [`append_payload`](Self::append_payload), with a key.
    pub fn append_record(
        &self,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
    ) -> Result<Offset, AppendError> {
        let size = [key, value]
            .iter()
            .flatten()
            .map(|it| it.len() as u64)
            .sum();
        if size > MAX_BATCH_BYTES {
            let limit = MAX_BATCH_BYTES;
            return Err(AppendError::TooLarge { size, limit });
        }
        let mut builder = BatchBuilder::new();
        builder.push(Now::read().wall, key, value);
        Ok(self.append(builder.finish(Codec::None, None))?.first)
    }

    /// The first offset that can be read.
    pub fn start_offset(&self) -> Offset {
        open(&mut self.shared.lock()).log.start_offset()
    }

    /// The offset after the last record that can be read.
    pub fn end_offset(&self) -> Offset {
        open(&mut self.shared.lock()).log.ack_offset()
    }

    /// Waits until the record at `offset` has been acknowledged. False if `timeout` passes first.
    pub fn wait_for(&self, offset: Offset, timeout: Duration) -> Result<bool, Fault> {
        let (guard, deadline) = (self.shared.lock(), Instant::now().checked_add(timeout));
        self.watch(guard, deadline, |log| log.ack_offset() > offset)
    }

    /// Returns once all that was appended before the call is on the disk. Other threads go on
    /// appending and reading meanwhile.
    pub fn sync(&self) -> Result<(), Fault> {
        let mut guard = self.shared.lock();
        let end = open(&mut guard).log.request_sync();
        let is_synced = |log: &Log| log.synced_offset() >= end.min(log.end_offset());
        self.watch(guard, None, is_synced).map(drop)
    }

    /// Deletes the records before `offset`, and returns once a crash cannot bring them back. Other
    /// threads go on meanwhile. Disk space comes back a segment at a time.
    pub fn trim(&self, offset: Offset) -> Result<(), Fault> {
        let mut guard = self.shared.lock();
        let log = &mut open(&mut guard).log;
        log.advance_start(offset.min(log.ack_offset()));
        let start = log.start_offset();
        let is_saved = |log: &Log| log.saved_start_offset() >= start.min(log.start_offset());
        self.watch(guard, None, is_saved).map(drop)
    }

    /// [`Log::read`], of records that have been acknowledged. It never fails with
    /// [`ReadError::Cold`].
    pub fn read(&self, from: Offset, max_bytes: usize) -> Result<Chunk, ReadError> {
        let read = |log: &mut Log, _| log.read(from, log.ack_offset(), max_bytes);
        let (guard, now, chunk) = self.retry(ReadError::Cold, read);
        self.leave(guard, now, chunk)
    }

    /// [`Log::offset_for_time`]. It never fails with [`ReadError::Cold`].
    pub fn offset_for_time(&self, time: Timestamp) -> Result<Option<TimeMatch>, ReadError> {
        let (guard, now, found) = self.retry(ReadError::Cold, |log, _| log.offset_for_time(time));
        self.leave(guard, now, found)
    }

    /// Runs any other method of the log, while all other users wait. Truncate only while no
    /// append is in progress: one whose batch is cut waits for the log to grow past it again.
    pub fn with<T>(&self, action: impl FnOnce(&mut Log) -> T) -> T {
        let mut guard = self.shared.lock();
        let value = action(&mut open(&mut guard).log);
        self.shared
            .announce(open(&mut guard))
            .iter()
            .for_each(Thread::unpark);
        self.leave(guard, Now::read(), value)
    }

    /// [`Log::close`].
    pub fn close(mut self) -> Result<(), Fault> {
        self.stop()
            .map_or(Ok(()), |state| state.log.close(Now::read()))
    }

    /// Repeats `attempt` after each job for as long as it fails with `not_yet`.
    fn retry<T, E: PartialEq>(
        &self,
        not_yet: E,
        mut attempt: impl FnMut(&mut Log, Now) -> Result<T, E>,
    ) -> (Guard<'_>, Now, Result<T, E>) {
        let mut now = Now::read();
        let mut guard = self.shared.lock();
        loop {
            match attempt(&mut open(&mut guard).log, now) {
                Err(error) if error == not_yet => self.shared.dispatch(open(&mut guard), now),
                outcome => return (guard, now, outcome),
            }
            guard = self.shared.job_done.wait(guard).expect(POISONED);
            now = Now::read();
        }
    }

    /// Waits, without the lock, until `holds`. False if the deadline passes first.
    fn watch(
        &self,
        mut guard: Guard<'_>,
        deadline: Option<Instant>,
        holds: impl Fn(&Log) -> bool,
    ) -> Result<bool, Fault> {
        self.shared.dispatch(open(&mut guard), Now::read());
        loop {
            let state = open(&mut guard);
            if holds(&state.log) {
                return Ok(true);
            }
            if let Some(fault) = state.log.failure() {
                return Err(fault.clone());
            }
            let left = deadline.map_or(Duration::MAX, |at| {
                at.saturating_duration_since(Instant::now())
            });
            if left.is_zero() {
                return Ok(false);
            }
            state.watchers += 1;
            (guard, _) = self
                .shared
                .changed
                .wait_timeout(guard, left)
                .expect(POISONED);
            open(&mut guard).watchers -= 1;
        }
    }

    fn leave<T>(&self, mut guard: Guard<'_>, now: Now, value: T) -> T {
        self.shared.dispatch(open(&mut guard), now);
        value
    }

    fn await_ack<'a>(
        &'a self,
        mut guard: Guard<'a>,
        end: Offset,
        mut now: Now,
    ) -> Result<(), AppendError> {
        let shared = &*self.shared;
        loop {
            let state = open(&mut guard);
            if state.log.failure().is_some() {
                return Err(AppendError::Offline);
            }
            if state.log.ack_offset() >= end {
                return self.leave(guard, now, Ok(()));
            }
            if let Some(sync) = shared.dispatch_all_but_ack(state, now) {
                drop(guard);
                let done = sync.run();
                let mut guard = shared.lock();
                let state = open(&mut guard);
                // The log keeps any fault.
                let _ = state.log.complete(done, now);
                let (woken, met) = (shared.announce(state), state.log.ack_offset() >= end);
                drop(guard);
                woken.iter().for_each(Thread::unpark);
                if met {
                    return Ok(());
                }
            } else {
                let me = thread::current();
                // After a spurious wake-up it is still queued, and must not be chosen twice to sync.
                state.waiting.retain(|(_, thread)| thread.id() != me.id());
                let place = state.waiting.partition_point(|(offset, _)| *offset <= end);
                state.waiting.insert(place, (end, me));
                drop(guard);
                thread::park();
                if shared.acknowledged.load(Ordering::Acquire) >= end.0 {
                    return Ok(());
                }
            }
            (now, guard) = (Now::read(), shared.lock());
        }
    }

    fn stop(&mut self) -> Option<State> {
        let state = self.shared.state.lock().ok()?.take();
        self.shared.signal.raise();
        // If it panicked, it has said why.
        let _ = self.background.take()?.join();
        state
    }
}

impl Drop for SharedLog {
    fn drop(&mut self) {
        self.stop();
    }
}

const POISONED: &str = "no thread panics while it holds the log";

fn open<'a>(guard: &'a mut Guard<'_>) -> &'a mut State {
    guard.as_mut().expect("only its owner closes the log")
}

impl Shared {
    fn lock(&self) -> Guard<'_> {
        self.state.lock().expect(POISONED)
    }

    fn run(&self) {
        let (mut finished, mut scrub_at) = (Vec::new(), Instant::now() + SCRUB_INTERVAL);
        loop {
            let mut guard = self.lock();
            let Some(state) = guard.as_mut() else { return };
            let now = Now::read();
            state.workers.drain(&mut finished);
            for item in finished.drain(..) {
                if let Finished::Job((), done) = item
                    && let Err(fault) = state.log.complete(done, now)
                {
                    tracing::error!("{fault}");
                }
            }
            if scrub_at <= now.instant {
                scrub_at = now.instant + SCRUB_INTERVAL;
                state.log.request_scrub();
            }
            state.wakes_at = now.instant;
            self.dispatch(state, now);
            state.wakes_at = state
                .log
                .next_deadline()
                .map_or(scrub_at, |due| due.min(scrub_at));
            let (woken, timeout) = (self.announce(state), state.wakes_at - now.instant);
            drop(guard);
            woken.iter().for_each(Thread::unpark);
            self.job_done.notify_all();
            self.signal.wait(Some(timeout));
        }
    }

    fn wake_watchers(&self, state: &State) {
        if state.watchers > 0 {
            self.changed.notify_all();
        }
    }

    fn dispatch(&self, state: &mut State, now: Now) {
        if let Some(sync) = self.dispatch_all_but_ack(state, now) {
            state.workers.submit((), sync);
        }
    }

    /// Returns the sync that writers wait for, since one of them can run it without a thread hop.
    fn dispatch_all_but_ack(&self, state: &mut State, now: Now) -> Option<Job> {
        self.wake_watchers(state);
        let mut sync = None;
        while let Some(job) = state.log.poll_job(now) {
            match job.urgency() {
                Urgency::Ack => sync = Some(job),
                _ => state.workers.submit((), job),
            }
        }
        if let Some(due) = state
            .log
            .next_deadline()
            .filter(|&due| due < state.wakes_at)
        {
            state.wakes_at = due;
            self.signal.raise();
        }
        sync
    }

    /// Publishes how far the log is acknowledged, and returns the writers to wake: those that are
    /// done, and then one more to run the next sync. It comes last so that the others can join it.
    fn announce(&self, state: &mut State) -> Vec<Thread> {
        self.wake_watchers(state);
        let acknowledged = state.log.ack_offset();
        self.acknowledged.store(acknowledged.0, Ordering::Release);
        let done = state
            .waiting
            .partition_point(|(offset, _)| *offset <= acknowledged);
        let woken = match (state.log.failure(), state.log.syncing_since()) {
            (Some(_), _) => state.waiting.len(),
            (None, Some(_)) => done,
            (None, None) => (done + 1).min(state.waiting.len()),
        };
        state
            .waiting
            .drain(..woken)
            .map(|(_, thread)| thread)
            .collect()
    }
}
