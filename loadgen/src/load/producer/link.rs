//! What a producer has in flight to one broker.

use std::collections::VecDeque;

use crate::load::actor::Context;
use crate::load::requests::{Header, Request};
use crate::load::schedule::Nanos;

#[derive(Debug, Default)]
pub(super) struct BrokerLink {
    /// Whether the broker leads any of the topic's partitions.
    pub is_leader: bool,
    /// Those of its partitions that have something to send, taking turns.
    pub listed: VecDeque<usize>,
    pub requests: VecDeque<Outstanding>,
    /// The partition and first sequence of each batch in `requests`.
    pub batches: VecDeque<(usize, u64)>,
    pub correlation: i32,
    /// Since when there has been something to send and no way to send it.
    pub stuck_since: Option<Nanos>,
    /// At acks=0: when the first request that no marker follows was sent.
    pub unmarked_since: Option<Nanos>,
    pub throttled_until: Nanos,
    /// Whether the broker has not answered since a connection to it failed. A stock client sends
    /// no batch then until its ApiVersions is answered, so it never waits out a second timeout.
    pub is_unconfirmed: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Outstanding {
    pub correlation: i32,
    pub sent: Nanos,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Kind {
    Produce {
        batches: usize,
    },
    /// At acks=0: a request whose reply shows that the broker has handled all before it.
    Marker {
        ends_warmup: bool,
    },
    /// About the producer's transaction.
    Coordinator,
}

impl BrokerLink {
    /// Whether the broker may not yet have handled all that it was sent.
    pub fn is_busy(&self) -> bool {
        !self.requests.is_empty() || self.unmarked_since.is_some()
    }

    pub fn awaits_coordinator(&self) -> bool {
        (self.requests.iter()).any(|request| matches!(request.kind, Kind::Coordinator))
    }

    pub fn next_header<'a>(&mut self, context: &'a Context) -> Header<'a> {
        self.correlation = self.correlation.wrapping_add(1);
        Header {
            client_id: &context.shared.layout.workload.client_id,
            correlation: self.correlation,
        }
    }

    pub fn mark(&mut self, out: &mut Vec<u8>, ends_warmup: bool, context: &Context) {
        Request::marker(out, self.next_header(context));
        self.expect(Kind::Marker { ends_warmup }, context.now);
        (self.unmarked_since, self.stuck_since) = (None, None);
    }

    pub fn expect(&mut self, kind: Kind, sent: Nanos) {
        let correlation = self.correlation;
        self.requests.push_back(Outstanding {
            correlation,
            sent,
            kind,
        });
    }
}
