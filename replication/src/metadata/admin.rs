//! Admin requests, which any broker forwards to the controller, and their replies.

use serde::{Deserialize, Serialize};

use super::{AccessChange, BrokerId, Config, QuorumStatus, TopicId, since_v2};

/// Kafka's limit.
pub const MAX_PARTITIONS_PER_REQUEST: usize = 10_000;
/// Keeps a whole image, and the failover of a whole broker, within one frame.
pub const MAX_PARTITIONS_PER_CLUSTER: usize = 200_000;
/// Leaves room for a partition number in a folder name of 255 bytes.
const MAX_TOPIC_NAME_LENGTH: usize = 249;

/// The items of a request succeed or fail one by one. The broker has already filled in defaults
/// and validated settings, which the controller stores as they come.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum AdminRequest {
    CreateTopics {
        topics: Vec<NewTopic>,
        validate_only: bool,
    },
    DeleteTopics {
        topics: Vec<TopicRef>,
    },
    CreatePartitions {
        topics: Vec<MorePartitions>,
        validate_only: bool,
    },
    AlterConfigs {
        changes: Vec<ConfigChange>,
        validate_only: bool,
    },
    ElectLeaders {
        election: ElectionType,
        /// Topic names and partition numbers.
        partitions: Vec<(String, i32)>,
    },
    Reassign {
        moves: Vec<Move>,
        may_change_factor: bool,
    },
    /// Forgets a broker that is not running.
    UnregisterBroker(BrokerId),
    /// Needs feature level 2.
    ChangeAccess(Vec<AccessChange>),
    /// Needs feature level 2.
    DescribeQuorum,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    pub topic: String,
    pub index: i32,
    /// Where the partition is to be. `None` cancels the move that is under way.
    pub replicas: Option<Vec<BrokerId>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NewTopic {
    pub name: String,
    pub placement: Placement,
    pub config: Config,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Placement {
    /// Spread over the registered brokers and their racks.
    Even {
        partitions: i32,
        replication_factor: i16,
    },
    /// The replicas of partitions 0, 1, 2 and so on.
    Manual(Vec<Vec<BrokerId>>),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum TopicRef {
    Name(String),
    Id(TopicId),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MorePartitions {
    pub topic: String,
    /// How many partitions the topic is to have in all.
    pub total: i32,
    /// The replicas of each added partition.
    pub assignments: Option<Vec<Vec<BrokerId>>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConfigChange {
    pub scope: ConfigScope,
    /// Drops every present value first, as the non-incremental AlterConfigs does.
    pub replace: bool,
    /// `None` deletes a value.
    pub values: Vec<(String, Option<String>)>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ConfigScope {
    Cluster,
    Topic(String),
    Broker(BrokerId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ElectionType {
    Preferred,
    Unclean,
}

/// One result for each item of the request, in its order.
pub type AdminReply = Vec<Result<Done, Refusal>>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Done {
    /// The topic that was created or deleted. Its id is nil after `validate_only`.
    pub topic: Option<TopicSummary>,
    /// The answer to `DescribeQuorum`.
    #[serde(with = "since_v2")]
    pub quorum: Option<Box<QuorumStatus>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicSummary {
    pub id: TopicId,
    pub name: String,
    pub partitions: i32,
    pub replication_factor: i16,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub kind: RefusalKind,
    /// For the user: the cause, and the fix where there is one.
    pub message: String,
}

/// Each is named after the Kafka error that it becomes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RefusalKind {
    /// No controller answered in time. The request may still take effect.
    RequestTimedOut,
    InvalidRequest,
    InvalidTopic,
    TopicAlreadyExists,
    UnknownTopicOrPartition,
    UnknownTopicId,
    InvalidPartitions,
    InvalidReplicationFactor,
    InvalidReplicaAssignment,
    PolicyViolation,
    ElectionNotNeeded,
    PreferredLeaderNotAvailable,
    EligibleLeadersNotAvailable,
    NoReassignmentInProgress,
    BrokerIdNotRegistered,
    /// Since feature level 2.
    InvalidConfig,
}

impl AdminRequest {
    /// How many results the reply has.
    pub fn item_count(&self) -> usize {
        match self {
            Self::CreateTopics { topics, .. } => topics.len(),
            Self::DeleteTopics { topics } => topics.len(),
            Self::CreatePartitions { topics, .. } => topics.len(),
            Self::AlterConfigs { changes, .. } => changes.len(),
            Self::ElectLeaders { partitions, .. } => partitions.len(),
            Self::Reassign { moves, .. } => moves.len(),
            Self::UnregisterBroker(_) | Self::DescribeQuorum => 1,
            Self::ChangeAccess(changes) => changes.len(),
        }
    }
}

impl RefusalKind {
    pub fn because(self, message: impl Into<String>) -> Refusal {
        Refusal {
            kind: self,
            message: message.into(),
        }
    }
}

/// Kafka's rules for a topic's name, which also make it safe as part of a file name.
pub fn check_topic_name(name: &str) -> Result<(), Refusal> {
    let is_legal = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
    let problem = if name.is_empty() {
        "A topic name cannot be empty.".to_owned()
    } else if name == "." || name == ".." {
        "A topic name cannot be '.' or '..'.".to_owned()
    } else if let Some(illegal) = name.chars().find(|&c| !is_legal(c)) {
        format!(
            "A topic name cannot contain {illegal:?}: use ASCII letters, digits, '.', '_' and '-'."
        )
    } else if name.len() > MAX_TOPIC_NAME_LENGTH {
        let length = name.len();
        format!("A topic name has at most {MAX_TOPIC_NAME_LENGTH} characters, not {length}.")
    } else {
        return Ok(());
    };
    Err(RefusalKind::InvalidTopic.because(problem))
}
