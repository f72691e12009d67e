//! Drives the `raft` crate: ticks, proposals, saving and applying.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use raft::eraftpb::{ConfChange, ConfChangeType, MessageType};
use raft::{INVALID_ID, RawNode, Ready, SnapshotStatus, StateRole};
use serde::{Deserialize, Serialize};

use super::error::VoterError;
use super::journal::WriteError;
use super::messages::{Bootstrap, Entry, RaftId, RaftMessage, Snapshot};
use super::store::{Store, UnformattedStore, Update};
use crate::metadata::{Changes, ControllerTerm, FeatureLevel, Image, Record, Revision, VoterId};

pub(crate) const TICK: Duration = Duration::from_millis(100);
const HEARTBEAT_TICKS: usize = 2;
/// Long enough for a slow fsync, and short enough to elect well within a broker's session.
const ELECTION_TICKS: Range<usize> = 10..20;
const MAX_APPEND_BYTES: u64 = 1 << 20;
const MAX_APPENDS_IN_FLIGHT: usize = 16;
/// How long a voter that knows there is no leader campaigns ahead of the election timeout.
const EARLY_ELECTION_WINDOW: Duration = Duration::from_secs(2);
/// Between the first campaigns of voters that elect early, so that they do not split the vote.
const EARLY_ELECTION_STAGGER: Duration = Duration::from_millis(120);
/// A pre-vote goes unanswered until the other voter has noticed the leader's death too.
const PRE_VOTE_RETRY: Duration = Duration::from_millis(20);
/// Time for a real vote, with its two fsyncs, before an early campaign is repeated.
const VOTE_TIMEOUT: Duration = Duration::from_millis(400);

pub(crate) struct Consensus {
    node: RawNode<Store>,
    random: fastrand::Rng,
    election_ticks: usize,
    early_election: Option<EarlyElection>,
    /// Work that did not fit on the disk. Raft is frozen until it does.
    unsaved: Option<Ready>,
    has_lost_entries: bool,
}

struct EarlyElection {
    campaign_at: Instant,
    until: Instant,
    stagger: Duration,
    term: u64,
}

/// What one turn of Raft produced.
#[derive(Default)]
pub(crate) struct Progress {
    /// All that these depend on is on disk.
    pub messages: Vec<RaftMessage>,
    pub commits: Vec<(Revision, Vec<Record>)>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
enum MemberChange {
    Remove(RaftId),
    AddLearner(RaftId),
    Promote(RaftId),
}

impl Consensus {
    pub fn new(store: Store, seed: u64) -> Self {
        let config = raft::Config {
            id: store.raft_id.0,
            applied: store.applied,
            heartbeat_tick: HEARTBEAT_TICKS,
            election_tick: ELECTION_TICKS.start,
            min_election_tick: ELECTION_TICKS.start,
            max_election_tick: ELECTION_TICKS.end,
            max_size_per_msg: MAX_APPEND_BYTES,
            max_inflight_msgs: MAX_APPENDS_IN_FLIGHT,
            check_quorum: true,
            pre_vote: true,
            ..raft::Config::default()
        };
        let silence = slog::Logger::root(slog::Discard, slog::o!());
        Self {
            node: RawNode::new(&config, store, &silence).expect("a valid Raft configuration"),
            random: fastrand::Rng::with_seed(seed),
            election_ticks: ELECTION_TICKS.start,
            early_election: None,
            unsaved: None,
            has_lost_entries: false,
        }
    }

    pub fn image(&self) -> &Arc<Image> {
        &self.node.store().image
    }

    pub fn raft_id(&self) -> RaftId {
        self.node.store().raft_id
    }

    pub fn bootstrap(&self) -> &Bootstrap {
        &self.node.store().bootstrap
    }

    pub fn term(&self) -> u64 {
        self.node.raft.term
    }

    pub fn leader(&self) -> Option<VoterId> {
        let leader = self.node.raft.leader_id;
        (leader != INVALID_ID).then(|| RaftId(leader).voter())
    }

    pub fn voting_members(&self) -> impl Iterator<Item = RaftId> {
        self.node.store().members.voters.iter().copied().map(RaftId)
    }

    /// The term, if this voter leads, has applied all that its predecessors committed, and has
    /// put its term into the metadata's lineage.
    pub fn active_in(&self) -> Option<u64> {
        let (image, term) = (self.image(), self.term());
        let has_begun = image.feature_level() < FeatureLevel::V2
            || (image.position().term).is_some_and(|latest| latest.raft_term == term);
        (self.leads() && has_begun).then_some(term)
    }

    /// Proposes the record that `active_in` waits for, if it is due. Returns whether it was.
    pub fn begin_term(&mut self) -> bool {
        let is_due = self.leads() && self.is_settled() && self.active_in().is_none();
        if is_due {
            let record = self.term_record();
            self.propose(&[record]);
        }
        is_due
    }

    pub fn raise_feature_level(&mut self, level: FeatureLevel) {
        let records = [Record::SetFeatureLevel(level), self.term_record()];
        self.propose(&records);
    }

    /// No revision above this can come of the entries that this voter has.
    pub fn highest_revision(&self) -> Revision {
        let unapplied = self.node.raft.raft_log.last_index() - self.node.store().applied;
        Revision(self.image().revision().0 + unapplied)
    }

    /// Whether the leader counts on entries that this voter no longer has. It must then `discard`.
    pub fn has_lost_entries(&self) -> bool {
        self.has_lost_entries
    }

    /// Sets the log aside, and draws a new Raft id.
    pub fn discard(mut self) -> Result<UnformattedStore, VoterError> {
        self.node.raft.r.raft_log.store.discard(&mut self.random)
    }

    /// Whether the image reflects every proposal, so that the next decision may be taken.
    pub fn is_settled(&self) -> bool {
        self.unsaved.is_none() && self.node.store().applied == self.node.raft.raft_log.last_index()
    }

    /// Call only when settled: an entry is encoded at the level of the image that it applies to.
    pub fn propose(&mut self, records: &[Record]) {
        let payload = self.image().feature_level().encode(&records, Vec::new());
        let outcome = self.node.propose(payload, Vec::new());
        outcome.expect("an active controller may propose");
    }

    /// Takes one step toward a membership of exactly the voters' present ids, if one is due.
    pub fn replace_wiped_voters(&mut self, present: &BTreeMap<VoterId, RaftId>) -> bool {
        let Some(change) = present.values().find_map(|&id| self.step_to_admit(id)) else {
            return false;
        };
        let payload = postcard::to_stdvec(&change).expect("a vector has room");
        let outcome = self
            .node
            .propose_conf_change(payload, ConfChange::default());
        outcome.expect("an active controller may propose");
        true
    }

    pub fn step(&mut self, message: RaftMessage) {
        if self.unsaved.is_some() || message.to.0 != self.node.raft.id {
            return;
        }
        let (message, log) = (message.into_raft(), &self.node.raft.raft_log);
        // A heartbeat commits only what this voter has acknowledged, and Raft takes that on trust.
        if message.msg_type == MessageType::MsgHeartbeat && message.commit > log.committed {
            let differs =
                message.commit_term != 0 && !log.match_term(message.commit, message.commit_term);
            self.has_lost_entries |= differs || message.commit > log.last_index();
        }
        if !self.has_lost_entries {
            // The only errors are for messages from former members.
            let _ = self.node.step(message);
        }
    }

    pub fn tick(&mut self) {
        if self.unsaved.is_some() {
            return;
        }
        // Raft draws its timeout from the thread's generator, which no seed would replay.
        if self.node.raft.election_elapsed == 0 {
            self.election_ticks = self.random.usize(ELECTION_TICKS);
        }
        let raft = &mut self.node.raft;
        raft.set_randomized_election_timeout(self.election_ticks);
        self.node.tick();
    }

    /// Gives up the lease of the leader, be it this voter or another.
    pub fn forget_leader(&mut self) {
        if self.unsaved.is_none() {
            self.node.raft.become_follower(self.term(), INVALID_ID);
        }
    }

    /// Campaigns soon, after `rank` other voters have had their turn.
    pub fn elect_early(&mut self, rank: u32, now: Instant) {
        let (stagger, until) = (EARLY_ELECTION_STAGGER * rank, now + EARLY_ELECTION_WINDOW);
        let early = self.early_election.get_or_insert(EarlyElection {
            campaign_at: now + stagger,
            until,
            stagger,
            term: self.node.raft.term,
        });
        early.until = until;
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.early_election.as_ref().map(|early| early.campaign_at)
    }

    /// Saves, sends and applies what Raft has ready. Blocks on the disk.
    pub fn advance(&mut self, now: Instant, progress: &mut Progress) -> Result<(), VoterError> {
        self.campaign_early(now);
        while self.unsaved.is_some() || self.node.has_ready() {
            let was_full = self.unsaved.is_some();
            let mut ready = self.unsaved.take().unwrap_or_else(|| self.node.ready());
            match self.save(&ready) {
                Ok(()) if was_full => tracing::info!("the controller's disk has room again"),
                Ok(()) => {}
                Err(WriteError::Full(error)) => {
                    if !was_full {
                        tracing::error!("this voter waits for room on its disk: {error}");
                    }
                    self.unsaved = Some(ready);
                    return Ok(());
                }
                Err(error) => return Err(self.node.store().fatal(error)),
            }
            let messages = [ready.take_messages(), ready.take_persisted_messages()];
            let (committed, number) = (ready.take_committed_entries(), ready.number());
            self.node.advance_append_async(ready);
            self.node.on_persist_ready(number);
            for entry in &committed {
                self.apply(Entry::from_raft(entry), progress)?;
            }
            self.node.advance_apply();
            for mut message in messages.into_iter().flatten() {
                if message.msg_type == MessageType::MsgHeartbeat {
                    let term = self.node.raft.raft_log.term(message.commit);
                    message.commit_term = term.unwrap_or(0);
                }
                if message.msg_type == MessageType::MsgSnapshot {
                    // If it is lost, the follower rejects the next append and gets another.
                    let sent = SnapshotStatus::Finish;
                    self.node.report_snapshot(message.to, sent);
                }
                progress.messages.extend(RaftMessage::from_raft(message));
            }
            if !committed.is_empty() {
                self.node.mut_store().compact()?;
            }
        }
        Ok(())
    }

    fn leads(&self) -> bool {
        self.node.raft.state == StateRole::Leader && self.node.store().applied_term() == self.term()
    }

    fn term_record(&mut self) -> Record {
        Record::BeginTerm(ControllerTerm {
            raft_term: self.term(),
            id: self.random.u64(..),
        })
    }

    fn campaign_early(&mut self, now: Instant) {
        let raft = &self.node.raft;
        let can_campaign = self.leader().is_none() && raft.promotable() && self.unsaved.is_none();
        self.early_election
            .take_if(|early| !can_campaign || now >= early.until);
        let Some(early) = &mut self.early_election else {
            return;
        };
        if early.term != raft.term {
            early.term = raft.term;
            early.campaign_at = now + VOTE_TIMEOUT + early.stagger;
        } else if now >= early.campaign_at {
            early.campaign_at = now + PRE_VOTE_RETRY;
            self.node.campaign().expect("a voter may campaign");
        }
    }

    fn save(&mut self, ready: &Ready) -> Result<(), WriteError> {
        // A restart must not undo a change of members, so that commit index is saved too.
        let mut committed = ready.committed_entries().iter().map(Entry::from_raft);
        if !ready.must_sync() && !committed.any(|entry| entry.changes_members) {
            return Ok(());
        }
        let state = self.node.raft.hard_state();
        let update = Update {
            term: state.term,
            vote: state.vote,
            commit: state.commit,
            entries: ready.entries().iter().map(Entry::from_raft).collect(),
        };
        let store = self.node.mut_store();
        if ready.snapshot().is_empty() {
            store.append(update)
        } else {
            store.install(Snapshot::from_raft(ready.snapshot()), update)
        }
    }

    fn apply(&mut self, entry: Entry, progress: &mut Progress) -> Result<(), VoterError> {
        let unreadable = |_| self.node.store().unreadable();
        if entry.changes_members {
            let change = postcard::from_bytes(&entry.payload).map_err(unreadable)?;
            let (change_type, id, what) = match change {
                MemberChange::Remove(id) => (ConfChangeType::RemoveNode, id, "has lost its disk"),
                MemberChange::AddLearner(id) => (
                    ConfChangeType::AddLearnerNode,
                    id,
                    "is copying the metadata",
                ),
                MemberChange::Promote(id) => (ConfChangeType::AddNode, id, "votes again"),
            };
            tracing::info!("voter {} {what}", id.voter());
            let change = ConfChange {
                change_type,
                node_id: id.0,
                ..ConfChange::default()
            };
            let members = self.node.apply_conf_change(&change);
            self.node.mut_store().members = members.expect("a change never removes the last voter");
            // A predecessor of the first release can have proposed this voter's removal, going by an
            // id that it no longer has. Raft leaves such a leader in place, and drops its proposals.
            if self.node.raft.state == StateRole::Leader && !self.node.raft.promotable() {
                self.node.raft.become_follower(self.term(), INVALID_ID);
            }
        } else if !entry.payload.is_empty() {
            let decoded = self.image().feature_level().decode(&entry.payload);
            let (records, _): (Vec<Record>, _) = decoded.map_err(unreadable)?;
            let image = Arc::make_mut(&mut self.node.mut_store().image);
            image.apply(&records, &mut Changes::default());
            progress.commits.push((image.revision(), records));
        }
        self.node.mut_store().applied = entry.index;
        Ok(())
    }

    fn step_to_admit(&self, id: RaftId) -> Option<MemberChange> {
        let (raft, members) = (&self.node.raft, &self.node.store().members);
        let all = members.voters.iter().chain(&members.learners);
        match all.map(|&id| RaftId(id)).find(|m| m.voter() == id.voter()) {
            Some(former) if former != id => Some(MemberChange::Remove(former)),
            None => Some(MemberChange::AddLearner(id)),
            Some(_) => {
                let has_caught_up = raft.prs().get(id.0)?.matched >= raft.raft_log.committed;
                let is_due = has_caught_up && members.learners.contains(&id.0);
                is_due.then_some(MemberChange::Promote(id))
            }
        }
    }
}
