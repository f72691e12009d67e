//! The one way to reach another event loop: send it a function to run on its state.
//!
//! All that one turn has for another loop travels as one batch, with one wake-up. Messages from one
//! loop to another keep their order.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use acklog_replication::membership::MetadataUpdate;
use acklog_replication::replica::LoopId;
use crossbeam::queue::ArrayQueue;

pub(crate) type Call<State> = Box<dyn FnOnce(&mut State) + Send>;

enum Message<State> {
    /// From the control loop. It overtakes calls, since they may depend on it.
    Metadata(MetadataUpdate),
    Call(Call<State>),
}

/// One loop's end of the mailboxes.
pub(crate) struct Router<State> {
    own: LoopId,
    mailboxes: Arc<[ArrayQueue<Vec<Message<State>>>]>,
    unsent: Vec<Vec<Message<State>>>,
    /// The loops for which `unsent` has something.
    recipients: Vec<LoopId>,
    metadata: VecDeque<MetadataUpdate>,
    remote_calls: VecDeque<Call<State>>,
    local_calls: VecDeque<Call<State>>,
}

impl<State> Router<State> {
    /// An end for each of `loops`.
    pub(crate) fn connect(loops: u16, capacity: usize) -> impl Iterator<Item = Self> {
        let mailboxes: Arc<[_]> = (0..loops).map(|_| ArrayQueue::new(capacity)).collect();
        (0..loops).map(move |own| Self {
            own: LoopId(own),
            mailboxes: mailboxes.clone(),
            unsent: (0..loops).map(|_| Vec::new()).collect(),
            recipients: Vec::new(),
            metadata: VecDeque::new(),
            remote_calls: VecDeque::new(),
            local_calls: VecDeque::new(),
        })
    }

    /// A call for another loop leaves with the next `flush`. One for this loop runs in this turn,
    /// but never before `submit` returns.
    pub(crate) fn submit(&mut self, to: LoopId, call: impl FnOnce(&mut State) + Send + 'static) {
        if to == self.own {
            self.local_calls.push_back(Box::new(call));
        } else {
            self.send(to, Message::Call(Box::new(call)));
        }
    }

    pub(crate) fn broadcast_metadata(&mut self, update: &MetadataUpdate) {
        for to in (1..self.mailboxes.len() as u16).map(LoopId) {
            self.send(to, Message::Metadata(update.clone()));
        }
    }

    #[inline]
    pub(crate) fn flush(&mut self, wake: impl Fn(LoopId)) {
        self.recipients.retain(|&to| {
            let batch = &mut self.unsent[usize::from(to.0)];
            let outcome = self.mailboxes[usize::from(to.0)].push(mem::take(batch));
            wake(to);
            outcome.map_err(|refused| *batch = refused).is_err()
        });
    }

    /// Whether a full mailbox has left something to flush again.
    pub(crate) fn has_unsent(&self) -> bool {
        !self.recipients.is_empty()
    }

    /// Whether that loop has yet to make room in its mailbox.
    pub(crate) fn is_full(&self, to: LoopId) -> bool {
        self.mailboxes[usize::from(to.0)].is_full()
    }

    /// Takes in what has arrived so far. Whatever comes meanwhile brings a wake-up of its own.
    #[inline]
    pub(crate) fn receive(&mut self) {
        let mailbox = &self.mailboxes[usize::from(self.own.0)];
        for _ in 0..mailbox.len() {
            for message in mailbox.pop().into_iter().flatten() {
                match message {
                    Message::Metadata(update) => self.metadata.push_back(update),
                    Message::Call(call) => self.remote_calls.push_back(call),
                }
            }
        }
    }

    pub(crate) fn next_metadata(&mut self) -> Option<MetadataUpdate> {
        self.metadata.pop_front()
    }

    pub(crate) fn has_remote_calls(&self) -> bool {
        !self.remote_calls.is_empty()
    }

    pub(crate) fn next_remote_call(&mut self) -> Option<Call<State>> {
        self.remote_calls.pop_front()
    }

    pub(crate) fn has_local_calls(&self) -> bool {
        !self.local_calls.is_empty()
    }

    pub(crate) fn next_local_call(&mut self) -> Option<Call<State>> {
        self.local_calls.pop_front()
    }

    fn send(&mut self, to: LoopId, message: Message<State>) {
        let batch = &mut self.unsent[usize::from(to.0)];
        if batch.is_empty() {
            self.recipients.push(to);
        }
        batch.push(message);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_mailbox_delays_calls_but_keeps_them_all_in_order() {
        let mut ends: Vec<Router<Vec<usize>>> = Router::connect(2, 4).collect();
        for number in 0..10 {
            ends[0].submit(LoopId(1), move |seen| seen.push(number));
            ends[0].flush(drop);
        }
        let mut seen = Vec::new();
        for expected in [4, 10] {
            assert_eq!(ends[0].has_unsent(), expected == 4);
            ends[1].receive();
            while let Some(call) = ends[1].next_remote_call() {
                call(&mut seen);
            }
            assert!(seen.iter().copied().eq(0..expected));
            ends[0].flush(drop);
        }
    }
}
