//! Starting, watching and finishing a run.

use std::cell::OnceCell;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};
use std::{fmt, io};

use rustix::thread::{CpuSet, sched_setaffinity};

use super::actor::Actor;
use super::audit::{AuditCollector, ReadPass, RemovalRules};
use super::failure::Failure;
use super::layout::Layout;
use super::meter::Meter;
use super::results;
use super::run_state::RunState;
use super::schedule::nanos;
use super::shell::{Discovery, EventLoop, Groups, MetadataPoller, RunHandle, discover};
use super::{LoadError, Options, Workload, clients};
use crate::results::{Latencies, Measurement, StealMeter};

/// For the second pass over a partition that the first has already waited for in vain.
const SECOND_PASS_TIMEOUT: Duration = Duration::from_secs(1);
/// Lets the threads start before the first record is due.
const HEAD_START: Duration = Duration::from_millis(1);
/// Leaves half of the machine to brokers that run on it too.
const PROCESSORS_PER_THREAD: usize = 2;
const MAX_CHOSEN_THREADS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    WarmingUp,
    Measuring,
    /// The window has closed, and some records still wait for their outcome.
    Settling,
    /// Every record has its outcome.
    Sent,
}

/// Counts since the start, the warm-up included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    pub stage: Stage,
    pub sent: u64,
    pub acked: u64,
    /// Records in attempts that failed.
    pub failed: u64,
    pub read: u64,
}

/// A run in progress, on threads of its own. Dropping it abandons the run.
///
/// ```no_run
/// use acklog_loadgen::load::{Load, Options, Workload};
///
/// let options = Options {
///     bootstrap: vec!["127.0.0.1:9092".into()],
///     topics: vec!["trial".into()],
///     ..Options::default()
/// };
/// let measurement = Load::start(&options, &Workload::default())?.finish(false)?;
/// assert_eq!(measurement.audit.lost, 0);
/// # Ok::<(), acklog_loadgen::load::LoadError>(())
/// ```
pub struct Load {
    handle: Arc<RunHandle>,
    threads: Vec<JoinHandle<Result<Meter, LoadError>>>,
    steal: StealMeter,
    discovery: Box<Discovery>,
    groups: Groups,
}

impl Load {
    /// Waits until every partition has a leader, connects, and starts the warm-up.
    pub fn start(options: &Options, workload: &Workload) -> Result<Self, LoadError> {
        Self::start_when(options, workload, Instant::now)
    }

    /// Once connected, it asks `zero` when to start, so that several runs can start together.
    pub(crate) fn start_when(
        options: &Options,
        workload: &Workload,
        zero: impl FnOnce() -> Instant,
    ) -> Result<Self, LoadError> {
        workload.validate()?;
        let discovery = discover(options, workload)?;
        let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let layout = Layout {
            workload: workload.clone(),
            run: (options.stamp).unwrap_or_else(|| uuid::Uuid::new_v4().as_fields().0.max(1)),
            topics: discovery.topics.clone(),
            start_offsets: discovery.start_offsets.clone(),
            unix_ms: since_1970.as_millis() as u64,
            timeline_step: options.timeline_step,
        };
        workload.check_size(layout.topics.len() as u64, layout.partitions() as u64)?;
        let threads = thread_count(&layout, options);
        let mut shared = RunState::new(layout, threads);
        shared.recent_acks = options.stamp.map(|_| Mutex::default());
        let shared = Arc::new(shared);
        let groups = Groups::join(&discovery, &shared)?;
        let refresh = workload.behaviour().refresh;
        let handle = Arc::new(RunHandle {
            collector: Mutex::new(AuditCollector::new(&shared.layout)),
            shared,
            metadata: MetadataPoller::open(&discovery, refresh).map_err(LoadError::System)?,
            origin: OnceLock::new(),
            reported: Condvar::new(),
            is_abandoned: false.into(),
        });
        let mut load = Self {
            handle: handle.clone(),
            threads: Vec::new(),
            steal: StealMeter::start(),
            discovery: Box::new(discovery),
            groups,
        };

        let producers = clients::producers(&handle.shared, &load.discovery.producer_ids);
        let mut loops = Vec::new();
        for actors in assign_threads(producers, clients::consumers(&handle.shared), threads) {
            let mut event_loop = EventLoop::new(handle.clone(), Some(loops.len()), actors)
                .map_err(LoadError::System)?;
            event_loop.connect().map_err(LoadError::System)?;
            loops.push(event_loop);
        }
        let origin = *handle
            .origin
            .get_or_init(|| zero().max(Instant::now() + HEAD_START));
        for event_loop in loops {
            let (handle, cpus) = (handle.clone(), options.cpus.clone());
            let thread = thread::Builder::new().name("load".into()).spawn(move || {
                let mut abandon_on_failure = AbandonOnDrop(Some(handle));
                pin(&cpus).map_err(|cause| LoadError::Pinning { cpus, cause })?;
                thread::sleep(origin.saturating_duration_since(Instant::now()));
                let meter = event_loop.run().map_err(LoadError::System)?;
                abandon_on_failure.0 = None;
                Ok(meter)
            });
            load.threads.push(thread.map_err(LoadError::System)?);
        }
        Ok(load)
    }

    /// When the measured window opens: time zero of the timeline.
    pub(crate) fn window_opens(&self) -> Instant {
        let origin = self.handle.origin.get().expect("it has started");
        *origin + self.handle.shared.layout.workload.warmup
    }

    pub fn progress(&self) -> Progress {
        let (now, window) = (self.handle.now(), self.handle.shared.window());
        let stage = match now {
            _ if self.wait(Duration::ZERO) => Stage::Sent,
            _ if now >= window.closes => Stage::Settling,
            _ if now >= window.opens => Stage::Measuring,
            _ => Stage::WarmingUp,
        };
        let counts = self.handle.shared.counts();
        Progress {
            stage,
            sent: counts.sent,
            acked: counts.acked,
            failed: counts.failed,
            read: counts.read,
        }
    }

    /// The ack latencies since the last call, if the run has a [stamp](Options::stamp).
    pub(crate) fn take_ack_latencies(&self) -> Latencies {
        let recent = self.handle.shared.recent_acks.as_ref();
        recent.map_or_else(Latencies::default, |recent| {
            std::mem::take(&mut recent.lock().expect("no loop panics"))
        })
    }

    pub(crate) fn last_failure(&self) -> Option<Failure> {
        self.handle.shared.last_failure.load()
    }

    /// Waits at most `timeout` for [`Stage::Sent`], and says whether it was reached. A run that
    /// has failed counts as sent, and `finish` gives its error.
    pub fn wait(&self, timeout: Duration) -> bool {
        let is_sending = |collector: &mut AuditCollector| {
            !collector.is_sent() && !self.handle.is_abandoned.load(Ordering::Acquire)
        };
        let waited = self
            .handle
            .reported
            .wait_timeout_while(self.collector(), timeout, is_sending);
        !waited.expect("no loop panics").1.timed_out()
    }

    /// Closes the window now. The run then ends as it would have at its planned end.
    pub fn stop(&self) {
        self.stop_after(Duration::ZERO);
    }

    /// Closes the window this long after the start, or now if that has passed.
    pub(crate) fn stop_after(&self, time: Duration) {
        self.handle.shared.stop(nanos(time).max(self.handle.now()));
        self.handle.metadata.wake_all();
    }

    /// Waits for [`Stage::Sent`], reads what is left and audits. Heal the cluster first. The log
    /// is read again, and the measurement marked as disturbed, if `after_faults` says so, and also
    /// if the run itself saw a leader change or a connection break.
    pub fn finish(self, after_faults: bool) -> Result<Measurement, LoadError> {
        self.finish_inspecting(after_faults, |_| {})
    }

    /// Shows the threads' meters to `look` before they are summed up.
    pub(super) fn finish_inspecting(
        mut self,
        after_faults: bool,
        look: impl FnOnce(&[Meter]),
    ) -> Result<Measurement, LoadError> {
        while !self.wait(Duration::from_secs(60)) {}
        let steal = self.steal.share();
        let (handle, shared) = (self.handle.clone(), self.handle.shared.clone());
        let workload = &shared.layout.workload;
        if let Some(size) = workload
            .transaction
            .filter(|_| shared.has_open_transaction())
        {
            // If that fails, the audit finds the records behind them unavailable.
            let _ = self.discovery.abort_transactions(size);
        }
        handle.metadata.become_eager();
        shared.begin_drain(self.collector().expected());
        handle.metadata.wake_all();
        let join = |thread: JoinHandle<_>| {
            thread
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        let meters = self
            .threads
            .drain(..)
            .map(join)
            .collect::<Result<Vec<_>, _>>()?;

        let (commits, failed_commits) = self.groups.leave();
        let live = self.collector().take_pass();
        if !handle.metadata.leaders_never_changed() || after_faults {
            shared.disturb();
        }
        let cleanups = OnceCell::new();
        let rules = |passes: &[&ReadPass]| RemovalRules {
            layout: &shared.layout,
            cleanups: match passes.iter().any(|pass| pass.saw_removal()) {
                true => cleanups.get_or_init(|| self.discovery.cleanups()),
                false => &[][..],
            },
            age: Duration::from_nanos(handle.now()),
        };
        let is_conclusive = !shared.was_disturbed()
            && live.is_complete()
            && !self.collector().doubts(&live, &rules(&[&live]));
        let reread = if is_conclusive {
            ReadPass::default()
        } else {
            let timeout = match live.is_complete() || live.is_empty() {
                true => workload.drain_timeout,
                false => workload.drain_timeout.min(SECOND_PASS_TIMEOUT),
            };
            let auditors = clients::auditors(&shared, nanos(timeout));
            EventLoop::new(handle.clone(), None, auditors)
                .and_then(EventLoop::run)
                .map_err(LoadError::System)?;
            self.collector().take_pass()
        };
        let rules = rules(&[&live, &reread]);
        let acked_offsets = |partition| shared.acked_offsets(partition).clone();
        let finding = self
            .collector()
            .audit(&live, &reread, &rules, acked_offsets);
        look(&meters);
        let mut measurement = results::measurement(&shared, meters, finding);
        measurement.generator.steal = steal;
        (measurement.commits, measurement.failed_commits) = (commits, failed_commits);
        Ok(measurement)
    }

    fn collector(&self) -> MutexGuard<'_, AuditCollector> {
        self.handle.collector.lock().expect("no loop panics")
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.handle.abandon();
        self.handle.metadata.close();
        for thread in self.threads.drain(..) {
            // Nobody is left to want its measurement, or its error.
            let _ = thread.join();
        }
    }
}

impl fmt::Debug for Load {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Load").field(&self.progress()).finish()
    }
}

/// Ends the whole run when one of its threads fails or panics.
struct AbandonOnDrop(Option<Arc<RunHandle>>);

impl Drop for AbandonOnDrop {
    fn drop(&mut self) {
        if let Some(handle) = &self.0 {
            handle.abandon();
        }
    }
}

fn thread_count(layout: &Layout, options: &Options) -> usize {
    let processors = thread::available_parallelism().map_or(1, usize::from);
    let wanted = match (layout.workload.threads as usize, options.cpus.len()) {
        (0, 0) => (processors / PROCESSORS_PER_THREAD).clamp(1, MAX_CHOSEN_THREADS),
        (0, pinned) => pinned,
        (threads, _) => threads,
    };
    wanted.min(layout.producers() + layout.consumer_places().count())
}

/// Given two threads or more, producers and consumers share none.
fn assign_threads(
    mut producers: Vec<Box<dyn Actor>>,
    consumers: Vec<Box<dyn Actor>>,
    threads: usize,
) -> Vec<Vec<Box<dyn Actor>>> {
    if threads == 1 {
        producers.extend(consumers);
        return vec![producers];
    }
    let fair = threads
        .div_ceil(2)
        .max(threads.saturating_sub(consumers.len()));
    let producing = fair.min(producers.len());
    let mut by_thread: Vec<_> = (0..threads).map(|_| Vec::new()).collect();
    for (index, producer) in producers.into_iter().enumerate() {
        by_thread[index % producing].push(producer);
    }
    for (index, consumer) in consumers.into_iter().enumerate() {
        by_thread[producing + index % (threads - producing)].push(consumer);
    }
    by_thread
}

fn pin(cpus: &[usize]) -> io::Result<()> {
    if cpus.is_empty() {
        return Ok(());
    }
    let mut set = CpuSet::new();
    for &cpu in cpus {
        if cpu >= CpuSet::MAX_CPU {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        set.set(cpu);
    }
    Ok(sched_setaffinity(None, &set)?)
}
