//! A voter's dealings with the other voters: forming the cluster, and noticing who is gone.

use std::time::Instant;

use super::consensus::{Bootstrap, Consensus, RaftMessage};
use super::wire::{ToVoter, VoterHello, WireError};
use super::{Link, Voter, VoterError};
use crate::metadata::{ClusterId, FeatureLevel, VoterId};

impl Voter {
    /// Joins the cluster that another voter has, or founds one if all are present and blank.
    pub(super) fn form(&mut self, now: Instant) -> Result<(), VoterError> {
        if self.blank.is_none() {
            return Ok(());
        }
        if self.offered.is_none()
            && self.config.voters[0] == self.config.id
            && let Some(mut initial_voters) = self.peers.all_blank()
        {
            initial_voters.push(self.raft_id);
            let id = uuid::Builder::from_random_bytes(self.random.u128(..).to_be_bytes());
            self.offered = Some(Bootstrap {
                cluster_id: (self.config.cluster_id).unwrap_or(ClusterId(id.into_uuid())),
                initial_voters,
                level: self.peers.common_level(),
            });
        }
        if let Some(bootstrap) = self.offered.take()
            && let Some(blank) = self.blank.take()
        {
            bootstrap.cluster_id.check(self.config.cluster_id)?;
            tracing::info!("this voter has joined cluster {}", bootstrap.cluster_id);
            let store = blank.form(bootstrap)?;
            self.consensus = Some(Consensus::new(store, self.random.u64(..)));
            self.send_hello_to_all();
            self.start_early_election(now);
        }
        Ok(())
    }

    pub(super) fn handle_hello_reply(
        &mut self,
        voter: VoterId,
        message: ToVoter,
        now: Instant,
    ) -> Result<(), WireError> {
        let ToVoter::Hello(them) = message else {
            return Err(WireError::Unexpected("only hellos are answered"));
        };
        if them.raft_id.voter() != voter {
            return Err(WireError::OtherVoters);
        }
        self.check_hello(&them)?;
        let theirs = them.cluster_id();
        if !self.peers.answered(voter, them, now) {
            return Ok(());
        }
        self.start_early_election(now);
        if let (Some(ours), Some(theirs)) = (self.cluster_id(), theirs)
            && ours != theirs
        {
            tracing::error!("voter {voter} belongs to cluster {theirs}, not to {ours}");
            if self.peers.members_of(theirs).len() * 2 > self.config.voters.len() {
                self.outvoted_by = Some(theirs);
            }
        }
        Ok(())
    }

    pub(super) fn check_hello(&mut self, them: &VoterHello) -> Result<(), WireError> {
        if them.voters != self.config.voters || !self.peers.contains(them.raft_id.voter()) {
            return Err(WireError::OtherVoters);
        }
        if self.blank.is_some() && self.offered.is_none() {
            self.offered = them.bootstrap.clone();
        }
        Ok(())
    }

    /// A refused dial proves a death, so nobody need wait for a lease or a timeout.
    pub(super) fn handle_dead_voter(&mut self, dead: VoterId, now: Instant) {
        let Some(consensus) = &mut self.consensus else {
            return;
        };
        let members = || consensus.voting_members();
        let living = members().filter(|id| !self.peers.is_dead(id.voter()));
        let lacks_majority = living.count() * 2 <= members().count();
        if consensus.leader() == Some(dead) {
            tracing::info!("voter {dead}, which led the voters, has died");
            consensus.forget_leader();
            self.start_early_election(now);
        } else if consensus.leader() == Some(self.config.id) && lacks_majority {
            consensus.forget_leader();
        }
    }

    pub(super) fn start_early_election(&mut self, now: Instant) {
        let ahead = self.peers.up().filter(|&id| id < self.config.id).count();
        let has_company = self.peers.up().count() >= self.config.voters.len() / 2;
        if has_company && let Some(consensus) = &mut self.consensus {
            consensus.elect_early(ahead as u32, now);
        }
    }

    pub(super) fn send_hello_to_all(&mut self) {
        for voter in self.peers.up().collect::<Vec<_>>() {
            self.send_hello(Link::Dialled(voter));
        }
    }

    pub(super) fn send_hello(&mut self, link: Link) {
        let hello = ToVoter::Hello(VoterHello {
            raft_id: self.raft_id,
            voters: self.config.voters.clone(),
            bootstrap: self.consensus.as_ref().map(Consensus::bootstrap).cloned(),
            supports: FeatureLevel::LATEST,
        });
        self.send(link, &hello);
    }

    pub(super) fn send_raft(&mut self, message: RaftMessage) {
        let voter = message.to.voter();
        if self.peers.is_up(voter) {
            self.send(Link::Dialled(voter), &ToVoter::Raft(message));
        }
    }
}
