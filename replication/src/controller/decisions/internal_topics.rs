//! Gives internal topics more replicas as brokers join.
//!
//! Such a topic is created with the brokers that there are, so that groups work on one broker.

use super::draft::Draft;
use super::election::Intent;
use super::placement::Placer;
use crate::metadata::{DEFAULT_INTERNAL_REPLICATION_FACTOR, Image, Topic};

impl Draft<'_> {
    /// Call when a broker or a topic has appeared. It is not called at other times, so an operator
    /// can move replicas off a running broker that is about to leave.
    pub(super) fn grow_internal_topics(&mut self) {
        let image = &*self.image;
        let active = image.brokers().keys().filter(|&&id| image.is_active(id));
        let factor = active.count().min(DEFAULT_INTERNAL_REPLICATION_FACTOR);
        let (mut placer, mut moves) = (None, Vec::new());
        for (id, partition) in growing_topics(image).flat_map(Topic::iter) {
            let moving = partition.reassignment.as_ref();
            let planned = moving.map_or(&partition.replicas, |moving| &moving.target);
            // A replica on an unregistered broker waits for the operator, who must replace it.
            if planned.len() < factor && planned.iter().all(|&id| image.broker(id).is_some()) {
                let placer = placer.get_or_insert_with(|| Placer::new(image));
                moves.push((id, placer.extend(planned, factor)));
            }
        }
        for (id, target) in moves {
            let why = format_args!("there are now brokers for {factor} replicas");
            self.change(id, Intent::Reassign(&target), &why);
        }
    }
}

/// Those whose replication factor no registered broker sets.
fn growing_topics(image: &Image) -> impl Iterator<Item = &Topic> {
    let lists = || (image.brokers().values()).map(|broker| &broker.registration.growing_topics);
    let names = lists().take(1).flatten();
    let agreed = names.filter(move |name| lists().all(|list| list.contains(name)));
    agreed.filter_map(|name| image.topic_named(name))
}
