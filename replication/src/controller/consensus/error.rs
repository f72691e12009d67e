//! Why a voter cannot start or go on.

use std::io;
use std::path::PathBuf;

use crate::metadata::{ClusterId, UnexpectedCluster, VoterId};

/// After any of these the voter must be dropped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum VoterError {
    #[error("the controller cannot use {}: {error}", path.display())]
    Disk { path: PathBuf, error: io::Error },
    #[error("the controller's network failed: {0}")]
    Network(io::Error),
    #[error("{} is in use by another process: give each node its own log.dirs", dir.display())]
    Locked { dir: PathBuf },
    #[error(
        "the controller's metadata in {} is damaged at byte {position}. If a majority of the \
         voters is running, move this file away and the node will copy theirs; otherwise rebuild \
         it with `acklog recover`",
        path.display()
    )]
    Damaged { path: PathBuf, position: u64 },
    #[error(
        "{} has format version {found}, which this release cannot read: run the release that \
         wrote it",
        path.display()
    )]
    Version { path: PathBuf, found: u32 },
    #[error(
        "{} holds metadata that this release cannot read: run the release that wrote it",
        path.display()
    )]
    Unreadable { path: PathBuf },
    #[error(
        "{} belongs to node {found}, not to node {expected}: check node.id and log.dirs",
        path.display()
    )]
    OtherNode {
        path: PathBuf,
        found: VoterId,
        expected: VoterId,
    },
    #[error(
        "this node's metadata belongs to cluster {ours}, but the other voters run cluster \
         {theirs}: check controller.quorum.voters and log.dirs"
    )]
    OtherCluster { ours: ClusterId, theirs: ClusterId },
    #[error(transparent)]
    UnexpectedCluster(#[from] UnexpectedCluster),
    #[error(
        "the cluster was formed with voters {}, but controller.quorum.voters lists {}: their \
         addresses may change, but not their ids",
        list(formed),
        list(configured)
    )]
    OtherVoters {
        formed: Vec<VoterId>,
        configured: Vec<VoterId>,
    },
    #[error(
        "this voter's metadata and that of voter {0} have different histories, as after restoring \
         a majority of the voters from a backup: stop the cluster and run `acklog recover`"
    )]
    Diverged(VoterId),
    #[error("node {0} has the controller role, so controller.quorum.voters must list it")]
    NotAVoter(VoterId),
}

fn list(voters: &[VoterId]) -> String {
    let ids: Vec<String> = voters.iter().map(VoterId::to_string).collect();
    ids.join(",")
}
