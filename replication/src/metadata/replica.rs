//! What replicas tell the controller. None of it has a reply: the image shows the outcome.

use acklog_engine::{LeaderEpoch, Offset};
use serde::{Deserialize, Serialize};

use super::{BrokerEpoch, BrokerId, LogTip, Partition, PartitionEpoch, PartitionId, since_v2};

/// A leader's proposal for a new ISR.
///
/// It is settled exactly when the image shows a partition epoch above `partition_epoch`. A refusal
/// raises that epoch too, so that no late copy of a refused proposal can be accepted after all.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AlterIsr {
    pub partition: PartitionId,
    pub leader_epoch: LeaderEpoch,
    pub partition_epoch: PartitionEpoch,
    /// The whole new ISR, with the leader. A joiner must be active, and its broker epoch must be
    /// the one under which it reported its position. The other members' epochs are not looked at.
    pub isr: Vec<(BrokerId, BrokerEpoch)>,
    /// Given while the ISR is under the minimum, so that the high watermark stands still.
    #[serde(with = "since_v2")]
    pub final_high_watermark: Option<LogTip>,
    /// The leader's word that at most this many of `isr` lack a committed record, now or later.
    /// Elections then need no former member. `None` leaves the partition's number as it is.
    #[serde(with = "since_v2")]
    pub max_incomplete: Option<usize>,
}

/// A replica gives up its place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resign {
    pub partition: PartitionId,
    /// The latest one that the replica has acted in.
    pub leader_epoch: LeaderEpoch,
    pub reason: ResignReason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ResignReason {
    /// A leader cannot write or sync. It hands over only if the ISR has another member.
    Stalled,
    /// A leader or follower found damage. It leaves the ISR and the ELR, and the leader epoch
    /// ends, which voids every position that it reported.
    Damaged,
    /// A leader's or follower's disk failed. The effect is that of `Damaged`.
    Offline,
}

/// The state of one log on a broker's disk.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogReport {
    pub partition: PartitionId,
    pub end_offset: Offset,
    /// The log's latest leader epochs, newest first, each with the offset where it ends.
    pub epochs: Vec<(LeaderEpoch, Offset)>,
    pub state: LogState,
    #[serde(with = "since_v2")]
    pub synced_offset: Offset,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LogState {
    Intact,
    /// Recovery cut off a tail, and cannot tell whether it had been synced.
    Suspect,
    /// Damaged or offline.
    Damaged,
}

impl LogReport {
    /// Enough history to compare logs that are a few elections apart.
    pub(crate) const MAX_EPOCHS: usize = 16;

    /// The report of a replica that has no log, or an empty one.
    pub fn empty(partition: PartitionId) -> Self {
        Self {
            partition,
            end_offset: Offset(0),
            epochs: Vec::new(),
            state: LogState::Intact,
            synced_offset: Offset(0),
        }
    }

    pub fn last_epoch(&self) -> Option<LeaderEpoch> {
        self.epochs.first().map(|&(epoch, _)| epoch)
    }

    /// Whether this log has, or has had, every record before `tip`.
    pub(crate) fn reaches(&self, tip: LogTip) -> bool {
        // The list may begin after that epoch, which leaves only the offset to go by.
        let is_forgotten = (self.epochs.last()).is_none_or(|&(oldest, _)| Some(oldest) > tip.epoch);
        self.end_offset >= tip.end && (self.lists(tip) || is_forgotten)
    }

    /// Whether `other` is a prefix of this log.
    pub(crate) fn holds(&self, other: &Self) -> bool {
        self.lists(LogTip {
            epoch: other.last_epoch(),
            end: other.end_offset,
        })
    }

    /// Whether this log is `other` and more.
    pub(crate) fn extends(&self, other: &Self) -> bool {
        self.end_offset > other.end_offset && self.holds(other)
    }

    fn lists(&self, tip: LogTip) -> bool {
        let mut epochs = self.epochs.iter();
        (tip.epoch).is_none_or(|last| epochs.any(|&(epoch, end)| epoch == last && end >= tip.end))
    }
}

impl Resign {
    /// The controller acts while this holds, and the broker repeats its request until it does not.
    pub(crate) fn would_change(&self, sender: BrokerId, partition: &Partition) -> bool {
        let is_current = partition.leader_epoch == self.leader_epoch;
        match self.reason {
            ResignReason::Stalled => {
                is_current && partition.leader == Some(sender) && partition.isr.len() > 1
            }
            ResignReason::Damaged | ResignReason::Offline => {
                partition.replicas.contains(&sender)
                    && (is_current || !partition.faulty.contains(&sender))
            }
        }
    }
}
