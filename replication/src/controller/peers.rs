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
    /// On the present link. Each hello gets one answer, in order.
    hellos_sent: u64,
    hellos_answered: u64,
    /// The hellos on that link that were sent before this voter last became the active controller.
    hellos_before_term: u64,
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
            hellos_sent: 0,
            hellos_answered: 0,
            hellos_before_term: 0,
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
            (
                peer.hellos_sent,
                peer.hellos_answered,
                peer.hellos_before_term,
            ) = (0, 0, 0);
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

    pub fn asked(&mut self, id: VoterId) {
        if let Some(peer) = self.0.get_mut(&id) {
            peer.hellos_sent += 1;
        }
    }

    pub fn begin_term(&mut self) {
        for peer in self.0.values_mut() {
            peer.hellos_before_term = peer.hellos_sent;
        }
    }

    /// Returns whether the voter is new, or has another identity than in its last hello.
    pub fn answered(&mut self, id: VoterId, hello: VoterHello, now: Instant) -> bool {
        self.0.get_mut(&id).is_some_and(|peer| {
            peer.link.heard(now);
            peer.hellos_answered += 1;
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

    /// Those that have answered a hello of this term. An earlier answer can show an id that a
    /// predecessor has replaced since, and acting on it would remove a sound voter.
    pub fn confirmed_members_of(&self, quorum: QuorumId) -> BTreeMap<VoterId, RaftId> {
        let mut members = self.members_of(quorum);
        members.retain(|id, _| self.0[id].hellos_answered > self.0[id].hellos_before_term);
        members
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::controller::consensus::Bootstrap;

    #[test]
    fn an_id_counts_only_from_the_answer_to_a_hello_of_this_term() {
        let (voter, now) = (VoterId(2), Instant::now());
        let bootstrap = Bootstrap {
            cluster_id: Default::default(),
            initial_voters: Vec::new(),
            level: FeatureLevel::LATEST,
            recoveries: 0,
        };
        let hello = |id| VoterHello {
            raft_id: RaftId(id),
            voters: Vec::new(),
            bootstrap: Some(bootstrap.clone()),
            position: Default::default(),
            supports: FeatureLevel::LATEST,
        };
        let mut peers = Peers::new([voter].into_iter(), now);
        peers.connected(voter, now);
        (0..2).for_each(|_| peers.asked(voter));
        peers.answered(voter, hello(7), now);
        peers.begin_term();
        peers.asked(voter);
        for id in [7, 8] {
            assert!(peers.confirmed_members_of(bootstrap.quorum()).is_empty());
            peers.answered(voter, hello(id), now);
        }
        let confirmed = peers.confirmed_members_of(bootstrap.quorum());
        assert_eq!(confirmed, BTreeMap::from([(voter, RaftId(8))]));
    }
}
