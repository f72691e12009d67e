//! What producers and consumers have in common. They are state machines: the time and replies
//! come in, request bytes go out, and the sockets are somebody else's.

use std::net::SocketAddr;
use std::sync::Arc;

use acklog_protocol::batch::BatchBuilder;

use super::audit::{Ledger, Sightings};
use super::board::Board;
use super::meter::Meter;
use super::payload::Payloads;
use super::requests::BadReply;
use super::schedule::{MILLISECOND, Nanos, Window};

/// How often actors look for requests that take too long.
pub(super) const PATROL_INTERVAL: Nanos = 50 * MILLISECOND;
/// A broker that is this late may no longer lead, so the others are asked.
pub(super) const SUSPICIOUS_DELAY: Nanos = 200 * MILLISECOND;

pub(super) trait Actor: Send {
    /// The partitions that it uses, as numbered over all topics.
    fn partitions(&self) -> Vec<usize>;

    /// Takes note of `context.routes`. Called before anything else, and after each change.
    fn reroute(&mut self, context: &mut Context);

    /// Takes a reply's frame. After an error the connection is closed.
    fn receive(&mut self, from: Slot, frame: &[u8], context: &mut Context) -> Result<(), BadReply>;

    /// The connection broke, or could not be made.
    fn disconnected(&mut self, from: Slot, context: &mut Context);

    /// Sends what can be sent, and returns when to call again if nothing happens before.
    fn advance(&mut self, network: &mut dyn Network, context: &mut Context) -> Nanos;

    /// What it has to tell the audit, once it has nothing left to do.
    fn take_testimony(&mut self) -> Option<Testimony>;
}

/// An actor's connections, one to each broker.
pub(super) trait Network {
    /// The buffer to append one request to. `None` while the broker is being dialled or the
    /// socket is full; the actor is advanced again when that changes.
    fn output(&mut self, to: Slot) -> Option<&mut Vec<u8>>;

    /// Drops a connection, with no call to [`Actor::disconnected`].
    fn close(&mut self, to: Slot);
}

pub(super) enum Testimony {
    /// By stream, as [`Script::stream`](super::script::Script::stream) numbers them.
    Sent(Vec<(u32, Ledger)>),
    /// By partition.
    Read {
        subscription: usize,
        partitions: Vec<(usize, Sightings)>,
    },
}

/// A broker's place in [`Routes::brokers`], which it keeps for the whole run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Slot(pub usize);

/// Who leads what.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Routes {
    pub brokers: Vec<SocketAddr>,
    /// By partition.
    pub leaders: Vec<Option<Slot>>,
}

/// What the actors of one thread share.
pub(super) struct Context {
    pub now: Nanos,
    pub window: Window,
    pub routes: Arc<Routes>,
    pub board: Arc<Board>,
    pub meter: Meter,
    pub payloads: Payloads,
    pub builder: BatchBuilder,
    /// For inflating batches.
    pub scratch: Vec<u8>,
    /// Set by an actor that doubts the routes.
    pub wants_routes: bool,
}

impl Context {
    pub fn new(board: Arc<Board>, routes: Arc<Routes>) -> Self {
        Self {
            now: 0,
            window: board.window(),
            routes,
            meter: Meter::new(&board.script),
            payloads: Payloads::new(&board.script.workload),
            builder: BatchBuilder::new(),
            scratch: Vec::new(),
            wants_routes: false,
            board,
        }
    }
}
