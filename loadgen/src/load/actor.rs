//! What producers and consumers have in common. They are state machines: the time and replies
//! come in, request bytes go out, and an event loop owns the sockets.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use acklog_protocol::batch::BatchBuilder;

use super::audit::AuditReport;
use super::meter::Meter;
use super::payload::Payloads;
use super::requests::BadReply;
use super::run_state::RunState;
use super::schedule::{MILLISECOND, Nanos, Window};

/// How often actors look for requests that take too long.
pub(super) const TIMEOUT_CHECK_INTERVAL: Nanos = 50 * MILLISECOND;
/// A broker that is this late may no longer lead, so the others are asked.
pub(super) const METADATA_REFRESH_DELAY: Nanos = 200 * MILLISECOND;

pub(super) trait Actor: Send {
    /// The partitions that it uses, as numbered over all topics.
    fn partitions(&self) -> Vec<usize>;

    /// Takes note of `context.routes`. Called before anything else, and after each change.
    fn reroute(&mut self, context: &mut Context);

    /// Takes a reply's frame. After an error the connection is closed.
    fn receive(
        &mut self,
        from: BrokerSlot,
        frame: &[u8],
        context: &mut Context,
    ) -> Result<(), BadReply>;

    /// The connection broke, or could not be made.
    fn disconnected(&mut self, from: BrokerSlot, context: &mut Context);

    /// Sends what can be sent, and returns when to call again if nothing happens before.
    fn advance(&mut self, network: &mut dyn Network, context: &mut Context) -> Nanos;

    /// What it has to tell the audit, once it has nothing left to do.
    fn take_report(&mut self) -> Option<AuditReport>;
}

/// An actor's connections, one to each broker.
pub(super) trait Network {
    /// The buffer to append one request to. `None` while the broker is being dialled or the
    /// socket is full; the actor is advanced again when that changes.
    fn output(&mut self, to: BrokerSlot) -> Option<&mut Vec<u8>>;

    /// Drops a connection, with no call to [`Actor::disconnected`].
    fn close(&mut self, to: BrokerSlot);
}

/// A broker's place in [`Routes::brokers`], which it keeps for the whole run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct BrokerSlot(pub usize);

/// Where a broker listens. Brokers behind one proxy differ only in the name that TLS asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Endpoint {
    /// `HOST:PORT`, as the broker advertises it.
    pub name: String,
    pub address: SocketAddr,
}

/// Who leads what.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Routes {
    pub brokers: Vec<Endpoint>,
    /// By partition.
    pub leaders: Vec<Option<BrokerSlot>>,
    /// By broker id: where it was last said to be.
    pub slots: BTreeMap<i32, BrokerSlot>,
}

impl Routes {
    pub fn slot_of(&self, broker: i32) -> Option<BrokerSlot> {
        self.slots.get(&broker).copied()
    }
}

/// What the actors of one thread share.
pub(super) struct Context {
    pub now: Nanos,
    pub window: Window,
    pub routes: Arc<Routes>,
    pub shared: Arc<RunState>,
    pub meter: Meter,
    pub payloads: Payloads,
    pub builder: BatchBuilder,
    /// For inflating batches.
    pub scratch: Vec<u8>,
    /// Set by an actor that has reason to think that the routes are stale.
    pub needs_metadata: bool,
}

impl Context {
    pub fn new(shared: Arc<RunState>, routes: Arc<Routes>) -> Self {
        Self {
            now: 0,
            window: shared.window(),
            routes,
            meter: Meter::new(&shared.layout),
            payloads: Payloads::new(&shared.layout.workload),
            builder: BatchBuilder::new(),
            scratch: Vec::new(),
            needs_metadata: false,
            shared,
        }
    }
}
