//! The state machine of one broker process, from its registration to its stop.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use acklog_engine::{DataDirError, ProducerId};

use super::checkpoint::{Checkpoint, Checkpoints};
use super::outbox::Outbox;
use super::producer_ids::ProducerIds;
use super::quorum::Quorum;
use super::{Effect, Fatal, MembershipConfig, Startup, Ticket};
use crate::controller::wire::{
    self, Heartbeat, Register, Request, Status, ToBroker, ToVoter, WireError,
};
use crate::metadata::{
    AdminRequest, AlterIsr, Broker, BrokerCopy, BrokerEpoch, Changes, ClusterId, Endpoint,
    FeatureLevel, Image, Incarnation, LogReport, PartitionId, Resign, Revision, VoterId,
};

/// A process that died in silence frees its id after one session. One that holds it for this many
/// is alive.
const SESSIONS_TO_WAIT_FOR_ID: u32 = 3;

/// Call the `handle_*` methods as things happen and `handle_timeout` by `next_deadline`. After any
/// call, take effects from [`poll_effect`](Self::poll_effect) until there are none.
pub struct Membership {
    pub(super) config: MembershipConfig,
    pub(super) startup: Startup,
    pub(super) incarnation: Incarnation,
    pub(super) epoch: Option<BrokerEpoch>,
    pub(super) image: Arc<Image>,
    pub(super) changes: Changes,
    pub(super) quorum: Quorum,
    pub(super) outbox: Outbox,
    pub(super) producer_ids: ProducerIds,
    pub(super) checkpoints: Checkpoints,
    /// Effects on links, and `Registered`. They precede `Changed`, and the outbox's follow it.
    pub(super) effects: VecDeque<Effect>,
    pub(super) next_heartbeat: Instant,
    /// The next heartbeat has news for the controller, so it goes before the interval is over.
    pub(super) is_heartbeat_due: bool,
    pub(super) is_registration_due: bool,
    pub(super) has_warned_of_older_image: bool,
    pub(super) id_in_use_since: Option<Instant>,
    pub(super) phase: Phase,
    pub(super) role: LoopRole,
    pub(super) is_silent: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Running,
    Stopping { since: Instant },
    MayStop,
    Failed,
}

#[derive(Clone, Copy)]
pub(super) enum LoopRole {
    /// With what the latest update said.
    Primary {
        published: Option<(Revision, bool)>,
    },
    Mirror {
        has_quorum: bool,
    },
}

impl Membership {
    /// `seed` must differ between any two processes.
    pub fn new(config: MembershipConfig, startup: Startup, seed: u64, now: Instant) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        Self {
            incarnation: Incarnation(random.u64(..)),
            epoch: None,
            image: Arc::default(),
            changes: Changes::default(),
            quorum: Quorum::new(&config.voters, now),
            outbox: Outbox::new(config.id, random.u64(..)),
            producer_ids: ProducerIds::default(),
            checkpoints: Checkpoints::default(),
            effects: VecDeque::new(),
            next_heartbeat: now,
            is_heartbeat_due: false,
            is_registration_due: false,
            has_warned_of_older_image: false,
            id_in_use_since: None,
            phase: Phase::Running,
            role: LoopRole::Primary { published: None },
            is_silent: false,
            config,
            startup,
        }
    }

    /// Never goes backwards. Act on it only after `Registered`.
    pub fn image(&self) -> &Image {
        &self.image
    }

    /// Set from `Registered` on, and the same for the life of the process.
    pub(crate) fn epoch(&self) -> Option<BrokerEpoch> {
        self.epoch
    }

    /// What a clean stop writes in its marker. With `None` it writes no marker.
    pub(crate) fn marker_epoch(&self) -> Option<BrokerEpoch> {
        let epoch = self.epoch.or(self.startup.clean_epoch);
        epoch.filter(|_| {
            self.phase != Phase::Failed && matches!(self.role, LoopRole::Primary { .. })
        })
    }

    /// Whether this process is registered and unfenced.
    pub fn is_active(&self) -> bool {
        self.own_entry().is_some() && self.image.is_active(self.config.id)
    }

    /// Whether an active controller has been heard within the session timeout.
    pub(crate) fn has_quorum(&self, now: Instant) -> bool {
        match self.role {
            LoopRole::Primary { .. } => self.quorum.has_controller(now),
            LoopRole::Mirror { has_quorum } => has_quorum,
        }
    }

    /// Replaces any earlier proposal for the partition.
    pub(crate) fn alter_isr(&mut self, proposal: AlterIsr) {
        self.outbox.alter_isr(proposal, &self.image);
    }

    pub fn resign(&mut self, resign: Resign) {
        self.outbox.resign(resign, &self.image);
    }

    /// While this holds, a damaged replica may still be counted on: it must neither cut its log
    /// nor report a position. It turns false just before a `Changed` that names the partition.
    pub(crate) fn is_resigning(&self, partition: PartitionId) -> bool {
        self.outbox.is_resigning(partition)
    }

    /// Answers `ReportLog`. A replica without a log answers [`LogReport::empty`].
    pub(crate) fn report_log(&mut self, report: LogReport) {
        self.outbox.report_log(report);
    }

    /// Exactly one `Reply` follows, by the deadline.
    pub fn forward(&mut self, request: AdminRequest, deadline: Instant) -> Ticket {
        self.outbox.forward(request, deadline)
    }

    /// An id that no broker has given out before. `None` while the next block is on its way.
    pub fn next_producer_id(&mut self) -> Option<ProducerId> {
        self.producer_ids.take()
    }

    /// A write of the broker's copy of the metadata, if one is due. Ask before `poll_effect`, and
    /// answer with `handle_checkpoint`.
    pub(crate) fn poll_checkpoint(&mut self, now: Instant) -> Option<Checkpoint> {
        (self.keeps_copy()).then(|| self.checkpoints.poll(&self.image, now))?
    }

    /// The last write, at a stop.
    pub(crate) fn final_checkpoint(&mut self) -> Option<Checkpoint> {
        (self.keeps_copy()).then(|| self.checkpoints.take(&self.image))?
    }

    pub(crate) fn handle_checkpoint(&mut self, outcome: Result<(), DataDirError>, now: Instant) {
        self.is_heartbeat_due |= !self.checkpoints.has_saved();
        self.checkpoints.finish(outcome, &self.image, now);
    }

    pub fn handle_connected(&mut self, voter: VoterId, now: Instant) {
        self.quorum.connected(voter, now);
        self.send_heartbeat(voter);
    }

    /// The link closed, or the attempt to open it failed.
    pub fn handle_closed(&mut self, voter: VoterId, now: Instant) {
        let controller = self.quorum.controller();
        self.quorum.closed(voter, now);
        self.follow_controller(controller);
    }

    /// After an error, close the link and call `handle_closed`.
    pub fn handle_frame(
        &mut self,
        voter: VoterId,
        frame: &[u8],
        now: Instant,
    ) -> Result<(), WireError> {
        let (message, _) = wire::decode(frame)?;
        if self.phase == Phase::Failed {
            return Ok(());
        }
        self.quorum.heard(voter, now);
        match message {
            ToBroker::Status(status) => self.handle_status(voter, status, now),
            ToBroker::Image(image) => {
                if self.join(image.cluster_id())
                    && self.can_follow(&image)
                    && image.revision() > self.image.revision()
                {
                    let old = mem::replace(&mut self.image, image);
                    self.changes.note_difference(&old, &self.image);
                    self.follow_image(now);
                }
            }
            ToBroker::Commit { revision, records } => {
                let next = self.image.revision().0 + 1;
                if revision.0 > next {
                    return Err(WireError::Unexpected("a gap in the metadata"));
                } else if revision.0 == next {
                    Arc::make_mut(&mut self.image).apply(&records, &mut self.changes);
                    self.follow_image(now);
                }
            }
            ToBroker::AdminReply { id, reply } => self.outbox.answered(Ticket(id), reply),
            ToBroker::IdInUse(holder) => self.handle_id_in_use(holder, now),
        }
        Ok(())
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        if self.phase == Phase::Failed {
            return;
        }
        let controller = self.quorum.controller();
        self.quorum.handle_timeout(now, &mut self.effects);
        self.follow_controller(controller);
        if now >= self.next_heartbeat {
            self.next_heartbeat = now + self.heartbeat_interval();
            for voter in self.quorum.connected_voters() {
                self.send_heartbeat(voter);
            }
            self.outbox.repeat_resignations();
        }
        self.outbox.expire(now);
        self.check_stop(now);
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        let stop = match self.phase {
            Phase::Failed => return None,
            Phase::Stopping { since } => Some(self.stop_deadline(since)),
            Phase::Running | Phase::MayStop => None,
        };
        let others = [
            self.quorum.next_dial(),
            self.outbox.next_deadline(),
            self.checkpoints.next_deadline(),
            stop,
        ];
        let deadlines = others.into_iter().flatten();
        deadlines.chain([self.next_heartbeat]).min()
    }

    /// Requests made since the last call leave together.
    pub fn poll_effect(&mut self) -> Option<Effect> {
        if let Some(effect) = self.effects.pop_front() {
            return Some(effect);
        }
        if self.phase == Phase::Failed {
            return None;
        }
        if self.epoch.is_some() && !self.changes.is_empty() {
            let changes = mem::take(&mut self.changes);
            self.outbox.ask_for_logs(&changes, &self.image);
            return Some(Effect::Changed(changes));
        }
        if let Some(effect) = self.outbox.poll_effect() {
            return Some(effect);
        }
        self.send_requests();
        self.effects.pop_front()
    }

    fn handle_status(&mut self, voter: VoterId, status: Status, now: Instant) {
        // One voter with the wrong disk must not stop the brokers, and it never becomes active.
        let active_cluster = status.active_in.and(status.cluster_id);
        if active_cluster.is_some_and(|id| !self.join(id)) {
            return;
        }
        let controller = self.quorum.controller();
        self.quorum.note_status(voter, status, now);
        self.follow_controller(controller);
        self.next_heartbeat = self.next_heartbeat.min(now + self.heartbeat_interval());
    }

    fn handle_id_in_use(&mut self, holder: Endpoint, now: Instant) {
        let id = self.config.id;
        let since = *self.id_in_use_since.get_or_insert_with(|| {
            tracing::warn!("node.id {id} is held by a broker at {holder}; waiting for it to end");
            now
        });
        let timeout = self.quorum.session_timeout() * SESSIONS_TO_WAIT_FOR_ID;
        if self.epoch.is_none() && now >= since + timeout {
            self.fail(Fatal::IdInUse { id, holder });
        }
    }

    /// Whether we belong to this cluster. A broker with an empty disk joins the first it meets.
    fn join(&mut self, theirs: ClusterId) -> bool {
        let ours = *self.startup.cluster_id.get_or_insert(theirs);
        if ours != theirs {
            self.fail(Fatal::WrongCluster { ours, theirs });
        }
        ours == theirs
    }

    /// The latest metadata that this process or the one before it has seen.
    fn seen(&self) -> &Image {
        match &self.startup.copy {
            Some(copy) if self.image.revision() == Revision(0) => &copy.image,
            _ => &self.image,
        }
    }

    /// An older image may come from a deposed controller, so it is only ignored.
    fn can_follow(&mut self, image: &Image) -> bool {
        if image.descends_from(self.seen().position()) {
            return true;
        }
        let (ours, theirs) = (self.seen().revision(), image.revision());
        if !self.seen().descends_from(image.position()) {
            self.fail(Fatal::Diverged { ours, theirs });
        } else if !mem::replace(&mut self.has_warned_of_older_image, true) {
            tracing::warn!(
                "ignoring a controller at revision {theirs}, as this broker has seen {ours}. If \
                 the voters were restored from a backup, stop the cluster and run `acklog recover`"
            );
        }
        false
    }

    fn keeps_copy(&self) -> bool {
        self.epoch.is_some() && self.marker_epoch().is_some()
    }

    /// A new controller knows nothing of what its predecessor was asked.
    fn follow_controller(&mut self, before: Option<(u64, VoterId)>) {
        if self.quorum.controller() != before {
            self.is_heartbeat_due = true;
            self.is_registration_due = true;
            self.id_in_use_since = None;
            self.outbox.repeat_all();
            self.producer_ids.ask_again();
        }
    }

    fn follow_image(&mut self, now: Instant) {
        self.is_heartbeat_due = true;
        let id = self.config.id;
        match (self.own_entry(), self.epoch) {
            (Some(entry), known) => {
                let (epoch, block) = (entry.epoch, entry.producer_ids);
                self.is_registration_due = self.has_partial_registration();
                self.producer_ids.grant(block);
                if known.is_none() {
                    self.epoch = Some(epoch);
                    (self.startup.logs, self.startup.copy) = (Vec::new(), None);
                    self.changes.deleted.clear();
                    let cluster_id = self.image.cluster_id();
                    self.effects
                        .push_back(Effect::Registered { cluster_id, epoch });
                }
            }
            (None, Some(_)) => {
                let other = self.image.broker(id);
                let by = other.map(|other| other.registration.inter_broker.clone());
                let replaced = by.map(|by| Fatal::Replaced { id, by });
                return self.fail(replaced.unwrap_or(Fatal::Unregistered { id }));
            }
            (None, None) => self.is_registration_due |= self.changes.brokers.remove(&id),
        }
        self.outbox.settle(&self.image);
        self.check_stop(now);
    }

    fn send_requests(&mut self) {
        let Some((_, controller)) = self.quorum.controller().filter(|_| !self.is_silent) else {
            return;
        };
        if mem::take(&mut self.is_heartbeat_due) {
            self.send_heartbeat(controller);
        }
        let mut requests = Vec::new();
        if self.epoch.is_some() {
            if mem::take(&mut self.is_registration_due) && self.has_partial_registration() {
                let registration = self.config.registration.clone();
                requests.push(Request::UpdateRegistration(registration));
            }
            self.outbox.take_requests(&mut requests);
            let after = self.producer_ids.take_request();
            requests.extend(after.map(|after| Request::ProducerIds { after }));
        } else if mem::take(&mut self.is_registration_due) && self.phase == Phase::Running {
            requests.push(Request::Register(Register {
                replaces: self.image.broker(self.config.id).map(|old| old.epoch),
                clean_epoch: self.startup.clean_epoch,
                registration: self.config.registration.clone(),
                logs: self.startup.logs.clone(),
                directory_epoch: (self.startup.copy.as_ref())
                    .map(BrokerCopy::epoch)
                    .unwrap_or_default(),
            }));
        }
        for request in requests {
            self.send(controller, &ToVoter::Request(request));
        }
    }

    fn send_heartbeat(&mut self, voter: VoterId) {
        if self.is_silent {
            return;
        }
        let heartbeat = Heartbeat {
            broker: self.config.id,
            incarnation: self.incarnation,
            cluster_id: self.startup.cluster_id,
            revision: self.image.revision(),
            is_registered: self.epoch.is_some() && !self.checkpoints.is_writing_first(),
            wants_to_stop: self.phase != Phase::Running,
            seen: self.seen().position(),
            has_saved: self.checkpoints.has_saved(),
            supports: FeatureLevel::LATEST,
        };
        self.send(voter, &ToVoter::Heartbeat(heartbeat));
    }

    fn send(&mut self, voter: VoterId, message: &ToVoter) {
        let frame = wire::encode(message, self.seen().feature_level());
        self.effects.push_back(Effect::Send(voter, frame));
    }

    fn heartbeat_interval(&self) -> Duration {
        let longest = self.quorum.session_timeout() / 3;
        self.config.heartbeat_interval.min(longest)
    }

    /// Whether this process registered at a feature level that left some of it out.
    fn has_partial_registration(&self) -> bool {
        let own = self.own_entry().map(|entry| &entry.registration);
        self.image.feature_level() >= FeatureLevel::V2
            && own.is_some_and(|own| own.growing_topics != self.config.registration.growing_topics)
    }

    pub(super) fn own_entry(&self) -> Option<&Broker> {
        let entry = self.image.broker(self.config.id);
        entry.filter(|entry| entry.incarnation == self.incarnation)
    }

    fn fail(&mut self, fatal: Fatal) {
        self.phase = Phase::Failed;
        self.effects.push_back(Effect::Fatal(fatal));
    }
}
