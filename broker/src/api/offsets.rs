//! ListOffsets, OffsetForLeaderEpoch, DeleteRecords and InitProducerId.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use acklog_engine::{LeaderEpoch, Offset, Timestamp};
use acklog_replication::metadata::PartitionId;
use acklog_replication::replica::{LeaderPartition, LoopId, PartitionError};
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::{
    DeleteRecordsRequest, DeleteRecordsResponse, InitProducerIdRequest, InitProducerIdResponse,
    ListOffsetsRequest, ListOffsetsResponse, OffsetForLeaderEpochRequest,
    OffsetForLeaderEpochResponse, ProducerId,
};

use super::notes::{Note, Notes};
use super::{
    ClientId, ReplicaManager, Target, Ticket, TopicRef, UNKNOWN, epoch_given, status, target_in,
};
use crate::admin::is_internal;

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const GREATEST_TIMESTAMP: i64 = -3;
/// How long a ListOffsets request waits for the disk. Clients give up after 30 s.
const LOOKUP_PATIENCE: Duration = Duration::from_secs(20);

/// What a [`Lookup`] needs next. Its connection takes it from loop to loop.
pub(crate) enum Step {
    Reply,
    /// Poll again once a job has finished.
    WaitForDisk,
    MoveTo(LoopId),
}

/// A ListOffsets request. Looking a time up reads the disk, so it may be polled many times.
#[derive(Debug)]
pub(crate) struct Lookup {
    version: i16,
    pub(crate) give_up_at: Instant,
    pub(crate) response: ListOffsetsResponse,
    open: Vec<Question<i64>>,
}

#[derive(Debug)]
struct Question<T> {
    /// In the response.
    place: (usize, usize),
    target: Target,
    leader_epoch: Option<LeaderEpoch>,
    about: T,
}

impl Lookup {
    pub(crate) fn new(
        request: ListOffsetsRequest,
        version: i16,
        node: &ReplicaManager,
        now: Instant,
    ) -> Self {
        let mut mentions: BTreeMap<(&str, i32), usize> = BTreeMap::new();
        for topic in &request.topics {
            for asked in &topic.partitions {
                let key = (topic.name.as_str(), asked.partition_index);
                *mentions.entry(key).or_default() += 1;
            }
        }
        let (mut response, mut open) = (ListOffsetsResponse::default(), Vec::new());
        for topic in &request.topics {
            let mut answers = Vec::new();
            for asked in &topic.partitions {
                let (index, time) = (asked.partition_index, asked.timestamp);
                let is_known = time >= EARLIEST || (time == GREATEST_TIMESTAMP && version >= 7);
                let target = match mentions.remove(&(topic.name.as_str(), index)) {
                    None => continue,
                    Some(2..) => Err(Code::InvalidRequest),
                    Some(_) if !is_known => Err(Code::UnsupportedVersion),
                    Some(_) => find(node, &topic.name, index),
                };
                open.extend(target.map(|target| Question {
                    place: (response.topics.len(), answers.len()),
                    target,
                    leader_epoch: epoch_given(asked.current_leader_epoch),
                    about: time,
                }));
                let answer = ListOffsetsPartitionResponse::default().with_partition_index(index);
                answers.push(answer.with_error_code(code_of(&target)));
            }
            let named = ListOffsetsTopicResponse::default().with_name(topic.name.clone());
            response.topics.push(named.with_partitions(answers));
        }
        Self {
            version,
            give_up_at: now + LOOKUP_PATIENCE,
            response,
            open,
        }
    }

    pub(crate) fn poll(&mut self, node: &mut ReplicaManager, now: Instant) -> Step {
        self.open.retain(|question| {
            if question.target.owner != node.event_loop() {
                return true;
            }
            let (topic, partition) = question.place;
            let answer = &mut self.response.topics[topic].partitions[partition];
            let look_up =
                |leader: &mut LeaderPartition<'_, Ticket>| look_up(leader, question.about);
            match node.on_leader(question.target.partition, question.leader_epoch, look_up) {
                Err(PartitionError::NotYet) if now < self.give_up_at => return true,
                Err(PartitionError::OffsetNotAvailable) if self.version < 5 => {
                    answer.error_code = Code::LeaderNotAvailable.code();
                }
                Err(refusal) => answer.error_code = status::of_refusal(&refusal).code(),
                Ok(None) => {}
                Ok(Some((offset, epoch, time))) => {
                    (answer.offset, answer.timestamp) = (offset.0, time.0);
                    if self.version >= 4 {
                        answer.leader_epoch = epoch.0;
                    }
                }
            }
            false
        });
        let is_ours = |question: &Question<i64>| question.target.owner == node.event_loop();
        match self.open.first() {
            None => Step::Reply,
            Some(_) if self.open.iter().any(is_ours) => Step::WaitForDisk,
            Some(question) => Step::MoveTo(question.target.owner),
        }
    }
}

fn look_up(
    leader: &mut LeaderPartition<'_, Ticket>,
    time: i64,
) -> Result<Option<(Offset, LeaderEpoch, Timestamp)>, PartitionError> {
    let (offset, epoch) = match time {
        EARLIEST => leader.earliest(),
        LATEST => leader.latest()?,
        _ => {
            let found =
                leader.find_time((time != GREATEST_TIMESTAMP).then_some(Timestamp(time)))?;
            return Ok(found.map(|found| (found.offset, found.epoch, found.timestamp)));
        }
    };
    Ok(Some((offset, epoch, Timestamp::NONE)))
}

/// An OffsetForLeaderEpoch request.
#[derive(Debug)]
pub(crate) struct EpochEnds {
    pub(crate) response: OffsetForLeaderEpochResponse,
    open: Vec<Question<LeaderEpoch>>,
}

impl EpochEnds {
    pub(crate) fn new(request: OffsetForLeaderEpochRequest, node: &ReplicaManager) -> Self {
        let (mut response, mut open) = (OffsetForLeaderEpochResponse::default(), Vec::new());
        for (topic_place, topic) in request.topics.into_iter().enumerate() {
            let answers = topic.partitions.iter().enumerate().map(|(place, asked)| {
                let target = find(node, &topic.topic, asked.partition);
                open.extend(target.map(|target| Question {
                    place: (topic_place, place),
                    target,
                    leader_epoch: epoch_given(asked.current_leader_epoch),
                    about: LeaderEpoch(asked.leader_epoch),
                }));
                let answer = EpochEndOffset::default().with_partition(asked.partition);
                answer.with_error_code(code_of(&target))
            });
            let result = OffsetForLeaderTopicResult::default().with_partitions(answers.collect());
            response.topics.push(result.with_topic(topic.topic));
        }
        Self { response, open }
    }

    /// Answers for this loop's partitions, and names the next loop to visit, if there is one.
    pub(crate) fn poll(&mut self, node: &mut ReplicaManager) -> Option<LoopId> {
        let own = node.event_loop();
        for question in self.open.extract_if(.., |open| open.target.owner == own) {
            let (partition, (topic, place)) = (question.target.partition, question.place);
            let found = at_once(node.on_leader(partition, question.leader_epoch, |leader| {
                Ok(leader.end_of_epoch(question.about))
            }));
            let answer = &mut self.response.topics[topic].partitions[place];
            answer.error_code = code_of(&found);
            if let Ok(Some((epoch, end))) = found {
                (answer.leader_epoch, answer.end_offset) = (epoch.0, end.0);
            }
        }
        self.open.first().map(|question| question.target.owner)
    }
}

/// A DeleteRecords request that waits for the replicas.
#[derive(Debug)]
pub(crate) struct Deletion {
    pub(crate) response: DeleteRecordsResponse,
    unsettled: usize,
}

/// One partition of a [`Deletion`], for the loop that owns it.
pub(crate) struct Delete {
    client: ClientId,
    place: (usize, usize),
    partition: PartitionId,
    offset: i64,
    deadline: Instant,
}

/// The new log start, which is settled later, or a refusal.
pub(crate) struct Deleting {
    pub(crate) client: ClientId,
    place: (usize, usize),
    start: Result<Offset, Code>,
}

impl Deletion {
    pub(crate) fn start(
        request: DeleteRecordsRequest,
        client: ClientId,
        node: &ReplicaManager,
        notes: &mut Notes,
        now: Instant,
    ) -> Self {
        let deadline = now + Duration::from_millis(request.timeout_ms.max(0) as u64);
        let (mut response, mut unsettled) = (DeleteRecordsResponse::default(), 0);
        for (topic_place, topic) in request.topics.into_iter().enumerate() {
            let answers = topic.partitions.iter().enumerate().map(|(place, asked)| {
                let target = match is_internal(&topic.name) {
                    true => Err(Code::InvalidTopicException),
                    false => find(node, &topic.name, asked.partition_index),
                };
                // Our own partitions go by note too: the request is rare, and one way is enough.
                if let Ok(Target { partition, owner }) = target {
                    let delete = Delete {
                        client,
                        place: (topic_place, place),
                        partition,
                        offset: asked.offset,
                        deadline,
                    };
                    notes.push((owner, Note::Delete(delete)));
                    unsettled += 1;
                }
                DeleteRecordsPartitionResult::default()
                    .with_partition_index(asked.partition_index)
                    .with_low_watermark(UNKNOWN)
                    .with_error_code(code_of(&target))
            });
            let result = DeleteRecordsTopicResult::default().with_partitions(answers.collect());
            response.topics.push(result.with_name(topic.name));
        }
        Self {
            response,
            unsettled,
        }
    }

    pub(crate) fn enter(&mut self, Deleting { place, start, .. }: Deleting) {
        self.unsettled -= usize::from(start.is_err());
        let answer = &mut self.response.topics[place.0].partitions[place.1];
        answer.error_code = code_of(&start);
        answer.low_watermark = start.map_or(UNKNOWN, |start| start.0);
    }

    pub(crate) fn settle(
        &mut self,
        topic: usize,
        place: usize,
        outcome: &Result<(), PartitionError>,
    ) {
        self.unsettled -= 1;
        if let Err(refusal) = outcome {
            let answer = &mut self.response.topics[topic].partitions[place];
            answer.error_code = status::of_refusal(refusal).code();
            answer.low_watermark = UNKNOWN;
        }
    }

    pub(crate) fn is_settled(&self) -> bool {
        self.unsettled == 0
    }
}

impl Delete {
    pub(crate) fn carry_out(self, node: &mut ReplicaManager) -> Deleting {
        let (client, place) = (self.client, self.place);
        let start = at_once(node.on_leader(self.partition, None, |leader| {
            let offset = match self.offset {
                LATEST => leader.high_watermark(),
                offset => Offset(offset),
            };
            leader.delete_before(
                offset,
                self.deadline,
                Ticket::Deletion(client, place.0, place.1),
            )
        }));
        Deleting {
            client,
            place,
            start,
        }
    }
}

/// Always a new id, even for a producer that names its old one.
pub(crate) fn init_producer_id(
    request: &InitProducerIdRequest,
    node: &mut ReplicaManager,
) -> InitProducerIdResponse {
    let is_half_named = (request.producer_id.0 == UNKNOWN) != (request.producer_epoch == -1);
    let id = match &request.transactional_id {
        // The one refusal that every client reports at once, instead of retrying.
        Some(name) if !name.is_empty() => Err(Code::TransactionalIdAuthorizationFailed),
        Some(_) => Err(Code::InvalidRequest),
        None if is_half_named => Err(Code::InvalidRequest),
        None => (node.membership().next_producer_id()).ok_or(Code::CoordinatorLoadInProgress),
    };
    InitProducerIdResponse::default()
        .with_error_code(code_of(&id))
        .with_producer_id(ProducerId(id.map_or(UNKNOWN, |id| id.0)))
        .with_producer_epoch(if id.is_ok() { 0 } else { -1 })
}

fn find(node: &ReplicaManager, topic: &str, index: i32) -> Result<Target, Code> {
    target_in(TopicRef::Name(topic).find(node.image())?, index, node)
}

/// For requests that do not wait while a new leader's log is opened.
fn at_once<T>(outcome: Result<T, PartitionError>) -> Result<T, Code> {
    outcome.map_err(|refusal| match refusal {
        PartitionError::NotYet => Code::NotLeaderOrFollower,
        refusal => status::of_refusal(&refusal),
    })
}

fn code_of<T>(outcome: &Result<T, Code>) -> i16 {
    outcome.as_ref().err().map_or(0, Code::code)
}
