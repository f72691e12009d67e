//! Calls to the leaders of partitions on other brokers, and the links that carry them.
//!
//! A loop dials the loop that owns the partition. Calls on a link do not wait for each other.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use acklog_replication::replica::PeerLoop;
use bytes::Bytes;

use super::rpc::{Call, CallId, Frame, TopicPartition};

/// Longer than the other side lets a call wait, so a link that takes this long is dead.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);

/// What the event loop is to do with the link to a loop that is called.
#[derive(Debug)]
pub(crate) enum LinkAction {
    Dial,
    Send(Bytes),
    Close,
}

#[derive(Default)]
pub(super) struct RemoteCalls {
    /// Each with the frames that wait for it to connect. `None` once it has.
    links: BTreeMap<PeerLoop, Option<Vec<Bytes>>>,
    /// Ids rise with time, so the first has the earliest deadline.
    pending: BTreeMap<CallId, Pending>,
    pub(super) actions: VecDeque<(PeerLoop, LinkAction)>,
    /// Calls that will get no answer.
    pub(super) failed: VecDeque<CallId>,
}

struct Pending {
    callee: PeerLoop,
    partition: TopicPartition,
    deadline: Instant,
}

impl RemoteCalls {
    pub(super) fn send(
        &mut self,
        callee: PeerLoop,
        id: CallId,
        partition: TopicPartition,
        call: Call,
        now: Instant,
    ) {
        let frame = Frame::Call(id, partition.clone(), call).encode();
        self.pending.insert(
            id,
            Pending {
                callee,
                partition,
                deadline: now + CALL_TIMEOUT,
            },
        );
        let link = self.links.entry(callee).or_insert_with(|| {
            self.actions.push_back((callee, LinkAction::Dial));
            Some(Vec::new())
        });
        match link {
            Some(waiting) => waiting.push(frame),
            None => self.actions.push_back((callee, LinkAction::Send(frame))),
        }
    }

    /// Says whether the call was still waiting for an answer from there.
    pub(super) fn note_answer(&mut self, callee: PeerLoop, id: CallId) -> bool {
        self.pending
            .get(&id)
            .is_some_and(|call| call.callee == callee)
            && self.pending.remove(&id).is_some()
    }

    pub(super) fn note_connected(&mut self, callee: PeerLoop) {
        let waiting = self.links.get_mut(&callee).and_then(Option::take);
        (self.actions).extend(
            waiting
                .into_iter()
                .flatten()
                .map(|frame| (callee, LinkAction::Send(frame))),
        );
    }

    pub(super) fn note_closed(&mut self, callee: PeerLoop) {
        self.links.remove(&callee);
        self.actions.retain(|(other, _)| *other != callee);
        let failed = self.pending.extract_if(.., |_, call| call.callee == callee);
        self.failed.extend(failed.map(|(id, _)| id));
    }

    /// Gives up on the links whose other end no longer leads what it was asked about, or is silent.
    pub(super) fn close_stale(
        &mut self,
        leader_of: impl Fn(&TopicPartition) -> Option<PeerLoop>,
        now: Instant,
    ) {
        let is_stale = |call: &&Pending| {
            call.deadline <= now || leader_of(&call.partition) != Some(call.callee)
        };
        while let Some(callee) = self.pending.values().find(is_stale).map(|call| call.callee) {
            self.note_closed(callee);
            self.actions.push_back((callee, LinkAction::Close));
        }
    }

    #[inline]
    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.pending
            .first_key_value()
            .map(|(_, call)| call.deadline)
    }
}
