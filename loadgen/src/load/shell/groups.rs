//! Makes each subscription's consumers a group that commits. Each member has a thread for its
//! requests to the coordinator, so the consumer that it stands for goes on fetching meanwhile.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use acklog_protocol::client::{self, Cluster, GroupMember};
use crossbeam::channel::{self, Receiver, RecvTimeoutError, Sender};

use super::discovery::{Discovery, SETUP_TIMEOUT};
use crate::load::LoadError;
use crate::load::run_state::RunState;

/// The default of stock clients.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(3);
/// While a member has no partitions.
const JOIN_INTERVAL: Duration = Duration::from_millis(20);
/// How soon a member that commits after every read notices one.
const SHORTEST_COMMIT_INTERVAL: Duration = Duration::from_millis(1);
/// A last commit is not worth holding up the result for longer.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(2);

/// Dropping it makes the members leave.
pub(in crate::load) struct Groups {
    /// Nothing is sent. Closing it is the signal.
    stop: Option<Sender<()>>,
    /// Each member says once how its joining ended, and closes its end when it has left.
    joined: Receiver<Result<(), client::Error>>,
    commits: Arc<Commits>,
}

#[derive(Default)]
struct Commits {
    succeeded: AtomicU64,
    failed: AtomicU64,
}

struct Member {
    client: GroupMember,
    shared: Arc<RunState>,
    subscription: usize,
    /// As numbered over all topics.
    partitions: Vec<usize>,
    commits: Arc<Commits>,
}

impl Groups {
    /// Returns once every member has its partitions. Without a group there are no members.
    pub fn join(discovery: &Discovery, shared: &Arc<RunState>) -> Result<Self, LoadError> {
        let ((stop, stopped), (report, joined)) = (channel::bounded(0), channel::unbounded());
        let (layout, commits) = (&shared.layout, Arc::<Commits>::default());
        let (mut members, prefixes) = (0, layout.workload.group.iter());
        for (prefix, place) in prefixes.flat_map(|p| layout.consumer_places().map(move |c| (p, c)))
        {
            let (topic, subscription) = (place.topic, place.subscription);
            let partitions: Vec<_> = place.partitions().collect();
            let indexes = (partitions.iter()).map(|p| (p - topic.partitions.start) as i32);
            let client = GroupMember::new(
                Cluster::connect_with(&discovery.bootstrap, discovery.client_options.clone())?,
                format!("{prefix}-{:08x}-{subscription}-{}", layout.run, topic.name),
                place.count,
                topic.name.clone(),
                indexes.collect(),
            );
            let member = Member {
                client,
                shared: shared.clone(),
                subscription,
                partitions,
                commits: commits.clone(),
            };
            let (report, stopped) = (report.clone(), stopped.clone());
            let thread = std::thread::Builder::new().name("load-group".into());
            (thread.spawn(move || member.run(&report, &stopped))).map_err(LoadError::System)?;
            members += 1;
        }
        joined.iter().take(members).collect::<Result<(), _>>()?;
        Ok(Self {
            stop: Some(stop),
            joined,
            commits,
        })
    }

    /// Commits once more and leaves. Returns how many commits succeeded, and how many failed.
    pub fn leave(&mut self) -> (u64, u64) {
        self.stop = None;
        let _ = self.joined.recv_timeout(LEAVE_TIMEOUT);
        let Commits { succeeded, failed } = &*self.commits;
        (succeeded.load(Relaxed), failed.load(Relaxed))
    }
}

impl Member {
    fn run(mut self, report: &Sender<Result<(), client::Error>>, stopped: &Receiver<()>) {
        let goes_on = |pause| stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout);
        // If the run was abandoned, nobody is listening.
        let _ = report.send(self.wait_for_partitions(goes_on));

        let interval = (self.shared.layout.workload.commit_interval).max(SHORTEST_COMMIT_INTERVAL);
        let (mut last_poll, mut last_commit) = (Instant::now(), Instant::now());
        let mut committed = self.positions();
        loop {
            let poll_interval = match self.client.is_assigned() {
                true => HEARTBEAT_INTERVAL,
                false => JOIN_INTERVAL,
            };
            let until_poll = poll_interval.saturating_sub(last_poll.elapsed());
            let is_last = !goes_on(until_poll.min(interval.saturating_sub(last_commit.elapsed())));
            if is_last || last_commit.elapsed() >= interval {
                last_commit = Instant::now();
                self.commit_if_moved(&mut committed);
            }
            if is_last {
                // Otherwise its session times out.
                let _ = self.client.leave();
                return;
            }
            if last_poll.elapsed() >= poll_interval {
                // The next poll tries again, and until one succeeds the commits fail.
                let _ = self.client.poll();
                last_poll = Instant::now();
            }
        }
    }

    fn wait_for_partitions(
        &mut self,
        goes_on: impl Fn(Duration) -> bool,
    ) -> Result<(), client::Error> {
        let deadline = Instant::now() + SETUP_TIMEOUT;
        loop {
            let outcome = self.client.poll();
            if self.client.is_assigned() {
                return Ok(());
            }
            let may_pass = outcome.as_ref().err().is_none_or(GroupMember::can_go_on);
            if !may_pass || Instant::now() >= deadline || !goes_on(JOIN_INTERVAL) {
                let subject = "all members of a consumer group to join".into();
                return outcome.and(Err(client::Error::TimedOut { subject }));
            }
        }
    }

    fn commit_if_moved(&mut self, committed: &mut Vec<acklog_protocol::Offset>) {
        let positions = self.positions();
        if positions == *committed {
            return;
        }
        if self.client.is_assigned() && self.client.commit(&positions).is_ok() {
            self.commits.succeeded.fetch_add(1, Relaxed);
        } else {
            self.commits.failed.fetch_add(1, Relaxed);
        }
        *committed = positions;
    }

    fn positions(&self) -> Vec<acklog_protocol::Offset> {
        let position = |&partition| self.shared.position(self.subscription, partition);
        self.partitions.iter().map(position).collect()
    }
}
