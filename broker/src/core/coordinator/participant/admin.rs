//! DescribeProducers and WriteTxnMarkers, with which an operator finds and aborts a transaction.

use std::collections::BTreeMap;

use acklog_engine::batch::{Marker, Outcome};
use acklog_engine::{LeaderEpoch, ProducerId, ProducerIdAndEpoch};
use acklog_replication::replica::LoopId;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_producers_response::{
    PartitionResponse, ProducerState, TopicResponse,
};
use kafka_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use kafka_protocol::messages::{
    DescribeProducersRequest, DescribeProducersResponse, WriteTxnMarkersRequest,
    WriteTxnMarkersResponse,
};

use crate::core::close::Close;
use crate::core::coordinator::rpc::{Call, CallId, CallResult, TopicPartition};
use crate::core::coordinator::runtime::{Caller, Outbox, Part, error_code, gather};
use crate::core::internal_topics::TRANSACTIONS_TOPIC;
use crate::core::reply::{distinct, limit_partitions};
use crate::core::ticket::ReplicaManager;

/// One partition of a DescribeProducers request.
pub(crate) struct DescribeProducers(TopicPartition, Part<PartitionResponse>);

/// The partitions of WriteTxnMarkers requests, until their leaders have answered.
#[derive(Default)]
pub(crate) struct MarkerRequests(BTreeMap<CallId, Part<i16>>);

/// Returns each part with the loop that is to run it.
pub(crate) fn describe_producers(
    caller: Caller,
    request: DescribeProducersRequest,
    replicas: &ReplicaManager,
    out: &mut Outbox,
) -> Result<Vec<(LoopId, DescribeProducers)>, Close> {
    limit_partitions(
        request
            .topics
            .iter()
            .map(|topic| topic.partition_indexes.len()),
    )?;
    // A partition may have many producers, so one that is named twice is described once.
    let topics = distinct(request.topics, |topic| topic.name.clone()).into_iter();
    let topics: Vec<_> = topics
        .map(|(topic, _)| (topic.name, distinct(topic.partition_indexes, i32::clone)))
        .collect();
    let partitions = topics.iter().flat_map(|(name, indexes)| {
        indexes
            .iter()
            .map(|&(index, _)| TopicPartition::new(name, index))
    });
    let parts = gather(caller, partitions.collect(), out, |results| {
        let mut results = results.into_iter();
        let topics = topics.into_iter().map(|(name, indexes)| {
            TopicResponse::default()
                .with_name(name)
                .with_partitions(results.by_ref().take(indexes.len()).collect())
        });
        DescribeProducersResponse::default().with_topics(topics.collect())
    });
    let route = |(partition, part): (TopicPartition, _)| {
        (
            replicas.owner(&partition.topic, partition.index),
            DescribeProducers(partition, part),
        )
    };
    Ok(parts.into_iter().map(route).collect())
}

impl DescribeProducers {
    pub(crate) fn run(self, replicas: &ReplicaManager, out: &mut Outbox) {
        let Self(partition, part) = self;
        let log = (partition.id(replicas.image()))
            .ok_or(ResponseError::UnknownTopicOrPartition)
            .and_then(|id| replicas.log(id).ok_or(ResponseError::NotLeaderOrFollower));
        let producers = log.iter().flat_map(|log| log.producers()).map(|known| {
            ProducerState::default()
                .with_producer_id(known.id.0.into())
                .with_producer_epoch(known.epoch.into())
                .with_last_sequence(known.last_sequence.unwrap_or(-1))
                .with_last_timestamp(known.last_timestamp.0)
                .with_coordinator_epoch(known.coordinator_epoch.map_or(-1, |epoch| epoch.0))
                .with_current_txn_start_offset(known.transaction.map_or(-1, |open| open.first.0))
        });
        let response = PartitionResponse::default()
            .with_partition_index(partition.index)
            .with_active_producers(producers.collect());
        part.finish(response.with_error_code(error_code(log)), out);
    }
}

impl MarkerRequests {
    pub(crate) fn start(
        &mut self,
        caller: Caller,
        request: WriteTxnMarkersRequest,
        replicas: &ReplicaManager,
        out: &mut Outbox,
    ) -> Result<(), Close> {
        let topics = request.markers.iter().flat_map(|marker| &marker.topics);
        limit_partitions(topics.map(|topic| topic.partition_indexes.len()))?;
        let mut writes = Vec::new();
        for asked in &request.markers {
            let marker = Marker {
                producer: ProducerIdAndEpoch {
                    id: ProducerId(asked.producer_id.0),
                    epoch: asked.producer_epoch,
                },
                coordinator_epoch: LeaderEpoch(asked.coordinator_epoch),
                outcome: if asked.transaction_result {
                    Outcome::Commit
                } else {
                    Outcome::Abort
                },
            };
            for topic in &asked.topics {
                writes.extend(
                    (topic.partition_indexes.iter())
                        .map(|&index| (TopicPartition::new(&topic.name, index), marker)),
                );
            }
        }
        // Without that topic there are no transactions, and the cluster may be too old for markers.
        let has_transactions = replicas.image().topic_named(TRANSACTIONS_TOPIC).is_some();
        for ((partition, marker), part) in
            gather(caller, writes, out, |codes| respond(request, codes))
        {
            let refusal = match partition.id(replicas.image()) {
                None => ResponseError::UnknownTopicOrPartition,
                Some(_) if !has_transactions || marker.producer.id.0 < 0 => {
                    ResponseError::InvalidProducerIdMapping
                }
                Some(_) => {
                    let call = Call::WriteMarker {
                        marker,
                        has_new_epoch: false,
                        sync: true,
                    };
                    self.0.insert(out.call(partition, call), part);
                    continue;
                }
            };
            part.finish(refusal.code(), out);
        }
        Ok(())
    }

    pub(crate) fn answer(&mut self, call: CallId, result: CallResult, out: &mut Outbox) {
        if let Some(part) = self.0.remove(&call) {
            part.finish(error_code(result), out);
        }
    }
}

fn respond(request: WriteTxnMarkersRequest, codes: Vec<i16>) -> WriteTxnMarkersResponse {
    let mut codes = codes.into_iter();
    let markers = request.markers.into_iter().map(|marker| {
        let topics = marker.topics.into_iter().map(|topic| {
            let results =
                (topic.partition_indexes.into_iter().zip(&mut codes)).map(|(index, code)| {
                    WritableTxnMarkerPartitionResult::default()
                        .with_partition_index(index)
                        .with_error_code(code)
                });
            WritableTxnMarkerTopicResult::default()
                .with_partitions(results.collect())
                .with_name(topic.name)
        });
        WritableTxnMarkerResult::default()
            .with_topics(topics.collect())
            .with_producer_id(marker.producer_id)
    });
    WriteTxnMarkersResponse::default().with_markers(markers.collect())
}
