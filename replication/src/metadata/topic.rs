//! A topic, and the state of each of its partitions.

use acklog_engine::{LeaderEpoch, Offset};
use serde::{Deserialize, Serialize};

use super::{
    BrokerId, Config, DirectoryEpochs, FeatureLevel, PartitionEpoch, PartitionId, TopicId, since_v2,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Topic {
    pub id: TopicId,
    pub name: String,
    /// The topic's own overrides.
    pub config: Config,
    pub partitions: Vec<Partition>,
    /// Every record ever committed was synced first, so a crash costs an intact log none of them.
    pub has_always_synced: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partition {
    /// In order of preference. During a move, its target and then those that will leave.
    pub replicas: Vec<BrokerId>,
    pub isr: Vec<BrokerId>,
    /// Eligible leader replicas: outside the ISR, but as complete as its members.
    pub elr: Vec<BrokerId>,
    pub leader: Option<BrokerId>,
    /// Set only while there is no leader. Kafka's tools show it as `LastKnownElr`.
    pub last_known_leader: Option<BrokerId>,
    /// Rises when the leader changes, to none too, when a replica reports a fault, and when one
    /// is added or removed.
    pub leader_epoch: LeaderEpoch,
    pub partition_epoch: PartitionEpoch,
    /// Damaged or offline: never elected until they rejoin the ISR or restart undamaged.
    pub faulty: Vec<BrokerId>,
    /// Were added, or came back without their log or with an older one, and have not been in the ISR since.
    pub wiped: Vec<BrokerId>,
    /// Would be in the ELR but for a crash.
    pub crashed: Vec<BrokerId>,
    pub reassignment: Option<Box<Reassignment>>,
    /// Members of the ELR that stopped uncleanly. An older copy of a running broker's disk looks
    /// the same, so they lead only once their logs have been checked.
    #[serde(with = "since_v2")]
    pub unverified: Vec<BrokerId>,
    /// Would be in the ELR or in `crashed`, had they come back with their data directory.
    #[serde(with = "since_v2")]
    pub missing: Vec<MissingVolume>,
    /// The end of all that is committed, which a leader reports while the ISR is under the minimum.
    #[serde(with = "since_v2")]
    pub final_high_watermark: Option<LogTip>,
    /// The topic's, which the leader moves `max_incomplete` toward.
    #[serde(with = "since_v2")]
    pub commit_rule: CommitRule,
    /// How many members of the ISR and the ELR may lack a committed record.
    #[serde(with = "since_v2")]
    pub max_incomplete: usize,
    /// While this is set, the leader brings `max_incomplete` to zero and keeps it there.
    #[serde(with = "since_v2")]
    pub handover: Option<Handover>,
    /// Began with the latest election that may have lost committed records.
    #[serde(with = "since_v2")]
    pub lossy_epoch: Option<LeaderEpoch>,
}

/// The topic setting `commit.rule`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum CommitRule {
    /// Every member of the ISR holds the record.
    #[default]
    Isr,
    /// `min.insync.replicas` members hold it, the leader among them.
    MinIsr,
}

/// Why the controller needs a running leader to make its whole ISR complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Handover {
    /// The preferred replica is to lead.
    Preferred,
    /// The leader is stopping, or its disk has stalled.
    Resign,
    /// A move is ready to drop replicas.
    Move,
}

/// A data directory that a broker has started without.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MissingVolume {
    pub broker: BrokerId,
    pub directory: DirectoryEpochs,
    /// Otherwise the replica was in `crashed`.
    pub was_eligible: bool,
}

/// Names the records before `end`. Logs that have an offset in one leader epoch agree up to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogTip {
    /// That of the last record. `None` if there has never been one.
    pub epoch: Option<LeaderEpoch>,
    pub end: Offset,
}

/// A move that is under way. Both lists are in order of preference.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reassignment {
    /// What cancelling goes back to.
    pub original: Vec<BrokerId>,
    pub target: Vec<BrokerId>,
}

impl Topic {
    pub fn partition(&self, index: i32) -> Option<&Partition> {
        self.partitions.get(usize::try_from(index).ok()?)
    }

    pub fn iter(&self) -> impl Iterator<Item = (PartitionId, &Partition)> {
        let topic = self.id;
        let ids = (0..).map(move |index| PartitionId { topic, index });
        ids.zip(&self.partitions)
    }

    /// That of the first partition. Moves can give the others another.
    pub fn replication_factor(&self) -> usize {
        let first = self.partitions.first();
        first.map_or(0, Partition::replication_factor)
    }
}

impl Partition {
    /// A new partition, led by the first of `isr`.
    pub fn new(replicas: Vec<BrokerId>, isr: Vec<BrokerId>) -> Self {
        Self {
            replicas,
            leader: isr.first().copied(),
            isr,
            elr: Vec::new(),
            last_known_leader: None,
            leader_epoch: LeaderEpoch(0),
            partition_epoch: PartitionEpoch(0),
            faulty: Vec::new(),
            wiped: Vec::new(),
            crashed: Vec::new(),
            reassignment: None,
            unverified: Vec::new(),
            missing: Vec::new(),
            final_high_watermark: None,
            commit_rule: CommitRule::Isr,
            max_incomplete: 0,
            handover: None,
            lossy_epoch: None,
        }
    }

    /// A move changes it only by finishing, so replicas that are still copying raise no minimum.
    pub fn replication_factor(&self) -> usize {
        let moving = self.reassignment.as_ref();
        moving.map_or(self.replicas.len(), |moving| moving.original.len())
    }

    /// No replica is known to hold all that was committed, so their logs must be compared.
    pub fn has_no_safe_replica(&self) -> bool {
        self.isr.is_empty() && self.elr.is_empty()
    }

    /// Whether the only replicas that were complete are on data directories that are missing.
    pub fn awaits_volume(&self) -> bool {
        let present = || self.elr.iter().chain(&self.crashed);
        self.leader.is_none()
            && !self.missing.is_empty()
            && present().count() <= self.max_incomplete
            && present().all(|&id| Some(id) != self.last_known_leader)
    }

    /// Whether the election needs each running replica to report its log.
    /// From level 2 on any election may, since an operator can ask for an unclean one.
    pub(crate) fn awaits_log_reports(&self, level: FeatureLevel) -> bool {
        self.leader.is_none() && (self.has_no_safe_replica() || level >= FeatureLevel::V2)
    }
}
