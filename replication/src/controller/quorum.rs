//! A voter's dealings with the other voters: forming the cluster, and noticing who is gone.

use std::time::{Duration, Instant};

use super::consensus::{Bootstrap, Consensus, RaftMessage};
use super::wire::{ToVoter, VoterHello, WireError};
use super::{Link, Voter, VoterError};
use crate::metadata::{ClusterId, FeatureLevel, Image, NodeProgress, QuorumStatus, VoterId};

impl Voter {
    /// Joins the cluster that another voter has, or founds one if all are present and unformatted.
    pub(super) fn form(&mut self, now: Instant) -> Result<(), VoterError> {
        if self.unformatted.is_none() {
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
                recoveries: 0,
            });
            tracing::info!(
                "no voter has any metadata, so this is the first start of a new cluster. If there \
                 should be data, stop this node and check that log.dirs is mounted"
            );
        }
        if let Some(bootstrap) = self.offered.take()
            && let Some(unformatted) = self.unformatted.take()
        {
            bootstrap.cluster_id.check(self.config.cluster_id)?;
            tracing::info!("this voter has joined cluster {}", bootstrap.cluster_id);
            let store = unformatted.form(bootstrap)?;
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
        let theirs = them.quorum();
        if let Some(own) = self
            .image()
            .filter(|_| theirs == self.quorum())
            .map(Image::revision)
        {
            self.peers
                .note_revision(voter, them.position.revision, own, now);
        }
        if !self.peers.answered(voter, them, now) {
            return Ok(());
        }
        self.start_early_election(now);
        if let (Some(ours), Some(quorum)) = (self.quorum(), theirs)
            && ours.cluster_id != quorum.cluster_id
            && ours.recoveries <= quorum.recoveries
            && !self.is_superseded
        {
            let (ours, theirs) = (ours.cluster_id, quorum.cluster_id);
            tracing::error!("voter {voter} belongs to cluster {theirs}, not to {ours}");
            if self.peers.members_of(quorum).len() * 2 > self.config.voters.len() {
                self.failure = Some(VoterError::OtherCluster { ours, theirs });
            }
        }
        Ok(())
    }

    /// `None` unless this voter is the active controller.
    pub(super) fn quorum_status(&self, now: Instant) -> Option<QuorumStatus> {
        let (leader, revision) = (self.config.id, self.image()?.revision());
        let own = NodeProgress {
            revision,
            since_heard: Duration::ZERO,
            since_caught_up: Some(Duration::ZERO),
        };
        Some(QuorumStatus {
            leader,
            term: self.active.as_ref()?.term(),
            revision,
            voters: (self.peers.progress(now).chain([(leader, Some(own))])).collect(),
            brokers: self.sessions.progress(revision, now),
        })
    }

    pub(super) fn check_hello(&mut self, them: &VoterHello) -> Result<(), WireError> {
        let voter = them.raft_id.voter();
        if them.voters != self.config.voters || !self.peers.contains(voter) {
            return Err(WireError::OtherVoters);
        }
        let Some(theirs) = them.quorum() else {
            return Ok(());
        };
        let (Some(ours), Some(image)) = (self.quorum(), self.image()) else {
            if (self.offered.as_ref()).is_none_or(|old| old.recoveries < theirs.recoveries) {
                self.offered = them.bootstrap.clone();
            }
            return Ok(());
        };
        if ours == theirs {
            let own = image.position();
            let is_comparable = own.recoveries == them.position.recoveries
                && own.revision >= them.position.revision;
            if is_comparable && !image.descends_from(them.position) {
                self.failure = Some(VoterError::Diverged(voter));
            }
        } else if theirs.recoveries > 0 {
            // Voters that all lost their disks have formed a cluster that no broker has joined.
            self.is_superseded |= match ours.cluster_id == theirs.cluster_id {
                true => ours < theirs,
                false => ours.recoveries == 0 && image.brokers().is_empty(),
            };
        }
        Ok(())
    }

    /// Starts over under a new Raft id, if this voter's log can no longer be continued.
    pub(super) fn discard_outdated_log(&mut self, now: Instant) -> Result<(), VoterError> {
        let is_superseded = std::mem::take(&mut self.is_superseded);
        let is_outdated = |log: &mut Consensus| is_superseded || log.has_lost_entries();
        let Some(consensus) = self.consensus.take_if(is_outdated) else {
            return Ok(());
        };
        let why = match is_superseded {
            true => "another voter has recovered metadata",
            false => "this voter's disk has gone back in time",
        };
        tracing::warn!("{why}, so it sets its log aside and copies the metadata anew");
        let unformatted = consensus.discard()?;
        (self.raft_id, self.unformatted) = (unformatted.raft_id, Some(unformatted));
        self.follow_role(now);
        self.send_hello_to_all();
        Ok(())
    }

    /// Whether a node has seen a revision that this voter's log does not reach. Such a voter could
    /// win an election only with the votes of others whose disks have gone back in time.
    pub(super) fn is_behind(&self) -> bool {
        let Some(consensus) = &self.consensus else {
            return false;
        };
        let ours = consensus.bootstrap().quorum();
        let brokers = self.sessions.brokers().map(|(_, heartbeat)| heartbeat);
        let brokers = brokers.filter(|heartbeat| heartbeat.cluster_id == Some(ours.cluster_id));
        let voters = self
            .peers
            .hellos()
            .filter(|hello| hello.quorum() == Some(ours));
        let mut seen = brokers
            .map(|heartbeat| heartbeat.seen)
            .chain(voters.map(|hello| hello.position));
        seen.any(|seen| {
            (seen.recoveries, seen.revision) > (ours.recoveries, consensus.highest_revision())
        })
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
            position: self.image().map(Image::position).unwrap_or_default(),
            supports: FeatureLevel::LATEST,
        });
        if let Link::Dialled(voter) = link {
            self.peers.asked(voter);
        }
        self.send(link, &hello);
    }

    pub(super) fn send_raft(&mut self, message: RaftMessage) {
        let voter = message.to.voter();
        if self.peers.is_up(voter) && !(message.is_campaign() && self.is_behind()) {
            self.send(Link::Dialled(voter), &ToVoter::Raft(message));
        }
    }
}
