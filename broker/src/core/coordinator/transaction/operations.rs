//! What clients and partition leaders ask of a transaction coordinator.

use acklog_engine::{Offset, ProducerIdAndEpoch};
use kafka_protocol::ResponseError;

use super::shard::{Context, Reply, TransactionShard, write_tombstone};
use super::state::Command;
use crate::core::coordinator::rpc::{Answer, Call, Responder, TopicPartition};
use crate::core::coordinator::runtime::{Operation, Outbox};

pub(super) struct Execute {
    pub(super) id: String,
    pub(super) command: Command,
    pub(super) reply: Reply,
}

struct Resolve {
    producer: ProducerIdAndEpoch,
    partition: TopicPartition,
    first: Offset,
    responder: Responder,
}

/// `None` for a call that is not for a coordinator.
pub(crate) fn from_call(
    call: Call,
    responder: Responder,
) -> Option<Box<dyn Operation<TransactionShard>>> {
    match call {
        Call::Verify {
            transactional_id,
            producer,
            partition,
            add,
        } => Some(Box::new(Execute {
            id: transactional_id,
            command: match add {
                true => Command::Add(producer, vec![partition]),
                false => Command::Verify(producer, partition),
            },
            reply: Box::new(move |result, out| {
                out.answer(responder, result.map(|_| Answer::Verified))
            }),
        })),
        Call::Resolve {
            producer,
            partition,
            first,
        } => Some(Box::new(Resolve {
            producer,
            partition,
            first,
            responder,
        })),
        Call::WriteMarker { .. } | Call::NextProducerId => None,
    }
}

impl Operation<TransactionShard> for Execute {
    fn run(self: Box<Self>, shard: &mut TransactionShard, context: &mut Context<'_>) {
        // This broker may not have heard of a new topic yet, and would then skip its marker.
        if matches!(&self.command, Command::Add(_, all) if all.iter().any(|it| it.id(context.image).is_none()))
        {
            return self.refuse(ResponseError::CoordinatorLoadInProgress, context.out);
        }
        shard.execute(&self.id, self.command, self.reply, None, context);
    }

    fn refuse(self: Box<Self>, error: ResponseError, out: &mut Outbox) {
        (self.reply)(Err(error), out);
    }
}

impl Operation<TransactionShard> for Resolve {
    fn run(self: Box<Self>, shard: &mut TransactionShard, context: &mut Context<'_>) {
        let answer = match shard.of_producer(self.producer.id) {
            Some(transaction) => transaction.resolve(self.producer, &self.partition, self.first),
            None => Answer::UnknownProducer,
        };
        if answer == Answer::InProgress {
            return context.out.answer(self.responder, Ok(answer));
        }
        if let Err(error) = context.check_writable() {
            return self.refuse(error, context.out);
        }
        // The answer may end a transaction, so a deposed coordinator must not give it. Only the
        // true one gets a write committed. No producer has the empty id.
        let write = write_tombstone("", context);
        context.await_commit(write, move |_, outcome, context| {
            context.out.answer(self.responder, outcome.map(|()| answer))
        });
    }

    fn refuse(self: Box<Self>, error: ResponseError, out: &mut Outbox) {
        out.answer(self.responder, Err(error));
    }
}
