//! One client connection, and what it has in progress.
//!
//! Produce requests overlap. Any other request starts once those before it are answered, and is
//! answered before the next one starts, as in Kafka. So replies keep the order of their requests.

pub(crate) mod affinity;
pub(crate) mod budget;
pub(crate) mod memory;
pub(crate) mod socket;
pub(crate) mod table;

use std::time::Instant;

use super::close::{Close, OverLimit};
use super::context::RequestContext;
use super::fetch::delayed::DelayedFetch;
use super::fetch::session::FetchSession;
use super::ids::ConnectionId;
use super::produce::holds::{SequenceHolds, UnresolvedPartition};
use super::produce::pipeline::Pipeline;
use super::produce::request::ProduceProgress;
use super::security::quotas::ClientQuotas;
use super::security::rights::verdict::ReplyPatch;
use affinity::LoopAffinity;
use socket::Socket;

/// A producer writes to a few topics that do not exist yet, not to thousands.
const MAX_UNKNOWN_TOPIC_HOLDS: usize = 4_096;

pub(crate) struct Connection {
    pub(crate) socket: Box<dyn Socket>,
    /// Of the request in progress, or else the last one.
    pub(crate) context: RequestContext,
    pub(crate) pipeline: Pipeline,
    /// Set while the first unconsumed frame is a Produce request that has begun.
    pub(crate) produce: Option<ProduceProgress>,
    /// For batches that were refused before any loop could be found for them.
    pub(crate) unknown_topic_holds: SequenceHolds<UnresolvedPartition>,
    pub(crate) pending: Option<Pending>,
    pub(crate) session: Option<Box<FetchSession>>,
    pub(crate) affinity: LoopAffinity,
    pub(crate) quotas: ClientQuotas,
    /// Why it closes, as soon as other loops have appended what it forwarded to them.
    pub(crate) closing: Option<Close>,
    pub(crate) last_active: Instant,
    /// Set if it came beyond a limit, so that it must be a follower's or go.
    pub(crate) over_limit: Option<OverLimit>,
    pub(crate) reservation: Reservation,
    pub(crate) usage: Usage,
    pub(crate) needs_flush: bool,
}

/// A request other than Produce that has not been answered.
pub(crate) enum Pending {
    Fetch(DelayedFetch),
    /// Its whole reply will come through the router.
    Reply {
        /// Its decoded form keeps about this much alive.
        request_bytes: usize,
        amendment: Option<ReplyPatch>,
    },
}

/// A large request's share of `queued.max.request.bytes`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reservation {
    None,
    Waiting,
    Held { bytes: usize, since: Instant },
}

/// What the connection was last charged against `connections.max.buffered.bytes`.
#[derive(Default)]
pub(crate) struct Usage {
    bytes: usize,
    /// A reply that is partly sent still takes all its memory.
    peak_unsent_bytes: usize,
    forwarded_bytes: usize,
    /// Since when its current request, or the reply to it, has been under way.
    pub(crate) busy_since: Option<Instant>,
}

impl Connection {
    pub(crate) fn new(socket: Box<dyn Socket>, context: RequestContext) -> Self {
        Self {
            socket,
            last_active: context.received_at,
            context,
            pipeline: Pipeline::default(),
            produce: None,
            unknown_topic_holds: SequenceHolds::new(MAX_UNKNOWN_TOPIC_HOLDS),
            pending: None,
            session: None,
            affinity: LoopAffinity::default(),
            quotas: ClientQuotas::default(),
            closing: None,
            over_limit: None,
            reservation: Reservation::None,
            usage: Usage::default(),
            needs_flush: false,
        }
    }

    #[inline]
    pub(crate) fn id(&self) -> ConnectionId {
        self.context.connection
    }

    pub(crate) fn is_reading_large_request(&self) -> bool {
        matches!(self.reservation, Reservation::Held { .. })
    }
}
