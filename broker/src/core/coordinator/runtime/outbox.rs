//! Replies, calls and answers on their way out of the state machines.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use acklog_protocol::wire::ResponseHeader;
use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::Encodable;

use crate::core::close::Close;
use crate::core::coordinator::rpc::{Call, CallId, CallResult, Responder, TopicPartition};
use crate::core::ids::ConnectionId;
use crate::core::reply::encode;

/// Who waits for a reply. Not `Clone`, so that nobody is answered twice.
#[derive(Debug)]
pub(crate) struct Caller {
    pub(crate) connection: ConnectionId,
    pub(crate) header: ResponseHeader,
}

#[derive(Debug)]
pub(crate) enum Output {
    Reply(ConnectionId, Result<Bytes, Close>),
    Call(CallId, TopicPartition, Call),
    Answer(Responder, CallResult),
}

#[derive(Debug)]
pub(crate) struct Outbox {
    outputs: VecDeque<Output>,
    last_call: u64,
}

/// One share of a request that concerns several partitions. The last to finish replies.
pub(crate) struct Part<T> {
    gathered: Arc<Mutex<PartResults<T>>>,
    place: usize,
}

struct PartResults<T> {
    results: Vec<Option<T>>,
    reply: Reply<T>,
}

type Reply<T> = Box<dyn FnOnce(Vec<T>, &mut Outbox) + Send>;

impl Caller {
    pub(crate) fn version(&self) -> i16 {
        self.header.version
    }
}

impl Outbox {
    /// `seed` must differ between runs, or a late answer could match a call of the next run.
    pub(crate) fn new(seed: u64) -> Self {
        Self {
            outputs: VecDeque::new(),
            last_call: seed >> 1,
        }
    }

    pub(crate) fn reply(&mut self, caller: Caller, response: &impl Encodable) {
        let frame = encode(response, caller.header);
        self.outputs
            .push_back(Output::Reply(caller.connection, frame));
    }

    /// Exactly one answer comes back under the id.
    pub(crate) fn call(&mut self, to: TopicPartition, call: Call) -> CallId {
        self.last_call += 1;
        let id = CallId(self.last_call);
        self.outputs.push_back(Output::Call(id, to, call));
        id
    }

    pub(crate) fn answer(&mut self, responder: Responder, result: CallResult) {
        self.outputs.push_back(Output::Answer(responder, result));
    }

    pub(crate) fn pop(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }
}

/// Gives each item a [`Part`]. `respond` gets their results in the items' order.
pub(crate) fn gather<I, T, R: Encodable>(
    caller: Caller,
    items: Vec<I>,
    out: &mut Outbox,
    respond: impl FnOnce(Vec<T>) -> R + Send + 'static,
) -> Vec<(I, Part<T>)> {
    if items.is_empty() {
        out.reply(caller, &respond(Vec::new()));
        return Vec::new();
    }
    let gathered = Arc::new(Mutex::new(PartResults {
        results: items.iter().map(|_| None).collect(),
        reply: Box::new(move |results, out| out.reply(caller, &respond(results))),
    }));
    let part = |(place, item)| {
        let gathered = gathered.clone();
        (item, Part { gathered, place })
    };
    items.into_iter().enumerate().map(part).collect()
}

impl<T> Part<T> {
    pub(crate) fn finish(self, result: T, out: &mut Outbox) {
        const UNPOISONED: &str = "nothing panics under this lock";
        self.gathered.lock().expect(UNPOISONED).results[self.place] = Some(result);
        if let Some(gathered) = Arc::into_inner(self.gathered) {
            let PartResults { results, reply } = gathered.into_inner().expect(UNPOISONED);
            reply(results.into_iter().flatten().collect(), out);
        }
    }
}

pub(crate) fn error_code<T>(outcome: Result<T, ResponseError>) -> i16 {
    outcome.err().map_or(0, |error| error.code())
}
