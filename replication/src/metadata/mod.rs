//! What the cluster knows about itself, and what brokers may ask the controller to change.
//!
//! The controller commits batches of [`Record`]s. Every voter and broker applies them in order to
//! its own [`Image`]. These types are stored and sent with `postcard`, which numbers variants by
//! position: append to an enum, and never reorder one. [`FeatureLevel`] says how to add a field.
#![cfg_attr(not(test), deny(clippy::disallowed_methods, clippy::disallowed_types))]

mod access;
mod admin;
mod broker;
mod commit_rule;
mod durability;
mod ids;
mod image;
mod level;
mod lineage;
mod quorum_status;
mod record;
mod recovery;
mod replica;
mod topic;

pub use access::{
    AccessChange, AccessControl, Acl, AclEntry, EntityName, Operation, PatternType, Permission,
    QuotaEntity, QuotaKind, ResourceType, WILDCARD,
};
pub use admin::{
    AdminReply, AdminRequest, ConfigChange, ConfigScope, Done, ElectionType,
    MAX_PARTITIONS_PER_CLUSTER, MAX_PARTITIONS_PER_REQUEST, MorePartitions, Move, NewTopic,
    Placement, Refusal, RefusalKind, TopicRef, TopicSummary, check_topic_name,
};
pub use broker::{
    Broker, BrokerState, DEFAULT_INTERNAL_REPLICATION_FACTOR, DirectoryEpochs, Endpoint,
    Registration,
};
pub use durability::{Config, Durability};
pub use ids::{
    BrokerEpoch, BrokerId, ClusterId, Incarnation, PartitionEpoch, PartitionId, Revision, TopicId,
    UnexpectedCluster, VoterId,
};
pub use image::Image;
pub use level::FeatureLevel;
pub(crate) use level::since_v2;
pub use lineage::ControllerTerm;
pub(crate) use lineage::Position;
pub use quorum_status::{NodeProgress, QuorumStatus};
pub(crate) use record::PRODUCER_IDS_PER_BLOCK;
pub use record::{Changes, Record};
pub use recovery::{BrokerCopy, RecoveryError};
pub use replica::{AlterIsr, LogReport, LogState, Resign, ResignReason};
pub use topic::{CommitRule, Handover};
pub use topic::{LogTip, MissingVolume, Partition, Reassignment, Topic};
