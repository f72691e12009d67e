//! What the membership asks of its event loop, and tells it.

use bytes::Bytes;

use crate::metadata::{
    AdminReply, BrokerEpoch, BrokerId, Changes, ClusterId, Endpoint, PartitionId, Revision, VoterId,
};

/// Names a forwarded admin request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(pub(super) u64);

#[derive(Debug)]
pub enum Effect {
    /// Answer with `handle_connected` or `handle_closed`.
    Dial(VoterId),
    /// Close the link or the attempt, without calling `handle_closed`.
    Close(VoterId),
    Send(VoterId, Bytes),
    /// Comes once, before any `Changed`. Store the cluster id now. Create or change no log
    /// earlier: after another crash, a wiped disk would pass for one with intact, empty logs.
    Registered {
        cluster_id: ClusterId,
        epoch: BrokerEpoch,
    },
    /// The image has moved on. The first one names everything in it.
    Changed(Changes),
    /// The partition has no leader. Answer with `report_log`, now or later.
    ReportLog(PartitionId),
    /// The image already shows what the request did.
    Reply(Ticket, AdminReply),
    /// The controlled shutdown is over, or has been given up.
    MayStop,
    /// The process must end, and must not write a clean-shutdown marker.
    Fatal(Fatal),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Fatal {
    #[error(
        "this broker's data belongs to cluster {ours}, but the controller runs cluster {theirs}: \
         check controller.quorum.voters and log.dirs, or if the voters have lost their disks, run \
         `acklog recover`"
    )]
    WrongCluster { ours: ClusterId, theirs: ClusterId },
    #[error(
        "the controller's metadata (revision {theirs}) does not continue what this broker has seen \
         (revision {ours}), as after restoring the voters from a backup. Nothing has been deleted: \
         stop the cluster and run `acklog recover`"
    )]
    Diverged { ours: Revision, theirs: Revision },
    #[error("a running broker at {holder} already has node.id {id}: give each node its own id")]
    IdInUse { id: BrokerId, holder: Endpoint },
    #[error("another process, at {by}, has registered with this broker's node.id {id}")]
    Replaced { id: BrokerId, by: Endpoint },
    #[error("an operator has unregistered broker {id}: start it again if it is to stay")]
    Unregistered { id: BrokerId },
}
