//! What the coordinator asks of the event loop.

use std::collections::VecDeque;

use acklog_engine::Offset;
use acklog_protocol::wire::ResponseHeader;
use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::Encodable;

use crate::core::close::Close;
use crate::core::reply::encode;

/// Names a request to the event loop, which chooses both numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ReplyToken {
    pub(crate) connection: u64,
    pub(crate) request: u64,
}

/// Names an append until it is settled.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct AppendId {
    pub(super) partition: i32,
    /// Never used twice, so a late answer from an earlier leadership matches nothing.
    serial: u64,
}

/// Effects must be carried out in the order in which they come.
#[derive(Debug)]
pub(crate) enum Effect {
    /// Send this whole frame, or close the connection. Every request that was taken gets exactly
    /// one, whether or not its connection is still open.
    Reply {
        token: ReplyToken,
        frame: Result<Bytes, Close>,
    },
    /// Append this one batch to a partition of `__consumer_offsets` at acks=all, waiting at most
    /// `offsets.commit.timeout.ms`, and report to [`Coordinator::settle`](super::Coordinator::settle).
    Append {
        id: AppendId,
        partition: i32,
        batch: Vec<u8>,
    },
    /// Move that partition's log start up, as DeleteRecords does. No answer is needed.
    DeleteBefore { partition: i32, offset: Offset },
}

/// Who waits for a reply. Not `Clone`, so that nobody is answered twice.
#[derive(Debug)]
pub(super) struct Caller {
    pub(super) token: ReplyToken,
    pub(super) header: ResponseHeader,
}

impl Caller {
    pub(super) fn version(&self) -> i16 {
        self.header.version
    }
}

#[derive(Debug, Default)]
pub(super) struct Outbox {
    pub(super) effects: VecDeque<Effect>,
    appends: u64,
}

impl Outbox {
    pub(super) fn reply(&mut self, caller: Caller, response: &impl Encodable) {
        self.effects.push_back(Effect::Reply {
            token: caller.token,
            frame: encode(response, caller.header),
        });
    }

    pub(super) fn append(&mut self, partition: i32, batch: Vec<u8>) -> AppendId {
        self.appends += 1;
        let id = AppendId {
            partition,
            serial: self.appends,
        };
        self.effects.push_back(Effect::Append {
            id,
            partition,
            batch,
        });
        id
    }
}

pub(super) fn error_code<T>(outcome: Result<T, ResponseError>) -> i16 {
    outcome.err().map_or(0, |error| error.code())
}
