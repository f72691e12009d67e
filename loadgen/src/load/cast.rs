//! Who takes part in a run.

use acklog_protocol::ProducerId;

use super::actor::Actor;
use super::board::Board;
use super::consumer::{Consumer, Role};
use super::producer::Producer;
use super::schedule::Nanos;

/// `ids` has one for each producer, or none if they are not idempotent.
pub(super) fn producers(board: &Board, ids: &[ProducerId]) -> Vec<Box<dyn Actor>> {
    let producer = |rank| Producer::new(&board.script, rank, ids.get(rank).copied());
    (0..board.script.producers())
        .map(|rank| Box::new(producer(rank)) as _)
        .collect()
}

pub(super) fn consumers(board: &Board) -> Vec<Box<dyn Actor>> {
    let script = &board.script;
    let mut consumers = Vec::new();
    for subscription in 0..script.workload.subscriptions as usize {
        for topic in &script.topics {
            let (count, role) = (script.consumers_of(topic), Role::Live { subscription });
            let consumer = |index| Consumer::new(board, topic, index, count, role);
            consumers.extend((0..count).map(|index| Box::new(consumer(index)) as _));
        }
    }
    consumers
}

pub(super) fn auditors(board: &Board, patience: Nanos) -> Vec<Box<dyn Actor>> {
    let auditor = |topic| Consumer::new(board, topic, 0, 1, Role::Auditor { patience });
    board
        .script
        .topics
        .iter()
        .map(|topic| Box::new(auditor(topic)) as _)
        .collect()
}
