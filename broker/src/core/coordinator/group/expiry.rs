//! Which offsets and groups have outlived their use.

use std::time::Duration;

use acklog_engine::Timestamp;
use acklog_replication::metadata::{Image, PartitionId};

use super::classic::Group;
use super::record::{Committed, Record};
use super::store::StoredGroup;

/// The record that removes what has expired of one group, if anything has. `live` is `None` for a
/// group that never had members.
///
/// An offset is kept while a member subscribes to its topic. Otherwise it lasts for `retention`
/// from its commit, or from when the group became empty if that is later.
pub(super) fn expired(
    id: &str,
    stored: &StoredGroup,
    live: Option<&Group>,
    image: &Image,
    retention: Duration,
    now: Timestamp,
) -> Option<Record> {
    let subscribed = live.map_or(Some(Default::default()), Group::subscribed_topics);
    let emptied_at = live.filter(|group| group.is_empty()).map(Group::emptied_at);
    let has_expired = |partition: &PartitionId, committed: &Committed| {
        let Some(topic) = image.topic(partition.topic) else {
            return true;
        };
        let is_unused = subscribed
            .as_ref()
            .is_some_and(|s| !s.contains(&topic.name));
        let unused_since = committed.at.max(emptied_at.unwrap_or(committed.at));
        is_unused && now >= committed.expires.unwrap_or(unused_since + retention)
    };
    let expired = stored.offsets.iter().filter(|(p, c)| has_expired(p, c));
    let partitions: Vec<PartitionId> = expired.map(|(&partition, _)| partition).collect();

    let group = id.to_owned();
    if partitions.len() == stored.offsets.len() && live.is_none_or(Group::is_vacant) {
        Some(Record::ForgetGroup { group })
    } else {
        (!partitions.is_empty()).then_some(Record::ForgetOffsets { group, partitions })
    }
}
