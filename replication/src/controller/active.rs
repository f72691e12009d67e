//! The active controller's working state, which ends with its term.
//!
//! It works in rounds. A round drafts records for all that is due, proposes them as one Raft
//! entry, and answers when that is applied. What arrives meanwhile waits for the next round.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::decisions::{Draft, Outcome, Recoveries, Transition};
use super::sessions::{PeerRole, Sessions};
use super::wire::{self, Heartbeat, Register, Request, ToBroker, WireError};
use super::{Counters, Effect, Link, Probe, VoterConfig};
use crate::metadata::{
    Broker, BrokerEpoch, BrokerId, BrokerState, FeatureLevel, Image, Record, Revision,
};

/// Brokers batch their requests and bound those they forward, so only a faulty one reaches this.
const MAX_QUEUED_REQUESTS: usize = 100_000;
/// A round takes no further request once it has changed this many partitions and other things.
const MAX_ROUND_WEIGHT: usize = 20_000;
/// A dying process may still accept a connection, so probes are repeated, at doubling intervals.
const FIRST_PROBE_INTERVAL: Duration = Duration::from_millis(5);
const MAX_PROBE_INTERVAL: Duration = Duration::from_millis(250);
/// Time for brokers to redial a new controller that was cut off from only a few of them.
const MIN_GRACE: Duration = Duration::from_secs(1);
/// How long a stopping broker keeps leading while its followers catch up. After that, its
/// successors are found by comparing logs.
const MAX_CATCH_UP: Duration = Duration::from_secs(1);

pub(super) struct ActiveController {
    term: u64,
    /// The links of the brokers that are sent each commit.
    subscribers: BTreeMap<u64, Subscriber>,
    queue: VecDeque<(u64, Request)>,
    /// Live brokers without a link.
    suspects: BTreeMap<BrokerId, Suspect>,
    /// For each broker that is shutting down, a revision that shows its handover.
    handovers: BTreeMap<BrokerId, Revision>,
    /// For each broker that wants to stop, until when its followers may catch up first.
    catch_up_until: BTreeMap<BrokerEpoch, Instant>,
    recoveries: Recoveries,
    no_silence_before: Instant,
    rebalance: Option<(Duration, Instant)>,
    /// The effects of the round in flight, held back until it is committed.
    outcome: Outcome,
    replies: Vec<(u64, ToBroker)>,
}

#[derive(Default)]
struct Subscriber {
    /// Waits here while another process holds the node id.
    registration: Option<Register>,
    is_due_refusal: bool,
}

struct Suspect {
    epoch: BrokerEpoch,
    probe_at: Instant,
    interval: Duration,
    is_dead: bool,
}

impl ActiveController {
    pub fn new(
        term: u64,
        config: &VoterConfig,
        image: &Image,
        sessions: &Sessions,
        now: Instant,
    ) -> Self {
        // If most brokers seem silent, it was more likely this voter that was cut off.
        let live = || image.brokers().iter().filter(|(_, b)| b.state.is_live());
        let heard = live().filter(|(id, b)| sessions.has_heard(**id, b.incarnation, now));
        let grace = match heard.count() * 2 >= live().count() {
            true => MIN_GRACE.min(config.session_timeout),
            false => config.session_timeout,
        };
        Self {
            term,
            subscribers: BTreeMap::new(),
            queue: VecDeque::new(),
            suspects: BTreeMap::new(),
            handovers: BTreeMap::new(),
            catch_up_until: BTreeMap::new(),
            recoveries: Recoveries::new(config.recovery_timeout),
            no_silence_before: now + grace,
            rebalance: config.rebalance_interval.map(|every| (every, now + every)),
            outcome: Outcome::default(),
            replies: Vec::new(),
        }
    }

    pub fn term(&self) -> u64 {
        self.term
    }

    pub fn handle_heartbeat(
        &mut self,
        link: u64,
        heartbeat: &Heartbeat,
        image: &Arc<Image>,
        effects: &mut VecDeque<Effect>,
    ) {
        if (heartbeat.cluster_id).is_some_and(|id| id != image.cluster_id()) {
            return;
        }
        let needs_image = if !image.descends_from(heartbeat.seen) {
            // The broker cannot follow our commits. The image shows it why.
            self.forget(link);
            true
        } else if let Some(subscriber) = self.subscribers.get_mut(&link) {
            subscriber.is_due_refusal = true;
            false
        } else {
            self.subscribers.insert(link, Subscriber::default());
            heartbeat.revision < image.revision()
        };
        if needs_image {
            let frame = wire::encode(&ToBroker::Image(Arc::clone(image)), image.feature_level());
            effects.push_back(Effect::Send(Link::Accepted(link), frame));
        }
    }

    /// The link's queued requests are dropped too: the broker sends them again.
    pub fn forget(&mut self, link: u64) {
        self.subscribers.remove(&link);
    }

    pub fn enqueue(&mut self, link: u64, request: Request) -> Result<(), WireError> {
        match (self.subscribers.get_mut(&link), request) {
            (None, _) => {}
            (Some(subscriber), Request::Register(register)) => {
                subscriber.registration = Some(register);
            }
            _ if self.queue.len() >= MAX_QUEUED_REQUESTS => {
                return Err(WireError::Unexpected("too many requests are waiting"));
            }
            (Some(_), request) => self.queue.push_back((link, request)),
        }
        Ok(())
    }

    pub fn publish(
        &self,
        commits: Vec<(Revision, Vec<Record>)>,
        level: FeatureLevel,
        effects: &mut VecDeque<Effect>,
    ) {
        for (revision, records) in commits {
            let frame = wire::encode(&ToBroker::Commit { revision, records }, level);
            for &link in self.subscribers.keys() {
                effects.push_back(Effect::Send(Link::Accepted(link), frame.clone()));
            }
        }
    }

    /// Probes each live broker that has no link, until it has one or is fenced.
    pub fn probe(
        &mut self,
        image: &Image,
        sessions: &Sessions,
        now: Instant,
        effects: &mut VecDeque<Effect>,
    ) {
        for (&id, broker) in image.brokers() {
            if !broker.state.is_live() || sessions.attached(id, broker.incarnation).is_some() {
                self.suspects.remove(&id);
                continue;
            }
            let suspect = self.suspects.entry(id).or_insert(Suspect {
                epoch: broker.epoch,
                probe_at: now,
                interval: FIRST_PROBE_INTERVAL,
                is_dead: false,
            });
            if !suspect.is_dead && now >= suspect.probe_at {
                suspect.probe_at = now + suspect.interval;
                suspect.interval = (suspect.interval * 2).min(MAX_PROBE_INTERVAL);
                effects.push_back(Effect::Probe(Probe {
                    broker: id,
                    epoch: broker.epoch,
                    address: broker.registration.inter_broker.clone(),
                }));
            }
        }
    }

    pub fn handle_probe_refused(&mut self, probe: &Probe) {
        if let Some(suspect) = self.suspects.get_mut(&probe.broker) {
            suspect.is_dead |= suspect.epoch == probe.epoch;
        }
    }

    /// All else that depends on time is looked at on every tick.
    pub fn next_deadline(&self) -> Option<Instant> {
        let undecided = self.suspects.values().filter(|suspect| !suspect.is_dead);
        undecided.map(|suspect| suspect.probe_at).min()
    }

    /// Starts a round. `image` must show every earlier one.
    pub fn decide(
        &mut self,
        image: &Image,
        sessions: &Sessions,
        now: Instant,
        random: &mut fastrand::Rng,
    ) -> Vec<Record> {
        let mut draft = Draft::new(image);
        for (&id, broker) in image.brokers() {
            let heartbeat = sessions.attached(id, broker.incarnation);
            if heartbeat.is_some_and(|heartbeat| heartbeat.has_saved)
                && broker.directory_epoch != Some(broker.epoch)
                && image.feature_level() >= FeatureLevel::V2
            {
                let epoch = broker.epoch;
                draft.push(Record::SetDirectoryEpoch { id, epoch });
            }
        }
        let brokers = image.brokers().iter();
        let mut transitions: Vec<_> = brokers
            .filter_map(|(&id, broker)| Some((id, self.review(id, broker, image, sessions, now)?)))
            .collect();
        transitions.retain(|&(id, transition)| {
            let epoch = image.brokers()[&id].epoch;
            let until = *self
                .catch_up_until
                .entry(epoch)
                .or_insert(now + MAX_CATCH_UP);
            let may_move =
                transition != Transition::Leaving || now >= until || draft.prepare_handover(id);
            if may_move {
                self.catch_up_until.remove(&epoch);
            }
            may_move
        });
        draft.move_brokers(&transitions);
        self.register_waiting(&mut draft, sessions, now);
        while draft.weight() < MAX_ROUND_WEIGHT
            && let Some((link, request)) = self.queue.pop_front()
        {
            if let Some(PeerRole::Broker(sender)) = sessions.caller(link) {
                self.carry_out(link, &sender, request, &mut draft, random);
            }
        }
        self.recoveries.elect(&mut draft, now);
        if let Some((every, due)) = &mut self.rebalance
            && now >= *due
        {
            *due = now + *every;
            draft.rebalance();
        }
        let (records, outcome) = draft.finish();
        self.outcome = outcome;
        records
    }

    /// Call when the records of the last round, if it had any, have been applied and published.
    pub fn finish_round(
        &mut self,
        level: FeatureLevel,
        counters: &mut Counters,
        effects: &mut VecDeque<Effect>,
    ) {
        mem::take(&mut self.outcome).report(counters);
        for (link, reply) in self.replies.drain(..) {
            if self.subscribers.contains_key(&link) {
                effects.push_back(Effect::Send(
                    Link::Accepted(link),
                    wire::encode(&reply, level),
                ));
            }
        }
    }

    fn review(
        &mut self,
        id: BrokerId,
        broker: &Broker,
        image: &Image,
        sessions: &Sessions,
        now: Instant,
    ) -> Option<Transition> {
        if broker.state != BrokerState::ShuttingDown {
            self.handovers.remove(&id);
        }
        if broker.state.is_live() {
            if self.suspects.get(&id).is_some_and(|s| s.is_dead) {
                return Some(Transition::Died);
            }
            if now >= self.no_silence_before && sessions.is_silent(id, broker.incarnation, now) {
                return Some(Transition::FellSilent);
            }
        }
        let heartbeat = sessions.attached(id, broker.incarnation)?;
        match broker.state {
            BrokerState::Fenced if !sessions.has_heard(id, broker.incarnation, now) => None,
            BrokerState::Fenced if heartbeat.wants_to_stop => Some(Transition::Stopped),
            BrokerState::Fenced => heartbeat.is_registered.then_some(Transition::Returned),
            BrokerState::Active => heartbeat.wants_to_stop.then_some(Transition::Leaving),
            BrokerState::ShuttingDown => {
                let handover = *self.handovers.entry(id).or_insert(image.revision());
                let knows = |(&id, other): (&BrokerId, &Broker)| {
                    let heartbeat = sessions.attached(id, other.incarnation);
                    other.state != BrokerState::Active
                        || heartbeat.is_some_and(|heartbeat| heartbeat.revision >= handover)
                };
                let all_know = image.brokers().iter().all(knows);
                all_know.then_some(Transition::Stopped)
            }
            BrokerState::Stopped => None,
        }
    }

    fn register_waiting(&mut self, draft: &mut Draft, sessions: &Sessions, now: Instant) {
        for (&link, subscriber) in &mut self.subscribers {
            let Some(PeerRole::Broker(sender)) = sessions.caller(link) else {
                continue;
            };
            let Some(register) = subscriber.registration.take() else {
                continue;
            };
            let id = sender.broker;
            let old = draft.image().broker(id);
            // The sender has yet to see a newer registration, and will ask again if it must.
            if old.map(|old| old.epoch) != register.replaces
                || old.is_some_and(|old| old.incarnation == sender.incarnation)
                || sender.supports < draft.image().feature_level()
            {
                continue;
            }
            // A process at another address may be alive without a link, until it is fenced.
            let holder = old.filter(|old| match sessions.attached(id, old.incarnation) {
                _ if old.state == BrokerState::Stopped => false,
                Some(_) => sessions.has_heard(id, old.incarnation, now),
                None => {
                    old.state.is_live()
                        && old.registration.inter_broker != register.registration.inter_broker
                }
            });
            if let Some(holder) = holder {
                if mem::take(&mut subscriber.is_due_refusal) {
                    let address = holder.registration.inter_broker.clone();
                    self.replies.push((link, ToBroker::IdInUse(address)));
                }
                subscriber.registration = Some(register);
            } else {
                self.suspects.remove(&id);
                draft.register(id, sender.incarnation, register);
            }
        }
    }

    fn carry_out(
        &mut self,
        link: u64,
        sender: &Heartbeat,
        request: Request,
        draft: &mut Draft,
        random: &mut fastrand::Rng,
    ) {
        let id = sender.broker;
        let broker = draft.image().broker(id);
        let Some(broker) = broker.filter(|broker| broker.incarnation == sender.incarnation) else {
            return;
        };
        match request {
            Request::Register(_) => unreachable!("registrations wait with their subscriber"),
            Request::AlterIsr(proposals) => {
                for proposal in &proposals {
                    draft.alter_isr(id, proposal);
                }
            }
            Request::Resign(resignations) => {
                for resign in &resignations {
                    draft.resign(id, resign);
                }
            }
            Request::Logs(logs) => {
                for (leader_epoch, log) in logs {
                    draft.note_recovery(id, leader_epoch, &log);
                    self.recoveries.note(draft.image(), id, leader_epoch, log);
                }
            }
            Request::ProducerIds { after } => {
                if broker.producer_ids == after {
                    draft.push(Record::GrantProducerIds(id));
                }
            }
            Request::UpdateRegistration(update) => draft.update_registration(id, update),
            Request::Admin { id, request } => {
                let reply = draft.administer(id, request, &self.recoveries, random);
                self.replies
                    .push((link, ToBroker::AdminReply { id, reply }));
            }
        }
    }
}
