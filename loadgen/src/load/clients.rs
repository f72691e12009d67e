//! Makes a run's producers and consumers.

use super::actor::Actor;
use super::consumer::{Consumer, Role};
use super::layout::ConsumerPlace;
use super::producer::Producer;
use super::requests::Identity;
use super::run_state::RunState;
use super::schedule::Nanos;

/// `ids` has one for each producer, or none if they are not idempotent.
pub(super) fn producers(shared: &RunState, ids: &[Identity]) -> Vec<Box<dyn Actor>> {
    let producer = |rank| Producer::new(&shared.layout, rank, ids.get(rank));
    (0..shared.layout.producers())
        .map(|rank| Box::new(producer(rank)) as _)
        .collect()
}

pub(super) fn consumers(shared: &RunState) -> Vec<Box<dyn Actor>> {
    let consumer = |place: ConsumerPlace<'_>| {
        let subscription = place.subscription;
        Box::new(Consumer::new(shared, place, Role::Live { subscription })) as _
    };
    shared.layout.consumer_places().map(consumer).collect()
}

pub(super) fn auditors(shared: &RunState, timeout: Nanos) -> Vec<Box<dyn Actor>> {
    let auditor = |topic| {
        let place = ConsumerPlace {
            topic,
            subscription: 0,
            index: 0,
            count: 1,
        };
        Box::new(Consumer::new(shared, place, Role::Auditor { timeout })) as _
    };
    shared.layout.topics.iter().map(auditor).collect()
}
