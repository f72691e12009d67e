//! Requests whose reply waits for the controller.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use acklog_protocol::wire::ResponseHeader;
use acklog_replication::membership::{Membership, Ticket};
use acklog_replication::metadata::{
    AccessChange, AdminReply, AdminRequest, Done, FeatureLevel, RefusalKind,
};
use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::Encodable;

use super::close::Close;
use super::cluster_view::ClusterView;
use super::context::RequestContext;
use super::reply::{Failure, encode};

/// For requests that name no timeout. Under the 30 s after which clients give up, so that they
/// learn the cause.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(25);
/// A forwarded request holds a place in a bounded queue.
const MAX_TIMEOUT: Duration = Duration::from_secs(120);
/// For a request whose answer nobody waits for, such as the creation of a topic on first use.
const UNANSWERED_TIMEOUT: Duration = Duration::from_secs(10);
/// Of all waiting requests. Far below what a link may queue, so that sending them all again cannot
/// close it.
const MAX_BYTES: usize = 64 << 20;
/// About what a topic or a partition takes once decoded.
const ITEM_BYTES: usize = 256;

/// What the event loop does with a request. Frames include their size.
pub(crate) enum Outcome {
    Reply(Bytes),
    /// Reply now, and forward the request without waiting for its answer.
    ReplyAndForward(Bytes, AdminRequest),
    Forward {
        request: AdminRequest,
        timeout: Duration,
        then: Continuation,
    },
}

type Finish = dyn FnOnce(&ClusterView<'_>, AdminReply) -> Result<Bytes, Close> + Send;

/// Turns the controller's answer, or the timeout that stands for it, into the client's reply.
pub(crate) struct Continuation(Box<Finish>);

impl Continuation {
    pub(crate) fn finish(
        self,
        cluster: &ClusterView<'_>,
        reply: AdminReply,
    ) -> Result<Bytes, Close> {
        (self.0)(cluster, reply)
    }
}

impl Outcome {
    pub(crate) fn reply(response: &impl Encodable, header: ResponseHeader) -> Result<Self, Close> {
        encode(response, header).map(Self::Reply)
    }

    /// [`forward`](Self::forward) for changes to ACLs, SCRAM users or quotas.
    pub(crate) fn change_access<R: Encodable>(
        cluster: &ClusterView<'_>,
        changes: Vec<Result<AccessChange, Failure>>,
        respond: impl FnOnce(Vec<Result<Done, Failure>>) -> R + Send + 'static,
    ) -> Result<Self, Close> {
        let level =
            (cluster.image).require_level(FeatureLevel::V2, "Storing ACLs, users and quotas");
        let changes = changes.into_iter().map(|change| {
            level.clone()?;
            change
        });
        let (header, request) = (cluster.context.header, AdminRequest::ChangeAccess);
        Self::forward(
            cluster,
            header,
            NO_TIMEOUT,
            changes.collect(),
            request,
            |_, it| respond(it),
        )
    }

    /// Forwards the items that passed this broker's checks. `respond` gets one outcome for every
    /// item, in order, whether it failed here or there.
    pub(crate) fn forward<Item, R: Encodable>(
        cluster: &ClusterView<'_>,
        header: ResponseHeader,
        timeout_ms: i32,
        items: Vec<Result<Item, Failure>>,
        request: impl FnOnce(Vec<Item>) -> AdminRequest,
        respond: impl FnOnce(&ClusterView<'_>, Vec<Result<Done, Failure>>) -> R + Send + 'static,
    ) -> Result<Self, Close> {
        let mut passed = Vec::new();
        let checks: Vec<_> = (items.into_iter())
            .map(|item| item.map(|item| passed.push(item)))
            .collect();
        let then = Continuation(Box::new(move |cluster, reply| {
            let mut answers = reply.into_iter();
            let mut next_answer = || match answers.next() {
                Some(answer) => answer.map_err(Failure::from),
                None => Err(Failure::new(
                    ResponseError::UnknownServerError,
                    "The controller's answer left this out.",
                )),
            };
            let outcomes = checks
                .into_iter()
                .map(|check| check.and_then(|()| next_answer()));
            encode(&respond(cluster, outcomes.collect()), header)
        }));
        if passed.is_empty() {
            return then.finish(cluster, Vec::new()).map(Self::Reply);
        }
        // Zero asks not to wait, but clients that send it expect the topic to be there afterwards.
        let timeout = match u64::try_from(timeout_ms) {
            Ok(0) | Err(_) => DEFAULT_TIMEOUT,
            Ok(ms) => Duration::from_millis(ms).min(MAX_TIMEOUT),
        };
        Ok(Self::Forward {
            request: request(passed),
            timeout,
            then,
        })
    }
}

/// Stands for `timeout_ms` in requests that have none.
pub(crate) const NO_TIMEOUT: i32 = 0;

/// Who gets the answer, and how it becomes a reply.
type Caller = (RequestContext, Continuation);

pub(crate) struct ControllerRequest {
    pub(crate) request: AdminRequest,
    /// Of the client's request, which its continuation may keep alive.
    pub(crate) body_bytes: usize,
    pub(crate) timeout: Duration,
    pub(crate) caller: Option<Caller>,
}

/// The requests that wait for the controller. They outlive their connections, so they have a
/// budget of their own.
#[derive(Default)]
pub(crate) struct ForwardedRequests {
    waiting: BTreeMap<Ticket, (usize, Option<Caller>)>,
    bytes: usize,
}

impl ControllerRequest {
    /// If there is no room for it, it is dropped, and the client asks again.
    pub(crate) fn unanswered(request: AdminRequest, body_bytes: usize) -> Self {
        Self {
            request,
            body_bytes,
            timeout: UNANSWERED_TIMEOUT,
            caller: None,
        }
    }
}

impl ForwardedRequests {
    /// There is always room for a lone request. One that had none is handed back.
    pub(crate) fn send(
        &mut self,
        forwarded: ControllerRequest,
        membership: &mut Membership,
        now: Instant,
    ) -> Result<(), Box<ControllerRequest>> {
        let bytes = forwarded.body_bytes + ITEM_BYTES * forwarded.request.item_count();
        if !self.waiting.is_empty() && self.bytes + bytes > MAX_BYTES {
            return Err(Box::new(forwarded));
        }
        self.bytes += bytes;
        let ticket = membership.forward(forwarded.request, now + forwarded.timeout);
        self.waiting.insert(ticket, (bytes, forwarded.caller));
        Ok(())
    }

    pub(crate) fn finish(&mut self, ticket: Ticket) -> Option<Caller> {
        let (bytes, caller) = self.waiting.remove(&ticket)?;
        self.bytes -= bytes;
        caller
    }
}

/// Stands for the controller's answer to a request that was not sent. Clients retry this error.
pub(crate) fn no_room(request: &AdminRequest) -> AdminReply {
    let why = "Too many requests wait for the controller. Check that it runs.";
    vec![Err(RefusalKind::RequestTimedOut.because(why)); request.item_count()]
}
