//! The links that a voter dials to the other voters, and what those have said about themselves.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use super::consensus::RaftId;
use super::dialler::{Dialler, Due};
use super::wire::Introduction;
use super::{Effect, Link};
use crate::metadata::{ClusterId, FeatureLevel, VoterId};

/// Voters introduce themselves every second, so a link that is silent for this long is dead.
const MAX_SILENCE: Duration = Duration::from_secs(4);

pub(super) struct Peers(BTreeMap<VoterId, Peer>);

struct Peer {
    link: Dialler,
    /// The latest answer on the present link, so never that of an earlier process.
    introduction: Option<Introduction>,
    is_dead: bool,
}

impl Peers {
    pub fn new(others: impl Iterator<Item = VoterId>, now: Instant) -> Self {
        let peer = || Peer {
            link: Dialler::new(now),
            introduction: None,
            is_dead: false,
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
            peer.introduction = None;
            peer.is_dead = was_refused;
        }
    }

    /// The voter has dialled us.
    pub fn saw(&mut self, id: VoterId, now: Instant) {
        if let Some(peer) = self.0.get_mut(&id) {
            peer.link.hurry(now);
            peer.is_dead = false;
        }
    }

    /// Returns whether this is news.
    pub fn answered(&mut self, id: VoterId, introduction: Introduction, now: Instant) -> bool {
        self.0.get_mut(&id).is_some_and(|peer| {
            peer.link.heard(now);
            let before = peer.introduction.replace(introduction);
            before != peer.introduction
        })
    }

    /// Every other voter's id, if all are present and none has a cluster.
    pub fn all_blank(&self) -> Option<Vec<RaftId>> {
        let blank_id = |peer: &Peer| {
            let introduction = peer.introduction.as_ref()?;
            let is_blank = introduction.founding.is_none();
            is_blank.then_some(introduction.raft_id)
        };
        self.0.values().map(blank_id).collect()
    }

    /// The other voters that are not known to support `level`.
    pub fn below(&self, level: FeatureLevel) -> Vec<i32> {
        let supports = |peer: &Peer| peer.introduction.as_ref().map(|them| them.supports);
        let below = (self.0.iter()).filter(|(_, peer)| supports(peer) < Some(level));
        below.map(|(id, _)| id.0).collect()
    }

    /// The highest level that this voter and all that have answered it support.
    pub fn common_level(&self) -> FeatureLevel {
        let introductions = self.0.values().flat_map(|peer| &peer.introduction);
        introductions.fold(FeatureLevel::LATEST, |level, them| level.min(them.supports))
    }

    pub fn absent(&self) -> Vec<i32> {
        let absent = self.0.iter().filter(|(_, p)| p.introduction.is_none());
        absent.map(|(id, _)| id.0).collect()
    }

    pub fn members_of(&self, cluster: ClusterId) -> BTreeMap<VoterId, RaftId> {
        let member = |(&id, peer): (&VoterId, &Peer)| {
            let introduction = peer.introduction.as_ref()?;
            (introduction.cluster_id()? == cluster).then_some((id, introduction.raft_id))
        };
        self.0.iter().filter_map(member).collect()
    }

    pub fn handle_timeout(&mut self, now: Instant, effects: &mut VecDeque<Effect>) {
        for (&id, peer) in &mut self.0 {
            match peer.link.poll(now, MAX_SILENCE) {
                Some(Due::Dial) => effects.push_back(Effect::Dial(id)),
                Some(Due::Close) => {
                    peer.introduction = None;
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
