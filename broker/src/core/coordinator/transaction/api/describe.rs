//! DescribeTransactions and ListTransactions.

use std::collections::BTreeSet;
use std::sync::Arc;

use acklog_engine::Timestamp;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_transactions_response::{TopicData, TransactionState};
use kafka_protocol::messages::{
    DescribeTransactionsRequest, DescribeTransactionsResponse, ListTransactionsRequest,
    ListTransactionsResponse, TransactionalId, list_transactions_response as listed,
};
use kafka_protocol::protocol::StrBytes;
use regex_lite::Regex;

use crate::core::coordinator::pattern::compile_whole;
use crate::core::coordinator::runtime::{Caller, Router, gather, query};
use crate::core::coordinator::transaction::shard::TransactionShard;
use crate::core::coordinator::transaction::state::{State, Transaction, by_topic};
use crate::core::reply::{distinct, text};

/// Kafka's tools know these too. No transaction is ever in them here.
const TRANSIENT_STATES: [&str; 2] = ["Dead", "PrepareEpochFence"];

/// An empty one lets everything pass.
struct Filters {
    states: BTreeSet<StrBytes>,
    producers: BTreeSet<i64>,
    longer_than_ms: i64,
    pattern: Option<Regex>,
}

pub(super) fn describe(
    caller: Caller,
    request: DescribeTransactionsRequest,
    router: &mut Router<'_, TransactionShard>,
) {
    let respond = |states| DescribeTransactionsResponse::default().with_transaction_states(states);
    for ((id, _), part) in gather(
        caller,
        distinct(request.transactional_ids, TransactionalId::clone),
        router.out,
        respond,
    ) {
        let key = id.clone();
        let read = query::<TransactionShard, _, _>(part, move |access| {
            let found = match access {
                _ if id.is_empty() => Err(ResponseError::InvalidRequest),
                access => access.and_then(|(shard, _)| {
                    shard.get(&id).ok_or(ResponseError::TransactionalIdNotFound)
                }),
            };
            let described = TransactionState::default().with_transactional_id(id);
            let (transaction, partitions) = match found {
                Ok(found) => found,
                Err(error) => return described.with_error_code(error.code()),
            };
            let topics = by_topic(partitions.iter()).into_iter();
            let topics = topics.map(|(name, indexes)| {
                TopicData::default()
                    .with_topic(text(name).into())
                    .with_partitions(indexes)
            });
            described
                .with_transaction_state(transaction.state.name().into())
                .with_transaction_timeout_ms(transaction.timeout_ms.cast_signed())
                .with_transaction_start_time_ms(transaction.started_at.0)
                .with_producer_id(transaction.producer.id.0.into())
                .with_producer_epoch(transaction.producer.epoch)
                .with_topics(topics.collect())
        });
        router.by_key(&key, read);
    }
}

pub(super) fn list(
    caller: Caller,
    request: ListTransactionsRequest,
    router: &mut Router<'_, TransactionShard>,
) {
    let refusal =
        |error: ResponseError| ListTransactionsResponse::default().with_error_code(error.code());
    let pattern = request
        .transactional_id_pattern
        .filter(|pattern| !pattern.is_empty());
    let Ok(pattern) = pattern.as_deref().map(compile_whole).transpose() else {
        return router
            .out
            .reply(caller, &refusal(ResponseError::InvalidRegularExpression));
    };
    let filters = Arc::new(Filters {
        states: request.state_filters.into_iter().collect(),
        producers: request.producer_id_filters.iter().map(|id| id.0).collect(),
        longer_than_ms: request.duration_filter,
        pattern,
    });
    let is_known = |name: &str| {
        State::ALL.map(State::name).contains(&name) || TRANSIENT_STATES.contains(&name)
    };
    let unknown = filters
        .states
        .iter()
        .filter(|name| !is_known(name))
        .cloned()
        .collect();
    let respond = move |parts: Vec<Result<Vec<_>, ResponseError>>| {
        let led_here = parts
            .into_iter()
            .filter(|part| !matches!(part, Err(ResponseError::NotCoordinator)));
        led_here
            .collect::<Result<Vec<_>, _>>()
            .map_or_else(refusal, |states| {
                ListTransactionsResponse::default()
                    .with_unknown_state_filters(unknown)
                    .with_transaction_states(states.concat())
            })
    };
    for (index, part) in gather(caller, router.partitions(), router.out, respond) {
        let filters = filters.clone();
        let read = query::<TransactionShard, _, _>(part, move |access| {
            let (shard, context) = access?;
            let wanted = (shard.iter())
                .filter(|(id, transaction)| filters.admit(id, transaction, context.now.wall));
            let states = wanted.map(|(id, transaction)| {
                listed::TransactionState::default()
                    .with_transactional_id(text(id).into())
                    .with_producer_id(transaction.producer.id.0.into())
                    .with_transaction_state(transaction.state.name().into())
            });
            Ok(states.collect())
        });
        router.by_index(index, read);
    }
}

impl Filters {
    fn admit(&self, id: &str, transaction: &Transaction, now: Timestamp) -> bool {
        (self.states.is_empty()
            || self
                .states
                .contains(&StrBytes::from(transaction.state.name())))
            && (self.producers.is_empty() || self.producers.contains(&transaction.producer.id.0))
            && (self.longer_than_ms < 0 || now.0 - transaction.started_at.0 > self.longer_than_ms)
            && self
                .pattern
                .as_ref()
                .is_none_or(|pattern| pattern.is_match(id))
    }
}
