//! Two brokers in memory that follow Kafka's rules. They decode with `kafka-protocol`, which
//! checks the requests that the generator writes by hand.

use std::collections::BTreeMap;

use acklog_protocol::guard::{decode_request, encode_response};
use acklog_protocol::wire::RequestHeader;
use bytes::Bytes;
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::*;

use super::coordinator::Coordinator;
use super::log::Log;
use crate::load::actor::BrokerSlot;

pub(super) struct Brokers {
    pub logs: Vec<Log>,
    /// It is on the second broker.
    pub coordinator: Coordinator,
    /// By slot: the bytes of records sent to consumers.
    pub fetched: [usize; 2],
    /// The most partitions that one incremental fetch named, once there has been one.
    pub widest_incremental_fetch: Option<usize>,
    /// Put in every reply to a Produce or a Fetch.
    pub throttle_time_ms: i32,
    /// Each session's next epoch, and its partitions' offsets.
    pub sessions: Vec<(i32, BTreeMap<i32, i64>)>,
}

impl Brokers {
    pub fn new(partitions: usize) -> Self {
        let log = |index| Log {
            leader: Some(BrokerSlot(index % 2)),
            ..Log::default()
        };
        Self {
            logs: (0..partitions).map(log).collect(),
            coordinator: Coordinator::default(),
            fetched: [0; 2],
            widest_incremental_fetch: None,
            throttle_time_ms: 0,
            sessions: Vec::new(),
        }
    }

    /// Returns the reply, with its size, unless there is none.
    pub fn handle(&mut self, at: BrokerSlot, frame: &[u8]) -> Option<Bytes> {
        let (header, body) = RequestHeader::parse(frame).unwrap();
        let (body, version, reply) = (
            Bytes::copy_from_slice(body.rest()),
            header.version,
            header.response(),
        );
        let encoded = match header.api_key {
            ApiKey::Produce => encode_response(
                &self.produce(at, decode_request(body, version).unwrap())?,
                reply,
            ),
            ApiKey::Fetch => encode_response(
                &self.fetch(at, decode_request(body, version).unwrap()),
                reply,
            ),
            ApiKey::ListOffsets => encode_response(
                &self.list_offsets(at, decode_request(body, version).unwrap()),
                reply,
            ),
            ApiKey::FindCoordinator => {
                decode_request::<FindCoordinatorRequest>(body, version).unwrap();
                encode_response(
                    &FindCoordinatorResponse::default().with_node_id(1.into()),
                    reply,
                )
            }
            ApiKey::EndTxn if at == BrokerSlot(1) => {
                let request = decode_request(body, version).unwrap();
                encode_response(&self.coordinator.end(&request, &mut self.logs), reply)
            }
            ApiKey::InitProducerId if at == BrokerSlot(1) => {
                let request = decode_request(body, version).unwrap();
                encode_response(&self.coordinator.init(&request, &mut self.logs), reply)
            }
            ApiKey::ApiVersions => encode_response(&ApiVersionsResponse::default(), reply),
            other => panic!("{other:?} is not for the event loops to send"),
        };
        Some(encoded.unwrap())
    }

    fn produce(&mut self, at: BrokerSlot, request: ProduceRequest) -> Option<ProduceResponse> {
        // Answers need not come in the order asked.
        let answers = request.topic_data[0]
            .partition_data
            .iter()
            .rev()
            .map(|asked| {
                let outcome =
                    self.logs[asked.index as usize].produce(at, asked.records.as_ref().unwrap());
                PartitionProduceResponse::default()
                    .with_index(asked.index)
                    .with_error_code(code(&outcome))
                    .with_base_offset(outcome.unwrap_or(-1))
            });
        let topic = TopicProduceResponse::default().with_partition_responses(answers.collect());
        (request.acks != 0).then(|| {
            ProduceResponse::default()
                .with_responses(vec![topic])
                .with_throttle_time_ms(self.throttle_time_ms)
        })
    }

    fn fetch(&mut self, at: BrokerSlot, request: FetchRequest) -> FetchResponse {
        let named = request.topics.iter().flat_map(|topic| &topic.partitions);
        let mut offsets: BTreeMap<_, _> = named.map(|p| (p.partition, p.fetch_offset)).collect();
        let mut reply = FetchResponse::default().with_throttle_time_ms(self.throttle_time_ms);
        if request.session_epoch == 0 {
            self.sessions.push((1, offsets.clone()));
            reply.session_id = self.sessions.len() as i32;
        } else if request.session_epoch > 0 {
            let session = self.sessions.get_mut(request.session_id as usize - 1);
            let Some((epoch, kept)) = session.filter(|(epoch, _)| *epoch == request.session_epoch)
            else {
                return reply.with_error_code(InvalidFetchSessionEpoch.code());
            };
            self.widest_incremental_fetch = self.widest_incremental_fetch.max(Some(offsets.len()));
            *epoch += 1;
            kept.append(&mut offsets);
            (offsets, reply.session_id) = (kept.clone(), request.session_id);
        }
        let answers = offsets.into_iter().map(|(index, offset)| {
            let log = &self.logs[index as usize];
            let (end, aborted) = match request.isolation_level {
                0 => (log.high_watermark(), Vec::new()),
                _ => log.transactions(offset),
            };
            let redirect = log
                .follower
                .filter(|&it| it != at && !request.rack_id.is_empty());
            let outcome = log.fetch(at, offset, redirect.map_or(end, |_| offset));
            self.fetched[at.0] += outcome.as_ref().map_or(0, Vec::len);
            PartitionData::default()
                .with_aborted_transactions(Some(aborted))
                .with_preferred_read_replica(redirect.map_or(-1, |it| it.0 as i32).into())
                .with_partition_index(index)
                .with_error_code(code(&outcome))
                .with_high_watermark(if outcome.is_ok() {
                    log.high_watermark()
                } else {
                    -1
                })
                .with_log_start_offset(log.start)
                .with_records(Some(outcome.unwrap_or_default().into()))
        });
        reply.with_responses(vec![
            FetchableTopicResponse::default().with_partitions(answers.collect()),
        ])
    }

    fn list_offsets(&self, at: BrokerSlot, request: ListOffsetsRequest) -> ListOffsetsResponse {
        let answers = request.topics[0].partitions.iter().map(|asked| {
            let log = &self.logs[asked.partition_index as usize];
            ListOffsetsPartitionResponse::default()
                .with_partition_index(asked.partition_index)
                .with_error_code(code(&log.check_leader(at)))
                .with_offset(if asked.timestamp == -2 {
                    log.start
                } else {
                    log.high_watermark()
                })
        });
        let topic = ListOffsetsTopicResponse::default().with_partitions(answers.collect());
        ListOffsetsResponse::default().with_topics(vec![topic])
    }
}

fn code<T>(outcome: &Result<T, ResponseError>) -> i16 {
    outcome.as_ref().err().map_or(0, ResponseError::code)
}
