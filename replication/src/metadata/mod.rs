//! What the cluster knows about itself, and what brokers may ask the controller to change.
//!
//! The controller commits batches of [`Record`]s. Every voter and broker applies them in order to
//! its own [`Image`]. These types are stored and sent with `postcard`, which numbers variants by
//! position: append to an enum, and never reorder one. [`FeatureLevel`] says how to add a field.

mod admin;
mod broker;
mod durability;
mod ids;
mod image;
mod level;
mod record;
mod replica;
mod topic;

pub use admin::{
    AdminReply, AdminRequest, ConfigChange, ConfigScope, Done, ElectionType,
    MAX_PARTITIONS_PER_CLUSTER, MAX_PARTITIONS_PER_REQUEST, MorePartitions, Move, NewTopic,
    Placement, Refusal, RefusalKind, TopicRef, TopicSummary, check_topic_name,
};
pub use broker::{Broker, BrokerState, Endpoint, Registration};
pub use durability::{Config, Durability};
pub use ids::{
    BrokerEpoch, BrokerId, ClusterId, Incarnation, PartitionEpoch, PartitionId, Revision, TopicId,
    UnexpectedCluster, VoterId,
};
pub use image::Image;
pub use level::FeatureLevel;
pub(crate) use level::since_v2;
pub(crate) use record::PRODUCER_IDS_PER_BLOCK;
pub use record::{Changes, Record};
pub use replica::{AlterIsr, LogReport, LogState, Resign, ResignReason};
pub use topic::{Partition, Reassignment, Topic};
