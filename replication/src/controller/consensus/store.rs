//! Raft's storage: the log in memory, the image it has built, and their copy in the journal.

use std::path::Path;
use std::sync::Arc;

use acklog_engine::Disk;
use bytes::Bytes;
use raft::eraftpb::{self, ConfState, HardState};
use raft::{GetEntriesContext, RaftState, StorageError};
use serde::{Deserialize, Serialize};

use super::VoterError;
use super::journal::{Journal, WriteError};
use super::messages::{Bootstrap, Entry, RaftId, Snapshot};
use crate::controller::VoterConfig;
use crate::metadata::{FeatureLevel, Image};

#[derive(Serialize, Deserialize)]
enum Frame {
    /// The base frame of a voter that has not met its cluster.
    Unformatted(RaftId),
    Base {
        raft_id: RaftId,
        bootstrap: Bootstrap,
        snapshot: Snapshot,
        update: Update,
    },
    Update(Update),
}

/// Raft's hard state, and entries that replace any from their first index on.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Update {
    pub term: u64,
    pub vote: u64,
    pub commit: u64,
    pub entries: Vec<Entry>,
}

pub(crate) enum Opened {
    Unformatted(UnformattedStore),
    Formed(Box<Store>),
}

/// A directory that has an identity and no cluster.
pub(crate) struct UnformattedStore {
    pub raft_id: RaftId,
    journal: Journal,
}

pub(crate) struct Store {
    pub(super) raft_id: RaftId,
    pub(super) bootstrap: Bootstrap,
    /// `image` and `members` are the state after the entry at `applied`.
    pub(super) image: Arc<Image>,
    pub(super) members: ConfState,
    pub(super) applied: u64,
    hard_state: HardState,
    /// The index and the term of the entry before `entries`.
    base: (u64, u64),
    entries: Vec<Entry>,
    journal: Journal,
}

pub(crate) fn open(
    disk: Arc<dyn Disk>,
    dir: &Path,
    config: &VoterConfig,
    random: &mut fastrand::Rng,
) -> Result<Opened, VoterError> {
    let mut journal = Journal::lock(disk, dir, config.compact_after_bytes)?;
    let frames = journal.load()?;
    let path = journal.path();
    let unreadable = || VoterError::Unreadable { path: path.clone() };
    let level = journal.level();
    let decode = |frame: &Vec<u8>| level.decode(frame).map(|(frame, _)| frame);
    let mut frames = (frames.iter()).map(|frame| decode(frame).map_err(|_| unreadable()));
    let (raft_id, opened) = match frames.next().transpose()? {
        None => {
            let unformatted = UnformattedStore::create(journal, RaftId::draw(config.id, random))?;
            (unformatted.raft_id, Opened::Unformatted(unformatted))
        }
        Some(Frame::Unformatted(raft_id)) => (
            raft_id,
            Opened::Unformatted(UnformattedStore { raft_id, journal }),
        ),
        Some(Frame::Base {
            raft_id,
            bootstrap,
            snapshot,
            update,
        }) => {
            let (formed, configured) = (bootstrap.voters(), config.sorted_voters());
            if formed != configured {
                return Err(VoterError::OtherVoters { formed, configured });
            }
            let mut store = Store::new(raft_id, bootstrap, journal);
            let image = Image::from_bytes(&snapshot.image).ok_or_else(unreadable)?;
            store.restore(&snapshot, image);
            store.absorb(update);
            for frame in frames {
                match frame? {
                    Frame::Update(update) => store.absorb(update),
                    _ => return Err(unreadable()),
                }
            }
            (raft_id, Opened::Formed(Box::new(store)))
        }
        Some(Frame::Update(_)) => return Err(unreadable()),
    };
    let (found, expected) = (raft_id.voter(), config.id);
    if found != expected {
        return Err(VoterError::OtherNode {
            path,
            found,
            expected,
        });
    }
    Ok(opened)
}

/// Replaces whatever the voter has in `dir` with a new log that starts from a recovered `image`.
///
/// At its next start this voter leads alone. The others give up their logs when they meet it, and
/// join as voters that have lost their disks do.
pub fn install_recovered(
    disk: Arc<dyn Disk>,
    dir: &Path,
    config: &VoterConfig,
    image: &Image,
    seed: u64,
) -> Result<(), VoterError> {
    let (voters, mut random) = (config.sorted_voters(), fastrand::Rng::with_seed(seed));
    let ids: Vec<_> = (voters.iter())
        .map(|&id| RaftId::draw(id, &mut random))
        .collect();
    let own = ids.iter().copied().find(|id| id.voter() == config.id);
    let raft_id = own.ok_or(VoterError::NotAVoter(config.id))?;
    let bootstrap = Bootstrap {
        cluster_id: image.cluster_id(),
        initial_voters: ids,
        level: image.feature_level(),
        recoveries: image.position().recoveries,
    };
    // One entry past the start that a joining voter writes, so that it is sent this snapshot.
    let snapshot = Snapshot {
        term: 2,
        index: 2,
        voters: vec![raft_id.0],
        learners: Vec::new(),
        image: image.to_bytes().into(),
    };
    let mut journal = Journal::lock(disk, dir, config.compact_after_bytes)?;
    journal
        .set_aside()
        .map_err(|error| fatal(error, &journal))?;
    Store::new(raft_id, bootstrap, journal)
        .start_from(snapshot)
        .map(drop)
}

impl UnformattedStore {
    fn create(mut journal: Journal, raft_id: RaftId) -> Result<Self, VoterError> {
        let level = FeatureLevel::V1;
        let outcome = journal.replace(&Frame::Unformatted(raft_id).encode(level), level);
        outcome.map_err(|error| fatal(error, &journal))?;
        Ok(Self { raft_id, journal })
    }

    /// Writes the start of the log, which is the same on every voter, founder or not.
    pub fn form(self, bootstrap: Bootstrap) -> Result<Store, VoterError> {
        let snapshot = Snapshot {
            term: 1,
            index: 1,
            voters: bootstrap.initial_voters.iter().map(|id| id.0).collect(),
            learners: Vec::new(),
            image: Image::at_level(bootstrap.cluster_id, bootstrap.level)
                .to_bytes()
                .into(),
        };
        Store::new(self.raft_id, bootstrap, self.journal).start_from(snapshot)
    }
}

impl Store {
    fn new(raft_id: RaftId, bootstrap: Bootstrap, journal: Journal) -> Self {
        Self {
            raft_id,
            bootstrap,
            image: Arc::default(),
            members: ConfState::default(),
            applied: 0,
            hard_state: HardState::default(),
            base: (0, 0),
            entries: Vec::new(),
            journal,
        }
    }

    fn start_from(mut self, snapshot: Snapshot) -> Result<Self, VoterError> {
        let update = Update {
            term: snapshot.term,
            commit: snapshot.index,
            ..Update::default()
        };
        let outcome = self.install(snapshot, update);
        outcome.map_err(|error| self.fatal(error))?;
        Ok(self)
    }

    /// Gives up the log and the Raft id, as if the disk had been lost.
    pub(super) fn discard(
        self,
        random: &mut fastrand::Rng,
    ) -> Result<UnformattedStore, VoterError> {
        let mut journal = self.journal;
        journal
            .set_aside()
            .map_err(|error| fatal(error, &journal))?;
        UnformattedStore::create(journal, RaftId::draw(self.raft_id.voter(), random))
    }

    pub(super) fn append(&mut self, update: Update) -> Result<(), WriteError> {
        let frame = Frame::Update(update);
        self.journal.append(&frame.encode(self.journal.level()))?;
        if let Frame::Update(update) = frame {
            self.absorb(update);
        }
        Ok(())
    }

    /// Replaces everything with a snapshot and what follows it.
    pub(super) fn install(&mut self, snapshot: Snapshot, update: Update) -> Result<(), WriteError> {
        let image = Image::from_bytes(&snapshot.image).ok_or_else(|| {
            WriteError::Failed(std::io::Error::other("the leader's snapshot is unreadable"))
        })?;
        let frame = Frame::Base {
            raft_id: self.raft_id,
            bootstrap: self.bootstrap.clone(),
            snapshot,
            update,
        };
        let level = image.feature_level();
        self.journal.replace(&frame.encode(level), level)?;
        if let Frame::Base {
            snapshot, update, ..
        } = frame
        {
            self.restore(&snapshot, image);
            self.absorb(update);
        }
        Ok(())
    }

    /// Folds the applied entries into a snapshot, if they have outgrown their limit. It also
    /// does so after a new feature level, so that an older release refuses the file by its header.
    pub(super) fn compact(&mut self) -> Result<(), VoterError> {
        let is_outdated = self.journal.level() < self.image.feature_level();
        if !(is_outdated || self.journal.wants_compaction()) || self.applied == self.base.0 {
            return Ok(());
        }
        let update = Update {
            term: self.hard_state.term,
            vote: self.hard_state.vote,
            commit: self.hard_state.commit.max(self.applied),
            entries: self.entries[self.position(self.applied + 1)..].to_vec(),
        };
        match self.install(self.applied_snapshot(), update) {
            Ok(()) | Err(WriteError::Full(_)) => Ok(()),
            Err(error) => Err(self.fatal(error)),
        }
    }

    pub(super) fn fatal(&self, error: WriteError) -> VoterError {
        fatal(error, &self.journal)
    }

    pub(super) fn unreadable(&self) -> VoterError {
        let path = self.journal.path();
        VoterError::Unreadable { path }
    }

    pub(super) fn applied_term(&self) -> u64 {
        raft::Storage::term(self, self.applied).expect("the applied entry is stored")
    }

    fn restore(&mut self, snapshot: &Snapshot, image: Image) {
        self.image = Arc::new(image);
        self.members = snapshot.members();
        self.applied = snapshot.index;
        self.base = (snapshot.index, snapshot.term);
        self.entries.clear();
    }

    fn absorb(&mut self, update: Update) {
        self.hard_state.term = update.term;
        self.hard_state.vote = update.vote;
        self.hard_state.commit = update.commit;
        if let Some(first) = update.entries.first() {
            let position = self.position(first.index);
            assert!(position <= self.entries.len(), "the log has no gaps");
            self.entries.truncate(position);
            self.entries.extend(update.entries);
        }
    }

    fn applied_snapshot(&self) -> Snapshot {
        // Raft lists members in the order of a hash set.
        let sorted = |ids: &[u64]| {
            let mut ids = ids.to_vec();
            ids.sort_unstable();
            ids
        };
        Snapshot {
            term: self.applied_term(),
            index: self.applied,
            voters: sorted(&self.members.voters),
            learners: sorted(&self.members.learners),
            image: Bytes::from(self.image.to_bytes()),
        }
    }

    fn position(&self, index: u64) -> usize {
        (index - self.base.0 - 1) as usize
    }
}

impl raft::Storage for Store {
    fn initial_state(&self) -> raft::Result<RaftState> {
        Ok(RaftState::new(
            self.hard_state.clone(),
            self.members.clone(),
        ))
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        _: GetEntriesContext,
    ) -> raft::Result<Vec<eraftpb::Entry>> {
        if low <= self.base.0 {
            return Err(StorageError::Compacted.into());
        }
        let stored = self.entries.get(self.position(low)..self.position(high));
        let stored = stored.ok_or(StorageError::Unavailable)?;
        let mut entries = stored.iter().map(Entry::to_raft).collect();
        raft::util::limit_size(&mut entries, max_size.into());
        Ok(entries)
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        if index < self.base.0 {
            return Err(StorageError::Compacted.into());
        } else if index == self.base.0 {
            return Ok(self.base.1);
        }
        let entry = self.entries.get(self.position(index));
        Ok(entry.ok_or(StorageError::Unavailable)?.term)
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.base.0 + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.base.0 + self.entries.len() as u64)
    }

    /// Made on demand, because a learner accepts only a snapshot that lists it.
    fn snapshot(&self, _: u64, _: u64) -> raft::Result<eraftpb::Snapshot> {
        Ok(self.applied_snapshot().to_raft())
    }
}

impl Frame {
    fn encode(&self, level: FeatureLevel) -> Vec<u8> {
        level.encode(self, Vec::new())
    }
}

fn fatal(error: WriteError, journal: &Journal) -> VoterError {
    let (WriteError::Full(error) | WriteError::Failed(error)) = error;
    let path = journal.path();
    VoterError::Disk { path, error }
}
