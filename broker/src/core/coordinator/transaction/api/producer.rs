//! InitProducerId, AddPartitionsToTxn, AddOffsetsToTxn and EndTxn.

use std::time::Duration;

use acklog_engine::batch::Outcome;
use acklog_engine::{ProducerId, ProducerIdAndEpoch};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::{
    self, AddOffsetsToTxnRequest, AddOffsetsToTxnResponse, AddPartitionsToTxnRequest,
    AddPartitionsToTxnResponse, EndTxnRequest, EndTxnResponse, InitProducerIdRequest,
    InitProducerIdResponse,
};
use kafka_protocol::protocol::Encodable;

use crate::core::close::Close;
use crate::core::coordinator::rpc::TopicPartition;
use crate::core::coordinator::runtime::{Caller, Router, error_code};
use crate::core::coordinator::transaction::operations::Execute;
use crate::core::coordinator::transaction::shard::{Reply, TransactionShard};
use crate::core::coordinator::transaction::state::Command;
use crate::core::internal_topics::{OFFSETS_TOPIC, is_internal, partition_for};
use crate::core::reply::limit_partitions;
use crate::settings::TransactionSettings;

/// From here on InitProducerId knows PRODUCER_FENCED.
const INIT_FENCED_VERSION: i16 = 4;
/// From here on AddPartitionsToTxn, AddOffsetsToTxn and EndTxn know it.
const FENCED_VERSION: i16 = 2;
/// From here on EndTxn belongs to the newer protocol.
const NEW_EPOCH_VERSION: i16 = 5;
const NO_PRODUCER: ProducerIdAndEpoch = ProducerIdAndEpoch {
    id: ProducerId(-1),
    epoch: -1,
};

pub(super) fn init(
    caller: Caller,
    request: &InitProducerIdRequest,
    settings: &TransactionSettings,
    router: &mut Router<'_, TransactionShard>,
) {
    let named = producer(request.producer_id, request.producer_epoch);
    let timeout_ms = (u32::try_from(request.transaction_timeout_ms).ok())
        .filter(|&ms| ms > 0 && Duration::from_millis(ms.into()) <= settings.max_timeout);
    let command = match timeout_ms {
        _ if (named.id == NO_PRODUCER.id) != (named.epoch == NO_PRODUCER.epoch) => {
            Err(ResponseError::InvalidRequest)
        }
        Some(timeout_ms) => Ok(Command::Init {
            timeout_ms,
            expected: Some(named).filter(|&it| it != NO_PRODUCER),
        }),
        None => Err(ResponseError::InvalidTransactionTimeout),
    };
    let reply = reply(caller, INIT_FENCED_VERSION, |code, next| {
        InitProducerIdResponse::default()
            .with_error_code(code)
            .with_producer_id(next.id.0.into())
            .with_producer_epoch(next.epoch)
    });
    submit(
        request.transactional_id.as_ref().map_or("", |id| id),
        command,
        reply,
        router,
    );
}

/// All or nothing.
pub(super) fn add_partitions(
    caller: Caller,
    request: AddPartitionsToTxnRequest,
    router: &mut Router<'_, TransactionShard>,
) -> Result<(), Close> {
    let topics = request.v3_and_below_topics;
    limit_partitions(topics.iter().map(|topic| topic.partitions.len()))?;
    let (mut partitions, mut has_faults) = (Vec::new(), false);
    let mut check = |topic: &str, index| {
        let partition = TopicPartition::new(topic, index);
        let outcome = match partition.id(router.image) {
            _ if is_internal(topic) => Err(ResponseError::TopicAuthorizationFailed),
            None => Err(ResponseError::UnknownTopicOrPartition),
            Some(_) => Ok(()),
        };
        partitions.push(partition);
        has_faults |= outcome.is_err();
        AddPartitionsToTxnPartitionResult::default()
            .with_partition_index(index)
            .with_partition_error_code(error_code(outcome))
    };
    let results = topics.into_iter().map(|topic| {
        let results = topic
            .partitions
            .iter()
            .map(|&index| check(&topic.name, index));
        AddPartitionsToTxnTopicResult::default()
            .with_results_by_partition(results.collect())
            .with_name(topic.name)
    });
    let mut results: Vec<_> = results.collect();
    let reply = reply(caller, FENCED_VERSION, |code, _| {
        let all = results
            .iter_mut()
            .flat_map(|topic| &mut topic.results_by_partition);
        all.filter(|it| it.partition_error_code == 0)
            .for_each(|it| it.partition_error_code = code);
        AddPartitionsToTxnResponse::default().with_results_by_topic_v3_and_below(results)
    });
    let producer = producer(
        request.v3_and_below_producer_id,
        request.v3_and_below_producer_epoch,
    );
    let command = (!has_faults).then_some(Command::Add(producer, partitions));
    submit(
        &request.v3_and_below_transactional_id,
        command.ok_or(ResponseError::OperationNotAttempted),
        reply,
        router,
    );
    Ok(())
}

pub(super) fn add_offsets(
    caller: Caller,
    request: &AddOffsetsToTxnRequest,
    router: &mut Router<'_, TransactionShard>,
) {
    let index = partition_for(router.image, OFFSETS_TOPIC, &request.group_id);
    let producer = producer(request.producer_id, request.producer_epoch);
    let command =
        index.map(|index| Command::Add(producer, vec![TopicPartition::new(OFFSETS_TOPIC, index)]));
    let reply = reply(caller, FENCED_VERSION, |code, _| {
        AddOffsetsToTxnResponse::default().with_error_code(code)
    });
    // The client then looks its coordinator up again, which creates the missing topic.
    submit(
        &request.transactional_id,
        command.ok_or(ResponseError::CoordinatorNotAvailable),
        reply,
        router,
    );
}

pub(super) fn end(
    caller: Caller,
    request: &EndTxnRequest,
    router: &mut Router<'_, TransactionShard>,
) {
    let command = Command::End {
        producer: producer(request.producer_id, request.producer_epoch),
        outcome: if request.committed {
            Outcome::Commit
        } else {
            Outcome::Abort
        },
        raises_epoch: caller.version() >= NEW_EPOCH_VERSION,
    };
    let reply = reply(caller, FENCED_VERSION, |code, next| {
        EndTxnResponse::default()
            .with_error_code(code)
            .with_producer_id(next.id.0.into())
            .with_producer_epoch(next.epoch)
    });
    submit(&request.transactional_id, Ok(command), reply, router);
}

fn producer(id: messages::ProducerId, epoch: i16) -> ProducerIdAndEpoch {
    ProducerIdAndEpoch {
        id: ProducerId(id.0),
        epoch,
    }
}

fn reply<R: Encodable>(
    caller: Caller,
    fenced_version: i16,
    respond: impl FnOnce(i16, ProducerIdAndEpoch) -> R + Send + 'static,
) -> Reply {
    Box::new(move |result, out| {
        let result = result.map_err(|error| match error {
            ResponseError::ProducerFenced if caller.version() < fenced_version => {
                ResponseError::InvalidProducerEpoch
            }
            error => error,
        });
        out.reply(
            caller,
            &respond(error_code(result), result.unwrap_or(NO_PRODUCER)),
        );
    })
}

fn submit(
    id: &str,
    command: Result<Command, ResponseError>,
    reply: Reply,
    router: &mut Router<'_, TransactionShard>,
) {
    match command {
        _ if id.is_empty() => reply(Err(ResponseError::InvalidRequest), router.out),
        Ok(command) => router.by_key(
            id,
            Execute {
                id: id.to_owned(),
                command,
                reply,
            },
        ),
        Err(error) => reply(Err(error), router.out),
    }
}
