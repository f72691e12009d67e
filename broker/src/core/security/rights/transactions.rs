//! The rights for producer ids and transactions.

use acklog_replication::metadata::Operation::*;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::*;

use super::verdict::{
    CLUSTER_DENIED, GROUP_DENIED, TOPIC_DENIED, TRANSACTION_DENIED, Verdict, take_denied,
};
use crate::core::cluster_view::ClusterView;
use crate::core::security::authorizer::Authorizer;

pub(crate) fn init_producer_id(
    auth: &Authorizer<'_>,
    _: &ClusterView<'_>,
    request: &mut InitProducerIdRequest,
) -> Verdict<InitProducerIdRequest> {
    let (is_allowed, code) = match &request.transactional_id {
        Some(id) => (auth.transaction(Write, id), TRANSACTION_DENIED),
        None => (
            auth.cluster(IdempotentWrite) || auth.any_topic(Write),
            CLUSTER_DENIED,
        ),
    };
    Verdict::unless(is_allowed, || {
        (InitProducerIdResponse::default().with_error_code(code)).with_producer_epoch(-1)
    })
}

/// If any partition is refused, none is added.
pub(crate) fn add_partitions(
    auth: &Authorizer<'_>,
    _: &ClusterView<'_>,
    request: &mut AddPartitionsToTxnRequest,
) -> Verdict<AddPartitionsToTxnRequest> {
    use add_partitions_to_txn_response::{
        AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
    };
    let has_id = auth.transaction(Write, &request.v3_and_below_transactional_id);
    let topics = &request.v3_and_below_topics;
    Verdict::unless(
        has_id && topics.iter().all(|it| auth.topic(Write, &it.name)),
        || {
            let results = topics.iter().map(|topic| {
                let code = match (has_id, auth.topic(Write, &topic.name)) {
                    (false, _) => TRANSACTION_DENIED,
                    (true, false) => TOPIC_DENIED,
                    (true, true) => ResponseError::OperationNotAttempted.code(),
                };
                let refusal =
                    AddPartitionsToTxnPartitionResult::default().with_partition_error_code(code);
                let partitions = topic
                    .partitions
                    .iter()
                    .map(|&it| refusal.clone().with_partition_index(it));
                (AddPartitionsToTxnTopicResult::default().with_name(topic.name.clone()))
                    .with_results_by_partition(partitions.collect())
            });
            AddPartitionsToTxnResponse::default()
                .with_results_by_topic_v3_and_below(results.collect())
        },
    )
}

pub(crate) fn add_offsets(
    auth: &Authorizer<'_>,
    _: &ClusterView<'_>,
    request: &mut AddOffsetsToTxnRequest,
) -> Verdict<AddOffsetsToTxnRequest> {
    match refusal_of_offsets(auth, &request.transactional_id, &request.group_id) {
        Some(code) => Verdict::Denied(AddOffsetsToTxnResponse::default().with_error_code(code)),
        None => Verdict::Granted,
    }
}

pub(crate) fn commit_offsets(
    auth: &Authorizer<'_>,
    _: &ClusterView<'_>,
    request: &mut TxnOffsetCommitRequest,
) -> Verdict<TxnOffsetCommitRequest> {
    use txn_offset_commit_response::{
        TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
    };
    let whole = refusal_of_offsets(auth, &request.transactional_id, &request.group_id);
    let denied = take_denied(&mut request.topics, |it| {
        whole.is_none() && auth.topic(Read, &it.name)
    });
    let denied = denied.into_iter().map(move |topic| {
        let code = whole.unwrap_or(TOPIC_DENIED);
        let refusal = TxnOffsetCommitResponsePartition::default().with_error_code(code);
        let indexes = topic.partitions.iter().map(|it| it.partition_index);
        TxnOffsetCommitResponseTopic::default()
            .with_partitions(
                indexes
                    .map(|it| refusal.clone().with_partition_index(it))
                    .collect(),
            )
            .with_name(topic.name)
    });
    match whole {
        None => Verdict::amend(|_, it: &mut TxnOffsetCommitResponse| it.topics.extend(denied)),
        Some(_) => {
            Verdict::Denied(TxnOffsetCommitResponse::default().with_topics(denied.collect()))
        }
    }
}

pub(crate) fn end(
    auth: &Authorizer<'_>,
    _: &ClusterView<'_>,
    request: &mut EndTxnRequest,
) -> Verdict<EndTxnRequest> {
    let refusal = || EndTxnResponse::default().with_error_code(TRANSACTION_DENIED);
    Verdict::unless(auth.transaction(Write, &request.transactional_id), refusal)
}

pub(crate) fn write_markers(
    auth: &Authorizer<'_>,
    _: &ClusterView<'_>,
    request: &mut WriteTxnMarkersRequest,
) -> Verdict<WriteTxnMarkersRequest> {
    use write_txn_markers_response::*;
    Verdict::unless(auth.cluster(Alter) || auth.cluster(ClusterAction), || {
        let refusal = WritableTxnMarkerPartitionResult::default().with_error_code(CLUSTER_DENIED);
        let markers = request.markers.iter().map(|marker| {
            let topics = marker.topics.iter().map(|topic| {
                let indexes = topic.partition_indexes.iter();
                (WritableTxnMarkerTopicResult::default().with_name(topic.name.clone()))
                    .with_partitions(
                        indexes
                            .map(|&it| refusal.clone().with_partition_index(it))
                            .collect(),
                    )
            });
            (WritableTxnMarkerResult::default().with_producer_id(marker.producer_id))
                .with_topics(topics.collect())
        });
        WriteTxnMarkersResponse::default().with_markers(markers.collect())
    })
}

pub(crate) fn describe(
    auth: &Authorizer<'_>,
    _: &ClusterView<'_>,
    request: &mut DescribeTransactionsRequest,
) -> Verdict<DescribeTransactionsRequest> {
    let denied = take_denied(&mut request.transactional_ids, |id| {
        auth.transaction(Describe, id)
    });
    Verdict::amend(|auth, response: &mut DescribeTransactionsResponse| {
        for state in &mut response.transaction_states {
            state.topics.retain(|it| auth.topic(Describe, &it.topic));
        }
        response
            .transaction_states
            .extend(denied.into_iter().map(|id| {
                (describe_transactions_response::TransactionState::default()
                    .with_transactional_id(id))
                .with_error_code(TRANSACTION_DENIED)
            }));
    })
}

pub(crate) fn list(
    _: &Authorizer<'_>,
    _: &ClusterView<'_>,
    _: &mut ListTransactionsRequest,
) -> Verdict<ListTransactionsRequest> {
    Verdict::amend(|auth, response: &mut ListTransactionsResponse| {
        (response.transaction_states).retain(|it| auth.transaction(Describe, &it.transactional_id));
    })
}

fn refusal_of_offsets(auth: &Authorizer<'_>, transactional_id: &str, group: &str) -> Option<i16> {
    if auth.transaction(Write, transactional_id) {
        (!auth.group(Read, group)).then_some(GROUP_DENIED)
    } else {
        Some(TRANSACTION_DENIED)
    }
}
