//! One member of the controller quorum, as a state machine.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use acklog_engine::Disk;

use super::active::ActiveController;
use super::consensus::{
    self, Bootstrap, Consensus, Opened, Progress, QuorumId, RaftId, TICK, UnformattedStore,
};
use super::peers::Peers;
use super::sessions::{PeerRole, Sessions};
use super::wire::{self, Heartbeat, Request, Status, ToBroker, ToVoter, WireError};
use super::{Counters, Effect, Link, Probe, VoterConfig, VoterError, VoterStats};
use crate::metadata::{AdminRequest, ClusterId, Done, FeatureLevel, Image, VoterId};

const TICKS_PER_HELLO: u64 = 10;
/// How often a voter repeats that it cannot work, and why.
const TICKS_PER_WARNING: u64 = 100;
/// A tick that is this late shows that the voter itself was stalled.
const MIN_STALL: Duration = Duration::from_millis(100);

/// Call the `handle_*` methods as things happen. Then, and by `next_deadline`, call
/// [`advance`](Self::advance) and take effects from [`poll_effect`](Self::poll_effect).
pub struct Voter {
    pub(super) config: VoterConfig,
    pub(super) raft_id: RaftId,
    /// Becomes `consensus` when the voter meets its cluster.
    pub(super) unformatted: Option<UnformattedStore>,
    pub(super) consensus: Option<Consensus>,
    pub(super) active: Option<ActiveController>,
    /// Heard from another voter, and not yet on disk.
    pub(super) offered: Option<Bootstrap>,
    /// Another voter has recovered metadata, which replaces this one's.
    pub(super) is_superseded: bool,
    /// Found while handling a message, and returned by the next `advance`.
    pub(super) failure: Option<VoterError>,
    pub(super) peers: Peers,
    pub(super) sessions: Sessions,
    /// Set at each warning interval, since a node that is refused redials several times a second.
    pub(super) may_log_refusal: bool,
    pub(super) counters: Counters,
    pub(super) effects: VecDeque<Effect>,
    pub(super) random: fastrand::Rng,
    pub(super) next_tick: Instant,
    pub(super) ticks: u64,
}

impl Voter {
    /// Locks `dir`, formatting it if it is new. `seed` must differ between any two starts.
    pub fn open(
        disk: Arc<dyn Disk>,
        dir: &Path,
        mut config: VoterConfig,
        seed: u64,
        now: Instant,
    ) -> Result<Self, VoterError> {
        config.voters = config.sorted_voters();
        if !config.voters.contains(&config.id) {
            return Err(VoterError::NotAVoter(config.id));
        }
        let mut random = fastrand::Rng::with_seed(seed);
        let (raft_id, unformatted, consensus) =
            match consensus::open(disk, dir, &config, &mut random)? {
                Opened::Unformatted(unformatted) => (unformatted.raft_id, Some(unformatted), None),
                Opened::Formed(store) => {
                    let consensus = Consensus::new(*store, random.u64(..));
                    consensus.bootstrap().cluster_id.check(config.cluster_id)?;
                    (consensus.raft_id(), None, Some(consensus))
                }
            };
        let others = config.voters.iter().copied().filter(|&id| id != config.id);
        let mut voter = Self {
            raft_id,
            unformatted,
            consensus,
            active: None,
            offered: None,
            is_superseded: false,
            failure: None,
            peers: Peers::new(others, now),
            sessions: Sessions::new(config.session_timeout, now),
            may_log_refusal: true,
            counters: Counters::default(),
            effects: VecDeque::new(),
            random,
            next_tick: now,
            ticks: 0,
            config,
        };
        voter.start_early_election(now);
        Ok(voter)
    }

    /// What this voter has applied, once it has a cluster.
    pub fn image(&self) -> Option<&Image> {
        Some(self.consensus.as_ref()?.image())
    }

    pub fn stats(&self) -> VoterStats {
        let consensus = self.consensus.as_ref();
        let members = || consensus.into_iter().flat_map(Consensus::voting_members);
        VoterStats {
            cluster_id: self.cluster_id(),
            is_active: self.active.is_some(),
            term: consensus.map_or(0, Consensus::term),
            revision: self.image().map(Image::revision).unwrap_or_default(),
            feature_level: self.feature_level(),
            voting_members: members().count(),
            is_voting: members().any(|id| id == self.raft_id),
            counters: self.counters,
        }
    }

    pub fn handle_accepted(&mut self, link: u64, now: Instant) {
        self.sessions.accept(link, now);
    }

    pub fn handle_connected(&mut self, voter: VoterId, now: Instant) {
        self.peers.connected(voter, now);
        self.send_hello(Link::Dialled(voter));
    }

    /// `was_refused` means that a dial found nobody listening.
    pub fn handle_closed(&mut self, link: Link, was_refused: bool, now: Instant) {
        match link {
            Link::Accepted(link) => self.forget(link),
            Link::Dialled(voter) => {
                self.peers.closed(voter, was_refused, now);
                if was_refused {
                    self.handle_dead_voter(voter, now);
                }
            }
        }
    }

    /// After an error, close the link and call `handle_closed`.
    pub fn handle_frame(
        &mut self,
        link: Link,
        frame: &[u8],
        now: Instant,
    ) -> Result<(), WireError> {
        let message = ToVoter::decode(frame)?;
        let (number, caller) = match link {
            Link::Dialled(voter) => return self.handle_hello_reply(voter, message, now),
            Link::Accepted(number) => match self.sessions.caller(number) {
                Some(caller) => (number, caller),
                None => return Ok(()),
            },
        };
        match (message, caller) {
            (ToVoter::Heartbeat(them), _) if them.supports < self.feature_level() => {
                self.refuse(link, format!("broker {}", them.broker), them.supports);
            }
            (ToVoter::Hello(them), _) if them.supports < self.feature_level() => {
                self.refuse(
                    link,
                    format!("voter {}", them.raft_id.voter()),
                    them.supports,
                );
            }
            (ToVoter::Hello(them), PeerRole::Unknown | PeerRole::Voter(..)) => {
                let voter = them.raft_id.voter();
                self.check_hello(&them)?;
                self.peers.saw(voter, now);
                self.note_caller(number, PeerRole::Voter(voter, them.quorum()), now);
                self.send_hello(link);
            }
            (ToVoter::Raft(message), PeerRole::Voter(voter, quorum)) => {
                if quorum == self.quorum()
                    && self.failure.is_none()
                    && message.from.voter() == voter
                    && let Some(consensus) = &mut self.consensus
                {
                    consensus.step(message);
                }
            }
            (ToVoter::Heartbeat(heartbeat), PeerRole::Unknown | PeerRole::Broker(_)) => {
                self.note_caller(number, PeerRole::Broker(heartbeat), now);
                self.handle_heartbeat(number, &heartbeat);
            }
            // It changes nothing, so it need not wait for a round that a sick quorum may not end.
            (
                ToVoter::Request(Request::Admin {
                    id,
                    request: AdminRequest::DescribeQuorum,
                }),
                PeerRole::Broker(_),
            ) => {
                if let quorum @ Some(_) = self.quorum_status(now).map(Box::new) {
                    let reply = vec![Ok(Done {
                        topic: None,
                        quorum,
                    })];
                    self.send(link, &ToBroker::AdminReply { id, reply });
                }
            }
            (ToVoter::Request(request), PeerRole::Broker(_)) => {
                if let Some(active) = &mut self.active {
                    active.enqueue(number, request)?;
                }
            }
            _ => return Err(WireError::Unexpected("the caller has another role")),
        }
        Ok(())
    }

    pub fn handle_probe_refused(&mut self, probe: &Probe) {
        if let Some(active) = &mut self.active {
            active.handle_probe_refused(probe);
        }
    }

    /// Runs timers, saves and applies Raft's work, and takes decisions. Blocks on the disk.
    pub fn advance(&mut self, now: Instant) -> Result<(), VoterError> {
        if let Some(failure) = self.failure.take() {
            return Err(failure);
        }
        self.discard_outdated_log(now)?;
        if now >= self.next_tick {
            self.tick(now);
        }
        self.peers.handle_timeout(now, &mut self.effects);
        self.form(now)?;
        while let Some(consensus) = &mut self.consensus {
            let mut progress = Progress::default();
            consensus.advance(now, &mut progress)?;
            for message in progress.messages.drain(..) {
                self.send_raft(message);
            }
            if let Some(active) = &self.active {
                active.publish(progress.commits, self.feature_level(), &mut self.effects);
            }
            self.follow_role(now);
            if !self.propose(now) {
                break;
            }
        }
        Ok(())
    }

    pub fn next_deadline(&self) -> Instant {
        let others = [
            self.peers.next_dial(),
            self.consensus.as_ref().and_then(Consensus::next_deadline),
            self.active
                .as_ref()
                .and_then(ActiveController::next_deadline),
        ];
        let others = others.into_iter().flatten();
        others.fold(self.next_tick, Instant::min)
    }

    pub fn poll_effect(&mut self) -> Option<Effect> {
        self.effects.pop_front()
    }

    /// Missed ticks are not made up for: after a stall, the others get time to be heard.
    fn tick(&mut self, now: Instant) {
        let stall = now - self.next_tick;
        if stall >= MIN_STALL {
            self.sessions.discount_stall(stall, now);
        }
        self.next_tick = now + TICK;
        self.ticks += 1;
        if let Some(consensus) = &mut self.consensus {
            consensus.tick();
        }
        if self.ticks.is_multiple_of(TICKS_PER_HELLO) {
            self.send_hello_to_all();
            for link in self.sessions.expire(now) {
                self.close(link);
            }
        }
        if self.ticks.is_multiple_of(TICKS_PER_WARNING) {
            let absent = self.peers.absent();
            match &self.consensus {
                None => tracing::warn!("a new cluster needs every voter; waiting for {absent:?}"),
                Some(consensus) if consensus.leader().is_none() && self.is_behind() => {
                    tracing::error!(
                        "the voters have no leader, and other nodes have seen later metadata than \
                         this voter has; out of reach are {absent:?}. If the voters were restored \
                         from a backup, stop the cluster and run `acklog recover`"
                    );
                }
                Some(consensus) if consensus.leader().is_none() => {
                    tracing::warn!("the voters have no leader; out of reach are {absent:?}");
                }
                Some(consensus) if self.active.is_some() => {
                    self.explain_level(consensus.image());
                }
                Some(_) => {}
            }
            self.may_log_refusal = true;
        }
    }

    pub(super) fn follow_role(&mut self, now: Instant) {
        let term = self.consensus.as_ref().and_then(Consensus::active_in);
        if term == self.active.as_ref().map(ActiveController::term) {
            return;
        }
        match term {
            Some(term) => tracing::info!("this voter is the active controller, in term {term}"),
            None => tracing::info!("this voter is no longer the active controller"),
        }
        let start =
            |(term, image)| ActiveController::new(term, &self.config, image, &self.sessions, now);
        self.active = term.zip(self.image()).map(start);
        if self.active.is_some() {
            self.peers.begin_term();
            self.send_hello_to_all();
        }
        let brokers = self.sessions.brokers();
        let brokers: Vec<_> = brokers.map(|(link, beat)| (link, *beat)).collect();
        for (link, heartbeat) in brokers {
            self.handle_heartbeat(link, &heartbeat);
        }
    }

    /// Returns whether Raft has something new to do.
    fn propose(&mut self, now: Instant) -> bool {
        let (Some(consensus), Some(active)) = (&mut self.consensus, &mut self.active) else {
            return self.consensus.as_mut().is_some_and(Consensus::begin_term);
        };
        let level = consensus.image().feature_level();
        active.probe(consensus.image(), &self.sessions, now, &mut self.effects);
        if !consensus.is_settled() {
            return false;
        }
        active.finish_round(level, &mut self.counters, &mut self.effects);
        let present = self
            .peers
            .confirmed_members_of(consensus.bootstrap().quorum());
        if consensus.replace_wiped_voters(&present) {
            return true;
        }
        let latest = FeatureLevel::LATEST;
        if level < latest
            && self.peers.below(latest).is_empty()
            && self.sessions.below(latest, consensus.image()).is_empty()
        {
            tracing::info!("every node supports feature level {latest}; raising it from {level}");
            consensus.raise_feature_level(latest);
            return true;
        }
        let records = active.decide(consensus.image(), &self.sessions, now, &mut self.random);
        if records.is_empty() {
            active.finish_round(level, &mut self.counters, &mut self.effects);
            return false;
        }
        consensus.propose(&records);
        true
    }

    /// Answers a heartbeat. The active controller first starts the broker's stream of metadata.
    fn handle_heartbeat(&mut self, link: u64, heartbeat: &Heartbeat) {
        if let (Some(consensus), Some(active)) = (&self.consensus, &mut self.active) {
            active.handle_heartbeat(link, heartbeat, consensus.image(), &mut self.effects);
        }
        self.send_status(Link::Accepted(link));
    }

    fn send_status(&mut self, link: Link) {
        let status = ToBroker::Status(Status {
            cluster_id: self.cluster_id(),
            active_in: self.active.as_ref().map(ActiveController::term),
            session_timeout: self.config.session_timeout,
        });
        self.send(link, &status);
    }

    /// Answers in a version that the node cannot read, so that it logs the cause too and hangs up.
    fn refuse(&mut self, link: Link, node: String, supports: FeatureLevel) {
        if std::mem::take(&mut self.may_log_refusal) {
            tracing::error!(
                "{node} is refused: its release supports feature level {supports}, and the \
                 cluster is at level {}. Upgrade it",
                self.feature_level()
            );
        }
        self.send_status(link);
    }

    fn explain_level(&self, image: &Image) {
        let (level, latest) = (image.feature_level(), FeatureLevel::LATEST);
        if level < latest {
            tracing::info!(
                "the cluster stays at feature level {level} until voters {:?} and brokers {:?} \
                 run a release with level {latest}; unregister any broker that is gone for good",
                self.peers.below(latest),
                Vec::from_iter(self.sessions.below(latest, image)),
            );
        }
    }

    fn note_caller(&mut self, link: u64, caller: PeerRole, now: Instant) {
        if let Some(stale) = self.sessions.heard(link, caller, now) {
            self.close(stale);
        }
    }

    fn close(&mut self, link: u64) {
        self.forget(link);
        self.effects.push_back(Effect::Close(Link::Accepted(link)));
    }

    fn forget(&mut self, link: u64) {
        self.sessions.remove(link);
        if let Some(active) = &mut self.active {
            active.forget(link);
        }
    }

    pub(super) fn send(&mut self, link: Link, message: &impl serde::Serialize) {
        let frame = wire::encode(message, self.feature_level());
        self.effects.push_back(Effect::Send(link, frame));
    }

    fn feature_level(&self) -> FeatureLevel {
        self.image().map(Image::feature_level).unwrap_or_default()
    }

    fn cluster_id(&self) -> Option<ClusterId> {
        Some(self.quorum()?.cluster_id)
    }

    pub(super) fn quorum(&self) -> Option<QuorumId> {
        Some(self.consensus.as_ref()?.bootstrap().quorum())
    }
}
