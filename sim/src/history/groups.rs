//! What the members of a group were told.

use std::ops::Range;

use crate::ids::Time;

#[derive(Default)]
pub struct GroupHistory {
    /// It uses the consumer protocol, where a generation is one member's epoch.
    pub is_incremental: bool,
    pub ownerships: Vec<Ownership>,
    pub assignments: Vec<Assignment>,
    /// A commit's offset is its place in this list.
    pub commits: Vec<Commit>,
    pub fetches: Vec<OffsetFetch>,
}

/// What SyncGroup gave a member, or what a heartbeat added to its partitions.
#[derive(Debug)]
pub struct Assignment {
    pub member: String,
    pub generation: i32,
    pub partitions: Vec<i32>,
    pub received_at: Time,
}

#[derive(Debug)]
pub struct Commit {
    pub generation: i32,
    pub partition: i32,
    pub sent_at: Time,
    pub acknowledged_at: Option<Time>,
}

/// What OffsetFetch gave a member that had just been assigned the partition.
#[derive(Debug)]
pub struct OffsetFetch {
    pub generation: i32,
    pub partition: i32,
    pub sent_at: Time,
    pub offset: i64,
}

/// A time in which a member read a partition, and knew that its session had not ended.
#[derive(Debug)]
pub struct Ownership {
    pub member: String,
    pub partition: i32,
    pub time: Range<Time>,
}
