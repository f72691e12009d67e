//! Everything that one event loop owns, and the calls through which handlers reach other loops.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use acklog_engine::Now;
use acklog_replication::metadata::PartitionId;
use acklog_replication::replica::LoopId;
use bytes::Bytes;

use super::close::Close;
use super::cluster_view::ClusterView;
use super::connection::budget::BufferBudget;
use super::connection::table::Connections;
use super::connection::{Connection, Pending};
use super::context::RequestContext;
use super::coordinator::Coordinators;
use super::drain::Drain;
use super::fetch::delayed::FetchScratch;
use super::forward::{ControllerRequest, ForwardedRequests, Outcome, no_room};
use super::gather::{Gathers, Responder};
use super::host::Host;
use super::ids::ConnectionId;
use super::limits::Limits;
use super::produce::append::Appender;
use super::produce::request::Item;
use super::purgatory::{Purgatory, Waiter};
use super::router::Router;
use super::security::rights::verdict::ReplyPatch;
use super::shared::SharedCounters;
use super::ticket::ReplicaManager;
use crate::metrics::Meters;
use crate::settings::Settings;

/// Accepts connections, talks to the controller, and sends the other loops its metadata.
pub(crate) const CONTROL_LOOP: LoopId = LoopId::FIRST;

pub(crate) struct LoopState {
    pub(crate) id: LoopId,
    pub(crate) settings: Arc<Settings>,
    pub(crate) limits: Limits,
    pub(crate) host: Arc<dyn Host>,
    pub(crate) shared: Arc<SharedCounters>,
    /// The start of this turn.
    pub(crate) now: Now,
    pub(crate) random: fastrand::Rng,
    pub(crate) replicas: ReplicaManager,
    pub(crate) coordinators: Coordinators,
    pub(crate) connections: Connections,
    pub(crate) budget: BufferBudget,
    pub(crate) purgatory: Purgatory<Box<dyn DelayedOperation>>,
    pub(crate) router: Router<Self>,
    pub(crate) gathers: Gathers,
    /// Only the control loop has any.
    pub(crate) forwarded: ForwardedRequests,
    pub(crate) appender: Appender,
    pub(crate) produce_items: Vec<Item>,
    pub(crate) fetch_scratch: FetchScratch,
    /// For the sessions of loops whose mailboxes are full. A loop that hangs would otherwise be left
    /// a message for every commit.
    pub(crate) held_session_changes: BTreeMap<LoopId, BTreeSet<(ConnectionId, PartitionId)>>,
    pub(crate) meters: Meters,
    /// The requests, calls and partitions that this turn has worked on.
    pub(crate) steps: usize,
    /// Set at the end of a controlled shutdown.
    pub(crate) drain: Option<Drain>,
}

/// The part of a request that runs on the loop that owns its partitions, and may have to wait.
pub(crate) trait DelayedOperation: Any + Send {
    /// Does what can be done now, and says whether that was all. If not, it has told the purgatory
    /// what `waiter` waits for.
    fn try_complete(&mut self, state: &mut LoopState, waiter: Waiter) -> bool;
}

/// What a handler has made of a request.
pub(crate) enum Response {
    /// The whole frame.
    Now(Bytes),
    /// Exactly one [`LoopState::reply`] follows, on any loop.
    Later,
}

/// What became of the first frame in a connection's input.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Served {
    Consumed,
    /// It stays first, and is offered again when the connection is woken.
    Blocked,
}

impl LoopState {
    pub(crate) fn cluster<'a>(&'a self, context: &'a RequestContext) -> ClusterView<'a> {
        ClusterView {
            image: self.replicas.image(),
            settings: &self.settings,
            context,
        }
    }

    /// Runs `call` on a loop, which may be this one.
    pub(crate) fn submit(&mut self, to: LoopId, call: impl FnOnce(&mut Self) + Send + 'static) {
        self.router.submit(to, call);
    }

    /// Answers a request whose handler said [`Response::Later`], or closes its connection.
    pub(crate) fn reply(&mut self, id: ConnectionId, frame: Result<Bytes, Close>) {
        self.submit(id.event_loop, move |state| {
            state.with_connection(id, |state, connection| {
                let Some(Pending::Reply { amendment, .. }) = connection.pending.take() else {
                    unreachable!("a request is answered once");
                };
                connection.last_active = state.now.instant;
                let cluster = state.cluster(&connection.context);
                let frame = frame.and_then(|frame| ReplyPatch::apply(amendment, &cluster, frame));
                match frame {
                    Ok(frame) => connection.socket.buffers().1.share(frame),
                    Err(close) => drop(connection.closing.get_or_insert(close)),
                }
                state.wake(id);
            });
        });
    }

    /// Runs `work` for each part on that part's loop. Once each has been answered through
    /// [`respond`](Self::respond), `finish` runs here with the answers in the order of the parts,
    /// unless the connection has closed.
    pub(crate) fn scatter<Part: Send + 'static, Answer: Send + 'static>(
        &mut self,
        connection: ConnectionId,
        parts: Vec<(LoopId, Part)>,
        work: fn(&mut Self, Part, Responder<Answer>),
        finish: impl FnOnce(&mut Self, Vec<Answer>) + Send + 'static,
    ) {
        if parts.is_empty() {
            return finish(self, Vec::new());
        }
        let responders = (self.gathers).open(self.id, connection, parts.len(), Box::new(finish));
        for ((to, part), responder) in parts.into_iter().zip(responders) {
            self.submit(to, move |state| work(state, part, responder));
        }
    }

    pub(crate) fn respond<Answer: Send + 'static>(
        &mut self,
        to: Responder<Answer>,
        answer: Answer,
    ) {
        self.submit(to.origin, move |state| {
            if let Some((finish, answers)) = state.gathers.add::<Self, _>(to, answer) {
                finish(state, answers);
            }
        });
    }

    /// Passes a request on to the controller, by way of the control loop.
    pub(crate) fn forward(&mut self, request: ControllerRequest) {
        self.submit(CONTROL_LOOP, |state| {
            let (membership, now) = (state.replicas.membership(), state.now.instant);
            if let Err(request) = state.forwarded.send(request, membership, now)
                && let Some((context, then)) = request.caller
            {
                let frame = then.finish(&state.cluster(&context), no_room(&request.request));
                state.reply(context.connection, frame);
            }
        });
    }

    /// Sends the controller its part of an admin request, if it has one.
    pub(crate) fn carry_out(
        &mut self,
        context: &RequestContext,
        outcome: Outcome,
        body_bytes: usize,
    ) -> Response {
        match outcome {
            Outcome::Reply(frame) => Response::Now(frame),
            Outcome::ReplyAndForward(frame, request) => {
                self.forward(ControllerRequest::unanswered(request, body_bytes));
                Response::Now(frame)
            }
            Outcome::Forward {
                request,
                timeout,
                then,
            } => {
                self.forward(ControllerRequest {
                    request,
                    body_bytes,
                    timeout,
                    caller: Some((context.clone(), then)),
                });
                Response::Later
            }
        }
    }

    /// Starts an operation for a connection's request, instead of any earlier one on this loop.
    /// Its first try comes later in this turn or in the next, in its turn among the connections.
    pub(crate) fn start_operation(&mut self, id: ConnectionId, operation: impl DelayedOperation) {
        let waiter = Waiter::Operation(id);
        self.purgatory.cancel_waits(waiter);
        self.purgatory.add(waiter);
        *self.purgatory.operation(waiter).expect("just added") = Some(Box::new(operation));
        self.purgatory.wake(waiter);
    }

    #[inline]
    pub(crate) fn wake(&mut self, id: ConnectionId) {
        self.purgatory.wake(Waiter::Connection(id));
    }

    /// Does nothing if the connection has closed. Any output leaves at the end of the turn.
    #[inline]
    pub(crate) fn with_connection(
        &mut self,
        id: ConnectionId,
        act: impl FnOnce(&mut Self, &mut Connection),
    ) {
        if let Some(mut connection) = self.connections.take(id) {
            act(self, &mut connection);
            self.connections.put_back(connection);
        }
    }

    /// Moves the Produce replies that are ready to the connection's output.
    #[inline]
    pub(crate) fn release_replies(&mut self, connection: &mut Connection) {
        if !connection.pipeline.is_empty() {
            let cluster = ClusterView {
                image: self.replicas.image(),
                settings: &self.settings,
                context: &connection.context,
            };
            let output = connection.socket.buffers().1;
            (connection.pipeline).release(output, &cluster, &mut self.meters);
        }
    }
}
