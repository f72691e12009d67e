//! A broker's links to the voters, and which of them is the active controller.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use super::Effect;
use crate::controller::DEFAULT_SESSION_TIMEOUT;
use crate::controller::redial::{RedialAction, RedialTimer};
use crate::controller::wire::Status;
use crate::metadata::VoterId;

pub(super) struct Quorum {
    voters: BTreeMap<VoterId, Voter>,
    /// The controller's, once a voter has told us.
    session_timeout: Duration,
    /// When a voter last claimed to be the active controller, or else when we started.
    controller_heard_at: Instant,
}

struct Voter {
    link: RedialTimer,
    active_in: Option<u64>,
}

impl Quorum {
    pub fn new(voters: &[VoterId], now: Instant) -> Self {
        let voter = || Voter {
            link: RedialTimer::new(now),
            active_in: None,
        };
        Self {
            voters: voters.iter().map(|&id| (id, voter())).collect(),
            session_timeout: DEFAULT_SESSION_TIMEOUT,
            controller_heard_at: now,
        }
    }

    /// The term and the voter. A deposed controller may not know yet, so the latest term wins.
    pub fn controller(&self) -> Option<(u64, VoterId)> {
        let claims = self.voters.iter();
        claims
            .filter_map(|(&id, voter)| Some((voter.active_in?, id)))
            .max()
    }

    pub fn has_controller(&self, now: Instant) -> bool {
        self.controller().is_some() && now < self.controller_heard_at + self.session_timeout
    }

    pub fn leaderless_since(&self) -> Option<Instant> {
        let is_leaderless = self.controller().is_none();
        is_leaderless.then_some(self.controller_heard_at)
    }

    pub fn session_timeout(&self) -> Duration {
        self.session_timeout
    }

    pub fn reaches_majority(&self) -> bool {
        self.connected_voters().len() * 2 > self.voters.len()
    }

    pub fn connected_voters(&self) -> Vec<VoterId> {
        let connected = self.voters.iter().filter(|(_, voter)| voter.link.is_up());
        connected.map(|(&id, _)| id).collect()
    }

    pub fn connected(&mut self, id: VoterId, now: Instant) {
        if let Some(voter) = self.voters.get_mut(&id) {
            voter.link.connected(now);
        }
    }

    pub fn closed(&mut self, id: VoterId, now: Instant) {
        if let Some(voter) = self.voters.get_mut(&id) {
            voter.link.closed(now);
            if voter.active_in.take().is_some() {
                self.controller_heard_at = now;
            }
        }
    }

    pub fn heard(&mut self, id: VoterId, now: Instant) {
        if let Some(voter) = self.voters.get_mut(&id) {
            voter.link.heard(now);
            if voter.active_in.is_some() {
                self.controller_heard_at = now;
            }
        }
    }

    pub fn note_status(&mut self, id: VoterId, status: Status, now: Instant) {
        if let Some(voter) = self.voters.get_mut(&id) {
            voter.active_in = status.active_in;
            if status.active_in.is_some() {
                self.session_timeout = status.session_timeout;
                self.controller_heard_at = now;
            }
        }
    }

    pub fn handle_timeout(&mut self, now: Instant, effects: &mut VecDeque<Effect>) {
        for (&id, voter) in &mut self.voters {
            match voter.link.poll(now, self.session_timeout) {
                Some(RedialAction::Dial) => effects.push_back(Effect::Dial(id)),
                Some(RedialAction::Close) => {
                    voter.active_in = None;
                    effects.push_back(Effect::Close(id));
                }
                None => {}
            }
        }
    }

    pub fn next_dial(&self) -> Option<Instant> {
        let links = self.voters.values();
        links.filter_map(|voter| voter.link.next_dial()).min()
    }
}
