//! Two brokers in memory that follow Kafka's rules. They decode with `kafka-protocol`, which
//! checks the requests that the generator writes by hand.

use std::collections::{BTreeMap, VecDeque};

use acklog_protocol::batch::{self, Batch};
use acklog_protocol::guard::{decode_request, encode_response};
use acklog_protocol::wire::RequestHeader;
use acklog_protocol::{LeaderEpoch, Offset};
use bytes::Bytes;
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::*;

use crate::load::actor::BrokerSlot;

pub(super) struct Brokers {
    pub logs: Vec<Log>,
    /// The most partitions that one incremental fetch named, once there has been one.
    pub widest_incremental_fetch: Option<usize>,
    /// Put in every reply to a Produce or a Fetch.
    pub throttle_time_ms: i32,
    /// Each session's next epoch, and its partitions' offsets.
    pub sessions: Vec<(i32, BTreeMap<i32, i64>)>,
}

#[derive(Default)]
pub(super) struct Log {
    pub leader: Option<BrokerSlot>,
    pub batches: VecDeque<Vec<u8>>,
    pub start: i64,
    /// Holds the high watermark.
    pub committed_up_to: Option<i64>,
    /// The answer to every write, before the append.
    pub refusal: Option<ResponseError>,
}

impl Log {
    pub fn end(&self) -> i64 {
        self.batches
            .back()
            .map_or(self.start, |last| view(last).end_offset().0)
    }

    pub fn append(&mut self, mut bytes: Vec<u8>) -> i64 {
        let first = self.end();
        batch::stamp(&mut bytes, Offset(first), LeaderEpoch(0));
        self.batches.push_back(bytes);
        first
    }

    /// Changes the batches, and gives them consecutive offsets again.
    pub fn rewrite(&mut self, change: impl FnOnce(&mut VecDeque<Vec<u8>>)) {
        let mut batches = std::mem::take(&mut self.batches);
        change(&mut batches);
        batches.into_iter().for_each(|bytes| _ = self.append(bytes));
    }

    pub fn retain_from(&mut self, offset: i64) {
        while let Some(old) = self
            .batches
            .pop_front_if(|old| view(old).end_offset().0 <= offset)
        {
            self.start = view(&old).end_offset().0;
        }
    }

    fn high_watermark(&self) -> i64 {
        self.committed_up_to.unwrap_or(i64::MAX).min(self.end())
    }

    fn produce(&mut self, at: BrokerSlot, bytes: &[u8]) -> Result<i64, ResponseError> {
        self.check_leader(at)?;
        self.refusal.map_or(Ok(()), Err)?;
        let new = view(bytes);
        assert_eq!(new.verify_crc(), Ok(()));
        if let Some(producer) = new.producer() {
            let earlier = self.batches.iter().rev().map(|old| view(old));
            let earlier = earlier.filter(|old| old.producer().is_some_and(|p| p.id == producer.id));
            if let Some(twin) = earlier
                .clone()
                .take(5)
                .find(|old| old.producer() == Some(producer))
            {
                return Ok(twin.base_offset().0);
            }
            let next = earlier
                .clone()
                .next()
                .map(|last| match last.producer().unwrap() {
                    old if old.epoch == producer.epoch => old.base_sequence + last.record_count(),
                    old if old.epoch < producer.epoch => 0,
                    _ => -1,
                });
            if next.is_some_and(|next| next != producer.base_sequence) {
                return Err(OutOfOrderSequenceNumber);
            }
        }
        Ok(self.append(bytes.to_vec()))
    }

    fn fetch(&self, at: BrokerSlot, offset: i64) -> Result<Vec<u8>, ResponseError> {
        self.check_leader(at)?;
        if !(self.start..=self.end()).contains(&offset) {
            return Err(OffsetOutOfRange);
        }
        let from = self
            .batches
            .partition_point(|old| view(old).end_offset().0 <= offset);
        let is_committed = |old: &&Vec<u8>| view(old).end_offset().0 <= self.high_watermark();
        let whole: Vec<_> = self
            .batches
            .range(from..)
            .take_while(is_committed)
            .take(20)
            .cloned()
            .collect();
        // Kafka may end in part of a batch.
        let part = self
            .batches
            .get(from + 20)
            .filter(|_| whole.len() == 20)
            .map(|next| &next[..30]);
        Ok([&whole.concat(), part.unwrap_or_default()].concat())
    }

    fn check_leader(&self, at: BrokerSlot) -> Result<(), ResponseError> {
        (self.leader == Some(at))
            .then_some(())
            .ok_or(NotLeaderOrFollower)
    }
}

impl Brokers {
    pub fn new(partitions: usize) -> Self {
        let log = |index| Log {
            leader: Some(BrokerSlot(index % 2)),
            ..Log::default()
        };
        Self {
            logs: (0..partitions).map(log).collect(),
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
            let outcome = log.fetch(at, offset);
            PartitionData::default()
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

fn view(bytes: &[u8]) -> Batch<'_> {
    Batch::parse(bytes).unwrap()
}

fn code<T>(outcome: &Result<T, ResponseError>) -> i16 {
    outcome.as_ref().err().map_or(0, ResponseError::code)
}
