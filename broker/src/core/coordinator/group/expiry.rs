//! Which offsets and groups have outlived their use.

use std::time::Duration;

use acklog_engine::Timestamp;
use acklog_replication::metadata::Image;

use super::live::Group;
use super::records::OffsetEntry;
use super::store::StoredGroup;

pub(super) enum Expired {
    Offsets(Vec<OffsetEntry>),
    Group,
}

/// `live` is `None` for a group that never had members.
///
/// An offset is kept while a member subscribes to its topic, or a transaction is replacing it.
/// Otherwise it lasts for `retention` from its commit, or from when the group became empty if
/// that is later.
pub(super) fn expired(
    stored: &StoredGroup,
    live: Option<&Group>,
    image: &Image,
    retention: Duration,
    now: Timestamp,
) -> Option<Expired> {
    let subscribed = live.map_or(Some(Default::default()), |group| {
        group.subscribed_topics(image)
    });
    let emptied_at = live.and_then(Group::emptied_at).unwrap_or_default();
    let offsets = stored.entries(|partition, value| {
        let is_unused =
            (subscribed.as_ref()).is_some_and(|topics| !topics.contains(&partition.topic));
        let expires_at = value
            .expires_at
            .unwrap_or(value.committed_at.max(emptied_at) + retention);
        !stored.is_pending(partition)
            && (image.topic(value.topic_id).is_none() || (is_unused && now >= expires_at))
    });
    if offsets.len() == stored.offsets().len()
        && !stored.has_pending()
        && live.is_none_or(Group::is_unused)
    {
        return Some(Expired::Group);
    }
    (!offsets.is_empty()).then_some(Expired::Offsets(offsets))
}
