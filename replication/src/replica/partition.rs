//! One replica: where its log is, what role it plays, and what it does about a faulty disk.

use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use acklog_engine::{DataDir, Fault, JobDone, Log};
use bytes::Bytes;

use super::config::LeaderEvent;
use super::context::{Context, PartitionMetadata};
use super::effect::Effect;
use super::error::PartitionError;
use super::follower::Follower;
use super::follower_state;
use super::leader::{self, Leader};
use super::loops::PeerLoop;
use super::repair::{self, Repair};
use super::storage::{self, LogEdit, LogTask, LogTaskDone, PartitionFolder, StorageError, Work};
use super::waiters::Waiters;
use super::wire::{Follow, LastBatch, Push, RangeReply, StreamId};
use crate::metadata::{Resign, ResignReason};
use crate::planted::{self, Bug};

/// How often to try again to create or cut a log on a full disk.
const TASK_RETRY: Duration = Duration::from_secs(1);

pub(super) struct Replica<T> {
    pub folder: PartitionFolder,
    /// `None` until the metadata names this replica, and again once it is deleted or moved away.
    pub metadata: Option<PartitionMetadata>,
    pub store: LogSlot,
    pub role: Role<T>,
    pub is_deleted: bool,
    pub owes_report: bool,
    pub is_dirty: bool,
    pub timer: Option<Instant>,
    has_resigned: bool,
    /// Set when a task has failed, so that it is not tried again at once.
    retry_at: Option<Instant>,
    /// Set while this broker is elected and has no log to lead with.
    stalled_at: Option<Instant>,
    /// What the leader has asked for.
    truncation: Option<LogEdit>,
    repair: Repair,
}

pub(super) enum LogSlot {
    /// Not created yet. After a failure for want of space, not before `retry_at`.
    Absent {
        retry_at: Option<Instant>,
    },
    Open(Box<Log>),
    /// With a task. Jobs that finish meanwhile wait for the log.
    WithTask(Vec<JobDone>),
    /// It did not open. Only after a want of space is that tried again before a restart.
    Failed {
        is_shortage: bool,
    },
}

pub(super) enum Role<T> {
    None,
    Leader(Leader<T>),
    Follower(Follower),
}

impl<T> Replica<T> {
    pub fn new(folder: PartitionFolder, store: LogSlot) -> Self {
        Self {
            folder,
            metadata: None,
            store,
            role: Role::None,
            is_deleted: false,
            owes_report: false,
            is_dirty: false,
            timer: None,
            has_resigned: false,
            retry_at: None,
            stalled_at: None,
            repair: Repair::default(),
            truncation: None,
        }
    }

    pub fn log(&self) -> Option<&Log> {
        match &self.store {
            LogSlot::Open(log) => Some(log),
            _ => None,
        }
    }

    pub fn log_mut(&mut self) -> Option<&mut Log> {
        match &mut self.store {
            LogSlot::Open(log) => Some(log),
            _ => None,
        }
    }

    pub fn is_faulty(&self) -> bool {
        match &self.store {
            LogSlot::Open(log) => storage::is_faulty(log),
            LogSlot::Failed { .. } => true,
            LogSlot::WithTask(_) => self.has_resigned,
            LogSlot::Absent { .. } => false,
        }
    }

    pub fn set_metadata(&mut self, metadata: PartitionMetadata, context: &mut Context<T>) {
        if let LogSlot::Open(log) = &mut self.store {
            log.set_config(metadata.topic.config.log.clone());
        }
        self.metadata = Some(metadata);
        self.take_role(context);
    }

    pub fn delete(&mut self, context: &mut Context<T>) {
        (self.metadata, self.is_deleted) = (None, true);
        self.take_role(context);
    }

    pub fn handle_job(&mut self, done: JobDone, context: &mut Context<T>) {
        match &mut self.store {
            // A fault stays with the log, where the next `advance` finds it.
            LogSlot::Open(log) => drop(log.complete(done, context.now)),
            LogSlot::WithTask(finished) => finished.push(done),
            LogSlot::Absent { .. } | LogSlot::Failed { .. } => {}
        }
        // A fetch may be waiting for this job's read.
        let has_readers = match &self.role {
            Role::Leader(_) => true,
            Role::Follower(follower) => follower.has_readers,
            Role::None => false,
        };
        if has_readers {
            context.effects.push_back(Effect::Readable(self.folder.id));
        }
    }

    pub fn handle_task(&mut self, done: LogTaskDone, context: &mut Context<T>) {
        let (topic, index) = (&self.folder.topic, self.folder.id.index);
        let store = match (done.log, &done.outcome) {
            (Some(log), _) => LogSlot::Open(log),
            (None, Ok(())) => LogSlot::Absent { retry_at: None },
            (None, Err(error)) if self.is_deleted => {
                tracing::error!("{topic}-{index}: cannot delete its files: {error}");
                LogSlot::Absent { retry_at: None }
            }
            (None, Err(error)) if error.is_shortage() && self.has_resigned => {
                LogSlot::Failed { is_shortage: true }
            }
            (None, Err(error)) if error.is_shortage() => {
                tracing::warn!("{topic}-{index}: cannot be created for now: {error}");
                let retry_at = Some(context.now.instant + TASK_RETRY);
                LogSlot::Absent { retry_at }
            }
            (None, Err(error)) => {
                tracing::error!("{topic}-{index}: offline until this broker restarts: {error}");
                LogSlot::Failed { is_shortage: false }
            }
        };
        if let LogSlot::WithTask(finished) = mem::replace(&mut self.store, store) {
            for done in finished {
                self.handle_job(done, context);
            }
        }
        // With no leader to catch up with, only a new report tells the controller of a recovery.
        self.owes_report |= self.has_resigned;
        self.has_resigned &= self.is_faulty();
        if let Some(metadata) = self.metadata.take() {
            self.set_metadata(metadata, context);
        }
        match &done.outcome {
            _ if !self.is_faulty() => self.repair = Repair::default(),
            Err(StorageError::Mismatch(_)) => return self.repair.note_mismatch(),
            Err(StorageError::Disk(Fault::Damaged(_))) => self.repair.note_unbounded(),
            _ => {}
        }
        if let Err(error) = done.outcome {
            self.retry_at = Some(context.now.instant + TASK_RETRY);
            if let (Role::Follower(follower), Some(metadata)) = (&mut self.role, &self.metadata) {
                follower.give_up(&error, metadata, context);
            }
        }
    }

    pub fn handle_follow(
        &mut self,
        follower: PeerLoop,
        id: StreamId,
        ask: (Follow, Option<LastBatch>),
        context: &mut Context<T>,
    ) {
        match (&mut self.role, &mut self.store, &self.metadata) {
            (Role::Leader(leader), LogSlot::Open(log), Some(metadata)) => {
                leader.handle_follow(follower, id, ask, metadata, log, context);
            }
            _ => follower_state::send(follower, id, Push::Retry, Bytes::new(), context),
        }
    }

    pub fn handle_push(
        &mut self,
        leader: PeerLoop,
        id: StreamId,
        push: (Push, &[u8]),
        context: &Context<T>,
    ) {
        if let (Role::Follower(follower), LogSlot::Open(log), Some(metadata)) =
            (&mut self.role, &mut self.store, &self.metadata)
            && follower.leader == leader
            && let Some(truncation) = follower.handle_push(id, push, metadata, log, context)
        {
            self.truncation = Some(truncation);
        }
    }

    pub fn handle_range(
        &mut self,
        from: (PeerLoop, StreamId),
        reply: (RangeReply, &[u8]),
        now: Instant,
    ) {
        if let LogSlot::Open(log) = &self.store {
            self.repair.handle_reply(from, reply, log, now);
        }
    }

    /// Acts on all inputs since the last call. The log may be created only if `is_folder_free`.
    pub fn advance(&mut self, dir: &Arc<DataDir>, is_folder_free: bool, context: &mut Context<T>) {
        self.resign_if_faulty(context);
        if let Some(work) = self.next_work(is_folder_free, context) {
            let task = LogTask {
                dir: dir.clone(),
                folder: self.folder.clone(),
                work,
                now: context.now,
            };
            context.effects.push_back(Effect::Task(task.into()));
        }
        if let (LogSlot::Open(log), Some(metadata)) = (&mut self.store, &self.metadata) {
            match &mut self.role {
                Role::Leader(leader) => leader.advance(metadata, log, context),
                Role::Follower(follower) => {
                    let before = log.high_watermark();
                    follower.advance(metadata, log, context);
                    if follower.has_readers && log.high_watermark() > before {
                        context.effects.push_back(Effect::Readable(metadata.id));
                    }
                }
                Role::None => {}
            }
            while let Some(job) = log.poll_job(context.now) {
                context.effects.push_back(Effect::Job(metadata.id, job));
            }
        }
        self.resign_if_faulty(context);
        self.resign_if_without_log(context);
        self.report_if_asked(context);
    }

    pub fn next_deadline(&self, context: &Context<T>) -> Option<Instant> {
        self.metadata.as_ref()?;
        let for_role = match &self.role {
            Role::Leader(leader) => leader.next_deadline(context),
            Role::Follower(follower) => follower.next_deadline(context.now.instant),
            Role::None => None,
        };
        let for_store = match &self.store {
            LogSlot::Open(log) => log.next_deadline(),
            LogSlot::Absent { retry_at } => *retry_at,
            LogSlot::WithTask(_) | LogSlot::Failed { .. } => None,
        };
        let own = [self.retry_at, self.stalled_at, self.repair.next_deadline()];
        let own = own.map(|at| at.filter(|&at| at > context.now.instant));
        [for_role, for_store].into_iter().chain(own).flatten().min()
    }

    /// Brings the role in line with the metadata and with the state of the log.
    fn take_role(&mut self, context: &mut Context<T>) {
        let is_usable = self.log().is_some() && !self.is_faulty() && self.false_epoch().is_none();
        let metadata = self.metadata.as_ref().filter(|_| is_usable);
        let wanted =
            metadata.and_then(|metadata| Some((metadata.leader?, metadata.state.leader_epoch)));
        let me = PeerLoop {
            broker: context.me,
            event_loop: context.event_loop,
        };
        let present = match &self.role {
            Role::Leader(leader) => Some((me, leader.epoch)),
            Role::Follower(follower) => Some((follower.leader, follower.epoch)),
            Role::None => None,
        };
        context.effects.push_back(Effect::Readable(self.folder.id));
        let is_orphan = wanted.is_none() && is_usable && matches!(self.role, Role::Follower(_));
        if wanted == present || (is_orphan && planted::is_on(Bug::ReportWhileFollowing)) {
            return;
        }
        // A cut that one leader asked for could remove what its successor has committed.
        self.truncation = None;
        let mut waiters = match mem::replace(&mut self.role, Role::None) {
            Role::Leader(leader) => leader.step_down(context),
            _ => Waiters::new(),
        };
        match (wanted, metadata, &self.store) {
            (Some((leader, epoch)), Some(metadata), LogSlot::Open(log)) if leader == me => {
                (context.config).observe(metadata.id, epoch, LeaderEvent::Elected(log));
                self.role = Role::Leader(Leader::new(metadata, log, context.me, waiters));
                return;
            }
            (Some((leader, epoch)), _, LogSlot::Open(log)) => {
                self.role = Role::Follower(Follower::new(leader, epoch, context.now.instant));
                if planted::is_on(Bug::TruncateToHighWatermark)
                    && log.high_watermark() < log.end_offset()
                {
                    self.truncation = Some(LogEdit::Truncate(log.high_watermark()));
                }
            }
            _ => {}
        }
        let refusal = if context
            .membership
            .image()
            .partition(self.folder.id)
            .is_none()
        {
            PartitionError::UnknownPartition
        } else if self.is_faulty() {
            PartitionError::Offline
        } else {
            PartitionError::NotLeader
        };
        waiters.refuse_everything(&refusal, &mut context.effects);
    }

    fn resign_if_faulty(&mut self, context: &mut Context<T>) {
        let Some(metadata) = self.metadata.as_ref() else {
            return;
        };
        if !self.is_faulty() {
            return;
        }
        // The controller forgets the fault of a replica that it moves away and back.
        let is_known = metadata.state.faulty.contains(&context.me);
        if self.has_resigned && (is_known || context.membership.is_resigning(metadata.id)) {
            return;
        }
        let log = self.log();
        let reason = match (log.and_then(Log::failure), log.and_then(Log::damage)) {
            _ if self.is_short_of_space() => {
                tracing::error!("{metadata}: offline until there is space");
                ResignReason::Offline
            }
            (Some(failure), _) => {
                tracing::error!("{metadata}: offline until this broker restarts: {failure}");
                ResignReason::Offline
            }
            (None, Some(damage)) if metadata.state.replicas.len() > 1 => {
                tracing::error!("{metadata}: {damage}; it will be repaired from another replica");
                ResignReason::Damaged
            }
            (None, Some(damage)) => {
                tracing::error!(
                    "{metadata}: {damage}. There is no other replica, so the partition goes offline \
                     and its files are kept. Stop the broker, then restore the folder from a \
                     backup, or give up the damaged records with `acklog dump --cut`"
                );
                ResignReason::Damaged
            }
            (None, None) => ResignReason::Offline,
        };
        context.membership.resign(Resign {
            partition: metadata.id,
            leader_epoch: metadata.state.leader_epoch,
            reason,
        });
        self.has_resigned = true;
        self.take_role(context);
    }

    fn resign_if_without_log(&mut self, context: &mut Context<T>) {
        match (&self.metadata, &self.store) {
            (Some(metadata), LogSlot::Absent { .. } | LogSlot::WithTask(_))
                if metadata.state.leader == Some(context.me) =>
            {
                let limit = context.now.instant.checked_add(context.config.lag_time_max);
                self.stalled_at = self.stalled_at.or(limit);
                leader::resign_if_stalled(self.stalled_at, metadata, context);
            }
            _ => self.stalled_at = None,
        }
    }

    /// Whether a want of space stopped recovery or a cut halfway. Opening the log again ends either.
    fn is_short_of_space(&self) -> bool {
        match &self.store {
            LogSlot::Open(log) => log.failure().is_some_and(storage::is_shortage),
            LogSlot::Failed { is_shortage } => *is_shortage,
            LogSlot::Absent { .. } | LogSlot::WithTask(_) => false,
        }
    }

    /// A faulty log is changed only once the controller has taken it out of the ISR and the ELR.
    fn may_repair(&self, context: &Context<T>) -> bool {
        self.has_resigned
            && self.retry_at.is_none_or(|at| at <= context.now.instant)
            && self.metadata.as_ref().is_some_and(|metadata| {
                !context.membership.is_resigning(metadata.id)
                    && metadata.state.faulty.contains(&context.me)
            })
    }

    fn false_epoch(&self) -> Option<LogEdit> {
        repair::correct_epoch(self.log()?, self.metadata.as_ref()?.state.leader_epoch)
    }

    fn next_edit(&mut self, context: &mut Context<T>) -> Option<LogEdit> {
        let (may_repair, false_epoch) = (self.may_repair(context), self.false_epoch());
        let (LogSlot::Open(log), Some(metadata)) = (&self.store, &self.metadata) else {
            return None;
        };
        let may_retry = self.retry_at.is_none_or(|at| at <= context.now.instant);
        let edit = match self.truncation.take() {
            Some(LogEdit::Truncate(to)) if to < log.high_watermark() => {
                let committed = log.high_watermark();
                context.committed_records_cut += (committed - to) as u64;
                tracing::error!(
                    "{metadata}: the new leader lacks offsets {to} to {}, which were committed. \
                     They are cut from this replica, and kept in files named *.committed.aside",
                    committed - 1
                );
                // Compaction may have removed earlier records in favour of the ones that are lost.
                // But a replica that may still be elected must not be left empty.
                let (state, me) = (&metadata.state, &context.me);
                let is_eligible = state.isr.contains(me) || state.elr.contains(me);
                if log.may_be_compacted_past(to) && !is_eligible {
                    tracing::warn!(
                        "{metadata}: compaction relied on those records, so the whole log is kept \
                         aside and copied again"
                    );
                    LogEdit::TruncateCommitted(log.start_offset())
                } else {
                    LogEdit::TruncateCommitted(to)
                }
            }
            Some(edit) => edit,
            None if log.failure().is_some() => return None,
            None if may_repair && log.damage().is_some() => {
                self.repair.advance(log, metadata, context)?
            }
            None => false_epoch.filter(|_| may_retry && log.damage().is_none())?,
        };
        match &edit {
            LogEdit::Truncate(to) => {
                tracing::info!("{metadata}: truncating {} to {to}", log.end_offset())
            }
            LogEdit::Reset(_) => tracing::info!("{metadata}: rebuilding from the leader"),
            LogEdit::CorrectEpoch(offset, epoch) => tracing::warn!(
                "{metadata}: the batch at offset {offset} has a leader epoch that has not begun; \
                 correcting it to {epoch}"
            ),
            _ => {}
        }
        Some(edit)
    }

    /// Takes the log out of its store, if there is blocking work to do on it.
    fn next_work(&mut self, is_folder_free: bool, context: &mut Context<T>) -> Option<Work> {
        let now = context.now.instant;
        let edit = self.next_edit(context);
        let must_reopen = self.may_repair(context) && self.is_short_of_space();
        if edit.is_none() && !must_reopen && !self.is_deleted && self.log().is_some() {
            return None;
        }
        let work = match (
            mem::replace(&mut self.store, LogSlot::WithTask(Vec::new())),
            &self.metadata,
        ) {
            (LogSlot::Open(log), _) if self.is_deleted => Work::Delete(Some(log)),
            (LogSlot::Failed { .. }, _) if self.is_deleted => Work::Delete(None),
            (_, Some(metadata)) if must_reopen => Work::Open(metadata.topic.config.log.clone()),
            (LogSlot::Open(log), _) if let Some(edit) = edit => Work::Edit(log, edit),
            (LogSlot::Absent { retry_at }, Some(metadata))
                if is_folder_free && retry_at.is_none_or(|at| at <= now) =>
            {
                Work::Open(metadata.topic.config.log.clone())
            }
            (store, _) => {
                self.store = store;
                return None;
            }
        };
        self.take_role(context);
        Some(work)
    }

    fn report_if_asked(&mut self, context: &mut Context<T>) {
        if !self.owes_report || matches!(self.store, LogSlot::WithTask(_)) {
            return;
        }
        // It may be elected for what it reports, which must then be as safe as what it acknowledges.
        if let (Some(log), Some(metadata)) = (self.log(), &self.metadata)
            && metadata.stored(log) < log.end_offset()
            && !self.is_faulty()
        {
            return;
        }
        self.owes_report = false;
        let report = storage::report(self.folder.id, self.log(), self.is_faulty());
        context.membership.report_log(report);
    }
}
