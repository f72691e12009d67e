//! Ids and epochs, each with a type of its own.

use std::fmt;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

macro_rules! id {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

id!(
    /// The `node.id` of a broker.
    BrokerId(i32)
);
id!(
    /// The `node.id` of a member of the controller quorum.
    VoterId(i32)
);
id!(
    /// Rises with each registration. One process keeps one epoch for life.
    BrokerEpoch(i64)
);
id!(
    /// Drawn at random by each broker process, to recognise its own registration.
    Incarnation(u64)
);
id!(
    /// Rises with every change to a partition.
    PartitionEpoch(i32)
);
id!(
    /// Rises by one with each committed batch of records.
    Revision(u64)
);
id!(
    /// A topic that is deleted and created again gets a new id.
    TopicId(Uuid)
);
id!(
    /// Drawn when the voters first meet.
    ClusterId(Uuid)
);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PartitionId {
    pub topic: TopicId,
    pub index: i32,
}

impl fmt::Display for PartitionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.index)
    }
}

/// A node was started for one cluster, and found another.
#[derive(Debug, thiserror::Error)]
#[error(
    "CLUSTER_ID stands for cluster {expected}, but this node's data or its voters belong to \
     cluster {found}: correct or unset CLUSTER_ID, or check log.dirs"
)]
pub struct UnexpectedCluster {
    expected: ClusterId,
    found: ClusterId,
}

impl ClusterId {
    pub fn check(self, expected: Option<Self>) -> Result<(), UnexpectedCluster> {
        match expected {
            Some(expected) if expected != self => Err(UnexpectedCluster {
                expected,
                found: self,
            }),
            _ => Ok(()),
        }
    }
}
