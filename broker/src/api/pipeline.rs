//! One connection's Produce replies, in the order of their requests.
//!
//! A reply is encoded as a success when its batches are appended, and held until all of them have
//! settled. A later failure overwrites its error code in place, so waiting allocates nothing.
//! A batch that is lent to another loop leaves a blank answer, which is filled in later.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::Instant;

use acklog_protocol::connection::Output;
use acklog_replication::replica::CompletedWrite;

use super::{Ticket, status};
use crate::metrics::{Meters, Stage};

/// Requests that one connection may have waiting. Past it, the connection is not read.
const MAX_WAITING_REQUESTS: usize = 4_096;
/// The same, for requests that name many partitions.
const MAX_HELD_BYTES: usize = 1 << 20;

/// Where one partition's error code is.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Place {
    request: u64,
    byte: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Pipeline {
    bytes: Vec<u8>,
    /// How much of `bytes` has been released.
    released: usize,
    /// How many bytes have been removed from the front of `bytes`.
    dropped: u64,
    replies: VecDeque<Reply>,
    /// The number of the first of `replies`.
    first: u64,
    lent_bytes: usize,
    /// Answers that are longer than their blanks, by place, each with the length of its blank.
    long_answers: BTreeMap<u64, (usize, Vec<u8>)>,
}

#[derive(Debug)]
struct Reply {
    /// Counted like `Place::byte`.
    start: u64,
    /// `None` while it is still being written, and zero at acks=0.
    length: Option<usize>,
    unsettled: usize,
    started_at: Instant,
    appended_at: Instant,
    stored_at: Instant,
    settled_at: Instant,
}

impl Pipeline {
    pub(crate) fn is_empty(&self) -> bool {
        self.replies.is_empty()
    }

    pub(crate) fn is_full(&self) -> bool {
        self.replies.len() >= MAX_WAITING_REQUESTS
            || self.bytes.len() - self.released >= MAX_HELD_BYTES
    }

    pub(crate) fn held_bytes(&self) -> usize {
        self.bytes.capacity() + self.replies.capacity() * size_of::<Reply>() + self.lent_bytes
    }

    /// Gives spare memory back.
    pub(crate) fn trim(&mut self) {
        self.bytes.shrink_to_fit();
        self.replies.shrink_to_fit();
    }

    /// Copied for other loops and not yet appended.
    #[inline]
    pub(crate) fn lent_bytes(&self) -> usize {
        self.lent_bytes
    }

    /// Whether other loops have yet to append some of this connection's batches.
    pub(crate) fn has_lent(&self) -> bool {
        self.lent_bytes > 0
    }

    pub(crate) fn settle(&mut self, place: Place, settled: &CompletedWrite<Ticket>, now: Instant) {
        let reply = &mut self.replies[(place.request - self.first) as usize];
        reply.unsettled -= 1;
        reply.stored_at = reply.stored_at.max(settled.stored_at);
        reply.settled_at = now;
        if let Err(refusal) = &settled.outcome {
            let code = status::of_refusal(refusal).code().to_be_bytes();
            self.bytes[(place.byte - self.dropped) as usize..][..2].copy_from_slice(&code);
        }
    }

    /// Moves out the replies that are ready and have none before them that is not.
    pub(crate) fn release(&mut self, output: &mut Output, meters: &mut Meters) {
        let mut from = self.released;
        let is_ready = |reply: &mut Reply| reply.unsettled == 0 && reply.length.is_some();
        while let Some(reply) = self.replies.pop_front_if(is_ready) {
            self.first += 1;
            let Some(length @ 1..) = reply.length else {
                continue;
            };
            let end = reply.start + length as u64;
            if (self.long_answers.first_key_value()).is_some_and(|(&at, _)| at < end) {
                (output.buffer()).extend_from_slice(&self.bytes[from..self.released]);
                self.write_with_long_answers(reply.start..end, output);
                from = self.released + length;
            }
            self.released += length;
            meters.add(Stage::Append, reply.appended_at - reply.started_at);
            let stored_at = reply.stored_at.max(reply.appended_at);
            let settled_at = reply.settled_at.max(stored_at);
            meters.add(Stage::Fsync, stored_at - reply.appended_at);
            meters.add(Stage::Replication, settled_at - stored_at);
            meters.reply_ready(settled_at);
        }
        (output.buffer()).extend_from_slice(&self.bytes[from..self.released]);
        if self.released * 2 >= self.bytes.len() {
            self.bytes.drain(..self.released);
            self.dropped += std::mem::take(&mut self.released) as u64;
        }
    }

    /// Starts a reply. Write it to [`buffer`](Self::buffer), beginning with room for its length.
    pub(super) fn begin(&mut self, now: Instant) {
        self.replies.push_back(Reply {
            start: self.position(),
            length: None,
            unsettled: 0,
            started_at: now,
            appended_at: now,
            stored_at: now,
            settled_at: now,
        });
    }

    pub(super) fn buffer(&mut self) -> &mut Vec<u8> {
        &mut self.bytes
    }

    /// The place that lies `ahead` bytes past what has been written.
    pub(super) fn place(&self, ahead: u64) -> Place {
        Place {
            request: self.first + self.replies.len() as u64 - 1,
            byte: self.position() + ahead,
        }
    }

    /// Holds the open reply until one more `settle`.
    pub(super) fn hold(&mut self) {
        self.open_reply().unsettled += 1;
    }

    /// Holds the open reply until `take_back`.
    pub(super) fn lend(&mut self, bytes: usize) {
        self.lent_bytes += bytes;
        self.hold();
    }

    /// If the batch `must_wait`, its reply is held on until a `settle`.
    pub(super) fn take_back(&mut self, place: Place, bytes: usize, must_wait: bool, at: Instant) {
        self.lent_bytes -= bytes;
        let reply = &mut self.replies[(place.request - self.first) as usize];
        reply.unsettled -= usize::from(!must_wait);
        reply.appended_at = reply.appended_at.max(at);
    }

    /// Puts `answer` where a blank of `blank_bytes` is.
    pub(super) fn replace(&mut self, place: Place, blank_bytes: usize, answer: &[u8]) {
        if answer.len() == blank_bytes {
            let at = (place.byte - self.dropped) as usize;
            self.bytes[at..][..blank_bytes].copy_from_slice(answer);
        } else {
            let long = (blank_bytes, answer.to_vec());
            self.long_answers.insert(place.byte, long);
        }
    }

    pub(super) fn finish(&mut self, started_at: Instant, appended_at: Instant) {
        let (end, dropped) = (self.position(), self.dropped);
        let reply = self.open_reply();
        let (start, length) = ((reply.start - dropped) as usize, end - reply.start);
        (reply.length, reply.started_at) = (Some(length as usize), started_at);
        reply.appended_at = reply.appended_at.max(appended_at);
        self.bytes[start..][..4].copy_from_slice(&(length as i32 - 4).to_be_bytes());
    }

    /// Drops the open reply, for acks=0. An empty one stays while its batches are lent, so that
    /// a later request still finds them appended.
    pub(super) fn discard(&mut self) {
        let reply = self.open_reply();
        reply.length = Some(0);
        let start = reply.start;
        self.replies.pop_back_if(|reply| reply.unsettled == 0);
        self.bytes.truncate((start - self.dropped) as usize);
    }

    #[cold]
    fn write_with_long_answers(&mut self, reply: Range<u64>, output: &mut Output) {
        let index = |place: u64| (place - self.dropped) as usize;
        let (frame, mut from) = (output.begin_frame(), index(reply.start) + size_of::<i32>());
        let inside = self.long_answers.extract_if(reply.clone(), |_, _| true);
        for (place, (blank_bytes, answer)) in inside {
            (output.buffer()).extend_from_slice(&self.bytes[from..index(place)]);
            output.buffer().extend_from_slice(&answer);
            from = index(place) + blank_bytes;
        }
        (output.buffer()).extend_from_slice(&self.bytes[from..index(reply.end)]);
        output.end_frame(frame);
    }

    fn open_reply(&mut self) -> &mut Reply {
        self.replies.back_mut().expect("a reply is open")
    }

    fn position(&self) -> u64 {
        self.dropped + self.bytes.len() as u64
    }
}
