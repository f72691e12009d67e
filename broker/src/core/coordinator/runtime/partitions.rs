//! Follows the leadership of a topic's partitions, and hands each its operations.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use acklog_engine::Now;
use acklog_replication::metadata::PartitionId;
use kafka_protocol::ResponseError;

use super::logs::Logs;
use super::operation::Submission;
use super::outbox::Outbox;
use super::partition::{Environment, LedPartition};
use super::state_machine::StateMachine;
use crate::core::coordinator::rpc::{CallId, CallResult};

/// Call [`advance`](Self::advance) by [`next_deadline`](Self::next_deadline).
pub(crate) struct Runtime<S: StateMachine> {
    settings: S::Settings,
    commit_timeout: Duration,
    rng: fastrand::Rng,
    led: BTreeMap<i32, LedPartition<S>>,
    /// Those whose log has moved on.
    noticed: BTreeSet<i32>,
    /// Leadership may have changed.
    is_stale: bool,
    image_version: u64,
    /// No partition's deadline is earlier. It is corrected only when it passes.
    deadline: Option<Instant>,
}

impl<S: StateMachine> Runtime<S> {
    pub(crate) fn new(settings: S::Settings, commit_timeout: Duration, seed: u64) -> Self {
        Self {
            settings,
            commit_timeout,
            rng: fastrand::Rng::with_seed(seed),
            led: BTreeMap::new(),
            noticed: BTreeSet::new(),
            is_stale: false,
            image_version: 0,
            deadline: None,
        }
    }

    pub(crate) fn settings(&self) -> &S::Settings {
        &self.settings
    }

    /// A partition's role, high watermark or disk has moved on.
    #[inline]
    pub(crate) fn notice(&mut self, id: PartitionId) {
        if self.led.get(&id.index).is_some_and(|led| led.id == id) {
            self.noticed.insert(id.index);
        }
    }

    /// The metadata has changed, or a log has been opened.
    pub(crate) fn notice_all(&mut self) {
        self.is_stale = true;
        self.image_version += 1;
    }

    #[inline]
    pub(crate) fn next_deadline(&self, now: Instant) -> Option<Instant> {
        match self.is_stale || !self.noticed.is_empty() {
            true => Some(now),
            false => self.deadline,
        }
    }

    pub(crate) fn submit(
        &mut self,
        (index, operation): Submission<S>,
        logs: &mut dyn Logs,
        out: &mut Outbox,
        now: Now,
    ) {
        let mut env = self.environment(logs, out, now);
        let Some(led) = self.current(index, &mut env) else {
            return operation.refuse(ResponseError::NotCoordinator, env.out);
        };
        match led.check_open() {
            Ok(()) => led.run(&mut env, |state, context| operation.run(state, context)),
            Err(error) => operation.refuse(error, env.out),
        }
        self.arm(index);
    }

    /// Takes the answer to a call, if a state machine here has made it.
    pub(crate) fn answer(
        &mut self,
        call: CallId,
        result: CallResult,
        logs: &mut dyn Logs,
        out: &mut Outbox,
        now: Now,
    ) {
        let Some((&index, _)) = self.led.iter().find(|(_, led)| led.awaits(call)) else {
            return;
        };
        let mut env = self.environment(logs, out, now);
        if let Some(led) = self.current(index, &mut env) {
            led.answer(call, result, &mut env);
        }
        self.arm(index);
    }

    pub(crate) fn advance(&mut self, logs: &mut dyn Logs, out: &mut Outbox, now: Now) {
        let is_due = self.deadline.is_some_and(|at| at <= now.instant);
        let mut env = self.environment(logs, out, now);
        if std::mem::take(&mut self.is_stale) {
            self.follow_leadership(&mut env);
        }
        if is_due {
            self.deadline = None;
            self.noticed.extend(self.led.keys());
        }
        for index in std::mem::take(&mut self.noticed) {
            if self
                .current(index, &mut env)
                .is_some_and(|led| led.advance(&mut env))
            {
                self.noticed.insert(index);
            }
            self.arm(index);
        }
    }

    fn follow_leadership(&mut self, env: &mut Environment<'_>) {
        for index in Vec::from_iter(self.led.keys().copied()) {
            self.current(index, env);
        }
        let topic = env.logs.image().topic_named(S::TOPIC);
        let ids = topic
            .into_iter()
            .flat_map(|topic| topic.iter().map(|(id, _)| id));
        for id in Vec::from_iter(ids) {
            if let Some(log) = env.logs.status(id) {
                self.led.entry(id.index).or_insert_with(|| {
                    LedPartition::new(id, S::new(&self.settings, self.rng.u64(..)), log)
                });
                self.noticed.insert(id.index);
            }
        }
    }

    /// The partition, unless its leadership is over, in which case it is closed.
    fn current(&mut self, index: i32, env: &mut Environment<'_>) -> Option<&mut LedPartition<S>> {
        if !self.led.get_mut(&index)?.refresh(env.logs) {
            self.led.remove(&index)?.close(env);
            self.is_stale = true;
        }
        self.led.get_mut(&index)
    }

    fn arm(&mut self, index: i32) {
        if let Some(led) = self.led.get(&index) {
            self.is_stale |= led.has_diverged();
            self.deadline = self.deadline.into_iter().chain(led.next_deadline()).min();
        }
    }

    fn environment<'a>(
        &self,
        logs: &'a mut dyn Logs,
        out: &'a mut Outbox,
        now: Now,
    ) -> Environment<'a> {
        Environment {
            logs,
            out,
            commit_timeout: self.commit_timeout,
            image_version: self.image_version,
            now,
        }
    }
}
