//! What coordinators need to know of all the cluster's topics, worked out once for each image.

use std::hash::{Hash, Hasher};

use acklog_replication::metadata::{Image, Topic};
use rustc_hash::FxHasher;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct TopicsSummary {
    image_version: Option<u64>,
    /// Changes when a topic is created, deleted or grown, and not when a leader changes.
    pub(super) fingerprint: i64,
    pub(super) any_syncs_before_ack: bool,
}

impl TopicsSummary {
    pub(super) fn refresh(&mut self, image: &Image, image_version: u64) -> Self {
        if self.image_version.replace(image_version) != Some(image_version) {
            self.fingerprint = fingerprint(image.topics());
            self.any_syncs_before_ack =
                (image.topics()).any(|topic| image.durability_of(&topic.config).sync_before_ack);
        }
        *self
    }
}

/// Zero for no topics. It is stored, but a different result only costs a group one epoch.
pub(super) fn fingerprint<'a>(topics: impl Iterator<Item = &'a Topic>) -> i64 {
    let hash = |topic: &Topic| {
        let mut hasher = FxHasher::default();
        (topic.partitions.len(), topic.id).hash(&mut hasher);
        hasher.finish().cast_signed()
    };
    topics.map(hash).fold(0, i64::wrapping_add)
}
