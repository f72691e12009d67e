//! Requests whose reply waits for the controller.

use std::time::Duration;

use acklog_protocol::wire::ResponseHeader;
use acklog_replication::metadata::{AdminReply, AdminRequest, Done};
use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::Encodable;

use super::reply::Failure;
use super::{Close, Context, encode};

/// For requests that name no timeout. Under the 30 s after which clients give up, so that they
/// learn the cause.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(25);
/// A forwarded request holds a place in a bounded queue.
const MAX_TIMEOUT: Duration = Duration::from_secs(120);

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

type Finish = dyn FnOnce(&Context<'_>, AdminReply) -> Result<Bytes, Close> + Send;

/// Turns the controller's answer, or the timeout that stands for it, into the client's reply.
pub(crate) struct Continuation(Box<Finish>);

impl Continuation {
    pub(crate) fn finish(self, context: &Context<'_>, reply: AdminReply) -> Result<Bytes, Close> {
        (self.0)(context, reply)
    }
}

impl Outcome {
    pub(super) fn reply(response: &impl Encodable, header: ResponseHeader) -> Result<Self, Close> {
        encode(response, header).map(Self::Reply)
    }

    /// Forwards the items that passed this broker's checks. `respond` gets one outcome for every
    /// item, in order, whether it failed here or there.
    pub(super) fn forward<Item, R: Encodable>(
        context: &Context<'_>,
        header: ResponseHeader,
        timeout_ms: i32,
        items: Vec<Result<Item, Failure>>,
        request: impl FnOnce(Vec<Item>) -> AdminRequest,
        respond: impl FnOnce(&Context<'_>, Vec<Result<Done, Failure>>) -> R + Send + 'static,
    ) -> Result<Self, Close> {
        let mut passed = Vec::new();
        let checks: Vec<_> = (items.into_iter())
            .map(|item| item.map(|item| passed.push(item)))
            .collect();
        let then = Continuation(Box::new(move |context, reply| {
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
            encode(&respond(context, outcomes.collect()), header)
        }));
        if passed.is_empty() {
            return then.finish(context, Vec::new()).map(Self::Reply);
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
pub(super) const NO_TIMEOUT: i32 = 0;
