//! One connection's Produce replies, in the order of their requests.
//!
//! A reply is encoded as a success when its batches are appended, and held until all their writes
//! have completed. A later failure overwrites its error code in place, so waiting allocates nothing.
//! A batch that is forwarded to another loop leaves a placeholder, which is filled in later.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::Instant;

use acklog_protocol::connection::Output;
use acklog_protocol::wire::{self, ResponseHeader, Writer};
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::ApiKey;

use super::leader_hints::{self, FIRST_VERSION_WITH_HINTS};
use super::response::PartitionResponse;
use crate::core::cluster_view::ClusterView;
use crate::core::limits::Limits;
use crate::metrics::{Meters, Stage};

/// Where one partition's error code is.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ErrorCodePosition {
    request: u64,
    byte: u64,
}

/// The part of a reply that waits for another loop's response.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Placeholder {
    place: ErrorCodePosition,
    length: usize,
    forwarded_bytes: usize,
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
    forwarded_bytes: usize,
    /// Responses that are longer than their placeholders, by place, each with that one's length.
    long_responses: BTreeMap<u64, (usize, Vec<u8>)>,
}

#[derive(Debug)]
struct Reply {
    /// Counted like `ErrorCodePosition::byte`.
    start: u64,
    /// `None` while it is still being written.
    length: Option<usize>,
    version: i16,
    /// At acks=0 nothing is sent.
    is_silent: bool,
    needs_leader_hints: bool,
    /// Forwarded batches and writes that have not completed.
    incomplete: usize,
    started_at: Instant,
    appended_at: Instant,
    stored_at: Instant,
    completed_at: Instant,
}

impl Pipeline {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.replies.is_empty()
    }

    #[inline]
    pub(crate) fn is_full(&self, limits: &Limits) -> bool {
        self.replies.len() >= limits.max_pipelined_requests
            || self.bytes.len() - self.released >= limits.max_pipelined_reply_bytes
    }

    pub(crate) fn held_bytes(&self) -> usize {
        self.bytes.capacity() + self.replies.capacity() * size_of::<Reply>() + self.forwarded_bytes
    }

    /// Gives spare memory back.
    pub(crate) fn trim(&mut self) {
        self.bytes.shrink_to_fit();
        self.replies.shrink_to_fit();
    }

    /// Copied for other loops and not yet appended.
    #[inline]
    pub(crate) fn forwarded_bytes(&self) -> usize {
        self.forwarded_bytes
    }

    /// Opens a reply, and writes it up to its list of topics.
    #[inline]
    pub(crate) fn begin(&mut self, header: ResponseHeader, is_silent: bool, now: Instant) {
        self.replies.push_back(Reply {
            start: self.position(),
            length: None,
            version: header.version,
            is_silent,
            needs_leader_hints: false,
            incomplete: 0,
            started_at: now,
            appended_at: now,
            stored_at: now,
            completed_at: now,
        });
        let _ = header.begin(&mut self.bytes);
    }

    /// For the open reply.
    #[inline]
    pub(crate) fn writer(&mut self, is_flexible: bool) -> Writer<'_> {
        Writer::new(&mut self.bytes, is_flexible)
    }

    /// Where the error code of the next partition will be, after its index.
    #[inline]
    pub(crate) fn next_place(&self) -> ErrorCodePosition {
        ErrorCodePosition {
            request: self.first + self.replies.len() as u64 - 1,
            byte: self.position() + size_of::<i32>() as u64,
        }
    }

    /// Adds a partition to the open reply.
    #[inline]
    pub(crate) fn add(&mut self, index: i32, response: &PartitionResponse, is_flexible: bool) {
        let reply = self.replies.back_mut().expect("a reply is open");
        reply.incomplete += usize::from(response.must_wait);
        reply.note_error(response.code());
        let mut writer = Writer::new(&mut self.bytes, is_flexible);
        writer.i32(index);
        response.write(reply.version, &mut writer);
    }

    /// Adds a partition whose batch of `bytes` goes to another loop.
    pub(crate) fn add_forwarded(
        &mut self,
        index: i32,
        bytes: usize,
        is_flexible: bool,
    ) -> Placeholder {
        let place = self.next_place();
        let blank = PartitionResponse {
            must_wait: true,
            ..PartitionResponse::default()
        };
        self.add(index, &blank, is_flexible);
        self.forwarded_bytes += bytes;
        Placeholder {
            place,
            length: (self.position() - place.byte) as usize,
            forwarded_bytes: bytes,
        }
    }

    /// Closes the open reply. A silent one stays while its batches are forwarded, so that a later
    /// request still finds them appended.
    #[inline]
    pub(crate) fn finish(&mut self, started_at: Instant, appended_at: Instant) {
        let end = self.position();
        let reply = self.replies.back_mut().expect("a reply is open");
        let (start, length) = ((reply.start - self.dropped) as usize, end - reply.start);
        if reply.is_silent {
            reply.length = Some(0);
            self.replies.pop_back_if(|reply| reply.incomplete == 0);
            return self.bytes.truncate(start);
        }
        (reply.length, reply.started_at) = (Some(length as usize), started_at);
        reply.appended_at = reply.appended_at.max(appended_at);
        self.bytes[start..][..4].copy_from_slice(&(length as i32 - 4).to_be_bytes());
    }

    /// Takes another loop's response. `Err` is an error that no reply will carry, at acks=0.
    pub(crate) fn fill(
        &mut self,
        placeholder: Placeholder,
        response: &PartitionResponse,
        appended_at: Instant,
    ) -> Result<(), Code> {
        let Placeholder { place, length, .. } = placeholder;
        self.forwarded_bytes -= placeholder.forwarded_bytes;
        let reply = &mut self.replies[(place.request - self.first) as usize];
        reply.incomplete -= usize::from(!response.must_wait);
        reply.appended_at = reply.appended_at.max(appended_at);
        reply.note_error(response.code());
        if reply.is_silent {
            return response.code().map_or(Ok(()), Err);
        }
        // The end of the buffer serves as scratch space.
        let (end, is_flexible) = (
            self.bytes.len(),
            wire::is_flexible(ApiKey::Produce, reply.version),
        );
        response.write(
            reply.version,
            &mut Writer::new(&mut self.bytes, is_flexible),
        );
        if self.bytes.len() - end == length {
            (self.bytes).copy_within(end.., (place.byte - self.dropped) as usize);
        } else {
            let long = (length, self.bytes[end..].to_vec());
            self.long_responses.insert(place.byte, long);
        }
        self.bytes.truncate(end);
        Ok(())
    }

    /// A write that had to wait has completed, or failed with `error`.
    #[inline]
    pub(crate) fn complete(
        &mut self,
        place: ErrorCodePosition,
        error: Option<Code>,
        stored_at: Instant,
        now: Instant,
    ) {
        let reply = &mut self.replies[(place.request - self.first) as usize];
        reply.incomplete -= 1;
        (reply.stored_at, reply.completed_at) = (reply.stored_at.max(stored_at), now);
        reply.note_error(error);
        if let Some(error) = error {
            let at = (place.byte - self.dropped) as usize;
            self.bytes[at..][..2].copy_from_slice(&error.code().to_be_bytes());
        }
    }

    /// Moves out the replies that are ready and have none before them that is not.
    pub(crate) fn release(
        &mut self,
        output: &mut Output,
        cluster: &ClusterView<'_>,
        meters: &mut Meters,
    ) {
        let mut from = self.released;
        let is_ready = |reply: &mut Reply| reply.incomplete == 0 && reply.length.is_some();
        while let Some(reply) = self.replies.pop_front_if(is_ready) {
            self.first += 1;
            let Some(length @ 1..) = reply.length else {
                continue;
            };
            let end = reply.start + length as u64;
            let is_long = (self.long_responses.first_key_value()).is_some_and(|(&at, _)| at < end);
            if is_long || reply.needs_leader_hints {
                (output.buffer()).extend_from_slice(&self.bytes[from..self.released]);
                let frame = self.assemble(reply.start..end).into();
                output.share(match reply.needs_leader_hints {
                    true => leader_hints::add_to(frame, reply.version, cluster),
                    false => frame,
                });
                from = self.released + length;
            }
            self.released += length;
            reply.measure(meters);
        }
        (output.buffer()).extend_from_slice(&self.bytes[from..self.released]);
        if self.released * 2 >= self.bytes.len() {
            self.bytes.drain(..self.released);
            self.dropped += std::mem::take(&mut self.released) as u64;
        }
    }

    /// A reply's frame, with its long responses in their places.
    #[cold]
    fn assemble(&mut self, reply: Range<u64>) -> Vec<u8> {
        let index = |place: u64| (place - self.dropped) as usize;
        let (mut frame, mut from) = (Vec::new(), index(reply.start));
        let inside = self.long_responses.extract_if(reply.clone(), |_, _| true);
        for (place, (placeholder_length, response)) in inside {
            frame.extend_from_slice(&self.bytes[from..index(place)]);
            frame.extend_from_slice(&response);
            from = index(place) + placeholder_length;
        }
        frame.extend_from_slice(&self.bytes[from..index(reply.end)]);
        let length = frame.len() as i32 - 4;
        frame[..4].copy_from_slice(&length.to_be_bytes());
        frame
    }

    fn position(&self) -> u64 {
        self.dropped + self.bytes.len() as u64
    }
}

impl Reply {
    #[inline]
    fn note_error(&mut self, error: Option<Code>) {
        self.needs_leader_hints |=
            error == Some(Code::NotLeaderOrFollower) && self.version >= FIRST_VERSION_WITH_HINTS;
    }

    #[inline]
    fn measure(&self, meters: &mut Meters) {
        meters.add(Stage::Append, self.appended_at - self.started_at);
        let stored_at = self.stored_at.max(self.appended_at);
        let completed_at = self.completed_at.max(stored_at);
        meters.add(Stage::Fsync, stored_at - self.appended_at);
        meters.add(Stage::Replication, completed_at - stored_at);
        meters.reply_ready(completed_at);
    }
}
