//! Messages between event loops.
//!
//! All that one turn has for another loop travels as one bundle, with one wake-up. Messages from
//! one loop to another keep their order.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use acklog_replication::replica::LoopId;
use crossbeam::queue::ArrayQueue;

/// Bundles that may wait for one loop. Past it, senders keep their messages and try again; what
/// they keep is bounded by what each connection may have under way.
const MAX_QUEUED_BUNDLES: usize = 1_024;

/// One loop's end of the queues.
pub(super) struct Post<M> {
    own: LoopId,
    mailboxes: Arc<[ArrayQueue<Vec<M>>]>,
    bundles: Vec<Vec<M>>,
    /// The loops whose bundles are not empty.
    addressed: Vec<LoopId>,
}

impl<M> Post<M> {
    /// An end for each of `loops`.
    pub(super) fn connect(loops: u16) -> impl Iterator<Item = Self> {
        let mailboxes = (0..loops).map(|_| ArrayQueue::new(MAX_QUEUED_BUNDLES));
        let mailboxes: Arc<[_]> = mailboxes.collect();
        (0..loops).map(move |own| Self {
            own: LoopId(own),
            mailboxes: mailboxes.clone(),
            bundles: (0..loops).map(|_| Vec::new()).collect(),
            addressed: Vec::new(),
        })
    }

    /// It leaves with the next `flush`. A loop may write to itself.
    pub(super) fn send(&mut self, to: LoopId, message: M) {
        let bundle = &mut self.bundles[usize::from(to.0)];
        if bundle.is_empty() {
            self.addressed.push(to);
        }
        bundle.push(message);
    }

    #[inline]
    pub(super) fn flush(&mut self, wake: impl Fn(LoopId)) {
        self.addressed.retain(|&to| {
            let bundle = &mut self.bundles[usize::from(to.0)];
            let outcome = self.mailboxes[usize::from(to.0)].push(mem::take(bundle));
            wake(to);
            outcome.map_err(|refused| *bundle = refused).is_err()
        });
    }

    /// Whether a full mailbox has left something to flush again.
    pub(super) fn is_held_up(&self) -> bool {
        !self.addressed.is_empty()
    }

    /// Takes what has arrived so far. Whatever comes meanwhile brings a wake-up of its own.
    pub(super) fn collect(&self, into: &mut VecDeque<M>) {
        let mailbox = &self.mailboxes[usize::from(self.own.0)];
        for _ in 0..mailbox.len() {
            into.extend(mailbox.pop().into_iter().flatten());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_mailbox_delays_messages_but_keeps_them_all_in_order() {
        let mut ends: Vec<_> = Post::connect(2).collect();
        let count = MAX_QUEUED_BUNDLES + 10;
        for number in 0..count {
            ends[0].send(LoopId(1), number);
            ends[0].flush(drop);
        }
        assert!(ends[0].is_held_up());
        let mut arrived = VecDeque::new();
        ends[1].collect(&mut arrived);
        assert_eq!(arrived.len(), MAX_QUEUED_BUNDLES);
        ends[0].flush(drop);
        ends[1].collect(&mut arrived);
        assert!(!ends[0].is_held_up());
        assert!(arrived.into_iter().eq(0..count));
    }
}
