//! The links that a voter dials to the other voters, and what those have said about themselves.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use super::consensus::{QuorumId, RaftId};
use super::redial::{RedialAction, RedialTimer};
use super::wire::VoterHello;
use super::{Effect, Link};
use crate::metadata::{FeatureLevel, NodeProgress, Revision, VoterId};

/// Voters send a hello every second, so a link that is silent for this long is dead.
const MAX_SILENCE: Duration = Duration::from_secs(4);

pub(super) struct Peers(BTreeMap<VoterId, Peer>);

struct Peer {
    link: RedialTimer,
    /// The latest answer on the present link, so never that of an earlier process.
    hello: Option<VoterHello>,
    is_dead: bool,
    /// It outlasts the link, to show how far an absent voter had come.
    last_report: Option<Report>,
}

#[derive(Clone, Copy)]
struct Report {
    revision: Revision,
    at: Instant,
    caught_up_at: Option<Instant>,
}

impl Peers {
    pub fn new(others: impl Iterator<Item = VoterId>, now: Instant) -> Self {
        let peer = || Peer {
            link: RedialTimer::new(now),
            hello: None,
            is_dead: false,
            last_report: None,
        };
        Self(others.map(|id| (id, peer())).collect())
    }

    pub fn contains(&self, id: VoterId) -> bool {
        self.0.contains_key(&id)
    }

    pub fn is_up(&self, id: VoterId) -> bool {
        self.0.get(&id).is_some_and(|peer| peer.link.is_up())
    }

    /// Whether the last attempt to dial was refused.
    pub fn is_dead(&self, id: VoterId) -> bool {
        self.0.get(&id).is_some_and(|peer| peer.is_dead)
    }

    pub fn up(&self) -> impl Iterator<Item = VoterId> {
        self.0.keys().copied().filter(|&id| self.is_up(id))
    }

    pub fn connected(&mut self, id: VoterId, now: Instant) {
        if let Some(peer) = self.0.get_mut(&id) {
            peer.link.connected(now);
            peer.is_dead = false;
        }
    }

    pub fn closed(&mut self, id: VoterId, was_refused: bool, now: Instant) {
        if let Some(peer) = self.0.get_mut(&id) {
            peer.link.closed(now);
            peer.hello = None;
            peer.is_dead = was_refused;
        }
    }

    /// The voter has dialled us.
    pub fn saw(&mut self, id: VoterId, now: Instant) {
        if let Some(peer) = self.0.get_mut(&id) {
            peer.link.dial_soon(now);
            peer.is_dead = false;
        }
    }

    /// Returns whether the voter is new, or has another identity than in its last hello.
    pub fn answered(&mut self, id: VoterId, hello: VoterHello, now: Instant) -> bool {
        self.0.get_mut(&id).is_some_and(|peer| {
            peer.link.heard(now);
            let identity = |hello: &VoterHello| (hello.raft_id, hello.quorum());
            let after = identity(&hello);
            peer.hello.replace(hello).as_ref().map(identity) != Some(after)
        })
    }

    /// Notes what a voter has applied, while this one has applied `own`.
    pub fn note_revision(&mut self, id: VoterId, revision: Revision, own: Revision, now: Instant) {
        if let Some(peer) = self.0.get_mut(&id) {
            let earlier = peer.last_report.and_then(|it| it.caught_up_at);
            peer.last_report = Some(Report {
                revision,
                at: now,
                caught_up_at: (revision >= own).then_some(now).or(earlier),
            });
        }
    }

    pub fn progress(&self, now: Instant) -> impl Iterator<Item = (VoterId, Option<NodeProgress>)> {
        let progress = move |report: Report| NodeProgress {
            revision: report.revision,
            since_heard: now - report.at,
            since_caught_up: report.caught_up_at.map(|at| now - at),
        };
        (self.0.iter()).map(move |(&id, peer)| (id, peer.last_report.map(progress)))
    }

    /// Every other voter's id, if all are present and none has a cluster.
    pub fn all_blank(&self) -> Option<Vec<RaftId>> {
        let blank_id = |peer: &Peer| {
            let hello = peer.hello.as_ref()?;
            let is_blank = hello.bootstrap.is_none();
            is_blank.then_some(hello.raft_id)
        };
        self.0.values().map(blank_id).collect()
    }

    /// The other voters that are not known to support `level`.
    pub fn below(&self, level: FeatureLevel) -> Vec<i32> {
        let supports = |peer: &Peer| peer.hello.as_ref().map(|them| them.supports);
        let below = (self.0.iter()).filter(|(_, peer)| supports(peer) < Some(level));
        below.map(|(id, _)| id.0).collect()
    }

    /// The highest level that this voter and all that have answered it support.
    pub fn common_level(&self) -> FeatureLevel {
        self.hellos()
            .fold(FeatureLevel::LATEST, |level, them| level.min(them.supports))
    }

    pub fn hellos(&self) -> impl Iterator<Item = &VoterHello> {
        self.0.values().flat_map(|peer| &peer.hello)
    }

    pub fn absent(&self) -> Vec<i32> {
        let absent = self.0.iter().filter(|(_, p)| p.hello.is_none());
        absent.map(|(id, _)| id.0).collect()
    }

    pub fn members_of(&self, quorum: QuorumId) -> BTreeMap<VoterId, RaftId> {
        let member = |(&id, peer): (&VoterId, &Peer)| {
            let hello = peer.hello.as_ref()?;
            (hello.quorum()? == quorum).then_some((id, hello.raft_id))
        };
        self.0.iter().filter_map(member).collect()
    }

    pub fn handle_timeout(&mut self, now: Instant, effects: &mut VecDeque<Effect>) {
        for (&id, peer) in &mut self.0 {
            match peer.link.poll(now, MAX_SILENCE) {
                Some(RedialAction::Dial) => effects.push_back(Effect::Dial(id)),
                Some(RedialAction::Close) => {
                    peer.hello = None;
                    effects.push_back(Effect::Close(Link::Dialled(id)));
                }
                None => {}
            }
        }
    }

    pub fn next_dial(&self) -> Option<Instant> {
        let peers = self.0.values();
        peers.filter_map(|peer| peer.link.next_dial()).min()
    }
}
