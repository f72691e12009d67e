//! Who takes part in a run.

use acklog_protocol::ProducerId;

use super::actor::Actor;
use super::consumer::{Consumer, Role};
use super::producer::Producer;
use super::run_state::RunState;
use super::schedule::Nanos;

/// `ids` has one for each producer, or none if they are not idempotent.
pub(super) fn producers(shared: &RunState, ids: &[ProducerId]) -> Vec<Box<dyn Actor>> {
    let producer = |rank| Producer::new(&shared.layout, rank, ids.get(rank).copied());
    (0..shared.layout.producers())
        .map(|rank| Box::new(producer(rank)) as _)
        .collect()
}

pub(super) fn consumers(shared: &RunState) -> Vec<Box<dyn Actor>> {
    let layout = &shared.layout;
    let mut consumers = Vec::new();
    for subscription in 0..layout.workload.subscriptions as usize {
        for topic in &layout.topics {
            let (count, role) = (layout.consumers_of(topic), Role::Live { subscription });
            let consumer = |index| Consumer::new(shared, topic, index, count, role);
            consumers.extend((0..count).map(|index| Box::new(consumer(index)) as _));
        }
    }
    consumers
}

pub(super) fn auditors(shared: &RunState, timeout: Nanos) -> Vec<Box<dyn Actor>> {
    let auditor = |topic| Consumer::new(shared, topic, 0, 1, Role::Auditor { timeout });
    shared
        .layout
        .topics
        .iter()
        .map(|topic| Box::new(auditor(topic)) as _)
        .collect()
}
